//! Models that sleep: letting them fall asleep, and waking one now and then to see that it can.

use std::time::Duration;

use super::policy::USUAL_WAKE_INTERVAL;
use super::{Event, Sentinel, Trigger, Verdict};
use crate::Moment;
use crate::evidence::{IdleTimer, Route, Sleep};

/// Checks in a row that may fail to tell whether a model still sleeps.
const SLEEP_UNKNOWN_LIMIT: u32 = 3;
/// Without counters, a server that its users keep awake looks like one with a long timer.
const MOST_DOUBLINGS_UNSEEN: u32 = 3;
/// llama.cpp looks at its idle timer once a second.
const TIMER_SLACK: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct SleepState {
    /// The model is left alone.
    pub is_asleep: bool,
    /// Checks in a row that could not tell whether it is.
    unknown_checks: u32,
    /// Our restore has unloaded a model that was awake, so one probe may load it again.
    pub is_unloaded_by_us: bool,
    /// We have set out to wake it. Until it shows life, saying that it sleeps is no excuse.
    pub is_being_woken: bool,
    /// The uptime at which a sleeping model is due to be woken.
    pub wake_at: Option<Duration>,
    timer: IdleTimer,
    /// Slow intervals through which the server was idle and untouched, and stayed awake.
    pub sleepless_waits: u32,
    /// Something has restarted its idle timer since the last probe.
    pub is_disturbed: bool,
    /// The uptime of the last check that may have restarted its idle timer.
    pub last_touched: Duration,
}

impl Sentinel {
    pub(super) fn follow_sleep(
        &mut self,
        now: Moment,
        sleep: Option<Sleep>,
        wakes: bool,
        timer: Option<IdleTimer>,
        route: &Route,
    ) {
        // An engine that has died keeps the gauge that says that it sleeps.
        let sleep = sleep.filter(|sleep| {
            *sleep == Sleep::Awake || !matches!(route, Route::Failed(_) | Route::NoServer(_))
        });
        let sleep_state = &mut self.sleep_state;
        sleep_state.timer = timer.unwrap_or(sleep_state.timer);
        sleep_state.unknown_checks = if sleep.is_some() {
            0
        } else {
            sleep_state.unknown_checks.saturating_add(1)
        };
        let is_asleep = match sleep {
            Some(Sleep::Awake) => false,
            Some(_) if wakes && std::mem::take(&mut sleep_state.is_unloaded_by_us) => {
                self.probes.owed = Some((Trigger::Restore, now.uptime));
                sleep_state.is_being_woken = true;
                false
            }
            Some(Sleep::Idle) => !sleep_state.is_being_woken,
            Some(Sleep::Unloaded | Sleep::OnPurpose) => true,
            // One slow check must not wake a sleeper, and a zombie must not hide as one for good.
            None => {
                sleep_state.is_asleep
                    && sleep_state.unknown_checks < SLEEP_UNKNOWN_LIMIT
                    && !matches!(route, Route::Refused(_))
            }
        };
        match sleep {
            Some(Sleep::Awake) => self.memory.sleeps_on_purpose = false,
            Some(Sleep::OnPurpose) if is_asleep => self.memory.sleeps_on_purpose = true,
            _ => {}
        }
        if is_asleep != self.sleep_state.is_asleep {
            self.change_sleep(is_asleep);
        }
        let may_wake = is_asleep && sleep == Some(Sleep::Idle) && !self.memory.sleeps_on_purpose;
        self.sleep_state.wake_at = self.wake_interval().filter(|_| may_wake).map(|interval| {
            now.uptime
                .saturating_add(interval.saturating_sub(self.silence.length(now)))
        });
    }

    fn change_sleep(&mut self, is_asleep: bool) {
        self.sleep_state.is_asleep = is_asleep;
        self.sleep_state.is_disturbed = true;
        self.events.push(if is_asleep {
            Event::Asleep
        } else {
            Event::Awake
        });
        if is_asleep {
            self.sleep_state.is_being_woken = false;
            self.memory.sleeps = true;
            self.memory.worked = true;
            self.clear_failures();
        }
    }

    /// A budget in watts can only make it longer.
    pub(super) fn wake_interval(&self) -> Option<Duration> {
        let affordable = self.pacing.affordable_interval();
        self.policy.wake_every.map(|every| every.max(affordable))
    }

    /// The model has to load first, so its probes get a grace period.
    pub(super) fn begin_waking(&mut self, now: Moment) {
        self.sleep_state.is_asleep = false;
        self.sleep_state.is_being_woken = true;
        self.sleep_state.wake_at = None;
        self.verdict = None;
        self.start_grace(now, true);
    }

    /// Whether a routine check must leave out what would restart the server's idle timer.
    pub(super) fn lets_sleep(&self) -> bool {
        let may_sleep = match self.sleep_state.timer {
            IdleTimer::None => false,
            IdleTimer::Possible => self.memory.sleeps || self.sleep_state.sleepless_waits == 0,
            IdleTimer::Declared | IdleTimer::Known(_) => true,
        };
        let is_in_doubt = matches!(
            self.verdict,
            Some(Verdict::Failed { .. } | Verdict::Excused { .. } | Verdict::Busy { .. })
        );
        may_sleep && !self.traffic.is_in_use && !is_in_doubt
    }

    /// Takes note of a probe that passed. One that follows an undisturbed wait shows that the wait
    /// was too short for the model to fall asleep.
    pub(super) fn note_wait(&mut self, trigger: Trigger) {
        let was_disturbed = std::mem::take(&mut self.sleep_state.is_disturbed);
        let may_double =
            self.traffic.has_reading() || self.sleep_state.sleepless_waits < MOST_DOUBLINGS_UNSEEN;
        if trigger == Trigger::Interval && !was_disturbed && may_double {
            self.sleep_state.sleepless_waits = self.sleep_state.sleepless_waits.saturating_add(1);
        }
    }

    /// The uptime until which an idle server must go unprobed, if it is known to fall asleep.
    pub(super) fn undisturbed_until(&self) -> Option<Duration> {
        let needed = match self.sleep_state.timer {
            // One in use is awake anyway.
            _ if !self.lets_sleep() => return None,
            IdleTimer::Known(timer) => timer.saturating_add(self.policy.tick + TIMER_SLACK),
            IdleTimer::Declared => self
                .policy
                .probe_every
                .saturating_mul(2u32.saturating_pow(self.sleep_state.sleepless_waits)),
            IdleTimer::None | IdleTimer::Possible => return None,
        };
        let detect_within = self
            .policy
            .watt_budget
            .map_or(Duration::MAX, |budget| budget.detect_within);
        Some(self.sleep_state.last_touched + needed.min(USUAL_WAKE_INTERVAL).min(detect_within))
    }
}
