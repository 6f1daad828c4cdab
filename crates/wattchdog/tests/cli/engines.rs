//! Each engine is recognised, and only its free routes are called.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use crate::mock::*;
use crate::sandbox::Sandbox;

fn probe(mock: &Mock, more: &[&str]) -> (i32, Value) {
    let ran = Sandbox::new().run(&[&["probe", &mock.url, "--json"], more].concat());
    (ran.code, ran.json())
}

fn server(routes: &[(&str, Answer)]) -> Mock {
    let mock = Mock::listen(None);
    mock.set(CHAT, completion("Hi"));
    for (path, answer) in routes {
        mock.set(path, answer.clone());
    }
    mock
}

fn ollama(loaded: Value) -> Mock {
    server(&[
        (
            "/v1/models",
            ok(
                json!({ "data": [{ "id": "cold:latest", "owned_by": "library" }, { "id": "m:latest" }] }),
            ),
        ),
        ("/api/version", ok(json!({ "version": "0.24.0" }))),
        ("/api/ps", ok(json!({ "models": loaded }))),
        (
            "/api/generate",
            ok(json!({ "response": "Hi", "eval_count": 4 })),
        ),
    ])
}

#[test]
fn each_engine_is_recognised_and_nothing_that_costs_is_called() {
    let models = |owner| ("/v1/models", listing("m", owner));
    for (engine, free_route, routes) in [
        (
            "sglang",
            "/ready",
            vec![models("sglang"), ("/ready", ok(""))],
        ),
        ("sglang", "/v1/models", vec![models("sglang")]),
        (
            "tgi",
            "/info",
            vec![models("m"), ("/info", ok(json!({ "model_id": "m" })))],
        ),
        (
            "litellm",
            "/health/liveliness",
            vec![
                models("openai"),
                ("/health/liveliness", ok(json!("I'm alive!"))),
            ],
        ),
        (
            "triton",
            "/health/ready",
            vec![models("Triton Inference Server"), ("/health/ready", ok(""))],
        ),
        (
            "nim",
            "/v1/health/ready",
            vec![
                models("system"),
                ("/v1/version", ok(json!({ "release": "1" }))),
                ("/v1/health/ready", ok("")),
            ],
        ),
        (
            "openai",
            "/v1/models",
            vec![
                models("acme"),
                ("/info", ok("{}")),
                ("/api/version", ok("<html>")),
            ],
        ),
    ] {
        let (sandbox, mock) = (Sandbox::new(), server(&routes));
        let watcher = sandbox.watch(&mock.url, &[]);
        watcher.nth(2, "probe.healthy");
        mock.await_more(3, free_route);
        let found = watcher.wait_for("engine.identified");
        assert_eq!(
            (&found["engine"], &found["model"]),
            (&json!(engine), &json!("m"))
        );
        for costly in ["/health", "/health_generate", "/ping", "/", "/slots"] {
            assert_eq!(mock.asked(costly).len(), 0, "{engine} {costly}");
        }
        assert_eq!(watcher.events("check.dirty"), [] as [Value; 0], "{engine}");
    }
}

#[test]
fn the_probe_is_small_and_never_the_same_twice() {
    let mock = Mock::vllm();
    for _ in 0..2 {
        let (code, found) = probe(&mock, &[]);
        assert_eq!(
            (code, &found["verdict"], &found["engine"], &found["tokens"]),
            (0, &json!("healthy"), &json!("vllm"), &json!(4))
        );
    }
    let bodies: Vec<Value> = mock
        .asked(CHAT)
        .into_iter()
        .map(|asked| asked.body)
        .collect();
    assert_eq!(
        (&bodies[0]["model"], &bodies[0]["max_tokens"], bodies.len()),
        (&json!("big"), &json!(4), 2)
    );
    assert_ne!(bodies[0]["messages"], bodies[1]["messages"]);
}

#[test]
fn overrides_win_and_litellm_is_told_to_skip_its_cache() {
    let mock = Mock::vllm();
    probe(&mock, &["--engine", "LiteLLM", "--model", "mine"]);
    let body = &mock.asked(CHAT)[0].body;
    assert_eq!(
        (
            &body["model"],
            &body["cache"]["no-cache"],
            mock.asked("/health").len()
        ),
        (&json!("mine"), &json!(true), 0)
    );
}

