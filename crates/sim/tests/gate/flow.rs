use wattchdog_sim::gate::{DIAGNOSTICS_PASS, TIME_LIMIT, demo};

use super::*;

#[test]
fn a_bad_card_is_tested_once_however_often_it_comes_back() {
    simulate_gate(async |yard| {
        yard.cloud.estate().replaces = true;
        yard.cloud.estate().recycles = 3;
        yard.gate(&Policy {
            can_report: true,
            ..enforcing()
        });
        let bad = sprinkle(yard, 1, Flaw::BadCard).remove(0);
        yard.pass(hours(2)).await;

        let stays = Vec::from_iter(
            yard.cloud
                .instances()
                .into_iter()
                .filter(|own| own.host.flaw == Flaw::BadCard),
        );
        assert_eq!(
            Vec::from_iter(stays.iter().map(|own| own.begun.len())),
            [3, 1, 1, 1]
        );
        assert!(
            stays
                .iter()
                .all(|own| own.reported.is_some() && own.reported <= own.terminated)
        );
        assert_eq!(
            (admitted(yard), condemned(yard), card_of(yard, &bad)),
            (3, 1, Status::Condemned)
        );
        assert_has(
            &notice(yard, "gpu-4"),
            &format!("Terminated: {} is condemned since", stays[0].host.suspect()),
        );
        rules::check_safety(yard, "");
    });
}

#[test]
fn calls_grow_with_batches_and_not_with_nodes() {
    simulate_gate(async |yard| {
        for _ in 0..10 {
            join(yard, 47, Flaw::None);
            (0..3).for_each(|_| _ = returner(yard));
        }
        yard.gate(&Policy {
            phases: vec![Phase::Identity, Phase::Hardware],
            ..enforcing()
        });
        yard.pass(seconds(30)).await;
        assert_eq!(
            (
                calls(yard, Some(Phase::Identity)),
                calls(yard, Some(Phase::Hardware))
            ),
            (vec![50; 10], vec![47; 10])
        );
        assert!(calls(yard, None).len() <= 10);
        let lookups = yard.tables().lookups;
        assert_eq!((lookups, admitted(yard), terminated(yard)), (10, 470, 30));
        yard.pass(hours(1)).await;
        assert!(
            yard.cloud
                .instances()
                .iter()
                .all(|own| own.admitted.is_none() || own.writes == 2)
        );
    });
}

#[test]
fn batches_run_in_parallel_up_to_the_limit() {
    simulate_gate(async |yard| {
        join(yard, 50, Flaw::None);
        yard.gate(&Policy {
            batch_size: 10,
            parallel: 3,
            ..enforcing()
        });
        yard.pass(DIAGNOSTICS_PASS + minutes(1)).await;
        assert_eq!(admitted(yard), 30);
        assert_has(&notice(yard, "gpu-31"), "Testing");
        yard.pass(DIAGNOSTICS_PASS).await;
        assert_eq!(admitted(yard), 50);
    });
}

#[test]
fn a_lone_node_waits_for_nobody_and_identity_alone_is_enough() {
    simulate_gate(async |yard| {
        yard.gate(&Policy {
            phases: vec![Phase::Identity],
            ..enforcing()
        });
        yard.pass(minutes(1)).await;
        yard.cloud.join(Flaw::None);
        yard.pass(seconds(3)).await;
        assert_eq!(admitted(yard), 1);
    });
}

#[test]
fn a_node_that_hangs_holds_up_no_pass_in_its_batch() {
    for phase in [Phase::Identity, Phase::Hardware] {
        simulate_gate(async |yard| {
            let slow = yard.cloud.join(Flaw::Hangs(phase));
            join(yard, 5, Flaw::None);
            yard.gate(&enforcing());
            yard.pass(DIAGNOSTICS_PASS + seconds(20)).await;
            assert_eq!(
                (admitted(yard), dossier(yard, &slow).state),
                (5, State::Testing)
            );
            yard.pass(TIME_LIMIT).await;
            assert_eq!(
                (admitted(yard), &*dossier(yard, &slow).cause),
                (5, "gate.no_answer")
            );
            assert!(yard.records("gate.retest").is_empty());
        });
    }
}

#[test]
fn a_pause_in_the_output_admits_nobody_early_unless_a_straggler_explains_it_and_then_only_once() {
    simulate_gate(async |yard| {
        yard.cloud.estate().pauses = Some(minutes(5));
        yard.gate(&Policy {
            phases: vec![Phase::Identity, Phase::Hardware],
            ..enforcing()
        });
        join(yard, 2, Flaw::None);
        yard.pass(minutes(4)).await;
        assert_eq!(admitted(yard), 0);
        yard.pass(minutes(2)).await;

        let early = yard.cloud.join(Flaw::None);
        yard.cloud.join(Flaw::Hangs(Phase::Hardware));
        yard.pass(TIME_LIMIT + minutes(4)).await;
        assert_has(&yard.records("gate.retest")[0].message, "it printed more");
        assert!(yard.cloud.instance(&early).node.is_gated());
        yard.pass(hours(3)).await;
        assert_eq!((admitted(yard), yard.records("gate.retest").len()), (3, 1));
    });
}

