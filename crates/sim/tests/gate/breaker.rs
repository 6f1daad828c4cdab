use super::*;

fn is_tripped(harness: &Harness) -> bool {
    harness.tables().trip.is_some()
}

#[test]
fn a_broken_test_costs_no_node_and_no_card_however_the_wave_is_cut() {
    for (nodes, batch_size, parallel) in [
        (3, 50, 20),
        (12, 1, 20),
        (10, 2, 20),
        (130, 50, 1),
        (130, 50, 20),
    ] {
        simulate_gate(async |harness| {
            harness.cloud.cloud_state().is_test_broken = true;
            harness.gate(&Policy {
                batch_size,
                parallel,
                ..enforcing()
            });
            for _ in 0..nodes {
                harness.cloud.join(Flaw::None);
                harness.pass(Duration::from_millis(200)).await;
            }
            harness.pass(hours(2)).await;
            assert_eq!(
                (is_tripped(harness), terminated(harness), condemned(harness)),
                (true, 0, 0),
                "{nodes} by {batch_size}"
            );
            assert_eq!(harness.records("gate.tripped").len(), 1);
        });
    }
}

#[test]
fn it_takes_three_and_over_half() {
    for (bad, good, trips) in [
        (2, 0, false),
        (3, 2, true),
        (3, 3, false),
        (10, 10, false),
        (11, 9, true),
    ] {
        simulate_gate(async |harness| {
            join(harness, bad, Flaw::BadCard);
            join(harness, good, Flaw::None);
            (0..5).for_each(|_| _ = returner(harness));
            harness.gate(&Policy {
                batch_size: 1,
                parallel: 50,
                ..enforcing()
            });
            harness.pass(minutes(30)).await;
            assert_eq!(
                (is_tripped(harness), admitted(harness)),
                (trips, good),
                "{bad} and {good}"
            );
            assert_eq!(
                terminated(harness),
                5 + if trips || good == 0 { 0 } else { bad }
            );
        });
    }
}

#[test]
fn a_failure_waits_for_the_rest_of_its_call() {
    simulate_gate(async |harness| {
        sprinkle(harness, 1, Flaw::BadCard);
        harness.cloud.join(Flaw::Hangs(Phase::Diagnostics));
        harness.gate(&enforcing());
        harness.pass(minutes(29)).await;
        assert_eq!((admitted(harness), condemned(harness)), (2, 0));
        harness.pass(minutes(2)).await;
        assert_eq!(terminated(harness), 1);
    });
}

#[test]
fn a_failure_waits_for_neighbours_whose_answers_were_lost_but_not_past_their_deadline() {
    for flaw in [Flaw::FailedRemap, Flaw::None, Flaw::Silent] {
        simulate_gate(async |harness| {
            harness.cloud.join(Flaw::FailedRemap);
            let silent = join(harness, 2, Flaw::Silent);
            harness.cloud.join(Flaw::None);
            harness.gate(&enforcing());
            harness.pass(minutes(15)).await;
            assert_eq!(condemned(harness), 0);
            silent.iter().for_each(|name| {
                harness
                    .cloud
                    .change(name, |instance| instance.host.flaw = flaw)
            });
            harness.pass(minutes(21)).await;
            let is_fine = flaw == Flaw::None;
            assert_eq!(
                (is_tripped(harness), terminated(harness)),
                (!is_fine, usize::from(is_fine)),
                "{flaw:?}"
            );
        });
    }
}

#[test]
fn a_trip_by_a_whole_wave_suspends_the_condemnations_before_it() {
    simulate_gate(async |harness| {
        harness.gate(&enforcing());
        for (good, bad) in [(20, 0), (1, 2), (0, 25)] {
            join(harness, good, Flaw::None);
            join(harness, bad, Flaw::BadCard);
            harness.pass(minutes(20)).await;
        }
        assert_eq!((terminated(harness), condemned(harness)), (2, 0));
        assert_has(&harness.records("gate.tripped")[0].message, "20 of 20");
    });
}

/// Three nodes fail one after another, and a fourth after them. A busy node is the control for each.
async fn trickle(harness: &Harness) -> Vec<String> {
    give_work(harness, &join_untainted(harness, 1, Flaw::None)[0]);
    let mut names = Vec::new();
    for _ in 0..4 {
        let gate = harness.gate(&enforcing());
        names.push(harness.cloud.join(Flaw::FailedRemap));
        harness.pass(minutes(20)).await;
        gate.kill();
    }
    harness.gate(&enforcing());
    names
}

#[test]
fn a_trip_suspends_the_windows_condemnations_and_waits_for_an_operator() {
    simulate_gate(async |harness| {
        let names = trickle(harness).await;
        let cards = || Vec::from_iter(names.iter().map(|name| card_of(harness, name)));
        assert_eq!(
            (terminated(harness), cards()),
            (
                2,
                vec![
                    Status::Suspended,
                    Status::Suspended,
                    Status::Seen,
                    Status::Seen
                ]
            )
        );

        names.iter().for_each(|name| {
            harness
                .cloud
                .change(name, |instance| instance.host.flaw = Flaw::None)
        });
        join(harness, 30, Flaw::None);
        returner(harness);
        harness.pass(hours(24)).await;
        assert_eq!(
            (is_tripped(harness), admitted(harness), terminated(harness)),
            (true, 31, 2)
        );
        assert_has(
            &our_condition(harness, &names[2]),
            "not condemned: the breaker has tripped",
        );

        harness.order(Verb::Reset, "");
        harness.pass(minutes(20)).await;
        assert_eq!(
            (is_tripped(harness), admitted(harness), terminated(harness)),
            (false, 33, 3)
        );
        assert_eq!(cards()[..2], [Status::Pardoned; 2]);
    });
}

