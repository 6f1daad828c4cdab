//! Takes in one round of free checks.

use super::{Case, Event, Proof, RouteMemory, Sentinel, Trigger, Trouble, Witness};
use crate::Moment;
use crate::evidence::{Observation, Reading, Route};

const SLEEP_UNKNOWN_LIMIT: u32 = 3;

/// What the counters had to say in this round.
pub(super) struct Seen {
    pub alive: bool,
    pub unsure: bool,
    pub silent: bool,
}

impl Sentinel {
    pub(super) fn observe(&mut self, now: Moment, observation: Observation, after_probe: bool) -> Seen {
        let Observation { route, counters, asleep, wakes, identity, queue_pairs, command_failure } =
            observation;
        if let Some(identity) = identity.filter(|identity| self.memory.identity.as_ref() != Some(identity)) {
            self.memory.identity = Some(identity.clone());
            self.events.push(Event::Identified(identity));
        }
        self.follow_sleep(now, asleep, wakes, &route);

        let mut dirt = Vec::new();
        let silent = counters == Reading::Silent;
        match (&route, &counters) {
            (Route::Answers, Reading::Silent) => {
                dirt.push((Trouble::Counters, "the metrics page hangs".into()))
            }
            (Route::Answers, Reading::Broken(why)) => dirt.push((Trouble::Counters, why.clone())),
            _ => {}
        }
        let restart = self.follow_route(route, &mut dirt);
        let testimony = self.traffic.read(self.check.1, counters.clone());
        // Straight after a probe, the request that still shows as running may be our own.
        if testimony.stalled && !after_probe && !self.asleep {
            dirt.push((
                Trouble::Stalled,
                "requests are waiting and the progress counters stand still".into(),
            ));
        }
        dirt.extend(self.count_queue_pairs(queue_pairs));
        dirt.extend(command_failure.map(|failure| (Trouble::Command, failure)));

        let restart = restart.or(testimony.restarted.then_some("its counters started again"));
        // While we wait for our own restore, a restart is that restore.
        let ours = self.restored.is_some() && self.grace_at(now.uptime).is_some();
        if let Some(sign) = restart.filter(|_| !ours) {
            let first = self.backoff.note(Trouble::Restarted);
            let grace = self.new_incarnation(now, first);
            self.traffic.read(self.check.1, counters);
            self.events.push(Event::Restarted { sign, grace });
            dirt.push((Trouble::Restarted, "the server was restarted".into()));
        }
        self.report_dirt(dirt, after_probe);

        let alive_after = testimony.alive_after.filter(|_| restart.is_none());
        if let Some(after) = alive_after {
            self.alive_after = Some(after);
            self.loading_since = None;
            self.memory.worked = true;
            self.memory.proof = Some(Proof { at: now.wall, by: Witness::Traffic });
            self.veto();
        }
        Seen { alive: alive_after.is_some(), unsure: testimony.unsure, silent }
    }

    fn follow_sleep(&mut self, now: Moment, asleep: Option<bool>, wakes: bool, route: &Route) {
        self.sleep_unknown = if asleep.is_some() { 0 } else { self.sleep_unknown.saturating_add(1) };
        let asleep = match asleep {
            Some(true) if wakes && std::mem::take(&mut self.may_wake) => {
                self.owed_probe = Some((Trigger::Restore, now.uptime));
                false
            }
            Some(asleep) => asleep,
            // One slow check must not wake a sleeper, and a zombie must not hide as one for good.
            None => {
                self.asleep && self.sleep_unknown < SLEEP_UNKNOWN_LIMIT && !matches!(route, Route::Refused(_))
            }
        };
        if asleep == self.asleep {
            return;
        }
        self.asleep = asleep;
        self.events.push(if asleep { Event::Asleep } else { Event::Awake });
        if asleep {
            self.memory.sleeps = true;
            self.memory.worked = true;
            self.drop_case();
        }
    }

    /// Returns the sign of a restart, if the route gave one.
    fn follow_route(&mut self, route: Route, dirt: &mut Vec<(Trouble, String)>) -> Option<&'static str> {
        use RouteMemory as Was;
        let before = self.route;
        match route {
            Route::Failed(why) => dirt.push((Trouble::Route, why)),
            Route::Refused(why) => {
                self.route = Was::Refused;
                dirt.push((Trouble::Refused, why));
            }
            Route::NotReady(why) => {
                if before != Was::Discredited {
                    self.route = Was::NotReady;
                }
                dirt.push((Trouble::NotReady, why));
            }
            Route::Answers => self.route = Was::Answers,
        }
        match (before, self.route) {
            (Was::Refused, Was::Answers | Was::NotReady) => Some("its port opened again"),
            (Was::Answers, Was::NotReady) if self.loading_since.is_none() => {
                Some("it has begun to say that it is not ready")
            }
            (Was::NotReady, Was::Answers) => {
                self.loading_since = None;
                dirt.push((Trouble::Loaded, "the server has finished loading".into()));
                None
            }
            _ => None,
        }
    }

    fn count_queue_pairs(&mut self, count: Option<Result<u64, String>>) -> Option<(Trouble, String)> {
        let (count, expected) = count.zip(self.policy.queue_pairs)?;
        let known_before = std::mem::replace(&mut self.queue_pairs_known, count.is_ok());
        match count {
            Ok(count) if count < expected => {
                Some((Trouble::QueuePairs, format!("{count} RDMA queue pairs where {expected} are expected")))
            }
            Err(why) if known_before => {
                self.events.push(Event::QueuePairsUnknown(why));
                None
            }
            _ => None,
        }
    }

    /// A check that flaps is reported once a spell, not at every flap.
    fn report_dirt(&mut self, dirt: Vec<(Trouble, String)>, after_probe: bool) {
        for (trouble, detail) in &dirt {
            if self.backoff.note(*trouble) && *trouble != Trouble::Loaded {
                self.dirt_reported = true;
                self.events.push(Event::Dirty(*trouble, detail.clone()));
            }
        }
        if dirt.is_empty() && !after_probe && std::mem::take(&mut self.dirt_reported) {
            self.events.push(Event::Clean);
        }
        self.dirt = dirt;
    }

    fn veto(&mut self) {
        let failures = self.streak.veto();
        if failures > 0 {
            self.events.push(Event::Vetoed { failures });
        }
        if !self.streak.convicts(&self.policy) {
            self.case = Case::None;
        }
    }
}
