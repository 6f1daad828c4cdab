//! What agents and other monitors say, before a node's admission and after it.

use wattchdog_control::gate::Alarm;
use wattchdog_sim::gate::Host;

use super::*;

fn policy() -> Policy {
    let mut policy = Policy {
        agent_wait: Some(minutes(10)),
        ..enforcing()
    };
    policy
        .judge
        .verdicts
        .insert(Alarm::rule("BadGpu"), wattchdog_health::Verdict::Condemn);
    policy
}

/// Nodes that have agents and have been admitted.
async fn serving(
    yard: &Yard,
    count: usize,
    policy: &Policy,
) -> (Vec<String>, wattchdog_sim::WatcherHandle) {
    let (names, gate) = (join(yard, count, Flaw::None), yard.gate(policy));
    names.iter().for_each(|name| yard.cloud.tell(name, |_| {}));
    yard.pass(minutes(20)).await;
    assert_eq!(admitted(yard), count);
    (names, gate)
}

fn log(yard: &Yard, name: &str, number: u64, xid: u32) {
    yard.cloud.tell(name, |news| {
        _ = news.log.add(number, &Host::xid(number, xid))
    });
}

#[test]
fn a_new_node_waits_for_its_agent_and_its_driver_and_buys_no_other() {
    simulate_gate(async |yard| {
        let (late, absent) = (returner(yard), yard.cloud.join(Flaw::Silent));
        yard.gate(&policy());
        yard.pass(minutes(2)).await;
        yard.cloud
            .tell(&late, |news| news.identity = "NVIDIA-SMI has failed".into());
        yard.pass(minutes(5)).await;
        assert_has(
            &dossier(yard, &late).reason,
            "waiting for the driver (NVIDIA-SMI has failed)",
        );
        assert!(calls(yard, Some(Phase::Identity)).is_empty());
        assert!(
            yard.cloud
                .instances()
                .iter()
                .all(|own| own.node.held_taint.is_none())
        );

        let identity = yard.cloud.instance(&late).host.identity();
        yard.cloud.tell(&late, |news| news.identity = identity);
        yard.pass(seconds(5)).await;
        assert_eq!(terminated(yard), 1);
        yard.pass(minutes(4)).await;
        assert_has(&notice(yard, &absent), "KeptBack");
    });
}

#[test]
fn an_agent_that_comes_very_late_need_not_wait_out_a_back_off() {
    simulate_gate(async |yard| {
        let name = yard.cloud.join(Flaw::Silent);
        yard.gate(&policy());
        yard.pass(minutes(21)).await;
        let before = runs(yard, &name, Phase::Identity);
        yard.cloud.tell(&name, |_| {});
        yard.pass(seconds(2)).await;
        assert_eq!(runs(yard, &name, Phase::Identity), before + 1);
    });
}

#[test]
fn a_fault_in_service_taints_and_is_recorded_and_an_applications_xid_does_not() {
    simulate_gate(async |yard| {
        let (names, _gate) = serving(yard, 5, &policy()).await;
        give_work(yard, &names[0]);
        [(0, 79), (1, 13), (2, 74)]
            .into_iter()
            .for_each(|(at, xid)| log(yard, &names[at], 5, xid));
        yard.pass(seconds(1)).await;
        assert_has(&notice(yard, &names[0]), "fell off the bus");
        let suspect = yard.cloud.instance(&names[0]).host.suspect();
        assert!(
            yard.tables()
                .events
                .iter()
                .any(|(_, event)| event.strike && event.key().as_ref() == Some(&suspect))
        );
        yard.pass(hours(2)).await;
        assert_eq!(
            (admitted(yard), terminated(yard), condemned(yard)),
            (4, 0, 0)
        );
        assert_eq!(
            (
                dossier(yard, &names[0]).cause,
                yard.records("gate.recalled").len()
            ),
            ("xid.79".into(), 1)
        );

        // The reboot takes its work and its log with it.
        yard.cloud.change(&names[0], |own| own.pods.clear());
        yard.cloud.tell(&names[0], |news| {
            (news.boot, news.log) = ("second".into(), Default::default())
        });
        yard.pass(minutes(16)).await;
        assert_eq!(
            (admitted(yard), runs(yard, &names[0], Phase::Diagnostics)),
            (5, 2)
        );
    });
}

