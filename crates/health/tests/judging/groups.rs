//! nccl-tests on several nodes.

use wattchdog_health::checks::{Group, Grouping, judge_group};
use wattchdog_health::{Judge, Profile, RuleId, Verdict};

fn nodes() -> [String; 2] {
    ["a".into(), "b.ec2.internal".into()]
}

pub fn log(hosts: [&str; 2], bus_gbps: u32, wrong: u32) -> String {
    let [first, second] = hosts;
    let half = format!("1000.0 {bus_gbps}.00 {bus_gbps}.00 {wrong}");
    format!(
        "# nThread 1 nGpus 1 minBytes 8 maxBytes 8589934592\n\
         #  Rank  0 Group  0 Pid 7 on {first} device  0 [0000:18:00] NVIDIA H100 80GB HBM3\n\
         #  Rank  1 Group  0 Pid 7 on {second} device  0 [0000:18:00] NVIDIA H100 80GB HBM3\n\
         # size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n\
         8589934592 2147483648 float sum -1 {half} {half}\n\
         # Avg bus bandwidth : {bus_gbps}\n"
    )
}

#[test]
fn a_groups_log_is_held_to_its_own_floor_and_must_span_its_nodes() {
    // The profile's floor is for one node, and the config would have wrong values condemn or reboot.
    let judge = Judge {
        profile: Profile {
            bus_bandwidth: Some(460.0),
            ..Profile::default()
        },
        verdicts: [(RuleId::NcclWrong, Verdict::Reboot)].into(),
        ..Judge::default()
    };
    let group = Group {
        grouping: Grouping::Together(2),
        bus_bandwidth: Some(40.0),
    };
    for (output, expected) in [
        (log(["a", "b"], 45, 0), None),
        (log(["A.local", "b"], 45, 0), None),
        (
            log(["a", "launcher"], 45, 0),
            Some((RuleId::PhaseNotRun, Verdict::Inconclusive)),
        ),
        (
            log(["a", "b"], 35, 0),
            Some((RuleId::NcclSlow, Verdict::Config)),
        ),
        (
            log(["a", "b"], 45, 3),
            Some((RuleId::NcclWrong, Verdict::Config)),
        ),
        (
            log(["a", "a"], 450, 0),
            Some((RuleId::PhaseNotRun, Verdict::Inconclusive)),
        ),
        (
            log(["a", "b"], 45, 0) + &log(["a", "a"], 450, 0),
            Some((RuleId::PhaseNotRun, Verdict::Inconclusive)),
        ),
        (
            "mpirun: nothing to do".into(),
            Some((RuleId::PhaseNotRun, Verdict::Inconclusive)),
        ),
    ] {
        let finding = judge_group(group, &nodes(), &output, &judge);
        assert_eq!(
            finding.map(|finding| (finding.rule, finding.verdict)),
            expected,
            "{output}"
        );
    }
}

#[test]
fn without_a_floor_other_output_is_left_to_the_exit_status() {
    let group = Group {
        grouping: Grouping::Together(2),
        bus_bandwidth: None,
    };
    let output = "NVRM: Xid (PCI:0000:11:00): 79, pid=7";
    assert!(judge_group(group, &nodes(), output, &Judge::default()).is_none());
}

#[test]
fn one_host_in_the_log_stands_for_one_node() {
    let group = Group {
        grouping: Grouping::Together(2),
        bus_bandwidth: None,
    };
    let passes = |nodes: [&str; 2], hosts| {
        judge_group(
            group,
            &nodes.map(String::from),
            &log(hosts, 45, 0),
            &Judge::default(),
        )
        .is_none()
    };
    assert!(!passes(["a.east", "a.west"], ["a", "other"]));
    assert!(passes(["10.0.0.1", "10.0.0.2"], ["10.0.0.1", "10.0.0.2"]));
    assert!(!passes(["10.0.0.1", "10.0.0.2"], ["10.0.0.1", "10.0.0.3"]));
}
