//! No card is condemned, and no node replaced, before the same test has passed on another node.

use super::*;

fn recalls(yard: &Yard) -> usize {
    yard.cloud
        .instances()
        .iter()
        .map(|own| own.recalls.len())
        .sum()
}

/// Nodes that the gate has admitted.
async fn serving(yard: &Yard, count: usize, policy: &Policy) -> Vec<String> {
    let names = join(yard, count, Flaw::None);
    yard.gate(policy);
    yard.pass(minutes(20)).await;
    names
}

#[test]
fn a_test_that_breaks_while_nodes_come_one_by_one_costs_no_node_and_no_card() {
    for (arrivals, is_cheap) in [(1, false), (2, false), (8, false), (1, true), (8, true)] {
        simulate_gate(async |yard| {
            serving(yard, 20, &enforcing()).await;
            let break_test = |is_broken: bool| {
                let mut estate = yard.cloud.estate();
                estate.is_reading_broken = is_broken && is_cheap;
                estate.is_test_broken = is_broken && !is_cheap;
            };
            break_test(true);
            for _ in 0..arrivals {
                yard.cloud.join(Flaw::None);
                yard.pass(minutes(20)).await;
            }
            assert!(
                admitted(yard) >= if is_cheap { 16 } else { 18 },
                "{}",
                admitted(yard)
            );

            // The first pass after the mending is no evidence against those that failed before it.
            break_test(false);
            yard.cloud.join(Flaw::None);
            yard.pass(hours(1)).await;
            yard.order(Verb::Reset, "");
            yard.pass(hours(2)).await;
            assert_eq!(
                (terminated(yard), condemned(yard), admitted(yard)),
                (0, 0, 21 + arrivals)
            );
        });
    }
}

#[test]
fn a_lone_bad_node_is_replaced_once_an_idle_node_has_passed_its_test() {
    simulate_gate(async |yard| {
        let good = serving(yard, 15, &enforcing()).await;
        good[..14].iter().for_each(|name| give_work(yard, name));
        let bad = yard.cloud.join(Flaw::BadCard);
        yard.pass(minutes(10)).await;
        assert_eq!(
            (dossier(yard, &bad).state, condemned(yard)),
            (State::Failed, 0)
        );
        assert_has(
            &notice(yard, &bad),
            "it waits for the diagnostics phase to pass on an idle or a new node",
        );
        assert!(is_gated(yard, &good[14]) && alert_of(yard, &good[14]).is_none());
        yard.pass(minutes(25)).await;
        assert_eq!(
            (terminated(yard), card_of(yard, &bad)),
            (1, Status::Condemned)
        );
        assert_eq!((admitted(yard), recalls(yard)), (15, 1));
    });
}

#[test]
fn with_no_idle_node_or_none_to_spare_the_next_arrival_is_the_control() {
    for (count, is_busy) in [(5, true), (1, false), (0, false)] {
        simulate_gate(async |yard| {
            let good = serving(yard, count, &enforcing()).await;
            good.iter()
                .filter(|_| is_busy)
                .for_each(|name| give_work(yard, name));
            let bad = yard.cloud.join(Flaw::BadCard);
            yard.pass(hours(5)).await;
            assert_eq!(
                (terminated(yard), condemned(yard), recalls(yard)),
                (0, 0, 0)
            );
            // So that an autoscaler sends that arrival.
            assert!(yard.cloud.instance(&bad).node.held_taint.is_some());
            yard.cloud.join(Flaw::None);
            yard.pass(minutes(25)).await;
            assert_eq!(
                (terminated(yard), runs(yard, &bad, Phase::Diagnostics)),
                (1, 2)
            );
        });
    }
}

#[test]
fn a_busy_node_is_the_control_for_a_cheap_phase_and_is_not_tainted_for_it() {
    simulate_gate(async |yard| {
        give_work(yard, &serving(yard, 1, &enforcing()).await[0]);
        yard.cloud.join(Flaw::FailedRemap);
        yard.pass(seconds(20)).await;
        assert_eq!(
            (terminated(yard), condemned(yard), recalls(yard)),
            (1, 1, 0)
        );
    });
}

