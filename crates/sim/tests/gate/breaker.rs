use super::*;

fn is_tripped(yard: &Yard) -> bool {
    yard.tables().trip.is_some()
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
        simulate_gate(async |yard| {
            yard.cloud.estate().is_test_broken = true;
            yard.gate(&Policy {
                batch_size,
                parallel,
                ..enforcing()
            });
            for _ in 0..nodes {
                yard.cloud.join(Flaw::None);
                yard.pass(Duration::from_millis(200)).await;
            }
            yard.pass(hours(2)).await;
            assert_eq!(
                (is_tripped(yard), terminated(yard), condemned(yard)),
                (true, 0, 0),
                "{nodes} by {batch_size}"
            );
            assert_eq!(yard.records("gate.tripped").len(), 1);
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
        simulate_gate(async |yard| {
            join(yard, bad, Flaw::BadCard);
            join(yard, good, Flaw::None);
            (0..5).for_each(|_| _ = returner(yard));
            yard.gate(&Policy {
                batch_size: 1,
                parallel: 50,
                ..enforcing()
            });
            yard.pass(minutes(30)).await;
            assert_eq!(
                (is_tripped(yard), admitted(yard)),
                (trips, good),
                "{bad} and {good}"
            );
            assert_eq!(
                terminated(yard),
                5 + if trips || good == 0 { 0 } else { bad }
            );
        });
    }
}

#[test]
fn a_failure_waits_for_the_rest_of_its_call() {
    simulate_gate(async |yard| {
        sprinkle(yard, 1, Flaw::BadCard);
        yard.cloud.join(Flaw::Hangs(Phase::Diagnostics));
        yard.gate(&enforcing());
        yard.pass(minutes(29)).await;
        assert_eq!((admitted(yard), condemned(yard)), (2, 0));
        yard.pass(minutes(2)).await;
        assert_eq!(terminated(yard), 1);
    });
}

#[test]
fn a_failure_waits_for_neighbours_whose_answers_were_lost_but_not_past_their_deadline() {
    for flaw in [Flaw::FailedRemap, Flaw::None, Flaw::Silent] {
        simulate_gate(async |yard| {
            yard.cloud.join(Flaw::FailedRemap);
            let silent = join(yard, 2, Flaw::Silent);
            yard.cloud.join(Flaw::None);
            yard.gate(&enforcing());
            yard.pass(minutes(15)).await;
            assert_eq!(condemned(yard), 0);
            silent
                .iter()
                .for_each(|name| yard.cloud.change(name, |own| own.host.flaw = flaw));
            yard.pass(minutes(21)).await;
            let is_fine = flaw == Flaw::None;
            assert_eq!(
                (is_tripped(yard), terminated(yard)),
                (!is_fine, usize::from(is_fine)),
                "{flaw:?}"
            );
        });
    }
}

#[test]
fn a_trip_by_a_whole_wave_suspends_the_condemnations_before_it() {
    simulate_gate(async |yard| {
        yard.gate(&enforcing());
        for (good, bad) in [(20, 0), (1, 2), (0, 25)] {
            join(yard, good, Flaw::None);
            join(yard, bad, Flaw::BadCard);
            yard.pass(minutes(20)).await;
        }
        assert_eq!((terminated(yard), condemned(yard)), (2, 0));
        assert_has(&yard.records("gate.tripped")[0].message, "20 of 20");
    });
}

/// Three nodes fail one after another, and a fourth after them. A busy node is the control for each.
async fn trickle(yard: &Yard) -> Vec<String> {
    give_work(yard, &join_untainted(yard, 1, Flaw::None)[0]);
    let mut names = Vec::new();
    for _ in 0..4 {
        let gate = yard.gate(&enforcing());
        names.push(yard.cloud.join(Flaw::FailedRemap));
        yard.pass(minutes(20)).await;
        gate.kill();
    }
    yard.gate(&enforcing());
    names
}

#[test]
fn a_trip_suspends_the_windows_condemnations_and_waits_for_an_operator() {
    simulate_gate(async |yard| {
        let names = trickle(yard).await;
        let cards = || Vec::from_iter(names.iter().map(|name| card_of(yard, name)));
        assert_eq!(
            (terminated(yard), cards()),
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

        names
            .iter()
            .for_each(|name| yard.cloud.change(name, |own| own.host.flaw = Flaw::None));
        join(yard, 30, Flaw::None);
        returner(yard);
        yard.pass(hours(24)).await;
        assert_eq!(
            (is_tripped(yard), admitted(yard), terminated(yard)),
            (true, 31, 2)
        );
        assert_has(
            &notice(yard, &names[2]),
            "not condemned: the breaker has tripped",
        );

        yard.order(Verb::Reset, "");
        yard.pass(minutes(20)).await;
        assert_eq!(
            (is_tripped(yard), admitted(yard), terminated(yard)),
            (false, 33, 3)
        );
        assert_eq!(cards()[..2], [Status::Pardoned; 2]);
    });
}

#[test]
fn failures_that_are_upheld_go_ahead_untested_but_overturn_no_operator() {
    simulate_gate(async |yard| {
        let names = trickle(yard).await;
        let tests = || Vec::from_iter(names.iter().map(|name| runs(yard, name, Phase::Hardware)));
        let before = tests();
        yard.rule(Kind::Pardon, &yard.cloud.instance(&names[0]).host.suspect());
        yard.order(Verb::Uphold, "");
        yard.pass(minutes(1)).await;
        assert_eq!(
            (is_tripped(yard), terminated(yard), condemned(yard)),
            (false, 4, 3)
        );
        assert_eq!(
            (card_of(yard, &names[0]), tests()),
            (Status::Pardoned, before)
        );
    });
}

#[test]
fn a_trip_suspends_no_ruling_of_an_operator() {
    simulate_gate(async |yard| {
        yard.gate(&enforcing());
        let first = yard.cloud.join(Flaw::BadCard);
        yard.cloud.join(Flaw::None);
        yard.pass(minutes(20)).await;
        yard.rule(Kind::Condemn, &yard.cloud.instance(&first).host.suspect());
        join(yard, 2, Flaw::BadCard);
        yard.pass(minutes(20)).await;
        assert_eq!(
            (is_tripped(yard), card_of(yard, &first)),
            (true, Status::Condemned)
        );
    });
}

#[test]
fn slow_boots_trip_nothing_and_a_broken_image_replaces_nothing() {
    for mends in [true, false] {
        simulate_gate(async |yard| {
            yard.gate(&Policy {
                replace: true,
                ..enforcing()
            });
            let mut names = Vec::new();
            for _ in 0..8 {
                names.push(yard.cloud.join(Flaw::Silent));
                yard.pass(minutes(1)).await;
            }
            names
                .iter()
                .filter(|_| mends)
                .for_each(|name| yard.cloud.change(name, |own| own.host.flaw = Flaw::None));
            yard.pass(hours(3)).await;
            assert_eq!(
                (is_tripped(yard), terminated(yard), admitted(yard)),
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
            simulate_gate(async |yard| {
                let mut random = fastrand::Rng::with_seed(size << 32 | seed);
                let (batch_size, spread) = (
                    [1, 5, 50][random.usize(..3)],
                    [0, 60_000, 1_200_000][random.usize(..3)],
                );
                let phases = vec![Phase::Identity, Phase::Diagnostics];
                yard.gate(&Policy {
                    batch_size,
                    parallel: 1000,
                    phases,
                    ..enforcing()
                });
                for _ in 0..size {
                    let host = yard.cloud.new_host(if random.f64() < 0.03 {
                        Flaw::BadCard
                    } else {
                        Flaw::None
                    });
                    yard.cloud
                        .join_on(wattchdog_sim::gate::Host { cards: 2, ..host }, None);
                    yard.pass(Duration::from_millis(random.u64(..=2 * spread / size)))
                        .await;
                }
                // A lone failure waits for a control, and for its own retest.
                yard.pass(minutes(45)).await;
                assert!(is_tripped(yard) || admitted(yard) + condemned(yard) == size as usize);
                is_tripped(yard)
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
    simulate_gate(async |yard| {
        join(yard, 3, Flaw::Setting);
        yard.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        yard.pass(hours(1)).await;
        yard.order(Verb::Uphold, "");
        yard.pass(hours(1)).await;
        assert_eq!(
            (yard.records("gate.tripped").len(), terminated(yard)),
            (1, 3)
        );
    });
}

#[test]
fn a_card_that_was_let_in_while_suspended_is_recalled_when_that_is_upheld() {
    simulate_gate(async |yard| {
        let bad = yard.cloud.new_host(Flaw::BadCard);
        yard.cloud.join_on(bad, None);
        yard.cloud.join(Flaw::None);
        yard.gate(&enforcing());
        yard.pass(minutes(20)).await;
        join(yard, 2, Flaw::Setting);
        yard.pass(minutes(20)).await;
        let back = yard.cloud.join_on(
            wattchdog_sim::gate::Host {
                flaw: Flaw::None,
                ..bad
            },
            None,
        );
        yard.pass(minutes(20)).await;
        assert_eq!(admitted(yard), 2);
        yard.order(Verb::Uphold, "");
        yard.pass(minutes(1)).await;
        assert_has(
            &yard.records("gate.obeyed")[0].message,
            &format!("Condemned again: {}", bad.suspect()),
        );
        assert!(yard.cloud.instance(&back).terminated.is_some());
    });
}
