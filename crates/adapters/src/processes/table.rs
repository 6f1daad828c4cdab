//! Reads this host's processes. Reading one that is stuck in a driver can hang, so it is done on
//! another thread, and one reading serves all the servers that ask at about the same time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use procfs::net::TcpState;
use procfs::process::{FDTarget, all_processes};
use tokio::sync::Mutex;
use wattchdog_control::evidence::IdleTimer;

use super::arguments;
use crate::host;

/// After a reading, the next one waits this many times as long as that took. This bounds their share of a core.
const PAUSE_AFTER_PROCESSES: u32 = 4;
const PAUSE_AFTER_LISTENERS: u32 = 200;
const HUNG_AFTER: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The kernel's own threads descend from it.
const KTHREADD: i32 = 2;

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    /// The host's uptime when it started.
    pub started: Duration,
    /// A digest. They may hold a key, so they are not kept.
    pub arguments: u64,
    /// Those that its arguments name.
    pub ports: Vec<u16>,
    pub engine_ports: Vec<u16>,
    pub idle_timer: Option<IdleTimer>,
    /// The URL of the server whose restore command it descends from, if we may read that.
    pub restores: Option<String>,
    /// What it holds in memory, and has read from and written to disk.
    pub loaded_bytes: u64,
}

pub struct Reading<T> {
    pub began: Instant,
    next_allowed: Instant,
    pub found: T,
}

pub struct Listeners {
    /// Those whose sockets we may look at.
    pub by_port: HashMap<u16, i32>,
    pub processes: Vec<Process>,
}

static PROCESSES: Mutex<Option<Arc<Reading<Vec<Process>>>>> = Mutex::const_new(None);
static LISTENERS: Mutex<Option<Arc<Reading<Listeners>>>> = Mutex::const_new(None);
/// The processes that a thread is reading now, and since when.
static BEING_READ: std::sync::Mutex<BTreeMap<i32, Instant>> =
    std::sync::Mutex::new(BTreeMap::new());

/// A reading that begins after this call, as an older one could miss a server that has just started.
pub async fn processes() -> Option<Arc<Reading<Vec<Process>>>> {
    let asked = Instant::now();
    let mut latest = PROCESSES.lock().await;
    match &*latest {
        Some(reading) if reading.began >= asked => return latest.clone(),
        Some(reading) => tokio::time::sleep_until(reading.next_allowed.into()).await,
        None => {}
    }
    renew(&mut latest, PAUSE_AFTER_PROCESSES, read_processes).await
}

/// It may be an old reading.
pub async fn listeners() -> Option<Arc<Reading<Listeners>>> {
    let mut latest = LISTENERS.lock().await;
    if latest
        .as_ref()
        .is_some_and(|reading| Instant::now() < reading.next_allowed)
    {
        return latest.clone();
    }
    renew(&mut latest, PAUSE_AFTER_LISTENERS, read_listeners).await
}

async fn renew<T: Send + Sync + 'static>(
    latest: &mut Option<Arc<Reading<T>>>,
    pause: u32,
    read: fn() -> Option<T>,
) -> Option<Arc<Reading<T>>> {
    let began = Instant::now();
    let found = tokio::task::spawn_blocking(read).await.ok()??;
    let next_allowed = Instant::now() + (began.elapsed() * pause).min(LONGEST_PAUSE);
    *latest = Some(Arc::new(Reading {
        began,
        next_allowed,
        found,
    }));
    latest.clone()
}

/// All but the kernel's, ourselves and our ancestors, whose arguments name what we watch.
fn read_processes() -> Option<Vec<Process>> {
    let mut all = Vec::from_iter(
        all_processes()
            .ok()?
            .flatten()
            .filter_map(|process| describe(&process)),
    );
    let mut pid = std::process::id() as i32;
    while let Some(place) = all.iter().position(|process| process.pid == pid) {
        pid = all.swap_remove(place).parent;
    }
    Some(all)
}

/// `None` for a process on which an earlier reading hangs, so that it holds up no other.
fn describe(process: &procfs::process::Process) -> Option<Process> {
    let being_read = || BEING_READ.lock().unwrap_or_else(PoisonError::into_inner);
    if being_read()
        .entry(process.pid)
        .or_insert_with(Instant::now)
        .elapsed()
        > HUNG_AFTER
    {
        return None;
    }
    let description = read_process(process);
    being_read().remove(&process.pid);
    description
}

fn read_process(process: &procfs::process::Process) -> Option<Process> {
    let stat = process
        .stat()
        .ok()
        .filter(|stat| stat.state != 'Z' && stat.ppid != KTHREADD)?;
    let environment = process.environ().unwrap_or_default();
    let variable = |name: &str| {
        environment
            .get(OsStr::new(name))
            .and_then(|value| value.to_str())
    };
    let disk_bytes = process
        .io()
        .map_or(0, |io| io.read_bytes.saturating_add(io.write_bytes));
    let started =
        Duration::from_secs_f64(stat.starttime as f64 / procfs::ticks_per_second() as f64);
    let command_line = process.cmdline().ok()?;
    Some(Process {
        pid: stat.pid,
        parent: stat.ppid,
        started: started.min(host::now().uptime),
        arguments: BuildHasherDefault::<DefaultHasher>::new().hash_one(&command_line),
        ports: arguments::ports(&command_line),
        engine_ports: arguments::engine_ports(&command_line),
        idle_timer: arguments::idle_timer(&command_line),
        // A check command has the URL too, and no reason.
        restores: variable("WATTCHDOG_REASON")
            .and(variable("WATTCHDOG_URL"))
            .map(str::to_owned),
        loaded_bytes: disk_bytes.saturating_add(stat.rss.saturating_mul(procfs::page_size())),
    })
}

fn read_listeners() -> Option<Listeners> {
    let sockets = procfs::net::tcp()
        .into_iter()
        .chain(procfs::net::tcp6())
        .flatten();
    let listening = sockets.filter(|socket| socket.state == TcpState::Listen);
    let ports = HashMap::<_, _>::from_iter(
        listening.map(|socket| (socket.inode, socket.local_address.port())),
    );
    let mut listeners = Listeners {
        by_port: HashMap::new(),
        processes: read_processes()?,
    };
    let mut owners = HashSet::new();
    for process in all_processes().ok()?.flatten() {
        for file in process.fd().into_iter().flatten().flatten() {
            if let FDTarget::Socket(inode) = file.target
                && let Some(&port) = ports.get(&inode)
            {
                listeners.by_port.entry(port).or_insert(process.pid);
                owners.insert(process.pid);
            }
        }
        // The shell that started us is left out, and a server that did is not.
        if owners.contains(&process.pid)
            && listeners
                .processes
                .iter()
                .all(|known| known.pid != process.pid)
        {
            listeners.processes.extend(describe(&process));
        }
    }
    Some(listeners)
}
