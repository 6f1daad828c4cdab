//! Tells a slowdown that lasts from one that a single reading happened to catch.
//!
//! NVML also reports a hardware slowdown while a card changes its clocks, so the flag alone is no fault.

use crate::profile::Shortfall;
use crate::{Card, Evidence, RuleId};

/// A healthy card's counters stay at zero, or at a few seconds.
const LASTING_SECONDS: f64 = 60.0;
/// A card that is being slowed for heat hovers within a few degrees of its limit.
const HOT_MARGIN_C: f64 = 5.0;
/// For a card that gives no margin. Cards begin to slow down between 83 and 95 C.
const HOT_C: f64 = 80.0;
/// HBM begins to slow the card down at about 95 C.
const HOT_MEMORY_C: f64 = 90.0;

/// What the readings of one card say of slowdowns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slowdown {
    /// How often the hardware's flags were read.
    pub readings: u32,
    /// In how many of those readings one of them was on.
    pub slowed_readings: u32,
    pub is_hardware_thermal: bool,
    pub is_power_brake: bool,
    /// The driver, and not the hardware, is lowering the clocks for heat.
    pub is_software_thermal: bool,
    /// The driver's counters of the time spent in each kind.
    pub hardware_thermal_seconds: Option<f64>,
    pub power_brake_seconds: Option<f64>,
    pub software_thermal_seconds: Option<f64>,
}

impl Slowdown {
    pub(crate) fn and(self, later: Self) -> Self {
        Self {
            readings: self.readings + later.readings,
            slowed_readings: self.slowed_readings + later.slowed_readings,
            is_hardware_thermal: self.is_hardware_thermal || later.is_hardware_thermal,
            is_power_brake: self.is_power_brake || later.is_power_brake,
            is_software_thermal: self.is_software_thermal || later.is_software_thermal,
            hardware_thermal_seconds: later
                .hardware_thermal_seconds
                .or(self.hardware_thermal_seconds),
            power_brake_seconds: later.power_brake_seconds.or(self.power_brake_seconds),
            software_thermal_seconds: later
                .software_thermal_seconds
                .or(self.software_thermal_seconds),
        }
    }

    /// The hardware's slowdown as nvidia-smi names it, and the counter of that kind.
    fn cause(&self) -> (&'static str, Option<f64>) {
        if self.is_power_brake {
            ("HW Power Brake Slowdown", self.power_brake_seconds)
        } else if self.is_hardware_thermal {
            ("HW Thermal Slowdown", self.hardware_thermal_seconds)
        } else {
            ("HW Slowdown", None)
        }
    }
}

/// `None` if no temperature was read.
fn is_hot(card: &Card) -> Option<bool> {
    let readings = &card.readings;
    if readings
        .memory_temperature_c
        .is_some_and(|degrees| degrees >= HOT_MEMORY_C)
    {
        return Some(true);
    }
    let by_margin = readings
        .thermal_margin_c
        .map(|margin| margin <= HOT_MARGIN_C);
    by_margin.or(readings.temperature_c.map(|degrees| degrees >= HOT_C))
}

/// Whether the driver is lowering the clocks for heat, and the temperature or the counter bears that out.
pub(crate) fn is_slowed_by_driver(card: &Card) -> bool {
    let has_lasted = card.slowdown.software_thermal_seconds >= Some(LASTING_SECONDS);
    card.slowdown.is_software_thermal && is_hot(card).unwrap_or(has_lasted)
}

/// One for each card that the hardware was slowing down in any reading.
pub(crate) fn shortfalls(evidence: &Evidence) -> Vec<Shortfall> {
    let read = Vec::from_iter(
        evidence
            .cards
            .iter()
            .filter(|card| card.slowdown.readings > 0),
    );
    // nvidia-smi reads the cards one after another, so that is several readings of the host's one signal.
    let is_host_braking = read.len() > 1 && read.iter().all(|card| card.slowdown.is_power_brake);
    let mut shortfalls = Vec::new();
    for (at, card) in evidence.cards.iter().enumerate() {
        if card.slowdown.slowed_readings > 0 {
            shortfalls.push((rule(card, is_host_braking), Some(at), detail(card)));
        }
    }
    shortfalls
}

fn rule(card: &Card, is_host_braking: bool) -> RuleId {
    let slowdown = &card.slowdown;
    let (_, seconds) = slowdown.cause();
    let is_repeated =
        slowdown.slowed_readings > 1 && 2 * slowdown.slowed_readings > slowdown.readings;
    if is_repeated || seconds >= Some(LASTING_SECONDS) || is_hot(card) == Some(true) {
        return RuleId::ThrottleHardware;
    }
    let has_ended = slowdown.slowed_readings < slowdown.readings;
    if has_ended {
        return RuleId::ThrottlePassing;
    }
    if is_host_braking {
        return RuleId::ThrottleHardware;
    }
    // The hardware has named a cause, and neither a counter nor a low temperature says that it is brief.
    let is_cause_open =
        slowdown.is_power_brake || slowdown.is_hardware_thermal && is_hot(card).is_none();
    if is_cause_open && seconds.is_none() {
        RuleId::ThrottleUnconfirmed
    } else {
        RuleId::ThrottlePassing
    }
}

fn detail(card: &Card) -> String {
    let Slowdown {
        readings,
        slowed_readings,
        ..
    } = card.slowdown;
    let (cause, seconds) = card.slowdown.cause();
    let mut detail = match readings {
        1 => format!("{cause} was active in the one reading"),
        _ => format!("{cause} was active in {slowed_readings} of {readings} readings"),
    };
    if let Some(degrees) = card.readings.temperature_c {
        detail += &format!(", at {degrees} C");
    }
    if let Some(seconds) = seconds {
        detail += &format!(", and for {seconds:.1} s in all");
    }
    detail
}
