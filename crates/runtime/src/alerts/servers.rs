//! The alerts for watched servers.

use wattchdog_control::RefusalCode;
use wattchdog_control::evidence::Fault;
use wattchdog_control::sentinel::{Snapshot, State};
use wattchdog_text::display::excerpt;

use super::Severity::{Critical, Warning};
use super::firing::Look;
use super::{BUDGET_SPENT, Restore, Survey};
use crate::heartbeat::{Absence, Lag};
use crate::journal::clock;
use crate::store::{REMOVED, Standing, Watcher};

const ZOMBIE: &str = "Zombie";
const SERVER_DOWN: &str = "ServerDown";
const PROBE_BLIND: &str = "ProbeBlind";
const NO_PROOF_OF_LIFE: &str = "NoProofOfLife";
const GAVE_UP: &str = "GaveUp";
/// Those that a watcher can work out from what it sees, without the store.
pub(super) const FROM_SIGHT: [&str; 4] = [ZOMBIE, SERVER_DOWN, PROBE_BLIND, NO_PROOF_OF_LIFE];

const LONGEST_DETAIL: usize = 400;

impl Standing {
    fn is_over_budget(&self) -> bool {
        self.snapshot
            .refusal
            .as_ref()
            .is_some_and(|refusal| refusal.code == RefusalCode::BudgetSpent)
    }

    /// Pods come and go, so a workload's share one name.
    pub fn key(&self) -> &str {
        self.workload.as_ref().unwrap_or(&self.name)
    }

    /// A restart of ours, or a stand-down, is no recovery: only a verdict is.
    fn is_unsettled(&self) -> bool {
        !matches!(
            self.snapshot.state,
            State::Healthy | State::Busy | State::Asleep
        )
    }

    /// What the probe found, and why nothing is done about it.
    fn detail(&self) -> String {
        let Snapshot {
            detail, refusal, ..
        } = &self.snapshot;
        let parts = [detail]
            .into_iter()
            .chain(refusal.as_ref().map(|refusal| &refusal.text))
            .filter(|part| !part.is_empty());
        Vec::from_iter(parts.map(|part| excerpt(part, LONGEST_DETAIL))).join("; ")
    }
}

pub(super) fn raise_all(look: &mut Look, survey: &Survey) {
    let mut current = Vec::new();
    for server in &survey.subjects {
        match server.absence(look.now) {
            Some(Absence::Stopped) if server.snapshot.detail == REMOVED => {}
            // Its watcher knows more than its row, and may have told the receivers so.
            Some(Absence::Lagging(Lag::Unsaved | Lag::Rejected)) => keep_all(look, server),
            Some(Absence::Stopped) if !has_any(look, server) => {}
            _ => current.push(server),
        }
    }
    // Of a workload's pods, the first by name gives the words.
    current.sort_by_key(|server| &server.name);
    for server in &current {
        let restore = survey.restores.get(&server.name);
        raise_outage(look, server, restore);
        raise_blindness(look, server);
        raise_limits(look, server, restore);
    }
    for server in &current {
        raise_silence(look, server);
    }
}

fn all_names() -> impl Iterator<Item = &'static str> {
    FROM_SIGHT.into_iter().chain([BUDGET_SPENT, GAVE_UP])
}

fn has_any(look: &Look, server: &Standing) -> bool {
    all_names().any(|name| look.before.has(name, server.key()))
}

fn keep_all(look: &mut Look, server: &Standing) {
    for name in all_names() {
        look.keep(name, server.key());
    }
}

