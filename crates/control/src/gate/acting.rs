//! Asks the authority, and carries out what it allows.

use std::collections::BTreeSet;
use std::time::Duration;

use wattchdog_health::Verdict;
use wattchdog_text::duration::show;

use super::policy::back_off;
use super::{
    BY_HAND, Effect, Entry, Gate, Grounds, Inspection, Kind, Node, State, Taints, Ticket, Uid, Work,
};
use crate::Moment;
use crate::authority::Permit;
use crate::authority::gate::{Act, Answers, Budget, Leave, Refusal, Request, Terminate};

/// Refused nodes ask again together, on multiples of this, so that they share a call when they may go.
const ASK_EVERY: Duration = Duration::from_secs(5);
const INSPECT_EVERY: Duration = Duration::from_secs(15);
const CONFIRM_EVERY: Duration = Duration::from_secs(10);
/// An instance that is still there this long after its termination needs a person.
const LINGERING: Duration = Duration::from_secs(900);

/// What a command or a provider did with one node.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Done,
    /// Accepted, and not finished yet.
    Begun,
    Failed(String),
    /// The provider wants fewer calls, so smaller ones would make it worse.
    Throttled(String),
}

impl Refusal {
    /// Its stable name, and a clause that stays the same for as long as it holds.
    fn words(&self) -> (&'static str, String) {
        match self {
            Self::Condemned(gpu) => ("condemned", format!("the ledger condemns {gpu}")),
            Self::Cleared => ("cleared", "its card is not condemned".into()),
            Self::OrdersChanged => ("orders_changed", "an operator has given an order".into()),
            Self::Tripped => ("tripped", "the breaker has tripped".into()),
            Self::NoProvider => ("no_provider", "terminate_with is \"none\"".into()),
            Self::StoodDown { until, by } => {
                ("stood_down", format!("{by} disarmed it until {}", until.strftime("%Y-%m-%d %H:%M UTC")))
            }
            Self::BudgetSpent { kind, .. } => {
                let kind = if *kind == Budget::Returners { "known-bad returners" } else { kind.name() };
                ("budget_spent", format!("this hour's budget for {kind} is spent"))
            }
            Self::Uninspected => ("uninspected", "it has not been inspected".into()),
        }
    }
}

impl Gate {
    pub(super) fn put_forward(&mut self, uid: &Uid, inspected: Option<Moment>) {
        self.entry(uid).work = Work::Asking;
        self.due.insert(uid.clone(), inspected);
    }

    pub(super) fn ask(&mut self) {
        // A node is marked before it is acted on, and its batch waits with it, to share one call.
        let is_marking = |uid: &&Uid| self.entries[*uid].marks.is_busy;
        let is_passed = |uid: &Uid| self.entries[uid].dossier.state == State::Passed;
        let marking = self.due.keys().filter(is_marking).filter(|uid| !is_passed(uid));
        let marking = BTreeSet::from_iter(marking.map(|uid| self.entries[uid].batch));
        let is_ready = |uid: &&Uid| match self.entries[*uid].dossier.state {
            State::Passed => !is_marking(uid),
            State::Failed => true,
            _ => !marking.contains(&self.entries[*uid].batch),
        };
        let mut fleet = None;
        for uid in Vec::from_iter(self.due.keys().filter(is_ready).cloned()) {
            let inspected = self.due.remove(&uid).flatten();
            let (act, budget) = self.act(&uid, &mut fleet);
            let dossier = &self.entries[&uid].dossier;
            let gpus = if matches!(act, Act::Admit) {
                dossier.gpus.clone()
            } else {
                dossier.faulty().cloned().collect()
            };
            self.out.changes.requests.push(Request {
                target: dossier.target.clone(),
                act,
                gpus,
                inspected,
                budget,
            });
        }
    }

