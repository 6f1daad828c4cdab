//! What idle cards draw, in words.

use super::{Findings, words};

/// Empty if no idle card runs hot.
pub fn hot(findings: &Findings<'_>) -> Vec<String> {
    let idle = &findings.audit.idle;
    if idle.hot.is_empty() {
        return Vec::new();
    }
    let names = words::names(&findings.ids(idle.hot.iter().copied()));
    let mut lines = vec![
        format!(
            "With no work to do, {} stayed hot: {names}.",
            findings.some(idle.hot.len())
        ),
        format!(
            "That costs {} over the lowest floor of a like card: {} a day.",
            idle.excess,
            idle.excess.a_day()
        ),
    ];
    lines.extend(findings.money(idle.excess));
    lines.push(
        "An idle CUDA context does that. So does a ping that is too fast, or in step with the readings."
            .into(),
    );
    if idle.assumes_like_cards {
        lines.push(
            "The log names no model, so the cards of one host were taken to be alike.".into(),
        );
    }
    lines
}

/// Empty if no card is known to be idle.
pub fn all(findings: &Findings<'_>) -> Vec<String> {
    let idle = &findings.audit.idle;
    if idle.devices.is_empty() {
        return Vec::new();
    }
    let who = findings.some(idle.devices.len());
    let mut lines = vec![format!(
        "By utilisation, {who} did no work, and drew {}: {} a day.",
        idle.power,
        idle.power.a_day()
    )];
    lines.extend(findings.money(idle.power));
    lines
}
