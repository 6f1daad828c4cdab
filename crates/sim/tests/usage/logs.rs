//! Small logs, each of one situation that is easy to get wrong.

use std::fmt::Write;

use wattchdog_energy::usage::{BareFrom, Kind, Party, State, Usage, Value};
use wattchdog_sim::power::{HOUR, Scenario};

use crate::{answer, assert_near, group, named};

const START: i64 = 1_772_409_600;
const WORK: &str = "500,90";
const REST: &str = "120,0";

/// A reading of each card every 2 minutes. `row` is given the card and the hour, and gives the other cells.
fn log(columns: &str, cards: usize, hours: usize, row: impl Fn(usize, f64) -> Option<String>) -> String {
    let mut text = format!("timestamp,gpu,watts,utilisation{columns}\n");
    for step in 0..30 * hours {
        for card in 0..cards {
            if let Some(cells) = row(card, step as f64 / 30.0) {
                writeln!(text, "{},{card},{cells}", START + 120 * step as i64).unwrap();
            }
        }
    }
    text
}

/// The running total of one engine, from the tokens of each step.
fn tokens(labels: [&str; 2], hours: usize, made: impl Fn(f64) -> u64) -> String {
    let mut text = format!("timestamp,{},output_tokens\n", labels[0]);
    let mut total = 0;
    for step in 0..30 * hours {
        writeln!(text, "{},{},{total}", START + 120 * step as i64, labels[1]).unwrap();
        total += made(step as f64 / 30.0);
    }
    text
}

fn usage(power: &str) -> Usage {
    answer(power, "", &[], None).0
}

fn hours(usage: &Usage) -> [f64; 4] {
    State::ALL.map(|state| (usage.tally[state].gpu_hours() * 100.0).round() / 100.0)
}

fn kinds(usage: &Usage) -> Vec<Kind> {
    usage.savings.iter().map(|saving| saving.kind).collect()
}

#[test]
fn missing_data_is_never_idle() {
    let power = log("", 4, 48, |card, hour| match card {
        0 => Some(WORK.into()),
        1 => (!(10.0..40.0).contains(&hour)).then(|| REST.into()),
        2 => Some("120,N/A".into()),
        _ => (hour < 30.0).then(|| WORK.into()),
    });
    let usage = usage(&power);
    assert_eq!(hours(&usage), [48.0 + 30.0, 18.0, 0.0, 30.0 + 48.0 + 18.0]);
    assert_eq!(kinds(&usage), [Kind::Standby], "18 hours that were seen are not a day");
    assert_eq!(usage.rows.iter().filter(|row| row.silent_since.is_some()).count(), 1);
}

