use wattchdog_sim::gate::{DIAGNOSTICS_PASS, TIME_LIMIT, demo};

use super::*;

#[test]
fn a_bad_card_is_tested_once_however_often_it_comes_back() {
    simulate_gate(async |harness| {
        harness.cloud.cloud_state().replaces = true;
        harness.cloud.cloud_state().recycles = 3;
        harness.gate(&Policy {
            can_report: true,
            ..enforcing()
        });
        let bad = sprinkle(harness, 1, Flaw::BadCard).remove(0);
        harness.pass(hours(2)).await;

        let stays = Vec::from_iter(
            harness
                .cloud
                .instances()
                .into_iter()
                .filter(|instance| instance.host.flaw == Flaw::BadCard),
        );
        assert_eq!(
            Vec::from_iter(stays.iter().map(|instance| instance.begun.len())),
            [3, 1, 1, 1]
        );
        assert!(stays.iter().all(
            |instance| instance.reported.is_some() && instance.reported <= instance.terminated
        ));
        assert_eq!(
            (
                admitted(harness),
                condemned(harness),
                card_of(harness, &bad)
            ),
            (3, 1, Status::Condemned)
        );
        assert_has(
            &our_condition(harness, "gpu-4"),
            &format!("Terminated: {} is condemned since", stays[0].host.suspect()),
        );
        rules::check_safety(harness, "");
    });
}

#[test]
fn calls_grow_with_batches_and_not_with_nodes() {
    simulate_gate(async |harness| {
        for _ in 0..10 {
            join(harness, 47, Flaw::None);
            (0..3).for_each(|_| _ = returner(harness));
        }
        harness.gate(&Policy {
            checks: CheckSpec::list(&[Phase::Identity, Phase::Hardware]),
            ..enforcing()
        });
        harness.pass(seconds(30)).await;
        assert_eq!(
            (
                calls(harness, Some(Phase::Identity)),
                calls(harness, Some(Phase::Hardware))
            ),
            (vec![50; 10], vec![47; 10])
        );
        assert!(calls(harness, None).len() <= 10);
        let lookups = harness.tables().lookups;
        assert_eq!(
            (lookups, admitted(harness), terminated(harness)),
            (10, 470, 30)
        );
        harness.pass(hours(1)).await;
        assert!(
            harness
                .cloud
                .instances()
                .iter()
                .all(|instance| instance.admitted.is_none() || instance.writes == 2)
        );
    });
}

#[test]
fn batches_run_in_parallel_up_to_the_limit() {
    simulate_gate(async |harness| {
        join(harness, 50, Flaw::None);
        harness.gate(&Policy {
            batch_size: 10,
            parallel: 3,
            ..enforcing()
        });
        harness.pass(DIAGNOSTICS_PASS + minutes(1)).await;
        assert_eq!(admitted(harness), 30);
        assert_has(&our_condition(harness, "gpu-31"), "Testing");
        harness.pass(DIAGNOSTICS_PASS).await;
        assert_eq!(admitted(harness), 50);
    });
}

#[test]
fn a_lone_node_waits_for_nobody_and_identity_alone_is_enough() {
    simulate_gate(async |harness| {
        harness.gate(&Policy {
            checks: CheckSpec::list(&[Phase::Identity]),
            ..enforcing()
        });
        harness.pass(minutes(1)).await;
        harness.cloud.join(Flaw::None);
        harness.pass(seconds(3)).await;
        assert_eq!(admitted(harness), 1);
    });
}

#[test]
fn a_node_that_hangs_holds_up_no_pass_in_its_batch() {
    for phase in [Phase::Identity, Phase::Hardware] {
        simulate_gate(async |harness| {
            let slow = harness.cloud.join(Flaw::Hangs(phase));
            join(harness, 5, Flaw::None);
            harness.gate(&enforcing());
            harness.pass(DIAGNOSTICS_PASS + seconds(20)).await;
            assert_eq!(
                (admitted(harness), record(harness, &slow).state.name()),
                (5, State::Testing)
            );
            harness.pass(TIME_LIMIT).await;
            assert_eq!(
                (admitted(harness), &*record(harness, &slow).cause_name()),
                (5, "gate.no_answer")
            );
            assert!(harness.records("gate.retest").is_empty());
        });
    }
}

#[test]
fn a_pause_in_the_output_admits_nobody_early_unless_a_straggler_explains_it_and_then_only_once() {
    simulate_gate(async |harness| {
        harness.cloud.cloud_state().pauses = Some(minutes(5));
        harness.gate(&Policy {
            checks: CheckSpec::list(&[Phase::Identity, Phase::Hardware]),
            ..enforcing()
        });
        join(harness, 2, Flaw::None);
        harness.pass(minutes(4)).await;
        assert_eq!(admitted(harness), 0);
        harness.pass(minutes(2)).await;

        let early = harness.cloud.join(Flaw::None);
        harness.cloud.join(Flaw::Hangs(Phase::Hardware));
        harness.pass(TIME_LIMIT + minutes(4)).await;
        assert_has(
            &harness.records("gate.retest")[0].message,
            "it printed more",
        );
        assert!(harness.cloud.instance(&early).node.is_gated());
        harness.pass(hours(3)).await;
        assert_eq!(
            (admitted(harness), harness.records("gate.retest").len()),
            (3, 1)
        );
    });
}

