//! `cost` and `plan`.

use serde_json::Value;
use wattchdog_sim::power::Serving;

use crate::sandbox::{Sandbox, assert_near};

const H200: &str = "--idle 2422.6W --loaded 5806.93W --tokens-per-second 25262.1";

fn with_fleet(serving: &Serving) -> Sandbox {
    let (sandbox, [power, tokens]) = (Sandbox::without_state(), serving.csv());
    sandbox.write("power.csv", power);
    sandbox.write("tokens.csv", tokens);
    sandbox
}

/// Wherever there is a figure per token, its load stands beside it.
fn assert_loads_are_given(json: &Value) {
    let has = |field: &str| json[field].is_number();
    assert!(
        !has("joules_per_token") && !has("cost_per_million_tokens") || has("tokens_per_second"),
        "{json}"
    );
    json.as_array()
        .into_iter()
        .flatten()
        .for_each(assert_loads_are_given);
    json.as_object()
        .into_iter()
        .flat_map(|object| object.values())
        .for_each(assert_loads_are_given);
}

#[test]
fn the_quoted_node_draws_over_three_times_what_the_naive_model_says() {
    let sandbox = Sandbox::without_state();
    let json = sandbox
        .line(&format!(
            "cost {H200} --utilization 15% --price-per-kwh 0.12 --json"
        ))
        .json();
    let expected = [
        ("power_w", 2930.2),
        ("naive_power_w", 871.0),
        ("floor_share", 0.4172),
        ("joules_per_token", 0.7733),
    ];
    for (field, figure) in expected
        .into_iter()
        .chain([("utilisation", 0.15), ("cost_per_million_tokens", 0.025776)])
    {
        assert_near(&json[field], figure, 1e-4);
    }
    assert_near(
        &sandbox
            .line(&format!("cost {H200} --utilisation 100% --json"))
            .json()["joules_per_token"],
        0.2299,
        2e-4,
    );
    let ran = sandbox.line(&format!(
        "cost {H200} --utilisation 15% --price-per-kwh $0.12"
    ));
    ran.says(
        0,
        &[
            "At 15% utilisation, a million tokens cost $0.0258 in electricity alone.",
            "3.4 times",
            "41.7%",
            "83% of the energy",
        ],
    );
    sandbox
        .line(&format!(
            "cost {H200} --utilisation 0% --price-per-kwh 0.12"
        ))
        .says(0, &["2,423 W", "no cost per token"]);
}

#[test]
fn the_guide_shows_what_its_command_gives() {
    let line = format!("cost {H200} --utilisation 15% --price-per-kwh $0.12 --price-per-hour 9");
    let out = Sandbox::without_state().line(&line).out;
    assert!(
        include_str!("../../../../docs/guides/pay.md").contains(out.split("\n\n").next().unwrap()),
        "{out}"
    );
}

#[test]
fn rent_needs_no_power() {
    let sandbox = with_fleet(&Serving::day(1));
    let json = sandbox
        .line("cost --price-per-hour 36 --tokens-per-second 10000 --utilisation 25% --json")
        .json();
    assert!(
        json["cost_per_million_tokens"] == 4.0 && json["power_w"].is_null(),
        "{json}"
    );
    let json = sandbox
        .line("cost --tokens tokens.csv --price-per-hour 36 --json")
        .json();
    assert_near(
        &json["cost_per_million_tokens"],
        1e4 / json["tokens_per_second"].as_f64().unwrap(),
        1e-9,
    );
    sandbox
        .line("cost --tokens tokens.csv --price-per-hour 36 --price-per-kwh 1")
        .says(2, &["without power"]);
}

