//! Runs every subject: takes leases, staggers the ticks, and passes operators' requests on.

use std::collections::HashMap;
use std::pin::pin;
use std::rc::Rc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use wattchdog_control::sentinel::Policy;

use crate::pace::Pace;
use crate::store::{self, Asked, Claim, Claimed, in_time};
use crate::subject::Duty;
use crate::{Server, Store, World, journal};

pub struct Subject<S> {
    pub claim: Claim,
    pub policy: Policy,
    pub server: S,
}

struct Service<St, W, S> {
    store: Rc<St>,
    world: Rc<W>,
    /// Those without a lease, and whether we have said so.
    waiting: Vec<(Subject<S>, bool)>,
    /// Each ends, and hands its subject back, only on losing the lease.
    duties: JoinSet<Subject<S>>,
    inboxes: HashMap<String, watch::Sender<Option<Asked>>>,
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
    let waiting = subjects.into_iter().map(|subject| (subject, false)).collect();
    let mut service =
        Service { store: Rc::new(store), world, waiting, duties: JoinSet::new(), inboxes: HashMap::new() };
    service.claim().await?;
    tokio::select! {
        biased;
        _ = pin!(stop) => {}
        () = service.keep_going() => {}
    }
    service.duties.shutdown().await;
    if let Err(error) = in_time(service.store.resign(service.world.now())).await {
        service.world.warn(&format!("could not tell the store that we have stopped: {error}"));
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
                self.world.warn(&format!("the store cannot be used: {error}"));
            }
            failing = result.is_err();
            sleep(St::PULSE).await;
        }
    }

    async fn pulse(&mut self) -> store::Result<()> {
        while let Some(ended) = self.duties.try_join_next() {
            let subject = ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            self.waiting.push((subject, false));
        }
        for asked in in_time(self.store.pulse()).await? {
            if let Some(inbox) = self.inboxes.get(&asked.subject) {
                inbox.send_replace(Some(asked));
            }
        }
        self.claim().await
    }

    async fn claim(&mut self) -> store::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let wanted: Vec<&Claim> = self.waiting.iter().map(|(subject, _)| &subject.claim).collect();
        // No time limit: thousands of new subjects may take a distant database a while.
        let answers = self.store.claim(self.world.now(), &wanted).await?;
        let count = answers.len() as u32;
        for (place, ((subject, said), answer)) in
            (0..).zip(std::mem::take(&mut self.waiting).into_iter().zip(answers))
        {
            match answer {
                Claimed::Ours(tenure) => {
                    let pace = Pace::new(subject.policy.tick, place, count);
                    let (sender, inbox) = watch::channel(None);
                    self.inboxes.insert(subject.claim.name.clone(), sender);
                    let duty = Duty::new(
                        self.store.clone(),
                        self.world.clone(),
                        subject,
                        pace,
                        tenure.lease.clone(),
                        inbox,
                    );
                    self.duties.spawn_local(duty.run(tenure));
                }
                Claimed::Theirs { watcher } => {
                    if !said {
                        self.world.announce(
                            &journal::standing_by(&watcher).about(&*subject.claim.name, self.world.now()),
                        );
                    }
                    self.waiting.push((subject, true));
                }
            }
        }
        Ok(())
    }
}
