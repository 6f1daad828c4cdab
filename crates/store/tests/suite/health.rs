//! Heartbeats, repeated commits, turns in an outage, and the alerts that rest on them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use wattchdog_control::authority::Refusal;
use wattchdog_control::sentinel::{Event, Snapshot, State};
use wattchdog_control::{RefusalCode, gate};
use wattchdog_runtime::alerts::{
    Alert, AlertStore, Change, Handover, Notification, Severity, Survey, Waste,
};
use wattchdog_runtime::gate::GateStore;
use wattchdog_runtime::heartbeat::{Absence, Lag};
use wattchdog_runtime::journal;
use wattchdog_runtime::store::{Changes, Lease, Numbered, Page, Scope};

use super::behaviour::{convict, publish, snapshot};
use super::gate::gate_claim;
use super::*;

const ALL: Page = Page {
    after: 0,
    limit: 1000,
    routine: true,
};

mod of_every_store {
    use super::*;

    on_both_databases! {
        benches:
        a_heartbeat_marks_the_subjects_that_lag_until_they_commit,
        a_repeated_commit_adds_only_what_is_new,
        a_restore_that_never_started_is_taken_back,
        a_large_fleet_is_counted_afresh_for_every_grant,
        an_outage_goes_on_past_the_uncured_until_there_are_three_in_a_row,
    }

    async fn a_heartbeat_marks_the_subjects_that_lag_until_they_commit(bench: impl Bench) {
        let watcher = bench.watcher("w").await;
        let lease = take(&watcher, &claim("a")).await.lease;
        take(&watcher, &claim("b")).await;
        let absences = async || {
            let subjects = bench.admin().subjects(None).await.unwrap();
            Vec::from_iter(subjects.iter().map(|subject| subject.absence(at(1))))
        };
        watcher
            .heartbeat(
                at(0),
                &[("a".into(), Lag::Unsaved), ("b".into(), Lag::Stuck)],
            )
            .await
            .unwrap();
        assert_eq!(
            absences().await,
            [Lag::Unsaved, Lag::Stuck].map(|lag| Some(Absence::Lagging(lag)))
        );
        publish(&watcher, &lease, seen(State::Healthy, None)).await;
        assert_eq!(absences().await, [None, Some(Absence::Lagging(Lag::Stuck))]);
        watcher.heartbeat(at(1), &[]).await.unwrap();
        assert_eq!(absences().await, [None, None]);
    }

    async fn a_repeated_commit_adds_only_what_is_new(bench: impl Bench) {
        let watcher = bench.watcher("w").await;
        let commit = async |lease: &Lease, times: std::ops::Range<u64>| {
            let records = times
                .clone()
                .map(|time| journal::event(Event::Asleep).about("a", at(time)))
                .collect();
            let changes = Changes {
                records,
                records_before: times.start,
                ..Changes::default()
            };
            watcher.commit(lease, at(9), &changes).await.unwrap();
        };
        let lease = take(&watcher, &claim("a")).await.lease;
        for times in [0..2, 0..2, 1..3, 5..6] {
            commit(&lease, times).await;
        }
        commit(&take(&watcher, &claim("a")).await.lease, 0..1).await;
        let journal = bench.admin().journal("a", ALL).await.unwrap();
        let times = Vec::from_iter(journal.iter().map(|(_, record)| record.time));
        assert_eq!(times, [0, 1, 2, 5, 0].map(|time| at(time).wall));
    }

    async fn a_restore_that_never_started_is_taken_back(bench: impl Bench) {
        let watcher = bench.watcher("w").await;
        let lease = take(&watcher, &claim("a")).await.lease;
        let action = convict(&watcher, &lease, 1).await.unwrap();
        let finished = Changes {
            finished: vec![(action, "succeeded")],
            ..Changes::default()
        };
        watcher.commit(&lease, at(1), &finished).await.unwrap();
        for time in 10..15 {
            convict(&watcher, &lease, time).await.unwrap();
            for _twice in 0..2 {
                let changes = Changes {
                    never_started: true,
                    ..Changes::default()
                };
                watcher.commit(&lease, at(time), &changes).await.unwrap();
            }
            assert_eq!(
                watcher.orders(&lease).await.unwrap().unconfirmed_restores,
                1
            );
        }
        assert_eq!(take(&watcher, &claim("a")).await.unfinished, []);
    }

