//! Judges a test that several nodes took together.

use std::collections::BTreeSet;

use super::Group;
use crate::evidence::Bandwidth;
use crate::read::{self, Format};
use crate::{Evidence, Finding, Judge, Profile, RuleId, Verdict};

/// nccl-tests prints a host's name up to its first dot. So a Job on a node that is named by its address has dashes there.
pub fn short_name(name: &str) -> String {
    let is_address = name.parse::<std::net::IpAddr>().is_ok();
    match name.split_once('.') {
        Some((host, _)) if !is_address => host.to_lowercase(),
        _ => name.to_lowercase().replace('.', "-"),
    }
}

/// A build of nccl-tests without MPI runs on each node alone, and its log looks fine but for its hosts.
pub(crate) fn missing_node(run: &Bandwidth, nodes: &[String]) -> Option<String> {
    let hosts = BTreeSet::from_iter(run.hosts.iter().map(|host| short_name(host)));
    let mut unclaimed = hosts.clone();
    let node = nodes
        .iter()
        .find(|node| !unclaimed.remove(&short_name(node)))?;
    Some(format!(
        "the log has no rank on {node}; its hosts are {}",
        Vec::from_iter(hosts).join(", ")
    ))
}

/// The worst finding in the output of a run on these `nodes`, if it has one.
///
/// Only nccl-tests' log is read, since nothing else in it can be told to be one node's. A finding names no card,
/// so it calls for no reset and condemns nothing, whatever the config makes of its rule.
pub fn judge_group(group: Group, nodes: &[String], output: &str, judge: &Judge) -> Option<Finding> {
    let mut evidence = Evidence::default();
    let formats = read::as_formats(&[Format::NcclTests], &[output], &mut evidence).concat();
    if formats.is_empty() {
        group.bus_bandwidth?;
        let detail = "bus_bandwidth is set, and the output has no log of nccl-tests";
        evidence.note(RuleId::PhaseNotRun, None, detail);
    }
    if let Some(detail) = evidence
        .bandwidths
        .iter()
        .find_map(|run| missing_node(run, nodes))
    {
        evidence.note(RuleId::PhaseNotRun, None, &detail);
    }
    // A profile's floor is for the links inside one node.
    let profile = Profile {
        bus_bandwidth: group.bus_bandwidth,
        ..Profile::default()
    };
    let judge = Judge {
        profile,
        ..judge.clone()
    };
    let worst = judge.weigh(&evidence).findings.into_iter().next()?;
    let verdict = worst.verdict.min(Verdict::Config);
    (verdict > Verdict::Ok).then_some(Finding { verdict, ..worst })
}
