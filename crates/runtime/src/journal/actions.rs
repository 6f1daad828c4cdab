//! Records of acting: operators' orders, the authority's answers and commands' results.

use wattchdog_control::authority::actions::Obstacle;
use wattchdog_control::authority::{Grant, Refusal, Request, RestoreReason, Unfinished};
use wattchdog_control::evidence::CommandReport;
use wattchdog_control::orders::StandDown;
use wattchdog_control::{RefusalCode, ShownRefusal};
use wattchdog_health::checks::CommandEnd;
use wattchdog_text::display::count;
use wattchdog_text::duration::show;

use super::Level::{Notice, Warning};
use super::{Entry, clock};
use crate::store::Armed;

pub const RESTORE_STARTED: &str = "restore.started";
pub const RESTORE_REFUSED: &str = "restore.refused";
pub const RESTORE_FINISHED: &str = "restore.finished";
/// The `result` of a command that exited 0.
pub const SUCCEEDED: &str = "succeeded";
pub const NOT_STARTED: &str = "not_started";
pub const INTERRUPTED: &str = "interrupted";

pub fn disarmed(stand_down: &StandDown) -> Entry {
    let StandDown {
        by,
        reason,
        length,
        since,
        subject,
        ..
    } = stand_down;
    let whom = if subject.is_some() {
        "this subject"
    } else {
        "every subject"
    };
    let why = reason
        .as_ref()
        .map_or(String::new(), |reason| format!(": {reason}"));
    Entry::new(
        "operator.disarm",
        Warning,
        format!("{by} stood {whom} down for {}{why}", show(*length)),
    )
    .with("by", by.as_str())
    .with("reason", reason.clone())
    .with_time("until", since.wall_after(*length))
}

pub fn armed(by: &str, reason: Option<&str>, armed: &Armed) -> Entry {
    let lifted = count(armed.lifted.len() as u64, "stand-down");
    let resumed = if armed.resumed.is_empty() {
        ""
    } else {
        ", and let restores go on"
    };
    let why = reason.map_or(String::new(), |reason| format!(": {reason}"));
    Entry::new(
        "operator.arm",
        Notice,
        format!("{by} armed, lifting {lifted}{resumed}{why}"),
    )
    .with("reason", reason)
    .with("by", by)
    .with("lifted", armed.lifted.len())
    .with("resumed", armed.resumed.len())
}

pub fn asked(by: &str) -> Entry {
    Entry::new(
        "operator.restore",
        Notice,
        format!("{by} asked for a restore"),
    )
    .with("by", by)
}

/// Why a restore is wanted, as a clause.
pub fn reason(request: &Request) -> String {
    match &request.reason {
        RestoreReason::Convicted {
            failures,
            last_failure,
            ..
        } => {
            format!(
                "{} in a row failed (the last: {last_failure})",
                count(*failures, "real completion")
            )
        }
        RestoreReason::Operator { by, .. } => format!("{by} asked for it"),
    }
}

pub fn decided(request: &Request, answer: Result<&Grant, &Refusal>) -> Entry {
    let reason = reason(request);
    let entry = match answer {
        Ok(grant) => {
            let attempt = grant.attempt();
            let again = if attempt > 1 {
                format!(" (attempt {attempt})")
            } else {
                String::new()
            };
            Entry::new(
                RESTORE_STARTED,
                Warning,
                format!("restoring{again}, because {reason}"),
            )
            .with("attempt", attempt)
        }
        Err(refusal) => refused(&reason, refusal),
    };
    match &request.reason {
        RestoreReason::Convicted { failures, .. } => entry.with("failures", *failures),
        RestoreReason::Operator { by, .. } => entry.with("by", by.as_str()),
    }
}

fn refused(reason: &str, refusal: &Refusal) -> Entry {
    let message = format!("not restoring, although {reason}: {}", why(refusal));
    let entry =
        Entry::new(RESTORE_REFUSED, Warning, message).with("refusal", refusal.code().into_str());
    match refusal {
        Refusal::Blocked(Obstacle::StoodDown { until, .. }) => entry.with_time("until", *until),
        Refusal::StaleEvidence { age } => entry.with_seconds("age_s", *age),
        Refusal::Blocked(Obstacle::BudgetSpent { frees_at, .. }) => {
            entry.with_time("until", *frees_at)
        }
        Refusal::Correlated {
            failing,
            of,
            awaited,
        } => entry
            .with("failing", *failing)
            .with("of", *of)
            .with("awaited", awaited.as_str()),
        Refusal::OutageUncured { servers } => entry.with("servers", *servers),
        Refusal::NodeLeaving(node) => entry.with("node", node.as_str()),
        Refusal::ObserveOnly
        | Refusal::OrdersChanged
        | Refusal::GaveUp { .. }
        | Refusal::Blocked(_)
        | Refusal::StoreUnwritable(_) => entry,
    }
}

