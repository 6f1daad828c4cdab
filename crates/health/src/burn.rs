//! What a run of `wattchdog burn` found, before any of it is judged.
//!
//! Its JSON is what `burn --raw` prints and the ledger keeps as evidence, so a field may be added and none changed.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::GpuUuid;
use crate::speed::median;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    #[serde(rename = "wattchdog_burn")]
    pub format: u32,
    /// The start of the digest of the kernels' PTX.
    pub kernels: String,
    pub seed: u32,
    /// The length that was asked for.
    pub seconds: f64,
    pub gpus: Vec<GpuResults>,
    /// No card that the driver lists was left out.
    #[serde(default)]
    pub has_every_card: bool,
    /// What the driver and the kernel's log showed after the load, and not before it.
    pub after: Vec<LateFinding>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuResults {
    pub uuid: GpuUuid,
    pub model: String,
    pub power_limit_w: Option<f64>,
    pub end: End,
    pub load: Load,
    pub links: Links,
    pub ecc_before: EccCounts,
    pub ecc_after: EccCounts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    Finished,
    /// Nothing is known against the card: it is in use, say, or CUDA did not start.
    Skipped(String),
    Hung(String),
    /// A call to the driver failed, or the child died.
    Crashed(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EccCounts {
    pub corrected: Option<u64>,
    pub uncorrected: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LateFinding {
    pub rule: String,
    pub uuid: Option<GpuUuid>,
    pub detail: String,
}

/// What one card did by itself. Each rate is a list of the stretches of time over which it was measured.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    /// The compute capability, like `9.0`.
    pub capability: String,
    /// These very kernels have passed on a real GPU of that capability.
    pub is_proven: bool,
    pub sms: u32,
    pub tests: Vec<TestResult>,
    /// Tests that this card could take, and its driver is too old for.
    pub left_out: Vec<String>,
    pub free_bytes: u64,
    pub tested_bytes: u64,
    /// The GPU's memory is the host's, so only half of what is free is taken.
    pub shares_host_memory: bool,
    pub memory_gb_per_s: Vec<f64>,
    /// The test that makes the steady load and the steps.
    pub main_test: String,
    pub sustained_tflops: Vec<f64>,
    pub steps_tflops: Vec<f64>,
    pub steady: Conditions,
    pub steps: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestResult {
    pub name: String,
    pub runs: u32,
    pub wrong_runs: u32,
    /// How many SMs it ran on. A test of memory has none.
    pub sms: Option<u32>,
    /// In 10^12 operations a second.
    pub rate: Option<f64>,
    /// Of its first wrong run, with the unit and the seed.
    pub evidence: Option<String>,
    /// How many sets of data it has run. Each card takes them in the same order.
    pub data_sets: DataSets,
    /// A control must have run these, to have met the data of the first wrong run.
    pub sets_until_wrong: DataSets,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataSets {
    pub known: u32,
    pub full_mantissas: u32,
}

impl DataSets {
    pub fn covers(self, other: Self) -> bool {
        self.known >= other.known && self.full_mantissas >= other.full_mantissas
    }
}

/// What NVML read during one kind of load. Medians are of its second half, when the card is warm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    pub power_w: Option<f64>,
    pub peak_power_w: Option<f64>,
    pub peak_temperature_c: Option<f64>,
    pub sm_clock_mhz: Option<f64>,
    pub readings: u32,
    /// In how many of those readings each was on.
    pub throttled: BTreeMap<Throttle, u32>,
}

/// Why the clocks were lower than they could be.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
pub enum Throttle {
    /// A healthy card under full load shows this.
    #[strum(to_string = "power limit")]
    PowerLimit,
    #[strum(to_string = "SW thermal slowdown")]
    SoftwareThermal,
    #[strum(to_string = "HW thermal slowdown")]
    HardwareThermal,
    #[strum(to_string = "HW power brake")]
    PowerBrake,
}

/// Copies to and from one card, while the others are idle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Links {
    pub from_host_gb_per_s: Vec<f64>,
    pub to_host_gb_per_s: Vec<f64>,
    pub peer: Option<GpuUuid>,
    /// Without peer access, the driver copies through the host.
    pub has_peer_access: bool,
    pub to_peer_gb_per_s: Vec<f64>,
    /// The copy that changed its data, if one did.
    pub wrong: Option<String>,
}

/// A figure of one card's run. The ledger and `--json` have them under these names.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Figure {
    SustainedTflops,
    StepsTflops,
    MemoryGbPerS,
    FromHostGbPerS,
    ToHostGbPerS,
    ToPeerGbPerS,
    PowerW,
    PeakPowerW,
    PeakTemperatureC,
    SmClockMhz,
}

impl Figure {
    pub fn label(self) -> &'static str {
        match self {
            Self::SustainedTflops => "Sustained",
            Self::StepsTflops => "In steps",
            Self::MemoryGbPerS => "Memory",
            Self::FromHostGbPerS => "From host",
            Self::ToHostGbPerS => "To host",
            Self::ToPeerGbPerS => "To peer",
            Self::PowerW => "Power",
            Self::PeakPowerW => "Peak power",
            Self::PeakTemperatureC => "Peak temp",
            Self::SmClockMhz => "SM clock",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::SustainedTflops | Self::StepsTflops => "TFLOP/s",
            Self::MemoryGbPerS | Self::FromHostGbPerS | Self::ToHostGbPerS | Self::ToPeerGbPerS => {
                "GB/s"
            }
            Self::PowerW | Self::PeakPowerW => "W",
            Self::PeakTemperatureC => "C",
            Self::SmClockMhz => "MHz",
        }
    }
}

