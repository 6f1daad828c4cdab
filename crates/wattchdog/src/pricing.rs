//! The flags that `cost` and `plan` share: a machine, its prices, and where the answer goes.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use serde::Serialize;
use wattchdog_energy::Fault;
use wattchdog_energy::cost::{Machine, Tariff};
use wattchdog_energy::money::Price;
use wattchdog_energy::read::Scope;
use wattchdog_energy::units::Watts;
use wattchdog_report::{Exit, Report};
use wattchdog_text::number::{self, Mark};

use crate::{console, export};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::mlperf::{self, Described};
use wattchdog_app::telemetry;

#[derive(Args)]
#[command(next_help_heading = "The machine (for cost, all that is priced; for plan, one node)")]
pub struct MachineFlags {
    /// Its draw with no traffic, like 2.4kW
    #[arg(long, value_name = "POWER", allow_hyphen_values = true)]
    idle: Option<Watts>,
    /// Its draw at full load
    #[arg(long, value_name = "POWER", allow_hyphen_values = true)]
    loaded: Option<Watts>,
    /// Its output tokens a second at full load
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = amount)]
    tokens_per_second: Option<f64>,
    /// Take --idle, --loaded and --tokens-per-second from an MLPerf Inference result: the folder that holds run_1/
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["loaded", "measures"])]
    pub mlperf: Option<PathBuf>,
    /// Whether the watts are of the GPUs alone or the whole node, if the input does not say
    #[arg(long, value_name = "WHAT")]
    measures: Option<Measures>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Measures {
    Cards,
    Wall,
}

#[derive(Args)]
#[command(next_help_heading = "Prices")]
pub struct Prices {
    /// What a kWh costs, with or without a currency sign
    #[arg(long, value_name = "PRICE", allow_hyphen_values = true)]
    price_per_kwh: Option<Price>,
    /// Rent or amortisation of the machine; cloud rent includes power, and needs no --price-per-kwh
    #[arg(long, value_name = "PRICE", allow_hyphen_values = true)]
    price_per_hour: Option<Price>,
    /// Power usage effectiveness: the facility's energy divided by the machines', like 1.3
    #[arg(long, value_name = "RATIO", default_value = "1", allow_negative_numbers = true, value_parser = pue)]
    pue: f64,
    /// Grams of CO2 for a kWh
    #[arg(long, value_name = "GRAMS", allow_negative_numbers = true, value_parser = amount)]
    carbon_intensity: Option<f64>,
}

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Print CSV
    #[arg(long)]
    csv: bool,
    /// Also write the report as a self-contained HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn amount(text: &str) -> std::result::Result<f64, String> {
    match number::parse(text, Mark::LikelyPoint) {
        Ok(Some((amount, ""))) if amount < 0.0 => Err("this cannot be negative".into()),
        Ok(Some((amount, ""))) if amount == 0.0 || (1e-9..1e15).contains(&amount) => {
            Ok(amount.abs())
        }
        Err(error) => Err(format!("this {error}")),
        _ => Err("this must be a plain number, from 1e-9 to 1e15".into()),
    }
}

pub fn pue(text: &str) -> std::result::Result<f64, String> {
    Some(amount(text)?)
        .filter(|pue| (1.0..=10.0).contains(pue))
        .ok_or("a PUE must be from 1 to 10, like 1.3".into())
}

impl MachineFlags {
    pub fn describe(&self) -> Result<Described> {
        let given = Machine {
            idle: self.idle,
            loaded: self.loaded,
            full_rate: self.tokens_per_second,
        };
        let scope = match self.measures {
            Some(Measures::Cards) => Scope::Card,
            Some(Measures::Wall) => Scope::Node,
            None => Scope::Unnamed,
        };
        let described = match &self.mlperf {
            Some(folder) => mlperf::read(folder, given)?,
            None => Described {
                machine: given,
                scope,
                mlperf: None,
                notes: Vec::new(),
            },
        };
        described.machine.checked()?;
        Ok(described)
    }
}

impl Prices {
    pub fn tariff(self) -> Result<Tariff> {
        let Self {
            price_per_kwh: per_kwh,
            price_per_hour: per_hour,
            pue,
            carbon_intensity: grams_per_kwh,
        } = self;
        Ok(Tariff {
            per_kwh,
            per_hour,
            pue,
            grams_per_kwh,
        }
        .checked()?)
    }
}

/// Refuses a price or an intensity that has no watts to apply to.
pub fn need_no_power(tariff: &Tariff, help: &str) -> Result<()> {
    match tariff.per_kwh.is_some() || tariff.grams_per_kwh.is_some() {
        true => Err(Fault::new(
            "--price-per-kwh and --carbon-intensity cannot be used without power figures",
        )
        .help(help)
        .into()),
        false => Ok(()),
    }
}

impl Output {
    pub fn check<'a>(
        &self,
        json: bool,
        inputs: impl Iterator<Item = &'a PathBuf> + Clone,
    ) -> Result<()> {
        telemetry::check_inputs(inputs.clone())?;
        if self.csv && json {
            return Err(Error::new("give --csv or --json, not both"));
        }
        self.html
            .as_deref()
            .map_or(Ok(()), |path: &Path| export::check_page(path, inputs))
    }

    pub fn show(
        &self,
        report: Report<impl Serialize>,
        csv: impl FnOnce() -> String,
        json: bool,
    ) -> Result<Exit> {
        self.html
            .as_ref()
            .map(|path| export::write(path, &report.document.html()))
            .transpose()?;
        if !self.csv {
            return Ok(console::show(&report, json));
        }
        report
            .document
            .caveats()
            .for_each(|warning| tracing::warn!("{warning}"));
        console::print(&csv());
        Ok(Exit::Good)
    }
}
