//! Copies between one card and the host, and to another card. Each is timed, and its data compared.

use fastrand::Rng;
use wattchdog_health::GpuUuid;

use crate::driver::Gpu;
use crate::sensors::Sensors;
use crate::{Order, Reporter, Result, Stage};

/// Enough for a link to reach its full speed.
const MOST_BYTES: usize = 256 << 20;

fn difference(what: &str, sent: &[u64], came: &[u64], seed: u32) -> Option<String> {
    let wrong = sent
        .iter()
        .zip(came)
        .filter(|(sent, came)| sent != came)
        .count();
    (wrong > 0).then(|| {
        format!(
            "{what} changed {wrong} of {} words, with seed {seed}",
            sent.len()
        )
    })
}

pub fn test(order: &Order, peer: Option<&GpuUuid>, reporter: &mut Reporter) -> Result<()> {
    reporter.begin(Stage::Links);
    Sensors::of_idle_card(&order.gpu)?;
    let gpu = Gpu::open(&order.gpu)?;
    let words = MOST_BYTES.min(gpu.free_and_total_bytes()?.0 / 16) / size_of::<u64>();
    let buffer = gpu.allocate(words * size_of::<u64>())?;
    let sent = gpu.allocate_on_host(words)?;
    let came = gpu.allocate_on_host(words)?;
    let mut random = Rng::with_seed(order.seed.into());
    sent.fill_with(|| random.u64(..));

    let links = &mut reporter.update.links;
    links.from_host_gb_per_s = gpu.bandwidth(buffer.bytes, || gpu.write(buffer, sent))?;
    links.to_host_gb_per_s = gpu.bandwidth(buffer.bytes, || gpu.read_into(buffer, came))?;
    links.wrong = difference("a copy from the host and back", sent, came, order.seed);
    reporter.send();

    let links = &mut reporter.update.links;
    let Some(peer_uuid) =
        peer.filter(|peer| links.wrong.is_none() && Sensors::of_idle_card(peer).is_ok())
    else {
        return Ok(());
    };
    let peer = Gpu::open(peer_uuid)?;
    let far_buffer = peer.allocate(buffer.bytes)?;
    peer.time(|| peer.clear(far_buffer))?;
    gpu.make_current()?;
    links.peer = Some(peer_uuid.clone());
    links.has_peer_access = gpu.try_peer_access(&peer)?;
    links.to_peer_gb_per_s =
        gpu.bandwidth(buffer.bytes, || gpu.copy_to_peer(buffer, &peer, far_buffer))?;
    peer.make_current()?;
    peer.read_into(far_buffer, came)?;
    links.wrong = difference(
        &format!("a copy to {}", peer_uuid.as_str()),
        sent,
        came,
        order.seed,
    );
    Ok(())
}
