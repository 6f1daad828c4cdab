//! No card is condemned, and no node replaced, before the same test has passed on another node.

use super::*;

fn retaints(harness: &Harness) -> usize {
    harness
        .cloud
        .instances()
        .iter()
        .map(|instance| instance.retaints.len())
        .sum()
}

/// Nodes that the gate has admitted.
async fn serving(harness: &Harness, count: usize, policy: &Policy) -> Vec<String> {
    let names = join(harness, count, Flaw::None);
    harness.gate(policy);
    harness.pass(minutes(20)).await;
    names
}

#[test]
fn a_test_that_breaks_while_nodes_come_one_by_one_costs_no_node_and_no_card() {
    for (arrivals, is_cheap) in [(1, false), (2, false), (8, false), (1, true), (8, true)] {
        simulate_gate(async |harness| {
            serving(harness, 20, &enforcing()).await;
            let break_test = |is_broken: bool| {
                let mut cloud_state = harness.cloud.cloud_state();
                cloud_state.is_reading_broken = is_broken && is_cheap;
                cloud_state.is_test_broken = is_broken && !is_cheap;
            };
            break_test(true);
            for _ in 0..arrivals {
                harness.cloud.join(Flaw::None);
                harness.pass(minutes(20)).await;
            }
            assert!(
                admitted(harness) >= if is_cheap { 16 } else { 18 },
                "{}",
                admitted(harness)
            );

            // The first pass after the mending is no evidence against those that failed before it.
            break_test(false);
            harness.cloud.join(Flaw::None);
            harness.pass(hours(1)).await;
            harness.order(Verb::Reset, "");
            harness.pass(hours(2)).await;
            assert_eq!(
                (terminated(harness), condemned(harness), admitted(harness)),
                (0, 0, 21 + arrivals)
            );
        });
    }
}

#[test]
fn a_lone_bad_node_is_replaced_once_an_idle_node_has_passed_its_test() {
    simulate_gate(async |harness| {
        let good = serving(harness, 15, &enforcing()).await;
        good[..14].iter().for_each(|name| give_work(harness, name));
        let bad = harness.cloud.join(Flaw::BadCard);
        harness.pass(minutes(10)).await;
        assert_eq!(
            (record(harness, &bad).state.name(), condemned(harness)),
            (State::Failed, 0)
        );
        assert_has(
            &our_condition(harness, &bad),
            "it waits for the diagnostics phase to pass on an idle or a new node",
        );
        assert!(is_gated(harness, &good[14]) && alert_of(harness, &good[14]).is_none());
        harness.pass(minutes(25)).await;
        assert_eq!(
            (terminated(harness), card_of(harness, &bad)),
            (1, Status::Condemned)
        );
        assert_eq!((admitted(harness), retaints(harness)), (15, 1));
    });
}

#[test]
fn with_no_idle_node_or_none_to_spare_the_next_arrival_is_the_control() {
    for (count, is_busy) in [(5, true), (1, false), (0, false)] {
        simulate_gate(async |harness| {
            let good = serving(harness, count, &enforcing()).await;
            good.iter()
                .filter(|_| is_busy)
                .for_each(|name| give_work(harness, name));
            let bad = harness.cloud.join(Flaw::BadCard);
            harness.pass(hours(5)).await;
            assert_eq!(
                (terminated(harness), condemned(harness), retaints(harness)),
                (0, 0, 0)
            );
            // So that an autoscaler sends that arrival.
            assert!(harness.cloud.instance(&bad).node.held_taint.is_some());
            harness.cloud.join(Flaw::None);
            harness.pass(minutes(25)).await;
            assert_eq!(
                (terminated(harness), runs(harness, &bad, Phase::Diagnostics)),
                (1, 2)
            );
        });
    }
}

#[test]
fn a_busy_node_is_the_control_for_a_cheap_phase_and_is_not_tainted_for_it() {
    simulate_gate(async |harness| {
        give_work(harness, &serving(harness, 1, &enforcing()).await[0]);
        harness.cloud.join(Flaw::FailedRemap);
        harness.pass(seconds(20)).await;
        assert_eq!(
            (terminated(harness), condemned(harness), retaints(harness)),
            (1, 1, 0)
        );
    });
}

#[test]
fn a_pass_that_began_before_the_test_broke_is_no_control() {
    simulate_gate(async |harness| {
        harness.gate(&enforcing());
        give_work(harness, &harness.cloud.join(Flaw::None));
        harness.pass(minutes(1)).await;
        harness.cloud.cloud_state().is_test_broken = true;
        harness.cloud.join(Flaw::None);
        harness.pass(hours(3)).await;
        assert_eq!(
            (admitted(harness), terminated(harness), condemned(harness)),
            (1, 0, 0)
        );
    });
}

