//! Carries one effect out, and sends its result back.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use wattchdog_control::authority::FRESH_FOR;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::{DrainRound, Terminate};
use wattchdog_control::gate::{
    ActionOutcome, Effect, Input, OurCondition, RemedyOutcome, TaintChange, Target, Uid,
};

use super::fence::Fence;
use super::{Cluster, GateStore, Inbox, Provider, Site, Transport};
use crate::World;
use crate::latencies;
use crate::store::in_time;

/// Calls to the cluster at once. Reads have places of their own, so that a wave of admissions cannot
/// make an inspection stale.
const WRITES: usize = 32;
const READS: usize = 16;
const EXPIRED: &str = "its permit had expired";

pub(super) struct Executor<St, W, S> {
    pub store: St,
    pub world: Rc<W>,
    pub fence: Fence,
    site: S,
    writes: Semaphore,
    reads: Semaphore,
    /// So that a run of lost events gets one warning.
    was_event_lost: Cell<bool>,
}

impl<St: GateStore, W: World, S: Site> Executor<St, W, S> {
    pub fn new(store: St, world: Rc<W>, site: S) -> Self {
        Self {
            store,
            world,
            site,
            fence: Fence::default(),
            writes: Semaphore::new(WRITES),
            reads: Semaphore::new(READS),
            was_event_lost: Cell::new(false),
        }
    }

    pub async fn follow(self: Rc<Self>, inbox: Inbox) {
        tokio::join!(
            self.site.cluster().follow(&inbox),
            self.site.transport().follow(&inbox)
        );
    }

    pub async fn perform(self: Rc<Self>, effect: Effect, inbox: Inbox) {
        let (only_reads_store, work) = (
            matches!(
                effect,
                Effect::LookUp(..) | Effect::ReadHistory(..) | Effect::ReadPastRuns(..)
            ),
            pin!(self.carry_out(effect, &inbox)),
        );
        let input = if only_reads_store {
            work.await
        } else {
            self.fence.guard(&*self.world, work).await
        };
        if let Some(input) = input {
            inbox.send(input).await;
        }
    }

    /// The calls are boxed once they have their turn, so that thousands of waiting effects stay small.
    async fn carry_out(&self, effect: Effect, inbox: &Inbox) -> Option<Input> {
        let (cluster, provider) = (self.site.cluster(), self.site.provider());
        Some(match effect {
            Effect::StopTest(node) => {
                Box::pin(self.site.transport().stop_test(&node)).await;
                return None;
            }
            Effect::Operator(node, change) => {
                let _turn = self.writes.acquire().await;
                let result = Box::pin(cluster.change_operator(&node, change)).await;
                Input::NodeWritten(node.target.uid, result.map(|node| node.map(Box::new)))
            }
            Effect::TaintGpu(node, gpu) => {
                let _turn = self.writes.acquire().await;
                let result = Box::pin(cluster.taint_gpu(&node, gpu.as_ref())).await;
                Input::GpuTaintWritten(node.uid, result)
            }
            Effect::LookForWork => {
                Input::WorkWaiting(Box::pin(cluster.newest_waiting_work()).await)
            }
            Effect::Drain(request_id, node, permit) => {
                Input::Evicted(request_id, node.uid, Box::pin(self.drain(permit)).await)
            }
            Effect::Taint(node, change) => {
                let _turn = self.writes.acquire().await;
                let has_expired = || matches!(&change, TaintChange::Admit(permit) if permit.expired(self.world.now()));
                let result = self
                    .fence
                    .unless_stale(has_expired, Box::pin(cluster.taint(&node, &change)))
                    .await;
                let result = result.unwrap_or_else(|| Err(EXPIRED.into()));
                Input::NodeWritten(node.target.uid, result.map(|node| node.map(Box::new)))
            }
            Effect::Show(node, our_condition) => {
                let _turn = self.writes.acquire().await;
                let result = Box::pin(cluster.show(&node, &our_condition)).await;
                if matches!(result, Ok(Some(_))) {
                    Box::pin(self.add_event(&node.target, &our_condition)).await;
                }
                Input::NodeWritten(node.target.uid, result.map(|node| node.map(Box::new)))
            }
            Effect::Run(request_id, check, nodes) => {
                let began = Instant::now();
                let end =
                    Box::pin(self.site.transport().run(request_id, &check, &nodes, inbox)).await;
                latencies::check(&check.name, nodes.len(), &end, began.elapsed());
                Input::Ended(request_id, end)
            }
            Effect::LookUp(request_id, gpus) => Input::LookedUp(
                request_id,
                in_time(self.store.consult(&gpus))
                    .await
                    .map_err(|error| error.to_string()),
            ),
            Effect::ReadHistory(request_id, gpus) => {
                let history = in_time(self.store.history(&gpus)).await;
                Input::HistoryRead(request_id, history.map_err(|error| error.to_string()))
            }
            Effect::ReadPastRuns(request_id, wanted) => {
                let runs = in_time(self.store.past_runs(&wanted)).await;
                Input::PastRunsRead(request_id, runs.map_err(|error| error.to_string()))
            }
            Effect::Locate(node) => {
                let _turn = self.reads.acquire().await;
                let is_tainted = Box::pin(cluster.is_tainted(&node)).await;
                Input::Located(node.uid, is_tainted)
            }
            Effect::Inspect(request_id, nodes) => {
                let inspect = async |node: &Target| {
                    let _turn = self.reads.acquire().await;
                    (
                        node.uid.clone(),
                        Box::pin(cluster.inspect(&node.name)).await,
                    )
                };
                Input::Inspected(
                    request_id,
                    self.world.now(),
                    join_all(nodes.iter().map(inspect)).await,
                )
            }
            Effect::Remedy(request_id, permits) => {
                let uids =
                    Vec::from_iter(permits.iter().map(|permit| permit.on().target.uid.clone()));
                let now = self.world.now();
                let outcomes = if permits.iter().any(|permit| permit.expired(now)) {
                    vec![RemedyOutcome::NotStarted(EXPIRED.into()); permits.len()]
                } else {
                    Box::pin(self.site.transport().remedy(permits)).await
                };
                Input::Remedied(request_id, uids.into_iter().zip(outcomes).collect())
            }
            Effect::Report(request_id, permits, send_replacements) => {
                let report =
                    async |permits| Box::pin(provider.report(permits, send_replacements)).await;
                Input::Acted(request_id, self.in_time(permits, report).await)
            }
            Effect::Terminate(request_id, permits) => {
                let terminate = async |permits| Box::pin(provider.terminate(permits)).await;
                Input::Acted(request_id, self.in_time(permits, terminate).await)
            }
            Effect::Confirm(request_id, nodes) => {
                let outcomes = Box::pin(provider.confirm(&nodes)).await;
                Input::Acted(
                    request_id,
                    nodes
                        .into_iter()
                        .map(|node| node.uid)
                        .zip(outcomes)
                        .collect(),
                )
            }
        })
    }

