//! Judges a machine's RDMA ports: tells a fabric port that is down or slow from a spare one.

use std::collections::{BTreeMap, BTreeSet};

use crate::evidence::{Link, Port};
use crate::profile::Shortfall;
use crate::{Evidence, Profile, RuleId};

/// So many ports of one kind are a fabric with a port for each GPU, and no unused adapter.
const FABRIC_PORTS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Tally {
    up: usize,
    all: usize,
}

impl Tally {
    fn add(&mut self, port: &Port) {
        self.up += usize::from(port.link == Link::Up);
        self.all += 1;
    }
}

/// Those of `names` that the machine's ports do not show up, if they were read.
pub(crate) fn still_down(evidence: &Evidence, names: &BTreeSet<String>) -> Vec<Shortfall> {
    let Some(ports) = &evidence.ports else {
        return Vec::new();
    };
    let down = names
        .iter()
        .filter(|name| ports.get(*name).is_none_or(|port| port.link != Link::Up));
    down.map(|name| {
        (
            RuleId::PortDropped,
            None,
            format!("{name} has not come back"),
        )
    })
    .collect()
}

pub(crate) fn shortfall(evidence: &Evidence, profile: &Profile) -> Option<Shortfall> {
    let ports = evidence.ports.as_ref()?;
    let mut machine = Tally::default();
    let mut kinds = BTreeMap::<&str, Tally>::new();
    let mut adapters = BTreeMap::<&str, Tally>::new();
    for port in ports.values() {
        machine.add(port);
        kinds.entry(&port.kind).or_default().add(port);
        adapters.entry(&port.adapter).or_default().add(port);
    }

    let is_good =
        |port: &&Port| port.link == Link::Up && port.gbps >= profile.port_gbps.unwrap_or(0.0);
    let good = ports.values().filter(is_good).count();
    let is_too_few = profile.ports.is_some_and(|least| good < least);
    let is_spare = |port: &Port| {
        let kind = kinds[&*port.kind];
        if 2 * kind.up > kind.all {
            // Ports of another kind must not make up the profile's count for this one.
            return profile.ports.is_some_and(|least| kind.up >= least);
        }
        if profile.ports.is_some() {
            return !is_too_few;
        }
        let is_second_port = adapters[&*port.adapter].up > 0;
        match port.link {
            Link::Disabled => is_second_port || machine.up > 0 && kind.all < FABRIC_PORTS,
            Link::Polling => is_second_port,
            Link::Up | Link::Stuck => false,
        }
    };
    let down = ports
        .iter()
        .filter(|(_, port)| port.link != Link::Up && !is_spare(port));
    let down =
        Vec::from_iter(down.map(|(name, port)| format!("{name} is {}", port.state))).join("; ");
    match profile.ports {
        Some(least) if is_too_few => {
            let detail = format!("{good} ports, where the profile has {least}. {down}");
            Some((RuleId::PortCount, None, detail))
        }
        _ if down.is_empty() => slow_ports(ports, profile),
        _ => Some((RuleId::PortDown, None, down)),
    }
}

/// Storage ports may be of the fabric's kind, and slower by design. So slow ports count only where the
/// fast ones are most of a fabric, and too few to be all of it.
fn slow_ports(ports: &BTreeMap<String, Port>, profile: &Profile) -> Option<Shortfall> {
    let mut kinds = BTreeMap::<&str, Vec<_>>::new();
    for (name, port) in ports.iter().filter(|(_, port)| port.link == Link::Up) {
        kinds.entry(&port.kind).or_default().push((name, port.gbps));
    }
    let mut detail = Vec::new();
    for rates in kinds.values() {
        let fastest = rates.iter().map(|(_, gbps)| *gbps).fold(0.0, f64::max);
        let fast = rates.iter().filter(|(_, gbps)| *gbps >= fastest).count();
        let needed = profile.ports.unwrap_or(FABRIC_PORTS);
        if rates.len() < needed || fast >= needed || 2 * fast <= needed {
            continue;
        }
        let least = profile.port_gbps.unwrap_or(fastest).min(fastest);
        for (name, gbps) in rates.iter().filter(|(_, gbps)| *gbps < least) {
            detail.push(format!(
                "{name} is at {gbps} Gb/s, beside {fast} of its kind at {fastest}"
            ));
        }
    }
    (!detail.is_empty()).then(|| (RuleId::PortSlow, None, detail.join("; ")))
}
