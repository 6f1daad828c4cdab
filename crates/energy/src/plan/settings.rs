//! A node measured at several batch sizes or concurrencies, ranked by energy.

use std::io::Read;

use wattchdog_text::number::{self, Mark};
use wattchdog_text::stream::{Stream, mend_line_ends, text};
use wattchdog_text::table::{Layout, for_each_row};

use super::{Demand, Fleet, Policy, Strategy};
use crate::Fault;
use crate::cost::{Machine, Point, Share};
use crate::read::vocabulary::Words;
use crate::read::{Meaning, Quantity, Unit, tokens};
use crate::units::{Seconds, Watts};

const LIMIT: usize = 256 << 10;
const PLAINEST: &str = "the simplest file has the header batch,watts,tokens_per_second,latency_ms";

pub struct Setting {
    pub name: String,
    pub loaded: Watts,
    pub rate: f64,
    pub latency: Option<Seconds>,
}

pub struct Ranked {
    pub setting: Setting,
    pub is_fast_enough: bool,
    /// One node, running flat out.
    pub flat_out: Point,
    /// The fewest such nodes that keep the headroom, where there is demand and a floor.
    pub fleet: Option<Fleet>,
}

impl Setting {
    pub fn node(&self, idle: Option<Watts>) -> Machine {
        Machine {
            idle,
            loaded: Some(self.loaded),
            full_rate: Some(self.rate),
        }
    }
}

/// Those within the limit first, and each by the energy that it would take.
pub fn rank(
    settings: Vec<Setting>,
    limit: Option<Seconds>,
    idle: Option<Watts>,
    traffic: Option<(&Demand, &Policy)>,
) -> Result<Vec<Ranked>, Fault> {
    if limit.is_some() && settings.iter().all(|setting| setting.latency.is_none()) {
        return Err(
            Fault::new("there is no latency column to compare with --max-latency").help(PLAINEST),
        );
    }
    let mut all = Vec::new();
    for setting in settings {
        let node = setting.node(idle).checked()?;
        let fleet = traffic
            .filter(|_| idle.is_some())
            .map(|(demand, policy)| Fleet::of(Strategy::Headroom, &node, demand, policy));
        // A latency that was not measured has not met the limit.
        let is_fast_enough = limit.is_none_or(|limit| {
            setting
                .latency
                .is_some_and(|latency| latency.0 <= limit.0 + 1e-9)
        });
        all.push(Ranked {
            is_fast_enough,
            flat_out: node.at(Share::ALL),
            fleet: fleet.transpose()?,
            setting,
        });
    }
    let energy = |ranked: &Ranked| {
        ranked
            .fleet
            .as_ref()
            .and_then(|fleet| fleet.point.power)
            .map_or(ranked.setting.loaded.0 / ranked.setting.rate, |power| {
                power.0
            })
    };
    all.sort_by(|a, b| {
        b.is_fast_enough
            .cmp(&a.is_fast_enough)
            .then(energy(a).total_cmp(&energy(b)))
    });
    Ok(all)
}

struct Columns {
    names: Vec<usize>,
    /// Each with what its header says that one of its units is worth.
    power: (usize, Option<f64>),
    rate: (usize, Option<f64>),
    latency: Option<(usize, Option<f64>)>,
}

fn seconds_in(unit: &str) -> Option<f64> {
    match unit {
        "ms" | "millis" | "milliseconds" => Some(1e-3),
        "s" | "sec" | "secs" | "seconds" => Some(1.0),
        _ => None,
    }
}

