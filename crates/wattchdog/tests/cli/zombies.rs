//! Engines that are dead and look alive, and the reverse. The replies are those of each engine's source.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::mock::*;
use crate::sandbox::{Running, Sandbox};

const QUICK: [&str; 6] = [
    "--probe-timeout",
    "300ms",
    "--check-timeout",
    "10s",
    "--restore",
    "true",
];

/// A page whose `{n}` rises by 50 at each reading.
fn rising(page: &'static str) -> Answer {
    let count = AtomicU64::new(0);
    computed(move |_| ok(page.replace("{n}", &count.fetch_add(50, Ordering::Relaxed).to_string())))
}

fn rank_of(asked: &Asked) -> Option<&str> {
    asked
        .head
        .iter()
        .find_map(|line| line.strip_prefix("x-data-parallel-rank: "))
}

fn unavailable(message: &str) -> Answer {
    let error = json!({ "message": message, "type": "Service Unavailable", "code": 503 });
    Answer::Body(503, json!({ "error": error }).to_string())
}

fn sglang() -> Mock {
    let mock = Mock::listen(None);
    mock.set("/v1/models", listing("m", "sglang"))
        .set(CHAT, completion("Hi"));
    mock.set("/ready", ok("")).set("/ping", ok(""));
    mock.set(
        "/checkpoint/status",
        checkpoint("Preparing for a checkpoint requires --enable-memory-saver"),
    );
    mock.set(
        "/metrics",
        ok("sglang:realtime_tokens_total 9\nsglang:generation_tokens_total 9\n"),
    );
    mock
}

fn checkpoint(message: &str) -> Answer {
    Answer::Body(
        503,
        json!({ "state": "running", "message": message }).to_string(),
    )
}

fn triton(config: Value) -> Mock {
    let mock = Mock::listen(None);
    mock.set("/v1/models", listing("m", "Triton Inference Server"))
        .set("/health/ready", ok(""));
    mock.set("/v2/models/m/config", ok(config))
        .set(CHAT, completion("Hi"));
    mock.set(
        "/metrics",
        rising("nv_inference_exec_count{model=\"m\",version=\"1\"} {n}\n"),
    );
    mock
}

/// It has passed a probe.
fn watch(sandbox: &Sandbox, mock: &Mock) -> Running {
    let watcher = sandbox.watch(&mock.url, &QUICK);
    watcher.wait_for("probe.healthy");
    watcher
}

#[test]
fn a_stuck_rank_of_vllm_is_asked_by_name_while_the_other_serves() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let page = "vllm:generation_tokens_total{engine=\"0\"} {n}\nvllm:generation_tokens_total{engine=\"1\"} 7\n";
    mock.set("/metrics", rising(page));
    let watcher = watch(&sandbox, &mock);
    mock.set(
        CHAT,
        computed(|asked| {
            if rank_of(asked) == Some("1") {
                Answer::Hang
            } else {
                completion("Hi")
            }
        }),
    );
    watcher.wait_for("restore.started");
    assert_eq!(
        watcher.wait_for("probe.failed")["detail"],
        "rank 1: the completion timed out after 300ms"
    );
    assert!(
        watcher.wait_for("watch.sight")["seen"]
            .as_array()
            .unwrap()
            .contains(&json!("ranks"))
    );
}

#[test]
fn a_faulted_vllm_and_a_hung_one_with_a_full_queue_are_restored() {
    for (message, cause) in [
        (
            "The engine has faulted and cannot accept new requests.",
            "server_error",
        ),
        (
            "The engine is currently busy and cannot accept new requests.",
            "queue_stuck",
        ),
    ] {
        let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
        let watcher = watch(&sandbox, &mock);
        mock.set(CHAT, unavailable(message));
        watcher.wait_for("restore.started");
        assert_eq!(
            watcher.events("probe.failed").pop().unwrap()["cause"],
            cause
        );
    }
}

