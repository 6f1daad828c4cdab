//! One subject's loop: decide, commit, perform. Each subject has its own, so none delays another.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::Instrument;
use wattchdog_control::authority::{Permit, Refusal, Request, Restore, Unfinished};
use wattchdog_control::evidence::CommandReport;
use wattchdog_control::orders::{Orders, StandDown};
use wattchdog_control::sentinel::{Effect, Input, Sentinel};
use wattchdog_health::checks::CommandEnd;

use crate::journal::{self, Entry};
use crate::latencies;
use crate::pace::Pace;
use crate::store::{
    Asked, Changes, LEASE_HOLDS, Lease, LeasedSubject, PATIENCE, StoreError, in_time,
};
use crate::vitals::{Loop, Progress, Vitals};
use crate::{HeldCommand, Server, Store, Subject, World};

/// Records held for a store that is away. Older ones have been announced, and are dropped.
const BACKLOG: usize = 32;
const ORPHAN_POLL: Duration = Duration::from_secs(1);
/// What a restore may take beyond its time limit: to kill a command, or to read and delete pods.
const COMMAND_OVERHEAD: Duration = Duration::from_secs(120);

/// The lease is lost, or the subject has gone.
struct Relieved;

pub(crate) struct Duty<St, W, S> {
    store: Rc<St>,
    world: Rc<W>,
    progress: Progress,
    subject: Subject<S>,
    pace: Pace,
    lease: Lease,
    inbox: watch::Receiver<Option<Asked>>,
    /// What the store has not accepted yet.
    unsaved: Changes,
    /// While the store is failing: how, and how many records were dropped.
    trouble: Option<(String, u64)>,
}

impl<St: Store, W: World, S: Server> Duty<St, W, S> {
    pub fn new(
        store: Rc<St>,
        world: Rc<W>,
        vitals: &Vitals,
        subject: Subject<S>,
        pace: Pace,
        lease: Lease,
        inbox: watch::Receiver<Option<Asked>>,
    ) -> Self {
        let progress = vitals.follow(Loop::Subject(lease.subject.clone()));
        Self {
            store,
            world,
            progress,
            subject,
            pace,
            lease,
            inbox,
            unsaved: Changes::default(),
            trouble: None,
        }
    }

    pub async fn run(mut self, leased: Box<LeasedSubject>) -> Subject<S> {
        let now = self.world.now().uptime;
        let delay = self.pace.wait(now, now + self.pace.delay);
        self.progress.next_step_within(delay);
        sleep(delay).await;
        let span = tracing::debug_span!("watch", subject = self.lease.subject);
        let Err(Relieved) = self.watch(*leased).instrument(span).await;
        self.subject
    }

    async fn watch(&mut self, leased: LeasedSubject) -> Result<Infallible, Relieved> {
        self.note(journal::started(
            &self.subject.claim.url,
            &self.subject.policy,
        ));
        for orphan in &leased.unfinished {
            self.outlast(orphan).await?;
        }
        if let Some(identity) = &leased.memory.identity {
            self.subject.server.recall(identity);
        }
        let mut sentinel = Sentinel::new(
            self.world.now(),
            self.subject.policy.clone(),
            leased.memory,
            &leased.orders,
        );
        let mut input = Input::Woke;
        loop {
            let woke = matches!(input, Input::Woke);
            let step = sentinel.decide(self.world.now(), input);
            for event in step.events {
                self.note(journal::event(event));
            }
            if let Some(snapshot) = &step.snapshot {
                self.progress
                    .saw(self.world.now(), &self.subject.claim, snapshot);
            }
            self.unsaved.snapshot = step.snapshot.or(self.unsaved.snapshot.take());
            self.unsaved.passed |= step.passed;
            self.unsaved.expired_stand_downs = step.expired;
            // What there is on waking can wait for the check's result. A store that is away is
            // tried once a cycle, so that it slows the watch down least.
            if (self.trouble.is_none() && !woke)
                || matches!(step.effect, Effect::Wait(_) | Effect::Restore(_))
            {
                self.save().await?;
            }
            input = self.perform(step.effect).await?;
        }
    }

