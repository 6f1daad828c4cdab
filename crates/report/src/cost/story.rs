//! The cost in words, with the whole cost of a million tokens first.

use wattchdog_energy::cost::{Bill, Comparison, PerToken, Reasons, Tariff};
use wattchdog_energy::units::{Watts, percent};
use wattchdog_text::display::figure;

use super::figures::{self, covers, joules};
use super::{Estimate, Fleet, charts, groups};
use crate::document::{Block, Document, Table};

pub fn tell(estimate: &Estimate) -> Document {
    let title = estimate
        .origin
        .as_ref()
        .map_or("The cost of a token".into(), |origin| {
            format!("The cost of a token, from {origin}")
        });
    let (mut document, fleet) = (
        Document {
            title,
            blocks: Vec::new(),
        },
        estimate.fleet(),
    );
    if let Some(comparison) = fleet.and_then(|fleet| fleet.comparison.as_ref()) {
        compare(&mut document, comparison, &estimate.tariff);
        document.heading("Both periods together");
        answer(estimate)
            .into_iter()
            .for_each(|line| document.line(line));
    } else {
        document.push(Block::Answer(answer(estimate)));
    }
    let bills = [("yours".to_owned(), estimate.bill)];
    document.push(Block::PageOnly(
        charts::curve(&estimate.curve, &bills, &estimate.tariff)
            .into_iter()
            .collect(),
    ));
    at_other_loads(&mut document, estimate);
    if let Some(Fleet {
        split: Some((by, split)),
        measured,
        ..
    }) = fleet
    {
        groups::tell(&mut document, by, split, measured, estimate);
    }
    document.heading("What this rests on");
    estimate.evidence(&mut document);
    estimate
        .caveats()
        .into_iter()
        .for_each(|caveat| document.caveat(caveat));
    document
}

fn answer(Estimate { bill, tariff, .. }: &Estimate) -> Vec<String> {
    let (point, money) = (bill.point, |amount: f64| {
        format!("{}{}", tariff.show(amount), covers(tariff))
    });
    let mut lines = Vec::new();
    if let Some((per_token, load)) = bill.per_token.as_ref().map(|figures| figures.with_load()) {
        lines.extend(
            per_token
                .money
                .map(|amount| format!("At {load}, a million tokens cost {}.", money(amount))),
        );
        if let Some((rent, electricity)) = per_token.rent.zip(per_token.electricity) {
            lines.push(format!(
                "That is {} of rent or amortisation, and {} of electricity.",
                tariff.show(rent),
                tariff.show(electricity)
            ));
        }
        let start = if lines.is_empty() {
            format!("At {load}, a")
        } else {
            "A".into()
        };
        let draw = per_token.joules.zip(point.power);
        lines.extend(draw.map(|(energy, power)| {
            format!(
                "{start} token takes {}, at a draw of {power}.",
                joules(energy)
            )
        }));
        lines.extend(
            per_token
                .grams
                .map(|grams| format!("A million emit {} g of CO2.", figure(grams, 3))),
        );
    } else {
        let is_idle = point.load.rate == Some(0.0)
            || point
                .load
                .utilisation
                .is_some_and(|share| share.get() == 0.0);
        let start = if is_idle {
            "With no tokens".into()
        } else {
            format!("At {}", point.load)
        };
        lines.extend(
            point
                .power
                .map(|power| format!("{start}, the draw is {power}: {} a day.", power.a_day())),
        );
        let start = if lines.is_empty() {
            format!("{start}, it")
        } else {
            "It".into()
        };
        lines.extend(bill.total.map(|hourly| {
            format!(
                "{start} costs {} an hour, or {} a day.",
                tariff.show(hourly),
                money(hourly * 24.0)
            )
        }));
        if is_idle {
            lines.push("None of that bought a token, so there is no cost per token.".into());
            return lines;
        }
    }
    lines.extend(naive(bill, tariff));
    lines.extend(point.idle_share().map(|share| {
        format!(
            "{} of the energy is the idle floor's, and buys no token.",
            percent(share)
        )
    }));
    lines
}

