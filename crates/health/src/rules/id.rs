//! The id of each rule. Users write these in the config, and read them in JSON and in Slurm's drain reasons.

use strum::{Display, EnumIter, EnumString};

/// The tables beside this file say what each means. A test checks that they and this list agree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, EnumIter)]
#[rustfmt::skip]
pub enum RuleId {
    /// An error of NVIDIA's driver, by its number.
    #[strum(to_string = "xid.{0}")] Xid(u32),
    /// An error of an NVSwitch, by its number.
    #[strum(to_string = "sxid.{0}")] Sxid(u32),
    /// An error of DCGM's diagnostic, by its number.
    #[strum(to_string = "dcgm.{0}")] Dcgm(u32),
    /// Stands for every Xid that has no row in the tables. The next two do so for their kinds.
    #[strum(to_string = "xid.*")] OtherXid,
    #[strum(to_string = "sxid.*")] OtherSxid,
    #[strum(to_string = "dcgm.*")] OtherDcgm,
    /// Another monitor's condition on a Node, by its type.
    #[strum(to_string = "condition.{0}")] Condition(String),
    /// A command of the user's, by its name.
    #[strum(to_string = "custom.{0}")] Custom(String),
    /// An id that this release does not have. Another release may have stored it.
    #[strum(to_string = "{0}")] Unknown(String),

    #[strum(to_string = "ledger.condemned")] LedgerCondemned,
    #[strum(to_string = "ledger.board")] LedgerBoard,
    #[strum(to_string = "ledger.parole")] LedgerParole,
    #[strum(to_string = "ledger.unreadable")] LedgerUnreadable,
    #[strum(to_string = "ledger.strikes")] LedgerStrikes,
    #[strum(to_string = "ledger.unrepaired")] LedgerUnrepaired,

    #[strum(to_string = "gpu.none")] GpuNone,
    #[strum(to_string = "gpu.unnamed")] GpuUnnamed,
    #[strum(to_string = "gpu.lost")] GpuLost,
    #[strum(to_string = "gpu.count")] GpuCount,
    #[strum(to_string = "gpu.missing")] GpuMissing,
    #[strum(to_string = "gpu.unseen")] GpuUnseen,
    #[strum(to_string = "gpu.withheld")] GpuWithheld,
    #[strum(to_string = "gpu.unresponsive")] GpuUnresponsive,
    #[strum(to_string = "gpu.unlisted")] GpuUnlisted,
    #[strum(to_string = "gpu.field_error")] GpuFieldError,
    #[strum(to_string = "gpu.needs_a_person")] GpuNeedsAPerson,

    #[strum(to_string = "driver.missing")] DriverMissing,
    #[strum(to_string = "driver.mismatch")] DriverMismatch,
    #[strum(to_string = "driver.permission")] DriverPermission,
    #[strum(to_string = "driver.error")] DriverError,
    #[strum(to_string = "driver.hung")] DriverHung,

    #[strum(to_string = "report.empty")] ReportEmpty,
    #[strum(to_string = "report.unknown")] ReportUnknown,
    #[strum(to_string = "report.cut")] ReportCut,
    #[strum(to_string = "report.mangled")] ReportMangled,
    #[strum(to_string = "report.doubtful")] ReportDoubtful,
    #[strum(to_string = "report.silent")] ReportSilent,

    #[strum(to_string = "phase.not_run")] PhaseNotRun,

    #[strum(to_string = "host.cpus")] HostCpus,
    #[strum(to_string = "host.memory")] HostMemory,
    #[strum(to_string = "host.memory_errors")] HostMemoryErrors,
    #[strum(to_string = "host.disk")] HostDisk,

    #[strum(to_string = "recovery.reset")] RecoveryReset,
    #[strum(to_string = "recovery.reboot")] RecoveryReboot,
    #[strum(to_string = "recovery.imex")] RecoveryImex,
    #[strum(to_string = "recovery.drain")] RecoveryDrain,

