//! Which state each GPU-hour gets.

use std::fmt::Write;

use wattchdog_energy::usage::{BareFrom, Kind, State, Value};

use crate::logs::{REST, START, WORK, hours, kinds, log, tokens, usage};
use crate::{answer, assert_near, group, named};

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
    assert_eq!(
        kinds(&usage),
        [Kind::Standby],
        "18 hours that were seen are not a day"
    );
    assert_eq!(
        usage
            .rows
            .iter()
            .filter(|row| row.silent_since.is_some())
            .count(),
        1
    );
}

#[test]
fn a_node_that_an_autoscaler_kept_for_two_hours_costs_two_hours() {
    let usage = usage(&log("", 2, 48, |card, hour| {
        (card == 0 || (20.0..22.0).contains(&hour)).then(|| WORK.into())
    }));
    assert_eq!(hours(&usage), [50.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_card_that_was_replaced_is_not_counted_beside_its_successor() {
    let uuid = |hour| if hour < 30.0 { "GPU-old" } else { "GPU-new" };
    let usage = usage(&log(",uuid", 1, 48, |_, hour| {
        Some(format!("{WORK},{}", uuid(hour)))
    }));
    assert_eq!(hours(&usage), [48.0, 0.0, 0.0, 0.0]);
}

#[test]
fn memory_in_use_says_that_a_card_is_held_though_its_label_is_lost() {
    let power = log(",memory.used [MiB],pod", 3, 30, |card, _| {
        Some(["500,90,9000 MiB,a", "120,0,9000 MiB,", "70,0,4 MiB,"][card].into())
    });
    let usage = usage(&power);
    assert_eq!(hours(&usage), [30.0, 30.0, 30.0, 0.0]);
    assert_near(
        group(&usage, &[Value::Unlabelled]).tally.idle().gpu_hours(),
        30.0,
        1e-6,
    );
    let context = usage
        .savings
        .iter()
        .find(|saving| saving.kind == Kind::IdleContext)
        .unwrap();
    assert_eq!(
        (context.excess.0.round(), context.bare_from),
        (50.0, Some(BareFrom::LikeCards))
    );
}

#[test]
fn real_work_beside_a_probed_engine_is_work() {
    let power = log(",pod", 1, 30, |_, _| Some(format!("{WORK},llm")));
    let usage = answer(&power, &tokens(["pod", "llm"], 30, |_| 4), &[], None).0;
    assert_eq!(hours(&usage), [30.0, 0.0, 0.0, 0.0]);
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
    assert_near(
        usage.tally[State::Unallocated].energy().wh(),
        576.0 * 70.0,
        1e-4,
    );
    assert_eq!(kinds(&usage), [Kind::Unallocated]);
}

#[test]
fn readings_that_cannot_show_a_rest_are_unknown() {
    let at_a_loads_power = usage(&log("", 1, 48, |_, hour| {
        Some(format!("{},0", 450.0 + hour % 3.0 * 60.0))
    }));
    assert_eq!(hours(&at_a_loads_power), [0.0, 0.0, 0.0, 48.0]);
    let once_a_day = usage(&log("", 1, 72, |_, hour| {
        Some(if hour % 24.0 == 0.0 { REST } else { "120," }.into())
    }));
    assert_eq!(hours(&once_a_day), [0.0, 0.75, 0.0, 71.25]);
    let in_gigabytes = usage(&log(",gpu_mem_used", 1, 48, |_, _| {
        Some("120,,61.5".into())
    }));
    assert_eq!(hours(&in_gigabytes), [0.0, 0.0, 0.0, 48.0]);
}

#[test]
fn two_scrapes_of_one_card_leave_no_gap_and_weigh_like_one() {
    let mut power = String::from("timestamp,gpu,watts,utilisation,pod,container\n");
    for time in (START..START + 36_000).step_by(60) {
        writeln!(
            power,
            "{time},0,{WORK},a,main\n{},0,{WORK},a,main",
            time + 2
        )
        .unwrap();
        writeln!(
            power,
            "{time},1,{WORK},b,main\n{time},1,{WORK},b,sidecar\n{time},1,{WORK},c,main"
        )
        .unwrap();
    }
    let usage = answer(&power, "", &["pod"], None).0;
    for (pod, hours) in [("a", 10.0), ("b", 5.0), ("c", 5.0)] {
        assert_near(
            group(&usage, &[named(pod)]).tally[State::Working].gpu_hours(),
            hours,
            0.01,
        );
    }
}

#[test]
fn a_real_request_among_probes_is_work() {
    let power = log(",pod", 1, 30, |_, hour| {
        Some(format!(
            "{},llm",
            if hour == 20.0 { "300,40" } else { REST }
        ))
    });
    let counts = tokens(
        ["pod", "llm"],
        30,
        |hour| if hour == 20.0 { 700 } else { 4 },
    );
    assert_near(
        answer(&power, &counts, &[], None).0.tally[State::Working].gpu_seconds,
        120.0,
        1e-6,
    );
}