    async fn a_large_fleet_is_counted_afresh_for_every_grant(bench: impl Bench) {
        let watcher = bench.watcher("w").await;
        let mut leases = Vec::new();
        for number in 0..100 {
            leases.push(take(&watcher, &claim(&format!("s{number}"))).await.lease);
        }
        publish(&watcher, &leases[0], snapshot(State::Failing)).await;
        convict(&watcher, &leases[0], 10).await.unwrap();
        for lease in &leases[1..4] {
            publish(&watcher, lease, snapshot(State::Failing)).await;
        }
        let waiting = Refusal::Correlated {
            failing: 4,
            of: 4,
            awaited: "s0".into(),
        };
        assert_eq!(convict(&watcher, &leases[1], 11).await, Err(waiting));
    }

    async fn an_outage_goes_on_past_the_uncured_until_there_are_three_in_a_row(bench: impl Bench) {
        let watcher = bench.watcher("w").await;
        let mut leases = BTreeMap::new();
        for name in ["a", "b", "c", "d", "e", "f", "g"] {
            let lease = take(&watcher, &claim(name)).await.lease;
            publish(&watcher, &lease, snapshot(State::Failing)).await;
            leases.insert(name, lease);
        }
        let ask = async |name: &str| match convict(&watcher, &leases[name], 10).await {
            Ok(_) => "now".to_owned(),
            Err(Refusal::Correlated { awaited, .. }) => format!("after {awaited}"),
            Err(Refusal::OutageUncured { .. }) => "stopped".to_owned(),
            Err(refusal) => panic!("{refusal:?}"),
        };
        for (name, answer) in [
            ("a", "now"),
            ("b", "after a"),
            ("c", "after a"),
            ("a", "after b"),
            ("b", "now"),
        ] {
            assert_eq!(ask(name).await, answer, "{name}");
        }
        publish(&watcher, &leases["b"], snapshot(State::Healthy)).await;
        for name in ["d", "e", "f"] {
            let before = char::from(name.as_bytes()[0] - 1).to_string();
            assert_eq!(
                [ask(&before).await, ask(name).await],
                ["now".to_owned(), format!("after {before}")]
            );
            if name != "f" {
                assert_eq!(ask(&before).await, format!("after {name}"));
            }
        }
        assert_eq!(ask("e").await, "now");
        assert_eq!(ask("f").await, "after e");
        assert_eq!(ask("e").await, "now");
        assert!(matches!(
            convict(&watcher, &leases["e"], 10).await,
            Err(Refusal::GaveUp { .. })
        ));
        assert_eq!([ask("f").await, ask("g").await], ["stopped"; 2]);
        bench
            .admin()
            .arm(at(10), Scope::Fleet, "ops", None)
            .await
            .unwrap();
        assert_eq!(ask("g").await, "now");
    }
}

on_both_databases! {
    a_silent_watcher_shows_nothing_as_well_and_keeps_its_leases,
    a_watcher_that_has_just_lost_its_lock_raises_no_alert,
    an_overdue_server_is_not_counted_as_well_and_has_an_alert_unless_another_says_more,
    zombie_and_server_down_hand_over_at_most_every_five_minutes,
    waste_shows_its_present_watts_and_is_told_again_when_they_halve,
    a_row_that_its_watcher_has_yet_to_update_neither_begins_nor_ends_an_alert,
    a_repeated_gate_commit_doubles_no_record,
    a_heartbeat_does_not_queue_behind_a_fleets_commits,
    replicas_that_look_at_once_tell_a_change_once,
    one_subjects_notification_holds_up_no_others,
    what_was_told_from_memory_is_not_told_again_and_the_rest_is,
}

/// With no refusal, and proof of life.
fn seen(state: State, cause: Option<&str>) -> Snapshot {
    let mut snapshot = Snapshot {
        refusal: None,
        cause: cause.map(Into::into),
        ..snapshot(state)
    };
    snapshot.memory.unproved = None;
    snapshot
}

async fn look(store: &SqlStore, time: u64, survey: &Survey) -> Vec<String> {
    store.review_alerts(at(time), survey).await.unwrap();
    store
        .alerts()
        .await
        .unwrap()
        .into_iter()
        .map(|alert| alert.name)
        .collect()
}

