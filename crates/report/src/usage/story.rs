//! The statement for a terminal and for a page: the total, the largest savings, and then the detail.

use wattchdog_energy::units::percent;
use wattchdog_energy::usage::{Amount, Column, Kind, Row, Saving, State, Tally};
use wattchdog_text::display::{excerpt, figure};

use super::words::{self, gpu_hours, hours};
use super::{Statement, caveats, change};
use crate::audit::words::names;
use crate::document::{
    Action, Axis, Bars, Block, Chart, Document, Mark, Series, StateMap, Style, Table,
};

/// With more of the time unread than this, the total depends on whether those GPUs were there.
const MUCH_UNREAD: f64 = 0.02;
const LEADING_SAVINGS: usize = 3;
const GROUPS_IN_A_TERMINAL: usize = 15;
const GROUPS_AS_BARS: usize = 12;
const SAVINGS_IN_FULL: usize = 15;
const MOST_TABLE_ROWS: usize = 2000;
const MOST_MAP_ROWS: usize = 64;

pub fn totals(statement: &Statement) -> Vec<String> {
    let usage = &statement.usage;
    let all = usage.tally.total();
    let cards = words::gpus(usage.rows.len());
    let used = format!("{} and {}", gpu_hours(all), all.energy());
    let total = match statement.money(all) {
        Some(money) if usage.unread_seconds > MUCH_UNREAD * all.gpu_seconds => {
            let read = Amount {
                gpu_seconds: all.gpu_seconds - usage.unread_seconds,
                ..all
            };
            format!(
                "{cards} cost {money} in {}, or {} without the time that has no readings: {used}.",
                usage.duration(),
                statement.worth(read)
            )
        }
        Some(money) => format!("{cards} cost {money} in {}: {used}.", usage.duration()),
        None => format!("{cards} used {used} in {}.", usage.duration()),
    };
    let share = |state| percent(usage.tally[state].gpu_seconds / all.gpu_seconds);
    let shares = format!(
        "{} of the time was work, {} held and idle, {} held by nobody, and {} unknown.",
        share(State::Working),
        share(State::HeldIdle),
        share(State::Unallocated),
        share(State::Unknown)
    );
    let savable = usage.a_day(usage.savable());
    let saving = if !usage.savings.is_empty() {
        let stuck = usage
            .savings
            .iter()
            .filter(|saving| matches!(saving.kind, Kind::Abandoned | Kind::Hung));
        let now: Amount = stuck.map(Saving::ongoing_a_day).sum();
        let mut line = format!("{} a day could have been saved.", statement.worth(savable));
        if now.gpu_seconds > 0.0 {
            line += &format!(
                " What is still abandoned or hung costs {} a day.",
                statement.worth(now)
            );
        }
        line
    } else if usage.tally[State::Unknown].gpu_seconds > 0.5 * all.gpu_seconds {
        "Too much is unknown to say what could be saved.".into()
    } else {
        "Nothing that could be saved was found.".into()
    };
    vec![total, shares, saving]
}

pub fn title(saving: &Saving) -> String {
    match words::owner(saving) {
        Some(owner) => format!("{}: {owner}", words::kind(saving.kind)),
        None => words::kind(saving.kind).into(),
    }
}

pub fn a_day(statement: &Statement, saving: &Saving) -> String {
    format!(
        "{} a day",
        statement.worth(statement.usage.a_day(saving.amount))
    )
}

pub fn largest_savings(statement: &Statement) -> Vec<String> {
    let line = |(place, saving)| {
        format!(
            "{}. {}, {}. {}",
            place + 1,
            title(saving),
            a_day(statement, saving),
            statement.action(saving)
        )
    };
    statement
        .usage
        .savings
        .iter()
        .take(LEADING_SAVINGS)
        .enumerate()
        .map(line)
        .collect()
}

fn actions(statement: &Statement, most: usize) -> Block {
    let action = |saving: &Saving| Action {
        title: title(saving),
        worth: a_day(statement, saving),
        evidence: statement.evidence(&statement.usage, saving),
        fix: statement.action(saving),
        devices: excerpt(&names(&saving.device_ids), 300),
    };
    Block::Actions(
        statement
            .usage
            .savings
            .iter()
            .take(most)
            .map(action)
            .collect(),
    )
}