#[test]
fn an_engine_that_says_that_it_has_faulted_needs_no_earlier_pass() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    mock.set(
        CHAT,
        unavailable("The engine has faulted and cannot accept new requests."),
    );
    sandbox.watch(&mock.url, &QUICK).wait_for("restore.started");
}

#[test]
fn a_stuck_rank_that_fills_the_queue_is_restored_while_the_other_serves() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = watch(&sandbox, &mock);
    let page = "vllm:generation_tokens_total{engine=\"0\"} 1{n}00\nvllm:generation_tokens_total{engine=\"1\"} 7\n\
                vllm:num_requests_running{engine=\"1\"} 5\n";
    mock.set(
        CHAT,
        unavailable("The engine is currently busy and cannot accept new requests."),
    );
    mock.set("/metrics", rising(page));
    watcher.wait_for("restore.started");
}

#[test]
fn sglang_that_has_never_delivered_is_not_busy() {
    let (sandbox, mock) = (Sandbox::new(), sglang());
    mock.set("/metrics", rising("sglang:realtime_tokens_total {n}0\n"))
        .set(CHAT, Answer::Hang);
    sandbox.watch(&mock.url, &QUICK).wait_for("restore.started");
}

#[test]
fn a_pause_of_sglang_outlasts_a_failed_health_check_and_ends_with_a_failed_checkpoint() {
    let (sandbox, mock) = (Sandbox::new(), sglang());
    mock.set("/checkpoint/status", checkpoint(""));
    let watcher = watch(&sandbox, &mock);
    mock.set("/ready", status(503)).set(CHAT, Answer::Hang);
    watcher.wait_for("model.asleep");
    mock.set("/ping", status(503)).await_more(10, "/ready");
    assert_eq!(watcher.events("model.awake"), [] as [Value; 0]);
    let failed = json!({ "state": "failed", "message": "Failed to restore the checkpoint" });
    mock.set("/checkpoint/status", Answer::Body(500, failed.to_string()));
    watcher.wait_for("restore.started");
}

#[test]
fn one_answer_of_tritons_between_two_probes_that_timed_out_is_not_ours() {
    let (sandbox, mock) = (Sandbox::new(), triton(json!({ "name": "m" })));
    let server = mock.clone();
    let page = computed(move |_| {
        ok(format!(
            "nv_inference_exec_count{{model=\"m\"}} {}\n",
            server.asked(CHAT).len() / 3
        ))
    });
    mock.set("/metrics", page).set(CHAT, Answer::Hang);
    let watcher = sandbox.watch(&mock.url, &QUICK);
    watcher.nth(4, "restore.vetoed");
    assert_eq!(watcher.events("restore.started"), [] as [Value; 0]);
}

#[test]
fn a_full_queue_that_moves_is_left_alone() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    mock.set("/metrics", rising("vllm:generation_tokens_total {n}\n"))
        .set(CHAT, completion("5"));
    let watcher = sandbox.watch(
        &mock.url,
        &["--expect", "5", "--request", "chat", "--restore", "true"],
    );
    watcher.wait_for("probe.healthy");
    mock.set(
        CHAT,
        unavailable("The engine is currently busy and cannot accept new requests."),
    );
    mock.await_more(5, CHAT);
    assert_eq!(watcher.events("probe.failed"), [] as [Value; 0]);
}

#[test]
fn sglang_whose_scheduler_runs_on_without_its_detokenizer_is_restored() {
    let (sandbox, mock) = (Sandbox::new(), sglang());
    let watcher = watch(&sandbox, &mock);
    let page = "sglang:realtime_tokens_total 9{n}\nsglang:generation_tokens_total 9\nsglang:num_running_reqs 2\n";
    mock.set("/metrics", rising(page)).set(CHAT, Answer::Hang);
    watcher.wait_for("restore.started");
    assert_eq!(watcher.events("probe.busy"), [] as [Value; 0]);
}

