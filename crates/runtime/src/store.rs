//! What watchers and operators need from a store. Each method is one transaction.

use std::time::Duration;

use jiff::Timestamp;
use wattchdog_control::Moment;
use wattchdog_control::authority::{Permit, Refusal, Request, Restore, Unfinished};
use wattchdog_control::orders::{Orders, StandDown};
use wattchdog_control::sentinel::{Memory, Snapshot};

use crate::heartbeat::{Heartbeat, Lag};
use crate::journal::Record;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("another watcher has taken this subject")]
    LeaseLost,
    /// It works, and this process has more to write than it takes just now.
    #[error("it is busy with this watcher's other writes")]
    Busy,
    #[error("{0}")]
    Failed(String),
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// One watcher's session. Dropping it without [`Store::resign`] is a crash.
pub trait Store {
    /// How often to renew or seek leases, and to collect requests.
    fn poll_interval(&self) -> Duration;

    /// Takes each subject that is free, whose watcher has died, or whose watcher only reports
    /// while we could restore. The answers are in the order of `wanted`. They may end early, so that
    /// the store is not held for long.
    async fn claim(&self, now: Moment, wanted: &[&Claim]) -> Result<Vec<Claimed>>;

    /// Drops the workload's pods that are not among `present`. One whose restore is not confirmed yet
    /// stays until a new pod is claimed, which takes that over.
    async fn retire(&self, workload: &str, present: &[&str]) -> Result<()>;

    /// Gives up those of our subjects that are no pods, and not among `kept`.
    async fn release(&self, now: Moment, kept: &[&str]) -> Result<()>;

    /// Shows that we are alive, and collects operators' requests for our subjects.
    async fn pulse(&self) -> Result<Vec<Asked>>;

    /// Vouches for the rows of all our subjects but those in `lagging`. See [`crate::heartbeat`].
    async fn heartbeat(&self, now: Moment, lagging: &[(String, Lag)]) -> Result<()>;

    async fn orders(&self, lease: &Lease) -> Result<Orders>;

    /// It may be repeated, with more added, when its reply was lost.
    async fn commit(&self, lease: &Lease, now: Moment, changes: &Changes) -> Result<()>;

    /// Asks the authority and records its answer, whichever it is.
    async fn authorise(&self, lease: &Lease, now: Moment, request: &Request) -> Result<Answer>;

    async fn resign(&self, now: Moment) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Claim {
    pub name: String,
    /// Of a pod. Its budget is the workload's, and it heeds the workload's stand-downs.
    pub workload: Option<String>,
    /// Where it runs, as the gate names that.
    pub node: Option<String>,
    /// The name of the gate whose cluster that node is in, if that is known.
    pub gate: Option<String>,
    /// Without credentials. What is remembered of a subject is void once this changes.
    pub url: String,
    /// A digest of the settings that shape the probe. A pass is void once this changes.
    pub recipe: String,
    pub may_restore: bool,
}

impl Claim {
    /// Someone having a look with `watch` must not keep the real watcher from restoring.
    pub fn outranks(&self, holder_may_restore: bool) -> bool {
        self.may_restore && !holder_may_restore
    }

