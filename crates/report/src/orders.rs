//! Answers to an operator's orders.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_control::Moment;
use wattchdog_control::orders::StandDown;
use wattchdog_runtime::journal::clock;
use wattchdog_text::display::{count, inert};
use wattchdog_text::duration::show;

use crate::{Exit, View, seconds};

/// Begins every answer to a `disarm` that has stopped nothing.
pub const NOT_DISARMED: &str = "NOT disarmed";

/// Begins every answer to an `arm` that has reached nothing.
pub const NOT_ARMED: &str = "NOT armed";

/// A stand-down.
#[derive(Serialize, ToSchema)]
#[schema(as = StandDown)]
pub struct StandDownView {
    /// `None` for every subject.
    pub(crate) subject: Option<String>,
    pub(crate) since: Timestamp,
    pub(crate) until: Timestamp,
    pub(crate) remaining_s: f64,
    pub(crate) by: String,
    pub(crate) reason: Option<String>,
}

impl StandDownView {
    pub fn new(stand_down: &StandDown, now: Moment) -> Self {
        let StandDown {
            subject,
            since,
            by,
            reason,
            ..
        } = stand_down.clone();
        let remaining = stand_down.remaining(now);
        Self {
            subject,
            since: since.wall,
            until: now.wall_after(remaining),
            remaining_s: seconds(remaining),
            by,
            reason,
        }
    }

    pub fn in_force<'a>(all: impl IntoIterator<Item = &'a StandDown>, now: Moment) -> Vec<Self> {
        all.into_iter()
            .filter(|one| !one.remaining(now).is_zero())
            .map(|one| Self::new(one, now))
            .collect()
    }

    pub(crate) fn left(&self) -> String {
        show(Duration::from_secs_f64(self.remaining_s))
    }
}

fn whom(subject: &Option<String>) -> String {
    subject.as_deref().map_or("every subject".into(), inert)
}

impl Display for StandDownView {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} for {} (until {}), by {}",
            whom(&self.subject),
            self.left(),
            clock(self.until),
            inert(&self.by)
        )?;
        self.reason
            .iter()
            .try_for_each(|reason| write!(out, ": {}", inert(reason)))
    }
}

#[derive(Serialize)]
pub struct Disarmed {
    pub store: String,
    #[serde(flatten)]
    pub stand_down: StandDownView,
    /// How many of the subjects that it covers have a running watcher.
    pub watched: usize,
    /// Other stand-downs that will still cover them when this one ends.
    pub outlasted_by: Vec<StandDownView>,
    pub warnings: Vec<String>,
    /// Why it stops nothing now. It is kept all the same, for what may come under its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl View for Disarmed {
    fn exit(&self) -> Exit {
        if self.error.is_some() {
            Exit::Bad
        } else {
            Exit::Good
        }
    }
}

impl Display for Disarmed {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => {
                writeln!(out, "{}", inert(error))?;
                writeln!(
                    out,
                    "In case it comes, a stand-down is kept for {}",
                    self.stand_down
                )?;
            }
            None => writeln!(out, "Disarmed {}", self.stand_down)?,
        }
        self.outlasted_by
            .iter()
            .try_for_each(|hold| writeln!(out, "A longer stand-down holds too: {hold}"))?;
        writeln!(out, "Store: {}", inert(&self.store))
    }
}

#[derive(Serialize)]
pub struct Armed {
    pub store: String,
    pub subject: Option<String>,
    pub lifted: Vec<StandDownView>,
    pub resumed: Vec<String>,
    /// Stand-downs that this order did not reach.
    pub still_disarmed: Vec<StandDownView>,
    pub warnings: Vec<String>,
    /// Why it has reached nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl View for Armed {
    /// A subject that was named and is still disarmed is not what was asked for.
    fn exit(&self) -> Exit {
        let is_still_disarmed = self.subject.is_some() && !self.still_disarmed.is_empty();
        if is_still_disarmed || self.error.is_some() {
            Exit::Bad
        } else {
            Exit::Good
        }
    }
}

impl Display for Armed {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if let Some(error) = &self.error {
            return writeln!(out, "{}\nStore: {}", inert(error), inert(&self.store));
        }
        let lifted = count(self.lifted.len() as u64, "stand-down");
        match (&self.subject, self.still_disarmed.is_empty()) {
            (_, true) => writeln!(out, "Armed {}, lifting {lifted}.", whom(&self.subject)),
            (Some(name), false) => {
                writeln!(
                    out,
                    "{} is still disarmed: arm what this names, or run `wattchdog arm` without a name if it covers every subject.",
                    inert(name)
                )
            }
            (None, false) => writeln!(
                out,
                "Armed the fleet, lifting {lifted}. These stay until `wattchdog arm NAME` or `arm --all`:"
            ),
        }?;
        self.still_disarmed
            .iter()
            .try_for_each(|hold| writeln!(out, "  {hold}"))?;
        self.resumed
            .iter()
            .try_for_each(|name| writeln!(out, "{} may be restored again.", inert(name)))?;
        writeln!(out, "Store: {}", inert(&self.store))
    }
}

#[derive(Serialize)]
pub struct Forgotten {
    pub store: String,
    pub subject: String,
}

impl View for Forgotten {}

impl Display for Forgotten {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "Took {} off the list; its journal stays.\nStore: {}",
            inert(&self.subject),
            inert(&self.store)
        )
    }
}

#[derive(Serialize)]
pub struct Validated {
    pub file: String,
    pub valid: bool,
    pub subjects: Vec<String>,
    /// How many have a restore command.
    pub restoring: usize,
    pub gate: Option<ValidatedGate>,
    pub sight: Vec<crate::sight::SharedSight>,
}

#[derive(Serialize)]
pub struct ValidatedGate {
    pub name: String,
    pub enforce: bool,
    pub phases: Vec<wattchdog_health::Phase>,
    /// By name, in the order in which they run.
    pub checks: Vec<String>,
}

impl View for Validated {}

impl Display for Validated {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let subjects = count(self.subjects.len() as u64, "subject");
        writeln!(
            out,
            "{} is valid: {subjects}, {} with a restore command.",
            inert(&self.file),
            self.restoring
        )?;
        self.sight
            .iter()
            .try_for_each(|sight| writeln!(out, "  {sight}"))?;
        self.gate.iter().try_for_each(|gate| {
            let phases = gate.checks.join(", ");
            writeln!(
                out,
                "Its gate {}, with the phases {phases}.",
                if gate.enforce {
                    "enforces"
                } else {
                    "only reports"
                }
            )
        })
    }
}

#[derive(Serialize)]
pub struct Moved {
    pub from: String,
    pub to: String,
    /// By table.
    pub rows: std::collections::BTreeMap<String, i64>,
    /// It had been moved before, and nothing was done.
    pub repeat: bool,
}

impl View for Moved {}

impl Display for Moved {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (from, to) = (inert(&self.from), inert(&self.to));
        match self.repeat {
            true => writeln!(out, "{from} has been moved to {to} already.")?,
            false => writeln!(
                out,
                "Copied {} from {from} to {to}.",
                count(self.rows.values().sum::<i64>() as u64, "row")
            )?,
        }
        writeln!(
            out,
            "Point the service and your commands there. The folder is unchanged, and is now only a backup."
        )
    }
}
