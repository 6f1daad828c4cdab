//! The gate: which new nodes are tested, admitted, kept back or terminated.
//!
//! [`Gate::take`] notes what has happened, and [`Gate::step`] proposes what follows. A step's
//! [`Changes`] are committed before any of its effects, and [`Input::Decided`] comes next after it.

mod agent_reports;
mod asking;
mod attention;
mod batches;
mod breaker;
mod cause;
mod concerns;
mod control_runs;
mod controls;
mod device_taints;
mod drain;
mod event;
mod failures;
mod groups;
mod hindrances;
mod history;
mod idle_retests;
mod intents;
mod kept_back;
mod ladder;
mod lookups;
mod next_step;
mod node_report;
mod old_conditions;
mod orders;
mod pairs;
mod partners;
mod past_runs;
mod peers;
mod policy;
mod reconciler;
mod record;
mod remedies;
mod report_only;
mod reports;
mod retaint;
mod roster;
mod routine;
mod scheduler;
mod signals;
mod state;
mod stranded;
mod strikes;
mod terminating;
mod test_run;
#[cfg(test)]
mod tests;
mod trials;
mod trips;
mod verdicts;
mod writes;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use wattchdog_health::GpuUuid;
use wattchdog_health::checks::CheckSpec;
use wattchdog_health::ledger::{self, Batch, Entries};

use wattchdog_health::speed::cards::{PastRun, Wanted};

use crate::Moment;
use crate::agent_report::AgentReport;
use crate::authority::Permit;
use crate::authority::actions::{ActionKind, ActionResult};
use crate::authority::gate::{Admit, Answers, DrainRound, Remedy, Request, Revision, Terminate};
pub use crate::node::{
    Gpu, Inspection, MonitorCondition, Node, OurCondition, Pod, Target, TerminationReason, Uid,
};
pub use attention::{AlertKind, NodeAlert};
pub use breaker::Trip;
pub(crate) use breaker::is_most;
pub use cause::Cause;
pub use drain::{PodAction, PodRule};
pub use event::{Event, Kind};
pub use history::HistoryChanges;
pub(crate) use ladder::SHARED_BY;
pub use next_step::{LOOK_AT_AGENT, RESET_BREAKER};
pub use node_report::{Report, ReportPart};
pub use orders::{Order, Verb};
pub use policy::{Allowance, Policy, RemedyRunner, RepairPolicy};
pub use record::{
    AGENT_GONE, Cursor, DrainStage, Flags, NodeRecord, Outcome, Problem, Repair, Risk, STRANDED,
};
pub use remedies::RemedyOutcome;
pub use reports::BatchRunEnd;
pub use state::{NodeState, Presence, State, Transition};
pub use terminating::ActionOutcome;
use test_run::NodeTestRun;

/// Ties a result to the effect that it answers. One that comes after the node has moved on is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(u64);

#[derive(Debug)]
pub enum Input {
    /// Every node of ours. Nothing is decided before the first of these.
    Listed(Vec<Node>),
    Seen(Box<Node>),
    Gone(Uid),
    /// The watch has failed, and is being tried again.
    Blind(String),
    /// From agents, oldest first.
    AgentReports(Vec<AgentReport>),
    /// By the node's name: whether its agent still calls. It comes when that changes, or is first known.
    AgentsCalling(HashMap<String, bool>),
    Reported(RequestId, Uid, Report),
    /// The phase could not be started on this node, which is not the node's fault.
    NotStarted(RequestId, Uid, String),
    /// A call has gone quiet without ending. The reports so far have just been sent.
    OutputIdle(RequestId),
    Ended(RequestId, BatchRunEnd),
    LookedUp(RequestId, Result<Entries, String>),
    HistoryRead(RequestId, Result<Vec<ledger::Event>, String>),
    PastRunsRead(RequestId, Result<Vec<PastRun>, String>),
    /// Whether the Node is still there with a taint of ours.
    Located(Uid, Result<bool, String>),
    /// With the time at which the inspections began.
    Inspected(RequestId, Moment, Vec<(Uid, Result<Inspection, String>)>),
    Decided(Answers),
    /// The node after our write, or `None` if it has gone.
    NodeWritten(Uid, Result<Option<Box<Node>>, String>),
    Acted(RequestId, Vec<(Uid, ActionOutcome)>),
    Remedied(RequestId, Vec<(Uid, RemedyOutcome)>),
    /// For each pod of a drain's round, by its name: that it was evicted, or why not.
    Evicted(RequestId, Uid, Vec<(String, Result<(), String>)>),
    /// When the newest pod was made that waits for a GPU, if one does.
    WorkWaiting(Result<Option<Timestamp>, String>),
    /// Whether the GPU's taint is now as it was asked for, or why not.
    GpuTaintWritten(Uid, Result<(), String>),
    Ordered(Vec<Order>),
}

