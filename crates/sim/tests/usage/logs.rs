//! Small logs, each of one situation that is easy to get wrong.

use std::fmt::Write;

use wattchdog_energy::units::Seconds;
use wattchdog_energy::usage::{BareFrom, Kind, Party, Question, State, Usage, Value};
use wattchdog_sim::power::{HOUR, Scenario};

use crate::{answer, answer_to, assert_near, group, named, question};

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

#[test]
fn jobs_that_are_shorter_than_a_cell_keep_their_work_and_their_watts() {
    // A month has cells of 5 minutes. Each half hour, a job sets up for 4 minutes and works for 2.
    let usage = usage(&log(",pod", 1, 720, |_, hour| {
        Some(match (hour * 30.0).round() as usize % 15 {
            3 | 4 => format!("{REST},ci"),
            5 => format!("{WORK},ci"),
            _ => "70,0,".into(),
        })
    }));
    assert_eq!(hours(&usage), [48.0, 96.0, 576.0, 0.0]);
    assert_near(usage.tally[State::Unallocated].energy().wh(), 576.0 * 70.0, 1e-4);
    assert_eq!(kinds(&usage), [Kind::Unallocated]);
}

#[test]
fn a_rest_that_a_new_pod_ends_is_standby() {
    let usage = usage(&log(",pod", 1, 120, |_, hour| {
        let pod = if hour < 60.0 { "llm-7d9f8c6b54-x2k9p" } else { "llm-6d9f8c6b54-b2k9p" };
        Some(format!("{},{pod}", if (24.0..72.0).contains(&hour) { REST } else { WORK }))
    }));
    assert_eq!(kinds(&usage), [Kind::Standby]);
}

#[test]
fn an_unused_card_does_not_make_its_working_sibling_abandoned() {
    let usage = usage(&log(",pod", 2, 48, |card, hour| {
        Some(format!("{},job", if card == 0 && hour < 47.9 { WORK } else { REST }))
    }));
    assert_eq!(
        (usage.savings[0].kind, &usage.savings[0].device_ids[..]),
        (Kind::Abandoned, &["1".to_owned()][..])
    );
}

#[test]
fn one_caught_request_does_not_make_a_servers_other_card_abandoned() {
    let power = log(",pod", 2, 48, |card, hour| {
        Some(format!("{},llm", if card == 0 && hour == 9.0 { WORK } else { REST }))
    });
    let counts = tokens(["pod", "llm"], 48, |hour| if hour % 3.0 == 0.0 { 700 } else { 0 });
    assert_eq!(kinds(&answer(&power, &counts, &[], None).0), [Kind::Standby]);
}

#[test]
fn a_server_whose_counter_is_lost_is_not_accused() {
    let power = log(",pod", 1, 72, |_, _| Some(format!("{REST},llm")));
    let counts = tokens(["pod", "llm"], 30, |hour| if hour % 0.5 == 0.0 { 700 } else { 0 });
    let usage = answer(&power, &counts, &[], None).0;
    assert!(usage.savable().gpu_hours() < 0.2 && !kinds(&usage).contains(&Kind::Abandoned));
    assert_near(usage.seconds_without_tokens / 3600.0, 42.0, 0.01);
}

#[test]
fn an_embedding_server_works_by_its_input() {
    let power = log(",pod", 1, 48, |_, _| Some(format!("{REST},embed")));
    let mut counts = String::from("timestamp,pod,output_tokens,prompt_tokens\n");
    for step in 0..48 * 30 {
        writeln!(counts, "{},embed,0,{}", START + 120 * step, 9000 * step + step % 7 * 100).unwrap();
    }
    let usage = answer(&power, &counts, &[], None).0;
    assert_eq!((kinds(&usage), usage.output_tokens), (vec![], Some(0.0)));
}

#[test]
fn a_worker_serves_its_leaders_model() {
    let power = log(",pod", 2, 48, |card, _| Some(format!("{REST},{}", ["vllm-0", "vllm-0-1"][card])));
    let counts = tokens(["pod,model", "vllm-0,deepseek"], 48, |hour| 900 + hour as u64);
    let usage = answer(&power, &counts, &["model", "workload"], None).0;
    assert_near(group(&usage, &[named("deepseek"), named("vllm")]).tally.total().gpu_hours(), 96.0, 1e-6);
    assert_eq!(kinds(&usage), []);
}

