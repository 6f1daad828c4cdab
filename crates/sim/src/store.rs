//! A store in memory. The store's test suite runs on this too, so it cannot drift from the real one.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use wattchdog_control::Moment;
use wattchdog_control::authority::{self, Fleet, Request, Situation, Unfinished};
use wattchdog_control::orders::{Orders, StandDown};
use wattchdog_control::sentinel::{Memory, Snapshot, State};
use wattchdog_runtime::journal::{self, Level, Record};
use wattchdog_runtime::store::{
    Answer, Armed, Asked, Changes, Claim, Claimed, DEPARTED, Lease, Page, Result, Scope, Standing,
    StoreError, Tenure, Watcher,
};
use wattchdog_runtime::{Desk, Store};

use crate::Weather;
use crate::fuse::Fuse;

#[derive(Clone, Default)]
pub struct MemoryStore(Rc<RefCell<Tables>>);

#[derive(Default)]
struct Tables {
    down: bool,
    weather: Weather,
    after_permit: Option<Box<dyn FnOnce()>>,
    writes: u64,
    watchers: Vec<(String, Rc<Fuse>)>,
    subjects: BTreeMap<String, Row>,
    stand_downs: Vec<StandDown>,
    last_stand_down: i64,
    requests: BTreeMap<String, Asked>,
    /// The subject, the action, and whether it has a result.
    actions: Vec<(String, Unfinished, bool)>,
    /// Of every pod that there has been.
    workloads: BTreeMap<String, String>,
    journal: Vec<Record>,
}

struct Row {
    claim: Claim,
    watcher: Option<usize>,
    epoch: i64,
    serial: i64,
    unconfirmed_restores: u32,
    gave_up: bool,
    in_outage: bool,
    is_departed: bool,
    probe_joules: Option<f64>,
    last_restore: i64,
    snapshot: Snapshot,
    updated: Moment,
}

impl Row {
    fn in_trouble(&self) -> bool {
        self.snapshot.failing || self.unconfirmed_restores > 0
    }
}

impl MemoryStore {
    pub fn enlist(&self, description: &str) -> MemorySession {
        self.enlist_with(description, Rc::default())
    }

    pub(crate) fn enlist_with(&self, description: &str, fuse: Rc<Fuse>) -> MemorySession {
        let watchers = &mut self.0.borrow_mut().watchers;
        watchers.push((description.to_owned(), fuse.clone()));
        MemorySession { store: self.clone(), id: watchers.len() - 1, fuse }
    }

    /// Of the watchers' calls.
    pub fn weather(&self) -> Weather {
        self.0.borrow().weather.clone()
    }

    pub(crate) fn forget_journal(&self) {
        self.0.borrow_mut().journal.clear();
    }

    /// While it is down, every call fails.
    pub fn set_down(&self, down: bool) {
        self.0.borrow_mut().down = down;
    }

    /// Runs `mishap` between the next permit and the command that it is for.
    pub fn after_permit(&self, mishap: impl FnOnce() + 'static) {
        self.0.borrow_mut().after_permit = Some(Box::new(mishap));
    }

    pub fn set_probe_price(&self, subject: &str, joules: f64) {
        self.0.borrow_mut().in_scope(Some(subject)).for_each(|row| row.probe_joules = Some(joules));
    }

    /// How many of the watchers' commits it has taken.
    pub fn writes(&self) -> u64 {
        self.0.borrow().writes
    }

    fn tables(&self) -> Result<RefMut<'_, Tables>> {
        Some(self.0.borrow_mut())
            .filter(|tables| !tables.down)
            .ok_or(StoreError::Failed("the disk is full".into()))
    }
}