/// Moves the database's record of every heartbeat back. On SQLite the reader's clock moves instead.
async fn age_heartbeats(site: &Site, seconds: u64) {
    if matches!(site.location, Location::Postgres(_)) {
        execute(
            &site.url,
            &format!("UPDATE watchers SET heartbeat_at = heartbeat_at - {seconds}000000"),
        )
        .await;
    }
}

async fn a_silent_watcher_shows_nothing_as_well_and_keeps_its_leases(site: Site) {
    let ((gate, _), store) = (gate_claim(&site, true).await, site.open().await);
    let watcher = store.register("a watcher").await.unwrap();
    publish(
        &watcher,
        &take(&watcher, &claim("a")).await.lease,
        seen(State::Healthy, None),
    )
    .await;
    watcher.heartbeat(at(0), &[]).await.unwrap();
    gate.gate_heartbeat(at(0), None).await.unwrap();
    let clock_was_set = Moment {
        wall: at(86_400).wall,
        ..at(29)
    };
    assert_eq!(
        store.subject_counts(clock_was_set).await.unwrap(),
        [("healthy".into(), 1)].into()
    );

    age_heartbeats(&site, 31).await;
    assert_eq!(
        store.subject_counts(at(31)).await.unwrap(),
        [("unwatched".into(), 1)].into()
    );
    assert!(!store.gate_summaries().await.unwrap()[0].is_running(at(31)));
    assert!(
        look(
            &store,
            31,
            &Survey {
                is_settling: true,
                ..Survey::default()
            }
        )
        .await
        .is_empty()
    );
    assert_eq!(
        look(&store, 31, &Survey::default()).await,
        ["WatcherDied"; 2]
    );
    let other = store.register("another").await.unwrap();
    assert!(matches!(
        other.claim(at(31), &[&claim("a")]).await.unwrap()[..],
        [Claimed::Theirs { .. }]
    ));

    watcher.heartbeat(at(40), &[]).await.unwrap();
    gate.gate_heartbeat(at(40), Some(Lag::Stuck)).await.unwrap();
    assert_eq!(look(&store, 40, &Survey::default()).await, ["WatcherDied"]);
    assert!(
        store.alerts().await.unwrap()[0]
            .summary
            .contains("a gate has a loop that is stuck")
    );
}

async fn a_watcher_that_has_just_lost_its_lock_raises_no_alert(site: Site) {
    let store = site.open().await;
    let watcher = store.register("a watcher").await.unwrap();
    take(&watcher, &claim("a")).await;
    watcher.heartbeat(at(0), &[]).await.unwrap();
    drop(watcher);
    while store.subjects(None).await.unwrap()[0].absence(at(1)) != Some(Absence::Died) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(look(&store, 1, &Survey::default()).await.is_empty());
    age_heartbeats(&site, 31).await;
    assert_eq!(look(&store, 31, &Survey::default()).await, ["WatcherDied"]);
}

async fn an_overdue_server_is_not_counted_as_well_and_has_an_alert_unless_another_says_more(
    site: Site,
) {
    let store = site.open().await;
    let watcher = store.register("a watcher").await.unwrap();
    let lease = take(&watcher, &claim("a")).await.lease;
    for (state, shown, alert) in [
        (State::Asleep, "overdue", "NoProofOfLife"),
        (State::Blind, "blind", "ProbeBlind"),
        (State::Busy, "overdue", "NoProofOfLife"),
        (State::Loading, "loading", "NoProofOfLife"),
    ] {
        publish(
            &watcher,
            &lease,
            Snapshot {
                refusal: None,
                ..snapshot(state)
            },
        )
        .await;
        assert_eq!(
            store.subject_counts(at(10)).await.unwrap(),
            [(shown.into(), 1)].into()
        );
        assert_eq!(look(&store, 10, &Survey::default()).await, [alert]);
    }
    let summary = store.alerts().await.unwrap().remove(0).summary;
    let parts = [&*journal::clock(at(6).wall), "is loading", "odd"];
    assert!(parts.iter().all(|part| summary.contains(part)), "{summary}");
    publish(&watcher, &lease, seen(State::Healthy, None)).await;
    assert!(look(&store, 11, &Survey::default()).await.is_empty());
}