#[test]
fn a_pass_that_began_before_the_test_broke_is_no_control() {
    simulate_gate(async |yard| {
        yard.gate(&enforcing());
        give_work(yard, &yard.cloud.join(Flaw::None));
        yard.pass(minutes(1)).await;
        yard.cloud.estate().is_test_broken = true;
        yard.cloud.join(Flaw::None);
        yard.pass(hours(3)).await;
        assert_eq!(
            (admitted(yard), terminated(yard), condemned(yard)),
            (1, 0, 0)
        );
    });
}

#[test]
fn a_fault_that_hides_for_one_test_is_not_admitted() {
    simulate_gate(async |yard| {
        serving(yard, 5, &enforcing()).await;
        let bad = yard.cloud.join(Flaw::BadCard);
        for (run, flaw) in [(1, Flaw::None), (2, Flaw::BadCard)] {
            while runs(yard, &bad, Phase::Diagnostics) < run {
                yard.pass(seconds(10)).await;
            }
            yard.cloud.change(&bad, |own| own.host.flaw = flaw);
        }
        yard.pass(minutes(30)).await;
        assert_eq!(
            (yard.cloud.instance(&bad).admitted, terminated(yard)),
            (None, 1)
        );
    });
}

#[test]
fn an_overdue_node_is_replaced_only_once_its_phase_works_on_another() {
    simulate_gate(async |yard| {
        let silent = yard.cloud.join(Flaw::Silent);
        yard.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        yard.pass(hours(3)).await;
        assert_eq!(
            (terminated(yard), yard.records("gate.refused").len()),
            (0, 1)
        );
        assert_has(
            &notice(yard, &silent),
            "not terminated: it waits for the identity phase",
        );
        yard.cloud.join(Flaw::None);
        yard.pass(minutes(1)).await;
        assert_eq!(terminated(yard), 1);
    });
}

#[test]
fn failures_do_not_wait_for_a_neighbour_that_is_only_busy() {
    simulate_gate(async |yard| {
        let busy = yard.cloud.join(Flaw::None);
        yard.cloud.change(&busy, |own| own.node.created = None);
        give_work(yard, &busy);
        join(yard, 2, Flaw::BadCard);
        yard.cloud.join(Flaw::None);
        yard.gate(&enforcing());
        yard.pass(minutes(16)).await;
        assert_eq!(
            (terminated(yard), &*dossier(yard, &busy).cause),
            (2, "gate.in_use")
        );
    });
}

#[test]
fn a_failure_that_waits_for_silent_neighbours_says_so() {
    simulate_gate(async |yard| {
        let bad = yard.cloud.join(Flaw::FailedRemap);
        join(yard, 3, Flaw::Silent);
        yard.cloud.join(Flaw::None);
        yard.gate(&enforcing());
        yard.pass(minutes(1)).await;
        assert_has(&notice(yard, &bad), "could still trip the breaker");
    });
}

#[test]
fn a_failure_is_kept_when_its_node_leaves_before_its_batch_ends() {
    for has_control in [true, false] {
        simulate_gate(async |yard| {
            let bad = yard.cloud.join(Flaw::BadCard);
            join(yard, has_control.into(), Flaw::None);
            yard.gate(&enforcing());
            yard.pass(minutes(5)).await;
            yard.cloud.change(&bad, |own| own.is_in_cluster = false);
            yard.pass(minutes(15)).await;
            assert_eq!(
                card_of(yard, &bad),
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
                yard.tables()
                    .events
                    .iter()
                    .any(|(_, event)| is_failure(event))
            );
            assert_eq!(terminated(yard), 0);
        });
    }
}