#[test]
fn the_exit_status_tells_unhealthy_from_could_not_tell() {
    let cached =
        "HTTP/1.1 200 OK\r\nx-litellm-cache-key: 1\r\n\r\n{\"choices\":[{\"text\":\"Hi\"}]}";
    for (answer, code, cause) in [
        (status(500), 1, "server_error"),
        (Answer::Hang, 1, "timeout"),
        (Answer::Drip, 1, "unfinished"),
        (
            Answer::Raw("HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"),
            1,
            "unfinished",
        ),
        (Answer::Raw(""), 1, "connection"),
        (Answer::Raw("SSH-2.0-OpenSSH\r\n"), 3, "request_rejected"),
        (Answer::Raw(cached), 3, "cached"),
        (status(401), 3, "key_rejected"),
        (status(307), 3, "request_rejected"),
        (status(429), 3, "overloaded"),
    ] {
        let mock = Mock::vllm();
        mock.set(CHAT, answer);
        let (exit, found) = probe(&mock, &["--probe-timeout", "1s"]);
        assert_eq!(
            (exit, &found["cause"], mock.asked("/elsewhere").len()),
            (code, &json!(cause), 0)
        );
    }
}

#[test]
fn replies_and_metrics_pages_have_a_size_limit() {
    let mock = Mock::vllm();
    mock.set(CHAT, Answer::Flood).set("/metrics", Answer::Flood);
    let (_, found) = probe(&mock, &["--check-timeout", "60s"]);
    assert!(
        found["detail"].as_str().unwrap().contains("limit of 4 MiB"),
        "{found}"
    );
    assert!(
        found["warnings"][0]
            .as_str()
            .unwrap()
            .contains("limit of 16 MiB"),
        "{found}"
    );
}

