//! `ibstat`.

use super::leading_number;
use crate::evidence::{Link, Port};
use crate::{Evidence, Phase, RuleId};

/// `ibstat` prints nothing on a machine without ports, so a live reading says this.
pub const NO_PORTS: &str = "There is no RDMA device in /sys/class/infiniband.";

/// The last line of each port has one.
const LAYERS: [&str; 5] = ["InfiniBand", "Ethernet", "Unknown", "Unspecified", "iWARP"];

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let error = text
        .lines()
        .find(|line| line.trim().starts_with("ibpanic:"));
    error.inspect(|line| evidence.note(RuleId::PortError, None, line));
    let devices = Vec::from_iter(
        text.split("CA '")
            .skip(1)
            .filter_map(|device| device.split_once("'\n")),
    );
    if !devices.is_empty()
        && text
            .lines()
            .filter(|line| line.trim().starts_with("CA '"))
            .count()
            > devices.len()
    {
        evidence.note(RuleId::ReportCut, None, "it ends in a device's name");
    }
    for (device, text) in &devices {
        let field = |text: &str, name: &str| {
            Some(
                text.lines()
                    .find_map(|line| line.trim().strip_prefix(name))?
                    .trim()
                    .to_owned(),
            )
        };
        let ports = Vec::from_iter(
            text.split("Port ")
                .filter_map(|port| port.split_once(":\n"))
                .filter(|(number, _)| number.parse::<u16>().is_ok()),
        );
        let expected = field(text, "Number of ports:")
            .as_deref()
            .and_then(leading_number);
        let is_last = |line: &&str| {
            line.contains("Link layer:")
                && LAYERS.iter().any(|layer| line.trim_end().ends_with(layer))
        };
        if expected != Some(ports.len() as f64)
            || text.lines().filter(is_last).count() < ports.len()
        {
            evidence.note(
                RuleId::ReportCut,
                None,
                &format!("{device} lacks a port, or part of one"),
            );
        }
        let model = field(text, "CA type:").unwrap_or_default();
        // Each port of an adapter may be a device of its own. They share this GUID, unless it is blanked.
        let guid = field(text, "System image GUID:")
            .filter(|guid| guid.contains(|digit| !"0x:".contains(digit)));
        let adapter = guid.unwrap_or_else(|| (*device).to_owned());
        for (number, text) in ports {
            let (Some(state), Some(physical), Some(rate)) = (
                field(text, "State:"),
                field(text, "Physical state:"),
                field(text, "Rate:"),
            ) else {
                evidence.note(
                    RuleId::ReportCut,
                    None,
                    &format!("{device} port {number} lacks its state or its rate"),
                );
                continue;
            };
            let link = match (&*state.to_lowercase(), &*physical.to_lowercase()) {
                ("active", "linkup") => Link::Up,
                (_, "disabled") => Link::Disabled,
                (_, "polling") => Link::Polling,
                _ => Link::Stuck,
            };
            let port = Port {
                kind: format!("{model} {}", field(text, "Link layer:").unwrap_or_default()),
                adapter: adapter.clone(),
                link,
                gbps: leading_number(&rate).unwrap_or(0.0),
                state: format!("{state}, {physical}"),
            };
            // A port that is read twice counts once, and is up only if it was up both times.
            let ports = evidence.ports.get_or_insert_default();
            let known = ports
                .entry(format!("{device} port {number}"))
                .or_insert_with(|| port.clone());
            if known.link == Link::Up {
                *known = port;
            }
        }
        evidence.phases.insert(Phase::Network);
    }
    let has_none = text.lines().any(|line| line.trim() == NO_PORTS);
    if has_none {
        evidence.ports.get_or_insert_default();
    }
    error.is_some() || !devices.is_empty() || has_none
}
