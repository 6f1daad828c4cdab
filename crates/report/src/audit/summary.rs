//! The trace as a whole: what was read, the control group, and each device.

use wattchdog_energy::units::{Joules, Watts, percent};

use super::{Findings, charts, words};
use crate::document::{Block, Document, Table};

/// A longer table is left to the page and the JSON.
const TERMINAL_ROWS: usize = 8;

pub fn tell(document: &mut Document, findings: &Findings<'_>) {
    document.heading("The whole trace");
    if findings.setting.for_page {
        document.push(Block::PageOnly(
            charts::timelines(findings)
                .into_iter()
                .map(Block::Chart)
                .collect(),
        ));
    }
    document.push(Block::Facts(facts(findings)));
    findings
        .notes()
        .into_iter()
        .for_each(|note| document.caveat(note));
    match findings.trace.devices.len() {
        1 => {}
        ..=TERMINAL_ROWS => document.push(devices(findings)),
        _ if findings.setting.for_page => document.push(Block::PageOnly(vec![devices(findings)])),
        _ => {}
    }
}

fn facts(findings: &Findings<'_>) -> Vec<(&'static str, String)> {
    let Findings {
        trace,
        audit,
        setting,
        ..
    } = findings;
    let mut power = format!(
        "{} on average and {} at the floor",
        audit.mean(),
        audit.floor()
    );
    if !(audit.sources.is_empty() && audit.work.is_empty()) {
        power += &format!("; {} above the floor is unexplained", audit.unexplained());
    }
    let measured: Joules = audit
        .levels
        .iter()
        .map(|level| level.measured_energy())
        .sum();
    let mut energy = format!("{} in {}", audit.energy(), audit.duration());
    if trace.has_wall_clock() {
        energy += &format!(", from {}", findings.moment(audit.span.start));
    }
    if let Some(counted) = trace.counter_energy {
        energy += &format!("; the energy counters say {counted}");
    }
    let mut coverage = format!(
        "{} of the time, with readings {} apart",
        percent(audit.coverage()),
        audit.interval
    );
    if audit.energy() > measured * 1.0005 {
        coverage += &format!(
            "; gaps are priced at the mean, and are {} of the energy",
            audit.energy() - measured
        );
    }
    let mut facts = vec![("Power", power), ("Energy", energy), ("Coverage", coverage)];
    if !audit.sources.is_empty() {
        facts.push(("Control", control(findings)));
    }
    facts.push(("Readings", words::readings(trace.readings)));
    let (columns, formats) = (words::names(&trace.read_from), setting.formats.join(", "));
    facts.push((
        "Read",
        format!("{columns} ({formats}): {}", trace.scope.meaning()),
    ));
    facts
}

fn control(findings: &Findings<'_>) -> String {
    let audit = findings.audit;
    if audit.flat.is_empty() {
        return format!("none: no {} stayed flat", words::noun(findings.trace.scope));
    }
    let power: Watts = audit.flat.iter().map(|at| audit.levels[*at].mean).sum();
    let names = words::names(&findings.ids(audit.flat.iter().copied()));
    format!(
        "{} stayed flat, at {power} in all: {names}",
        findings.some(audit.flat.len())
    )
}

fn devices(Findings { trace, audit, .. }: &Findings<'_>) -> Block {
    let mut table = Table::new(
        &["Device", "Floor", "Mean", "Excess", "Energy", "Coverage"],
        1,
    );
    table.rows.extend(
        trace
            .devices
            .iter()
            .zip(&audit.levels)
            .map(|(device, level)| {
                vec![
                    device.id.clone(),
                    level.floor.to_string(),
                    level.mean.to_string(),
                    (level.mean - level.floor).to_string(),
                    level.energy().to_string(),
                    percent(level.measured.0 / audit.duration().0),
                ]
            }),
    );
    Block::Table(table)
}
