//! `gate`: an operator's orders. The running gate carries them out, since it alone speaks to the cluster.

use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use wattchdog_adapters::host;
use wattchdog_control::gate::{Kind, NodeRecord, Order, Verb};
use wattchdog_control::orders::LONGEST_REASON;
use wattchdog_health::Verdict;
use wattchdog_health::ledger::{Event, Status};
use wattchdog_report::Exit;
use wattchdog_report::gate::{Answer, Orders, Reception};
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::gate::GateStanding;
use wattchdog_runtime::store::{Page, Watcher};
use wattchdog_store::{OrderFlag, SqlStore};

use super::with_admin_store;
use crate::config::find_state_despite_mistakes;
use crate::console;
use crate::error::{Error, Result};
use crate::global::Global;
use crate::settings::Name;
use crate::state::State;

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Which gate, where several share the store
    #[arg(long, global = true, value_name = "NAME")]
    gate: Option<Name>,
}

#[derive(Subcommand)]
enum Command {
    /// Test nodes again, putting the taint back on any that were admitted
    Retest(Nodes),
    /// Let nodes in whatever their tests said; a condemned card needs a pardon first
    Admit(Nodes),
    /// Keep nodes out, untested and safe from termination, until another order
    Hold(Nodes),
    /// Reset the breaker, clear the cards that it suspended, and test the failed nodes again
    Reset {
        /// What was wrong with the test or the image
        #[arg(long, value_name = "TEXT", value_parser = reason)]
        reason: String,
        /// The failures were real: condemn their cards and terminate their nodes
        #[arg(long)]
        uphold: bool,
    },
}

#[derive(Args)]
struct Nodes {
    /// Their names
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<Name>,
    /// Why, for the journal and the node's condition
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<String>,
}

fn reason(text: &str) -> std::result::Result<String, String> {
    match text.trim().chars().count() {
        1..=LONGEST_REASON => Ok(text.trim().to_owned()),
        _ => Err(format!("a reason has 1 to {LONGEST_REASON} characters")),
    }
}

pub async fn order(global: &Global, Arguments { command, gate }: Arguments) -> Result<Exit> {
    let on = |verb, Nodes { nodes, reason }| {
        (
            verb,
            nodes.into_iter().map(|name| name.0).collect(),
            reason.unwrap_or_default(),
        )
    };
    let (verb, nodes, reason): (_, Vec<_>, _) = match command {
        Command::Retest(nodes) => on(Verb::Retest, nodes),
        Command::Admit(nodes) => on(Verb::Admit, nodes),
        Command::Hold(nodes) => on(Verb::Hold, nodes),
        Command::Reset { reason, uphold } => (
            if uphold { Verb::Uphold } else { Verb::Reset },
            vec![String::new()],
            reason,
        ),
    };
    let state = find_state_despite_mistakes(global)?;
    let flag = OrderFlag::raise(&state.location).await;
    with_admin_store(&state, async |store| {
        let mut drafts = Vec::new();
        for node in nodes {
            let gate = choose(&state, store.gates(Some(&node)).await?, gate.as_ref())?;
            let record = gate.nodes.iter().find(|record| !record.is_gone());
            match verb {
                Verb::Admit => {
                    refuse_condemned(store, record).await?;
                    refuse_failed_elsewhere(store, record).await?;
                }
                // One that waited in the store would reset a later trip that nobody has looked at.
                Verb::Reset | Verb::Uphold if gate.trip.is_none() => {
                    return Err(Error::new("the breaker has not tripped").exit(Exit::Bad));
                }
                _ => {}
            }
            let uid = record.map(|known| known.target.uid.clone());
            if uid.is_none() && !node.is_empty() && !is_running(&gate) {
                return Err(Error::new(format!(
                    "the gate is not running, and does not know {node}"
                ))
                .help("start it first"));
            }
            drafts.push((
                gate,
                Order {
                    id: 0,
                    verb,
                    node,
                    uid,
                    by: host::operator(),
                    reason: reason.clone(),
                },
            ));
        }
        let mut given = Vec::new();
        for (gate, order) in drafts {
            let (id, after) = store.order(gate.id, &order).await?;
            given.push((gate, Order { id, ..order }, after));
        }
        drop(flag);
        let (started, mut orders) = (Instant::now(), Vec::new());
        for (gate, order, after) in given {
            let (result, message) = reception(store, &gate, &order, after, started).await?;
            let node = Some(order.node).filter(|node| !node.is_empty());
            orders.push(Answer {
                gate: gate.name,
                node,
                order: verb.into_str(),
                result,
                message,
            });
        }
        Ok(console::show(
            &Orders {
                store: state.name(),
                orders,
            },
            global.json,
        ))
    })
    .await
}

fn is_running(gate: &GateStanding) -> bool {
    matches!(gate.watcher, Watcher::Running(_))
}

/// Of one name, the one that runs goes first, and then the one that enforces.
fn choose(
    state: &State,
    mut gates: Vec<GateStanding>,
    name: Option<&Name>,
) -> Result<GateStanding> {
    let all = Vec::from_iter(gates.iter().map(|gate| gate.name.clone())).join(", ");
    let knows = |gate: &GateStanding| gate.nodes.iter().any(|record| !record.is_gone());
    gates.retain(|gate| name.is_none_or(|name| name.0 == gate.name));
    let knowing = Vec::from_iter(
        gates
            .iter()
            .filter(|gate| knows(gate))
            .map(|gate| gate.name.clone()),
    );
    gates.retain(|gate| knowing.is_empty() || knowing.contains(&gate.name));
    gates.sort_by_key(|gate| (!is_running(gate), !gate.enforce));
    match &gates[..] {
        [] if all.is_empty() => Err(Error::new(format!(
            "no gate has run on the store {}",
            state.name()
        ))
        .help("name the gate's store with --state or --config")),
        [first, rest @ ..] if rest.iter().all(|other| other.name == first.name) => {
            Ok(gates.remove(0))
        }
        _ => Err(Error::new("it is not clear which gate is meant")
            .help(format!("give --gate with one of: {all}"))),
    }
}

async fn refuse_condemned(store: &SqlStore, record: Option<&NodeRecord>) -> Result<()> {
    for (node, gpu) in record
        .iter()
        .flat_map(|known| known.gpus.iter().map(|gpu| (&known.target.name, gpu)))
    {
        let (uuid, serial) = (gpu.uuid.as_ref(), gpu.serial.as_ref());
        let entries = store.look_up(uuid.as_slice(), serial.as_slice()).await?;
        if Status::of(entries.decision_against(uuid, serial), host::now().wall) == Status::Condemned
        {
            let error = Error::new(format!(
                "{node} has {}, which the ledger condemns",
                gpu.name()
            ));
            return Err(error
                .help("if the card is good, run `wattchdog ledger pardon` first")
                .exit(Exit::Bad));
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
            return Err(error.help("only a pass lets it in").exit(Exit::Bad));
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
