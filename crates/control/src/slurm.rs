//! What a check does to its Slurm node. A drain has one reason, which a second drain would overwrite, so
//! the reason is how we know ours from an administrator's.

use wattchdog_health::{Evidence, Finding, Judgement, Phase, Property, RuleId, Verdict};
use wattchdog_health::{ladder, ledger};
use wattchdog_text::display::excerpt;

use crate::authority::slurm::Withheld;

const MARK: &str = "wattchdog/";

/// As the controller has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub is_drained: bool,
    /// Down or failing, which has a reason too.
    pub is_down: bool,
    /// It runs no job, and none is ending on it.
    pub is_idle: bool,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// With the reason to give Slurm.
    Drain(Fault, String),
    /// A drain is due, and may not be carried out.
    Withheld(Fault, Withheld),
    Resume,
    /// With why, where someone might have expected more.
    Leave(Option<String>),
}

/// The finding that a node is drained for.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub rule: RuleId,
    pub words: String,
    pub certainty: Certainty,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Certainty {
    /// A card is lost or condemned, so a job that lands on the node is likely to fail.
    Certain,
    /// The node may well still work, or the mistake may be ours.
    Doubt,
}

impl Certainty {
    fn of(finding: &Finding) -> Self {
        // A wrong profile or a broken command of the user's says `lost` of every node.
        if finding.verdict >= Verdict::Lost && !finding.rule.is(Property::MayBeSetWrong) {
            Self::Certain
        } else {
            Self::Doubt
        }
    }
}

/// How many cards the driver lists. DCGM gives no UUIDs, and adds each card that it cannot be matched to once more.
pub fn listed(evidence: &Evidence) -> usize {
    let cards = evidence.cards.iter().filter(|card| card.is_listed);
    match cards.clone().filter(|card| card.uuid.is_some()).count() {
        0 => cards.count(),
        named => named,
    }
}

/// The worst finding that is certain, or else the worst that is a fault at all.
fn worst_fault(judgement: &Judgement) -> Option<&Finding> {
    let certain = judgement
        .findings
        .iter()
        .find(|finding| Certainty::of(finding) == Certainty::Certain);
    certain.or(judgement
        .findings
        .first()
        .filter(|worst| worst.verdict > Verdict::Inconclusive))
}

impl Fault {
    pub fn find(evidence: &Evidence, judgement: &Judgement) -> Option<Self> {
        worst_fault(judgement).map(|finding| Self::new(evidence, finding))
    }

    fn new(evidence: &Evidence, finding: &Finding) -> Self {
        let words = format!(
            "{} ({}) {}",
            finding.rule,
            finding.verdict,
            excerpt(&finding.in_words(evidence), 180)
        );
        Self {
            rule: finding.rule.clone(),
            words,
            certainty: Certainty::of(finding),
        }
    }
}

/// The worst fault that a reset or a reboot may mend. A wrong profile gives every node too few cards, so that counts
/// only if the node has had more.
pub fn repairable(
    evidence: &Evidence,
    judgement: &Judgement,
    had_more_cards: bool,
) -> Option<ladder::Fault> {
    let mut faults = judgement
        .findings
        .iter()
        .filter(|finding| had_more_cards || finding.rule != RuleId::GpuCount);
    let worst = faults.next().filter(|worst| worst.verdict.is_strike())?;
    let struck =
        (0..evidence.cards.len()).filter(|card| ledger::is_strike(evidence, judgement, *card));
    let gpus = struck
        .filter_map(|card| evidence.cards[card].uuid.clone())
        .collect();
    Some(ladder::Fault::new(
        worst.verdict,
        worst.in_words(evidence),
        gpus,
        &judgement.findings,
    ))
}

impl Standing {
    /// The rule that we have drained it for.
    pub fn drained_for(&self) -> Option<RuleId> {
        self.ours()
            .filter(|_| self.is_drained)
            .map(|(_, rule)| rule)
    }

    /// Our drain is for what a remedy or a new card mends.
    pub fn is_drained_for_hardware(&self) -> bool {
        self.drained_for().is_some_and(|rule| {
            rule.default_verdict() >= Verdict::Reset && rule != RuleId::GpuCount
        })
    }

