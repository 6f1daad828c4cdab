//! Orders to a gate. The running gate carries them out, since it alone speaks to the cluster.

use std::time::{Duration, Instant};

use wattchdog_adapters::host;
use wattchdog_control::gate::{Kind, NodeRecord, Order, Verb};
use wattchdog_health::Verdict;
use wattchdog_health::ledger::{Event, Status};
use wattchdog_report::Exit;
use wattchdog_report::gate::{Answer, Orders, Reception};
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::gate::GateStanding;
use wattchdog_runtime::store::{Page, Watcher};
use wattchdog_store::SqlStore;

use super::{Operator, OrderError, Result};
use crate::error::Error;

const PATIENCE: Duration = Duration::from_secs(15);

/// An order that is in the store.
pub struct Given {
    pub(super) gate: GateStanding,
    pub(super) order: Order,
    /// The journal's position before it.
    pub(super) after: i64,
}

impl Operator<'_> {
    /// Gives the order for all of `nodes`, or for none. An order to the breaker has no nodes.
    pub async fn order_gate(
        &self,
        verb: Verb,
        mut nodes: Vec<String>,
        gate_name: Option<&str>,
    ) -> Result<Vec<Given>> {
        let is_for_breaker = matches!(verb, Verb::Reset | Verb::Uphold);
        if is_for_breaker {
            nodes = vec![String::new()];
        }
        let mut drafts = Vec::new();
        for node in nodes {
            let gates = self.store.gates(Some(&node)).await?;
            let gate = self.choose(gates, gate_name, is_for_breaker)?;
            let record = gate.nodes.iter().find(|record| !record.is_gone());
            if verb == Verb::Admit {
                refuse_condemned(self.store, record).await?;
                refuse_failed_elsewhere(self.store, record).await?;
            }
            // One that waited in the store would reset a later trip that nobody has looked at.
            if is_for_breaker && gate.trip.is_none() {
                let error = Error::new("the breaker has not tripped").exit(Exit::Bad);
                return Err(OrderError::Conflict(error));
            }
            let uid = record.map(|known| known.target.uid.clone());
            // Someone waits for its result, and would not expect their nodes to be tainted at the gate's next start.
            if verb == Verb::Fabric && !is_running(&gate) {
                return Err(OrderError::Conflict(
                    Error::new("the gate is not running").help("start it first, or give --command"),
                ));
            }
            if uid.is_none() && !is_for_breaker && !is_running(&gate) {
                let error =
                    Error::new(format!("the gate is not running, and does not know {node}"));
                return Err(OrderError::NotFound(error.help("start it first")));
            }
            let reason = self.reason().unwrap_or_default();
            drafts.push((
                gate,
                Order {
                    id: 0,
                    verb,
                    node,
                    uid,
                    by: self.by.clone(),
                    reason,
                },
            ));
        }
        let mut given = Vec::new();
        for (gate, order) in drafts {
            let (id, after) = self.store.order(gate.id, &order).await?;
            given.push(Given {
                gate,
                order: Order { id, ..order },
                after,
            });
        }
        Ok(given)
    }

    /// Waits a while for the gates to obey or decline.
    pub async fn answers(&self, given: Vec<Given>) -> Result<Orders> {
        let started = Instant::now();
        let mut orders = Vec::new();
        for Given { gate, order, after } in given {
            let (result, message) = reception(self.store, &gate, &order, after, started).await?;
            let node = Some(order.node).filter(|node| !node.is_empty());
            orders.push(Answer {
                gate: gate.name,
                node,
                order: order.verb.into_str(),
                result,
                message,
            });
        }
        Ok(Orders {
            store: self.store_name.clone(),
            orders,
        })
    }

    /// The gate that knows the node, or whose breaker has tripped. Of two with one name, the one that runs goes
    /// first, and then the one that enforces.
    fn choose(
        &self,
        mut gates: Vec<GateStanding>,
        name: Option<&str>,
        is_for_breaker: bool,
    ) -> Result<GateStanding> {
        let all = Vec::from_iter(gates.iter().map(|gate| gate.name.clone())).join(", ");
        gates.retain(|gate| name.is_none_or(|name| name == gate.name));
        if let Some(name) = name
            && gates.is_empty()
            && !all.is_empty()
        {
            let error = Error::new(format!("no gate is named {name:?}"))
                .help(format!("give --gate with one of: {all}"));
            return Err(OrderError::NotFound(error));
        }
        if is_for_breaker && gates.iter().any(|gate| gate.trip.is_some()) {
            gates.retain(|gate| gate.trip.is_some());
        }
        let knowing = gates
            .iter()
            .filter(|gate| gate.nodes.iter().any(|record| !record.is_gone()));
        let knowing = Vec::from_iter(knowing.map(|gate| gate.name.clone()));
        gates.retain(|gate| knowing.is_empty() || knowing.contains(&gate.name));
        gates.sort_by_key(|gate| (!is_running(gate), !gate.enforce));
        let error = match &gates[..] {
            [] if all.is_empty() => {
                Error::new(format!("no gate has run on the store {}", self.store_name))
                    .help("name the gate's store with --state or --config")
            }
            [first, rest @ ..] if rest.iter().all(|other| other.name == first.name) => {
                return Ok(gates.remove(0));
            }
            _ => Error::new("it is not clear which gate is meant")
                .help(format!("give --gate with one of: {all}")),
        };
        Err(OrderError::Conflict(error))
    }
}

