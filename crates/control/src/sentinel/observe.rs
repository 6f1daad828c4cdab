//! Takes in one round of free checks.

use super::errors::is_error;
use super::{Conviction, Event, RouteMemory, Sentinel, Trigger, Trouble, Verdict, Witness};
use crate::Moment;
use crate::evidence::{Observation, Reading, Route};
use crate::sight::Sight;

/// What the counters had to say in this round.
pub(super) struct Seen {
    pub alive: bool,
    pub unsure: bool,
    pub silent: bool,
}

impl Sentinel {
    pub(super) fn observe(
        &mut self,
        now: Moment,
        observation: Observation,
        after_probe: bool,
    ) -> Seen {
        let Observation {
            route,
            counters,
            sleep,
            wakes,
            idle_timer,
            startup,
            identity,
            sight,
            queue_pairs,
            command_failure,
        } = observation;
        if let Some(identity) =
            identity.filter(|identity| self.memory.identity.as_ref() != Some(identity))
        {
            self.memory.identity = Some(identity.clone());
            self.events.push(Event::Identified(identity));
        }
        self.follow_sleep(now, sleep, wakes, idle_timer, &route);

        let mut dirt = Vec::new();
        let silent = counters == Reading::Silent;
        match (&route, &counters) {
            (Route::Answers, Reading::Silent) => {
                dirt.push((Trouble::Counters, "the metrics page hangs".into()))
            }
            (Route::Answers, Reading::Broken(why)) => dirt.push((Trouble::Counters, why.clone())),
            _ => {}
        }
        dirt.extend(self.follow_startup(now, &route, startup));
        let may_be_loading = matches!(route, Route::NotReadyOrUnhealthy(_));
        let restart = self.follow_route(route, &mut dirt);
        if restart.is_some() {
            self.traffic.replicas.forget_readings();
        }
        if counters == Reading::Skipped && self.check.0.let_sleep {
            self.traffic.leave_out_reading();
        }
        let testimony = self.traffic.read(self.check.1, counters.clone());
        // Our own probe may still show as running.
        let is_in_use = if after_probe {
            self.traffic.has_others_work
        } else {
            self.traffic.is_in_use
        };
        self.slumber.is_disturbed |= is_in_use;
        if !self.check.0.let_sleep {
            self.slumber.last_touched = now.uptime;
        }
        self.report_sight(sight);
        // Straight after a probe, the request that still shows as running may be our own.
        if testimony.stalled && !after_probe && !self.slumber.is_asleep {
            dirt.push((
                Trouble::Stalled,
                "requests are waiting and the progress counters stand still".into(),
            ));
        }
        // Straight after a probe, the request that has failed may be our own.
        if self.has_only_new_errors(&counters) && !after_probe {
            dirt.push((
                Trouble::Errors,
                "the engine counts failed requests, and none that succeed".into(),
            ));
        }
        dirt.extend(self.count_queue_pairs(queue_pairs));
        dirt.extend(command_failure.map(|failure| (Trouble::Command, failure)));

        if may_be_loading {
            let has_served = matches!(&counters, Reading::Read(read) if read.delivered.is_some_and(|sum| sum > 0.0));
            if has_served {
                self.route = RouteMemory::Discredited;
            } else if testimony.restarted {
                self.route = RouteMemory::NotReady;
            }
        }
        // While we wait for our own restore, a restart is that restore.
        let ours = self.restored.is_some() && self.grace_at(now.uptime).is_some();
        let restart = restart.or(testimony.restarted.then_some("its counters started again"));
        if let Some(sign) = restart.filter(|_| !ours) {
            self.follow_restart(now, sign);
            self.traffic.read(self.check.1, counters);
            dirt.push((Trouble::Restarted, "the server was restarted".into()));
        }
        self.report_dirt(dirt, after_probe);

        let is_void = restart.is_some()
            || self
                .errors
                .fails_everyone(self.policy.failures, self.longest_on_traffic());
        let alive_after = testimony.alive_after.filter(|_| !is_void);
        if let Some(after) = alive_after {
            self.alive_after = Some(after);
            self.load.since = None;
            self.prove(now, Witness::Traffic);
            self.veto();
            self.traffic_seen = Some(now.uptime);
            if !after_probe {
                self.recheck_error(now);
            }
        }
        Seen {
            alive: alive_after.is_some(),
            unsure: testimony.unsure,
            silent,
        }
    }

