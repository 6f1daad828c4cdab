//! Cost against load, and power against load.

use wattchdog_energy::cost::{Bill, Fit, Tariff};

use super::figures::{self, covers};
use crate::document::{Axis, Block, Chart, Mark, Series, Style};

const MOST_DOTS: usize = 1500;

/// The best that is known of the whole cost, the energy of a token and the power: true, and naive.
fn heights(bill: &Bill, per_token: bool) -> [Option<f64>; 2] {
    match bill.per_token.as_ref().map(|figures| figures.with_load().0) {
        Some(per_token) if per_token.money.is_some() => [per_token.money, per_token.naive_money],
        Some(per_token) => [per_token.joules, per_token.naive_joules],
        None if per_token => [None; 2],
        None => [bill.point.power, bill.point.naive_power].map(|power| Some(power?.0)),
    }
}

/// The curve, true and naive, with some named points on it.
pub fn curve(curve: &[Bill], bills: &[(String, Bill)], tariff: &Tariff) -> Option<Block> {
    let last = curve.last().filter(|_| curve.len() > 1)?;
    let (per_token, in_percent) = (
        last.per_token.is_some(),
        last.point.load.utilisation.is_some(),
    );
    let place = |bill: &Bill| match bill.point.load {
        load if in_percent => load.utilisation.map_or(100.0, |share| share.get() * 100.0),
        load => load.per_gpu_second().or(load.rate).unwrap_or(0.0),
    };
    let series = [("true", Style::Main), ("naive", Style::Second)]
        .into_iter()
        .enumerate()
        .map(|(at, (name, style))| {
            let points = Vec::from_iter(
                curve
                    .iter()
                    .map(|bill| (place(bill), heights(bill, per_token)[at])),
            );
            Series {
                name: name.into(),
                style,
                points,
            }
        });
    let series =
        Vec::from_iter(series.filter(|series| series.points.iter().any(|point| point.1.is_some())));

    let (what, unit) = match (per_token, tariff.is_priced()) {
        (true, true) => (
            format!("The cost of a million tokens{}", covers(tariff)),
            "",
        ),
        (true, false) => ("The energy of a token".into(), " J"),
        (false, _) => ("Power".into(), " W"),
    };
    let marks = Vec::from_iter(bills.iter().filter_map(|(name, bill)| {
        Some(Mark {
            x: place(bill),
            y: Some(heights(bill, per_token)[0]?),
            label: name.clone(),
        })
    }));
    // The curve has no top as the load goes to zero.
    let reach = if per_token {
        4.0 * heights(last, per_token)[0]?
    } else {
        Series::highest(&series)
    };
    let highest = marks
        .iter()
        .filter_map(|mark| mark.y)
        .fold(reach, |most, height| {
            most.max(height * if per_token { 1.3 } else { 1.0 })
        });
    let sign = String::from_iter(tariff.currency().filter(|_| unit.is_empty()));
    Some(Block::Chart(Chart {
        title: format!(
            "{what}, by {}",
            figures::load(last.point.load)
                .0
                .to_lowercase()
                .replace("gpu", "GPU")
        ),
        x: Axis::up_to(
            marks.iter().map(|mark| mark.x).fold(place(last), f64::max),
            |number| {
                if in_percent { number + "%" } else { number }
            },
        ),
        y: Axis::up_to(highest, |number| format!("{sign}{number}{unit}")),
        series,
        marks,
    }))
}

pub fn fit(fit: &Fit) -> Chart {
    let dots = fit
        .points
        .iter()
        .step_by(fit.points.len().div_ceil(MOST_DOTS))
        .map(|(rate, watts)| (*rate, Some(*watts)));
    let highest = fit.points.iter().map(|point| point.0).fold(0.0, f64::max);
    let line = [0.0, highest].map(|rate| (rate, Some(fit.power(rate).0)));
    let series = vec![
        Series {
            name: "measured".into(),
            style: Style::Dots,
            points: dots.collect(),
        },
        Series {
            name: "line".into(),
            style: Style::Main,
            points: line.into(),
        },
    ];
    let (x, y) = (
        Axis::up_to(highest, |number| number),
        Axis::watts(Series::highest(&series)),
    );
    Chart {
        title: "Power, by tokens a second".into(),
        x,
        y,
        series,
        marks: Vec::new(),
    }
}
