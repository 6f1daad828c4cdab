//! What agents and other monitors say, before a node's admission and after it.

use wattchdog_control::gate::MonitorCondition;
use wattchdog_sim::gate::Host;

use super::*;

fn policy() -> Policy {
    let mut policy = Policy {
        agent_wait: Some(minutes(10)),
        ..enforcing()
    };
    policy.judge.verdicts.insert(
        MonitorCondition::rule("BadGpu"),
        wattchdog_health::Verdict::Condemn,
    );
    policy
}

/// Nodes that have agents and have been admitted.
async fn serving(
    harness: &Harness,
    count: usize,
    policy: &Policy,
) -> (Vec<String>, wattchdog_sim::WatcherHandle) {
    let (names, gate) = (join(harness, count, Flaw::None), harness.gate(policy));
    names
        .iter()
        .for_each(|name| harness.cloud.tell(name, |_| {}));
    harness.pass(minutes(20)).await;
    assert_eq!(admitted(harness), count);
    (names, gate)
}

fn log(harness: &Harness, name: &str, number: u64, xid: u32) {
    harness.cloud.tell(name, |agent_report| {
        _ = agent_report.log.add(number, &Host::xid(number, xid))
    });
}

#[test]
fn a_new_node_waits_for_its_agent_and_its_driver_and_buys_no_other() {
    simulate_gate(async |harness| {
        let (late, absent) = (returner(harness), harness.cloud.join(Flaw::Silent));
        harness.gate(&policy());
        harness.pass(minutes(2)).await;
        harness.cloud.tell(&late, |agent_report| {
            agent_report.identity = "NVIDIA-SMI has failed".into()
        });
        harness.pass(minutes(5)).await;
        assert_has(
            &record(harness, &late).reason,
            "waiting for the driver (NVIDIA-SMI has failed)",
        );
        assert!(calls(harness, Some(Phase::Identity)).is_empty());
        assert!(
            harness
                .cloud
                .instances()
                .iter()
                .all(|instance| instance.node.held_taint.is_none())
        );

        let identity = harness.cloud.instance(&late).host.identity();
        harness
            .cloud
            .tell(&late, |agent_report| agent_report.identity = identity);
        harness.pass(seconds(5)).await;
        assert_eq!(terminated(harness), 1);
        harness.pass(minutes(4)).await;
        assert_has(&our_condition(harness, &absent), "KeptBack");
    });
}

#[test]
fn an_agent_that_comes_very_late_need_not_wait_out_a_back_off() {
    simulate_gate(async |harness| {
        let name = harness.cloud.join(Flaw::Silent);
        harness.gate(&policy());
        harness.pass(minutes(21)).await;
        let before = runs(harness, &name, Phase::Identity);
        harness.cloud.tell(&name, |_| {});
        harness.pass(seconds(2)).await;
        assert_eq!(runs(harness, &name, Phase::Identity), before + 1);
    });
}

#[test]
fn a_fault_in_service_taints_and_is_recorded_and_an_applications_xid_does_not() {
    simulate_gate(async |harness| {
        let (names, _gate) = serving(harness, 5, &policy()).await;
        give_work(harness, &names[0]);
        [(0, 79), (1, 13), (2, 74)]
            .into_iter()
            .for_each(|(at, xid)| log(harness, &names[at], 5, xid));
        harness.pass(seconds(1)).await;
        assert_has(&our_condition(harness, &names[0]), "fell off the bus");
        let suspect = harness.cloud.instance(&names[0]).host.suspect();
        assert!(
            harness
                .tables()
                .events
                .iter()
                .any(|(_, event)| event.strike && event.key().as_ref() == Some(&suspect))
        );
        harness.pass(hours(2)).await;
        assert_eq!(
            (admitted(harness), terminated(harness), condemned(harness)),
            (4, 0, 0)
        );
        assert_eq!(
            (
                record(harness, &names[0]).cause_name(),
                harness.records("gate.recalled").len()
            ),
            ("xid.79".into(), 1)
        );

        // The reboot takes its work and its log with it.
        harness
            .cloud
            .change(&names[0], |instance| instance.pods.clear());
        harness.cloud.tell(&names[0], |agent_report| {
            (agent_report.boot, agent_report.log) = ("second".into(), Default::default())
        });
        harness.pass(minutes(16)).await;
        assert_eq!(
            (
                admitted(harness),
                runs(harness, &names[0], Phase::Diagnostics)
            ),
            (5, 2)
        );
    });
}

