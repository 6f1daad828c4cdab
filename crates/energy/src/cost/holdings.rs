//! The cards' time and energy, cut wherever a card changed hands.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{AddAssign, Mul, Range};

use rayon::prelude::*;
use wattchdog_text::stamp::DAY;

use super::claims::{Claim, Links};
use crate::trace::{Counter, Device, Level, Rise};

/// A stretch of time, in microseconds, and all who held a card in it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Holding {
    pub from: i64,
    pub to: i64,
    pub claims: BTreeSet<Claim>,
}

#[derive(Clone, Copy, Default)]
pub struct Use {
    pub card_seconds: f64,
    pub joules: f64,
}

impl AddAssign for Use {
    fn add_assign(&mut self, other: Self) {
        self.card_seconds += other.card_seconds;
        self.joules += other.joules;
    }
}

impl Mul<f64> for Use {
    type Output = Self;

    fn mul(self, share: f64) -> Self {
        Self {
            card_seconds: self.card_seconds * share,
            joules: self.joules * share,
        }
    }
}

impl Holding {
    pub fn throughout(claim: Claim) -> Self {
        Self {
            from: i64::MIN,
            to: i64::MAX,
            claims: [claim].into(),
        }
    }

    /// What a counter gained in it, and the microseconds that it covers, within the `priced` stretches.
    pub fn gain(&self, counter: &Counter, priced: &[Range<i64>]) -> (f64, i64) {
        let first = priced.partition_point(|stretch| stretch.end <= self.from);
        let (mut amount, mut covered) = (0.0, 0);
        for stretch in priced[first..]
            .iter()
            .take_while(|stretch| stretch.start < self.to)
        {
            let (more, time) =
                counter.between(stretch.start.max(self.from), stretch.end.min(self.to));
            amount += more;
            covered += time;
        }
        (amount, covered)
    }
}

/// What all the devices used in each holding, within the `priced` stretches.
pub fn of(devices: &[Device], links: &Links<'_>, priced: &[Range<i64>]) -> BTreeMap<Holding, Use> {
    let of_device = |device: &Device| {
        let energy = energy(device);
        Vec::from_iter(holdings(device, links).into_iter().map(|holding| {
            let (joules, micros) = holding.gain(&energy, priced);
            (
                holding,
                Use {
                    card_seconds: micros as f64 / 1e6,
                    joules,
                },
            )
        }))
    };
    let mut all = BTreeMap::<Holding, Use>::new();
    for (holding, used) in devices
        .par_iter()
        .flat_map_iter(of_device)
        .collect::<Vec<_>>()
    {
        *all.entry(holding).or_default() += used;
    }
    all
}

/// They cover all time. Through a gap in its readings, a card stays with whoever held it last.
fn holdings(device: &Device, links: &Links<'_>) -> Vec<Holding> {
    let claims = Vec::from_iter(
        device
            .allocations
            .iter()
            .map(|allocation| links.claim(&allocation.owner)),
    );
    let mut changes = Vec::new();
    for (allocation, claim) in device.allocations.iter().zip(&claims) {
        changes.extend(
            allocation
                .spans
                .iter()
                .flat_map(|span| [(span.start, claim, 1), (span.end, claim, -1)]),
        );
    }
    changes.sort_by_key(|change| change.0);

    let mut open = BTreeMap::<&Claim, i32>::new();
    let mut all = Vec::<Holding>::new();
    for together in changes.chunk_by(|a, b| a.0 == b.0) {
        for (_, claim, step) in together {
            *open.entry(claim).or_default() += step;
        }
        open.retain(|_, count| *count != 0);
        let mut claims = BTreeSet::from_iter(open.keys().map(|claim| (*claim).clone()));
        // A free slice of a card does not make the card free.
        if claims.len() > 1 {
            claims.remove(&Claim::Nobody);
        }
        let now = together[0].0;
        match all.last_mut() {
            _ if claims.is_empty() => {}
            None => all.push(Holding {
                from: i64::MIN,
                to: i64::MAX,
                claims,
            }),
            Some(last) if last.claims == claims => {}
            Some(last) => {
                last.to = now;
                all.push(Holding {
                    from: now,
                    to: i64::MAX,
                    claims,
                });
            }
        }
    }
    if all.is_empty() {
        all.push(Holding::throughout(links.claim(&Default::default())));
    }
    all
}

/// Its joules through time, with each gap of up to a day at its mean.
fn energy(device: &Device) -> Counter {
    let level = Level::of(device, 1);
    let rise = |from: i64, to: i64, watts: f64| Rise {
        from,
        to,
        amount: watts * (to - from) as f64 / 1e6,
    };
    let mut rises = match &device.counter {
        Some(counter) => counter.rises.clone(),
        None => {
            let longest = device.power.longest_step();
            let steps = device.power.iter().zip(device.power.iter().skip(1));
            let measured = steps.filter(|(before, after)| after.0 - before.0 <= longest);
            measured
                .map(|(before, after)| rise(before.0, after.0, before.1.midpoint(after.1).into()))
                .collect()
        }
    };
    let bridged = level.gaps.iter().filter(|gap| gap.end - gap.start <= DAY);
    rises.extend(bridged.map(|gap| rise(gap.start, gap.end, level.mean.0)));
    rises.sort_by_key(|rise| rise.from);
    Counter {
        rises,
        ..Counter::default()
    }
}
