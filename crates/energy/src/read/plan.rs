//! Decides, from a header and the first rows, what each column of a table is.

use wattchdog_text::display::excerpt;
use wattchdog_text::number::{self, Mark};
use wattchdog_text::stamp::{self, Clock, SmallNumbers, StampError};

use super::identity::{Key, is_card};
use super::vocabulary::Words;
use super::{Identity, Meaning, Options, Quantity, Unit, exposition};
use crate::Fault;

pub struct Plan {
    /// One for each column; empty if there is no header.
    pub names: Vec<String>,
    pub time: Option<Time>,
    pub keys: Vec<(usize, Key)>,
    /// Every row is expected to name its device.
    pub always_named: bool,
    /// The column that says what each row's value is.
    pub metric: Option<usize>,
    pub values: Vec<Value>,
    pub notes: Vec<String>,
}

pub struct Time {
    pub at: usize,
    /// A column before which the date stands alone.
    pub date_at: Option<usize>,
    pub format: stamp::Format,
    pub clock: Clock,
}

pub struct Value {
    pub at: usize,
    pub meaning: Meaning,
    pub mark: Mark,
    /// The device that the column's name gives.
    pub device: Option<Identity>,
}

/// A table's header and first rows.
pub struct Columns<'a> {
    pub names: Vec<String>,
    pub sample: &'a [Vec<String>],
    /// The decimal mark, where the cells do not show one.
    pub mark: Mark,
    /// Take a column for power on its name alone, since a record has many fields of other things.
    pub strict: bool,
}

