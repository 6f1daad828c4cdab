//! Files that could be misread without any error.

use wattchdog_energy::audit::{Audit, Nature};
use wattchdog_energy::read::{Options, Unit};
use wattchdog_text::stamp::TimeUnit;

use crate::{assemble, assert_says, plain, with};

const START: i64 = 1_772_409_600;

fn table(header: &str, count: i64, row: impl Fn(i64) -> String) -> String {
    format!(
        "{header}\n{}",
        String::from_iter((0..count).map(|at| row(at) + "\n"))
    )
}

fn audit(file: &str) -> Audit {
    Audit::of(
        &assemble(&[file.as_bytes()], &Options::default())
            .unwrap()
            .devices,
    )
}

fn in_unit(unit: &str) -> Options {
    Options {
        unit: Unit::of_cell(unit),
        ..Options::default()
    }
}

#[test]
fn another_separator_inside_a_cell_parts_nothing() {
    for name in ["\"a|b\"", "\"a;b;c;d;e\"", "\"a\tb\tc\td\"", "a|b"] {
        let file = table("timestamp,device,watts", 21, |at| {
            format!("{},{name},20.5", START + at)
        });
        assert_eq!(
            plain(file),
            format!("{} 20.5 in 20 s", name.trim_matches('"'))
        );
    }
}

#[test]
fn a_column_called_gpu_may_hold_its_readings() {
    let level = |at: i64| [1200, 1800, 1800, 1500, 1200, 1500, 1500][at as usize % 7];
    let rails = table("time,cpu,gpu", 50, |at| {
        format!("{},900,{}", START + at, level(at))
    });
    assert_says(plain(&rails), &["\"gpu\" could be", "--power-column"]);
    assert_eq!(
        with(
            &Options {
                power_columns: vec!["gpu".into()],
                ..in_unit("mW")
            },
            rails
        ),
        "0 1.5 in 49 s"
    );
    let busy = table("time,gpu,watts", 50, |at| {
        format!("{},{},200", START + at, level(at) / 20)
    });
    assert_eq!(plain(busy), "0 200.0 in 49 s");
    let indices = table("time,gpu,watts", 50, |at| {
        format!("{},{},200", START + at, 100 + at % 2 * 100)
    });
    assert_eq!(plain(indices), "100 200.0, 200 200.0 in 49 s");
}

#[test]
fn a_mistyped_name_is_no_second_card() {
    for (slip, every) in [("gpu0.", 10), ("gpuO", 50)] {
        let file = table("timestamp,device,watts", 100, |at| {
            format!(
                "{},{},300",
                START + at,
                if at % every == 5 { slip } else { "gpu0" }
            )
        });
        assert_eq!(plain(file), "gpu0 300.0 in 99 s", "{slip}");
    }
}

#[test]
fn a_card_that_replaces_another_does_not_add_to_it() {
    let file = table("timestamp,device,watts", 1000, |at| {
        format!("{},gpu{},300", START + at, at / 500)
    });
    let audit = audit(&file);
    assert_eq!(
        [audit.mean().0.round(), audit.floor().0.round()],
        [300.0; 2]
    );
}

#[test]
fn kilowatts_on_one_card_are_refused_until_the_unit_is_given() {
    let file = table("timestamp,gpu_power_w", 11, |at| {
        format!("{},7500", START + at)
    });
    assert_says(plain(&file), &["7,500 W", "--unit mW"]);
    assert_eq!(with(&in_unit("mW"), &file), "0 7.5 in 10 s");
    assert_eq!(with(&in_unit("W"), &file), "0 7500.0 in 10 s");
    assert_eq!(
        plain(file.replace("gpu_power", "node_power")),
        "node 7500.0 in 10 s"
    );
}

