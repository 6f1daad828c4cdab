//! Picks, from all that was read, the series that can be added up: one for each device, and no totals.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wattchdog_text::stamp::Clock;

use super::activity::{activities, gauges};
use super::clean::{Clean, levels};
use super::counter::Counter;
use super::names::{name, named};
use super::{Counts, Device, PeerGroup, Samples, Trace};
use crate::read::vocabulary::Words;
use crate::read::{Identity, Options, Quantity, Scope, Series};
use crate::stats;
use crate::units::percent;
use wattchdog_text::display::{excerpt, figure};

/// A name with so few readings, where the others have twenty times as many, is a slip and no device.
const STRAY_READINGS: u64 = 3;

pub fn devices(
    mut all: Vec<Clean>,
    clock: Option<Clock>,
    mut notes: Vec<String>,
    options: &Options,
) -> Trace {
    all.iter_mut()
        .for_each(|clean| read_label(&mut clean.series));
    let (mut draws, others): (Vec<_>, Vec<_>) = all
        .into_iter()
        .partition(|clean| clean.series.meaning.quantity.is_draw());
    let is_usable = |clean: &Clean| {
        clean.counts.used > u64::from(clean.series.meaning.quantity == Quantity::Energy)
    };
    let silent: Vec<Clean> = draws.extract_if(.., |clean| !is_usable(clean)).collect();

    leave_out_strays(&mut draws, &mut notes);

    let scope_of = |clean: &Clean| clean.series.meaning.scope;
    let scope = draws.iter().map(scope_of).min().unwrap_or(Scope::Unnamed);
    let mut wider: Vec<Clean> = draws
        .extract_if(.., |clean| scope_of(clean) > scope.max(Scope::Unnamed))
        .collect();
    // Beside named cards, what names no card is their host, their sum or their mean.
    let names_a_card = |clean: &Clean| {
        !(clean.series.identity.label.is_empty() && clean.series.identity.uuid.is_empty())
    };
    if draws.iter().any(names_a_card) {
        wider.extend(draws.extract_if(.., |clean| {
            scope_of(clean) == Scope::Unnamed && !names_a_card(clean)
        }));
    }
    wider.extend(sum_of_others(&draws).map(|at| draws.remove(at)));
    if !wider.is_empty() {
        let name = |clean: &Clean| {
            let Series {
                identity, meaning, ..
            } = &clean.series;
            if Words::of(&identity.label).scope() > Scope::Unnamed {
                identity.label.clone()
            } else if identity.label.is_empty() && !identity.host.is_empty() {
                format!("{} of {}", meaning.name, identity.host)
            } else {
                meaning.name.clone()
            }
        };
        notes.push(format!(
            "Left out {}: it seems to total or contain the others.",
            list(wider.iter().map(name))
        ));
    }

    let mut by_device = BTreeMap::<String, Vec<Clean>>::new();
    draws.into_iter().for_each(|clean| {
        by_device
            .entry(clean.series.identity.key())
            .or_default()
            .push(clean)
    });
    let mut readings = Counts::default();
    let unheard: Vec<&Clean> = silent
        .iter()
        .filter(|clean| !by_device.contains_key(&clean.series.identity.key()))
        .collect();
    unheard.iter().for_each(|clean| {
        readings += Counts {
            used: 0,
            ..clean.counts
        }
    });
    let unheard = list(
        unheard
            .iter()
            .map(|clean| name(&clean.series.identity, true))
            .filter(|name| !name.is_empty()),
    );
    if !unheard.is_empty() {
        notes.push(format!(
            "There is no power reading for {unheard}, which is missing from every total."
        ));
    }

    let mut gauges = if options.with_gauges {
        gauges(&others)
    } else {
        BTreeMap::new()
    };
    let activities = activities(others);
    let (mut devices, mut read_from, mut counted) = (Vec::new(), BTreeSet::new(), Vec::new());
    for mut candidates in by_device.into_values() {
        let fullest = candidates
            .iter()
            .map(|clean| clean.counts.used)
            .max()
            .unwrap_or(0);
        candidates.sort_by_key(|clean| {
            (
                clean.counts.used * 2 < fullest,
                clean.series.meaning.quantity,
                clean.series.meaning.rank,
            )
        });
        let counter = candidates
            .iter()
            .find(|clean| clean.series.meaning.quantity == Quantity::Energy);
        counted.push(
            counter
                .filter(|_| candidates[0].series.meaning.quantity == Quantity::Power)
                .map(|clean| Counter::of(clean.series.readings()).0.energy()),
        );
        let (best, identity) = (
            candidates[0].series.meaning.name.clone(),
            candidates[0].series.identity.clone(),
        );
        candidates.retain(|clean| clean.series.meaning.name == best);
        candidates.iter().for_each(|clean| readings += clean.counts);
        read_from.insert(best);

        let of_host = Identity {
            host: identity.host.clone(),
            ..Identity::default()
        }
        .key();
        let keys = [identity.key(), of_host, Identity::default().key()];
        let activity = keys
            .iter()
            .filter_map(|key| activities.get(key))
            .min_by_key(|activity| activity.basis)
            .cloned();
        let allocations = std::mem::take(&mut candidates[0].series.allocations);
        let (power, counter) = add_parts(candidates, &mut readings);
        let peer_group = match &*identity.model {
            "" => PeerGroup::Host(identity.host.clone()),
            model => PeerGroup::Model(model.into()),
        };
        let gauges = gauges.remove(&identity.key()).unwrap_or_default();
        let identity = Arc::new(identity);
        devices.push(Device {
            id: String::new(),
            identity,
            peer_group,
            power,
            counter,
            activity,
            allocations,
            gauges,
        });
    }
    if readings.conflicting * 100 > readings.used {
        notes.push(format!(
            "{} of the readings ({}) differ from another of the same device and time, and were averaged. If they are of different cards, the totals are too low: name those with --device-column.",
            percent(readings.conflicting as f64 / (readings.used + readings.repeated) as f64),
            figure(readings.conflicting as f64, 1)
        ));
    }
    let is_coarse = |counter: &Counter| {
        counter
            .rises
            .iter()
            .filter(|rise| rise.amount == 0.0)
            .count()
            * 4
            > counter.rises.len() * 3
    };
    if devices
        .iter()
        .any(|device| device.counter.as_ref().is_some_and(is_coarse))
    {
        notes.push("The energy counter stands still at most readings, so power is known only between its updates. The total energy is right, but the updates can hide a period or create a false one.".into());
    }
    let counter_energy = counted.into_iter().sum();
    Trace {
        devices: named(devices, scope),
        scope,
        clock,
        read_from: read_from.into_iter().collect(),
        readings,
        counter_energy,
        notes,
    }
}

