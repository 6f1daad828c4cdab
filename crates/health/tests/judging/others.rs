use wattchdog_health::{Evidence, Judge, Phase, Profile, RuleId};

use crate::{dcgm, evidence, uuid, verdicts, with, xml};

pub const NCCL: &str = "# nThread 1 nGpus 2 minBytes 8 maxBytes 8589934592\n\
    #  Rank  0 Group  0 Pid 1 on a device  0 [0000:19:00] NVIDIA H100\n#  Rank  1 Group  0 Pid 1 on a device  1 [0000:3b:00] NVIDIA H100\n\
    8 2 float sum -1 30.0 0.00 0.00 0 30.0 0.00 0.00 0\n8589934592 2147483648 float sum -1 28000 300.0 300.0 0 28000 300.0 300.0 0\n\
    # Out of bounds values : 0 OK\n# Avg bus bandwidth    : 90.1\n";

fn xid(number: u32, text: &str) -> String {
    format!("[  812.5] NVRM: Xid (PCI:0000:11:00): {number}, {text}\n")
}

#[test]
fn an_xid_falls_on_the_card_at_its_address_and_never_condemns() {
    let on_two = |log: &str| with(&Judge::default(), &[log, &xml(&["", ""])]);
    for (number, verdict) in [
        (13, "ok"),
        (94, "ok"),
        (48, "reset"),
        (79, "lost"),
        (151, "reboot"),
        (74, "inconclusive"),
        (999, "inconclusive"),
    ] {
        assert_eq!(
            on_two(&xid(number, "pid=1")),
            format!("{verdict}: ok {verdict}")
        );
    }
    assert!((0..300).all(|number| !on_two(&xid(number, "pid=1")).contains("condemn")));
    let action = |to: &str| {
        xid(
            154,
            &format!("GPU recovery action changed from 0x0 (None) to 0x2 ({to})"),
        )
    };
    assert_eq!(
        verdicts(&(xid(149, "Fatal") + &action("Node Reboot Required"))),
        "reboot:"
    );
    assert_eq!(
        verdicts(&(xid(149, "Fatal") + &action("GPU Reset Required") + &action("None"))),
        "ok:"
    );
    assert_eq!(
        verdicts(&(xid(79, "gone") + "[    0.000000] Linux version 6.8\n")),
        "ok:"
    );
    for space in [" Xid", " (PCI", " 119"] {
        assert_eq!(
            verdicts(&xid(119, "pid=1").replace(space, &space.replace(' ', "\n"))),
            "reset:"
        );
    }
    assert_eq!(
        verdicts("[  812.5] NVRM: Xid (PCI:0000:11:00): 7"),
        "inconclusive:"
    );
}

#[test]
fn dcgm_is_judged_by_its_error_ids() {
    let second = |status, error| {
        verdicts(&dcgm(&[
            ("1650000000100", "Pass", 0),
            ("1650000000101", status, error),
        ]))
    };
    for (status, error, verdict) in [
        ("Fail", 58, "condemn"),
        ("Fail", 22, "config"),
        ("Fail", 85, "reset"),
        ("Fail", 45, "inconclusive"),
        ("Skip", 58, "inconclusive"),
        ("Warn", 58, "inconclusive"),
    ] {
        assert_eq!(
            second(status, error),
            format!("{verdict}: ok {verdict}"),
            "{status} {error}"
        );
    }
    let all = dcgm(&[
        ("1650000000100", "Fail", 58),
        ("1650000000101", "Fail", 58),
        ("1650000000102", "Fail", 58),
    ]);
    assert!(!verdicts(&all).contains("condemn"));
    let old = r#"{"DCGM GPU Diagnostic":{"test_categories":[{"category":"Hardware","tests":[{"name":"Memory","results":[
        {"gpu_id":"0","status":"Pass"},{"status":"Fail","warnings":[{"error_id":52,"warning":"somewhere"}]}]}]}]}}"#;
    assert_eq!(verdicts(old), "inconclusive: ok");
}

