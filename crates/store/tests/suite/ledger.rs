//! The ledger's tables.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use wattchdog_health::ledger::import::Item;
use wattchdog_health::ledger::{Batch, Event, Kind, Place, digest};
use wattchdog_health::{GpuUuid, Serial, Verdict};
use wattchdog_store::{EventCursor, MIGRATIONS, Spool};

use super::*;

on_both_databases! {
    what_is_recorded_comes_back_whole_and_only_once,
    a_lookup_finds_a_gpu_its_serial_and_its_board,
    a_batch_that_fails_leaves_nothing,
    writers_at_once_lose_no_decision,
    only_the_output_of_old_passes_is_aged,
    a_store_of_format_4_keeps_all_its_output,
    a_check_leaves_the_ageing_to_a_service,
    an_import_that_breaks_off_leaves_no_decision_that_its_file_overturns,
    the_pages_of_an_export_miss_and_repeat_nothing,
}

fn event(card: u32, kind: Kind, second: u64) -> Event {
    Event {
        time: at(second).wall,
        kind,
        uuid: GpuUuid::parse(&format!("{card:08x}-5f60-7182-93a4-b5c6d7e8f901")),
        serial: Serial::parse(&format!("0165{:09}", card / 2 + 1)),
        reason: "it's \0 <bad>".into(),
        ..Event::default()
    }
}

fn batch(events: impl IntoIterator<Item = Event>) -> Batch {
    Batch {
        events: events.into_iter().collect(),
        ..Batch::default()
    }
}

async fn what_is_recorded_comes_back_whole_and_only_once(site: Site) {
    let (store, raw) = (site.open().await, "raw \0 output ".repeat(1000));
    let place = Some(Place {
        node: "n\0'1".into(),
        price_per_hour: Some(9.5),
        ..Place::default()
    });
    let events = [
        Event {
            place,
            evidence: Some(digest(&raw)),
            ..event(1, Kind::Check, 1)
        },
        event(1, Kind::Condemn, 2),
    ];
    let batch = Batch {
        evidence: [(digest(&raw), raw.clone())].into(),
        ..batch(events)
    };
    assert_eq!(
        [
            store.record(&batch).await.unwrap(),
            store.record(&batch).await.unwrap()
        ],
        [2, 0]
    );
    assert_eq!(site.open().await.history(None).await.unwrap(), batch.events);
    assert_eq!(store.evidence(&digest(&raw)).await.unwrap(), Some(raw));
}

async fn a_lookup_finds_a_gpu_its_serial_and_its_board(site: Site) {
    let (store, wanted) = (site.open().await, event(4, Kind::Check, 1));
    let others = [
        Event {
            uuid: None,
            ..event(4, Kind::Condemn, 2)
        },
        Event {
            serial: None,
            ..event(5000, Kind::Condemn, 2)
        },
    ];
    store
        .record(&batch(
            (0..1200)
                .map(|card| event(card, Kind::Check, 1))
                .chain(others.clone()),
        ))
        .await
        .unwrap();
    let (uuid, serial) = (
        wanted.uuid.as_ref().unwrap(),
        wanted.serial.as_ref().unwrap(),
    );
    for (uuids, serials) in [
        (&[uuid][..], &[][..]),
        (&[], &[serial]),
        (&[uuid], &[serial]),
    ] {
        let entries = store.look_up(uuids, serials).await.unwrap();
        assert!(entries.0.len() == 3 && entries.decision(Some(uuid), None).unwrap().is_condemned);
    }
    assert_eq!(
        store
            .look_up(&[others[1].uuid.as_ref().unwrap()], &[])
            .await
            .unwrap()
            .0
            .len(),
        1
    );
    assert_eq!(
        [
            store.entries(true).await.unwrap().0.len(),
            store.look_up(&[], &[]).await.unwrap().0.len()
        ],
        [4, 0]
    );
}

async fn a_batch_that_fails_leaves_nothing(site: Site) {
    let store = site.open().await;
    assert!(
        store
            .record(&batch(
                (0..1200)
                    .map(|card| event(card, Kind::Condemn, 1))
                    .chain([Event::default()])
            ))
            .await
            .is_err()
    );
    assert!(
        !store.has_ledger_entries().await.unwrap() && store.history(None).await.unwrap().is_empty()
    );
}

async fn writers_at_once_lose_no_decision(site: Site) {
    let write = async |kind: Kind, second: u64| {
        let store = site.open().await;
        for card in 0..30 {
            store
                .record(&batch([event(card, kind, second)]))
                .await
                .unwrap();
        }
    };
    tokio::join!(
        write(Kind::Check, 3),
        write(Kind::Condemn, 2),
        write(Kind::Pardon, 1)
    );
    let entries = site.open().await.entries(false).await.unwrap().0;
    assert!(
        entries.len() == 30
            && entries
                .values()
                .all(|entry| entry.last_seen.is_some()
                    && entry.decision.as_ref().unwrap().is_condemned)
    );
}