#[test]
fn a_fault_that_hides_for_one_test_is_not_admitted() {
    simulate_gate(async |harness| {
        serving(harness, 5, &enforcing()).await;
        let bad = harness.cloud.join(Flaw::BadCard);
        for (run, flaw) in [(1, Flaw::None), (2, Flaw::BadCard)] {
            while runs(harness, &bad, Phase::Diagnostics) < run {
                harness.pass(seconds(10)).await;
            }
            harness
                .cloud
                .change(&bad, |instance| instance.host.flaw = flaw);
        }
        harness.pass(minutes(30)).await;
        assert_eq!(
            (harness.cloud.instance(&bad).admitted, terminated(harness)),
            (None, 1)
        );
    });
}

#[test]
fn an_overdue_node_is_replaced_only_once_its_phase_works_on_another() {
    simulate_gate(async |harness| {
        let silent = harness.cloud.join(Flaw::Silent);
        harness.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        harness.pass(hours(3)).await;
        assert_eq!(
            (terminated(harness), harness.records("gate.refused").len()),
            (0, 1)
        );
        assert_has(
            &our_condition(harness, &silent),
            "not terminated: it waits for the identity phase",
        );
        harness.cloud.join(Flaw::None);
        harness.pass(minutes(1)).await;
        assert_eq!(terminated(harness), 1);
    });
}

#[test]
fn failures_do_not_wait_for_a_neighbour_that_is_only_busy() {
    simulate_gate(async |harness| {
        let busy = harness.cloud.join(Flaw::None);
        harness
            .cloud
            .change(&busy, |instance| instance.node.created = None);
        give_work(harness, &busy);
        join(harness, 2, Flaw::BadCard);
        harness.cloud.join(Flaw::None);
        harness.gate(&enforcing());
        harness.pass(minutes(16)).await;
        assert_eq!(
            (terminated(harness), &*record(harness, &busy).cause_name()),
            (2, "gate.in_use")
        );
    });
}

#[test]
fn a_failure_that_waits_for_silent_neighbours_says_so() {
    simulate_gate(async |harness| {
        let bad = harness.cloud.join(Flaw::FailedRemap);
        join(harness, 3, Flaw::Silent);
        harness.cloud.join(Flaw::None);
        harness.gate(&enforcing());
        harness.pass(minutes(1)).await;
        assert_has(
            &our_condition(harness, &bad),
            "could still trip the breaker",
        );
    });
}

#[test]
fn a_failure_is_kept_when_its_node_leaves_before_its_batch_ends() {
    for has_control in [true, false] {
        simulate_gate(async |harness| {
            let bad = harness.cloud.join(Flaw::BadCard);
            join(harness, has_control.into(), Flaw::None);
            harness.gate(&enforcing());
            harness.pass(minutes(5)).await;
            harness
                .cloud
                .change(&bad, |instance| instance.is_in_cluster = false);
            harness.pass(minutes(15)).await;
            assert_eq!(
                card_of(harness, &bad),
                if has_control {
                    Status::Condemned
                } else {
                    Status::Seen
                }
            );
            let is_failure = |event: &wattchdog_health::ledger::Event| {
                event.verdict == Some(wattchdog_health::Verdict::Condemn)
                    && event.place.as_ref().unwrap().node == bad
            };
            assert!(
                harness
                    .tables()
                    .events
                    .iter()
                    .any(|(_, event)| is_failure(event))
            );
            assert_eq!(terminated(harness), 0);
        });
    }
}

#[test]
fn no_order_admits_a_card_that_has_failed() {
    for first in [None, Some(Verb::Hold), Some(Verb::Retest)] {
        simulate_gate(async |harness| {
            let bad = harness.cloud.join(Flaw::FailedRemap);
            harness.gate(&enforcing());
            harness.pass(minutes(1)).await;
            first
                .into_iter()
                .chain([Verb::Admit])
                .for_each(|verb| harness.order(verb, &bad));
            harness.pass(minutes(1)).await;
            assert_eq!(
                (admitted(harness), harness.records("gate.declined").len()),
                (0, 1)
            );
        });
    }
}

