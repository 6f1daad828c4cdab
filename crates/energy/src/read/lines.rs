//! Formats with one record of named fields on each line.

use wattchdog_text::stream::{Stream, text};

use super::rows::Records;
use super::series::Collector;
use super::{Log, Options, blocks};
use crate::Fault;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// MLPerf Inference's `spl.txt`.
    Spl,
    /// MLPerf Training's power log.
    Mllog,
    /// InfluxDB's line protocol, which telegraf writes.
    Influx,
    /// `rocm-smi --showpower`.
    RocmLines,
    /// `rocm-smi` with no flags.
    RocmTable,
}

type Fields = Vec<(String, String)>;

impl Format {
    pub fn of(head: &str) -> Option<Self> {
        let all = [
            Self::Spl,
            Self::Mllog,
            Self::Influx,
            Self::RocmLines,
            Self::RocmTable,
        ];
        let lines = || {
            head.lines()
                .map(str::trim)
                .filter(|line| !line.is_empty())
                .take(40)
        };
        all.into_iter().find(|format| match format {
            Self::Mllog => lines().any(|line| line.starts_with(":::MLLOG")),
            Self::RocmTable => lines().any(|line| line.contains("Concise Info")),
            _ => lines().any(|line| matches!(format.fields(line), Ok(Some(_)))),
        })
    }

    /// `None` for a line that holds no reading.
    fn fields(self, line: &str) -> Result<Option<Fields>, Fault> {
        let owned = |fields: &[(&str, &str)]| {
            fields
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect()
        };
        Ok(match self {
            Self::Spl => {
                let separator = line
                    .chars()
                    .find(|c| matches!(c, ',' | ';' | '\t'))
                    .unwrap_or(',');
                let mut cells = line
                    .split(separator)
                    .map(|cell| cell.trim_matches([' ', '"']));
                // The first `Watts` is the total of those that follow.
                match [cells.next(), cells.next(), cells.next(), cells.next()] {
                    [Some(time), Some(at), Some(watts), Some(value)]
                        if time.eq_ignore_ascii_case("Time")
                            && watts.eq_ignore_ascii_case("Watts")
                            && at.contains(':') =>
                    {
                        Some(owned(&[("time", at), ("node power [W]", value)]))
                    }
                    _ => None,
                }
            }
            Self::Mllog => {
                let Some((_, json)) = line.split_once(":::MLLOG") else {
                    return Ok(None);
                };
                let event: serde_json::Value = serde_json::from_str(json)?;
                let value = event["value"]
                    .as_str()
                    .map_or_else(|| event["value"].to_string(), str::to_owned);
                (event["key"] == "power_reading").then(|| {
                    owned(&[
                        ("time", &event["time_ms"].to_string()),
                        ("node power [W]", &value),
                    ])
                })
            }
            Self::Influx => influx(line),
            Self::RocmLines => line.strip_prefix("GPU[").and_then(|rest| {
                let (card, rest) = rest.split_once(']')?;
                let (name, value) = rest.trim_start().strip_prefix(':')?.rsplit_once(':')?;
                Some(owned(&[("gpu", card), (name.trim(), value.trim())]))
            }),
            Self::RocmTable => {
                let mut words = line.split_whitespace();
                let card = words.next().filter(|word| word.parse::<u16>().is_ok());
                // The second figure in watts is the cap. If the first is N/A, that is the only one.
                let watts: Vec<&str> = words
                    .clone()
                    .filter(|word| word.ends_with('W') && word.starts_with(char::is_numeric))
                    .collect();
                let draw = if watts.len() > 1 { watts[0] } else { "N/A" };
                let busy = words
                    .last()
                    .filter(|word| word.ends_with('%'))
                    .unwrap_or("N/A");
                card.map(|card| owned(&[("gpu", card), ("gpu power", draw), ("gpu use", busy)]))
            }
        })
    }
}

fn influx(line: &str) -> Option<Fields> {
    let line = line.strip_prefix("> ").unwrap_or(line);
    let (series, values, time) = match split_unescaped(line, ' ')[..] {
        [series, values] => (series, values, None),
        [series, values, time] if time.parse::<u64>().is_ok() => (series, values, Some(time)),
        _ => return None,
    };
    let tags = split_unescaped(series, ',');
    let pair = |text: &str| {
        text.split_once('=')
            .map(|(name, value)| (name.replace('\\', ""), value.replace('\\', "")))
    };
    let mut fields: Fields = tags[1..]
        .iter()
        .map(|tag| pair(tag))
        .collect::<Option<_>>()?;
    if tags[0].contains(['=', '{', '"', '#']) {
        return None;
    }
    for field in split_unescaped(values, ',') {
        let (name, value) = pair(field)?;
        let whole = value
            .strip_suffix(['i', 'u'])
            .filter(|digits| digits.parse::<i128>().is_ok());
        fields.push((
            format!("{}_{name}", tags[0]),
            whole.unwrap_or(&value).trim_matches('"').to_owned(),
        ));
    }
    fields.extend(time.map(|time| ("timestamp".into(), time.into())));
    Some(fields)
}

fn split_unescaped(text: &str, separator: char) -> Vec<&str> {
    let (mut escaped, mut quoted) = (false, false);
    let parts = text.split(|character| {
        let is_plain = !std::mem::replace(&mut escaped, false);
        escaped = is_plain && character == '\\';
        quoted ^= is_plain && character == '"';
        is_plain && !quoted && character == separator
    });
    parts
        .filter(|part| !part.is_empty())
        .chain(text.is_empty().then_some(""))
        .chain(text.starts_with(separator).then_some(""))
        .collect()
}

pub fn read(
    stream: Stream<'_>,
    format: Format,
    head: &str,
    options: &Options,
) -> Result<Log, Fault> {
    let month_first = Options {
        date_order: options
            .date_order
            .or(Some(wattchdog_text::stamp::DateOrder::MonthFirst)),
        ..options.clone()
    };
    let (name, options) = match format {
        Format::Spl => ("MLPerf spl.txt", &month_first),
        Format::Mllog => ("MLPerf log", options),
        Format::Influx => ("Influx line protocol", options),
        Format::RocmLines | Format::RocmTable => ("rocm-smi", options),
    };
    let first_line = head
        .lines()
        .position(|line| !matches!(format.fields(line.trim()), Ok(None)))
        .unwrap_or(0);
    let collector = Collector::default();
    let notes = blocks::read_lines(stream, first_line, options, &collector, || {
        let mut records = Records::new(&collector, options);
        move |line: &[u8], readings: &mut _| {
            let line = text(line);
            let is_blank = line.starts_with(['#', '`']) || !line.contains(char::is_numeric);
            match format.fields(&line)? {
                Some(fields) => records.record(&fields, readings),
                None if matches!(format, Format::Spl | Format::Influx) && !is_blank => {
                    Err(Fault::cell(&line, format_args!("is not a line of {name}")))
                }
                None => Ok(()),
            }
        }
    })?;
    Ok(collector.finish(name, notes))
}