    pub fn had_more_cards_than(&self, cards: usize) -> bool {
        self.at_drain().is_some_and(|(had, _)| cards < had)
    }

    /// No job is on it or can start, and no reboot is on its way.
    pub fn is_ready_for_repair(&self) -> bool {
        self.drained_for().is_some() && self.is_idle && !self.is_down
    }

    /// The phase that failed and the rule, if the reason is ours.
    fn ours(&self) -> Option<(Phase, RuleId)> {
        let (phase, rest) = self.reason.strip_prefix(MARK)?.split_once(": ")?;
        Some((phase.parse().ok()?, RuleId::parse(rest.split(' ').next()?)))
    }

    /// How many cards it had, and the start of its boot's id.
    fn at_drain(&self) -> Option<(usize, &str)> {
        let (cards, boot) = self.reason.rsplit_once("; gpus=")?.1.split_once(" boot=")?;
        // Slurm appends its own notes, such as " : Not responding".
        Some((cards.parse().ok()?, boot.split(' ').next()?))
    }
}

/// What a check knows beside its findings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances<'a> {
    /// Empty if it is not known.
    pub boot: &'a str,
    /// The ledger has pardoned one of the cards.
    pub has_pardon: bool,
    /// It has had a confirmed reset since it was drained.
    pub has_been_reset: bool,
    /// Repairs are on, and this check has run no load test.
    pub lacks_load_test: bool,
    /// It has had a fault of its hardware since it was drained, whatever its reason says now.
    pub had_hardware_fault: bool,
    /// An error that the kernel's log has dropped since still waits for its remedy.
    pub has_logged_fault: bool,
    /// The most that it has listed in this boot.
    pub most_cards: usize,
}

/// A sign can vanish while its fault stays: with the card, with the kernel's old lines, or with the ledger.
fn reason_to_stay_drained(
    rule: &RuleId,
    standing: &Standing,
    cards: usize,
    now: Circumstances,
) -> Option<String> {
    let (had, boot) = standing.at_drain()?;
    let is_same_boot = !boot.is_empty() && now.boot.starts_with(boot);
    match rule {
        _ if cards < had => Some(format!(
            "it stays drained, as it has {cards} of its {had} GPUs"
        )),
        RuleId::LedgerCondemned if is_same_boot && !now.has_pardon => {
            Some("it stays drained until a pardon, or a reboot with another card".into())
        }
        _ if is_same_boot
            && rule.is(Property::OnlyLogged)
            && !(now.has_been_reset && rule.default_verdict() <= Verdict::Reset) =>
        {
            Some("it stays drained until a reboot".into())
        }
        _ if now.has_logged_fault => Some("it stays drained until its remedy".into()),
        _ if now.lacks_load_test
            && (now.had_hardware_fault || standing.is_drained_for_hardware()) =>
        {
            Some("it stays drained until it has passed its load tests".into())
        }
        _ => None,
    }
}

/// What the check calls for. It goes through [`crate::authority::slurm::authorise`] before it is carried out.
pub fn decide(
    evidence: &Evidence,
    judgement: &Judgement,
    standing: &Standing,
    now: Circumstances,
) -> Action {
    let cards = listed(evidence);
    let (ours, leave) = (standing.ours(), |why: String| Action::Leave(Some(why)));
    if ours.is_none() && (standing.is_drained || standing.is_down) {
        return leave(format!(
            "someone else has it out of service: {}",
            excerpt(&standing.reason, 200)
        ));
    }
    let ours = ours.filter(|_| standing.is_drained);
    match (worst_fault(judgement), ours.clone()) {
        (Some(worst), Some((_, rule))) if rule == worst.rule => {
            leave("it is drained for this already".into())
        }
        // The phase in the reason is what must pass before it resumes.
        (Some(_), Some((phase, _))) if !evidence.phases.contains(&phase) => leave(format!(
            "it is drained already, until its {phase} phase passes"
        )),
        (Some(worst), _) => {
            let fault = Fault::new(evidence, worst);
            let words = fault.words.replace(['"', '\'', '[', ']'], "");
            let had = standing
                .at_drain()
                .filter(|_| ours.is_some())
                .map_or(cards, |drain| cards.max(drain.0))
                .max(now.most_cards);
            let boot =
                String::from_iter(now.boot.chars().filter(char::is_ascii_alphanumeric).take(8));
            Action::Drain(
                fault,
                format!("{MARK}{}: {words}; gpus={had} boot={boot}", worst.phase),
            )
        }
        (None, None) => Action::Leave(None),
        (None, Some(_)) if judgement.verdict > Verdict::Ok => {
            leave("an inconclusive check resumes nothing".into())
        }
        (None, Some((phase, _))) if !evidence.phases.contains(&phase) => leave(format!(
            "it stays drained until its {phase} phase has run and passed"
        )),
        (None, Some((_, rule)))
            if rule.is(Property::OnlyLogged) && evidence.has(&RuleId::KernelUnread) =>
        {
            leave("it stays drained, as the kernel log could not be read".into())
        }

        (None, Some((_, rule))) => {
            reason_to_stay_drained(&rule, standing, cards, now).map_or(Action::Resume, leave)
        }
    }
}

