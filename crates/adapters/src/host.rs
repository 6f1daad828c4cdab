//! This machine: its clocks, its name, its user and its processes.

use std::fs;
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use wattchdog_control::Moment;

/// Where the kernel names no boot, each process counts as one, and the wall clock decides.
static BOOT: LazyLock<i64> = LazyLock::new(|| {
    let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    u128::from_str_radix(&id.trim().replace('-', ""), 16)
        .map_or_else(|_| fastrand::i64(..), |id| (id ^ (id >> 64)) as i64)
});

pub fn now() -> Moment {
    // This one runs on through a suspend, so a stand-down does too.
    #[cfg(target_os = "linux")]
    let clock = clock_gettime(ClockId::Boottime);
    #[cfg(not(target_os = "linux"))]
    let clock = clock_gettime(ClockId::Monotonic);
    let wall = Timestamp::now();
    Moment {
        // To the microsecond, as the store keeps it.
        wall: Timestamp::from_microsecond(wall.as_microsecond()).unwrap_or(wall),
        boot: *BOOT,
        uptime: Duration::new(clock.tv_sec as u64, clock.tv_nsec as u32),
    }
}

pub fn name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// `user@host`, with the person behind `sudo` and not root.
pub fn operator() -> String {
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .iter()
        .find_map(|key| std::env::var(key).ok().filter(|user| !user.is_empty()));
    let uid = rustix::process::getuid();
    let unnamed = || {
        if uid.is_root() {
            "root".to_owned()
        } else {
            format!("uid {}", uid.as_raw())
        }
    };
    format!("{}@{}", user.unwrap_or_else(unnamed), name())
}

pub fn this_process() -> String {
    format!("pid {} on {}", std::process::id(), name())
}

/// Makes room for a fleet that hangs all at once. Returns the limit if it is still too low.
pub fn allow_open_files(wanted: u64) -> Result<(), u64> {
    let mut limit = getrlimit(Resource::Nofile);
    let Some(current) = limit.current.filter(|&current| current < wanted) else {
        return Ok(());
    };
    let raised = limit.maximum.map_or(wanted, |maximum| maximum.min(wanted));
    limit.current = Some(raised);
    setrlimit(Resource::Nofile, limit).map_err(|_| current)?;
    if raised < wanted { Err(raised) } else { Ok(()) }
}

pub(crate) struct Process {
    pub parent: i32,
    pub group: i32,
    /// In clock ticks since boot, which tells it from a later process with the same pid.
    born: u64,
}

/// `None` once it has ended.
pub(crate) fn process(pid: i32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    if *fields.first()? == "Z" {
        return None;
    }
    Some(Process {
        parent: fields.get(1)?.parse().ok()?,
        group: fields.get(2)?.parse().ok()?,
        born: fields.get(19)?.parse().ok()?,
    })
}

/// Pids mean the same only within one boot and one namespace.
fn pid_space() -> Option<String> {
    Some(format!(
        "{:x} {}",
        *BOOT,
        fs::read_link("/proc/self/ns/pid").ok()?.display()
    ))
}

/// A name for a process that outlasts us and is never given to another.
pub(crate) fn process_name(pid: i32) -> String {
    let born = process(pid).map_or(0, |process| process.born);
    format!("{pid} {born} {}", pid_space().unwrap_or_default())
}

/// `None` for a process of another host, boot or container.
pub fn is_running(name: &str) -> Option<bool> {
    let mut parts = name.splitn(3, ' ');
    let (pid, born) = (
        parts.next()?.parse().ok()?,
        parts.next()?.parse::<u64>().ok()?,
    );
    (parts.next()? == pid_space()?)
        .then(|| process(pid).is_some_and(|process| process.born == born))
}
