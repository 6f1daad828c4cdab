//! What `audit` answers.

mod charts;
mod idle;
mod json;
mod story;
mod summary;
mod untraced;
pub(crate) mod words;

use jiff::tz::TimeZone;
use wattchdog_energy::audit::{Audit, Change, Suspect};
use wattchdog_energy::money::Price;
use wattchdog_energy::read::Totals;
use wattchdog_energy::requests::Naming;
use wattchdog_energy::trace::Trace;
use wattchdog_energy::units::Seconds;

use crate::document::Document;

/// What the reader asked for, and how the input was come by.
pub struct Setting {
    /// The files or the server, and the formats that they turned out to have.
    pub origin: String,
    pub formats: Vec<String>,
    pub price_per_kwh: Option<Price>,
    pub what_if: Vec<Seconds>,
    pub zone: TimeZone,
    /// Whether to work out the figures that only a page shows.
    pub for_page: bool,
}

pub struct Findings<'a> {
    pub setting: &'a Setting,
    pub trace: &'a Trace,
    pub audit: &'a Audit,
    pub naming: Option<Naming>,
    pub suspects: Vec<Suspect>,
    pub change: Option<Change>,
}

pub type Report = crate::Report<json::Audit>;

impl Report {
    pub fn of(findings: &Findings<'_>) -> Self {
        Self {
            json: json::Audit::of(findings),
            document: story::tell(findings),
        }
    }

    pub fn of_poll(trace: &Trace, setting: &Setting) -> Self {
        untraced::poll(trace, setting)
    }

    pub fn of_totals(totals: &Totals, setting: &Setting) -> Self {
        untraced::totals(totals, setting)
    }
}

impl Setting {
    fn document(&self) -> Document {
        Document {
            title: format!("Power audit of {}", self.origin),
            blocks: Vec::new(),
        }
    }
}
