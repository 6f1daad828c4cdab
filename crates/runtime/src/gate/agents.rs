//! The agents as a transport. Calls and answers pass through the store, so an agent may speak to any replica.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::time::{Instant, timeout, timeout_at};
use wattchdog_control::agent_report::AgentReport;
use wattchdog_control::gate::{BatchRunEnd, Input, Report, RequestId, Target, Uid};
use wattchdog_health::Phase;
use wattchdog_text::duration::show;

use super::Inbox;
use super::heartbeats::{self, Heartbeats};
use crate::store::{Result, in_time};

const BUSY_POLL: Duration = Duration::from_millis(100);
const IDLE_POLL: Duration = Duration::from_millis(500);
/// Reports in memory at once.
const ANSWERS_A_POLL: usize = 100;

/// One gate's side of the store's tables for agents.
pub trait Mailbox {
    /// Withdraws the calls of those who had this gate before.
    async fn clear(&self) -> Result<()>;

    /// Withdraws these calls and makes those, in one transaction. Gives the new ones' ids, in order.
    async fn call(&self, withdrawn: &[i64], calls: &[(&Target, Phase)]) -> Result<Vec<i64>>;

    async fn answers(&self, most: usize) -> Result<Vec<(i64, Report)>>;

    /// Oldest first.
    async fn agent_report(&self, after: i64) -> Result<Vec<AgentReport>>;

    /// For each node whose agent has sent its report, a count that rises while it keeps calling.
    async fn heartbeats(&self) -> Result<Vec<(String, i64)>>;
}

struct Call {
    node: Target,
    phase: Phase,
    /// `None` tells that the call is in the store.
    answers: UnboundedSender<Option<(Uid, Report)>>,
}

pub struct Agents<M> {
    mailbox: M,
    unsent: RefCell<Vec<Call>>,
    called: Notify,
}

/// What the store is known to hold.
#[derive(Default)]
struct Posted {
    calls: HashMap<i64, Call>,
    done: Vec<i64>,
    serial: i64,
}

impl<M: Mailbox> Agents<M> {
    pub fn new(mailbox: M) -> Self {
        Self {
            mailbox,
            unsent: RefCell::default(),
            called: Notify::new(),
        }
    }

    /// Does all the talking to the store. That it is down is for the gate's own loop to say.
    pub async fn follow(&self, inbox: &Inbox) {
        tokio::join!(self.carry_calls(inbox), self.follow_heartbeats(inbox));
    }

    async fn follow_heartbeats(&self, inbox: &Inbox) {
        let mut heartbeats = Heartbeats::default();
        loop {
            if let Ok(counts) = in_time(self.mailbox.heartbeats()).await {
                let agent_report = heartbeats.read(counts);
                if !agent_report.is_empty() {
                    inbox.send(Input::AgentsCalling(agent_report)).await;
                }
            }
            tokio::time::sleep(heartbeats::READ_EVERY).await;
        }
    }

    async fn carry_calls(&self, inbox: &Inbox) {
        while in_time(self.mailbox.clear()).await.is_err() {
            tokio::time::sleep(IDLE_POLL).await;
        }
        let mut posted = Posted::default();
        loop {
            let pause = match self.exchange(&mut posted, inbox).await {
                Ok(ANSWERS_A_POLL) => continue,
                Ok(_) if !posted.calls.is_empty() => BUSY_POLL,
                _ => IDLE_POLL,
            };
            let _ = timeout(pause, self.called.notified()).await;
        }
    }

    /// Returns how many answers there were.
    async fn exchange(&self, posted: &mut Posted, inbox: &Inbox) -> Result<usize> {
        posted.done.extend(
            posted
                .calls
                .extract_if(|_, call| call.answers.is_closed())
                .map(|(id, _)| id),
        );
        let mut unsent = self.unsent.take();
        unsent.retain(|call| !call.answers.is_closed());
        if !unsent.is_empty() || !posted.done.is_empty() {
            let calls = Vec::from_iter(unsent.iter().map(|call| (&call.node, call.phase)));
            let ids = in_time(self.mailbox.call(&posted.done, &calls)).await;
            let ids = ids.inspect_err(|_| self.unsent.borrow_mut().append(&mut unsent))?;
            unsent.iter().for_each(|call| _ = call.answers.send(None));
            posted.calls.extend(ids.into_iter().zip(unsent));
            posted.done.clear();
        }
        let answers = match posted.calls.is_empty() {
            true => Vec::new(),
            false => in_time(self.mailbox.answers(ANSWERS_A_POLL)).await?,
        };
        // Read last and passed on first: an agent sends its report before it answers.
        while let agent_report @ [.., last] =
            &in_time(self.mailbox.agent_report(posted.serial)).await?[..]
        {
            posted.serial = last.serial;
            inbox.send(Input::AgentReports(agent_report.to_vec())).await;
        }
        let count = answers.len();
        for (id, report) in answers {
            if let Some(call) = posted.calls.remove(&id) {
                let _ = call.answers.send(Some((call.node.uid, report)));
            }
            posted.done.push(id);
        }
        Ok(count)
    }

    pub async fn run(
        &self,
        request_id: RequestId,
        phase: Phase,
        nodes: &[Target],
        time_limit: Duration,
        inbox: &Inbox,
    ) -> BatchRunEnd {
        let (sender, mut answers) = mpsc::unbounded_channel();
        let call = move |node: &Target| Call {
            node: node.clone(),
            phase,
            answers: sender.clone(),
        };
        self.unsent.borrow_mut().extend(nodes.iter().map(call));
        self.called.notify_one();
        let (deadline, mut is_posted) = (Instant::now() + time_limit, false);
        while let Ok(Some(answer)) = timeout_at(deadline, answers.recv()).await {
            is_posted = true;
            if let Some((uid, report)) = answer {
                inbox.send(Input::Reported(request_id, uid, report)).await;
            }
        }
        match is_posted {
            true => BatchRunEnd::Ended(format!("its agent was silent for {}", show(time_limit))),
            false => BatchRunEnd::NotStarted("the store did not take the call to its agent".into()),
        }
    }
}