fn pass(card: u32, second: u64) -> Event {
    Event {
        verdict: Some(Verdict::Ok),
        node_verdict: Some(Verdict::Ok),
        ..event(card, Kind::Check, second)
    }
}

/// Each output is named for what refers to it.
fn sightings() -> Batch {
    let failure = |card, second| Event {
        verdict: Some(Verdict::Reset),
        ..pass(card, second)
    };
    let mut batch = Batch::default();
    for (output, event) in [
        ("old pass", pass(0, 1)),
        ("new pass", pass(0, 100)),
        ("passed again", pass(0, 101)),
        ("passed again", pass(0, 2)),
        ("failure", failure(0, 3)),
        ("neighbour failed", failure(1, 4)),
        ("neighbour failed", pass(0, 4)),
        (
            "port down",
            Event {
                node_verdict: Some(Verdict::Inconclusive),
                ..pass(2, 9)
            },
        ),
        (
            "from an old export",
            Event {
                node_verdict: None,
                ..pass(3, 10)
            },
        ),
        ("condemnation", event(10, Kind::Condemn, 5)),
        ("claimed", pass(10, 6)),
        (
            "suspension",
            Event {
                suspends: true,
                ..event(20, Kind::Pardon, 7)
            },
        ),
        ("board condemned", pass(30, 8)),
    ] {
        batch.events.push(Event {
            evidence: Some(digest(output)),
            ..event
        });
        batch.evidence.insert(digest(output), output.into());
    }
    batch.events.push(Event {
        uuid: None,
        ..event(30, Kind::Condemn, 0)
    });
    batch
}

async fn aged(store: &SqlStore, batch: &Batch) -> Vec<String> {
    let mut gone = Vec::new();
    for (digest, output) in &batch.evidence {
        if store.evidence(digest).await.unwrap().is_none() {
            gone.push(output.clone());
        }
    }
    gone
}

async fn only_the_output_of_old_passes_is_aged(site: Site) {
    let (store, all) = (site.open().await, sightings());
    for event in &all.events {
        store
            .record(&Batch {
                events: vec![event.clone()],
                ..all.clone()
            })
            .await
            .unwrap();
    }
    assert!(!store.age_out(at(50).wall).await.unwrap());
    assert_eq!(aged(&store, &all).await, ["old pass"]);
    assert_eq!(store.history(None).await.unwrap().len(), all.events.len());

    let mut many = Batch::default();
    for second in 200..320 {
        let output = second.to_string();
        let evidence = Some(digest(&output));
        many.events.push(Event {
            evidence,
            ..pass(0, second)
        });
        many.evidence.insert(digest(&output), output);
    }
    store.record(&many).await.unwrap();
    while store.age_out(at(999).wall).await.unwrap() {}
    assert_eq!(aged(&store, &many).await.len(), 120);
}

async fn a_store_of_format_4_keeps_all_its_output(site: Site) {
    SqlStore::open_with(&site.location, &MIGRATIONS[..1])
        .await
        .unwrap()
        .close()
        .await;
    let mut old = sightings();
    old.events
        .retain(|event| ![at(6).wall, at(8).wall].contains(&event.time));
    old.events
        .iter_mut()
        .for_each(|event| event.node_verdict = None);
    let mut rows = String::new();
    for event in &old.events {
        let kind = serde_json::to_value(event.kind).unwrap();
        rows += &format!(
            "INSERT INTO gpu_events VALUES ('{}', {}, '{}', '', '{}');",
            event.key().unwrap(),
            event.time.as_microsecond(),
            kind.as_str().unwrap(),
            serde_json::to_string(event).unwrap().replace('\'', "''")
        );
    }
    // An empty text, packed.
    for digest in old.evidence.keys() {
        rows += &format!(
            "INSERT INTO gpu_evidence VALUES ('{digest}', 'H4sIAAAAAAAAAwMAAAAAAAAAAAA=');"
        );
    }
    execute(&site.url, &rows).await;
    let store = site.open().await;
    let same_output = Event {
        evidence: Some(digest("old pass")),
        ..pass(0, 20)
    };
    store
        .record(&Batch {
            events: vec![same_output],
            ..old.clone()
        })
        .await
        .unwrap();
    store.age_out(at(50).wall).await.unwrap();
    assert_eq!(aged(&store, &old).await, [] as [&str; 0]);
}

