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

        let mut troubles = Vec::new();
        let silent = counters == Reading::Silent;
        match (&route, &counters) {
            (Route::Answers, Reading::Silent) => {
                troubles.push((Trouble::Counters, "the metrics page hangs".into()))
            }
            (Route::Answers, Reading::Broken(why)) => {
                troubles.push((Trouble::Counters, why.clone()))
            }
            _ => {}
        }
        troubles.extend(self.follow_startup(now, &route, startup));
        let may_be_loading = matches!(route, Route::NotReadyOrUnhealthy(_));
        let restart = self.follow_route(route, &mut troubles);
        if restart.is_some() {
            self.traffic.replicas.forget_readings();
        }
        if counters == Reading::Skipped && self.checks.latest.let_sleep {
            self.traffic.leave_out_reading();
        }
        let signs = self.traffic.read(self.checks.sent_at, counters.clone());
        // Our own probe may still show as running.
        let is_in_use = if after_probe {
            self.traffic.has_others_work
        } else {
            self.traffic.is_in_use
        };
        self.sleep_state.is_disturbed |= is_in_use;
        if !self.checks.latest.let_sleep {
            self.sleep_state.last_touched = now.uptime;
        }
        self.report_sight(sight);
        // Straight after a probe, the request that still shows as running may be our own.
        if signs.stalled && !after_probe && !self.sleep_state.is_asleep {
            troubles.push((
                Trouble::Stalled,
                "requests are waiting and the progress counters stand still".into(),
            ));
        }
        // Straight after a probe, the request that has failed may be our own.
        if self.has_only_new_errors(&counters) && !after_probe {
            troubles.push((
                Trouble::Errors,
                "the engine counts failed requests, and none that succeed".into(),
            ));
        }
        let expected = self.policy.queue_pairs;
        troubles.extend(
            self.checks
                .count_queue_pairs(queue_pairs, expected, &mut self.events),
        );
        troubles.extend(command_failure.map(|failure| (Trouble::Command, failure)));

        if may_be_loading {
            let has_served = matches!(&counters, Reading::Read(read) if read.delivered.is_some_and(|sum| sum > 0.0));
            if has_served {
                self.checks.route = RouteMemory::Discredited;
            } else if signs.restarted {
                self.checks.route = RouteMemory::NotReady;
            }
        }
        // While we wait for our own restore, a restart is that restore.
        let ours = self.restores.ended_at.is_some() && self.grace_at(now.uptime).is_some();
        let restart = restart.or(signs.restarted.then_some("its counters started again"));
        if let Some(sign) = restart.filter(|_| !ours) {
            self.follow_restart(now, sign);
            self.traffic.read(self.checks.sent_at, counters);
            troubles.push((Trouble::Restarted, "the server was restarted".into()));
        }
        self.checks
            .note_troubles(troubles, &mut self.backoff, &mut self.events);
        if !after_probe {
            self.checks.report_if_clean(&mut self.events);
        }

        let is_void = restart.is_some()
            || self
                .errors
                .fails_everyone(self.policy.failures, self.longest_on_traffic());
        let alive_after = signs.alive_after.filter(|_| !is_void);
        if let Some(after) = alive_after {
            self.traffic_proof.alive_after = Some(after);
            self.load.since = None;
            self.prove(now, Witness::Traffic);
            self.veto();
            self.traffic_proof.seen_at = Some(now.uptime);
            if !after_probe {
                self.recheck_error(now);
            }
        }
        Seen {
            alive: alive_after.is_some(),
            unsure: signs.unsure,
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
        self.errors.read(self.checks.sent_at, finished)
    }

    /// A server gets one grace period for each time that it has shown life.
    fn follow_restart(&mut self, now: Moment, sign: &'static str) {
        let is_first_in_spell = self.backoff.note(Trouble::Restarted);
        let is_repeat = self.silence.restarts > 0;
        let earlier_grace = self.grace;
        self.silence.restarts += 1;
        self.follow_new_process(now, is_first_in_spell);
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
        self.checks.note_sight(sight, &mut self.events);
    }

    /// Returns the sign of a restart, if the route gave one.
    fn follow_route(
        &mut self,
        route: Route,
        troubles: &mut Vec<(Trouble, String)>,
    ) -> Option<&'static str> {
        use RouteMemory as Was;
        let before = self.checks.route;
        match route {
            Route::Failed(why) | Route::NoServer(why) => troubles.push((Trouble::Route, why)),
            Route::Refused(why) => {
                self.checks.route = Was::Refused;
                troubles.push((Trouble::Refused, why));
            }
            // A process that has been ready does not warm up again.
            Route::NotReadyOrUnhealthy(why) if before == Was::Answers => {
                self.checks.route = Was::Discredited;
                troubles.push((Trouble::NotReady, why));
            }
            Route::NotReady(why) | Route::NotReadyOrUnhealthy(why) => {
                if before != Was::Discredited {
                    self.checks.route = Was::NotReady;
                }
                troubles.push((Trouble::NotReady, why));
            }
            Route::Answers => self.checks.route = Was::Answers,
        }
        match (before, self.checks.route) {
            (Was::Refused, Was::Answers | Was::NotReady) => {
                self.load.is_ours = false;
                Some("its port opened again")
            }
            (Was::Answers, Was::NotReady) if self.load.since.is_none() => {
                Some("it has begun to say that it is not ready")
            }
            (Was::NotReady, Was::Answers) => {
                self.load.since = None;
                troubles.push((Trouble::Loaded, "the server has finished loading".into()));
                None
            }
            _ => None,
        }
    }

    /// Traffic cancels a probe's error without showing that it is over, so another probe is sent.
    fn recheck_error(&mut self, now: Moment) {
        if let Some(Verdict::Failed { fault, .. } | Verdict::Excused { fault, .. }) = self.verdict
            && is_error(fault)
        {
            self.probes
                .owed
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
