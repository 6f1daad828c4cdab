//! One view type for each answer. A view serialises to its JSON and displays as its terminal text.
//!
//! JSON field names are a public format, listed in `docs/commands.md`.

pub mod audit;
pub mod burn;
pub mod check;
pub mod compare;
pub mod cost;
pub mod dashboard;

pub mod document;
pub mod explain;
pub mod fabric;
pub mod gate;
pub mod init;
pub mod ledger;
pub mod orders;
pub mod plan;
pub mod probe;
pub mod record;
pub mod reliability;
pub mod sight;
mod spreadsheet;
pub mod status;
pub mod usage;

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use comfy_table::{Table, presets};
use jiff::Timestamp;
use serde::Serialize;
use wattchdog_text::duration::show;

pub trait View: Serialize + Display {
    fn exit(&self) -> Exit {
        Exit::Good
    }
}

/// An answer that also has a page.
#[derive(Serialize)]
pub struct Report<J> {
    #[serde(flatten)]
    json: J,
    #[serde(skip)]
    pub document: document::Document,
}

impl<J: Serialize> View for Report<J> {}

impl<J> Display for Report<J> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.document.fmt(out)
    }
}

/// In rising order of what matters most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Good,
    CouldNotTell,
    /// Something is unhealthy, or was refused.
    Bad,
    /// Wrong usage, or input that cannot be read.
    Unusable,
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Good => 0,
            Self::Bad => 1,
            Self::Unusable => 2,
            Self::CouldNotTell => 3,
        }
    }
}

pub fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

fn between(from: Timestamp, to: Timestamp) -> String {
    let gap = to.duration_since(from).as_secs_f64().max(0.0);
    show(Duration::from_secs(gap.round() as u64))
}

fn columns<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header)
        .add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
