//! A store in memory. The store's test suite runs on this too, so it cannot drift from the real one.

mod alerts;

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;
use wattchdog_control::authority::history::{Member, RestoreHistory};

use jiff::Timestamp;
use wattchdog_control::Moment;
use wattchdog_control::authority::outage::Queue;
use wattchdog_control::authority::{self, Fleet, Request, RestoreReason, Situation, Unfinished};
use wattchdog_control::evidence::Fault;
use wattchdog_control::orders::{Orders, StandDown};
use wattchdog_control::sentinel::{Memory, Snapshot, State};
use wattchdog_runtime::alerts::{Firing, Notification};
use wattchdog_runtime::heartbeat::{Heartbeat, Lag, LastHeard};
use wattchdog_runtime::journal::{self, Level, Record};
use wattchdog_runtime::store::{
    Answer, Armed, Asked, Changes, Claim, Claimed, DEPARTED, Lease, LeasedSubject, Page, Result,
    Scope, Standing, StoreError, Watcher,
};
use wattchdog_runtime::{AdminStore, Store};

use crate::FaultInjection;
use crate::crash_point::CrashPoint;

#[derive(Clone, Default)]
pub struct MemoryStore(Rc<RefCell<Tables>>);

/// The ways in which a store dies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    /// Every call fails.
    Down,
    /// Reads work, as on a full disk.
    ReadOnly,
    /// No call of a watcher's is answered.
    Hung,
    /// It takes heartbeats, and fails every commit.
    RejectsCommits,
    /// All works but the look at the alerts, as when a row that it reads is damaged.
    FailsReviews,
}

#[derive(Default)]
struct Tables {
    outage: Option<Outage>,
    poll_interval: Option<Duration>,
    faults: FaultInjection,
    after_permit: Option<Box<dyn FnOnce()>>,
    loses_next_permit: bool,
    dies_in_next_commit: bool,
    writes: u64,
    watchers: Vec<(String, Rc<CrashPoint>)>,
    heartbeats: BTreeMap<usize, Moment>,
    subjects: BTreeMap<String, Row>,
    stand_downs: Vec<StandDown>,
    last_stand_down: i64,
    requests: BTreeMap<String, Asked>,
    actions: Vec<Action>,
    /// Of every pod that there has been.
    workloads: BTreeMap<String, String>,
    journal: Vec<Record>,
    alerts: Firing,
    /// Of the one receiver.
    outbox: Vec<Notification>,
}

struct Action {
    subject: String,
    epoch: i64,
    permit: Unfinished,
    result: Option<&'static str>,
    cause: Option<Fault>,
    is_by_hand: bool,
    /// The subject's `last_restore` before it.
    previous: Option<i64>,
}

impl Action {
    fn is_open(&self, subject: &str) -> bool {
        self.subject == subject && self.result.is_none()
    }

    fn counts(&self) -> bool {
        self.result != Some(journal::NOT_STARTED)
    }
}

struct Row {
    claim: Claim,
    watcher: Option<usize>,
    epoch: i64,
    serial: i64,
    restores: RestoreHistory,
    lag: Option<Lag>,
    records_saved: u64,
    is_departed: bool,
    probe_joules: Option<f64>,
    snapshot: Snapshot,
    updated: Moment,
}

impl MemoryStore {
    pub fn register(&self, description: &str) -> MemorySession {
        self.register_with(description, Rc::default())
    }

    pub(crate) fn register_with(
        &self,
        description: &str,
        crash_point: Rc<CrashPoint>,
    ) -> MemorySession {
        let watchers = &mut self.0.borrow_mut().watchers;
        watchers.push((description.to_owned(), crash_point.clone()));
        MemorySession {
            store: self.clone(),
            id: watchers.len() - 1,
            crash_point,
        }
    }

    /// Of the watchers' calls.
    pub fn faults(&self) -> FaultInjection {
        self.0.borrow().faults.clone()
    }

    pub(crate) fn forget_journal(&self) {
        self.0.borrow_mut().journal.clear();
    }

    /// While it is down, every call fails.
    pub fn set_down(&self, down: bool) {
        self.set_outage(down.then_some(Outage::Down));
    }

    pub fn set_outage(&self, outage: Option<Outage>) {
        self.0.borrow_mut().outage = outage;
    }

    /// Makes watchers call as often as on a real store, as a scenario about heartbeats needs.
    pub fn poll_in_real_time(&self) {
        self.0.borrow_mut().poll_interval = Some(Duration::from_secs(1));
    }