    async fn perform(&mut self, effect: Effect) -> Result<Input, Relieved> {
        self.progress.next_step_within(self.subject.call_limit);
        let server = &mut self.subject.server;
        Ok(match effect {
            Effect::Wait(until) => self.wait(until).await?,
            Effect::Check(check) => {
                match unless_asked(&mut self.inbox, Box::pin(server.check(check))).await? {
                    Ok(observation) => Input::Checked(observation, self.orders().await?),
                    Err(asked) => asked,
                }
            }
            Effect::Probe(probe) => unless_asked(&mut self.inbox, Box::pin(server.probe(probe)))
                .await?
                .inspect(latencies::probe)
                .map_or_else(|asked| asked, Input::Probed),
            Effect::Restore(request) => Box::pin(self.restore(&request)).await?,
        })
    }

    /// A backlog is saved as soon as the store works again, since until then its row counts for nothing.
    async fn wait(&mut self, until: Duration) -> Result<Input, Relieved> {
        loop {
            let left = self.pace.wait(self.world.now().uptime, until);
            self.progress.next_step_within(left);
            let (vitals, has_backlog) = (self.progress.vitals(), self.trouble.is_some());
            let is_over = async {
                tokio::select! {
                    biased;
                    () = sleep(left) => true,
                    () = vitals.retry_invited(), if has_backlog => false,
                }
            };
            match unless_asked(&mut self.inbox, is_over).await? {
                Err(asked) => return Ok(asked),
                Ok(true) => return Ok(Input::Woke),
                Ok(false) => self.save().await?,
            }
        }
    }

    async fn orders(&mut self) -> Result<Option<Orders>, Relieved> {
        self.progress.next_step_within(PATIENCE);
        let result = in_time(self.store.orders(&self.lease)).await;
        self.heed(result)
    }

    async fn restore(&mut self, request: &Request) -> Result<Input, Relieved> {
        // The authority must not rule on a store that is behind us.
        let mut answer = None;
        if self.unsaved.is_empty() {
            self.progress.next_step_within(PATIENCE);
            let result =
                in_time(self.store.authorise(&self.lease, self.world.now(), request)).await;
            answer = self.heed(result)?;
            // It may have said yes, in a reply that was lost.
            self.unsaved.never_started = answer.is_none();
        }
        let Some(answer) = answer else {
            let refusal = Refusal::StoreUnwritable(self.store_error());
            self.note(journal::decided(request, Err(&refusal)));
            return Ok(Input::Refused(journal::shown(&refusal)));
        };
        self.world.announce(&answer.record);
        let permit = match answer.permit {
            Ok(permit) => permit,
            Err(refusal) => return Ok(Input::Refused(journal::shown(&refusal))),
        };

        let (action, attempt) = (permit.action(), permit.attempt());
        let report = self
            .run_command(permit, &journal::reason(request))
            .await?
            .unwrap_or_else(|why| CommandReport {
                end: CommandEnd::NotStarted(why),
                output: String::new(),
                output_file: None,
                took: Duration::ZERO,
            });
        // Whoever asked meanwhile has just had their restore.
        self.inbox.mark_unchanged();
        if let CommandEnd::NotStarted(why) = &report.end {
            // The server was not touched. As after any refusal, it stays convicted and is asked for again later.
            let refusal = journal::not_started(why);
            self.unsaved.never_started = true;
            self.note(journal::finished(report));
            return Ok(Input::Refused(refusal));
        }
        let result = journal::result(&report.end);
        let failure = (result != journal::SUCCEEDED)
            .then(|| format!("the restore command {}", result.replace('_', " ")));
        self.unsaved.finished.push((action, result));
        self.note(journal::finished(report));
        Ok(Input::Restored { attempt, failure })
    }

    /// Records the process before it may run, so that after a crash we know what to look for.
    async fn run_command(
        &mut self,
        permit: Permit<Restore>,
        reason: &str,
    ) -> Result<Result<CommandReport, String>, Relieved> {
        let command = match self.subject.server.hold_restore(reason) {
            Ok(command) => command,
            Err(why) => return Ok(Err(why)),
        };
        self.unsaved.process = Some((permit.action(), command.process()));
        let fenced = self.world.now();
        self.save().await?;
        let is_recorded = self.unsaved.process.take().is_none();
        // That write may have waited for the store, and a `disarm` may have passed it.
        let orders = if is_recorded {
            self.orders().await?
        } else {
            None
        };
        let Some(orders) = orders else {
            return Ok(Err(format!(
                "the store cannot record it ({})",
                self.store_error()
            )));
        };
        Ok(
            if let Some(stand_down) = StandDown::longest(&orders.stand_downs, self.world.now()) {
                Err(format!("{} has disarmed it", stand_down.by))
            } else if permit.expired(self.world.now()) {
                Err("its permit had expired".to_owned())
            } else if self.world.now().since(fenced) > LEASE_HOLDS {
                Err("the watcher was held up, and another may have taken over".to_owned())
            } else {
                self.progress
                    .next_step_within(permit.time_limit().saturating_add(COMMAND_OVERHEAD));
                Ok(command.run(permit).await)
            },
        )
    }