#[test]
fn an_xid_that_a_remedy_or_an_operator_has_dealt_with_counts_no_more_and_a_new_one_does() {
    for can_remedy in [true, false] {
        simulate_gate(async |harness| {
            let (names, _gate) = serving(
                harness,
                5,
                &Policy {
                    repair: if can_remedy {
                        remedies(10)
                    } else {
                        RepairPolicy::default()
                    },
                    ..policy()
                },
            )
            .await;
            log(harness, &names[0], 5, 119);
            harness.pass(minutes(30)).await;
            assert_eq!(is_gated(harness, &names[0]), !can_remedy);
            harness.order(Verb::Retest, &names[0]);
            harness.pass(minutes(30)).await;
            log(harness, &names[0], 6, 13);
            harness.pass(seconds(5)).await;
            assert!(!is_gated(harness, &names[0]));
            log(harness, &names[0], 9, 119);
            harness.pass(seconds(5)).await;
            assert!(is_gated(harness, &names[0]));
        });
    }
}

#[test]
fn an_xid_or_a_reboot_in_mid_test_is_not_admitted() {
    simulate_gate(async |harness| {
        let names = join(harness, 2, Flaw::None);
        names
            .iter()
            .for_each(|name| harness.cloud.tell(name, |_| {}));
        harness.gate(&policy());
        harness.pass(minutes(5)).await;
        log(harness, &names[0], 5, 48);
        harness.cloud.tell(&names[1], |agent_report| {
            agent_report.boot = "second".into()
        });
        harness.pass(minutes(15)).await;
        assert!(
            harness
                .cloud
                .instances()
                .iter()
                .all(|instance| instance.admitted.is_none())
        );
        assert_eq!(
            (
                record(harness, &names[0]).cause_name(),
                runs(harness, &names[1], Phase::Diagnostics)
            ),
            ("xid.48".into(), 2)
        );
    });
}

#[test]
fn a_busy_node_is_checked_cheaply_after_a_reboot_and_fully_after_a_change_of_cards() {
    simulate_gate(async |harness| {
        let (names, _gate) = serving(harness, 20, &policy()).await;
        names.iter().for_each(|name| give_work(harness, name));
        let [other, unnoticed] = [(); 2].map(|()| harness.cloud.new_host(Flaw::None));
        harness
            .cloud
            .change(&names[1], |instance| instance.host = other);
        harness
            .cloud
            .change(&names[2], |instance| instance.host = unnoticed);
        harness.cloud.tell(&names[1], |agent_report| {
            agent_report.identity = other.identity()
        });
        [0, 2].iter().for_each(|at| {
            harness.cloud.tell(&names[*at], |agent_report| {
                agent_report.boot = "second".into()
            })
        });
        harness.pass(minutes(30)).await;
        assert_eq!(
            our_condition(harness, &names[0]),
            "Passed: it passed identity, hardware, with 8 known GPUs"
        );
        assert_eq!(runs(harness, &names[0], Phase::Hardware), 2);
        assert!(
            names[1..3]
                .iter()
                .all(|name| record(harness, name).cause_name() == "gate.in_use")
        );
        assert_eq!(calls(harness, Some(Phase::Diagnostics)), [20]);
    });
}

#[test]
fn retaints_stop_at_the_floor_and_go_on_as_nodes_come_back() {
    simulate_gate(async |harness| {
        let (names, gate) = serving(harness, 10, &policy()).await;
        // Newcomers are no capacity yet.
        join(harness, 30, Flaw::Silent);
        names.iter().for_each(|name| log(harness, name, 5, 119));
        harness.pass(minutes(5)).await;
        assert_eq!(
            (admitted(harness), harness.records("gate.refused").len()),
            (8, 8)
        );
        assert_has(
            &our_condition(harness, &names[9]),
            "not tainted: too few nodes would be left",
        );
        gate.kill();
        harness.gate(&policy());
        harness.pass(minutes(1)).await;
        assert_eq!(admitted(harness), 8);
        harness.order(Verb::Admit, &names[0]);
        harness.pass(minutes(1)).await;
        assert_eq!(
            (
                admitted(harness),
                is_gated(harness, &names[0]),
                is_gated(harness, &names[2])
            ),
            (8, false, true)
        );
    });
}

#[test]
fn a_small_fleet_spares_one_node_but_not_its_last() {
    for (count, left) in [(1, 1), (2, 1), (4, 3)] {
        simulate_gate(async |harness| {
            serving(harness, count, &policy())
                .await
                .0
                .iter()
                .for_each(|name| log(harness, name, 5, 119));
            harness.pass(minutes(5)).await;
            assert_eq!(admitted(harness), left);
        });
    }
}

