//! What one pair's run of nccl-tests has shown.

use wattchdog_text::display::excerpt;

use crate::checks::missing_node;
use crate::evidence::Bandwidth;
use crate::read::{self, Format};
use crate::{Evidence, RuleId};

/// A collective that ends sooner shows the latency, which is the same over a slow link.
const SHORTEST_SECONDS: f64 = 200e-6;
/// nccl-tests may print a bandwidth with only two decimals.
const ROUNDING_GBPS: f64 = 0.0051;

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Measured {
        bus_gbps: f64,
        /// Only runs with the same collective, size, ranks and model are compared.
        setup: String,
    },
    /// It broke off. One of the two nodes, or the way between them, may be at fault.
    Failed(String),
    /// It gave wrong values. Unlike a bad moment of the network, no later run makes up for that.
    Wrong(String),
    /// It says nothing of either node.
    NotRun(String),
}

impl Outcome {
    /// `failure` is how the command or the Job ended, unless that was well.
    pub fn read(nodes: &[String; 2], output: &str, failure: Option<&str>) -> Self {
        let mut evidence = Evidence::default();
        read::as_formats(&[Format::NcclTests], &[output], &mut evidence);
        let noted = |rules: &[RuleId]| {
            let noted = evidence
                .observations
                .iter()
                .find(|noted| rules.contains(&noted.rule));
            noted.map(|noted| excerpt(&noted.detail, 200))
        };
        if let Some(line) = noted(&[RuleId::NcclWrong]) {
            return Self::Wrong(format!("it gave wrong values: {line}"));
        }
        if let Some(line) =
            noted(&[RuleId::NcclFailed, RuleId::NcclSetup]).or(failure.map(String::from))
        {
            return Self::Failed(line);
        }
        if let Some(why) = evidence
            .bandwidths
            .iter()
            .find_map(|run| missing_node(run, nodes))
        {
            return Self::NotRun(format!(
                "{why}. nccl-tests must be built with MPI, and the names must agree up to the first dot"
            ));
        }
        if let Some(why) = noted(&[RuleId::ReportCut, RuleId::ReportMangled]) {
            return Self::NotRun(why);
        }
        let largest = evidence
            .bandwidths
            .iter()
            .max_by_key(|run| (run.is_all_reduce, run.bytes as u64));
        match largest {
            None => Self::NotRun("the output has no log of nccl-tests".into()),
            Some(run) if run.hosts.len() > nodes.len() => {
                Self::NotRun(format!("the log has ranks on {} hosts", run.hosts.len()))
            }
            Some(run)
                if run.bytes < SHORTEST_SECONDS * run.bus_gbps * 1e9 || run.bytes < 65_536.0 =>
            {
                Self::NotRun(
                    "its messages are too small to show the bandwidth; run it with -e 1G or more"
                        .into(),
                )
            }
            Some(run) => Self::Measured {
                bus_gbps: exact_gbps(run),
                setup: format!(
                    "{} x {}, {} bytes{}",
                    run.ranks,
                    run.model,
                    run.bytes,
                    if run.is_all_reduce {
                        ", all-reduce"
                    } else {
                        ""
                    }
                ),
            },
        }
    }
}

/// On a slow network, the time has digits that the bandwidth has lost.
fn exact_gbps(run: &Bandwidth) -> f64 {
    let ranks = run.ranks as f64;
    let from_time = run
        .seconds
        .map(|seconds| run.bytes / seconds / 1e9 * 2.0 * (ranks - 1.0) / ranks);
    from_time
        .filter(|gbps| run.bus_gbps < 1.0 && (gbps - run.bus_gbps).abs() <= ROUNDING_GBPS)
        .unwrap_or(run.bus_gbps)
}
