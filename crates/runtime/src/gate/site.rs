//! The outside, as the gate sees it. Each call ends within a time limit of its own.

use jiff::Timestamp;
use tokio::sync::mpsc;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::{Remedy, Terminate};
use wattchdog_control::gate::{
    ActionOutcome, BatchRunEnd, Input, Inspection, Node, OperatorChange, OurCondition, Pod,
    RemedyOutcome, RequestId, TaintChange, Target,
};
use wattchdog_health::GpuUuid;
use wattchdog_health::checks::CheckSpec;

pub trait Site {
    fn cluster(&self) -> &impl Cluster;
    fn transport(&self) -> &impl Transport;
    fn provider(&self) -> &impl Provider;
}

pub trait Cluster {
    /// Sends the list of nodes and then every change, for ever, through any failure.
    async fn follow(&self, inbox: &Inbox);

    /// Gives the node as it then is, or `None` if it has gone. No other taint is touched.
    async fn taint(&self, node: &Node, change: &TaintChange) -> Result<Option<Node>, String>;

    async fn show(&self, node: &Node, our_condition: &OurCondition)
    -> Result<Option<Node>, String>;

    /// Adds an event that says what [`Self::show`] has just shown, if the cluster keeps events.
    async fn add_event(&self, _: &Target, _: &OurCondition) -> Result<(), String> {
        Ok(())
    }

    async fn inspect(&self, name: &str) -> Result<Inspection, String>;

    /// Whether this very Node is there with a taint of ours, in the selector or outside it.
    async fn is_tainted(&self, node: &Target) -> Result<bool, String>;

    /// Touches only labels that are on, or that we have turned off. Gives the node as [`Self::taint`] does.
    async fn change_operator(
        &self,
        node: &Node,
        change: OperatorChange,
    ) -> Result<Option<Node>, String>;

    /// Evicts this very pod, if its disruption budget allows. One that has gone is no failure.
    async fn evict(&self, pod: &Pod) -> Result<(), String>;

    async fn add_pod_event(&self, pod: &Pod, message: &str) -> Result<(), String>;

    /// When the newest pod was made that waits for a GPU.
    async fn newest_waiting_work(&self) -> Result<Option<Timestamp>, String>;

    /// Taints this GPU of the node through DRA, or with `None` lifts our taint.
    async fn taint_gpu(&self, node: &Target, gpu: Option<&GpuUuid>) -> Result<(), String>;
}

pub trait Transport {
    /// Sends what nodes say unasked, for ever, if this transport carries that.
    async fn follow(&self, _: &Inbox) {}

    /// Sends each node's report, and says when the output is idle, under `request_id`.
    async fn run(
        &self,
        request_id: RequestId,
        check: &CheckSpec,
        nodes: &[Target],
        inbox: &Inbox,
    ) -> BatchRunEnd;

    /// Ends the node's test, if that leaves no process on its cards. The test's own run then says so.
    async fn stop_test(&self, node: &Target);

    /// The permits are all for the same remedy. Gives one outcome for each, in order.
    async fn remedy(&self, permits: Vec<Permit<Remedy>>) -> Vec<RemedyOutcome>;
}

/// Each answer has one outcome for each node, in order.
pub trait Provider {
    async fn report(
        &self,
        permits: Vec<Permit<Terminate>>,
        send_replacements: bool,
    ) -> Vec<ActionOutcome>;

    async fn terminate(&self, permits: Vec<Permit<Terminate>>) -> Vec<ActionOutcome>;

    /// `Done` for an instance that is gone.
    async fn confirm(&self, nodes: &[Target]) -> Vec<ActionOutcome>;
}

#[derive(Clone)]
pub struct Inbox(mpsc::Sender<Input>);

impl Inbox {
    pub fn new(room: usize) -> (Self, mpsc::Receiver<Input>) {
        let (sender, receiver) = mpsc::channel(room);
        (Self(sender), receiver)
    }

    /// Waits while the gate is behind.
    pub async fn send(&self, input: Input) {
        let _ = self.0.send(input).await;
    }

    /// For what will be offered again.
    pub(super) fn offer(&self, input: Input) {
        let _ = self.0.try_send(input);
    }
}
