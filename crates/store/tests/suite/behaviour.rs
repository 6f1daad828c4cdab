//! What watchers and operators can rely on.

use wattchdog_control::RefusalCode;
use wattchdog_control::authority::actions::{Budget, Obstacle};
use wattchdog_control::authority::{Refusal, Request, RestoreReason};
use wattchdog_control::evidence::Identity;
use wattchdog_control::orders::StandDown;
use wattchdog_control::sentinel::{Event, Memory, Proof, Snapshot, State, Witness};
use wattchdog_runtime::journal::{self, Record};
use wattchdog_runtime::store::{Changes, Lease, Page, Scope, StoreError, Watcher};

use super::*;

on_both_databases! {
    benches:
    what_is_committed_comes_back_whole_to_the_next_watcher,
    a_pass_is_forgotten_with_its_recipe_and_everything_with_its_address,
    a_subject_has_one_watcher_until_that_dies_or_resigns,
    a_watcher_that_lost_its_lease_can_do_nothing,
    the_budget_counts_unfinished_restores_and_outlives_the_subject,
    giving_up_lasts_until_arm,
    a_workload_has_one_budget_and_each_pod_takes_over_the_last_ones_restores,
    a_workloads_stand_down_covers_its_pods_and_no_namesake,
    an_outage_waits_for_its_first_restore_to_be_confirmed,
    subjects_not_heard_from_do_not_count_as_well_and_the_latest_restore_leads,
    a_stand_down_is_seen_by_the_authority_without_a_tick,
    arming_the_fleet_leaves_a_named_stand_down,
    a_request_reaches_the_subjects_own_watcher_once,
    the_journal_pages_and_keeps_text_as_text,
}

const ALL: Page = Page {
    after: 0,
    limit: 1000,
    routine: true,
};

pub fn snapshot(state: State) -> Snapshot {
    Snapshot {
        state,
        detail: "it's \"odd\"; -- ü".into(),
        cause: Some("timeout".into()),
        refusal: Some(RefusalCode::Correlated.with_text("not its turn")),
        failing: state == State::Failing,
        failures: 2,
        next_probe: Some(at(600).wall),
        memory: Memory {
            identity: Some(Identity {
                engine: "vllm".into(),
                model: Some("org/model".into()),
            }),
            worked: true,
            passed: Some(Some("org/model".into())),
            sleeps: true,
            sleeps_on_purpose: true,
            unproved: Some(wattchdog_control::sentinel::Unproved {
                since: at(6),
                is_overdue: true,
            }),
            proof: Some(Proof {
                at: at(5).wall,
                by: Witness::Traffic,
            }),
            first_probe: Some((at(1), 2)),
        },
    }
}

fn stand_down(subject: Option<&str>, seconds: u64) -> StandDown {
    let (subject, length) = (subject.map(Into::into), Duration::from_secs(seconds));
    StandDown {
        id: 0,
        subject,
        since: at(0),
        length,
        by: "ops@host".into(),
        reason: Some("why".into()),
    }
}

pub async fn publish(watcher: &impl Store, lease: &Lease, snapshot: Snapshot) {
    let changes = Changes {
        passed: snapshot.state == State::Healthy,
        snapshot: Some(snapshot),
        ..Changes::default()
    };
    watcher.commit(lease, at(9), &changes).await.unwrap();
}

fn request(time: u64, serial: i64) -> Request {
    let reason = RestoreReason::Convicted {
        failures: 3,
        last_failure: "timeout".into(),
        onset: at(0).wall,
        seen: at(time),
        serial,
    };
    Request {
        reason,
        may_act: true,
        budget: 3,
        time_limit: Duration::from_secs(300),
    }
}

/// The action's id, or the refusal.
pub async fn convict(watcher: &impl Store, lease: &Lease, time: u64) -> Result<i64, Refusal> {
    let serial = watcher.orders(lease).await.unwrap().serial;
    watcher
        .authorise(lease, at(time), &request(time, serial))
        .await
        .unwrap()
        .permit
        .map(|permit| permit.action())
}

