//! What `burn` adds to the answer of `check`. Its JSON fields are listed in `docs/burn.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::Serialize;
use wattchdog_energy::units::Seconds;
use wattchdog_health::burn::{EccCounts, End, Figure, GpuResults, Results, TestResult, Throttle};
use wattchdog_health::{Evidence, GpuUuid};
use wattchdog_text::display::{count, figure};
use wattchdog_text::duration::show;

use crate::document::{Axis, Block, Chart, Document, Series, Style, Table};

/// One card's readings under load.
pub type Trace = Vec<Point>;

pub struct Point {
    /// From the start of the run.
    pub seconds: f64,
    pub power_w: Option<f64>,
    pub temperature_c: Option<f64>,
    pub sm_clock_mhz: Option<f64>,
}

#[derive(Serialize)]
pub struct Run {
    seed: u32,
    seconds: f64,
    kernels: String,
    #[serde(skip)]
    has_no_standard: bool,
    #[serde(skip)]
    gpus: Vec<(String, GpuResults)>,
}

#[derive(Serialize)]
pub struct Measurements {
    #[serde(flatten)]
    figures: BTreeMap<String, f64>,
    sustained_test: String,
    throttled: BTreeSet<Throttle>,
    peer: Option<GpuUuid>,
    has_peer_access: bool,
    capability: String,
    kernels_proven: bool,
    sms: u32,
    memory_tested_bytes: u64,
    memory_tested_share: f64,
    ecc_before: EccCounts,
    ecc_after: EccCounts,
    tests: Vec<TestResult>,
}

impl Measurements {
    /// `None` for a card that was not loaded.
    pub fn of(results: &Results, uuid: &GpuUuid) -> Option<Self> {
        let gpu = results
            .gpus
            .iter()
            .find(|gpu| gpu.uuid == *uuid && !gpu.load.tests.is_empty())?;
        Some(Self {
            figures: gpu.figures(),
            sustained_test: gpu.load.main_test.clone(),
            throttled: gpu.throttles(),
            peer: gpu.links.peer.clone(),
            has_peer_access: gpu.links.has_peer_access,
            capability: gpu.load.capability.clone(),
            kernels_proven: gpu.load.is_proven,
            sms: gpu.load.sms,
            memory_tested_bytes: gpu.load.tested_bytes,
            memory_tested_share: gpu.load.tested_share(),
            ecc_before: gpu.ecc_before,
            ecc_after: gpu.ecc_after,
            tests: gpu.load.tests.clone(),
        })
    }
}

/// Each once, in the order in which they first come.
fn distinct<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let mut seen = BTreeSet::new();
    Vec::from_iter(names.filter(|name| seen.insert(*name)).map(String::as_str)).join(", ")
}

impl Run {
    pub fn new(results: &Results, evidence: &Evidence) -> Self {
        let named = |gpu: &GpuResults| {
            let card = evidence
                .cards
                .iter()
                .find(|card| card.uuid.as_ref() == Some(&gpu.uuid));
            let name = card
                .and_then(|card| card.index)
                .map_or(gpu.uuid.as_str().into(), |index| index.to_string());
            (name, gpu.clone())
        };
        let loaded = results.gpus.iter().filter(|gpu| !gpu.load.tests.is_empty());
        Self {
            seed: results.seed,
            seconds: results.seconds,
            kernels: results.kernels.clone(),
            has_no_standard: wattchdog_health::speed::cards::has_no_standard(evidence),
            gpus: loaded.map(named).collect(),
        }
    }

    /// For a machine that has passed, and has so many cards.
    pub fn pass_in_words(&self, cards: usize) -> String {
        let tested = count(self.gpus.len() as u64, "GPU");
        let rest = match cards.saturating_sub(self.gpus.len()) {
            0 => String::new(),
            others => format!(
                " Not tested under load: {}.",
                count(others as u64, "other GPU")
            ),
        };
        let length = show(Duration::try_from_secs_f64(self.seconds).unwrap_or_default());
        format!("ok: {tested} gave no wrong answer in {length} of load.{rest}")
    }

