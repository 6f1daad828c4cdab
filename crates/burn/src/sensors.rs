//! A card's power, temperature and clock under load, from NVML.

use nvml_wrapper::Nvml;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use serde::{Deserialize, Serialize};
use wattchdog_health::GpuUuid;
use wattchdog_health::burn::{Conditions, End, Throttle};
use wattchdog_health::speed::median;

use crate::Result;

const THROTTLES: [(ThrottleReasons, Throttle); 4] = [
    (ThrottleReasons::SW_POWER_CAP, Throttle::PowerLimit),
    (
        ThrottleReasons::SW_THERMAL_SLOWDOWN,
        Throttle::SoftwareThermal,
    ),
    (
        ThrottleReasons::HW_THERMAL_SLOWDOWN,
        Throttle::HardwareThermal,
    ),
    (
        ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN,
        Throttle::PowerBrake,
    ),
];

/// What the card does not give is `None`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub power_w: Option<f64>,
    pub temperature_c: Option<f64>,
    pub sm_clock_mhz: Option<f64>,
    pub throttles: Vec<Throttle>,
}

pub struct Sensors {
    nvml: Option<Nvml>,
    gpu: GpuUuid,
}

impl Sensors {
    /// Refuses a card that someone has begun to use since the parent read it. Our own context must not exist yet.
    pub fn of_idle_card(gpu: &GpuUuid) -> Result<Self> {
        let sensors = Self {
            nvml: Nvml::init().ok(),
            gpu: gpu.clone(),
        };
        if sensors.processes() > 0 {
            return Err(End::Skipped("it is in use".into()));
        }
        Ok(sensors)
    }

    fn device(&self) -> Option<nvml_wrapper::Device<'_>> {
        self.nvml.as_ref()?.device_by_uuid(self.gpu.as_str()).ok()
    }

    fn processes(&self) -> usize {
        let processes = self
            .device()
            .and_then(|device| device.running_compute_processes().ok());
        processes.map_or(0, |processes| processes.len())
    }

    /// Someone's job would find no free memory, and would make the card look slow.
    pub fn give_way_to_others(&self) -> Result<()> {
        if self.processes() > 1 {
            return Err(End::Skipped(
                "another process began to use it, so the test gave way".into(),
            ));
        }
        Ok(())
    }

    pub fn read(&self) -> Option<Reading> {
        let device = self.device()?;
        let reasons = device
            .current_throttle_reasons()
            .unwrap_or(ThrottleReasons::empty());
        let throttles = THROTTLES
            .iter()
            .filter(|(reason, _)| reasons.contains(*reason));
        Some(Reading {
            power_w: device
                .power_usage()
                .ok()
                .map(|milliwatts| f64::from(milliwatts) / 1000.0),
            temperature_c: device
                .temperature(TemperatureSensor::Gpu)
                .ok()
                .map(f64::from),
            sm_clock_mhz: device.clock_info(Clock::SM).ok().map(f64::from),
            throttles: throttles.map(|(_, throttle)| *throttle).collect(),
        })
    }
}

pub fn conditions(readings: &[Reading]) -> Conditions {
    type Sensor = fn(&Reading) -> Option<f64>;
    let peak = |sensor: Sensor| readings.iter().filter_map(sensor).reduce(f64::max);
    let when_warm = |sensor: Sensor| {
        let values = Vec::from_iter(readings[readings.len() / 2..].iter().filter_map(sensor));
        (!values.is_empty()).then(|| median(values))
    };
    let mut conditions = Conditions {
        power_w: when_warm(|reading| reading.power_w),
        peak_power_w: peak(|reading| reading.power_w),
        peak_temperature_c: peak(|reading| reading.temperature_c),
        sm_clock_mhz: when_warm(|reading| reading.sm_clock_mhz),
        readings: readings.len() as u32,
        ..Conditions::default()
    };
    for throttle in readings.iter().flat_map(|reading| &reading.throttles) {
        *conditions.throttled.entry(*throttle).or_default() += 1;
    }
    conditions
}