    /// Lets a dead watcher's command end before anything else is tried on this subject.
    async fn outlast(&mut self, orphan: &Unfinished) -> Result<(), Relieved> {
        let world = self.world.clone();
        let may_run = || {
            orphan.may_still_run(
                world.now(),
                orphan
                    .process
                    .as_ref()
                    .and_then(|process| world.is_running(process)),
            )
        };
        if may_run() {
            self.note(journal::awaiting_orphan(orphan));
            self.save().await?;
        }
        while may_run() && self.inbox.has_changed().is_ok() {
            self.progress.next_step_within(ORPHAN_POLL);
            sleep(ORPHAN_POLL.min(self.subject.policy.tick)).await;
        }
        self.inbox.has_changed().map_err(|_| Relieved)?;
        self.inbox.mark_unchanged();
        self.unsaved
            .finished
            .push((orphan.action, journal::INTERRUPTED));
        self.note(journal::interrupted(orphan));
        Ok(())
    }

    fn note(&mut self, entry: Entry) {
        let record = entry.about(&*self.lease.subject, self.world.now());
        self.world.announce(&record);
        self.unsaved.records.push(record);
        if let Some((_, dropped)) = &mut self.trouble
            && self.unsaved.records.len() > BACKLOG
        {
            self.unsaved.records.remove(0);
            self.unsaved.records_before += 1;
            *dropped += 1;
        }
    }

    async fn save(&mut self) -> Result<(), Relieved> {
        while !self.unsaved.is_empty() {
            self.progress.next_step_within(PATIENCE);
            let began = Instant::now();
            let result = in_time(
                self.store
                    .commit(&self.lease, self.world.now(), &self.unsaved),
            )
            .await;
            latencies::commit("watch", &result, began.elapsed());
            if self.heed(result)?.is_none() {
                break;
            }
            self.unsaved = Changes {
                records_before: self.unsaved.numbered().end(),
                ..Changes::default()
            };
            if let Some((_, dropped)) = self.trouble.take() {
                self.progress.saved();
                self.progress.vitals().invite_retry();
                self.note(journal::store_back(dropped));
            }
        }
        Ok(())
    }

    /// `None` if the store failed, which is reported once and then outlasted.
    fn heed<T>(&mut self, result: Result<T, StoreError>) -> Result<Option<T>, Relieved> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(StoreError::LeaseLost) => Err(Relieved),
            Err(failure) => {
                let error = failure.to_string();
                match failure {
                    StoreError::Busy => self.progress.store_was_busy(self.world.now(), &error),
                    _ => self.progress.store_failed(self.world.now(), &error),
                }
                if self.trouble.is_none() {
                    self.note(journal::store_failed(&error));
                    self.trouble = Some((error, 0));
                }
                Ok(None)
            }
        }
    }

    fn store_error(&self) -> String {
        self.trouble
            .as_ref()
            .map_or_else(String::new, |(error, _)| error.clone())
    }
}

/// Drops `work` if an operator asks for a restore first, or the inbox is closed.
async fn unless_asked<T>(
    inbox: &mut watch::Receiver<Option<Asked>>,
    work: impl Future<Output = T>,
) -> Result<Result<T, Input>, Relieved> {
    let asked = async {
        inbox
            .changed()
            .await
            .ok()
            .and_then(|()| inbox.borrow_and_update().clone())
    };
    tokio::select! {
        biased;
        asked = asked => {
            let Asked { by, at, .. } = asked.ok_or(Relieved)?;
            Ok(Err(Input::Asked { by, at }))
        }
        result = work => Ok(Ok(result)),
    }
}
