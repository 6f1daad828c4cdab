//! The figures among one NVIDIA GPU's fields. Each has a name in the XML, in `-q` and in the CSV.

use wattchdog_text::number::is_missing;

use super::{leading_number, squash};
use crate::readings::Readings;
use crate::slowdown::Slowdown;

const MICROSECONDS_IN_A_SECOND: f64 = 1e6;

/// A field's squashed path, and its value.
type Field<'a> = (String, &'a str);

/// The first of `names` that has a number.
fn figure(fields: &[Field], names: &[&str]) -> Option<f64> {
    let values = names
        .iter()
        .filter_map(|name| fields.iter().find(|field| field.0 == *name));
    values
        .into_iter()
        .find_map(|(_, value)| match value.strip_prefix('-') {
            Some(rest) => leading_number(rest).map(|number| -number),
            None => leading_number(value),
        })
}

pub fn readings(fields: &[Field]) -> Readings {
    let figure = |names: &[&str]| figure(fields, names);
    let is_uncorrected = |path: &str| path.contains("uncorrect") || path.contains("doublebit");
    Readings {
        memory_mib: figure(&["fbmemoryusagetotal", "memorytotalmib", "memorytotal"])
            .map(|mib| mib as u64),
        temperature_c: figure(&[
            "temperaturegputemp",
            "temperaturegpucurrenttemp",
            "temperaturegpu",
        ]),
        memory_temperature_c: figure(&[
            "temperaturememorytemp",
            "temperaturememorycurrenttemp",
            "temperaturememory",
        ]),
        thermal_margin_c: figure(&[
            "temperaturegputemptlimit",
            "temperaturegputlimittemp",
            "temperaturegpucurrenttlimittemp",
            "temperaturegputlimit",
        ]),
        power_limit_w: figure(&[
            "gpupowerreadingscurrentpowerlimit",
            "gpupowerreadingsgpuceilingpowerlimitcurrentpowerlimit",
            "powerreadingsenforcedpowerlimit",
            "powerreadingspowerlimit",
            "enforcedpowerlimitw",
            "enforcedpowerlimit",
            "powerlimitw",
            "powerlimit",
        ]),
        pcie_generation: figure(&[
            "pcipcigpulinkinfopciegencurrentlinkgen",
            "pcigpulinkinfopciegenerationcurrent",
            "pcielinkgencurrent",
            "pcielinkgengpucurrent",
        ])
        .map(|generation| generation as u32),
        ecc_corrected: ecc_count(fields, |path| !is_uncorrected(path)),
        ecc_uncorrected: ecc_count(fields, is_uncorrected),
    }
}

/// The volatile errors of one kind: the tool's total, or else the sum of its parts.
fn ecc_count(fields: &[Field], is_of_kind: impl Fn(&str) -> bool) -> Option<u64> {
    let is_wanted =
        |path: &str| path.starts_with("eccerrors") && path.contains("volatile") && is_of_kind(path);
    let wanted = fields.iter().filter(|(path, _)| is_wanted(path));
    let counts =
        Vec::from_iter(wanted.filter_map(|(path, value)| Some((path, value.parse::<u64>().ok()?))));
    let find = |end: &str| {
        counts
            .iter()
            .find(|(path, _)| path.ends_with(end))
            .map(|(_, count)| *count)
    };
    // The CSV has two names for the DRAM's count, and gives the SRAM's both whole and in two parts.
    let (has_dram, has_sram) = (find("dram").is_some(), find("sram").is_some());
    let is_repeat = |path: &str| {
        has_dram && path.ends_with("devicememory")
            || has_sram && (path.ends_with("parity") || path.ends_with("secded"))
    };
    let parts = counts
        .iter()
        .filter(|(path, _)| !is_repeat(path))
        .map(|(_, count)| *count);
    find("total").or(parts.reduce(u64::saturating_add))
}

pub fn slowdown(fields: &[Field]) -> Slowdown {
    let (counters, flags): (Vec<_>, Vec<_>) = fields
        .iter()
        .filter(|(path, value)| path.starts_with("clocks") && !is_missing(value))
        .partition(|(path, _)| path.contains("counters"));
    let is_on = |name: &str| {
        let (_, value) = flags.iter().find(|(path, _)| path.ends_with(name))?;
        super::fields::flag(&squash(value))
    };
    let seconds = |name: &str| {
        let (_, value) = counters.iter().find(|(path, _)| path.contains(name))?;
        Some(leading_number(value)? / MICROSECONDS_IN_A_SECOND)
    };
    let hardware = ["hwslowdown", "hwthermalslowdown", "hwpowerbrakeslowdown"].map(is_on);
    let [_, thermal, power_brake] = hardware;
    Slowdown {
        readings: u32::from(hardware.iter().any(Option::is_some)),
        slowed_readings: u32::from(hardware.contains(&Some(true))),
        is_hardware_thermal: thermal == Some(true),
        is_power_brake: power_brake == Some(true),
        is_software_thermal: is_on("swthermalslowdown") == Some(true),
        hardware_thermal_seconds: seconds("hwtherm"),
        power_brake_seconds: seconds("hwpowerbrak"),
        software_thermal_seconds: seconds("swtherm"),
    }
}
