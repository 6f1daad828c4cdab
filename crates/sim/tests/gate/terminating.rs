use wattchdog_control::gate::{Allowance, Pod};
use wattchdog_sim::gate::Instance;

use super::*;

fn pod(owner: &str) -> Pod {
    Pod {
        name: "team/a".into(),
        owner: Some(owner.into()),
        ..Pod::default()
    }
}

#[test]
fn it_looks_again_just_before_it_acts() {
    type Change = fn(&mut Instance);
    let changes: [(Change, &str); 6] = [
        (
            |instance| instance.pods.push(pod("Job")),
            "running the pod team/a",
        ),
        (
            |instance| {
                instance.pods.push(Pod {
                    has_our_label: true,
                    ..pod("ReplicaSet")
                })
            },
            "running the pod",
        ),
        (
            |instance| instance.node.gate_taint = None,
            "taken its taint off",
        ),
        (
            |instance| instance.node.target.provider_id += "0",
            "provider id has changed",
        ),
        (|instance| instance.node.is_deleted = true, "it has gone"),
        (
            |instance| instance.node.target.uid = "another".into(),
            "another node has its name",
        ),
    ];
    for (change, why) in changes {
        simulate_gate(async |harness| {
            let name = returner(harness);
            harness.disarm(None, minutes(2));
            harness.gate(&enforcing());
            harness.pass(minutes(1)).await;
            harness.cloud.cloud_state().is_watch_stuck = true;
            harness.cloud.change(&name, change);
            harness.pass(minutes(1) + seconds(6)).await;
            assert_eq!(terminated(harness), 0);
            assert_has(&harness.records("gate.refused")[1].message, why);
        });
    }
}

#[test]
fn daemons_static_pods_finished_pods_and_our_jobs_are_no_workload() {
    simulate_gate(async |harness| {
        let pods = [
            pod("DaemonSet"),
            Pod {
                is_static: true,
                ..pod("Node")
            },
            Pod {
                is_finished: true,
                ..pod("Job")
            },
            Pod {
                has_our_label: true,
                ..pod("Job")
            },
        ];
        harness
            .cloud
            .change(&returner(harness), |instance| instance.pods.extend(pods));
        harness.gate(&enforcing());
        harness.pass(seconds(5)).await;
        assert_eq!(terminated(harness), 1);
    });
}

#[test]
fn an_instance_that_serves_under_another_name_is_spared() {
    simulate_gate(async |harness| {
        let id = harness
            .cloud
            .instance(&returner(harness))
            .node
            .target
            .provider_id;
        harness
            .cloud
            .change(&harness.cloud.join(Flaw::None), |instance| {
                (instance.node.target.provider_id, instance.node.gate_taint) = (id, None)
            });
        harness.gate(&enforcing());
        harness.pass(minutes(5)).await;
        assert_eq!(terminated(harness), 0);
        assert_has(
            &our_condition(harness, "gpu-1"),
            "gpu-2 has the same provider id",
        );
    });
}

#[test]
fn the_budgets_are_apart_and_outlast_a_restart() {
    simulate_gate(async |harness| {
        sprinkle(harness, 14, Flaw::BadCard);
        (0..55).for_each(|_| _ = returner(harness));
        let gate = harness.gate(&enforcing());
        harness.pass(minutes(20)).await;
        gate.kill();
        harness.gate(&enforcing());
        harness.pass(minutes(39)).await;
        assert_eq!(
            (terminated(harness), condemned(harness)),
            (10 + 50, 14 + 55)
        );
        assert_eq!(harness.records("gate.refused").len(), 4 + 5);
        harness.pass(minutes(17)).await;
        assert_eq!(terminated(harness), 14 + 55);
    });
}

#[test]
fn a_large_fleet_has_a_share_for_its_budget() {
    simulate_gate(async |harness| {
        join(harness, 329, Flaw::None).iter().for_each(|name| {
            harness
                .cloud
                .change(name, |instance| instance.node.gate_taint = None)
        });
        sprinkle(harness, 30, Flaw::BadCard);
        harness.gate(&enforcing());
        harness.pass(minutes(50)).await;
        assert_eq!(terminated(harness), 20);
    });
}

