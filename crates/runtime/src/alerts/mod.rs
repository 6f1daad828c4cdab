//! What needs a person, from what the store shows. Pure.

mod nodes;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wattchdog_control::Moment;
use wattchdog_control::gate::Trip;
use wattchdog_control::orders::StandDown;
use wattchdog_control::sentinel::State;
use wattchdog_text::display::{count, excerpt};
use wattchdog_text::duration::show;

use crate::store::{REMOVED, Standing, Watcher};
pub use nodes::AlertingNodes;

pub const LONG_STAND_DOWN: Duration = Duration::from_secs(4 * 3600);

/// Stored and served: a field may be added, and none changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub name: String,
    /// A server's, a workload's, a node's or a gate's name. Empty for the whole fleet.
    pub subject: String,
    /// `critical` or `warning`.
    pub severity: String,
    pub summary: String,
    pub since: Timestamp,
    /// When its receivers were last told that it has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updated: Option<Timestamp>,
}

/// A gate in figures.
#[derive(Clone, Debug)]
pub struct GateSummary {
    pub id: i64,
    pub name: String,
    pub enforce: bool,
    pub watcher: Watcher,
    pub hindrances: Vec<String>,
    pub trip: Option<Trip>,
    /// By state, and for those under test, by phase.
    pub counts: BTreeMap<(String, String), u64>,
    /// The nodes that need a person, for any reason.
    pub troubled: u64,
    pub overdue: u64,
    pub over_budget: u64,
}

#[derive(Default)]
pub struct Survey {
    /// At least those that are not well, and those that have an alert.
    pub subjects: Vec<Standing>,
    /// Those restored a moment ago, which may be well again between two looks.
    pub restored: Vec<String>,
    /// Those whose restore no completion has confirmed. Neither list has an operator's rehearsals.
    pub unconfirmed: Vec<String>,
    pub stand_downs: Vec<StandDown>,
    pub gates: Vec<GateSummary>,
    pub nodes: Vec<AlertingNodes>,
    /// The costliest source of periodic waste, in words.
    pub waste: Option<String>,
    pub meter_failure: Option<String>,
}

const ZOMBIE: &str = "Zombie";
const SPENT: &str = "BudgetSpent";
const BLIND: &str = "ProbeBlind";

impl Standing {
    pub fn is_over_budget(&self) -> bool {
        self.snapshot.refusal.as_ref().is_some_and(|why| why.starts_with(crate::journal::OVER_BUDGET))
    }

    /// Pods come and go, so a workload's share one name.
    pub fn key(&self) -> &str {
        self.workload.as_ref().unwrap_or(&self.name)
    }
}

