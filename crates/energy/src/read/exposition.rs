//! Prometheus's text format: one scrape of an exporter, or samples with their times.

use std::borrow::Cow;

use foldhash::HashMap;
use wattchdog_text::stamp::{self, Clock};
use wattchdog_text::stream::{Stream, text};

use super::prometheus::slot_of;
use super::series::{Collector, Reading};
use super::{Log, Meaning, Options, blocks};
use crate::Fault;

pub fn is(head: &str) -> bool {
    let is_sample = |line: &str| {
        split(line).is_some_and(|(series, value, _)| {
            labels_in(series).is_some() && value.parse::<f64>().is_ok()
        })
    };
    head.lines()
        .take(40)
        .any(|line| line.starts_with("# HELP ") || line.starts_with("# TYPE ") || is_sample(line))
}

/// The labels of `name{a="1", b="2"}`.
pub fn labels_in(series: &str) -> Option<Vec<(&str, Cow<'_, str>)>> {
    let (mut labels, mut rest) = (Vec::new(), series.split_once('{')?.1);
    loop {
        rest = rest.trim_start_matches([' ', ',']);
        if rest.trim_end() == "}" {
            return Some(labels);
        }
        let (name, quoted) = rest.split_once('=')?;
        let inside = quoted.trim_start().strip_prefix('"')?;
        let mut escaped = false;
        let end = inside.find(|c| {
            !std::mem::replace(&mut escaped, false) && {
                escaped = c == '\\';
                c == '"'
            }
        })?;
        let value = &inside[..end];
        labels.push((
            name.trim(),
            if value.contains('\\') {
                value.replace("\\\"", "\"").replace("\\\\", "\\").into()
            } else {
                value.into()
            },
        ));
        rest = &inside[end + 1..];
    }
}

/// Series, value and time.
fn split(line: &str) -> Option<(&str, &str, Option<&str>)> {
    let line = line
        .split_once(" # {")
        .map_or(line, |(sample, _exemplar)| sample);
    let end = line
        .rfind('}')
        .map(|at| at + 1)
        .or_else(|| line.find(char::is_whitespace))?;
    let mut words = line[end..].split_whitespace();
    Some((&line[..end], words.next()?, words.next()))
}

pub fn read(stream: Stream<'_>, options: &Options) -> Result<Log, Fault> {
    let collector = Collector::default();
    let notes = blocks::read_lines(stream, 0, options, &collector, || {
        let collector = &collector;
        let mut meanings: HashMap<String, Option<Meaning>> = HashMap::default();
        // Without times, and with.
        let mut slots: [HashMap<String, u32>; 2] = Default::default();
        move |line: &[u8], readings: &mut Vec<Reading>| {
            let line = text(line);
            let name = line.split(['{', ' ', '\t']).next().unwrap_or_default();
            if !meanings.contains_key(name) {
                meanings.insert(name.into(), options.meaning_of_metric(name));
            }
            let Some(meaning) = &meanings[name] else {
                return Ok(());
            };
            let unreadable = || Fault::cell(&line, "is not a Prometheus sample");
            let (series, value, time) = split(&line).ok_or_else(unreadable)?;
            let value: f64 = value.parse().map_err(|_| unreadable())?;
            let parse = |time: &str| {
                stamp::Format::default()
                    .parse(time.as_bytes())
                    .map_err(|error| Fault::time(time, &error))
            };
            let time = time.map(parse).transpose()?.map(|stamp| stamp.micros);
            let slots = &mut slots[usize::from(time.is_some())];
            if !slots.contains_key(series) {
                let labels = if series == name {
                    Vec::new()
                } else {
                    labels_in(series).ok_or_else(unreadable)?
                };
                let labels = labels.iter().map(|(name, value)| (*name, &**value));
                slots.insert(
                    series.into(),
                    slot_of(
                        collector,
                        meaning,
                        labels,
                        time.map(|_| Clock::Absolute),
                        options,
                    )?,
                );
            }
            readings.push(Reading {
                slot: slots[series],
                time: time.unwrap_or(0),
                value: value * meaning.scale.unwrap_or(1.0),
            });
            Ok(())
        }
    })?;
    Ok(collector.finish("Prometheus text", notes))
}