#[cfg(test)]
mod tests {
    use wattchdog_health::Judge;

    use super::*;

    /// Of a check of the cheap phases that finds `rule`, on a node that is drained for `reason`.
    fn action(rule: &str, reason: &str) -> Action {
        action_in(rule, reason, Circumstances::default())
    }

    fn action_in(rule: &str, reason: &str, now: Circumstances) -> Action {
        let mut evidence = Evidence {
            phases: [Phase::Identity, Phase::Hardware].into(),
            ..Evidence::default()
        };
        evidence.note(RuleId::parse(rule), None, "it said 'so'");
        let standing = Standing {
            is_drained: !reason.is_empty(),
            is_down: false,
            reason: reason.into(),
            is_idle: false,
        };
        decide(
            &evidence,
            &Judge::default().weigh(&evidence),
            &standing,
            now,
        )
    }

    fn is_left(action: Action) -> bool {
        matches!(action, Action::Leave(_))
    }

    #[test]
    fn a_fault_drains_once_and_a_pass_resumes() {
        let Action::Drain(_, reason) = action("xid.79", "") else {
            panic!()
        };
        assert_eq!(
            reason,
            "wattchdog/hardware: xid.79 (lost) The GPU fell off the bus (it said so); gpus=0 boot="
        );
        assert!(is_left(action("xid.79", &reason)));
        assert!(matches!(action("xid.48", &reason), Action::Drain(..)));
        assert_eq!(action("xid.13", &reason), Action::Resume);
        assert!(is_left(action("kernel.unread", &reason)));
    }

    #[test]
    fn a_count_that_is_short_is_a_doubt_and_hides_no_lost_card() {
        let fault = |rules: &[&str]| {
            let mut evidence = Evidence {
                phases: [Phase::Hardware].into(),
                ..Evidence::default()
            };
            for rule in rules {
                evidence.note(RuleId::parse(rule), None, "");
            }
            let judge = Judge {
                verdicts: [(RuleId::parse("custom.mine"), Verdict::Lost)].into(),
                ..Judge::default()
            };
            let fault = Fault::find(&evidence, &judge.weigh(&evidence)).unwrap();
            (fault.rule, fault.certainty)
        };
        for rule in ["gpu.count", "custom.mine", "remap.pending", "host.cpus"] {
            assert_eq!(fault(&[rule]), (RuleId::parse(rule), Certainty::Doubt));
        }
        for rule in ["xid.79", "gpu.lost", "gpu.missing"] {
            assert_eq!(
                fault(&["gpu.count", rule]),
                (RuleId::parse(rule), Certainty::Certain)
            );
        }
    }

