//! JSON lines, and documents of records: rocm-smi's, amd-smi's, gpustat's and anyone's own.

pub mod items;
mod large;

use serde_json::{Map, Value};
use wattchdog_text::stream::{Stream, text};

use super::identity::is_card;
use super::rows::Records;
use super::series::{Collector, Reading};
use super::{Log, Options, blocks, prometheus};
use crate::Fault;

pub use large::parse;

/// Prometheus's reply is held whole.
const PROMETHEUS_LIMIT: usize = 1 << 30;

pub type Fields = Vec<(String, String)>;

fn opening(head: &str) -> Option<(usize, &str)> {
    let mut lines = head.lines().map(str::trim).enumerate();
    lines.find(|(_, line)| {
        !line.is_empty()
            && !line.starts_with(['#', '`'])
            && !line.starts_with("//")
            && !line.starts_with("WARNING")
    })
}

pub fn begins(head: &str) -> bool {
    opening(head).is_some_and(|(_, line)| {
        line.starts_with('{')
            || line
                .strip_prefix('[')
                .is_some_and(|rest| rest.trim_start().starts_with('{') || rest.is_empty())
    })
}

pub fn is_list(head: &str) -> bool {
    opening(head).is_some_and(|(_, line)| line.starts_with('['))
}

/// The line on which JSON lines begin, if that is what this is.
pub fn first_of_lines(head: &str) -> Option<usize> {
    opening(head)
        .filter(|(_, line)| line.starts_with('{') && serde_json::from_str::<Value>(line).is_ok())
        .map(|line| line.0)
}

/// A whole document, with what stands around it blanked so that its lines keep their numbers.
fn document(stream: Stream<'_>, head: &str, limit: usize) -> Result<Vec<u8>, Fault> {
    let mut bytes = stream.rest(limit)?;
    wattchdog_text::stream::mend_line_ends(&mut bytes);
    let above = bytes
        .split_inclusive_mut(|byte| *byte == b'\n')
        .take(opening(head).map_or(0, |line| line.0));
    above
        .flatten()
        .filter(|byte| **byte != b'\n')
        .for_each(|byte| *byte = b' ');
    while bytes
        .pop_if(|byte| byte.is_ascii_whitespace() || *byte == b'`')
        .is_some()
    {}
    Ok(if str::from_utf8(&bytes).is_ok() {
        bytes
    } else {
        text(&bytes).into_owned().into_bytes()
    })
}

pub fn read(stream: Stream<'_>, head: &str, options: &Options) -> Result<Log, Fault> {
    if prometheus::is(head) {
        return prometheus::read(&document(stream, head, PROMETHEUS_LIMIT)?, options);
    }
    let collector = Collector::default();
    let read_value = |value: &Value, records: &mut Records, readings: &mut Vec<Reading>| {
        for_each_record(value, &Vec::new(), &mut |fields| {
            records.record(fields, readings)
        })
    };
    if let Some(first_line) = first_of_lines(head) {
        let notes = blocks::read_lines(stream, first_line, options, &collector, || {
            let mut records = Records::new(&collector, options);
            move |line: &[u8], readings: &mut _| match line {
                [b'#' | b'`', ..] | [b'/', b'/', ..] => Ok(()),
                _ => read_value(&serde_json::from_str(&text(line))?, &mut records, readings),
            }
        })?;
        return Ok(collector.finish("JSON lines", notes));
    }
    let mut records = Records::new(&collector, options);
    let mut readings = Vec::new();
    items::for_each(stream, head, &mut |item| {
        large::for_each_record(item, &Vec::new(), 0, &mut |fields| {
            readings.clear();
            records.record(fields, &mut readings)?;
            collector.store(&readings)
        })
    })?;
    drop(records);
    Ok(collector.finish("JSON", Vec::new()))
}

type Visit<'a> = dyn FnMut(&Fields) -> Result<(), Fault> + 'a;

/// Each object in a list, or under a key like `card0`, is a record. It inherits what says where and
/// when from the objects around it.
fn for_each_record(value: &Value, inherited: &Fields, visit: &mut Visit<'_>) -> Result<(), Fault> {
    let object = match value {
        Value::Array(items) => {
            return items
                .iter()
                .try_for_each(|item| for_each_record(item, inherited, visit));
        }
        Value::Object(object) => object,
        _ => return Ok(()),
    };
    let (mut fields, mut nested) = (inherited.clone(), Vec::new());
    flatten(object, "", &mut fields, &mut nested);
    visit(&fields)?;
    if nested.is_empty() {
        return Ok(());
    }
    fields.retain(|(name, _)| super::Meaning::of(name).is_none());
    for (card, value) in nested {
        let named = card.map(|card| ("gpu".to_owned(), card.to_owned()));
        for_each_record(value, &fields.iter().cloned().chain(named).collect(), visit)?;
    }
    Ok(())
}

fn flatten<'a>(
    object: &'a Map<String, Value>,
    path: &str,
    fields: &mut Fields,
    nested: &mut Vec<(Option<&'a str>, &'a Value)>,
) {
    for (key, value) in object {
        let name = if path.is_empty() {
            key.clone()
        } else {
            format!("{path}.{key}")
        };
        match value {
            Value::Object(_) if is_card(key) => nested.push((Some(key), value)),
            // amd-smi's `{"value": 35, "unit": "W"}`.
            Value::Object(inner)
                if inner.len() == 2
                    && inner.contains_key("unit")
                    && inner.contains_key("value") =>
            {
                fields.push((
                    format!("{name} [{}]", scalar(&inner["unit"])),
                    scalar(&inner["value"]),
                ));
            }
            Value::Object(inner) => flatten(inner, &name, fields, nested),
            Value::Array(items) if key == "processes" => {
                fields.push((name, items.len().to_string()))
            }
            Value::Array(items) if items.iter().any(Value::is_object) => nested.push((None, value)),
            // One reading for each card.
            Value::Array(items) if super::Meaning::of(key).is_some() && path.is_empty() => {
                fields.extend(
                    items
                        .iter()
                        .enumerate()
                        .map(|(index, item)| (format!("gpu{index} {name}"), scalar(item))),
                );
            }
            Value::Array(_) => {}
            _ => fields.push((name, scalar(value))),
        }
    }
}

pub fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
