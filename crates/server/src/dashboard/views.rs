//! Reads each view from the store.

use jiff::Timestamp;
use serde::Deserialize;
use wattchdog_adapters::host;
use wattchdog_app::losses::{ClaimQuery, Prices, TypePrice, USUAL_MINIMUM};
use wattchdog_energy::meter::Metered;
use wattchdog_health::Id;
use wattchdog_report::dashboard::{
    self, Energy, GateFigures, Monitoring, Overview, Paged, Savings, Story,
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
use wattchdog_store::NodeQuery;

use super::Shared;
use crate::error::{ApiError, ErrorBody};
use utoipa::IntoParams;
use wattchdog_app::{findings, story};

const LARGEST_PAGE: u32 = 1000;
/// For a server's plots.
const LATEST: u32 = 300;

type Result<T> = std::result::Result<T, ApiError>;

#[derive(Deserialize)]
pub(super) struct NoQuery {}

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

impl NodeFilter {
    fn gate(&self, gates: &[GateSummary]) -> Result<Option<usize>> {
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

/// What needs a person, stand-downs, counts, watts and savings
#[utoipa::path(get, path = "/overview", responses((status = 200, description = "Done.", body = Overview), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn overview(site: Shared, _: NoQuery) -> Result<Overview> {
    let (store, now, settings) = (&site.store, host::now(), site.settings());
    let prices = findings::digest(store).await?.prices;
    Ok(Overview {
        time: now.wall,
        alerts: site.alerts().await?,
        stand_downs: StandDownView::in_force(&store.stand_downs().await?, now),
        servers: store.subject_counts(now).await?,
        gates: store
            .gate_summaries()
            .await?
            .iter()
            .map(|gate| GateFigures::new(now, gate))
            .collect(),
        monitoring: Monitoring {
            watts: prices.iter().map(|price| price.2).reduce(|a, b| a + b),
            priced_servers: prices.len(),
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
    nodes_of(&site, &ask, ask.gate(&gates)?.map(|place| &gates[place])).await
}

pub(super) async fn fleet(site: Shared, ask: NodeFilter) -> Result<String> {
    let (ask, gates) = (
        NodeFilter {
            trouble: ask.state.is_empty(),
            ..ask
        },
        site.store.gate_summaries().await?,
    );
    let place = ask.gate(&gates)?.unwrap_or(0);
    let nodes = nodes_of(&site, &ask, gates.get(place)).await?;
    let figures = Vec::from_iter(gates.iter().map(|gate| GateFigures::new(host::now(), gate)));
    Ok(dashboard::fleet(
        host::now().wall,
        &figures,
        place,
        [&ask.state, &ask.phase],
        &nodes,
    ))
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
    Ok(Energy {
        time: host::now().wall,
        read,
        failure: findings::digest(store).await?.failure,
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

pub(super) async fn story(site: Shared, ask: StoryQuery) -> Result<String> {
    let (explanation, store) = (explain(site.clone(), ask).await?, &site.store);
    let mut story = Story {
        time: host::now().wall,
        explanation,
        latest: Vec::new(),
        metered: None,
        claim: None,
    };
    let name = &story.explanation.name;
    if story.explanation.subject.is_some() {
        let latest = store
            .journal(
                name,
                Page {
                    after: 0,
                    limit: LATEST,
                    routine: true,
                },
            )
            .await?;
        (story.latest, story.metered) = (
            latest.into_iter().map(|page| page.1).collect(),
            findings::server(store, name).await?,
        );
    } else if let Ok(id) = name.parse::<Id>() {
        let price = site.settings().price_per_hour.map(|price| TypePrice {
            instance_type: None,
            price,
        });
        let query = ClaimQuery {
            ids: std::slice::from_ref(&id),
            provider: None,
            span: Timestamp::UNIX_EPOCH..host::now().wall,
            minimum: USUAL_MINIMUM,
            prices: Prices {
                given: price.into_iter().collect(),
                ..Prices::default()
            },
        };
        let (uuid, serial) = id.parts();
        let claims = query
            .run(
                store,
                &store.look_up(uuid.as_slice(), serial.as_slice()).await?,
            )
            .await?;
        story.claim = (!claims.is_empty()).then(|| claims.report().document);
    }
    Ok(story.html())
}
