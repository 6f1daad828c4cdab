//! The calls to CUDA's driver API. This is the only unsafe code in the project.
//!
//! Device memory, modules and contexts are never freed: the child's exit does that, even after a fault.

use std::ffi::{CString, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use wattchdog_health::GpuUuid;
use wattchdog_health::burn::End;

use crate::Result;

/// The one that every call here goes to, so they run in order.
const DEFAULT_STREAM: sys::CUstream = null_mut();

/// Calls a function of the driver, and gives its status.
macro_rules! status {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the signatures are cudarc's. Each pointer is to a live value or buffer of the size that is passed.
        unsafe { sys::$function($($argument),*) }
    };
}

/// As [`status`], where any failure ends the test.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        succeeded(stringify!($function), status!($function($($argument),*)))
    };
}

fn succeeded(function: &str, status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        status => Err(End::Crashed(format!(
            "{function} failed with {}",
            name_of(status)
        ))),
    }
}

/// A driver that is newer than cudarc has errors that only the driver can name.
fn name_of(status: CUresult) -> String {
    let error = cudarc::driver::DriverError(status);
    error
        .error_name()
        .map_or("an unknown error".into(), |name| {
            name.to_string_lossy().into_owned()
        })
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capability(pub u32, pub u32);

pub struct Gpu {
    device: sys::CUdevice,
    context: sys::CUcontext,
    /// The start and the end of what is being timed.
    events: [sys::CUevent; 2],
    pub capability: Capability,
    pub sms: u32,
    /// As on a GB10 or a Jetson.
    pub shares_host_memory: bool,
}

/// Memory on a GPU.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: u64,
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Module(sys::CUmodule);

#[derive(Clone, Copy)]
pub struct Kernel(sys::CUfunction);

/// A type that is sent to a GPU or read from one, as its bytes.
///
/// # Safety
///
/// Any bytes of its size must be a valid value.
pub unsafe trait Plain: Copy + Default {}
// SAFETY: an integer has no invalid bytes.
unsafe impl Plain for u32 {}
// SAFETY: the same.
unsafe impl Plain for u64 {}

fn find(uuid: &GpuUuid) -> Result<sys::CUdevice> {
    // SAFETY: this only tries to load the library.
    if !unsafe { sys::is_culib_present() } {
        return Err(End::Skipped("the driver's libcuda.so.1 is missing; a container needs the driver capability `compute`".into()));
    }
    let mut count = 0;
    match status!(cuInit(0)) {
        CUresult::CUDA_SUCCESS => call!(cuDeviceGetCount(&mut count))?,
        CUresult::CUDA_ERROR_NO_DEVICE => {}
        CUresult::CUDA_ERROR_SYSTEM_NOT_READY => {
            return Err(End::Skipped(
                "CUDA says that the system is not yet initialized; start Fabric Manager".into(),
            ));
        }
        status => {
            return Err(End::Skipped(format!(
                "CUDA did not start ({})",
                name_of(status)
            )));
        }
    }
    for ordinal in 0..count {
        let mut device = 0;
        call!(cuDeviceGet(&mut device, ordinal))?;
        let mut id = sys::CUuuid { bytes: [0; 16] };
        // This version gives a MIG slice its own UUID, so a slice cannot pass for its whole card.
        call!(cuDeviceGetUuid_v2(&mut id, device))?;
        let digits = String::from_iter(id.bytes.map(|byte| format!("{byte:02x}")));
        if digits == uuid.as_str().trim_start_matches("GPU-").replace('-', "") {
            return Ok(device);
        }
    }
    Err(End::Skipped(
        "CUDA does not show it; CUDA_VISIBLE_DEVICES may hide it, or it is split by MIG".into(),
    ))
}

impl Gpu {
    /// The calls that follow go to this GPU.
    pub fn open(uuid: &GpuUuid) -> Result<Self> {
        let device = find(uuid)?;
        let attribute = |attribute| {
            let mut value = 0;
            call!(cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value as u32)
        };
        let mut context = null_mut();
        match status!(cuDevicePrimaryCtxRetain(&mut context, device)) {
            CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE => {
                return Err(End::Skipped(
                    "another process has it, or its compute mode forbids any".into(),
                ));
            }
            status => succeeded("cuDevicePrimaryCtxRetain", status)?,
        }
        call!(cuCtxSetCurrent(context))?;
        let mut events = [null_mut(); 2];
        for event in &mut events {
            // A wait then sleeps, and does not take a core of the host.
            call!(cuEventCreate(
                event,
                sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32
            ))?;
        }
        Ok(Self {
            device,
            context,
            events,
            capability: Capability(
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            sms: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shares_host_memory: attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0,
        })
    }

    pub fn make_current(&self) -> Result<()> {
        call!(cuCtxSetCurrent(self.context))
    }

    pub fn free_and_total_bytes(&self) -> Result<(usize, usize)> {
        let mut free = 0;
        let mut total = 0;
        call!(cuMemGetInfo_v2(&mut free, &mut total)).map(|()| (free, total))
    }

    /// `None` if there is no room.
    pub fn try_allocate(&self, bytes: usize) -> Result<Option<Buffer>> {
        let mut address = 0;
        match status!(cuMemAlloc_v2(&mut address, bytes)) {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Ok(None),
            status => succeeded("cuMemAlloc", status).map(|()| Some(Buffer { address, bytes })),
        }
    }

    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.try_allocate(bytes)?
            .ok_or_else(|| End::Skipped("its memory is taken".into()))
    }

    /// Memory of the host that the GPU reads and writes directly.
    pub fn allocate_on_host(&self, words: usize) -> Result<&'static mut [u64]> {
        let mut address = null_mut();
        call!(cuMemAllocHost_v2(&mut address, words * size_of::<u64>()))?;
        // SAFETY: the driver has given us that many aligned bytes, and they are never freed.
        let memory =
            unsafe { std::slice::from_raw_parts_mut(address.cast::<MaybeUninit<u64>>(), words) };
        memory.fill(MaybeUninit::new(0));
        // SAFETY: every word has just been set.
        Ok(unsafe { memory.assume_init_mut() })
    }

    /// `None` if the driver is older than the PTX.
    pub fn load(&self, ptx: &str) -> Result<Option<Module>> {
        let ptx = CString::new(ptx).expect("PTX is text");
        let mut module = null_mut();
        match status!(cuModuleLoadData(&mut module, ptx.as_ptr().cast())) {
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => Ok(None),
            CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND => Err(End::Skipped(
                "the driver's libnvidia-ptxjitcompiler.so.1 is missing".into(),
            )),
            status => succeeded("cuModuleLoadData", status).map(|()| Some(Module(module))),
        }
    }

    pub fn kernel(&self, module: Module, name: &str) -> Result<Kernel> {
        let name = CString::new(name).expect("a kernel's name is text");
        let mut function = null_mut();
        call!(cuModuleGetFunction(&mut function, module.0, name.as_ptr()))
            .map(|()| Kernel(function))
    }

    /// It returns at once. `argument` has the layout of the kernel's one struct, and points only to device memory.
    pub fn launch<T>(
        &self,
        kernel: Kernel,
        blocks: u32,
        threads: u32,
        argument: &mut T,
    ) -> Result<()> {
        let mut arguments = [std::ptr::from_mut(argument).cast::<c_void>()];
        call!(cuLaunchKernel(
            kernel.0,
            blocks,
            1,
            1,
            threads,
            1,
            1,
            0,
            DEFAULT_STREAM,
            arguments.as_mut_ptr(),
            null_mut()
        ))
    }

    pub fn clear(&self, buffer: Buffer) -> Result<()> {
        call!(cuMemsetD8_v2(buffer.address, 0, buffer.bytes))
    }

    pub fn write<T: Plain>(&self, buffer: Buffer, values: &[T]) -> Result<()> {
        assert!(size_of_val(values) <= buffer.bytes);
        call!(cuMemcpyHtoD_v2(
            buffer.address,
            values.as_ptr().cast(),
            size_of_val(values)
        ))
    }

    /// It first waits for all that has been launched.
    pub fn read_into<T: Plain>(&self, buffer: Buffer, values: &mut [T]) -> Result<()> {
        assert!(size_of_val(values) <= buffer.bytes);
        call!(cuMemcpyDtoH_v2(
            values.as_mut_ptr().cast(),
            buffer.address,
            size_of_val(values)
        ))
    }

    pub fn read<T: Plain>(&self, buffer: Buffer) -> Result<Vec<T>> {
        let mut values = vec![T::default(); buffer.bytes / size_of::<T>()];
        self.read_into(buffer, &mut values).map(|()| values)
    }

    pub fn copy(&self, from: Buffer, to: Buffer) -> Result<()> {
        call!(cuMemcpyDtoDAsync_v2(
            to.address,
            from.address,
            from.bytes.min(to.bytes),
            DEFAULT_STREAM
        ))
    }

    /// Returns whether this GPU can now reach the other's memory directly. It holds only for this process.
    pub fn try_peer_access(&self, peer: &Self) -> Result<bool> {
        let mut can = 0;
        call!(cuDeviceCanAccessPeer(&mut can, self.device, peer.device))?;
        Ok(can != 0 && call!(cuCtxEnablePeerAccess(peer.context, 0)).is_ok())
    }

    pub fn copy_to_peer(&self, from: Buffer, peer: &Self, to: Buffer) -> Result<()> {
        call!(cuMemcpyPeerAsync(
            to.address,
            peer.context,
            from.address,
            self.context,
            from.bytes.min(to.bytes),
            DEFAULT_STREAM
        ))
    }

    /// Puts the work that `launch` queues between two events. It does not wait for that work.
    pub fn start_timed(&self, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        call!(cuEventRecord(self.events[0], DEFAULT_STREAM))?;
        launch()?;
        call!(cuEventRecord(self.events[1], DEFAULT_STREAM))
    }

    /// Waits for the timed work, and gives its time on the GPU's own clock.
    pub fn finish_timed(&self) -> Result<Duration> {
        call!(cuEventSynchronize(self.events[1]))?;
        let mut milliseconds = 0.0;
        call!(cuEventElapsedTime(
            &mut milliseconds,
            self.events[0],
            self.events[1]
        ))?;
        let time = Duration::try_from_secs_f32(milliseconds / 1000.0).unwrap_or_default();
        // Rates are divided by it, and the clock counts in half microseconds.
        Ok(time.max(Duration::from_micros(1)))
    }

    pub fn time(&self, launch: impl FnOnce() -> Result<()>) -> Result<Duration> {
        self.start_timed(launch)?;
        self.finish_timed()
    }

    /// Five measurements of a copy that moves so many bytes, in GB/s. One untimed copy first wakes the link.
    pub fn bandwidth(
        &self,
        bytes: usize,
        mut copy: impl FnMut() -> Result<()>,
    ) -> Result<Vec<f64>> {
        const COPIES: usize = 4;
        copy()?;
        let mut rates = Vec::new();
        for _ in 0..crate::STRETCHES {
            let time = self.time(|| (0..COPIES).try_for_each(|_| copy()))?;
            rates.push((COPIES * bytes) as f64 / time.as_secs_f64() / 1e9);
        }
        Ok(rates)
    }
}
