//! `init`, on servers of our own.

use serde_json::json;

use crate::mock::{CHAT, Mock, ok, status};
use crate::sandbox::Sandbox;
use crate::stand_in::DRIVER;

#[test]
fn it_finds_what_runs_and_writes_a_config_that_only_reports() {
    let (engine, exporter, prometheus, locked, other) = (
        Mock::vllm(),
        Mock::listen(None),
        Mock::listen(None),
        Mock::listen(None),
        Mock::listen(None),
    );
    exporter.set("/metrics", ok("DCGM_FI_DEV_POWER_USAGE{gpu=\"0\"} 70\n"));
    prometheus.set(
        "/api/v1/query",
        ok(json!({"status": "success", "data": {"resultType": "scalar", "result": [1, "1"]}})),
    );
    locked.set("/v1/models", status(401));
    other.set("/metrics", ok("node_load1 1\n"));
    let ports = [&engine, &exporter, &prometheus, &locked, &other]
        .map(|mock| mock.url.rsplit(':').next().unwrap())
        .join(",");
    let sandbox = Sandbox::new()
        .env("PATH", "")
        .env("LD_LIBRARY_PATH", DRIVER.to_str().unwrap())
        .env("STAND_IN_GPUS", "2");

    let found = sandbox.line(&format!("init --port {ports} --json")).json();
    assert_eq!(
        (&found["servers"][0]["url"], &found["servers"][0]["engine"]),
        (&json!(engine.url), &json!("vllm"))
    );
    assert_eq!(found["servers"].as_array().unwrap().len(), 1);
    assert_eq!(
        [&found["exporters"], &found["prometheus"], &found["locked"]],
        [
            &json!([exporter.url]),
            &json!(prometheus.url),
            &json!([locked.url])
        ]
    );
    assert_eq!(found["gpus"].as_array().unwrap().len(), 2);
    assert!(engine.asked(CHAT).is_empty() && engine.asked("/metrics").is_empty());

    let config = sandbox.line("validate wattchdog.toml --json").json();
    assert_eq!(
        (&config["restoring"], &config["subjects"]),
        (&json!(0), &json!([found["servers"][0]["name"]]))
    );

    sandbox.write("mine.toml", "# mine");
    sandbox
        .line(&format!("init --port {ports} --out mine.toml"))
        .says(2, &["mine.toml", "never overwrites"]);
    assert_eq!(
        std::fs::read_to_string(sandbox.path("mine.toml")).unwrap(),
        "# mine"
    );
}