#[test]
fn an_xid_that_a_remedy_or_an_operator_has_dealt_with_counts_no_more_and_a_new_one_does() {
    for can_remedy in [true, false] {
        simulate_gate(async |yard| {
            let (names, _gate) = serving(
                yard,
                5,
                &Policy {
                    can_remedy,
                    ..policy()
                },
            )
            .await;
            log(yard, &names[0], 5, 119);
            yard.pass(minutes(30)).await;
            assert_eq!(is_gated(yard, &names[0]), !can_remedy);
            yard.order(Verb::Retest, &names[0]);
            yard.pass(minutes(30)).await;
            log(yard, &names[0], 6, 13);
            yard.pass(seconds(5)).await;
            assert!(!is_gated(yard, &names[0]));
            log(yard, &names[0], 9, 119);
            yard.pass(seconds(5)).await;
            assert!(is_gated(yard, &names[0]));
        });
    }
}

#[test]
fn an_xid_or_a_reboot_in_mid_test_is_not_admitted() {
    simulate_gate(async |yard| {
        let names = join(yard, 2, Flaw::None);
        names.iter().for_each(|name| yard.cloud.tell(name, |_| {}));
        yard.gate(&policy());
        yard.pass(minutes(5)).await;
        log(yard, &names[0], 5, 48);
        yard.cloud
            .tell(&names[1], |news| news.boot = "second".into());
        yard.pass(minutes(15)).await;
        assert!(
            yard.cloud
                .instances()
                .iter()
                .all(|own| own.admitted.is_none())
        );
        assert_eq!(
            (
                dossier(yard, &names[0]).cause,
                runs(yard, &names[1], Phase::Diagnostics)
            ),
            ("xid.48".into(), 2)
        );
    });
}

#[test]
fn a_busy_node_is_checked_cheaply_after_a_reboot_and_fully_after_a_change_of_cards() {
    simulate_gate(async |yard| {
        let (names, _gate) = serving(yard, 20, &policy()).await;
        names.iter().for_each(|name| give_work(yard, name));
        let [other, unnoticed] = [(); 2].map(|()| yard.cloud.new_host(Flaw::None));
        yard.cloud.change(&names[1], |own| own.host = other);
        yard.cloud.change(&names[2], |own| own.host = unnoticed);
        yard.cloud
            .tell(&names[1], |news| news.identity = other.identity());
        [0, 2].iter().for_each(|at| {
            yard.cloud
                .tell(&names[*at], |news| news.boot = "second".into())
        });
        yard.pass(minutes(30)).await;
        assert_eq!(
            notice(yard, &names[0]),
            "Passed: it passed identity, hardware, with 8 known GPUs"
        );
        assert_eq!(runs(yard, &names[0], Phase::Hardware), 2);
        assert!(
            names[1..3]
                .iter()
                .all(|name| dossier(yard, name).cause == "gate.in_use")
        );
        assert_eq!(calls(yard, Some(Phase::Diagnostics)), [20]);
    });
}

#[test]
fn recalls_stop_at_the_floor_and_go_on_as_nodes_come_back() {
    simulate_gate(async |yard| {
        let (names, gate) = serving(yard, 10, &policy()).await;
        // Newcomers are no capacity yet.
        join(yard, 30, Flaw::Silent);
        names.iter().for_each(|name| log(yard, name, 5, 119));
        yard.pass(minutes(5)).await;
        assert_eq!((admitted(yard), yard.records("gate.refused").len()), (8, 8));
        assert_has(
            &notice(yard, &names[9]),
            "not tainted: too few nodes would be left",
        );
        gate.kill();
        yard.gate(&policy());
        yard.pass(minutes(1)).await;
        assert_eq!(admitted(yard), 8);
        yard.order(Verb::Admit, &names[0]);
        yard.pass(minutes(1)).await;
        assert_eq!(
            (
                admitted(yard),
                is_gated(yard, &names[0]),
                is_gated(yard, &names[2])
            ),
            (8, false, true)
        );
    });
}

#[test]
fn a_small_fleet_spares_one_node_but_not_its_last() {
    for (count, left) in [(1, 1), (2, 1), (4, 3)] {
        simulate_gate(async |yard| {
            serving(yard, count, &policy())
                .await
                .0
                .iter()
                .for_each(|name| log(yard, name, 5, 119));
            yard.pass(minutes(5)).await;
            assert_eq!(admitted(yard), left);
        });
    }
}

