//! How often a fleet fails, how long its repairs take, and what that costs.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use crate::history::{Ending, MachineLife, Outage, hours_within};
use crate::ledger::Place;

/// A fault is a repeat if its machine came back from another within this.
pub const REPEAT_WITHIN: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Copy, PartialEq, serde::Serialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Dimension {
    Provider,
    InstanceType,
    Zone,
}

impl Dimension {
    pub const ALL: [Self; 3] = [Self::Provider, Self::InstanceType, Self::Zone];

    pub fn of(self, place: &Place) -> &str {
        match self {
            Self::Provider => &place.provider,
            Self::InstanceType => &place.instance_type,
            Self::Zone => &place.zone,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Figures {
    pub machines: u64,
    pub gpu_hours: f64,
    /// Those that began in the span, on machines that had been in service.
    pub faults: u64,
    pub repeats: u64,
    pub bad_on_arrival: u64,
    pub replaced: u64,
    /// Outages that had not ended when the span did.
    pub open: u64,
    /// For each of `faults` whose machine came back.
    pub repair_hours: Vec<f64>,
    pub node_hours_lost: f64,
    pub gpu_hours_lost: f64,
    /// Of the machines that have a price.
    pub cost: Option<f64>,
    pub unpriced_hours_lost: f64,
    /// Faults and bad arrivals, by their first rule.
    pub causes: BTreeMap<String, u64>,
}

/// When each machine and each card came back from an outage.
struct Returns<'a>(HashMap<&'a str, Vec<Timestamp>>);

fn names<'a>(life: &'a MachineLife, outage: &'a Outage) -> impl Iterator<Item = &'a str> {
    outage
        .cards
        .iter()
        .chain([&life.machine.uid])
        .map(String::as_str)
}

impl<'a> Returns<'a> {
    fn of(lives: &'a [MachineLife]) -> Self {
        let mut returns = HashMap::<_, Vec<_>>::new();
        for life in lives {
            for outage in life
                .outages
                .iter()
                .filter(|outage| !outage.ended_as(Ending::Dismissed))
            {
                for name in names(life, outage) {
                    returns
                        .entry(name)
                        .or_default()
                        .extend(outage.ended().filter(|end| *end > outage.began));
                }
            }
        }
        Self(returns)
    }

    fn is_repeat(&self, life: &MachineLife, outage: &Outage) -> bool {
        let mut ends = names(life, outage)
            .filter_map(|name| self.0.get(name))
            .flatten();
        ends.any(|end| *end <= outage.began && outage.began < *end + REPEAT_WITHIN)
    }
}

impl Figures {
    pub fn faults_per_1000_gpu_hours(&self) -> Option<f64> {
        (self.gpu_hours > 0.0).then(|| 1000.0 * self.faults as f64 / self.gpu_hours)
    }

    pub fn mean_repair_hours(&self) -> Option<f64> {
        let total = self
            .repair_hours
            .iter()
            .copied()
            .reduce(|sum, hours| sum + hours)?;
        Some(total / self.repair_hours.len() as f64)
    }

    pub fn median_repair_hours(&self) -> Option<f64> {
        let mut hours = self.repair_hours.clone();
        hours.sort_by(f64::total_cmp);
        let last = hours.len().checked_sub(1)?;
        Some(hours[last / 2].midpoint(hours[hours.len() / 2]))
    }

    fn add(&mut self, life: &MachineLife, returns: &Returns, span: &Range<Timestamp>) {
        let gpus = f64::from(life.machine.gpus);
        self.machines += 1;
        self.gpu_hours += gpus * hours_within(life.first_seen, life.ended, span);
        for outage in life
            .outages
            .iter()
            .filter(|outage| !outage.ended_as(Ending::Dismissed))
        {
            let lost = hours_within(outage.began.max(life.first_seen), outage.ended(), span);
            self.node_hours_lost += lost;
            self.gpu_hours_lost += gpus * lost;
            match life.machine.place.price_per_hour {
                Some(price) => *self.cost.get_or_insert(0.0) += price * lost,
                None => self.unpriced_hours_lost += lost,
            }
            let end = outage.end.filter(|end| end.at < span.end);
            self.open += u64::from(outage.began < span.end && end.is_none());
            self.replaced += u64::from(
                end.is_some_and(|end| end.how == Ending::Replaced && end.at >= span.start),
            );
            if !span.contains(&outage.began) {
                continue;
            }
            *self.causes.entry(outage.cause.clone()).or_default() += 1;
            if outage.is_on_arrival {
                self.bad_on_arrival += 1;
                continue;
            }
            self.faults += 1;
            self.repeats += u64::from(returns.is_repeat(life, outage));
            if end.is_some_and(|end| end.how == Ending::Returned) {
                self.repair_hours.push(lost);
            }
        }
    }
}

/// The figures of each group that `group_of` names. `lives` reach back `REPEAT_WITHIN` before the span.
pub fn by_group(
    lives: &[MachineLife],
    span: &Range<Timestamp>,
    group_of: impl Fn(&Place) -> &str,
) -> BTreeMap<String, Figures> {
    let returns = Returns::of(lives);
    let mut groups = BTreeMap::<String, Figures>::new();
    for life in lives
        .iter()
        .filter(|life| life.first_seen < span.end && life.ended.is_none_or(|end| end >= span.start))
    {
        let group = groups
            .entry(group_of(&life.machine.place).into())
            .or_default();
        group.add(life, &returns, span);
    }
    groups
}