impl Tables {
    fn watcher(&self, row: &Row) -> Watcher {
        match row.watcher.map(|id| &self.watchers[id]) {
            Some((description, fuse)) if fuse.is_blown() => Watcher::Died(description.clone()),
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
        let Row { serial, unconfirmed_restores, in_outage, .. } = self.subjects[subject];
        let Claim { workload, node, .. } = &self.subjects[subject].claim;
        let stand_downs = self
            .stand_downs
            .iter()
            .filter(|own| own.covers_server(subject, [workload, node]))
            .cloned()
            .collect();
        let waiting = |row: &&Row| {
            row.in_outage
                && row.snapshot.state == State::Failing
                && row.claim.may_restore
                && row.watcher.is_some()
        };
        let next =
            self.awaited().or_else(|| self.subjects.values().find(waiting).map(|row| &*row.claim.name));
        Orders {
            serial,
            stand_downs,
            unconfirmed_restores,
            probe_joules: self.subjects[subject].probe_joules,
            next_in_outage: in_outage && next == Some(subject),
        }
    }

    fn awaited(&self) -> Option<&str> {
        let open = |row: &Row| {
            row.unconfirmed_restores > 0 && row.watcher.is_some() && (row.in_outage || !row.gave_up)
        };
        self.subjects
            .values()
            .filter(|row| open(row))
            .max_by_key(|row| row.last_restore)
            .map(|row| &*row.claim.name)
    }

    fn in_scope(&mut self, subject: Option<&str>) -> impl Iterator<Item = &mut Row> {
        let is_meant = |name: &str, row: &Row| {
            [Some(&*row.claim.name), row.claim.workload.as_deref(), row.claim.node.as_deref()]
                .contains(&Some(name))
        };
        self.subjects.values_mut().filter(move |row| subject.is_none_or(|name| is_meant(name, row)))
    }

    fn sweep(&mut self) {
        let is_open =
            |name: &String| self.actions.iter().any(|(subject, _, finished)| subject == name && !finished);
        self.subjects.retain(|name, row| !row.is_departed || row.unconfirmed_restores > 0 || is_open(name));
    }

    fn retire(&mut self, watcher: usize, workload: &str, present: &[&str]) {
        let is_absent = |row: &&mut Row| {
            row.claim.workload.as_deref() == Some(workload) && !present.contains(&&*row.claim.name)
        };
        for row in self.subjects.values_mut().filter(is_absent) {
            if row.watcher.is_none_or(|id| self.watchers[id].1.is_blown()) {
                row.watcher = Some(watcher);
                self.actions
                    .iter_mut()
                    .for_each(|(subject, _, finished)| *finished |= *subject == row.claim.name);
            }
            (row.is_departed, row.snapshot.state, row.snapshot.detail) =
                (true, State::Recovering, DEPARTED.into());
        }
        self.sweep();
    }

    /// What a new pod takes over: unconfirmed restores, the last of them, having given up, and the outage.
    fn legacy(&mut self, claim: &Claim) -> (u32, i64, bool, bool) {
        let is_new = !self.subjects.contains_key(&claim.name);
        let waits = |row: &&mut Row| {
            is_new && row.is_departed && row.unconfirmed_restores > 0 && row.claim.workload == claim.workload
        };
        let eldest = self.subjects.values_mut().filter(waits).min_by_key(|row| row.last_restore);
        let legacy = eldest.map(|row| {
            (take(&mut row.unconfirmed_restores), row.last_restore, row.gave_up, take(&mut row.in_outage))
        });
        legacy.inspect(|_| self.sweep()).unwrap_or_default()
    }

    fn claim(&mut self, watcher: usize, now: Moment, claim: &Claim) -> Claimed {
        if let Some(row) = self.subjects.get(&claim.name).filter(|row| row.watcher != Some(watcher))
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
        self.workloads.extend(claim.workload.clone().map(|workload| (claim.name.clone(), workload)));
        let (unconfirmed_restores, last_restore, gave_up, in_outage) = self.legacy(claim);
        let row = self.subjects.entry(claim.name.clone()).or_insert_with(|| Row {
            claim: claim.clone(),
            watcher: None,
            epoch: 0,
            serial: 0,
            unconfirmed_restores,
            gave_up,
            in_outage,
            is_departed: false,
            probe_joules: None,
            last_restore,
            snapshot: starting(Memory::default()),
            updated: now,
        });
        let memory = claim.inherits(row.snapshot.memory.clone(), &row.claim.url, &row.claim.recipe);
        (row.claim, row.watcher, row.snapshot, row.updated) =
            (claim.clone(), Some(watcher), starting(memory.clone()), now);
        (row.epoch, row.is_departed) = (row.epoch + 1, false);
        let lease = Lease { subject: claim.name.clone(), epoch: row.epoch };
        let open = self.actions.iter().filter(|(subject, _, finished)| *subject == claim.name && !finished);
        let unfinished = open.map(|(_, action, _)| action.clone()).collect();
        Claimed::Ours(Box::new(Tenure { lease, memory, orders: self.orders(&claim.name), unfinished }))
    }

    fn commit(&mut self, watcher: usize, lease: &Lease, now: Moment, changes: &Changes) -> Result<()> {
        let row = self.held(watcher, lease)?;
        if let Some(snapshot) = &changes.snapshot {
            (row.snapshot, row.updated) = (snapshot.clone(), now);
        }
        if changes.passed {
            (row.unconfirmed_restores, row.in_outage) = (0, false);
        }
        self.writes += 1;
        self.journal.extend(changes.records.iter().cloned());
        self.stand_downs.retain(|stand_down| !changes.expired_stand_downs.contains(&stand_down.id));
        if let Some((action, process)) = &changes.process {
            self.actions[*action as usize].1.process = Some(process.clone());
        }
        for &(action, _) in &changes.finished {
            self.actions[action as usize].2 = true;
        }
        Ok(())
    }

    fn situation(&self, subject: &str, onset: Timestamp) -> Situation {
        let Orders { serial, stand_downs, unconfirmed_restores, .. } = self.orders(subject);
        let Row { gave_up, in_outage, .. } = self.subjects[subject];
        let awaited = self.awaited().filter(|name| *name != subject).map(str::to_owned);
        let mut fleet = Fleet { awaited, ..Fleet::default() };
        for row in self.subjects.values() {
            if matches!(self.watcher(row), Watcher::Running(_))
                && !matches!(row.snapshot.state, State::Asleep | State::Disarmed)
            {
                fleet.watched += 1;
                fleet.failing += u32::from(row.in_trouble());
                let heard = row.snapshot.memory.proof.is_some_and(|proof| proof.at >= onset);
                fleet.unheard += u32::from(!row.in_trouble() && !heard);
            }
        }
        let workload = self.workloads.get(subject);
        let restores = self
            .actions
            .iter()
            .rev()
            .filter(|(of, ..)| of == subject || workload.is_some() && self.workloads.get(of) == workload)
            .map(|(_, action, _)| action.started)
            .collect();
        Situation {
            stand_downs,
            serial,
            restores,
            unconfirmed_restores,
            gave_up,
            in_outage,
            fleet,
            leaving_node: None,
        }
    }

    fn authorise(&mut self, watcher: usize, lease: &Lease, now: Moment, request: &Request) -> Result<Answer> {
        self.held(watcher, lease)?;
        let ruling = authority::rule(now, request, &self.situation(&lease.subject, request.onset()));
        for row in self.subjects.values_mut() {
            row.in_outage |= ruling.declare_outage && row.in_trouble() && !row.gave_up;
        }
        let record = journal::ruled(request, ruling.answer.as_ref()).about(&*lease.subject, now);
        self.journal.push(record.clone());
        let action = self.actions.len() as i64;
        let row = self.held(watcher, lease)?;
        row.gave_up |= ruling.give_up;
        if ruling.answer.is_ok() {
            (row.unconfirmed_restores, row.last_restore) = (row.unconfirmed_restores + 1, action);
            row.snapshot.refusal = None;
            (row.snapshot.state, row.snapshot.next_probe, row.updated) = (State::Restoring, None, now);
        }
        let permit = ruling.answer.map(|grant| {
            let unfinished =
                Unfinished { action, started: now, time_limit: request.time_limit, process: None };
            self.actions.push((lease.subject.clone(), unfinished, false));
            grant.committed(action)
        });
        Ok(Answer { permit, record })
    }
}

pub struct MemorySession {
    store: MemoryStore,
    id: usize,
    fuse: Rc<Fuse>,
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
                tables.journal.push(journal::stopped().about(&*row.claim.name, now));
            }
            Ok(())
        })
        .await
    }

    async fn transact<T>(&self, body: impl FnOnce(&mut Tables) -> Result<T>) -> Result<T> {
        let call = async { body(&mut *self.store.tables()?) };
        let reply = self.fuse.around(self.store.weather().carry(call)).await;
        reply.unwrap_or_else(|| Err(StoreError::Failed("the connection was reset".into())))
    }
}