impl Columns {
    fn of(header: &[String], latency: Option<&str>) -> Result<Self, Fault> {
        let all = |is: &dyn Fn(&str) -> bool| {
            Vec::from_iter((0..header.len()).filter(|at| is(&header[*at])))
        };
        let one = |found: Vec<usize>, what: &str| match found[..] {
            [at] => Ok(at),
            [] => Err(Fault::new(format!("this has no column of {what}")).help(PLAINEST)),
            _ => {
                let names = Vec::from_iter(found.iter().map(|at| format!("{:?}", header[*at])))
                    .join(" and ");
                let help = if what == "latency" {
                    "name one with --latency-column"
                } else {
                    "keep one"
                };
                Err(Fault::new(format!("{names} could each be the {what}")).help(help))
            }
        };
        let is_power = |name: &str| {
            Meaning::of(name).is_some_and(|meaning| meaning.quantity == Quantity::Power)
                && !Words::of(name).has(&["idle", "per"])
        };
        let is_rate = |name: &str| {
            tokens::meaning(name).is_some_and(|meaning| meaning.quantity == Quantity::TokenRate)
                || Words::of(name).joined() == "throughput"
        };
        let latencies = all(&|name| match latency {
            Some(wanted) => Words::of(name).joined() == Words::of(wanted).joined(),
            None => Words::of(name).has(&["latency", "ttft", "tpot", "itl"]),
        });
        let latency = (latency.is_some() || !latencies.is_empty())
            .then(|| one(latencies, "latency"))
            .transpose()?;
        let (power, rate) = (
            one(all(&is_power), "watts")?,
            one(all(&is_rate), "tokens a second")?,
        );
        let names = all(&|name| {
            Words::of(name).has(&[
                "batch",
                "concurrency",
                "name",
                "setting",
                "config",
                "label",
                "users",
            ])
        });
        Ok(Self {
            names: if names.is_empty() { vec![0] } else { names },
            power: (
                power,
                Meaning::of(&header[power])
                    .and_then(|meaning| meaning.scale)
                    .or(Some(1.0)),
            ),
            rate: (rate, Some(1.0)),
            latency: latency.map(|at| {
                (
                    at,
                    Words::of(&header[at])
                        .joined()
                        .split(' ')
                        .find_map(seconds_in),
                )
            }),
        })
    }
}

pub fn read(
    source: impl Read + Send,
    latency_column: Option<&str>,
    decimal: Option<Mark>,
) -> Result<Vec<Setting>, Fault> {
    let stream = Stream::open(source)?;
    let layout = Layout::find(&stream.head());
    let columns = Columns::of(&layout.header, latency_column)
        .map_err(|fault| fault.after(layout.header_line))?;
    let usual = if layout.separator == b';' {
        Mark::Unknown
    } else {
        Mark::LikelyPoint
    };
    let mark = decimal
        .or_else(|| number::mark_of(layout.sample.iter().flatten().map(String::as_str)))
        .unwrap_or(usual);
    let (mut bytes, mut settings) = (stream.rest(LIMIT)?, Vec::new());
    mend_line_ends(&mut bytes);
    for_each_row(&bytes, layout.separator, |line, cells| {
        if line < layout.first_line || crate::read::is_no_data(&layout.header, true, cells) {
            return Ok(());
        }
        let cell = |at: usize| {
            text(cells.get(at).copied().unwrap_or_default())
                .trim()
                .to_owned()
        };
        let figure = |(at, scale): (usize, Option<f64>), unit_of: fn(&str) -> Option<f64>| {
            let (cell, name) = (cell(at), &layout.header[at]);
            let refuse = |why: &dyn std::fmt::Display| {
                Fault::cell(&cell, format_args!("under {name:?} {why}")).after(line)
            };
            match number::parse(&cell, mark).map_err(|error| {
                refuse(&error).help("--decimal point or --decimal comma gives the decimal mark")
            })? {
                Some((value, _)) if !(1e-9..1e12).contains(&value) => {
                    Err(refuse(&"must be above 0"))
                }
                Some((value, "")) => scale
                    .map(|scale| Some(value * scale))
                    .ok_or_else(|| refuse(&"has no unit").help(PLAINEST)),
                Some((value, unit)) => unit_of(unit)
                    .map(|size| Some(value * size))
                    .ok_or_else(|| refuse(&"has the wrong unit")),
                None => Ok(None),
            }
        };
        if (layout.header.len()..cells.len()).any(|at| !cell(at).is_empty()) {
            return Err(Fault::new("this has more cells than the header")
                .after(line)
                .help("a decimal comma needs quotes"));
        }
        let watts_in = |unit: &str| {
            Unit::of_cell(unit)
                .filter(|unit| unit.quantity == Quantity::Power)
                .map(|unit| unit.size)
        };
        let (Some(watts), Some(rate)) = (
            figure(columns.power, watts_in)?,
            figure(columns.rate, |_| None)?,
        ) else {
            return Err(Fault::new("this row lacks its watts or its tokens a second").after(line));
        };
        let latency = columns
            .latency
            .map(|column| figure(column, seconds_in))
            .transpose()?
            .flatten();
        let part = |at: &usize| match cell(*at).parse::<f64>() {
            Ok(number) => format!("{} {number}", Words::of(&layout.header[*at]).joined()),
            Err(_) => cell(*at),
        };
        let name = Vec::from_iter(columns.names.iter().map(part)).join(", ");
        settings.push(Setting {
            name,
            loaded: Watts(watts),
            rate,
            latency: latency.map(Seconds),
        });
        Ok(())
    })?;
    if settings.is_empty() {
        Err(Fault::new("this has no rows").help(PLAINEST))
    } else {
        Ok(settings)
    }
}
