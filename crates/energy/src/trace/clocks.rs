//! Gives every reading of a file a device and a time on one clock, or says what is needed for that.

use wattchdog_text::stamp::{Clock, DAY, Localiser, SECOND};

use super::Refusal;
use super::clean::File;
use super::counter::Counter;
use crate::read::{Identity, Log, Options, Quantity, Series};
use crate::units::Seconds;
use crate::{Fault, stats};
use wattchdog_text::display::figure;

/// The year 2001. An earlier time in a log counts from some start, such as the host's boot.
const EARLIEST_DATE: i64 = 1_000_000_000 * SECOND;
/// A step of this many is as likely to be in milliseconds, unless it is some minutes in seconds.
const LONG_STEP: i64 = 100 * SECOND;

#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    Polls,
    Requests,
}

/// Numbers that count from some start do not show their unit by their size. They are taken for seconds
/// only where their steps make that likely.
pub fn check_unit(log: &mut Log, rows: Rows) -> Result<(), Fault> {
    let is_from_a_start = |series: &Series| series.times.first() < EARLIEST_DATE;
    if !log.has_bare_times || !log.series.iter().all(is_from_a_start) {
        return Ok(());
    }
    let mut times = match (
        rows,
        log.series.iter().max_by_key(|series| series.values.len()),
    ) {
        (Rows::Polls, Some(longest)) => Vec::from_iter(longest.times.iter()),
        _ => Vec::from_iter(log.series.iter().flat_map(|series| series.times.iter())),
    };
    times.sort_unstable();
    times.dedup();
    let Some(step) = stats::median(times.windows(2).map(|pair| (pair[1] - pair[0]) as f64)) else {
        return Ok(());
    };
    let seconds = (step / 1e6).round() as i64;
    let is_some_minutes = seconds % 60 == 0 && seconds % 1000 != 0;
    let is_long = step as i64 >= LONG_STEP;
    let is_open = match rows {
        Rows::Polls => is_long && !is_some_minutes,
        // Requests come at any pace, and only a fraction speaks for seconds.
        Rows::Requests => is_long || times.iter().all(|time| time % SECOND == 0),
    };
    if is_open {
        let step = figure(step / 1e6, 1);
        let cause = format!(
            "the times have no unit, and their steps of {step} could be seconds or milliseconds"
        );
        return Err(Fault::new(cause).help("pass --time-unit s, ms, us or ns"));
    }
    log.notes.push(
        "The times have no unit, and were read as seconds; --time-unit gives another.".into(),
    );
    Ok(())
}

pub fn settle(log: &mut Log, options: &Options) -> Result<(), Fault> {
    let is_timed = |series: &Series| series.clock.is_some();
    if log.series.iter().any(is_timed) {
        let untimed = log.series.extract_if(.., |series| !is_timed(series));
        let count: usize = untimed
            .filter(|series| series.meaning.quantity.is_draw())
            .map(|series| series.values.len())
            .sum();
        if count > 0 {
            log.notes.push(format!(
                "Left out {} that had no time.",
                wattchdog_text::display::count(count as u64, "reading")
            ));
        }
    }
    split_cards(log, options.cards)?;
    if log
        .series
        .iter()
        .any(|series| series.clock.is_none() && series.values.len() > 1)
    {
        space_evenly(log, options)?;
    }
    for series in &mut log.series {
        match (series.clock, &options.zone) {
            (Some(Clock::Local), Some(zone)) => {
                let mut localiser = Localiser::new(zone);
                series.times = series
                    .times
                    .iter()
                    .map(|time| localiser.absolute(time))
                    .collect();
                series.clock = Some(Clock::Absolute);
            }
            (Some(Clock::TimeOfDay), _) => {
                let (mut days, mut last) = (0, 0);
                let unwrap = |time: i64| {
                    days += i64::from(std::mem::replace(&mut last, time) - time > DAY / 2);
                    time + days * DAY
                };
                series.times = series.times.iter().map(unwrap).collect();
            }
            _ => {}
        }
    }
    Ok(())
}

/// A log of several cards that names none would read as one card, at a fraction of the power.
fn split_cards(log: &mut Log, cards: Option<usize>) -> Result<(), Fault> {
    let is_anonymous = |series: &Series| series.identity.anonymous;
    let Some(cards) = cards else {
        let mut suspects = log
            .series
            .iter()
            .filter(|series| is_anonymous(series) && series.meaning.quantity.is_draw());
        return match suspects.find_map(rows_a_poll) {
            None => Ok(()),
            Some(rows) => Err(Fault::new(format!("the rows come {rows} at a time, and no column says which card each is of"))
                .help(format!("pass --cards {rows} if the rows cycle through that many cards, --cards 1 for a single card, or --device-column"))),
        };
    };
    let mixed: Vec<Series> = log
        .series
        .extract_if(.., |series| cards > 1 && is_anonymous(series))
        .collect();
    for series in mixed {
        refuse_if_uneven(&series, cards)?;
        log.series
            .extend((0..cards.min(series.values.len())).map(|card| Series {
                identity: Identity {
                    label: card.to_string(),
                    anonymous: false,
                    ..series.identity.clone()
                },
                ..series.with(series.readings().skip(card).step_by(cards))
            }));
    }
    Ok(())
}

