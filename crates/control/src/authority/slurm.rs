//! Grants or withholds the drain of a Slurm node, and its end.

use std::fmt::{self, Display, Formatter};

use wattchdog_health::RuleId;
use wattchdog_text::display::excerpt;

use super::Permit;
use super::actions::{self, ActionKind, Facts, Limit, Obstacle};
use crate::Moment;
use crate::floor::Capacity;
use crate::orders::StandDown;
use crate::slurm::{Action, Certainty, Fault, Standing};

/// A node of the cluster, as the controller lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterNode {
    pub name: String,
    /// Its `Gres` has a GPU.
    pub has_gpus: bool,
    /// The names of its partitions, as one text.
    pub partitions: String,
    pub availability: Availability,
    /// The rule that we have drained it for.
    pub drained_for: Option<RuleId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Availability {
    InService,
    /// Drained, down, rebooting or not responding.
    OutOfService,
    /// Switched off to save power, or only defined for later. It is no capacity, and no loss of any.
    Dormant,
}

impl Capacity {
    /// Counts the GPU nodes. Where `name` has no GPU in its `Gres`, it counts the nodes with the same partitions.
    ///
    /// `None` if there is no such node.
    pub fn around(name: &str, cluster: &[ClusterNode]) -> Option<Self> {
        let this = cluster.iter().find(|node| node.name == name)?;
        // This node is running a check, so it is up, whatever the controller has last heard.
        let mut capacity = Self {
            in_service: 1,
            all: 1,
        };
        for node in cluster.iter().filter(|node| node.name != name) {
            let is_peer = if this.has_gpus {
                node.has_gpus
            } else {
                node.partitions == this.partitions
            };
            if is_peer && node.availability != Availability::Dormant {
                capacity.all += 1;
                capacity.in_service += usize::from(node.availability == Availability::InService);
            }
        }
        Some(capacity)
    }
}

/// Why a node that has a fault stays in service.
#[derive(Clone, Debug, PartialEq)]
pub enum Withheld {
    StoodDown {
        by: String,
        reason: Option<String>,
    },
    Floor(Capacity),
    /// Without the store, nodes cannot take turns, and all would see room under the floor at once.
    NoStore,
    /// The controller did not list its nodes.
    Uncounted,
}

impl Withheld {
    /// Its name in JSON and in the journal.
    pub fn name(&self) -> &'static str {
        match self {
            Self::StoodDown { .. } => "stood_down",
            Self::Floor(_) => "floor",
            Self::NoStore => "no_store",
            Self::Uncounted => "uncounted",
        }
    }
}

impl Display for Withheld {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::StoodDown { by, reason: None } => {
                write!(out, "{} has disarmed it", excerpt(by, 100))
            }
            Self::StoodDown {
                by,
                reason: Some(reason),
            } => {
                write!(
                    out,
                    "{} has disarmed it ({})",
                    excerpt(by, 100),
                    excerpt(reason, 200)
                )
            }
            Self::Floor(Capacity { in_service, all }) => {
                write!(
                    out,
                    "too few nodes would be left, with {in_service} of {all} in service"
                )
            }
            Self::NoStore => write!(
                out,
                "the minimum of nodes in service cannot be checked without the store"
            ),
            Self::Uncounted => write!(
                out,
                "the minimum of nodes in service cannot be checked, as scontrol did not list the nodes"
            ),
        }
    }
}

/// What the store says of a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Orders {
    Armed,
    StoodDown(StandDown),
    /// There is no store, or it does not answer.
    Unknown,
}

impl Orders {
    pub fn stand_down(&self) -> Option<&StandDown> {
        match self {
            Self::StoodDown(stand_down) => Some(stand_down),
            Self::Armed | Self::Unknown => None,
        }
    }
}

/// What `scontrol` is to do to the node.
#[derive(Debug)]
pub enum DrainChange {
    /// With the reason to give Slurm.
    Drain(String),
    Resume,
}

/// What a check may do, and the permit for it if that changes the node.
pub struct Decision {
    pub action: Action,
    pub permit: Option<Permit<DrainChange>>,
}

/// `None` if it changes no node's service. A node that is drained already only gets a new reason.
pub fn kind_of(action: &Action, standing: &Standing) -> Option<ActionKind> {
    match action {
        Action::Drain(..) if standing.is_drained => None,
        Action::Drain(fault, _) => Some(match fault.certainty {
            Certainty::Certain => ActionKind::Drain,
            Certainty::Doubt => ActionKind::DrainOnDoubt,
        }),
        Action::Resume => Some(ActionKind::Resume),
        Action::Withheld(..) | Action::Leave(_) => None,
    }
}

/// Whether the floor has a say in this action. If so, the caller counts the nodes for [`authorise`], and lets no
/// other node drain between that count and its own drain.
pub fn is_under_floor(action: &Action, standing: &Standing, floor: f64) -> bool {
    floor > 0.0 && kind_of(action, standing).is_some_and(|kind| kind.is_bound_by(Limit::Floor))
}

