//! `status` and `explain`.

use wattchdog_adapters::host;
use wattchdog_report::Exit;
use wattchdog_report::explain::Explanation;
use wattchdog_report::gate::{Gate, Node};
use wattchdog_report::status::{Status, Subject};
use wattchdog_runtime::Desk;
use wattchdog_runtime::store::Page;

use super::{at_desk, unknown_subject};
use crate::args::Explain;
use crate::console;
use crate::error::Result;
use crate::global::Global;
use crate::state::State;

pub async fn status(global: &Global) -> Result<Exit> {
    let state = State::find(global)?;
    at_desk(&state, async |store| {
        let (subjects, stand_downs) = (store.subjects(None).await?, store.stand_downs().await?);
        Ok(console::show(
            &Status::new(state.name(), host::now(), subjects, store.gates(None).await?, &stand_downs),
            global.json,
        ))
    })
    .await
}

pub async fn explain(global: &Global, Explain { name, all, limit }: Explain) -> Result<Exit> {
    let (state, name) = (State::find(global)?, name.0);
    at_desk(&state, async |store| {
        let (standing, stand_downs) = (store.subjects(Some(&name)).await?.pop(), store.stand_downs().await?);
        let (mut pods, page) =
            (store.subjects(None).await?, Page { after: 0, limit: limit + 1, routine: all });
        pods.retain(|pod| pod.workload.as_ref() == Some(&name));
        let found = match pods.is_empty() {
            true => store.journal(&name, page).await?,
            false => store.workload_journal(&name, page).await?,
        };
        let pods = Vec::from_iter(pods.into_iter().map(|pod| Subject::new(host::now(), pod, &stand_downs)));
        let (now, named) = (host::now(), store.gates(Some(&name)).await?);
        let is_gate = named.iter().any(|gate| gate.name == name);
        let gates = if is_gate { store.gates(None).await? } else { Vec::new() };
        let gates = Vec::from_iter(
            gates.into_iter().filter(|gate| gate.name == name).map(|gate| Gate::new(now, gate)),
        );
        let nodes =
            Vec::from_iter(named.into_iter().flat_map(|gate| gate.nodes).map(|node| Node::new(now, node)));
        if standing.is_none()
            && pods.is_empty()
            && nodes.is_empty()
            && found.iter().all(|(_, record)| record.subject.is_none())
        {
            return Err(unknown_subject(&state, store, &name).await);
        }
        let more = found.len() > limit as usize;
        let records = found.into_iter().skip(more.into()).map(|(_, record)| record).collect();
        let subject = standing.map(|standing| Subject::new(host::now(), standing, &stand_downs));
        Ok(console::show(
            &Explanation {
                store: state.name(),
                name: name.clone(),
                subject,
                pods,
                nodes,
                gates,
                records,
                more,
            },
            global.json,
        ))
    })
    .await
}
