//! A real llama.cpp server.

use std::process::Stdio;

use serde_json::json;

use crate::sandbox::{Sandbox, comes_true, signal};
use crate::servers::{Llama, Process, ask, curl};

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
    assert_eq!((watcher.events("probe.failed").len(), watcher.events("restore.started").len()), (3, 1));
    assert_eq!(watcher.stop(), Some(0));
    assert_ne!(llama.pid(), zombie);
    assert_eq!(sandbox.run(&["probe", &llama.url]).code, 0, "the new server outlives its watcher");
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_crash_is_restored_with_the_store_on_postgres() {
    let store = format!("{}/postgres", std::env::var("WATTCHDOG_TEST_POSTGRES").unwrap());
    let (sandbox, llama) = (Sandbox::without_state().env("WATTCHDOG_STATE", &store), Llama::start(&[]));
    let watcher = llama.watch(&sandbox, &[]);
    watcher.wait_for("probe.healthy");
    signal("KILL", &llama.pid());
    assert_eq!(watcher.nth(3, "probe.failed")["cause"], "connection");
    watcher.wait_for("restore.recovered");
    assert!(comes_true(|| sandbox.run(&["status"]).code == 0));
    assert!(sandbox.run(&["explain", "a"]).out.contains("the connection was refused"));
    assert_eq!(sandbox.run(&["restore", "a", "--json"]).json()["result"], "recovered");
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_wrong_key_is_loud_and_restores_nothing() {
    let (sandbox, llama) = (Sandbox::new(), Llama::start(&["--", "--api-key", "the-right-key"]));
    sandbox.write("key", "the-right-key");
    let watcher = llama.watch(&sandbox, &["--api-key-file", "key"]);
    watcher.wait_for("probe.healthy");
    let pid = llama.pid();
    sandbox.write("key", "a-wrong-key");
    assert_eq!(watcher.nth(4, "probe.blind")["cause"], "key_rejected");
    assert_eq!((watcher.events("restore.started").len(), llama.pid()), (0, pid));
    assert!(sandbox.run(&["status"]).out.contains("blind"));
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_busy_server_is_left_alone() {
    let (sandbox, llama) = (Sandbox::new(), Llama::start(&[]));
    let long = json!({ "prompt": "Once", "max_tokens": 3500, "ignore_eos": true });
    let user = |_| {
        Process(
            curl(&format!("{}/v1/completions", llama.url), Some(long.clone()))
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    };
    let users = [1, 2, 3, 4].map(user);
    assert!(comes_true(|| llama.completions() == users.len()));

    // An expected text keeps the probes coming, and each waits in vain for a slot.
    let watcher = llama
        .watch(&sandbox, &["--grace", "0s", "--probe-timeout", "3s", "--probe-every", "3s", "--expect", "5"]);
    watcher.nth(5, "probe.busy");
    assert_eq!(watcher.events("restore.started").len(), 0, "{}", watcher.output());
    drop(users);
    watcher.wait_for("probe.healthy");
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn an_idle_servers_ticks_run_no_model_and_our_probes_are_not_taken_for_traffic() {
    let (sandbox, llama) = (Sandbox::new(), Llama::start(&[]));
    let mut watcher =
        llama.watch(&sandbox, &["--tick", "200ms", "--probe-every", "6s", "--check-timeout", "5s"]);
    watcher.nth(3, "probe.healthy");
    watcher.stop();
    assert_eq!((llama.completions(), watcher.events("probe.deferred").len()), (3, 0), "{}", watcher.output());
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn garbage_passes_a_plain_probe_and_fails_an_expected_text() {
    let sandbox = Sandbox::new();
    for (weights, code) in [("healthy", 0), ("nan", 1)] {
        let llama = Llama::start(&[weights]);
        assert_eq!(sandbox.run(&["probe", &llama.url]).code, 0);
        assert_eq!(sandbox.run(&["probe", &llama.url, "--expect", "5"]).code, code);
    }
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn an_embedding_model_is_probed_as_one() {
    let llama = Llama::start(&["--", "--embeddings", "--pooling", "mean"]);
    assert_eq!(Sandbox::new().run(&["probe", &llama.url, "--request", "embedding"]).code, 0);
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_server_that_sleeps_falls_asleep_under_watch_and_stays_so() {
    let (sandbox, llama) = (Sandbox::new(), Llama::start(&["--", "--sleep-idle-seconds", "3"]));
    let watcher = llama.watch(&sandbox, &["--sleeps", "--tick", "200ms", "--check-command", "echo >>ticks"]);
    watcher.wait_for("model.asleep");
    let (completions, ticks) = (llama.completions(), sandbox.read("ticks").len());
    assert!(comes_true(|| sandbox.read("ticks").len() > ticks + 60));
    assert_eq!((llama.completions(), watcher.events("model.awake").len()), (completions, 0));
    assert_eq!(ask(&format!("{}/props", llama.url), None)["is_sleeping"], true);
}
