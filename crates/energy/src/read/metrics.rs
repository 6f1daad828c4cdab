//! The metrics of the usual exporters, whose units are known.

use super::Quantity::{self, Energy, Power, Processes, Utilisation};
use super::{Meaning, Scope, memory};

/// The rank of a name that is not in this table.
pub(crate) const GUESSED: u8 = 200;

/// A MIG slice has no `DCGM_FI_DEV_GPU_UTIL`.
const OF_MIG_SLICES: &str = "DCGM_FI_PROF_GR_ENGINE_ACTIVE";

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

/// What dcgm-exporter calls a metric from version 4.9, what it called it before, and the new one's scale.
/// The two share a rank, and a card's readings under both are one series.
const RENAMED: &[(&str, &str, f64)] = &[
    (
        "DCGM_FI_DEV_BOARD_POWER_WATTS",
        "DCGM_FI_DEV_POWER_USAGE",
        1.0,
    ),
    (
        "DCGM_FI_DEV_BOARD_POWER_RAW_WATTS",
        "DCGM_FI_DEV_POWER_USAGE_INSTANT",
        1.0,
    ),
    (
        "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL",
        "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
        1.0,
    ),
    ("DCGM_FI_DEV_GPU_UTIL_RATIO", "DCGM_FI_DEV_GPU_UTIL", 100.0),
    (
        "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO",
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
        100.0,
    ),
];

/// A metric's names in every version of its exporter, the oldest first.
pub(crate) fn generations(name: &str) -> Vec<&str> {
    match RENAMED
        .iter()
        .find(|(new, old, _)| name == *new || name == *old)
    {
        Some((new, old, _)) => vec![old, new],
        None => vec![name],
    }
}

pub(super) fn known(name: &str) -> Option<Meaning> {
    let name = name.trim();
    if let Some((new, old, scale)) = RENAMED
        .iter()
        .find(|metric| metric.0.eq_ignore_ascii_case(name))
    {
        return Some(Meaning {
            name: (*new).into(),
            scale: Some(*scale),
            ..known(old)?
        });
    }
    let rank = METRICS
        .iter()
        .position(|metric| metric.0.eq_ignore_ascii_case(name))?;
    let (name, quantity, scale, maker) = METRICS[rank];
    let scope = if maker == Maker::Node {
        Scope::Node
    } else {
        Scope::Card
    };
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
        if name.is_empty() {
            return choose(available).into_iter().map(String::from).collect();
        }
        let mut names = generations(name);
        names.retain(|other| *other == name || available.iter().any(|metric| metric == other));
        let maker = METRICS
            .iter()
            .find(|metric| metric.0 == generations(name)[0])
            .map(|metric| metric.3);
        if let Some(maker) = maker {
            names.extend(best(available, maker, |quantity| !quantity.is_draw()));
        }
        names.into_iter().map(String::from).collect()
    })
}

/// As [`selectors`], and the memory in use, and the utilisation of MIG slices, which has a metric of its own.
pub fn usage_selectors(given: &[String], available: &[String]) -> Vec<String> {
    let mut all = selectors(given, available);
    if all.is_empty() {
        return all;
    }
    let is_available = |name: &&str| available.iter().any(|metric| metric == name);
    let mut labels = Vec::from_iter(all.iter().map(|selector| {
        selector
            .find('{')
            .map_or("", |at| &selector[at..])
            .to_owned()
    }));
    labels.retain(|labels| !labels.contains("__name__"));
    labels.sort();
    labels.dedup();
    let mut more = Vec::new();
    for labels in labels {
        let memory = memory::METRICS
            .iter()
            .map(|metric| metric.0)
            .filter(is_available);
        more.extend(memory.map(|name| format!("{name}{labels}")));
        let inside = labels.strip_prefix('{').unwrap_or("}");
        for name in generations(OF_MIG_SLICES).into_iter().filter(is_available) {
            if !all.contains(&format!("{name}{labels}")) {
                more.push(format!("{name}{{GPU_I_ID!=\"\",{inside}"));
            }
        }
    }
    all.extend(more);
    all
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
    available
        .iter()
        .map(String::as_str)
        .filter(is_draw)
        .take(6)
        .collect()
}

/// Which of a server's metrics to read: the best for each maker's cards, and what shows their work.
fn choose(available: &[String]) -> Vec<&'static str> {
    for makers in [
        &[Maker::Nvidia, Maker::Amd][..],
        &[Maker::Any],
        &[Maker::Node],
    ] {
        let mut names = Vec::new();
        for &maker in makers {
            let draw = best(available, maker, Quantity::is_draw);
            if !draw.is_empty() {
                names.extend(draw);
                names.extend(best(available, maker, |quantity| !quantity.is_draw()));
            }
        }
        if !names.is_empty() {
            return names;
        }
    }
    Vec::new()
}

/// The best of a maker's metrics that the server has, under each name that it has it by.
fn best(available: &[String], maker: Maker, is_wanted: fn(Quantity) -> bool) -> Vec<&'static str> {
    for metric in METRICS
        .iter()
        .filter(|metric| metric.3 == maker && is_wanted(metric.1))
    {
        let mut names = generations(metric.0);
        names.retain(|name| available.iter().any(|metric| metric == name));
        if !names.is_empty() {
            return names;
        }
    }
    Vec::new()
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
        let others = [
            "up",
            "DCGM_FI_DEV_GPU_UTIL",
            "ipmi_dcmi_power_consumption_watts",
        ]
        .map(String::from);
        assert_eq!(choose(&others), ["ipmi_dcmi_power_consumption_watts"]);
    }
}
