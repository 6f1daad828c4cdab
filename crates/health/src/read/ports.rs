//! `ibstat`.

use super::leading_number;
use crate::case::Port;
use crate::{Case, Phase};

/// The last line of each port has one.
const LAYERS: [&str; 5] = ["InfiniBand", "Ethernet", "Unknown", "Unspecified", "iWARP"];

pub fn read(text: &str, case: &mut Case) -> bool {
    let error = text.lines().find(|line| line.trim().starts_with("ibpanic:"));
    error.inspect(|line| case.note("port.error", None, line));
    let devices = Vec::from_iter(text.split("CA '").skip(1).filter_map(|device| device.split_once("'\n")));
    if !devices.is_empty()
        && text.lines().filter(|line| line.trim().starts_with("CA '")).count() > devices.len()
    {
        case.note("report.cut", None, "it ends in a device's name");
    }
    for (device, text) in &devices {
        let field = |text: &str, name: &str| {
            Some(text.lines().find_map(|line| line.trim().strip_prefix(name))?.trim().to_owned())
        };
        let ports = Vec::from_iter(
            text.split("Port ")
                .filter_map(|port| port.split_once(":\n"))
                .filter(|(number, _)| number.parse::<u16>().is_ok()),
        );
        let expected = field(text, "Number of ports:").as_deref().and_then(leading_number);
        let is_last = |line: &&str| {
            line.contains("Link layer:") && LAYERS.iter().any(|layer| line.trim_end().ends_with(layer))
        };
        if expected != Some(ports.len() as f64) || text.lines().filter(is_last).count() < ports.len() {
            case.note("report.cut", None, &format!("{device} lacks a port, or part of one"));
        }
        for (number, text) in ports {
            let (Some(state), Some(physical), Some(rate)) =
                (field(text, "State:"), field(text, "Physical state:"), field(text, "Rate:"))
            else {
                case.note("report.cut", None, &format!("{device} port {number} lacks its state or its rate"));
                continue;
            };
            case.ports.get_or_insert_default().push(Port {
                name: format!("{device} port {number}"),
                is_up: state.eq_ignore_ascii_case("active") && physical.eq_ignore_ascii_case("linkup"),
                is_disabled: physical.eq_ignore_ascii_case("disabled"),
                gbps: leading_number(&rate).unwrap_or(0.0),
                state: format!("{state}, {physical}"),
            });
        }
        case.phases.insert(Phase::Network);
    }
    error.is_some() || !devices.is_empty()
}