#[test]
fn a_tripped_breaker_recalls_only_for_a_fault() {
    simulate_gate(async |yard| {
        let (names, _gate) = serving(yard, 3, &policy()).await;
        join(yard, 5, Flaw::BadCard)
            .iter()
            .for_each(|name| yard.cloud.tell(name, |_| {}));
        yard.pass(minutes(20)).await;
        yard.cloud
            .tell(&names[0], |news| news.boot = "second".into());
        yard.pass(minutes(1)).await;
        assert_has(
            &notice(yard, &names[0]),
            "not tainted: the breaker has tripped",
        );
        log(yard, &names[1], 5, 79);
        yard.pass(minutes(1)).await;
        assert!(is_gated(yard, &names[1]));
    });
}

#[test]
fn faults_at_work_do_not_trip_the_breaker() {
    simulate_gate(async |yard| {
        let names = join(yard, 25, Flaw::None);
        names
            .iter()
            .for_each(|name| yard.cloud.change(name, |own| own.node.gate_taint = None));
        names.iter().for_each(|name| yard.cloud.tell(name, |_| {}));
        yard.gate(&policy());
        for (name, xid) in names.iter().zip([79, 119, 95, 79]) {
            yard.pass(minutes(5)).await;
            log(yard, name, 5, xid);
        }
        yard.pass(hours(2)).await;
        assert_eq!(
            (admitted(yard), yard.records("gate.tripped").len()),
            (21, 0)
        );
    });
}

#[test]
fn a_node_that_comes_back_with_fewer_cards_waits_for_an_operator() {
    simulate_gate(async |yard| {
        let name = &serving(yard, 5, &policy()).await.0[0];
        yard.cloud
            .change(name, |own| (own.host.cards, own.node.gpus) = (7, Some(7)));
        let identity = yard.cloud.instance(name).host.identity();
        yard.cloud.tell(name, |news| {
            (news.boot, news.identity) = ("second".into(), identity)
        });
        yard.pass(hours(3)).await;
        assert!(is_gated(yard, name) && runs(yard, name, Phase::Identity) > 2);
        yard.order(Verb::Admit, name);
        yard.pass(minutes(1)).await;
        yard.cloud.tell(name, |news| news.boot = "third".into());
        yard.pass(hours(1)).await;
        assert_has(&notice(yard, name), "with 7 known GPUs");
    });
}

#[test]
fn a_node_that_loses_every_card_is_recalled_and_one_whose_driver_is_being_replaced_is_not() {
    simulate_gate(async |yard| {
        let (names, _gate) = serving(yard, 20, &policy()).await;
        yard.cloud.tell(&names[0], |news| {
            news.identity = "No devices were found\n".into()
        });
        let unloaded =
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n";
        yard.cloud
            .tell(&names[1], |news| news.identity = unloaded.into());
        yard.pass(minutes(1)).await;
        assert_eq!(
            (is_gated(yard, &names[0]), is_gated(yard, &names[1])),
            (true, false)
        );
    });
}

#[test]
fn nodes_that_take_no_work_are_no_capacity() {
    simulate_gate(async |yard| {
        let (names, _gate) = serving(yard, 5, &policy()).await;
        names[1..]
            .iter()
            .for_each(|name| yard.cloud.change(name, |own| own.node.is_ready = false));
        names[..2].iter().for_each(|name| log(yard, name, 5, 119));
        yard.pass(minutes(1)).await;
        assert_eq!(
            (is_gated(yard, &names[0]), is_gated(yard, &names[1])),
            (false, true)
        );
    });
}

#[test]
fn a_busy_node_that_is_recalled_for_a_fault_is_not_let_off_its_tests() {
    simulate_gate(async |yard| {
        let name = &serving(yard, 5, &policy()).await.0[0];
        give_work(yard, name);
        let alarm = Alarm {
            kind: "BadGpu".into(),
            message: "a GPU is bad".into(),
            since: "1".into(),
        };
        yard.cloud.change(name, |own| own.node.alarms.push(alarm));
        yard.pass(Duration::from_millis(500)).await;
        yard.cloud.change(name, |own| own.node.alarms.clear());
        yard.pass(hours(1)).await;
        assert_eq!(dossier(yard, name).cause, "gate.in_use");
    });
}

