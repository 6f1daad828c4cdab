//! The ladder: which remedy a fault gets, what confirms it, and when a card is given up.

use wattchdog_health::history::Ending;
use wattchdog_sim::gate::Instance;

use super::*;

const FLAPPING: Ailment = Ailment {
    symptom: Symptom::FlappingLink,
    cure: Cure::Reboot,
};

#[test]
fn each_fault_climbs_no_higher_than_its_cure() {
    for (ailment, steps) in [
        (xid(48, Cure::Reset), &[Reset][..]),
        (xid(48, Cure::Reboot), &[Reset, Reboot]),
        (xid(79, Cure::Reboot), &[Reboot]),
        (FLAPPING, &[Reboot]),
    ] {
        simulate_gate(async |harness| {
            let (names, _) = serving(harness, 5, &repairing()).await;
            let name = &names[0];
            harness.cloud.afflict(name, ailment);
            harness.pass(hours(1)).await;
            assert_eq!(remedies_of(harness, name), steps, "{ailment:?}");
            let node = harness.cloud.instance(name);
            assert!(
                !node.node.is_gated()
                    && !node.are_operands_off
                    && node.answered.contains(&Phase::Diagnostics)
            );
            assert_has(
                &our_condition(harness, name),
                "Next: It is on probation until",
            );
            let outages = Vec::from_iter(harness.tables().outages.values().cloned());
            assert!(
                outages.len() == 1
                    && outages[0].ended_as(Ending::Returned)
                    && !outages[0].is_on_arrival
            );
            assert_eq!(outages[0].remedies, steps);
        });
    }
}

#[test]
fn a_card_that_no_reboot_mends_is_condemned_and_a_link_costs_only_the_machine() {
    let dead_link = Ailment {
        cure: Cure::Replacement,
        ..FLAPPING
    };
    for (ailment, steps, cards) in [
        (xid(48, Cure::Replacement), &[Reset, Reboot][..], 1),
        (dead_link, &[Reboot], 0),
    ] {
        simulate_gate(async |harness| {
            let (names, _) = serving(harness, 10, &repairing()).await;
            harness.cloud.afflict(&names[0], ailment);
            harness.pass(hours(3)).await;
            assert_eq!(remedies_of(harness, &names[0]), steps);
            assert_eq!(
                (terminated(harness), condemned(harness)),
                (1, cards),
                "{:?}",
                record(harness, &names[0])
            );
            assert!(
                harness
                    .tables()
                    .outages
                    .values()
                    .all(|outage| outage.ended_as(Ending::Replaced))
            );
        });
    }
}

#[test]
fn a_card_skips_the_steps_that_did_not_help_under_any_instance_id_until_its_probation_ends() {
    for (pause, second) in [(hours(24), Reboot), (hours(8 * 24), Reset)] {
        simulate_gate(async |harness| {
            let (names, _) = serving(harness, 5, &repairing()).await;
            harness.cloud.afflict(&names[0], xid(48, Cure::Reset));
            harness.pass(hours(1)).await;
            harness
                .cloud
                .change(&names[0], |instance| instance.is_in_cluster = false);
            harness.pass(pause).await;
            let again = join_equipped(harness, harness.cloud.instance(&names[0]).host);
            harness.pass(hours(1)).await;
            harness.cloud.afflict(&again, xid(48, Cure::Reset));
            harness.pass(hours(1)).await;
            assert_eq!(remedies_of(harness, &again), [second]);
            assert!(!is_gated(harness, &again));
        });
    }
}

#[test]
fn a_neighbour_of_a_card_that_was_reset_starts_at_the_reset() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 5, &repairing()).await;
        harness.cloud.afflict(&names[0], xid(48, Cure::Reset));
        harness.pass(hours(1)).await;
        let on_first_card = Host::xid(900, 48).replace("0000:11:00", "0000:10:00");
        harness
            .cloud
            .tell(&names[0], |report| _ = report.log.add(900, &on_first_card));
        harness.pass(hours(1)).await;
        assert_eq!(remedies_of(harness, &names[0]), [Reset, Reset]);
    });
}

