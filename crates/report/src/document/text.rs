//! A document in a terminal.

use std::fmt::{self, Display, Formatter};

use comfy_table::{CellAlignment, presets};
use wattchdog_text::display::inert;

use super::{Action, Block, Chart, Document, Table};

const WIDTH: usize = 100;
const PLOT_COLUMNS: usize = 60;
const PLOT_ROWS: usize = 5;

impl Display for Document {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut follows = true;
        let blocks = self.blocks.iter().flat_map(|block| match block {
            Block::TerminalOnly(inner) => inner.as_slice(),
            _ => std::slice::from_ref(block),
        });
        for block in blocks {
            let lines = match block {
                Block::Answer(lines) | Block::Lines(lines) => {
                    lines.iter().flat_map(|line| wrap("", line)).collect()
                }
                Block::Caveat(text) => wrap("! ", text),
                Block::Heading(text) => vec![format!("{}:", inert(text))],
                Block::Facts(facts) => {
                    let width = facts.iter().map(|fact| fact.0.len()).max().unwrap_or(0);
                    facts
                        .iter()
                        .flat_map(|(name, text)| wrap(&format!("  {name:width$}  "), text))
                        .collect()
                }
                Block::Table(content) => table(content),
                Block::Chart(chart) => plot(chart),
                Block::Actions(all) => all.iter().enumerate().flat_map(action).collect(),
                Block::HeatMap(_) | Block::Bars(_) | Block::StateMap(_) | Block::Raw(..) => {
                    continue;
                }
                Block::PageOnly(_) | Block::TerminalOnly(_) => continue,
            };
            if !follows && !matches!(block, Block::Caveat(_)) {
                writeln!(out)?;
            }
            lines
                .iter()
                .try_for_each(|line| writeln!(out, "{}", line.trim_end()))?;
            follows = matches!(block, Block::Heading(_));
        }
        Ok(())
    }
}

/// Later lines are indented as far as `lead` reaches. A figure stays on the line of its unit.
fn wrap(lead: &str, text: &str) -> Vec<String> {
    let text = inert(text);
    let words: Vec<&str> = text.split(' ').collect();
    let (mut lines, mut line) = (Vec::new(), lead.to_owned());
    for phrase in words.chunk_by(|word, _| word.ends_with(|last: char| last.is_ascii_digit())) {
        let phrase = phrase.join(" ");
        if line.len() > lead.len() && line.chars().count() + phrase.chars().count() > WIDTH {
            lines.push(std::mem::replace(&mut line, " ".repeat(lead.len())));
        }
        line = line + &phrase + " ";
    }
    lines.push(line);
    lines
}

fn action((place, action): (usize, &Action)) -> Vec<String> {
    let mut lines = wrap(
        &format!("{}. ", place + 1),
        &format!("{}, {}", action.title, action.worth),
    );
    lines.extend(wrap("   ", &action.evidence));
    lines.extend(wrap("   Fix: ", &action.fix));
    lines
}

fn table(content: &Table) -> Vec<String> {
    let mut table = comfy_table::Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(content.head.iter().map(|name| inert(name)));
    table.add_rows(
        content
            .rows
            .iter()
            .map(|row| row.iter().map(|cell| inert(cell))),
    );
    for (at, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        column.set_cell_alignment(if at < content.words {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.lines().collect()
}

/// The first series as bars, from 0 to its own highest value.
fn plot(chart: &Chart) -> Vec<String> {
    let points = &chart.series[0].points;
    let bars = Vec::from_iter((0..PLOT_COLUMNS).map(|column| {
        let from = column * points.len() / PLOT_COLUMNS;
        let within = &points[from..((column + 1) * points.len() / PLOT_COLUMNS).max(from + 1)];
        let known: Vec<f64> = within.iter().filter_map(|point| point.1).collect();
        known.iter().sum::<f64>() / known.len().max(1) as f64
    }));
    let highest = bars.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let top = wattchdog_energy::units::Watts(highest).to_string();
    let margin = top.len() + 2;
    let mut lines = Vec::from_iter((0..PLOT_ROWS).rev().map(|row| {
        let bar = |value: &f64| {
            let eighths = (value / highest * PLOT_ROWS as f64 - row as f64) * 8.0;
            [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][eighths.round().clamp(0.0, 8.0) as usize]
        };
        let label = match row {
            0 => "0 W",
            row if row + 1 == PLOT_ROWS => &top,
            _ => "",
        };
        format!(
            "{label:>margin$} │{}",
            String::from_iter(bars.iter().map(bar))
        )
    }));
    let mut labels = " ".repeat(margin + 2);
    for (place, label) in &chart.x.ticks {
        let column = margin + 2 + (chart.x.share(*place) * PLOT_COLUMNS as f64) as usize;
        if column >= labels.len() {
            labels = format!("{labels:column$}{label} ");
        }
    }
    lines.push(labels);
    lines
}