#[test]
fn no_order_admits_a_card_that_has_failed() {
    for first in [None, Some(Verb::Hold), Some(Verb::Retest)] {
        simulate_gate(async |yard| {
            let bad = yard.cloud.join(Flaw::FailedRemap);
            yard.gate(&enforcing());
            yard.pass(minutes(1)).await;
            first
                .into_iter()
                .chain([Verb::Admit])
                .for_each(|verb| yard.order(verb, &bad));
            yard.pass(minutes(1)).await;
            assert_eq!(
                (admitted(yard), yard.records("gate.declined").len()),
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
        simulate_gate(async |yard| {
            yard.cloud.estate().replaces = true;
            yard.cloud.estate().recycles = 1;
            let slow = sprinkle(yard, 1, flaw).remove(0);
            yard.gate(&Policy {
                replace: true,
                ..enforcing()
            });
            yard.disarm(None, hours(2));
            yard.pass(minutes(119)).await;
            assert_eq!(condemned(yard), 0);
            yard.pass(minutes(25)).await;
            assert_eq!(card_of(yard, &slow) == Status::Condemned, is_remembered);
            assert_eq!(
                (terminated(yard), condemned(yard)),
                if is_remembered { (2, 1) } else { (1, 0) }
            );
        });
    }
}

#[test]
fn a_node_of_another_type_is_a_control_only_for_a_node_that_has_no_like() {
    for (count, replaced) in [(1, 1), (2, 0)] {
        simulate_gate(async |yard| {
            join(yard, 5, Flaw::None);
            for name in join(yard, count, Flaw::FailedRemap) {
                yard.cloud
                    .change(&name, |own| own.node.instance_type = "new".into());
            }
            yard.gate(&enforcing());
            yard.pass(hours(2)).await;
            assert_eq!((terminated(yard), condemned(yard)), (replaced, replaced));
        });
    }
}

#[test]
fn a_node_that_was_let_in_by_hand_is_no_control() {
    for flaw in [Flaw::NeedsReset(false), Flaw::Setting] {
        simulate_gate(async |yard| {
            let first = yard.cloud.join(flaw);
            yard.gate(&Policy {
                replace: true,
                floor: 0.0,
                ..enforcing()
            });
            yard.pass(minutes(10)).await;
            yard.order(Verb::Admit, &first);
            yard.cloud.join(flaw);
            yard.pass(hours(5)).await;
            assert_eq!(
                (admitted(yard), terminated(yard), recalls(yard)),
                (1, 0, 0),
                "{flaw:?}"
            );
        });
    }
}

#[test]
fn the_time_for_which_a_node_was_busy_does_not_make_it_overdue() {
    simulate_gate(async |yard| {
        let name = &serving(
            yard,
            5,
            &Policy {
                replace: true,
                ..enforcing()
            },
        )
        .await[0];
        give_work(yard, name);
        yard.order(Verb::Retest, name);
        yard.pass(hours(2)).await;
        yard.cloud.change(name, |own| {
            (own.host.flaw, own.pods) = (Flaw::Silent, Vec::new())
        });
        yard.pass(minutes(29)).await;
        assert_eq!(terminated(yard), 0);
        yard.pass(minutes(10)).await;
        assert_eq!(terminated(yard), 1);
    });
}

#[test]
fn the_card_of_a_failed_node_that_left_during_a_trip_is_condemned_if_the_failures_are_upheld() {
    for (verb, status) in [
        (Verb::Uphold, Status::Condemned),
        (Verb::Reset, Status::Seen),
    ] {
        simulate_gate(async |yard| {
            let name = &join(yard, 3, Flaw::BadCard)[0];
            yard.gate(&enforcing());
            yard.pass(minutes(10)).await;
            yard.cloud.change(name, |own| own.is_in_cluster = false);
            yard.pass(minutes(1)).await;
            yard.order(verb, "");
            yard.pass(minutes(1)).await;
            assert_eq!(card_of(yard, name), status);
        });
    }
}

#[test]
fn no_node_is_tainted_for_a_control_that_is_on_its_way_or_that_its_log_would_keep_back() {
    for is_one_coming in [true, false] {
        simulate_gate(async |yard| {
            yard.cloud.estate().has_agents = true;
            let good = serving(
                yard,
                5,
                &Policy {
                    agent_wait: Some(minutes(10)),
                    ..enforcing()
                },
            )
            .await;
            yard.cloud.join(Flaw::BadCard);
            yard.pass(minutes(1)).await;
            if is_one_coming {
                yard.cloud.join(Flaw::None);
            } else {
                let line = "3,5,9,-;NVRM: something that nobody has seen before";
                good.iter()
                    .for_each(|name| yard.cloud.tell(name, |news| _ = news.log.add(5, line)));
            }
            yard.pass(hours(1)).await;
            assert_eq!((recalls(yard), terminated(yard)), (0, is_one_coming.into()));
        });
    }
}
