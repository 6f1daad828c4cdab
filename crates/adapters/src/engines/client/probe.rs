//! Sends the probe: to the server, or to each of some of its ranks.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use wattchdog_control::evidence::{Blindness, Fault, Outcome, ProbeReport};
use wattchdog_control::sentinel::Probe;
use wattchdog_text::duration::show;

use super::EngineClient;
use crate::engines::counters::Unit;
use crate::engines::reply::{self, Judged};
use crate::engines::request::{self, Target};
use crate::engines::{ApiKey, models};
use crate::http::{Call, Client, Failure, Reply};
use crate::secrets::scrub;

/// vLLM and SGLang both heed it.
const RANK_HEADER: &str = "x-data-parallel-rank";
/// The nonce does not always make the same number of tokens.
const NONCE_SLACK: u64 = 4;
/// A request that was lost on its way is replaced after this.
const LONGEST_WAIT: Duration = Duration::from_secs(2 * 3600);

type Sent = Result<Reply, Failure>;

/// At most one request that has timed out and keeps its place in the server's queue. It gives its
/// result, and the times at which it was sent and ended. Dropping this closes the connection.
pub(super) type Waiting = JoinSet<(Sent, Range<Instant>)>;

impl EngineClient {
    pub async fn probe(&mut self, probe: Probe) -> ProbeReport {
        let started = Instant::now();
        let mut failed_ranks = Vec::new();
        let outcome = match probe.leave_waiting {
            _ if !probe.ranks.is_empty() => self.ask_ranks(&probe.ranks, &mut failed_ranks).await,
            Some(fresh_for) => self.ask_and_keep_place(fresh_for).await,
            None => {
                self.waiting = None;
                let sent = self
                    .send(self.settings.server.clone(), self.settings.probe_timeout)
                    .await;
                self.judge(&sent)
            }
        };
        let is_admitted = reply::admits_death(
            Judged {
                engine: self.engine,
                says_dead: self.says_dead.take(),
            },
            &outcome,
        );
        let most = self.settings.recipe.most_output_tokens();
        let own_progress = match &outcome {
            Outcome::Blind(..) | Outcome::Loading(_) | Outcome::QueueFull(_)
                if probe.ranks.is_empty() =>
            {
                0.0
            }
            // Such a counter moves only for a request that has been answered.
            Outcome::Failed(Fault::Timeout, _) if self.unit == Some(Unit::Requests) => 0.0,
            _ => self
                .unit
                .unwrap_or(Unit::Steps)
                .of_probe(self.prompt_tokens, most),
        };
        // The server may have another model by now, or be another server.
        self.stale |= matches!(
            outcome,
            Outcome::Passed { .. }
                | Outcome::Blind(Blindness::RequestRejected, _)
                | Outcome::Failed(Fault::ServerError, _)
        );
        self.confirmed &= matches!(outcome, Outcome::Passed { .. });
        self.has_passed |= matches!(outcome, Outcome::Passed { .. });
        self.ollama.just_probed = true;
        self.ollama.has_erred = match outcome {
            // A model that has crashed takes time to load again.
            Outcome::Failed(Fault::Timeout, _) => self.ollama.has_erred,
            Outcome::Failed(..) => true,
            _ => false,
        };
        ProbeReport {
            outcome,
            model: self.model.as_deref().map(scrub),
            own_progress: own_progress * probe.ranks.len().max(1) as f64,
            failed_ranks,
            is_admitted,
            took: self.waited.take().unwrap_or(started.elapsed()),
        }
    }

    /// The request borrows nothing, so it can outlast the probe.
    fn send(&self, server: Rc<Client>, time_limit: Duration) -> impl Future<Output = Sent> + use<> {
        let ollama = &self.ollama;
        let loaded = ollama.loaded.as_ref();
        let loaded = loaded.map(|loaded| {
            (
                loaded,
                models::keep_alive(loaded, ollama.left_by_us, ollama.at),
            )
        });
        let target = Target {
            engine: self.engine,
            model: self.model.as_deref(),
            loaded,
        };
        let (path, body) = self.settings.recipe.write(&target, &request::nonce());
        let path = path.to_owned();
        let authorization = self.settings.key.as_ref().map(ApiKey::header).cloned();
        let deadline = Instant::now() + time_limit;
        Box::pin(async move {
            let json = Some(body.to_string());
            server
                .fetch(Call {
                    path: &path,
                    json,
                    authorization: authorization.as_ref(),
                    deadline,
                })
                .await
        })
    }