#[test]
fn a_failed_test_finds_its_own_gpu_on_a_board_of_two() {
    let board = xml(&["", "<serial>1650000000100</serial>"]);
    let test = dcgm(&[("1650000000100", "Pass", 0), ("1650000000100", "Fail", 58)]);
    for texts in [[&*board, &*test], [&*test, &*board]] {
        assert_eq!(with(&Judge::default(), &texts), "condemn: ok condemn");
        assert_eq!(
            evidence(&texts).cards[1].uuid.as_ref().unwrap().as_str(),
            uuid(1)
        );
    }
    let renumbered = dcgm(&[("1650000000101", "Fail", 58), ("1650000000100", "Pass", 0)]);
    assert_eq!(
        with(&Judge::default(), &[&xml(&["", ""]), &renumbered]),
        "condemn: ok condemn"
    );
}

#[test]
fn amd_cards_are_named_and_judged_across_their_tools_files() {
    let list = r#"[{"gpu":0,"uuid":"11ff74a1-0000-1000-80ec-eb66ffc86f01"},{"gpu":1,"uuid":"22ff74a1-0000-1000-80ec-eb66ffc86f02"}]"#;
    let ecc = r#"{"gpu_data":[{"gpu":0,"ecc":{"total_uncorrectable_count":0}},{"gpu":1,"ecc":{"total_uncorrectable_count":2}}]}"#;
    assert_eq!(with(&Judge::default(), &[list, ecc]), "reset: ok reset");
    assert_eq!(verdicts(&ecc[..70]), "inconclusive:");
    let rocm = evidence(&[
        r#"{"card0":{"Unique ID":"0x04edfb117a17a07d","Serial Number":"0"},"system":{}}"#,
    ]);
    assert!(rocm.cards[0].uuid.is_some() && rocm.cards[0].serial.is_none());
}

#[test]
fn bandwidth_is_judged_at_the_largest_message_against_a_floor() {
    let floor = |bus_bandwidth, log: &str| {
        with(
            &Judge {
                profile: Profile {
                    bus_bandwidth,
                    ..Profile::default()
                },
                ..Judge::default()
            },
            &[log],
        )
    };
    assert_eq!(
        [Some(290.0), Some(310.0), None].map(|least| floor(least, NCCL)),
        ["ok:", "config:", "ok:"]
    );
    assert_eq!(
        floor(
            Some(290.0),
            &NCCL.replace("300.0 0 28000", "300.0 96 28000")
        ),
        "config:"
    );
    assert_eq!(
        floor(Some(290.0), &NCCL[..NCCL.len() - 40]),
        "inconclusive:"
    );
    assert_eq!(
        floor(Some(310.0), &NCCL.replace("\n8589934592", "\n1048576")),
        "inconclusive:"
    );
}

fn rules(judge: &Judge, text: &str) -> Vec<String> {
    judge
        .weigh(&evidence(&[text]))
        .findings
        .into_iter()
        .map(|finding| finding.rule.to_string())
        .collect()
}

#[test]
fn a_built_in_floor_is_for_one_kind_of_card_and_all_of_them_on_one_host() {
    let found = |model: &str, ranks: usize, hosts: usize, bytes: u64| {
        let rank = |at| {
            format!(
                "#  Rank  {at} Group  0 Pid 1 on n{} device  {at} [0000:1{at}:00] {model}\n",
                at % hosts
            )
        };
        let log = format!(
            "# nThread 1 nGpus 8 minBytes 8 maxBytes {bytes}\n{}\
             {bytes} 8 float sum -1 1 200.0 350.0 0 1 200.0 350.0 0\n\
             # Out of bounds values : 0 OK\n# Avg bus bandwidth    : 90.1\n",
            String::from_iter((0..ranks).map(rank))
        );
        rules(&Judge::default(), &log).join(" ")
    };
    assert_eq!(found("NVIDIA H200", 8, 1, 8 << 30), "nccl.slow");
    assert_eq!(found("NVIDIA H200", 8, 1, 4 << 30), "nccl.small");
    for (model, ranks, hosts) in [
        ("H200 NVL", 8, 1),
        ("H200", 4, 1),
        ("H200", 8, 2),
        ("L40S", 8, 1),
    ] {
        assert_eq!(
            found(model, ranks, hosts, 8 << 30),
            "nccl.no_floor",
            "{ranks} x {model} on {hosts}"
        );
    }
}

