//! Real power logs and GPU tools' output, read where they lie: set `WATTCHDOG_SAMPLES` to their folder.

#[path = "cli/sandbox.rs"]
mod sandbox;

use sandbox::{Sandbox, assert_near};
use serde_json::{Map, Value};

fn sample(name: &str) -> String {
    let folder =
        std::env::var("WATTCHDOG_SAMPLES").expect("WATTCHDOG_SAMPLES names the folder of samples");
    format!("{folder}/{name}")
}

fn expectations(kind: &str) -> Map<String, Value> {
    serde_json::from_slice(&std::fs::read(sample(&format!("{kind}/expected.json"))).unwrap())
        .unwrap()
}

#[test]
#[ignore = "needs WATTCHDOG_SAMPLES"]
fn every_power_log_gives_its_expected_figures_and_none_is_waste() {
    let all = expectations("power");
    assert!(all.len() > 30);
    for (name, expected) in all.iter().filter(|(name, _)| !name.starts_with('_')) {
        println!("{name}");
        let (path, interval) = (
            sample(&format!("power/{name}")),
            format!("{}s", expected["assumed_interval_s"]),
        );
        let flags = if name.starts_with("dcgmi/") {
            &["--interval", &interval][..]
        } else {
            &[]
        };
        let ran = Sandbox::without_state().run(&[&["audit", &path, "--json"], flags].concat());
        if expected["devices"] == 0 {
            ran.says(
                2,
                &[
                    name,
                    if name.contains("error") {
                        "11,000 points"
                    } else {
                        "no power column"
                    },
                ],
            );
            continue;
        }
        let found = ran.json();
        for field in [
            "duration_s",
            "mean_w",
            "energy_wh",
            "instant_w",
            "counter_energy_wh",
        ] {
            match expected.get(field).map(Value::as_f64) {
                Some(Some(figure)) => assert_near(&found[field], figure, 1e-3),
                Some(None) => assert!(found[field].is_null(), "{field}"),
                None => {}
            }
        }
        let devices = found["devices"].as_array().unwrap();
        assert_eq!(devices.len(), expected["devices"]);
        for (id, mean) in expected["device_mean_w"].as_object().into_iter().flatten() {
            assert_near(
                &devices.iter().find(|device| device["id"] == *id).unwrap()["mean_w"],
                mean.as_f64().unwrap(),
                1e-4,
            );
        }
        assert!(found["kind"] == "totals" || found["readings"]["used"] == expected["samples"]);
        assert_eq!(found["sources"], Value::Array(Vec::new()));
    }
}

#[test]
#[ignore = "needs WATTCHDOG_SAMPLES"]
fn mlperfs_results_give_what_its_own_method_does() {
    for (scenario, loaded, joules, idle) in [
        ("Offline", 6152.98, 0.2436, 2433.6),
        ("Server", 6280.21, 0.2717, 2493.6),
    ] {
        let folder = sample(&format!("power/mlperf-h200/llama2-70b/{scenario}"));
        let found = Sandbox::without_state()
            .run(&["cost", "--mlperf", &folder, "--json"])
            .json();
        assert_near(&found["loaded_w"], loaded, 1e-6);
        assert_near(&found["joules_per_token"], joules, 2e-4);
        assert_near(&found["idle_w"], idle, 1e-4);
    }
}

#[test]
#[ignore = "needs WATTCHDOG_SAMPLES"]
fn an_idle_context_costs_the_watts_that_were_published() {
    for (card, watts) in [("h100", 49.8), ("a100", 26.2)] {
        let path = sample(&format!("fleet/{card}-idle-context.jsonl"));
        let sandbox = Sandbox::without_state();
        // The card's own readings must show it, without its model's name or its memory.
        let text = std::fs::read_to_string(&path).unwrap();
        sandbox.write(
            "plain.jsonl",
            text.replace("gpu_name", "a").replace("mem_used_mb", "b"),
        );
        for file in [&path, "plain.jsonl"] {
            let found = sandbox.run(&["usage", file, "--json"]).json();
            let savings = found["savings"].as_array().unwrap();
            let context = savings
                .iter()
                .find(|saving| saving["kind"] == "idle_context")
                .unwrap();
            assert_near(&context["excess_w"], watts, 0.01);
        }
    }
}