#[test]
fn a_tripped_breaker_retaints_only_for_a_fault() {
    simulate_gate(async |harness| {
        let (names, _gate) = serving(harness, 3, &policy()).await;
        join(harness, 5, Flaw::BadCard)
            .iter()
            .for_each(|name| harness.cloud.tell(name, |_| {}));
        harness.pass(minutes(20)).await;
        harness.cloud.tell(&names[0], |agent_report| {
            agent_report.boot = "second".into()
        });
        harness.pass(minutes(1)).await;
        assert_has(
            &our_condition(harness, &names[0]),
            "not tainted: the breaker has tripped",
        );
        log(harness, &names[1], 5, 79);
        harness.pass(minutes(1)).await;
        assert!(is_gated(harness, &names[1]));
    });
}

#[test]
fn faults_at_work_do_not_trip_the_breaker() {
    simulate_gate(async |harness| {
        let names = join(harness, 25, Flaw::None);
        names.iter().for_each(|name| {
            harness
                .cloud
                .change(name, |instance| instance.node.gate_taint = None)
        });
        names
            .iter()
            .for_each(|name| harness.cloud.tell(name, |_| {}));
        harness.gate(&policy());
        for (name, xid) in names.iter().zip([79, 119, 95, 79]) {
            harness.pass(minutes(5)).await;
            log(harness, name, 5, xid);
        }
        harness.pass(hours(2)).await;
        assert_eq!(
            (admitted(harness), harness.records("gate.tripped").len()),
            (21, 0)
        );
    });
}

#[test]
fn a_node_that_comes_back_with_fewer_cards_waits_for_an_operator() {
    simulate_gate(async |harness| {
        let name = &serving(harness, 5, &policy()).await.0[0];
        harness.cloud.change(name, |instance| {
            (instance.host.cards, instance.node.gpus) = (7, Some(7))
        });
        let identity = harness.cloud.instance(name).host.identity();
        harness.cloud.tell(name, |agent_report| {
            (agent_report.boot, agent_report.identity) = ("second".into(), identity)
        });
        harness.pass(hours(3)).await;
        assert!(is_gated(harness, name) && runs(harness, name, Phase::Identity) > 2);
        harness.order(Verb::Admit, name);
        harness.pass(minutes(1)).await;
        harness
            .cloud
            .tell(name, |agent_report| agent_report.boot = "third".into());
        harness.pass(hours(1)).await;
        assert_has(&our_condition(harness, name), "with 7 known GPUs");
    });
}

#[test]
fn a_node_that_loses_every_card_is_retainted_and_one_whose_driver_is_being_replaced_is_not() {
    simulate_gate(async |harness| {
        let (names, _gate) = serving(harness, 20, &policy()).await;
        harness.cloud.tell(&names[0], |agent_report| {
            agent_report.identity = "No devices were found\n".into()
        });
        let unloaded =
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n";
        harness.cloud.tell(&names[1], |agent_report| {
            agent_report.identity = unloaded.into()
        });
        harness.pass(minutes(1)).await;
        assert_eq!(
            (is_gated(harness, &names[0]), is_gated(harness, &names[1])),
            (true, false)
        );
    });
}

#[test]
fn nodes_that_take_no_work_are_no_capacity() {
    simulate_gate(async |harness| {
        let (names, _gate) = serving(harness, 5, &policy()).await;
        names[1..].iter().for_each(|name| {
            harness
                .cloud
                .change(name, |instance| instance.node.is_ready = false)
        });
        names[..2]
            .iter()
            .for_each(|name| log(harness, name, 5, 119));
        harness.pass(minutes(1)).await;
        assert_eq!(
            (is_gated(harness, &names[0]), is_gated(harness, &names[1])),
            (false, true)
        );
    });
}

#[test]
fn a_busy_node_that_is_retainted_for_a_fault_is_not_let_off_its_tests() {
    simulate_gate(async |harness| {
        let name = &serving(harness, 5, &policy()).await.0[0];
        give_work(harness, name);
        let monitor_condition = MonitorCondition {
            kind: "BadGpu".into(),
            message: "a GPU is bad".into(),
            since: "1".into(),
        };
        harness.cloud.change(name, |instance| {
            instance.node.monitor_conditions.push(monitor_condition)
        });
        harness.pass(Duration::from_millis(500)).await;
        harness
            .cloud
            .change(name, |instance| instance.node.monitor_conditions.clear());
        harness.pass(hours(1)).await;
        assert_eq!(record(harness, name).cause_name(), "gate.in_use");
    });
}