    /// Runs `mishap` between the next permit and the command that it is for.
    pub fn after_permit(&self, injected: impl FnOnce() + 'static) {
        self.0.borrow_mut().after_permit = Some(Box::new(injected));
    }

    /// The next restore that it allows is on record, and the reply never arrives.
    pub fn lose_next_permit(&self) {
        self.0.borrow_mut().loses_next_permit = true;
    }

    /// It goes down after it has taken the next commit, and before it has said so.
    pub fn die_in_next_commit(&self) {
        self.0.borrow_mut().dies_in_next_commit = true;
    }

    pub fn set_probe_price(&self, subject: &str, joules: f64) {
        self.0
            .borrow_mut()
            .in_scope(Some(subject))
            .for_each(|row| row.probe_joules = Some(joules));
    }

    /// How many of the watchers' commits it has taken.
    pub fn writes(&self) -> u64 {
        self.0.borrow().writes
    }

    fn tables(&self) -> Result<RefMut<'_, Tables>> {
        match self.0.borrow_mut() {
            tables if matches!(tables.outage, Some(Outage::Down | Outage::Hung)) => {
                Err(disk_full())
            }
            tables => Ok(tables),
        }
    }

    /// A call that meets a hung store stays lost when that recovers.
    async fn unless_hung(&self) {
        if self.0.borrow().outage == Some(Outage::Hung) {
            std::future::pending().await
        }
    }
}

fn disk_full() -> StoreError {
    StoreError::Failed("the disk is full".into())
}

impl Tables {
    fn writable(&mut self) -> Result<&mut Self> {
        if self.outage == Some(Outage::ReadOnly) {
            Err(disk_full())
        } else {
            Ok(self)
        }
    }

    fn heartbeat(&self, row: &Row) -> Heartbeat {
        let Some(id) = row.watcher else {
            return Heartbeat::default();
        };
        let crash_point = &self.watchers[id].1;
        let is_beating =
            !crash_point.has_crashed() && !crash_point.is_paused() && self.outage.is_none();
        let last = match self.poll_interval {
            // Calls are too seldom for heartbeats to be in time, so they are taken as written.
            None if is_beating => Some(LastHeard::Ago(Duration::ZERO)),
            _ => self.heartbeats.get(&id).copied().map(LastHeard::At),
        };
        Heartbeat { last, lag: row.lag }
    }

    fn standing(&self, row: &Row) -> Standing {
        Standing {
            name: row.claim.name.clone(),
            workload: row.claim.workload.clone(),
            node: row.claim.node.clone(),
            url: row.claim.url.clone(),
            may_restore: row.claim.may_restore,
            watcher: self.watcher(row),
            heartbeat: self.heartbeat(row),
            snapshot: row.snapshot.clone(),
            updated: row.updated.wall,
            gave_up: row.restores.gave_up,
        }
    }

    fn watcher(&self, row: &Row) -> Watcher {
        match row.watcher.map(|id| &self.watchers[id]) {
            Some((description, crash_point)) if crash_point.has_crashed() => {
                Watcher::Died(description.clone())
            }
            Some((description, _)) => Watcher::Running(description.clone()),
            None => Watcher::Stopped,
        }
    }

    fn held(&mut self, watcher: usize, lease: &Lease) -> Result<&mut Row> {
        let row = self.subjects.get_mut(&lease.subject);
        row.filter(|row| (row.watcher, row.epoch) == (Some(watcher), lease.epoch))
            .ok_or(StoreError::LeaseLost)
    }

    fn orders(&self, subject: &str) -> Orders {
        let Row {
            serial, restores, ..
        } = self.subjects[subject];
        let Claim { workload, node, .. } = &self.subjects[subject].claim;
        let stand_downs = self
            .stand_downs
            .iter()
            .filter(|stand_down| stand_down.covers_server(subject, [workload, node]))
            .cloned()
            .collect();
        Orders {
            serial,
            stand_downs,
            unconfirmed_restores: restores.unconfirmed,
            probe_joules: self.subjects[subject].probe_joules,
            next_in_outage: restores.in_outage && self.queue(|_| true).next() == Some(subject),
        }
    }

