//! Judges a test that several nodes took together.

use super::Group;
use crate::read::{self, Format};
use crate::{Evidence, Finding, Judge, Profile, RuleId, Verdict};

/// The worst finding in the output of a run on so many `nodes`, if it has one.
///
/// Only nccl-tests' log is read, since nothing else in it can be told to be one node's. A finding names no card,
/// so it calls for no reset and condemns nothing, whatever the config makes of its rule.
pub fn judge_group(group: Group, nodes: usize, output: &str, judge: &Judge) -> Option<Finding> {
    let mut evidence = Evidence::default();
    let formats = read::as_formats(&[Format::NcclTests], &[output], &mut evidence).concat();
    if formats.is_empty() {
        group.bus_bandwidth?;
        let detail = "bus_bandwidth is set, and the output has no log of nccl-tests";
        evidence.note(RuleId::PhaseNotRun, None, detail);
    }
    let hosts = evidence.bandwidths.iter().map(|run| run.hosts).min();
    if let Some(hosts) = hosts
        && hosts < nodes
    {
        evidence.note(
            RuleId::PhaseNotRun,
            None,
            &format!("the log has ranks on {hosts} of the group's {nodes} nodes"),
        );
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
