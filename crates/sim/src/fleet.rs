//! The stage for a scenario: machines, watchers, an operator and the clock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use jiff::SignedDuration;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use wattchdog_control::Moment;
use wattchdog_control::orders::StandDown;
use wattchdog_control::sentinel::{Mode, Policy};
use wattchdog_runtime::alerts::{Alert, Firing, Notification, Reviewer, Survey};
use wattchdog_runtime::heartbeat::Shown;
use wattchdog_runtime::journal::Record;
use wattchdog_runtime::store::{Claim, Scope};
use wattchdog_runtime::vitals::Vitals;
use wattchdog_runtime::{AdminStore, Subject, World, serve_rosters};

use crate::clock::Clock;
use crate::crash_point::CrashPoint;
use crate::server::Link;
use crate::{Machine, MemoryStore, ServerConfig};

const OPERATOR: &str = "operator";
const RECEIVER: &str = "pager";
/// As for a real server with the default timeouts.
const CALL_LIMIT: Duration = Duration::from_secs(145);

/// Plays `scenario` on a clock that jumps ahead whenever everything is waiting.
pub(crate) fn on_virtual_time<T>(scenario: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime without I/O needs no resources");
    LocalSet::new().block_on(&runtime, scenario)
}

pub fn simulate<T>(scenario: impl AsyncFnOnce(&Fleet) -> T) -> T {
    on_virtual_time(async {
        let scene = Scene {
            clock: Clock::start(),
            machines: RefCell::default(),
            announced: RefCell::default(),
        };
        let (store, firing, told) = Default::default();
        scenario(&Fleet {
            store,
            scene: Rc::new(scene),
            firing,
            told,
        })
        .await
    })
}

pub struct Fleet {
    pub store: MemoryStore,
    scene: Rc<Scene>,
    /// As of the last [`Fleet::showing`].
    firing: RefCell<Firing>,
    told: Rc<RefCell<Vec<Notification>>>,
}

/// What `status`, the pages and the metrics show.
#[derive(Debug)]
pub struct Showing {
    /// By subject. Empty while the store cannot be read, since they then show nothing.
    pub states: BTreeMap<String, Shown>,
    pub alerts: Vec<Alert>,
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
    pub(crate) fn subject(
        &self,
        name: &str,
        policy: Policy,
        crash_point: Rc<CrashPoint>,
    ) -> Subject<Link> {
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
            call_limit: CALL_LIMIT,
            server: Link {
                name: name.into(),
                machine: self.clone(),
                crash_point,
            },
        }
    }
}

impl Fleet {
    pub fn add(&self, name: &str, config: ServerConfig) -> Machine {
        let machine = Machine::new(self.scene.clock.clone(), config);
        self.scene
            .machines
            .borrow_mut()
            .push((name.to_owned(), machine.clone()));
        machine
    }

    /// Starts the real runtime on every machine.
    pub fn watch(&self, policy: &Policy) -> WatcherHandle {
        self.start(policy, None)
    }

    /// The same, as a service on `host` that also keeps the alerts and notifies. See [`Self::take_told`].
    pub fn serve(&self, host: &str, policy: &Policy) -> WatcherHandle {
        self.start(policy, Some(host))
    }

    fn start(&self, policy: &Policy, host: Option<&str>) -> WatcherHandle {
        let crash_point = Rc::new(CrashPoint::default());
        let (mut subjects, mut branches) = (Vec::new(), BTreeMap::new());
        for (name, machine) in self.scene.machines.borrow().iter() {
            let branch = crash_point.branch();
            subjects.push(machine.subject(name, policy.clone(), branch.clone()));
            branches.insert(name.clone(), branch);
        }
        let session = self
            .store
            .register_with("a simulated watcher", crash_point.clone());
        let (scene, vitals) = (self.scene.clone(), Vitals::default());
        let alerting =
            host.map(|host| self.keep_alerting(Reviewer::new(host.into(), vitals.clone())));
        let (process, reported) = (crash_point.clone(), vitals.clone());
        let task = spawn_local(async move {
            let no_pods = tokio::sync::mpsc::unbounded_channel().1;
            let watching = serve_rosters(
                session,
                scene,
                &reported,
                subjects,
                no_pods,
                pending::<()>(),
            );
            let work = async {
                let Some(alerting) = alerting else {
                    return drop(watching.await);
                };
                tokio::select! {
                    biased;
                    _ = watching => {}
                    never = alerting => match never {},
                }
            };
            process.run(work).await;
        });
        WatcherHandle {
            crash_point,
            task,
            branches,
            vitals,
        }
    }