/// Decides on the action that [`crate::slurm::decide`] proposed.
pub fn authorise(
    now: Moment,
    proposed: Action,
    standing: &Standing,
    orders: &Orders,
    capacity: Option<Capacity>,
    floor: f64,
) -> Decision {
    let withheld =
        kind_of(&proposed, standing).and_then(|kind| withheld(now, kind, orders, capacity, floor));
    let action = match (proposed, withheld) {
        (Action::Drain(fault, _), Some(withheld)) => Action::Withheld(fault, withheld),
        (Action::Resume, Some(withheld)) => {
            Action::Leave(Some(format!("it stays drained, as {withheld}")))
        }
        (Action::Resume, None) if *orders == Orders::Unknown => Action::Leave(Some(
            "it stays drained, as the store cannot say whether it is disarmed".into(),
        )),
        (action, _) => action,
    };
    let change = match &action {
        Action::Drain(_, reason) => Some(DrainChange::Drain(reason.clone())),
        Action::Resume => Some(DrainChange::Resume),
        Action::Withheld(..) | Action::Leave(_) => None,
    };
    Decision {
        action,
        permit: change.map(|change| Permit::for_node(now, change)),
    }
}

fn withheld(
    now: Moment,
    kind: ActionKind,
    orders: &Orders,
    capacity: Option<Capacity>,
    floor: f64,
) -> Option<Withheld> {
    let has_store = *orders != Orders::Unknown;
    let stand_down = orders.stand_down();
    // A count holds only under the store's lock.
    let facts = Facts {
        stand_down,
        floor,
        capacity: capacity.filter(|_| has_store),
        ..Facts::default()
    };
    Some(match actions::check(now, kind, &facts).err()? {
        Obstacle::StoodDown { by, .. } => Withheld::StoodDown {
            by,
            reason: stand_down.and_then(|stand_down| stand_down.reason.clone()),
        },
        Obstacle::Floor(capacity) => Withheld::Floor(capacity),
        _ if has_store => Withheld::Uncounted,
        _ => Withheld::NoStore,
    })
}