#[test]
fn each_rows_energy_counts_for_its_own_duration() {
    // In each 20 s: 1 s at 300 W, 9 s at 50 W, and 10 s that were not measured.
    let file = table(
        "timestamp;tag;duration;package_0;nvidia_gpu_0",
        20,
        |at| match at % 2 {
            0 => format!("{};a;1.0;77;300000", START + at * 10),
            _ => format!("{};b;9.0;99;450000", START + at * 10 - 9),
        },
    );
    assert_eq!(plain(&file), "nvidia_gpu_0 75.0 in 190 s");
    assert_eq!(audit(&file).levels[0].measured.0, 100.0);
    let running = table("timestamp,duration,energy_j", 11, |at| {
        format!("{},1,{}", START + at, at * 40)
    });
    assert_eq!(plain(running), "0 40.0 in 10 s");
}

#[test]
fn the_rows_of_one_poll_are_told_apart_by_any_id() {
    for column in ["Sensor_ID", "Probe ID", "where"] {
        let file = table(&format!("Time_Seconds,{column},Watts"), 2, |at| {
            format!("0.0,x{at},{}", 40 + at)
        });
        assert_eq!(plain(file), "x0 40.0, x1 41.0 in 0 s", "{column}");
    }
}

#[test]
fn times_from_a_start_need_their_unit_unless_their_steps_show_it() {
    let file = |header: &str, step: i64| {
        table(&format!("{header},watts"), 11, |at| {
            format!("{},30", at * step)
        })
    };
    assert_says(plain(file("time", 500)), &["500", "--time-unit"]);
    assert_says(plain(file("time", 15_000)), &["--time-unit"]);
    assert_eq!(plain(file("time", 300)), "0 30.0 in 3000 s");
    assert_eq!(plain(file("time_s", 500)), "0 30.0 in 5000 s");
    assert_eq!(plain(file("time_ns", 500_000_000)), "0 30.0 in 5 s");
    for unit in [
        TimeUnit::Seconds,
        TimeUnit::Milliseconds,
        TimeUnit::Microseconds,
        TimeUnit::Nanoseconds,
    ] {
        let options = Options {
            time_unit: Some(unit),
            ..Options::default()
        };
        assert_eq!(
            with(&options, file("time", 500 * unit as i64)),
            "0 30.0 in 5000 s"
        );
    }
}

#[test]
fn a_swing_under_a_steady_load_is_not_waste() {
    let file = |utilisation: u8| {
        table("timestamp,utilization.gpu [%],power.draw [W]", 900, |at| {
            format!(
                "{},{utilisation},{}",
                START + at,
                if at % 30 < 12 { 170 } else { 130 }
            )
        })
    };
    let loaded = audit(&file(40));
    assert!(loaded.sources.is_empty() && loaded.work[0].nature == Nature::OnALoad);
    assert_eq!(audit(&file(0)).sources.len(), 1);
}

#[test]
fn a_running_total_that_is_reset_stays_one_beside_durations() {
    let joules = |at: i64| {
        if at < 60 {
            500_000 + 1000 * at
        } else {
            1000 * (at - 59)
        }
    };
    let file = table("timestamp,energy_j,duration", 100, |at| {
        format!("{},{},10", START + at * 10, joules(at))
    });
    assert_says(plain(file), &["0 100.0"]);
}

#[test]
fn cards_with_large_numbers_may_be_polled_in_any_order() {
    let card = |at: i64| [100, 101, 200, 201][(at + at / 4) as usize % 4];
    let file = table("timestamp,gpu,power_w", 200, |at| {
        format!("{}.{:03},{},300", START + at / 4, at % 4, card(at))
    });
    assert_says(plain(file), &["100 300.0, 101 300.0, 200 300.0, 201 300.0"]);
}

#[test]
fn neither_a_header_nor_the_flag_rescales_unix_times_or_stated_seconds() {
    let milliseconds = Options {
        time_unit: Some(TimeUnit::Milliseconds),
        ..Options::default()
    };
    for (header, start) in [
        ("Time (US/Eastern)", START),
        ("timestamp_ms", START),
        ("timestamp", START),
        ("time_s", 0),
    ] {
        let file = table(&format!("{header},watts"), 11, |at| {
            format!("{},30", start + at)
        });
        assert_eq!(
            [plain(&file), with(&milliseconds, &file)],
            ["0 30.0 in 10 s"; 2],
            "{header}"
        );
    }
}
