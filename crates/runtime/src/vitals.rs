//! What a process knows of itself without its store: when each loop is due to step, how its writes fare,
//! and which of its servers are unwell. The loops write it, and any thread may read it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use wattchdog_control::Moment;
use wattchdog_control::sentinel::{Snapshot, State};

use crate::alerts::Alert;
use crate::heartbeat::{HEARTBEAT_EVERY, Heartbeat, Lag, SILENT_AFTER};
use crate::store::{Claim, Standing, Watcher};

/// How far past its own time limit a loop may be before it counts as stuck.
pub const STUCK_AFTER: Duration = Duration::from_secs(30);
/// After a pause or an outage, the time in which every live watcher has written a heartbeat again.
pub const SETTLE_TIME: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct Vitals(Arc<Shared>);

#[derive(Default)]
struct Shared {
    readings: Mutex<Readings>,
    store_works: Notify,
}

#[derive(Default)]
struct Readings {
    loops: BTreeMap<Loop, LoopReading>,
    heartbeats: Option<Heartbeats>,
    /// Of the lease loop's calls, since its last heartbeat.
    failures: Option<Failures>,
    /// What is firing, while the store cannot say.
    alerts: Option<Vec<Alert>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loop {
    Leases,
    Gate,
    Alerts,
    Subject(String),
}

struct LoopReading {
    /// On the timers' clock, since a suspend holds those back too.
    due: Instant,
    /// Since its last write that the store took.
    failures: Option<Failures>,
    server: Server,
}

enum Server {
    /// There is no verdict yet, or this is no subject's loop.
    Unknown,
    /// A pod shares its alerts with its workload's other pods, which other watchers may have.
    WellPod {
        workload: String,
    },
    Well,
    Unwell(Box<Standing>),
}

/// An unbroken run of them. Both times are uptimes.
#[derive(Clone, Copy)]
struct Heartbeats {
    first: Duration,
    last: Duration,
}

/// An unbroken run of them. Both times are uptimes.
#[derive(Clone)]
pub(crate) struct Failures {
    first: Duration,
    last: Duration,
    pub error: String,
}

impl Failures {
    pub fn add(run: &mut Option<Self>, now: Moment, error: &str) {
        let first = run.as_ref().map_or(now.uptime, |run| run.first);
        *run = Some(Self {
            first,
            last: now.uptime,
            error: error.to_owned(),
        });
    }

    pub fn span(&self) -> Duration {
        self.last.saturating_sub(self.first)
    }
}

/// This process's subjects, as their loops last saw them.
#[derive(Default)]
pub(crate) struct Servers {
    pub unwell: Vec<Standing>,
    /// Without pods.
    pub well: BTreeSet<String>,
    /// The workloads of the pods that are well.
    pub well_workloads: BTreeSet<String>,
}

impl Vitals {
    fn readings(&self) -> MutexGuard<'_, Readings> {
        self.0
            .readings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// The loop is followed until the result is dropped.
    pub fn follow(&self, id: Loop) -> Progress {
        let reading = LoopReading {
            due: Instant::now(),
            failures: None,
            server: Server::Unknown,
        };
        self.readings().loops.insert(id.clone(), reading);
        Progress {
            vitals: self.clone(),
            id,
        }
    }

    /// The first loop that is stuck, and for how long it has been. Only a restart mends that.
    pub fn stuck_loop(&self) -> Option<(Loop, Duration)> {
        let now = Instant::now();
        self.readings()
            .loops
            .iter()
            .find_map(|(id, reading)| Some((id.clone(), reading.stuck_for(now)?)))
    }

    /// Whether the store has lately taken a heartbeat, and keeps the alerts.
    pub fn is_store_up(&self, now: Moment) -> bool {
        let is_recent = self
            .last_heartbeat(now)
            .is_some_and(|age| age <= SILENT_AFTER);
        is_recent && self.readings().alerts.is_none()
    }

    /// How long ago the store took one.
    pub fn last_heartbeat(&self, now: Moment) -> Option<Duration> {
        self.readings()
            .heartbeats
            .map(|heartbeats| now.uptime.saturating_sub(heartbeats.last))
    }

