//! Before and after `--change-at`.

use wattchdog_energy::usage::{Amount, Change, State, Usage};

use super::Statement;
use super::words::{self, hours};
use crate::document::{Block, Document, Table};

const MOST_SAVINGS: usize = 10;

fn verdict(statement: &Statement, change: &Change) -> String {
    let at = statement.moment(change.at);
    let fall = change.idle_fall();
    let margin = change.margin().map_or(String::new(), |margin| format!(" ± {}", hours(margin)));
    let size = format!("{}{margin} GPU-hours a day", hours(fall.abs()));
    if change.is_proved() {
        format!("After {at}, idle time fell by {size}.")
    } else if fall > change.margin().unwrap_or(0.0) && change.unknown_rise() > 0.0 {
        format!(
            "After {at}, idle time fell by {size}, but {} more have no readings. That is a saving only if those GPUs were given back.",
            hours(change.unknown_rise())
        )
    } else if -fall > change.margin().unwrap_or(f64::INFINITY) {
        format!("After {at}, idle time rose by {size}.")
    } else {
        format!("After {at}, no change in idle time is proved: the difference is {size}.")
    }
}

pub fn tell(statement: &Statement, change: &Change, document: &mut Document) {
    let sides = [&change.before, &change.after];
    let a_day = |of: &dyn Fn(&Usage) -> Amount| sides.map(|side| side.a_day(of(side)));
    let [before, after] = a_day(&Usage::savable).map(|amount| statement.worth(amount));
    let [idle_before, idle_after] = a_day(&|side| side.tally.idle()).map(Amount::energy);
    document.push(Block::Answer(vec![
        verdict(statement, change),
        format!("What could be saved went from {before} to {after} a day. Idle GPUs drew {idle_before} a day before, and {idle_after} after."),
    ]));

    let mut table = Table::new(&["For a day", "Before", "After"], 1);
    let mut add = |name: String, [before, after]: [String; 2]| table.rows.push(vec![name, before, after]);
    for state in State::ALL {
        let amounts = a_day(&|side| side.tally[state]);
        add(format!("{}, GPU-hours", words::state(state)), amounts.map(|amount| hours(amount.gpu_hours())));
    }
    let totals = a_day(&|side| side.tally.total());
    add("Energy".into(), totals.map(|amount| amount.energy().to_string()));
    if statement.tariff.is_priced() {
        add("Cost".into(), totals.map(|amount| statement.money(amount).unwrap_or_default()));
    }
    for saving in change.savings().into_iter().take(MOST_SAVINGS) {
        let owner = words::party(&saving.party).map_or(String::new(), |owner| format!(": {owner}"));
        let show = |amount: Amount| {
            if amount == Amount::default() { "none".into() } else { statement.worth(amount) }
        };
        add(format!("{}{owner}", words::kind(saving.kind)), [saving.before, saving.after].map(show));
    }
    document.push(Block::Table(table));
}
