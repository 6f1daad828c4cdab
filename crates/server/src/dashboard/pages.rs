//! Reads what each live page shows from the store.

use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;
use std::num::NonZeroU8;
use wattchdog_adapters::host;
use wattchdog_app::{findings, story};
use wattchdog_health::Id;
use wattchdog_report::dashboard::{
    self, Energy, FleetPage, ListChoice, PAGE_LENGTH, Sort, Story, Viewer, encoded,
};
use wattchdog_report::gate::Node;
use wattchdog_report::ledger::Gpu;
use wattchdog_report::orders::StandDownView;
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::store::Page;
use wattchdog_store::{ListOrder, Listing};

use super::Shared;
use super::reports::{Reply, SpanQuery};
use super::views::{self, GateChoice, Paging, SearchQuery};
use crate::error::ApiError;

/// For each hour of a server's chart. A server that fails is probed more often, and its chart then begins later.
const RECORDS_AN_HOUR: u64 = 10;
const FEWEST_CHART_RECORDS: u64 = 300;

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct StoryChoice {
    name: String,
    page: Option<NonZeroU8>,
    all: bool,
}

fn listing(choice: &ListChoice) -> Listing<'_> {
    Listing {
        text: choice.q.trim(),
        state: &choice.state,
        order: match choice.sort {
            Sort::Trouble => ListOrder::TroubleFirst,
            Sort::Name => ListOrder::Name,
            Sort::Latest => ListOrder::LatestFirst,
        },
        offset: choice.offset(),
        limit: PAGE_LENGTH + 1,
    }
}

pub(super) async fn overview(site: Shared, viewer: Viewer, (): ()) -> Result<Reply> {
    Ok(Reply::Page(views::overview(site, ()).await?.page(&viewer)))
}

pub(super) async fn servers(site: Shared, viewer: Viewer, choice: ListChoice) -> Result<Reply> {
    let all = site.subjects(&site.store.stand_downs().await?).await?;
    Ok(Reply::Page(dashboard::servers(
        &viewer,
        host::now().wall,
        &choice,
        &all,
    )))
}

pub(super) async fn fleet(
    site: Shared,
    viewer: Viewer,
    (gate, choice): (GateChoice, ListChoice),
) -> Result<Reply> {
    let gates = site.store.gate_summaries().await?;
    let listed = gate.among(&gates)?.unwrap_or(0);
    let mut nodes = Vec::new();
    if let Some(gate) = gates.get(listed) {
        let records = site.store.list_nodes(gate.id, &listing(&choice)).await?;
        nodes.extend(
            records
                .into_iter()
                .map(|record| Node::new(host::now(), &gate.name, record)),
        );
    }
    let page = FleetPage {
        time: host::now().wall,
        gates: site.gate_views(&gates).await?,
        listed,
        nodes,
    };
    Ok(Reply::Page(page.page(&viewer, &choice)))
}

pub(super) async fn gpus(site: Shared, viewer: Viewer, choice: ListChoice) -> Result<Reply> {
    let now = host::now().wall;
    let (keys, entries) = site.store.list_decided(&listing(&choice)).await?;
    let gpus = Vec::from_iter(
        keys.iter()
            .flat_map(|key| Gpu::of(entries.0.get(key).into_iter(), &entries, now)),
    );
    Ok(Reply::Page(dashboard::gpus(&viewer, now, &choice, &gpus)))
}

pub(super) async fn energy(
    site: Shared,
    viewer: Viewer,
    (span, paging): (SpanQuery, Paging),
) -> Result<Reply> {
    let span = span.among(&Energy::SPANS, "24h")?;
    Ok(Reply::Page(
        views::energy(site, paging).await?.page(&viewer, &span),
    ))
}

/// A text that fits only one name leads to that page.
pub(super) async fn search(site: Shared, _: Viewer, ask: SearchQuery) -> Result<Reply> {
    let text = ask.q.trim().to_owned();
    let found = views::search(site, ask).await?;
    let names = std::collections::BTreeSet::from_iter(found.names());
    let only = names.first().filter(|_| names.len() == 1);
    Ok(match only {
        Some(name) => {
            Reply::Other(Redirect::to(&format!("/explain?name={}", encoded(name))).into_response())
        }
        None => Reply::Page(found.page(&text)),
    })
}

pub(super) async fn story(
    site: Shared,
    viewer: Viewer,
    (ask, span): (StoryChoice, SpanQuery),
) -> Result<Reply> {
    let (store, now) = (&site.store, host::now());
    let name = ask.name.trim();
    let page = ask.page.map_or(1, |page| page.get().into());
    let records = Page {
        after: 0,
        limit: page * Story::RECORDS_A_PAGE,
        routine: ask.all,
    };
    let Some(explanation) = story::tell(store, name, records, now).await? else {
        return Err(ApiError::NotFound(
            "no server, node or GPU has this name. The search above takes a part of one".into(),
        ));
    };
    let names = Vec::from_iter(explanation.disarmable_names());
    let mut stand_downs = store.stand_downs().await?;
    stand_downs.retain(|stand_down| names.iter().any(|name| stand_down.covers(name)));
    let mut story = Story {
        time: now.wall,
        stand_downs: StandDownView::in_force(&stand_downs, now),
        explanation,
        page,
        span: span.among(&Story::SPANS, "24h")?,
        latest: Vec::new(),
        metered: None,
        claim: None,
    };
    if story.explanation.subject.is_some() {
        let limit =
            (story.span.1.as_secs() / 3600 * RECORDS_AN_HOUR).max(FEWEST_CHART_RECORDS) as u32;
        let latest = store
            .journal(
                name,
                Page {
                    after: 0,
                    limit,
                    routine: true,
                },
            )
            .await?;
        story.latest = latest.into_iter().map(|(_, record)| record).collect();
        story.metered = findings::server(store, name).await?;
    } else if let Ok(id) = name.parse::<Id>() {
        let claims = site.claims(Some(&id), None).await?;
        story.claim = (!claims.is_empty()).then(|| claims.report().document);
    }
    Ok(Reply::Page(story.page(&viewer)))
}
