//! The stage for a scenario: machines, watchers, an operator and the clock.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use jiff::SignedDuration;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use wattchdog_control::Moment;
use wattchdog_control::orders::StandDown;
use wattchdog_control::sentinel::{Mode, Policy};
use wattchdog_runtime::journal::Record;
use wattchdog_runtime::store::{Claim, Scope};
use wattchdog_runtime::{Desk, Subject, World, serve};

use crate::clock::Clock;
use crate::fuse::Fuse;
use crate::server::Link;
use crate::{Machine, MemoryStore, Plant};

const OPERATOR: &str = "operator";

/// Plays `scenario` on a clock that jumps ahead whenever everything is waiting.
pub(crate) fn on_virtual_time<T>(scenario: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime =
        builder.enable_time().start_paused(true).build().expect("a runtime without I/O needs no resources");
    LocalSet::new().block_on(&runtime, scenario)
}

pub fn simulate<T>(scenario: impl AsyncFnOnce(&Fleet) -> T) -> T {
    on_virtual_time(async {
        let scene =
            Scene { clock: Clock::start(), machines: RefCell::default(), announced: RefCell::default() };
        scenario(&Fleet { store: MemoryStore::default(), scene: Rc::new(scene) }).await
    })
}

pub struct Fleet {
    pub store: MemoryStore,
    scene: Rc<Scene>,
}

struct Scene {
    clock: Clock,
    machines: RefCell<Vec<(String, Machine)>>,
    announced: RefCell<Vec<Record>>,
}

impl World for Scene {
    fn now(&self) -> Moment {
        self.clock.now()
    }

    fn announce(&self, record: &Record) {
        self.announced.borrow_mut().push(record.clone());
    }

    fn warn(&self, _: &str) {}

    fn is_running(&self, process: &str) -> Option<bool> {
        self.machines
            .borrow()
            .iter()
            .find(|(name, _)| name == process)
            .map(|(_, machine)| machine.command_running())
    }
}

impl Machine {
    pub(crate) fn subject(&self, name: &str, policy: Policy, fuse: Rc<Fuse>) -> Subject<Link> {
        let (url, may_restore) = (format!("http://{name}"), policy.mode != Mode::Observe);
        Subject {
            claim: Claim {
                gate: None,
                name: name.into(),
                workload: None,
                node: None,
                url,
                recipe: String::new(),
                may_restore,
            },
            policy,
            stamp: String::new(),
            server: Link { name: name.into(), machine: self.clone(), fuse },
        }
    }
}

impl Fleet {
    pub fn add(&self, name: &str, plant: Plant) -> Machine {
        let machine = Machine::new(self.scene.clock.clone(), plant);
        self.scene.machines.borrow_mut().push((name.to_owned(), machine.clone()));
        machine
    }

    /// Starts the real runtime on every machine.
    pub fn watch(&self, policy: &Policy) -> WatcherHandle {
        let fuse = Rc::new(Fuse::default());
        let subject =
            |(name, machine): &(String, Machine)| machine.subject(name, policy.clone(), fuse.clone());
        let subjects = self.scene.machines.borrow().iter().map(subject).collect();
        let (session, scene) =
            (self.store.enlist_with("a simulated watcher", fuse.clone()), self.scene.clone());
        let task =
            spawn_local(async { drop(serve(session, scene, subjects, std::future::pending::<()>()).await) });
        WatcherHandle { fuse, task }
    }

    pub fn now(&self) -> Moment {
        self.scene.now()
    }

    pub fn elapsed(&self) -> Duration {
        self.scene.clock.elapsed()
    }

    pub async fn pass(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    /// Sets the wall clock forward or back.
    pub fn jump_clock(&self, by: SignedDuration) {
        self.scene.clock.jump(by);
    }

    /// Calling the result makes `time` pass for the watchers in no time, as a suspend does.
    pub fn suspender(&self, time: Duration) -> impl FnOnce() + use<> {
        let clock = self.scene.clock.clone();
        move || clock.suspend(time)
    }

    /// Everything that the watchers have said, whether or not the store took it.
    pub fn announced(&self) -> Vec<Record> {
        self.scene.announced.borrow().clone()
    }

    /// The same, which is then forgotten with the journal, so that a year takes little memory.
    pub fn take_announced(&self) -> Vec<Record> {
        self.store.forget_journal();
        self.scene.announced.take()
    }

    /// Each of an operator's calls returns whether the store took it.
    pub async fn disarm(&self, subject: Option<&str>, length: Duration, reason: &str) -> bool {
        let (subject, reason) = (subject.map(str::to_owned), Some(reason.to_owned()));
        self.store
            .disarm(&StandDown { id: 0, subject, since: self.now(), length, by: OPERATOR.into(), reason })
            .await
            .is_ok()
    }

    pub async fn arm(&self, scope: Scope<'_>) -> bool {
        self.store.arm(self.now(), scope, OPERATOR, None).await.is_ok()
    }

    pub async fn ask_restore(&self, subject: &str) -> bool {
        self.store.ask_restore(self.now(), subject, OPERATOR).await.is_ok()
    }
}

/// The watcher runs on when this is dropped.
pub struct WatcherHandle {
    fuse: Rc<Fuse>,
    task: JoinHandle<()>,
}

impl WatcherHandle {
    pub(crate) fn new(fuse: Rc<Fuse>, task: JoinHandle<()>) -> Self {
        Self { fuse, task }
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.fuse.blow();
        self.task.abort();
    }

    /// Dies on reaching this step, counted from its start.
    pub fn crash_at(&self, step: u64) {
        self.fuse.blow_at(step);
    }

    pub fn steps(&self) -> u64 {
        self.fuse.steps()
    }

    pub fn is_dead(&self) -> bool {
        assert!(self.fuse.is_blown() || !self.task.is_finished(), "it has panicked");
        self.fuse.is_blown()
    }
}
