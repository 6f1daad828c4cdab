//! Judges the bus bandwidth of an nccl-tests run.

use crate::case::Bandwidth;
use crate::profile::Shortfall;

const LARGE_MESSAGE: f64 = (8_u64 << 30) as f64;
/// All-reduce on one node, as Azure's health checks have it: words of the model, cards, and GB/s.
const FLOORS: [(&[&str], usize, f64); 5] = [
    (&["A100", "SXM"], 8, 228.0),
    (&["H100", "HBM3"], 8, 460.0),
    (&["H200"], 8, 431.0),
    (&["MI300X"], 8, 314.0),
    (&["A100", "PCIE"], 4, 25.0),
];

/// `floor` is the profile's, in GB/s.
pub fn shortfall(run: &Bandwidth, floor: Option<f64>) -> Option<Shortfall> {
    let model = run.model.to_uppercase();
    let fits = |(words, ranks, _): &&(&[&str], usize, f64)| {
        run.is_all_reduce
            && run.hosts == 1
            && run.ranks == *ranks
            && words.iter().all(|word| model.contains(word))
            && !model.contains("NVL")
    };
    let seen = format!(
        "{:.0} GB/s at {:.3} GiB, on {} x {}",
        run.bus_gbps,
        run.bytes / f64::from(1 << 30),
        run.ranks,
        run.model
    );
    match floor.or(FLOORS.iter().find(fits).map(|floor| floor.2)) {
        Some(floor) if run.bus_gbps >= floor => None,
        _ if run.bytes < 0.99 * LARGE_MESSAGE => Some(("nccl.small", None, seen)),
        Some(floor) => Some(("nccl.slow", None, format!("{seen}; the floor is {floor} GB/s"))),
        None => Some(("nccl.no_floor", None, seen)),
    }
}
