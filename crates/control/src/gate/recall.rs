//! What agents and other monitors say of a node, and taking it out of service for that.

use std::time::Duration;

use wattchdog_health::ledger::{self, Batch, Check, Entries};
use wattchdog_health::{Card, Case, Verdict};
use wattchdog_text::display::excerpt;

use super::dossier::RECALLED;
use super::hearsay::Hearsay;
use super::{Alarm, BY_HAND, Entry, Gate, Gpu, Kind, NOW, State, Uid, Work};
use crate::news::News;

const REBOOTED: &str = "gate.rebooted";
const SUSPECT: &str = "gate.restores";
const ASK_EVERY: Duration = Duration::from_secs(15);

/// A reason to test a node again.
struct Concern {
    cause: String,
    reason: String,
    /// What the ledger is to learn at once, since a later test may find the card gone.
    sightings: Batch,
}

impl Concern {
    fn new(cause: &str, reason: &str) -> Self {
        Self { cause: cause.into(), reason: reason.into(), sightings: Batch::default() }
    }
}

/// Of the GPU nodes that have been in service.
#[derive(Clone, Copy)]
pub(super) struct Capacity {
    serving: usize,
    all: usize,
}

impl Capacity {
    /// In a small fleet one node may go below the floor, unless it is the last.
    fn can_spare(self, floor: f64) -> bool {
        let most_out = ((1.0 - floor) * self.all as f64 + 1e-9) as usize;
        floor == 0.0 || self.serving > 1 && self.all - self.serving < most_out.max(1)
    }
}

impl Gate {
    pub(super) fn heard(&mut self, all: Vec<News>) {
        let since = all.iter().map(|news| news.serial).min().unwrap_or(i64::MAX);
        self.news.extend(all.into_iter().map(|news| (news.node.clone(), news)));
        let is_fresh =
            |own: &Entry| self.news.get(&own.dossier.target.name).is_some_and(|own| own.serial >= since);
        self.touched.extend(self.entries.iter().filter(|(_, own)| is_fresh(own)).map(|(uid, _)| uid.clone()));
    }

    /// Not what the last machine with this name said.
    fn news_of(&self, uid: &Uid) -> Option<&News> {
        let Entry { dossier, node, .. } = &self.entries[uid];
        self.news.get(&dossier.target.name).filter(|news| match &news.uid {
            Some(own) => own == uid,
            None => node.boot.is_empty() || node.boot == news.boot,
        })
    }

    fn unread(&self, uid: &Uid) -> Option<&News> {
        self.news_of(uid).filter(|news| news.serial > self.entries[uid].dossier.heard.serial)
    }

    pub(super) fn forget_news(&mut self, uid: &Uid) {
        let target = self.entries[uid].dossier.target.clone();
        if self.news.get(&target.name).is_some_and(|news| news.uid.as_ref().is_none_or(|own| own == uid)) {
            self.news.remove(&target.name);
        }
        self.out.changes.unheard.extend(self.policy.agent_wait.map(|_| target));
    }

    pub(super) fn hearsay(&self, uid: &Uid) -> Hearsay {
        let Entry { dossier, node, .. } = &self.entries[uid];
        let from = |news: &News| if news.boot == dossier.heard.boot { dossier.heard.log_from } else { 0 };
        let alarms = node.alarms.iter().filter(|alarm| !dossier.heard.waived.contains(&alarm.id()));
        Hearsay {
            log: self.news_of(uid).map(|news| news.log.since(from(news))).unwrap_or_default(),
            alarms: alarms.cloned().collect(),
        }
    }

    /// What its agent has said so far calls for no further test.
    pub(super) fn catch_up(&mut self, uid: &Uid) {
        let Some((serial, boot)) = self.unread(uid).map(|news| (news.serial, news.boot.clone())) else {
            return;
        };
        let heard = &mut self.edit(uid).heard;
        heard.log_from = if heard.boot == boot { heard.log_from } else { 0 };
        (heard.serial, heard.boot) = (serial, boot);
    }

    /// An error stays in the kernel's log after the reset that mended it.
    pub(super) fn waive_log(&mut self, uid: &Uid) {
        self.catch_up(uid);
        if let Some(end) = self.news_of(uid).map(|news| news.log.end()) {
            self.edit(uid).heard.log_from = end;
        }
    }

    /// Someone has put it into service as it is.
    pub(super) fn waive_all(&mut self, uid: &Uid) {
        self.waive_log(uid);
        if let Some(mut gpus) = self.news_of(uid).map(News::gpus) {
            gpus.retain(|gpu| gpu.key().is_some());
            if gpus.len() < self.entries[uid].dossier.gpus.len() {
                self.set_cards(uid, gpus);
            }
        }
        self.edit(uid).heard.waived = self.entries[uid].node.alarms.iter().map(Alarm::id).collect();
    }