impl Drop for MemorySession {
    fn drop(&mut self) {
        // A panic must not pass for one of the scenario's crashes.
        if !std::thread::panicking() {
            self.fuse.blow();
        }
    }
}

impl Store for MemorySession {
    /// Slower than a real store's, or pulses would be most of what is simulated.
    fn beat(&self) -> Duration {
        self.store.weather().beat(Duration::from_secs(20))
    }

    async fn claim(&self, now: Moment, wanted: &[&Claim]) -> Result<Vec<Claimed>> {
        self.transact(|tables| Ok(wanted.iter().map(|claim| tables.claim(self.id, now, claim)).collect()))
            .await
    }

    async fn retire(&self, workload: &str, present: &[&str]) -> Result<()> {
        self.transact(|tables| {
            tables.retire(self.id, workload, present);
            Ok(())
        })
        .await
    }

    /// Not a step of the fuse: it comes all the time, and a crash there changes nothing.
    async fn pulse(&self) -> Result<Vec<Asked>> {
        let Tables { requests, subjects, .. } = &mut *self.store.tables()?;
        let ours = |name: &String| {
            !self.fuse.is_blown() && subjects.get(name).is_some_and(|row| row.watcher == Some(self.id))
        };
        Ok(requests.extract_if(.., |name, _| ours(name)).map(|(_, asked)| asked).collect())
    }

