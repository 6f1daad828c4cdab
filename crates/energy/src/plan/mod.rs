//! What one stream of demand costs on fleets of different sizes.

mod demand;
mod fixed;
pub(crate) mod probes;
mod scaling;
pub mod settings;

use crate::Fault;
use crate::cost::{Load, Machine, Point, Share, Tariff};
use crate::units::{Seconds, Watts};
use fixed::NodeRates;

pub use demand::{Demand, ModelDemand};

const MOST_NODES: f64 = 1e7;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// The share of the capacity that is kept free.
    pub headroom: Share,
    /// From ordering a node until it serves. It is paid for, and idles, all that time.
    pub start_up: Seconds,
    /// How long a node must be spare before it goes.
    pub scale_down_after: Seconds,
    pub fewest_nodes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy {
    Present(u32),
    Peak,
    Headroom,
    Scaling,
}

pub struct Fleet {
    pub strategy: Strategy,
    /// The fewest and the most nodes at any time. `point.rented` is their mean.
    pub nodes: [u32; 2],
    /// Means over the demand's whole time.
    pub point: Point,
    /// Of the tokens that were asked for. They are lost, and not queued.
    pub unserved: f64,
    /// Tokens a second that it could serve, through the time in equal steps.
    pub capacity: Vec<f64>,
}

/// A fleet during one short time. Demand is in tokens a second.
#[derive(Clone, Copy, Default)]
struct Tick {
    asked: f64,
    served: f64,
    /// How many nodes are paid for, and how many of those serve.
    paid: u32,
    ready: u32,
}

fn nodes_for(rate: f64, each: f64) -> u32 {
    (rate / each - 1e-9).ceil().max(0.0) as u32
}

impl Fleet {
    /// One that leaves more of the demand unserved is not offered as the answer.
    pub fn is_enough(&self) -> bool {
        self.unserved <= 0.001
    }

    /// In money where there is a price, or else in watts, or else in nodes.
    pub fn burden(&self, tariff: &Tariff) -> f64 {
        tariff
            .bill(self.point)
            .total
            .or(self.point.power.map(|power| power.0))
            .unwrap_or(self.point.rented)
    }

    pub fn cheapest<'a>(all: &'a [Self], tariff: &Tariff) -> Option<&'a Self> {
        all.iter()
            .filter(|fleet| fleet.is_enough())
            .min_by(|a, b| a.burden(tariff).total_cmp(&b.burden(tariff)))
    }

    /// `node` needs its full-load rate.
    pub fn of(
        strategy: Strategy,
        node: &Machine,
        demand: &Demand,
        policy: &Policy,
    ) -> Result<Self, Fault> {
        let full_rate = node
            .full_rate
            .ok_or_else(|| Fault::new("a node's rate at full load is not known"))?;
        let usable = full_rate * (1.0 - policy.headroom.get());
        if demand.models.iter().map(ModelDemand::peak).sum::<f64>() / usable > MOST_NODES {
            return Err(
                Fault::new("this demand would take more than 10,000,000 nodes")
                    .help("is it in tokens a second?"),
            );
        }
        let flat_out = NodeRates {
            usable: full_rate,
            full: full_rate,
        };
        let with_headroom = NodeRates {
            usable,
            full: full_rate,
        };
        let ticks = match strategy {
            Strategy::Present(nodes) => fixed::ticks(demand, flat_out, Some(nodes)),
            Strategy::Peak => fixed::ticks(demand, flat_out, None),
            Strategy::Headroom => fixed::ticks(demand, with_headroom, None),
            Strategy::Scaling => scaling::ticks(demand, with_headroom, policy),
        };
        let capacity = Vec::from_iter(ticks.iter().map(|tick| f64::from(tick.ready) * full_rate));
        let mean = |of: fn(&Tick) -> f64| ticks.iter().map(of).sum::<f64>() / ticks.len() as f64;
        let served = mean(|tick| tick.served);
        let asked = mean(|tick| tick.asked);
        let paid = mean(|tick| tick.paid.into());

        let utilisation = Share::new(if paid > 0.0 {
            served / (paid * full_rate)
        } else {
            0.0
        })
        .unwrap_or(Share::ALL);
        let one = node.at(utilisation);
        let all = |power: Option<Watts>| power.map(|power| power * paid);
        let counts = || ticks.iter().map(|tick| tick.paid);
        Ok(Self {
            strategy,
            nodes: [counts().min().unwrap_or(0), counts().max().unwrap_or(0)],
            point: Point {
                load: Load {
                    rate: Some(served),
                    ..one.load
                },
                power: all(one.power),
                idle: all(one.idle),
                naive_power: all(one.naive_power),
                rented: paid,
            },
            unserved: if asked > served {
                1.0 - served / asked
            } else {
                0.0
            },
            capacity,
        })
    }
}
