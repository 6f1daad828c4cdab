//! NVML, loaded at run time. A call into a hung driver cannot be interrupted, and would keep this
//! process from ever exiting, so this runs only in a child that can be abandoned.

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id as id;
use nvml_wrapper::{Device, Nvml};

const MOST_NVLINKS: u32 = 36;

/// What `nvidia-smi --query-gpu --format=csv` would print, errors included. `None` without the library.
pub fn query() -> Option<String> {
    let failed = |error| {
        let why = match error {
            NvmlError::DriverNotLoaded => "Driver Not Loaded".into(),
            NvmlError::LibRmVersionMismatch => "Driver/library version mismatch".into(),
            NvmlError::NoPermission => "Insufficient Permissions".into(),
            error => NvmlError::to_string(&error),
        };
        Some(format!("Failed to initialize NVML: {why}\n"))
    };
    let (nvml, count) = match Nvml::init().and_then(|nvml| Ok((nvml.device_count()?, nvml))) {
        Ok((0, _)) => return Some("No devices were found\n".into()),
        Ok((count, nvml)) => (nvml, count),
        Err(NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound) => return None,
        Err(error) => return failed(error),
    };
    let (mut header, mut rows) = (String::new(), String::new());
    for index in 0..count {
        match nvml.device_by_index(index) {
            Ok(device) => {
                let (names, values): (Vec<_>, Vec<_>) =
                    fields(index, &nvml, &device).into_iter().unzip();
                header = names.join(", ") + "\n";
                rows += &(values.join(", ") + "\n");
            }
            Err(NvmlError::NoPermission) => return failed(NvmlError::NoPermission),
            Err(error) => {
                rows += &format!("Unable to determine the device handle for GPU{index}: {error}\n")
            }
        }
    }
    Some(header + &rows)
}

fn cell(value: Result<impl ToString, NvmlError>) -> String {
    match value {
        Ok(value) => value.to_string().replace([',', '\n'], " "),
        Err(NvmlError::GpuLost) => "[GPU is lost]".into(),
        Err(NvmlError::ResetRequired) => "[GPU requires reset]".into(),
        Err(
            NvmlError::NotSupported
            | NvmlError::NoPermission
            | NvmlError::InvalidArg
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_)
            | NvmlError::VgpuEccNotSupported,
        ) => "[N/A]".into(),
        Err(_) => "[Unknown Error]".into(),
    }
}

fn fields(index: u32, nvml: &Nvml, device: &Device) -> Vec<(&'static str, String)> {
    let field = |id: u32| match device
        .field_values_for(&[FieldId(id)])?
        .pop()
        .ok_or(NvmlError::Unknown)??
        .value?
    {
        SampleValue::U32(value) => Ok(u64::from(value)),
        SampleValue::U64(value) => Ok(value),
        SampleValue::I64(_) | SampleValue::F64(_) => Err(NvmlError::Unknown),
    };
    let flag = |id: u32| cell(field(id).map(|value| value != 0));
    let actions = [
        "None",
        "Reset",
        "Reboot",
        "Drain P2P",
        "Drain and Reset",
        "Recover IMEX Domain",
    ];
    let recovery = field(id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)
        .and_then(|at| actions.get(at as usize).ok_or(NvmlError::Unknown));
    let slowdown = |reason| {
        cell(
            device
                .current_throttle_reasons()
                .map(|reasons| reasons.contains(reason)),
        )
    };
    let links = (0..MOST_NVLINKS).map_while(|link| device.link_wrapper_for(link).is_active().ok());
    vec![
        ("index", index.to_string()),
        ("name", cell(device.name())),
        ("serial", cell(device.serial())),
        ("uuid", cell(device.uuid())),
        ("pci.bus_id", cell(device.pci_info().map(|pci| pci.bus_id))),
        (
            "gpu_virtualization_mode.virtualization_mode",
            cell(device.virtualization_mode().map(|mode| format!("{mode:?}"))),
        ),
        (
            "ecc.errors.uncorrected.volatile.total",
            cell(device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile)),
        ),
        (
            "retired_pages.single_bit_ecc.count",
            cell(field(id::NVML_FI_DEV_RETIRED_SBE)),
        ),
        (
            "retired_pages.double_bit.count",
            cell(field(id::NVML_FI_DEV_RETIRED_DBE)),
        ),
        (
            "retired_pages.pending",
            flag(id::NVML_FI_DEV_RETIRED_PENDING),
        ),
        (
            "remapped_rows.pending",
            flag(id::NVML_FI_DEV_REMAPPED_PENDING),
        ),
        (
            "remapped_rows.failure",
            flag(id::NVML_FI_DEV_REMAPPED_FAILURE),
        ),
        ("gpu_recovery_action", cell(recovery)),
        (
            "clocks_event_reasons.hw_slowdown",
            slowdown(ThrottleReasons::HW_SLOWDOWN),
        ),
        (
            "clocks_event_reasons.hw_thermal_slowdown",
            slowdown(ThrottleReasons::HW_THERMAL_SLOWDOWN),
        ),
        (
            "clocks_event_reasons.hw_power_brake_slowdown",
            slowdown(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN),
        ),
        (
            "clocks_event_reasons.sw_thermal_slowdown",
            slowdown(ThrottleReasons::SW_THERMAL_SLOWDOWN),
        ),
        ("driver_version", cell(nvml.sys_driver_version())),
        (
            "memory.total",
            cell(device.memory_info().map(|memory| memory.total >> 20)),
        ),
        (
            "temperature.gpu",
            cell(device.temperature(TemperatureSensor::Gpu)),
        ),
        (
            "enforced.power.limit",
            cell(
                device
                    .enforced_power_limit()
                    .map(|milliwatts| milliwatts / 1000),
            ),
        ),
        (
            "ecc.errors.corrected.volatile.total",
            cell(device.total_ecc_errors(MemoryError::Corrected, EccCounter::Volatile)),
        ),
        (
            "pcie.link.gen.current",
            cell(device.current_pcie_link_gen()),
        ),
        (
            "pcie.link.width.current",
            cell(device.current_pcie_link_width()),
        ),
        (
            "nvlink.active",
            links.filter(|is_active| *is_active).count().to_string(),
        ),
        (
            "memory.used",
            cell(device.memory_info().map(|memory| memory.used >> 20)),
        ),
        (
            "process_count",
            cell(device.running_compute_processes_count()),
        ),
    ]
}
