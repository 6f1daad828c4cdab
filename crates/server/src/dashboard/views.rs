//! Reads each of the API's views from the store.

use serde::Deserialize;
use wattchdog_adapters::host;
use wattchdog_control::orders::StandDown;
use wattchdog_energy::meter::Metered;
use wattchdog_report::dashboard::{
    Energy, Found, GateView, MOST_MAP_NODES, Monitoring, Needs, Overview, PAGE_LENGTH, Paged,
    Savings, Spending,
};
use wattchdog_report::explain::Explanation;
use wattchdog_report::gate::Node;
use wattchdog_report::ledger::Gpu;
use wattchdog_report::orders::StandDownView;
use wattchdog_report::status::Subject;
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::alerts::GateSummary;
use wattchdog_runtime::journal::Record;
use wattchdog_runtime::store::Page;
use wattchdog_store::{Listing, NodeQuery};

use super::{Shared, Site};
use crate::error::{ApiError, ErrorBody};
use utoipa::IntoParams;
use wattchdog_app::{findings, story};

const LARGEST_PAGE: u32 = 1000;
/// Fewer letters would fit a large part of all UUIDs.
const SHORTEST_GPU_SEARCH: usize = 4;

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct SearchQuery {
    /// A part of a name, a UUID or a serial; or a whole instance id.
    #[param(required = true)]
    pub q: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct GateChoice {
    gate: String,
    enforce: Option<bool>,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The `next` of the page before.
    after: String,
    /// The most items.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct NodeFilter {
    /// The `next` of the page before.
    after: String,
    /// The most items.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// By default the first that enforces.
    gate: String,
    /// Of two gates with one name.
    enforce: Option<bool>,
    /// Only those in this state.
    state: String,
    /// Only those under test in this phase.
    phase: String,
    /// Only those that need a person.
    trouble: bool,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct StoryQuery {
    /// A name, a UUID or a serial.
    #[param(required = true)]
    name: String,
    /// The most items.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<u32>,
    /// With routine records.
    all: bool,
}

fn page_size(limit: Option<u32>, usual: u32) -> Result<u32> {
    match limit.unwrap_or(usual) {
        limit @ 1..=LARGEST_PAGE => Ok(limit),
        _ => Err(ApiError::BadRequest(format!(
            "limit is from 1 to {LARGEST_PAGE}"
        ))),
    }
}

impl GateChoice {
    pub fn among(&self, gates: &[GateSummary]) -> Result<Option<usize>> {
        let is_meant = |gate: &GateSummary| {
            ["", &gate.name].contains(&&*self.gate)
                && self.enforce.is_none_or(|wanted| wanted == gate.enforce)
        };
        match gates.iter().position(is_meant) {
            None if !self.gate.is_empty() => {
                Err(ApiError::NotFound("there is no such gate".into()))
            }
            place => Ok(place),
        }
    }
}

impl Site {
    pub(super) async fn subjects(&self, stand_downs: &[StandDown]) -> Result<Vec<Subject>> {
        let all = self.store.subjects(None).await?;
        let now = host::now();
        Ok(all
            .into_iter()
            .map(|standing| Subject::new(now, standing, stand_downs))
            .collect())
    }

    pub(super) async fn gate_views(&self, gates: &[GateSummary]) -> Result<Vec<GateView>> {
        let listing = Listing {
            limit: MOST_MAP_NODES,
            ..Listing::default()
        };
        let mut views = Vec::new();
        for gate in gates {
            let nodes = self.store.list_nodes(gate.id, &listing).await?;
            views.push(GateView::new(host::now(), gate, nodes));
        }
        Ok(views)
    }
}

/// What needs a person, stand-downs, counts, watts and savings
#[utoipa::path(get, path = "/overview", responses((status = 200, description = "Done.", body = Overview), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn overview(site: Shared, _: ()) -> Result<Overview> {
    let (store, now, settings) = (&site.store, host::now(), site.settings());
    let findings::Digest {
        prices,
        readings_end_s,
        ..
    } = findings::digest(store).await?;
    let alerts = site.alerts().await?;
    let stand_downs = store.stand_downs().await?;
    let subjects = site.subjects(&stand_downs).await?;
    let gates = site.gate_views(&store.gate_summaries().await?).await?;
    let usage = findings::usage(store).await?;
    Ok(Overview {
        time: now.wall,
        needs: Needs::new(&subjects, &gates, &alerts),
        alerts,
        stand_downs: StandDownView::in_force(&stand_downs, now),
        servers: store.subject_counts(now).await?,
        subjects,
        gates,
        usage: usage.at.map(|counted| Spending {
            counted,
            headline: usage.headline,
            gpu_hours: usage.gpu_hours,
        }),
        monitoring: Monitoring {
            watts: prices.iter().map(|price| price.2).reduce(|a, b| a + b),
            priced_servers: prices.len(),
            readings_end_s,
        },
        savings: Savings::new(
            store.condemned_count().await?,
            store.returners().await?,
            settings.test_time,
            settings.price_per_hour,
        ),
        undelivered: store.undelivered().await?.into_iter().collect(),
    })
}

/// Servers and pods, by name
#[utoipa::path(get, path = "/servers", params(Paging), responses((status = 200, description = "Done.", body = Paged<Subject>), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn servers(site: Shared, ask: Paging) -> Result<Paged<Subject>> {
    let (limit, stand_downs) = (page_size(ask.limit, 100)?, site.store.stand_downs().await?);
    let all = site.store.subjects_after(&ask.after, limit + 1).await?;
    Ok(Paged::of(
        all,
        limit,
        |subject| subject.name.clone(),
        |subject| Subject::new(host::now(), subject, &stand_downs),
    ))
}

