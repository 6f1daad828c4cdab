//! `audit` on files.

use std::fs::File;

use wattchdog_sim::power::{HOUR, Scenario, Timer};

use crate::sandbox::{Sandbox, assert_near};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");

fn with_examples() -> Sandbox {
    let sandbox = Sandbox::without_state();
    for name in ["power.csv.gz", "requests.log"] {
        sandbox.write(name, std::fs::read(format!("{EXAMPLES}/{name}")).unwrap());
    }
    sandbox
}

#[test]
fn the_guide_shows_what_the_examples_give() {
    let ran = with_examples().line("audit power.csv.gz --requests requests.log");
    let guide = std::fs::read_to_string(format!("{EXAMPLES}/../docs/guides/pay.md")).unwrap();
    let answer = ran.out.split("\n\nOther timers").next().unwrap();
    assert!(
        answer.starts_with("Every 60.78 s, 16 of 22 cards run hot for 20 s.\n"),
        "{answer}{}",
        ran.err
    );
    assert!(guide.contains(answer), "{answer}");
}

#[test]
fn the_json_has_the_whole_investigation() {
    let sandbox = with_examples();
    let json = sandbox
        .line("audit power.csv.gz --requests requests.log --period 2m --price-per-kwh 0.30 --json")
        .json();
    let source = &json["sources"][0];
    for (field, expected) in [
        ("period_s", 60.78),
        ("hot_s", 20.0),
        ("excess_w", 217.0),
        ("wh_per_event", 3.66),
    ] {
        assert_near(&source[field], expected, 0.02);
    }
    for (field, expected) in [
        ("duration_s", 10_800.0),
        ("floor_w", 451.0),
        ("mean_w", 672.0),
        ("energy_wh", 2016.0),
    ] {
        assert_near(&json[field], expected, 0.02);
    }
    assert_near(&source["kwh_per_day"], 5.2, 0.02);
    assert_near(&source["cost_per_day"], 1.56, 0.02);
    assert_near(&json["devices"][21]["floor_w"], 20.5, 0.01);
    assert_eq!(
        [&source["device_ids"][15], &json["control_group"][0]],
        ["gpu15", "gpu16"]
    );
    assert_eq!(
        [&source["cause"]["client"], &source["cause"]["verdict"]],
        ["192.0.2.10", "causes"]
    );
    assert!(
        json["suspects"][0]["at_most_w"].as_f64().unwrap() < 15.0
            && json["coverage"].as_f64().unwrap() < 0.995
    );
    assert!(!sandbox.path("home").exists(), "an audit needs no store");
}

#[test]
fn standard_input_is_a_file_like_any_other() {
    let sandbox = with_examples();
    let piped = sandbox
        .command(&["audit", "-", "--json"])
        .stdin(File::open(sandbox.path("power.csv.gz")).unwrap())
        .output();
    assert_eq!(
        String::from_utf8(piped.unwrap().stdout).unwrap(),
        sandbox.line("audit power.csv.gz --json").out
    );
    sandbox.line("audit - --requests -").says(2, &["only once"]);
}

#[test]
fn a_change_is_given_by_the_clock_or_as_a_time_into_the_trace() {
    let (sandbox, timers) = (
        Sandbox::without_state(),
        vec![Timer {
            during: 0.0..HOUR,
            ..Timer::every(60.78)
        }],
    );
    sandbox.write(
        "p.csv",
        Scenario {
            length: 2.0 * HOUR,
            traffic: 0.0,
            timers,
            ..Scenario::pinged(1, 5.0)
        }
        .csv(),
    );
    for at in [
        "2026-03-02T01:00:00Z",
        "1772413200",
        "1h",
        "2026-03-02T03:00 --time-zone +02:00",
    ] {
        assert_near(
            &sandbox
                .line(&format!("audit p.csv --json --change-at {at}"))
                .json()["change"]["saving_w"],
            217.0,
            0.03,
        );
    }
    sandbox
        .line("audit p.csv --since 50m")
        .says(0, &["No periodic waste", "Over 50 min"]);
    sandbox
        .line("audit p.csv --start 2026-04-01 --end 2026-04-02")
        .says(2, &["no readings are in that time"]);
    sandbox
        .line("audit p.csv --change-at 1h")
        .says(0, &["to 451 W. That saves", "W none"]);
    sandbox
        .line("audit p.csv --change-at 2026-03-03T00:00:00Z")
        .says(2, &["outside the readings", "to 2026-03-02T0"]);
}

