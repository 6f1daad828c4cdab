//! The service finds suspects in a real Prometheus.

use crate::mock::{Mock, ok};
use crate::prometheus::Metrics;
use crate::sandbox::{Sandbox, comes_true};

fn uuid(card: usize) -> String {
    format!("GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f9{card:02}")
}

/// The last 70 minutes of 4 hosts. Card 5 is slow and card 10 is hot. Card 15 is idle, and card 2 idle for most of each window.
fn fleet() -> Metrics {
    let now = jiff::Timestamp::now().as_second() as f64;
    let mut metrics = Metrics::default();
    for card in 0..16 {
        let labels = format!(
            "{{Hostname=\"node{}\",UUID=\"{}\",gpu=\"{}\",modelName=\"H100\"}}",
            card / 4,
            uuid(card),
            card % 4
        );
        for minute in 0..70 {
            let is_idle = card == 15 || card == 2 && minute % 10 < 7;
            let clock = if is_idle {
                345.0
            } else if card == 5 {
                1400.0
            } else {
                1700.0
            };
            for (name, value) in [
                ("GPU_UTIL", if is_idle { 0.0 } else { 100.0 }),
                ("SM_CLOCK", clock),
                ("GPU_TEMP", if card == 10 { 82.0 } else { 60.0 }),
                ("POWER_USAGE", if is_idle { 70.0 } else { 680.0 }),
            ] {
                let series = metrics
                    .0
                    .entry(format!("DCGM_FI_DEV_{name}{labels}"))
                    .or_default();
                series.push((now - 60.0 * f64::from(70 - minute), value));
            }
        }
    }
    metrics
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn cards_are_suspected_once_and_only_for_what_they_do_under_load() {
    let sandbox = Sandbox::new();
    let (_server, url) = fleet().serve(&sandbox, &[]);
    let receiver = Mock::listen(None);
    receiver.set("/", ok(""));
    sandbox.write(
        "config.toml",
        format!(
            "[power]\nprometheus = '{url}'\nevery = '1s'\n[[notify]]\nkind = 'webhook'\nurl = '{}'",
            receiver.url
        ),
    );
    let service = sandbox.start(&["run", "--config", "config.toml"]);
    let told = |node: &str| {
        let story = sandbox.line(&format!("explain {node} --json")).json();
        let events = story["records"].as_array().cloned().unwrap_or_default();
        let suspicions = events
            .iter()
            .filter(|event| event["kind"] == "gpu.suspected");
        Vec::from_iter(suspicions.map(|event| {
            format!(
                "{} {}",
                event["cause"].as_str().unwrap(),
                event["gpu"].as_str().unwrap()
            )
        }))
    };
    assert!(
        comes_true(|| !told("node2").is_empty()),
        "{}",
        service.output()
    );
    std::thread::sleep(std::time::Duration::from_secs(3));
    let expected = [
        vec![],
        vec![format!("telemetry.clock {}", uuid(5))],
        vec![format!("telemetry.heat {}", uuid(10))],
        vec![],
    ];
    assert_eq!(["node0", "node1", "node2", "node3"].map(told), expected);
    let notices = receiver.asked("/");
    let suspects = notices
        .iter()
        .filter(|notice| notice.body["name"] == "GpuSuspect");
    assert_eq!(suspects.count(), 2);
    assert!(
        sandbox.line("ledger list --json").json()["gpus"]
            .as_array()
            .unwrap()
            .is_empty()
    );
}