async fn a_check_leaves_the_ageing_to_a_service(site: Site) {
    let (store, all) = (site.open().await, sightings());
    let now = Timestamp::now();
    let old = Event {
        time: now - Duration::from_secs(60),
        ..all.events[0].clone()
    };
    store
        .record(&Batch {
            events: vec![old],
            ..all.clone()
        })
        .await
        .unwrap();
    store.age_out(Timestamp::UNIX_EPOCH).await.unwrap();
    store.age_after_check(now, Duration::ZERO).await.unwrap();
    assert!(aged(&store, &all).await.is_empty());
    store
        .age_after_check(now + Duration::from_hours(8 * 24), Duration::ZERO)
        .await
        .unwrap();
    assert_eq!(aged(&store, &all).await, ["old pass"]);
}

async fn an_import_that_breaks_off_leaves_no_decision_that_its_file_overturns(site: Site) {
    let store = site.open().await;
    let mut events = Vec::from_iter((0..1500).map(|card| event(card, Kind::Condemn, card.into())));
    events.push(event(0, Kind::Pardon, 2000));
    // The store refuses the middle of it.
    events[700] = Event {
        kind: Kind::Condemn,
        ..Event::default()
    };
    let mut spool = Spool::new(tempfile::tempfile().unwrap());
    events
        .into_iter()
        .for_each(|event| spool.push(&Item::Event(Box::new(event))).unwrap());
    assert!(store.import(spool).await.is_err());
    let entries = store.entries(false).await.unwrap();
    assert!(
        !entries
            .decision(event(0, Kind::Check, 0).uuid.as_ref(), None)
            .unwrap()
            .is_condemned
    );
}

async fn the_pages_of_an_export_miss_and_repeat_nothing(site: Site) {
    let store = site.open().await;
    let kinds = |card| [event(card, Kind::Condemn, 1), event(card, Kind::Check, 1)];
    store
        .record(&batch((0..600).flat_map(kinds)))
        .await
        .unwrap();
    let (mut cursor, mut events, mut last, mut entries) =
        (EventCursor::default(), vec![], String::new(), vec![]);
    for _ in 0..4 {
        events.extend(store.next_events(&mut cursor).await.unwrap());
        entries.extend(store.next_entries(&mut last).await.unwrap().0);
    }
    assert!(events == store.history(None).await.unwrap() && entries.len() == 600);
}

/// Counts the times that the client speaks after the server has, and notes which of them held a GPU.
fn counting_proxy(server: String, turns: Arc<[AtomicUsize; 2]>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, has_answered) = (
                TcpStream::connect(&server).unwrap(),
                Arc::new(AtomicUsize::new(1)),
            );
            for (is_client, mut from, mut to) in [
                (
                    true,
                    client.try_clone().unwrap(),
                    server.try_clone().unwrap(),
                ),
                (false, server, client),
            ] {
                let (turns, has_answered, mut buffer) =
                    (turns.clone(), has_answered.clone(), vec![0; 1 << 16]);
                std::thread::spawn(move || {
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        if has_answered.swap((!is_client).into(), Ordering::SeqCst) == 1
                            && is_client
                        {
                            let turn = turns[0].fetch_add(1, Ordering::SeqCst) + 1;
                            turns[1].fetch_max(
                                if buffer[..length].windows(4).any(|bytes| bytes == b"gpus") {
                                    turn
                                } else {
                                    0
                                },
                                Ordering::SeqCst,
                            );
                        }
                        let _ = to.write_all(&buffer[..length]);
                    }
                });
            }
        }
    });
    address
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/live/run"]
async fn on_postgres_8000_gpus_are_looked_up_in_one_round_trip() {
    let (site, all) = (
        Site::postgres().await,
        batch((0..8000).map(|card| event(card, Kind::Condemn, 1))),
    );
    site.open().await.record(&all).await.unwrap();
    let (server, turns) = (
        site.url.split(['@', '/']).rev().nth(1).unwrap(),
        Arc::<[AtomicUsize; 2]>::default(),
    );
    let url = site
        .url
        .replace(server, &counting_proxy(server.into(), turns.clone()));
    let store = SqlStore::open(&Location::parse(&url).unwrap())
        .await
        .unwrap();
    store.has_ledger_entries().await.unwrap();
    tokio::time::sleep(Duration::from_millis(500)).await;

    let (uuids, serials): (Vec<_>, Vec<_>) = all
        .events
        .iter()
        .filter_map(|event| event.uuid.as_ref().zip(event.serial.as_ref()))
        .unzip();
    let before = turns[0].load(Ordering::SeqCst);
    assert_eq!(store.look_up(&uuids, &serials).await.unwrap().0.len(), 8000);
    assert_eq!(
        turns.each_ref().map(|turn| turn.load(Ordering::SeqCst)),
        [before + 1; 2]
    );
}