async fn what_is_committed_comes_back_whole_to_the_next_watcher(bench: impl Bench) {
    let bare = Memory {
        passed: Some(None),
        ..Memory::default()
    };
    for (name, snapshot) in [
        ("full", snapshot(State::Failing)),
        (
            "bare",
            Snapshot {
                next_probe: None,
                memory: bare,
                ..snapshot(State::Blind)
            },
        ),
    ] {
        let first = bench.watcher("first").await;
        let leased = take(&first, &claim(name)).await;
        assert_eq!(leased.memory, Memory::default());
        publish(&first, &leased.lease, snapshot.clone()).await;
        let standing = bench.admin().subjects(Some(name)).await.unwrap().remove(0);
        assert_eq!(
            (&standing.snapshot, standing.updated),
            (&snapshot, at(9).wall)
        );
        drop(first);
        assert_eq!(
            take(&bench.watcher("second").await, &claim(name))
                .await
                .memory,
            snapshot.memory
        );
    }
}

async fn a_pass_is_forgotten_with_its_recipe_and_everything_with_its_address(bench: impl Bench) {
    let watcher = bench.watcher("w").await;
    publish(
        &watcher,
        &take(&watcher, &claim("a")).await.lease,
        snapshot(State::Healthy),
    )
    .await;
    let reworded = Claim {
        recipe: "other".into(),
        ..claim("a")
    };
    for claim in [&reworded, &reworded] {
        let memory = take(&watcher, claim).await.memory;
        assert_eq!((memory.passed, memory.worked), (None, true));
    }
    assert_eq!(
        take(
            &watcher,
            &Claim {
                url: "http://other".into(),
                ..reworded
            }
        )
        .await
        .memory,
        Memory::default()
    );
}

async fn a_subject_has_one_watcher_until_that_dies_or_resigns(bench: impl Bench) {
    let watcher_of_a = async || {
        bench
            .admin()
            .subjects(Some("a"))
            .await
            .unwrap()
            .remove(0)
            .watcher
    };
    let (first, second) = (bench.watcher("first").await, bench.watcher("second").await);
    let (a, b) = (claim("a"), claim("b"));
    let epoch = take(&first, &a).await.lease.epoch;
    let answers = second.claim(at(0), &[&a, &b]).await.unwrap();
    assert!(
        matches!(&answers[..], [Claimed::Theirs { watcher }, Claimed::Ours(_)] if watcher == "first")
    );
    assert!(!bench.admin().forget(at(0), "a", "ops").await.unwrap());

    drop(first);
    assert!(take(&second, &a).await.lease.epoch > epoch);
    assert_eq!(watcher_of_a().await, Watcher::Running("second".into()));
    second.resign(at(1)).await.unwrap();
    assert_eq!(watcher_of_a().await, Watcher::Stopped);
}

async fn a_watcher_that_lost_its_lease_can_do_nothing(bench: impl Bench) {
    let (first, second) = (bench.watcher("first").await, bench.watcher("second").await);
    let taken_over = take(
        &first,
        &Claim {
            may_restore: false,
            ..claim("a")
        },
    )
    .await
    .lease;
    take(&second, &claim("a")).await;
    let superseded = take(&first, &claim("b")).await.lease;
    take(&first, &claim("b")).await;
    for lease in [taken_over, superseded] {
        assert_eq!(first.orders(&lease).await, Err(StoreError::LeaseLost));
        assert_eq!(
            first.commit(&lease, at(0), &Changes::default()).await,
            Err(StoreError::LeaseLost)
        );
        assert_eq!(
            first
                .authorise(&lease, at(0), &request(0, 0))
                .await
                .unwrap_err(),
            StoreError::LeaseLost
        );
    }
}

