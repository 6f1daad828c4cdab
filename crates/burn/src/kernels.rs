//! The PTX that `kernels/build.py` has made, and the GPUs on which it has passed.

use wattchdog_health::ledger;

use crate::driver::Capability;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Ptx {
    Memory,
    Scalar,
    Turing,
    Ampere,
    Ada,
    Hopper,
}

const PROVEN: &str = include_str!("../kernels/proven.txt");

impl Ptx {
    pub fn text(self) -> &'static str {
        match self {
            Self::Memory => include_str!("../kernels/ptx/memory.ptx"),
            Self::Scalar => include_str!("../kernels/ptx/scalar.ptx"),
            Self::Turing => include_str!("../kernels/ptx/turing.ptx"),
            Self::Ampere => include_str!("../kernels/ptx/ampere.ptx"),
            Self::Ada => include_str!("../kernels/ptx/ada.ptx"),
            Self::Hopper => include_str!("../kernels/ptx/hopper.ptx"),
        }
    }

    pub fn is_for(self, capability: Capability) -> bool {
        let is_hopper = capability == Capability(9, 0);
        match self {
            Self::Memory | Self::Scalar => capability >= Capability(6, 0),
            Self::Turing => capability == Capability(7, 5),
            Self::Ampere => capability >= Capability(8, 0),
            // Hopper has no fp8 `mma.sync` in hardware.
            Self::Ada => capability >= Capability(8, 9) && !is_hopper,
            Self::Hopper => is_hopper,
        }
    }
}

/// It changes with any kernel.
pub fn digest() -> String {
    let all = String::from_iter(
        <Ptx as strum::VariantArray>::VARIANTS
            .iter()
            .map(|ptx| ptx.text()),
    );
    ledger::digest(&all)[..12].to_owned()
}

pub fn is_proven(capability: &str) -> bool {
    is_listed(PROVEN, &digest(), capability)
}

fn is_listed(list: &str, digest: &str, capability: &str) -> bool {
    list.lines()
        .any(|line| line.split_whitespace().take(2).eq([digest, capability]))
}

#[test]
fn a_pass_proves_only_its_own_kernels_on_its_own_generation() {
    let list = "# abc 8.0\nabc 9.0 H100, driver 580\n";
    assert!(is_listed(list, "abc", "9.0"));
    assert!(!is_listed(list, "abd", "9.0"));
    assert!(!is_listed(list, "abc", "8.0"));
}