#[derive(Debug)]
pub enum Effect {
    /// Run one check on these nodes. For a check of a group, they are the group.
    Run(RequestId, Box<CheckSpec>, Vec<Target>),
    LookUp(RequestId, Vec<Gpu>),
    /// Read the ledger's events for these cards.
    ReadHistory(RequestId, Vec<Gpu>),
    /// Read the runs of `burn` that cards are to be compared with.
    ReadPastRuns(RequestId, Wanted),
    /// Look for a node that has gone, outside the selector too.
    Locate(Target),
    Inspect(RequestId, Vec<Target>),
    Taint(Box<Node>, TaintChange),
    /// Set our condition, and add an event that says the same.
    Show(Box<Node>, OurCondition),
    /// Turn the GPU Operator's labels off or back on.
    Operator(Box<Node>, OperatorChange),
    Remedy(RequestId, Vec<Permit<Remedy>>),
    Drain(RequestId, Target, Permit<DrainRound>),
    /// Look for pods that wait for a GPU.
    LookForWork,
    /// End the node's test or remedy, if that can be done without leaving a process on its cards.
    StopTest(Target),
    /// Taint this GPU of the node through DRA, or with `None` lift that.
    TaintGpu(Target, Option<GpuUuid>),
    /// Tell the provider of the faults. With `true`, have it send replacements while these run on.
    Report(RequestId, Vec<Permit<Terminate>>, bool),
    Terminate(RequestId, Vec<Permit<Terminate>>),
    /// Ask whether these instances are gone.
    Confirm(RequestId, Vec<Target>),
}

/// A change to our own two taints.
#[derive(Debug)]
pub enum TaintChange {
    /// Take both off.
    Admit(Permit<Admit>),
    /// Put the gate's taint back.
    Retaint,
    Hold,
    Unhold,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OperatorChange {
    Pause,
    Resume,
}

/// For one transaction, in this order.
#[derive(Debug, Default)]
pub struct Changes {
    pub node_records: Vec<NodeRecord>,
    /// Nodes that no later start needs to load.
    pub closed: Vec<Uid>,
    /// Nodes whose agents' reports are void.
    pub void_reports: Vec<Target>,
    pub ledger: Batch,
    pub history: HistoryChanges,
    /// `Some(None)` resets it.
    pub breaker: Option<Option<Trip>>,
    /// All that is failing just now, if that has changed.
    pub hindrances: Option<Vec<String>>,
    /// Every order up to this one has been carried out or declined.
    pub obeyed: Option<i64>,
    /// The results of actions that were granted earlier.
    pub finished: Vec<(Uid, ActionKind, ActionResult)>,
    pub revisions: Vec<Revision>,
    pub requests: Vec<Request>,
}

#[derive(Debug, Default)]
pub struct Step {
    pub events: Vec<Event>,
    pub changes: Changes,
    pub effects: Vec<Effect>,
    /// The uptime at which to step again, if nothing happens before.
    pub wake: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Work {
    /// Nothing is under way, and nothing begins before this uptime.
    Rest(Duration),
    /// For a batch, for its batch's next call, or for the breaker to be sure.
    Queued,
    Busy(RequestId),
    /// The authority is being asked.
    Asking,
}

const NOW: Work = Work::Rest(Duration::ZERO);

struct Entry {
    record: NodeRecord,
    /// Only a node that has gone, or is not listed yet, has a default one.
    node: Node,
    work: Work,
    test_run: Option<Box<NodeTestRun>>,
    /// The batch that it was last in.
    batch: u64,
    /// The latest phase that its present test, or else its last one, has begun.
    run: Option<controls::PhaseRun>,
    routine: routine::Routine,
    /// The uptime from which it may be taken out of service as a control.
    control_from: Duration,
    /// The uptime from which the authority may be asked again to take it out of service.
    retaint_from: Duration,
    /// The uptime at which to look for it, if it may be stranded.
    locate_at: Duration,
    /// The boot in which the ledger was last told why it is kept back.
    recorded_boot: String,
    /// Calls for it that failed with nobody to blame. Each puts it in a smaller batch.
    shared_failures: u32,
    failed_calls: u32,
    /// How often a group that it was in has failed, since it was last admitted.
    group_failures: u32,
    /// A condemnation must be dated after the decisions that it overturns, whatever their clocks said.
    decided_after: Timestamp,

