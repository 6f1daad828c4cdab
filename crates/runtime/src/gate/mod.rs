//! The gate's loop: take what has happened, decide, commit, and set the effects going.

mod agents;
mod effects;
mod fence;
mod heartbeats;
mod site;
mod store;

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep};
use tracing::Instrument;
use wattchdog_control::gate::{Changes, Gate, Input, Policy};

use crate::World;
use crate::heartbeat::HEARTBEAT_EVERY;
use crate::journal::{self, Record};
use crate::latencies;
use crate::store::{Numbered, PATIENCE, Result, StoreError, in_time, within};
use crate::vitals::{Loop, Progress, Vitals};
pub use agents::{Agents, Mailbox};
use effects::Executor;
pub use site::{Cluster, Inbox, Provider, Site, Transport};
pub use store::{GateClaim, GateLease, GateStanding, GateStore, LeasedGate};

/// Inputs that may wait for the loop. Beyond it, those who send them wait.
const INBOX: usize = 256;
/// The most that share one transaction.
const INPUTS_A_STEP: usize = 2048;
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// For a transaction that may read or write every node. A connection that has silently died must not hold
/// the gate for ever.
const TRANSACTION_TIME: Duration = Duration::from_secs(60);

struct LeaseLost;

/// The records that the store has not taken yet.
#[derive(Default)]
struct Unsaved {
    /// How many came before them under this lease.
    before: u64,
    records: Vec<Record>,
}

/// Runs until `stop` resolves. A store that fails is reported and outlasted.
pub async fn keep_gate<St, W, S>(
    store: St,
    world: Rc<W>,
    vitals: &Vitals,
    site: S,
    policy: Policy,
    stop: impl Future,
) where
    St: GateStore + 'static,
    W: World + 'static,
    S: Site + 'static,
{
    let progress = vitals.follow(Loop::Gate);
    let span = tracing::debug_span!("gate", name = policy.name);
    let controller = Controller {
        executor: Rc::new(Executor::new(store, world, site)),
        policy,
        progress,
    };
    tokio::select! {
        biased;
        _ = pin!(stop) => {}
        never = controller.run().instrument(span) => match never {},
    }
    controller.progress.next_step_within(PATIENCE);
    let Executor { store, world, .. } = &*controller.executor;
    if let Err(error) = in_time(store.leave_gate(world.now())).await {
        world.warn(&format!(
            "could not tell the store that the gate has stopped: {error}"
        ));
    }
}

struct Controller<St, W, S> {
    executor: Rc<Executor<St, W, S>>,
    policy: Policy,
    progress: Progress,
}

