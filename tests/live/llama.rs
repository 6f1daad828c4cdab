//! A real llama.cpp server.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::sandbox::{Sandbox, comes_true, signal};
use crate::servers::{Llama, Process, ask, curl};

/// It has two slots.
fn queue_up(llama: &Llama, users: usize, tokens: u32) -> Vec<Process> {
    let long = json!({ "prompt": "Once", "max_tokens": tokens, "ignore_eos": true });
    let mut request = curl(&format!("{}/v1/completions", llama.url), Some(long));
    let before = llama.completions();
    let queue =
        Vec::from_iter((0..users).map(|_| Process(request.stdout(Stdio::null()).spawn().unwrap())));
    assert!(comes_true(|| llama.completions() == before + users));
    queue
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_real_zombie_is_restored_and_the_recovery_confirmed() {
    let (sandbox, llama) = (Sandbox::new(), Llama::start(&[]));
    let mut watcher = llama.watch(&sandbox, &[]);
    watcher.wait_for("probe.healthy");
    let zombie = llama.pid();
    llama.engine("freeze", &[]);
    assert_eq!(ask(&format!("{}/health", llama.url), None)["status"], "ok");

    watcher.wait_for("restore.recovered");
    assert_eq!(
        (
            watcher.events("probe.failed").len(),
            watcher.events("restore.started").len()
        ),
        (3, 1)
    );
    assert_eq!(watcher.stop(), Some(0));
    assert_ne!(llama.pid(), zombie);
    assert_eq!(
        sandbox.run(&["probe", &llama.url]).code,
        0,
        "the new server outlives its watcher"
    );
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_crash_is_restored_with_the_store_on_postgres() {
    let store = format!(
        "{}/postgres",
        std::env::var("WATTCHDOG_TEST_POSTGRES").unwrap()
    );
    let (sandbox, llama) = (
        Sandbox::without_state().env("WATTCHDOG_STATE", &store),
        Llama::start(&[]),
    );
    let watcher = llama.watch(&sandbox, &[]);
    watcher.wait_for("probe.healthy");
    signal("KILL", &llama.pid());
    assert_eq!(watcher.nth(3, "probe.failed")["cause"], "connection");
    watcher.wait_for("restore.recovered");
    assert!(comes_true(|| sandbox.run(&["status"]).code == 0));
    assert!(
        sandbox
            .run(&["explain", "a"])
            .out
            .contains("the connection was refused")
    );
    assert_eq!(
        sandbox.run(&["restore", "a", "--json"]).json()["result"],
        "recovered"
    );
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_wrong_key_is_loud_and_restores_nothing() {
    let (sandbox, llama) = (
        Sandbox::new(),
        Llama::start(&["--", "--api-key", "the-right-key"]),
    );
    sandbox.write("key", "the-right-key");
    let watcher = llama.watch(&sandbox, &["--api-key-file", "key"]);
    watcher.wait_for("probe.healthy");
    let pid = llama.pid();
    sandbox.write("key", "a-wrong-key");
    assert_eq!(watcher.nth(4, "probe.blind")["cause"], "key_rejected");
    assert_eq!(
        (watcher.events("restore.started").len(), llama.pid()),
        (0, pid)
    );
    assert!(sandbox.run(&["status"]).out.contains("blind"));
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_busy_server_is_left_alone() {
    let (sandbox, llama) = (Sandbox::new(), Llama::start(&[]));
    let users = queue_up(&llama, 4, 3500);

    // An expected text keeps the probes coming, and each waits in vain for a slot.
    let watcher = llama.watch(
        &sandbox,
        &[
            "--grace",
            "0s",
            "--probe-timeout",
            "3s",
            "--probe-every",
            "3s",
            "--expect",
            "5",
        ],
    );
    watcher.nth(5, "probe.busy");
    assert_eq!(
        watcher.events("restore.started").len(),
        0,
        "{}",
        watcher.output()
    );
    drop(users);
    watcher.wait_for("probe.healthy");
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn an_idle_servers_ticks_run_no_model_and_our_probes_are_not_taken_for_traffic() {
    let (sandbox, llama) = (Sandbox::new(), Llama::start(&[]));
    let mut watcher = llama.watch(
        &sandbox,
        &[
            "--tick",
            "200ms",
            "--probe-every",
            "6s",
            "--check-timeout",
            "5s",
        ],
    );
    watcher.nth(3, "probe.healthy");
    watcher.stop();
    assert_eq!(
        (llama.completions(), watcher.events("probe.deferred").len()),
        (3, 0),
        "{}",
        watcher.output()
    );
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn garbage_passes_a_plain_probe_and_fails_an_expected_text() {
    let sandbox = Sandbox::new();
    for (weights, code) in [("healthy", 0), ("nan", 1)] {
        let llama = Llama::start(&[weights]);
        assert_eq!(sandbox.run(&["probe", &llama.url]).code, 0);
        assert_eq!(
            sandbox.run(&["probe", &llama.url, "--expect", "5"]).code,
            code
        );
    }
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn an_embedding_model_is_probed_as_one() {
    let llama = Llama::start(&["--", "--embeddings", "--pooling", "mean"]);
    assert_eq!(
        Sandbox::new()
            .run(&["probe", &llama.url, "--request", "embedding"])
            .code,
        0
    );
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_server_that_sleeps_falls_asleep_under_watch_and_stays_so() {
    let (sandbox, llama) = (
        Sandbox::new(),
        Llama::start(&["--", "--sleep-idle-seconds", "3"]),
    );
    let watcher = llama.watch(
        &sandbox,
        &["--tick", "200ms", "--check-command", "echo >>ticks"],
    );
    watcher.wait_for("model.asleep");
    let (completions, ticks) = (llama.completions(), sandbox.read("ticks").len());
    assert!(comes_true(|| sandbox.read("ticks").len() > ticks + 60));
    assert_eq!(
        (llama.completions(), watcher.events("model.awake").len()),
        (completions, 0)
    );
    assert_eq!(
        ask(&format!("{}/props", llama.url), None)["is_sleeping"],
        true
    );
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn without_metrics_its_slots_show_a_queue_that_moves_and_one_that_does_not() {
    let (sandbox, llama) = (Sandbox::new(), Llama::without_metrics(&[]));
    let users = queue_up(&llama, 4, 3500);
    let flags = [
        "--grace",
        "0s",
        "--probe-timeout",
        "3s",
        "--probe-every",
        "3s",
        "--timeouts",
        "4",
        "--expect",
        "5",
    ];
    let watcher = llama.watch(&sandbox, &flags);
    watcher.wait_for("probe.busy");
    // After six intervals without a probe that passed, nothing shows that any request succeeds.
    watcher.nth(3, "probe.blind");
    assert_eq!(
        watcher.wait_for("probe.blind")["cause"],
        "fails_under_traffic"
    );
    assert_eq!(
        watcher.wait_for("watch.sight")["seen"],
        json!(["slots", "process"])
    );
    assert_eq!(
        watcher.events("restore.started").len(),
        0,
        "{}",
        watcher.output()
    );
    llama.engine("freeze", &[]);
    watcher.wait_for("restore.recovered");
    drop(users);
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn with_no_counters_at_all_a_probe_keeps_its_place_in_a_queue_that_never_empties() {
    let (sandbox, llama) = (
        Sandbox::new(),
        Llama::without_metrics(&["--", "--no-slots"]),
    );
    let request = json!({ "prompt": "Once", "max_tokens": 25, "ignore_eos": true });
    let is_over = AtomicBool::new(false);
    let (passed, output) = std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    ask(
                        &format!("{}/v1/completions", llama.url),
                        Some(request.clone()),
                    );
                }
            });
        }
        comes_true(|| llama.completions() >= 8);
        let mut flags = vec!["--grace", "0s", "--timeouts", "1000"];
        for flag in ["--tick", "--probe-every", "--probe-timeout"] {
            flags.extend([flag, "200ms"]);
        }
        let watcher = llama.watch(&sandbox, &flags);
        let passed = comes_true(|| !watcher.events("probe.healthy").is_empty());
        is_over.store(true, Ordering::Relaxed);
        (passed, watcher.output())
    });
    assert!(
        passed && output.contains("probe.failed") && !output.contains("restore.started"),
        "{output}"
    );
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_server_whose_timer_is_longer_than_our_interval_falls_asleep_too() {
    let (sandbox, llama) = (
        Sandbox::new(),
        Llama::start(&["--", "--sleep-idle-seconds", "6"]),
    );
    let flags = ["--tick", "200ms", "--probe-every", "2s"];
    llama.watch(&sandbox, &flags).wait_for("model.asleep");

    // Behind a relay its arguments cannot be read, as on another host.
    let relay = llama.relay();
    assert!(
        !ask(
            &format!("{relay}/v1/completions"),
            Some(json!({ "prompt": "Hi", "max_tokens": 1 }))
        )
        .is_null()
    );
    let watcher = sandbox.watch(&relay, &[&flags[..], &["--sleeps"]].concat());
    watcher.wait_for("model.asleep");
    assert!(
        watcher.events("probe.healthy").len() >= 3,
        "{}",
        watcher.output()
    );
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_sleeper_is_woken_now_and_then_and_restored_if_it_has_hung() {
    let (sandbox, llama) = (
        Sandbox::new(),
        Llama::start(&["--", "--sleep-idle-seconds", "2"]),
    );
    let watcher = llama.watch(
        &sandbox,
        &["--wake-every", "8s", "--grace", "10s", "--timeouts", "3"],
    );
    assert_eq!(watcher.nth(2, "probe.healthy")["trigger"], "wake");
    watcher.nth(2, "model.asleep");
    llama.engine("freeze", &[]);
    assert_eq!(
        ask(&format!("{}/props", llama.url), None)["is_sleeping"],
        true
    );
    watcher.wait_for("restore.recovered");
}