    /// Without `enforce`: it had the taint when it was last seen, which has been said.
    was_gated: bool,
    /// Counted from its first sight, so that nodes are tested in the order that they came.
    arrival: u64,
    /// In the state `Remedy`.
    remedy: Option<Box<remedies::Stage>>,
    /// In the state `Draining`.
    drain: Option<Box<drain::Progress>>,

    idle_retest: idle_retests::Turn,
    gpu_taint: device_taints::Write,
    /// What the store's history was last told of it.
    noted: history::Noted,
}

pub struct Gate {
    policy: Policy,
    now: Moment,
    is_listed: bool,
    entries: BTreeMap<Uid, Entry>,
    /// The nodes that last reported each identity.
    holders: HashMap<String, Vec<Uid>>,
    /// To be looked at in the next step; and to be saved.
    touched: BTreeSet<Uid>,
    edited: BTreeSet<Uid>,
    timers: BTreeSet<(Duration, Uid)>,
    scheduler: scheduler::Scheduler,
    /// The nodes that wait for each request to the ledger.
    lookups: BTreeMap<RequestId, Vec<Uid>>,
    failures: failures::OpenFailures,
    /// Nodes that have gone, and may be due to be forgotten.
    departed: BTreeSet<Uid>,
    breaker: breaker::Breaker,
    controls: controls::Controls,
    search: control_runs::Search,
    idle_search: idle_retests::Search,
    peers: peers::Peers,
    pairs: pairs::Searches,
    recruiting: partners::Recruiting,
    /// Counted once a step, like `fleet`.
    problems: Option<trials::Problems>,
    /// To be put to the authority, with the time of their inspection.
    due: BTreeMap<Uid, Option<Moment>>,
    reconciler: reconciler::Reconciler,
    quarantined: BTreeSet<Uid>,
    /// By the node's name.
    agent_reports: HashMap<String, AgentReport>,
    /// Nodes in service that are to be tainted, until the authority answers in the same step.
    retaints: BTreeMap<Uid, retaint::Retaint>,
    fleet: Option<retaint::FleetCount>,
    /// What is failing just now, each said once.
    hindrances: BTreeMap<hindrances::Task, hindrances::Hindrance>,
    obeyed: i64,
    serial: u64,
    out: Step,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.node_records.is_empty()
            && self.closed.is_empty()
            && self.void_reports.is_empty()
            && self.ledger.events.is_empty()
            && self.history.is_empty()
            && self.breaker.is_none()
            && self.hindrances.is_none()
            && self.obeyed.is_none()
            && self.finished.is_empty()
            && self.revisions.is_empty()
            && self.requests.is_empty()
    }
}

impl Gate {
    pub fn new(
        now: Moment,
        mut policy: Policy,
        node_records: Vec<NodeRecord>,
        trip: Option<Trip>,
    ) -> Self {
        policy
            .checks
            .retain(|check| policy.enforce || !check.needs_idle);
        let mut gate = Self {
            policy,
            now,
            is_listed: false,
            entries: BTreeMap::new(),
            holders: HashMap::new(),
            touched: BTreeSet::new(),
            edited: BTreeSet::new(),
            timers: BTreeSet::new(),
            scheduler: scheduler::Scheduler::default(),
            lookups: BTreeMap::new(),
            failures: failures::OpenFailures::default(),
            departed: BTreeSet::new(),
            breaker: breaker::Breaker::new(trip),
            controls: controls::Controls::default(),
            search: control_runs::Search::default(),
            idle_search: idle_retests::Search::default(),
            peers: peers::Peers::default(),
            pairs: pairs::Searches::default(),
            recruiting: partners::Recruiting::default(),
            problems: None,
            due: BTreeMap::new(),
            reconciler: reconciler::Reconciler::default(),
            quarantined: BTreeSet::new(),
            agent_reports: HashMap::new(),
            retaints: BTreeMap::new(),
            fleet: None,
            hindrances: BTreeMap::new(),
            obeyed: 0,
            serial: 0,
            out: Step::default(),
        };
        node_records
            .into_iter()
            .for_each(|record| gate.resume(record));
        gate
    }

