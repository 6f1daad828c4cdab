//! Where a cost's figures come from, and what they cannot say.

use wattchdog_energy::cost::{Fit, Floor, Load, Measured};
use wattchdog_energy::read::Scope;
use wattchdog_energy::units::{Watts, percent};
use wattchdog_text::display::{count, excerpt, figure};

use super::figures::{self, joules, tokens};
use super::{Basis, Estimate, charts, groups};
use crate::document::{Block, Document, Table};

impl Estimate {
    pub(super) fn evidence(&self, document: &mut Document) {
        let (machine, mut facts) = (&self.machine, Vec::new());
        if self.bill.point.power.is_some() {
            facts.push(("Measures", self.scope.meaning().to_owned()));
        }
        facts.extend(machine.idle.map(|idle| {
            let share = machine
                .floor_share()
                .map(|share| format!(", {:.1}% of the loaded power", share * 100.0));
            ("Idle", format!("{idle}{}", share.unwrap_or_default()))
        }));
        let rate = machine
            .full_rate
            .map(|rate| format!("{} tokens a second", tokens(rate)));
        let full = Vec::from_iter(
            machine
                .loaded
                .map(|loaded| loaded.to_string())
                .into_iter()
                .chain(rate),
        );
        facts.extend((!full.is_empty()).then(|| ("Full load", full.join(" at "))));
        match &self.basis {
            Basis::Figures => {}
            Basis::Mlperf(run) => {
                let scenario = run
                    .scenario
                    .as_ref()
                    .map_or(String::new(), |name| format!("{name} scenario, "));
                let readings = figure(run.readings as f64, 1);
                facts.push((
                    "MLPerf",
                    format!(
                        "{scenario}the mean of {readings} readings in its window of {}",
                        run.window
                    ),
                ));
            }
            Basis::Measured(fleet) => facts.extend(measured(&fleet.measured)),
        }
        facts.extend(self.bill.total.map(|total| {
            let floor = self.bill.floor.filter(|floor| *floor < total).map(|floor| {
                format!(
                    ", of which {} is paid before the first token",
                    self.tariff.show(floor)
                )
            });
            (
                "An hour",
                format!("{}{}", self.tariff.show(total), floor.unwrap_or_default()),
            )
        }));
        document.push(Block::Facts(facts));

        let Some((measured, fit)) = self
            .fleet()
            .and_then(|fleet| Some((&fleet.measured, fleet.measured.fit.as_ref()?)))
        else {
            return;
        };
        document.push(Block::PageOnly(vec![Block::Chart(charts::fit(fit))]));
        if !measured.is_straight {
            document.push(Block::Table(bands(measured, fit)));
        }
    }

    pub(super) fn caveats(&self) -> Vec<String> {
        let mut all = match &self.basis {
            Basis::Measured(fleet) => limits(&fleet.measured),
            Basis::Mlperf(run) if run.is_floor_from_ranging => vec![
                "The floor is an upper bound: it comes from the ends of the ranging run, where the node may be \
                 loading a model or cooling down. It holds for that node alone."
                    .into(),
            ],
            _ => Vec::new(),
        };
        if let Some((_, split)) = self.fleet().and_then(|fleet| fleet.split.as_ref()) {
            all.extend(groups::caveats(split));
        }
        if self.scope == Scope::Card && self.bill.point.power.is_some() {
            all.push(
                "These watts are the cards' alone. Their hosts add to them, and most of all to the floor."
                    .into(),
            );
        }
        if self.machine.full_rate.is_none() && self.fleet().is_none() {
            all.push("There is no token rate, so no figure per token. --tokens-per-second gives the rate at full load.".into());
        }
        [all, figures::caveats(&self.tariff), self.notes.clone()].concat()
    }
}

fn load_at(measured: &Measured, rate: f64) -> Load {
    Load {
        rate: Some(rate),
        utilisation: None,
        ..measured.point.load
    }
}