#[test]
fn old_errors_of_a_node_that_was_serving_and_the_last_machines_report_taint_nothing() {
    simulate_gate(async |harness| {
        let names = join(harness, 10, Flaw::None);
        names.iter().for_each(|name| {
            harness
                .cloud
                .change(name, |instance| instance.node.gate_taint = None)
        });
        harness.cloud.tell(&names[0], |agent_report| {
            agent_report.log =
                wattchdog_control::agent_report::KernelLog::new(9, [(5, Host::xid(5, 119))])
        });
        harness.cloud.tell(&names[1], |agent_report| {
            (agent_report.uid, agent_report.is_refused) = (Some("other".into()), true)
        });
        harness
            .cloud
            .change(&names[2], |instance| instance.node.boot = "later".into());
        harness.cloud.tell(&names[2], |agent_report| {
            (agent_report.uid, agent_report.is_refused) = (None, true)
        });
        harness.gate(&policy());
        harness.pass(minutes(5)).await;
        assert!(harness.records("gate.recalled").is_empty());
        log(harness, &names[0], 9, 79);
        harness.pass(seconds(5)).await;
        assert!(is_gated(harness, &names[0]));
    });
}

#[test]
fn a_card_that_is_condemned_in_service_ends_its_node_only_when_the_work_has_gone() {
    simulate_gate(async |harness| {
        let (names, _gate) = serving(harness, 5, &policy()).await;
        give_work(harness, &names[0]);
        harness.write_to_ledger(
            Kind::Condemn,
            &harness.cloud.instance(&names[0]).host.suspect(),
        );
        harness
            .cloud
            .tell(&names[0], |agent_report| agent_report.is_refused = true);
        harness.pass(hours(1)).await;
        assert_eq!((admitted(harness), terminated(harness)), (4, 0));
        harness
            .cloud
            .change(&names[0], |instance| instance.pods.clear());
        harness.pass(minutes(1)).await;
        assert_eq!(terminated(harness), 1);
    });
}

#[test]
fn another_monitors_condition_condemns_only_the_one_card_that_it_names() {
    simulate_gate(async |harness| {
        let (names, _gate) = serving(harness, 20, &policy()).await;
        let hosts = Vec::from_iter(names.iter().map(|name| harness.cloud.instance(name).host));
        let messages = [
            format!("{} is bad", hosts[0].suspect()),
            "a GPU is bad".into(),
            format!("{} or {}", hosts[2].uuid(0), hosts[2].uuid(1)),
        ];
        for (name, message) in names.iter().zip(messages) {
            harness.cloud.change(name, |instance| {
                instance.node.monitor_conditions.push(MonitorCondition {
                    kind: "BadGpu".into(),
                    message,
                    since: "1".into(),
                })
            });
        }
        harness.pass(minutes(5)).await;
        assert_eq!(
            (
                card_of(harness, &names[0]),
                condemned(harness),
                terminated(harness)
            ),
            (Status::Condemned, 1, 1)
        );
        assert!(is_gated(harness, &names[1]) && is_gated(harness, &names[2]));

        harness.order(Verb::Admit, &names[1]);
        harness.cloud.change(&names[2], |instance| {
            instance.node.monitor_conditions.clear()
        });
        harness.pass(minutes(25)).await;
        assert_eq!(admitted(harness), 19);
        harness.cloud.change(&names[1], |instance| {
            instance.node.monitor_conditions[0].since = "2".into()
        });
        harness.pass(seconds(5)).await;
        assert!(is_gated(harness, &names[1]));
    });
}

#[test]
fn without_enforce_a_fault_in_service_is_only_reported() {
    simulate_gate(async |harness| {
        let name = harness.cloud.join(Flaw::None);
        harness
            .cloud
            .change(&name, |instance| instance.node.gate_taint = None);
        harness.cloud.tell(&name, |_| {});
        harness.gate(&Policy {
            enforce: false,
            floor: 0.0,
            ..policy()
        });
        harness.pass(minutes(1)).await;
        log(harness, &name, 5, 79);
        harness.pass(seconds(10)).await;
        assert_eq!(
            (
                record(harness, &name).state.name(),
                harness.cloud.instance(&name).writes
            ),
            (State::WouldKeepBack, 0)
        );
        assert!(harness.tables().events.is_empty());
    });
}

#[test]
fn a_host_whose_servers_keep_failing_is_retested_and_only_cheaply_while_it_is_in_use() {
    simulate_gate(async |harness| {
        let (names, _gate) = serving(harness, 20, &policy()).await;
        give_work(harness, &names[0]);
        names[..2]
            .iter()
            .for_each(|name| harness.order(Verb::Recheck, name));
        harness.pass(minutes(30)).await;
        let counts =
            |name| [Phase::Hardware, Phase::Diagnostics].map(|phase| runs(harness, name, phase));
        assert_eq!(
            (counts(&names[0]), counts(&names[1]), admitted(harness)),
            ([2, 1], [2, 2], 20)
        );
    });
}