/// Whether the check exits with a failure. Slurm drains a node whose prolog fails, so a failure is a drain too.
///
/// `is_drained` is how the check leaves the node. If it is not drained, a failure is the last means to stop a job
/// from landing on a lost card, as when `scontrol` does not work. That means knows no floor, so a doubt never uses it.
pub fn fails_prolog(fault: Option<&Fault>, is_drained: bool, orders: &Orders) -> bool {
    let Some(fault) = fault else { return false };
    is_drained || fault.certainty == Certainty::Certain && orders.stand_down().is_none()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const IN_SERVICE: Standing = Standing {
        is_drained: false,
        is_down: false,
        reason: String::new(),
        is_idle: false,
    };
    const DRAINED: Standing = Standing {
        is_drained: true,
        is_down: false,
        reason: String::new(),
        is_idle: false,
    };
    const AT_FLOOR: Option<Capacity> = Some(Capacity {
        in_service: 8,
        all: 10,
    });

    fn fault(certainty: Certainty) -> Fault {
        Fault {
            rule: wattchdog_health::RuleId::GpuLost,
            words: String::new(),
            certainty,
        }
    }

    fn drain(certainty: Certainty) -> Action {
        Action::Drain(fault(certainty), String::new())
    }

    fn disarmed() -> Orders {
        let length = Duration::from_secs(60);
        Orders::StoodDown(StandDown {
            id: 1,
            subject: None,
            since: Moment::at(0),
            length,
            by: "root".into(),
            reason: None,
        })
    }

    fn guard(
        action: Action,
        standing: &Standing,
        orders: &Orders,
        capacity: Option<Capacity>,
        floor: f64,
    ) -> Action {
        let Decision { action, permit } =
            authorise(Moment::at(0), action, standing, orders, capacity, floor);
        assert_eq!(
            permit.is_some(),
            matches!(action, Action::Drain(..) | Action::Resume)
        );
        action
    }

    /// The name of what holds back the drain of a node in service.
    fn held_by(
        certainty: Certainty,
        orders: &Orders,
        capacity: Option<Capacity>,
        floor: f64,
    ) -> Option<&'static str> {
        match guard(drain(certainty), &IN_SERVICE, orders, capacity, floor) {
            Action::Withheld(_, withheld) => Some(withheld.name()),
            action => {
                assert_eq!(action, drain(certainty));
                None
            }
        }
    }

    #[test]
    fn a_doubt_on_every_node_drains_down_to_the_floor_and_no_further() {
        for (all, floor, expected) in [
            (1, 0.8, 0),
            (2, 0.8, 1),
            (9, 0.8, 1),
            (10, 0.8, 2),
            (100, 0.8, 20),
            (4, 0.5, 2),
            (4, 0.0, 4),
        ] {
            let mut capacity = Capacity {
                in_service: all,
                all,
            };
            for _ in 0..all {
                if held_by(Certainty::Doubt, &Orders::Armed, Some(capacity), floor).is_none() {
                    capacity.in_service -= 1;
                }
            }
            assert_eq!(
                all - capacity.in_service,
                expected,
                "of {all}, with a floor of {floor}"
            );
        }
    }

    #[test]
    fn a_doubt_drains_nothing_where_the_floor_cannot_be_kept() {
        let roomy = Some(Capacity {
            in_service: 10,
            all: 10,
        });
        assert_eq!(
            held_by(Certainty::Doubt, &Orders::Unknown, roomy, 0.8),
            Some("no_store")
        );
        assert_eq!(
            held_by(Certainty::Doubt, &Orders::Armed, None, 0.8),
            Some("uncounted")
        );
        assert_eq!(held_by(Certainty::Doubt, &Orders::Unknown, None, 0.0), None);
    }

    #[test]
    fn only_a_stand_down_holds_back_a_lost_card() {
        assert_eq!(
            held_by(Certainty::Certain, &Orders::Armed, AT_FLOOR, 0.8),
            None
        );
        assert_eq!(
            held_by(Certainty::Certain, &Orders::Unknown, None, 0.8),
            None
        );
        assert_eq!(
            held_by(Certainty::Certain, &disarmed(), None, 0.8),
            Some("stood_down")
        );
        assert_eq!(
            held_by(Certainty::Doubt, &disarmed(), None, 0.0),
            Some("stood_down")
        );
    }

    #[test]
    fn a_drained_node_gets_a_new_reason_and_is_resumed_only_while_it_is_armed() {
        let guarded = |action, orders| guard(action, &DRAINED, &orders, AT_FLOOR, 0.8);
        assert_eq!(
            guarded(drain(Certainty::Doubt), disarmed()),
            drain(Certainty::Doubt)
        );
        assert_eq!(guarded(Action::Resume, Orders::Armed), Action::Resume);
        assert!(matches!(
            guarded(Action::Resume, disarmed()),
            Action::Leave(_)
        ));
        assert!(matches!(
            guarded(Action::Resume, Orders::Unknown),
            Action::Leave(_)
        ));
    }

    #[test]
    fn a_prolog_does_not_drain_what_was_held_back() {
        let (doubt, certain) = (fault(Certainty::Doubt), fault(Certainty::Certain));
        assert!(!fails_prolog(Some(&doubt), false, &Orders::Armed));
        assert!(!fails_prolog(Some(&certain), false, &disarmed()));
        assert!(!fails_prolog(None, true, &Orders::Armed));
        assert!(fails_prolog(Some(&doubt), true, &Orders::Armed));
        assert!(fails_prolog(Some(&certain), false, &Orders::Unknown));
    }

    #[test]
    fn the_floor_is_of_the_gpu_nodes_that_are_switched_on() {
        let node = |name: &str, has_gpus, partitions: &str, availability| ClusterNode {
            name: name.into(),
            has_gpus,
            partitions: partitions.into(),
            availability,
            drained_for: None,
        };
        let cluster = [
            node("gpu1", true, "a", Availability::Dormant),
            node("gpu2", true, "b", Availability::InService),
            node("gpu3", true, "a", Availability::OutOfService),
            node("gpu4", true, "a", Availability::Dormant),
            node("undeclared1", false, "c", Availability::InService),
            node("undeclared2", false, "c", Availability::InService),
            node("cpu1", false, "a", Availability::InService),
        ];
        assert_eq!(
            Capacity::around("gpu1", &cluster),
            Some(Capacity {
                in_service: 2,
                all: 3
            })
        );
        assert_eq!(
            Capacity::around("undeclared1", &cluster),
            Some(Capacity {
                in_service: 2,
                all: 2
            })
        );
        assert_eq!(Capacity::around("gpu5", &cluster), None);
    }

    #[test]
    fn the_nodes_are_counted_only_for_a_doubt_under_a_floor() {
        assert!(is_under_floor(&drain(Certainty::Doubt), &IN_SERVICE, 0.8));
        assert!(!is_under_floor(&drain(Certainty::Doubt), &IN_SERVICE, 0.0));
        assert!(!is_under_floor(
            &drain(Certainty::Certain),
            &IN_SERVICE,
            0.8
        ));
    }

    #[test]
    fn a_drain_that_the_floor_withholds_has_the_count() {
        let action = guard(
            drain(Certainty::Doubt),
            &IN_SERVICE,
            &Orders::Armed,
            AT_FLOOR,
            0.8,
        );
        let Action::Withheld(_, withheld) = action else {
            panic!("{action:?}")
        };
        assert_eq!(withheld.name(), "floor");
        assert!(withheld.to_string().contains("8 of 10"));
    }
}
