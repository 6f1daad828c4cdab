//! The repair ladder: a reset, then a reboot, and then the card or the machine is given up.
//!
//! The gate and Slurm both climb it. A step "did not help" if it was confirmed, and the same card failed again
//! within the probation. The ledger remembers such steps by card, so a new instance id hides nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ledger::{Event, Kind, Place};
use crate::signs::Sign;
use crate::{Finding, GpuUuid, Property, RuleId, Verdict};

pub const DEFAULT_PROBATION: Duration = Duration::from_hours(7 * 24);
/// Remedies an hour.
pub const DEFAULT_BUDGET: u32 = 10;
/// Of one repair, with those that could not be started. Faults that move from card to card end here.
const MOST_STEPS: u32 = 6;
/// How often a step is begun that may never have run.
const MOST_TRIES: u32 = 3;

/// From the mildest.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RemedyKind {
    Reset,
    Reboot,
}

/// A fault that a remedy may mend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// `reset`, `reboot` or `lost`.
    pub verdict: Verdict,
    pub reason: String,
    /// Those at fault. None for a fault of the whole machine.
    pub gpus: Vec<GpuUuid>,
    /// A reading of the cards shows it, so a later reading can show that a reset has happened.
    pub has_flag: bool,
    /// The fingerprints of its errors in the kernel's log that a reset deals with.
    pub logged: Vec<String>,
    /// The ports that have failed in this repair. After a reboot, a dead one would pass for a spare.
    #[serde(default)]
    pub ports: BTreeSet<String>,
}

/// The latest remedy of a repair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub kind: RemedyKind,
    pub fault: Fault,
    pub began: Timestamp,
    /// The machine's boot id when it began. Empty if that is not known.
    pub boot: String,
    pub progress: Progress,
    /// How often this step has been begun, and how often any has.
    pub tries: u32,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// It was granted, and nobody has seen its end.
    Begun,
    NotStarted,
    /// It has ended, and nothing shows that the cards were reset or that the machine has booted.
    Unconfirmed,
    Confirmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    Remedy(RemedyKind),
    /// A confirmed reboot has not helped.
    GiveUp,
    /// The remedies do not take effect. That says nothing against the hardware.
    Stuck,
}

impl Fault {
    /// `findings` are all of the check that found it.
    pub fn new(verdict: Verdict, reason: String, gpus: Vec<GpuUuid>, findings: &[Finding]) -> Self {
        let is_flag = |finding: &Finding| {
            let is_reading = !finding.is_logged
                && !finding.rule.is(Property::Sign)
                && !matches!(finding.rule, RuleId::Condition(_));
            finding.verdict == Verdict::Reset && is_reading
        };
        let is_cleared_by_reset = |finding: &&Finding| {
            finding.is_logged && (Verdict::Inconclusive..=Verdict::Reset).contains(&finding.verdict)
        };
        Self {
            verdict,
            reason,
            gpus,
            has_flag: findings.iter().any(is_flag),
            logged: findings
                .iter()
                .filter(is_cleared_by_reset)
                .map(Finding::fingerprint)
                .collect(),
            ports: BTreeSet::new(),
        }
    }

    /// Adds the ports that `signs` name, and those of the repair's `last` step.
    pub fn with_ports(mut self, signs: &[Sign], last: Option<&Step>) -> Self {
        self.ports
            .extend(signs.iter().filter_map(|sign| sign.port.clone()));
        self.ports
            .extend(last.into_iter().flat_map(|step| step.fault.ports.clone()));
        self
    }

    /// The card to give up. A fault that several have may be of what joins them, such as an NVLink bridge.
    pub fn only_gpu(&self) -> Option<&GpuUuid> {
        self.gpus.first().filter(|_| self.gpus.len() == 1)
    }

    fn first_remedy(&self) -> RemedyKind {
        match self.verdict {
            Verdict::Reset => RemedyKind::Reset,
            _ => RemedyKind::Reboot,
        }
    }

    /// The mildest remedy that the ledger has not seen fail. `None` if a reboot has.
    ///
    /// `history` has the events of all the machine's cards. With several at fault, the one with the best history decides.
    fn untried(&self, history: &[Event], since: Timestamp) -> Option<RemedyKind> {
        if self.gpus.is_empty() {
            let is_for_machine = |event: &Event| event.verdict == Some(Verdict::Ok);
            return after(hardest_remedy(history.iter(), since, is_for_machine));
        }
        let hardest = |gpu: &GpuUuid| {
            let events = history
                .iter()
                .filter(|event| event.uuid.as_ref() == Some(gpu));
            hardest_remedy(events, since, |event| event.verdict > Some(Verdict::Ok))
        };
        after(self.gpus.iter().map(hardest).min().flatten())
    }

