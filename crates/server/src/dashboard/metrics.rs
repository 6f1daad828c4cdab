//! `/metrics`. The series grow with the config and with long stand-downs, and never with the fleet.

use std::collections::BTreeMap;
use std::fmt;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use strum::VariantArray;
use wattchdog_adapters::host;
use wattchdog_control::gate;
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::heartbeat::Shown;
use wattchdog_runtime::latencies;

use super::Shared;
use crate::error::ApiError;
use wattchdog_app::findings::{self, UsageSaving};

/// Of one metric.
const MOST_SERIES: usize = 10_000;

/// The figures of one scrape.
#[derive(Debug, Default)]
struct Page(Vec<Metric>);

#[derive(Debug)]
struct Metric {
    name: &'static str,
    help: &'static str,
    series: Vec<(Vec<(&'static str, String)>, f64)>,
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Metric { name, help, series } in &self.0 {
            let counter = name.strip_suffix("_total");
            let kind = if counter.is_some() {
                MetricType::Counter
            } else {
                MetricType::Gauge
            };
            let mut metric =
                encoder.encode_descriptor(counter.unwrap_or(name), help, None, kind)?;
            for (labels, value) in series {
                let mut sample = metric.encode_family(labels)?;
                match counter {
                    Some(_) => {
                        sample.encode_counter::<NoLabelSet, _, f64>(&(*value as u64), None)?
                    }
                    None if value.fract() == 0.0 => sample.encode_gauge(&(*value as i64))?,
                    None => sample.encode_gauge(value)?,
                }
            }
        }
        for (name, help, latencies) in latencies::all() {
            latencies.encode(encoder.encode_descriptor(
                name,
                help,
                None,
                MetricType::Histogram,
            )?)?;
        }
        Ok(())
    }
}

impl Page {
    fn add<const N: usize>(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        series: impl IntoIterator<Item = ([impl AsRef<str>; N], f64)>,
    ) {
        let series = series
            .into_iter()
            .take(MOST_SERIES)
            .map(|(values, number)| {
                let values = values.iter().map(|value| value.as_ref().to_owned());
                (labels.into_iter().zip(values).collect(), number)
            });
        self.0.push(Metric {
            name,
            help,
            series: series.collect(),
        });
    }

