//! What devices are called in a report.

use std::collections::BTreeMap;

use super::Device;
use crate::read::{Identity, Scope};

pub fn name(identity: &Identity, with_host: bool) -> String {
    let device = if identity.label.is_empty() {
        &identity.uuid
    } else {
        &identity.label
    };
    match (&identity.host, device) {
        (host, device) if device.is_empty() => host.clone(),
        (host, device) if with_host && !host.is_empty() => format!("{host}/{device}"),
        (_, device) => device.clone(),
    }
}

/// The shortest ids that tell them apart.
pub fn ids(all: &[&Identity], scope: Scope) -> Vec<String> {
    let with_host = all.iter().any(|identity| identity.host != all[0].host);
    let mut uses = BTreeMap::<String, usize>::new();
    for identity in all {
        *uses.entry(name(identity, with_host)).or_default() += 1;
    }
    let id = |identity: &&Identity| match name(identity, with_host) {
        name if name.is_empty() => if scope == Scope::Node { "node" } else { "0" }.into(),
        name if uses[&name] > 1 => format!("{name} ({})", identity.uuid),
        name => name,
    };
    all.iter().map(id).collect()
}

/// A key that sorts ids in the order in which people count.
pub fn counting_order(id: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = id
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| {
        (
            if run[0].is_ascii_digit() {
                run.len()
            } else {
                usize::MAX
            },
            run.to_vec(),
        )
    })
    .collect()
}

pub fn named(mut devices: Vec<Device>, scope: Scope) -> Vec<Device> {
    let ids = ids(
        &Vec::from_iter(devices.iter().map(|device| &*device.identity)),
        scope,
    );
    for (device, id) in devices.iter_mut().zip(ids) {
        device.id = id;
    }
    devices.sort_by_cached_key(|device| counting_order(&device.id));
    devices
}
