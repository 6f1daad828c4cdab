//! How often the fleet fails, and what that costs.

use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;
use wattchdog_energy::money::Price;

use wattchdog_health::history::MachineLife;
use wattchdog_health::reliability::{Dimension, Figures, by_group};
use wattchdog_text::display::{count, figure};

use crate::document::{Bars, Block, Document, Table};
use crate::ledger::minute;
use crate::{Report, spreadsheet};

/// A rate from fewer faults than this can be off by half.
const FEW_FAULTS: u64 = 10;

#[derive(Serialize)]
pub struct Reliability {
    start: Timestamp,
    end: Timestamp,
    total: Row,
    /// Within each `by`, those that lost most come first.
    groups: Vec<Group>,
    /// The commonest first.
    causes: Vec<Cause>,
    warnings: Vec<String>,
    #[serde(skip)]
    currency: Price,
}

#[derive(Serialize)]
struct Group {
    by: Dimension,
    /// `None` for machines that do not say.
    name: Option<String>,
    #[serde(flatten)]
    row: Row,
}

#[derive(Serialize)]
struct Cause {
    cause: String,
    count: u64,
}

#[derive(Serialize)]
struct Row {
    machines: u64,
    gpu_hours: f64,
    faults: u64,
    faults_per_1000_gpu_hours: Option<f64>,
    repeats: u64,
    repaired: u64,
    median_repair_hours: Option<f64>,
    mean_repair_hours: Option<f64>,
    replaced: u64,
    bad_on_arrival: u64,
    still_out: u64,
    node_hours_lost: f64,
    gpu_hours_lost: f64,
    cost: Option<f64>,
}

fn hours(hours: f64) -> String {
    if hours < 1.0 {
        format!("{} min", figure(hours * 60.0, 2))
    } else {
        format!("{} h", figure(hours, 2))
    }
}

fn title(by: Dimension) -> &'static str {
    match by {
        Dimension::Provider => "Provider",
        Dimension::InstanceType => "Instance type",
        Dimension::Zone => "Zone",
    }
}

impl Row {
    fn new(figures: &Figures) -> Self {
        Self {
            machines: figures.machines,
            gpu_hours: figures.gpu_hours,
            faults: figures.faults,
            faults_per_1000_gpu_hours: figures.faults_per_1000_gpu_hours(),
            repeats: figures.repeats,
            repaired: figures.repair_hours.len() as u64,
            median_repair_hours: figures.median_repair_hours(),
            mean_repair_hours: figures.mean_repair_hours(),
            replaced: figures.replaced,
            bad_on_arrival: figures.bad_on_arrival,
            still_out: figures.open,
            node_hours_lost: figures.node_hours_lost,
            gpu_hours_lost: figures.gpu_hours_lost,
            cost: figures.cost,
        }
    }

    fn csv_row(&self, by: &str, name: &str) -> [String; 16] {
        let number =
            |number: Option<f64>| number.map_or(String::new(), |number| format!("{number:.4}"));
        [
            by.into(),
            spreadsheet::text(name),
            self.machines.to_string(),
            number(Some(self.gpu_hours)),
            self.faults.to_string(),
            number(self.faults_per_1000_gpu_hours),
            self.repeats.to_string(),
            self.repaired.to_string(),
            number(self.median_repair_hours),
            number(self.mean_repair_hours),
            self.replaced.to_string(),
            self.bad_on_arrival.to_string(),
            self.still_out.to_string(),
            number(Some(self.node_hours_lost)),
            number(Some(self.gpu_hours_lost)),
            number(self.cost),
        ]
    }
}

impl Group {
    fn shown_name(&self) -> String {
        self.name.clone().unwrap_or("(not known)".into())
    }

    fn cells(&self, currency: &Price) -> Vec<(&'static str, Option<String>)> {
        let row = &self.row;
        vec![
            (title(self.by), Some(self.shown_name())),
            ("GPU-hours", Some(figure(row.gpu_hours, 3))),
            ("Faults", Some(row.faults.to_string())),
            (
                "Per 1,000",
                row.faults_per_1000_gpu_hours.map(|rate| figure(rate, 2)),
            ),
            ("Repeats", Some(row.repeats.to_string())),
            ("To repair", row.median_repair_hours.map(hours)),
            ("Came bad", Some(row.bad_on_arrival.to_string())),
            ("GPU-hours lost", Some(figure(row.gpu_hours_lost, 3))),
            ("Cost", row.cost.map(|cost| currency.show(cost))),
        ]
    }
}