#[test]
fn what_is_no_trace_gets_what_can_be_said_of_it() {
    let sandbox = Sandbox::without_state();
    sandbox.write(
        "poll.csv",
        "index, power.draw [W]\n0, 70.10 W\n1, 71.00 W\n",
    );
    sandbox.line("audit poll.csv").says(
        0,
        &[
            "one reading of each device",
            "141 W on 2 cards",
            "no duration",
        ],
    );
    let json = sandbox.line("audit poll.csv --json").json();
    assert!(
        json["energy_wh"].is_null() && json["instant_w"] == 141.1,
        "{json}"
    );
    sandbox
        .line("audit poll.csv --period 2m")
        .says(2, &["only a single poll"]);

    sandbox.write(
        "runs.csv",
        "window_name,start_time,elapsed_time,gpu0_energy\na,1,10,3600\nb,20,26,3600\n",
    );
    sandbox
        .line("audit runs.csv")
        .says(0, &["2 runs", "2.0 Wh", "200 W", "no floor and no period"]);
    sandbox
        .line("audit poll.csv runs.csv")
        .says(2, &["runs.csv", "alone"]);
}

#[test]
fn cards_that_come_and_go_are_not_passed_off_as_one_fleet() {
    let rows =
        (0..100).map(|second| format!("{},gpu{},100\n", 1_772_409_600 + second, second / 50));
    let sandbox = Sandbox::without_state();
    sandbox.write(
        "p.csv",
        format!("timestamp,device,watts\n{}", String::from_iter(rows)),
    );
    sandbox.line("audit p.csv").says(
        0,
        &[
            "No periodic waste",
            "only part of the trace",
            "drew 100 W on average",
        ],
    );
}

#[test]
fn requests_from_another_time_are_refused() {
    let sandbox = with_examples();
    sandbox.write(
        "old.log",
        sandbox.read("requests.log").replace("/2026:", "/2025:"),
    );
    sandbox
        .line("audit power.csv.gz --requests old.log")
        .says(2, &["old.log", "from 2025-", "must overlap"]);
    sandbox.write("dmon.txt", "# gpu pwr\n# Idx W\n 0 20\n 0 21\n");
    sandbox
        .line("audit dmon.txt --requests requests.log")
        .says(2, &["no dates"]);
    sandbox
        .line("audit absent.csv")
        .says(2, &["absent.csv: No such file"]);
}

#[test]
fn names_stay_text_on_the_page_and_in_the_terminal() {
    let sandbox = Sandbox::without_state();
    let csv = String::from_utf8(
        Scenario {
            length: HOUR,
            ..Scenario::pinged(1, 5.0)
        }
        .csv(),
    )
    .unwrap();
    sandbox.write(
        "<i>.csv",
        csv.replace("gpu3,", "<script>\u{1b}[2J</script>,"),
    );
    sandbox.write(
        "r.log",
        Scenario::pinged(1, 5.0)
            .request_log()
            .replace("curl/", "<img src=x>"),
    );
    let ran = sandbox.line("audit <i>.csv --requests r.log --html page.html");
    let page = sandbox.read("page.html");
    assert!(
        ran.out.contains("<script>") && !ran.out.contains('\u{1b}'),
        "{}{}",
        ran.out,
        ran.err
    );
    assert!(
        page.contains("&lt;script&gt;")
            && page.contains("&lt;img")
            && page.matches("<svg").count() == 4
    );
    for loads_or_runs in [
        "<script", "<img", "<i>", "<link", "url(", "http://", "https://", "NaN",
    ] {
        assert!(!page.contains(loads_or_runs), "{loads_or_runs}");
    }
}