#[test]
fn failures_that_are_upheld_go_ahead_untested_but_overturn_no_operator() {
    simulate_gate(async |harness| {
        let names = trickle(harness).await;
        let tests = || {
            Vec::from_iter(
                names
                    .iter()
                    .map(|name| runs(harness, name, Phase::Hardware)),
            )
        };
        let before = tests();
        harness.write_to_ledger(
            Kind::Pardon,
            &harness.cloud.instance(&names[0]).host.suspect(),
        );
        harness.order(Verb::Uphold, "");
        harness.pass(minutes(1)).await;
        assert_eq!(
            (is_tripped(harness), terminated(harness), condemned(harness)),
            (false, 4, 3)
        );
        assert_eq!(
            (card_of(harness, &names[0]), tests()),
            (Status::Pardoned, before)
        );
    });
}

#[test]
fn a_trip_suspends_no_decision_of_an_operator() {
    simulate_gate(async |harness| {
        harness.gate(&enforcing());
        let first = harness.cloud.join(Flaw::BadCard);
        harness.cloud.join(Flaw::None);
        harness.pass(minutes(20)).await;
        harness.write_to_ledger(
            Kind::Condemn,
            &harness.cloud.instance(&first).host.suspect(),
        );
        join(harness, 2, Flaw::BadCard);
        harness.pass(minutes(20)).await;
        assert_eq!(
            (is_tripped(harness), card_of(harness, &first)),
            (true, Status::Condemned)
        );
    });
}

#[test]
fn slow_boots_trip_nothing_and_a_broken_image_replaces_nothing() {
    for mends in [true, false] {
        simulate_gate(async |harness| {
            harness.gate(&Policy {
                replace: true,
                ..enforcing()
            });
            let mut names = Vec::new();
            for _ in 0..8 {
                names.push(harness.cloud.join(Flaw::Silent));
                harness.pass(minutes(1)).await;
            }
            names.iter().filter(|_| mends).for_each(|name| {
                harness
                    .cloud
                    .change(name, |instance| instance.host.flaw = Flaw::None)
            });
            harness.pass(hours(3)).await;
            assert_eq!(
                (is_tripped(harness), terminated(harness), admitted(harness)),
                (!mends, 0, if mends { 8 } else { 0 })
            );
        });
    }
}

/// `WATTCHDOG_SEEDS` sets the number of runs of the smallest wave; larger ones have fewer.
#[test]
fn waves_with_three_percent_truly_bad_rarely_trip_it() {
    for size in [5, 8, 20, 100, 1000] {
        let runs = (seeds(300).end * 5 / size).max(2);
        let trips = (0..runs).filter(|seed| {
            simulate_gate(async |harness| {
                let mut random = fastrand::Rng::with_seed(size << 32 | seed);
                let (batch_size, spread) = (
                    [1, 5, 50][random.usize(..3)],
                    [0, 60_000, 1_200_000][random.usize(..3)],
                );
                let phases = [Phase::Identity, Phase::Diagnostics];
                harness.gate(&Policy {
                    batch_size,
                    parallel: 1000,
                    checks: CheckSpec::list(&phases),
                    ..enforcing()
                });
                for _ in 0..size {
                    let host = harness.cloud.new_host(if random.f64() < 0.03 {
                        Flaw::BadCard
                    } else {
                        Flaw::None
                    });
                    harness
                        .cloud
                        .join_on(wattchdog_sim::gate::Host { cards: 2, ..host }, None);
                    harness
                        .pass(Duration::from_millis(random.u64(..=2 * spread / size)))
                        .await;
                }
                // A lone failure waits for a control, and for its own retest.
                harness.pass(minutes(45)).await;
                assert!(
                    is_tripped(harness) || admitted(harness) + condemned(harness) == size as usize
                );
                is_tripped(harness)
            })
        });
        let trips = trips.count() as u64;
        println!("{size} nodes: {trips} trips in {runs} runs");
        assert!(
            100 * trips < runs,
            "{size} nodes: {trips} trips in {runs} runs"
        );
    }
}

#[test]
fn upheld_failures_that_name_no_card_do_not_trip_it_again() {
    simulate_gate(async |harness| {
        join(harness, 3, Flaw::Setting);
        harness.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        harness.pass(hours(1)).await;
        harness.order(Verb::Uphold, "");
        harness.pass(hours(1)).await;
        assert_eq!(
            (harness.records("gate.tripped").len(), terminated(harness)),
            (1, 3)
        );
    });
}

#[test]
fn a_card_that_was_let_in_while_suspended_is_retainted_when_that_is_upheld() {
    simulate_gate(async |harness| {
        let bad = harness.cloud.new_host(Flaw::BadCard);
        harness.cloud.join_on(bad, None);
        harness.cloud.join(Flaw::None);
        harness.gate(&enforcing());
        harness.pass(minutes(20)).await;
        join(harness, 2, Flaw::Setting);
        harness.pass(minutes(20)).await;
        let back = harness.cloud.join_on(
            wattchdog_sim::gate::Host {
                flaw: Flaw::None,
                ..bad
            },
            None,
        );
        harness.pass(minutes(20)).await;
        assert_eq!(admitted(harness), 2);
        harness.order(Verb::Uphold, "");
        harness.pass(minutes(1)).await;
        assert_has(
            &harness.records("gate.obeyed")[0].message,
            &format!("Condemned again: {}", bad.suspect()),
        );
        assert!(harness.cloud.instance(&back).terminated.is_some());
    });
}