#[test]
fn a_slow_card_that_a_node_was_replaced_for_is_refused_when_it_comes_back() {
    for (flaw, is_remembered) in [
        (Flaw::NarrowLink, true),
        (Flaw::Setting, false),
        (Flaw::NeedsReset(true), false),
    ] {
        simulate_gate(async |harness| {
            harness.cloud.cloud_state().replaces = true;
            harness.cloud.cloud_state().recycles = 1;
            let slow = sprinkle(harness, 1, flaw).remove(0);
            harness.gate(&Policy {
                replace: true,
                ..enforcing()
            });
            harness.disarm(None, hours(2));
            harness.pass(minutes(119)).await;
            assert_eq!(condemned(harness), 0);
            harness.pass(minutes(25)).await;
            assert_eq!(card_of(harness, &slow) == Status::Condemned, is_remembered);
            assert_eq!(
                (terminated(harness), condemned(harness)),
                if is_remembered { (2, 1) } else { (1, 0) }
            );
        });
    }
}

#[test]
fn a_node_of_another_type_is_a_control_only_for_a_node_that_has_no_like() {
    for (count, replaced) in [(1, 1), (2, 0)] {
        simulate_gate(async |harness| {
            join(harness, 5, Flaw::None);
            for name in join(harness, count, Flaw::FailedRemap) {
                harness
                    .cloud
                    .change(&name, |instance| instance.node.instance_type = "new".into());
            }
            harness.gate(&enforcing());
            harness.pass(hours(2)).await;
            assert_eq!(
                (terminated(harness), condemned(harness)),
                (replaced, replaced)
            );
        });
    }
}

#[test]
fn a_node_that_was_let_in_by_hand_is_no_control() {
    for flaw in [Flaw::NeedsReset(false), Flaw::Setting] {
        simulate_gate(async |harness| {
            let first = harness.cloud.join(flaw);
            harness.gate(&Policy {
                replace: true,
                floor: 0.0,
                ..enforcing()
            });
            harness.pass(minutes(10)).await;
            harness.order(Verb::Admit, &first);
            harness.cloud.join(flaw);
            harness.pass(hours(5)).await;
            assert_eq!(
                (admitted(harness), terminated(harness), retaints(harness)),
                (1, 0, 0),
                "{flaw:?}"
            );
        });
    }
}

#[test]
fn the_time_for_which_a_node_was_busy_does_not_make_it_overdue() {
    simulate_gate(async |harness| {
        let name = &serving(
            harness,
            5,
            &Policy {
                replace: true,
                ..enforcing()
            },
        )
        .await[0];
        give_work(harness, name);
        harness.order(Verb::Retest, name);
        harness.pass(hours(2)).await;
        harness.cloud.change(name, |instance| {
            (instance.host.flaw, instance.pods) = (Flaw::Silent, Vec::new())
        });
        harness.pass(minutes(29)).await;
        assert_eq!(terminated(harness), 0);
        harness.pass(minutes(10)).await;
        assert_eq!(terminated(harness), 1);
    });
}

#[test]
fn the_card_of_a_failed_node_that_left_during_a_trip_is_condemned_if_the_failures_are_upheld() {
    for (verb, status) in [
        (Verb::Uphold, Status::Condemned),
        (Verb::Reset, Status::Seen),
    ] {
        simulate_gate(async |harness| {
            let name = &join(harness, 3, Flaw::BadCard)[0];
            harness.gate(&enforcing());
            harness.pass(minutes(10)).await;
            harness
                .cloud
                .change(name, |instance| instance.is_in_cluster = false);
            harness.pass(minutes(1)).await;
            harness.order(verb, "");
            harness.pass(minutes(1)).await;
            assert_eq!(card_of(harness, name), status);
        });
    }
}

#[test]
fn no_node_is_tainted_for_a_control_that_is_on_its_way_or_that_its_log_would_keep_back() {
    for is_one_coming in [true, false] {
        simulate_gate(async |harness| {
            harness.cloud.cloud_state().has_agents = true;
            let good = serving(
                harness,
                5,
                &Policy {
                    agent_wait: Some(minutes(10)),
                    ..enforcing()
                },
            )
            .await;
            harness.cloud.join(Flaw::BadCard);
            harness.pass(minutes(1)).await;
            if is_one_coming {
                harness.cloud.join(Flaw::None);
            } else {
                let line = "3,5,9,-;NVRM: something that nobody has seen before";
                good.iter().for_each(|name| {
                    harness
                        .cloud
                        .tell(name, |agent_report| _ = agent_report.log.add(5, line))
                });
            }
            harness.pass(hours(1)).await;
            assert_eq!(
                (retaints(harness), terminated(harness)),
                (0, is_one_coming.into())
            );
        });
    }
}