    pub fn take(&mut self, now: Moment, input: Input) {
        self.now = now;
        match input {
            Input::Listed(nodes) => self.listed(nodes),
            Input::Seen(node) => self.seen(*node),
            Input::Gone(uid) => self.gone(&uid),
            Input::Blind(why) => self.hindered(hindrances::Task::Watch, Some(&why)),
            Input::Reported(request_id, _, report) if self.pairs.is_running(request_id) => {
                self.pair_reported(request_id, &report)
            }
            Input::NotStarted(request_id, _, why) if self.pairs.is_running(request_id) => {
                self.pair_not_started(request_id, why)
            }
            Input::Ended(request_id, end) if self.pairs.is_running(request_id) => {
                self.pair_ended(request_id, end)
            }
            Input::Reported(request_id, uid, report) => self.reported(request_id, &uid, report),
            Input::AgentReports(agent_report) => self.take_agent_reports(agent_report),
            Input::NotStarted(request_id, uid, why) => self.not_started(request_id, &uid, why),
            Input::OutputIdle(request_id) => self.output_idle(request_id),
            Input::Ended(request_id, end) => self.batch_run_ended(request_id, &end),
            Input::LookedUp(request_id, entries) => self.looked_up(request_id, entries),
            Input::AgentsCalling(agents) => self.agents_calling(&agents),
            Input::HistoryRead(request_id, history) => self.history_read(request_id, history),
            Input::PastRunsRead(request_id, runs) => self.past_runs_read(request_id, runs),
            Input::Located(uid, is_tainted) => self.located(&uid, is_tainted),
            Input::Inspected(request_id, _, found) if self.is_search(request_id) => {
                self.searched(found)
            }
            Input::Inspected(request_id, _, found) if self.is_idle_search(request_id) => {
                self.idle_nodes_inspected(found)
            }
            Input::Inspected(request_id, _, found) if self.recruiting.awaits(request_id) => {
                self.partners_inspected(found)
            }
            Input::Inspected(request_id, at, found) => self.inspected(request_id, at, found),
            Input::Decided(answers) => self.decided(answers),
            Input::NodeWritten(uid, result) => self.node_written(&uid, result),
            Input::Acted(request_id, outcomes) => self.acted(request_id, outcomes),
            Input::Remedied(request_id, outcomes) => self.remedied(request_id, outcomes),
            Input::Evicted(request_id, uid, results) => self.evicted(request_id, &uid, results),
            Input::WorkWaiting(newest) => self.work_looked_for(newest),
            Input::GpuTaintWritten(uid, result) => self.gpu_taint_written(&uid, result),
            Input::Ordered(orders) if self.is_listed => {
                orders.into_iter().for_each(|order| self.obey(order))
            }
            Input::Ordered(_) => {}
        }
    }

    pub fn step(&mut self, now: Moment) -> Step {
        self.now = now;
        self.fleet = None;
        self.problems = None;
        if self.is_listed {
            while let Some((_, uid)) = self
                .timers
                .first()
                .filter(|(at, _)| *at <= now.uptime)
                .cloned()
            {
                self.timers.pop_first();
                self.touched.insert(uid);
            }
            // One node's change may move another: one with a duplicate GPU id, or the next in line for the second taint.
            let mut confirm = Vec::new();
            loop {
                while let Some(uid) = self.touched.pop_first() {
                    self.advance(&uid, &mut confirm);
                }
                self.run_batches();
                self.settle_failures();
                self.search_for_controls();
                if self.touched.is_empty() {
                    break;
                }
            }
            self.plan_idle_retests();
            self.confirm(confirm);
            self.ask();
            self.prune();
        }
        let next_lapse = self.drop_old_hindrances();
        let edited = std::mem::take(&mut self.edited);
        let node_records = edited
            .iter()
            .filter_map(|uid| Some(&self.entries.get(uid)?.record));
        self.out.changes.node_records.extend(
            node_records
                .filter(|record| record.state != NodeState::Outside)
                .cloned(),
        );
        let timer = self
            .timers
            .first()
            .map(|(at, _)| *at)
            .filter(|_| self.is_listed);
        self.out.wake = timer
            .into_iter()
            .chain(self.scheduler.wake())
            .chain(self.search.wake)
            .chain(self.idle_search.wake)
            .chain(next_lapse)
            .min();
        std::mem::take(&mut self.out)
    }

    /// Whatever a node's state and the cluster's view of it call for. It may be called at any time.
    fn advance(&mut self, uid: &Uid, confirm: &mut Vec<Uid>) {
        if !self.entries.contains_key(uid) {
            return;
        }
        self.follow_taint(uid);
        self.follow_boot(uid);
        self.follow_conditions(uid);
        self.keep_history(uid);
        self.drop_stale_retaint(uid);
        self.follow_signals(uid);
        self.reconcile_gpu_taint(uid);
        if self.retaints.contains_key(uid) {
            // Nothing is begun on a node that is about to start over.
            return;
        }
        self.look_for_stranded(uid);
        let entry = &self.entries[uid];
        match entry.work {
            Work::Rest(until) if until > self.now.uptime => self.wake(uid, until),
            Work::Rest(_) if entry.record.state.is_shutting_down() => {
                confirm.push(uid.clone());
            }
            // Its card can be condemned without it.
            Work::Rest(_) if entry.record.is_gone() && self.controls.stage(uid).is_some() => {
                self.open_failure(uid, None);
            }
            Work::Rest(_) if !entry.record.is_gone() && !entry.record.flags.owes_taint => {
                self.begin(uid)
            }
            _ => {}
        }
        self.reconcile(uid);
    }