    fn judge(&mut self, sent: &Sent) -> Outcome {
        let reply = match sent {
            Ok(reply) => reply,
            Err(failure) => return reply::of_failure(failure, &show(self.settings.probe_timeout)),
        };
        let server = Judged {
            engine: self.engine,
            says_dead: self.says_dead.get(),
        };
        let (outcome, prompt_tokens) = reply::judge(server, &self.settings.recipe, reply);
        if let Some(counted) = prompt_tokens {
            self.prompt_tokens = counted.saturating_add(NONCE_SLACK);
        }
        outcome
    }

    /// The outcome is that of the first rank which failed, or else of the first that did not pass.
    async fn ask_ranks(&mut self, ranks: &[u32], failed_ranks: &mut Vec<u32>) -> Outcome {
        self.waiting = None;
        let send = |rank: &u32| {
            self.send(
                Rc::new(self.settings.server.with_number(RANK_HEADER, *rank)),
                self.settings.probe_timeout,
            )
        };
        let replies = join_all(ranks.iter().map(send)).await;
        let mut outcomes = Vec::new();
        for (&rank, sent) in ranks.iter().zip(&replies) {
            let mut outcome = self.judge(sent);
            if let Outcome::Failed(_, detail) | Outcome::Blind(_, detail) = &mut outcome {
                *detail = format!("rank {rank}: {detail}");
            }
            if !matches!(outcome, Outcome::Passed { .. }) {
                failed_ranks.push(rank);
            }
            outcomes.push(outcome);
        }
        let order = |outcome: &Outcome| match outcome {
            Outcome::Failed(..) => 0,
            Outcome::Passed { .. } => 2,
            _ => 1,
        };
        outcomes
            .into_iter()
            .min_by_key(order)
            .expect("there is a rank")
    }

    /// A new request would go to the back of the queue at each timeout, and never be answered.
    async fn ask_and_keep_place(&mut self, fresh_for: Duration) -> Outcome {
        let mut waiting = self.waiting.take().unwrap_or_default();
        if let Some(Ok((sent, times))) = waiting.try_join_next()
            && let outcome @ Outcome::Passed { .. } = self.judge(&sent)
            && times.end.elapsed() <= fresh_for
        {
            self.waited = Some(times.end - times.start);
            return outcome;
        }
        // Where the route does not answer, it takes the stage that fails to tell whose fault that is.
        let outcome = if waiting.is_empty() && self.route_answers {
            self.begin_waiting(&mut waiting).await
        } else {
            self.ask_beside(&mut waiting).await
        };
        if !matches!(outcome, Outcome::Passed { .. }) {
            self.waiting = Some(waiting);
        }
        outcome
    }

    async fn begin_waiting(&mut self, waiting: &mut Waiting) -> Outcome {
        let request = self.send(
            self.settings.server.clone(),
            LONGEST_WAIT.max(self.settings.probe_timeout),
        );
        let sent_at = Instant::now();
        waiting.spawn_local(async move { (request.await, sent_at..Instant::now()) });
        match timeout(self.settings.probe_timeout, waiting.join_next()).await {
            Ok(Some(Ok((sent, _)))) => self.judge(&sent),
            _ => self.judge(&Err(Failure::Timeout)),
        }
    }

    /// A server may have lost the waiting request and be well, so a new one is sent too.
    async fn ask_beside(&mut self, waiting: &mut Waiting) -> Outcome {
        let mut request =
            std::pin::pin!(self.send(self.settings.server.clone(), self.settings.probe_timeout));
        loop {
            tokio::select! {
                sent = &mut request => return self.judge(&sent),
                Some(Ok((sent, times))) = waiting.join_next() => {
                    if let outcome @ Outcome::Passed { .. } = self.judge(&sent) {
                        self.waited = Some(times.end - times.start);
                        return outcome;
                    }
                }
            }
        }
    }
}
