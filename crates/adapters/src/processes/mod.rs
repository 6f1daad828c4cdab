//! Finds the process behind a port of this host: the one that listens, or one that is about to.

mod arguments;
mod table;

use std::collections::HashSet;
use std::net::{IpAddr, UdpSocket};
use std::time::{Duration, Instant};

use wattchdog_control::evidence::{IdleTimer, Route, Startup};

use crate::host;
use crate::http::Address;
use table::Process;

pub async fn engine_ports() -> Vec<u16> {
    let reading = table::processes().await;
    let processes = reading.iter().flat_map(|reading| &reading.found);
    processes
        .flat_map(|process| process.engine_ports.clone())
        .collect()
}

/// The kernel rounds a start time down to this.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// A server at an address of this host.
pub struct LocalServer {
    port: u16,
    /// The process that last had the port. That we saw one shows that we would see the next.
    listener: Option<Listener>,
    search: Search,
}

#[derive(Clone, Copy)]
struct Listener {
    pid: i32,
    arguments: u64,
    idle_timer: Option<IdleTimer>,
}

/// For the listener, once each time that the server comes up.
#[derive(Clone, Copy, PartialEq)]
enum Search {
    NotBegun,
    /// Only a reading that began after this can have it.
    Since(Instant),
    Done,
}

impl LocalServer {
    /// `None` for an address of another host.
    pub fn at(address: &Address) -> Option<Self> {
        let host_and_port = address.host_and_port();
        let (name, port) = host_and_port.rsplit_once(':')?;
        let is_local = match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            // Binding sends nothing, and works only for an address of our own.
            Ok(ip) => ip.is_loopback() || UdpSocket::bind((ip, 0)).is_ok(),
            Err(_) => name == "localhost" || name.eq_ignore_ascii_case(&host::name()),
        };
        let port = port.parse().ok().filter(|_| is_local)?;
        Some(Self {
            port,
            listener: None,
            search: Search::NotBegun,
        })
    }

    /// `None` until it has been looked for.
    pub fn is_visible(&self) -> Option<bool> {
        (self.listener.is_some() || self.search == Search::Done).then_some(self.listener.is_some())
    }

    pub fn idle_timer(&self) -> Option<IdleTimer> {
        self.listener?.idle_timer
    }

    /// Call it while the port is open.
    pub async fn find_listener(&mut self) {
        // A restart may fall between two checks.
        if self.search == Search::Done
            && self
                .listener
                .is_some_and(|known| host::process(known.pid).is_none())
        {
            self.search = Search::NotBegun;
        }
        let since = match self.search {
            Search::Done => return,
            Search::Since(since) => since,
            Search::NotBegun => Instant::now(),
        };
        self.search = Search::Since(since);
        let Some(reading) = table::listeners().await else {
            self.search = Search::Done;
            return;
        };
        let table::Listeners { by_port, processes } = &reading.found;
        // Another user's sockets are hidden from us, and its arguments usually are not.
        let found = match by_port.get(&self.port) {
            Some(pid) => processes.iter().find(|process| process.pid == *pid),
            None => processes
                .iter()
                .rfind(|process| process.ports.contains(&self.port)),
        };
        let found = found.filter(|process| host::process(process.pid).is_some());
        if found.is_some() || reading.began >= since {
            self.search = Search::Done;
            self.listener = found.map(|process| Listener {
                pid: process.pid,
                arguments: process.arguments,
                idle_timer: process.idle_timer,
            });
        }
    }

    /// Looks for a new server: by its port, by the last one's arguments, or as what our restore of
    /// `url` has left running.
    pub async fn startup(&mut self, url: &str, route: &Route, since: Duration) -> Startup {
        if matches!(route, Route::Refused(_)) {
            self.search = Search::NotBegun;
        }
        let Some(reading) = table::processes().await else {
            return Startup::Unknown;
        };
        let now = host::now().uptime;
        let is_new_server = |process: &&Process| {
            let is_server = process.restores.as_deref() == Some(url)
                || process.ports.contains(&self.port)
                || self
                    .listener
                    .is_some_and(|last| last.arguments == process.arguments);
            is_server && process.started + CLOCK_TICK >= since
        };
        let servers = Vec::from_iter(reading.found.iter().filter(is_new_server));
        if let Some(started) = servers.iter().map(|process| process.started).min() {
            let loaded_bytes = bytes_with_children(&servers, &reading.found);
            return Startup::Process {
                age: now.saturating_sub(started),
                loaded_bytes,
            };
        }
        match (self.listener, route) {
            (Some(_), Route::Refused(_)) => Startup::Gone,
            // What has the port may only pass requests on, to a server that we cannot see.
            _ => Startup::Unknown,
        }
    }
}

fn bytes_with_children(parents: &[&Process], all: &[Process]) -> u64 {
    let mut family = HashSet::<i32>::from_iter(parents.iter().map(|process| process.pid));
    let mut size = 0;
    while size != family.len() {
        size = family.len();
        for process in all {
            if family.contains(&process.parent) {
                family.insert(process.pid);
            }
        }
    }
    let members = all.iter().filter(|process| family.contains(&process.pid));
    members.fold(0, |sum, process| sum.saturating_add(process.loaded_bytes))
}
