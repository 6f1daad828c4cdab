//! A real Prometheus scrapes the service, and a real Alertmanager hears from both.

use std::process::Command;

use serde_json::{Value, json};

use crate::mock::{CHAT, Mock, completion, ok, status};
use crate::sandbox::{Sandbox, comes_true};
use crate::servers::{Process, ask, curl, free_port};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/monitoring");

#[test]
#[ignore = "needs promtool: run tests/live/run"]
fn the_rules_pass_their_tests() {
    let output = Command::new("promtool")
        .args(["test", "rules", "alerts.test.yml"])
        .current_dir(FOLDER)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[test]
#[ignore = "needs Prometheus and Alertmanager: run tests/live/run"]
fn a_zombie_reaches_alertmanager_by_both_ways_and_then_resolves() {
    let (sandbox, server, pager) = (Sandbox::new(), Mock::vllm(), Mock::listen(None));
    let route =
        json!({"receiver": "a", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"});
    let receiver = json!({"name": "a", "webhook_configs": [{"url": format!("{}/page", pager.set("/page", ok("")).url)}]});
    sandbox.write(
        "am.yml",
        json!({"route": route, "receivers": [receiver]}).to_string(),
    );
    let (address, mut command) = (
        format!("127.0.0.1:{}", free_port()),
        Command::new("prometheus-alertmanager"),
    );
    command.current_dir(sandbox.path(".")).args([
        "--config.file=am.yml",
        "--storage.path=am",
        "--cluster.listen-address=",
    ]);
    let _alertmanager = Process::serve(
        command.args(["--web.listen-address", &address]),
        &format!("http://{address}/api/v2/status"),
    );

    let watch = format!(
        "name = 'a \"b\"'\nurl = '{}'\ntick = '100ms'\nprobe_every = '500ms'\ngrace = '0s'",
        server.url
    );
    sandbox.write(
        "a.toml",
        format!(
            "listen = '127.0.0.1:0'\n[[notify]]\nkind = 'alertmanager'\nurl = 'http://{address}'\n[[watch]]\n{watch}"
        ),
    );
    let service = sandbox.start(&["run", "--config", "a.toml"]);
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s", "external_labels": {"by": "rule"}},
        "rule_files": [format!("{FOLDER}/alerts.yml")],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [address]}]}]},
        "scrape_configs": [{"job_name": "wattchdog", "static_configs": [{"targets": [service.said("Pages: http://")]}]}],
    });
    let (_prometheus, url) = crate::prometheus::serve(&sandbox, &config.to_string(), &[]);
    let heard = |status: &str| {
        let pages = pager
            .asked("/page")
            .into_iter()
            .filter(|request| request.body["status"] == status);
        let labels = Vec::from_iter(pages.map(|request| request.body["commonLabels"].clone()));
        let expected =
            json!({"alertname": "WattchdogZombie", "severity": "critical", "subject": "a \"b\""});
        labels.contains(&expected)
            && labels
                .iter()
                .any(|other| other["by"] == "rule" && other["subject"] == expected["subject"])
    };
    service.wait_for("probe.healthy");
    server.set(CHAT, status(500));
    let told = || {
        json!(Vec::from_iter(
            pager.asked("/page").into_iter().map(|request| request.body)
        ))
    };
    assert!(comes_true(|| heard("firing")), "{}", told());
    sandbox.write(
        "metrics",
        curl(&format!("{}/metrics", service.said("Pages: ")), None)
            .output()
            .unwrap()
            .stdout,
    );
    server.set(CHAT, completion("Hi"));
    assert!(comes_true(|| heard("resolved")), "{}", told());

    let page = std::fs::File::open(sandbox.path("metrics")).unwrap();
    assert!(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(page)
            .status()
            .unwrap()
            .success()
    );
    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(format!("{FOLDER}/grafana.json")).unwrap()).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        let query = panel["targets"][0]["expr"].as_str().unwrap();
        let name = query
            .split(['(', ')', '['])
            .find(|word| word.starts_with("wattchdog_"))
            .unwrap();
        assert!(
            sandbox.read("metrics").contains(&format!("# TYPE {name} ")),
            "{name}"
        );
        let query = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
        assert_eq!(
            ask(&format!("{url}/api/v1/query?query={query}"), None)["status"],
            "success"
        );
    }
}