pub(super) fn is_running(gate: &GateStanding) -> bool {
    matches!(gate.watcher, Watcher::Running(_))
}

async fn refuse_condemned(store: &SqlStore, record: Option<&NodeRecord>) -> Result<()> {
    let Some(record) = record else { return Ok(()) };
    let node = &record.target.name;
    for gpu in &record.gpus {
        let (uuid, serial) = (gpu.uuid.as_ref(), gpu.serial.as_ref());
        let entries = store.look_up(uuid.as_slice(), serial.as_slice()).await?;
        if Status::of(entries.decision_against(uuid, serial), host::now().wall) == Status::Condemned
        {
            let error = Error::new(format!(
                "{node} has {}, which the ledger condemns",
                gpu.name()
            ));
            return Err(OrderError::Conflict(
                error
                    .help("if the card is good, run `wattchdog ledger pardon` first")
                    .exit(Exit::Bad),
            ));
        }
    }
    Ok(())
}

/// The gate itself refuses a card that has failed on this node. One that failed just before its last node
/// went is known only to the ledger.
async fn refuse_failed_elsewhere(store: &SqlStore, record: Option<&NodeRecord>) -> Result<()> {
    let Some(NodeRecord {
        target,
        gpus,
        problem,
        since,
        ..
    }) = record
    else {
        return Ok(());
    };
    let here_since = problem
        .as_ref()
        .map_or(since.wall, |problem| problem.since.wall);
    for gpu in gpus {
        let history = store.history(Some(&Vec::from_iter(gpu.key()))).await?;
        let is_unsettled =
            |event: &&Event| event.verdict == Some(Verdict::Condemn) && event.time < here_since;
        if let Some(failure) = history.last().filter(is_unsettled) {
            let error = Error::new(format!(
                "{} has {}, which failed its last test: {}",
                target.name,
                gpu.name(),
                failure.reason
            ));
            return Err(OrderError::Conflict(
                error.help("only a pass lets it in").exit(Exit::Bad),
            ));
        }
    }
    Ok(())
}

async fn reception(
    store: &SqlStore,
    gate: &GateStanding,
    order: &Order,
    after: i64,
    started: Instant,
) -> Result<(Reception, String)> {
    while is_running(gate) {
        for subject in [&order.node, &gate.name] {
            let records = store
                .journal(
                    subject,
                    Page {
                        after,
                        limit: 10_000,
                        routine: false,
                    },
                )
                .await?;
            if let Some((_, record)) = records
                .into_iter()
                .find(|(_, entry)| entry.fields.get("order") == Some(&order.id.into()))
            {
                let is_obeyed = record.kind == Kind::Obeyed.into_str();
                return Ok((
                    if is_obeyed {
                        Reception::Obeyed
                    } else {
                        Reception::Declined
                    },
                    record.message,
                ));
            }
        }
        if started.elapsed() > PATIENCE {
            return Ok((
                Reception::Queued,
                "the gate has not answered yet; the order waits for it".into(),
            ));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok((
        Reception::Queued,
        "the gate is not running; the order waits for it".into(),
    ))
}
