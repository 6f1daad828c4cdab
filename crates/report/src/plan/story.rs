//! The plan in words.

use wattchdog_energy::cost::{Bill, PerToken};
use wattchdog_energy::plan::{Demand, Fleet, Strategy};
use wattchdog_energy::units::percent;
use wattchdog_text::display::figure;

use super::{Plan, name_of};
use crate::cost::charts;
use crate::cost::figures::{self, covers, joules, tokens};
use crate::document::{Axis, Block, Chart, Document, Series, Style, Table};

const COLUMNS: usize = 480;

pub fn tell(plan: &Plan) -> Document {
    let mut document = Document {
        title: "Capacity plan".into(),
        blocks: Vec::new(),
    };
    if let Some(demand) = plan.demand.as_ref().filter(|_| !plan.fleets.is_empty()) {
        fleets(&mut document, demand, plan);
    }
    if !plan.settings.is_empty() {
        settings(&mut document, plan);
    }
    plan.caveats()
        .into_iter()
        .for_each(|caveat| document.caveat(caveat));
    document
}

fn title(fleet: &Fleet, plan: &Plan) -> String {
    match fleet.strategy {
        Strategy::Present(_) => "At present".into(),
        Strategy::Peak => "Sized for the peak".into(),
        Strategy::Headroom => format!("With {} headroom", percent(plan.policy.headroom.get())),
        Strategy::Scaling => "Scaling with demand".into(),
    }
}

fn nodes(fleet: &Fleet) -> String {
    match fleet.nodes.map(|nodes| figure(nodes.into(), 1)) {
        _ if fleet.nodes == [1, 1] => "1 node".into(),
        [fewest, most] if fewest == most => format!("{most} nodes"),
        [fewest, most] => format!("{fewest} to {most} nodes"),
    }
}

/// The cells of one row, from the load on.
fn cells(bill: &Bill, is_daily: bool, plan: &Plan) -> Vec<(&'static str, Option<String>)> {
    let per_token = bill
        .per_token
        .as_ref()
        .map_or(PerToken::default(), |figures| *figures.with_load().0);
    let (head, load) = figures::load(bill.point.load);
    vec![
        (head, Some(load)),
        (
            "A day",
            bill.point
                .power
                .filter(|_| is_daily)
                .map(|power| power.a_day().to_string()),
        ),
        (
            "Cost a day",
            bill.total
                .filter(|_| is_daily)
                .map(|hourly| plan.tariff.show(hourly * 24.0)),
        ),
        ("A token", per_token.joules.map(joules)),
        (
            "Naive",
            per_token.naive_joules.map(joules).filter(|_| is_daily),
        ),
        (
            "Floor",
            bill.point.idle_share().map(percent).filter(|_| is_daily),
        ),
        (
            "CO2 a day",
            bill.grams
                .filter(|_| is_daily)
                .map(|grams| format!("{} kg", figure(grams * 24.0 / 1e3, 2))),
        ),
        (
            "A million",
            per_token.money.map(|amount| plan.tariff.show(amount)),
        ),
    ]
}

fn fleets(document: &mut Document, demand: &Demand, plan: &Plan) {
    document.push(Block::Answer(answer(plan)));
    let bills = Vec::from_iter(
        plan.fleets
            .iter()
            .map(|fleet| plan.tariff.bill(fleet.point)),
    );
    let rows = plan.fleets.iter().zip(&bills).map(|(fleet, bill)| {
        let lead = vec![("", Some(title(fleet, plan))), ("Size", Some(nodes(fleet)))];
        [
            lead,
            cells(bill, true, plan),
            vec![("Unserved", Some(percent(fleet.unserved)))],
        ]
        .concat()
    });
    document.push(Block::Table(Table::of_known(rows.collect(), 1)));

    let mut marks: Vec<(String, Bill)> = Vec::new();
    for (fleet, bill) in plan.fleets.iter().zip(bills) {
        let share = |bill: &Bill| bill.point.load.utilisation.map_or(0.0, |share| share.get());
        match marks
            .iter_mut()
            .find(|other| (share(&other.1) - share(&bill)).abs() < 1e-9)
        {
            Some(same) => same.0 += &format!(", {}", name_of(fleet.strategy)),
            None => marks.push((name_of(fleet.strategy).into(), bill)),
        }
    }
    let curve = Vec::from_iter(
        plan.node
            .curve()
            .into_iter()
            .map(|point| plan.tariff.bill(point)),
    );
    let curve = charts::curve(&curve, &marks, &plan.tariff);
    document.push(Block::PageOnly(
        curve
            .into_iter()
            .chain([Block::Chart(timeline(demand, plan))])
            .collect(),
    ));

    let (node, policy) = (&plan.node, &plan.policy);
    let watts = node
        .idle
        .zip(node.loaded)
        .map(|(idle, loaded)| format!(", from {idle} idle to {loaded}: {}", plan.scope.meaning()));
    let (mean, peak) = (tokens(demand.mean()), tokens(demand.peak()));
    document.push(Block::Facts(vec![
        (
            "Demand",
            format!(
                "{mean} tokens a second over {}, and {peak} in the busiest {}",
                demand.duration(),
                demand.step
            ),
        ),
        (
            "A node",
            format!(
                "{} tokens a second at full load{}",
                tokens(node.full_rate.unwrap_or(0.0)),
                watts.unwrap_or_default()
            ),
        ),
        (
            "Scaling",
            format!(
                "keeps the same headroom; a node idles for {} before it serves, and goes after {} spare",
                policy.start_up, policy.scale_down_after
            ),
        ),
    ]));
}

