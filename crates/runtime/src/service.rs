//! Runs every subject: takes leases, staggers the ticks, and passes operators' requests on.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;
use wattchdog_control::sentinel::Policy;

use crate::pace::Pace;
use crate::store::{self, Asked, Claim, Claimed, PATIENCE, in_time, time_for, within};
use crate::subject::Duty;
use crate::vitals::{Loop, Progress, Vitals};
use crate::{Server, Store, World, journal};

pub struct Subject<S> {
    pub claim: Claim,
    pub policy: Policy,
    pub server: S,
    /// The longest that a check or a probe of it can take. A loop that is far past this is stuck.
    pub call_limit: Duration,
    /// Changes with its settings.
    pub stamp: String,
}

/// All the pods that a workload has now, or with no workload, all the other subjects.
pub struct Roster<S> {
    pub workload: Option<String>,
    pub pods: Vec<Subject<S>>,
}

struct Service<St, W, S> {
    store: Rc<St>,
    world: Rc<W>,
    progress: Progress,
    /// Those without a lease, and whether we have said so.
    waiting: Vec<(Subject<S>, bool)>,
    /// Each ends, and hands its subject back, on losing the lease or its inbox.
    duties: JoinSet<Subject<S>>,
    /// One for each duty. `None` once it has been told to end.
    inboxes: HashMap<String, Option<watch::Sender<Option<Asked>>>>,
    rosters: mpsc::UnboundedReceiver<Roster<S>>,
    /// A reload's servers. The old ones are watched until the store can give us the new ones' leases.
    reloaded: Option<Roster<S>>,
    /// By workload, and then by name: a digest of each one's claim and settings.
    pods: HashMap<Option<String>, HashMap<String, u64>>,
    /// Workloads whose pods the store has yet to hear of.
    changed: BTreeSet<Option<String>>,
}

/// Watches until `stop` resolves. A restore command under way is left to finish by itself.
///
/// Fails only if the store cannot be used at the start; later failures are reported and outlasted.
pub async fn serve<St, W, S>(
    store: St,
    world: Rc<W>,
    subjects: Vec<Subject<S>>,
    stop: impl Future,
) -> store::Result<()>
where
    St: Store + 'static,
    W: World + 'static,
    S: Server + 'static,
{
    serve_rosters(
        store,
        world,
        &Vitals::default(),
        subjects,
        mpsc::unbounded_channel().1,
        stop,
    )
    .await
}

/// As [`serve`], and also watches pods as they come and go, and reports to `vitals`.
pub async fn serve_rosters<St, W, S>(
    store: St,
    world: Rc<W>,
    vitals: &Vitals,
    subjects: Vec<Subject<S>>,
    rosters: mpsc::UnboundedReceiver<Roster<S>>,
    stop: impl Future,
) -> store::Result<()>
where
    St: Store + 'static,
    W: World + 'static,
    S: Server + 'static,
{
    let (waiting, duties, inboxes, pods, changed) = Default::default();
    let progress = vitals.follow(Loop::Leases);
    let mut service = Service {
        store: Rc::new(store),
        world,
        progress,
        waiting,
        duties,
        inboxes,
        rosters,
        reloaded: None,
        pods,
        changed,
    };
    service.take_roster(Roster {
        workload: None,
        pods: subjects,
    });
    service.changed.clear();
    service.heartbeat().await?;
    service.claim().await?;
    tokio::select! {
        biased;
        _ = pin!(stop) => {}
        () = service.keep_going() => {}
    }
    drop(service.progress);
    service.duties.shutdown().await;
    if let Err(error) = in_time(service.store.resign(service.world.now())).await {
        service.world.warn(&format!(
            "could not tell the store that we have stopped: {error}"
        ));
    }
    Ok(())
}

