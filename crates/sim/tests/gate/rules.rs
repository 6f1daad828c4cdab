//! What must hold whatever happens. It reads the cloud's own facts, and shares no code with the gate.

use wattchdog_sim::gate::Instance;

use super::*;

/// For a sound test, no operator, and the default budgets on a small fleet.
pub fn check_safety(yard: &Yard, what: &str) {
    let (all, events) = (yard.cloud.instances(), yard.tables().events.clone());
    for Instance { host, node, admitted, terminated, answered, begun, remedies, .. } in &all {
        let name = format!("{what}: {}", node.target.name);
        let is_its = |event: &&wattchdog_health::ledger::Event| {
            event.kind == Kind::Condemn && (0..host.cards).any(|card| event.key() == Some(host.uuid(card)))
        };
        let rulings = Vec::from_iter(events.iter().filter(is_its));
        let since = rulings.first().map(|event| seconds(event.time.as_second() as u64 - 1_767_225_600));
        let is_just = |event: &&wattchdog_health::ledger::Event| {
            host.flaw == Flaw::BadCard && event.key() == Some(host.suspect())
        };
        assert!(rulings.iter().all(is_just), "{name} had a good card condemned");
        assert!(*remedies <= 1, "{name} had {remedies} remedies");
        if admitted.is_some() {
            assert_eq!(host.flaw, Flaw::None, "{name} was admitted");
            assert!(
                enforcing().phases.iter().all(|phase| answered.contains(phase)),
                "{name} was admitted untested"
            );
        }
        if let Some(at) = terminated {
            assert!(
                since.is_some_and(|since| since <= *at),
                "{name} was terminated with no card in the ledger"
            );
        }
        let is_retest = |(at, phase): &(Duration, Phase)| {
            *phase != Phase::Identity && since.is_some_and(|since| *at > since + seconds(1))
        };
        assert!(!begun.iter().any(is_retest), "{name} was tested with a condemned card");
    }
    let mut firsts = Vec::from_iter(
        all.iter()
            .filter(|own| own.begun.len() > 1 && own.answered.contains(&Phase::Diagnostics))
            .filter_map(|own| own.terminated),
    );
    firsts.sort();
    assert!(firsts.windows(11).all(|run| run[10] - run[0] >= hours(1)), "{what}: over budget");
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