    fn keep_alerting(&self, reviewer: Reviewer) -> impl Future<Output = Infallible> + use<> {
        let (store, scene, told) = (self.store.clone(), self.scene.clone(), self.told.clone());
        async move {
            reviewer.set_receivers(vec![RECEIVER.into()]);
            let deliver = async {
                loop {
                    while let Some(notification) = reviewer.take(RECEIVER, scene.now()) {
                        reviewer.settle(RECEIVER, notification.id, None);
                        told.borrow_mut().push(notification);
                    }
                    told.borrow_mut().extend(store.take_outbox());
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            };
            tokio::select! {
                biased;
                never = reviewer.keep_looking(&store, &*scene, async || Ok(Survey::default())) => never,
                never = deliver => never,
            }
        }
    }

    /// What the receiver has been told since the last call, by the services that [`Self::serve`] started.
    pub fn take_told(&self) -> Vec<Notification> {
        self.told.take()
    }

    /// Each subject's state and the alerts, as the real code makes them of the store's rows now. An alert
    /// outlasts its cause as it would if a service had looked at each call of this, and at no other time.
    pub async fn showing(&self) -> Showing {
        let now = self.now();
        let stand_downs = self.store.stand_downs().await.unwrap_or_default();
        let subjects = self.store.subjects(None).await.unwrap_or_default();
        let states = subjects
            .iter()
            .map(|subject| (subject.name.clone(), subject.shown(now, &stand_downs)))
            .collect();
        let firing = self.store.alerts_due(now, &self.firing.borrow());
        let alerts = firing.by_severity();
        self.firing.replace(firing);
        Showing { states, alerts }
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
            .disarm(&StandDown {
                id: 0,
                subject,
                since: self.now(),
                length,
                by: OPERATOR.into(),
                reason,
            })
            .await
            .is_ok()
    }

    pub async fn arm(&self, scope: Scope<'_>) -> bool {
        self.store
            .arm(self.now(), scope, OPERATOR, None)
            .await
            .is_ok()
    }

    pub async fn ask_restore(&self, subject: &str) -> bool {
        self.store
            .ask_restore(self.now(), subject, OPERATOR)
            .await
            .is_ok()
    }
}

/// The watcher runs on when this is dropped.
pub struct WatcherHandle {
    crash_point: Rc<CrashPoint>,
    task: JoinHandle<()>,
    /// By subject.
    branches: BTreeMap<String, Rc<CrashPoint>>,
    vitals: Vitals,
}

impl WatcherHandle {
    pub(crate) fn new(crash_point: Rc<CrashPoint>, task: JoinHandle<()>) -> Self {
        Self {
            crash_point,
            task,
            branches: BTreeMap::new(),
            vitals: Vitals::default(),
        }
    }

    /// `kill -9`.
    pub fn kill(&self) {
        self.crash_point.crash();
        self.task.abort();
    }

    /// SIGSTOP and SIGCONT: none of its calls goes out or comes back.
    pub fn set_paused(&self, paused: bool) {
        self.crash_point.set_paused(paused);
    }

    /// The calls of one subject's loop never return, whatever their time limits.
    pub fn set_stuck(&self, subject: &str, stuck: bool) {
        self.branches[subject].set_paused(stuck);
    }

    /// What its health routes and its watchdog go by.
    pub fn vitals(&self) -> &Vitals {
        &self.vitals
    }

    /// Dies on reaching this step, counted from its start.
    pub fn crash_at(&self, step: u64) {
        self.crash_point.crash_at(step);
    }

    pub fn steps(&self) -> u64 {
        self.crash_point.steps()
    }

    pub fn is_dead(&self) -> bool {
        assert!(
            self.crash_point.has_crashed() || !self.task.is_finished(),
            "it has panicked"
        );
        self.crash_point.has_crashed()
    }
}