    async fn orders(&self, lease: &Lease) -> Result<Orders> {
        self.transact(|tables| {
            tables.held(self.id, lease)?;
            Ok(tables.orders(&lease.subject))
        })
        .await
    }

    async fn commit(&self, lease: &Lease, now: Moment, changes: &Changes) -> Result<()> {
        self.transact(|tables| tables.commit(self.id, lease, now, changes)).await
    }

    async fn authorise(&self, lease: &Lease, now: Moment, request: &Request) -> Result<Answer> {
        let answer = self.transact(|tables| tables.authorise(self.id, lease, now, request)).await?;
        let mishap = self.store.0.borrow_mut().after_permit.take_if(|_| answer.permit.is_ok());
        mishap.into_iter().for_each(|mishap| mishap());
        Ok(answer)
    }

    async fn release(&self, now: Moment, kept: &[&str]) -> Result<()> {
        self.give_up(now, |claim| claim.workload.is_none() && !kept.contains(&&*claim.name)).await
    }

    async fn resign(&self, now: Moment) -> Result<()> {
        self.give_up(now, |_| true).await
    }
}

impl Desk for MemoryStore {
    async fn disarm(&self, stand_down: &StandDown) -> Result<()> {
        let mut tables = self.tables()?;
        tables.last_stand_down += 1;
        let (id, subject) = (tables.last_stand_down, stand_down.subject.as_deref());
        tables.stand_downs.push(StandDown { id, ..stand_down.clone() });
        tables.in_scope(subject).for_each(|row| row.serial += 1);
        tables.journal.push(journal::disarmed(stand_down).about(subject, stand_down.since));
        Ok(())
    }

    async fn arm(&self, now: Moment, scope: Scope<'_>, by: &str, reason: Option<&str>) -> Result<Armed> {
        let mut tables = self.tables()?;
        let closed = tables.stand_downs.extract_if(.., |stand_down| scope.lifts(stand_down));
        let lifted = closed.filter(|stand_down| !stand_down.remaining(now).is_zero()).collect();
        let mut armed = Armed { lifted, resumed: Vec::new() };
        for row in tables.in_scope(scope.subject()) {
            armed.resumed.extend(row.gave_up.then(|| row.claim.name.clone()));
            (row.serial, row.gave_up, row.unconfirmed_restores) = (row.serial + 1, false, 0);
        }
        tables.sweep();
        tables.journal.push(journal::armed(by, reason, &armed).about(scope.subject(), now));
        Ok(armed)
    }

    async fn ask_restore(&self, now: Moment, subject: &str, by: &str) -> Result<i64> {
        let mut tables = self.tables()?;
        tables
            .requests
            .insert(subject.to_owned(), Asked { subject: subject.to_owned(), by: by.to_owned(), at: now });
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
            tables.journal.push(journal::forgotten(by).about(subject, now));
        }
        Ok(idle)
    }

    async fn subjects(&self, only: Option<&str>) -> Result<Vec<Standing>> {
        let tables = self.tables()?;
        let standing = |row: &Row| Standing {
            name: row.claim.name.clone(),
            workload: row.claim.workload.clone(),
            node: row.claim.node.clone(),
            url: row.claim.url.clone(),
            may_restore: row.claim.may_restore,
            watcher: tables.watcher(row),
            snapshot: row.snapshot.clone(),
            updated: row.updated.wall,
            gave_up: row.gave_up,
        };
        Ok(tables
            .subjects
            .values()
            .filter(|row| only.is_none_or(|name| name == row.claim.name))
            .map(standing)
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
