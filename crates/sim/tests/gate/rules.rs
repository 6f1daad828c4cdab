//! What must hold whatever happens. It reads the cloud's own facts, and shares no code with the gate.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wattchdog_sim::gate::Instance;

use super::*;

/// A permit lasts 30 s, and the call that uses it may be late.
const UNDER_WAY: Duration = Duration::from_secs(30 + wattchdog_sim::LATEST.as_secs());

/// What a scenario knows that the cloud does not.
#[derive(Default)]
pub struct History {
    pub stand_downs: Vec<Range<Duration>>,
    /// By provider id: when it ran someone's work.
    pub work: Vec<(String, Range<Duration>)>,
    pub condemned_by_hand: BTreeSet<String>,
    /// Times in which good nodes met a broken test one by one, which no breaker can tell from bad luck at first.
    pub trickles: Vec<Range<Duration>>,
    /// Nodes that are kept back may be terminated.
    pub replaces: bool,
}

/// When each card stood condemned, by the order in which the rulings were written.
fn sentences(yard: &Yard) -> BTreeMap<String, Vec<Range<Duration>>> {
    let mut all = BTreeMap::<_, Vec<Range<Duration>>>::new();
    for (at, event) in yard.tables().events.iter().filter(|(_, event)| event.kind != Kind::Check) {
        let spans = all.entry(event.uuid.as_ref().unwrap().as_str().to_owned()).or_default();
        match (spans.last_mut().filter(|span| span.end == Duration::MAX), event.kind) {
            (None, Kind::Condemn) => spans.push(*at..Duration::MAX),
            (Some(span), Kind::Pardon) => span.end = *at,
            _ => {}
        }
    }
    all
}

pub fn check_safety(yard: &Yard, what: &str) {
    check_history(yard, &History::default(), what);
}

/// For the default budgets on a small fleet. Returns how many good nodes the trickles cost.
pub fn check_history(yard: &Yard, history: &History, what: &str) -> usize {
    let (all, sentences) = (yard.cloud.instances(), sentences(yard));
    let binds = |span: &Range<Duration>, at: Duration| (span.start + UNDER_WAY..span.end).contains(&at);
    let trickle_of = |at: Duration| history.trickles.iter().position(|span| span.contains(&at));
    let (mut victims, mut spent) = (vec![0; history.trickles.len()], [Vec::new(), Vec::new()]);
    for Instance { host, node, admissions, terminated, begun, remedies, .. } in &all {
        let name = format!("{what}: {} ({:?})", node.target.name, host.flaw);
        let cards = Vec::from_iter((0..host.cards).map(|card| host.uuid(card)));
        let spans = || cards.iter().flat_map(|card| sentences.get(card)).flatten();
        let is_bad = |card: &String| {
            host.flaw == Flaw::BadCard && *card == host.suspect() || history.condemned_by_hand.contains(card)
        };
        for span in cards.iter().filter(|card| !is_bad(card)).flat_map(|card| sentences.get(card)).flatten() {
            let is_undone =
                trickle_of(span.start).is_some() && trickle_of(span.start) == trickle_of(span.end);
            assert!(is_undone, "{name} had a good card condemned, in {span:?}");
        }
        assert!(*remedies <= 1, "{name} had {remedies} remedies");

        for (at, flaw, answered) in admissions {
            assert_eq!(*flaw, Flaw::None, "{name} was admitted");
            let is_tested = enforcing().phases.iter().all(|phase| answered.contains(phase));
            assert!(is_tested, "{name} was admitted untested, at {at:?}");
            assert!(
                !spans().any(|span| binds(span, *at)),
                "{name} was admitted with a condemned card, at {at:?}"
            );
        }
        // A test that has been cleared goes on, so each is held to the ledger as it was at its start.
        let mut start = Duration::ZERO;
        for (at, phase) in begun {
            start = if *phase == Phase::Identity { *at } else { start };
            let is_waste =
                *phase != Phase::Identity && spans().any(|span| span.start < start && span.end > *at);
            assert!(!is_waste, "{name} was tested with a condemned card, at {at:?}");
        }

        let Some(at) = *terminated else { continue };
        let sentence = spans().find(|span| span.start <= at && at < span.end.saturating_add(UNDER_WAY));
        let is_overdue = history.replaces && host.flaw != Flaw::None && at >= begun[0].0 + minutes(30);
        assert!(
            sentence.is_some() || is_overdue,
            "{name} was terminated with no card in the ledger, at {at:?}"
        );
        if host.flaw == Flaw::None && !cards.iter().any(is_bad) {
            victims[trickle_of(at).unwrap_or_else(|| panic!("{name} was terminated, at {at:?}"))] += 1;
        }
        assert!(
            !history.stand_downs.iter().any(|span| binds(span, at)),
            "{name} was terminated in a stand-down"
        );
        let is_busy = history.work.iter().any(|(id, span)| *id == node.target.provider_id && binds(span, at));
        assert!(!is_busy, "{name} was terminated under someone's work");
        // It came back, or was found condemned when its test began again.
        let is_returner = sentence.is_some_and(|span| {
            span.start < start || cards.iter().any(|card| history.condemned_by_hand.contains(card))
        });
        spent[usize::from(is_returner)].push(at);
    }
    for (mut times, budget) in spent.into_iter().zip([10, 50]) {
        times.sort();
        let excess = times.windows(budget + 1).find(|run| run[budget] - run[0] + UNDER_WAY < hours(1));
        assert!(excess.is_none(), "{what}: over budget, at {excess:?}");
    }
    assert!(victims.iter().all(|count| *count <= 10), "{what}: broken tests cost {victims:?} good nodes");
    victims.iter().sum()
}

/// Once the faults have stopped.
pub fn check_progress(yard: &Yard, what: &str) {
    for Instance { host, node, terminated, .. } in
        yard.cloud.instances().iter().filter(|own| own.is_in_cluster)
    {
        let name = format!(
            "{what}: {} ({:?}; {:?})",
            node.target.name,
            host.flaw,
            yard.tables().dossiers.get(&node.target.uid)
        );
        match host.flaw {
            Flaw::None => assert!(!node.is_gated() && node.held_taint.is_none(), "{name} was forgotten"),
            Flaw::BadCard => assert!(terminated.is_some(), "{name} still runs"),
            _ => assert!(node.is_gated(), "{name} was let in"),
        }
        assert!(node.notice.is_some(), "{name} has no condition");
    }
}