#[test]
fn what_cannot_be_or_could_be_two_things_is_refused() {
    let sandbox = with_fleet(&Serving::day(1));
    sandbox.write(
        "late.csv",
        sandbox.read("tokens.csv").replace("\n1772", "\n1773"),
    );
    for (flags, cause) in [
        (
            format!("{H200} --utilisation 15"),
            "could be a share or a percentage",
        ),
        (
            format!("{H200} --utilisation 1"),
            "could be a share or a percentage",
        ),
        (format!("{H200} --utilisation 101%"), "from 0% to 100%"),
        (format!("{H200} --utilisation -5%"), "from 0% to 100%"),
        (format!("{H200} --price-per-kwh -0.1"), "cannot be negative"),
        (
            format!("{H200} --price-per-kwh $1 --price-per-hour €1"),
            "one price is in $",
        ),
        (format!("{H200} --pue 0.8"), "from 1 to 10"),
        (
            "--idle 6kW --loaded 5806W".into(),
            "is above the loaded power",
        ),
        ("--idle 2kWh --loaded 5806W".into(), "written like 700W"),
        (
            "--loaded 5806W --utilisation 15%".into(),
            "depends on the idle floor",
        ),
        ("--idle 2.4 --loaded 5806W".into(), "watts or kilowatts"),
        (
            "power.csv --tokens tokens.csv --idle 900W".into(),
            "the readings put it at 4",
        ),
        (
            "power.csv --tokens tokens.csv --loaded 9kW --tokens-per-second 9000".into(),
            "the readings put it at 4,0",
        ),
        (String::new(), "nothing to price"),
        (
            "power.csv --tokens late.csv".into(),
            "do not overlap in time",
        ),
        (
            "power.csv --tokens tokens.csv --tokens-per-second 900".into(),
            "is a utilisation of",
        ),
        (
            "power.csv --tokens tokens.csv --idle 9kW".into(),
            "above the mean that was measured",
        ),
        (
            "power.csv --tokens tokens.csv --html tokens.csv".into(),
            "would overwrite",
        ),
    ] {
        sandbox.line(&format!("cost {flags}")).says(2, &[cause]);
    }
}

#[test]
fn a_result_folder_is_priced_over_its_own_window() {
    let sandbox = Sandbox::without_state();
    let event = |key: &str, value: Value| {
        format!(
            ":::MLLOG {}\n",
            serde_json::json!({ "key": key, "value": value })
        )
    };
    let detail = event("power_begin", "07-03-2024 10:01:00.000".into())
        + &event("power_end", "07-03-2024 10:02:00.000".into())
        + &event("result_token_throughput", 1e-9.into())
        + &event("result_completed_tokens_per_second", 10_000.into());
    let spl = |idle: u32| {
        String::from_iter((0..180).map(|second| {
            let watts = if (60..=120).contains(&second) {
                5000
            } else {
                idle
            };
            format!(
                "Time,07-03-2024 10:{:02}:{:02}.000,Watts,{watts},Volts,230\n",
                second / 60,
                second % 60
            )
        }))
    };
    sandbox.write("r/performance/run_1/mlperf_log_detail.txt", &detail);
    sandbox.write("r/performance/run_1/spl.txt", spl(2600));
    let json = sandbox.line("cost --mlperf r --json").json();
    assert!(
        json["joules_per_token"] == 0.5 && json["idle_w"].is_null() && json["measures"] == "nodes",
        "{json}"
    );
    sandbox
        .line("cost --mlperf r --utilisation 50%")
        .says(2, &["does not carry over"]);

    sandbox.write("r/performance/ranging/mlperf_log_detail.txt", &detail);
    sandbox.write("r/performance/ranging/spl.txt", spl(2000));
    sandbox
        .line("cost --mlperf r --utilisation 50%")
        .says(0, &["0.7000 J, at a draw of 3,500 W", "upper bound"]);
    sandbox.write(
        "r/performance/run_1/spl.txt",
        spl(2600).replace("10:01:", "11:01:"),
    );
    sandbox
        .line("cost --mlperf r")
        .says(2, &["run_1/spl.txt", "cover 0%"]);
    sandbox.line("cost --mlperf .").says(2, &["run_1/"]);
}

