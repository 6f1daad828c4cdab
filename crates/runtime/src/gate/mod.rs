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
use crate::journal::{self, Record};
use crate::store::{Result, StoreError, in_time};
pub use agents::{Agents, Mailbox};
use effects::Hands;
pub use site::{Cluster, Inbox, Provider, Site, Transport};
pub use store::{GateLease, GateStanding, GateStore, GateTenure, Seat};

/// Inputs that may wait for the loop. Beyond it, those who send them wait.
const INBOX: usize = 256;
/// The most that share one transaction.
const INPUTS_A_STEP: usize = 2048;
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

struct LeaseLost;

/// Runs until `stop` resolves. Fails only if the store cannot be used at the start.
pub async fn keep_gate<St, W, S>(
    store: St,
    world: Rc<W>,
    site: S,
    policy: Policy,
    stop: impl Future,
) -> Result<()>
where
    St: GateStore + 'static,
    W: World + 'static,
    S: Site + 'static,
{
    let first = store.take_gate(&policy.name, policy.enforce).await?;
    let keeper = Keeper { hands: Rc::new(Hands::new(store, world, site)), policy };
    tokio::select! {
        biased;
        _ = pin!(stop) => {}
        () = keeper.keep(first) => {}
    }
    let Hands { store, world, .. } = &*keeper.hands;
    if let Err(error) = in_time(store.leave_gate(world.now())).await {
        world.warn(&format!("could not tell the store that the gate has stopped: {error}"));
    }
    Ok(())
}

struct Keeper<St, W, S> {
    hands: Rc<Hands<St, W, S>>,
    policy: Policy,
}

impl<St: GateStore + 'static, W: World + 'static, S: Site + 'static> Keeper<St, W, S> {
    async fn keep(&self, first: Seat) {
        let (Hands { store, world, .. }, Policy { name, enforce, .. }) = (&*self.hands, &self.policy);
        let (mut seat, mut said) = (Ok(first), false);
        loop {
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
                    world.announce(&journal::gate_standing_by(&watcher).about(&**name, world.now()));
                }
                Ok(Seat::Theirs { .. }) | Err(_) => {}
            }
            sleep(store.beat()).await;
            seat = store.take_gate(name, *enforce).await;
        }
    }

    /// Also shows that we are alive.
    async fn read_orders(&self, lease: &GateLease, inbox: Inbox) -> LeaseLost {
        loop {
            let asked = self.hands.world.now().uptime;
            let orders = in_time(self.hands.store.gate_orders(lease)).await;
            let (now, until) = (self.hands.world.now().uptime, asked + self.hands.store.holds_for());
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
        GateTenure { lease, dossiers, trip }: GateTenure,
        inbox: Inbox,
        mut inputs: mpsc::Receiver<Input>,
    ) -> std::result::Result<Infallible, LeaseLost> {
        let (world, name) = (&self.hands.world, self.policy.name.as_str());
        let mut gate = Gate::new(world.now(), self.policy.clone(), dossiers, trip);
        // Dropped with the lease, which ends every call that is under way.
        let mut tasks = JoinSet::new();
        tasks.spawn_local(self.hands.clone().follow(inbox.clone()));
        let mut records = vec![journal::gate_started(self.policy.enforce).about(name, world.now())];
        loop {
            let now = world.now();
            let step = gate.step(now);
            records.extend(step.events.into_iter().map(|event| journal::gate_event(name, now, event)));
            let answers = self.commit(&lease, &step.changes, &mut records).await?;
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
            let wait = step.wake.map_or(LONGEST_SLEEP, |at| at.saturating_sub(world.now().uptime));
            let mut next = tokio::time::timeout(wait.min(LONGEST_SLEEP), inputs.recv()).await.ok().flatten();
            for taken in 1..=INPUTS_A_STEP {
                let Some(input) = next.take() else { break };
                let is_heavy = matches!(&input, Input::Reported(_, _, report) if report.text.len() > 4096);
                gate.take(world.now(), input);
                // Reading a long report takes a while, and watched servers share this thread.
                if is_heavy || inputs.is_empty() {
                    yield_now().await;
                }
                next = if taken < INPUTS_A_STEP { inputs.try_recv().ok() } else { None };
            }
        }
    }

    /// Nothing more is decided or done until the store has taken this.
    async fn commit(
        &self,
        lease: &GateLease,
        changes: &Changes,
        records: &mut Vec<Record>,
    ) -> std::result::Result<Option<Input>, LeaseLost> {
        let (Hands { store, world, .. }, name) = (&*self.hands, self.policy.name.as_str());
        let mut has_failed = false;
        while !changes.is_empty() || !records.is_empty() {
            match store.commit_gate(lease, world.now(), changes, records).await {
                Ok(answers) => {
                    records.drain(..).for_each(|record| world.announce(&record));
                    records.extend(has_failed.then(|| journal::store_back(0).about(name, world.now())));
                    return Ok((!answers.is_empty()).then_some(Input::Ruled(answers)));
                }
                Err(StoreError::LeaseLost) => return Err(LeaseLost),
                Err(StoreError::Failed(error)) if !has_failed => {
                    has_failed = true;
                    world.announce(&journal::gate_store_failed(&error).about(name, world.now()));
                }
                Err(StoreError::Failed(_)) => {}
            }
            sleep(store.beat()).await;
        }
        Ok(None)
    }
}
