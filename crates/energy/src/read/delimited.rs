//! CSV and its relatives: long, wide, nvidia-smi's, AMD's and Grafana's.

use std::sync::Arc;

use wattchdog_text::number::Mark;
use wattchdog_text::stream::Stream;
use wattchdog_text::table::Layout;

use super::blocks::{self, Batch, Shape};
use super::columns::Columns;
use super::rows::{Rows, Table};
use super::series::Collector;
use super::{Content, Options, totals};
use crate::Fault;

pub fn read(stream: Stream<'_>, head: &str, options: &Options) -> Result<Content, Fault> {
    if head.lines().take(20).any(|line| line.contains(" HTTP/1.")) {
        return Err(Fault::new("this is a log of requests")
            .help("pass it to `wattchdog audit` with --requests, together with a power log"));
    }
    let layout = Layout::find(head);
    if layout.sample.is_empty() {
        let header = if options.tokens.is_some() {
            "timestamp,tokens"
        } else {
            "timestamp,device,watts"
        };
        return Err(
            Fault::new("this has no rows of readings, in any format that is known here").help(
                format!("the simplest format is CSV with the header {header}"),
            ),
        );
    }
    // Where semicolons separate, a point is as likely to mark thousands.
    let mark = if layout.separator == b';' {
        Mark::Unknown
    } else {
        Mark::LikelyPoint
    };
    if let Some(kind) = totals::Kind::of(&layout.header) {
        return totals::read(stream, &layout, kind, options.decimal.unwrap_or(mark))
            .map(Content::Totals);
    }
    let mut names = layout.header.clone();
    names.resize(layout.width(), String::new());
    let columns = Columns {
        names,
        sample: &layout.sample,
        mark,
        strict: false,
    };
    let listing = columns.listing();
    let plan = Arc::new(
        columns
            .plan(options)
            .map_err(|fault| fault.after(layout.header_line))?,
    );
    if options.tokens.is_some() && plan.values.is_empty() {
        let fault = Fault::new("this has no column of tokens").after(layout.header_line);
        return Err(fault.help(format!(
            "{listing}; name each that has output tokens with --tokens-column"
        )));
    } else if options.tokens.is_none() && !plan.has_power() {
        let fault = Fault::new("this has no power column").after(layout.header_line);
        return Err(fault.help(format!(
            "{listing}; name one with --power-column, or log power.draw too"
        )));
    }

    let collector = Collector::default();
    let shape = Shape {
        first_line: layout.first_line,
        quoted: true,
        sequential: false,
    };
    let skipped = blocks::read(stream, shape, options, &collector, || {
        let mut table = Table::new(
            Rows::new(plan.clone(), &collector, options),
            layout.separator,
        );
        move |block: &[u8], batch: &mut Batch| table.read(block, batch)
    })?;
    Ok(Content::Log(
        collector.finish("CSV", [plan.notes.clone(), skipped].concat()),
    ))
}