#[test]
fn a_node_that_an_autoscaler_kept_for_two_hours_costs_two_hours() {
    let usage =
        usage(&log("", 2, 48, |card, hour| (card == 0 || (20.0..22.0).contains(&hour)).then(|| WORK.into())));
    assert_eq!(hours(&usage), [50.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_card_that_was_replaced_is_not_counted_beside_its_successor() {
    let uuid = |hour| if hour < 30.0 { "GPU-old" } else { "GPU-new" };
    let usage = usage(&log(",uuid", 1, 48, |_, hour| Some(format!("{WORK},{}", uuid(hour)))));
    assert_eq!(hours(&usage), [48.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_gap_belongs_to_an_owner_only_if_it_stands_on_both_sides() {
    let power = log(",namespace,pod", 2, 10, |card, hour| {
        let namespace = if card == 1 && hour > 5.0 { "b" } else { "a" };
        (!(4.0..6.0).contains(&hour)).then(|| format!("{WORK},{namespace},pod-{}", hour > 5.0))
    });
    let usage = usage(&power);
    let hours = [named("a"), named("b"), Value::Unknown]
        .map(|name| group(&usage, &[name]).tally.total().gpu_hours().round());
    assert_eq!(hours, [14.0, 4.0, 2.0]);
}

#[test]
fn memory_in_use_says_that_a_card_is_held_though_its_label_is_lost() {
    let power = log(",memory.used [MiB],pod", 3, 30, |card, _| {
        Some(["500,90,9000 MiB,a", "120,0,9000 MiB,", "70,0,4 MiB,"][card].into())
    });
    let usage = usage(&power);
    assert_eq!(hours(&usage), [30.0, 30.0, 30.0, 0.0]);
    assert_near(group(&usage, &[Value::Unlabelled]).tally.idle().gpu_hours(), 30.0, 1e-6);
    let context = usage.savings.iter().find(|saving| saving.kind == Kind::IdleContext).unwrap();
    assert_eq!((context.excess.0.round(), context.bare_from), (50.0, Some(BareFrom::LikeCards)));
}

#[test]
fn a_few_real_requests_keep_a_server_from_being_called_abandoned() {
    let power = log(",pod", 1, 72, |_, _| Some(format!("{REST},llm")));
    let probes = |_| 4;
    let with_users = |hour: f64| if hour % 10.0 == 9.0 { 700 } else { 4 };
    assert_eq!(kinds(&answer(&power, &tokens(["pod", "llm"], 72, probes), &[], None).0), [Kind::Abandoned]);
    assert_eq!(kinds(&answer(&power, &tokens(["pod", "llm"], 72, with_users), &[], None).0), [Kind::Standby]);
}

#[test]
fn real_work_beside_a_probed_engine_is_work() {
    let power = log(",pod", 1, 30, |_, _| Some(format!("{WORK},llm")));
    let usage = answer(&power, &tokens(["pod", "llm"], 30, |_| 4), &[], None).0;
    assert_eq!(hours(&usage), [30.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_pod_that_uses_one_of_its_cards_has_abandoned_the_others() {
    let power = log(",pod", 4, 30, |card, _| Some(format!("{},llm", if card == 0 { WORK } else { REST })));
    let usage = answer(&power, &tokens(["pod", "llm"], 30, |hour| 5000 + (hour * 97.0) as u64), &[], None).0;
    let saving = &usage.savings[0];
    assert_eq!((saving.kind, saving.has_busy_siblings), (Kind::Abandoned, true));
    assert_eq!(saving.device_ids, ["1", "2", "3"]);
}

#[test]
fn a_weekend_is_no_abandonment_and_a_longer_silence_is() {
    let office = |days: usize| {
        usage(&log(",pod", 1, 24 * days, |_, hour| {
            Some(format!(
                "{},llm",
                if hour < 120.0 && (9.0..17.0).contains(&(hour % 24.0)) { WORK } else { REST }
            ))
        }))
    };
    assert_eq!(kinds(&office(7)), [Kind::Standby]);
    assert_eq!(kinds(&office(9)), [Kind::Abandoned, Kind::Standby]);
}

#[test]
fn tokens_that_match_no_pod_are_given_to_none() {
    let power = log(",pod", 1, 10, |_, _| Some(format!("{WORK},notebook")));
    let usage = answer(&power, &tokens(["model", "llama"], 10, |_| 9000), &["model"], None).0;
    assert_eq!(group(&usage, &[Value::Unlabelled]).output_tokens, None);
    assert!(usage.output_tokens > Some(0.0));
}

#[test]
fn a_pod_that_changes_its_model_charges_each_for_its_own_time() {
    let power = log(",pod", 1, 10, |_, _| Some(format!("{WORK},llm-0")));
    let mut counts = String::from("timestamp,pod,model,output_tokens\n");
    for step in 0..300 {
        let (model, total) = if step < 60 { ("a", 90_000 * step) } else { ("b", 900 * step) };
        writeln!(counts, "{},llm-0,{model},{}", START + 120 * step, total + step % 7).unwrap();
    }
    let usage = answer(&power, &counts, &["model"], None).0;
    assert_near(group(&usage, &[named("a")]).tally.total().gpu_hours(), 2.0, 0.02);
}

#[test]
fn slurm_jobs_are_owners() {
    let power = log(",hpc_job", 2, 30, |card, hour| {
        Some(match (card, hour < 10.0) {
            (0, _) => format!("{REST},4711"),
            (_, true) => format!("{WORK},4712"),
            (_, false) => "70,0,".into(),
        })
    });
    let usage = usage(&power);
    assert_eq!((hours(&usage), &*usage.by[0]), ([10.0, 30.0, 20.0, 0.0], "slurm_job"));
    assert_eq!(
        (usage.savings[0].kind, &usage.savings[0].party),
        (Kind::Abandoned, &Party::SlurmJob("4711".into()))
    );
}

#[test]
fn a_hang_is_long_flat_and_at_idle_power() {
    let with = |watts: f64, length: f64| {
        usage(&log("", 1, 10, |_, hour| {
            Some(match hour {
                ..0.2 => REST.into(),
                _ if (5.0..5.0 + length).contains(&hour) => format!("{watts},100"),
                _ => "600,100".into(),
            })
        }))
    };
    assert_eq!(kinds(&with(135.0, 3.0)), [Kind::Hung]);
    assert_eq!(hours(&with(135.0, 3.0)), [6.8, 3.2, 0.0, 0.0]);
    assert_eq!(kinds(&with(135.0, 0.3)), []);
    assert_eq!(kinds(&with(250.0, 3.0)), []);
}

#[test]
fn a_small_card_at_work_beside_a_large_one_is_not_hung() {
    let usage = usage(&log("", 2, 10, |card, _| Some(["650,100", "68,100"][card].into())));
    assert_eq!(kinds(&usage), []);
}

#[test]
fn a_pings_watts_are_a_saving_of_their_own() {
    let scenario = Scenario { length: 8.0 * HOUR, with_utilisation: true, ..Scenario::pinged(3, 15.0) };
    let usage = usage(&String::from_utf8(scenario.csv()).unwrap());
    let periodic = usage.savings.iter().find(|saving| saving.kind == Kind::Periodic).unwrap();
    assert_near(periodic.excess.0, 217.0, 0.05);
    assert_eq!(periodic.device_ids.len(), 16);
    assert!(!kinds(&usage).contains(&Kind::IdleContext));
    assert!(usage.savable().joules <= usage.tally.idle().joules);
}

#[test]
fn a_fix_is_proved_by_work_and_never_by_silence() {
    let change = |after: Option<&'static str>| {
        let power = log("", 2, 48, |card, hour| match (card, hour < 30.0) {
            (0, _) => Some(WORK.into()),
            (_, true) => Some(REST.into()),
            (_, false) => after.map(String::from),
        });
        answer(&power, "", &[], Some(START + 30 * 3600)).1.unwrap()
    };
    assert!(change(Some(WORK)).proves_fewer_hours());
    assert_near(change(Some(WORK)).idle_hours().size, 24.0, 1e-6);
    assert!(!change(Some(REST)).proves_fewer_hours());
    assert!(!change(None).proves_fewer_hours());
    assert!(change(Some("73,0")).proves_fewer_watts());
    assert!(!change(Some("119,0")).proves_fewer_watts());
}

#[test]
fn one_stray_date_does_not_make_years_of_unknown_time() {
    let usage = usage(&(log("", 1, 10, |_, _| Some(WORK.into())) + "946684800,0,500,90\n"));
    assert_eq!(hours(&usage), [10.0, 0.0, 0.0, 0.0]);
}