    fn queue(&self, is_present: impl Fn(&Row) -> bool) -> Queue {
        let mut queue = Queue::default();
        for row in self.subjects.values().filter(|row| row.watcher.is_some()) {
            if let Some(last) = row.restores.last {
                queue.add_restored(
                    &row.claim.name,
                    row.restores,
                    self.actions[last as usize].permit.started,
                );
            }
            if is_present(row) {
                queue.add_watched(&row.claim.name, row.restores, row.snapshot.state);
            }
        }
        queue
    }

    fn in_scope(&mut self, subject: Option<&str>) -> impl Iterator<Item = &mut Row> {
        let is_meant = |name: &str, row: &Row| {
            [
                Some(&*row.claim.name),
                row.claim.workload.as_deref(),
                row.claim.node.as_deref(),
            ]
            .contains(&Some(name))
        };
        self.subjects
            .values_mut()
            .filter(move |row| subject.is_none_or(|name| is_meant(name, row)))
    }

    fn sweep(&mut self) {
        let is_open = |name: &String| self.actions.iter().any(|action| action.is_open(name));
        self.subjects
            .retain(|name, row| !row.is_departed || row.restores.unconfirmed > 0 || is_open(name));
    }

    fn retire(&mut self, watcher: usize, workload: &str, present: &[&str]) {
        let is_absent = |row: &&mut Row| {
            row.claim.workload.as_deref() == Some(workload) && !present.contains(&&*row.claim.name)
        };
        for row in self.subjects.values_mut().filter(is_absent) {
            if row
                .watcher
                .is_none_or(|id| self.watchers[id].1.has_crashed())
            {
                row.watcher = Some(watcher);
                for action in self
                    .actions
                    .iter_mut()
                    .filter(|action| action.is_open(&row.claim.name))
                {
                    action.result = Some(journal::INTERRUPTED);
                }
            }
            (row.is_departed, row.snapshot.state, row.snapshot.detail) =
                (true, State::Recovering, DEPARTED.into());
        }
        self.sweep();
    }

    fn inherit(&mut self, claim: &Claim) -> RestoreHistory {
        let is_new = !self.subjects.contains_key(&claim.name);
        let waits = |row: &&mut Row| {
            is_new
                && row.is_departed
                && row.restores.unconfirmed > 0
                && row.claim.workload == claim.workload
        };
        let eldest = self
            .subjects
            .values_mut()
            .filter(waits)
            .min_by_key(|row| row.restores.last);
        let Some(eldest) = eldest else {
            return RestoreHistory::default();
        };
        let history = eldest.restores.hand_over();
        self.sweep();
        history
    }

    fn claim(&mut self, watcher: usize, now: Moment, claim: &Claim) -> Claimed {
        if let Some(row) = self
            .subjects
            .get(&claim.name)
            .filter(|row| row.watcher != Some(watcher))
            && let Watcher::Running(watcher) = self.watcher(row)
            && !claim.outranks(row.claim.may_restore)
        {
            return Claimed::Theirs { watcher };
        }
        let starting = |memory| Snapshot {
            state: State::Starting,
            detail: String::new(),
            cause: None,
            refusal: None,
            failing: false,
            failures: 0,
            next_probe: None,
            memory,
        };
        self.workloads.extend(
            claim
                .workload
                .clone()
                .map(|workload| (claim.name.clone(), workload)),
        );
        let restores = self.inherit(claim);
        let row = self
            .subjects
            .entry(claim.name.clone())
            .or_insert_with(|| Row {
                claim: claim.clone(),
                watcher: None,
                epoch: 0,
                serial: 0,
                restores,
                lag: None,
                records_saved: 0,
                is_departed: false,
                probe_joules: None,
                snapshot: starting(Memory::default()),
                updated: now,
            });
        let memory = claim.inherits(
            row.snapshot.memory.clone(),
            &row.claim.url,
            &row.claim.recipe,
        );
        (row.claim, row.watcher, row.snapshot, row.updated) =
            (claim.clone(), Some(watcher), starting(memory.clone()), now);
        (row.epoch, row.is_departed) = (row.epoch + 1, false);
        (row.restores.is_queued, row.lag, row.records_saved) = (false, None, 0);
        let lease = Lease {
            subject: claim.name.clone(),
            epoch: row.epoch,
        };
        let open = self
            .actions
            .iter()
            .filter(|action| action.is_open(&claim.name));
        let unfinished = open.map(|action| action.permit.clone()).collect();
        Claimed::Ours(Box::new(LeasedSubject {
            lease,
            memory,
            orders: self.orders(&claim.name),
            unfinished,
        }))
    }

