//! The share of the GPU nodes that stays in service, whatever doubts there are. The gate and Slurm both keep it.

pub const DEFAULT_FLOOR: f64 = 0.8;
/// In floating point, `(1.0 - 0.8) * 10.0` is just below 2.
const ROUNDING: f64 = 1e-9;

/// The nodes that the floor is a share of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capacity {
    pub in_service: usize,
    pub all: usize,
}

impl Capacity {
    /// Whether one more node may be taken out. A small fleet can spare one, unless it is the last.
    pub fn can_spare(self, floor: f64) -> bool {
        let most_out = ((1.0 - floor) * self.all as f64 + ROUNDING) as usize;
        self.in_service > 1 && self.all - self.in_service < most_out.max(1)
    }
}
