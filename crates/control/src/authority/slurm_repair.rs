//! Grants or refuses a step of a Slurm node's repair.

use wattchdog_health::ladder::RemedyKind;
use wattchdog_health::{Property, RuleId};

use super::Permit;
use super::actions::{self, ActionKind, Facts, Obstacle};
use super::slurm::{ClusterNode, Orders};
use crate::Moment;
use crate::floor::Capacity;
use crate::gate::{SHARED_BY, is_most};
use crate::slurm::Standing;

/// What the controller and the store say, under the drain lock.
pub struct Situation<'a> {
    pub name: &'a str,
    pub standing: &'a Standing,
    /// When `standing` was asked for.
    pub inspected: Moment,
    pub cluster: &'a [ClusterNode],
    /// The rules for which other nodes would be drained, but for the floor.
    pub held: &'a [RuleId],
    pub orders: &'a Orders,
    /// Remedies an hour, and when each of the other nodes last had one.
    pub budget: u32,
    pub spent: &'a [Moment],
}

#[derive(Debug)]
pub struct Remedy {
    pub kind: RemedyKind,
    /// The reason of its drain, which a reboot must keep.
    pub reason: String,
}

#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// So many nodes have lost a link.
    SharedFault(usize),
    Blocked(Obstacle),
}

impl Refusal {
    pub fn in_words(&self) -> String {
        match self {
            Self::SharedFault(nodes) => {
                format!("{nodes} nodes have lost a link, which points at a switch")
            }
            Self::Blocked(Obstacle::Tripped) => {
                "most GPU nodes are out of service, which points at a common cause".into()
            }
            Self::Blocked(Obstacle::StoodDown { by, .. }) => format!("{by} has disarmed it"),
            Self::Blocked(Obstacle::BudgetSpent { .. }) => {
                "this hour's budget for remedies is spent".into()
            }
            Self::Blocked(Obstacle::Uninspected) => "it is not idle and drained by us".into(),
            Self::Blocked(_) => "the store or the controller does not answer".into(),
        }
    }
}