#[test]
#[ignore = "needs WATTCHDOG_SAMPLES"]
fn azures_requests_go_into_cost_and_plan_as_they_are() {
    let path = sample("fleet/azure-llm-code-requests.csv");
    let text = std::fs::read_to_string(&path).unwrap();
    let column = |at: usize| -> f64 {
        text.lines()
            .skip(1)
            .map(|row| row.split(',').nth(at).unwrap().parse::<f64>().unwrap())
            .sum()
    };
    let run = |command, flag| {
        Sandbox::without_state()
            .run(&[command, "--tokens", &path, flag, "36", "--json"])
            .json()
    };
    let cost = run("cost", "--price-per-hour");
    assert_near(&cost["measured"]["input_tokens"], column(1), 1e-6);
    assert_near(&cost["measured"]["output_tokens"], column(2), 1e-6);
    let plan = run("plan", "--tokens-per-second");
    assert_near(
        &plan["mean_tokens_per_second"],
        column(2) / plan["duration_s"].as_f64().unwrap(),
        1e-6,
    );
}

#[test]
#[ignore = "needs WATTCHDOG_SAMPLES"]
fn every_gpu_tools_output_gets_its_identities_and_its_verdict() {
    let (all, mut wrong) = (expectations("gpu"), Vec::new());
    for (name, expected) in &all {
        let found = Sandbox::without_state()
            .run(&["check", "--from", &sample(&format!("gpu/{name}")), "--json"])
            .json();
        // One label has the end of its JSON line stuck to the UUID.
        let label = |value: &Value| {
            value
                .as_str()
                .map(|text| text.trim_end_matches("\"}").to_owned())
        };
        let agrees = |found: &Value, expected: &Value| {
            expected["verdict"].is_null() || found["verdict"] == expected["verdict"]
        };
        let is_named = |(found, expected): (&Value, &Value)| {
            agrees(found, expected)
                && ["uuid", "serial", "model"]
                    .iter()
                    .all(|field| label(&found[field]) == label(&expected[field]))
        };
        let gpus = found["gpus"].as_array().unwrap();
        let are_named = expected["gpus"]
            .as_array()
            .is_none_or(|all| all.len() == gpus.len() && gpus.iter().zip(all).all(is_named));
        let passes = found["verdict"] == "ok"
            && expected["why"]
                .as_str()
                .unwrap()
                .starts_with("Must not pass");
        if !agrees(&found, expected)
            || !are_named
            || passes
            || found["verdict"] == "condemn" && expected["verdict"] != "condemn"
        {
            wrong.push(format!(
                "{name}: {} {} {}",
                found["verdict"], found["findings"][0], found["gpus"][0]
            ));
        }
    }
    assert!(all.len() > 90 && wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs WATTCHDOG_SAMPLES"]
fn among_392_v100s_the_worst_is_named_and_so_are_slowdowns_of_a_tenth() {
    let text = std::fs::read_to_string(sample("fleet/v100-sgemm.csv")).unwrap();
    let sandbox = Sandbox::without_state();
    let compare = |planted: &[&str]| {
        let slow_down = |row: &str| {
            let mut cells = Vec::from_iter(row.split(',').map(String::from));
            if planted.contains(&&*cells[0]) {
                cells[4] = (1.1 * cells[4].parse::<f64>().unwrap()).to_string();
            }
            cells.join(",") + "\n"
        };
        sandbox.write("a.csv", String::from_iter(text.lines().map(slow_down)));
        let found = sandbox
            .line("compare a.csv --device-column uuid --value-column perf --better lower --json")
            .json();
        found["gpus"].as_array().unwrap().clone()
    };
    let id = |gpu: &Value| gpu["id"].as_str().unwrap().to_owned();
    let fleet = compare(&[]);
    let slow = Vec::from_iter(fleet.iter().filter(|gpu| gpu["slow"] == true).map(id));
    assert!(
        slow[0].starts_with("GPU-87570fdd") && 1000 * slow.len() <= 15 * fleet.len(),
        "{slow:?}"
    );

    // Every card is slowed once, together with a fortieth of the others.
    let ids = Vec::from_iter(fleet.iter().map(id));
    let mut found = 0;
    for turn in 0..40 {
        let planted = Vec::from_iter(ids.iter().skip(turn).step_by(40).map(String::as_str));
        found += compare(&planted)
            .iter()
            .filter(|gpu| gpu["slow"] == true && planted.contains(&&*id(gpu)))
            .count();
    }
    println!(
        "{} of {} are slow, and {found} planted slowdowns were found",
        slow.len(),
        ids.len()
    );
    assert!(100 * found >= 95 * ids.len());
}