#[test]
fn old_errors_of_a_node_that_was_serving_and_the_last_machines_news_taint_nothing() {
    simulate_gate(async |yard| {
        let names = join(yard, 10, Flaw::None);
        names
            .iter()
            .for_each(|name| yard.cloud.change(name, |own| own.node.gate_taint = None));
        yard.cloud.tell(&names[0], |news| {
            news.log = wattchdog_control::news::KernelLog::new(9, [(5, Host::xid(5, 119))])
        });
        yard.cloud.tell(&names[1], |news| {
            (news.uid, news.is_refused) = (Some("other".into()), true)
        });
        yard.cloud
            .change(&names[2], |own| own.node.boot = "later".into());
        yard.cloud
            .tell(&names[2], |news| (news.uid, news.is_refused) = (None, true));
        yard.gate(&policy());
        yard.pass(minutes(5)).await;
        assert!(yard.records("gate.recalled").is_empty());
        log(yard, &names[0], 9, 79);
        yard.pass(seconds(5)).await;
        assert!(is_gated(yard, &names[0]));
    });
}

#[test]
fn a_card_that_is_condemned_in_service_ends_its_node_only_when_the_work_has_gone() {
    simulate_gate(async |yard| {
        let (names, _gate) = serving(yard, 5, &policy()).await;
        give_work(yard, &names[0]);
        yard.rule(
            Kind::Condemn,
            &yard.cloud.instance(&names[0]).host.suspect(),
        );
        yard.cloud.tell(&names[0], |news| news.is_refused = true);
        yard.pass(hours(1)).await;
        assert_eq!((admitted(yard), terminated(yard)), (4, 0));
        yard.cloud.change(&names[0], |own| own.pods.clear());
        yard.pass(minutes(1)).await;
        assert_eq!(terminated(yard), 1);
    });
}

#[test]
fn another_monitors_condition_condemns_only_the_one_card_that_it_names() {
    simulate_gate(async |yard| {
        let (names, _gate) = serving(yard, 20, &policy()).await;
        let hosts = Vec::from_iter(names.iter().map(|name| yard.cloud.instance(name).host));
        let messages = [
            format!("{} is bad", hosts[0].suspect()),
            "a GPU is bad".into(),
            format!("{} or {}", hosts[2].uuid(0), hosts[2].uuid(1)),
        ];
        for (name, message) in names.iter().zip(messages) {
            yard.cloud.change(name, |own| {
                own.node.alarms.push(Alarm {
                    kind: "BadGpu".into(),
                    message,
                    since: "1".into(),
                })
            });
        }
        yard.pass(minutes(5)).await;
        assert_eq!(
            (card_of(yard, &names[0]), condemned(yard), terminated(yard)),
            (Status::Condemned, 1, 1)
        );
        assert!(is_gated(yard, &names[1]) && is_gated(yard, &names[2]));

        yard.order(Verb::Admit, &names[1]);
        yard.cloud.change(&names[2], |own| own.node.alarms.clear());
        yard.pass(minutes(25)).await;
        assert_eq!(admitted(yard), 19);
        yard.cloud
            .change(&names[1], |own| own.node.alarms[0].since = "2".into());
        yard.pass(seconds(5)).await;
        assert!(is_gated(yard, &names[1]));
    });
}

#[test]
fn without_enforce_a_fault_in_service_is_only_reported() {
    simulate_gate(async |yard| {
        let name = yard.cloud.join(Flaw::None);
        yard.cloud.change(&name, |own| own.node.gate_taint = None);
        yard.cloud.tell(&name, |_| {});
        yard.gate(&Policy {
            enforce: false,
            floor: 0.0,
            ..policy()
        });
        yard.pass(minutes(1)).await;
        log(yard, &name, 5, 79);
        yard.pass(seconds(10)).await;
        assert_eq!(
            (
                dossier(yard, &name).state,
                yard.cloud.instance(&name).writes
            ),
            (State::WouldKeepBack, 0)
        );
        assert!(yard.tables().events.is_empty());
    });
}

#[test]
fn a_host_whose_servers_keep_failing_is_retested_and_only_cheaply_while_it_is_in_use() {
    simulate_gate(async |yard| {
        let (names, _gate) = serving(yard, 20, &policy()).await;
        give_work(yard, &names[0]);
        names[..2]
            .iter()
            .for_each(|name| yard.order(Verb::Recheck, name));
        yard.pass(minutes(30)).await;
        let counts =
            |name| [Phase::Hardware, Phase::Diagnostics].map(|phase| runs(yard, name, phase));
        assert_eq!(
            (counts(&names[0]), counts(&names[1]), admitted(yard)),
            ([2, 1], [2, 2], 20)
        );
    });
}
