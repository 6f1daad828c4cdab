//! Calls that did not do what their callers think: commits whose replies were lost, and restores that never started.

use wattchdog_control::gate::State as NodeState;
use wattchdog_health::ledger::Kind;
use wattchdog_runtime::store::Page;
use wattchdog_sim::campaign::seeds;
use wattchdog_sim::gate::{Flaw, enforcing, simulate_gate};

use super::*;

#[test]
fn a_watchers_retried_commits_double_no_record() {
    for seed in seeds(4) {
        after_a_good_hour(
            ServerConfig::default(),
            Policy::default(),
            async |fleet, server| {
                let faults = fleet.store.faults();
                faults.start(seed, 0.2);
                fleet.pass(hours(12)).await;
                faults.clear();
                fleet.pass(minutes(5)).await;
                assert!(faults.injected_counts()["reply lost"] > 10);
                let journal = fleet
                    .store
                    .journal(
                        "a",
                        Page {
                            after: 0,
                            limit: 100_000,
                            routine: true,
                        },
                    )
                    .await
                    .unwrap();
                let passes = journal
                    .iter()
                    .filter(|(_, record)| record.kind == "probe.healthy")
                    .count();
                assert_eq!(
                    (journal.len(), passes),
                    (fleet.announced().len(), server.probes().len())
                );
            },
        );
    }
}

#[test]
fn a_backlog_that_overflows_after_a_lost_reply_keeps_its_last_records() {
    after_a_good_hour(
        ServerConfig::default(),
        Policy::default(),
        async |fleet, _| {
            fleet.store.die_in_next_commit();
            fleet.pass(hours(12) + minutes(5)).await;
            let announced = fleet.announced();
            fleet.store.set_down(false);
            fleet.pass(minutes(2)).await;
            let journal = fleet
                .store
                .journal(
                    "a",
                    Page {
                        after: 0,
                        limit: 1000,
                        routine: true,
                    },
                )
                .await
                .unwrap();
            let count = |record| journal.iter().filter(|(_, saved)| saved == record).count();
            assert_eq!(
                Vec::from_iter(announced.iter().rev().take(32).map(count)),
                [1; 32]
            );
        },
    );
}

#[test]
fn a_gates_retried_commits_count_each_returner_once() {
    const RETURNERS: usize = 20;
    for seed in seeds(4) {
        simulate_gate(async |harness| {
            let _gate = harness.gate(&enforcing());
            harness.cloud.faults.start(seed, 0.1);
            for _ in 0..RETURNERS {
                let host = harness.cloud.new_host(Flaw::BadCard);
                harness.write_to_ledger(Kind::Condemn, &host.suspect());
                harness.cloud.join_on(host, None);
                harness.pass(minutes(10)).await;
            }
            harness.cloud.faults.clear();
            harness.pass(hours(2)).await;
            let tables = harness.tables();
            assert!(
                tables
                    .node_records
                    .values()
                    .all(|node| node.state.name() == NodeState::Terminated)
            );
            assert_eq!(
                tables
                    .journal
                    .iter()
                    .filter(|record| record.kind == "gate.returner")
                    .count(),
                RETURNERS
            );
        });
    }
}

/// Each of the next permits expires before its command can start.
fn spoil_permits(store: &wattchdog_sim::MemoryStore, mut pauses: Vec<impl FnOnce() + 'static>) {
    let Some(pause) = pauses.pop() else { return };
    let same_store = store.clone();
    store.after_permit(move || {
        pause();
        spoil_permits(&same_store, pauses);
    });
}

#[test]
fn a_command_that_never_started_is_told_and_tried_again_slowly_and_counts_for_nothing() {
    const FAILED_STARTS: usize = 6;
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            spoil_permits(
                &fleet.store,
                Vec::from_iter((0..FAILED_STARTS).map(|_| fleet.suspender(31 * SECOND))),
            );
            server.set(Condition::Crashed);
            fleet.pass(minutes(20)).await;
            assert!((2..FAILED_STARTS).contains(&said(fleet, "restore.finished")));
            assert_eq!(state(fleet).await, State::Failing);
            let alerts = fleet.showing().await.alerts;
            assert!(
                alerts[0].name == "ServerDown"
                    && alerts[0].summary.contains("could not be started"),
                "{alerts:?}"
            );

            fleet.pass(minutes(40)).await;
            assert_eq!(
                (server.restores().len(), state(fleet).await),
                (1, State::Healthy)
            );
            assert_eq!(
                (
                    said(fleet, "restore.refused"),
                    said(fleet, "restore.finished")
                ),
                (0, FAILED_STARTS + 1)
            );
            let announced = fleet.announced();
            assert!(
                announced
                    .iter()
                    .filter_map(|record| record.fields.get("attempt"))
                    .all(|attempt| attempt == 1)
            );
        },
    );
}

#[test]
fn an_operators_restore_that_never_started_leaves_the_server_as_it_was() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            spoil_permits(&fleet.store, vec![fleet.suspender(31 * SECOND)]);
            fleet.ask_restore("a").await;
            fleet.pass(minutes(1)).await;
            assert_eq!(
                (said(fleet, "restore.finished"), server.restores().len()),
                (1, 0)
            );
            assert_eq!(state(fleet).await, State::Healthy);
        },
    );
}

#[test]
fn a_permit_whose_reply_was_lost_counts_for_nothing() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.set(Condition::Crashed);
            fleet.store.lose_next_permit();
            fleet.pass(minutes(30)).await;
            assert!(refused(fleet, "store_unwritable"));
            let started = Vec::from_iter(
                fleet
                    .announced()
                    .into_iter()
                    .filter(|record| record.kind == "restore.started"),
            );
            assert_eq!(
                (started.len(), &started[0].fields["attempt"]),
                (1, &1.into())
            );
        },
    );
}