    fn table(
        &self,
        figures: &[Figure],
        more: impl Fn(&GpuResults) -> (&'static str, Option<String>),
    ) -> Option<Block> {
        let row = |(name, gpu): &(String, GpuResults)| {
            let cell = |what: &Figure| {
                (
                    what.label(),
                    gpu.figure(*what)
                        .map(|value| format!("{} {}", figure(value, 3), what.unit())),
                )
            };
            [("GPU", Some(name.clone()))]
                .into_iter()
                .chain(figures.iter().map(cell))
                .chain([more(gpu)])
                .collect()
        };
        let table = Table::of_known(self.gpus.iter().map(row).collect(), 1);
        (table.head.len() > 1).then_some(Block::Table(table))
    }

    fn coverage(&self) -> Vec<(&'static str, String)> {
        let finished = Vec::from_iter(
            self.gpus
                .iter()
                .map(|(_, gpu)| gpu)
                .filter(|gpu| gpu.end == End::Finished),
        );
        let tests = || finished.iter().flat_map(|gpu| &gpu.load.tests);
        let mut facts = Vec::new();
        if let Some(least) = finished
            .iter()
            .map(|gpu| gpu.load.tested_share())
            .reduce(f64::min)
        {
            let on_all_sms = finished.iter().all(|gpu| {
                gpu.load
                    .tests
                    .iter()
                    .all(|test| test.sms.is_none_or(|sms| sms >= gpu.load.sms))
            });
            let arithmetic = distinct(
                tests()
                    .filter(|test| test.sms.is_some())
                    .map(|test| &test.name),
            );
            facts.push((
                "arithmetic",
                format!(
                    "{arithmetic}, on {} SM",
                    if on_all_sms { "every" } else { "not every" }
                ),
            ));
            facts.push((
                "memory",
                format!(
                    "addresses, patterns and retention, over {:.0}% of what was free",
                    (100.0 * least).floor()
                ),
            ));
            facts.push((
                "load",
                format!(
                    "{}, steady and in steps",
                    distinct(finished.iter().map(|gpu| &gpu.load.main_test))
                ),
            ));
        }
        facts.push(("seed", self.seed.to_string()));
        facts
    }

    fn chart(
        &self,
        traces: &BTreeMap<GpuUuid, Trace>,
        title: &str,
        unit: &str,
        sensor: fn(&Point) -> Option<f64>,
    ) -> Option<Block> {
        let series = |(place, (name, gpu)): (usize, &(String, GpuResults))| {
            let points = traces
                .get(&gpu.uuid)?
                .iter()
                .map(|point| (point.seconds, sensor(point)));
            Some(Series {
                name: format!("GPU {name}"),
                style: Style::OneOf(place),
                points: points.collect(),
            })
        };
        let series = Vec::from_iter(self.gpus.iter().enumerate().filter_map(series));
        let length = traces
            .values()
            .flatten()
            .map(|point| point.seconds)
            .reduce(f64::max)?;
        let highest = Some(Series::highest(&series)).filter(|highest| *highest > 0.0)?;
        Some(Block::Chart(Chart {
            title: title.into(),
            x: Axis::elapsed(Seconds(length)),
            y: Axis::up_to(highest, |number| format!("{number} {unit}")),
            series,
            marks: Vec::new(),
        }))
    }

    fn each_test(&self) -> Block {
        let mut table = Table::new(
            &["GPU", "Test", "Runs", "Wrong", "SMs", "10^12 operations/s"],
            2,
        );
        for (name, gpu) in &self.gpus {
            for test in &gpu.load.tests {
                let sms = test
                    .sms
                    .map_or("-".into(), |sms| format!("{sms} of {}", gpu.load.sms));
                let rate = test.rate.map_or("-".into(), |rate| figure(rate, 3));
                table.rows.push(vec![
                    name.clone(),
                    test.name.clone(),
                    test.runs.to_string(),
                    test.wrong_runs.to_string(),
                    sms,
                    rate,
                ]);
            }
        }
        Block::Table(table)
    }

    pub fn tell(&self, document: &mut Document, traces: &BTreeMap<GpuUuid, Trace>) {
        use Figure::*;
        if self.gpus.is_empty() {
            return;
        }
        document.heading("Under load");
        let throttles = |gpu: &GpuResults| {
            (
                "Held back by",
                gpu.throttles()
                    .iter()
                    .map(Throttle::to_string)
                    .reduce(|all, next| format!("{all}, {next}")),
            )
        };
        document.blocks.extend(self.table(
            &[
                SustainedTflops,
                StepsTflops,
                PowerW,
                PeakTemperatureC,
                SmClockMhz,
            ],
            throttles,
        ));
        let route = |gpu: &GpuResults| {
            let route = if gpu.links.has_peer_access {
                "direct"
            } else {
                "through the host"
            };
            ("Peer route", gpu.links.peer.as_ref().map(|_| route.into()))
        };
        document.blocks.extend(self.table(
            &[MemoryGbPerS, FromHostGbPerS, ToHostGbPerS, ToPeerGbPerS],
            route,
        ));
        let charts = [
            self.chart(traces, "Power", "W", |point| point.power_w),
            self.chart(traces, "Temperature", "C", |point| point.temperature_c),
            self.chart(traces, "SM clock", "MHz", |point| point.sm_clock_mhz),
        ];
        document.push(Block::PageOnly(
            charts
                .into_iter()
                .flatten()
                .chain([self.each_test()])
                .collect(),
        ));

        document.heading("What was covered");
        document.push(Block::Facts(self.coverage()));
        document.caveat("A pass covers only these tests. A fault that needs other instructions, other data or more time can still corrupt a job.");
        if self.has_no_standard {
            document.caveat("Speed was not judged for a card that has no like card here, and no like run in the ledger.");
        }
        let unproven = distinct(
            self.gpus
                .iter()
                .filter(|(_, gpu)| !gpu.load.is_proven)
                .map(|(_, gpu)| &gpu.load.capability),
        );
        if !unproven.is_empty() {
            document.caveat(format!("These kernels have no recorded pass on a real GPU of compute capability {unproven}, so they condemn no card."));
        }
    }
}
