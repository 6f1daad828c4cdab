//! Generated weeks with a known bill, in a real Prometheus and a real VictoriaMetrics.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};
use wattchdog_sim::power::week::{Telemetry, Upgrade, Week};

use crate::prometheus::Metrics;
use crate::sandbox::{Sandbox, assert_near, comes_true};
use crate::servers::{Process, ask, curl, free_port};

const RENT: f64 = 2.5;

fn prometheus(sandbox: &Sandbox, telemetry: &Telemetry) -> (Process, String) {
    Metrics(
        telemetry
            .named()
            .map(|(name, samples)| (name, samples.to_vec()))
            .collect(),
    )
    .serve(sandbox, &[])
}

fn victoria_metrics(sandbox: &Sandbox, telemetry: &Telemetry) -> (Process, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let url = format!("http://{address}");
    let mut command = Command::new("victoria-metrics");
    command.current_dir(sandbox.path(".")).args([
        "-retentionPeriod=100y",
        "-httpListenAddr",
        &address,
    ]);
    let server = Process::serve(&mut command, &format!("{url}/api/v1/labels"));

    let line = |labels: &[(&str, String)], samples: &[(f64, f64)]| {
        let metric = BTreeMap::from_iter(labels.iter().cloned());
        let times = Vec::from_iter(samples.iter().map(|sample| (sample.0 * 1e3) as i64));
        let values = Vec::from_iter(samples.iter().map(|sample| sample.1));
        format!(
            "{}\n",
            json!({"metric": metric, "timestamps": times, "values": values})
        )
    };
    sandbox.write(
        "import.jsonl",
        String::from_iter(
            telemetry
                .series
                .iter()
                .map(|(labels, samples)| line(labels, samples)),
        ),
    );
    let file = format!("@{}", sandbox.path("import.jsonl").display());
    assert!(
        curl(&format!("{url}/api/v1/import"), None)
            .args(["--data-binary", &file])
            .status()
            .unwrap()
            .success()
    );
    assert!(
        curl(&format!("{url}/internal/force_flush"), None)
            .status()
            .unwrap()
            .success()
    );
    let series = || ask(&format!("{url}/api/v1/series/count"), None)["data"][0].take();
    assert!(
        comes_true(|| series() == telemetry.series.len()),
        "{}",
        series()
    );
    (server, url)
}

fn is_billed_rightly(week: Week, serve: fn(&Sandbox, &Telemetry) -> (Process, String)) {
    let (sandbox, telemetry) = (Sandbox::without_state(), week.telemetry());
    let (_server, url) = serve(&sandbox, &telemetry);
    let usage = |by: &str| {
        let span = "--start 2026-03-02 --end 2026-03-09";
        sandbox
            .line(&format!(
                "usage --prometheus {url} {span} --by {by} --price-per-gpu-hour {RENT} --json"
            ))
            .json()
    };
    for (by, place) in [("namespace", 0), ("workload", 1), ("model", 2)] {
        let found = usage(by);
        assert_near(&found["cost"], 32.0 * 168.0 * RENT, 1e-6);
        let groups = found["groups"].as_array().unwrap();
        let mut bill = BTreeMap::<&str, [f64; 4]>::new();
        for (name, truth) in telemetry
            .bill
            .iter()
            .filter(|(name, _)| !name[place].is_empty() || name[0].is_empty())
        {
            let figures = [
                truth.gpu_hours * RENT,
                truth.idle_gpu_hours,
                truth.energy_wh,
                truth.output_tokens,
            ];
            for (sum, figure) in bill.entry(name[place]).or_default().iter_mut().zip(figures) {
                *sum += figure;
            }
        }
        for (name, [cost, idle_gpu_hours, energy_wh, output_tokens]) in bill {
            println!("{by} {name}");
            let name = if name.is_empty() {
                Value::Null
            } else {
                name.into()
            };
            let group = groups.iter().find(|group| group["name"] == name).unwrap();
            assert_near(&group["cost"], cost, 0.02);
            assert_near(&group["energy_wh"], energy_wh, 0.02);
            assert_near(&group["idle_gpu_hours"], idle_gpu_hours, 0.05);
            if output_tokens > 0.0 {
                assert_near(&group["output_tokens"], output_tokens, 0.02);
            }
        }
    }
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_week_in_prometheus_is_billed_rightly_through_an_upgrade_of_the_exporter() {
    is_billed_rightly(
        Week {
            upgrade: Upgrade::Midweek,
            has_exported_labels: true,
            ..Week::new(1)
        },
        prometheus,
    );
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_week_in_victoria_metrics_is_billed_rightly_under_either_exporter() {
    is_billed_rightly(
        Week {
            has_exported_labels: true,
            ..Week::new(2)
        },
        victoria_metrics,
    );
    is_billed_rightly(
        Week {
            upgrade: Upgrade::Before,
            ..Week::new(3)
        },
        victoria_metrics,
    );
}