    /// Whether the latest try at a heartbeat has worked.
    pub fn is_writing(&self) -> bool {
        self.readings().failures.is_none()
    }

    /// What is firing, while the store cannot say.
    pub fn alerts_from_memory(&self) -> Option<Vec<Alert>> {
        self.readings().alerts.clone()
    }

    pub(crate) fn set_alerts_from_memory(&self, alerts: Option<Vec<Alert>>) {
        self.readings().alerts = alerts;
    }

    /// Why the store is away, if it is. One failure is not enough: a call that a pause caught times out too.
    pub(crate) fn store_outage(&self, now: Moment) -> Option<String> {
        let is_silent = self
            .last_heartbeat(now)
            .is_none_or(|age| age > SILENT_AFTER);
        let failures = self.readings().failures.clone()?;
        (is_silent && failures.span() >= HEARTBEAT_EVERY).then_some(failures.error)
    }

    /// Whether our own heartbeats have gone through for long enough that another's silence is its own.
    pub(crate) fn has_settled(&self, now: Moment) -> bool {
        self.readings()
            .heartbeats
            .is_some_and(|Heartbeats { first, last }| {
                last.saturating_sub(first) >= SETTLE_TIME
                    && now.uptime.saturating_sub(last) <= SETTLE_TIME
            })
    }

    pub(crate) fn is_heartbeat_due(&self, now: Moment) -> bool {
        !self.is_writing()
            || self
                .last_heartbeat(now)
                .is_none_or(|age| age >= HEARTBEAT_EVERY)
    }

    pub(crate) fn heartbeat_written(&self, now: Moment) {
        let mut readings = self.readings();
        let unbroken = readings
            .heartbeats
            .filter(|run| now.uptime.saturating_sub(run.last) <= SETTLE_TIME);
        let first = unbroken.map_or(now.uptime, |run| run.first);
        readings.heartbeats = Some(Heartbeats {
            first,
            last: now.uptime,
        });
        readings.failures = None;
        self.invite_retry();
    }

    pub(crate) fn heartbeat_failed(&self, now: Moment, error: &str) {
        Failures::add(&mut self.readings().failures, now, error);
    }

    /// Wakes one loop that has a backlog. Each that saves wakes the next, so thousands do not come at once.
    pub(crate) fn invite_retry(&self) {
        self.0.store_works.notify_one();
    }

    pub(crate) async fn retry_invited(&self) {
        self.0.store_works.notified().await;
    }

    pub(crate) fn lagging_subjects(&self) -> Vec<(String, Lag)> {
        let now = Instant::now();
        let readings = self.readings();
        let mut lagging = Vec::new();
        for (id, reading) in &readings.loops {
            if let (Loop::Subject(name), Some(lag)) = (id, reading.lag(now, readings.heartbeats)) {
                lagging.push((name.clone(), lag));
            }
        }
        lagging
    }

    pub(crate) fn gate_lag(&self) -> Option<Lag> {
        let readings = self.readings();
        readings
            .loops
            .get(&Loop::Gate)?
            .lag(Instant::now(), readings.heartbeats)
    }

    pub(crate) fn servers(&self) -> Servers {
        let mut servers = Servers::default();
        for (id, reading) in &self.readings().loops {
            match (id, &reading.server) {
                (Loop::Subject(name), Server::Well) => _ = servers.well.insert(name.clone()),
                (_, Server::WellPod { workload }) => {
                    _ = servers.well_workloads.insert(workload.clone())
                }
                (_, Server::Unwell(standing)) => servers.unwell.push(Standing::clone(standing)),
                _ => {}
            }
        }
        servers
    }
}

impl LoopReading {
    fn stuck_for(&self, now: Instant) -> Option<Duration> {
        now.saturating_duration_since(self.due)
            .checked_sub(STUCK_AFTER)
    }

