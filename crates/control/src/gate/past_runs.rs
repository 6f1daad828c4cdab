//! Holds what `burn` has measured on a node against the ledger's like cards, and those of the node's batch.

use wattchdog_health::speed::cards::{PastRun, Wanted};

use super::hindrances::Task;
use super::lookups::LEDGER_RETRY;
use super::{Effect, Gate, RequestId, Uid};

impl Gate {
    pub(super) fn read_past_runs(&mut self, uids: Vec<Uid>) {
        if uids.is_empty() {
            return;
        }
        let mut wanted = Wanted::default();
        for test_run in uids.iter().filter_map(|uid| self.test_run(uid)) {
            wanted.add(test_run.evidence());
        }
        let request_id = self.begin_request(&uids);
        self.lookups.insert(request_id, uids);
        self.out
            .effects
            .push(Effect::ReadPastRuns(request_id, wanted));
    }

    pub(super) fn past_runs_read(
        &mut self,
        request_id: RequestId,
        runs: Result<Vec<PastRun>, String>,
    ) {
        self.hindered(Task::ReadLedger, runs.as_ref().err().map(String::as_str));
        let mut uids = self.lookups.remove(&request_id).unwrap_or_default();
        uids.retain(|uid| self.awaits(uid, request_id));
        let Ok(runs) = runs else {
            return uids.iter().for_each(|uid| self.rest(uid, LEDGER_RETRY));
        };
        let Some(batch) = uids.first().map(|uid| self.entries[uid].batch) else {
            return;
        };
        let of_batch = self.runs_in_batch(batch);
        for uid in uids {
            let of_others = of_batch
                .iter()
                .filter(|(owner, _)| *owner != uid)
                .map(|(_, run)| run);
            if let Some(test_run) = &mut self.entry(&uid).test_run {
                test_run.compare_with(runs.iter().chain(of_others).cloned().collect());
            }
            self.conclude(&uid, self.scheduler.run_with(&uid));
        }
    }

    /// The ledger learns of these only when their nodes are admitted.
    fn runs_in_batch(&self, batch: u64) -> Vec<(Uid, PastRun)> {
        let mut runs = Vec::new();
        for (uid, entry) in self
            .entries
            .iter()
            .filter(|(_, entry)| entry.batch == batch)
        {
            let cards = entry
                .test_run
                .iter()
                .flat_map(|test_run| &test_run.evidence().cards);
            for measured in cards.filter_map(|card| card.measured.as_ref()) {
                let run = PastRun {
                    uuid: measured.results.uuid.clone(),
                    measurements: measured.for_ledger(),
                };
                runs.push((uid.clone(), run));
            }
        }
        runs
    }
}