async fn the_budget_counts_unfinished_restores_and_outlives_the_subject(bench: impl Bench) {
    let first = bench.watcher("first").await;
    let lease = take(&first, &claim("a")).await.lease;
    let mut actions = Vec::new();
    for time in [10, 20, 30] {
        actions.push(convict(&first, &lease, time).await.unwrap());
        publish(&first, &lease, snapshot(State::Healthy)).await;
    }
    let changes = Changes {
        finished: vec![(actions[0], "succeeded")],
        process: Some((actions[1], "p".into())),
        ..Changes::default()
    };
    first.commit(&lease, at(40), &changes).await.unwrap();
    first.resign(at(40)).await.unwrap();
    assert!(bench.admin().forget(at(41), "a", "ops").await.unwrap());

    let second = bench.watcher("second").await;
    let LeasedSubject {
        lease, unfinished, ..
    } = take(&second, &claim("a")).await;
    let unfinished: Vec<_> = unfinished
        .into_iter()
        .map(|action| (action.started, action.process))
        .collect();
    assert_eq!(unfinished, [(at(20), Some("p".into())), (at(30), None)]);
    assert_eq!(
        convict(&second, &lease, 3609).await,
        Err(Refusal::Blocked(Obstacle::BudgetSpent {
            kind: Budget::Restores,
            budget: 3,
            frees_at: at(3610).wall
        }))
    );
    assert!(convict(&second, &lease, 3610).await.is_ok());
    assert!(
        convict(&second, &take(&second, &claim("b")).await.lease, 3610)
            .await
            .is_ok()
    );
}

async fn giving_up_lasts_until_arm(bench: impl Bench) {
    let watcher = bench.watcher("w").await;
    let lease = take(&watcher, &claim("a")).await.lease;
    for hour in 0..3 {
        convict(&watcher, &lease, hour * 3600).await.unwrap();
    }
    assert_eq!(
        convict(&watcher, &lease, 20_000).await,
        Err(Refusal::GaveUp { restores: 3 })
    );
    publish(&watcher, &lease, snapshot(State::Healthy)).await;
    bench
        .admin()
        .arm(at(20_000), Scope::Subject("b"), "ops", None)
        .await
        .unwrap();
    assert!(convict(&watcher, &lease, 20_001).await.is_err());
    assert_eq!(
        bench
            .admin()
            .arm(at(20_002), Scope::Subject("a"), "ops", None)
            .await
            .unwrap()
            .resumed,
        ["a"]
    );
    assert!(convict(&watcher, &lease, 20_003).await.is_ok());
}

async fn an_outage_waits_for_its_first_restore_to_be_confirmed(bench: impl Bench) {
    // Two watchers, since the fleet is the store's and not one process's.
    let (one, two) = (bench.watcher("one").await, bench.watcher("two").await);
    let mut leases = Vec::new();
    for (name, state) in [
        ("a", State::Failing),
        ("b", State::Failing),
        ("c", State::Failing),
        ("d", State::Healthy),
        ("e", State::Asleep),
        ("f", State::Disarmed),
    ] {
        let watcher = if name == "a" { &one } else { &two };
        leases.push(take(watcher, &claim(name)).await.lease);
        publish(watcher, leases.last().unwrap(), snapshot(state)).await;
    }
    let waiting = |failing, awaited: &str| {
        Err(Refusal::Correlated {
            failing,
            of: 4,
            awaited: awaited.into(),
        })
    };
    convict(&one, &leases[0], 10).await.unwrap();
    assert_eq!(convict(&two, &leases[1], 11).await, waiting(3, "a"));
    let is_next = async |n: usize| two.orders(&leases[n]).await.unwrap().next_in_outage;
    assert!(!is_next(1).await);
    publish(&one, &leases[0], snapshot(State::Healthy)).await;
    assert!(is_next(1).await && !is_next(2).await);
    convict(&two, &leases[1], 12).await.unwrap();
    assert_eq!(convict(&two, &leases[2], 13).await, waiting(2, "b"));
    assert!(
        convict(&one, &leases[0], 14).await.is_ok(),
        "for one that has recovered, the outage is over"
    );
}

async fn subjects_not_heard_from_do_not_count_as_well_and_the_latest_restore_leads(
    bench: impl Bench,
) {
    let watcher = bench.watcher("w").await;
    let mut leases = Vec::new();
    for n in 0..7 {
        leases.push(take(&watcher, &claim(&format!("s{n}"))).await.lease);
    }
    for lease in &leases[..2] {
        publish(&watcher, lease, snapshot(State::Failing)).await;
        convict(&watcher, lease, 10).await.unwrap();
    }
    publish(&watcher, &leases[2], snapshot(State::Failing)).await;
    for lease in [&leases[0], &leases[2]] {
        let waiting = Refusal::Correlated {
            failing: 3,
            of: 3,
            awaited: "s1".into(),
        };
        assert_eq!(convict(&watcher, lease, 11).await, Err(waiting));
    }
    let untried_first = Refusal::Correlated {
        failing: 3,
        of: 3,
        awaited: "s2".into(),
    };
    assert_eq!(convict(&watcher, &leases[1], 12).await, Err(untried_first));
    assert!(convict(&watcher, &leases[2], 12).await.is_ok());
    for lease in &leases[3..6] {
        publish(&watcher, lease, snapshot(State::Healthy)).await;
    }
    assert!(convict(&watcher, &leases[1], 13).await.is_ok());
}

