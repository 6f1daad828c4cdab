//! The metrics of the usual exporters, whose units are known.

use super::Quantity::{self, Energy, Power, Processes, Utilisation};
use super::{Meaning, Scope};

/// The rank of a name that is not in this table.
pub(crate) const GUESSED: u8 = 200;

#[derive(Clone, Copy, PartialEq)]
enum Maker {
    Nvidia,
    Amd,
    /// It may describe the same cards as the others, under other labels.
    Any,
    /// A whole node, at its power supply.
    Node,
}

/// Best first.
#[rustfmt::skip]
const METRICS: &[(&str, Quantity, f64, Maker)] = &[
    ("DCGM_FI_DEV_POWER_USAGE", Power, 1.0, Maker::Nvidia),
    ("DCGM_FI_DEV_POWER_USAGE_INSTANT", Power, 1.0, Maker::Nvidia),
    ("nvidia_smi_power_draw_watts", Power, 1.0, Maker::Nvidia),
    ("nvidia_smi_power_draw_average_watts", Power, 1.0, Maker::Nvidia),
    ("nvidia_smi_power_draw_instant_watts", Power, 1.0, Maker::Nvidia),
    ("nvidia_smi_power_draw", Power, 1.0, Maker::Nvidia),
    ("nvidia_gpu_power_usage_milliwatts", Power, 1e-3, Maker::Nvidia),
    ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", Energy, 1e-3, Maker::Nvidia),
    ("amd_gpu_power_usage", Power, 1.0, Maker::Amd),
    ("amd_gpu_package_power", Power, 1.0, Maker::Amd),
    ("amd_gpu_average_package_power", Power, 1.0, Maker::Amd),
    ("gpu_power_usage", Power, 1.0, Maker::Amd),
    ("gpu_package_power", Power, 1.0, Maker::Amd),
    ("gpu_average_package_power", Power, 1.0, Maker::Amd),
    ("amd_rocm_smi_power_draw", Power, 1.0, Maker::Amd),
    ("all_smi_gpu_power_consumption_watts", Power, 1.0, Maker::Any),
    ("kepler_node_gpu_watts", Power, 1.0, Maker::Any),
    ("kepler_node_gpu_joules_total", Energy, 1.0, Maker::Any),
    ("ipmi_dcmi_power_consumption_watts", Power, 1.0, Maker::Node),
    ("DCGM_FI_DEV_GPU_UTIL", Utilisation, 1.0, Maker::Nvidia),
    ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", Utilisation, 100.0, Maker::Nvidia),
    ("nvidia_smi_utilization_gpu_ratio", Utilisation, 100.0, Maker::Nvidia),
    ("nvidia_smi_utilization_gpu", Utilisation, 1.0, Maker::Nvidia),
    ("nvidia_gpu_duty_cycle", Utilisation, 1.0, Maker::Nvidia),
    ("nvidia_smi_compute_apps", Processes, 1.0, Maker::Nvidia),
    ("amd_gpu_gfx_activity", Utilisation, 1.0, Maker::Amd),
    ("gpu_gfx_activity", Utilisation, 1.0, Maker::Amd),
    ("amd_rocm_smi_utilization_gpu", Utilisation, 1.0, Maker::Amd),
    ("all_smi_gpu_utilization", Utilisation, 1.0, Maker::Any),
];

pub(super) fn known(name: &str) -> Option<Meaning> {
    let rank = METRICS.iter().position(|metric| metric.0.eq_ignore_ascii_case(name.trim()))?;
    let (name, quantity, scale, maker) = METRICS[rank];
    let scope = if maker == Maker::Node { Scope::Node } else { Scope::Card };
    Some(Meaning {
        name: name.into(),
        quantity,
        scale: Some(scale),
        rank: rank as u8,
        scope,
        rest: String::new(),
    })
}

/// What to ask a server for. Each of those `given` is a metric, `{labels}`, or both.
pub fn selectors(given: &[String], available: &[String]) -> Vec<String> {
    expand(given, |name| {
        let names = if name.is_empty() {
            choose(available)
        } else {
            [name].into_iter().chain(companion(name, available)).collect()
        };
        names.into_iter().map(String::from).collect()
    })
}

/// Each selector's labels, on every metric that `names` gives for its own, which may be empty.
pub(super) fn expand(given: &[String], names: impl Fn(&str) -> Vec<String>) -> Vec<String> {
    let (usual, mut all) = ([String::new()], Vec::new());
    for selector in if given.is_empty() { &usual } else { given } {
        match selector.split_at(selector.find('{').unwrap_or(selector.len())) {
            ("", labels) if labels.contains("__name__") => all.push(labels.into()),
            (name, labels) => all.extend(names(name.trim()).into_iter().map(|name| name + labels)),
        }
    }
    all
}

/// A few metrics whose names suggest power, to offer when none is known.
pub fn likely(available: &[String]) -> Vec<&str> {
    let is_draw = |name: &&str| Meaning::of(name).is_some_and(|meaning| meaning.quantity.is_draw());
    available.iter().map(String::as_str).filter(is_draw).take(6).collect()
}

/// Which of a server's metrics to read: the best for each maker's cards, and what shows their work.
fn choose(available: &[String]) -> Vec<&'static str> {
    let best = |maker, draw| {
        let mut fitting = METRICS.iter().filter(|metric| metric.3 == maker && metric.1.is_draw() == draw);
        fitting.find(|metric| available.iter().any(|name| name == metric.0)).map(|metric| metric.0)
    };
    let of = |makers: &[Maker]| -> Vec<_> {
        let with_draw =
            makers.iter().filter_map(|&maker| Some([Some(best(maker, true)?), best(maker, false)]));
        with_draw.flatten().flatten().collect()
    };
    let choices = [of(&[Maker::Nvidia, Maker::Amd]), of(&[Maker::Any]), of(&[Maker::Node])];
    choices.into_iter().find(|names| !names.is_empty()).unwrap_or_default()
}

/// The metric that shows the work of the cards that `power` describes.
fn companion(power: &str, available: &[String]) -> Option<&'static str> {
    let maker = METRICS.iter().find(|metric| metric.0 == power)?.3;
    let mut fitting = METRICS.iter().filter(|metric| metric.3 == maker && !metric.1.is_draw());
    fitting.find(|metric| available.iter().any(|name| name == metric.0)).map(|metric| metric.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_card_is_read_through_two_metrics() {
        let all: Vec<String> = METRICS.iter().map(|metric| metric.0.into()).collect();
        assert_eq!(
            choose(&all),
            [
                "DCGM_FI_DEV_POWER_USAGE",
                "DCGM_FI_DEV_GPU_UTIL",
                "amd_gpu_power_usage",
                "amd_gpu_gfx_activity"
            ]
        );
        let others = ["up", "DCGM_FI_DEV_GPU_UTIL", "ipmi_dcmi_power_consumption_watts"].map(String::from);
        assert_eq!(choose(&others), ["ipmi_dcmi_power_consumption_watts"]);
    }
}