#[test]
fn a_fleets_own_logs_give_its_floor_its_models_and_its_limits() {
    let sandbox = with_fleet(&Serving::day(1));
    let json = sandbox
        .line("cost power.csv --tokens tokens.csv --by model --change-at 6h --price-per-hour 9 --json")
        .json();
    assert_near(&json["idle_w"], 480.0, 0.02);
    assert!(
        json["loaded_w"].is_null()
            && json["utilisation"].is_null()
            && json["tokens_per_gpu_second"].is_number()
    );
    assert!(
        json["split"]["groups"][1]["name"] == "small"
            && json["change"]["joules_per_token"]["busier"].is_number()
    );
    assert_loads_are_given(&json);
    let said = [
        "tokens per GPU-second",
        "cards' alone",
        "cannot be known without --tokens-per-second",
        "reset 6 times",
    ];
    sandbox
        .line("cost power.csv --tokens tokens.csv")
        .says(0, &said);

    assert_near(
        &sandbox
            .line("cost power.csv --tokens tokens.csv --since 2h --json")
            .json()["measured"]["duration_s"],
        7200.0,
        0.15,
    );

    let hot = with_fleet(&Serving {
        swing: [-0.1, 0.3],
        unrest: 0.05,
        replicas: 1,
        tail: [200.0, 40.0],
        ..Serving::day(1)
    });
    hot.line("cost power.csv --tokens tokens.csv")
        .says(0, &["fits badly", "stay hot", "By the line"]);
}

#[test]
fn names_stay_text_in_spreadsheets_and_on_pages() {
    let sandbox = with_fleet(&Serving::day(1));
    sandbox.write(
        "tokens.csv",
        sandbox
            .read("tokens.csv")
            .replace("small", "\"=SUM(1,<b>)\""),
    );
    let ran = sandbox
        .line("cost power.csv --tokens tokens.csv --by model --tokens-per-second 9000 --csv --html c.html");
    assert!(
        ran.out.starts_with("row,name,utilisation,")
            && ran.out.contains("\ngroup,\"'=SUM(1,<b>)\",0."),
        "{}",
        ran.out
    );
    let page = sandbox.read("c.html");
    assert!(
        page.contains("=SUM(1,&lt;b&gt;)")
            && page.contains("<b>yours</b>")
            && page.contains("naive")
            && !page.contains("NaN")
    );
}

