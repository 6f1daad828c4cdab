//! What follows when a phase has been judged.

use std::collections::BTreeSet;
use std::time::Duration;

use wattchdog_health::ledger::{self, Batch};
use wattchdog_health::{Phase, Verdict};
use wattchdog_text::display::{count, excerpt};
use wattchdog_text::duration::show;

use super::batches::IN_USE;
use super::controls::{Failure, Stage};
use super::exam::{Blame, Exam, Result, Trouble};
use super::policy::back_off;
use super::routine::{CHECK_EVERY, Routine};
use super::{Dossier, Gate, Gpu, Grounds, Kind, Outcome, State, Ticket, Uid, Work};

const HEARSAY: [&str; 4] = ["xid.", "sxid.", "condition.", "gpu."];
const LONGEST_REASON: usize = 700;

fn faults<'a>(gpus: impl IntoIterator<Item = &'a Gpu>, verb: &str) -> String {
    let each = gpus
        .into_iter()
        .filter_map(|gpu| Some(format!("{}{verb} {}", gpu.name(), gpu.fault.as_ref()?)));
    excerpt(&Vec::from_iter(each).join("; "), LONGEST_REASON)
}

impl Gate {
    /// `call` is the one that it shared with its batch.
    pub(super) fn conclude(&mut self, uid: &Uid, call: Option<Ticket>) {
        let entry = self
            .entries
            .get_mut(uid)
            .expect("only a node under test is concluded");
        let Some(exam) = &mut entry.exam else { return };
        exam.compare_with_peers(self.peers.profile(uid));
        let (result, is_routine) = (exam.result(&self.policy), exam.is_routine);
        let counts_strikes =
            self.policy.ledger.strikes > 0 && !is_routine && !entry.dossier.flags.is_gone;
        match result {
            Result::Fault(trouble) if entry.dossier.flags.is_gone => {
                self.fail_after_leaving(uid, trouble, call)
            }
            _ if entry.dossier.flags.is_gone => _ = self.enter(uid, State::Waiting),
            Result::Pass if !exam.is_at_last_phase(&self.policy) => {
                (exam.step, entry.work) = (exam.step + 1, Work::Queued);
                self.offer_control(uid);
            }
            Result::Pass if is_routine => {
                self.offer_control(uid);
                self.end_routine_check(uid, result);
            }
            _ if is_routine => self.end_routine_check(uid, result),
            Result::Pass => {
                self.offer_control(uid);
                self.pass(uid);
            }
            Result::Returner => self.refuse(uid),
            Result::Fault(trouble) => self.fail(uid, trouble.cause, call),
            Result::Trouble(trouble) if trouble.verdict.is_strike() && counts_strikes => {
                (exam.needs_history, entry.work) = (true, Work::Queued);
            }
            Result::Trouble(trouble) => self.keep_back(uid, trouble),
        }
    }

    /// Commands go by name, so if another node has that name now, the output may be its own.
    fn fail_after_leaving(&mut self, uid: &Uid, trouble: Trouble, call: Option<Ticket>) {
        let name = &self.entries[uid].dossier.target.name;
        if self
            .entries
            .values()
            .any(|other| other.dossier.target.name == *name && !other.dossier.flags.is_gone)
        {
            self.enter(uid, State::Waiting);
        } else {
            self.fail(uid, trouble.cause, call);
        }
    }

    fn exam(&self, uid: &Uid) -> Option<&Exam> {
        self.entries[uid].exam.as_deref()
    }

    pub(super) fn findings(&self, uid: &Uid, time: jiff::Timestamp) -> Batch {
        self.exam(uid)
            .map(|exam| exam.record(&self.policy, time))
            .unwrap_or_default()
    }

    /// Where its cards are, for the ledger. An agent knows of a boot before the kubelet has told of it.
    pub(super) fn place(&self, uid: &Uid) -> ledger::Place {
        let node = &self.entries[uid].node;
        let mut place = node.place(self.policy.profile(node).price_per_hour);
        if let Some(news) = self.news_of(uid) {
            place.boot = news.boot.replace('-', "");
        }
        place
    }

