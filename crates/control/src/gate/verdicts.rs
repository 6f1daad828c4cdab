//! What follows when a phase has been judged.

use std::collections::BTreeSet;
use std::time::Duration;

use wattchdog_health::ledger::{self, Batch};
use wattchdog_health::{Phase, Verdict};
use wattchdog_text::display::{count, excerpt};
use wattchdog_text::duration::show;

use super::exam::{Blame, Exam, Result, Trouble};
use super::policy::back_off;
use super::{Dossier, Gate, Gpu, Grounds, Kind, Outcome, State, Ticket, Uid, Work};

/// Without `enforce`, how often a node that gave a clear answer is looked at again.
const OBSERVE_EVERY: Duration = Duration::from_secs(3600);
const HEARSAY: [&str; 4] = ["xid.", "sxid.", "condition.", "gpu."];
const LONGEST_REASON: usize = 700;

fn faults<'a>(gpus: impl IntoIterator<Item = &'a Gpu>, verb: &str) -> String {
    let each =
        gpus.into_iter().filter_map(|gpu| Some(format!("{}{verb} {}", gpu.name(), gpu.fault.as_ref()?)));
    excerpt(&Vec::from_iter(each).join("; "), LONGEST_REASON)
}

impl Gate {
    /// `call` is the one that it shared with its batch.
    pub(super) fn conclude(&mut self, uid: &Uid, call: Option<Ticket>) {
        let entry = self.entries.get_mut(uid).expect("only a node under test is concluded");
        let Some(exam) = &mut entry.exam else { return };
        match exam.result(&self.policy) {
            Result::Pass if exam.step + 1 < self.policy.phases.len() => {
                (exam.step, entry.work) = (exam.step + 1, Work::Queued);
            }
            Result::Pass => self.pass(uid),
            Result::Returner => self.refuse(uid),
            Result::Fault(rule) => self.fail(uid, rule, call),
            Result::Trouble(trouble) => self.keep_back(uid, trouble),
        }
    }

    fn exam(&self, uid: &Uid) -> Option<&Exam> {
        self.entries[uid].exam.as_deref()
    }

    fn findings(&self, uid: &Uid, time: jiff::Timestamp) -> Batch {
        let node = &self.entries[uid].node;
        let place = || node.place(self.policy.profile(node).price_per_hour);
        self.exam(uid).map(|exam| exam.record(&self.policy, place(), time)).unwrap_or_default()
    }

    /// Everything but condemnations, which need the authority.
    pub(super) fn write_down(&mut self, uid: &Uid, mut findings: Batch) {
        findings.events.retain(|event| event.kind != ledger::Kind::Condemn);
        if self.policy.enforce {
            if let Some(digest) = findings.evidence.keys().next() {
                self.edit(uid).evidence = Some(digest.clone());
            }
            self.out.changes.ledger.events.extend(findings.events);
            self.out.changes.ledger.evidence.extend(findings.evidence);
        }
    }

    pub(super) fn pass(&mut self, uid: &Uid) {
        // Dated to the lookup, so that the end of a parole overturns no ruling that was made since.
        let looked_up =
            self.exam(uid).and_then(|exam| exam.ledger.as_ref()).map_or(self.now.wall, |own| own.1);
        let is_run = |phase: &&Phase| Some(**phase) <= self.entries[uid].dossier.phase;
        let phases =
            Vec::from_iter(self.policy.phases.iter().filter(is_run).map(Phase::to_string)).join(", ");
        let reason = format!(
            "it passed {phases}, with {}",
            count(self.entries[uid].dossier.gpus.len() as u64, "known GPU")
        );
        if !self.policy.enforce {
            return self.would(uid, State::WouldAdmit, "passed", reason, OBSERVE_EVERY);
        }
        self.write_down(uid, self.findings(uid, looked_up));
        self.count(uid, Some(Outcome::Passed));
        self.entry(uid).shared_failures = 0;
        let dossier = self.enter(uid, State::Passed);
        (dossier.cause, dossier.reason, dossier.grounds) = (String::new(), reason, None);
    }

