//! From SQLite to PostgreSQL.

use wattchdog_control::authority::actions::Obstacle;
use wattchdog_control::authority::{Refusal, Request, RestoreReason};
use wattchdog_control::gate::NodeState;
use wattchdog_control::gate::{Changes, NodeRecord, Trip};
use wattchdog_control::orders::StandDown;
use wattchdog_health::GpuUuid;
use wattchdog_health::ledger::{Batch, Event, Kind};
use wattchdog_runtime::gate::{GateStore, Mailbox};
use wattchdog_runtime::store::Page;
use wattchdog_store::MoveError;

use super::agents::agent_report;
use super::gate::{gate_claim, target};
use super::*;

async fn restore(watcher: &impl Store) -> Result<i64, Refusal> {
    let reason = RestoreReason::Operator {
        by: "ops".into(),
        asked: at(5),
    };
    let request = Request {
        reason,
        may_act: true,
        budget: 1,
        time_limit: Duration::from_secs(9),
    };
    let lease = take(watcher, &claim("a")).await.lease;
    watcher
        .authorise(&lease, at(5), &request)
        .await
        .unwrap()
        .permit
        .map(|permit| permit.action())
}

/// All that a store can be asked, but for the record of a move.
async fn contents(store: &SqlStore) -> String {
    let mut journal = store
        .journal(
            "a",
            Page {
                after: 0,
                limit: 99,
                routine: true,
            },
        )
        .await
        .unwrap();
    journal.retain(|(_, record)| record.kind != "store.moved");
    let ledger = (
        store.history(None).await,
        store.entries(false).await,
        store.evidence("digest").await,
    );
    let gate = (
        store.gates(None).await,
        store.post("gate", true).agent_report(0).await,
    );
    format!(
        "{:?}",
        (
            store.subjects(None).await,
            store.stand_downs().await,
            journal,
            ledger,
            gate
        )
    )
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/live/run"]
async fn a_store_arrives_whole_and_goes_on_where_it_was() {
    let (old, new) = (Site::sqlite().await, Site::postgres().await);
    let (from, to) = (old.open().await, new.open().await);
    let (session, leased) = gate_claim(&old, true).await;
    restore(&session).await.unwrap();
    let event = |at: u32| Event {
        kind: Kind::Condemn,
        uuid: GpuUuid::parse(&format!("GPU-1b2c3d4e-5f60-7182-93a4-b5c6{at:08x}")),
        reason: "it's ü".into(),
        ..Event::default()
    };
    let changes = Changes {
        node_records: vec![NodeRecord {
            state: NodeState::Held,
            ..NodeRecord::new(target("n"), at(1))
        }],
        breaker: Some(Some(Trip {
            at: at(2).wall,
            reason: "most failed".into(),
        })),
        ledger: Batch {
            events: (0..700).map(event).collect(),
            evidence: [("digest".into(), "raw".into())].into(),
        },
        ..Changes::default()
    };
    session
        .commit_gate(&leased.lease, at(2), &changes, Default::default())
        .await
        .unwrap();
    let length = Duration::from_secs(60);
    from.disarm(&StandDown {
        id: 0,
        subject: Some("b".into()),
        since: at(0),
        length,
        by: "ops".into(),
        reason: None,
    })
    .await
    .unwrap();
    for lines in [&[48][..], &[79]] {
        from.post("gate", true)
            .hear(&[agent_report("n", lines)])
            .await
            .unwrap();
    }

    assert!(
        matches!(from.move_to(&to, at(9), "ops").await, Err(MoveError::InUse(who)) if who == "a gate")
    );
    session.resign(at(8)).await.unwrap();
    let before = contents(&from).await;
    let moved = from.move_to(&to, at(9), "ops").await.unwrap();
    assert_eq!((moved.rows["gpus"], moved.is_repeat), (700, false));
    assert!(contents(&to).await == before && contents(&from).await == before);

    let watcher = to.register("a new one").await.unwrap();
    assert!(matches!(
        restore(&watcher).await,
        Err(Refusal::Blocked(Obstacle::BudgetSpent { .. }))
    ));
    to.post("gate", true)
        .hear(&[agent_report("m", &[])])
        .await
        .unwrap();
    assert_eq!(
        to.post("gate", true).agent_report(2).await.unwrap().len(),
        1
    );
    assert!(from.move_to(&to, at(10), "ops").await.unwrap().is_repeat);
    from.record(&Batch {
        events: vec![event(701)],
        ..Batch::default()
    })
    .await
    .unwrap();
    assert!(matches!(
        from.move_to(&to, at(11), "ops").await,
        Err(MoveError::Occupied(_))
    ));
}
