//! Which columns hold readings, and of what.

use wattchdog_text::number::{self, Mark};

use super::{Columns, Value};
use crate::Fault;
use crate::read::vocabulary::Words;
use crate::read::{Identity, Meaning, Options, Quantity, Scope, Unit, exposition};

impl Columns<'_> {
    pub(super) fn meanings(
        &self,
        free: &[usize],
        options: &Options,
    ) -> Result<Vec<(usize, Meaning)>, Fault> {
        if let Some(cards) = self
            .pyjoules_cards()
            .filter(|_| options.power_columns.is_empty())
        {
            return Ok(cards);
        }
        let mut seen_unnamed_power = false;
        let mut meaning = |at: usize| {
            let name = self.names[at].split('{').next().unwrap_or_default();
            let words = Words::of(name);
            let in_cells = self.unit_in_cells(at);
            match options.meaning_of_reading(name) {
                Some(meaning) => Some(Meaning {
                    scale: meaning.scale.or(in_cells.map(|_| 1.0)),
                    ..meaning
                }),
                // With no header, watts after the first are limits or other views of the same card.
                None if self.names[at].is_empty()
                    && in_cells.is_some()
                    && std::mem::replace(&mut seen_unnamed_power, true) =>
                {
                    None
                }
                None if words.is_other_measure() && !words.is_cpu() => None,
                None => in_cells.map(|unit| Meaning {
                    scale: Some(1.0),
                    ..Meaning::power(name).in_unit(Some(unit))
                }),
            }
        };
        let holds_numbers = |at: &usize| {
            self.cells(*at).next().is_none()
                || self
                    .cells(*at)
                    .any(|cell| number::parse(cell, Mark::Point).is_ok())
        };
        let mut found: Vec<_> = free
            .iter()
            .copied()
            .filter_map(|at| Some((at, meaning(at)?)))
            .collect();
        if self.strict
            || found
                .iter()
                .any(|(at, meaning)| meaning.quantity.is_draw() && holds_numbers(at))
        {
            found.retain(|(at, _)| holds_numbers(at));
        }
        if !options.power_columns.is_empty() {
            found.retain(|(_, meaning)| !meaning.quantity.is_draw());
            for wanted in &options.power_columns {
                let Some(at) = self.find(wanted)? else {
                    continue;
                };
                let named =
                    Meaning::of(&self.names[at]).filter(|meaning| meaning.quantity.is_draw());
                found.retain(|found| found.0 != at);
                found.push((
                    at,
                    named.unwrap_or_else(|| Meaning {
                        quantity: Quantity::Power,
                        ..Meaning::power(&self.names[at])
                    }),
                ));
            }
        }
        if let Some(at) = options
            .utilisation_column
            .as_ref()
            .map(|wanted| self.find(wanted))
            .transpose()?
            .flatten()
        {
            found.retain(|found| found.0 != at && found.1.quantity != Quantity::Utilisation);
            found.push((
                at,
                Meaning {
                    quantity: Quantity::Utilisation,
                    ..Meaning::power("")
                },
            ));
        }
        Ok(found)
    }

    /// pyJoules states no unit. Its cards are in millijoules, and its other columns are the CPU's.
    fn pyjoules_cards(&self) -> Option<Vec<(usize, Meaning)>> {
        let names = Vec::from_iter(self.names.iter().map(|name| Words::of(name).joined()));
        if !["timestamp", "tag", "duration"]
            .iter()
            .all(|wanted| names.iter().any(|name| name == wanted))
        {
            return None;
        }
        let cards = (0..names.len()).filter(|at| names[*at].starts_with("nvidia gpu "));
        let cards = cards.map(|at| {
            (
                at,
                Meaning::power(&self.names[at]).in_unit(Unit::of_cell("mJ")),
            )
        });
        Some(Vec::from_iter(cards)).filter(|cards| !cards.is_empty())
    }

    /// The column that says how long each row's energy was measured, in a table that has no power.
    pub(super) fn durations(
        &self,
        values: &[Value],
        free: &[usize],
        options: &Options,
    ) -> Vec<Value> {
        let has = |quantity| {
            values
                .iter()
                .any(|value| value.meaning.quantity == quantity)
        };
        if !has(Quantity::Energy) || has(Quantity::Power) {
            return Vec::new();
        }
        let column = free.iter().find_map(|&at| {
            let scale = match &*Words::of(&self.names[at]).joined() {
                "duration" | "duration s" | "duration sec" | "duration seconds" => 1.0,
                "duration ms" => 1e-3,
                _ => return None,
            };
            let meaning = Meaning {
                quantity: Quantity::Duration,
                scale: Some(scale),
                ..Meaning::power("")
            };
            self.is_numeric(at).then_some((at, meaning))
        });
        self.values(Vec::from_iter(column), free, options)
    }

    /// Each with its decimal mark and its unit.
    pub(super) fn values(
        &self,
        values: Vec<(usize, Meaning)>,
        free: &[usize],
        options: &Options,
    ) -> Vec<Value> {
        let shared_mark = options
            .decimal
            .or_else(|| number::mark_of(free.iter().flat_map(|&at| self.cells(at).take(50))));
        Vec::from_iter(values.into_iter().map(|(at, meaning)| {
            Value {
                at,
                mark: options
                    .decimal
                    .or_else(|| number::mark_of(self.cells(at)))
                    .or(shared_mark)
                    .unwrap_or(self.mark),
                meaning: Meaning {
                    name: self.title(at),
                    ..meaning
                }
                .in_unit(options.unit),
                device: None,
            }
        }))
    }

    /// Columns of bare numbers that are named like devices, or the only one there is.
    pub(super) fn unnamed_power(&self, spare: &[usize]) -> Vec<usize> {
        let numeric: Vec<usize> = spare
            .iter()
            .copied()
            .filter(|&at| self.is_numeric(at))
            .collect();
        let fits = |at: &usize| {
            let name = &self.names[*at];
            let words = Words::of(name.split('{').next().unwrap_or_default());
            let alone = numeric.len() == 1 && matches!(&*words.joined(), "" | "value" | "reading");
            let is_device =
                words.has_number() || words.scope() != Scope::Unnamed || name.contains('{');
            alone || is_device && (!words.is_other_measure() || words.is_cpu())
        };
        numeric.iter().copied().filter(fits).collect()
    }

    /// In a wide table, each column's name says which device it is.
    pub(super) fn name_devices(&self, values: &mut [Value]) {
        let draws: Vec<String> = values
            .iter()
            .filter(|value| value.meaning.quantity.is_draw())
            .map(|value| value.meaning.rest.to_lowercase())
            .collect();
        let several =
            draws.iter().all(|rest| !rest.is_empty()) && draws.iter().any(|rest| *rest != draws[0]);
        let names: Vec<String> = values
            .iter()
            .map(|value| self.names[value.at].to_lowercase())
            .collect();
        for (index, value) in values.iter_mut().enumerate() {
            let rest = &value.meaning.rest;
            let is_own =
                Words::of(rest).has_number() || several && draws.contains(&rest.to_lowercase());
            value.device = exposition::labels_in(&self.names[value.at])
                .map(|labels| {
                    Identity::of_labels(labels.iter().map(|(name, value)| (*name, &**value)))
                })
                .or_else(|| {
                    is_own.then(|| Identity {
                        label: rest.clone(),
                        ..Identity::default()
                    })
                });
            // Grafana names every host's first card `GPU 0`.
            let repeats = names[..index]
                .iter()
                .filter(|name| **name == names[index])
                .count();
            if let Some(device) = value.device.as_mut().filter(|_| repeats > 0) {
                device.label += &format!(" ({})", repeats + 1);
            }
        }
    }
}
