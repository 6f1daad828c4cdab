//! Asks the ledger about a node's cards, once its identity phase has named them.

use std::rc::Rc;
use std::time::Duration;

use wattchdog_health::ledger::Entries;

use super::hindrances::Task;
use super::{Effect, Gate, RequestId, Uid};

pub(super) const LEDGER_RETRY: Duration = Duration::from_secs(2);

impl Gate {
    pub(super) fn look_up(&mut self, uids: Vec<Uid>) {
        if uids.is_empty() {
            return;
        }
        let test_runs = uids
            .iter()
            .filter_map(|uid| self.entries[uid].test_run.as_ref());
        let gpus = test_runs.flat_map(|test_run| test_run.gpus()).collect();
        let request_id = self.begin_request(&uids);
        self.lookups.insert(request_id, uids);
        self.out.effects.push(Effect::LookUp(request_id, gpus));
    }

    pub(super) fn looked_up(&mut self, request_id: RequestId, entries: Result<Entries, String>) {
        self.hindered(Task::ReadLedger, entries.as_ref().err().map(String::as_str));
        let entries = entries.map(Rc::new);
        for uid in self.lookups.remove(&request_id).unwrap_or_default() {
            match &entries {
                _ if !self.awaits(&uid, request_id) => {}
                Ok(entries) => self.consulted(&uid, entries.clone()),
                Err(_) => self.rest(&uid, LEDGER_RETRY),
            }
        }
    }

    /// The ledger has answered, so the identity phase can be judged.
    pub(super) fn consulted(&mut self, uid: &Uid, entries: Rc<Entries>) {
        let entry = &self.entries[uid];
        if !entry.is_in_routine_check() && !entry.record.is_gone() && self.keep_back_duplicates(uid)
        {
            return;
        }
        let now = self.now.wall;
        if let Some(test_run) = &mut self.entry(uid).test_run {
            test_run.consult(entries, now);
        }
        self.conclude(uid, self.scheduler.run_with(uid));
    }
}