impl Situation<'_> {
    /// Slurm's nodes share no process that could keep a breaker. It counts as tripped while most of them are out.
    fn check(&self, now: Moment, kind: ActionKind) -> Result<(), Refusal> {
        let capacity =
            Capacity::around(self.name, self.cluster).filter(|_| *self.orders != Orders::Unknown);
        let capacity = capacity.ok_or(Refusal::Blocked(Obstacle::Uncounted))?;
        // The count has this node in service.
        let out_of_service = capacity.all - capacity.in_service + 1;
        let facts = Facts {
            is_tripped: is_most(out_of_service, capacity.all),
            stand_down: self.orders.stand_down(),
            allowance: Some(self.budget),
            spent: self.spent,
            inspected: self
                .standing
                .is_ready_for_repair()
                .then_some(self.inspected),
            ..Facts::default()
        };
        actions::check(now, kind, &facts).map_err(Refusal::Blocked)
    }

    pub fn authorise_condemnation(&self, now: Moment) -> Result<(), Refusal> {
        self.check(now, ActionKind::Condemn)
    }

    pub fn authorise_remedy(
        &self,
        now: Moment,
        kind: RemedyKind,
    ) -> Result<Permit<Remedy>, Refusal> {
        let rules = self
            .cluster
            .iter()
            .filter_map(|node| node.drained_for.as_ref())
            .chain(self.held);
        let without_link = rules.filter(|rule| rule.is(Property::MayBeShared)).count();
        let has_lost_link = self
            .standing
            .drained_for()
            .is_some_and(|rule| rule.is(Property::MayBeShared));
        if has_lost_link && without_link >= SHARED_BY {
            return Err(Refusal::SharedFault(without_link));
        }
        self.check(now, ActionKind::Remedy)?;
        Ok(Permit::for_node(
            self.inspected,
            Remedy {
                kind,
                reason: self.standing.reason.clone(),
            },
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::authority::slurm::Availability;
    use crate::orders::StandDown;

    fn standing(rule: &str) -> Standing {
        Standing {
            is_drained: true,
            is_down: false,
            is_idle: true,
            reason: format!("wattchdog/hardware: {rule} (reset)"),
        }
    }

    /// The first `out` of `all` are drained for this rule.
    fn cluster(out: usize, all: usize, rule: &str) -> Vec<ClusterNode> {
        let node = |at| ClusterNode {
            name: format!("n{at}"),
            has_gpus: true,
            partitions: String::new(),
            availability: if at < out {
                Availability::OutOfService
            } else {
                Availability::InService
            },
            drained_for: (at < out).then(|| RuleId::parse(rule)),
        };
        (0..all).map(node).collect()
    }

    /// The answers for a reboot, in words, and for a condemnation.
    fn ask(
        standing: &Standing,
        cluster: &[ClusterNode],
        orders: &Orders,
        spent: usize,
    ) -> (String, bool) {
        let now = Moment::at(100);
        let situation = Situation {
            name: "n0",
            standing,
            inspected: now,
            cluster,
            held: &[],
            orders,
            budget: 2,
            spent: &vec![now; spent],
        };
        let remedy = situation.authorise_remedy(now, RemedyKind::Reboot);
        (
            remedy.map_or_else(|refusal| refusal.in_words(), |_| "yes".into()),
            situation.authorise_condemnation(now).is_ok(),
        )
    }

    #[test]
    fn a_remedy_needs_an_idle_node_with_our_drain_and_room_in_the_budget() {
        let (ready, nodes) = (standing("xid.48"), cluster(1, 5, "xid.48"));
        assert_eq!(ask(&ready, &nodes, &Orders::Armed, 1), ("yes".into(), true));
        assert!(ask(&ready, &nodes, &Orders::Armed, 2).0.contains("budget"));
        for unready in [
            Standing {
                is_idle: false,
                ..ready.clone()
            },
            Standing {
                is_down: true,
                ..ready.clone()
            },
            Standing {
                is_drained: false,
                ..ready.clone()
            },
            Standing {
                reason: "fans".into(),
                ..ready.clone()
            },
        ] {
            assert!(
                ask(&unready, &nodes, &Orders::Armed, 0)
                    .0
                    .contains("not idle"),
                "{unready:?}"
            );
        }
    }

    #[test]
    fn a_stand_down_a_silent_store_and_a_common_cause_each_stop_it() {
        let ready = standing("xid.48");
        let stand_down = StandDown {
            id: 1,
            subject: None,
            since: Moment::at(0),
            length: Duration::from_hours(1),
            by: "ops".into(),
            reason: None,
        };
        let nodes = cluster(1, 5, "xid.48");
        assert!(
            ask(&ready, &nodes, &Orders::StoodDown(stand_down), 0)
                .0
                .contains("disarmed")
        );
        assert!(
            ask(&ready, &nodes, &Orders::Unknown, 0)
                .0
                .contains("does not answer")
        );
        assert_eq!(
            ask(&ready, &cluster(3, 6, "xid.48"), &Orders::Armed, 0).0,
            "yes"
        );
        let (remedy, may_condemn) = ask(&ready, &cluster(3, 5, "xid.48"), &Orders::Armed, 0);
        assert!(remedy.contains("common cause") && !may_condemn);
    }

    #[test]
    fn three_nodes_without_a_link_are_not_rebooted_for_it() {
        let ask = |rule, out| {
            ask(
                &standing(rule),
                &cluster(out, 20, "port.flapping"),
                &Orders::Armed,
                0,
            )
            .0
        };
        assert_eq!([ask("port.flapping", 2), ask("xid.48", 3)], ["yes", "yes"]);
        assert!(ask("port.flapping", 3).contains("3 nodes have lost a link"));
    }
}
