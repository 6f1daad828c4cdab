//! Generated fleets, loaded into a real Prometheus.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::process::Command;

use wattchdog_sim::power::{HOUR, START, Scenario};

use crate::sandbox::{Sandbox, assert_near};
use crate::servers::{Process, free_port};

/// The samples of each series, in order.
#[derive(Default)]
struct Metrics(BTreeMap<String, Vec<(f64, f64)>>);

impl Metrics {
    fn add(&mut self, series: String, time: f64, value: f64) {
        self.0.entry(series).or_default().push((START + time, value));
    }

    /// Returns the server and its URL.
    fn serve(&self, sandbox: &Sandbox, flags: &[&str]) -> (Process, String) {
        let mut text = String::new();
        for (series, samples) in &self.0 {
            // promtool cuts a time down to its millisecond.
            samples
                .iter()
                .for_each(|(time, value)| writeln!(text, "{series} {value} {:.4}", time + 1e-4).unwrap());
        }
        sandbox.write("samples.txt", text + "# EOF\n");
        sandbox.write("prometheus.yml", "global: {}\n");
        let program = |name: &str| {
            let mut command = Command::new(name);
            command.current_dir(sandbox.path("."));
            command
        };
        let load = "tsdb create-blocks-from openmetrics --quiet --max-block-duration 500h samples.txt data";
        assert!(program("promtool").args(load.split(' ')).status().unwrap().success());
        let address = format!("127.0.0.1:{}", free_port());
        let settings =
            "--config.file prometheus.yml --storage.tsdb.path data --storage.tsdb.retention.time 100y";
        let mut server = program("prometheus");
        server.args(settings.split(' ')).args(["--web.listen-address", &address]).args(flags);
        let url = format!("http://{address}");
        (Process::serve(&mut server, &format!("{url}/api/v1/labels")), url)
    }
}

fn card(name: &str, card: usize) -> String {
    format!("{name}{{Hostname=\"node{}\",UUID=\"GPU-{card:04}\",gpu=\"{}\"}}", card / 8, card % 8)
}

#[test]
#[ignore = "needs real servers"]
fn a_trace_gives_the_same_answer_from_prometheus_as_from_its_file() {
    let scenario =
        Scenario { length: 8.0 * HOUR, cards_a_host: 8, with_utilisation: true, ..Scenario::pinged(5, 15.0) };
    let mut metrics = Metrics::default();
    let added = scenario.sample(|time, at, watts, busy| {
        metrics.add(card("DCGM_FI_DEV_POWER_USAGE", at), time, (watts * 100.0).round() / 100.0);
        metrics.add(card("DCGM_FI_DEV_GPU_UTIL", at), time, busy);
        metrics.add(card("DCGM_FI_DEV_POWER_MGMT_LIMIT", at), time, 700.0);
        Ok(())
    });
    added.unwrap();
    let sandbox = Sandbox::without_state();
    sandbox.write("power.csv", scenario.csv());
    // So low a limit that pages are refused, and must be cut.
    let (_server, url) = metrics.serve(&sandbox, &["--query.max-samples", "5000"]);
    let audit =
        format!("audit --prometheus {url} --start 2026-03-01T20:00:00Z --end 2026-03-02T09:00:00Z --json");
    let (stored, filed) = (sandbox.line(&audit).json(), sandbox.line("audit power.csv --json").json());
    assert_eq!(stored["readings"], filed["readings"], "{stored}");
    let fields = "duration_s floor_w mean_w energy_wh coverage sources/0/period_s sources/0/hot_s sources/0/excess_w sources/0/compute_duty";
    for field in fields.split(' ').map(|field| format!("/{field}")) {
        assert_near(stored.pointer(&field).unwrap(), filed.pointer(&field).unwrap().as_f64().unwrap(), 1e-6);
    }
    assert_eq!(
        (stored["sources"].as_array().unwrap().len(), &stored["control_group"][0]),
        (1, &"node2/0".into())
    );

    let one_host = sandbox.line(&format!("{audit} --selector {{Hostname=\"node1\"}}")).json();
    assert_near(&one_host["sources"][0]["excess_w"], 108.5, 0.03);
    sandbox.line(&format!("{audit} --selector sum(up)")).says(2, &["HTTP 400", "no function"]);
}
