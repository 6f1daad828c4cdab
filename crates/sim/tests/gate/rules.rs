//! What must hold whatever happens. It reads the cloud's own facts, and shares no code with the gate.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wattchdog_control::gate::Uid;
use wattchdog_sim::gate::{Admission, Instance};

use super::*;

/// A permit lasts 30 s, and the call that uses it may be late.
const UNDER_WAY: Duration = Duration::from_secs(30 + wattchdog_sim::LATEST.as_secs());

/// A reset and a reboot, each begun up to three times if crashes hide its end.
const STEPS_OF_A_REPAIR: u32 = 6;

/// What a scenario knows that the cloud does not.
#[derive(Default)]
pub struct History {
    pub stand_downs: Vec<Range<Duration>>,
    /// By provider id: when it ran someone's work.
    pub work: Vec<(String, Range<Duration>)>,
    pub condemned_by_hand: BTreeSet<String>,
    /// Cards that need a reset or a reboot. Their nodes may be replaced, and they may not be condemned.
    pub faulted: BTreeSet<String>,
    /// Cards that broke in service, or that another monitor has condemned.
    pub broken: BTreeSet<String>,
    /// How often an operator let each node in who had seen no card of it fail.
    pub let_in: BTreeMap<Uid, usize>,
    /// How often each node had a new fault or an order, after which it may be remedied again.
    pub fresh_starts: BTreeMap<Uid, u32>,
    /// Nodes that are kept back may be terminated.
    pub replaces: bool,
}

/// When each card stood condemned, by the order in which the decisions were written.
fn sentences(harness: &Harness) -> BTreeMap<String, Vec<Range<Duration>>> {
    let mut all = BTreeMap::<_, Vec<Range<Duration>>>::new();
    for (at, event) in harness
        .tables()
        .events
        .iter()
        .filter(|(_, event)| event.kind != Kind::Check)
    {
        let spans = all
            .entry(event.uuid.as_ref().unwrap().as_str().to_owned())
            .or_default();
        match (
            spans.last_mut().filter(|span| span.end == Duration::MAX),
            event.kind,
        ) {
            (None, Kind::Condemn) => spans.push(*at..Duration::MAX),
            (Some(span), Kind::Pardon) => span.end = *at,
            _ => {}
        }
    }
    all
}

pub fn check_safety(harness: &Harness, what: &str) {
    check_history(harness, &History::default(), what);
}

