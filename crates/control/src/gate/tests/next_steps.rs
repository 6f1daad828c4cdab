//! What a node's record tells a person to do.

use super::*;
use crate::RefusalCode;

fn next_step(change: impl FnOnce(&mut NodeRecord)) -> String {
    let mut record = Rig::new(policy(), "a").started().of("a").clone();
    record.state = NodeState::Testing;
    change(&mut record);
    record.next_step().unwrap()
}

#[test]
fn each_refusal_says_what_ends_it() {
    for (code, words) in [
        (RefusalCode::Tripped, "wattchdog gate reset"),
        (RefusalCode::StoodDown, "wattchdog arm"),
        (RefusalCode::BudgetSpent, "when the budget has room"),
        (RefusalCode::Floor, "other nodes are back"),
        (RefusalCode::NoProvider, "`wattchdog ledger claim` writes"),
        (RefusalCode::Lingers, "at the provider"),
        (RefusalCode::Stranded, "enforce = true"),
        (RefusalCode::Unsafe, "drain = true"),
        (RefusalCode::DrainStuck, "disruption budget"),
        (RefusalCode::GpuTainted, "kubectl drain a"),
        (RefusalCode::Neighbours, "those tests"),
    ] {
        let step = next_step(|record| record.refusal = Some(code.with_text("why")));
        assert!(step.contains(words), "{step}");
    }
    let while_draining = next_step(|record| {
        record.state = NodeState::Draining(None);
        record.refusal = Some(RefusalCode::Unsafe.with_text("why"));
    });
    assert_eq!(
        while_draining,
        "When its pods have gone, the gate tests it again."
    );
}

#[test]
fn a_first_test_asks_nothing_of_anyone() {
    let after_setback = "Fix the problem shown here. The gate keeps testing it.";
    assert_eq!(
        next_step(|_| {}),
        "The gate tests it, and admits it if it passes."
    );
    assert_eq!(next_step(|record| record.attempts = 1), after_setback);
    assert_eq!(
        next_step(|record| record.flags.has_failed_card = true),
        after_setback
    );
    assert!(next_step(|record| record.flags.is_agent_gone = true).contains("the agent's pod"));
    assert!(
        next_step(|record| record.state = NodeState::Failed).starts_with("If the test was broken")
    );
}
