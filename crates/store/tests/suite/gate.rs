use std::cell::RefCell;
use std::rc::Rc;

use wattchdog_control::RefusalCode;
use wattchdog_control::authority::actions::Obstacle;
use wattchdog_control::authority::actions::{ActionKind, ActionResult};
use wattchdog_control::authority::gate::{Act, Granted, Refusal, Request, Revision};
use wattchdog_control::gate::{
    Cause, Changes, Cursor, Flags, Gpu, NodeRecord, Order, Outcome, Problem, Target,
    TerminationReason, Trip, Verb,
};
use wattchdog_control::gate::{NodeState, Presence};
use wattchdog_control::orders::StandDown;
use wattchdog_health::ledger::{Batch, Event, Kind, Status};
use wattchdog_health::{GpuUuid, Phase, Serial, Verdict};
use wattchdog_runtime::gate::{GateClaim, GateLease, GateStore, LeasedGate};
use wattchdog_runtime::store::StoreError;
use wattchdog_store::Session;

use wattchdog_control::gate::{DrainStage, Repair, Risk};
use wattchdog_health::ladder::{Fault, Next, RemedyKind, Step};

use super::*;

on_both_databases! {
    a_node_record_and_the_breaker_come_back_whole_and_the_old_holder_is_fenced_off,
    a_gate_that_only_reports_neither_blocks_nor_outlives_one_that_enforces,
    the_authority_reads_the_budget_the_orders_and_the_stand_downs, the_authority_reads_and_writes_the_ledger,
an_action_on_a_node_keeps_one_row_and_is_no_restore,
    sessions_that_start_together_do_not_take_each_other_for_dead,
}

/// What these tests need of a store beside a gate's session.
trait GateBench {
    async fn claim(&self) -> (impl GateStore, LeasedGate);
    /// Returns the order's id.
    async fn order(&self, gate: i64, order: &Order) -> i64;
    async fn disarm(&self, stand_down: &StandDown);
    async fn record(&self, events: Vec<Event>);
}

impl GateBench for Site {
    async fn claim(&self) -> (impl GateStore, LeasedGate) {
        gate_claim(self, true).await
    }
    async fn order(&self, gate: i64, order: &Order) -> i64 {
        self.open().await.order(gate, order).await.unwrap().0
    }
    async fn disarm(&self, stand_down: &StandDown) {
        self.open().await.disarm(stand_down).await.unwrap()
    }
    async fn record(&self, events: Vec<Event>) {
        self.open()
            .await
            .record(&Batch {
                events,
                ..Batch::default()
            })
            .await
            .unwrap();
    }
}

type Memory = Rc<RefCell<wattchdog_sim::gate::Tables>>;

impl GateBench for Memory {
    async fn claim(&self) -> (impl GateStore, LeasedGate) {
        let session = wattchdog_sim::gate::session(self.clone());
        let Ok(GateClaim::Ours(leased)) = session.take_gate("gate", true).await else {
            panic!("it is not free")
        };
        (session, *leased)
    }
    async fn order(&self, _: i64, order: &Order) -> i64 {
        self.borrow_mut().orders.push(Order {
            id: 1,
            ..order.clone()
        });
        1
    }
    async fn disarm(&self, stand_down: &StandDown) {
        self.borrow_mut().stand_downs.push(stand_down.clone());
    }
    async fn record(&self, events: Vec<Event>) {
        for event in &events {
            self.borrow_mut().append(Duration::ZERO, event);
        }
    }
}

#[tokio::test]
async fn the_simulations_store_gives_the_authority_the_same_facts() {
    the_authority_reads_the_budget_the_orders_and_the_stand_downs(Memory::default()).await;
    the_authority_reads_and_writes_the_ledger(Memory::default()).await;
}

const UUID: &str = "GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f901";

pub fn gpu() -> Gpu {
    Gpu {
        uuid: GpuUuid::parse(UUID),
        serial: Serial::parse("0322218049033"),
        fault: Some("it's \0 bad".into()),
    }
}

pub fn target(name: &str) -> Target {
    Target {
        uid: name.into(),
        name: name.into(),
        provider_id: "aws:///a/i-1".into(),
    }
}