    #[strum(to_string = "remap.failure")] RemapFailure,
    #[strum(to_string = "remap.pending")] RemapPending,
    #[strum(to_string = "remap.hidden")] RemapHidden,

    #[strum(to_string = "sram.threshold")] SramThreshold,

    #[strum(to_string = "pages.full")] PagesFull,

    #[strum(to_string = "memory.unrepairable")] MemoryUnrepairable,

    #[strum(to_string = "ecc.volatile")] EccVolatile,
    #[strum(to_string = "ecc.off")] EccOff,

    #[strum(to_string = "amd.uncorrectable")] AmdUncorrectable,

    #[strum(to_string = "throttle.hardware")] ThrottleHardware,
    #[strum(to_string = "throttle.unconfirmed")] ThrottleUnconfirmed,
    #[strum(to_string = "throttle.passing")] ThrottlePassing,
    #[strum(to_string = "throttle.thermal")] ThrottleThermal,
    #[strum(to_string = "throttle.warm")] ThrottleWarm,
    #[strum(to_string = "throttle.sustained")] ThrottleSustained,

    #[strum(to_string = "telemetry.clock")] TelemetryClock,
    #[strum(to_string = "telemetry.heat")] TelemetryHeat,

    #[strum(to_string = "power.limit")] PowerLimit,

    #[strum(to_string = "pcie.width")] PcieWidth,
    #[strum(to_string = "pcie.corrected")] PcieCorrected,
    #[strum(to_string = "pcie.uncorrected")] PcieUncorrected,
    #[strum(to_string = "pcie.fatal")]       PcieFatal,
    #[strum(to_string = "pcie.noisy")]       PcieNoisy,

    #[strum(to_string = "nvlink.down")] NvlinkDown,
    #[strum(to_string = "nvlink.flapping")] NvlinkFlapping,

    #[strum(to_string = "fabric.waiting")] FabricWaiting,
    #[strum(to_string = "fabric.unhealthy")] FabricUnhealthy,

    #[strum(to_string = "nvml.partial")] NvmlPartial,

    #[strum(to_string = "table.partial")] TablePartial,

    #[strum(to_string = "port.count")] PortCount,
    #[strum(to_string = "port.down")] PortDown,
    #[strum(to_string = "port.slow")] PortSlow,
    #[strum(to_string = "port.error")] PortError,
    #[strum(to_string = "port.dropped")] PortDropped,
    #[strum(to_string = "port.flapping")] PortFlapping,

    #[strum(to_string = "kernel.unread")] KernelUnread,
    #[strum(to_string = "kernel.overwritten")] KernelOverwritten,
    #[strum(to_string = "kernel.earlier_boot")] KernelEarlierBoot,
    #[strum(to_string = "kernel.unknown")] KernelUnknown,
    #[strum(to_string = "kernel.init_failed")] KernelInitFailed,
    #[strum(to_string = "kernel.init_retried")] KernelInitRetried,
    #[strum(to_string = "kernel.no_address_space")] KernelNoAddressSpace,
    #[strum(to_string = "kernel.driver_works")] KernelDriverWorks,
    #[strum(to_string = "kernel.other_gpu")] KernelOtherGpu,
    #[strum(to_string = "kernel.cleared")]   KernelCleared,

    #[strum(to_string = "xid.caused")] XidCaused,
    #[strum(to_string = "xid.nonfatal")] XidNonfatal,
    #[strum(to_string = "xid.nvlink")] XidNvlink,
    #[strum(to_string = "xid.fatal")] XidFatal,
    #[strum(to_string = "xid.repeated")] XidRepeated,

    #[strum(to_string = "sxid.fatal")] SxidFatal,
    #[strum(to_string = "sxid.nonfatal")] SxidNonfatal,

