//! Looks for slow and hot cards in dcgm-exporter's metrics, and orders a load test of their nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use wattchdog_adapters::host;
use wattchdog_control::gate::{NodeRecord, Order, Verb};
use wattchdog_health::GpuUuid;
use wattchdog_health::suspects::{self, Suspect, Window};
use wattchdog_runtime::alerts::{Alert, Severity};
use wattchdog_runtime::gate::GateStanding;
use wattchdog_runtime::journal;
use wattchdog_store::SqlStore;

use super::power::Power;
use crate::error::{Error, Result};
use crate::telemetry::args::Server;
use crate::telemetry::server::Session;
use crate::values::Time;

const UTILISATION: &str = "DCGM_FI_DEV_GPU_UTIL";
const CLOCK: &str = "DCGM_FI_DEV_SM_CLOCK";
const TEMPERATURE: &str = "DCGM_FI_DEV_GPU_TEMP";
const POWER: &str = "DCGM_FI_DEV_POWER_USAGE";
/// An idle card lowers its clock, so only readings at this utilisation count.
const LOADED_PERCENT: u32 = 90;
const WINDOW: Duration = Duration::from_mins(10);
/// From the end of the first window to the end of the last, so that they cover an hour.
const SPAN: Duration = Duration::from_mins(50);
/// A card that has passed its test may still look slow under its own work.
const AGAIN_AFTER: Duration = Duration::from_hours(7 * 24);
/// The rest wait for the next look.
const MOST_AT_ONCE: usize = 20;

#[derive(Deserialize)]
struct Reply {
    data: Matrix,
}

#[derive(Deserialize)]
struct Matrix {
    result: Vec<Series>,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
    values: Vec<(f64, String)>,
}

impl Series {
    /// The first of these that it has.
    fn label(&self, names: &[&str]) -> String {
        names
            .iter()
            .find_map(|name| self.metric.get(*name))
            .cloned()
            .unwrap_or_default()
    }

    fn window(&self, time: i64) -> Option<Window> {
        Some(Window {
            time,
            uuid: GpuUuid::parse(&self.label(&["UUID", "uuid"]))?,
            model: self.label(&["modelName"]),
            host: self.label(&["Hostname", "hostname", "instance"]),
            slot: self.label(&["gpu"]),
            // Prometheus renames the exporter's label where its own target has one of that name.
            job: self.label(&["exported_pod", "pod"]),
            sm_clock_mhz: None,
            temperature_c: None,
            power_w: None,
        })
    }
}

impl Power {
    /// The labels that the config's selector narrows the fleet by.
    fn matchers(&self) -> &str {
        match &self.selector[..] {
            [selector] => selector.find('{').map_or("", |start| &selector[start..]),
            _ => "",
        }
    }

    async fn windows(&self, session: &Session) -> Result<Vec<Window>> {
        type Field = fn(&mut Window) -> &mut Option<f64>;
        let fields: [(&str, Field); 3] = [
            (CLOCK, |window| &mut window.sm_clock_mhz),
            (TEMPERATURE, |window| &mut window.temperature_c),
            (POWER, |window| &mut window.power_w),
        ];
        let mut windows = BTreeMap::new();
        for (metric, field) in fields {
            let under_load = format!(
                "{metric}{} and {UTILISATION} >= {LOADED_PERCENT}",
                self.matchers()
            );
            let query = format!(
                "quantile_over_time(0.5, ({under_load})[{}s:1m])",
                WINDOW.as_secs()
            );
            let reply: Reply = serde_json::from_slice(&session.range(&query, WINDOW).await?)
                .map_err(|error| {
                    Error::new(format!(
                        "{}: this is no reply to a range query: {error}",
                        session.name
                    ))
                })?;
            for series in reply.data.result {
                for (time, value) in &series.values {
                    if let Some(window) = series.window(*time as i64) {
                        let key = (window.time, window.uuid.clone(), window.job.clone());
                        *field(windows.entry(key).or_insert(window)) =
                            value.parse().ok().filter(|value: &f64| value.is_finite());
                    }
                }
            }
        }
        Ok(windows.into_values().collect())
    }

    pub(super) async fn find_suspects(&self, store: &SqlStore) -> Result<()> {
        let server = Server {
            since: Some(Time(SPAN)),
            ..self.server.clone()
        };
        let has_clocks = |session: &Session| session.metrics.iter().any(|metric| metric == CLOCK);
        let Some(session) = Session::open(&server, &self.options)
            .await?
            .filter(has_clocks)
        else {
            return Ok(());
        };
        let suspects = suspects::find(&self.windows(&session).await?);
        let gates = if suspects.is_empty() {
            Vec::new()
        } else {
            store.gates(None).await?
        };
        let now = host::now().wall;
        let mut told = 0;
        for suspect in &suspects {
            if told < MOST_AT_ONCE
                && store
                    .take_turn(
                        &format!("suspect {}", suspect.uuid.as_str()),
                        now,
                        now - AGAIN_AFTER,
                    )
                    .await?
            {
                tell(store, suspect, &gates).await?;
                told += 1;
            }
        }
        Ok(())
    }
}

/// A gate that has the card tests its node. Without one, a person is told to.
async fn tell(store: &SqlStore, suspect: &Suspect, gates: &[GateStanding]) -> Result<()> {
    let has_card = |record: &&NodeRecord| {
        record
            .gpus
            .iter()
            .any(|gpu| gpu.uuid.as_ref() == Some(&suspect.uuid))
    };
    let holder = gates
        .iter()
        .filter(|gate| gate.enforce)
        .find_map(|gate| Some((gate.id, &gate.nodes.iter().find(has_card)?.target)));
    let now = host::now();
    let text = suspect.in_words();
    let node = holder.map_or(&suspect.host, |(_, node)| &node.name);
    store
        .note(&[journal::suspect(suspect).about(&**node, now)])
        .await?;
    if let Some((gate, node)) = holder {
        let order = Order {
            id: 0,
            verb: Verb::Suspect,
            node: node.name.clone(),
            uid: Some(node.uid.clone()),
            by: journal::SERVICE.into(),
            reason: text,
        };
        store.order(gate, &order).await?;
    } else {
        let summary = format!("{text}. Run `wattchdog burn` on {node} when it is idle.");
        let notice = Alert::new(
            "GpuSuspect",
            suspect.uuid.as_str(),
            Severity::Info,
            summary,
            now.wall,
        );
        let turn = format!("suspect's notice {}", suspect.uuid.as_str());
        store
            .post_in_turn(&turn, now.wall, now.wall - AGAIN_AFTER / 2, &notice)
            .await?;
    }
    Ok(())
}