    fn begin(&mut self, uid: &Uid) {
        let state = self.entries[uid].record.state;
        match state {
            NodeState::Waiting if self.awaits_agent(uid) => {}
            NodeState::Waiting | NodeState::KeptBack => self.enqueue(uid),
            NodeState::WouldAdmit | NodeState::WouldKeepBack | NodeState::WouldTerminate => {
                self.enqueue(uid)
            }
            NodeState::Failed => {
                if self.controls.stage(uid).is_none() {
                    self.ask_for_control(uid, controls::Failure::Card);
                }
                self.open_failure(uid, None);
            }
            NodeState::Draining(_) => self.inspect(std::slice::from_ref(uid)),
            NodeState::Remedy(_) => self.pursue_remedy(uid),
            NodeState::Rejected(_) if self.is_drained_before_termination(uid) => {
                _ = self.enter(uid, Transition::NeedsDrain)
            }
            NodeState::Passed | NodeState::Rejected(_) | NodeState::Terminating { .. } => {
                self.request_action(uid, None)
            }
            NodeState::Quarantined(_) => self.serve_quarantine(uid),
            NodeState::Terminated(_) => self.look_for_lingering(uid),
            NodeState::Outside | NodeState::Admitted | NodeState::Released { .. } => {
                self.plan_routine_check(uid)
            }
            NodeState::Testing | NodeState::Held => {}
        }
    }

    fn entry(&mut self, uid: &Uid) -> &mut Entry {
        self.entries
            .get_mut(uid)
            .expect("a node is forgotten only once nothing refers to it")
    }

    fn edit(&mut self, uid: &Uid) -> &mut NodeRecord {
        self.edited.insert(uid.clone());
        self.touched.insert(uid.clone());
        &mut self.entry(uid).record
    }

    /// Moves the node to its next state, and abandons whatever was under way.
    fn enter(&mut self, uid: &Uid, transition: Transition) -> &mut NodeRecord {
        let record = self.restart_state(uid);
        record.apply(transition);
        record
    }

    /// Abandons whatever was under way, and counts the time in the node's state from now.
    fn restart_state(&mut self, uid: &Uid) -> &mut NodeRecord {
        let now = self.now;
        self.due.remove(uid);
        self.failures.cards.remove(uid);
        self.quarantined.remove(uid);
        let entry = self.entry(uid);
        entry.work = NOW;
        entry.test_run = None;
        entry.remedy = None;
        entry.drain = None;
        let record = self.edit(uid);
        record.since = now;
        record.refusal = None;
        record
    }

    fn rest(&mut self, uid: &Uid, time: Duration) {
        self.entry(uid).work = Work::Rest(self.now.uptime.saturating_add(time));
        self.touched.insert(uid.clone());
    }

    fn wake(&mut self, uid: &Uid, at: Duration) {
        self.timers
            .extend((at < Duration::MAX).then(|| (at, uid.clone())));
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Sets these nodes to wait for one effect.
    fn begin_request(&mut self, uids: &[Uid]) -> RequestId {
        let request_id = RequestId(self.next_serial());
        uids.iter()
            .for_each(|uid| self.entry(uid).work = Work::Busy(request_id));
        request_id
    }

    fn awaits(&self, uid: &Uid, request_id: RequestId) -> bool {
        self.entries
            .get(uid)
            .is_some_and(|entry| entry.work == Work::Busy(request_id))
    }

    fn targets(&self, uids: &[Uid]) -> Vec<Target> {
        uids.iter()
            .map(|uid| self.entries[uid].record.target.clone())
            .collect()
    }

    fn emit(&mut self, uid: &Uid, kind: Kind, message: String) -> &mut Event {
        let record = &self.entries[uid].record;
        self.out.events.push_mut(Event {
            node: Some(record.target.clone()),
            cause: record.cause.as_ref().map(Cause::to_string),
            gpus: record.faulty().map(Gpu::name).collect(),
            evidence: record.evidence.clone(),
            ..Event::new(kind, message)
        })
    }
}