/// `Zombie` or `ServerDown`, by the cause of the latest conviction. A port that closes while a server
/// restarts convicts nobody, and so changes nothing.
fn raise_outage(look: &mut Look, server: &Standing, restore: Option<&Restore>) {
    let key = server.key();
    let cause = match (&server.snapshot.refusal, restore) {
        (Some(_), _) => server
            .snapshot
            .cause
            .as_deref()
            .and_then(|name| name.parse::<Fault>().ok()),
        (None, Some(restore)) => restore.cause,
        (None, None) => {
            for name in [ZOMBIE, SERVER_DOWN] {
                if server.is_unsettled() && look.before.has(name, key) {
                    raise_outage_as(look, name, server);
                }
            }
            return;
        }
    };
    let (name, other) = match cause {
        Some(Fault::Connection | Fault::ConnectTimeout) => (SERVER_DOWN, ZOMBIE),
        _ => (ZOMBIE, SERVER_DOWN),
    };
    // A server that crashes and hangs by turns must not page at each turn.
    let is_too_soon = !look.before.has(name, key)
        && look
            .before
            .get(other, key)
            .is_some_and(|other| look.was_just_told(other));
    raise_outage_as(look, if is_too_soon { other } else { name }, server);
}

fn raise_outage_as(look: &mut Look, name: &str, server: &Standing) {
    let fault = if name == SERVER_DOWN {
        "takes no connections"
    } else {
        "completes nothing"
    };
    let (stage, progress) = match server.snapshot.state {
        _ if server.snapshot.refusal.is_some() => ("refused", "is not being restored".to_owned()),
        State::Restoring => ("restoring", "is being restored".to_owned()),
        State::Recovering => (
            "restoring",
            "has yet to recover from its restore".to_owned(),
        ),
        State::Healthy | State::Busy | State::Asleep => ("", "has just been restored".to_owned()),
        state => ("", format!("is {} now", state.into_str())),
    };
    let summary = format!(
        "{} {fault}, and {progress}. {}",
        server.name,
        server.detail()
    );
    look.raise_at_stage(
        name,
        server.key(),
        Critical,
        stage,
        summary.trim_end().to_owned(),
    );
}

fn raise_blindness(look: &mut Look, server: &Standing) {
    let Snapshot { state, cause, .. } = &server.snapshot;
    if *state == State::Blind {
        let summary = format!(
            "the probe cannot tell whether {} is healthy: {}",
            server.name,
            server.detail()
        );
        look.raise_at_stage(
            PROBE_BLIND,
            server.key(),
            Warning,
            cause.as_deref().unwrap_or_default(),
            summary,
        );
    } else if server.is_unsettled()
        && *state != State::Failing
        && look.before.has(PROBE_BLIND, server.key())
    {
        let summary = format!(
            "no probe has yet shown the health of {}, which is {}",
            server.name,
            state.into_str()
        );
        look.raise(PROBE_BLIND, server.key(), Warning, summary);
    }
}

fn raise_limits(look: &mut Look, server: &Standing, restore: Option<&Restore>) {
    let (name, key) = (&server.name, server.key());
    let has_had_its_restore = restore.is_some_and(|restore| restore.is_recent);
    if server.is_over_budget() {
        look.raise(
            BUDGET_SPENT,
            key,
            Critical,
            format!("{name} is not being restored: {}", server.detail()),
        );
    } else if server.is_unsettled() && !has_had_its_restore && server.snapshot.refusal.is_none() {
        look.keep(BUDGET_SPENT, key);
    }
    if server.gave_up {
        let summary = format!(
            "restores did not help {name}, and are off until you run `wattchdog arm` for it"
        );
        look.raise(GAVE_UP, key, Critical, summary);
    }
}

/// `NoProofOfLife`, unless another alert already says more.
fn raise_silence(look: &mut Look, server: &Standing) {
    let key = server.key();
    let Some(unproved) = server
        .snapshot
        .memory
        .unproved
        .filter(|unproved| unproved.is_overdue)
    else {
        return;
    };
    if [ZOMBIE, SERVER_DOWN, PROBE_BLIND]
        .iter()
        .any(|name| look.after.has(name, key))
    {
        return;
    }
    if !matches!(server.watcher, Watcher::Running(_)) {
        look.keep(NO_PROOF_OF_LIFE, key);
        return;
    }
    let since = clock(unproved.since.wall);
    let state = server.snapshot.state.into_str();
    let summary = format!(
        "{} has shown no life since {since}, and is {state}. {}",
        server.name,
        server.detail()
    );
    look.raise(
        NO_PROOF_OF_LIFE,
        key,
        Warning,
        summary.trim_end().to_owned(),
    );
}