    /// Everything but condemnations, which need the authority.
    pub(super) fn write_down(&mut self, uid: &Uid, mut findings: Batch) {
        findings
            .events
            .retain(|event| event.kind != ledger::Kind::Condemn);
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
        let looked_up = self
            .exam(uid)
            .and_then(|exam| exam.ledger.as_ref())
            .map_or(self.now.wall, |own| own.1);
        let cards = count(self.entries[uid].dossier.gpus.len() as u64, "known GPU");
        let reason = format!(
            "it passed {}, with {cards}{}",
            self.phases_run(uid),
            self.unread_by(uid)
        );
        if !self.policy.enforce {
            return self.would(uid, State::WouldAdmit, "passed", reason, CHECK_EVERY);
        }
        if self.entries[uid].dossier.flags.owes_second_pass {
            self.enter(uid, State::Waiting).flags.owes_second_pass = false;
            let message =
                "testing it again: it has passed the test that it failed, and must do so twice";
            self.say(uid, Kind::Retest, message.into());
            return;
        }
        self.write_down(uid, self.findings(uid, looked_up));
        self.controls.forget(uid);
        self.entry(uid).routine = Routine::after_pass(self.now.uptime);
        self.count(uid, Some(Outcome::Passed));
        self.entry(uid).shared_failures = 0;
        let dossier = self.enter(uid, State::Passed);
        (dossier.cause, dossier.reason, dossier.grounds) = (String::new(), reason, None);
        dossier.findings.clear();
        dossier.flags.has_failed_card = false;
    }

    fn refuse(&mut self, uid: &Uid) {
        let gpus = self.exam(uid).map(Exam::gpus).unwrap_or_default();
        let reason = faults(&gpus, " is condemned");
        self.identify(uid, gpus);
        let now = self.now;
        self.edit(uid)
            .note_problem(now, "ledger.condemned", &reason, Verdict::Condemn);
        if !self.policy.enforce {
            return self.would(
                uid,
                State::WouldTerminate,
                "ledger.condemned",
                reason,
                CHECK_EVERY,
            );
        }
        self.write_down(uid, self.findings(uid, self.now.wall));
        self.count(uid, None);
        self.controls.forget(uid);
        self.entry(uid).shared_failures = 0;
        let dossier = self.enter(uid, State::Rejected);
        (dossier.cause, dossier.reason) = ("ledger.condemned".into(), reason.clone());
        dossier.grounds = Some(Grounds::Returner);
        dossier.flags.has_failed_card = false;
        self.say(
            uid,
            Kind::Returner,
            format!("refused before any test: {reason}"),
        );
    }

    fn fail(&mut self, uid: &Uid, rule: String, call: Option<Ticket>) {
        let (findings, mut gpus) = (
            self.findings(uid, self.now.wall),
            self.entries[uid].dossier.gpus.clone(),
        );
        for gpu in &mut gpus {
            // A later phase may have added a UUID to a serial.
            let is_its = |event: &&ledger::Event| {
                event.kind == ledger::Kind::Condemn
                    && (event.key() == gpu.key()
                        || gpu.uuid.is_none() && event.serial == gpu.serial)
            };
            let event = findings.events.iter().find(is_its).cloned();
            gpu.uuid = gpu
                .uuid
                .take()
                .or(event.as_ref().and_then(|event| event.uuid.clone()));
            gpu.fault = event.map(|event| event.reason);
        }
        if gpus.iter().all(|gpu| gpu.fault.is_none()) {
            let reason = format!(
                "a card failed ({rule}), and the output does not say which of its cards that is"
            );
            self.edit(uid).flags.has_failed_card = self.policy.enforce;
            return self.keep_back(uid, Trouble::new("gate.unnamed", reason, Blame::Test));
        }
        self.fail_cards(uid, &rule, gpus, findings, call);
    }

