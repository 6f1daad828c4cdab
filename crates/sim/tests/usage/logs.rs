//! Makes small logs, each of one situation that is easy to get wrong.

use std::fmt::Write;

use wattchdog_energy::usage::{Kind, State, Usage};

use crate::answer;

pub const START: i64 = 1_772_409_600;
pub const WORK: &str = "500,90";
pub const REST: &str = "120,0";

/// A reading of each card every 2 minutes. `row` is given the card and the hour, and gives the other cells.
pub fn log(
    columns: &str,
    cards: usize,
    hours: usize,
    row: impl Fn(usize, f64) -> Option<String>,
) -> String {
    let mut text = format!("timestamp,gpu,watts,utilisation{columns}\n");
    for step in 0..30 * hours {
        for card in 0..cards {
            if let Some(cells) = row(card, step as f64 / 30.0) {
                writeln!(text, "{},{card},{cells}", START + 120 * step as i64).unwrap();
            }
        }
    }
    text
}

/// The running total of one engine, from the tokens of each step.
pub fn tokens(labels: [&str; 2], hours: usize, made: impl Fn(f64) -> u64) -> String {
    let mut text = format!("timestamp,{},output_tokens\n", labels[0]);
    let mut total = 0;
    for step in 0..30 * hours {
        writeln!(text, "{},{},{total}", START + 120 * step as i64, labels[1]).unwrap();
        total += made(step as f64 / 30.0);
    }
    text
}

pub fn usage(power: &str) -> Usage {
    answer(power, "", &[], None).0
}

pub fn hours(usage: &Usage) -> [f64; 4] {
    State::ALL.map(|state| (usage.tally[state].gpu_hours() * 100.0).round() / 100.0)
}

pub fn kinds(usage: &Usage) -> Vec<Kind> {
    usage.savings.iter().map(|saving| saving.kind).collect()
}
