//! One story across the three jobs: of a server, a workload, a node, a gate or a GPU.

use std::collections::{BTreeMap, BTreeSet};

use wattchdog_control::Moment;
use wattchdog_control::gate::NodeRecord;
use wattchdog_health::ledger::{Event, Kind, Status};
use wattchdog_health::{Id, Verdict};
use wattchdog_report::explain::Explanation;
use wattchdog_report::gate::{Gate, Node};
use wattchdog_report::ledger::Gpu;
use wattchdog_report::status::Subject;
use wattchdog_runtime::store::{Page, Result};
use wattchdog_runtime::{AdminStore, journal};
use wattchdog_store::SqlStore;

/// Of a workload's pods, or a node's servers.
const MOST_SERVERS: u32 = 50;
/// Of the nodes that a GPU has been in.
const MOST_NODES: usize = 5;
/// Of a UUID. With fewer digits, a mistyped `gpu-12` would name a card.
const SHORTEST_START: usize = 4;

/// The cards of these nodes that have a decision or a strike, and their notable events.
async fn cards_of(
    store: &SqlStore,
    nodes: &[(String, NodeRecord)],
    now: Moment,
) -> Result<(Vec<Gpu>, Vec<Event>)> {
    let cards = || nodes.iter().flat_map(|(_, node)| &node.gpus);
    let keys = Vec::from_iter(cards().filter_map(|gpu| gpu.key()));
    if keys.is_empty() {
        return Ok(Default::default());
    }
    let uuids = Vec::from_iter(cards().filter_map(|gpu| gpu.uuid.as_ref()));
    let entries = store
        .look_up(
            &uuids,
            &Vec::from_iter(cards().filter_map(|gpu| gpu.serial.as_ref())),
        )
        .await?;
    let mut gpus = Gpu::all(&entries, now.wall);
    gpus.retain(|gpu| gpu.status != Status::Seen);
    let mut events = store.history(Some(&keys)).await?;
    events.retain(|event| event.kind != Kind::Check || event.verdict > Some(Verdict::Inconclusive));
    Ok((gpus, events))
}

/// `None` if the store knows nothing by this name. `page.limit` is of the latest records.
pub async fn tell(
    store: &SqlStore,
    name: &str,
    page: Page,
    now: Moment,
) -> Result<Option<Explanation>> {
    let (standing, stand_downs) = (
        store.subjects(Some(name)).await?.pop(),
        store.stand_downs().await?,
    );
    let (mut gpus, mut events) = (Vec::new(), Vec::new());
    let mut hosts = vec![name.to_owned()];
    hosts.extend(
        standing
            .iter()
            .filter_map(|gate| gate.node.clone())
            .filter(|node| node != name),
    );
    if let Ok(id) = name.parse::<Id>() {
        let (uuid, serial) = id.parts();
        let entries = store.look_up(uuid.as_slice(), serial.as_slice()).await?;
        gpus = Vec::from_iter(
            Gpu::all(&entries, now.wall)
                .into_iter()
                .filter(|gpu| gpu.is(&id)),
        );
        events = store.history_of(&entries, &id).await?;
        let mut seen = BTreeSet::from([name]);
        let places = events
            .iter()
            .rev()
            .filter_map(|event| Some(event.place.as_ref()?.node.as_str()));
        hosts.extend(
            places
                .filter(|node| !node.is_empty() && seen.insert(*node))
                .take(MOST_NODES)
                .map(String::from),
        );
    }

    // For a server or a GPU, the node that it was last on.
    let first_host = hosts.get(1).unwrap_or(&hosts[0]).clone();
    let (mut nodes, mut servers, mut names, mut is_gate) =
        (Vec::new(), Vec::new(), BTreeSet::new(), false);
    for host in &hosts {
        for gate in store.gates(Some(host)).await? {
            is_gate |= gate.name == name;
            nodes.extend(gate.nodes.into_iter().map(|node| (gate.name.clone(), node)));
        }
        // A server's story has its node's, and not its neighbours'.
        if standing.is_none() {
            servers.extend(store.subjects_of(host, MOST_SERVERS).await?);
            names.extend(store.restored_of(host, MOST_SERVERS).await?);
        }
    }
    if gpus.is_empty() {
        (gpus, events) = cards_of(store, &nodes, now).await?;
    }
    names.extend(
        hosts
            .into_iter()
            .chain(servers.iter().map(|server| server.name.clone())),
    );
    let (mut records, limit) = (BTreeMap::new(), page.limit as usize);
    for name in &names {
        records.extend(
            store
                .journal(
                    name,
                    Page {
                        limit: page.limit + 1,
                        ..page
                    },
                )
                .await?,
        );
    }
    let is_known = records.values().any(|record| record.subject.is_some());
    if !is_known && standing.is_none() && nodes.is_empty() && servers.is_empty() && gpus.is_empty()
    {
        return Ok(None);
    }
    let mut records = Vec::from_iter(records.into_values());
    // The journal keeps its own order, whatever the clocks said.
    for record in events
        .iter()
        .rev()
        .take(limit + 1)
        .rev()
        .map(journal::ledger_event)
    {
        let place = records
            .iter()
            .rposition(|other| other.time <= record.time)
            .map_or(0, |at| at + 1);
        records.insert(place, record);
    }
    let gates = if is_gate {
        store.gates(None).await?
    } else {
        Vec::new()
    };
    let slurm_node = store.slurm_node(&first_host).await?;
    let is_slurm_node = slurm_node.is_some();
    let next = match nodes
        .iter()
        .rfind(|(_, node)| node.target.name == first_host)
    {
        Some((_, node)) => node.next_step(),
        None => slurm_node.and_then(|state| state.next),
    };
    Ok(Some(Explanation {
        next,
        is_slurm_node,
        store: String::new(),
        name: name.into(),
        subject: standing.map(|standing| Subject::new(now, standing, &stand_downs)),
        pods: servers
            .into_iter()
            .map(|server| Subject::new(now, server, &stand_downs))
            .collect(),
        nodes: nodes
            .into_iter()
            .map(|(gate, node)| Node::new(now, &gate, node))
            .collect(),
        gates: gates
            .into_iter()
            .filter(|gate| gate.name == name)
            .map(|gate| Gate::new(now, gate))
            .collect(),
        gpus,
        more: records.len() > limit,
        records: records.split_off(records.len().saturating_sub(limit)),
    }))
}

/// The nodes that have been on an instance of this id, or else the GPUs whose UUIDs begin like this. At most six.
pub async fn candidates(store: &SqlStore, name: &str) -> Result<Vec<String>> {
    let nodes = store.nodes_on_instance(name).await?;
    let name = name.to_lowercase();
    let start = name.strip_prefix("gpu-").unwrap_or(&name);
    if !nodes.is_empty() || start.len() < SHORTEST_START {
        return Ok(nodes);
    }
    store.uuids_starting(start).await
}
