//! What needs a person, from what the store shows. All but the [`Reviewer`] is pure.

mod firing;
mod memory;
mod nodes;
mod reviewer;
mod servers;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use utoipa::ToSchema;
use wattchdog_control::Moment;
use wattchdog_control::evidence::Fault;
use wattchdog_control::gate::Trip;
use wattchdog_control::orders::StandDown;
use wattchdog_text::display::{count, excerpt};
use wattchdog_text::duration::show;

use crate::heartbeat::{Absence, Heartbeat};
use crate::store::{Standing, Watcher};
use Severity::{Critical, Warning};
use firing::Look;
pub use firing::{Change, Firing};
pub use memory::Handover;
pub use nodes::AlertingNodes;
pub use reviewer::{AlertStore, Review, Reviewer};

pub const LONG_STAND_DOWN: Duration = Duration::from_secs(4 * 3600);
/// How long a restore keeps its alert firing, whatever follows. Far longer than the time between two looks.
pub const JUST_RESTORED: Duration = Duration::from_secs(15);
pub const WATCHER_DIED: &str = "WatcherDied";
const BUDGET_SPENT: &str = "BudgetSpent";
const LONGEST_REASON: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Severity {
    Critical,
    Warning,
    Info,
}

/// Stored and served: a field may be added, and none changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    pub name: String,
    /// A server's, a workload's, a node's, a gate's or a host's name. Empty for the whole fleet.
    pub subject: String,
    /// `critical` or `warning`; or `info` for a notice, which is sent once and never ends.
    pub severity: String,
    /// Of the present state.
    pub summary: String,
    pub since: Timestamp,
    /// When its receivers were last told that it has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updated: Option<Timestamp>,
    /// The gist of what its receivers last heard. It is stored beside the rest, and never shown.
    #[serde(skip)]
    pub stage: String,
}

impl Alert {
    pub fn is_notice(&self) -> bool {
        self.severity == Severity::Info.into_str()
    }

    pub fn new(
        name: &str,
        subject: &str,
        severity: Severity,
        summary: String,
        since: Timestamp,
    ) -> Self {
        Self {
            name: name.into(),
            subject: subject.into(),
            severity: severity.into_str().into(),
            summary,
            since,
            updated: None,
            stage: String::new(),
        }
    }
}

/// A change of an alert, on its way to one receiver.
#[derive(Clone, Debug)]
pub struct Notification {
    /// The same at each try.
    pub id: i64,
    pub alert: Alert,
    pub resolved: Option<Timestamp>,
    /// With this one.
    pub attempts: u32,
}

/// A gate in figures.
#[derive(Clone, Debug)]
pub struct GateSummary {
    pub id: i64,
    pub name: String,
    pub enforce: bool,
    pub watcher: Watcher,
    pub heartbeat: Heartbeat,
    pub hindrances: Vec<String>,
    pub trip: Option<Trip>,
    /// By state, and for those under test, by phase.
    pub counts: BTreeMap<(String, String), u64>,
    /// The nodes that need a person, for any reason.
    pub troubled: u64,
    pub overdue: u64,
    pub over_budget: u64,
}

impl GateSummary {
    pub fn is_running(&self, now: Moment) -> bool {
        self.heartbeat.absence(&self.watcher, now).is_none()
    }
}

/// A server's latest restore.
#[derive(Clone, Copy, Debug)]
pub struct Restore {
    /// What it was convicted of.
    pub cause: Option<Fault>,
    /// It began within [`JUST_RESTORED`], so the server may have been unwell only between two looks.
    pub is_recent: bool,
}

/// Periodic waste that is not our probes'.
#[derive(Clone, Debug)]
pub struct Waste {
    /// The costliest source, in words.
    pub summary: String,
    /// Of all sources.
    pub watts: f64,
}

/// GPUs that one owner holds, and has not used for days.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Abandoned {
    pub owner: String,
    pub summary: String,
}

#[derive(Default)]
pub struct Survey {
    /// At least those that are not well, those that have an alert, and one of each watcher that is absent.
    pub subjects: Vec<Standing>,
    /// By subject, those that are recent or unconfirmed. An operator's rehearsals are left out.
    pub restores: HashMap<String, Restore>,
    pub stand_downs: Vec<StandDown>,
    pub gates: Vec<GateSummary>,
    pub nodes: Vec<AlertingNodes>,
    pub waste: Option<Waste>,
    pub abandoned: Vec<Abandoned>,
    pub meter_failure: Option<String>,
    /// The store or this process has only just come back, so a watcher's silence proves nothing yet.
    pub is_settling: bool,
}

