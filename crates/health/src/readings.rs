//! A card's figures, as its tool gave them. They are shown to the user, and compared between cards.

/// Each is `None` if no tool gave it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Readings {
    pub memory_mib: Option<u64>,
    pub temperature_c: Option<f64>,
    pub memory_temperature_c: Option<f64>,
    /// How far the card is below its highest operating temperature. nvidia-smi calls it T.Limit.
    pub thermal_margin_c: Option<f64>,
    pub power_limit_w: Option<f64>,
    /// An idle link drops to generation 1, so this is never judged.
    pub pcie_generation: Option<u32>,
    /// Both counts are since the driver was loaded or the card was reset.
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
}

impl Readings {
    /// Takes from `earlier` each figure that is missing here.
    pub(crate) fn or(self, earlier: Self) -> Self {
        Self {
            memory_mib: self.memory_mib.or(earlier.memory_mib),
            temperature_c: self.temperature_c.or(earlier.temperature_c),
            memory_temperature_c: self.memory_temperature_c.or(earlier.memory_temperature_c),
            thermal_margin_c: self.thermal_margin_c.or(earlier.thermal_margin_c),
            power_limit_w: self.power_limit_w.or(earlier.power_limit_w),
            pcie_generation: self.pcie_generation.or(earlier.pcie_generation),
            ecc_corrected: self.ecc_corrected.or(earlier.ecc_corrected),
            ecc_uncorrected: self.ecc_uncorrected.or(earlier.ecc_uncorrected),
        }
    }
}