fn naive(bill: &Bill, tariff: &Tariff) -> Option<String> {
    let per_token = bill
        .per_token
        .as_ref()
        .map_or(PerToken::default(), |figures| *figures.with_load().0);
    let parts = [
        per_token
            .naive_money
            .map(|amount| format!("{} a million", tariff.show(amount))),
        per_token
            .naive_joules
            .map(|energy| format!("{} a token", joules(energy))),
        bill.point.naive_power.map(|power| power.to_string()),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    let times = |name: &str, both: Option<(f64, f64)>| {
        let (truth, naive) =
            both.filter(|(truth, naive)| *truth > 1.005 * naive && *naive > 0.0)?;
        Some(format!("{name} is {} times that", figure(truth / naive, 2)))
    };
    let draws = bill
        .point
        .power
        .zip(bill.point.naive_power)
        .map(|(a, b)| (a.0, b.0));
    let ratios = [
        times(
            "cost",
            per_token
                .money
                .zip(per_token.naive_money)
                .filter(|_| bill.rent.is_some()),
        ),
        times("draw", draws),
    ];
    let ratios = Vec::from_iter(ratios.into_iter().flatten());
    let (last, others) = parts.split_last().filter(|_| !ratios.is_empty())?;
    let list = if others.is_empty() {
        last.clone()
    } else {
        format!("{} and {last}", others.join(", "))
    };
    Some(format!(
        "The naive model, without a floor, says {list}. The true {}.",
        ratios.join(", and the true ")
    ))
}

/// A column is left out where no row has a figure for it.
fn table_of(bills: &[(&str, &Bill)], tariff: &Tariff) -> Table {
    let rows = Vec::from_iter(bills.iter().map(|(name, bill)| {
        let (per_token, load) =
            bill.per_token
                .as_ref()
                .map_or((PerToken::default(), bill.point.load), |figures| {
                    let (per_token, load) = figures.with_load();
                    (*per_token, load)
                });
        let (watts, money) = (
            |power: Watts| power.to_string(),
            |amount: f64| tariff.show(amount),
        );
        let (head, load) = figures::load(load);
        vec![
            ("", Some(name.to_string())),
            (head, Some(load)),
            ("Power", bill.point.power.map(watts)),
            ("Naive", bill.point.naive_power.map(watts)),
            ("A token", per_token.joules.map(joules)),
            (
                if tariff.per_hour.is_some() {
                    "A million"
                } else {
                    "Electricity, a million"
                },
                per_token.money.map(money),
            ),
            ("Floor's share", bill.point.idle_share().map(percent)),
        ]
    }));
    Table::of_known(rows, 1)
}

fn at_other_loads(
    document: &mut Document,
    Estimate {
        curve,
        bill,
        tariff,
        ..
    }: &Estimate,
) {
    let size = |bill: &Bill| {
        bill.point
            .load
            .rate
            .or(bill.point.load.utilisation.map(|share| share.get()))
            .unwrap_or(0.0)
    };
    let is_round = |at: &usize| curve.len() < 100 || [5, 10, 25, 50, 75, 100].contains(&(at + 1));
    let others = (0..curve.len()).filter(is_round).map(|at| ("", &curve[at]));
    let mut bills =
        Vec::from_iter(others.filter(|other| (size(other.1) / size(bill) - 1.0).abs() > 1e-6));
    if !bills.is_empty() {
        bills.insert(
            bills.partition_point(|other| size(other.1) < size(bill)),
            ("yours", bill),
        );
        document.push(Block::Table(table_of(&bills, tariff)));
    }
}

fn compare(document: &mut Document, comparison: &Comparison, tariff: &Tariff) {
    let Comparison { before, after, .. } = comparison;
    let show = |amount: f64| {
        if tariff.is_priced() {
            tariff.show(amount)
        } else {
            joules(amount)
        }
    };
    let [from, to] = [before, after].map(|bill| {
        let (per_token, load) = bill.per_token.as_ref()?.with_load();
        Some(format!(
            "{} at {load}",
            show(per_token.money.or(per_token.joules)?)
        ))
    });
    let what = if tariff.is_priced() {
        "A million tokens"
    } else {
        "A token"
    };
    let reasons = if tariff.is_priced() {
        comparison.money
    } else {
        comparison.joules
    };
    let answer = match (from.zip(to), reasons) {
        (None, _) => {
            vec![
                "One of the periods has no tokens, so there is no cost per token to compare."
                    .into(),
            ]
        }
        (Some((from, to)), reasons) => {
            let mut lines = vec![format!(
                "{what} went from {from} to {to}{}.",
                if tariff.is_priced() {
                    covers(tariff)
                } else {
                    ""
                }
            )];
            lines.extend(reasons.map_or(
                vec![
                    "Neither period shows its floor, so the change cannot be split. --idle gives it.".into(),
                ],
                |reasons| explain(reasons, &show),
            ));
            let unpriced = comparison
                .joules
                .filter(|_| tariff.is_priced() && tariff.per_kwh.is_none());
            if let Some(energy) = unpriced {
                lines.push(
                    "The engine's energy does not change the rent. In energy a token:".into(),
                );
                lines.extend(explain(energy, &joules));
            }
            lines
        }
    };
    document.push(Block::Answer(answer));
    document.push(Block::Table(table_of(
        &[("before", before), ("after", after)],
        tariff,
    )));
    if comparison.is_floor_shared && comparison.joules.is_some() {
        document.caveat(
            "Only one period shows its floor, so each device is taken to idle at that level in both.",
        );
    }
}

fn explain(reasons: Reasons, show: &dyn Fn(f64) -> String) -> Vec<String> {
    let parts = [
        (reasons.busier, "The fleet", ["busier", "less busy"]),
        (
            reasons.engine,
            "The engine",
            ["more efficient", "less efficient"],
        ),
        (reasons.floor, "The idle floor", ["lower", "higher"]),
    ];
    let lines =
        parts
            .into_iter()
            .filter(|part| part.0 != 0.0)
            .map(|(amount, subject, [lower, higher])| match amount {
                ..0.0 => format!("{subject} was {lower}, which saved {}.", show(-amount)),
                _ => format!("{subject} was {higher}, which added {}.", show(amount)),
            });
    lines.collect()
}