#[test]
fn long_work_that_shows_only_in_a_gauge_or_before_the_detokenizer_gets_more_time() {
    let prefill = "vllm:generation_tokens_total 100\nvllm:kv_cache_usage_perc 0.{n}1\n";
    let queue = "sglang:realtime_tokens_total 9{n}0\nsglang:generation_tokens_total 9\nsglang:num_queue_reqs 1\n";
    for (mock, page) in [(Mock::vllm(), prefill), (sglang(), queue)] {
        let sandbox = Sandbox::new();
        let watcher = watch(&sandbox, &mock);
        mock.set("/metrics", rising(page)).set(CHAT, Answer::Hang);
        assert_eq!(watcher.nth(12, "probe.failed")["threshold"], 60);
        assert_eq!(watcher.events("restore.started"), [] as [Value; 0]);
    }
}

#[test]
fn sglang_that_streams_a_long_request_is_busy() {
    let mock = sglang();
    let page = "sglang:generation_tokens_total 9\nsglang:inter_token_latency_seconds_count {n}\n";
    mock.set("/metrics", rising(page)).set(CHAT, Answer::Hang);
    let ran = Sandbox::new().run(&[&["probe", &mock.url, "--json"], &QUICK[..4]].concat());
    assert_eq!(ran.json()["verdict"], "busy");
}

#[test]
fn sglang_that_is_no_longer_ready_is_a_zombie_and_not_loading() {
    let (sandbox, mock) = (Sandbox::new(), sglang());
    let watcher = watch(&sandbox, &mock);
    mock.set(CHAT, Answer::Hang)
        .set("/ping", status(503))
        .set("/ready", status(503));
    watcher.wait_for("restore.started");
    assert!(
        !watcher
            .output()
            .split("restore.started")
            .next()
            .unwrap()
            .contains("probe.loading")
    );
}

#[test]
fn sglang_that_is_paused_or_has_released_its_memory_is_left_alone() {
    let released = checkpoint("Memory is already released: ['cuda_graph', 'kv_cache', 'weights']");
    for (route, answer) in [("/ready", status(503)), ("/checkpoint/status", released)] {
        let (sandbox, mock) = (Sandbox::new(), sglang());
        mock.set("/checkpoint/status", checkpoint(""));
        let watcher = sandbox.watch(
            &mock.url,
            &[&QUICK[..], &["--wake-every", "100ms"]].concat(),
        );
        watcher.wait_for("probe.healthy");
        mock.set(route, answer).set(CHAT, Answer::Hang);
        watcher.wait_for("model.asleep");
        let probes = mock.asked(CHAT).len();
        mock.await_more(30, "/ready");
        assert_eq!(
            (
                mock.asked(CHAT).len(),
                watcher.events("restore.started").len()
            ),
            (probes, 0)
        );
    }
}

#[test]
fn tritons_counter_proves_life_only_for_a_model_that_is_not_decoupled() {
    let decoupled = json!({ "name": "m", "model_transaction_policy": { "decoupled": true } });
    for config in [decoupled, Value::Null] {
        let (sandbox, mock) = (Sandbox::new(), triton(config));
        let watcher = watch(&sandbox, &mock);
        mock.set(CHAT, Answer::Hang);
        watcher.wait_for("restore.started");
    }
    let mock = triton(json!({ "name": "m" }));
    mock.set(CHAT, Answer::Hang);
    let ran = Sandbox::new().run(&[&["probe", &mock.url, "--json"], &QUICK[..4]].concat());
    assert_eq!(ran.json()["verdict"], "busy");
}

#[test]
fn two_dead_replicas_behind_one_url_are_named_and_restored() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = watch(&sandbox, &mock);
    let turn = AtomicU64::new(0);
    let page = computed(move |_| {
        let tokens = 100 + 900 * (turn.fetch_add(1, Ordering::Relaxed) % 2);
        ok(format!(
            "vllm:generation_tokens_total{{engine=\"0\"}} {tokens}\n"
        ))
    });
    mock.set(CHAT, Answer::Hang).set("/metrics", page);
    watcher.wait_for("restore.started");
    assert!(watcher.output().contains("several_servers"));
}