#[test]
fn the_size_limit_of_a_reply_is_exact() {
    let (mock, body) = (Mock::vllm(), r#"{"choices":[{"text":"Hi"}]}"#);
    for (size, code) in [(4 << 20, 0), ((4 << 20) + 1, 1)] {
        mock.set(CHAT, ok(body.to_owned() + &" ".repeat(size - body.len())));
        assert_eq!(probe(&mock, &[]).0, code);
    }
}

#[test]
fn a_timeout_while_counters_move_is_busy_wherever_they_are_served() {
    let (mock, elsewhere, tokens) = (Mock::vllm(), Mock::listen(None), AtomicU64::new(0));
    let page = computed(move |_| {
        ok(format!(
            "vllm:generation_tokens_total {}\n",
            tokens.fetch_add(50, Ordering::Relaxed)
        ))
    });
    mock.set(CHAT, Answer::Hang).set("/metrics", page.clone());
    elsewhere.set("/m", page);
    for (metrics, verdict) in [
        (None, "busy"),
        (Some(format!("{}/m", elsewhere.url)), "busy"),
        (Some("off".into()), "failed"),
    ] {
        let mut args = vec!["--probe-timeout", "300ms", "--check-timeout", "10s"];
        args.extend(metrics.iter().flat_map(|url| ["--metrics-url", url]));
        assert_eq!(probe(&mock, &args).1["verdict"], verdict);
    }
}

#[test]
fn an_error_while_counters_move_is_not_busy_and_is_restored_if_vllm_fails_everyone() {
    let (sandbox, mock, readings) = (Sandbox::new(), Mock::vllm(), AtomicU64::new(0));
    let watcher = sandbox.watch(&mock.url, &["--restore", "true"]);
    watcher.wait_for("probe.healthy");
    let page = computed(move |_| {
        let count = 100 + 50 * readings.fetch_add(1, Ordering::Relaxed);
        ok(format!(
            "vllm:generation_tokens_total{{engine=\"0\"}} {count}\n\
             vllm:request_success_total{{engine=\"0\",finished_reason=\"stop\"}} 7\n\
             vllm:request_success_total{{engine=\"0\",finished_reason=\"error\"}} {count}\n"
        ))
    });
    mock.set("/metrics", page).await_more(3, "/metrics");
    mock.set(CHAT, status(500));
    assert_eq!(
        watcher.wait_for("probe.blind")["cause"],
        "fails_under_traffic"
    );
    watcher.wait_for("restore.started");
    let (code, answer) = probe(&mock, &[]);
    assert_eq!(
        (code, answer["cause"].as_str()),
        (3, Some("fails_under_traffic"))
    );
}

#[test]
fn a_metrics_page_that_fails_cannot_tell_busy_from_dead() {
    for (page, threshold) in [(status(500), 10), (status(404), 10), (Answer::Hang, 3)] {
        let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
        mock.set(CHAT, Answer::Hang).set("/metrics", page);
        let watcher = sandbox.watch(
            &mock.url,
            &["--probe-timeout", "100ms", "--check-timeout", "1s"],
        );
        assert_eq!(watcher.wait_for("probe.failed")["threshold"], threshold);
    }
}

#[test]
fn a_metrics_page_elsewhere_that_hangs_cannot_either() {
    let (sandbox, mock, exporter) = (Sandbox::new(), Mock::vllm(), Mock::listen(None));
    mock.set(CHAT, Answer::Hang);
    exporter.set("/", Answer::Hang);
    let flags = [
        "--probe-timeout",
        "100ms",
        "--check-timeout",
        "1s",
        "--metrics-url",
        &exporter.url,
    ];
    assert_eq!(
        sandbox.watch(&mock.url, &flags).wait_for("probe.failed")["threshold"],
        10
    );
}

#[test]
fn a_bare_503_is_a_failure_once_vllm_says_that_its_engine_is_dead() {
    let mock = Mock::vllm();
    mock.set(CHAT, status(503));
    assert_eq!(probe(&mock, &[]).1["cause"], "overloaded");
    mock.set("/health", status(503));
    assert_eq!(probe(&mock, &[]).1["cause"], "server_error");
}

#[test]
fn sleeping_models_are_left_asleep() {
    let vllm = Mock::vllm();
    vllm.set(
        "/metrics",
        ok("vllm:engine_sleep_state{sleep_state=\"awake\"} 0.0\n"),
    );
    let llama = server(&[
        ("/v1/models", listing("m", "llamacpp")),
        ("/props", ok(json!({ "is_sleeping": true }))),
    ]);
    let unloaded = json!({ "data": [{ "id": "m", "owned_by": "llamacpp", "status": { "value": "unloaded" } }] });
    let router = server(&[
        ("/v1/models", ok(unloaded)),
        ("/props", ok(json!({ "role": "router" }))),
    ]);
    let old_vllm = Mock::vllm();
    old_vllm.set("/is_sleeping", ok(json!({ "is_sleeping": true })));
    let paused = Mock::vllm();
    paused.set(
        "/metrics",
        ok("vllm:engine_sleep_state{sleep_state=\"awake\"} 1.0\n"),
    );
    paused.set("/is_paused", ok(json!({ "is_paused": true })));
    for mock in [
        &vllm,
        &old_vllm,
        &paused,
        &llama,
        &router,
        &ollama(json!([])),
    ] {
        let (code, found) = probe(mock, &[]);
        assert_eq!((code, &found["verdict"]), (3, &json!("asleep")));
        assert_eq!(
            mock.asked(CHAT).len() + mock.asked("/api/generate").len(),
            0
        );
    }
    assert_eq!(
        llama.asked("/metrics").len() + router.asked("/metrics").len(),
        0
    );
}

#[test]
fn a_llama_that_was_seen_asleep_is_not_kept_awake_by_later_ticks() {
    let sandbox = Sandbox::new();
    let mock = server(&[
        ("/v1/models", listing("m", "llamacpp")),
        ("/health", ok("")),
        ("/props", ok(json!({ "is_sleeping": true }))),
    ]);
    let watcher = sandbox.watch(&mock.url, &["--probe-every", "1h"]);
    watcher.wait_for("model.asleep");
    mock.set("/props", ok(json!({ "is_sleeping": false })));
    watcher.wait_for("probe.healthy");
    let scrapes = mock.asked("/metrics").len();
    mock.await_more(5, "/health");
    assert_eq!(mock.asked("/metrics").len(), scrapes);
}

#[test]
fn ollama_is_probed_on_its_loaded_model_without_reloading_it() {
    let mock = ollama(
        json!([{ "name": "m:latest", "context_length": 8192, "expires_at": "2319-01-01T00:00:00+01:00" }]),
    );
    assert_eq!(probe(&mock, &[]).0, 0);
    let body = &mock.asked("/api/generate")[0].body;
    assert_eq!(
        (
            &body["model"],
            &body["options"]["num_ctx"],
            &body["keep_alive"]
        ),
        (&json!("m:latest"), &json!(8192), &json!(-1))
    );
    probe(
        &mock,
        &[
            "--request-path",
            "/api/generate",
            "--request-body",
            r#"{"options": {"num_gpu": 9}}"#,
        ],
    );
    assert_eq!(
        mock.asked("/api/generate")[1].body["options"],
        json!({ "num_ctx": 8192, "num_gpu": 9 })
    );
    assert_eq!(probe(&mock, &["--model", "cold"]).1["verdict"], "asleep");
    mock.set("/api/generate", status(404));
    assert_eq!(probe(&mock, &["--model", "misspelt"]).1["verdict"], "blind");
}

#[test]
fn embeddings_expected_text_and_custom_requests() {
    let mock = Mock::vllm();
    mock.set(
        "/v1/embeddings",
        ok(json!({ "data": [{ "embedding": [0.5] }] })),
    );
    assert_eq!(probe(&mock, &["--request", "embedding"]).0, 0);

    mock.set(
        "/v1/completions",
        ok(json!({ "choices": [{ "text": " 5," }] })),
    );
    assert_eq!(probe(&mock, &["--expect", "5"]).0, 0);
    assert_eq!(probe(&mock, &["--expect", "6"]).1["cause"], "wrong_answer");

    mock.set("/v2/generate", ok(json!({ "text_output": "Hi" })));
    let custom = [
        "--model",
        "a\"b",
        "--request-path",
        "/v2/generate",
        "--request-body",
        r#"{"in": ["{{model}} {{nonce}}"]}"#,
    ];
    assert_eq!(probe(&mock, &custom).0, 0);
    let sent = mock.asked("/v2/generate")[0].body["in"][0]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(sent.starts_with("a\"b ") && !sent.contains('{'), "{sent}");
}

#[test]
fn a_model_that_was_swapped_is_found_again() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = sandbox.watch(&mock.url, &[]);
    watcher.wait_for("probe.healthy");
    mock.set(
        CHAT,
        computed(|asked| {
            if asked.body["model"] == "new" {
                completion("Hi")
            } else {
                status(404)
            }
        }),
    );
    mock.set("/v1/models", listing("new", "vllm"));
    assert_eq!(watcher.nth(2, "engine.identified")["model"], "new");
    watcher.nth(watcher.events("probe.healthy").len() + 1, "probe.healthy");
}

