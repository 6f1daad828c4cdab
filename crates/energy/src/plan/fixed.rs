//! Fleets of one size, whose nodes are dealt out to the models that are deployed.

use super::{Demand, Tick, nodes_for};

/// What one node may be asked for, and what it can do, in tokens a second.
#[derive(Clone, Copy)]
pub struct NodeRates {
    pub usable: f64,
    pub full: f64,
}

/// With `size` nodes, or else with the fewest that serve each model's peak.
pub fn ticks(demand: &Demand, node: NodeRates, size: Option<u32>) -> Vec<Tick> {
    let peaks = Vec::from_iter(demand.models.iter().map(|model| model.peak()));
    let deployed_at = |step: usize| {
        Vec::from_iter((0..peaks.len()).filter(|at| demand.models[*at].steps.contains(&step)))
    };
    let mut changes = Vec::from_iter(
        demand
            .models
            .iter()
            .flat_map(|model| [model.steps.start, model.steps.end]),
    );
    changes.extend([0, demand.rates.len()]);
    changes.sort_unstable();
    changes.dedup();
    let needed = |step: &usize| {
        deployed_at(*step)
            .iter()
            .map(|at| nodes_for(peaks[*at], node.usable).max(1))
            .sum()
    };
    let size = size.unwrap_or_else(|| changes.iter().map(needed).max().unwrap_or(1).max(1));

    let mut ticks = Vec::new();
    for between in changes.windows(2) {
        let deployed = deployed_at(between[0]);
        let nodes = deal(
            size,
            &Vec::from_iter(deployed.iter().map(|at| peaks[*at])),
            node.full,
        );
        for step in between[0]..between[1] {
            let served = deployed.iter().zip(&nodes).map(|(at, nodes)| {
                demand.models[*at].rates[step].min(f64::from(*nodes) * node.full)
            });
            ticks.push(Tick {
                asked: demand.rates[step],
                served: served.sum(),
                paid: size,
                ready: size,
            });
        }
    }
    ticks
}

/// How many of the nodes each model gets: enough if there are enough, or else in proportion to its peak.
fn deal(size: u32, peaks: &[f64], full_rate: f64) -> Vec<u32> {
    let enough = Vec::from_iter(peaks.iter().map(|peak| nodes_for(*peak, full_rate)));
    if enough.iter().sum::<u32>() <= size {
        return enough;
    }
    let all: f64 = peaks.iter().sum();
    let mut nodes = Vec::from_iter(
        peaks
            .iter()
            .map(|peak| (f64::from(size) * peak / all) as u32),
    );
    for _ in nodes.iter().sum()..size {
        let shortfall = |at: &usize| peaks[*at] - f64::from(nodes[*at]) * full_rate;
        let shortest = (0..peaks.len()).max_by(|a, b| shortfall(a).total_cmp(&shortfall(b)));
        nodes[shortest.unwrap_or(0)] += 1;
    }
    nodes
}
