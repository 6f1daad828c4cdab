//! What a recorder did, told when it stops.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use wattchdog_text::display::{count, inert};

use crate::{Exit, View, columns};

#[derive(Serialize)]
pub struct Recorded {
    pub folder: String,
    /// How many were saved.
    pub samples: u64,
    /// Scrapes that were read and could not be saved.
    pub lost_scrapes: u64,
    pub targets: Vec<Target>,
}

#[derive(Default, Serialize)]
pub struct Target {
    pub name: String,
    /// Polls that gave samples.
    pub scrapes: u64,
    pub failures: u64,
    /// Polls that left the target alone, mostly because its model was asleep or idle.
    pub skipped: u64,
    pub last_failure: Option<String>,
}

impl View for Recorded {
    fn exit(&self) -> Exit {
        let is_reached =
            |target: &Target| target.scrapes > 0 || target.skipped > 0 && target.failures == 0;
        if self.lost_scrapes > 0 {
            Exit::Unusable
        } else if self.targets.iter().any(is_reached) {
            Exit::Good
        } else {
            Exit::CouldNotTell
        }
    }
}

impl Display for Recorded {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "Saved {} in {}.",
            count(self.samples, "sample"),
            inert(&self.folder)
        )?;
        if self.lost_scrapes > 0 {
            writeln!(
                out,
                "{} could NOT be saved.",
                count(self.lost_scrapes, "scrape")
            )?;
        }
        let row = |target: &Target| {
            [
                inert(&target.name),
                target.scrapes.to_string(),
                target.skipped.to_string(),
                target.failures.to_string(),
                inert(target.last_failure.as_deref().unwrap_or_default()),
            ]
        };
        let header = ["TARGET", "SCRAPES", "SKIPPED", "FAILURES", "LAST FAILURE"];
        writeln!(out, "{}", columns(header, self.targets.iter().map(row)))
    }
}