    fn act(&mut self, uid: &Uid, fleet: &mut Option<usize>) -> (Act, Option<u32>) {
        let entry = &self.entries[uid];
        match (entry.dossier.state, entry.dossier.grounds) {
            (State::Passed, _) => (Act::Admit, None),
            (State::Remedy, _) => (Act::Remedy(entry.remedy), Some(self.policy.remedies)),
            (State::Failed, _) => {
                // Saved with the request, so that after a crash the breaker can still find the ruling.
                let time = self.now.wall.max(entry.ruled_after);
                self.edit(uid).condemned_at = Some(time);
                (Act::Condemn(self.condemnations(uid, time)), None)
            }
            (_, grounds) => {
                let is_fleet =
                    |own: &&Entry| own.dossier.is_live() && (own.node.has_gpus || own.node.is_gated());
                let fleet = *fleet.get_or_insert_with(|| self.entries.values().filter(is_fleet).count());
                let grounds = grounds.unwrap_or(Grounds::Failed);
                let allowance = if grounds == Grounds::Returner {
                    self.policy.returners
                } else {
                    self.policy.terminations
                };
                let act = Act::Terminate { grounds, reason: entry.dossier.reason.clone() };
                (act, self.policy.can_terminate.then(|| allowance.of(fleet)))
            }
        }
    }

    pub(super) fn ruled(&mut self, answers: Answers) {
        let (mut uninspected, mut remedies, mut reports, mut calls) = (vec![], vec![], vec![], vec![]);
        for (uid, answer) in answers {
            match answer {
                Ok(Leave::Admit(permit)) => self.taint(&uid, Taints::Admit(permit)),
                Ok(Leave::Condemned) => {
                    let names =
                        Vec::from_iter(self.enter(&uid, State::Rejected).faulty().map(super::Gpu::name));
                    self.say(&uid, Kind::Condemned, format!("the ledger now condemns {}", names.join(", ")));
                }
                Ok(Leave::Remedy(permit)) => {
                    self.edit(&uid).flags.is_remedied = true;
                    self.say(
                        &uid,
                        Kind::Remedy,
                        format!("running the remedy, for a {}", permit.on().verdict),
                    );
                    remedies.push(permit);
                }
                Ok(Leave::Terminate(permit)) if self.is_to_report(&uid) => reports.push(permit),
                Ok(Leave::Terminate(permit)) => {
                    self.enter(&uid, State::Terminating);
                    self.say(&uid, Kind::Terminating, format!("terminating: {}", permit.on().reason));
                    calls.push(permit);
                }
                Err(Refusal::Uninspected) => uninspected.push(uid),
                Err(refusal) => self.refused(&uid, &refusal),
            }
        }
        self.inspect(&uninspected);
        for verdict in [Verdict::Reset, Verdict::Reboot] {
            let permits = Vec::from_iter(remedies.extract_if(.., |permit| permit.on().verdict == verdict));
            if !permits.is_empty() {
                let ticket =
                    self.ticket(&Vec::from_iter(permits.iter().map(|own| own.on().target.uid.clone())));
                self.out.effects.push(Effect::Remedy(ticket, permits));
            }
        }
        let holds = self.policy.hold_for_replacement.is_some();
        self.call_provider(reports, |ticket, permits| Effect::Report(ticket, permits, holds));
        self.call_provider(calls, Effect::Terminate);
    }

    fn is_to_report(&self, uid: &Uid) -> bool {
        let dossier = &self.entries[uid].dossier;
        (self.policy.can_report || self.policy.hold_for_replacement.is_some())
            && dossier.grounds != Some(Grounds::Overdue)
            && !dossier.flags.is_reported
    }

    /// A node whose last call failed goes alone, so that one bad id cannot sink the rest again.
    fn call_provider(
        &mut self,
        mut permits: Vec<Permit<Terminate>>,
        effect: impl Fn(Ticket, Vec<Permit<Terminate>>) -> Effect,
    ) {
        let uid = |permit: &Permit<Terminate>| permit.on().target.uid.clone();
        let alone = permits.extract_if(.., |permit| self.entries[&uid(permit)].shared_failures > 0);
        let mut calls = Vec::from_iter(alone.map(|permit| vec![permit]));
        while !permits.is_empty() {
            calls.push(permits.drain(..permits.len().min(self.policy.batch_size)).collect());
        }
        for permits in calls {
            let ticket = self.ticket(&Vec::from_iter(permits.iter().map(uid)));
            self.out.effects.push(effect(ticket, permits));
        }
    }

    pub(super) fn refuse_for_breaker(&mut self, uid: &Uid) {
        self.refused(uid, &Refusal::Tripped);
    }

