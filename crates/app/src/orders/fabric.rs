//! Has the running gate test nodes in pairs, and reads their results from the journal.

use std::time::{Duration, Instant};

use wattchdog_control::gate::Kind;
use wattchdog_health::fabric::{Conclusion, NodeResult};
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::journal::Record;
use wattchdog_runtime::store::Page;

use super::gate::{Given, is_running};
use super::{Operator, Result};

const POLL: Duration = Duration::from_millis(500);
/// A node with one of these records has left the test without a result.
const ENDS: [Kind; 9] = [
    Kind::Declined,
    Kind::Admitted,
    Kind::Released,
    Kind::KeptBack,
    Kind::Failed,
    Kind::Returner,
    Kind::Gone,
    Kind::Draining,
    Kind::Remedy,
];

fn without_result(node: &str, why: String) -> Conclusion {
    Conclusion {
        nodes: vec![NodeResult::unknown(node, why)],
        ..Conclusion::default()
    }
}

/// `records` are the node's since its order was given.
fn result(order: i64, node: &str, records: &[(i64, Record)]) -> Option<Conclusion> {
    let is_answer = |record: &Record| record.fields.get("order") == Some(&order.into());
    for (_, record) in records.iter().skip_while(|(_, record)| !is_answer(record)) {
        if record.kind == Kind::Paired.into_str() {
            return serde_json::from_value(record.fields.get("pairs")?.clone()).ok();
        }
        if ENDS.iter().any(|kind| record.kind == kind.into_str()) {
            return Some(without_result(
                node,
                format!(
                    "it did not run in pairs, since it is busy or has another problem: {}",
                    record.message
                ),
            ));
        }
    }
    None
}

impl Operator<'_> {
    async fn result_in_pairs(
        &self,
        Given { gate, order, after }: &Given,
        deadline: Instant,
    ) -> Result<Conclusion> {
        loop {
            let page = || Page {
                after: *after,
                limit: 10_000,
                routine: false,
            };
            // The gate declines an order for a node that it does not know under its own name.
            let declined = self.store.journal(&gate.name, page()).await?;
            let declined = Vec::from_iter(
                declined
                    .into_iter()
                    .filter(|(_, record)| record.fields.get("order") == Some(&order.id.into())),
            );
            let records = [declined, self.store.journal(&order.node, page()).await?].concat();
            if let Some(result) = result(order.id, &order.node, &records) {
                return Ok(result);
            }
            let gates = self.store.gates(Some(&order.node)).await?;
            if !gates.iter().any(|now| now.id == gate.id && is_running(now)) {
                return Ok(without_result(
                    &order.node,
                    "the gate is not running; the order waits for it".into(),
                ));
            }
            if Instant::now() >= deadline {
                return Ok(without_result(
                    &order.node,
                    "the gate has not finished its test; `wattchdog explain` will have the result"
                        .into(),
                ));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Waits for the result of each node that has been ordered to run in pairs.
    pub async fn results_in_pairs(
        &self,
        given: &[Given],
        patience: Duration,
    ) -> Result<Conclusion> {
        let deadline = Instant::now() + patience;
        let mut all = Conclusion::default();
        for given in given {
            let own = self.result_in_pairs(given, deadline).await?;
            all.rounds = all.rounds.max(own.rounds);
            all.nodes.extend(own.nodes);
            all.usual.extend(own.usual);
            all.links.extend(Vec::from_iter(
                own.links
                    .into_iter()
                    .filter(|link| !all.links.contains(link)),
            ));
            all.warnings.extend(Vec::from_iter(
                own.warnings
                    .into_iter()
                    .filter(|warning| !all.warnings.contains(warning)),
            ));
        }
        Ok(all)
    }
}