    fn is_like(&self, earlier: &Self) -> bool {
        self.gpus.is_empty() == earlier.gpus.is_empty()
            && self.gpus.iter().all(|gpu| earlier.gpus.contains(gpu))
    }
}

/// The remedy to take when this one has not helped.
fn after(remedy: Option<RemedyKind>) -> Option<RemedyKind> {
    match remedy {
        None => Some(RemedyKind::Reset),
        Some(RemedyKind::Reset) => Some(RemedyKind::Reboot),
        Some(RemedyKind::Reboot) => None,
    }
}

/// A pardon wipes the slate. A lone reboot that only stood in for a reset counts as one, or a fleet whose resets
/// cannot work would give its cards up a step sooner.
fn hardest_remedy<'a>(
    events: impl Iterator<Item = &'a Event> + Clone,
    since: Timestamp,
    counts: impl Fn(&Event) -> bool,
) -> Option<RemedyKind> {
    let pardons = events.clone().filter(|event| event.kind == Kind::Pardon);
    let since = pardons.map(|event| event.time).fold(since, Timestamp::max);
    let remedies =
        events.filter(|event| event.time > since && event.remedy.is_some() && counts(event));
    match Vec::from_iter(remedies)[..] {
        [only] if only.node_verdict.or(only.verdict) == Some(Verdict::Reset) => {
            Some(RemedyKind::Reset)
        }
        ref all => all.iter().filter_map(|event| event.remedy).max(),
    }
}

/// What to do about `fault`. `last` is the latest step of the present repair, and `since` is when a probation would
/// have begun that ends now.
pub fn next(fault: &Fault, last: Option<&Step>, history: &[Event], since: Timestamp) -> Next {
    let Some(untried) = fault.untried(history, since) else {
        return Next::GiveUp;
    };
    let mildest = untried.max(fault.first_remedy());
    let Some(last) = last else {
        return Next::Remedy(mildest);
    };
    let (remedy, otherwise) = match last.progress {
        Progress::Confirmed if fault.is_like(&last.fault) => (after(Some(last.kind)), Next::GiveUp),
        Progress::Confirmed => (Some(mildest), Next::Stuck),
        Progress::Begun | Progress::NotStarted if last.tries < MOST_TRIES => {
            (Some(last.kind), Next::Stuck)
        }
        Progress::Begun | Progress::NotStarted | Progress::Unconfirmed => {
            (after(Some(last.kind)), Next::Stuck)
        }
    };
    match remedy {
        Some(_) if last.number >= MOST_STEPS => Next::Stuck,
        Some(remedy) => Next::Remedy(remedy.max(mildest)),
        None => otherwise,
    }
}

impl Step {
    pub fn begin(
        kind: RemedyKind,
        fault: Fault,
        boot: String,
        last: Option<&Self>,
        now: Timestamp,
    ) -> Self {
        let is_retry = |last: &&Self| last.kind == kind && last.progress != Progress::Confirmed;
        Self {
            kind,
            fault,
            began: now,
            boot,
            progress: Progress::Begun,
            tries: last.filter(is_retry).map_or(1, |last| last.tries + 1),
            number: last.map_or(1, |last| last.number + 1),
        }
    }

    /// A new boot confirms a reset too, and makes it a reboot.
    pub fn is_confirmed_by(&self, boot: &str) -> bool {
        self.progress != Progress::Confirmed
            && !self.boot.is_empty()
            && !boot.is_empty()
            && self.boot != boot
    }

    /// What the ledger learns once the step is confirmed. `all` are the machine's cards.
    pub fn events(&self, all: &[GpuUuid], place: &Place, by: &str, now: Timestamp) -> Vec<Event> {
        let is_for_machine = self.fault.gpus.is_empty();
        let event = |gpu: &GpuUuid| Event {
            time: now,
            uuid: Some(gpu.clone()),
            place: Some(place.clone()),
            verdict: Some(if is_for_machine {
                Verdict::Ok
            } else {
                self.fault.verdict
            }),
            node_verdict: is_for_machine.then_some(self.fault.verdict),
            remedy: Some(self.kind),
            reason: self.fault.reason.clone(),
            by: by.into(),
            ..Event::default()
        };
        let gpus = if is_for_machine {
            all
        } else {
            &self.fault.gpus
        };
        gpus.iter().map(event).collect()
    }
}