    fn commit(
        &mut self,
        watcher: usize,
        lease: &Lease,
        now: Moment,
        changes: &Changes,
    ) -> Result<()> {
        if self.outage == Some(Outage::RejectsCommits) {
            return Err(disk_full());
        }
        let row = self.held(watcher, lease)?;
        if let Some(snapshot) = &changes.snapshot {
            (row.snapshot, row.updated) = (snapshot.clone(), now);
        }
        let records = changes.numbered().after(row.records_saved);
        row.records_saved = row.records_saved.max(changes.numbered().end());
        row.lag = None;
        self.writes += 1;
        self.journal.extend_from_slice(records);
        if changes.never_started {
            self.take_back(lease);
        }
        if changes.passed {
            self.confirm(&lease.subject);
        }
        self.stand_downs
            .retain(|stand_down| !changes.expired_stand_downs.contains(&stand_down.id));
        if let Some((action, process)) = &changes.process {
            self.actions[*action as usize].permit.process = Some(process.clone());
        }
        for &(action, result) in &changes.finished {
            self.actions[action as usize].result = Some(result);
        }
        if take(&mut self.dies_in_next_commit) {
            self.outage = Some(Outage::Down);
            return Err(disk_full());
        }
        Ok(())
    }

    fn take_back(&mut self, lease: &Lease) {
        let Some(Row { restores, .. }) = self.subjects.get_mut(&lease.subject) else {
            return;
        };
        for action in &mut self.actions {
            if action.is_open(&lease.subject) && action.epoch == lease.epoch {
                action.result = Some(journal::NOT_STARTED);
                restores.take_back(action.previous);
            }
        }
    }

    fn confirm(&mut self, subject: &str) {
        let is_cure = self
            .subjects
            .get_mut(subject)
            .is_some_and(|row| row.restores.confirm());
        if is_cure {
            for row in self.subjects.values_mut() {
                row.restores.end_streak();
            }
        }
    }

    fn situation(&self, subject: &str, now: Moment, onset: Timestamp) -> Situation {
        let Orders {
            serial,
            stand_downs,
            unconfirmed_restores,
            ..
        } = self.orders(subject);
        let Row {
            watcher: asking,
            restores: RestoreHistory {
                gave_up, in_outage, ..
            },
            ..
        } = self.subjects[subject];
        let is_present = |row: &Row| {
            let is_alive = matches!(self.watcher(row), Watcher::Running(_));
            row.watcher == asking || is_alive && !self.heartbeat(row).is_silent(now)
        };
        let mut fleet = Fleet {
            queue: self.queue(is_present),
            ..Fleet::default()
        };
        for row in self.subjects.values() {
            let member = Member {
                is_watched: is_present(row),
                state: row.snapshot.state,
                is_failing: row.snapshot.failing,
                has_unconfirmed_restore: row.restores.unconfirmed > 0,
                is_heard: row
                    .snapshot
                    .memory
                    .proof
                    .is_some_and(|proof| proof.at >= onset),
            };
            fleet.add(member, 1);
        }
        let workload = self.workloads.get(subject);
        let shares_budget = |other: &str| {
            other == subject || workload.is_some() && self.workloads.get(other) == workload
        };
        let spent = self
            .actions
            .iter()
            .rev()
            .filter(|action| action.counts() && shares_budget(&action.subject));
        Situation {
            subject: subject.to_owned(),
            stand_downs,
            serial,
            restores: spent.map(|action| action.permit.started).collect(),
            unconfirmed_restores,
            gave_up,
            in_outage,
            fleet,
            leaving_node: None,
        }
    }