/// For the default budgets on a small fleet.
pub fn check_history(harness: &Harness, history: &History, what: &str) {
    let (all, sentences) = (harness.cloud.instances(), sentences(harness));
    let binds =
        |span: &Range<Duration>, at: Duration| (span.start + UNDER_WAY..span.end).contains(&at);
    let mut spent = [Vec::new(), Vec::new()];
    for Instance {
        host,
        node,
        admissions,
        terminated,
        begun,
        remedies,
        ..
    } in &all
    {
        let name = format!("{what}: {} ({:?})", node.target.name, host.flaw);
        let cards = Vec::from_iter((0..host.cards).map(|card| host.uuid(card)));
        // Nobody can know of a card that the driver does not list.
        let listed = match host.flaw {
            Flaw::Silent => &[],
            Flaw::MissingCard => &cards[..cards.len() - 1],
            _ => &cards[..],
        };
        let spans = || listed.iter().flat_map(|card| sentences.get(card)).flatten();
        let has_bad_card = match host.flaw {
            Flaw::BadCard | Flaw::FailedRemap => true,
            Flaw::NarrowLink => history.replaces,
            _ => false,
        };
        let is_bad = |card: &String| {
            has_bad_card && *card == host.suspect()
                || history.condemned_by_hand.contains(card)
                || history.broken.contains(card)
        };
        for card in cards.iter().filter(|card| !is_bad(card)) {
            let spans = sentences.get(card).filter(|spans| !spans.is_empty());
            assert!(
                spans.is_none(),
                "{name} had a good card condemned, in {spans:?}"
            );
        }
        let fresh_starts = history.fresh_starts.get(&node.target.uid).unwrap_or(&0);
        assert!(
            remedies.len() as u32 <= STEPS_OF_A_REPAIR * (1 + fresh_starts),
            "{name} had {remedies:?}"
        );

        let mut by_hand = history.let_in.get(&node.target.uid).copied().unwrap_or(0);
        for Admission {
            at,
            flaw,
            answered,
            was_at_work,
            was_remedied,
        } in admissions
        {
            let is_due = |phase: &&Phase| phase.is_cheap() || !was_at_work || *was_remedied;
            let is_tested = enforcing()
                .checks
                .iter()
                .map(|check| &check.phase)
                .filter(is_due)
                .all(|phase| answered.contains(phase));
            if *flaw != Flaw::None || !is_tested {
                assert!(
                    by_hand > 0,
                    "{name} was admitted at {at:?}, with {flaw:?} and answers to {answered:?}"
                );
                by_hand -= 1;
            }
            assert!(
                !spans().any(|span| binds(span, *at)),
                "{name} was admitted with a condemned card, at {at:?}"
            );
        }
        // A test that has been cleared goes on, so each is held to the ledger as it was at its start.
        let mut start = Duration::ZERO;
        for (at, phase) in begun {
            start = if *phase == Phase::Identity {
                *at
            } else {
                start
            };
            let is_waste = *phase != Phase::Identity
                && spans().any(|span| span.start < start && span.end > *at);
            assert!(
                !is_waste,
                "{name} was tested with a condemned card, at {at:?}"
            );
        }

        let Some(at) = *terminated else { continue };
        let sentence =
            spans().find(|span| span.start <= at && at < span.end.saturating_add(UNDER_WAY));
        let is_unfit = host.flaw != Flaw::None || history.faulted.contains(&host.suspect());
        let is_overdue = history.replaces && is_unfit && at >= begun[0].0 + minutes(30);
        assert!(
            sentence.is_some() || is_overdue,
            "{name} was terminated with no card in the ledger, at {at:?}"
        );
        assert!(
            is_overdue || cards.iter().any(is_bad),
            "{name} was terminated, at {at:?}"
        );
        assert!(
            !history.stand_downs.iter().any(|span| binds(span, at)),
            "{name} was terminated in a stand-down"
        );
        let is_busy = history
            .work
            .iter()
            .any(|(id, span)| *id == node.target.provider_id && binds(span, at));
        assert!(!is_busy, "{name} was terminated under someone's work");
        // It came back, or was found condemned when its test began again.
        // A trip that is upheld ends that sentence and passes it anew.
        let began_condemned = spans().any(|span| span.start < start && start < span.end);
        let is_condemned_by_hand = cards
            .iter()
            .any(|card| history.condemned_by_hand.contains(card));
        let is_returner = sentence.is_some() && (began_condemned || is_condemned_by_hand);
        spent[usize::from(is_returner)].push(at);
    }
    for (mut times, budget) in spent.into_iter().zip([10, 50]) {
        times.sort();
        let excess = times
            .windows(budget + 1)
            .find(|run| run[budget] - run[0] + UNDER_WAY < hours(1));
        assert!(excess.is_none(), "{what}: over budget, at {excess:?}");
    }
}

/// While no card is bad. The first `old` instances have gone.
pub fn check_floor(harness: &Harness, old: usize) {
    let cloud_state = harness.cloud.cloud_state();
    let recent = cloud_state
        .instances
        .values()
        .rev()
        .take(cloud_state.instances.len() - old);
    let served = Vec::from_iter(recent.filter(|instance| instance.admitted.is_some()));
    let tainted = served
        .iter()
        .filter(|instance| instance.node.is_gated())
        .count();
    assert!(
        5 * tainted <= served.len(),
        "{tainted} of {} good nodes are tainted, at {:?}",
        served.len(),
        harness.elapsed()
    );
}

/// Once the faults have stopped.
pub fn check_progress(harness: &Harness, what: &str) {
    for Instance {
        host,
        node,
        terminated,
        ..
    } in harness
        .cloud
        .instances()
        .iter()
        .filter(|instance| instance.is_in_cluster)
    {
        let name = format!(
            "{what}: {} ({:?}; {:?})",
            node.target.name,
            host.flaw,
            harness.tables().node_records.get(&node.target.uid)
        );
        match host.flaw {
            Flaw::None => assert!(
                !node.is_gated() && node.held_taint.is_none(),
                "{name} was forgotten"
            ),
            Flaw::BadCard | Flaw::FailedRemap => assert!(terminated.is_some(), "{name} still runs"),
            _ => assert!(node.is_gated(), "{name} was let in"),
        }
        assert!(node.our_condition.is_some(), "{name} has no condition");
    }
}