#[test]
fn the_users_command_and_the_queue_pairs_call_for_a_probe() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    sandbox.write("bin/rdma", "#!/bin/sh\ncat pairs\n");
    std::fs::set_permissions(
        sandbox.path("bin/rdma"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    sandbox.write("pairs", r#"[{"ifname":"ib0","qp":8}]"#);
    let path = format!(
        "{}:{}",
        sandbox.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let sandbox = sandbox.env("PATH", &path);
    let check = "if [ -e broken ]; then echo \"$WATTCHDOG_SUBJECT lost a worker\"; exit 4; fi";
    let watcher = sandbox.watch(
        &mock.url,
        &[
            "--probe-every",
            "1h",
            "--rdma-queue-pairs",
            "8",
            "--check-command",
            check,
        ],
    );
    watcher.wait_for("probe.healthy");

    sandbox.write("broken", "");
    assert_eq!(
        watcher.wait_for("check.dirty")["detail"],
        "the check command exited with status 4: a lost a worker"
    );
    assert_eq!(watcher.nth(2, "probe.healthy")["trigger"], "extra");
    sandbox.write("pairs", r#"[{"ifname":"ib0","qp":6}]"#);
    assert_eq!(
        watcher.nth(2, "check.dirty")["detail"],
        "6 RDMA queue pairs where 8 are expected"
    );
}
