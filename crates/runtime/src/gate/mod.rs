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
use tokio::time::sleep;
use wattchdog_control::gate::{Changes, Gate, Input, Policy};

use crate::World;
use crate::heartbeat::HEARTBEAT_EVERY;
use crate::journal::{self, Record};
use crate::store::{Numbered, PATIENCE, Result, StoreError, in_time, within};
use crate::vitals::{Loop, Progress, Vitals};
pub use agents::{Agents, Mailbox};
use effects::Hands;
pub use site::{Cluster, Inbox, Provider, Site, Transport};
pub use store::{GateLease, GateStanding, GateStore, GateTenure, Seat};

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
    let keeper = Keeper {
        hands: Rc::new(Hands::new(store, world, site)),
        policy,
        progress,
    };
    tokio::select! {
        biased;
        _ = pin!(stop) => {}
        never = keeper.run() => match never {},
    }
    keeper.progress.next_step_within(PATIENCE);
    let Hands { store, world, .. } = &*keeper.hands;
    if let Err(error) = in_time(store.leave_gate(world.now())).await {
        world.warn(&format!(
            "could not tell the store that the gate has stopped: {error}"
        ));
    }
}

struct Keeper<St, W, S> {
    hands: Rc<Hands<St, W, S>>,
    policy: Policy,
    progress: Progress,
}

impl<St: GateStore + 'static, W: World + 'static, S: Site + 'static> Keeper<St, W, S> {
    async fn run(&self) -> Infallible {
        let beat = self.hands.store.beat();
        // No lease is taken before the first heartbeat.
        loop {
            self.progress.next_step_within(PATIENCE + beat);
            match self.heartbeat().await {
                Ok(()) => break,
                Err(_) => sleep(beat).await,
            }
        }
        let heartbeats = async {
            loop {
                sleep(HEARTBEAT_EVERY.max(self.hands.store.beat())).await;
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
        in_time(self.hands.store.gate_heartbeat(self.hands.world.now(), lag)).await
    }

    async fn keep(&self) -> Infallible {
        let (Hands { store, world, .. }, Policy { name, enforce, .. }) =
            (&*self.hands, &self.policy);
        let (mut said, mut is_failing) = (false, false);
        loop {
            self.progress.next_step_within(TRANSACTION_TIME);
            let seat = within(TRANSACTION_TIME, store.take_gate(name, *enforce)).await;
            let was_failing = std::mem::replace(&mut is_failing, seat.is_err());
            match seat {
                Ok(Seat::Ours(tenure)) => {
                    let lease = tenure.lease.clone();
                    let (inbox, inputs) = Inbox::new(INBOX);
                    tokio::select! {
                        biased;
                        LeaseLost = self.read_orders(&lease, inbox.clone()) => {}
                        Err(LeaseLost) = self.rule(*tenure, inbox, inputs) => {}
                    }
                    said = false;
                }
                Ok(Seat::Theirs { watcher }) if !said => {
                    said = true;
                    world
                        .announce(&journal::gate_standing_by(&watcher).about(&**name, world.now()));
                }
                Err(error) if !was_failing => {
                    world.announce(
                        &journal::gate_store_failed(&error.to_string()).about(&**name, world.now()),
                    );
                }
                Ok(Seat::Theirs { .. }) | Err(_) => {}
            }
            self.progress.next_step_within(store.beat());
            sleep(store.beat()).await;
        }
    }

    /// Also shows that we are alive.
    async fn read_orders(&self, lease: &GateLease, inbox: Inbox) -> LeaseLost {
        loop {
            let asked = self.hands.world.now().uptime;
            let orders = in_time(self.hands.store.gate_orders(lease)).await;
            let (now, until) = (
                self.hands.world.now().uptime,
                asked + self.hands.store.holds_for(),
            );
            match orders.inspect(|_| self.hands.fence.renew(now, until)) {
                // Never waited for, since the lease must be renewed however busy the loop is.
                Ok(orders) if !orders.is_empty() => inbox.offer(Input::Ordered(orders)),
                Err(StoreError::LeaseLost) => return LeaseLost,
                Ok(_) | Err(_) => {}
            }
            sleep(self.hands.store.beat()).await;
        }
    }

    async fn rule(
        &self,
        GateTenure {
            lease,
            dossiers,
            trip,
        }: GateTenure,
        inbox: Inbox,
        mut inputs: mpsc::Receiver<Input>,
    ) -> std::result::Result<Infallible, LeaseLost> {
        let (world, name) = (&self.hands.world, self.policy.name.as_str());
        let mut gate = Gate::new(world.now(), self.policy.clone(), dossiers, trip);
        // Dropped with the lease, which ends every call that is under way.
        let mut tasks = JoinSet::new();
        tasks.spawn_local(self.hands.clone().follow(inbox.clone()));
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
                tasks.spawn_local(self.hands.clone().perform(effect, inbox.clone()));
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
        let (Hands { store, world, .. }, name) = (&*self.hands, self.policy.name.as_str());
        let mut has_failed = false;
        while !changes.is_empty() || !records.is_empty() {
            self.progress
                .next_step_within(TRANSACTION_TIME + store.beat());
            let numbered = Numbered {
                before: *before,
                records,
            };
            match within(
                TRANSACTION_TIME,
                store.commit_gate(lease, world.now(), changes, numbered),
            )
            .await
            {
                Ok(answers) => {
                    *before = numbered.end();
                    self.progress.saved();
                    records.drain(..).for_each(|record| world.announce(&record));
                    records.extend(
                        has_failed.then(|| journal::store_back(0).about(name, world.now())),
                    );
                    return Ok((!answers.is_empty()).then_some(Input::Ruled(answers)));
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
            sleep(store.beat()).await;
        }
        Ok(None)
    }
}