    fn refused(&mut self, uid: &Uid, refusal: &Refusal) {
        let ((name, why), state) = (refusal.words(), self.entries[uid].dossier.state);
        if state == State::Failed && self.entries[uid].dossier.condemned_at.is_some() {
            self.edit(uid).condemned_at = None;
        }
        match refusal {
            Refusal::OrdersChanged => self.rest(uid, Duration::from_secs(1)),
            Refusal::Condemned(_) if self.entries[uid].dossier.cause == BY_HAND => {
                self.start_over(uid, &format!("it cannot be admitted by hand, as {why}"));
            }
            Refusal::Condemned(_) | Refusal::Cleared => self.start_over(uid, &why),
            // Only a reset moves it.
            Refusal::Tripped if state == State::Failed => self.hold_off(uid, name, &why, Duration::MAX),
            _ => self.hold_off(uid, name, &why, ASK_EVERY),
        }
    }

    /// Says once why the next step is not taken, and tries again on the next multiple of `every`.
    fn hold_off(&mut self, uid: &Uid, name: &str, why: &str, every: Duration) {
        let dossier = &self.entries[uid].dossier;
        let (step, may_mend) = match dossier.state {
            State::Failed => ("condemned", false),
            State::Remedy => ("remedied", true),
            _ => ("terminated", dossier.grounds == Some(Grounds::Overdue)),
        };
        let (refusal, attempts) = (Some(format!("not {step}: {why}")), dossier.attempts);
        if may_mend {
            // Its tests go on meanwhile, and it may yet pass.
            self.enter(uid, State::KeptBack).grounds = None;
            self.rest(uid, back_off(self.policy.retry, attempts));
        } else if every == Duration::MAX {
            self.rest(uid, every);
        } else {
            let past = Duration::from_nanos_u128(self.now.uptime.as_nanos() % every.as_nanos());
            self.rest(uid, every - past);
        }
        if self.entries[uid].dossier.refusal != refusal {
            self.edit(uid).refusal = refusal.clone();
            self.say(uid, Kind::Refused, refusal.unwrap_or_default()).cause = name.into();
        }
    }

    pub(super) fn inspect(&mut self, uids: &[Uid]) {
        if !uids.is_empty() {
            let ticket = self.ticket(uids);
            self.out.effects.push(Effect::Inspect(ticket, self.targets(uids)));
        }
    }

    pub(super) fn inspected(
        &mut self,
        ticket: Ticket,
        at: Moment,
        found: Vec<(Uid, Result<Inspection, String>)>,
    ) {
        for (uid, inspection) in found {
            if !self.awaits(&uid, ticket) {
                continue;
            }
            let objection = match inspection {
                Ok(inspection) => inspection.objection(&self.entries[&uid].dossier.target),
                Err(why) => Some(format!("it cannot be inspected ({why})")),
            };
            let entry = self.entry(&uid);
            match (objection, &mut entry.exam) {
                (None, Some(exam)) => (exam.is_idle, entry.work) = (true, Work::Queued),
                (Some(why), Some(_)) => self.keep_busy_node_back(&uid, &why),
                (objection, None) => match objection.or_else(|| self.namesake(&uid)) {
                    Some(why) => self.hold_off(&uid, "unsafe", &why, INSPECT_EVERY),
                    None => self.put_forward(&uid, Some(at)),
                },
            }
        }
    }

    /// The provider knows an instance by its id, and would end it under whatever name it is serving.
    fn namesake(&self, uid: &Uid) -> Option<String> {
        let own = &self.entries[uid].dossier.target;
        let mut others = self.entries.values().map(|entry| &entry.dossier).filter(|other| other.is_live());
        let other =
            others.find(|other| other.target.provider_id == own.provider_id && other.target.uid != *uid)?;
        (!own.provider_id.is_empty()).then(|| format!("{} has the same provider id", other.target.name))
    }

    pub(super) fn acted(&mut self, ticket: Ticket, endings: Vec<(Uid, Ending)>) {
        for (uid, ending) in endings {
            if !self.awaits(&uid, ticket) {
                continue;
            }
            let failure = match &ending {
                Ending::Done | Ending::Begun => None,
                Ending::Failed(why) | Ending::Throttled(why) => Some(why.as_str()),
            };
            match self.entries[&uid].dossier.state {
                State::Remedy => {
                    let message = failure
                        .map_or("the remedy has run".into(), |why| format!("the remedy failed ({why})"));
                    self.enter(&uid, State::Waiting);
                    self.say(&uid, Kind::Retest, format!("testing it again: {message}"));
                }
                State::Terminating => self.terminated(&uid, ending),
                _ => self.reported_to_provider(&uid, failure),
            }
        }
    }