impl Reliability {
    pub fn new(
        lives: &[MachineLife],
        span: &Range<Timestamp>,
        dimensions: &[Dimension],
        currency: Price,
        mut warnings: Vec<String>,
    ) -> Self {
        let total = by_group(lives, span, |_| "")
            .into_values()
            .next()
            .unwrap_or_default();
        let mut groups = Vec::new();
        for &by in dimensions {
            let group = |(name, figures): (String, Figures)| Group {
                by,
                name: Some(name).filter(|name| !name.is_empty()),
                row: Row::new(&figures),
            };
            let mut of_dimension = Vec::from_iter(
                by_group(lives, span, |place| by.of(place))
                    .into_iter()
                    .map(group),
            );
            of_dimension.sort_by(|a, b| b.row.gpu_hours_lost.total_cmp(&a.row.gpu_hours_lost));
            groups.extend(of_dimension);
        }
        if (1..FEW_FAULTS).contains(&total.faults) {
            warnings.push("With so few faults, the rates are rough.".into());
        }
        if total.cost.is_some() && total.unpriced_hours_lost > 0.0 {
            warnings.push(format!(
                "The cost leaves out {} on machines that have no price.",
                hours(total.unpriced_hours_lost)
            ));
        }
        let mut causes = Vec::from_iter(total.causes.iter().map(|(cause, count)| Cause {
            cause: cause.clone(),
            count: *count,
        }));
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.count));
        Self {
            start: span.start,
            end: span.end,
            total: Row::new(&total),
            groups,
            causes,
            warnings,
            currency,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.total.machines == 0
    }

    pub fn csv(&self) -> String {
        let header = [
            "by",
            "name",
            "machines",
            "gpu_hours",
            "faults",
            "faults_per_1000_gpu_hours",
            "repeats",
            "repaired",
            "median_repair_hours",
            "mean_repair_hours",
            "replaced",
            "bad_on_arrival",
            "still_out",
            "node_hours_lost",
            "gpu_hours_lost",
            "cost",
        ];
        let groups = self.groups.iter().map(|group| {
            group
                .row
                .csv_row(group.by.into(), group.name.as_deref().unwrap_or_default())
        });
        spreadsheet::table(
            header,
            [self.total.csv_row("total", "")].into_iter().chain(groups),
        )
    }

    fn answer(&self) -> Vec<String> {
        let total = &self.total;
        let rate = total
            .faults_per_1000_gpu_hours
            .map_or(String::new(), |rate| {
                format!(", or {} for each 1,000", figure(rate, 2))
            });
        let cost = total.cost.map_or(String::new(), |cost| {
            format!(", which cost {}", self.currency.show(cost))
        });
        vec![
            format!(
                "{} in {} GPU-hours{rate}.",
                count(total.faults, "fault"),
                figure(total.gpu_hours, 3)
            ),
            format!(
                "{} GPU-hours were lost{cost}.",
                figure(total.gpu_hours_lost, 3)
            ),
            format!(
                "This is from {} to {} UTC, on {}.",
                minute(self.start),
                minute(self.end),
                count(total.machines, "machine")
            ),
        ]
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let total = &self.total;
        let times = total.median_repair_hours.zip(total.mean_repair_hours);
        let times = times.map_or(String::new(), |(median, mean)| {
            format!(
                ", in a median of {} and a mean of {}",
                hours(median),
                hours(mean)
            )
        });
        vec![
            ("Back in service", format!("{}{times}", total.repaired)),
            ("Failed again within 7 days", total.repeats.to_string()),
            ("Came with a fault", total.bad_on_arrival.to_string()),
            ("Replaced", total.replaced.to_string()),
            ("Still out", total.still_out.to_string()),
        ]
    }

    pub fn report(self) -> Report<Self> {
        let mut document = Document {
            title: "Reliability".into(),
            blocks: vec![Block::Answer(self.answer())],
        };
        for warning in &self.warnings {
            document.caveat(warning);
        }
        document.push(Block::Facts(self.facts()));
        for groups in self.groups.chunk_by(|a, b| a.by == b.by) {
            document.heading(format!("By {}", title(groups[0].by).to_lowercase()));
            let bar = |group: &Group| {
                let rate = group.row.faults_per_1000_gpu_hours?;
                Some((group.shown_name(), vec![rate], figure(rate, 2)))
            };
            if groups.len() > 1 && self.total.faults > 0 {
                let bars = Bars {
                    title: "Faults for each 1,000 GPU-hours".into(),
                    legend: vec!["Faults"],
                    rows: groups.iter().filter_map(bar).collect(),
                };
                document.push(Block::PageOnly(vec![Block::Bars(bars)]));
            }
            let rows = groups.iter().map(|group| group.cells(&self.currency));
            document.push(Block::Table(Table::of_known(rows.collect(), 1)));
        }
        if !self.causes.is_empty() {
            document.heading("Causes");
            let mut table = Table::new(&["Rule", "Times"], 1);
            table.rows.extend(
                self.causes
                    .iter()
                    .map(|cause| vec![cause.cause.clone(), cause.count.to_string()]),
            );
            document.push(Block::Table(table));
        }
        Report {
            json: self,
            document,
        }
    }
}
