//! Judges the bus bandwidth of an nccl-tests run.

use crate::RuleId;
use crate::evidence::Bandwidth;
use crate::profile::Shortfall;

const GIB: f64 = (1_u64 << 30) as f64;
/// The floors are for messages of 8 GiB. nccl-tests rounds a size down to whole elements on each rank.
const LARGE_MESSAGE: f64 = 0.99 * 8.0 * GIB;
/// Where the cards' memory holds no such message, one of this size comes near the same bandwidth.
const REDUCED_MESSAGE: f64 = 0.99 * GIB;
/// The share of the floor that a reduced message must reach.
const REDUCED_SHARE: f64 = 0.9;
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
            && run.hosts.len() == 1
            && run.ranks == *ranks
            && words.iter().all(|word| model.contains(word))
            && !model.contains("NVL")
    };
    let seen = format!(
        "{:.0} GB/s at {:.3} GiB, on {} x {}",
        run.bus_gbps,
        run.bytes / GIB,
        run.ranks,
        run.model
    );
    // One GPU sends nothing, so its bus bandwidth is zero.
    let floor = floor
        .or(FLOORS.iter().find(fits).map(|floor| floor.2))
        .filter(|_| run.ranks > 1);
    let Some(mut floor) = floor else {
        return Some((
            if run.is_checked {
                RuleId::NcclNoFloor
            } else {
                RuleId::NcclUnchecked
            },
            None,
            seen,
        ));
    };
    let mut is_large = run.bytes >= LARGE_MESSAGE;
    if !is_large && run.is_reduced && run.bytes >= REDUCED_MESSAGE {
        floor *= REDUCED_SHARE;
        is_large = true;
    }
    if run.bus_gbps >= floor {
        None
    } else if is_large {
        Some((
            RuleId::NcclSlow,
            None,
            format!("{seen}; the floor is {floor:.0} GB/s"),
        ))
    } else {
        Some((RuleId::NcclSmall, None, seen))
    }
}
