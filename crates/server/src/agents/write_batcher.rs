//! Takes agents' messages to the store. Those that come together share one lookup and one transaction.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use wattchdog_adapters::agent::ReportReply;
use wattchdog_adapters::host;
use wattchdog_control::agent_report::AgentReport;
use wattchdog_health::{Evidence, RuleId, ledger};
use wattchdog_runtime::store;
use wattchdog_store::{Answer, Post, SqlStore};

use crate::error::ApiError;

const AT_ONCE: usize = 500;
const PATIENCE: Duration = Duration::from_secs(15);

type Request<In, Out> = (In, oneshot::Sender<Result<Out, ApiError>>);

pub(super) struct WriteBatcher {
    agent_report: mpsc::Sender<Request<AgentReport, ReportReply>>,
    answers: mpsc::Sender<Request<Answer, ()>>,
}

pub(super) struct Queues {
    agent_report: mpsc::Receiver<Request<AgentReport, ReportReply>>,
    answers: mpsc::Receiver<Request<Answer, ()>>,
}

async fn submit<In, Out>(
    queue: &mpsc::Sender<Request<In, Out>>,
    message: In,
) -> Result<Out, ApiError> {
    let (reply, replied) = oneshot::channel();
    let _ = queue.send((message, reply)).await;
    replied
        .await
        .map_err(|_| ApiError::unavailable("the service", "it is stopping"))?
}

impl WriteBatcher {
    pub fn new() -> (Self, Queues) {
        let (agent_report, answers) = (mpsc::channel(AT_ONCE), mpsc::channel(AT_ONCE));
        (
            Self {
                agent_report: agent_report.0,
                answers: answers.0,
            },
            Queues {
                agent_report: agent_report.1,
                answers: answers.1,
            },
        )
    }

    /// Returns once the report is in the store.
    pub async fn hear(&self, agent_report: AgentReport) -> Result<ReportReply, ApiError> {
        submit(&self.agent_report, agent_report).await
    }

    pub async fn file(&self, answer: Answer) -> Result<(), ApiError> {
        submit(&self.answers, answer).await
    }
}

/// `work` gives one result for each message, in order.
async fn in_batches<In, Out>(
    mut queue: mpsc::Receiver<Request<In, Out>>,
    work: impl AsyncFn(Vec<In>) -> store::Result<Vec<Out>>,
) -> Infallible {
    let mut slips = Vec::new();
    while queue.recv_many(&mut slips, AT_ONCE).await > 0 {
        let (messages, replies): (Vec<_>, Vec<_>) = slips.drain(..).unzip();
        let late = || {
            Err(store::StoreError::Failed(
                "it did not answer in time".into(),
            ))
        };
        match tokio::time::timeout(PATIENCE, work(messages))
            .await
            .unwrap_or_else(|_| late())
        {
            Ok(results) => replies
                .into_iter()
                .zip(results)
                .for_each(|(reply, result)| _ = reply.send(Ok(result))),
            Err(error) => {
                let error = ApiError::from(error);
                replies
                    .into_iter()
                    .for_each(|reply| _ = reply.send(Err(error.clone())));
            }
        }
    }
    std::future::pending().await
}

async fn rule(store: &SqlStore, all: &[AgentReport]) -> store::Result<Vec<ReportReply>> {
    let cases = Vec::from_iter(all.iter().map(AgentReport::evidence));
    let cards = || cases.iter().flat_map(|evidence| &evidence.cards);
    let uuids = Vec::from_iter(cards().filter_map(|card| card.uuid.as_ref()));
    let entries = store
        .look_up(
            &uuids,
            &Vec::from_iter(cards().filter_map(|card| card.serial.as_ref())),
        )
        .await?;
    let ruled = |mut evidence: Evidence| {
        ledger::consult(&mut evidence, &entries, host::now().wall);
        let against = evidence
            .observations
            .iter()
            .find(|observation| observation.rule == RuleId::LedgerCondemned);
        match against
            .and_then(|observation| Some((&evidence.cards[observation.card?], &observation.detail)))
        {
            Some((card, why)) => ReportReply::Refused {
                reason: format!("{} is condemned {why}", card.name()),
            },
            None if evidence.cards.iter().any(|card| card.is_listed) => ReportReply::Go,
            None => ReportReply::Wait,
        }
    };
    Ok(cases.into_iter().map(ruled).collect())
}

impl Queues {
    pub async fn work(self, store: &SqlStore, post: &Post) -> Infallible {
        let hear = async |mut all: Vec<AgentReport>| {
            let decisions = rule(store, &all).await?;
            for (agent_report, ruled) in all.iter_mut().zip(&decisions) {
                agent_report.is_refused = matches!(ruled, ReportReply::Refused { .. });
            }
            post.hear(&all).await.map(|()| decisions)
        };
        let file = async |all: Vec<Answer>| post.answer(&all).await.map(|()| vec![(); all.len()]);
        tokio::join!(
            in_batches(self.agent_report, hear),
            in_batches(self.answers, file)
        )
        .0
    }
}