#[test]
fn links_that_fail_together_point_at_a_switch_and_nothing_is_rebooted() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 20, &repairing()).await;
        for name in &names[..3] {
            schedule(harness, name, [pod(&format!("a/{name}"))]);
            harness.cloud.afflict(name, FLAPPING);
        }
        harness.pass(hours(2)).await;
        for name in &names[..3] {
            let node = harness.cloud.instance(name);
            assert!(
                node.remedies.is_empty() && node.evicted.is_empty() && node.terminated.is_none()
            );
            assert_has(
                &our_condition(harness, name),
                "points at a switch. Next: Check the switch",
            );
        }

        // The switch is mended. One node is retested, and the others' signs end later.
        harness.cloud.cloud_state().ailments.clear();
        harness.order(Verb::Retest, &names[0]);
        harness.pass(hours(1)).await;
        assert_eq!(admitted(harness), 18);
        names[1..3]
            .iter()
            .for_each(|name| harness.cloud.tell(name, |report| report.signs.clear()));
        harness.pass(hours(1)).await;
        let is_untouched = |node: &Instance| {
            node.remedies.is_empty() && node.evicted.is_empty() && !node.node.is_gated()
        };
        assert!(harness.cloud.instances().iter().all(is_untouched));
    });
}

#[test]
fn a_fault_at_both_ends_of_a_link_condemns_neither_card() {
    simulate_gate(async |harness| {
        let mut policy = Policy {
            replace: false,
            ..repairing()
        };
        policy.ledger.strikes = 9;
        harness.cloud.cloud_state().has_agents = true;
        let names = join(harness, 5, Flaw::None);
        harness.gate(&policy);
        for minute in 1000..1180 {
            harness.pass(minutes(1)).await;
            for (line, bus) in [(2 * minute, "0000:11"), (2 * minute + 1, "0000:12")]
                .into_iter()
                .filter(|_| minute > 1020)
            {
                harness.cloud.tell(&names[0], |report| {
                    _ = report
                        .log
                        .add(line, &Host::xid(line, 155).replace("0000:11", bus))
                });
            }
        }
        assert_eq!(
            (remedies_of(harness, &names[0]), condemned(harness)),
            (vec![Reset, Reboot], 0)
        );
        assert_has(
            &our_condition(harness, &names[0]),
            "A reboot has not helped",
        );
    });
}

#[test]
fn a_gate_that_only_reports_says_what_it_would_do() {
    simulate_gate(async |harness| {
        let (names, _) = serving(
            harness,
            2,
            &Policy {
                enforce: false,
                ..repairing()
            },
        )
        .await;
        harness.cloud.afflict(&names[0], xid(48, Cure::Reset));
        harness.cloud.afflict(&names[1], xid(79, Cure::Reboot));
        harness.pass(minutes(5)).await;
        assert_has(
            &record(harness, &names[0]).reason,
            "would drain it, and then reset its GPUs",
        );
        assert_has(
            &record(harness, &names[1]).reason,
            "would drain it, and then reboot it",
        );
    });
}

#[test]
fn a_stand_down_holds_the_remedy_back_and_leaves_the_operators_pods_running() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 5, &repairing()).await;
        harness.disarm(Some(&names[0]), hours(1));
        harness.cloud.afflict(&names[0], xid(48, Cure::Reset));
        harness.pass(minutes(50)).await;
        let node = harness.cloud.instance(&names[0]);
        assert!(node.node.is_gated() && node.remedies.is_empty() && !node.are_operands_off);
        harness.pass(minutes(50)).await;
        assert_eq!(
            (
                remedies_of(harness, &names[0]),
                is_gated(harness, &names[0])
            ),
            (vec![Reset], false)
        );
    });
}