#[test]
fn a_probe_on_a_beat_may_answer_at_any_length() {
    let power = log(",pod", 1, 48, |_, _| Some(format!("{REST},llm")));
    let step = |hour: f64| (hour * 30.0).round() as u64;
    let counts = tokens(["pod", "llm"], 48, |hour| if step(hour) % 3 == 0 { 5 + step(hour) % 11 } else { 0 });
    assert_eq!(kinds(&answer(&power, &counts, &[], None).0), [Kind::Abandoned]);
}

#[test]
fn a_pod_that_is_scraped_at_two_addresses_counts_its_tokens_once() {
    let power = log(",pod", 1, 10, |_, _| Some(format!("{WORK},llm")));
    let [first, second] =
        ["llm,10.0.0.1:80", "llm,llm.svc:80"].map(|labels| tokens(["pod,instance", labels], 10, |_| 1000));
    let counts = first + second.split_once('\n').unwrap().1;
    assert_near(answer(&power, &counts, &[], None).0.output_tokens.unwrap(), 299_000.0, 1e-4);
}

#[test]
fn readings_that_cannot_show_a_rest_are_unknown() {
    let at_a_loads_power = usage(&log("", 1, 48, |_, hour| Some(format!("{},0", 450.0 + hour % 3.0 * 60.0))));
    assert_eq!(hours(&at_a_loads_power), [0.0, 0.0, 0.0, 48.0]);
    let once_a_day =
        usage(&log("", 1, 72, |_, hour| Some(if hour % 24.0 == 0.0 { REST } else { "120," }.into())));
    assert_eq!(hours(&once_a_day), [0.0, 0.75, 0.0, 71.25]);
    let in_gigabytes = usage(&log(",gpu_mem_used", 1, 48, |_, _| Some("120,,61.5".into())));
    assert_eq!(hours(&in_gigabytes), [0.0, 0.0, 0.0, 48.0]);
}

#[test]
fn light_work_that_varies_is_no_hang() {
    let usage = usage(&log("", 1, 20, |_, hour| {
        Some(match hour {
            ..0.2 => REST.into(),
            ..2.0 => "650,100".into(),
            _ => format!("{},100", 110 + (hour * 30.0) as usize * 37 % 65),
        })
    }));
    assert_eq!(kinds(&usage), []);
}

#[test]
fn a_large_card_beside_a_small_one_has_no_idle_context() {
    assert!(
        !kinds(&usage(&log("", 2, 10, |card, _| Some(["12,0", "60,0"][card].into()))))
            .contains(&Kind::IdleContext)
    );
}

#[test]
fn placeholders_are_nobody_and_a_users_exporter_is_somebody() {
    let power = log(",pod,hpc_job", 3, 10, |card, _| {
        Some(format!("{REST},{}", ["<none>,", ",0", "onnx-exporter-0,"][card]))
    });
    assert_eq!(hours(&usage(&power)), [0.0, 10.0, 20.0, 0.0]);
}

#[test]
fn only_the_user_can_say_that_a_silent_card_was_given_back() {
    let power =
        log("", 2, 96, |card, hour| [Some(WORK), (hour < 40.0).then_some(REST)][card].map(String::from));
    let change_at = Some(START + 40 * 3600);
    assert!(!answer(&power, "", &[], change_at).1.unwrap().proves_fewer_hours());
    let question = Question { absent_after: Some(Seconds(3600.0)), ..question(&[]) };
    assert!(answer_to(&question, &power, "", change_at).1.unwrap().proves_fewer_hours());
    let by_day =
        log("", 2, 48, |card, hour| (card == 0 || (9.0..17.0).contains(&(hour % 24.0))).then(|| WORK.into()));
    assert_eq!(hours(&answer_to(&question, &by_day, "", None).0), [64.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_hot_card_that_goes_unread_saves_no_watts() {
    let power =
        log("", 2, 48, |card, hour| Some(["70,0", if hour < 24.0 { "130,0" } else { "130," }][card].into()));
    assert!(!answer(&power, "", &[], Some(START + 24 * 3600)).1.unwrap().proves_fewer_watts());
}