#[test]
fn a_card_that_is_condemned_during_its_test_is_not_admitted() {
    simulate_gate(async |yard| {
        let name = yard.cloud.join(Flaw::None);
        yard.gate(&enforcing());
        yard.pass(minutes(5)).await;
        yard.rule(Kind::Condemn, &yard.cloud.instance(&name).host.suspect());
        yard.pass(minutes(15)).await;
        assert_eq!(
            (yard.cloud.instance(&name).admitted, terminated(yard)),
            (None, 1)
        );
    });
}

#[test]
fn a_node_replaced_under_the_same_name_inherits_neither_a_pass_nor_a_failure() {
    for (old, new) in [(Flaw::None, Flaw::BadCard), (Flaw::BadCard, Flaw::None)] {
        for is_watch_stuck in [false, true] {
            simulate_gate(async |yard| {
                let name = yard.cloud.join(old);
                yard.gate(&enforcing());
                yard.pass(minutes(1)).await;
                yard.cloud.estate().is_watch_stuck = is_watch_stuck;
                yard.cloud.change(&name, |own| own.is_in_cluster = false);
                yard.cloud.join_on(yard.cloud.new_host(new), Some(&name));
                yard.pass(minutes(20)).await;
                yard.set_api_down(false);
                yard.cloud.join(Flaw::None);
                yard.pass(minutes(30)).await;
                assert_eq!(terminated(yard), usize::from(new == Flaw::BadCard));
                rules::check_safety(yard, "");
                rules::check_progress(yard, "");
            });
        }
    }
}

#[test]
fn nodes_wait_for_a_ledger_that_is_down_and_for_an_api_server() {
    for down_after in [0, 1, 3, 60] {
        simulate_gate(async |yard| {
            yard.gate(&enforcing());
            yard.pass(seconds(1)).await;
            sprinkle(yard, 1, Flaw::BadCard);
            yard.pass(seconds(down_after)).await;
            yard.tables().is_down = true;
            yard.pass(hours(2)).await;
            yard.set_api_down(true);
            yard.tables().is_down = false;
            yard.pass(hours(1)).await;
            assert_eq!((admitted(yard), terminated(yard)), (0, 0));
            yard.set_api_down(false);
            yard.pass(minutes(20)).await;
            assert_eq!(
                (
                    admitted(yard),
                    terminated(yard),
                    runs(yard, "gpu-1", Phase::Diagnostics)
                ),
                (2, 1, 1)
            );
            assert_eq!(
                yard.records("gate.hindered").len(),
                yard.records("gate.unhindered").len()
            );
        });
    }
}

#[test]
fn without_enforce_it_looks_cheaply_and_changes_nothing() {
    simulate_gate(async |yard| {
        let (good, known, pending) = (
            yard.cloud.join(Flaw::None),
            returner(yard),
            yard.cloud.join(Flaw::NeedsReset(true)),
        );
        let plain = yard.cloud.join(Flaw::None);
        [&good, &known, &plain]
            .iter()
            .for_each(|name| yard.cloud.change(name, |own| own.node.gate_taint = None));
        yard.cloud.change(&plain, |own| own.node.has_gpus = false);
        yard.gate(&Policy {
            enforce: false,
            can_remedy: true,
            ..enforcing()
        });
        yard.pass(hours(3) + minutes(1)).await;
        yard.order(Verb::Admit, &pending);
        yard.pass(minutes(1)).await;

        let kinds = [
            "would_admit",
            "would_terminate",
            "would_keep_back",
            "stranded",
            "declined",
        ];
        let subjects = kinds.map(|kind| {
            Vec::from_iter(
                yard.records(&format!("gate.{kind}"))
                    .into_iter()
                    .flat_map(|own| own.subject),
            )
        });
        assert_eq!(
            subjects,
            [&good, &known, &pending, &pending, &pending].map(|name| vec![name.clone()])
        );
        assert!(
            yard.cloud
                .instances()
                .iter()
                .all(|own| own.writes == 0 && own.remedies == 0 && own.terminated.is_none())
        );
        let events = yard.tables().events.len();
        assert_eq!(
            (
                events,
                calls(yard, Some(Phase::Diagnostics)).len(),
                runs(yard, &plain, Phase::Identity)
            ),
            (1, 0, 0)
        );
    });
}

#[test]
fn the_demo_pays_for_one_test_with_the_ledger_and_for_each_without() {
    let demo::Story {
        without_ledger,
        with_ledger,
        with_hold,
    } = demo::story();
    assert_eq!(
        [&without_ledger, &with_ledger, &with_hold].map(|own| (own.instances, own.tests)),
        [(7, 13), (7, 1), (1, 1)]
    );
    assert!(
        without_ledger.billed > with_ledger.billed + minutes(47)
            && with_ledger.billed > with_hold.billed
    );
}