#[test]
fn one_gpu_is_tainted_alone_where_the_cluster_can_and_its_node_is_repaired_when_idle() {
    for has_device_taints in [true, false] {
        simulate_gate(async |harness| {
            harness.cloud.cloud_state().has_device_taints = has_device_taints;
            let mut policy = repairing();
            policy.repair.device_taints = true;
            let (names, _) = serving(harness, 5, &policy).await;
            let name = &names[0];
            schedule(harness, name, [pod("a/training")]);
            harness.cloud.afflict(name, xid(48, Cure::Reset));
            harness.pass(hours(1)).await;
            let node = harness.cloud.instance(name);
            assert_eq!(
                node.tainted_gpu,
                has_device_taints.then(|| node.host.suspect())
            );
            assert_eq!(
                node.retaints.is_empty() && node.evicted.is_empty(),
                has_device_taints
            );

            harness.cloud.change(name, |instance| instance.pods.clear());
            harness.pass(hours(1)).await;
            let node = harness.cloud.instance(name);
            assert!(node.tainted_gpu.is_none() && !node.node.is_gated());
            assert_eq!(remedies_of(harness, name), [Reset]);
        });
    }
}

/// Returns how many steps the first process took after the fault.
fn repair_with_crash(ailment: Ailment, step: u64) -> u64 {
    simulate_gate(async |harness| {
        let (names, mut gate) = serving(harness, 2, &repairing()).await;
        let (name, before) = (&names[0], gate.steps());
        gate.crash_at(before.saturating_add(step));
        schedule(harness, name, [pod("serving/a"), pod("serving/b")]);
        harness.cloud.afflict(name, ailment);
        for _ in 0..150 {
            if gate.is_dead() {
                gate.kill();
                gate = harness.gate(&repairing());
            }
            harness.pass(seconds(30)).await;
        }
        let node = harness.cloud.instance(name);
        let what = format!(
            "{ailment:?} with a crash at step {step}: {:?}",
            record(harness, name)
        );
        assert!(
            !node.node.is_gated()
                && !node.are_operands_off
                && node.answered.contains(&Phase::Diagnostics),
            "{what}"
        );
        assert!(
            node.remedies.iter().all(|remedy| remedy.pods == 0) && condemned(harness) == 0,
            "{what}"
        );
        assert!(harness.cloud.cloud_state().ailments.is_empty(), "{what}");
        gate.steps().saturating_sub(before)
    })
}

#[test]
fn a_crash_at_any_step_of_a_repair_only_delays_it() {
    for ailment in [xid(48, Cure::Reset), xid(79, Cure::Reboot)] {
        let steps = repair_with_crash(ailment, u64::MAX);
        assert!(steps > 100, "{steps}");
        (0..steps).for_each(|step| _ = repair_with_crash(ailment, step));
    }
}

#[test]
fn a_second_faulty_gpu_or_a_lost_one_takes_the_whole_node_out() {
    simulate_gate(async |harness| {
        harness.cloud.cloud_state().has_device_taints = true;
        let mut policy = repairing();
        policy.repair.device_taints = true;
        let (names, _) = serving(harness, 5, &policy).await;
        schedule(harness, &names[0], [pod("a/training")]);
        harness.cloud.show(&names[0], Symptom::Xid(48));
        harness.pass(minutes(10)).await;
        let on_first_card = Host::xid(900, 48).replace("0000:11:00", "0000:10:00");
        harness
            .cloud
            .tell(&names[0], |report| _ = report.log.add(900, &on_first_card));
        schedule(harness, &names[1], [pod("a/other")]);
        harness.cloud.show(&names[1], Symptom::Xid(79));
        harness.pass(minutes(10)).await;
        assert!(
            names[..2]
                .iter()
                .all(|name| harness.cloud.instance(name).evicted.len() == 1)
        );
    });
}

#[test]
fn with_no_strikes_a_card_that_no_reboot_mends_is_not_condemned() {
    simulate_gate(async |harness| {
        let mut policy = repairing();
        policy.ledger.strikes = 0;
        let (names, _) = serving(harness, 10, &policy).await;
        harness.cloud.afflict(&names[0], xid(48, Cure::Replacement));
        harness.pass(hours(3)).await;
        assert_eq!(
            (remedies_of(harness, &names[0]), condemned(harness)),
            (vec![Reset, Reboot], 0)
        );
    });
}

#[test]
fn a_link_that_fails_first_waits_to_see_whether_others_follow() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 20, &repairing()).await;
        for name in &names[..3] {
            harness.cloud.afflict(name, FLAPPING);
            harness.pass(seconds(12)).await;
        }
        harness.pass(hours(1)).await;
        assert!(
            names
                .iter()
                .all(|name| remedies_of(harness, name).is_empty())
        );
    });
}