    /// Some of `gpus` have a fault.
    pub(super) fn fail_cards(
        &mut self,
        uid: &Uid,
        rule: &str,
        gpus: Vec<Gpu>,
        findings: Batch,
        call: Option<Ticket>,
    ) {
        let (now, reason) = (self.now, faults(&gpus, ":"));
        self.identify(uid, gpus);
        self.edit(uid)
            .note_problem(now, rule, &reason, Verdict::Condemn);
        if !self.policy.enforce {
            return self.would(uid, State::WouldTerminate, rule, reason, CHECK_EVERY);
        }
        self.entry(uid).ruled_after = findings
            .events
            .iter()
            .map(|event| event.time)
            .max()
            .unwrap_or_default();
        self.write_down(uid, findings);
        let counts = self.counts_toward_breaker(uid);
        self.count(uid, counts.then_some(Outcome::Failed));
        self.entry(uid).shared_failures = 0;
        let dossier = self.enter(uid, State::Failed);
        (dossier.cause, dossier.reason, dossier.grounds) =
            (rule.into(), reason.clone(), Some(Grounds::Failed));
        dossier.flags.has_failed_card = true;
        if dossier.phase.is_some_and(|phase| !phase.is_cheap()) {
            dossier.flags.may_skip_tests = false;
            dossier.flags.failed_in_service = false;
        }
        // What an operator upheld was an earlier failure.
        dossier.flags.is_upheld = false;
        let phase = dossier
            .phase
            .map_or(String::new(), |phase| format!(" the {phase} phase"));
        self.say(uid, Kind::Failed, format!("failed{phase}: {reason}"));
        self.ask_for_control(uid, Failure::Card);
        self.weigh_failure(uid, call);
    }

