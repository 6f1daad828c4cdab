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
        (|own| own.pods.push(pod("Job")), "running the pod team/a"),
        (
            |own| {
                own.pods.push(Pod {
                    has_our_label: true,
                    ..pod("ReplicaSet")
                })
            },
            "running the pod",
        ),
        (|own| own.node.gate_taint = None, "taken its taint off"),
        (
            |own| own.node.target.provider_id += "0",
            "provider id has changed",
        ),
        (|own| own.node.is_deleted = true, "it has gone"),
        (
            |own| own.node.target.uid = "another".into(),
            "another node has its name",
        ),
    ];
    for (change, why) in changes {
        simulate_gate(async |yard| {
            let name = returner(yard);
            yard.disarm(None, minutes(2));
            yard.gate(&enforcing());
            yard.pass(minutes(1)).await;
            yard.cloud.estate().is_watch_stuck = true;
            yard.cloud.change(&name, change);
            yard.pass(minutes(1) + seconds(6)).await;
            assert_eq!(terminated(yard), 0);
            assert_has(&yard.records("gate.refused")[1].message, why);
        });
    }
}

#[test]
fn daemons_static_pods_finished_pods_and_our_jobs_are_no_workload() {
    simulate_gate(async |yard| {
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
        yard.cloud
            .change(&returner(yard), |own| own.pods.extend(pods));
        yard.gate(&enforcing());
        yard.pass(seconds(5)).await;
        assert_eq!(terminated(yard), 1);
    });
}

#[test]
fn an_instance_that_serves_under_another_name_is_spared() {
    simulate_gate(async |yard| {
        let id = yard.cloud.instance(&returner(yard)).node.target.provider_id;
        yard.cloud.change(&yard.cloud.join(Flaw::None), |own| {
            (own.node.target.provider_id, own.node.gate_taint) = (id, None)
        });
        yard.gate(&enforcing());
        yard.pass(minutes(5)).await;
        assert_eq!(terminated(yard), 0);
        assert_has(&notice(yard, "gpu-1"), "gpu-2 has the same provider id");
    });
}

#[test]
fn the_budgets_are_apart_and_outlast_a_restart() {
    simulate_gate(async |yard| {
        sprinkle(yard, 14, Flaw::BadCard);
        (0..55).for_each(|_| _ = returner(yard));
        let gate = yard.gate(&enforcing());
        yard.pass(minutes(20)).await;
        gate.kill();
        yard.gate(&enforcing());
        yard.pass(minutes(39)).await;
        assert_eq!((terminated(yard), condemned(yard)), (10 + 50, 14 + 55));
        assert_eq!(yard.records("gate.refused").len(), 4 + 5);
        yard.pass(minutes(17)).await;
        assert_eq!(terminated(yard), 14 + 55);
    });
}

#[test]
fn a_large_fleet_has_a_share_for_its_budget() {
    simulate_gate(async |yard| {
        join(yard, 329, Flaw::None)
            .iter()
            .for_each(|name| yard.cloud.change(name, |own| own.node.gate_taint = None));
        sprinkle(yard, 30, Flaw::BadCard);
        yard.gate(&enforcing());
        yard.pass(minutes(50)).await;
        assert_eq!(terminated(yard), 20);
    });
}

#[test]
fn a_stand_down_stops_terminations_and_not_admissions() {
    for whom in [None, Some("gpu-3")] {
        simulate_gate(async |yard| {
            let bad = sprinkle(yard, 1, Flaw::BadCard).remove(0);
            yard.disarm(whom, hours(1));
            yard.gate(&enforcing());
            yard.pass(minutes(59)).await;
            assert_eq!(
                (admitted(yard), terminated(yard), card_of(yard, &bad)),
                (2, 0, Status::Condemned)
            );
            assert!(yard.cloud.instance(&bad).node.held_taint.is_some());
            yard.pass(minutes(2)).await;
            assert_eq!(terminated(yard), 1);
        });
    }
}

#[test]
fn a_pardon_saves_a_node_that_is_waiting_to_be_terminated() {
    simulate_gate(async |yard| {
        let name = returner(yard);
        yard.cloud.change(&name, |own| own.host.flaw = Flaw::None);
        yard.gate(&Policy {
            can_terminate: false,
            ..enforcing()
        });
        yard.pass(minutes(5)).await;
        assert_has(&notice(yard, &name), "not terminated: terminate_with");
        yard.rule(Kind::Pardon, &yard.cloud.instance(&name).host.suspect());
        yard.pass(minutes(16)).await;
        assert_eq!((admitted(yard), terminated(yard)), (1, 0));
    });
}

#[test]
fn one_bad_id_sinks_no_other_and_is_tried_ever_less_often_at_no_cost_in_budget() {
    simulate_gate(async |yard| {
        let names = [(); 4].map(|()| returner(yard));
        yard.cloud.estate().protected.push(names[1].clone());
        yard.gate(&Policy {
            returners: Allowance {
                nodes: 4,
                share: 0.0,
            },
            ..enforcing()
        });
        yard.pass(seconds(10)).await;
        assert_eq!((terminated(yard), calls(yard, None)[0]), (3, 4));
        yard.pass(minutes(30)).await;
        assert!(
            (15..20).contains(&calls(yard, None).len()),
            "{:?}",
            calls(yard, None)
        );
        yard.cloud.estate().protected.clear();
        yard.pass(minutes(6)).await;
        assert_eq!(terminated(yard), 4);
    });
}

#[test]
fn a_hold_ends_with_the_replacement_or_at_its_deadline() {
    for replaces in [true, false] {
        simulate_gate(async |yard| {
            yard.cloud.estate().replaces = replaces;
            let (name, policy) = (
                returner(yard),
                Policy {
                    hold_for_replacement: Some(minutes(20)),
                    ..enforcing()
                },
            );
            let gate = yard.gate(&policy);
            yard.pass(minutes(2)).await;
            gate.kill();
            yard.pass(minutes(3)).await;
            yard.gate(&policy);
            yard.pass(hours(1)).await;
            assert_eq!(
                yard.cloud.instance(&name).terminated.unwrap().as_secs() / 60,
                if replaces { 5 } else { 20 }
            );
        });
    }
}

#[test]
fn a_new_machine_behind_the_old_node_is_not_ended_for_the_old_ones_card() {
    for is_watch_stuck in [false, true] {
        simulate_gate(async |yard| {
            let (name, good) = (returner(yard), yard.cloud.new_host(Flaw::None));
            yard.cloud
                .change(&name, |own| own.node.boot = "first".into());
            yard.disarm(None, minutes(5));
            yard.gate(&enforcing());
            yard.pass(minutes(1)).await;
            yard.cloud.estate().is_watch_stuck = is_watch_stuck;
            yard.cloud.change(&name, |own| {
                (own.host, own.node.boot) = (good, "second".into())
            });
            yard.pass(minutes(30)).await;
            assert_eq!((terminated(yard), admitted(yard)), (0, 1));
        });
    }
}
