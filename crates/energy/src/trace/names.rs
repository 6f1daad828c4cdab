//! What devices are called in a report.

use std::collections::BTreeMap;

use super::Device;
use crate::read::{Identity, Scope};

pub fn name(identity: &Identity, with_host: bool) -> String {
    let own = if identity.label.is_empty() { &identity.uuid } else { &identity.label };
    match (&identity.host, own) {
        (host, own) if own.is_empty() => host.clone(),
        (host, own) if with_host && !host.is_empty() => format!("{host}/{own}"),
        (_, own) => own.clone(),
    }
}

/// With the shortest ids that tell them apart, in the order in which people count.
pub fn named(devices: Vec<(Identity, Device)>, scope: Scope) -> Vec<Device> {
    let with_host = devices.iter().any(|(identity, _)| identity.host != devices[0].0.host);
    let mut uses = BTreeMap::<String, usize>::new();
    devices.iter().for_each(|(identity, _)| *uses.entry(name(identity, with_host)).or_default() += 1);
    let mut devices = Vec::from_iter(devices.into_iter().map(|(identity, device)| {
        let id = match name(&identity, with_host) {
            name if name.is_empty() => if scope == Scope::Node { "node" } else { "0" }.into(),
            name if uses[&name] > 1 => format!("{name} ({})", identity.uuid),
            name => name,
        };
        Device { id, ..device }
    }));
    devices.sort_by_cached_key(|device| {
        let runs = device.id.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { usize::MAX }, run.to_vec()))
            .collect::<Vec<_>>()
    });
    devices
}
