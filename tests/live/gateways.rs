//! Real servers that load models on demand, or stand before another.

use std::process::Command;

use serde_json::json;

use crate::sandbox::Sandbox;
use crate::servers::{Llama, Process, ask, free_port, installed};

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn ollama_is_neither_woken_nor_reloaded_nor_kept_awake() {
    let (sandbox, url) = (Sandbox::new(), format!("http://127.0.0.1:{}", free_port()));
    let ollama = |args: &[&str]| {
        let mut command = Command::new(installed("ollama/bin/ollama"));
        command
            .args(args)
            .env("HOME", sandbox.path(""))
            .env("OLLAMA_HOST", &url);
        command
            .env("OLLAMA_NUM_PARALLEL", "2")
            .env("OLLAMA_NO_CLOUD", "1");
        command
    };
    let _server = Process::serve(&mut ollama(&["serve"]), &format!("{url}/api/version"));
    sandbox.write(
        "Modelfile",
        format!("FROM {}", installed("healthy.gguf").display()),
    );
    assert!(
        ollama(&[
            "create",
            "small",
            "-f",
            sandbox.path("Modelfile").to_str().unwrap()
        ])
        .output()
        .unwrap()
        .status
        .success()
    );
    let loaded = || ask(&format!("{url}/api/ps"), None)["models"][0].clone();
    let load = |keep_alive: i64| {
        ask(
            &format!("{url}/api/generate"),
            Some(
                json!({ "model": "small", "keep_alive": keep_alive, "options": { "num_ctx": 768 } }),
            ),
        )
    };

    assert_eq!(
        sandbox.run(&["probe", &url, "--json"]).json()["verdict"],
        "asleep"
    );
    assert!(loaded().is_null());

    load(-1);
    let before = loaded();
    let found = sandbox
        .run(&["probe", &url, "--expect", "5", "--json"])
        .json();
    assert_eq!(
        (&found["engine"], &found["verdict"]),
        (&json!("ollama"), &json!("healthy")),
        "{found}"
    );
    assert_eq!(loaded()["context_length"], before["context_length"]);
    assert!(loaded()["expires_at"].as_str().unwrap() > "2200");

    load(15);
    let watcher = sandbox.watch(
        &url,
        &[
            "--tick",
            "1s",
            "--probe-every",
            "6s",
            "--probe-timeout",
            "60s",
        ],
    );
    watcher.wait_for("model.asleep");
    assert!(watcher.events("probe.healthy").len() >= 2 && loaded().is_null());
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_llama_router_is_probed_only_once_a_user_has_loaded_its_model() {
    let (sandbox, port) = (Sandbox::new(), free_port().to_string());
    let url = format!("http://127.0.0.1:{port}");
    std::fs::create_dir(sandbox.path("models")).unwrap();
    std::os::unix::fs::symlink(installed("healthy.gguf"), sandbox.path("models/small.gguf"))
        .unwrap();
    let mut router = Command::new(installed("llama/bin/llama-server"));
    router
        .args([
            "--offline",
            "--host",
            "127.0.0.1",
            "--port",
            &port,
            "-t",
            "1",
            "--models-dir",
        ])
        .arg(sandbox.path("models"));
    let _server = Process::serve(
        router.env("HOME", sandbox.path("")),
        &format!("{url}/health"),
    );

    assert_eq!(
        sandbox.run(&["probe", &url, "--json"]).json()["verdict"],
        "asleep"
    );
    assert_eq!(
        ask(&format!("{url}/v1/models"), None)["data"][0]["status"]["value"],
        "unloaded"
    );
    ask(
        &format!("{url}/v1/completions"),
        Some(json!({ "model": "small", "prompt": "Hi", "max_tokens": 1 })),
    );
    assert_eq!(
        sandbox.run(&["probe", &url, "--json"]).json()["verdict"],
        "healthy"
    );
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn litellm_costs_one_completion_a_probe_and_hides_no_frozen_engine() {
    let (sandbox, llama, port) = (Sandbox::new(), Llama::start(&[]), free_port().to_string());
    let url = format!("http://127.0.0.1:{port}");
    let upstream = json!({ "model": "openai/small", "api_base": format!("{}/v1", llama.url), "api_key": "none", "timeout": 10 });
    let settings =
        json!({ "cache": true, "cache_params": { "type": "local" }, "telemetry": false });
    sandbox.write("c.yaml", json!({ "model_list": [{ "model_name": "small", "litellm_params": upstream }], "litellm_settings": settings }).to_string());
    let mut proxy = Command::new(installed("litellm/bin/litellm"));
    proxy
        .args(["--host", "127.0.0.1", "--port", &port, "--config"])
        .arg(sandbox.path("c.yaml"));
    proxy
        .env("LITELLM_LOCAL_MODEL_COST_MAP", "true")
        .env("LITELLM_MASTER_KEY", "sk-test-only-master-key");
    let _server = Process::serve(&mut proxy, &format!("{url}/health/liveliness"));

    let sandbox = sandbox.env("WATTCHDOG_API_KEY", "sk-test-only-master-key");
    let found = sandbox.run(&["probe", &url, "--json"]).json();
    assert_eq!(
        (&found["engine"], &found["verdict"], llama.completions()),
        (&json!("litellm"), &json!("healthy"), 1),
        "{found}"
    );
    llama.engine("freeze", &[]);
    let found = sandbox.run(&["probe", &url, "--json"]).json();
    assert_eq!(
        (&found["cause"], llama.completions()),
        (&json!("gateway_timeout"), 2),
        "{found}"
    );
}