fn answer(plan: &Plan) -> Vec<String> {
    let tariff = &plan.tariff;
    let daily = |fleet: &Fleet| tariff.bill(fleet.point).total.map(|hourly| hourly * 24.0);
    let size = |fleet: &Fleet| fleet.burden(tariff);
    let bill = |fleet: &Fleet| match (
        daily(fleet).map(|amount| tariff.show(amount)),
        fleet.point.power,
    ) {
        (Some(money), Some(power)) => {
            format!(
                "costs {money} a day{} and takes {}",
                covers(tariff),
                power.a_day()
            )
        }
        (Some(money), None) => format!("costs {money} a day"),
        (None, Some(power)) => format!("takes {} a day", power.a_day()),
        (None, None) => format!(
            "takes {} node-hours a day",
            figure(fleet.point.rented * 24.0, 2)
        ),
    };
    let Some(best) = Fleet::cheapest(&plan.fleets, tariff) else {
        return Vec::new();
    };
    let name = title(best, plan)
        .to_lowercase()
        .replace("at present", "as at present");
    let mut lines = vec![
        format!("The cheapest way to serve this is {}, {name}.", nodes(best)),
        format!("That {}, at {}.", bill(best), best.point.load),
    ];
    let mut others = Vec::from_iter(
        plan.fleets
            .iter()
            .filter(|fleet| fleet.strategy != best.strategy),
    );
    others.sort_by_key(|fleet| fleet.strategy != Strategy::Headroom);
    for fleet in others {
        let unserved = format!("leaves {} of the demand unserved", percent(fleet.unserved));
        let against = percent((size(fleet) / size(best) - 1.0).abs());
        lines.extend(match fleet.strategy {
            Strategy::Present(_) if !fleet.is_enough() => Some(format!("The present fleet {unserved}.")),
            Strategy::Present(_) if size(best) > 0.0 => {
                Some(format!("The present fleet costs {against} more, at {}.", fleet.point.load))
            }
            Strategy::Headroom if fleet.nodes[1] > best.nodes[1] && size(best) > 0.0 => {
                let headroom = percent(plan.policy.headroom.get());
                Some(format!(
                    "It has less than {headroom} headroom. Keeping that takes {}, and costs {against} more.",
                    nodes(fleet)
                ))
            }
            Strategy::Scaling if size(fleet) < size(best) => {
                Some(format!("Scaling with demand costs {against} less, and {unserved}."))
            }
            _ => None,
        });
    }
    lines
}

fn timeline(demand: &Demand, plan: &Plan) -> Chart {
    let (x, length) = (Axis::elapsed(demand.duration()), demand.duration().0);
    let columns = |values: &[f64]| {
        let column = |at: usize| {
            let from = at * values.len() / COLUMNS;
            values[from..((at + 1) * values.len() / COLUMNS).max(from + 1)]
                .iter()
                .copied()
                .reduce(f64::max)
        };
        (0..COLUMNS).map(column).collect()
    };
    let mut series = vec![Series::even(
        "demand",
        Style::Main,
        length,
        columns(&demand.rates),
    )];
    series.extend(plan.fleets.iter().filter_map(|fleet| match fleet.strategy {
        Strategy::Scaling => Some(Series::even(
            "capacity, scaling",
            Style::Second,
            length,
            columns(&fleet.capacity),
        )),
        Strategy::Present(_) => Some(Series::level("capacity at present", &x, fleet.capacity[0])),
        _ => None,
    }));
    let y = Axis::up_to(Series::highest(&series), |number| number);
    Chart {
        title: "Tokens a second".into(),
        x,
        y,
        series,
        marks: Vec::new(),
    }
}

fn settings(document: &mut Document, plan: &Plan) {
    let (best, limit) = (&plan.settings[0], plan.max_latency);
    let within = limit.map_or(String::new(), |limit| {
        format!(" within {} ms", figure(limit.0 * 1e3, 2))
    });
    let bill = plan.bill_of(best);
    let figures = bill.per_token.as_ref().and_then(|figures| {
        let (per_token, load) = figures.with_load();
        Some(format!(": {} a token at {load}", joules(per_token.joules?)))
    });
    let mut answer = vec![match best.is_fast_enough {
        true => {
            format!(
                "The least energy{within} is at {}{}.",
                best.setting.name,
                figures.unwrap_or_default()
            )
        }
        false => format!("No setting is{within}."),
    }];
    answer.push(match best.fleet {
        None if plan.demand.is_some() => "These hold for a node that never idles. Ranking them on the traffic needs --idle.".into(),
        Some(_) => format!("Each is on the fewest nodes that keep {} headroom.", percent(plan.policy.headroom.get())),
        None => "These hold for a node that never idles. --idle, with --day or --tokens, ranks them on your traffic.".into(),
    });
    document.push(Block::Answer(answer));
    let rows = plan.settings.iter().map(|ranked| {
        let lead = vec![
            ("", Some(ranked.setting.name.clone())),
            (
                "Latency",
                ranked
                    .setting
                    .latency
                    .map(|latency| format!("{} ms", figure(latency.0 * 1e3, 2))),
            ),
            ("Tokens a second", Some(tokens(ranked.setting.rate))),
            ("Size", ranked.fleet.as_ref().map(nodes)),
        ];
        let verdict = limit.map(|_| if ranked.is_fast_enough { "yes" } else { "no" }.to_owned());
        [
            lead,
            cells(&plan.bill_of(ranked), ranked.fleet.is_some(), plan),
            vec![("In time", verdict)],
        ]
        .concat()
    });
    document.push(Block::Table(Table::of_known(rows.collect(), 1)));
}
