//! From a request log to a source's cause.

use std::fmt::Write;

use wattchdog_energy::audit::Audit;
use wattchdog_energy::requests::{Naming, Options, RequestLog, Verdict};
use wattchdog_sim::power::{HOUR, START, Scenario, Timer};

fn pinged() -> Scenario {
    Scenario {
        length: 4.0 * HOUR,
        ..Scenario::pinged(2, 15.0)
    }
}

fn name(scenario: &Scenario, log: &str, options: &Options) -> Naming {
    let devices = scenario.trace().devices;
    Naming::of(
        &RequestLog::read(log.as_bytes(), options).unwrap(),
        &devices,
        &Audit::of(&devices),
    )
}

/// One line for each ping, from its Unix time and its date.
fn log_of(scenario: &Scenario, late: f64, line: impl Fn(f64, jiff::Timestamp) -> String) -> String {
    scenario.events().pulses[0]
        .iter()
        .fold(String::new(), |mut log, pulse| {
            let time = START + pulse + late;
            let _ = writeln!(
                log,
                "{}",
                line(
                    time,
                    jiff::Timestamp::from_millisecond((time * 1e3) as i64).unwrap()
                )
            );
            log
        })
}

#[test]
fn the_ping_is_named_and_the_other_timers_are_cleared() {
    for spread in [0.0, 2.0] {
        let scenario = Scenario {
            timers: vec![Timer {
                spread,
                ..Timer::every(60.78)
            }],
            ..pinged()
        };
        let naming = name(&scenario, &scenario.request_log(), &Options::default());
        let [ping, others @ ..] = &naming.timers[..] else {
            panic!("no timers")
        };
        assert!(
            matches!(ping.verdict, Verdict::Causes { source: 0, .. }),
            "{:?}",
            ping.verdict
        );
        assert_eq!(
            (ping.metronome.signature.client.as_str(), others.len()),
            ("192.0.2.10", 2)
        );
        for other in others {
            assert_eq!(other.verdict, Verdict::Unrelated);
            assert!(other.tested.as_ref().unwrap().at_most.unwrap().0 < 30.0);
        }
    }
}

#[test]
fn every_kind_of_log_names_it() {
    let scenario = pinged();
    let log = |line: fn(f64, jiff::Timestamp) -> String| log_of(&scenario, 0.5, line);
    let logs = [
        log(|time, _| {
            format!(
                r#"{{"ts":{time:.3},"path":"/v1/completions","client":"192.0.2.1","id":"r{time}"}}"#
            )
        }),
        "Time;Client;Path\r\n".to_owned()
            + &log(|_, date| format!("{date};192.0.2.1;/v1/completions\r")),
        log(|_, date| {
            format!(
                r#"{date} INFO:     192.0.2.1:{} - "POST /v1/completions HTTP/1.1" 200 OK"#,
                date.subsec_millisecond() + 4000
            )
        }),
        log(|_, date| {
            format!("{date} srv  log_server_r: request: POST /v1/completions 192.0.2.1 200")
        }),
    ];
    for log in logs {
        let naming = name(&scenario, &log, &Options::default());
        let timer = naming
            .cause_of(0)
            .unwrap_or_else(|| panic!("{}", &log[..200]));
        let signature = &timer.metronome.signature;
        assert!(matches!(timer.verdict, Verdict::Causes { .. }));
        assert_eq!(
            [&signature.client, &signature.path],
            ["192.0.2.1", "/v1/completions"]
        );
    }
}

#[test]
fn the_right_period_at_the_wrong_phase_is_no_proof() {
    let log = log_of(&pinged(), 38.0, |time, _| {
        format!(r#"{{"time":{time:.3},"path":"/health"}}"#)
    });
    let naming = name(&pinged(), &log, &Options::default());
    assert!(
        matches!(naming.timers[0].verdict, Verdict::OutOfPhase { .. }),
        "{:?}",
        naming.timers[0].verdict
    );
}

#[test]
fn a_log_without_a_wall_clock_needs_its_start() {
    let log = log_of(&pinged(), 0.5, |time, _| {
        format!(r#"{{"time":{:.3},"path":"/v1/completions"}}"#, time - START)
    });
    let fault = RequestLog::read(log.as_bytes(), &Options::default())
        .err()
        .unwrap();
    assert!(fault.advice().unwrap().contains("--requests-start"));
    let naming = name(
        &pinged(),
        &log,
        &Options {
            start: Some((START * 1e6) as i64),
            ..Options::default()
        },
    );
    assert!(matches!(naming.timers[0].verdict, Verdict::Causes { .. }));

    let untimed = br#"INFO:     192.0.2.1:5000 - "POST /v1/completions HTTP/1.1" 200 OK"#;
    assert!(
        RequestLog::read(&untimed[..], &Options::default())
            .err()
            .unwrap()
            .to_string()
            .contains("no time")
    );
}

#[test]
fn a_request_log_tells_a_period_from_its_alias() {
    let scenario = Scenario {
        jitter: 0.0,
        ..Scenario::pinged(1, 60.0)
    };
    let naming = name(&scenario, &scenario.request_log(), &Options::default());
    assert_eq!(naming.timers[0].verdict, Verdict::Aliased { source: 0 });
    assert_eq!(naming.timers[0].metronome.signature.client, "192.0.2.10");
}

#[test]
fn pings_are_found_among_real_requests_and_from_changing_addresses() {
    let (scenario, mut rng) = (pinged(), fastrand::Rng::with_seed(1));
    let line = |time: f64, client: u64| {
        format!(
            r#"{{"time":{time:.3},"method":"POST","path":"/v1/completions","client":"192.0.2.{client}"}}"#
        )
    };
    let real =
        String::from_iter((0..400).map(|_| line(START + rng.f64() * scenario.length, 1) + "\n"));
    let pings = scenario.events().pulses[0].len();
    for log in [
        log_of(&scenario, 0.5, |time, _| line(time, 1)) + &real,
        log_of(&scenario, 0.5, |time, _| line(time, time as u64 % 199)),
    ] {
        let naming = name(&scenario, &log, &Options::default());
        let timer = naming.cause_of(0).unwrap();
        assert!(
            matches!(timer.verdict, Verdict::Causes { .. })
                && timer.metronome.count().abs_diff(pings) < 3
        );
    }
    assert!(
        name(&scenario, &real.repeat(3), &Options::default())
            .timers
            .is_empty()
    );
}

#[test]
fn a_timer_that_is_locked_to_a_source_is_never_cleared() {
    let quarter = Scenario {
        timers: vec![Timer::every(60.78 / 4.0)],
        ..pinged()
    };
    let log = log_of(&quarter, 0.5, |time, _| {
        format!(r#"{{"time":{time:.3},"method":"POST","path":"/v1/completions"}}"#)
    });
    let naming = name(&pinged(), &log, &Options::default());
    assert!(
        naming
            .timers
            .iter()
            .any(|timer| timer.verdict == Verdict::Locked { source: 0 })
    );
    assert!(naming.timers.iter().all(|timer| timer.tested.is_none()));
}

#[test]
fn a_scrape_that_happens_to_fall_in_a_pulse_is_no_cause() {
    let log = log_of(&pinged(), 15.0, |time, _| {
        format!(r#"{{"time":{time:.3},"method":"GET","path":"/metrics"}}"#)
    });
    assert!(matches!(
        name(&pinged(), &log, &Options::default()).timers[0].verdict,
        Verdict::OutOfPhase { .. }
    ));
}