impl Survey {
    /// `firing` are those of the last look. One that goes on keeps its start, and its words unless it is a node's.
    pub fn alerts(&self, now: Moment, firing: &[Alert]) -> Vec<Alert> {
        let mut all = BTreeMap::new();
        let mut raise = |name: &str, subject: &str, is_critical: bool, summary: String| {
            let severity = if is_critical { "critical" } else { "warning" }.into();
            let old = firing.iter().find(|old| old.name == name && old.subject == subject).cloned();
            let new = Alert {
                name: name.into(),
                subject: subject.into(),
                severity,
                summary: excerpt(&summary, 500),
                since: now.wall,
                updated: None,
            };
            all.entry((!is_critical, new.name.clone(), new.subject.clone())).or_insert(old.unwrap_or(new));
        };
        for standing in self.subjects.iter().filter(|own| {
            own.watcher != Watcher::Stopped
                || own.snapshot.detail != REMOVED && firing.iter().any(|old| old.subject == own.key())
        }) {
            let (Standing { name, snapshot, .. }, key) = (standing, standing.key());
            // A restart of ours, or a stand-down, is no recovery: only a verdict is.
            let is_unsettled = !matches!(snapshot.state, State::Healthy | State::Busy | State::Asleep);
            let lasts = |alert: &str| {
                is_unsettled && firing.iter().any(|old| old.name == alert && old.subject == key)
            };
            let detail = Vec::from_iter(
                [&snapshot.detail]
                    .into_iter()
                    .chain(&snapshot.refusal)
                    .filter(|own| !own.is_empty())
                    .cloned(),
            )
            .join("; ");
            let is_restored = self.restored.contains(name);
            if snapshot.refusal.is_some() || is_restored || self.unconfirmed.contains(name) || lasts(ZOMBIE) {
                let what =
                    if snapshot.refusal.is_some() { "is not being restored" } else { "is being restored" };
                raise(ZOMBIE, key, true, format!("{name} completes nothing, and {what}. {detail}"));
            }
            if snapshot.state == State::Blind || lasts(BLIND) && snapshot.state != State::Failing {
                raise(BLIND, key, false, format!("our probe says nothing of {name}: {detail}"));
            }
            if standing.is_over_budget() || lasts(SPENT) && !is_restored && snapshot.refusal.is_none() {
                raise(SPENT, key, true, format!("{name} is not being restored: {detail}"));
            }
            if standing.gave_up {
                raise(
                    "GaveUp",
                    key,
                    true,
                    format!("restores did not help {name}, and are off until it is armed"),
                );
            }
            if let Watcher::Died(watcher) = &standing.watcher {
                raise(
                    "WatcherDied",
                    "",
                    true,
                    format!("{watcher} has died, and nobody has taken over {name}"),
                );
            }
        }
        for stand_down in self
            .stand_downs
            .iter()
            .filter(|own| !own.remaining(now).is_zero() && now.since(own.since) > LONG_STAND_DOWN)
        {
            let subject = stand_down.subject.as_deref();
            let summary = format!(
                "{} has been disarmed for over {}, by {}",
                subject.unwrap_or("the fleet"),
                show(LONG_STAND_DOWN),
                stand_down.by
            );
            raise("LongStandDown", subject.unwrap_or_default(), false, summary);
        }
        for GateSummary { name, watcher, hindrances, trip, overdue, over_budget, .. } in &self.gates {
            if let Some(trip) = trip {
                raise(
                    "BreakerTripped",
                    name,
                    true,
                    format!(
                        "the gate's breaker has tripped: {}. Next: find out whether the test works, and run `wattchdog gate reset`.",
                        trip.reason
                    ),
                );
            }
            match (watcher, hindrances.first()) {
                (Watcher::Died(watcher), _) => {
                    raise("WatcherDied", name, true, format!("{watcher} has died, so new nodes wait"))
                }
                (Watcher::Running(_), Some(why)) => {
                    raise("GateHindered", name, true, format!("the gate {why}"))
                }
                _ => {}
            }
            if *overdue > 0 && *watcher != Watcher::Stopped {
                raise(
                    "NodesOverdue",
                    name,
                    false,
                    format!("the gate has kept {} back past the deadline", count(*overdue, "node")),
                );
            }
            if *over_budget > 0 && *watcher != Watcher::Stopped {
                raise(
                    SPENT,
                    name,
                    true,
                    format!("the gate's budget is spent, with {} waiting", count(*over_budget, "node")),
                );
            }
        }
        self.waste.iter().for_each(|waste| raise("PeriodicWaste", "", false, waste.clone()));
        self.meter_failure.iter().for_each(|why| {
            raise("PowerUnread", "", false, format!("the power source cannot be read: {why}"))
        });
        for gate in &self.gates {
            let nodes = self.nodes.iter().filter(|nodes| nodes.gate == gate.id);
            for alert in nodes.flat_map(|nodes| nodes.alerts(gate, now.wall, firing)) {
                all.entry((alert.severity != "critical", alert.name.clone(), alert.subject.clone()))
                    .or_insert(alert);
            }
        }
        all.into_values().collect()
    }
}