    /// A pod hears why before it is evicted. Gives the result of each eviction that the permit lasted for.
    async fn drain(&self, permit: Permit<DrainRound>) -> Vec<(String, Result<(), String>)> {
        let cluster = self.site.cluster();
        let _turn = self.writes.acquire().await;
        for (pod, message) in &permit.on().notices {
            self.warn_of_lost_event(&pod.name, cluster.add_pod_event(pod, message).await);
        }
        let mut results = Vec::new();
        for pod in &permit.on().evictions {
            let has_expired = || permit.expired(self.world.now());
            let Some(result) = self
                .fence
                .unless_stale(has_expired, cluster.evict(pod))
                .await
            else {
                break;
            };
            results.push((pod.name.clone(), result));
        }
        results
    }

    /// Nothing rests on an event, and the node's condition says the same. So one that is lost hinders nothing.
    async fn add_event(&self, node: &Target, our_condition: &OurCondition) {
        if !our_condition.is_worth_an_event() {
            return;
        }
        let result = self.site.cluster().add_event(node, our_condition).await;
        self.warn_of_lost_event(&node.name, result);
    }

    fn warn_of_lost_event(&self, name: &str, result: Result<(), String>) {
        let is_warned_of = self.was_event_lost.replace(result.is_err());
        if let Some(why) = result.err().filter(|_| !is_warned_of) {
            self.world
                .warn(&format!("the gate could not add an event to {name}: {why}"));
        }
    }

    /// Makes the call only if its permits still hold.
    async fn in_time(
        &self,
        permits: Vec<Permit<Terminate>>,
        call: impl AsyncFnOnce(Vec<Permit<Terminate>>) -> Vec<ActionOutcome>,
    ) -> Vec<(Uid, ActionOutcome)> {
        let uids = Vec::from_iter(permits.iter().map(|permit| permit.on().target.uid.clone()));
        let dates = Vec::from_iter(permits.iter().map(Permit::dated));
        let has_expired = || {
            dates
                .iter()
                .any(|date| self.world.now().since(*date) > FRESH_FOR)
        };
        let outcomes = self.fence.unless_stale(has_expired, call(permits)).await;
        let outcomes =
            outcomes.unwrap_or_else(|| vec![ActionOutcome::Throttled(EXPIRED.into()); uids.len()]);
        uids.into_iter().zip(outcomes).collect()
    }
}