async fn zombie_and_server_down_hand_over_at_most_every_five_minutes(site: Site) {
    let store = site.open().await;
    let watcher = store.register("a watcher").await.unwrap();
    let lease = take(&watcher, &claim("a")).await.lease;
    // The restore is over before the first look.
    publish(
        &watcher,
        &lease,
        seen(State::Failing, Some("connect_timeout")),
    )
    .await;
    convict(&watcher, &lease, 0).await.unwrap();
    publish(&watcher, &lease, seen(State::Recovering, None)).await;
    assert_eq!(look(&store, 1, &Survey::default()).await, ["ServerDown"]);

    let refusal = Some(RefusalCode::ObserveOnly.with_text("this watcher only reports"));
    publish(
        &watcher,
        &lease,
        Snapshot {
            refusal,
            ..seen(State::Failing, Some("timeout"))
        },
    )
    .await;
    assert_eq!(look(&store, 300, &Survey::default()).await, ["ServerDown"]);
    assert_eq!(look(&store, 301, &Survey::default()).await, ["Zombie"]);
}

async fn waste_shows_its_present_watts_and_is_told_again_when_they_halve(site: Site) {
    let store = site.open().await;
    for (time, watts, records) in [
        (0, 528.0, 1),
        (3600, 500.0, 0),
        (7200, 66.0, 1),
        (7210, 30.0, 0),
        (7500, 30.0, 1),
    ] {
        let waste = Some(Waste {
            summary: format!("{watts} W"),
            watts,
        });
        let told = store
            .review_alerts(
                at(time),
                &Survey {
                    waste,
                    ..Survey::default()
                },
            )
            .await
            .unwrap();
        let alert = store.alerts().await.unwrap().remove(0);
        assert_eq!(
            (alert.summary, alert.since, told.len()),
            (format!("{watts} W"), at(0).wall, records)
        );
    }
}

async fn a_row_that_its_watcher_has_yet_to_update_neither_begins_nor_ends_an_alert(site: Site) {
    let store = site.open().await;
    let watcher = store.register("a watcher").await.unwrap();
    let lease = take(&watcher, &claim("a")).await.lease;
    for (state, while_it_lags, afterwards) in [(State::Blind, 0, 1), (State::Healthy, 1, 0)] {
        publish(&watcher, &lease, seen(state, None)).await;
        watcher
            .heartbeat(at(0), &[("a".into(), Lag::Unsaved)])
            .await
            .unwrap();
        assert_eq!(
            look(&store, 1, &Survey::default()).await.len(),
            while_it_lags
        );
        watcher.heartbeat(at(0), &[]).await.unwrap();
        assert_eq!(look(&store, 1, &Survey::default()).await.len(), afterwards);
    }
}

async fn a_repeated_gate_commit_doubles_no_record(site: Site) {
    let (store, mut records) = (
        site.open().await,
        [journal::gate_started(true).about("gate", at(0))],
    );
    records[0].kind = "gate.returner".into();
    let (session, leased) = gate_claim(&site, true).await;
    let commit = async |lease, before| {
        let numbered = Numbered {
            before,
            records: &records,
        };
        session
            .commit_gate(lease, at(0), &gate::Changes::default(), numbered)
            .await
            .unwrap();
        store.returners().await.unwrap()
    };
    assert_eq!(
        [
            commit(&leased.lease, 0).await,
            commit(&leased.lease, 0).await
        ],
        [1, 1]
    );
    assert_eq!(commit(&leased.lease, 1).await, 2);
    let wattchdog_runtime::gate::GateClaim::Ours(again) =
        session.take_gate("gate", true).await.unwrap()
    else {
        panic!("the gate is another's")
    };
    assert_eq!(commit(&again.lease, 0).await, 3);
}

async fn a_heartbeat_does_not_queue_behind_a_fleets_commits(site: Site) {
    let watcher = Rc::new(site.open().await.register("a watcher").await.unwrap());
    let lease = take(&*watcher, &claim("a")).await.lease;
    let commits = Rc::new(Cell::new(0));
    let race = async {
        for _ in 0..100 {
            let (watcher, lease, commits) = (watcher.clone(), lease.clone(), commits.clone());
            tokio::task::spawn_local(async move {
                publish(&*watcher, &lease, seen(State::Healthy, None)).await;
                commits.set(commits.get() + 1);
            });
        }
        while commits.get() == 0 {
            tokio::task::yield_now().await;
        }
        watcher.heartbeat(at(0), &[]).await.unwrap();
        assert!(
            commits.get() < 50,
            "it waited for {} commits",
            commits.get()
        );
    };
    tokio::task::LocalSet::new().run_until(race).await;
}