    fn one(&mut self, name: &'static str, help: &'static str, value: Option<f64>) {
        self.add(name, help, [], value.map(|value| ([""; 0], value)));
    }
}

/// These and the latencies are the only figures that differ between replicas.
fn this_process(site: &Shared, page: &mut Page) {
    let (vitals, now) = (&site.vitals, host::now());
    page.one(
        "store_up",
        "Whether the store takes this process's writes.",
        Some(vitals.is_store_up(now).into()),
    );
    page.one(
        "heartbeat_age_seconds",
        "The time since the store took this process's last heartbeat.",
        vitals.last_heartbeat(now).map(|age| age.as_secs_f64()),
    );
    page.one(
        "loop_stuck",
        "Whether a loop of this process is stuck.",
        Some(vitals.stuck_loop().is_some().into()),
    );
}

async fn watch(site: &Shared, page: &mut Page) -> Result<(), ApiError> {
    let (store, now) = (&site.store, host::now());
    let counts = store.subject_counts(now).await?;
    let states = Shown::all().map(Shown::name);
    let states = states.map(|state| {
        (
            [state],
            counts.get(state).map_or(0.0, |count| *count as f64),
        )
    });
    page.add(
        "servers",
        "Servers and pods. One that no watcher vouches for is unwatched.",
        ["state"],
        states,
    );
    let restores = store.restore_counts().await?;
    let restores = restores.iter().map(|(name, count)| ([name], *count as f64));
    page.add(
        "restores_total",
        "Restores that were allowed.",
        ["subject"],
        restores,
    );

    // A node's name is no label, so named stand-downs are told apart from the fleet's and no further.
    let mut oldest = BTreeMap::from([("fleet", 0.0_f64), ("named", 0.0)]);
    for stand_down in store
        .stand_downs()
        .await?
        .iter()
        .filter(|stand_down| !stand_down.remaining(now).is_zero())
    {
        let age = oldest
            .entry(if stand_down.subject.is_none() {
                "fleet"
            } else {
                "named"
            })
            .or_default();
        *age = age.max(now.since(stand_down.since).as_secs_f64());
    }
    let oldest = oldest.into_iter().map(|(scope, age)| ([scope], age));
    page.add(
        "stand_down_age_seconds",
        "The age of the oldest stand-down in force.",
        ["scope"],
        oldest,
    );

    let digest = findings::digest(store).await?;
    let mut prices = BTreeMap::<_, (f64, f64)>::new();
    for (name, joules, watts) in &digest.prices {
        let price = prices.entry(name).or_default();
        *price = (price.0.max(*joules), price.1 + watts);
    }
    page.add(
        "probe_energy_joules",
        "A probe's measured price; of a workload's pods, the highest.",
        ["subject"],
        prices.iter().map(|(name, price)| ([name], price.0)),
    );
    page.add(
        "probes_power_watts",
        "What a server's probes draw.",
        ["subject"],
        prices.iter().map(|(name, price)| ([name], price.1)),
    );
    page.one(
        "periodic_waste_watts",
        "Periodic waste that is not our probes'.",
        digest.waste_w,
    );
    Ok(())
}

async fn usage(site: &Shared, page: &mut Page) -> Result<(), ApiError> {
    let figures = findings::usage(&site.store).await?;
    let states = figures
        .gpu_hours
        .iter()
        .map(|(state, hours)| ([state], *hours));
    page.add(
        "usage_gpu_hours",
        "GPU-hours over the usage history.",
        ["state"],
        states,
    );
    let savings = |figure: fn(&UsageSaving) -> Option<f64>| {
        figures
            .savings_per_day
            .iter()
            .filter_map(move |saving| Some(([&saving.kind], figure(saving)?)))
    };
    page.add(
        "savings_gpu_hours_per_day",
        "GPU-hours that could be freed.",
        ["kind"],
        savings(|saving| Some(saving.gpu_hours)),
    );
    page.add(
        "savings_watts",
        "The mean power that could be saved.",
        ["kind"],
        savings(|saving| Some(saving.joules / 86_400.0)),
    );
    page.add(
        "savings_cost_per_day",
        "The money that could be saved.",
        ["kind"],
        savings(|saving| saving.cost),
    );
    page.one(
        "abandoned_gpus",
        "GPUs that are held and abandoned.",
        figures.at.map(|_| figures.abandoned_gpus),
    );
    page.one(
        "usage_timestamp_seconds",
        "When usage was last counted.",
        figures.at.map(|at| at.as_second() as f64),
    );
    Ok(())
}

async fn gates(site: &Shared, page: &mut Page) -> Result<(), ApiError> {
    let gates = site.store.gate_summaries().await?;
    let mode = |enforce: bool| if enforce { "enforce" } else { "report" };
    let each = |value: fn(&wattchdog_runtime::alerts::GateSummary) -> bool| {
        gates
            .iter()
            .map(move |gate| ([&*gate.name, mode(gate.enforce)], f64::from(value(gate))))
    };
    page.add(
        "gate_running",
        "Whether a process has the gate, and does its work.",
        ["gate", "mode"],
        each(|gate| gate.is_running(host::now())),
    );
    page.add(
        "gate_breaker_tripped",
        "Whether its breaker has tripped.",
        ["gate", "mode"],
        each(|gate| gate.trip.is_some()),
    );
    let nodes = gates.iter().flat_map(|gate| {
        gate::State::VARIANTS.iter().map(move |state| {
            let in_state = gate
                .counts
                .iter()
                .filter(|((name, _), _)| name == state.into_str());
            (
                [&*gate.name, mode(gate.enforce), state.into_str()],
                in_state.map(|count| *count.1).sum::<u64>() as f64,
            )
        })
    });
    page.add(
        "gate_nodes",
        "Nodes in the cluster.",
        ["gate", "mode", "state"],
        nodes,
    );
    page.one(
        "gate_returners_total",
        "Nodes that were refused before any test.",
        Some(site.store.returners().await? as f64),
    );
    page.one(
        "ledger_condemned_gpus",
        "GPUs that the ledger condemns.",
        Some(site.store.condemned_count().await? as f64),
    );
    Ok(())
}

pub(super) async fn metrics(State(site): State<Shared>) -> Result<impl IntoResponse, ApiError> {
    let mut page = Page::default();
    page.add(
        "build_info",
        "The release.",
        ["version"],
        [([env!("CARGO_PKG_VERSION")], 1.0)],
    );
    this_process(&site, &mut page);
    let alerts = site.alerts().await?;
    page.add(
        "alert",
        "What needs a person now.",
        ["alert", "subject"],
        alerts
            .iter()
            .map(|alert| ([&alert.name, &alert.subject], 1.0)),
    );
    let undelivered = site.store.undelivered().await?;
    let undelivered = undelivered
        .iter()
        .map(|(receiver, count)| ([receiver], *count as f64));
    page.add(
        "notifications_waiting",
        "Notifications that a receiver has yet to take.",
        ["receiver"],
        undelivered,
    );
    watch(&site, &mut page).await?;
    usage(&site, &mut page).await?;
    gates(&site, &mut page).await?;
    let actions = site.store.action_counts().await?;
    let actions = actions
        .iter()
        .map(|(kind, result, count)| ([kind, result], *count as f64));
    page.add(
        "actions_total",
        "Actions that have ended.",
        ["kind", "result"],
        actions,
    );

    let mut registry = Registry::with_prefix("wattchdog");
    registry.register_collector(Box::new(page));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)
        .map_err(|error| ApiError::unavailable("the metrics cannot be written", error))?;
    Ok((
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text,
    ))
}
