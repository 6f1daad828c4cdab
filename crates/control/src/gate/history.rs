//! Tells the store which machines there have been, and when a fault had each out of service.
//!
//! Both follow from a node's record, so no transition has to remember them.

use jiff::Timestamp;
use wattchdog_health::history::{Ending, Machine, Outage, OutageEnd};
use wattchdog_health::ladder::RemedyKind;
use wattchdog_health::{Property, Verdict};

use super::{Entry, Gate, Gpu, NodeRecord, NodeState, Repair, Uid};

/// Of a node's faults, so many count toward its risk.
const FAULTS_KEPT: usize = 8;

#[derive(Debug, Default)]
pub struct HistoryChanges {
    /// Machines that are new, have changed, or are ours again.
    pub machines: Vec<Machine>,
    pub ended: Vec<(Uid, Timestamp)>,
    /// Each takes the place of the one that began on its node at the same time.
    pub outages: Vec<(Uid, Outage)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Noted {
    #[default]
    Nothing,
    /// A cloud's controller names a node's instance and type only after it has joined.
    Machine {
        gpus: u32,
        has_instance: bool,
        has_type: bool,
    },
    Ended,
}

impl HistoryChanges {
    pub fn is_empty(&self) -> bool {
        self.machines.is_empty() && self.ended.is_empty() && self.outages.is_empty()
    }
}

impl NodeRecord {
    /// A provider bills until it has accepted the termination.
    fn ending(&self, now: Timestamp) -> Option<OutageEnd> {
        if self.state.is_shutting_down() || matches!(self.state, NodeState::Terminated(_)) {
            return Some(OutageEnd {
                at: self.since.wall,
                how: Ending::Replaced,
            });
        }
        self.has_left_the_cluster().then_some(OutageEnd {
            at: now,
            how: Ending::Left,
        })
    }

    /// A node that is booting, or whose driver is being upgraded, fails tests for a while with no fault.
    fn is_out_for_a_fault(&self) -> bool {
        let is_fault = self
            .problem
            .as_ref()
            .is_some_and(|problem| match problem.verdict {
                Verdict::Ok | Verdict::Inconclusive => false,
                Verdict::Config => self.flags.has_served && !problem.cause.is(Property::Driver),
                Verdict::Reset | Verdict::Reboot | Verdict::Lost | Verdict::Condemn => true,
            });
        !self.is_in_service() && (is_fault || self.state.termination_reason().is_some())
    }
}

impl Gate {
    pub(super) fn keep_history(&mut self, uid: &Uid) {
        if self.policy.enforce && self.entries[uid].record.state != NodeState::Outside {
            self.note_machine(uid);
            self.follow_outage(uid);
        }
    }

    fn note_machine(&mut self, uid: &Uid) {
        let Entry {
            record,
            node,
            noted,
            ..
        } = &self.entries[uid];
        let end = record.ending(self.now.wall);
        let gpus = node.gpus.unwrap_or(0).max(record.gpus.len() as u32);
        let now_known = match end {
            Some(_) => Noted::Ended,
            None if record.is_gone() => return,
            None => Noted::Machine {
                gpus,
                has_instance: !node.target.provider_id.is_empty(),
                has_type: !node.instance_type.is_empty(),
            },
        };
        if now_known == *noted {
            return;
        }
        match end {
            Some(end) => self.out.changes.history.ended.push((uid.clone(), end.at)),
            None => {
                let machine = Machine {
                    uid: uid.to_string(),
                    place: self.place(uid),
                    gpus,
                };
                self.out.changes.history.machines.push(machine);
            }
        }
        self.entry(uid).noted = now_known;
    }

    fn follow_outage(&mut self, uid: &Uid) {
        let Entry { record, node, .. } = &self.entries[uid];
        let now = self.now.wall;
        if record.is_in_service() {
            return self.note_return(uid);
        }
        let end = record.ending(now);
        let Some(outage) = &record.outage else {
            if record.is_out_for_a_fault() && end.is_none() {
                let problem = record.problem.as_ref();
                let is_on_arrival = !record.flags.has_served;
                let outage = Outage {
                    began: node
                        .created
                        .filter(|_| is_on_arrival)
                        .map_or(now, |created| created.min(now)),
                    end: None,
                    cause: problem.map_or(record.cause_name(), |problem| problem.cause.to_string()),
                    reason: problem
                        .map_or(&record.reason, |problem| &problem.reason)
                        .clone(),
                    is_on_arrival,
                    cards: record.gpus.iter().filter_map(Gpu::key).collect(),
                    remedies: Vec::new(),
                };
                self.edit(uid).outage = Some(Box::new(outage));
                self.change_outage(uid, |_| {});
            }
            return;
        };
        let how = |end: Option<OutageEnd>| end.map(|end| end.how);
        if !outage.ended_as(Ending::Dismissed) && how(outage.end) != how(end) {
            self.change_outage(uid, |outage| outage.end = end);
        }
    }

    /// A node that is back from a fault is on probation.
    fn note_return(&mut self, uid: &Uid) {
        if self.entries[uid].record.repair != Repair::default() {
            self.edit(uid).repair = Repair::default();
        }
        let Some(outage) = &self.entries[uid].record.outage else {
            return;
        };
        let began = outage.began;
        if !outage.ended_as(Ending::Dismissed) {
            let end = OutageEnd {
                at: self.now.wall,
                how: Ending::Returned,
            };
            self.change_outage(uid, |outage| outage.end = Some(end));
            let until = self.now.wall_after(self.policy.repair.probation);
            let risk = &mut self.edit(uid).risk;
            risk.faults.push(began);
            risk.faults
                .drain(..risk.faults.len().saturating_sub(FAULTS_KEPT));
            risk.probation_until = Some(until);
        }
        self.edit(uid).outage = None;
    }

    pub(super) fn end_probation_if_over(&mut self, uid: &Uid) {
        if self.entries[uid]
            .record
            .risk
            .probation_until
            .is_some_and(|until| until <= self.now.wall)
        {
            self.edit(uid).risk.probation_until = None;
        }
    }

    pub(super) fn note_remedy(&mut self, uid: &Uid, kind: RemedyKind) {
        self.change_outage(uid, |outage| outage.remedies.push(kind));
    }

    /// An operator has said that the test was at fault.
    pub(super) fn dismiss_outage(&mut self, uid: &Uid) {
        let end = OutageEnd {
            at: self.now.wall,
            how: Ending::Dismissed,
        };
        self.change_outage(uid, |outage| outage.end = Some(end));
    }

    fn change_outage(&mut self, uid: &Uid, change: impl FnOnce(&mut Outage)) {
        if let Some(outage) = &mut self.edit(uid).outage {
            change(outage);
            let changed = (uid.clone(), Outage::clone(outage));
            self.out.changes.history.outages.push(changed);
        }
    }
}