    fn refuse(&mut self, uid: &Uid) {
        let gpus = self.exam(uid).map(Exam::gpus).unwrap_or_default();
        let reason = faults(&gpus, " is condemned");
        self.identify(uid, gpus);
        if !self.policy.enforce {
            return self.would(uid, State::WouldTerminate, "ledger.condemned", reason, OBSERVE_EVERY);
        }
        self.write_down(uid, self.findings(uid, self.now.wall));
        self.count(uid, None);
        self.entry(uid).shared_failures = 0;
        let dossier = self.enter(uid, State::Rejected);
        (dossier.cause, dossier.reason) = ("ledger.condemned".into(), reason.clone());
        dossier.grounds = Some(Grounds::Returner);
        self.say(uid, Kind::Returner, format!("refused before any test: {reason}"));
    }

    fn fail(&mut self, uid: &Uid, rule: String, call: Option<Ticket>) {
        let (findings, mut gpus) =
            (self.findings(uid, self.now.wall), self.entries[uid].dossier.gpus.clone());
        for gpu in &mut gpus {
            // A later phase may have added a UUID to a serial.
            let is_its = |event: &&ledger::Event| {
                event.kind == ledger::Kind::Condemn
                    && (event.key() == gpu.key() || gpu.uuid.is_none() && event.serial == gpu.serial)
            };
            let event = findings.events.iter().find(is_its).cloned();
            gpu.uuid = gpu.uuid.take().or(event.as_ref().and_then(|event| event.uuid.clone()));
            gpu.fault = event.map(|event| event.reason);
        }
        let reason = faults(&gpus, ":");
        if reason.is_empty() {
            let reason =
                format!("a card failed ({rule}), and the output does not say which of its cards that is");
            return self.keep_back(uid, Trouble::new("gate.unnamed", reason, Blame::Test));
        }
        self.identify(uid, gpus);
        if !self.policy.enforce {
            return self.would(uid, State::WouldTerminate, &rule, reason, OBSERVE_EVERY);
        }
        self.entry(uid).ruled_after =
            findings.events.iter().map(|event| event.time).max().unwrap_or_default();
        self.write_down(uid, findings);
        self.count(uid, Some(Outcome::Failed));
        self.entry(uid).shared_failures = 0;
        let dossier = self.enter(uid, State::Failed);
        (dossier.cause, dossier.reason, dossier.grounds) = (rule, reason.clone(), Some(Grounds::Failed));
        let phase = dossier.phase.map_or(String::new(), |phase| format!(" the {phase} phase"));
        self.say(uid, Kind::Failed, format!("failed{phase}: {reason}"));
        self.weigh_failure(uid, call);
    }

    /// Returns whether this node has a twin.
    pub(super) fn keep_twins_back(&mut self, uid: &Uid) -> bool {
        // A node in service is left alone, and one that is kept back has its own next test.
        let is_stoppable = |state| {
            matches!(
                state,
                State::Testing | State::Passed | State::Failed | State::Rejected | State::Quarantined
            )
        };
        let Some(own) = self.twin_trouble(uid) else { return false };
        let is_leaving =
            |twin: &Dossier| twin.state == State::Passed && self.entries[&twin.target.uid].marks.is_busy;
        let twins = self.twins(uid).filter(|(_, twin)| is_stoppable(twin.state) && !is_leaving(twin));
        for twin in BTreeSet::from_iter(twins.map(|(_, twin)| twin.target.uid.clone())) {
            let trouble = self.twin_trouble(&twin).unwrap_or_else(|| own.clone());
            self.keep_back(&twin, trouble);
        }
        self.keep_back(uid, own);
        true
    }

