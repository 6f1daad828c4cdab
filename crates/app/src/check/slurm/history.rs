//! Tells the store which machine a Slurm node is, and when a fault had it out of service.

use std::time::Duration;

use wattchdog_adapters::host;
use wattchdog_control::slurm::Action;
use wattchdog_health::history::{Ending, Machine, Outage, OutageEnd};
use wattchdog_health::{Evidence, ledger};

use super::Visit;
use super::drain::Outcome;

/// Nobody says when a node is retired. So its machine ends two of these after it was last written.
const WRITE_EVERY: Duration = Duration::from_hours(1);

impl Visit<'_> {
    /// In a cloud, one name has many instances in turn. A new one inherits nothing.
    pub(super) fn forget_earlier_instance(&mut self) {
        let (Some(memory), Some((known, _))) = (self.memory, &self.state.machine) else {
            return;
        };
        let instance = &memory.place.instance;
        if !instance.is_empty()
            && !known.place.instance.is_empty()
            && *instance != known.place.instance
        {
            self.changes
                .history
                .ended
                .push((known.uid.as_str().into(), host::now().wall));
            self.end_outage(Ending::Left);
            self.state = Default::default();
        }
    }

    pub(super) fn note_machine(&mut self) {
        let Some(memory) = self.memory else { return };
        let (now, place) = (host::now().wall, memory.place.clone());
        let machine = match &self.state.machine {
            Some((known, written))
                if known.gpus >= self.state.gpus && now < *written + WRITE_EVERY =>
            {
                return;
            }
            Some((known, _)) => Machine {
                uid: known.uid.clone(),
                gpus: known.gpus.max(self.state.gpus),
                place,
            },
            None => Machine {
                uid: format!("{} {}", self.node.name, place.instance),
                gpus: self.state.gpus,
                place,
            },
        };
        if machine.gpus > 0 {
            self.changes
                .history
                .ended
                .push((machine.uid.as_str().into(), now + 2 * WRITE_EVERY));
            self.changes.history.machines.push(machine.clone());
            self.state.machine = Some((machine, now));
        }
    }

    /// An outage lasts from our drain until the node is in service, whoever puts it back.
    pub(super) fn follow_outage(&mut self, evidence: &Evidence, outcome: &Outcome) {
        let was_in_service = !outcome.standing.is_drained && !outcome.standing.is_down;
        if was_in_service || outcome.action == Action::Resume {
            self.end_outage(Ending::Returned);
            self.state.step = None;
        }
        let (rule, reason) = match (&outcome.action, outcome.standing.drained_for()) {
            _ if self.state.outage.is_some() || !outcome.is_drained => return,
            (Action::Drain(fault, _), _) => (fault.rule.clone(), fault.words.clone()),
            // The store was away when we drained it.
            (_, Some(rule)) => (rule, outcome.standing.reason.clone()),
            (_, None) => return,
        };
        let cards = evidence
            .cards
            .iter()
            .filter_map(|card| ledger::key(card.uuid.as_ref(), card.serial.as_ref()));
        self.state.outage = Some(Outage {
            began: host::now().wall,
            end: None,
            cause: rule.to_string(),
            reason,
            is_on_arrival: false,
            cards: cards.collect(),
            remedies: Vec::new(),
        });
        self.change_outage(|_| {});
    }

    fn end_outage(&mut self, how: Ending) {
        self.change_outage(|outage| {
            outage.end = Some(OutageEnd {
                at: host::now().wall,
                how,
            })
        });
        self.state.outage = None;
    }

    pub(super) fn change_outage(&mut self, change: impl FnOnce(&mut Outage)) {
        if let (Some(outage), Some((machine, _))) = (&mut self.state.outage, &self.state.machine) {
            change(outage);
            self.changes
                .history
                .outages
                .push((machine.uid.as_str().into(), outage.clone()));
        }
    }
}