async fn a_stand_down_is_seen_by_the_authority_without_a_tick(bench: impl Bench) {
    let watcher = bench.watcher("w").await;
    for (name, scope) in [("a", Some("a")), ("b", None)] {
        let LeasedSubject { lease, orders, .. } = take(&watcher, &claim(name)).await;
        bench.admin().disarm(&stand_down(scope, 60)).await.unwrap();
        let ask = async |time| {
            watcher
                .authorise(&lease, at(time), &request(time, orders.serial))
                .await
                .unwrap()
                .permit
                .unwrap_err()
        };
        assert_eq!(
            ask(59).await,
            Refusal::Blocked(Obstacle::StoodDown {
                until: at(60).wall,
                by: "ops@host".into()
            })
        );
        assert_eq!(ask(60).await, Refusal::OrdersChanged);

        let seen = watcher.orders(&lease).await.unwrap().stand_downs;
        assert_eq!(
            seen,
            [StandDown {
                id: seen[0].id,
                ..stand_down(scope, 60)
            }]
        );
        let changes = Changes {
            expired_stand_downs: vec![seen[0].id],
            ..Changes::default()
        };
        watcher.commit(&lease, at(61), &changes).await.unwrap();
        assert_eq!(bench.admin().stand_downs().await.unwrap(), []);
    }
}

async fn arming_the_fleet_leaves_a_named_stand_down(bench: impl Bench) {
    let admin = bench.admin();
    for subject in [None, Some("a"), Some("b"), Some("c")] {
        admin.disarm(&stand_down(subject, 60)).await.unwrap();
    }
    assert_eq!(
        take(&bench.watcher("w").await, &claim("a"))
            .await
            .orders
            .stand_downs
            .len(),
        2
    );
    for (scope, lifted, left) in [
        (Scope::Subject("a"), 1, 3),
        (Scope::Fleet, 1, 2),
        (Scope::Everything, 2, 0),
    ] {
        assert_eq!(
            admin
                .arm(at(1), scope, "ops", None)
                .await
                .unwrap()
                .lifted
                .len(),
            lifted
        );
        assert_eq!(admin.stand_downs().await.unwrap().len(), left);
    }
}

async fn a_request_reaches_the_subjects_own_watcher_once(bench: impl Bench) {
    let (ours, other) = (bench.watcher("ours").await, bench.watcher("other").await);
    take(&ours, &claim("a")).await;
    take(&other, &claim("b")).await;
    let position = bench.admin().ask_restore(at(3), "a", "ops").await.unwrap();
    assert_eq!(
        bench
            .admin()
            .journal(
                "a",
                Page {
                    after: position,
                    ..ALL
                }
            )
            .await
            .unwrap()[0]
            .1
            .kind,
        "operator.restore"
    );
    assert_eq!(other.pulse().await.unwrap(), []);
    let asked = ours.pulse().await.unwrap().remove(0);
    assert_eq!((&*asked.subject, &*asked.by, asked.at), ("a", "ops", at(3)));
    assert_eq!(ours.pulse().await.unwrap(), []);
}

