//! Before and after `--change-at`.

use wattchdog_energy::usage::{Amount, Change, Fall, Kind, State, Usage};
use wattchdog_text::display::count;

use super::Statement;
use super::words::{self, hours};
use crate::document::{Block, Document, Table};

const MOST_SAVINGS: usize = 10;

fn with_margin(fall: Fall) -> String {
    let margin = fall
        .margin
        .map_or(String::new(), |margin| format!(" ± {}", hours(margin)));
    format!("{}{margin}", hours(fall.size.abs()))
}

fn of_hours(change: &Change) -> String {
    let fall = change.idle_hours();
    let size = format!("{} GPU-hours a day", with_margin(fall));
    if change.proves_fewer_hours() {
        format!("idle time fell by {size}")
    } else if fall.is_clear() {
        let unknown = hours(change.unknown_rise());
        format!(
            "idle time fell by {size}, but {unknown} more have no readings. That is a saving only if those GPUs were given back, which --absent-after says"
        )
    } else if fall.is_a_clear_rise() {
        format!("idle time rose by {size}")
    } else {
        format!("no change in idle time is proved: the difference is {size}")
    }
}

fn of_watts(change: &Change) -> Option<String> {
    let fall = change
        .idle_watts()
        .filter(|fall| fall.is_clear() || fall.is_a_clear_rise())?;
    let way = if fall.is_clear() { "less" } else { "more" };
    Some(format!(
        "a GPU that is held and idle draws {} W {way}",
        with_margin(fall)
    ))
}

/// What is proved comes first.
fn verdicts(statement: &Statement, change: &Change) -> Vec<String> {
    let mut findings = Vec::from_iter(
        [Some(of_hours(change)), of_watts(change)]
            .into_iter()
            .flatten(),
    );
    if change.proves_fewer_watts() && !change.proves_fewer_hours() {
        findings.reverse();
    }
    let mut lines = vec![format!(
        "After {}, {}.",
        statement.moment(change.at),
        findings[0]
    )];
    lines.extend(
        findings
            .get(1)
            .map(|finding| format!("Beside that, {finding}.")),
    );
    lines
}

pub fn tell(statement: &Statement, change: &Change, document: &mut Document) {
    let sides = [&change.before, &change.after];
    let a_day = |of: &dyn Fn(&Usage) -> Amount| sides.map(|side| side.a_day(of(side)));
    let [before, after] = a_day(&Usage::savable).map(|amount| statement.worth(amount));
    let mut lines = verdicts(statement, change);
    lines.push(format!(
        "What could be saved went from {before} to {after} a day."
    ));
    document.push(Block::Answer(lines));

    let mut table = Table::new(&["For a day", "Before", "After"], 1);
    let mut add =
        |name: String, [before, after]: [String; 2]| table.rows.push(vec![name, before, after]);
    for state in State::ALL {
        let amounts = a_day(&|side| side.tally[state]);
        add(
            format!("{}, GPU-hours", words::state(state)),
            amounts.map(|amount| hours(amount.gpu_hours())),
        );
    }
    let totals = a_day(&|side| side.tally.total());
    add(
        "Energy".into(),
        totals.map(|amount| amount.energy().to_string()),
    );
    if statement.tariff.is_priced() {
        add(
            "Cost".into(),
            totals.map(|amount| statement.money(amount).unwrap_or_default()),
        );
    }
    let size = |amount: Amount| amount.cost(&statement.tariff).unwrap_or(amount.joules);
    let mut savings = change.savings();
    savings.sort_by(|a, b| {
        size(b.before)
            .max(size(b.after))
            .total_cmp(&size(a.before).max(size(a.after)))
    });
    let others = savings.split_off(savings.len().min(MOST_SAVINGS));
    let show = |amount: Amount| {
        if amount == Amount::default() {
            "none".into()
        } else {
            statement.worth(amount)
        }
    };
    for saving in savings {
        let kind = if saving.kind == Kind::Abandoned {
            "Abandoned or standby"
        } else {
            words::kind(saving.kind)
        };
        let owner = words::party(&saving.party).map_or(String::new(), |owner| format!(": {owner}"));
        add(
            format!("{kind}{owner}"),
            [saving.before, saving.after].map(show),
        );
    }
    if !others.is_empty() {
        let before = others.iter().map(|saving| saving.before).sum();
        let after = others.iter().map(|saving| saving.after).sum();
        add(
            count(others.len() as u64, "smaller saving"),
            [before, after].map(show),
        );
    }
    document.push(Block::Table(table));
}