#[test]
fn the_page_never_takes_the_place_of_data() {
    let sandbox = with_examples();
    sandbox.write(
        "trace",
        std::fs::read(sandbox.path("power.csv.gz")).unwrap(),
    );
    sandbox
        .line("audit trace --html ./trace")
        .says(2, &["would overwrite"]);
    sandbox
        .line("audit --html power.csv.gz trace")
        .says(2, &["would overwrite"]);
    sandbox
        .line("audit trace --html absent/page.html")
        .says(2, &["folder does not exist"]);
    sandbox
        .line("audit trace power.csv.gz")
        .says(0, &["Every 60.78 s"]);
}

#[test]
fn idle_cards_that_are_always_hot_lead_the_report_if_they_cost_most() {
    let sandbox = Sandbox::without_state();
    let audit = |cards: &dyn Fn(u32) -> Vec<(&'static str, u32, u32)>, flags: &str| {
        let mut file = "timestamp,index,name,watts,utilisation\n".to_owned();
        for poll in 0..600 {
            for (index, (model, watts, busy)) in cards(poll).into_iter().enumerate() {
                file += &format!(
                    "{},{index},{model},{watts},{busy}\n",
                    1_772_409_600 + poll * 15
                );
            }
        }
        sandbox.write("p.csv", file);
        sandbox.line(&format!("audit p.csv{flags}"))
    };
    // Beside the hot card and its cool peer: a busy one, and another model that idles lower.
    let fleet = |_| {
        vec![
            ("H100", 120, 0),
            ("H100", 70, 0),
            ("H100", 600, 90),
            ("T4", 10, 0),
        ]
    };
    let json = audit(&fleet, " --json").json();
    assert_eq!(json["idle"]["hot_device_ids"], serde_json::json!(["0"]));
    assert!(
        json["idle"]["excess_w"] == 50.0 && json["idle"]["power_w"] == 200.0,
        "{json}"
    );
    assert!(
        audit(&fleet, "")
            .out
            .starts_with("With no work to do, 1 of 4 cards stayed hot: 0.")
    );
    audit(&|_| vec![("", 120, 0), ("", 70, 0)], "").says(0, &["costs 50.0 W", "names no model"]);
    for (pulse, lead) in [(40, "With no work to do"), (140, "Every 150.0 s")] {
        let pinged = |poll| {
            vec![
                ("H100", 110, 0),
                ("H100", 70 + pulse * u32::from(poll % 10 < 4), 0),
            ]
        };
        let ran = audit(&pinged, "");
        assert!(ran.out.starts_with(lead), "{}", ran.out);
        ran.says(0, &["With no work to do", "Every 150.0 s"]);
    }
    audit(&|_| vec![("H100", 120, 0)], "").says(
        0,
        &["did no work, and drew 120 W", "in step with their 15 s"],
    );
}

#[test]
fn a_short_log_in_whole_seconds_names_its_timer_although_its_first_request_was_slow() {
    let (sandbox, start) = (Sandbox::without_state(), 1_772_409_600);
    let times = (0..481).map(|poll| f64::from(poll) * 0.108);
    let power = times.map(|time| {
        format!(
            "{:.3},gpu0,{}\n",
            f64::from(start) + 0.765 + time,
            if time % 4.0 < 1.3 { 90 } else { 30 }
        )
    });
    sandbox.write(
        "power.csv",
        format!("timestamp,device,watts\n{}", String::from_iter(power)),
    );
    let requests = (0..13).map(|ping| {
        let second = (4 * ping + 1).max(2);
        format!(
            "127.0.0.1 - - [02/Mar/2026:00:00:{second:02} +0000] \"POST /v1/completions HTTP/1.1\" 200 9 \"-\" \"curl\"\n"
        )
    });
    sandbox.write("access.log", String::from_iter(requests));
    let json = sandbox
        .line("audit power.csv --json --requests access.log")
        .json();
    assert_eq!(
        json["sources"][0]["cause"]["path"], "/v1/completions",
        "{json}"
    );
}