async fn the_journal_pages_and_keeps_text_as_text(bench: impl Bench) {
    let name = "a'); DROP TABLE journal; -- %_ 🐕";
    let watcher = bench.watcher("w").await;
    let lease = take(&watcher, &claim(name)).await.lease;
    let records: Vec<Record> = [
        Event::Asleep,
        Event::Deferred,
        Event::QueuePairsUnknown("nul \0 here".into()),
    ]
    .map(|event| journal::event(event).about(name, at(1)))
    .into();
    let snapshot = Some(Snapshot {
        detail: "\0".into(),
        ..snapshot(State::Blind)
    });
    watcher
        .commit(
            &lease,
            at(1),
            &Changes {
                records: records.clone(),
                snapshot,
                ..Changes::default()
            },
        )
        .await
        .unwrap();
    bench
        .admin()
        .disarm(&stand_down(Some("other"), 1))
        .await
        .unwrap();
    bench.admin().disarm(&stand_down(None, 1)).await.unwrap();

    let read = async |page| bench.admin().journal(name, page).await.unwrap();
    let kinds = |found: Vec<(i64, Record)>| {
        found
            .into_iter()
            .map(|(_, record)| record.kind)
            .collect::<Vec<_>>()
    };
    let all = read(ALL).await;
    assert_eq!(
        (all.len(), &all[0].1, &all[2].1.fields),
        (4, &records[0], &records[2].fields)
    );
    assert_eq!(
        kinds(
            read(Page {
                limit: 3,
                routine: false,
                ..ALL
            })
            .await
        ),
        ["model.asleep", "check.unknown", "operator.disarm"]
    );
    assert_eq!(
        kinds(read(Page { limit: 1, ..ALL }).await),
        ["operator.disarm"]
    );
    assert_eq!(
        read(Page {
            after: all[1].0,
            ..ALL
        })
        .await,
        all[2..]
    );
}

fn pod(name: &str) -> Claim {
    Claim {
        workload: Some("llm".into()),
        ..claim(name)
    }
}

async fn names(bench: &impl Bench) -> Vec<String> {
    bench
        .admin()
        .subjects(None)
        .await
        .unwrap()
        .into_iter()
        .map(|subject| subject.name)
        .collect()
}

async fn a_workload_has_one_budget_and_each_pod_takes_over_the_last_ones_restores(
    bench: impl Bench,
) {
    let watcher = bench.watcher("a").await;
    let (bystander, other) = (
        take(&watcher, &pod("llm/z")).await.lease,
        take(&watcher, &claim("other")).await.lease,
    );
    for (before, name) in (0..).zip(["llm/a", "llm/b", "llm/c"]) {
        let LeasedSubject { lease, orders, .. } = take(&watcher, &pod(name)).await;
        assert_eq!(orders.unconfirmed_restores, before);
        let action = convict(&watcher, &lease, 10).await.unwrap();
        // The pod goes before its restore's result is written.
        watcher.retire("llm", &["llm/z"]).await.unwrap();
        let finished = Changes {
            finished: vec![(action, "succeeded")],
            ..Changes::default()
        };
        watcher.commit(&lease, at(11), &finished).await.unwrap();
        assert_eq!(names(&bench).await, [name, "llm/z", "other"]);
    }
    let fourth = take(&watcher, &pod("llm/d")).await.lease;
    assert_eq!(
        convict(&watcher, &fourth, 20).await,
        Err(Refusal::GaveUp { restores: 3 })
    );
    assert!(matches!(
        convict(&watcher, &bystander, 20).await,
        Err(Refusal::Blocked(Obstacle::BudgetSpent { .. }))
    ));
    assert!(convict(&watcher, &other, 20).await.is_ok());

    watcher.retire("llm", &[]).await.unwrap();
    assert_eq!(names(&bench).await, ["llm/d", "other"]);
    assert_eq!(
        bench
            .admin()
            .arm(at(30), Scope::Subject("llm"), "ops", None)
            .await
            .unwrap()
            .resumed,
        ["llm/d"]
    );
    assert_eq!(names(&bench).await, ["other"]);
}

async fn a_workloads_stand_down_covers_its_pods_and_no_namesake(bench: impl Bench) {
    let watcher = bench.watcher("a").await;
    let (old, apart) = (
        take(&watcher, &pod("llm/a")).await,
        take(&watcher, &claim("llm/apart")).await.lease,
    );
    bench
        .admin()
        .disarm(&stand_down(Some("llm"), 60))
        .await
        .unwrap();
    let orders = watcher.orders(&old.lease).await.unwrap();
    assert_eq!(
        (orders.stand_downs.len(), orders.serial),
        (1, old.orders.serial + 1)
    );
    let new = take(&watcher, &pod("llm/b")).await;
    assert_eq!(new.orders.stand_downs.len(), 1);
    assert!(matches!(
        convict(&watcher, &new.lease, 10).await,
        Err(Refusal::Blocked(Obstacle::StoodDown { .. }))
    ));
    assert!(convict(&watcher, &apart, 10).await.is_ok());
}