impl<St: GateStore + 'static, W: World + 'static, S: Site + 'static> Controller<St, W, S> {
    async fn run(&self) -> Infallible {
        let poll_interval = self.executor.store.poll_interval();
        // No lease is taken before the first heartbeat.
        loop {
            self.progress.next_step_within(PATIENCE + poll_interval);
            match self.heartbeat().await {
                Ok(()) => break,
                Err(_) => sleep(poll_interval).await,
            }
        }
        let heartbeats = async {
            loop {
                sleep(HEARTBEAT_EVERY.max(self.executor.store.poll_interval())).await;
                // One that fails shows as silence.
                let _ = self.heartbeat().await;
            }
        };
        tokio::select! {
            biased;
            never = self.keep() => never,
            never = heartbeats => never,
        }
    }

    async fn heartbeat(&self) -> Result<()> {
        let lag = self.progress.vitals().gate_lag();
        in_time(
            self.executor
                .store
                .gate_heartbeat(self.executor.world.now(), lag),
        )
        .await
    }

    async fn keep(&self) -> Infallible {
        let (Executor { store, world, .. }, Policy { name, enforce, .. }) =
            (&*self.executor, &self.policy);
        let (mut said, mut is_failing) = (false, false);
        loop {
            self.progress.next_step_within(TRANSACTION_TIME);
            let gate_claim = within(TRANSACTION_TIME, store.take_gate(name, *enforce)).await;
            let was_failing = std::mem::replace(&mut is_failing, gate_claim.is_err());
            match gate_claim {
                Ok(GateClaim::Ours(leased)) => {
                    let lease = leased.lease.clone();
                    let (inbox, inputs) = Inbox::new(INBOX);
                    tokio::select! {
                        biased;
                        LeaseLost = self.read_orders(&lease, inbox.clone()) => {}
                        Err(LeaseLost) = self.run_with_lease(*leased, inbox, inputs) => {}
                    }
                    said = false;
                }
                Ok(GateClaim::Theirs { watcher }) if !said => {
                    said = true;
                    world
                        .announce(&journal::gate_standing_by(&watcher).about(&**name, world.now()));
                }
                Err(error) if !was_failing => {
                    world.announce(
                        &journal::gate_store_failed(&error.to_string()).about(&**name, world.now()),
                    );
                }
                Ok(GateClaim::Theirs { .. }) | Err(_) => {}
            }
            self.progress.next_step_within(store.poll_interval());
            sleep(store.poll_interval()).await;
        }
    }

    /// Also shows that we are alive.
    async fn read_orders(&self, lease: &GateLease, inbox: Inbox) -> LeaseLost {
        loop {
            let asked = self.executor.world.now().uptime;
            let orders = in_time(self.executor.store.gate_orders(lease)).await;
            let (now, until) = (
                self.executor.world.now().uptime,
                asked + self.executor.store.holds_for(),
            );
            match orders.inspect(|_| self.executor.fence.renew(now, until)) {
                // Never waited for, since the lease must be renewed however busy the loop is.
                Ok(orders) if !orders.is_empty() => inbox.offer(Input::Ordered(orders)),
                Err(StoreError::LeaseLost) => return LeaseLost,
                Ok(_) | Err(_) => {}
            }
            sleep(self.executor.store.poll_interval()).await;
        }
    }

    async fn run_with_lease(
        &self,
        LeasedGate {
            lease,
            node_records,
            trip,
        }: LeasedGate,
        inbox: Inbox,
        mut inputs: mpsc::Receiver<Input>,
    ) -> std::result::Result<Infallible, LeaseLost> {
        let (world, name) = (&self.executor.world, self.policy.name.as_str());
        let mut gate = Gate::new(world.now(), self.policy.clone(), node_records, trip);
        // Dropped with the lease, which ends every call that is under way.
        let mut tasks = JoinSet::new();
        tasks.spawn_local(self.executor.clone().follow(inbox.clone()));
        let mut unsaved = Unsaved::default();
        unsaved
            .records
            .push(journal::gate_started(self.policy.enforce).about(name, world.now()));
        loop {
            let now = world.now();
            let step = gate.step(now);
            unsaved.records.extend(
                step.events
                    .into_iter()
                    .map(|event| journal::gate_event(name, now, event)),
            );
            let answers = self.commit(&lease, &step.changes, &mut unsaved).await?;
            for effect in step.effects {
                tasks.spawn_local(
                    self.executor
                        .clone()
                        .perform(effect, inbox.clone())
                        .in_current_span(),
                );
            }
            while let Some(ended) = tasks.try_join_next() {
                ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            }
            if let Some(answers) = answers {
                gate.take(world.now(), answers);
                continue;
            }
            let wait = step
                .wake
                .map_or(LONGEST_SLEEP, |at| at.saturating_sub(world.now().uptime));
            self.progress.next_step_within(wait.min(LONGEST_SLEEP));
            let mut next = tokio::time::timeout(wait.min(LONGEST_SLEEP), inputs.recv())
                .await
                .ok()
                .flatten();
            for taken in 1..=INPUTS_A_STEP {
                let Some(input) = next.take() else { break };
                let is_heavy =
                    matches!(&input, Input::Reported(_, _, report) if report.text.len() > 4096);
                gate.take(world.now(), input);
                // Reading a long report takes a while, and watched servers share this thread.
                if is_heavy || inputs.is_empty() {
                    yield_now().await;
                }
                next = if taken < INPUTS_A_STEP {
                    inputs.try_recv().ok()
                } else {
                    None
                };
            }
        }
    }

    /// Nothing more is decided or done until the store has taken this.
    async fn commit(
        &self,
        lease: &GateLease,
        changes: &Changes,
        Unsaved { before, records }: &mut Unsaved,
    ) -> std::result::Result<Option<Input>, LeaseLost> {
        let (Executor { store, world, .. }, name) = (&*self.executor, self.policy.name.as_str());
        let mut has_failed = false;
        while !changes.is_empty() || !records.is_empty() {
            self.progress
                .next_step_within(TRANSACTION_TIME + store.poll_interval());
            let numbered = Numbered {
                before: *before,
                records,
            };
            let began = Instant::now();
            let result = within(
                TRANSACTION_TIME,
                store.commit_gate(lease, world.now(), changes, numbered),
            )
            .await;
            latencies::commit("gate", &result, began.elapsed());
            match result {
                Ok(answers) => {
                    *before = numbered.end();
                    self.progress.saved();
                    records.drain(..).for_each(|record| world.announce(&record));
                    records.extend(
                        has_failed.then(|| journal::store_back(0).about(name, world.now())),
                    );
                    return Ok((!answers.is_empty()).then_some(Input::Decided(answers)));
                }
                Err(StoreError::LeaseLost) => return Err(LeaseLost),
                Err(failure @ (StoreError::Failed(_) | StoreError::Busy)) => {
                    let error = failure.to_string();
                    self.progress.store_failed(world.now(), &error);
                    if !has_failed {
                        world
                            .announce(&journal::gate_store_failed(&error).about(name, world.now()));
                    }
                    has_failed = true;
                }
            }
            sleep(store.poll_interval()).await;
        }
        Ok(None)
    }
}
