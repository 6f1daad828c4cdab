//! The alerts for nodes, and nodes of one name in two clusters.

use wattchdog_control::RefusalCode;
use wattchdog_control::authority::Refusal;
use wattchdog_control::gate::{Cause, Changes, Flags, Gpu, NodeRecord, Problem, TerminationReason};
use wattchdog_control::gate::{NodeState, Presence};
use wattchdog_health::{GpuUuid, Verdict};
use wattchdog_runtime::alerts::Survey;
use wattchdog_runtime::gate::{GateClaim, GateLease, GateStore};
use wattchdog_store::Session;

use super::behaviour::convict;
use super::gate::{gate_claim, target};
use super::*;

on_both_databases! {
    a_fault_a_condemnation_and_a_termination_each_name_the_node_the_card_the_cause_and_the_next_step,
    many_faults_share_one_alert_and_resolve_none,
    a_node_with_no_verdict_alerts_after_five_minutes_and_is_counted_at_once,
    a_server_heeds_and_suspects_only_the_node_in_its_own_cluster,
}

const CARD: &str = "GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f901";

fn faulty(name: &str) -> NodeRecord {
    let reason = format!("{CARD}: it fell off the bus");
    let problem = Some(Problem {
        since: at(0),
        cause: Cause::parse("xid.79"),
        reason,
        verdict: Verdict::Lost,
    });
    NodeRecord {
        state: NodeState::KeptBack,
        problem,
        ..NodeRecord::new(target(name), at(0))
    }
}

async fn save(session: &Session, lease: &GateLease, node_records: Vec<NodeRecord>) {
    session
        .commit_gate(
            lease,
            at(0),
            &Changes {
                node_records,
                ..Changes::default()
            },
            Default::default(),
        )
        .await
        .unwrap();
}

/// What a receiver is told at this time: the name, the subject, whether it fires, and the summary.
async fn told(store: &SqlStore, time: u64) -> Vec<(String, String, bool, String)> {
    store.enrol(at(time).wall, &["x"], &[]).await.unwrap();
    store
        .review_alerts(at(time), &Survey::default())
        .await
        .unwrap();
    let mut all = Vec::new();
    while let Some(next) = store
        .take_notification("x", at(time).wall, Duration::from_secs(1))
        .await
        .unwrap()
    {
        store.settle_notification(next.id, None).await.unwrap();
        all.push((
            next.alert.name,
            next.alert.subject,
            next.resolved.is_none(),
            next.alert.summary,
        ));
    }
    all
}

async fn a_fault_a_condemnation_and_a_termination_each_name_the_node_the_card_the_cause_and_the_next_step(
    site: Site,
) {
    let ((session, leased), store) = (gate_claim(&site, true).await, site.open().await);
    let gpus = vec![Gpu {
        uuid: GpuUuid::parse(CARD),
        serial: None,
        fault: Some("lost".into()),
    }];
    let condemned = NodeRecord {
        state: NodeState::Rejected(TerminationReason::Failed),

        gpus,
        ..faulty("gpu-7")
    };

    let terminated = NodeRecord {
        state: NodeState::Terminated(TerminationReason::Failed),
        presence: Presence::Gone,
        ..condemned.clone()
    };
    for (node, name, step) in [
        (faulty("gpu-7"), "GpuFault", "Restart the physical host"),
        (condemned, "GpuCondemned", "ledger claim"),
        (terminated, "NodeTerminated", "ledger claim"),
    ] {
        save(&session, &leased.lease, vec![node]).await;
        let (alert, subject, is_firing, summary) = told(&store, 1).await.pop().unwrap();
        assert_eq!((&*alert, &*subject, is_firing), (name, "gpu-7", true));
        assert!(
            ["gpu-7", CARD, "fell off the bus", step]
                .iter()
                .all(|part| summary.contains(part)),
            "{summary}"
        );
    }
    assert!(told(&store, 3599).await.is_empty() && !told(&store, 3600).await[0].2);
}

async fn many_faults_share_one_alert_and_resolve_none(site: Site) {
    let ((session, leased), store) = (gate_claim(&site, true).await, site.open().await);
    let fail = async |nodes: std::ops::Range<u32>| {
        save(
            &session,
            &leased.lease,
            nodes.map(|number| faulty(&format!("n{number}"))).collect(),
        )
        .await;
    };
    fail(90..92).await;
    assert_eq!(told(&store, 1).await.len(), 2);
    fail(10..50).await;
    let [(_, subject, true, summary)] = &told(&store, 2).await[..] else {
        panic!("not one new alert")
    };
    assert!(
        subject == "gate" && summary.starts_with("40 more nodes") && summary.contains(CARD),
        "{summary}"
    );

    fail(50..51).await;
    assert!(told(&store, 301).await.is_empty());
    let [(_, _, true, summary)] = &told(&store, 302).await[..] else {
        panic!("not one update")
    };
    assert!(summary.starts_with("41 more nodes"), "{summary}");

    // Neither new words for one node nor a restart of the gate is told again.
    save(
        &session,
        &leased.lease,
        vec![NodeRecord {
            refusal: Some(RefusalCode::StoodDown.with_text("not remedied")),
            ..faulty("n90")
        }],
    )
    .await;
    session.leave_gate(at(303)).await.unwrap();
    assert!(told(&store, 9000).await.is_empty());
    assert_eq!(store.alerts().await.unwrap().len(), 3);
}

async fn a_node_with_no_verdict_alerts_after_five_minutes_and_is_counted_at_once(site: Site) {
    let ((session, leased), store) = (gate_claim(&site, true).await, site.open().await);
    let mut silent = faulty("a");
    silent.problem.as_mut().unwrap().verdict = Verdict::Inconclusive;
    save(&session, &leased.lease, vec![silent]).await;
    assert!(told(&store, 299).await.is_empty());
    assert_eq!(store.gate_summaries().await.unwrap()[0].troubled, 1);
    assert_eq!(told(&store, 300).await[0].0, "NodeUnverified");
}

async fn a_server_heeds_and_suspects_only_the_node_in_its_own_cluster(site: Site) {
    let store = site.open().await;
    let mut gates = Vec::new();
    for (name, is_draining) in [("east", false), ("west", true)] {
        let session = store.register(name).await.unwrap();
        let GateClaim::Ours(leased) = session.take_gate(name, true).await.unwrap() else {
            panic!("{name} is taken")
        };
        let flags = Flags {
            is_draining,
            ..Flags::default()
        };
        let node = NodeRecord {
            state: NodeState::Admitted,
            flags,
            ..NodeRecord::new(target("n"), at(0))
        };
        save(&session, &leased.lease, vec![node]).await;
        gates.push((session, leased.lease));
    }
    let watcher = store.register("a watcher").await.unwrap();
    let on = async |name, gate: Option<&str>| {
        take(
            &watcher,
            &Claim {
                node: Some("n".into()),
                gate: gate.map(String::from),
                ..claim(name)
            },
        )
        .await
        .lease
    };
    let (east, west, unknown) = (
        on("a", Some("east")).await,
        on("b", Some("west")).await,
        on("c", None).await,
    );
    assert!(matches!(
        convict(&watcher, &west, 10).await,
        Err(Refusal::NodeLeaving { .. })
    ));
    for (round, orders) in [(1, [0, 0]), (2, [0, 0]), (3, [1, 0])] {
        for lease in [&east, &unknown] {
            convict(&watcher, lease, round * 1000).await.unwrap();
        }
        for ((session, lease), orders) in gates.iter().zip(orders) {
            assert_eq!(session.gate_orders(lease).await.unwrap().len(), orders);
        }
    }
}
