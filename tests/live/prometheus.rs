//! A real Prometheus, with generated fleets loaded into it, and scraping a real engine.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::Command;

use serde_json::json;
use wattchdog_sim::power::{HOUR, START, Scenario, Serving};

use crate::sandbox::{Sandbox, assert_near, comes_true};
use crate::servers::{Llama, Process, ask, free_port};

/// The samples of each series, in order.
#[derive(Default)]
pub struct Metrics(pub BTreeMap<String, Vec<(f64, f64)>>);

impl Metrics {
    fn add(&mut self, series: String, time: f64, value: f64) {
        self.0
            .entry(series)
            .or_default()
            .push((START + time, value));
    }

    pub fn serve(&self, sandbox: &Sandbox, flags: &[&str]) -> (Process, String) {
        let mut text = String::new();
        for (series, samples) in &self.0 {
            // promtool cuts a time down to its millisecond.
            samples.iter().for_each(|(time, value)| {
                writeln!(text, "{series} {value} {:.4}", time + 1e-4).unwrap()
            });
        }
        sandbox.write("samples.txt", text + "# EOF\n");
        let load = "tsdb create-blocks-from openmetrics --quiet --max-block-duration 500h samples.txt data";
        assert!(
            Command::new("promtool")
                .current_dir(sandbox.path("."))
                .args(load.split(' '))
                .status()
                .unwrap()
                .success()
        );
        serve(sandbox, "global: {}", flags)
    }
}

/// Returns the server and its URL.
pub fn serve(sandbox: &Sandbox, config: &str, flags: &[&str]) -> (Process, String) {
    sandbox.write("prometheus.yml", config);
    let address = format!("127.0.0.1:{}", free_port());
    let settings =
        "--config.file prometheus.yml --storage.tsdb.path data --storage.tsdb.retention.time 100y";
    let mut server = Command::new("prometheus");
    server
        .current_dir(sandbox.path("."))
        .args(settings.split(' '))
        .args(["--web.listen-address", &address])
        .args(flags);
    let url = format!("http://{address}");
    (
        Process::serve(&mut server, &format!("{url}/api/v1/labels")),
        url,
    )
}