impl<St: Store + 'static, W: World + 'static, S: Server + 'static> Service<St, W, S> {
    async fn keep_going(&mut self) {
        let mut failing = false;
        loop {
            let result = self.pulse().await;
            if let Err(error) = &result
                && !failing
            {
                self.world
                    .warn(&format!("the store cannot be used: {error}"));
            }
            failing = result.is_err();
            self.progress.next_step_within(self.store.poll_interval());
            sleep(self.store.poll_interval()).await;
        }
    }

    /// Each call has a time limit, so a store that hangs never makes this loop look stuck.
    async fn call<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = store::Result<T>>,
    ) -> store::Result<T> {
        self.progress.next_step_within(limit);
        within(limit, call).await
    }

    async fn heartbeat(&self) -> store::Result<()> {
        let (vitals, now) = (self.progress.vitals(), self.world.now());
        if vitals.is_heartbeat_due(now) {
            self.call(
                PATIENCE,
                self.store.heartbeat(now, &vitals.lagging_subjects()),
            )
            .await?;
            vitals.heartbeat_written(now);
        }
        Ok(())
    }

    /// Renews the leases, hands operators' requests on, and writes a heartbeat if one is due.
    async fn show_life(&self) -> store::Result<()> {
        for asked in self.call(PATIENCE, self.store.pulse()).await? {
            if let Some(Some(inbox)) = self.inboxes.get(&asked.subject) {
                inbox.send_replace(Some(asked));
            }
        }
        self.heartbeat().await
    }

    async fn pulse(&mut self) -> store::Result<()> {
        while let Ok(roster) = self.rosters.try_recv() {
            match roster.workload {
                Some(_) => self.take_roster(roster),
                None => self.reloaded = Some(roster),
            }
        }
        while let Some(ended) = self.duties.try_join_next() {
            let subject =
                ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            match self.inboxes.remove(&subject.claim.name).flatten() {
                Some(_) => self.waiting.push((subject, false)),
                None => _ = self.changed.insert(subject.claim.workload),
            }
        }
        if let Err(error) = self.show_life().await {
            self.progress
                .vitals()
                .heartbeat_failed(self.world.now(), &error.to_string());
            return Err(error);
        }
        if let Some(roster) = self.reloaded.take() {
            self.take_roster(roster);
        }
        while let Some(workload) = self.changed.first() {
            let present = Vec::from_iter(self.pods[workload].keys().map(String::as_str));
            match workload {
                Some(workload) => {
                    self.call(
                        time_for(present.len()),
                        self.store.retire(workload, &present),
                    )
                    .await?
                }
                // One that is still in its restore has a result to write.
                None => {
                    let kept = Vec::from_iter(
                        present
                            .into_iter()
                            .chain(self.inboxes.keys().map(String::as_str)),
                    );
                    self.call(PATIENCE, self.store.release(self.world.now(), &kept))
                        .await?;
                }
            }
            self.changed.pop_first();
        }
        self.claim().await
    }

    /// A pod whose claim has changed is another pod, or another process in it.
    fn take_roster(&mut self, Roster { workload, pods }: Roster<S>) {
        let digest = |pod: &Subject<S>| {
            BuildHasherDefault::<DefaultHasher>::new().hash_one((&pod.claim, &pod.stamp))
        };
        let present =
            HashMap::from_iter(pods.iter().map(|pod| (pod.claim.name.clone(), digest(pod))));
        let before = self.pods.remove(&workload).unwrap_or_default();
        for (name, _) in before
            .iter()
            .filter(|(name, claim)| present.get(*name) != Some(*claim))
        {
            self.waiting
                .retain(|(subject, _)| subject.claim.name != *name);
            self.inboxes.get_mut(name).map(Option::take);
        }
        let new = pods
            .into_iter()
            .filter(|pod| before.get(&pod.claim.name) != Some(&digest(pod)));
        self.waiting.extend(new.map(|pod| (pod, false)));
        self.changed.insert(workload.clone());
        self.pods.insert(workload, present);
    }

    async fn claim(&mut self) -> store::Result<()> {
        // The last pod of this name may be in the middle of its restore.
        let is_free =
            |(subject, _): &mut (Subject<S>, bool)| !self.inboxes.contains_key(&subject.claim.name);
        let mut free = Vec::from_iter(self.waiting.extract_if(.., is_free));
        let count = free.len() as u32;
        let mut result = Ok(());
        while !free.is_empty() && result.is_ok() {
            result = self.claim_some(&mut free, count).await;
        }
        self.waiting.append(&mut free);
        result
    }

    /// Takes from `free`, which had `count` at first, those that the store has answered for.
    async fn claim_some(
        &mut self,
        free: &mut Vec<(Subject<S>, bool)>,
        count: u32,
    ) -> store::Result<()> {
        let first_place = count - free.len() as u32;
        if first_place > 0 {
            self.heartbeat().await?;
        }
        let wanted = Vec::from_iter(free.iter().map(|(subject, _)| &subject.claim));
        let answers = self
            .call(
                time_for(wanted.len()),
                self.store.claim(self.world.now(), &wanted),
            )
            .await?;
        for (place, ((subject, said), answer)) in
            (first_place..).zip(free.drain(..answers.len()).zip(answers))
        {
            match answer {
                Claimed::Ours(leased) => {
                    let pace = Pace::new(subject.policy.tick, place, count);
                    let (sender, inbox) = watch::channel(None);
                    self.inboxes
                        .insert(subject.claim.name.clone(), Some(sender));
                    let duty = Duty::new(
                        self.store.clone(),
                        self.world.clone(),
                        self.progress.vitals(),
                        subject,
                        pace,
                        leased.lease.clone(),
                        inbox,
                    );
                    self.duties.spawn_local(duty.run(leased));
                }
                Claimed::Theirs { watcher } => {
                    if !said {
                        self.world.announce(
                            &journal::standing_by(&watcher)
                                .about(&*subject.claim.name, self.world.now()),
                        );
                    }
                    self.waiting.push((subject, true));
                }
            }
        }
        Ok(())
    }
}
