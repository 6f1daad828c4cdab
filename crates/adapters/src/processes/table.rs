//! Reads this host's processes. Reading one that is stuck in a driver can hang, so it is done on
//! another thread, and one reading serves all the servers that ask at about the same time.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use procfs::net::TcpState;
use procfs::process::{FDTarget, all_processes};
use tokio::sync::Mutex;

use crate::host;

/// A reading is used for this many times as long as it took, which bounds its share of a core.
const PROCESSES_LAST: u32 = 10;
const LISTENERS_LAST: u32 = 200;
/// The kernel's own threads descend from it.
const KTHREADD: i32 = 2;

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    /// The host's uptime when it started.
    pub started: Duration,
    /// They may hold a key, so they are never shown or stored.
    pub arguments: Vec<String>,
    /// The subject whose restore command it descends from, if we may read that.
    pub restores: Option<String>,
    /// What it holds in memory, and has read from and written to disk.
    pub loaded_bytes: u64,
}

pub struct Reading<T> {
    pub began: Instant,
    expires: Instant,
    pub found: T,
}

pub struct Listeners {
    /// Those whose sockets we may look at.
    pub by_port: HashMap<u16, i32>,
    pub processes: Vec<Process>,
}

type Cache<T> = LazyLock<Arc<Mutex<Option<Arc<Reading<T>>>>>>;

static PROCESSES: Cache<Vec<Process>> = LazyLock::new(Arc::default);
static LISTENERS: Cache<Listeners> = LazyLock::new(Arc::default);

pub async fn processes() -> Option<Arc<Reading<Vec<Process>>>> {
    cached(&PROCESSES, PROCESSES_LAST, read_processes).await
}

pub async fn listeners() -> Option<Arc<Reading<Listeners>>> {
    cached(&LISTENERS, LISTENERS_LAST, read_listeners).await
}

async fn cached<T: Send + Sync + 'static>(
    cache: &Cache<T>,
    lasts: u32,
    read: fn() -> Option<T>,
) -> Option<Arc<Reading<T>>> {
    // The thread keeps the lock, so a reading that hangs is never joined by a second.
    let mut latest = Arc::clone(cache).lock_owned().await;
    if latest.as_ref().is_some_and(|reading| Instant::now() < reading.expires) {
        return latest.clone();
    }
    let renew = move || {
        let began = Instant::now();
        let found = read()?;
        *latest = Some(Arc::new(Reading { began, expires: began + began.elapsed() * lasts, found }));
        latest.clone()
    };
    tokio::task::spawn_blocking(renew).await.ok()?
}

/// All but the kernel's, ourselves and our ancestors, whose arguments name what we watch.
fn read_processes() -> Option<Vec<Process>> {
    let mut all = Vec::from_iter(all_processes().ok()?.flatten().filter_map(|process| describe(&process)));
    let mut pid = std::process::id() as i32;
    while let Some(place) = all.iter().position(|process| process.pid == pid) {
        pid = all.swap_remove(place).parent;
    }
    Some(all)
}

fn describe(process: &procfs::process::Process) -> Option<Process> {
    let stat = process.stat().ok().filter(|stat| stat.state != 'Z' && stat.ppid != KTHREADD)?;
    let environment = process.environ().unwrap_or_default();
    let variable = |name: &str| environment.get(OsStr::new(name)).and_then(|value| value.to_str());
    let disk_bytes = process.io().map_or(0, |io| io.read_bytes.saturating_add(io.write_bytes));
    let started = Duration::from_secs_f64(stat.starttime as f64 / procfs::ticks_per_second() as f64);
    Some(Process {
        pid: stat.pid,
        parent: stat.ppid,
        started: started.min(host::now().uptime),
        arguments: process.cmdline().ok()?,
        // A check command has the subject too, and no reason.
        restores: variable("WATTCHDOG_REASON").and(variable("WATTCHDOG_SUBJECT")).map(str::to_owned),
        loaded_bytes: disk_bytes.saturating_add(stat.rss.saturating_mul(procfs::page_size())),
    })
}

fn read_listeners() -> Option<Listeners> {
    let sockets = procfs::net::tcp().into_iter().chain(procfs::net::tcp6()).flatten();
    let listening = sockets.filter(|socket| socket.state == TcpState::Listen);
    let ports =
        HashMap::<_, _>::from_iter(listening.map(|socket| (socket.inode, socket.local_address.port())));
    let mut listeners = Listeners { by_port: HashMap::new(), processes: read_processes()? };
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
        if owners.contains(&process.pid) && listeners.processes.iter().all(|known| known.pid != process.pid) {
            listeners.processes.extend(describe(&process));
        }
    }
    Some(listeners)
}