    fn authorise(
        &mut self,
        watcher: usize,
        lease: &Lease,
        now: Moment,
        request: &Request,
    ) -> Result<Answer> {
        self.held(watcher, lease)?;
        let decision = authority::decide(
            now,
            request,
            &self.situation(&lease.subject, now, request.onset()),
        );
        if decision.declare_outage {
            for row in self.subjects.values_mut() {
                row.restores.join_outage(row.snapshot.failing);
            }
        }
        let record =
            journal::decided(request, decision.answer.as_ref()).about(&*lease.subject, now);
        self.journal.push(record.clone());
        let id = self.actions.len() as i64;
        let row = self.held(watcher, lease)?;
        row.restores.decided(&request.reason, &decision);
        let is_by_hand = matches!(request.reason, RestoreReason::Operator { .. });
        let grant = match decision.answer {
            Ok(grant) => grant,
            Err(refusal) => {
                return Ok(Answer {
                    permit: Err(refusal),
                    record,
                });
            }
        };
        let action = Action {
            subject: lease.subject.clone(),
            epoch: lease.epoch,
            permit: Unfinished {
                action: id,
                started: now,
                time_limit: request.time_limit,
                process: None,
            },
            result: None,
            cause: row
                .snapshot
                .cause
                .as_deref()
                .and_then(|name| name.parse::<Fault>().ok()),
            is_by_hand,
            previous: row.restores.last,
        };
        row.restores.granted(id);
        row.snapshot.refusal = None;
        (row.snapshot.state, row.snapshot.next_probe, row.updated) = (State::Restoring, None, now);
        self.actions.push(action);
        Ok(Answer {
            permit: Ok(grant.committed(id)),
            record,
        })
    }
}

pub struct MemorySession {
    store: MemoryStore,
    id: usize,
    crash_point: Rc<CrashPoint>,
}

impl MemorySession {
    async fn give_up(&self, now: Moment, is_meant: impl Fn(&Claim) -> bool) -> Result<()> {
        self.transact(|tables| {
            for row in tables
                .subjects
                .values_mut()
                .filter(|row| row.watcher == Some(self.id) && is_meant(&row.claim))
            {
                row.watcher = None;
                tables
                    .journal
                    .push(journal::stopped().about(&*row.claim.name, now));
            }
            Ok(())
        })
        .await
    }

    async fn transact<T>(&self, body: impl FnOnce(&mut Tables) -> Result<T>) -> Result<T> {
        let call = async {
            self.store.unless_hung().await;
            body(&mut *self.store.tables()?)
        };
        let reply = self
            .crash_point
            .around(self.store.faults().carry(call))
            .await;
        reply.unwrap_or_else(|| Err(StoreError::Failed("the connection was reset".into())))
    }
}

impl Drop for MemorySession {
    fn drop(&mut self) {
        // A panic must not pass for one of the scenario's crashes.
        if !std::thread::panicking() {
            self.crash_point.crash();
        }
    }
}

impl Store for MemorySession {
    /// Slower than a real store's, or pulses would be most of what is simulated.
    fn poll_interval(&self) -> Duration {
        let poll_interval = self.store.0.borrow().poll_interval;
        poll_interval.unwrap_or_else(|| self.store.faults().poll_interval(Duration::from_secs(20)))
    }

    async fn claim(&self, now: Moment, wanted: &[&Claim]) -> Result<Vec<Claimed>> {
        self.transact(|tables| {
            tables.writable()?;
            Ok(wanted
                .iter()
                .map(|claim| tables.claim(self.id, now, claim))
                .collect())
        })
        .await
    }

    async fn retire(&self, workload: &str, present: &[&str]) -> Result<()> {
        self.transact(|tables| {
            tables.writable()?.retire(self.id, workload, present);
            Ok(())
        })
        .await
    }

    /// Not a step of the crash point: it comes all the time, and a crash there changes nothing.
    async fn pulse(&self) -> Result<Vec<Asked>> {
        self.store.unless_hung().await;
        let Tables {
            requests, subjects, ..
        } = &mut *self.store.tables()?;
        let ours = |name: &String| {
            !self.crash_point.has_crashed()
                && subjects
                    .get(name)
                    .is_some_and(|row| row.watcher == Some(self.id))
        };
        Ok(requests
            .extract_if(.., |name, _| ours(name))
            .map(|(_, asked)| asked)
            .collect())
    }

    /// Nor is this.
    async fn heartbeat(&self, now: Moment, lagging: &[(String, Lag)]) -> Result<()> {
        let mut tables = self.store.tables()?;
        tables.writable()?.heartbeats.insert(self.id, now);
        for (name, row) in tables
            .subjects
            .iter_mut()
            .filter(|(_, row)| row.watcher == Some(self.id))
        {
            row.lag = lagging
                .iter()
                .find(|(lagging, _)| lagging == name)
                .map(|(_, lag)| *lag);
        }
        Ok(())
    }

    async fn orders(&self, lease: &Lease) -> Result<Orders> {
        self.transact(|tables| {
            tables.held(self.id, lease)?;
            Ok(tables.orders(&lease.subject))
        })
        .await
    }