#[test]
fn a_card_that_is_condemned_during_its_test_is_not_admitted() {
    simulate_gate(async |harness| {
        let name = harness.cloud.join(Flaw::None);
        harness.gate(&enforcing());
        harness.pass(minutes(5)).await;
        harness.write_to_ledger(Kind::Condemn, &harness.cloud.instance(&name).host.suspect());
        harness.pass(minutes(15)).await;
        assert_eq!(
            (harness.cloud.instance(&name).admitted, terminated(harness)),
            (None, 1)
        );
    });
}

#[test]
fn a_node_replaced_under_the_same_name_inherits_neither_a_pass_nor_a_failure() {
    for (old, new) in [(Flaw::None, Flaw::BadCard), (Flaw::BadCard, Flaw::None)] {
        for is_watch_stuck in [false, true] {
            simulate_gate(async |harness| {
                let name = harness.cloud.join(old);
                harness.gate(&enforcing());
                harness.pass(minutes(1)).await;
                harness.cloud.cloud_state().is_watch_stuck = is_watch_stuck;
                harness
                    .cloud
                    .change(&name, |instance| instance.is_in_cluster = false);
                harness
                    .cloud
                    .join_on(harness.cloud.new_host(new), Some(&name));
                harness.pass(minutes(20)).await;
                harness.set_api_down(false);
                harness.cloud.join(Flaw::None);
                harness.pass(minutes(30)).await;
                assert_eq!(terminated(harness), usize::from(new == Flaw::BadCard));
                rules::check_safety(harness, "");
                rules::check_progress(harness, "");
            });
        }
    }
}

#[test]
fn nodes_wait_for_a_ledger_that_is_down_and_for_an_api_server() {
    for down_after in [0, 1, 3, 60] {
        simulate_gate(async |harness| {
            harness.gate(&enforcing());
            harness.pass(seconds(1)).await;
            sprinkle(harness, 1, Flaw::BadCard);
            harness.pass(seconds(down_after)).await;
            harness.tables().is_down = true;
            harness.pass(hours(2)).await;
            harness.set_api_down(true);
            harness.tables().is_down = false;
            harness.pass(hours(1)).await;
            assert_eq!((admitted(harness), terminated(harness)), (0, 0));
            harness.set_api_down(false);
            harness.pass(minutes(20)).await;
            assert_eq!(
                (
                    admitted(harness),
                    terminated(harness),
                    runs(harness, "gpu-1", Phase::Diagnostics)
                ),
                (2, 1, 1)
            );
            assert_eq!(
                harness.records("gate.hindered").len(),
                harness.records("gate.unhindered").len()
            );
        });
    }
}

#[test]
fn without_enforce_it_looks_cheaply_and_changes_nothing() {
    simulate_gate(async |harness| {
        let (good, known, pending) = (
            harness.cloud.join(Flaw::None),
            returner(harness),
            harness.cloud.join(Flaw::NeedsReset(true)),
        );
        let plain = harness.cloud.join(Flaw::None);
        [&good, &known, &plain].iter().for_each(|name| {
            harness
                .cloud
                .change(name, |instance| instance.node.gate_taint = None)
        });
        harness
            .cloud
            .change(&plain, |instance| instance.node.has_gpus = false);
        harness.gate(&Policy {
            enforce: false,
            repair: remedies(10),
            ..enforcing()
        });
        harness.pass(hours(3) + minutes(1)).await;
        harness.order(Verb::Admit, &pending);
        harness.pass(minutes(1)).await;

        let kinds = [
            "would_admit",
            "would_terminate",
            "would_keep_back",
            "stranded",
            "declined",
        ];
        let subjects = kinds.map(|kind| {
            Vec::from_iter(
                harness
                    .records(&format!("gate.{kind}"))
                    .into_iter()
                    .flat_map(|record| record.subject),
            )
        });
        assert_eq!(
            subjects,
            [&good, &known, &pending, &pending, &pending].map(|name| vec![name.clone()])
        );
        assert!(
            harness
                .cloud
                .instances()
                .iter()
                .all(|instance| instance.writes == 0
                    && instance.remedies.is_empty()
                    && instance.terminated.is_none())
        );
        let events = harness.tables().events.len();
        assert_eq!(
            (
                events,
                calls(harness, Some(Phase::Diagnostics)).len(),
                runs(harness, &plain, Phase::Identity)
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
        [&without_ledger, &with_ledger, &with_hold]
            .map(|outcome| (outcome.instances, outcome.tests)),
        [(7, 13), (7, 1), (1, 1)]
    );
    assert!(
        without_ledger.billed > with_ledger.billed + minutes(47)
            && with_ledger.billed > with_hold.billed
    );
}