    #[strum(to_string = "amdgpu.application")] AmdgpuApplication,
    #[strum(to_string = "amdgpu.corrected")] AmdgpuCorrected,
    #[strum(to_string = "amdgpu.machine_check")] AmdgpuMachineCheck,
    #[strum(to_string = "amdgpu.hang")] AmdgpuHang,
    #[strum(to_string = "amdgpu.resetting")] AmdgpuResetting,
    #[strum(to_string = "amdgpu.reset_failed")] AmdgpuResetFailed,
    #[strum(to_string = "amdgpu.bad_pages")] AmdgpuBadPages,
    #[strum(to_string = "amdgpu.overheated")] AmdgpuOverheated,

    #[strum(to_string = "dcgm.passed_with_error")] DcgmPassedWithError,
    #[strum(to_string = "dcgm.all_alike")] DcgmAllAlike,
    #[strum(to_string = "dcgm.not_run")] DcgmNotRun,
    #[strum(to_string = "dcgm.skipped")] DcgmSkipped,
    #[strum(to_string = "dcgm.some_skipped")] DcgmSomeSkipped,
    #[strum(to_string = "dcgm.warning")] DcgmWarning,

    #[strum(to_string = "burn.faulty")] BurnFaulty,
    #[strum(to_string = "burn.not_run")] BurnNotRun,
    #[strum(to_string = "burn.wrong")] BurnWrong,
    #[strum(to_string = "burn.no_control")] BurnNoControl,
    #[strum(to_string = "burn.unproven")] BurnUnproven,
    #[strum(to_string = "burn.wrong_once")] BurnWrongOnce,
    #[strum(to_string = "burn.all_alike")] BurnAllAlike,
    #[strum(to_string = "burn.link")] BurnLink,
    #[strum(to_string = "burn.slow")] BurnSlow,
    #[strum(to_string = "burn.slow_link")] BurnSlowLink,
    #[strum(to_string = "burn.hung")] BurnHung,
    #[strum(to_string = "burn.crashed")] BurnCrashed,
    #[strum(to_string = "burn.skipped")] BurnSkipped,
    #[strum(to_string = "burn.partial")] BurnPartial,
    #[strum(to_string = "burn.old_driver")] BurnOldDriver,
    #[strum(to_string = "burn.corrected")] BurnCorrected,

    #[strum(to_string = "pairs.slow")] PairsSlow,
    #[strum(to_string = "pairs.failed")] PairsFailed,
    #[strum(to_string = "pairs.unknown")] PairsUnknown,

    #[strum(to_string = "command.failed")] CommandFailed,

    #[strum(to_string = "nccl.slow")] NcclSlow,
    #[strum(to_string = "nccl.wrong")] NcclWrong,
    #[strum(to_string = "nccl.setup")] NcclSetup,
    #[strum(to_string = "nccl.failed")] NcclFailed,
    #[strum(to_string = "nccl.small")] NcclSmall,
    #[strum(to_string = "nccl.no_floor")] NcclNoFloor,
    #[strum(to_string = "nccl.unchecked")] NcclUnchecked,
}

impl RuleId {
    /// Reads an id as it is displayed.
    pub fn parse(text: &str) -> Self {
        let (family, name) = text.split_once('.').unwrap_or_default();
        // A number is read only as it is displayed, so `xid.079` is no id.
        let number = name
            .parse::<u32>()
            .ok()
            .filter(|number| number.to_string() == name);
        match (family, number) {
            ("xid", Some(number)) => Self::Xid(number),
            ("sxid", Some(number)) => Self::Sxid(number),
            ("dcgm", Some(number)) => Self::Dcgm(number),
            ("condition", _) => Self::Condition(name.into()),
            ("custom", _) => Self::Custom(name.into()),
            _ => match text.parse::<Self>() {
                // The derived parser also takes a pattern above, such as `xid.{0}`, for its variant.
                Ok(id) if id.to_string() == text => id,
                _ => Self::Unknown(text.into()),
            },
        }
    }

    /// The id that stands for this one if its number has no row.
    pub(super) fn wildcard(&self) -> Option<Self> {
        match self {
            Self::Xid(_) => Some(Self::OtherXid),
            Self::Sxid(_) => Some(Self::OtherSxid),
            Self::Dcgm(_) => Some(Self::OtherDcgm),
            _ => None,
        }
    }
}