pub async fn gate_claim(site: &Site, enforce: bool) -> (Session, LeasedGate) {
    let session = site.open().await.register("a gate").await.unwrap();
    for _ in 0..200 {
        if let GateClaim::Ours(leased) = session.take_gate("gate", enforce).await.unwrap() {
            return (session, *leased);
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    panic!("the gate never became free")
}

pub async fn ask(
    session: &impl GateStore,
    lease: &GateLease,
    now: Moment,
    name: &str,
    act: Act,
    gpu: Gpu,
) -> Result<Granted, Refusal> {
    let request = Request {
        target: target(name),
        act,
        gpus: vec![gpu],
        inspected: Some(now),
        budget: Some(2),
    };
    let changes = Changes {
        requests: vec![request],
        ..Changes::default()
    };
    session
        .commit_gate(lease, now, &changes, Default::default())
        .await
        .unwrap()
        .remove(0)
        .1
}

pub fn terminate(termination_reason: TerminationReason) -> Act {
    Act::Terminate {
        termination_reason,
        reason: String::new(),
        condemnations: Vec::new(),
    }
}

async fn a_node_record_and_the_breaker_come_back_whole_and_the_old_holder_is_fenced_off(
    site: Site,
) {
    let (first, LeasedGate { lease, .. }) = gate_claim(&site, true).await;
    let full = NodeRecord {
        state: NodeState::Quarantined(TerminationReason::Returner),
        presence: Presence::Stranded,
        phase: Some(Phase::Network),
        cause: Some(Cause::parse("dcgm.58")),
        reason: "'; DROP TABLE nodes; \0".into(),
        refusal: Some(RefusalCode::NoControl.with_text("why")),
        evidence: Some("abc".into()),
        gpus: vec![gpu()],

        condemned_at: Some(at(3).wall),
        trial: Some((7, Outcome::Unsure)),
        kept_since: Some(at(2)),
        attempts: 4,
        problem: Some(Problem {
            since: at(1),
            cause: Cause::parse("xid.79"),
            reason: "lost".into(),
            verdict: Verdict::Lost,
        }),
        findings: vec!["pcie.width GPU-1".into()],
        repair: Repair {
            next: Some(Next::Remedy(RemedyKind::Reboot)),
            step: Some(Box::new(Step::begin(
                RemedyKind::Reset,
                Fault::new(
                    Verdict::Reset,
                    "why".into(),
                    Vec::from_iter(gpu().uuid),
                    &[],
                ),
                "b".into(),
                None,
                at(4).wall,
            ))),
            drain: DrainStage::Begun(at(5)),
            pauses_operator: true,
            is_shared: true,
        },
        risk: Risk {
            faults: vec![at(6).wall],
            probation_until: Some(at(7).wall),
            load_tested: Some(at(8).wall),
            suspicion: Some("noisy".into()),
        },
        outage: Some(Box::new(super::history::outage(9))),
        tainted_gpu: gpu().uuid,
        boot: "b".into(),
        cursor: Cursor {
            first_boots: [("Bad noon".into(), "one".into())].into(),
            serial: 3,
            boot: "c".into(),
            log_from: u64::MAX,
            waived: vec!["Xid 1".into()],
            cleared: ("b".into(), vec!["digest".into()]),
        },
        flags: Flags {
            has_served: true,
            is_idle_retest: true,
            is_upheld: true,
            is_suspended: true,

            has_failed_card: true,
            is_control: true,
            ..Flags::default()
        },
        ..NodeRecord::new(target("a"), at(1))
    };
    let flags = Flags {
        owes_taint: true,
        is_overdue: true,
        is_reported: true,

        is_known_to_provider: true,
        may_skip_tests: true,
        owes_second_pass: true,
        failed_in_service: true,
        is_blameless: true,
        is_agent_gone: true,

        ..Flags::default()
    };
    let node_records = vec![
        full,
        NodeRecord {
            flags,
            state: NodeState::Terminating {
                reason: TerminationReason::Overdue,
                is_shutting_down: true,
            },
            presence: Presence::MayBeStranded,
            ..NodeRecord::new(target("b"), at(2))
        },
        NodeRecord::new(target("c"), at(3)),
    ];
    let trip = Some(Trip {
        at: at(5).wall,
        reason: "most failed".into(),
    });
    let changes = Changes {
        node_records,
        closed: vec!["c".into()],
        breaker: Some(trip.clone()),
        ..Changes::default()
    };
    first
        .commit_gate(&lease, at(5), &changes, Default::default())
        .await
        .unwrap();

    let second = site.open().await.register("another").await.unwrap();
    assert!(
        matches!(second.take_gate("gate", true).await, Ok(GateClaim::Theirs { watcher }) if watcher == "a gate")
    );
    execute(&site.url, "UPDATE gates SET watcher = NULL").await;
    let (_third, leased) = gate_claim(&site, true).await;
    assert_eq!(
        (&leased.node_records[..], leased.trip),
        (&changes.node_records[..2], trip)
    );
    assert_eq!(
        first
            .commit_gate(&lease, at(6), &changes, Default::default())
            .await
            .err(),
        Some(StoreError::LeaseLost)
    );
    assert_eq!(first.gate_orders(&lease).await, Err(StoreError::LeaseLost));
    assert_eq!(
        site.open().await.gates(Some("c")).await.unwrap()[0]
            .nodes
            .len(),
        1
    );
}

async fn a_gate_that_only_reports_neither_blocks_nor_outlives_one_that_enforces(site: Site) {
    let (store, (observer, _)) = (site.open().await, gate_claim(&site, false).await);
    let (enforcer, _) = gate_claim(&site, true).await;
    assert_eq!(
        (
            store.gates(None).await.unwrap().len(),
            store.forget_gate("gate").await
        ),
        (2, Ok(0))
    );
    observer.leave_gate(at(1)).await.unwrap();
    enforcer.leave_gate(at(1)).await.unwrap();
    let (enforcer, _) = gate_claim(&site, true).await;
    assert_eq!(
        Vec::from_iter(
            store
                .gates(None)
                .await
                .unwrap()
                .iter()
                .map(|gate| gate.enforce)
        ),
        [true]
    );
    enforcer.leave_gate(at(2)).await.unwrap();
    assert_eq!(store.forget_gate("gate").await, Ok(1));
}

async fn the_authority_reads_the_budget_the_orders_and_the_stand_downs(store: impl GateBench) {
    let (session, LeasedGate { lease, .. }) = store.claim().await;
    let end = async |now, name| {
        ask(
            &session,
            &lease,
            at(now),
            name,
            terminate(TerminationReason::Overdue),
            gpu(),
        )
        .await
        .err()
    };
    assert_eq!(
        [end(1, "a").await, end(2, "b").await, end(100, "a").await],
        [None, None, None]
    );
    assert!(
        matches!(end(3601, "c").await, Some(Refusal::Blocked(Obstacle::BudgetSpent { frees_at, .. })) if frees_at == at(3602).wall)
    );
    assert_eq!(end(3602, "c").await, None);

    let order = Order {
        id: 0,
        verb: Verb::Hold,
        node: "c".into(),
        uid: Some("c".into()),
        by: "me".into(),
        reason: "x".into(),
    };
    let id = store.order(lease.gate, &order).await;
    assert_eq!(
        session.gate_orders(&lease).await.unwrap(),
        [Order { id, ..order }]
    );
    assert_eq!(end(3603, "c").await, Some(Refusal::OrdersChanged));
    session
        .commit_gate(
            &lease,
            at(3604),
            &Changes {
                obeyed: Some(id),
                ..Changes::default()
            },
            Default::default(),
        )
        .await
        .unwrap();

    let length = Duration::from_secs(10);
    store
        .disarm(&StandDown {
            id: 0,
            subject: None,
            since: at(3605),
            length,
            by: "me".into(),
            reason: None,
        })
        .await;
    assert!(matches!(
        end(3606, "c").await,
        Some(Refusal::Blocked(Obstacle::StoodDown { .. }))
    ));
    let trip = Changes {
        breaker: Some(Some(Trip {
            at: at(1).wall,
            reason: String::new(),
        })),
        ..Changes::default()
    };
    session
        .commit_gate(&lease, at(3700), &trip, Default::default())
        .await
        .unwrap();
    assert_eq!(
        end(3701, "c").await,
        Some(Refusal::Blocked(Obstacle::Tripped))
    );
}

async fn the_authority_reads_and_writes_the_ledger(store: impl GateBench) {
    let (session, LeasedGate { lease, .. }) = store.claim().await;
    let decide = async |act, gpu| ask(&session, &lease, at(9), "a", act, gpu).await.err();
    let Gpu { uuid, serial, .. } = gpu();
    let status = async || {
        Status::of(
            session
                .consult(&[gpu()])
                .await
                .unwrap()
                .decision(uuid.as_ref(), None),
            at(9).wall,
        )
    };
    let event = Event {
        time: at(1).wall,
        kind: Kind::Condemn,
        uuid: uuid.clone(),
        serial: serial.clone(),
        ..Event::default()
    };
    assert_eq!(
        decide(terminate(TerminationReason::Failed), gpu()).await,
        Some(Refusal::Cleared)
    );
    assert_eq!(
        [
            decide(Act::Condemn(vec![event.clone()]), gpu()).await,
            decide(terminate(TerminationReason::Failed), gpu()).await
        ],
        [None, None]
    );
    assert_eq!(
        decide(
            Act::Admit,
            Gpu {
                uuid: None,
                ..gpu()
            }
        )
        .await,
        Some(Refusal::Condemned("serial 0322218049033".into()))
    );

    for (of, then) in [
        (at(2).wall, Status::Condemned),
        (at(1).wall, Status::Suspended),
    ] {
        let revisions = vec![Revision {
            of: Some(of),
            event: Event {
                kind: Kind::Pardon,
                suspends: true,
                ..event.clone()
            },
        }];
        session
            .commit_gate(
                &lease,
                at(3),
                &Changes {
                    revisions,
                    ..Changes::default()
                },
                Default::default(),
            )
            .await
            .unwrap();
        assert_eq!(status().await, then);
    }
    // A decision on the board reaches a card that gives only its UUID.
    let other = GpuUuid::parse(&UUID.replace("1b", "2b"));
    let seen = Event {
        kind: Kind::Check,
        uuid: other.clone(),
        ..event.clone()
    };
    store
        .record(vec![
            seen,
            Event {
                uuid: None,
                ..event
            },
        ])
        .await;
    assert!(matches!(
        decide(
            Act::Admit,
            Gpu {
                uuid: other,
                serial: None,
                fault: None
            }
        )
        .await,
        Some(Refusal::Condemned(_))
    ));
}

async fn sessions_that_start_together_do_not_take_each_other_for_dead(site: Site) {
    let store = site.open().await;
    for round in 0..40 {
        let name = format!("n{round}");
        let start = async || {
            store
                .register("a job")
                .await?
                .claim(at(0), &[&claim(&name)])
                .await
        };
        let (first, second, third) = tokio::join!(start(), start(), start());
        assert_eq!([first.err(), second.err(), third.err()], [None, None, None]);
    }
}

async fn an_action_on_a_node_keeps_one_row_and_is_no_restore(site: Site) {
    let store = site.open().await;
    let (session, LeasedGate { lease, .. }) = gate_claim(&site, true).await;
    let grant =
        async |name, act| assert!(ask(&session, &lease, at(1), name, act, gpu()).await.is_ok());
    let commit = async |changes: Changes| {
        session
            .commit_gate(&lease, at(2), &changes, Default::default())
            .await
            .unwrap();
    };
    let finished = |name: &str, kind, result| Changes {
        finished: vec![(name.into(), kind, result)],
        ..Changes::default()
    };
    let end = || terminate(TerminationReason::Overdue);

    // As when the reply to the first commit was lost.
    grant("a", end()).await;
    grant("a", end()).await;
    commit(finished("a", ActionKind::Terminate, ActionResult::Failed)).await;
    grant("a", end()).await;
    grant("a", Act::Admit).await;
    grant("b", Act::Admit).await;
    commit(finished(
        "a",
        ActionKind::TerminateReturner,
        ActionResult::Succeeded,
    ))
    .await;
    commit(Changes {
        closed: vec!["a".into()],
        ..Changes::default()
    })
    .await;
    store
        .record_action(
            ActionKind::DrainOnDoubt,
            "a",
            at(3),
            ActionResult::Succeeded,
        )
        .await
        .unwrap();

    let expected = [
        ("admit", "interrupted"),
        ("drain", "succeeded"),
        ("terminate", "failed"),
        ("terminate", "succeeded"),
    ];
    assert_eq!(
        store.action_counts().await.unwrap(),
        expected.map(|(kind, result)| (kind.to_owned(), result.to_owned(), 1))
    );
    assert_eq!(store.restore_counts().await.unwrap(), []);
    assert_eq!(take(&session, &claim("b")).await.unfinished, []);
}
