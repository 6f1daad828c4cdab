//! What can be said of input that is no trace, and what it lacks.

use wattchdog_energy::read::{Scope, Totals};
use wattchdog_energy::trace::Trace;
use wattchdog_energy::units::{Joules, Watts};
use wattchdog_text::display::count;

use super::{Report, Setting, json, words};
use crate::document::{Block, Table};

const HOW_TO_LOG: &str = "--prometheus URL reads what your monitoring has kept. Without any, log a few hours with \
    `nvidia-smi --query-gpu=timestamp,index,power.draw,utilization.gpu --format=csv -l 5`.";

fn report(answer: Vec<String>, table: Table, json: json::Audit, setting: &Setting) -> Report {
    let mut document = setting.document();
    let missing = answer[1..].to_vec();
    document.push(Block::Answer(answer));
    json.notes.iter().for_each(|note| document.caveat(note));
    if table.rows.len() > 1 {
        document.push(Block::Table(table));
    }
    document.line(HOW_TO_LOG);
    let notes = [missing, json.notes.clone()].concat();
    Report {
        json: json::Audit {
            formats: setting.formats.clone(),
            notes,
            ..json
        },
        document,
    }
}

pub fn poll(trace: &Trace, setting: &Setting) -> Report {
    let draws = Vec::from_iter(trace.devices.iter().filter_map(|device| {
        Some((
            device.id.clone(),
            Watts(device.power.iter().next()?.1.to_string().parse().ok()?),
        ))
    }));
    let total: Watts = draws.iter().map(|draw| draw.1).sum();
    let answer = vec![
        format!(
            "This file has one reading of each device, and an audit needs readings over time: {total} on {}.",
            count(draws.len() as u64, words::noun(trace.scope))
        ),
        "It has no duration, so there is no floor, energy or period to give. Those need readings over time."
            .into(),
    ];
    let mut table = Table::new(&["Device", "Power"], 1);
    table.rows.extend(
        draws
            .iter()
            .map(|(id, power)| vec![id.clone(), power.to_string()]),
    );
    let device = |(id, power): (String, Watts)| json::Device {
        id,
        instant_w: Some(power.0),
        ..Default::default()
    };
    let json = json::Audit {
        kind: "poll",
        instant_w: Some(total.0),
        devices: draws.into_iter().map(device).collect(),
        measures: trace.scope.name(),
        read_from: trace.read_from.clone(),
        readings: Some(trace.readings.into()),
        notes: trace.notes.clone(),
        ..Default::default()
    };
    report(answer, table, json, setting)
}

pub fn totals(
    Totals {
        devices,
        duration,
        runs,
        notes,
        ..
    }: &Totals,
    setting: &Setting,
) -> Report {
    let energy: Joules = devices.iter().map(|device| device.1).sum();
    let answer = vec![
        format!(
            "These are the totals of {}, and no trace: {energy} of GPU energy in {duration}, or {} on average.",
            count(*runs as u64, "run"),
            energy.per(*duration)
        ),
        "They show no floor and no period. Those need readings over time.".into(),
    ];
    let mut table = Table::new(&["Device", "Mean", "Energy"], 1);
    let row = |(id, energy): &(String, Joules)| {
        vec![
            id.clone(),
            energy.per(*duration).to_string(),
            energy.to_string(),
        ]
    };
    table.rows.extend(devices.iter().map(row));
    let device = |(id, energy): &(String, Joules)| json::Device {
        id: id.clone(),
        mean_w: Some(energy.per(*duration).0),
        energy_wh: Some(energy.wh()),
        ..Default::default()
    };
    let json = json::Audit {
        kind: "totals",
        duration_s: duration.0,
        mean_w: Some(energy.per(*duration).0),
        energy_wh: Some(energy.wh()),
        devices: devices.iter().map(device).collect(),
        measures: Scope::Card.name(),
        notes: notes.clone(),
        ..Default::default()
    };
    report(answer, table, json, setting)
}