async fn replicas_that_look_at_once_tell_a_change_once(site: Site) {
    let (store, replica) = (site.open().await, site.open().await);
    let watcher = store.register("a watcher").await.unwrap();
    let (lease, survey) = (take(&watcher, &claim("a")).await.lease, Survey::default());
    for state in [State::Blind, State::Healthy].repeat(5) {
        publish(&watcher, &lease, seen(state, None)).await;
        let (ours, theirs) = tokio::join!(
            store.review_alerts(at(1), &survey),
            replica.review_alerts(at(1), &survey)
        );
        assert_eq!(ours.unwrap().len() + theirs.unwrap().len(), 1);
    }
}

/// Takes all that the receiver may be sent now, and delivers none.
async fn due(store: &SqlStore, receiver: &str) -> Vec<Notification> {
    let mut all = Vec::new();
    while let Some(next) = store
        .take_notification(receiver, at(50).wall, Duration::from_secs(9))
        .await
        .unwrap()
    {
        all.push(next);
    }
    all
}

async fn one_subjects_notification_holds_up_no_others(site: Site) {
    let store = site.open().await;
    let watcher = store.register("a watcher").await.unwrap();
    store.enrol(at(0).wall, &["x"], &[]).await.unwrap();
    let (a, b) = (
        take(&watcher, &claim("a")).await.lease,
        take(&watcher, &claim("b")).await.lease,
    );
    for (lease, state) in [(&a, State::Blind), (&a, State::Healthy), (&b, State::Blind)] {
        publish(&watcher, lease, seen(state, None)).await;
        look(&store, 10, &Survey::default()).await;
    }
    let under_way = due(&store, "x").await;
    assert_eq!(
        Vec::from_iter(under_way.iter().map(|next| &next.alert.subject)),
        ["a", "b"]
    );
    store
        .settle_notification(under_way[0].id, None)
        .await
        .unwrap();
    assert!(due(&store, "x").await[0].resolved.is_some());
}

async fn what_was_told_from_memory_is_not_told_again_and_the_rest_is(site: Site) {
    let store = site.open().await;
    let alert = |subject| {
        Alert::new(
            "Zombie",
            subject,
            Severity::Critical,
            "words".into(),
            at(0).wall,
        )
    };
    let handover = |changes, unsent: &[(&str, Vec<Notification>)]| Handover {
        changes,
        records: vec![Change::Began.record(&alert("new"), at(1))],
        unsent: unsent
            .iter()
            .map(|(name, unsent)| ((*name).to_owned(), unsent.clone()))
            .collect(),
    };
    // `behind` has yet to hear that `old` began.
    store.enrol(at(0).wall, &["behind"], &[]).await.unwrap();
    store
        .adopt(at(0), &handover(vec![(alert("old"), Change::Began)], &[]))
        .await
        .unwrap();
    store
        .enrol(at(0).wall, &["told", "slow", "foreign"], &[])
        .await
        .unwrap();
    for receiver in ["told", "slow", "foreign"] {
        store
            .settle_notification(due(&store, receiver).await[0].id, None)
            .await
            .unwrap();
    }

    let unsent = Notification {
        id: 1,
        alert: alert("new"),
        resolved: None,
        attempts: 2,
    };
    let changes = vec![(alert("old"), Change::Ended), (alert("new"), Change::Began)];
    let receivers = [("behind", vec![]), ("told", vec![]), ("slow", vec![unsent])];
    store
        .adopt(at(9), &handover(changes, &receivers))
        .await
        .unwrap();
    assert_eq!(store.alerts().await.unwrap(), [alert("new")]);
    assert_eq!(
        store.undelivered().await.unwrap(),
        [
            ("behind".into(), 2),
            ("foreign".into(), 2),
            ("slow".into(), 1)
        ]
    );
    assert_eq!(store.journal("new", ALL).await.unwrap().len(), 1);
}