#[test]
fn a_probe_that_is_left_waiting_passes_when_its_turn_comes() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    mock.set("/metrics", status(404));
    let slow = computed(|_| {
        std::thread::sleep(Duration::from_secs(1));
        completion("Hi")
    });
    mock.set(CHAT, slow);
    let watcher = sandbox.watch(&mock.url, &QUICK);
    watcher.nth(3, "probe.healthy");
    assert_eq!(watcher.events("restore.started"), [] as [Value; 0]);
}

#[test]
fn ollama_is_woken_after_its_timer_and_not_after_a_stop_or_for_another_model() {
    let model = |name: &str, expires: &str| json!([{ "name": name, "expires_at": expires }]);
    let (past, future) = ("2001-01-01T00:00:00Z", "2319-01-01T00:00:00Z");
    for (expires, afterwards, is_woken) in [
        (past, json!([]), true),
        (future, json!([]), false),
        (past, model("other", future), false),
    ] {
        let (sandbox, mock) = (Sandbox::new(), Mock::listen(None));
        mock.set("/v1/models", listing("m", "library"))
            .set("/api/version", ok(json!({ "version": "0.24.0" })));
        mock.set(
            "/api/generate",
            ok(json!({ "response": "Hi", "eval_count": 4 })),
        );
        mock.set("/api/ps", ok(json!({ "models": model("m", expires) })));
        let watcher = sandbox.watch(
            &mock.url,
            &[
                "--model",
                "m",
                "--wake-every",
                "200ms",
                "--probe-every",
                "1h",
            ],
        );
        watcher.wait_for("probe.healthy");
        mock.set("/api/ps", ok(json!({ "models": afterwards })));
        watcher.wait_for("model.asleep");
        mock.await_more(20, "/api/ps");
        assert_eq!(
            mock.asked("/api/generate").len() > 1,
            is_woken,
            "{expires} {afterwards}"
        );
    }
}

#[test]
fn an_ollama_model_that_leaves_after_an_error_has_crashed_and_is_not_asleep() {
    let (sandbox, mock) = (Sandbox::new(), Mock::listen(None));
    mock.set("/v1/models", listing("m", "library"))
        .set("/api/version", ok(json!({ "version": "0.24.0" })));
    mock.set(
        "/api/generate",
        ok(json!({ "response": "Hi", "eval_count": 4 })),
    );
    mock.set(
        "/api/ps",
        ok(json!({ "models": [{ "name": "m", "expires_at": "2319-01-01T00:00:00Z" }] })),
    );
    let watcher = watch(&sandbox, &mock);
    let server = mock.clone();
    let crash = computed(move |_| {
        server.set("/api/ps", ok(json!({ "models": [] })));
        Answer::Body(
            500,
            json!({ "error": "llama runner process has terminated" }).to_string(),
        )
    });
    mock.set("/api/generate", crash);
    watcher.wait_for("restore.started");
}

#[test]
fn probe_validate_and_watch_say_what_they_cannot_see_and_what_would_help() {
    let (sandbox, mock) = (Sandbox::new(), sglang());
    mock.set("/metrics", status(404));
    let words = [
        "cannot see its progress",
        "--enable-metrics",
        "sees its process",
        "--expect 5",
    ];
    sandbox.run(&["probe", &mock.url]).says(0, &words);
    let watcher = sandbox.watch(&mock.url, &[]);
    assert_eq!(
        watcher.wait_for("watch.sight")["unseen"],
        json!(["sglang_counters_off", "no_answer_check"])
    );

    sandbox.write(
        "c.toml",
        "[[watch]]\nname = 'far'\nurl = 'http://gpu.invalid:8000'\nengine = 'triton'\n",
    );
    let words = [
        "far: cannot see its progress",
        "8002/metrics",
        "far: cannot see its process",
        "--starting-command",
    ];
    sandbox.run(&["validate", "c.toml"]).says(0, &words);
}
