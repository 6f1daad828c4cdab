//! The audit's search for periodic waste. It needs raw readings, so it runs on the last day alone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use wattchdog_text::stamp::DAY;

use super::steps::pace;
use crate::audit::Audit;
use crate::trace::{Activity, Device, Samples};
use crate::units::Seconds;

/// A fleet that is read very often is searched over less than a day.
const MOST_READINGS: i64 = 6_000_000;

/// A card's part in periodic waste.
#[derive(Clone, Copy)]
pub struct Timer {
    /// Of its costliest source.
    pub period: Seconds,
    pub alias: Option<Seconds>,
    pub excess_watts: f64,
    pub floor_watts: f64,
}

#[derive(Clone, Default)]
pub struct Timers {
    pub searched: Range<i64>,
    /// By the card's place in the fleet.
    pub cards: BTreeMap<usize, Timer>,
}

/// The latest raw readings, each with its card's place in the fleet.
#[derive(Default)]
pub struct Recent(Vec<(usize, Device)>);

impl Recent {
    pub fn keep(&mut self, card: usize, device: Device) {
        self.0.push((
            card,
            Device {
                allocations: Vec::new(),
                gauges: Vec::new(),
                counter: None,
                ..device
            },
        ));
    }

    /// Forgets what no search that ends at this time or later can need.
    pub fn forget_before_day_of(&mut self, end: i64) {
        let start = end - self.length();
        self.0.retain(|(_, device)| device.span().end >= start);
    }

    fn length(&self) -> i64 {
        let paces = BTreeMap::from_iter(
            self.0
                .iter()
                .map(|(card, device)| (card, pace(&device.power))),
        );
        let readings_a_day: i64 = paces
            .values()
            .filter(|pace| **pace > 0)
            .map(|pace| DAY / pace)
            .sum();
        (DAY as f64 * (MOST_READINGS as f64 / readings_a_day.max(1) as f64).min(1.0)) as i64
    }

    /// Searches the end of this span.
    pub fn search(&self, span: &Range<i64>) -> Timers {
        let searched = span.start.max(span.end - self.length())..span.end;
        let mut parts = BTreeMap::<usize, Vec<&Device>>::new();
        for (card, device) in &self.0 {
            parts.entry(*card).or_default().push(device);
        }
        let joined = parts
            .into_iter()
            .map(|(card, parts)| (card, join(&parts, &searched)));
        let (places, devices): (Vec<_>, Vec<_>) = joined
            .filter(|(_, device)| device.power.values.len() > 1)
            .unzip();
        let mut cards = BTreeMap::new();
        if devices.is_empty() {
            return Timers { searched, cards };
        }
        let audit = Audit::of(&devices);
        for source in &audit.sources {
            for member in &source.members {
                let floor_watts = audit.levels[member.device].floor.0;
                let first = Timer {
                    period: source.period,
                    alias: source.alias,
                    excess_watts: 0.0,
                    floor_watts,
                };
                let timer = cards.entry(places[member.device]).or_insert(first);
                timer.excess_watts += member.excess.0 * source.active_share;
            }
        }
        Timers { searched, cards }
    }
}

fn join(parts: &[&Device], span: &Range<i64>) -> Device {
    let within = |all: Vec<&Samples>| -> Samples {
        all.into_iter()
            .flat_map(Samples::iter)
            .filter(|(time, _)| span.contains(time))
            .collect()
    };
    let activities = Vec::from_iter(parts.iter().filter_map(|part| part.activity.as_deref()));
    let busy = within(activities.iter().map(|activity| &activity.busy).collect());
    let basis = activities
        .first()
        .map(|first| first.basis)
        .filter(|_| busy.values.len() > 1);
    Device {
        id: parts[0].id.clone(),
        identity: parts[0].identity.clone(),
        peer_group: parts[0].peer_group.clone(),
        power: within(parts.iter().map(|part| &part.power).collect()),
        counter: None,
        activity: basis.map(|basis| Arc::new(Activity { basis, busy })),
        allocations: Vec::new(),
        gauges: Vec::new(),
    }
}