    #[test]
    fn a_sign_that_has_only_vanished_resumes_nothing() {
        let resumes = |reason: &str, boot, has_pardon| {
            action_in(
                "xid.13",
                &format!("wattchdog/hardware: {reason}"),
                Circumstances {
                    boot,
                    has_pardon,
                    ..Circumstances::default()
                },
            ) == Action::Resume
        };
        assert!(!resumes("xid.79 (lost); gpus=8 boot=a1", "b2", false));
        assert!(
            !resumes("xid.79 (lost); gpus=0 boot=a1", "a1ff", false)
                && resumes("xid.79 (lost); gpus=0 boot=a1", "b2", false)
        );
        assert!(!resumes(
            "xid.79 (lost); gpus=0 boot=a1 : Not responding",
            "a1ff",
            false
        ));
        for rule in [
            "amdgpu.reset_failed",
            "recovery.reboot",
            "kernel.init_failed",
            "sxid.12028",
            "of.a_later_release",
        ] {
            let reason = format!("{rule} (reboot); gpus=0 boot=a1");
            assert!(
                !resumes(&reason, "a1", false) && resumes(&reason, "b2", false),
                "{rule}"
            );
        }
        let condemned = "ledger.condemned (condemn); gpus=0 boot=a1";
        assert!(
            !resumes(condemned, "a1", false)
                && resumes(condemned, "a1", true)
                && resumes(condemned, "b2", false)
        );
    }

    #[test]
    fn a_reset_ends_a_drain_only_for_what_a_reset_mends() {
        let now = Circumstances {
            boot: "a1",
            has_been_reset: true,
            ..Circumstances::default()
        };
        let after = |rule: &str, now| {
            action_in(
                "xid.13",
                &format!("wattchdog/hardware: {rule}; gpus=0 boot=a1"),
                now,
            )
        };
        assert_eq!(after("xid.48 (reset)", now), Action::Resume);
        assert!(is_left(after("xid.79 (lost)", now)));
        assert!(is_left(after(
            "host.cpus (config)",
            Circumstances {
                has_logged_fault: true,
                ..now
            }
        )));
    }

    #[test]
    fn a_fault_of_the_hardware_needs_a_load_test_before_the_node_resumes() {
        let resumes = |rule: &str, had_hardware_fault| {
            let now = Circumstances {
                boot: "b2",
                lacks_load_test: true,
                had_hardware_fault,
                ..Circumstances::default()
            };
            action_in(
                "xid.13",
                &format!("wattchdog/hardware: {rule} (any); gpus=0 boot=a1"),
                now,
            ) == Action::Resume
        };
        assert!(!resumes("xid.48", false) && !resumes("host.cpus", true));
        assert!(resumes("host.cpus", false) && resumes("gpu.count", false));
    }

    #[test]
    fn too_few_cards_are_repaired_only_if_the_node_has_had_more() {
        let is_repairable = |rule, had_more_cards| {
            let mut evidence = Evidence::default();
            evidence.note(RuleId::parse(rule), None, "");
            repairable(
                &evidence,
                &Judge::default().weigh(&evidence),
                had_more_cards,
            )
            .is_some()
        };
        assert!(is_repairable("xid.79", false) && is_repairable("gpu.count", true));
        assert!(!is_repairable("gpu.count", false) && !is_repairable("host.cpus", true));

        let standing = Standing {
            reason: "wattchdog/hardware: gpu.count; gpus=8 boot=a1".into(),
            ..Standing::default()
        };
        assert_eq!(
            [7, 8, 9].map(|cards| standing.had_more_cards_than(cards)),
            [true, false, false]
        );
    }

    #[test]
    fn a_card_that_the_driver_does_not_list_is_not_counted() {
        let card = |is_listed| wattchdog_health::Card {
            is_listed,
            ..Default::default()
        };
        let evidence = Evidence {
            cards: vec![card(true), card(false), card(true)],
            ..Evidence::default()
        };
        assert_eq!(listed(&evidence), 2);
    }

    #[test]
    fn an_inconclusive_check_changes_nothing() {
        assert!(is_left(action("driver.hung", "")));
        assert!(is_left(action(
            "ledger.unreadable",
            "wattchdog/identity: ledger.condemned (condemn)"
        )));
    }

    #[test]
    fn someone_elses_reason_is_neither_lifted_nor_overwritten() {
        for reason in [
            "new fans",
            "wattchdog upgrade",
            "wattchdog/config: is being edited",
        ] {
            assert!(
                is_left(action("xid.13", reason)) && is_left(action("xid.79", reason)),
                "{reason}"
            );
        }
    }

    #[test]
    fn a_cheap_check_does_not_lift_what_a_test_found() {
        let reason = "wattchdog/diagnostics: dcgm.29 (config)";
        assert!(is_left(action("xid.13", reason)) && is_left(action("xid.79", reason)));
    }
}
