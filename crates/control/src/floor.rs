//! The share of the GPU nodes that stays in service, whatever doubts there are. The gate and Slurm both keep it.

pub const DEFAULT_FLOOR: f64 = 0.8;
/// In floating point, `(1.0 - 0.8) * 10.0` is just below 2.
const ROUNDING: f64 = 1e-9;

/// Whether one more node may be taken out. A small fleet can spare one, unless it is the last.
pub fn can_spare(in_service: usize, all: usize, floor: f64) -> bool {
    let most_out = ((1.0 - floor) * all as f64 + ROUNDING) as usize;
    floor == 0.0 || in_service > 1 && all - in_service < most_out.max(1)
}