fn measured(measured: &Measured) -> Vec<(&'static str, String)> {
    let input = measured.input_tokens.map(|input| {
        format!(
            ", and {} of input, whose cost falls on the output",
            tokens(input)
        )
    });
    let (output, sources) = (
        tokens(measured.output_tokens),
        excerpt(&measured.token_sources.join(", "), 120),
    );
    let counted = format!(
        "{output} output tokens in {}{} ({sources})",
        measured.duration,
        input.unwrap_or_default()
    );
    let mut facts = vec![("Counted", counted)];
    facts.extend(measured.point.power.map(|power| {
        let (coverage, devices) = (
            percent(measured.coverage()),
            count(measured.device_range[1] as u64, "device"),
        );
        (
            "Energy",
            format!(
                "{} on {devices} in that time, which is {coverage} of what both logs span",
                power.over(measured.duration)
            ),
        )
    }));
    facts.extend(measured.fit.as_ref().map(|fit| {
        let (low, high) = fit.range();
        let text = format!(
            "{} ± {}, and {} ± {} for each token, at 95%; R² {:.2}, from {} to {}",
            Watts(fit.idle.value),
            Watts(fit.idle.margin),
            joules(fit.slope.value),
            figure(fit.slope.margin.max(1e-4 * fit.slope.value.abs()), 2),
            fit.r_squared,
            figures::load(load_at(measured, low)).1,
            load_at(measured, high)
        );
        ("Line", text)
    }));
    facts
}

fn bands(measured: &Measured, fit: &Fit) -> Table {
    let rows = fit.bands.iter().map(|band| {
        let (head, load) = figures::load(load_at(measured, band.rate));
        vec![
            (head, Some(load)),
            ("Of the time", Some(percent(band.time_share))),
            ("Measured", Some(band.measured.to_string())),
            ("By the line", Some(band.line.to_string())),
        ]
    });
    Table::of_known(rows.collect(), 0)
}

fn limits(measured: &Measured) -> Vec<String> {
    let (mut all, peak) = (Vec::new(), load_at(measured, measured.peak_rate));
    if measured.output_tokens == 0.0 {
        return all;
    }
    if measured.fit.is_some() && !measured.is_straight {
        all.push(
            "A straight line fits badly, so the figures above are the measured ones. Cards that stay hot after sparse \
             requests do that. So does a change of engine, or logs whose clocks or machines differ."
                .into(),
        );
    }
    if let [fewest, most] = measured.device_range
        && most > 1.05 * fewest
    {
        all.push(format!(
            "From {fewest} to {most} devices have readings. Those without are taken to be off, and any hourly \
             price to stay the same."
        ));
    }
    let lowest = measured
        .fit
        .as_ref()
        .map(|fit| load_at(measured, fit.range().0));
    all.extend(match (measured.floor, lowest) {
        _ if measured.point.power.is_none() => Some("There is no power data, so this is the hourly price alone.".into()),
        (Floor::Extrapolated, Some(lowest)) => Some(format!(
            "The fleet never idles: its lowest load is {lowest}. The floor cannot be known from that, and is only \
             extrapolated along the line. Cards often rest below it."
        )),
        (Floor::Unknown, Some(lowest)) => {
            Some(format!("The fleet never idles: its lowest load is {lowest}. The floor cannot be known; --idle gives it."))
        }
        (Floor::Unknown, None) => Some(
            "The load hardly varies, or there are too few readings, so the floor and the slope cannot be known. \
             --idle gives the floor."
                .into(),
        ),
        _ => None,
    });
    all.extend(match measured.machine.full_rate {
        None => Some(format!(
            "Nothing shows whether the fleet ever fills up: its highest load is {peak}. Its utilisation, its loaded \
             power and the naive figure cannot be known without --tokens-per-second, the whole fleet's rate at full load."
        )),
        Some(full) if measured.peak_rate > 1.05 * full => {
            Some(format!("At its busiest the fleet ran at {} of the full-load rate, which must be too low.", percent(measured.peak_rate / full)))
        }
        Some(full) if measured.peak_rate < 0.9 * full && measured.is_straight => Some(format!(
            "The fleet never fills up: it reaches {} of full load. The figures above that are extrapolated.",
            percent(measured.peak_rate / full)
        )),
        Some(_) => None,
    });
    all
}