    /// Takes in the engine's counts of how its requests have ended.
    fn has_only_new_errors(&mut self, counters: &Reading) -> bool {
        let finished = match counters {
            Reading::Read(counters) if !self.traffic.replicas.are_several() => counters.finished,
            Reading::Read(_) | Reading::Absent => None,
            Reading::Skipped | Reading::Silent | Reading::Broken(_) => return false,
        };
        self.errors.read(self.check.1, finished)
    }

    /// A server gets one grace period for each time that it has shown life.
    fn follow_restart(&mut self, now: Moment, sign: &'static str) {
        let is_first_in_spell = self.backoff.note(Trouble::Restarted);
        let is_repeat = self.silence.restarts > 0;
        let earlier_grace = self.grace;
        self.silence.restarts += 1;
        self.new_incarnation(now, is_first_in_spell);
        if is_repeat {
            self.grace = earlier_grace;
        }
        let grace = self.grace.map_or(std::time::Duration::ZERO, |grace| {
            grace.until.saturating_sub(now.uptime)
        });
        self.events.push(Event::Restarted {
            sign,
            grace,
            is_repeat,
        });
    }

    fn report_sight(&mut self, mut sight: Vec<Sight>) {
        if sight.is_empty() {
            return;
        }
        if self.traffic.replicas.are_several() {
            sight.retain(|sight| !matches!(sight, Sight::Tokens | Sight::Slots | Sight::Ranks));
            sight.push(Sight::SeveralServers);
        }
        if sight != self.sight {
            self.sight.clone_from(&sight);
            self.events.push(Event::Sighted(sight));
        }
    }

    /// Returns the sign of a restart, if the route gave one.
    fn follow_route(
        &mut self,
        route: Route,
        dirt: &mut Vec<(Trouble, String)>,
    ) -> Option<&'static str> {
        use RouteMemory as Was;
        let before = self.route;
        match route {
            Route::Failed(why) | Route::NoServer(why) => dirt.push((Trouble::Route, why)),
            Route::Refused(why) => {
                self.route = Was::Refused;
                dirt.push((Trouble::Refused, why));
            }
            // A process that has been ready does not warm up again.
            Route::NotReadyOrUnhealthy(why) if before == Was::Answers => {
                self.route = Was::Discredited;
                dirt.push((Trouble::NotReady, why));
            }
            Route::NotReady(why) | Route::NotReadyOrUnhealthy(why) => {
                if before != Was::Discredited {
                    self.route = Was::NotReady;
                }
                dirt.push((Trouble::NotReady, why));
            }
            Route::Answers => self.route = Was::Answers,
        }
        match (before, self.route) {
            (Was::Refused, Was::Answers | Was::NotReady) => {
                self.load.is_ours = false;
                Some("its port opened again")
            }
            (Was::Answers, Was::NotReady) if self.load.since.is_none() => {
                Some("it has begun to say that it is not ready")
            }
            (Was::NotReady, Was::Answers) => {
                self.load.since = None;
                dirt.push((Trouble::Loaded, "the server has finished loading".into()));
                None
            }
            _ => None,
        }
    }

    fn count_queue_pairs(
        &mut self,
        count: Option<Result<u64, String>>,
    ) -> Option<(Trouble, String)> {
        let (count, expected) = count.zip(self.policy.queue_pairs)?;
        let known_before = std::mem::replace(&mut self.queue_pairs_known, count.is_ok());
        match count {
            Ok(count) if count < expected => Some((
                Trouble::QueuePairs,
                format!("{count} RDMA queue pairs where {expected} are expected"),
            )),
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

    /// Traffic cancels a probe's error without showing that it is over, so another probe is sent.
    fn recheck_error(&mut self, now: Moment) {
        if let Some(Verdict::Failed { fault, .. } | Verdict::Excused { fault, .. }) = self.verdict
            && is_error(fault)
        {
            self.owed_probe
                .get_or_insert((Trigger::Confirm, now.uptime));
        }
    }

    fn veto(&mut self) {
        let failures = self.streak.veto();
        if failures > 0 {
            self.events.push(Event::Vetoed { failures });
        }
        if !self.streak.convicts(&self.policy) {
            self.conviction = Conviction::None;
        }
    }
}
