//! What joins the jobs: hosts, alerts, turns and ageing.

use wattchdog_control::RefusalCode;
use wattchdog_control::authority::actions::Obstacle;
use wattchdog_control::authority::{Refusal, Request, RestoreReason};
use wattchdog_control::gate::NodeState;
use wattchdog_control::gate::{self, Flags, NodeRecord, Verb};
use wattchdog_control::orders::StandDown;
use wattchdog_control::sentinel::{Snapshot, State};
use wattchdog_runtime::alerts::Survey;
use wattchdog_runtime::gate::GateStore;
use wattchdog_runtime::journal::{self, Level, Record};
use wattchdog_runtime::store::Page;

use super::behaviour::{convict, publish, snapshot};
use super::gate::{gate_claim, target};
use super::*;

on_both_databases! {
    a_node_that_is_leaving_holds_restores_back_and_three_ask_for_a_recheck,
    a_change_is_kept_for_each_receiver_and_given_to_one_sender_in_order,
    routine_records_age_out_and_one_replica_has_each_turn,
    a_nodes_stand_down_covers_its_servers_and_no_others,
    an_alert_outlasts_a_restart_and_ends_with_its_subject,
    a_rehearsal_is_no_zombie,
}

async fn a_node_that_is_leaving_holds_restores_back_and_three_ask_for_a_recheck(site: Site) {
    let ((gate, leased), store) = (gate_claim(&site, true).await, site.open().await);
    let watcher = store.register("a watcher").await.unwrap();
    let lease = take(
        &watcher,
        &Claim {
            node: Some("n".into()),
            ..claim("a")
        },
    )
    .await
    .lease;
    for is_draining in [true, false] {
        let node = NodeRecord {
            state: NodeState::Admitted,
            flags: Flags {
                is_draining,
                ..Flags::default()
            },
            ..NodeRecord::new(target("n"), at(1))
        };
        let changes = gate::Changes {
            node_records: vec![node],
            ..Default::default()
        };
        gate.commit_gate(&leased.lease, at(1), &changes, Default::default())
            .await
            .unwrap();
        assert_eq!(
            matches!(
                convict(&watcher, &lease, 10).await,
                Err(Refusal::NodeLeaving { .. })
            ),
            is_draining
        );
    }
    for (time, orders) in [(1000, 0), (2000, 1)] {
        convict(&watcher, &lease, time).await.unwrap();
        let asked = gate.gate_orders(&leased.lease).await.unwrap();
        assert_eq!(
            asked
                .iter()
                .filter(|order| order.verb == Verb::Recheck && order.node == "n")
                .count(),
            orders
        );
    }
}

async fn a_change_is_kept_for_each_receiver_and_given_to_one_sender_in_order(site: Site) {
    let (store, hold) = (site.open().await, Duration::from_secs(30));
    let watcher = store.register("a watcher").await.unwrap();
    let lease = take(&watcher, &claim("a")).await.lease;
    let review = async |time| {
        store
            .review_alerts(at(time), &Survey::default())
            .await
            .unwrap()
            .len()
    };
    store.enrol(at(0).wall, &["x"], &[]).await.unwrap();
    publish(&watcher, &lease, snapshot(State::Failing)).await;
    assert_eq!((review(10).await, review(11).await), (1, 0));
    store.enrol(at(12).wall, &["x", "late"], &[]).await.unwrap();
    for (state, changes) in [(State::Starting, 0), (State::Healthy, 1)] {
        publish(
            &watcher,
            &lease,
            Snapshot {
                refusal: None,
                memory: Default::default(),
                ..snapshot(state)
            },
        )
        .await;
        assert_eq!(review(13).await, changes);
    }
    assert_eq!(
        store.undelivered().await.unwrap(),
        [("late".into(), 2), ("x".into(), 2)]
    );

    let next = async |time| {
        store
            .take_notification("x", at(time).wall, hold)
            .await
            .unwrap()
    };
    assert!(next(20).await.is_some() && next(21).await.is_none());
    let again = next(51).await.unwrap();
    assert_eq!(
        (&*again.alert.name, again.resolved, again.attempts),
        ("Zombie", None, 2)
    );
    store.settle_notification(again.id, None).await.unwrap();
    assert_eq!(next(52).await.unwrap().resolved, Some(at(13).wall));
    store.enrol(at(60).wall, &[], &["late"]).await.unwrap();
    assert_eq!(store.undelivered().await.unwrap(), [("x".into(), 1)]);
}