fn other_savings(statement: &Statement, from: usize, most: usize) -> Vec<Block> {
    let usage = &statement.usage;
    let row = |saving: &Saving| {
        let a_day = usage.a_day(saving.amount);
        vec![
            ("Further savings", Some(words::kind(saving.kind).into())),
            (
                "Owner",
                words::owner(saving).map(|owner| excerpt(&owner, 48)),
            ),
            (
                "GPU-hours",
                (a_day.gpu_seconds > 0.0).then(|| hours(saving.amount.gpu_hours())),
            ),
            ("Energy a day", Some(a_day.energy().to_string())),
            ("Cost a day", statement.money(a_day)),
        ]
    };
    let rows = Vec::from_iter(usage.savings.iter().skip(from).take(most).map(row));
    let mut blocks = Vec::new();
    if !rows.is_empty() {
        blocks.push(Block::Table(Table::of_known(rows, 2)));
    }
    if let Some(more @ 1..) = usage.savings.len().checked_sub(from + most) {
        blocks.push(Block::Lines(vec![format!(
            "And {more} smaller ones, which --csv and --json list."
        )]));
    }
    blocks
}

fn states(statement: &Statement) -> Block {
    let tally = &statement.usage.tally;
    let row = |name: &str, amount: Amount| {
        vec![
            ("State", Some(name.to_owned())),
            ("GPU-hours", Some(hours(amount.gpu_hours()))),
            (
                "Share",
                Some(percent(amount.gpu_seconds / tally.total().gpu_seconds)),
            ),
            ("Energy", Some(amount.energy().to_string())),
            ("Cost", statement.money(amount)),
        ]
    };
    let rows = State::ALL.map(|state| row(words::state(state), tally[state]));
    Block::Table(Table::of_known(
        rows.into_iter()
            .chain([row("Total", tally.total())])
            .collect(),
        1,
    ))
}

/// The largest groups, and all the others as one.
fn largest_groups(statement: &Statement, most: usize) -> Vec<(String, Tally, Option<f64>)> {
    let all = &statement.usage.groups;
    let (named, others) = all.split_at(if all.len() > most + 1 {
        most
    } else {
        all.len()
    });
    let mut groups = Vec::from_iter(named.iter().map(|group| {
        (
            statement.group_name(group),
            group.tally,
            group.output_tokens,
        )
    }));
    if !others.is_empty() {
        let mut tally = Tally::default();
        for group in others {
            tally += group.tally;
        }
        let tokens = others
            .iter()
            .filter_map(|group| group.output_tokens)
            .reduce(|a, b| a + b);
        groups.push((format!("({} others)", others.len()), tally, tokens));
    }
    groups
}

fn groups(statement: &Statement, most: usize) -> Block {
    let head = statement.usage.by.join("/");
    let row = |(name, tally, tokens): (String, Tally, Option<f64>)| {
        let all = tally.total();
        vec![
            (&*head, Some(name)),
            ("GPU-hours", Some(hours(all.gpu_hours()))),
            (
                "Idle",
                Some(percent(
                    tally.idle().gpu_seconds / all.gpu_seconds.max(f64::MIN_POSITIVE),
                )),
            ),
            ("Energy", Some(all.energy().to_string())),
            ("Cost", statement.money(all)),
            (
                "Output tokens",
                tokens.map(|tokens| figure(tokens.round(), 1)),
            ),
        ]
    };
    Block::Table(Table::of_known(
        largest_groups(statement, most)
            .into_iter()
            .map(row)
            .collect(),
        1,
    ))
}

fn legend() -> Vec<&'static str> {
    State::ALL.map(words::state).into()
}

fn bars(statement: &Statement) -> Block {
    let size = |amount: Amount| amount.cost(&statement.tariff).unwrap_or(amount.gpu_hours());
    let row = |(name, tally, _): (String, Tally, _)| {
        let total = statement
            .money(tally.total())
            .unwrap_or_else(|| format!("{} h", hours(tally.total().gpu_hours())));
        (
            name,
            State::ALL.map(|state| size(tally[state])).into(),
            total,
        )
    };
    Block::Bars(Bars {
        title: format!("By {}", statement.usage.by.join(" and ")),
        legend: legend(),
        rows: largest_groups(statement, GROUPS_AS_BARS)
            .into_iter()
            .map(row)
            .collect(),
    })
}

fn time_axis(statement: &Statement) -> Axis {
    match &statement.zone {
        Some(zone) => Axis::clock(&statement.usage.span, zone),
        None => Axis::elapsed(statement.usage.duration()),
    }
}

