//! Follows the kernel's log. Reading it waits in the kernel, and touches no GPU.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_setfl};
use tokio::sync::mpsc;
use wattchdog_health::read::kernel;

use super::Machine;

/// The device gives one record to a read, and refuses a buffer that is too small for it.
const RECORD: usize = 16 << 10;

/// A line of the driver's, with its sequence number.
pub type Line = (u64, String);

pub struct Following {
    /// What was there already.
    pub earlier: Vec<Line>,
    /// The number that the next line will have.
    pub next: u64,
    pub later: mpsc::Receiver<Line>,
}

/// `None` at the end of what there is.
fn read(device: &mut BufReader<File>, record: &mut Vec<u8>) -> io::Result<Option<Line>> {
    loop {
        match device.read_until(b'\n', record) {
            Ok(_) if !record.ends_with(b"\n") => return Ok(None),
            Ok(_) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            // The record was overwritten as we read, and the next one is ready.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
            Err(error) => return Err(error),
        }
        let line = String::from_utf8_lossy(&std::mem::take(record))
            .trim_end()
            .to_owned();
        if let Some(number) = line
            .split(',')
            .nth(1)
            .and_then(|number| number.parse().ok())
        {
            return Ok(Some((number, line)));
        }
    }
}

/// Other lines may hold secrets, as the kernel's command line does.
pub(super) fn is_the_drivers(line: &str) -> bool {
    kernel::is_from_gpu_driver(line)
}

impl Machine {
    pub fn open_kernel_log(&self) -> io::Result<File> {
        File::options()
            .read(true)
            .custom_flags(OFlags::NONBLOCK.bits() as i32)
            .open(self.0.join("dev/kmsg"))
    }

    pub fn follow_kernel_log(&self) -> io::Result<Following> {
        let (mut device, mut record) = (
            BufReader::with_capacity(RECORD, self.open_kernel_log()?),
            Vec::new(),
        );
        let (mut earlier, mut next) = (Vec::new(), 0);
        while let Some(line) = read(&mut device, &mut record)? {
            next = line.0.saturating_add(1);
            earlier.extend(is_the_drivers(&line.1).then_some(line));
        }
        fcntl_setfl(device.get_ref(), OFlags::empty())?;
        let (sender, later) = mpsc::channel(64);
        std::thread::spawn(move || {
            while !sender.is_closed() {
                match read(&mut device, &mut record) {
                    Ok(Some(line)) if is_the_drivers(&line.1) => _ = sender.blocking_send(line),
                    Ok(Some(_)) => {}
                    // Only a plain file has an end.
                    Ok(None) | Err(_) => std::thread::sleep(Duration::from_millis(200)),
                }
            }
        });
        Ok(Following {
            earlier,
            next,
            later,
        })
    }
}