#[test]
fn cards_are_counted_only_in_a_whole_list() {
    let judge = Judge {
        profile: Profile {
            gpus: Some(8),
            ..Profile::default()
        },
        ..Judge::default()
    };
    assert_eq!(
        rules(&judge, &xml(&[""]).replace("gpus>1<", "gpus>8<")),
        ["gpu.unlisted"]
    );
    let mut noted = evidence(&[&xml(&[""])]);
    noted.note(RuleId::parse("xid.13"), Some(0), "");
    assert_eq!(
        judge.weigh(&noted).findings[0].rule.to_string(),
        "gpu.count"
    );
}

#[test]
fn a_card_of_unread_health_is_inconclusive_unless_something_worse_is_known() {
    let list = format!("GPU 0: NVIDIA H100 (UUID: {})\n", uuid(0));
    assert_eq!(rules(&Judge::default(), &list), ["report.silent"]);
    let judge = Judge {
        profile: Profile {
            gpus: Some(8),
            ..Profile::default()
        },
        ..Judge::default()
    };
    assert_eq!(rules(&judge, &list), ["gpu.count"]);
}

#[test]
fn a_check_stops_after_the_phase_of_a_fault_and_not_for_a_doubt() {
    let stops = |rule: &str| {
        let mut evidence = evidence(&[&xml(&[""])]);
        evidence.note(RuleId::parse(rule), Some(0), "");
        let judgement = Judge::default().weigh(&evidence);
        let found_in = judgement.findings[0].phase;
        Vec::from_iter(
            Phase::ALL
                .iter()
                .map(|phase| (*phase >= found_in, judgement.fails_by(*phase))),
        )
    };
    assert!(
        stops("dcgm.58")
            .iter()
            .all(|(is_reached, stops)| is_reached == stops)
    );
    assert!(stops("report.cut").iter().all(|(_, stops)| !stops));
}

#[test]
fn another_monitors_finding_is_told_from_a_check_of_the_users_own() {
    let mut evidence = Evidence::default();
    ["condition.Wedged", "custom.fans"]
        .iter()
        .for_each(|rule| evidence.note(RuleId::parse(rule), None, ""));
    let actions = Judge::default()
        .weigh(&evidence)
        .findings
        .into_iter()
        .map(|finding| finding.action);
    assert_eq!(
        Vec::from_iter(actions),
        ["See that monitor.", "See its output."]
    );
}

#[test]
fn no_setting_changes_a_rule_of_the_ledger_or_of_missing_evidence() {
    let may = ["xid.79", "ledger.condemned", "report.cut", "nonsense"]
        .map(|id| RuleId::parse(id).may_override().is_ok());
    assert_eq!(may, [true, false, false, false]);
}

#[test]
fn ports_and_the_host_are_held_to_the_profile() {
    let port = |name: &str, state: &str, physical: &str, rate: u32| {
        format!(
            "CA '{name}'\n\tNumber of ports: 1\n\tPort 1:\n\t\tState: {state}\n\t\tPhysical state: {physical}\n\t\tRate: {rate}\n\t\tLink layer: InfiniBand\n"
        )
    };
    let (good, slow) = (
        port("a", "Active", "LinkUp", 400),
        port("b", "Active", "LinkUp", 100),
    );
    assert_eq!(
        verdicts(&(good.clone() + &port("c", "Down", "Disabled", 10))),
        "ok:"
    );
    assert_eq!(
        [
            verdicts(&(good.clone() + &port("c", "Down", "Polling", 10))),
            verdicts(&good[..good.len() - 30])
        ],
        ["inconclusive:"; 2]
    );
    let profile = Profile {
        ports: Some(2),
        port_gbps: Some(400.0),
        cpus: Some(96),
        memory_gib: Some(64.0),
        ..Profile::default()
    };
    let judge = Judge {
        profile,
        ..Judge::default()
    };
    assert_eq!(
        [good.clone() + &good.replace("'a'", "'d'"), good + &slow]
            .map(|text| with(&judge, &[&text])),
        ["ok:", "config:"]
    );
    let hosts = [
        "CPU(s): 96\nMemTotal: 64000000 kB",
        "CPU(s): 48",
        "MemTotal: 32000000 kB",
        "mc0/ue_count:1",
    ];
    assert_eq!(
        hosts.map(|text| with(&judge, &[text])),
        ["ok:", "config:", "config:", "config:"]
    );
}