    fn reported_to_provider(&mut self, uid: &Uid, failure: Option<&str>) {
        self.enter(uid, State::Rejected).flags.is_reported = true;
        match failure {
            Some(why) => {
                _ = self.say(
                    uid,
                    Kind::Reported,
                    format!("the provider was not told, which blocks nothing: {why}"),
                )
            }
            None if self.policy.can_report => {
                _ = self.say(uid, Kind::Reported, "the provider has been told of the fault".into())
            }
            None => {}
        }
        if let Some(hold) = self.policy.hold_for_replacement {
            self.enter(uid, State::Quarantined);
            self.say(
                uid,
                Kind::Quarantined,
                format!("it runs on until a replacement has come, for at most {}", show(hold)),
            );
        }
    }

    pub(super) fn serve_quarantine(&mut self, uid: &Uid) {
        let served = self.now.since(self.entries[uid].dossier.since);
        match self
            .policy
            .hold_for_replacement
            .and_then(|hold| hold.checked_sub(served))
            .filter(|left| !left.is_zero())
        {
            Some(left) => {
                self.quarantined.insert(uid.clone());
                self.rest(uid, left);
            }
            None => _ = self.enter(uid, State::Rejected),
        }
    }

    /// Each newcomer stands in for the node of its type that has waited longest.
    pub(super) fn welcome(&mut self, newcomer: &Node) {
        let alike = self
            .quarantined
            .iter()
            .filter(|uid| self.entries[*uid].node.instance_type == newcomer.instance_type);
        let longest = alike.max_by_key(|uid| self.now.since(self.entries[*uid].dossier.since)).cloned();
        if let Some(uid) = longest.filter(|_| newcomer.is_gated()) {
            self.enter(&uid, State::Rejected);
            self.say(&uid, Kind::Quarantined, format!("{} has come to replace it", newcomer.target.name));
        }
    }

    fn terminated(&mut self, uid: &Uid, ending: Ending) {
        let dossier = &self.entries[uid].dossier;
        let (flags, waited) = (dossier.flags, self.now.since(dossier.since));
        match ending {
            Ending::Done => {
                self.enter(uid, State::Terminated);
                self.free_held(uid);
                self.say(uid, Kind::Terminated, "terminated".into());
            }
            _ if flags.is_ending && waited >= LINGERING => {
                self.enter(uid, State::Rejected).flags.is_ending = false;
                self.say(
                    uid,
                    Kind::Lingers,
                    format!("its instance is still there {} after its termination", show(LINGERING)),
                );
            }
            _ if flags.is_ending => self.rest(uid, CONFIRM_EVERY),
            Ending::Begun => {
                self.edit(uid).flags.is_ending = true;
                self.rest(uid, Duration::ZERO);
            }
            Ending::Failed(ref why) | Ending::Throttled(ref why) => {
                let entry = self.entry(uid);
                entry.shared_failures += u32::from(matches!(ending, Ending::Failed(_)));
                entry.failed_calls += 1;
                let pause = back_off(Duration::from_secs(2), entry.failed_calls);
                // The call may have done its work for all that, so the card may come back.
                self.edit(uid).refusal = Some(format!("not terminated: {why}"));
                self.say(
                    uid,
                    Kind::TerminateFailed,
                    format!("not terminated, and trying again in {}: {why}", show(pause)),
                );
                self.rest(uid, pause);
            }
        }
    }

    pub(super) fn confirm(&mut self, mut uids: Vec<Uid>) {
        uids.sort();
        uids.dedup();
        uids.retain(|uid| self.entries[uid].dossier.state == State::Terminating);
        if !uids.is_empty() {
            let ticket = self.ticket(&uids);
            self.out.effects.push(Effect::Confirm(ticket, self.targets(&uids)));
        }
    }

    /// A command can only say that it has done its work. A kubelet that still reports says otherwise.
    pub(super) fn look_for_lingering(&mut self, uid: &Uid) {
        let Entry { dossier, node, .. } = &self.entries[uid];
        let left = LINGERING.saturating_sub(self.now.since(dossier.since));
        if left.is_zero() && node.is_ready && dossier.refusal.is_none() {
            let warning = format!("it is still Ready {} after its termination", show(LINGERING));
            self.edit(uid).refusal = Some(warning.clone());
            self.say(uid, Kind::Lingers, warning);
        }
        self.rest(uid, if left.is_zero() { Duration::MAX } else { left });
    }
}