    fn twin_trouble(&self, uid: &Uid) -> Option<Trouble> {
        let (gpu, twin) = self.twins(uid).next()?;
        let so = match self.entries[&twin.target.uid].node.is_ready {
            true => "so one of the two reports is wrong",
            false => "which is not Ready: delete that Node if its machine has gone",
        };
        let reason = format!("{} is on {} too, {so}", gpu.name(), twin.target.name);
        Some(Trouble::new("gate.duplicate", reason, Blame::Ours))
    }

    pub(super) fn keep_back(&mut self, uid: &Uid, trouble: Trouble) {
        let Trouble { cause, reason, verdict, blame } = trouble;
        let (now, reason, output) =
            (self.now, excerpt(&reason, LONGEST_REASON), self.exam(uid).and_then(Exam::tail));
        let dossier = self.edit(uid);
        dossier.attempts += 1;
        dossier.flags.may_skip_tests &= blame != Blame::Test;
        let (kept_for, attempts) = (now.since(*dossier.kept_since.get_or_insert(now)), dossier.attempts);
        let (is_news, flags) = (dossier.cause != cause, dossier.flags);
        let pause = back_off(self.policy.retry, attempts);
        if !self.policy.enforce {
            return self.would(uid, State::WouldKeepBack, &cause, reason, pause);
        }
        if is_news && verdict > Verdict::Inconclusive {
            self.write_down(uid, self.findings(uid, now.wall));
        }
        let is_mendable = matches!(verdict, Verdict::Reset | Verdict::Reboot)
            && self.policy.can_remedy
            && !flags.is_remedied;
        let left = self.policy.deadline.saturating_sub(kept_for);
        let is_overdue = left.is_zero();
        let has_failed = !is_mendable && (blame == Blame::Test || is_overdue && blame != Blame::Ours);

        let dossier = self.enter(uid, if is_mendable { State::Remedy } else { State::KeptBack });
        (dossier.cause, dossier.reason, dossier.grounds) = (cause, reason.clone(), None);
        (dossier.flags.is_overdue, dossier.condemned_at) =
            (is_overdue, dossier.condemned_at.filter(|_| flags.is_suspended));
        if is_news {
            self.say(uid, Kind::KeptBack, format!("kept back: {reason}")).output = output;
        }
        if is_overdue && !flags.is_overdue {
            self.say(
                uid,
                Kind::Overdue,
                format!("still kept back after {}: {reason}", show(self.policy.deadline)),
            );
        }
        // What happened to a node at work says nothing of our tests, and only the unlucky are called back.
        let is_hearsay =
            flags.has_served && HEARSAY.iter().any(|own| self.entries[uid].dossier.cause.starts_with(own));
        self.count(
            uid,
            (!flags.is_upheld && !is_hearsay).then_some(if has_failed {
                Outcome::Failed
            } else {
                Outcome::Unsure
            }),
        );
        if self.entries[uid].dossier.state == State::Remedy {
            self.entry(uid).remedy = verdict;
            return;
        }
        // The deadline is met with a fresh test, so that no node is replaced on old news.
        self.rest(uid, if is_overdue { pause } else { pause.min(left) });
        if has_failed {
            self.breaker
                .strays
                .push((uid.clone(), is_overdue && self.policy.replace && blame != Blame::Ours));
        }
    }

    fn would(&mut self, uid: &Uid, state: State, cause: &str, reason: String, pause: Duration) {
        let dossier = self.enter(uid, state);
        let is_news = std::mem::replace(&mut dossier.cause, cause.to_owned()) != cause;
        dossier.reason = reason.clone();
        if state != State::WouldKeepBack {
            (dossier.attempts, dossier.kept_since) = (0, None);
        }
        let (kind, would) = match state {
            State::WouldAdmit => (Kind::WouldAdmit, "admit it"),
            State::WouldKeepBack => (Kind::WouldKeepBack, "keep it back"),
            _ if self.policy.can_terminate => (Kind::WouldTerminate, "terminate it"),
            _ => (Kind::WouldTerminate, "reject it"),
        };
        if is_news {
            self.say(uid, kind, format!("would {would}: {reason}"));
        }
        self.rest(uid, pause);
    }
}
