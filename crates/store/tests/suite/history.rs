//! Machines and their outages, and other names for a node or a card.

use wattchdog_control::authority::actions::{ActionKind, ActionResult};
use wattchdog_control::gate::{Changes, HistoryChanges, NodeRecord, NodeState, Target};
use wattchdog_health::GpuUuid;
use wattchdog_health::history::{Ending, Machine, Outage, OutageEnd};
use wattchdog_health::ledger::{Batch, Event, Place};
use wattchdog_runtime::gate::GateStore;

use super::gate::{gate_claim, target};
use super::*;

on_both_databases! {
    a_machine_keeps_its_first_sight_and_an_outage_is_replaced_by_its_later_self,
    a_node_is_found_by_its_instance_and_a_card_by_the_start_of_its_uuid,
    slurms_budget_counts_each_other_node_once_for_an_hour,
}

pub fn outage(began: u64) -> Outage {
    Outage {
        began: at(began).wall,
        end: None,
        cause: "xid.79".into(),
        reason: "'\0".into(),
        is_on_arrival: false,
        cards: vec!["a".into()],
        remedies: Vec::new(),
    }
}

async fn a_machine_keeps_its_first_sight_and_an_outage_is_replaced_by_its_later_self(site: Site) {
    let (session, gate) = gate_claim(&site, true).await;
    let machine = |uid: &str, gpus| Machine {
        uid: uid.into(),
        gpus,
        ..Machine::default()
    };
    let ended = Outage {
        end: Some(OutageEnd {
            at: at(30).wall,
            how: Ending::Replaced,
        }),
        ..outage(20)
    };
    let first = HistoryChanges {
        machines: vec![machine("a", 1), machine("a", 2), machine("b", 1)],
        ended: Vec::new(),
        outages: vec![("a".into(), outage(20))],
    };
    let second = HistoryChanges {
        machines: vec![machine("a", 8)],
        ended: vec![("a".into(), at(30).wall)],
        outages: vec![("a".into(), ended.clone())],
    };
    for (time, history) in [(10, first), (30, second)] {
        let changes = Changes {
            history,
            ..Changes::default()
        };
        session
            .commit_gate(&gate.lease, at(time), &changes, Default::default())
            .await
            .unwrap();
    }
    let store = site.open().await;
    let lives = store
        .faulty_machines(&(at(0).wall..at(40).wall))
        .await
        .unwrap();
    let [life] = &lives[..] else {
        panic!("{lives:?}")
    };
    assert_eq!(
        (
            life.machine.gpus,
            life.first_seen,
            life.ended,
            &life.outages[..]
        ),
        (8, at(10).wall, Some(at(30).wall), &[ended][..])
    );
    for (start, end, machines) in [(0, 40, 2), (31, 40, 1), (0, 10, 0)] {
        assert_eq!(
            store
                .machines(&(at(start).wall..at(end).wall))
                .await
                .unwrap()
                .len(),
            machines
        );
    }
}

async fn a_node_is_found_by_its_instance_and_a_card_by_the_start_of_its_uuid(site: Site) {
    let (session, gate) = gate_claim(&site, true).await;
    let target = Target {
        provider_id: "aws:///us-east-1a/i-0abc".into(),
        ..target("a")
    };
    let node_records = vec![NodeRecord {
        state: NodeState::Admitted,
        ..NodeRecord::new(target, at(0))
    }];
    session
        .commit_gate(
            &gate.lease,
            at(0),
            &Changes {
                node_records,
                ..Changes::default()
            },
            Default::default(),
        )
        .await
        .unwrap();
    let uuid = "GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f901";
    let place = Some(Place {
        node: "b".into(),
        instance: "vm_1".into(),
        ..Place::default()
    });
    let store = site.open().await;
    store
        .record(&Batch {
            events: vec![Event {
                uuid: GpuUuid::parse(uuid),
                place,
                ..Event::default()
            }],
            ..Batch::default()
        })
        .await
        .unwrap();
    for (id, nodes) in [
        ("i-0abc", "a"),
        ("aws:///us-east-1a/i-0abc", "a"),
        ("vm_1", "b"),
        ("0abc", ""),
        ("i-0ab", ""),
        ("%", ""),
        ("i_0abc", ""),
    ] {
        assert_eq!(
            store.nodes_on_instance(id).await.unwrap().join(" "),
            nodes,
            "{id}"
        );
    }
    for (start, uuids) in [("1b2c", uuid), ("2c3d", ""), ("1b_c", "")] {
        assert_eq!(store.uuids_starting(start).await.unwrap().join(" "), uuids);
    }
}

async fn slurms_budget_counts_each_other_node_once_for_an_hour(site: Site) {
    let store = site.open().await;
    for (kind, node, time) in [
        (ActionKind::Remedy, "old", 0),
        (ActionKind::Remedy, "b", 20),
        (ActionKind::Remedy, "b", 30),
        (ActionKind::Remedy, "a", 40),
        (ActionKind::Drain, "c", 50),
    ] {
        let action = store
            .record_action(kind, node, at(time), ActionResult::Interrupted)
            .await
            .unwrap();
        store
            .revise_action(action, at(time), ActionResult::Succeeded)
            .await
            .unwrap();
    }
    assert_eq!(store.slurm_remedies("a", at(3610)).await.unwrap(), [at(30)]);
    assert_eq!(
        store.action_counts().await.unwrap()[1],
        ("remedy".into(), "succeeded".into(), 4)
    );
}
