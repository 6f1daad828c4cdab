//! `usage` on generated telemetry whose truth is known.

mod change;
mod groups;
mod logs;
mod properties;
mod savings;
mod states;
mod weeks;

use wattchdog_energy::cost::Tariff;
use wattchdog_energy::money::Price;
use wattchdog_energy::read::{self, Content, Options, tokens};
use wattchdog_energy::trace::{TokenLog, Trace};
use wattchdog_energy::usage::{self, Change, FleetBuilder, Group, Question, Scaler, Usage, Value};

fn question(by: &[&str]) -> Question {
    let price = |amount| {
        Some(Price {
            amount,
            currency: None,
        })
    };
    let tariff = Tariff {
        per_hour: price(2.5),
        per_kwh: price(0.12),
        pue: 1.0,
        grams_per_kwh: None,
    };
    Question {
        by: by.iter().map(|label| (*label).into()).collect(),
        tariff,
        scaler: Scaler::default(),
        absent_after: None,
    }
}

/// Of CSV files. The tokens may be empty, and `change_at` is in Unix seconds.
fn answer(
    power: &str,
    tokens: &str,
    by: &[&str],
    change_at: Option<i64>,
) -> (Usage, Option<Change>) {
    answer_to(&question(by), power, tokens, change_at)
}

fn answer_to(
    question: &Question,
    power: &str,
    tokens: &str,
    change_at: Option<i64>,
) -> (Usage, Option<Change>) {
    let log = |text: &str, options| match read::read(text.as_bytes(), options).unwrap() {
        Content::Log(log) => log,
        Content::Totals(_) => panic!("these are no totals"),
    };
    let options = question.reading(Options::default());
    let trace = Trace::assemble(vec![("a".into(), log(power, &options))], &options).unwrap();
    let mut builder = FleetBuilder::new(
        usage::span_of(&trace),
        usage::pace_of(&trace),
        change_at.map(|at| at * 1_000_000),
    );
    builder.add_power(trace);
    let options = Options {
        tokens: Some(tokens::Tokens::default()),
        ..options.clone()
    };
    if !tokens.is_empty() {
        builder.add_tokens(TokenLog::assemble(log(tokens, &options), &options).unwrap());
    }
    question.answer(&builder.finish().unwrap())
}

fn named(name: &str) -> Value {
    Value::Named(name.into())
}

#[track_caller]
fn group<'a>(usage: &'a Usage, values: &[Value]) -> &'a Group {
    let names = Vec::from_iter(usage.groups.iter().map(|group| &group.values));
    usage
        .groups
        .iter()
        .find(|group| group.values == values)
        .unwrap_or_else(|| panic!("no {values:?} in {names:?}"))
}

#[track_caller]
fn assert_near(found: f64, expected: f64, share: f64) {
    assert!(
        (found - expected).abs() <= share * expected.abs() + 1e-6,
        "{found} is not {expected}"
    );
}
