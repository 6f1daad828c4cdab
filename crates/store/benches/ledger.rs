//! Looks up 8,000 GPUs among a million condemned ones, beside asking for each alone. It uses SQLite,
//! or the empty store that `WATTCHDOG_STATE` names.

use std::time::Instant;

use wattchdog_health::ledger::{Batch, Event, Kind};
use wattchdog_health::{GpuUuid, Serial};
use wattchdog_store::{Location, SqlStore};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let location = std::env::var("WATTCHDOG_STATE")
        .map_or(Ok(Location::Folder(folder.path().into())), |url| {
            Location::parse(url.as_str())
        })?;
    let store = SqlStore::open(&location).await?;
    if store.has_ledger_entries().await? {
        return Err(
            "this store has a ledger, and the benchmark would add a million GPUs to it".into(),
        );
    }
    let mut rng = fastrand::Rng::with_seed(1);
    let events = Vec::from_iter((0..1_000_000).map(|_| Event {
        kind: Kind::Condemn,
        uuid: GpuUuid::parse(&format!(
            "{:08x}-5f60-7182-93a4-{:012x}",
            rng.u32(..),
            rng.u64(1..1 << 48)
        )),
        serial: Serial::parse(&format!("1{:012}", rng.u64(..1_000_000_000_000))),
        reason: "Row remapping has failed".into(),
        ..Event::default()
    }));
    let (batch, start) = (
        Batch {
            events,
            ..Batch::default()
        },
        Instant::now(),
    );
    store.record(&batch).await?;
    println!("writing 1,000,000: {:.1?}", start.elapsed());

    let mut times = Vec::new();
    for wanted in batch.events.chunks(8000).step_by(14) {
        let (uuids, serials): (Vec<_>, Vec<_>) = wanted
            .iter()
            .filter_map(|event| event.uuid.as_ref().zip(event.serial.as_ref()))
            .unzip();
        let start = Instant::now();
        assert!(store.look_up(&uuids, &serials).await?.0.len() >= uuids.len());
        let together = start.elapsed();
        for (uuid, serial) in uuids.iter().zip(&serials) {
            store.look_up(&[uuid], &[serial]).await?;
        }
        times.push((together, start.elapsed() - together));
    }
    times.sort();
    let (together, alone) = times[times.len() / 2];
    println!(
        "8,000 in one lookup: {together:.1?}, or {:.3} of the time that 8,000 lookups take",
        together.div_duration_f64(alone)
    );
    Ok(())
}