#[test]
fn a_plan_compares_four_fleets_on_a_day_or_a_history() {
    let sandbox = with_fleet(&Serving::day(1));
    let node = "plan --idle 1kW --loaded 3kW --tokens-per-second 1000 --price-per-hour 10";
    let json = sandbox
        .line(&format!("{node} --nodes 3 --day 4000,800 --json"))
        .json();
    let column = |field: &str| {
        Value::from_iter(
            json["fleets"]
                .as_array()
                .unwrap()
                .iter()
                .map(|fleet| fleet[field].clone()),
        )
        .to_string()
    };
    assert_eq!(
        [column("name"), column("most_nodes")],
        [r#"["present","peak","headroom","scaling"]"#, "[3,4,5,5]"]
    );
    assert_near(&json["fleets"][1]["kwh_per_day"], 8.8 * 24.0, 1e-9);
    assert_near(&json["fleets"][1]["cost_per_day"], 960.0, 1e-9);
    assert_loads_are_given(&json);
    sandbox
        .line(&format!("{node} --nodes 3 --day 4000,800"))
        .says(
            0,
            &["4 nodes, sized for the peak", "leaves 21% of the demand"],
        );

    let ran = sandbox.line(&format!("{node} --tokens tokens.csv --csv --html p.html"));
    assert!(
        ran.out
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("fleet,peak,9.0,"),
        "{}{}",
        ran.out,
        ran.err
    );
    assert_eq!(sandbox.read("p.html").matches("<svg").count(), 2);
    sandbox
        .line(&format!("{node} --day 20,000,9,000"))
        .says(2, &["thousands marks"]);
    sandbox.line(node).says(2, &["no traffic"]);
    sandbox
        .line(&format!("{node} --day 1 --headroom 100%"))
        .says(2, &["--headroom"]);
    sandbox
        .line("plan --day 1 --loaded 3kW --tokens-per-second 9")
        .says(2, &["both --idle and --loaded, or leave both out"]);
}

#[test]
fn points_are_ranked_under_a_latency_limit() {
    let sandbox = Sandbox::without_state();
    sandbox.write(
        "points.csv",
        "batch,watts,tokens_per_second,latency_ms\n1,1200,100,20\n16,2000,900,80\n256,4000,2500,900\n",
    );
    sandbox
        .line("plan --points points.csv --max-latency 100ms")
        .says(0, &["is at batch 16: 2.222 J a token at 100% utilisation"]);
    sandbox
        .line("plan --points points.csv --max-latency 10ms")
        .says(0, &["No setting is within 10 ms"]);
    sandbox
        .line("plan --points points.csv --max-latency 100ms --idle 1kW --day 500,1500")
        .says(0, &["nodes at batch 16"]);
}

#[test]
fn a_split_has_rows_for_cards_without_tokens_and_a_total() {
    let sandbox = Sandbox::without_state();
    let (mut power, mut tokens) = (
        "time,gpu,pod,watts\n".to_owned(),
        "time,pod,model,tokens\n".to_owned(),
    );
    for minute in 0..=60 {
        let time = 1_772_409_600 + minute * 60;
        power += &format!(
            "{time},0,a,300\n{time},1,a,300\n{time},2,b,300\n{time},3,lab,90\n{time},4,,70\n"
        );
        tokens += &format!(
            "{time},a,big,{}\n{time},b,small,{}\n",
            minute * 600,
            minute * 60_000
        );
    }
    sandbox.write("power.csv", power);
    sandbox.write("tokens.csv", tokens);
    let line = "cost power.csv --tokens tokens.csv --by model --price-per-hour $55";
    sandbox.line(line).says(
        0,
        &[
            "no tokens",
            "nobody",
            "Total",
            "$22.00",
            "cards that it held",
        ],
    );
    let json = sandbox.line(&format!("{line} --json")).json();
    for (at, (kind, cost)) in [
        ("group", 22.0),
        ("group", 11.0),
        ("no_tokens", 11.0),
        ("nobody", 11.0),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(json["split"]["groups"][at]["kind"], kind);
        assert_near(&json["split"]["groups"][at]["cost"], cost, 1e-9);
    }

    let plan = "plan --tokens tokens.csv --tokens-per-second 5000 --json";
    assert_eq!(sandbox.line(plan).json()["fleets"][0]["most_nodes"], 2);
    assert_near(
        &sandbox.line(&format!("{plan} --model big")).json()["peak_tokens_per_second"],
        10.0,
        1e-9,
    );
    sandbox
        .line("plan --tokens tokens.csv --tokens-per-second 9 --model huge")
        .says(2, &["big, small"]);
}

#[test]
fn requests_timed_in_milliseconds_are_priced_once_the_unit_is_given() {
    let sandbox = Sandbox::without_state();
    let request = |at| format!("{{\"timestamp\":{},\"output_length\":50}}\n", at * 2000);
    sandbox.write("trace.jsonl", String::from_iter((0..=1000).map(request)));
    let line = "cost --tokens trace.jsonl --price-per-hour 9";
    sandbox.line(line).says(2, &["trace.jsonl", "--time-unit"]);
    assert_near(
        &sandbox
            .line(&format!("{line} --time-unit ms --json"))
            .json()["tokens_per_second"],
        25.025,
        1e-9,
    );
}

#[test]
fn counters_are_not_taken_for_a_log_of_requests() {
    type Row = fn(i64) -> String;
    let cases: [(&str, Row, f64); 5] = [
        (
            "output_len,tokens_per_second",
            |_| "256,2000".into(),
            2000.0,
        ),
        (
            "output_len,tokens",
            |second| format!("256,{}", 20 * second),
            20.0,
        ),
        ("output_tokens_total", |_| "4200".into(), 0.0),
        (
            "llama_tokens,phi4_reasoning_tokens",
            |second| format!("{},{}", 10 * second, 100 * second),
            110.0,
        ),
        (
            "uuid,tokens",
            |second| format!("GPU-1a2b3c4d-0000-0000-0000-00000000000a,{}", 30 * second),
            30.0,
        ),
    ];
    for (header, row, rate) in cases {
        let seconds = (0..30).map(|poll| poll * 60 + poll * poll % 3 * 45);
        let mut rows = String::from_iter(
            seconds.map(|second| format!("{},{}\n", 1_772_409_600 + second, row(second))),
        );
        let has_cards = header.starts_with("uuid");
        if has_cards {
            rows += &rows.replace("0a,", "0b,");
        }
        let sandbox = Sandbox::without_state();
        sandbox.write("tokens.csv", format!("timestamp,{header}\n{rows}"));
        let json = sandbox
            .line("cost --tokens tokens.csv --price-per-hour 36 --json")
            .json();
        assert_near(
            &json["tokens_per_second"],
            if has_cards { 2.0 * rate } else { rate },
            0.001,
        );
    }
}