async fn routine_records_age_out_and_one_replica_has_each_turn(site: Site) {
    let store = site.open().await;
    let record = |level, time| Record {
        level,
        ..journal::reloaded("a").about("a", at(time))
    };
    store
        .note(&[
            record(Level::Routine, 1),
            record(Level::Notice, 2),
            record(Level::Routine, 9),
        ])
        .await
        .unwrap();
    assert!(!store.age_out(at(5).wall).await.unwrap());
    let left = store
        .journal(
            "a",
            Page {
                after: 0,
                limit: 9,
                routine: true,
            },
        )
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(left.iter().map(|queued| queued.1.time)),
        [at(2).wall, at(9).wall]
    );
    for (time, is_ours) in [(100, true), (130, false), (161, true)] {
        assert_eq!(
            store
                .take_turn("a", at(time).wall, at(time - 60).wall)
                .await
                .unwrap(),
            is_ours
        );
    }
}

async fn a_nodes_stand_down_covers_its_servers_and_no_others(site: Site) {
    let store = site.open().await;
    let watcher = store.register("a watcher").await.unwrap();
    let here = take(
        &watcher,
        &Claim {
            node: Some("n".into()),
            ..claim("a")
        },
    )
    .await
    .lease;
    let elsewhere = take(&watcher, &claim("b")).await.lease;
    let (subject, length) = (Some("n".into()), Duration::from_secs(60));
    store
        .disarm(&StandDown {
            id: 0,
            subject,
            since: at(0),
            length,
            by: "ops".into(),
            reason: None,
        })
        .await
        .unwrap();
    let orders = watcher.orders(&here).await.unwrap();
    assert_eq!((orders.stand_downs.len(), orders.serial), (1, 1));
    assert!(matches!(
        convict(&watcher, &here, 10).await,
        Err(Refusal::Blocked(Obstacle::StoodDown { .. }))
    ));
    assert!(convict(&watcher, &elsewhere, 10).await.is_ok());
}

async fn firing(store: &SqlStore, time: u64) -> Vec<String> {
    store
        .review_alerts(at(time), &Survey::default())
        .await
        .unwrap();
    store
        .alerts()
        .await
        .unwrap()
        .into_iter()
        .map(|alert| alert.name)
        .collect()
}

async fn an_alert_outlasts_a_restart_and_ends_with_its_subject(site: Site) {
    let store = site.open().await;
    let watcher = store.register("a watcher").await.unwrap();
    let lease = take(&watcher, &claim("a")).await.lease;
    convict(&watcher, &lease, 0).await.unwrap();
    let refusal = Some(RefusalCode::BudgetSpent.with_text("no more this hour"));
    publish(
        &watcher,
        &lease,
        Snapshot {
            refusal,
            ..snapshot(State::Failing)
        },
    )
    .await;
    assert_eq!(firing(&store, 100).await, ["BudgetSpent", "Zombie"]);
    let lease = take(&watcher, &claim("a")).await.lease;
    publish(
        &watcher,
        &lease,
        Snapshot {
            refusal: None,
            ..snapshot(State::Recovering)
        },
    )
    .await;
    assert_eq!(firing(&store, 101).await, ["BudgetSpent", "Zombie"]);
    watcher.release(at(102), &[]).await.unwrap();
    assert!(firing(&store, 103).await.is_empty());
}

async fn a_rehearsal_is_no_zombie(site: Site) {
    let store = site.open().await;
    let watcher = store.register("a watcher").await.unwrap();
    let (lease, reason) = (
        take(&watcher, &claim("a")).await.lease,
        RestoreReason::Operator {
            by: "ops".into(),
            asked: at(5),
        },
    );
    let request = Request {
        reason,
        may_act: true,
        budget: 1,
        time_limit: Duration::from_secs(9),
    };
    watcher
        .authorise(&lease, at(5), &request)
        .await
        .unwrap()
        .permit
        .unwrap();
    assert!(firing(&store, 6).await.is_empty());
    convict(&watcher, &lease, 5000).await.unwrap();
    assert_eq!(firing(&store, 6000).await, ["Zombie"]);
}
