//! Which cards are slow among their peers.

use serde::Serialize;
use wattchdog_health::speed::{self, Better, FEWEST_PEERS, Method, Peers};
use wattchdog_text::display::{count, excerpt, figure};

use crate::document::{Axis, Block, Chart, Document, Series, Style, Table};
use crate::{Exit, Report, spreadsheet};

const MOST_ROWS: usize = 40;
const MOST_CHARTS: usize = 8;

#[derive(Serialize)]
pub struct Comparison {
    better: Better,
    groups: Vec<Group>,
    /// Within each group, the slowest first.
    gpus: Vec<Gpu>,
    /// Cards that have rows, and no value in any.
    without_value: Vec<String>,
    warnings: Vec<String>,
    #[serde(skip)]
    is_in_doubt: bool,
}

#[derive(Serialize)]
struct Group {
    name: Option<String>,
    gpus: usize,
    median: f64,
    threshold: Option<f64>,
}

#[derive(Serialize)]
struct Gpu {
    id: String,
    group: Option<String>,
    runs: usize,
    value: f64,
    slowdown: Option<f64>,
    own_slowdown: Option<f64>,
    slow: bool,
}

fn share(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

impl Group {
    fn title(&self) -> String {
        self.name.as_ref().map_or("The GPUs".into(), |name| {
            format!("The GPUs of {:?}", excerpt(name, 80))
        })
    }

    fn warning(&self, method: Method) -> Option<String> {
        match self.threshold {
            None => Some(format!(
                "{} have no peers to be compared with. That takes {FEWEST_PEERS}, and most must have a result above zero.",
                self.title()
            )),
            Some(threshold) if threshold > 2.0 * method.threshold => Some(format!(
                "{} differ so much that only a slowdown of over {} counts. If they are of several models or tests, give --group-column.",
                self.title(),
                share(threshold)
            )),
            Some(_) => None,
        }
    }
}

impl Comparison {
    pub fn new(method: Method, all: &[Peers], table: &speed::table::Table) -> Self {
        let (mut groups, mut gpus) = (Vec::new(), Vec::new());
        for peers in all {
            let name = Some(peers.group.to_owned()).filter(|name| !name.is_empty());
            gpus.extend(peers.cards.iter().map(|card| Gpu {
                id: card.results.id.clone(),
                group: name.clone(),
                runs: card.results.runs.len(),
                value: card.value,
                slowdown: card.slowdown,
                own_slowdown: card.own_slowdown,
                slow: card.is_slow(),
            }));
            groups.push(Group {
                name,
                gpus: peers.cards.len(),
                median: peers.median,
                threshold: peers.threshold,
            });
        }
        let mut warnings = Vec::from_iter(
            groups
                .iter()
                .filter_map(|group| group.warning(method))
                .take(MOST_CHARTS),
        );
        let is_unclear = |gpu: &&Gpu| {
            !gpu.slow
                && gpu
                    .slowdown
                    .is_some_and(|slowdown| slowdown > method.threshold)
        };
        let unclear = Vec::from_iter(gpus.iter().filter(is_unclear).map(|gpu| gpu.id.clone()));
        let doubts = [
            ("have no result, and were not judged", &table.without_value),
            (
                "also have runs that gave no result",
                &table.with_failed_runs,
            ),
            (
                "are behind, and not clearly enough to be called slow",
                &unclear,
            ),
        ];
        let mut is_in_doubt = gpus.iter().any(|gpu| gpu.slowdown.is_none());
        for (doubt, ids) in doubts.iter().filter(|(_, ids)| !ids.is_empty()) {
            warnings.push(format!("These {doubt}: {}.", excerpt(&ids.join(", "), 300)));
            is_in_doubt = true;
        }
        if gpus.iter().any(|gpu| gpu.slow && gpu.runs == 1) {
            warnings.push(
                "One slow run may be chance. Run the test again on a card that has only one."
                    .into(),
            );
        }
        Self {
            better: method.better,
            groups,
            gpus,
            without_value: table.without_value.clone(),
            warnings,
            is_in_doubt,
        }
    }

    pub fn exit(&self) -> Exit {
        if self.gpus.iter().any(|gpu| gpu.slow) {
            Exit::Bad
        } else if self.is_in_doubt {
            Exit::CouldNotTell
        } else {
            Exit::Good
        }
    }

    pub fn csv(&self) -> String {
        let number =
            |number: Option<f64>| number.map_or(String::new(), |number| format!("{number:.4}"));
        let row = |gpu: &Gpu| {
            [
                spreadsheet::text(&gpu.id),
                spreadsheet::text(gpu.group.as_deref().unwrap_or_default()),
                gpu.runs.to_string(),
                // A median of two values has the noise of a float's last digit.
                format!("{:.11e}", gpu.value)
                    .parse()
                    .unwrap_or(gpu.value)
                    .to_string(),
                number(gpu.slowdown),
                number(gpu.own_slowdown),
                gpu.slow.to_string(),
            ]
        };
        spreadsheet::table(
            [
                "id",
                "group",
                "runs",
                "value",
                "slowdown",
                "own_slowdown",
                "slow",
            ],
            self.gpus.iter().map(row),
        )
    }

    fn answer(&self, slow: usize) -> Vec<String> {
        let judged = self
            .gpus
            .iter()
            .filter(|gpu| gpu.slowdown.is_some() || gpu.slow)
            .count();
        let all = count(judged as u64, "GPU");
        let mut lines = vec![match (slow, judged) {
            (_, 0) => "No GPU could be compared.".into(),
            (0, _) => format!("None of {all} is slow."),
            (1, _) => format!("1 of {all} is slow."),
            _ => format!("{slow} of {all} are slow."),
        }];
        for group in self.groups.iter().take(MOST_CHARTS) {
            lines.extend(group.threshold.map(|threshold| {
                format!(
                    "{} have a median of {}. One is slow if most of its runs are over {} worse.",
                    group.title(),
                    figure(group.median, 4),
                    share(threshold)
                )
            }));
        }
        lines
    }

    fn chart(&self, group: &Group) -> Option<Block> {
        group.threshold?;
        let cards = self
            .gpus
            .iter()
            .filter(|gpu| gpu.group == group.name)
            .rev()
            .zip(1..);
        let points = |slow: bool| {
            let cards = cards.clone().filter(|(gpu, _)| gpu.slow == slow);
            Vec::from_iter(cards.map(|(gpu, rank)| (f64::from(rank), Some(gpu.value))))
        };
        let x = Axis::up_to(group.gpus as f64, |number| number);
        let series = vec![
            Series {
                name: "As their peers".into(),
                style: Style::Dots,
                points: points(false),
            },
            Series {
                name: "Slow".into(),
                style: Style::Faults,
                points: points(true),
            },
            Series::level("Median", &x, group.median),
        ];
        let y = Axis::up_to(Series::highest(&series), |number| number);
        Some(Block::Chart(Chart {
            title: format!("{}, from the fastest to the slowest", group.title()),
            x,
            y,
            series,
            marks: Vec::new(),
        }))
    }

    pub fn report(self) -> Report<Self> {
        let slow = Vec::from_iter(self.gpus.iter().filter(|gpu| gpu.slow));
        let mut document = Document {
            title: "Slow GPUs".into(),
            blocks: vec![Block::Answer(self.answer(slow.len()))],
        };
        for warning in &self.warnings {
            document.caveat(warning);
        }
        let cells = |gpu: &&Gpu| {
            vec![
                ("GPU", Some(gpu.id.clone())),
                ("Group", gpu.group.clone()),
                ("Runs", Some(gpu.runs.to_string())),
                ("Median", Some(figure(gpu.value, 4))),
                ("Behind its peers", gpu.slowdown.map(share)),
                ("Behind its past", gpu.own_slowdown.map(share)),
            ]
        };
        if !slow.is_empty() {
            document.push(Block::Table(Table::of_known(
                slow.iter().take(MOST_ROWS).map(cells).collect(),
                1,
            )));
        }
        if slow.len() > MOST_ROWS {
            document.line(format!("--csv has {} more.", slow.len() - MOST_ROWS));
        }
        let charts = self
            .groups
            .iter()
            .take(MOST_CHARTS)
            .filter_map(|group| self.chart(group));
        document.push(Block::PageOnly(charts.collect()));
        Report {
            json: self,
            document,
        }
    }
}
