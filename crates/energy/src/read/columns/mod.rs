//! Decides, from a header and the first rows, what each column of a table is.

mod keys;
mod time;
mod tokens;
mod values;

use wattchdog_text::display::excerpt;
use wattchdog_text::number::{self, Mark};
use wattchdog_text::stamp::{self, Clock};

use super::identity::Key;
use super::vocabulary::Words;
use super::{Identity, Meaning, Options, Owner, Scope, Unit};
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
    /// Its cells are numbers, of a unit that nothing states.
    pub is_bare: bool,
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
        let filled = self
            .sample
            .iter()
            .filter_map(move |row| row.get(at))
            .filter(|cell| !number::is_missing(cell));
        filled.map(String::as_str).take(400)
    }

    /// Whether nearly all of a column's cells are so. Its header may be repeated among them.
    fn mostly(&self, at: usize, is: impl Fn(&str) -> bool) -> bool {
        let (all, so) = self.cells(at).fold((0, 0), |(all, so), cell| {
            (all + 1, so + usize::from(is(cell)))
        });
        so * 2 > all || so * 2 == all && all > 0
    }

    fn is_numeric(&self, at: usize) -> bool {
        self.mostly(at, |cell| {
            matches!(number::parse(cell, Mark::Point), Ok(Some((_, ""))))
        })
    }

    fn unit_in_cells(&self, at: usize) -> Option<Unit> {
        let unit = |cell: &str| Unit::of_cell(number::parse(cell, Mark::Point).ok()??.1);
        self.cells(at)
            .find_map(unit)
            .filter(|_| self.mostly(at, |cell| unit(cell).is_some()))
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
        let found = (self
            .names
            .iter()
            .position(|name| plain(name) == plain(wanted)))
        .or_else(|| {
            self.names
                .iter()
                .position(|name| without_unit(name) == plain(wanted))
        })
        .or_else(|| {
            wanted
                .parse::<usize>()
                .ok()?
                .checked_sub(1)
                .filter(|at| *at < self.names.len())
        });
        match found {
            None if !self.strict => {
                Err(Fault::new(format!("there is no column {wanted:?}")).help(self.listing()))
            }
            found => Ok(found),
        }
    }

    pub fn listing(&self) -> String {
        match self.names.iter().all(String::is_empty) {
            true => format!(
                "it has no header, and its columns are numbered 1 to {}",
                self.names.len()
            ),
            false => format!("its columns are: {}", excerpt(&self.names.join(", "), 300)),
        }
    }

    pub fn plan(self, options: &Options) -> Result<Plan, Fault> {
        if let Some(wanted) = &options.tokens {
            return self.plan_tokens(wanted, options);
        }
        let time = self.time(options)?;
        let is_time = |at: &usize| {
            time.as_ref()
                .is_some_and(|time| time.at == *at || time.date_at == Some(*at))
        };
        let free: Vec<usize> = (0..self.names.len()).filter(|at| !is_time(at)).collect();
        let named = |names: &[&str]| {
            free.iter()
                .copied()
                .find(|&at| names.contains(&&*Words::of(&self.names[at]).joined()))
        };
        let lone_value = named(&["value", "reading"]);
        let metric = named(&[
            "metric",
            "metric name",
            "field",
            "key",
            "measurement",
            "name",
            "series",
        ])
        .filter(|&at| {
            lone_value.is_some() && self.cells(at).any(|cell| Meaning::of(cell).is_some())
        });

        let mut notes = Vec::new();
        let mut keys = self.keys(&free, time.as_ref(), options)?;
        keys.retain(|key| Some(key.0) != metric);
        let mut values = match lone_value.filter(|_| metric.is_some()) {
            Some(at) => vec![(at, Meaning::power(""))],
            None => self.meanings(&free, options)?,
        };
        keys.retain(|key| values.iter().all(|value| value.0 != key.0));
        let spare = |keys: &[(usize, Key)], values: &[(usize, Meaning)]| -> Vec<usize> {
            let is_spare = |at: &usize| {
                keys.iter().all(|key| key.0 != *at) && values.iter().all(|value| value.0 != *at)
            };
            free.iter()
                .copied()
                .filter(is_spare)
                .filter(|at| Some(*at) != metric)
                .collect()
        };
        if keys.is_empty() && time.is_some() && !self.strict {
            keys.extend(self.unnamed_key(
                &spare(&keys, &values),
                time.as_ref().map_or(0, |time| time.at),
            ));
        }
        if options.device_columns.is_empty() && !self.strict {
            keys.extend(self.further_key(&spare(&keys, &values), &keys));
        }
        let narrowest = values
            .iter()
            .filter(|value| value.1.quantity.is_draw())
            .map(|value| value.1.scope)
            .min();
        if !self.strict
            && time.is_some()
            && options.power_columns.is_empty()
            && narrowest.is_none_or(|scope| scope == Scope::Total)
        {
            let guessed = self.unnamed_power(&spare(&keys, &values));
            let time_at = time.as_ref().map_or(0, |time| time.at);
            if let Some(at) = guessed
                .iter()
                .find(|at| self.is_reading_of_a_card(**at, time_at))
            {
                let fault = Fault::cell(
                    &self.names[*at],
                    "could be a card's number, its power, its clock or its load",
                );
                return Err(fault.help(format!(
                    "{}; name the power with --power-column",
                    self.listing()
                )));
            }
            if let (Some(first), None) = (guessed.first(), options.unit) {
                let others = if guessed.len() > 1 {
                    " and the like"
                } else {
                    ""
                };
                notes.push(format!(
                    "No column says that it is power, so {:?}{others} was read as watts.",
                    self.title(*first)
                ));
            }
            values.extend(
                guessed
                    .into_iter()
                    .map(|at| (at, Meaning::power(&self.names[at]))),
            );
        }

        let always_named = keys
            .iter()
            .any(|key| self.cells(key.0).count() * 2 > self.sample.len().min(400));
        if let Some(by) = options.owners_by.as_ref().filter(|_| time.is_some()) {
            let names_an_owner =
                |at: &usize| Owner::is_named_by(&self.names[*at], by, &options.kept_labels);
            let owners = spare(&keys, &values).into_iter().filter(names_an_owner);
            keys.extend(owners.map(|at| (at, Key::Owner)));
        }
        let mut values = self.values(values, &free, options);
        self.name_devices(&mut values);
        values.extend(self.durations(&values, &free, options));
        Ok(Plan {
            names: self.names,
            time,
            keys,
            always_named,
            metric,
            values,
            notes,
        })
    }
}

impl Plan {
    pub fn has_power(&self) -> bool {
        self.values
            .iter()
            .any(|value| value.meaning.quantity.is_draw())
    }
}
