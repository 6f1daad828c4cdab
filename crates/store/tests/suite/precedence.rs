//! Who gets the write lock first, and what a name in an order reaches.

use tokio::time::sleep;
use wattchdog_control::authority::actions::Obstacle;
use wattchdog_control::authority::gate::{self, Act};
use wattchdog_control::authority::{Refusal, Request, RestoreReason};
use wattchdog_control::gate::Presence;
use wattchdog_control::gate::{Changes, NodeRecord};
use wattchdog_control::orders::{Reach, StandDown};
use wattchdog_health::ladder::RemedyKind;
use wattchdog_runtime::gate::GateStore;
use wattchdog_runtime::store;
use wattchdog_store::OrderFlag;

use super::gate::{gate_claim, target};
use super::*;

on_both_databases! {
    a_disarm_passes_a_restore_and_a_gate_that_have_waited_longer,
    a_node_that_is_being_drained_keeps_no_disarm_waiting,
    a_name_reaches_only_what_is_there,
}

fn stand_down(name: Option<&str>) -> StandDown {
    let length = Duration::from_secs(60);
    StandDown {
        id: 0,
        subject: name.map(String::from),
        since: at(0),
        length,
        by: "ops".into(),
        reason: None,
    }
}

/// Runs `action` and then a `disarm` while someone else holds the write lock.
async fn race<T>(site: &Site, name: &str, action: impl Future<Output = T>) -> T {
    let admin = site.open().await;
    let mut holder = AnyConnection::connect(&site.url).await.unwrap();
    let lock = match site.location {
        Location::Folder(_) => "BEGIN IMMEDIATE",
        Location::Postgres(_) => "BEGIN; SELECT pg_advisory_xact_lock(2003071079, 0)",
    };
    sqlx::raw_sql(lock).execute(&mut holder).await.unwrap();
    let disarm = async {
        sleep(Duration::from_millis(250)).await;
        admin.disarm(&stand_down(Some(name))).await.unwrap();
    };
    let release = async {
        sleep(Duration::from_millis(1500)).await;
        holder.close().await.unwrap();
    };
    tokio::join!(action, disarm, release).0
}

async fn a_disarm_passes_a_restore_and_a_gate_that_have_waited_longer(site: Site) {
    let watcher = site.open().await.register("w").await.unwrap();
    let lease = take(&watcher, &claim("a")).await.lease;
    let reason = RestoreReason::Operator {
        by: "ops".into(),
        asked: at(1),
    };
    let request = Request {
        reason,
        may_act: true,
        budget: 9,
        time_limit: Duration::from_secs(9),
    };
    let answer = race(&site, "a", watcher.authorise(&lease, at(1), &request))
        .await
        .unwrap();
    assert!(matches!(
        answer.permit,
        Err(Refusal::Blocked(Obstacle::StoodDown { .. }))
    ));

    let lease = take(&watcher, &claim("b")).await.lease;
    let permit = watcher
        .authorise(&lease, at(1), &request)
        .await
        .unwrap()
        .permit
        .unwrap();
    let start = async {
        let held = store::Changes {
            process: Some((permit.action(), "1".into())),
            ..Default::default()
        };
        watcher.commit(&lease, at(1), &held).await.unwrap();
        watcher.orders(&lease).await.unwrap().stand_downs.len()
    };
    assert_eq!(race(&site, "b", start).await, 1);

    let (session, leased) = gate_claim(&site, true).await;
    let act = Act::Remedy {
        kind: RemedyKind::Reboot,
        boot: String::new(),
    };
    let request = gate::Request {
        target: target("n"),
        act,
        gpus: vec![],
        inspected: Some(at(1)),
        budget: Some(9),
    };
    let changes = Changes {
        requests: vec![request],
        ..Changes::default()
    };
    let answers = race(
        &site,
        "gate",
        session.commit_gate(&leased.lease, at(1), &changes, Default::default()),
    )
    .await
    .unwrap();
    assert!(
        matches!(
            answers[0].1,
            Err(gate::Refusal::Blocked(Obstacle::StoodDown { .. }))
        ),
        "{answers:?}"
    );
}

#[tokio::test]
async fn neither_step_of_a_restore_is_taken_for_as_long_as_an_order_waits() {
    let site = Site::sqlite().await;
    let watcher = site.open().await.register("w").await.unwrap();
    let lease = take(&watcher, &claim("a")).await.lease;
    let reason = RestoreReason::Operator {
        by: "ops".into(),
        asked: at(1),
    };
    let request = Request {
        reason,
        may_act: true,
        budget: 9,
        time_limit: Duration::from_secs(9),
    };
    let permit = watcher
        .authorise(&lease, at(1), &request)
        .await
        .unwrap()
        .permit
        .unwrap();
    let held = store::Changes {
        process: Some((permit.action(), "1".into())),
        ..Default::default()
    };

    let _flag = OrderFlag::raise(&site.location).await;
    let (asked, started) = tokio::join!(
        watcher.authorise(&lease, at(1), &request),
        watcher.commit(&lease, at(1), &held)
    );
    for error in [asked.unwrap_err(), started.unwrap_err()] {
        assert!(error.to_string().contains("order is waiting"), "{error}");
    }
}

async fn a_node_that_is_being_drained_keeps_no_disarm_waiting(site: Site) {
    let (first, second) = (site.open().await, site.open().await);
    let mut lock = first.lock_drains().await.unwrap();
    second.disarm(&stand_down(None)).await.unwrap();
    assert_eq!(lock.stand_downs().await.unwrap().len(), 1);
    assert_eq!(race(&site, "a", lock.stand_downs()).await.unwrap().len(), 2);

    let mut next = std::pin::pin!(second.lock_drains());
    assert!(
        tokio::time::timeout(Duration::from_millis(300), &mut next)
            .await
            .is_err()
    );
    lock.release().await;
    next.await.unwrap();
}

async fn a_name_reaches_only_what_is_there(site: Site) {
    let store = site.open().await;
    assert_eq!(store.reach(None).await.unwrap(), Reach::Nothing);
    let (session, leased) = gate_claim(&site, true).await;
    let gone = NodeRecord {
        presence: Presence::Gone,
        ..NodeRecord::new(target("gone"), at(0))
    };
    let changes = Changes {
        node_records: vec![NodeRecord::new(target("node"), at(0)), gone],
        ..Changes::default()
    };
    session
        .commit_gate(&leased.lease, at(0), &changes, Default::default())
        .await
        .unwrap();
    take(
        &session,
        &Claim {
            node: Some("host".into()),
            ..claim("server")
        },
    )
    .await;
    take(&session, &claim("dropped")).await;
    session.release(at(1), &["server"]).await.unwrap();

    for name in [
        None,
        Some("gate"),
        Some("node"),
        Some("server"),
        Some("host"),
    ] {
        assert_eq!(store.reach(name).await.unwrap(), Reach::Watched, "{name:?}");
    }
    for name in ["gone", "dropped", "1650000000101"] {
        assert_eq!(
            store.reach(Some(name)).await.unwrap(),
            Reach::Nothing,
            "{name}"
        );
    }
    session.resign(at(2)).await.unwrap();
    assert_eq!(store.reach(Some("server")).await.unwrap(), Reach::Unwatched);
}