    /// A new node joins before its agent and its driver have started, which is no fault.
    pub(super) fn awaits_agent(&mut self, uid: &Uid) -> bool {
        let Some(wait) = self.policy.agent_wait else { return false };
        let left = wait.saturating_sub(self.now.since(self.entries[uid].dossier.since));
        let reason = match self.news_of(uid) {
            _ if left.is_zero() => return false,
            None => "its agent has not called yet".to_owned(),
            Some(news) if news.gpus().is_empty() => {
                format!("its agent is waiting for the driver ({})", excerpt(&news.identity, 200))
            }
            Some(_) => return false,
        };
        let dossier = &self.entries[uid].dossier;
        if dossier.cause.is_empty() && dossier.reason != reason {
            self.edit(uid).reason = reason;
        }
        self.wake(uid, self.now.uptime + left);
        true
    }

    /// Only a node that has a state of its own is stored, where `status` and the watchers can see it.
    pub(super) fn put_on_record(&mut self, uid: &Uid) {
        if self.entries[uid].dossier.state == State::Outside && self.policy.enforce {
            let dossier = self.enter(uid, State::Released);
            (dossier.reason, dossier.flags.has_served) =
                ("it was in service before the gate saw it".into(), true);
        }
    }

    pub(super) fn heed(&mut self, uid: &Uid) {
        let Entry { dossier, node, .. } = &self.entries[uid];
        if dossier.flags.is_draining != node.is_draining && (node.has_gpus || dossier.state != State::Outside)
        {
            self.edit(uid).flags.is_draining ^= true;
            self.put_on_record(uid);
        }
        let Entry { dossier, node, work, .. } = &self.entries[uid];
        let is_quiet = self.unread(uid).is_none() && node.alarms.is_empty() && dossier.refusal.is_none();
        match dossier.state {
            _ if is_quiet && !dossier.flags.is_suspect
                || dossier.flags.is_gone
                || dossier.flags.owes_taint => {}
            State::Outside | State::Admitted | State::Released if self.policy.enforce => self.watch_over(uid),
            State::Passed if dossier.cause != BY_HAND => {
                if let Some(concern) = self.concern(uid) {
                    self.start_over(uid, &concern.reason);
                }
            }
            // There is no sense in waiting out a back-off.
            State::KeptBack | State::WouldKeepBack | State::WouldAdmit | State::WouldTerminate => {
                let has_changed = |news: &News| {
                    news.boot != dossier.heard.boot
                        || news.is_refused
                        || !Gpu::are_same(&news.gpus(), &dossier.gpus)
                };
                let is_due = self.unread(uid).is_some_and(has_changed)
                    || dossier.state == State::WouldAdmit && self.concern(uid).is_some();
                if is_due && matches!(work, Work::Rest(_)) {
                    self.entry(uid).work = NOW;
                }
            }
            _ => {}
        }
    }

    fn concern(&self, uid: &Uid) -> Option<Concern> {
        let (dossier, news) = (&self.entries[uid].dossier, self.unread(uid));
        let has_changed = |news: &&News| {
            let gpus = Vec::from_iter(news.gpus().into_iter().filter(|gpu| gpu.key().is_some()));
            !gpus.is_empty() && !dossier.gpus.is_empty() && !Gpu::are_same(&gpus, &dossier.gpus)
        };
        self.fault(uid).or(match news {
            Some(news) if news.is_refused => {
                Some(Concern::new("ledger.condemned", "the ledger condemns one of its cards"))
            }
            // A driver that is being replaced lists no cards either, and says something else.
            Some(news)
                if news.gpus().is_empty()
                    && self.policy.judge.weigh(&news.case()).verdict == Verdict::Lost =>
            {
                Some(Concern::new("gpu.lost", "its driver has lost its GPUs"))
            }
            Some(news) if has_changed(&news) => Some(Concern::new("gate.changed", "its GPUs have changed")),
            Some(news) if news.boot != dossier.heard.boot => Some(Concern::new(REBOOTED, "it has rebooted")),
            _ if dossier.flags.is_suspect => Some(Concern::new(SUSPECT, "its servers keep needing restores")),
            _ => None,
        })
    }