/// One card that drops out would pass its place to the next, and mix them all.
fn refuse_if_uneven(series: &Series, cards: usize) -> Result<(), Fault> {
    let times = Vec::from_iter(series.times.iter());
    let steps = |round: &[i64]| 2 * (round[cards - 1] - round[0]) > round[cards] - round[cards - 1];
    let astride = times
        .windows(cards + 1)
        .step_by(cards)
        .filter(|round| steps(round))
        .count();
    if rows_a_poll(series) == Some(cards) && astride * 20 > times.len() / cards {
        return Err(Fault::new(format!(
            "some polls do not have {cards} rows, so the cards cannot be told apart"
        ))
        .help("cut the log where that begins, or log each card's index too"));
    }
    Ok(())
}

/// How many rows come close together, if they always come so.
fn rows_a_poll(series: &Series) -> Option<usize> {
    let times: Vec<i64> = series.times.iter().take(2000).collect();
    let mean_step = (times.last()? - times[0]) / times.len() as i64;
    let polls = times.chunk_by(|before, after| (after - before).abs() * 2 <= mean_step.abs());
    let sizes: Vec<usize> = polls.map(<[i64]>::len).collect();
    let usual = stats::median(sizes.iter().map(|size| *size as f64))? as usize;
    let is_steady = sizes.iter().filter(|size| **size == usual).count() * 10 >= sizes.len() * 9;
    let differ = (1..usual).any(|at| series.values.get(at) != series.values.get(0));
    let is_doubled = !differ
        && (1..times.len())
            .all(|at| at % usual == 0 || series.values.get(at) == series.values.get(at - 1));
    (series.clock.is_some() && usual > 1 && is_steady && !is_doubled).then_some(usual)
}

fn space_evenly(log: &mut Log, options: &Options) -> Result<(), Fault> {
    let Some(interval) = options.interval.or(log.usual_interval) else {
        let help = "pass --interval with the time between polls, like --interval 1s";
        return Err(Fault::new(format!("this {} has no times", log.format))
            .help(format!("{help}{}", counter_hint(log).unwrap_or_default())));
    };
    let step = interval.as_micros() as i64;
    if options.interval.is_none() {
        log.notes.push(format!(
            "There are no times, so polls were taken to be {} apart, which is {}'s default; --interval gives another.",
            Seconds::of_micros(step),
            log.format
        ));
    }
    for series in &mut log.series {
        series.times = (0..series.values.len() as i64)
            .map(|index| index.saturating_mul(step).min(1 << 60))
            .collect();
        series.clock = Some(Clock::Elapsed);
    }
    Ok(())
}

/// An energy counter needs no clock, and beside the power it gives the pace away.
fn counter_hint(log: &Log) -> Option<String> {
    let of = |quantity| {
        log.series
            .iter()
            .filter(move |series| series.meaning.quantity == quantity && series.has_readings())
    };
    let counter = of(Quantity::Energy).find(|series| series.meaning.scale.is_some())?;
    let numbered = counter
        .readings()
        .zip(0..)
        .map(|((_, value), index)| (index, value));
    let energy = Counter::of(numbered.filter(|reading| reading.1 >= 0.0))
        .0
        .energy();
    let power = of(Quantity::Power).find(|series| series.identity == counter.identity)?;
    let mean = stats::mean(
        power
            .readings()
            .map(|reading| reading.1)
            .filter(|watts| *watts > 0.0),
    )?;
    Some(format!(
        "; one card's counter rose by {} Wh at a mean of {} W, which suggests about {}",
        figure(energy.wh(), 4),
        figure(mean, 4),
        Seconds(energy.0 / mean / (counter.values.len() - 1).max(1) as f64)
    ))
}

/// The clock that all the files are on.
pub fn common(files: &[File], notes: &mut Vec<String>) -> Result<Option<Clock>, Refusal> {
    let clocks = || {
        files.iter().flat_map(|file| {
            file.series
                .iter()
                .map(move |series| (file, series.series.clock))
        })
    };
    let is_dated = |clock: Option<Clock>| clock.is_some_and(|clock| clock <= Clock::Local);
    if let (Some((dated, _)), Some((undated, _))) = (
        clocks().find(|(_, clock)| is_dated(*clock)),
        clocks().find(|(_, clock)| !is_dated(*clock)),
    ) {
        let cause = format!(
            "some readings have no dates, so they cannot be lined up with those of {}",
            dated.name
        );
        return Err((
            undated.name.clone(),
            Fault::new(cause).help("audit them separately"),
        ));
    }
    let clock = clocks().filter_map(|(_, clock)| clock).max();
    if files.len() > 1 && clock == Some(Clock::Elapsed) {
        notes.push("The files have no dates, so they were taken to start together.".into());
    }
    Ok(clock)
}