impl Survey {
    /// `before` are those of the last look.
    pub fn alerts(&self, now: Moment, before: &Firing) -> Firing {
        let mut look = Look::new(now, before);
        servers::raise_all(&mut look, self);
        self.raise_for_watchers(&mut look);
        self.raise_for_stand_downs(&mut look);
        self.raise_for_power(&mut look);
        for gate in &self.gates {
            self.raise_for_gate(&mut look, gate);
            for nodes in self.nodes.iter().filter(|nodes| nodes.gate == gate.id) {
                nodes.raise(&mut look, gate);
            }
        }
        look.after
    }

    fn raise_absence(
        &self,
        look: &mut Look,
        subject: &str,
        watcher: &Watcher,
        absence: Absence,
        cost: &str,
    ) {
        let (Watcher::Running(watcher) | Watcher::Died(watcher)) = watcher else {
            return;
        };
        if !self.is_settling || look.before.has(WATCHER_DIED, subject) {
            look.raise(
                WATCHER_DIED,
                subject,
                Critical,
                format!("{watcher} {}. {cost}.", absence.words()),
            );
        }
    }

    fn raise_for_watchers(&self, look: &mut Look) {
        let now = look.now;
        let absent = self.subjects.iter().filter_map(|server| {
            Some((
                server,
                server.heartbeat.alarming_absence(&server.watcher, now)?,
            ))
        });
        if let Some((server, absence)) = absent.min_by_key(|(server, _)| &server.name) {
            let cost = format!("Nobody has taken over its servers, such as {}", server.name);
            self.raise_absence(look, "", &server.watcher, absence, &cost);
        }
    }

    fn raise_for_stand_downs(&self, look: &mut Look) {
        for stand_down in &self.stand_downs {
            if stand_down.remaining(look.now).is_zero()
                || look.now.since(stand_down.since) <= LONG_STAND_DOWN
            {
                continue;
            }
            let subject = stand_down.subject.as_deref();
            let summary = format!(
                "{} has been disarmed for over {}, by {}",
                subject.unwrap_or("the fleet"),
                show(LONG_STAND_DOWN),
                stand_down.by
            );
            look.raise(
                "LongStandDown",
                subject.unwrap_or_default(),
                Warning,
                summary,
            );
        }
    }

    fn raise_for_power(&self, look: &mut Look) {
        if let Some(Waste { summary, watts }) = &self.waste {
            // Receivers hear again when it has about halved or doubled.
            let stage = watts.log2().round().to_string();
            look.raise_at_stage(
                "PeriodicWaste",
                "",
                Warning,
                &stage,
                excerpt(summary, LONGEST_REASON),
            );
        }
        for Abandoned { owner, summary } in &self.abandoned {
            look.raise(
                "AbandonedGpus",
                owner,
                Warning,
                excerpt(summary, LONGEST_REASON),
            );
        }
        if let Some(why) = &self.meter_failure {
            let summary = format!(
                "the power source cannot be read: {}",
                excerpt(why, LONGEST_REASON)
            );
            look.raise("PowerUnread", "", Warning, summary);
        }
    }

    fn raise_for_gate(&self, look: &mut Look, gate: &GateSummary) {
        let GateSummary {
            name,
            watcher,
            heartbeat,
            hindrances,
            trip,
            overdue,
            over_budget,
            ..
        } = gate;
        if let Some(trip) = trip {
            let summary = format!(
                "the gate's breaker has tripped: {}. Next: find out whether the test itself is broken, and run `wattchdog gate reset`.",
                excerpt(&trip.reason, LONGEST_REASON)
            );
            look.raise("BreakerTripped", name, Critical, summary);
        }
        if *watcher == Watcher::Stopped {
            return;
        }
        if let Some(absence) = heartbeat.alarming_absence(watcher, look.now) {
            self.raise_absence(look, name, watcher, absence, "New nodes wait");
        } else if let Some(why) = hindrances.first() {
            look.raise(
                "GateHindered",
                name,
                Critical,
                format!("the gate {}", excerpt(why, LONGEST_REASON)),
            );
        }
        if *overdue > 0 {
            let summary = format!(
                "the gate has kept {} back past the deadline",
                count(*overdue, "node")
            );
            look.raise("NodesOverdue", name, Warning, summary);
        }
        if *over_budget > 0 {
            let summary = format!(
                "the gate's budget is spent, with {} waiting",
                count(*over_budget, "node")
            );
            look.raise(BUDGET_SPENT, name, Critical, summary);
        }
    }
}
