//! What `burn` has measured, by each card's peers.

use wattchdog_health::ledger::{Batch, Event};
use wattchdog_health::speed::cards::{Measurements, Wanted};
use wattchdog_health::{GpuUuid, Verdict};

use super::*;

on_both_databases! {
    a_cards_own_passes_and_the_latest_of_its_peers_are_read,
}

fn uuid(card: u64) -> GpuUuid {
    format!("GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8{card:04}")
        .try_into()
        .unwrap()
}

fn run(card: u64, time: u64, peers: &str, verdict: Verdict) -> Event {
    let measurements = Measurements {
        peers: peers.into(),
        figures: [("time".into(), time as f64)].into(),
    };
    Event {
        time: at(time).wall,
        uuid: Some(uuid(card)),
        verdict: Some(verdict),
        measurements: Some(measurements),
        ..Event::default()
    }
}

async fn a_cards_own_passes_and_the_latest_of_its_peers_are_read(site: Site) {
    let store = site.open().await;
    let mut events = vec![
        run(0, 1, "it's", Verdict::Ok),
        run(0, 2, "it's", Verdict::Config),
        run(0, 3, "other", Verdict::Ok),
    ];
    events.extend((1..=600).map(|card| run(card, 100 + card, "it's", Verdict::Ok)));
    let batch = Batch {
        events,
        ..Batch::default()
    };
    for _ in 0..2 {
        store.record(&batch).await.unwrap();
    }
    let runs = store
        .past_runs(&Wanted([("it's".into(), [uuid(0)].into())].into()))
        .await
        .unwrap();
    let times = Vec::from_iter(
        runs.iter()
            .map(|run| run.measurements.figures["time"] as u64),
    );
    assert_eq!(times, Vec::from_iter([1].into_iter().chain(201..=700)));
}
