//! What `usage` answers.

mod caveats;
mod change;
mod json;
mod story;
mod words;

use jiff::tz::TimeZone;
use wattchdog_energy::cost::Tariff;
use wattchdog_energy::usage::{Amount, Change, Fleet, Question, Saving, Scaler, State, Usage};

use crate::{Report, spreadsheet};
pub use json::Json;

pub struct Statement {
    /// The files or the server.
    pub origin: String,
    pub usage: Usage,
    pub change: Option<Change>,
    pub tariff: Tariff,
    pub scaler: Scaler,
    /// `None` if the readings have no dates.
    pub zone: Option<TimeZone>,
    pub notes: Vec<String>,
}

impl Statement {
    pub fn of(origin: String, fleet: Fleet, question: Question, zone: Option<TimeZone>) -> Self {
        let (usage, change) = question.answer(&fleet);
        let zone = fleet.has_wall_clock.then(|| zone.unwrap_or(TimeZone::UTC));
        Self {
            origin,
            usage,
            change,
            tariff: question.tariff,
            scaler: question.scaler,
            zone,
            notes: fleet.notes,
        }
    }

    pub fn report(&self) -> Report<Json> {
        Report {
            json: Json::of(self),
            document: story::tell(self),
        }
    }

    /// The total and the largest savings, in a few sentences.
    pub fn headline(&self) -> Vec<String> {
        [story::totals(self), story::largest_savings(self)].concat()
    }

    /// Its owner by a name that outlasts each of its pods.
    pub fn lasting_owner(saving: &Saving) -> Option<String> {
        words::party(&saving.party)
    }

    /// A saving with its evidence and its fix.
    pub fn in_a_line(&self, saving: &Saving) -> String {
        let worth = story::a_day(self, saving);
        format!(
            "{}, {worth}. {} Next: {}",
            story::title(saving),
            self.evidence(&self.usage, saving),
            self.action(saving)
        )
    }

    pub fn csv(&self) -> String {
        let usage = &self.usage;
        let figures = |amount: Amount| json::Row::of(amount, self);
        let mut rows = vec![(
            "total",
            String::new(),
            figures(usage.tally.total()).with_idle(&usage.tally, usage.output_tokens),
        )];
        for state in State::ALL {
            rows.push(("state", state.name().into(), figures(usage.tally[state])));
        }
        for group in &usage.groups {
            let row = figures(group.tally.total()).with_idle(&group.tally, group.output_tokens);
            rows.push(("group", self.group_name(group), row));
        }
        for saving in &usage.savings {
            let row = json::Row {
                kind: Some(saving.kind.name()),
                action: Some(spreadsheet::text(&self.action(saving))),
                ..figures(saving.amount)
            };
            rows.push(("saving", words::owner(saving).unwrap_or_default(), row));
        }
        spreadsheet::write(rows)
    }
}
