//! Reads a request log: JSON lines, CSV, or a server's own lines.

use std::io::Read;
use std::ops::Range;

use foldhash::HashMap;
use jiff::tz::TimeZone;
use serde_json::Value;
use wattchdog_text::display::{count, without_colours};
use wattchdog_text::stamp::{Clock, DAY, DateOrder, Format, Localiser, Stamp, TimeUnit};
use wattchdog_text::stream::{self, Stream, text};
use wattchdog_text::table::{Layout, for_each_row};

use super::access;
use super::fields::{Detail, Request, Role, Signature, route};
use crate::Fault;
use crate::read::json::{self, Fields};

const REQUEST_LIMIT: usize = 50_000_000;
/// Past this many different values, a new one is taken to be unique, like an id.
const DETAIL_LIMIT: usize = 500_000;

#[derive(Default)]
pub struct Options {
    pub zone: Option<TimeZone>,
    pub date_order: Option<DateOrder>,
    pub time_unit: Option<TimeUnit>,
    /// For dates that have none.
    pub year: Option<i16>,
    /// When the log began, in microseconds, if its times count from there.
    pub start: Option<i64>,
    pub skip_bad_rows: bool,
}

#[derive(Default)]
pub struct RequestLog {
    pub(super) groups: HashMap<Signature, Group>,
    pub(super) details: HashMap<Detail, u32>,
    pub notes: Vec<String>,
}

#[derive(Default)]
pub(super) struct Group {
    pub times: Vec<i64>,
    /// Each detail that a request has, with the request's place in `times`.
    pub details: Vec<(u32, u32)>,
}

struct Reader<'a> {
    options: &'a Options,
    format: Format,
    localiser: Option<Localiser<'a>>,
    log: RequestLog,
    /// llama.cpp's tasks, which are used if it logged no requests.
    tasks: RequestLog,
    count: usize,
    assumed_utc: bool,
    last: i64,
    roles: HashMap<String, Role>,
    skipped: (u64, Option<Fault>),
}

impl RequestLog {
    pub fn read(source: impl Read + Send, options: &Options) -> Result<Self, Fault> {
        let mut stream = Stream::open(source)?;
        let head = stream.head();
        let mut reader = Reader {
            options,
            format: Format {
                order: options.date_order,
                year: options.year,
                unit: options.time_unit,
                ..Format::default()
            },
            localiser: options.zone.as_ref().map(Localiser::new),
            log: Self::default(),
            tasks: Self::default(),
            count: 0,
            assumed_utc: false,
            last: options.start.unwrap_or(0),
            roles: HashMap::default(),
            skipped: (0, None),
        };
        let layout = Layout::find(&head);
        let is_name = |name: &String| name.len() < 40 && route(name).is_none();
        let time_at = layout
            .header
            .iter()
            .position(|name| Role::of(name) == Role::Time)
            .filter(|_| layout.header.iter().all(is_name));
        let is_json = json::first_of_lines(&head).is_some();
        if json::begins(&head) && !is_json {
            if !json::is_list(&head) {
                return Err(Fault::new("this JSON is not a list of requests"));
            }
            json::items::for_each(stream, &head, &mut |item| {
                reader.record(&flatten(&json::parse(item)?))
            })?;
            return reader.finish();
        }
        let time_at = time_at.filter(|_| !is_json);
        if let Some(at) = time_at {
            reader.format = reader.format.learn(
                layout
                    .sample
                    .iter()
                    .filter_map(|row| row.get(at))
                    .map(String::as_str),
            );
        }

        let (mut block, mut before) = (Vec::new(), 0);
        while stream.next_block(&mut block, time_at.is_some())? {
            stream::mend_line_ends(&mut block);
            let unfinished =
                (!block.ends_with(b"\n")).then(|| memchr::memchr_iter(b'\n', &block).count());
            let settle = |reader: &mut Reader, line: usize, result: Result<(), Fault>| {
                let Err(fault) = result.map_err(|fault| fault.after(before + line)) else {
                    return Ok(());
                };
                if !options.skip_bad_rows && (unfinished != Some(line) || reader.count == 0) {
                    return Err(fault);
                }
                reader.skipped = (
                    reader.skipped.0 + 1,
                    reader.skipped.1.take().or(Some(fault)),
                );
                Ok(())
            };
            match time_at {
                Some(at) => for_each_row(&block, layout.separator, |line, cells| {
                    let cells =
                        Vec::from_iter(cells.iter().map(|cell| text(cell).trim().to_owned()));
                    let first = cells[0].to_lowercase();
                    let is_no_data = !cells
                        .iter()
                        .any(|cell| cell.contains(char::is_alphanumeric))
                        || first.starts_with('#')
                        || first == "total"
                        || cells.get(at) == Some(&layout.header[at]);
                    if before + line < layout.first_line || is_no_data {
                        return Ok(());
                    }
                    let result = reader.record(&layout.header.iter().cloned().zip(cells).collect());
                    settle(&mut reader, line, result)
                })?,
                None => stream::lines(&block).try_for_each(|(line, bytes)| {
                    let result = match bytes {
                        [b'#', ..] => Ok(()),
                        [b'{', ..] => serde_json::from_str(&text(bytes))
                            .map_err(Fault::from)
                            .and_then(|value| reader.record(&flatten(&value))),
                        _ => reader.line(&text(bytes), None),
                    };
                    settle(&mut reader, line, result)
                })?,
            }
            before += memchr::memchr_iter(b'\n', &block).count();
        }
        reader.finish()
    }

    /// First and last time, in microseconds.
    pub fn span(&self) -> Range<i64> {
        let times = || self.groups.values().flat_map(|group| &group.times).copied();
        times().min().unwrap_or(0)..times().max().unwrap_or(0)
    }