fn leave_out_strays(draws: &mut Vec<Clean>, notes: &mut Vec<String>) {
    let fullest = draws
        .iter()
        .map(|clean| clean.counts.used)
        .max()
        .unwrap_or(0);
    let is_stray =
        |clean: &Clean| clean.counts.used <= STRAY_READINGS && clean.counts.used * 20 < fullest;
    let real = draws.iter().filter(|clean| !is_stray(clean));
    // Nobody types a UUID, and a meter that is seldom read is no slip.
    let is_typed = |clean: &Clean| {
        clean.series.identity.uuid.is_empty() && !clean.series.identity.label.is_empty()
    };
    let columns = BTreeSet::from_iter(real.map(|clean| clean.series.meaning.name.clone()));
    let strays = draws.extract_if(.., |clean| {
        is_stray(clean) && is_typed(clean) && columns.contains(&clean.series.meaning.name)
    });
    let names = list(strays.map(|clean| name(&clean.series.identity, true)));
    if !names.is_empty() {
        notes.push(format!(
            "Left out {names}: a name with so few readings seems to be mistyped."
        ));
    }
}

/// In a long table, it is the device's name that says `total` or `cpu`.
fn read_label(series: &mut Series) {
    let Series {
        identity, meaning, ..
    } = series;
    let words = Words::of(&identity.label);
    if meaning.quantity == Quantity::Power && words.is_cpu() {
        meaning.quantity = Quantity::CpuPower;
    }
    if meaning.scope <= Scope::Unnamed {
        meaning.scope = match words.scope() {
            Scope::Unnamed
                if !identity.uuid.is_empty() || identity.label.parse::<u16>().is_ok() =>
            {
                Scope::Card
            }
            Scope::Unnamed => meaning.scope,
            // `node1:0` and `rack2-a100` are cards, named after where they are.
            Scope::Node | Scope::Rack
                if words.joined().split(' ').count() > 2
                    && !words.has(&["bmc", "ipmi", "pdu", "psu"]) =>
            {
                meaning.scope
            }
            scope => scope,
        };
    }
}

/// A series that equals the sum of all the others is their total, whatever it is called.
fn sum_of_others(draws: &[Clean]) -> Option<usize> {
    let length = draws.first()?.series.values.len();
    let in_step = |clean: &Clean| {
        clean.series.values.len() == length && clean.series.meaning.quantity == Quantity::Power
    };
    if draws.len() < 3 || length < 3 || !draws.iter().all(in_step) {
        return None;
    }
    let largest = (0..draws.len()).max_by(|a, b| {
        draws[*a]
            .series
            .values
            .get(0)
            .total_cmp(&draws[*b].series.values.get(0))
    })?;
    let largest_value = |at| draws[largest].series.values.get(at);
    let others = |at| {
        draws
            .iter()
            .map(|clean| clean.series.values.get(at))
            .sum::<f64>()
            - largest_value(at)
    };
    let mut some = stats::spread(length, 200);
    let varies = some.clone().any(|at| largest_value(at) != largest_value(0));
    (varies && some.all(|at| (largest_value(at) - others(at)).abs() <= 0.005 * largest_value(at)))
        .then_some(largest)
}

fn add_parts(parts: Vec<Clean>, readings: &mut Counts) -> (Samples, Option<Counter>) {
    if parts[0].series.meaning.quantity == Quantity::Energy {
        let counters = parts.iter().map(|part| Counter::of(part.series.readings()));
        let mut counters =
            counters.map(|(counter, falls)| (readings.counter_resets += falls, counter).1);
        let mut whole = counters.next().unwrap_or_default();
        counters.for_each(|part| whole.add(&part));
        let pauses = BTreeSet::from_iter(parts[0].series.pauses.iter().map(|pause| pause.start));
        whole.rises.retain(|rise| !pauses.contains(&rise.from));
        return (whole.power(), Some(whole));
    }
    let mut parts = parts.into_iter().map(|part| levels(part.series));
    let mut whole = parts.next().unwrap_or_default();
    for part in parts {
        let times: Vec<i64> = part.times.iter().collect();
        for (time, value) in whole.times.iter().zip(&mut whole.values) {
            *value += part.values[times
                .partition_point(|other| *other < time)
                .min(times.len() - 1)];
        }
    }
    (whole, None)
}

fn list(names: impl Iterator<Item = String>) -> String {
    let names: BTreeSet<String> = names.map(|name| format!("{name:?}")).collect();
    excerpt(&names.into_iter().collect::<Vec<_>>().join(", "), 120)
}