#[test]
fn a_stand_down_stops_terminations_and_not_admissions() {
    for whom in [None, Some("gpu-3")] {
        simulate_gate(async |harness| {
            let bad = sprinkle(harness, 1, Flaw::BadCard).remove(0);
            harness.disarm(whom, hours(1));
            harness.gate(&enforcing());
            harness.pass(minutes(59)).await;
            assert_eq!(
                (
                    admitted(harness),
                    terminated(harness),
                    card_of(harness, &bad)
                ),
                (2, 0, Status::Condemned)
            );
            assert!(harness.cloud.instance(&bad).node.held_taint.is_some());
            harness.pass(minutes(2)).await;
            assert_eq!(terminated(harness), 1);
        });
    }
}

#[test]
fn a_pardon_saves_a_node_that_is_waiting_to_be_terminated() {
    simulate_gate(async |harness| {
        let name = returner(harness);
        harness
            .cloud
            .change(&name, |instance| instance.host.flaw = Flaw::None);
        harness.gate(&Policy {
            can_terminate: false,
            ..enforcing()
        });
        harness.pass(minutes(5)).await;
        assert_has(
            &our_condition(harness, &name),
            "not terminated: terminate_with",
        );
        harness.write_to_ledger(Kind::Pardon, &harness.cloud.instance(&name).host.suspect());
        harness.pass(minutes(16)).await;
        assert_eq!((admitted(harness), terminated(harness)), (1, 0));
    });
}

#[test]
fn one_bad_id_sinks_no_other_and_is_tried_ever_less_often_at_no_cost_in_budget() {
    simulate_gate(async |harness| {
        let names = [(); 4].map(|()| returner(harness));
        harness.cloud.cloud_state().protected.push(names[1].clone());
        harness.gate(&Policy {
            returners: Allowance {
                nodes: 4,
                share: 0.0,
            },
            ..enforcing()
        });
        harness.pass(seconds(10)).await;
        assert_eq!((terminated(harness), calls(harness, None)[0]), (3, 4));
        harness.pass(minutes(30)).await;
        assert!(
            (15..20).contains(&calls(harness, None).len()),
            "{:?}",
            calls(harness, None)
        );
        harness.cloud.cloud_state().protected.clear();
        harness.pass(minutes(6)).await;
        assert_eq!(terminated(harness), 4);
    });
}

#[test]
fn a_hold_ends_with_the_replacement_or_at_its_deadline() {
    for replaces in [true, false] {
        simulate_gate(async |harness| {
            harness.cloud.cloud_state().replaces = replaces;
            let (name, policy) = (
                returner(harness),
                Policy {
                    hold_for_replacement: Some(minutes(20)),
                    ..enforcing()
                },
            );
            let gate = harness.gate(&policy);
            harness.pass(minutes(2)).await;
            gate.kill();
            harness.pass(minutes(3)).await;
            harness.gate(&policy);
            harness.pass(hours(1)).await;
            assert_eq!(
                harness.cloud.instance(&name).terminated.unwrap().as_secs() / 60,
                if replaces { 5 } else { 20 }
            );
        });
    }
}

#[test]
fn a_new_machine_behind_the_old_node_is_not_ended_for_the_old_ones_card() {
    for is_watch_stuck in [false, true] {
        simulate_gate(async |harness| {
            let (name, good) = (returner(harness), harness.cloud.new_host(Flaw::None));
            harness
                .cloud
                .change(&name, |instance| instance.node.boot = "first".into());
            harness.disarm(None, minutes(5));
            harness.gate(&enforcing());
            harness.pass(minutes(1)).await;
            harness.cloud.cloud_state().is_watch_stuck = is_watch_stuck;
            harness.cloud.change(&name, |instance| {
                (instance.host, instance.node.boot) = (good, "second".into())
            });
            harness.pass(minutes(30)).await;
            assert_eq!((terminated(harness), admitted(harness)), (0, 1));
        });
    }
}