async fn nodes_of(
    site: &Shared,
    ask: &NodeFilter,
    gate: Option<&GateSummary>,
) -> Result<Paged<Node>> {
    let (
        limit,
        NodeFilter {
            state,
            phase,
            after,
            trouble,
            ..
        },
    ) = (page_size(ask.limit, 100)?, ask);
    let query = NodeQuery {
        state,
        phase,
        is_troubled: *trouble,
        after,
        limit: limit + 1,
    };
    let all = site
        .store
        .nodes(gate.map_or(-1, |gate| gate.id), query)
        .await?;
    Ok(Paged::of(
        all,
        limit,
        |record| record.target.name.clone(),
        |record| Node::new(host::now(), gate.map_or("", |gate| &gate.name), record),
    ))
}

/// One gate's nodes, by name
#[utoipa::path(get, path = "/nodes", params(NodeFilter), responses((status = 200, description = "Done.", body = Paged<Node>), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn nodes(site: Shared, ask: NodeFilter) -> Result<Paged<Node>> {
    let gates = site.store.gate_summaries().await?;
    let choice = GateChoice {
        gate: ask.gate.clone(),
        enforce: ask.enforce,
    };
    nodes_of(
        &site,
        &ask,
        choice.among(&gates)?.map(|place| &gates[place]),
    )
    .await
}

/// GPUs that have been condemned or pardoned
#[utoipa::path(get, path = "/gpus", params(Paging), responses((status = 200, description = "Done.", body = Paged<Gpu>), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn gpus(site: Shared, ask: Paging) -> Result<Paged<Gpu>> {
    let limit = page_size(ask.limit, 100)?;
    let entries = site.store.decided_after(&ask.after, limit + 1).await?;
    let view = |(_, entry)| Gpu::of(std::iter::once(entry), &entries, host::now().wall).remove(0);
    Ok(Paged::of(
        entries.0.iter().collect(),
        limit,
        |entry| entry.0.clone(),
        view,
    ))
}

/// The scheduled audit, and each metered server
#[utoipa::path(get, path = "/energy", params(Paging), responses((status = 200, description = "Done.", body = Energy), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn energy(site: Shared, ask: Paging) -> Result<Energy> {
    let (store, limit) = (&site.store, page_size(ask.limit, 20)?);
    let (read, audit) = findings::audit(store)
        .await?
        .map(|finding| (finding.at, finding.body))
        .unzip();
    let mut servers = store
        .findings::<Metered>(findings::SERVER, &ask.after, limit + 2)
        .await?;
    servers.retain(|finding| finding.body.name != ask.after);
    let servers = Paged::of(
        servers,
        limit,
        |finding| finding.body.name.clone(),
        |finding| finding.body,
    );
    let digest = findings::digest(store).await?;
    Ok(Energy {
        time: host::now().wall,
        read,
        lapsed: read.is_some() && digest.until < host::now().wall,
        failure: digest.failure,
        audit,
        servers,
    })
}

/// The journal, oldest first. There is always a `next`, to poll with
#[utoipa::path(get, path = "/events", params(Paging), responses((status = 200, description = "Done.", body = Paged<Record>), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn events(site: Shared, ask: Paging) -> Result<Paged<Record>> {
    let after = if ask.after.is_empty() {
        Ok(0)
    } else {
        ask.after.parse()
    };
    let after =
        after.map_err(|_| ApiError::BadRequest("after is the `next` of the page before".into()))?;
    let (ids, items): (Vec<_>, _) = site
        .store
        .records_after(after, page_size(ask.limit, 100)?)
        .await?
        .into_iter()
        .unzip();
    Ok(Paged {
        items,
        next: Some(ids.last().unwrap_or(&after).to_string()),
    })
}

/// The story of a server, workload, node, gate or GPU
#[utoipa::path(get, path = "/explain", params(StoryQuery), responses((status = 200, description = "Done.", body = Explanation), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn explain(site: Shared, ask: StoryQuery) -> Result<Explanation> {
    let page = Page {
        after: 0,
        limit: page_size(ask.limit, 50)?,
        routine: ask.all,
    };
    let told = story::tell(&site.store, ask.name.trim(), page, host::now()).await?;
    told.ok_or_else(|| ApiError::NotFound("no server, node or GPU has this name".into()))
}

/// The servers, nodes and GPUs that have a text in their names, in any case; up to 50 of each
#[utoipa::path(get, path = "/search", params(SearchQuery), responses((status = 200, description = "Done.", body = Found), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn search(site: Shared, ask: SearchQuery) -> Result<Found> {
    let (store, text) = (&site.store, ask.q.trim());
    // A server's name may have any letters, and SQLite knows the case of ASCII alone.
    let servers = store
        .subjects(None)
        .await?
        .into_iter()
        .map(|server| server.name);
    let servers = servers.filter(|name| name.to_lowercase().contains(&text.to_lowercase()));
    let mut found = Found {
        servers: servers.take(PAGE_LENGTH as usize).collect(),
        nodes: store.nodes_named(text, PAGE_LENGTH).await?,
        gpus: Vec::new(),
    };
    // These read whole tables, or find what has left the cluster.
    let has_whole_name = found.names().any(|name| name.eq_ignore_ascii_case(text));
    if !has_whole_name && text.len() >= SHORTEST_GPU_SEARCH {
        found.gpus = store.gpus_named(text, PAGE_LENGTH).await?;
    }
    if found.names().count() == 0 && !text.is_empty() {
        let latest = Page {
            after: 0,
            limit: 1,
            routine: false,
        };
        match story::tell(store, text, latest, host::now()).await? {
            Some(_) => found.nodes.push(text.into()),
            None => found.nodes = store.nodes_on_instance(text).await?,
        }
    }
    Ok(found)
}