    async fn commit(&self, lease: &Lease, now: Moment, changes: &Changes) -> Result<()> {
        self.transact(|tables| tables.writable()?.commit(self.id, lease, now, changes))
            .await
    }

    async fn authorise(&self, lease: &Lease, now: Moment, request: &Request) -> Result<Answer> {
        let answer = self
            .transact(|tables| tables.writable()?.authorise(self.id, lease, now, request))
            .await?;
        if answer.permit.is_ok() && take(&mut self.store.0.borrow_mut().loses_next_permit) {
            return Err(StoreError::Failed("the connection was reset".into()));
        }
        let injected = self
            .store
            .0
            .borrow_mut()
            .after_permit
            .take_if(|_| answer.permit.is_ok());
        injected.into_iter().for_each(|injected| injected());
        Ok(answer)
    }

    async fn release(&self, now: Moment, kept: &[&str]) -> Result<()> {
        self.give_up(now, |claim| {
            claim.workload.is_none() && !kept.contains(&&*claim.name)
        })
        .await
    }

    async fn resign(&self, now: Moment) -> Result<()> {
        self.give_up(now, |_| true).await
    }
}

impl AdminStore for MemoryStore {
    async fn disarm(&self, stand_down: &StandDown) -> Result<()> {
        let mut tables = self.tables()?;
        tables.last_stand_down += 1;
        let (id, subject) = (tables.last_stand_down, stand_down.subject.as_deref());
        tables.stand_downs.push(StandDown {
            id,
            ..stand_down.clone()
        });
        tables.in_scope(subject).for_each(|row| row.serial += 1);
        tables
            .journal
            .push(journal::disarmed(stand_down).about(subject, stand_down.since));
        Ok(())
    }

    async fn arm(
        &self,
        now: Moment,
        scope: Scope<'_>,
        by: &str,
        reason: Option<&str>,
    ) -> Result<Armed> {
        let mut tables = self.tables()?;
        let closed = tables
            .stand_downs
            .extract_if(.., |stand_down| scope.lifts(stand_down));
        let lifted = closed
            .filter(|stand_down| !stand_down.remaining(now).is_zero())
            .collect();
        let mut armed = Armed {
            lifted,
            resumed: Vec::new(),
        };
        for row in tables.in_scope(scope.subject()) {
            armed
                .resumed
                .extend(row.restores.gave_up.then(|| row.claim.name.clone()));
            row.serial += 1;
            row.restores.arm();
        }
        tables.sweep();
        tables
            .journal
            .push(journal::armed(by, reason, &armed).about(scope.subject(), now));
        Ok(armed)
    }

    async fn ask_restore(&self, now: Moment, subject: &str, by: &str) -> Result<i64> {
        let mut tables = self.tables()?;
        tables.requests.insert(
            subject.to_owned(),
            Asked {
                subject: subject.to_owned(),
                by: by.to_owned(),
                at: now,
            },
        );
        tables.journal.push(journal::asked(by).about(subject, now));
        Ok(tables.journal.len() as i64 - 1)
    }

    async fn forget(&self, now: Moment, subject: &str, by: &str) -> Result<bool> {
        let mut tables = self.tables()?;
        let idle = tables
            .subjects
            .get(subject)
            .is_some_and(|row| !matches!(tables.watcher(row), Watcher::Running(_)));
        if idle {
            tables.subjects.remove(subject);
            tables
                .journal
                .push(journal::forgotten(by).about(subject, now));
        }
        Ok(idle)
    }

    async fn subjects(&self, only: Option<&str>) -> Result<Vec<Standing>> {
        let tables = self.tables()?;
        Ok(tables
            .subjects
            .values()
            .filter(|row| only.is_none_or(|name| name == row.claim.name))
            .map(|row| tables.standing(row))
            .collect())
    }

    async fn stand_downs(&self) -> Result<Vec<StandDown>> {
        Ok(self.tables()?.stand_downs.clone())
    }

    async fn journal(&self, subject: &str, page: Page) -> Result<Vec<(i64, Record)>> {
        let wanted = |record: &Record| {
            record.subject.as_deref().is_none_or(|name| name == subject)
                && (page.routine || record.level != Level::Routine)
        };
        let mut found: Vec<_> = (1..)
            .zip(self.tables()?.journal.clone())
            .filter(|(id, record)| *id > page.after && wanted(record))
            .collect();
        Ok(found.split_off(found.len().saturating_sub(page.limit as usize)))
    }
}
