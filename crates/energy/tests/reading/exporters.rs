//! dcgm-exporter before and after 4.9, and what the vendors' tools print for people.

use wattchdog_energy::audit::{Audit, Nature};
use wattchdog_energy::read::{Options, metrics};

use crate::{assemble, assert_says, digest, plain};

fn sample(name: &str, second: i64, value: f64) -> String {
    let host = if name.contains("WATTS") {
        "hostname"
    } else {
        "Hostname"
    };
    format!(
        "DCGM_FI_{name}{{gpu=\"0\",UUID=\"GPU-a\",{host}=\"n\"}} {value} {}\n",
        (1_772_409_600 + second) * 1000
    )
}

#[test]
fn an_upgrade_of_the_exporter_loses_no_time() {
    let [old, new] = [
        ("DEV_POWER_USAGE", 0..50, 100.0),
        ("DEV_BOARD_POWER_WATTS", 50..100, 300.0),
    ]
    .map(|(name, seconds, watts)| {
        String::from_iter(seconds.map(|second| sample(name, second, watts)))
    });
    let both = format!("{old}{new}");
    for files in [&[both.as_bytes()][..], &[new.as_bytes(), old.as_bytes()]] {
        let trace = assemble(files, &Options::default()).unwrap();
        assert_eq!(digest(&trace), "0 200.0 in 99 s");
        assert_eq!(
            trace.read_from,
            ["DCGM_FI_DEV_BOARD_POWER_WATTS", "DCGM_FI_DEV_POWER_USAGE"]
        );
    }
}

#[test]
fn the_energy_counter_goes_from_millijoules_to_joules() {
    let page = String::from_iter((0..100).map(|second| match second {
        ..50 => sample("DEV_TOTAL_ENERGY_CONSUMPTION", second, second as f64 * 70e3),
        _ => sample("DEV_GPU_ENERGY_JOULES_TOTAL", second, second as f64 * 70.0),
    }));
    assert_eq!(plain(page), "0 70.0 in 99 s");
}

#[test]
fn the_new_utilisation_is_a_ratio() {
    for name in ["DEV_GPU_UTIL_RATIO", "PROF_GR_ENGINE_UTIL_RATIO"] {
        let page = String::from_iter((0..1200).map(|second| {
            let busy = f64::from(second % 60 < 20);
            sample("DEV_BOARD_POWER_WATTS", second, 70.0 + 50.0 * busy)
                + &sample(name, second, busy)
        }));
        let audit = Audit::of(
            &assemble(&[page.as_bytes()], &Options::default())
                .unwrap()
                .devices,
        );
        assert!(
            audit.sources.is_empty() && audit.work[0].nature == Nature::Computing,
            "{name}"
        );
    }
}

#[test]
fn a_server_is_asked_for_every_name_that_it_has_a_metric_by() {
    let all = [
        "POWER_USAGE",
        "BOARD_POWER_WATTS",
        "GPU_UTIL",
        "GPU_UTIL_RATIO",
    ]
    .map(|name| format!("DCGM_FI_DEV_{name}"));
    assert_eq!(metrics::selectors(&[], &all), all);
    assert_eq!(metrics::selectors(&all[..1], &all), all);
    let new = [all[1].clone(), all[3].clone()];
    assert_eq!(metrics::selectors(&[], &new), new);
}

fn boxed(second: u32, watts: [&str; 2]) -> String {
    let cards = String::from_iter(watts.iter().enumerate().map(|(index, watts)| {
        format!(
            "|   {index}  NVIDIA H100 80GB HBM3   On  | 00000000:1{index}:00.0 Off |        0 |\n\
             | N/A   31C    P0     {watts} /  700W |   4MiB /  81559MiB |   0%      Default |\n\
             |                                 |                    |     Disabled |\n+---+\n"
        )
    }));
    format!(
        "Mon Mar  2 00:00:{second:02} 2026   \n+---+\n| NVIDIA-SMI 570.1   Driver Version: 570.1 |\n\
         | Fan  Temp   Perf  Pwr:Usage/Cap |  Memory-Usage | GPU-Util  Compute M. |\n{cards}\
         |    0   N/A  N/A   4242   C   python    900MiB |\n"
    )
}

#[test]
fn nvidia_smis_table_in_a_loop_is_a_trace() {
    let log = boxed(0, ["20W", "100W"]) + &boxed(5, ["N/A", "105W"]) + &boxed(10, ["40W", "110W"]);
    assert_eq!(plain(&log), "0 30.0, 1 105.0 in 10 s");
    assert_eq!(plain(log.replace('\n', "\r\n")), "0 30.0, 1 105.0 in 10 s");
    assert_says(plain(log.replace("105W", "1O5W")), &["line 23", "1O5W"]);
    assert_says(
        plain(log.replace("Mon Mar", "Lun Mars ?")),
        &["has no times"],
    );
}

#[test]
fn listings_give_each_cards_draw_and_no_limit_or_part() {
    let amd = |card, watts| {
        format!(
            "GPU: {card}\n    POWER:\n        SOCKET_POWER: {watts} W\n        POWER_CAP: 750 W\n\n"
        )
    };
    assert_eq!(plain(amd(0, 131) + &amd(1, 560)), "0 131.0, 1 560.0 in 0 s");
    let nvidia = |second, watts| {
        format!(
            "====NVSMI LOG====\n\nTimestamp      : Mon Mar  2 00:00:{second} 2026\nGPU 00000000:1B:00.0\n    \
             GPU Power Readings\n        Power Draw : {watts} W\n        Current Power Limit : 700.00 W\n    \
             GPU Memory Power Readings\n        Power Draw : 9.00 W\n    Module Power Readings\n        Power Draw : 900.00 W\n"
        )
    };
    assert_eq!(
        plain(nvidia(10, "20.00") + &nvidia(20, "40.00")),
        "00000000:1B:00.0 30.0 in 10 s"
    );
}

#[test]
fn a_die_without_a_sensor_is_missing_and_no_error() {
    let poll = r#"{"card0": {"Average Graphics Package Power (W)": "88.0"},
        "card1": {"Average Graphics Package Power (W)": "N/A (Secondary die)"}}"#;
    assert_eq!(plain(poll), "card0 88.0 in 0 s");
}