fn over_time(statement: &Statement) -> Block {
    let usage = &statement.usage;
    let line = |name, style, states: &[State]| {
        let gpus = usage.gpus_over_time(states).into_iter().map(Some).collect();
        Series::even(name, style, usage.duration().0, gpus)
    };
    let series = vec![
        line(
            "Idle, held or not",
            Style::Main,
            &[State::HeldIdle, State::Unallocated],
        ),
        line("Working", Style::Second, &[State::Working]),
        line("All", Style::Reference, &State::ALL),
    ];
    let mark = |at: i64| Mark {
        x: (at - usage.span.start) as f64 / 1e6,
        y: None,
        label: "change".into(),
    };
    Block::Chart(Chart {
        title: "GPUs in each state".into(),
        x: time_axis(statement),
        y: Axis::up_to(Series::highest(&series) * 0.9999, |number| number),
        series,
        marks: statement
            .change
            .iter()
            .map(|change| mark(change.at))
            .collect(),
    })
}

fn map(statement: &Statement) -> Block {
    let all = &statement.usage.rows;
    let mut places = Vec::from_iter(0..all.len());
    places.sort_by(|a, b| {
        all[*b]
            .tally
            .idle()
            .gpu_seconds
            .total_cmp(&all[*a].tally.idle().gpu_seconds)
    });
    places.truncate(MOST_MAP_ROWS);
    places.sort_unstable();
    let commonest = |column: &Column| {
        (0..column.len())
            .filter(|at| column[*at] > 0.0)
            .max_by(|a, b| column[*a].total_cmp(&column[*b]))
    };
    let row = |row: &Row| (row.id.clone(), row.columns.iter().map(commonest).collect());
    let title = match places.len() < all.len() {
        true => format!(
            "The {} most idle of {} GPUs",
            places.len(),
            figure(all.len() as f64, 1)
        ),
        false => "Each GPU".into(),
    };
    Block::StateMap(StateMap {
        title: format!("{title}, by its commonest state at each time"),
        x: time_axis(statement),
        legend: legend(),
        rows: places.into_iter().map(|place| row(&all[place])).collect(),
    })
}

pub fn tell(statement: &Statement) -> Document {
    let usage = &statement.usage;
    let times = match &statement.zone {
        Some(zone) => {
            let [start, end] = [usage.span.start, usage.span.end]
                .map(|time| wattchdog_text::stamp::show(time, zone, "%-d %b %Y %R"));
            format!(
                ", {start} to {end} {}",
                wattchdog_text::stamp::show(usage.span.end, zone, "%Z")
            )
        }
        None => String::new(),
    };
    let mut document = Document {
        title: format!("GPU usage from {}{times}", statement.origin),
        blocks: Vec::new(),
    };
    document.push(Block::Answer(totals(statement)));
    let has_savings = !usage.savings.is_empty();

    let mut terminal = Vec::from_iter(has_savings.then(|| actions(statement, LEADING_SAVINGS)));
    terminal.extend([states(statement), groups(statement, GROUPS_IN_A_TERMINAL)]);
    terminal.extend(other_savings(
        statement,
        LEADING_SAVINGS,
        GROUPS_IN_A_TERMINAL,
    ));
    document.push(Block::TerminalOnly(terminal));
    if let Some(change) = &statement.change {
        change::tell(statement, change, &mut document);
    }

    let spent = if statement.tariff.is_priced() {
        "Where the money went"
    } else {
        "Where the GPU-hours went"
    };
    let mut page = vec![
        Block::Heading(spent.into()),
        bars(statement),
        states(statement),
    ];
    if has_savings {
        page.extend([
            Block::Heading("What to do, largest first".into()),
            actions(statement, SAVINGS_IN_FULL),
        ]);
        page.extend(other_savings(statement, SAVINGS_IN_FULL, MOST_TABLE_ROWS));
    }
    page.extend([
        Block::Heading("Over time".into()),
        over_time(statement),
        map(statement),
    ]);
    page.extend([
        Block::Heading("Every group".into()),
        groups(statement, MOST_TABLE_ROWS),
    ]);
    page.extend([
        Block::Heading("How this was counted".into()),
        Block::Lines(caveats::method(statement)),
    ]);
    document.push(Block::PageOnly(page));
    for caveat in caveats::of(statement) {
        document.caveat(caveat);
    }
    document
}