impl Columns<'_> {
    fn cells(&self, at: usize) -> impl Iterator<Item = &str> + Clone {
        let filled =
            self.sample.iter().filter_map(move |row| row.get(at)).filter(|cell| !number::is_missing(cell));
        filled.map(String::as_str).take(400)
    }

    /// Whether nearly all of a column's cells are so. Its header may be repeated among them.
    fn mostly(&self, at: usize, is: impl Fn(&str) -> bool) -> bool {
        let (all, so) = self.cells(at).fold((0, 0), |(all, so), cell| (all + 1, so + usize::from(is(cell))));
        so * 2 > all || so * 2 == all && all > 0
    }

    fn is_numeric(&self, at: usize) -> bool {
        self.mostly(at, |cell| matches!(number::parse(cell, Mark::Point), Ok(Some((_, "")))))
    }

    fn unit_in_cells(&self, at: usize) -> Option<Unit> {
        let unit = |cell: &str| Unit::of_cell(number::parse(cell, Mark::Point).ok()??.1);
        self.cells(at).find_map(unit).filter(|_| self.mostly(at, |cell| unit(cell).is_some()))
    }

    fn clock(&self, at: usize, format: stamp::Format) -> Option<Clock> {
        let clock = |cell: &str| match format.parse(cell.as_bytes()) {
            Ok(stamp) => Some(stamp.clock),
            Err(StampError::Unreadable) => None,
            Err(_) => Some(Clock::Local),
        };
        let mut clocks = [Clock::Absolute, Clock::Local, Clock::TimeOfDay, Clock::Elapsed].into_iter();
        clocks.find(|wanted| self.mostly(at, |cell| clock(cell) == Some(*wanted)))
    }

    fn title(&self, at: usize) -> String {
        Some(self.names[at].clone())
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| format!("column {}", at + 1))
    }

    /// The column that a flag names.
    fn find(&self, wanted: &str) -> Result<Option<usize>, Fault> {
        let plain = |name: &str| Words::of(name).joined();
        let without_unit = |name: &String| plain(name.split(['[', '(']).next().unwrap_or_default());
        let found = (self.names.iter().position(|name| plain(name) == plain(wanted)))
            .or_else(|| self.names.iter().position(|name| without_unit(name) == plain(wanted)))
            .or_else(|| wanted.parse::<usize>().ok()?.checked_sub(1).filter(|at| *at < self.names.len()));
        match found {
            None if !self.strict => {
                Err(Fault::new(format!("there is no column {wanted:?}")).help(self.listing()))
            }
            found => Ok(found),
        }
    }

    pub fn listing(&self) -> String {
        match self.names.iter().all(String::is_empty) {
            true => format!("it has no header, and its columns are numbered 1 to {}", self.names.len()),
            false => format!("its columns are: {}", excerpt(&self.names.join(", "), 300)),
        }
    }

    pub fn plan(self, options: &Options) -> Result<Plan, Fault> {
        let time = self.time(options)?;
        let is_time =
            |at: &usize| time.as_ref().is_some_and(|time| time.at == *at || time.date_at == Some(*at));
        let free: Vec<usize> = (0..self.names.len()).filter(|at| !is_time(at)).collect();
        let named = |names: &[&str]| {
            free.iter().copied().find(|&at| names.contains(&&*Words::of(&self.names[at]).joined()))
        };
        let lone_value = named(&["value", "reading"]);
        let metric = named(&["metric", "metric name", "field", "key", "measurement", "name", "series"])
            .filter(|&at| lone_value.is_some() && self.cells(at).any(|cell| Meaning::of(cell).is_some()));

        let mut notes = Vec::new();
        let mut keys = self.keys(&free, options)?;
        keys.retain(|key| Some(key.0) != metric);
        let mut values = match lone_value.filter(|_| metric.is_some()) {
            Some(at) => vec![(at, Meaning::power(""))],
            None => self.meanings(&free, options)?,
        };
        keys.retain(|key| values.iter().all(|value| value.0 != key.0));
        let spare = |keys: &[(usize, Key)], values: &[(usize, Meaning)]| -> Vec<usize> {
            let is_spare =
                |at: &usize| keys.iter().all(|key| key.0 != *at) && values.iter().all(|value| value.0 != *at);
            free.iter().copied().filter(is_spare).filter(|at| Some(*at) != metric).collect()
        };
        if keys.is_empty() && time.is_some() && !self.strict {
            keys.extend(self.unnamed_key(&spare(&keys, &values), time.as_ref().map_or(0, |time| time.at)));
        }
        if !self.strict && time.is_some() && values.iter().all(|value| !value.1.quantity.is_draw()) {
            let guessed = self.unnamed_power(&spare(&keys, &values));
            if let (Some(first), None) = (guessed.first(), options.unit) {
                let others = if guessed.len() > 1 { " and the like" } else { "" };
                notes.push(format!(
                    "No column says that it is power, so {:?}{others} was read as watts.",
                    self.title(*first)
                ));
            }
            values.extend(guessed.into_iter().map(|at| (at, Meaning::power(&self.names[at]))));
        }

        let shared_mark =
            options.decimal.or_else(|| number::mark_of(free.iter().flat_map(|&at| self.cells(at).take(50))));
        let mut values: Vec<Value> = Vec::from_iter(values.into_iter().map(|(at, meaning)| {
            Value {
                at,
                mark: options
                    .decimal
                    .or_else(|| number::mark_of(self.cells(at)))
                    .or(shared_mark)
                    .unwrap_or(self.mark),
                meaning: Meaning { name: self.title(at), ..meaning }.in_unit(options.unit),
                device: None,
            }
        }));
        self.name_devices(&mut values);
        let always_named = keys.iter().any(|key| self.cells(key.0).count() * 2 > self.sample.len().min(400));
        Ok(Plan { names: self.names, time, keys, always_named, metric, values, notes })
    }

    fn time(&self, options: &Options) -> Result<Option<Time>, Fault> {
        let column = |at: usize| {
            let words = Words::of(&self.names[at]);
            let ticks = [
                (["ms", "millis"], 1e3),
                (["us", "micros"], 1.0),
                (["ns", "nanos"], 1e-3),
                (["min", "minutes"], 6e7),
                (["h", "hours"], 3.6e9),
            ];
            let tick = ticks.iter().find(|(names, _)| words.has(names));
            let small_numbers = tick.map_or(SmallNumbers::Seconds, |tick| SmallNumbers::Ticks(tick.1));
            let format = stamp::Format { order: options.date_order, year: None, small_numbers };
            let format = format.learn(self.sample.iter().filter_map(|row| row.get(at)).map(String::as_str));
            Some(Time { at, date_at: None, format, clock: self.clock(at, format)? })
        };
        let all = || 0..self.names.len();
        let is_named = |at: &usize| {
            let words = Words::of(&self.names[*at]);
            words.has(&["timestamp", "time", "datetime", "date", "ts", "epoch", "unix", "elapsed", "zeit"])
                || matches!(&*words.joined(), "t" | "t s" | "t ms" | "seconds" | "sec" | "secs")
        };
        let is_dated = |time: &Time| time.clock <= Clock::Local;
        let is_spelled = |time: &Time| !self.is_numeric(time.at) || time.at == 0 && !self.strict;
        let found = match &options.time_column {
            Some(wanted) => self.find(wanted)?.map(|at| (at, column(at))),
            None => (all().filter(is_named).filter_map(column).find(is_dated))
                .or_else(|| {
                    all()
                        .filter(|at| Meaning::of(&self.names[*at]).is_none())
                        .filter_map(column)
                        .find(|time| time.clock != Clock::Elapsed && is_spelled(time))
                })
                .or_else(|| all().filter(is_named).find_map(column))
                .map(|time| (time.at, Some(time)))
                .or_else(|| {
                    Some((
                        all().find(|at| {
                            matches!(&*Words::of(&self.names[*at]).joined(), "timestamp" | "time")
                        })?,
                        None,
                    ))
                }),
        };
        // A time column that cannot be read is kept, so that the first row says why.
        let unread =
            |at| Time { at, date_at: None, format: stamp::Format::default(), clock: Clock::Absolute };
        Ok(found.map(|(at, time)| {
            let time = time.unwrap_or_else(|| unread(at));
            let date_alone = is_dated(&time)
                && self.cells(at).all(|cell| !cell.contains(':') && cell.len() <= 11)
                && (time.clock == Clock::Local && !self.is_numeric(at));
            let compact_date = time.clock == Clock::Elapsed && self.mostly(at, |cell| cell.len() == 8);
            let hours = |at| column(at).filter(|time| time.clock == Clock::TimeOfDay);
            let dated = |date_at, at| Time { at, date_at: Some(date_at), clock: Clock::Local, ..time };
            match all().find_map(hours) {
                Some(hours) if date_alone || compact_date => dated(at, hours.at),
                Some(_) if time.clock == Clock::TimeOfDay => {
                    let date = all().find(|&at| Words::of(&self.names[at]).joined() == "date");
                    date.filter(|date| *date != at).map_or(Time { ..time }, |date| dated(date, at))
                }
                _ => time,
            }
        }))
    }

    fn keys(&self, free: &[usize], options: &Options) -> Result<Vec<(usize, Key)>, Fault> {
        if let Some((last, others)) = options.device_columns.split_last() {
            let hosts = others.iter().map(|name| Ok(self.find(name)?.map(|at| (at, Key::Host(0)))));
            let keys = hosts.chain([self.find(last).map(|at| at.map(|at| (at, Key::Index(0))))]);
            return keys.filter_map(Result::transpose).collect();
        }
        let key = |at: usize| match Key::of(&self.names[at]) {
            None if self.mostly(at, |cell| cell.starts_with("GPU-") && cell.len() == 40) => Some(Key::Uuid),
            // A row number, as pandas writes one; or a wide table's column for the whole node.
            Some(Key::Index(_) | Key::Name | Key::Host(_)) if self.is_measured(at) => None,
            key => key,
        };
        Ok(free.iter().filter_map(|&at| Some((at, key(at)?))).collect())
    }

    /// Whether a column is numbers that never repeat, or that are no whole numbers.
    fn is_measured(&self, at: usize) -> bool {
        let numbers: Vec<f64> =
            self.cells(at).filter_map(|cell| Some(number::parse(cell, Mark::Point).ok()??.0)).collect();
        let counts_rows = matches!(&*self.names[at].to_lowercase(), "index" | "id" | "idx")
            && numbers.len() > 64
            && numbers.windows(2).all(|pair| pair[1] > pair[0])
            && self.names.iter().enumerate().any(|(other, name)| other != at && Key::of(name).is_some());
        let fractional = self.is_numeric(at) && numbers.iter().any(|number| number.fract() != 0.0);
        counts_rows || fractional || self.unit_in_cells(at).is_some()
    }

    fn meanings(&self, free: &[usize], options: &Options) -> Result<Vec<(usize, Meaning)>, Fault> {
        let mut seen_unnamed_power = false;
        let mut meaning = |at: usize| {
            let name = self.names[at].split('{').next().unwrap_or_default();
            let words = Words::of(name);
            let in_cells = self.unit_in_cells(at);
            match Meaning::of(name) {
                Some(meaning) => Some(Meaning { scale: meaning.scale.or(in_cells.map(|_| 1.0)), ..meaning }),
                // With no header, watts after the first are limits or other views of the same card.
                None if self.names[at].is_empty()
                    && in_cells.is_some()
                    && std::mem::replace(&mut seen_unnamed_power, true) =>
                {
                    None
                }
                None if words.is_other_measure() && !words.is_cpu() => None,
                None => in_cells
                    .map(|unit| Meaning { scale: Some(1.0), ..Meaning::power(name).in_unit(Some(unit)) }),
            }
        };
        let holds_numbers = |at: &usize| {
            self.cells(*at).next().is_none()
                || self.cells(*at).any(|cell| number::parse(cell, Mark::Point).is_ok())
        };
        let mut found: Vec<_> = free.iter().copied().filter_map(|at| Some((at, meaning(at)?))).collect();
        if self.strict || found.iter().any(|(at, meaning)| meaning.quantity.is_draw() && holds_numbers(at)) {
            found.retain(|(at, _)| holds_numbers(at));
        }
        if !options.power_columns.is_empty() {
            found.retain(|(_, meaning)| !meaning.quantity.is_draw());
            for wanted in &options.power_columns {
                let Some(at) = self.find(wanted)? else { continue };
                let own = Meaning::of(&self.names[at]).filter(|meaning| meaning.quantity.is_draw());
                found.retain(|found| found.0 != at);
                found.push((
                    at,
                    own.unwrap_or_else(|| Meaning {
                        quantity: Quantity::Power,
                        ..Meaning::power(&self.names[at])
                    }),
                ));
            }
        }
        if let Some(at) =
            options.utilisation_column.as_ref().map(|wanted| self.find(wanted)).transpose()?.flatten()
        {
            found.retain(|found| found.0 != at && found.1.quantity != Quantity::Utilisation);
            found.push((at, Meaning { quantity: Quantity::Utilisation, ..Meaning::power("") }));
        }
        Ok(found)
    }

    /// A column that no name marks as the device's, but whose few values take turns.
    fn unnamed_key(&self, spare: &[usize], time_at: usize) -> Option<(usize, Key)> {
        let takes_turns = |&at: &usize| {
            let cells: Vec<&str> = self.cells(at).collect();
            let Some(round) = cells.iter().skip(1).position(|cell| *cell == cells[0]).map(|at| at + 1) else {
                return false;
            };
            let in_turn = cells.iter().zip(&cells[round..]).filter(|(a, b)| a == b).count() * 10
                >= (cells.len() - round) * 8;
            let counts_up = cells[..round].iter().enumerate().all(|(index, cell)| cell.parse() == Ok(index));
            let shares_times = self.cells(time_at).zip(self.cells(time_at).skip(1)).any(|(a, b)| a == b);
            round > 1
                && in_turn
                && if self.is_numeric(at) { counts_up } else { shares_times || self.names[at].is_empty() }
        };
        let mut plausible = spare.iter().filter(|&&at| {
            !Words::of(&self.names[at]).is_other_measure() && self.unit_in_cells(at).is_none()
        });
        plausible.find(|at| takes_turns(at) || self.mostly(**at, is_card)).map(|&at| (at, Key::Index(0)))
    }

    /// Columns of bare numbers that are named like devices, or the only one there is.
    fn unnamed_power(&self, spare: &[usize]) -> Vec<usize> {
        let numeric: Vec<usize> = spare.iter().copied().filter(|&at| self.is_numeric(at)).collect();
        let fits = |at: &usize| {
            let name = &self.names[*at];
            let words = Words::of(name.split('{').next().unwrap_or_default());
            let alone = numeric.len() == 1 && matches!(&*words.joined(), "" | "value" | "reading");
            let is_device =
                words.has_number() || words.scope() != super::Scope::Unnamed || name.contains('{');
            alone || is_device && (!words.is_other_measure() || words.is_cpu())
        };
        numeric.iter().copied().filter(fits).collect()
    }

    /// In a wide table, each column's name says which device it is.
    fn name_devices(&self, values: &mut [Value]) {
        let draws: Vec<String> = values
            .iter()
            .filter(|value| value.meaning.quantity.is_draw())
            .map(|value| value.meaning.rest.to_lowercase())
            .collect();
        let several = draws.iter().all(|rest| !rest.is_empty()) && draws.iter().any(|rest| *rest != draws[0]);
        let names: Vec<String> = values.iter().map(|value| self.names[value.at].to_lowercase()).collect();
        for (index, value) in values.iter_mut().enumerate() {
            let rest = &value.meaning.rest;
            let is_own = Words::of(rest).has_number() || several && draws.contains(&rest.to_lowercase());
            value.device = exposition::labels_in(&self.names[value.at])
                .map(|labels| Identity::of_labels(labels.iter().map(|(name, value)| (*name, &**value))))
                .or_else(|| is_own.then(|| Identity { label: rest.clone(), ..Identity::default() }));
            // Grafana names every host's first card `GPU 0`.
            let repeats = names[..index].iter().filter(|name| **name == names[index]).count();
            if let Some(device) = value.device.as_mut().filter(|_| repeats > 0) {
                device.label += &format!(" ({})", repeats + 1);
            }
        }
    }
}

impl Plan {
    pub fn has_power(&self) -> bool {
        self.values.iter().any(|value| value.meaning.quantity.is_draw())
    }
}