    /// What still holds of a memory that was made under `url` and `recipe`.
    pub fn inherits(&self, memory: Memory, url: &str, recipe: &str) -> Memory {
        if url != self.url {
            Memory::default()
        } else if recipe != self.recipe {
            Memory {
                identity: None,
                passed: None,
                first_probe: None,
                ..memory
            }
        } else {
            memory
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Claimed {
    Ours(Box<LeasedSubject>),
    Theirs { watcher: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeasedSubject {
    pub lease: Lease,
    pub memory: Memory,
    pub orders: Orders,
    pub unfinished: Vec<Unfinished>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub subject: String,
    /// Rises with every change of hands, which fences off the watchers before.
    pub epoch: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Asked {
    pub subject: String,
    pub by: String,
    pub at: Moment,
}

#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub records: Vec<Record>,
    /// How many records came before these under this lease.
    pub records_before: u64,
    pub snapshot: Option<Snapshot>,
    /// A completion passed: earlier restores are confirmed, and any outage is over for it.
    pub passed: bool,
    pub expired_stand_downs: Vec<i64>,
    /// An action, and the process that is about to carry it out.
    pub process: Option<(i64, String)>,
    /// Actions that have ended, and how.
    pub finished: Vec<(i64, &'static str)>,
    /// The command of any open restore under this lease never started, so that restore is taken back.
    pub never_started: bool,
}

/// Records with their place among all those of a lease, by which a store knows the ones that it has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Numbered<'a> {
    pub before: u64,
    pub records: &'a [Record],
}

impl<'a> Numbered<'a> {
    /// Those that a store lacks, which has the lease's first `saved`.
    pub fn after(self, saved: u64) -> &'a [Record] {
        self.records
            .get(saved.saturating_sub(self.before) as usize..)
            .unwrap_or_default()
    }

    /// How many it has with these.
    pub fn end(self) -> u64 {
        self.before + self.records.len() as u64
    }
}

impl Changes {
    pub fn numbered(&self) -> Numbered<'_> {
        Numbered {
            before: self.records_before,
            records: &self.records,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
            && self.snapshot.is_none()
            && !self.passed
            && self.expired_stand_downs.is_empty()
            && self.process.is_none()
            && self.finished.is_empty()
            && !self.never_started
    }
}

#[derive(Debug)]
pub struct Answer {
    pub permit: std::result::Result<Permit<Restore>, Refusal>,
    /// As journalled.
    pub record: Record,
}

/// The operator's side of a store. None of it needs a lease.
pub trait AdminStore {
    /// `stand_down.id` is ignored. Stand-downs add up: none replaces or shortens another.
    async fn disarm(&self, stand_down: &StandDown) -> Result<()>;

    /// Lifts the stand-downs in `scope`, and lets its subjects be restored again after we gave
    /// up or while they hold up an outage. It refills no budget.
    async fn arm(
        &self,
        now: Moment,
        scope: Scope<'_>,
        by: &str,
        reason: Option<&str>,
    ) -> Result<Armed>;

    /// Leaves a request for the subject's watcher. Returns the journal's position just before it.
    async fn ask_restore(&self, now: Moment, subject: &str, by: &str) -> Result<i64>;

    /// Takes a subject that nobody watches off the list. Its journal and spent budget stay.
    /// Returns whether there was such a subject.
    async fn forget(&self, now: Moment, subject: &str, by: &str) -> Result<bool>;

    /// Every subject by name, or the one asked for.
    async fn subjects(&self, only: Option<&str>) -> Result<Vec<Standing>>;

    /// Those that nobody has closed yet; some may have run out.
    async fn stand_downs(&self) -> Result<Vec<StandDown>>;

    /// The last records about `subject` or the whole fleet, oldest first, with their positions.
    async fn journal(&self, subject: &str, page: Page) -> Result<Vec<(i64, Record)>>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope<'a> {
    Subject(&'a str),
    /// Every subject, but not the stand-downs that name one: someone may be working on it.
    Fleet,
    Everything,
}

impl<'a> Scope<'a> {
    pub fn subject(self) -> Option<&'a str> {
        match self {
            Self::Subject(name) => Some(name),
            Self::Fleet | Self::Everything => None,
        }
    }

    pub fn lifts(self, stand_down: &StandDown) -> bool {
        self == Self::Everything || self.subject() == stand_down.subject.as_deref()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Armed {
    pub lifted: Vec<StandDown>,
    /// The subjects that we had given up on.
    pub resumed: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Page {
    pub after: i64,
    pub limit: u32,
    pub routine: bool,
}

/// A subject as the store last heard of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub name: String,
    pub workload: Option<String>,
    pub node: Option<String>,
    pub url: String,
    pub may_restore: bool,
    pub watcher: Watcher,
    pub heartbeat: Heartbeat,
    pub snapshot: Snapshot,
    pub updated: Timestamp,
    pub gave_up: bool,
}

impl Standing {
    pub fn answers_to(&self, name: &str) -> bool {
        [
            Some(&*self.name),
            self.workload.as_deref(),
            self.node.as_deref(),
        ]
        .contains(&Some(name))
    }
}

/// The `detail` of a subject that a reload has dropped.
pub const REMOVED: &str = "the config no longer has it";
/// The `detail` of a pod that stays only for its restore to be confirmed.
pub const DEPARTED: &str =
    "the pod has gone, and the next one's first completion will confirm the restore";

/// Who has the lease. Whether that process still does its work is told by its [`Heartbeat`].
#[derive(Clone, Debug, PartialEq)]
pub enum Watcher {
    Running(String),
    Died(String),
    Stopped,
}

/// After the store has said that a lease is ours, nobody can take us for dead within this.
pub const LEASE_HOLDS: Duration = Duration::from_secs(10);

/// How long a loop waits for the store before it carries on without it.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A few round trips to a distant database.
const TIME_PER_ROW: Duration = Duration::from_millis(50);

/// The time limit of a call that writes this many rows.
pub(crate) fn time_for(rows: usize) -> Duration {
    PATIENCE + TIME_PER_ROW.saturating_mul(u32::try_from(rows).unwrap_or(u32::MAX))
}

pub async fn in_time<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    within(PATIENCE, call).await
}

pub(crate) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || {
        Err(StoreError::Failed(format!(
            "no answer in {}s",
            limit.as_secs()
        )))
    };
    // Boxed, so that thousands of idle subjects do not each carry room for a transaction.
    tokio::time::timeout(limit, Box::pin(call))
        .await
        .unwrap_or_else(|_| late())
}