impl Load {
    pub fn test(&self, name: &str) -> Option<&TestResult> {
        self.tests.iter().find(|test| test.name == name)
    }

    pub fn has_wrong_answer(&self) -> bool {
        self.tests.iter().any(|test| test.wrong_runs > 0)
    }

    pub fn tested_share(&self) -> f64 {
        self.tested_bytes as f64 / self.free_bytes.max(1) as f64
    }
}

impl GpuResults {
    /// Empty if it was not measured.
    pub fn samples(&self, figure: Figure) -> Vec<f64> {
        let Load { steady, steps, .. } = &self.load;
        let higher = |a: Option<f64>, b: Option<f64>| {
            Vec::from_iter(a.into_iter().chain(b).reduce(f64::max))
        };
        match figure {
            Figure::SustainedTflops => self.load.sustained_tflops.clone(),
            Figure::StepsTflops => self.load.steps_tflops.clone(),
            Figure::MemoryGbPerS => self.load.memory_gb_per_s.clone(),
            Figure::FromHostGbPerS => self.links.from_host_gb_per_s.clone(),
            Figure::ToHostGbPerS => self.links.to_host_gb_per_s.clone(),
            Figure::ToPeerGbPerS => self.links.to_peer_gb_per_s.clone(),
            Figure::PowerW => Vec::from_iter(steady.power_w),
            Figure::PeakPowerW => higher(steady.peak_power_w, steps.peak_power_w),
            Figure::PeakTemperatureC => higher(steady.peak_temperature_c, steps.peak_temperature_c),
            Figure::SmClockMhz => Vec::from_iter(steady.sm_clock_mhz),
        }
    }

    pub fn figure(&self, figure: Figure) -> Option<f64> {
        let samples = self.samples(figure);
        (!samples.is_empty()).then(|| median(samples))
    }

    /// Each that was measured, by its name.
    pub fn figures(&self) -> BTreeMap<String, f64> {
        let named = |figure: &Figure| Some((figure.into_str().to_owned(), self.figure(*figure)?));
        <Figure as strum::VariantArray>::VARIANTS
            .iter()
            .filter_map(named)
            .collect()
    }

    pub fn throttles(&self) -> BTreeSet<Throttle> {
        let both = [&self.load.steady, &self.load.steps];
        both.iter()
            .flat_map(|conditions| conditions.throttled.keys())
            .copied()
            .collect()
    }
}