fn card(name: &str, card: usize) -> String {
    format!(
        "{name}{{Hostname=\"node{}\",UUID=\"GPU-{card:04}\",gpu=\"{}\"}}",
        card / 8,
        card % 8
    )
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_trace_gives_the_same_answer_from_prometheus_as_from_its_file() {
    let scenario = Scenario {
        length: 8.0 * HOUR,
        cards_a_host: 8,
        with_utilisation: true,
        ..Scenario::pinged(5, 15.0)
    };
    let mut metrics = Metrics::default();
    let added = scenario.sample(|time, at, watts, busy| {
        metrics.add(
            card("DCGM_FI_DEV_POWER_USAGE", at),
            time,
            (watts * 100.0).round() / 100.0,
        );
        metrics.add(card("DCGM_FI_DEV_GPU_UTIL", at), time, busy);
        metrics.add(card("DCGM_FI_DEV_POWER_MGMT_LIMIT", at), time, 700.0);
        Ok(())
    });
    added.unwrap();
    let sandbox = Sandbox::without_state();
    sandbox.write("power.csv", scenario.csv());
    // So low a limit that pages are refused, and must be cut.
    let (_server, url) = metrics.serve(&sandbox, &["--query.max-samples", "5000"]);
    let audit = format!(
        "audit --prometheus {url} --start 2026-03-01T20:00:00Z --end 2026-03-02T09:00:00Z --json"
    );
    let (stored, filed) = (
        sandbox.line(&audit).json(),
        sandbox.line("audit power.csv --json").json(),
    );
    assert_eq!(stored["readings"], filed["readings"], "{stored}");
    let fields = "duration_s floor_w mean_w energy_wh coverage sources/0/period_s sources/0/hot_s sources/0/excess_w sources/0/compute_duty";
    for field in fields.split(' ').map(|field| format!("/{field}")) {
        assert_near(
            stored.pointer(&field).unwrap(),
            filed.pointer(&field).unwrap().as_f64().unwrap(),
            1e-6,
        );
    }
    assert_eq!(
        (
            stored["sources"].as_array().unwrap().len(),
            &stored["control_group"][0]
        ),
        (1, &"node2/0".into())
    );

    let one_host = sandbox
        .line(&format!("{audit} --selector {{Hostname=\"node1\"}}"))
        .json();
    assert_near(&one_host["sources"][0]["excess_w"], 108.5, 0.03);
    sandbox
        .line(&format!("{audit} --selector sum(up)"))
        .says(2, &["HTTP 400", "no function"]);
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_fleets_floor_and_slope_are_the_same_from_prometheus_as_from_its_files() {
    let (serving, sandbox, mut metrics) = (
        Serving::day(7),
        Sandbox::without_state(),
        Metrics::default(),
    );
    for poll in serving.polls() {
        for (place, watts) in poll.watts.iter().enumerate() {
            metrics.add(
                card(
                    "DCGM_FI_DEV_POWER_USAGE",
                    poll.replica * serving.cards_each + place,
                ),
                poll.time,
                *watts,
            );
        }
        let labels = format!(
            "{{instance=\"{}\",model_name=\"{}\"}}",
            poll.replica,
            Serving::model(poll.replica)
        );
        for (name, total) in ["generation", "prompt"].into_iter().zip(poll.tokens) {
            metrics.add(
                format!("vllm:{name}_tokens_total{labels}"),
                poll.time,
                total,
            );
        }
    }
    ["power.csv", "tokens.csv"]
        .into_iter()
        .zip(serving.csv())
        .for_each(|(name, file)| sandbox.write(name, file));
    let (_server, url) = metrics.serve(&sandbox, &[]);
    let (server, asked) = (
        format!("--prometheus {url} --start 2026-03-02 --end 2026-03-04"),
        "--by model --tokens-per-second 9000 --json",
    );
    let [stored, filed] = [&server, "power.csv --tokens tokens.csv"]
        .map(|input| sandbox.line(&format!("cost {input} {asked}")).json());
    assert_near(&stored["idle_w"], 480.0, 0.02);
    assert_near(&stored["fit"]["slope_joules_per_token"], 0.4, 0.02);
    for field in [
        "/idle_w",
        "/loaded_w",
        "/joules_per_token",
        "/measured/input_tokens",
        "/split/groups/1/share",
    ] {
        assert_near(
            stored.pointer(field).unwrap(),
            filed.pointer(field).unwrap().as_f64().unwrap(),
            1e-6,
        );
    }
    sandbox
        .line(&format!("cost {server} --selector {{gpu=\"0\"}}"))
        .says(2, &["only one of the power and the tokens"]);
    let plan = sandbox
        .line(&format!("plan {server} --tokens-per-second 3000 --json"))
        .json();
    assert_eq!(plan["fleets"][0]["most_nodes"], 3, "{plan}");
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn the_tokens_that_a_scraped_llama_cpp_served_are_counted_across_its_restart() {
    let (sandbox, llama) = (Sandbox::without_state(), Llama::start(&[]));
    let target = llama.url.trim_start_matches("http://");
    let config = format!(
        "scrape_configs: [{{job_name: a, scrape_interval: 500ms, static_configs: [{{targets: ['{target}']}}]}}]"
    );
    let (_server, url) = serve(&sandbox, &config, &[]);
    let count = || {
        sandbox
            .line(&format!(
                "cost --prometheus {url} --since 10m --price-per-hour 1 --json"
            ))
            .json()
    };
    let has_counted = |tokens: f64| {
        comes_true(|| {
            count()["measured"]["output_tokens"]
                .as_f64()
                .is_some_and(|measured| (measured - tokens).abs() < 0.01)
        })
    };
    let complete = |tokens: u32| {
        let reply = ask(
            &format!("{}/v1/completions", llama.url),
            Some(json!({ "prompt": "1, 2,", "max_tokens": tokens, "ignore_eos": true })),
        );
        assert_eq!(reply["usage"]["completion_tokens"], tokens);
    };
    assert!(has_counted(0.0), "{}", count());
    complete(24);
    assert!(has_counted(24.0), "{}", count());
    llama.engine("restart", &[]);
    complete(8);
    assert!(
        has_counted(32.0) && count()["measured"]["input_tokens"].as_f64().unwrap() > 0.0,
        "{}",
        count()
    );
}