    fn lag(&self, now: Instant, heartbeats: Option<Heartbeats>) -> Option<Lag> {
        if self.stuck_for(now).is_some() {
            return Some(Lag::Stuck);
        }
        let failures = self.failures.as_ref()?;
        let is_rejected = heartbeats.is_some_and(|heartbeats| {
            let while_the_store_worked =
                failures.first.max(heartbeats.first)..failures.last.min(heartbeats.last);
            while_the_store_worked
                .end
                .saturating_sub(while_the_store_worked.start)
                > SILENT_AFTER
        });
        Some(if is_rejected {
            Lag::Rejected
        } else {
            Lag::Unsaved
        })
    }
}

/// One loop's way to report.
pub struct Progress {
    vitals: Vitals,
    id: Loop,
}

impl Progress {
    fn update(&self, change: impl FnOnce(&mut LoopReading)) {
        if let Some(reading) = self.vitals.readings().loops.get_mut(&self.id) {
            change(reading);
        }
    }

    /// The loop has made a step, and will make the next within `limit`.
    pub fn next_step_within(&self, limit: Duration) {
        const LONGEST_LIMIT: Duration = Duration::from_secs(365 * 86_400);
        self.update(|reading| reading.due = Instant::now() + limit.min(LONGEST_LIMIT));
    }

    pub(crate) fn vitals(&self) -> &Vitals {
        &self.vitals
    }

    pub(crate) fn store_failed(&self, now: Moment, error: &str) {
        self.update(|reading| Failures::add(&mut reading.failures, now, error));
    }

    /// A store that is only slow has rejected nothing, however long that goes on.
    pub(crate) fn store_was_busy(&self, now: Moment, error: &str) {
        self.saved();
        self.store_failed(now, error);
    }

    pub(crate) fn saved(&self) {
        self.update(|reading| reading.failures = None);
    }

    pub(crate) fn saw(&self, now: Moment, claim: &Claim, snapshot: &Snapshot) {
        let is_well = matches!(snapshot.state, State::Healthy | State::Busy | State::Asleep)
            && snapshot.refusal.is_none()
            && !snapshot
                .memory
                .unproved
                .is_some_and(|unproved| unproved.is_overdue);
        let server = match (is_well, &claim.workload) {
            (true, Some(workload)) => Server::WellPod {
                workload: workload.clone(),
            },
            (true, None) => Server::Well,
            (false, _) => Server::Unwell(Box::new(Standing {
                name: claim.name.clone(),
                workload: claim.workload.clone(),
                node: claim.node.clone(),
                url: claim.url.clone(),
                may_restore: claim.may_restore,
                watcher: Watcher::Running(String::new()),
                heartbeat: Heartbeat::default(),
                snapshot: snapshot.clone(),
                updated: now.wall,
                gave_up: false,
            })),
        };
        self.update(|reading| reading.server = server);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.vitals.readings().loops.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment {
            wall: jiff::Timestamp::UNIX_EPOCH,
            boot: 1,
            uptime: Duration::from_secs(seconds),
        }
    }

    #[test]
    fn writes_that_wait_in_a_long_queue_are_not_rejected() {
        let failed: fn(&Progress, Moment, &str) = Progress::store_failed;
        for (note, lag) in [
            (failed, Lag::Rejected),
            (Progress::store_was_busy, Lag::Unsaved),
        ] {
            let vitals = Vitals::default();
            let progress = vitals.follow(Loop::Subject("a".into()));
            for time in (0..60).step_by(5) {
                vitals.heartbeat_written(at(time));
                note(&progress, at(time), "");
            }
            assert_eq!(vitals.lagging_subjects(), [("a".into(), lag)]);
        }
    }

    #[test]
    fn a_process_that_was_paused_blames_neither_the_store_nor_other_watchers() {
        let vitals = Vitals::default();
        for time in [0, 5, 10, 15] {
            vitals.heartbeat_written(at(time));
        }
        assert!(vitals.has_settled(at(16)));

        vitals.heartbeat_failed(at(100), "no answer");
        assert_eq!(
            (vitals.has_settled(at(100)), vitals.store_outage(at(100))),
            (false, None)
        );
        vitals.heartbeat_failed(at(105), "no answer");
        assert_eq!(vitals.store_outage(at(105)).as_deref(), Some("no answer"));
    }
}