pub fn shown(refusal: &Refusal) -> ShownRefusal {
    refusal.code().with_text(why(refusal))
}

/// A refusal as a clause.
pub fn why(refusal: &Refusal) -> String {
    match refusal {
        Refusal::ObserveOnly => "this watcher only reports".into(),
        Refusal::Blocked(Obstacle::StoodDown { until, by }) => {
            format!("{by} disarmed it until {}", clock(*until))
        }
        Refusal::OrdersChanged => {
            "those failures no longer count, as it was disarmed or armed since".into()
        }
        Refusal::StaleEvidence { age } => format!("that was {} ago", show(*age)),
        Refusal::GaveUp { restores } => {
            format!("{restores} restores in a row did not help; `wattchdog arm` allows more")
        }
        Refusal::Blocked(Obstacle::BudgetSpent {
            budget, frees_at, ..
        }) => {
            format!(
                "the budget of {} an hour is spent until {}",
                count(*budget, "restore"),
                clock(*frees_at)
            )
        }
        Refusal::Blocked(other) => other.code().into_str().replace('_', " "),
        Refusal::Correlated {
            failing,
            of,
            awaited,
        } => format!(
            "most subjects failed together ({failing} of the {of} heard from are failing), so {awaited} goes first"
        ),
        Refusal::OutageUncured { servers } => format!(
            "most subjects failed together, and restores cured none of {servers} in a row; `wattchdog arm` allows more"
        ),
        Refusal::NodeLeaving(node) => format!("its node {node} is being drained or terminated"),
        Refusal::StoreUnwritable(error) => format!("the store cannot record it ({error})"),
    }
}

/// Why a command did not run, as a clause like a refusal's.
pub fn not_started(why: &str) -> ShownRefusal {
    RefusalCode::NotStarted.with_text(format!("the restore could not be started ({why})"))
}

/// The stable name of a command's end.
pub fn result(end: &CommandEnd) -> &'static str {
    match end {
        CommandEnd::Exited(0) => SUCCEEDED,
        CommandEnd::Exited(_) | CommandEnd::Signalled(_) => "failed",
        CommandEnd::TimedOut => "timed_out",
        CommandEnd::NotStarted(_) => NOT_STARTED,
    }
}

pub fn finished(report: CommandReport) -> Entry {
    let took = show(report.took);
    let (level, mut message, exit_code) = match &report.end {
        CommandEnd::Exited(0) => (
            Notice,
            format!("the command succeeded in {took}; only a completion confirms it"),
            Some(0),
        ),
        CommandEnd::Exited(code) => (
            Warning,
            format!("the command failed with exit status {code} in {took}"),
            Some(*code),
        ),
        CommandEnd::Signalled(signal) => (
            Warning,
            format!("the command was ended by signal {signal}"),
            None,
        ),
        CommandEnd::TimedOut => (
            Warning,
            format!("the command timed out and was stopped after {took}"),
            None,
        ),
        CommandEnd::NotStarted(why) => {
            (Warning, format!("the command was not started: {why}"), None)
        }
    };
    if let Some(file) = &report.output_file {
        message += &format!(" (what it left running writes to {file})");
    }
    Entry::new(RESTORE_FINISHED, level, message)
        .with("result", result(&report.end))
        .with("exit_code", exit_code)
        .with_seconds("took_s", report.took)
        .with("output", report.output)
        .with("output_file", report.output_file)
}

pub fn awaiting_orphan(orphan: &Unfinished) -> Entry {
    let message = format!(
        "the restore of {} may still be running; waiting for it",
        clock(orphan.started.wall)
    );
    Entry::new("restore.orphaned", Warning, message).with_time("started", orphan.started.wall)
}

pub fn interrupted(orphan: &Unfinished) -> Entry {
    let fate = if orphan.process.is_some() {
        "its result is unknown"
    } else {
        "the command never ran"
    };
    let started = clock(orphan.started.wall);
    let message = format!(
        "the watcher ended during the restore of {started}: {fate}, and it counts as spent"
    );
    Entry::new(RESTORE_FINISHED, Warning, message).with("result", INTERRUPTED)
}

/// `latest` is the time of the old store's last record, in microseconds.
pub fn moved(by: &str, rows: &std::collections::BTreeMap<String, i64>, latest: i64) -> Entry {
    let rows = serde_json::Map::from_iter(
        rows.iter()
            .map(|(table, count)| (table.clone(), (*count).into())),
    );
    let entry = Entry::new(
        "store.moved",
        Notice,
        format!("{by} moved this store here from SQLite"),
    );
    entry
        .with("by", by)
        .with("rows", rows)
        .with("latest", latest)
}