    fn add(&mut self, time: i64, request: Request) {
        let group = self.groups.entry(request.signature).or_default();
        for detail in request.details {
            let next = self.details.len();
            let known = if next < DETAIL_LIMIT {
                Some(*self.details.entry(detail).or_insert(next as u32))
            } else {
                self.details.get(&detail).copied()
            };
            group
                .details
                .extend(known.map(|detail| (detail, group.times.len() as u32)));
        }
        group.times.push(time);
    }
}

fn flatten(value: &Value) -> Fields {
    let Some(object) = value.as_object() else {
        return Vec::new();
    };
    let fields = object.iter().flat_map(|(key, value)| match value {
        Value::Object(_) => Vec::from_iter(
            flatten(value)
                .into_iter()
                .map(|(name, value)| (format!("{key}.{name}"), value)),
        ),
        _ => vec![(key.clone(), json::scalar(value))],
    });
    fields.collect()
}

impl Reader<'_> {
    fn record(&mut self, fields: &Fields) -> Result<(), Fault> {
        let (mut request, mut times, mut message) = (Request::default(), Vec::new(), None);
        for (name, value) in fields {
            let role = self
                .roles
                .get(name)
                .copied()
                .unwrap_or_else(|| Role::of(name));
            if self.roles.len() < 1000 && !self.roles.contains_key(name) {
                self.roles.insert(name.clone(), role);
            }
            match role {
                Role::Time => times.push(value.as_str()),
                Role::Message => message = Some(value),
                _ => {}
            }
            request.set(role, name, value);
        }
        let parse = |text: &str| {
            self.format
                .parse(text.as_bytes())
                .map_err(|error| Fault::time(text, &error))
        };
        // A date and a time of day may have a column each.
        let joined = Some(times.join(" "))
            .filter(|_| times.len() == 2)
            .map(|both| parse(&both))
            .filter(Result::is_ok);
        let stamp = joined
            .into_iter()
            .chain(times.iter().map(|text| parse(text)))
            .min_by_key(|stamp| {
                stamp
                    .as_ref()
                    .map_or((true, Clock::Elapsed), |stamp| (false, stamp.clock))
            })
            .transpose()?;
        let has_route = !request.signature.path.is_empty() || !request.signature.client.is_empty();
        match message {
            Some(line)
                if !has_route && request.details.iter().all(|detail| detail.shown.is_none()) =>
            {
                self.line(line, stamp)
            }
            _ => self.add(stamp, request, false),
        }
    }

    fn line(&mut self, line: &str, stamp: Option<Stamp>) -> Result<(), Fault> {
        let line = &without_colours(line);
        let (found, is_task) = access::request(line).map_or_else(
            || (access::llama_task(line), true),
            |found| (Some(found), false),
        );
        let Some((request, prefix)) = found else {
            return Ok(());
        };
        let from_prefix = || {
            access::time(prefix, &self.format)
                .transpose()
                .map_err(|(text, error)| Fault::time(&text, &error))
        };
        self.add(
            stamp.map_or_else(from_prefix, |stamp| Ok(Some(stamp)))?,
            request,
            is_task,
        )
    }

    fn add(&mut self, stamp: Option<Stamp>, request: Request, is_task: bool) -> Result<(), Fault> {
        let Some(Stamp { micros, clock }) = stamp else {
            return Err(Fault::new("this request has no time, so it cannot be matched to the power").help(
                "save the log with times, as `docker logs --timestamps` and `journalctl -o short-iso` do",
            ));
        };
        let time = match (clock, self.options.start) {
            (Clock::Absolute, _) => micros,
            (Clock::Local, _) => {
                self.assumed_utc |= self.localiser.is_none();
                self.localiser
                    .as_mut()
                    .map_or(micros, |localiser| localiser.absolute(micros))
            }
            (Clock::Elapsed, Some(start)) => start + micros,
            (Clock::TimeOfDay, Some(_)) => {
                let on = |day: i64| {
                    self.options
                        .zone
                        .as_ref()
                        .map_or(day * DAY + micros, |zone| {
                            Localiser::new(zone).absolute(day * DAY + micros)
                        })
                };
                (self.last.div_euclid(DAY) - 1..)
                    .map(on)
                    .find(|time| *time >= self.last - DAY / 24)
                    .unwrap_or(micros)
            }
            (_, None) => {
                return Err(Fault::new(
                    "this log has no wall-clock times, so it cannot be lined up with the power",
                )
                .help("pass --requests-start with the time at which the log begins"));
            }
        };
        (self.last, self.count) = (time, self.count + 1);
        if self.count > REQUEST_LIMIT {
            return Err(Fault::new(
                "this has more than the limit of 50 million requests",
            ));
        }
        if is_task {
            &mut self.tasks
        } else {
            &mut self.log
        }
        .add(time, request);
        Ok(())
    }

    fn finish(self) -> Result<RequestLog, Fault> {
        let mut log = if self.log.groups.is_empty() {
            self.tasks
        } else {
            self.log
        };
        match (log.groups.is_empty(), self.skipped) {
            (true, (_, fault)) => Err(fault.unwrap_or_else(|| {
                Fault::new("this has no requests").help("it should be JSON lines or CSV with a time, or the log of nginx, uvicorn, llama.cpp or Ollama")
            })),
            (false, (lines, first)) => {
                log.notes.extend(first.map(|first| format!("Left out {} of the request log; first, {first}.", count(lines, "line"))));
                if self.assumed_utc {
                    log.notes.push("The request log's times name no zone, and were read as UTC; --requests-time-zone gives another.".into());
                }
                Ok(log)
            }
        }
    }
}