    /// Returns whether this node has a twin.
    pub(super) fn keep_twins_back(&mut self, uid: &Uid) -> bool {
        // A node in service is left alone, and one that is kept back has its own next test.
        let is_stoppable = |state| {
            matches!(
                state,
                State::Testing
                    | State::Passed
                    | State::Failed
                    | State::Rejected
                    | State::Quarantined
            )
        };
        let Some(own) = self.twin_trouble(uid) else {
            return false;
        };
        let is_leaving = |twin: &Dossier| {
            twin.state == State::Passed && self.entries[&twin.target.uid].marks.is_busy
        };
        let twins = self
            .twins(uid)
            .filter(|(_, twin)| is_stoppable(twin.state) && !is_leaving(twin));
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
        if self.entries[uid].dossier.flags.is_gone {
            self.enter(uid, State::Waiting);
            return;
        } else if self.entries[uid].is_in_routine_check() {
            return self.end_routine_check(uid, Result::Trouble(trouble));
        }
        // A wrong profile gives such findings too, and its mending calls for no load test.
        let may_be_profile = trouble.verdict == Verdict::Config || trouble.is_short_of_profile;
        let Trouble {
            cause,
            mut reason,
            verdict,
            blame,
            ..
        } = trouble;
        let missing = Vec::from_iter(self.missing_cards(uid).into_iter().map(Gpu::name));
        if verdict == Verdict::Lost && !missing.is_empty() {
            reason += &format!("; missing: {}", missing.join(", "));
        }
        let (now, reason, output) = (
            self.now,
            excerpt(&reason, LONGEST_REASON),
            self.exam(uid).and_then(Exam::tail),
        );
        let findings = self.exam(uid).map(Exam::finding_ids).unwrap_or_default();
        let blamed = self.exam(uid).map(Exam::blamed).unwrap_or_default();
        let dossier = self.edit(uid);
        dossier.note_problem(now, &cause, &reason, verdict);
        if !findings.is_empty() {
            dossier.findings = findings;
        }
        // The time for which it could not be tested is not held against it.
        if dossier.flags.is_blameless && blame != Blame::Ours {
            dossier.kept_since = None;
        }
        dossier.flags.is_blameless = blame == Blame::Ours;
        dossier.attempts += 1;
        dossier.flags.may_skip_tests &= blame != Blame::Test
            || may_be_profile
                && dossier.flags.failed_in_service
                && dossier.phase.is_some_and(Phase::is_cheap);
        let (kept_for, attempts) = (
            now.since(*dossier.kept_since.get_or_insert(now)),
            dossier.attempts,
        );
        let (is_news, flags) = (dossier.cause != cause, dossier.flags);
        let pause = back_off(self.policy.retry, attempts);
        if !self.policy.enforce {
            return self.would(uid, State::WouldKeepBack, &cause, reason, pause);
        }
        // Strikes are counted by boots, so the same fault is news again in each.
        let boot = self.place(uid).boot;
        if verdict > Verdict::Inconclusive && (is_news || boot != self.entries[uid].recorded_boot) {
            self.write_down(uid, self.sightings(uid));
            self.entry(uid).recorded_boot = boot;
        }
        let is_mendable = matches!(verdict, Verdict::Reset | Verdict::Reboot)
            && self.policy.can_remedy
            && !flags.is_remedied;
        let left = self.policy.deadline.saturating_sub(kept_for);
        let is_overdue = left.is_zero();
        let has_failed =
            !is_mendable && (blame == Blame::Test || is_overdue && blame != Blame::Ours);

        let dossier = self.enter(
            uid,
            if is_mendable {
                State::Remedy
            } else {
                State::KeptBack
            },
        );
        (dossier.cause, dossier.reason, dossier.grounds) = (cause.clone(), reason.clone(), None);
        (dossier.flags.is_overdue, dossier.condemned_at) = (
            is_overdue,
            dossier.condemned_at.filter(|_| flags.is_suspended),
        );
        if is_news {
            self.say(uid, Kind::KeptBack, format!("kept back: {reason}"))
                .output = output;
        }
        if is_overdue && !flags.is_overdue {
            self.say(
                uid,
                Kind::Overdue,
                format!(
                    "still kept back after {}: {reason}",
                    show(self.policy.deadline)
                ),
            );
        }
        // What happened to a node at work says nothing of our tests, and only the unlucky are called back.
        let is_hearsay = flags.has_served && HEARSAY.iter().any(|own| cause.starts_with(own));
        // A node that is only busy says nothing either, so no failure need wait for it.
        let counts =
            !flags.is_upheld && !is_hearsay && cause != IN_USE && self.counts_toward_breaker(uid);
        self.count(
            uid,
            counts.then_some(if has_failed {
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
        // A cause that is new may be one lost answer from a node that has just been mended.
        let is_to_go = is_overdue && self.policy.replace && blame != Blame::Ours && !is_news;
        if has_failed {
            self.breaker.strays.push((uid.clone(), is_to_go));
        }
        if is_to_go {
            self.prepare_replacement(uid, cause, &blamed);
        } else if blame == Blame::Ours {
            self.controls.forget(uid);
        }
    }

    fn prepare_replacement(&mut self, uid: &Uid, cause: String, blamed: &[Gpu]) {
        let dossier = self.edit(uid);
        if !dossier.flags.is_suspended {
            for gpu in &mut dossier.gpus {
                gpu.fault = blamed
                    .iter()
                    .find(|card| card.is(gpu))
                    .and_then(|card| card.fault.clone());
            }
        }
        let was_waiting = self.controls.stage(uid) == Some(Stage::NoControl);
        self.ask_for_control(uid, Failure::Overdue(cause));
        match self.control_stage(uid) {
            Stage::Confirmed => {}
            Stage::Retest(_) => self.rest(uid, Duration::ZERO),
            Stage::NoControl => {
                let refusal = format!("not terminated: {}", self.waiting_for_control(uid));
                if was_waiting {
                    self.edit(uid).refusal = Some(refusal);
                } else {
                    self.show_refusal(uid, "no_control", refusal);
                }
            }
        }
    }

    fn would(&mut self, uid: &Uid, state: State, cause: &str, reason: String, pause: Duration) {
        let dossier = self.enter(uid, state);
        let is_news = std::mem::replace(&mut dossier.cause, cause.to_owned()) != cause;
        dossier.reason = reason.clone();
        if state != State::WouldKeepBack {
            (dossier.attempts, dossier.kept_since) = (0, None);
        }
        if state == State::WouldAdmit {
            dossier.clear_problem();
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