    fn fault(&self, uid: &Uid) -> Option<Concern> {
        let (Entry { dossier, node, .. }, hearsay) = (&self.entries[uid], self.hearsay(uid));
        if hearsay.is_empty() {
            return None;
        }
        let known =
            |gpu: &Gpu| Card { uuid: gpu.uuid.clone(), serial: gpu.serial.clone(), ..Card::default() };
        let news = self.news_of(uid);
        let cards = news.map_or_else(|| dossier.gpus.iter().map(known).collect(), |news| news.case().cards);
        let mut case = Case { cards, ..Case::default() };
        hearsay.add_to(&mut case);
        let judgement = self.policy.judge.weigh(&case);
        // One that would condemn and names no card is inconclusive, and still the user's choice of a fault.
        let is_alarm = |rule: &str| hearsay.alarms.iter().any(|alarm| Alarm::rule(&alarm.kind) == rule);
        let worst = judgement
            .findings
            .iter()
            .find(|own| own.verdict > Verdict::Inconclusive || is_alarm(&own.rule))?;

        let raw = format!("$ identity\n{}\n{}", news.map_or("", |news| &news.identity), hearsay.text());
        let check = Check {
            case: &case,
            judgement: &judgement,
            entries: &Entries::default(),
            place: node.place(self.policy.profile(node).price_per_hour),
            by: self.policy.name.clone(),
            evidence: ledger::digest(&raw),
            now: self.now.wall,
            policy: self.policy.ledger,
        };
        // A ruling has no verdict, and is left to the test and the authority.
        let mut events = check.events().0;
        events.retain(|event| event.verdict > Some(Verdict::Inconclusive));
        let sightings = Batch { events, evidence: [(check.evidence, raw)].into() };
        Some(Concern { cause: worst.rule.clone(), reason: worst.in_words(&case), sightings })
    }

    /// Only the taint goes back on, so what is running there runs on.
    fn watch_over(&mut self, uid: &Uid) {
        if self.entries[uid].dossier.heard.boot.is_empty()
            && let Some((boot, from)) =
                self.news_of(uid).map(|news| (news.boot.clone(), news.log.followed_from))
        {
            // It was in service before any agent looked, and old errors may have been dealt with.
            let heard = &mut self.edit(uid).heard;
            (heard.boot, heard.log_from) = (boot, from);
        }
        let Some(Concern { cause, reason, sightings }) = self.concern(uid) else {
            self.catch_up(uid);
            if self.entries[uid].dossier.refusal.is_some() {
                self.edit(uid).refusal = None;
            }
            return;
        };
        let is_serving = self.entries[uid].node.takes_work();
        let obstacle = match self.capacity() {
            // With the tests in doubt, a node that is only to be looked at might never come back.
            _ if self.breaker.trip.is_some() && cause.starts_with("gate.") => {
                Some(("tripped", "the breaker has tripped"))
            }
            capacity if is_serving && !capacity.can_spare(self.policy.floor) => {
                Some(("floor", "too few nodes would be left"))
            }
            _ => None,
        };
        let said = self.entries[uid].dossier.refusal.clone();
        if !said.as_ref().is_some_and(|said| said.starts_with(&reason)) {
            self.write_down(uid, sightings);
        }
        if let Some((name, why)) = obstacle {
            self.put_on_record(uid);
            let refusal = format!("{reason}; not tainted: {why}");
            if said.as_ref() != Some(&refusal) {
                self.edit(uid).refusal = Some(refusal.clone());
                self.say(uid, Kind::Refused, refusal).cause = name.into();
            }
            // On a grid, so that the timers of one node do not pile up.
            let (now, every) = (self.now.uptime.as_secs(), ASK_EVERY.as_secs());
            return self.wake(uid, Duration::from_secs(now - now % every + every));
        }
        self.capacity
            .iter_mut()
            .for_each(|capacity| capacity.serving = capacity.serving.saturating_sub(is_serving.into()));
        self.send_back(uid, State::Waiting);
        let dossier = self.edit(uid);
        (dossier.cause, dossier.reason) = (RECALLED.into(), reason.clone());
        dossier.flags.may_skip_tests = [REBOOTED, SUSPECT].contains(&&*cause);
        self.say(uid, Kind::Recalled, format!("tainted, and testing it again: {reason}")).cause = cause;
    }

    /// Counted once a step.
    fn capacity(&mut self) -> Capacity {
        *self.capacity.get_or_insert_with(|| {
            let mut capacity = Capacity { serving: 0, all: 0 };
            for Entry { dossier, node, .. } in self.entries.values().filter(|own| own.dossier.is_live()) {
                let is_in = matches!(dossier.state, State::Outside | State::Admitted | State::Released);
                let is_in = is_in && !node.is_gated();
                let has_gpus = node.has_gpus || !dossier.gpus.is_empty() || !dossier.heard.boot.is_empty();
                capacity.serving += usize::from(has_gpus && is_in && node.takes_work());
                capacity.all += usize::from(has_gpus && (is_in || dossier.flags.has_served));
            }
            capacity
        })
    }
}
