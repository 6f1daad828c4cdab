//! Takes agents' messages to the store. Those that come together share one lookup and one transaction.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use wattchdog_adapters::agent::Ruled;
use wattchdog_adapters::host;
use wattchdog_control::news::News;
use wattchdog_health::{Case, ledger};
use wattchdog_runtime::store;
use wattchdog_store::{Answer, Post, SqlStore};

use crate::refusal::Refusal;

const AT_ONCE: usize = 500;
const PATIENCE: Duration = Duration::from_secs(15);

type Slip<In, Out> = (In, oneshot::Sender<Result<Out, Refusal>>);

pub(super) struct Clerk {
    news: mpsc::Sender<Slip<News, Ruled>>,
    answers: mpsc::Sender<Slip<Answer, ()>>,
}

pub(super) struct Tray {
    news: mpsc::Receiver<Slip<News, Ruled>>,
    answers: mpsc::Receiver<Slip<Answer, ()>>,
}

async fn hand_in<In, Out>(tray: &mpsc::Sender<Slip<In, Out>>, message: In) -> Result<Out, Refusal> {
    let (reply, replied) = oneshot::channel();
    let _ = tray.send((message, reply)).await;
    replied
        .await
        .map_err(|_| Refusal::unavailable("the service", "it is stopping"))?
}

impl Clerk {
    pub fn new() -> (Self, Tray) {
        let (news, answers) = (mpsc::channel(AT_ONCE), mpsc::channel(AT_ONCE));
        (
            Self {
                news: news.0,
                answers: answers.0,
            },
            Tray {
                news: news.1,
                answers: answers.1,
            },
        )
    }

    /// Returns once the news is in the store.
    pub async fn hear(&self, news: News) -> Result<Ruled, Refusal> {
        hand_in(&self.news, news).await
    }

    pub async fn file(&self, answer: Answer) -> Result<(), Refusal> {
        hand_in(&self.answers, answer).await
    }
}

/// `work` gives one result for each message, in order.
async fn in_batches<In, Out>(
    mut tray: mpsc::Receiver<Slip<In, Out>>,
    work: impl AsyncFn(Vec<In>) -> store::Result<Vec<Out>>,
) -> Infallible {
    let mut slips = Vec::new();
    while tray.recv_many(&mut slips, AT_ONCE).await > 0 {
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
                let refusal = Refusal::from(error);
                replies
                    .into_iter()
                    .for_each(|reply| _ = reply.send(Err(refusal.clone())));
            }
        }
    }
    std::future::pending().await
}

async fn rule(store: &SqlStore, all: &[News]) -> store::Result<Vec<Ruled>> {
    let cases = Vec::from_iter(all.iter().map(News::case));
    let cards = || cases.iter().flat_map(|case| &case.cards);
    let uuids = Vec::from_iter(cards().filter_map(|card| card.uuid.as_ref()));
    let entries = store
        .look_up(
            &uuids,
            &Vec::from_iter(cards().filter_map(|card| card.serial.as_ref())),
        )
        .await?;
    let ruled = |mut case: Case| {
        ledger::consult(&mut case, &entries, host::now().wall);
        let against = case
            .observations
            .iter()
            .find(|own| own.rule == "ledger.condemned");
        match against.and_then(|own| Some((&case.cards[own.card?], &own.evidence))) {
            Some((card, why)) => Ruled::Refused {
                reason: format!("{} is condemned {why}", card.name()),
            },
            None if case.cards.iter().any(|card| card.is_listed) => Ruled::Go,
            None => Ruled::Wait,
        }
    };
    Ok(cases.into_iter().map(ruled).collect())
}

impl Tray {
    pub async fn work(self, store: &SqlStore, post: &Post) -> Infallible {
        let hear = async |mut all: Vec<News>| {
            let rulings = rule(store, &all).await?;
            for (news, ruled) in all.iter_mut().zip(&rulings) {
                news.is_refused = matches!(ruled, Ruled::Refused { .. });
            }
            post.hear(&all).await.map(|()| rulings)
        };
        let file = async |all: Vec<Answer>| post.answer(&all).await.map(|()| vec![(); all.len()]);
        tokio::join!(in_batches(self.news, hear), in_batches(self.answers, file)).0
    }
}
