//! Real processes: the restore command, and watchers that are killed.

use serde_json::json;

use crate::mock::*;
use crate::sandbox::{Running, Sandbox, comes_true, signal};

fn is_running(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

/// A server that passes one probe and then fails them all.
fn watch_failing(sandbox: &Sandbox, mock: &Mock, more: &[&str]) -> Running {
    mock.set(CHAT, completion("Hi"));
    let watcher = sandbox.watch(&mock.url, more);
    watcher.wait_for("probe.healthy");
    mock.set(CHAT, status(500));
    watcher
}

#[test]
fn a_zombie_is_restored_confirmed_and_explained() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let command = "echo \"restarting $WATTCHDOG_SUBJECT\"; echo oops >&2; touch restored";
    let watcher = sandbox.watch(&mock.url, &["--restore", command, "--probe-timeout", "1s"]);
    watcher.wait_for("probe.healthy");
    let marker = sandbox.path("restored");
    mock.set(
        CHAT,
        computed(move |_| {
            if marker.exists() {
                completion("Hi")
            } else {
                Answer::Hang
            }
        }),
    );
    watcher.wait_for("restore.recovered");
    assert_eq!(
        (
            watcher.events("probe.failed").len(),
            watcher.events("restore.started").len()
        ),
        (3, 1)
    );
    let finished = watcher.wait_for("restore.finished");
    assert_eq!(
        (&finished["output"], &finished["output_file"]),
        (&json!("restarting a\noops\n"), &json!(null))
    );

    let told = sandbox.run(&["explain", "a"]).out;
    assert!(
        told.contains("restoring, because 3 real completions in a row failed")
            && told.contains("| oops"),
        "{told}"
    );
}

#[test]
fn a_server_that_the_command_leaves_running_outlives_us_and_can_still_print() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let command = "(while echo alive; do echo >>beats; sleep 0.05; done) & echo $! >pid";
    let mut watcher = watch_failing(
        &sandbox,
        &mock,
        &["--restore", command, "--restores-per-hour", "1"],
    );
    assert!(watcher.wait_for("restore.finished")["output_file"].is_string());
    assert_eq!(watcher.stop(), Some(0));
    let beats = sandbox.read("beats").len();
    let survived = comes_true(|| sandbox.read("beats").len() > beats + 3);
    signal("KILL", &sandbox.read("pid"));
    assert!(survived);
}

#[test]
fn a_command_that_hangs_is_stopped_and_the_server_that_it_started_is_not() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let command = "sleep 100 & echo $! >server; sh -c 'trap \"\" TERM; echo $$ >stuck; exec sleep 100'; touch went-on";
    let watcher = watch_failing(
        &sandbox,
        &mock,
        &[
            "--restore",
            command,
            "--restore-timeout",
            "1s",
            "--restores-per-hour",
            "1",
        ],
    );
    assert_eq!(watcher.wait_for("restore.finished")["result"], "timed_out");
    let spared = is_running(&sandbox.read("server"));
    signal("KILL", &sandbox.read("server"));
    assert!(
        spared
            && comes_true(|| !is_running(&sandbox.read("stuck")))
            && !sandbox.path("went-on").exists()
    );
}

#[test]
fn a_check_command_that_hangs_is_killed_with_its_children() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let command = "[ -e pid ] || { sleep 100 & echo $! >pid; wait; }";
    let watcher = sandbox.watch(
        &mock.url,
        &["--check-command", command, "--check-timeout", "1s"],
    );
    assert_eq!(
        watcher.wait_for("check.dirty")["detail"],
        "the check command timed out"
    );
    assert!(comes_true(|| !is_running(&sandbox.read("pid"))));
}

#[test]
fn the_budget_is_remembered_across_kill_9() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let flags = ["--restore", "echo >>restores", "--grace", "1h"];
    for restores in 1..=3 {
        let _watcher = watch_failing(&sandbox, &mock, &flags);
        assert!(comes_true(|| sandbox.read("restores").len() == restores));
    }
    assert_eq!(
        watch_failing(&sandbox, &mock, &flags).wait_for("restore.refused")["refusal"],
        "budget_spent"
    );
    assert_eq!(sandbox.read("restores").len(), 3);
    let _watcher = watch_failing(&sandbox, &mock, &flags);
    assert!(comes_true(|| sandbox
        .run(&["status"])
        .out
        .contains("a: not restoring: the budget")));
}

#[test]
fn a_command_whose_watcher_was_killed_is_waited_for_and_not_repeated() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let flags = [
        "--restore",
        "echo >>restores; for i in $(seq 2000); do [ -e go ] && break; sleep 0.05; done",
    ];
    let first = watch_failing(&sandbox, &mock, &flags);
    assert!(comes_true(|| sandbox.path("restores").exists()));
    drop(first);
    let second = sandbox.watch(&mock.url, &flags);
    second.wait_for("restore.orphaned");
    mock.set(CHAT, completion("Hi"));
    sandbox.write("go", "");
    assert_eq!(second.wait_for("restore.finished")["result"], "interrupted");
    second.wait_for("restore.recovered");
    assert_eq!(sandbox.read("restores").len(), 1);
}

#[test]
fn a_command_that_is_held_and_dropped_never_runs() {
    let sandbox = Sandbox::new();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let _inside = runtime.enter();
    let marker = sandbox.path("ran").display().to_string();
    let held =
        wattchdog_adapters::commands::HeldRestore::new("touch \"$MARKER\"", &[("MARKER", &marker)])
            .unwrap();
    let process = wattchdog_runtime::HeldCommand::process(&held);
    assert_eq!(wattchdog_adapters::host::is_running(&process), Some(true));
    drop(held);
    assert!(comes_true(|| wattchdog_adapters::host::is_running(
        &process
    ) == Some(false)));
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn of_two_watchers_on_one_store_only_one_acts() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let first = sandbox.watch(
        &mock.url,
        &["--restore", "printf 1 >>restores", "--grace", "1h"],
    );
    first.wait_for("probe.healthy");
    let second = sandbox.watch(&mock.url, &["--restore", "printf 2 >>restores"]);
    second.wait_for("watch.standby");
    mock.set(CHAT, status(500));
    first.nth(5, "probe.excused");
    assert_eq!(
        (
            sandbox.read("restores"),
            second.events("watch.started").len()
        ),
        ("1".into(), 0)
    );
    drop(first);
    second.wait_for("restore.finished");
    assert!(sandbox.read("restores").starts_with("12"));
}

#[test]
fn a_pass_with_other_settings_does_not_vouch_for_this_probe() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    watch_failing(&sandbox, &mock, &[]).wait_for("probe.failed");
    let watcher = sandbox.watch(
        &mock.url,
        &["--restore", "touch restored", "--prompt", "new"],
    );
    assert_eq!(watcher.nth(4, "probe.blind")["cause"], "never_passed");
    assert!(!sandbox.path("restored").exists() && watcher.output().contains("a: BLIND"));
    assert_eq!(sandbox.run(&["status"]).code, 3);
}

#[test]
fn an_empty_or_erring_200_that_has_never_passed_is_blind() {
    for answer in [ok(""), ok(json!({ "error": "boom" }))] {
        let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
        mock.set(CHAT, answer);
        assert_eq!(
            sandbox.watch(&mock.url, &[]).wait_for("probe.blind")["cause"],
            "never_passed"
        );
    }
}

#[test]
fn a_command_that_failed_shows_in_the_status() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let _watcher = watch_failing(&sandbox, &mock, &["--restore", "exit 7", "--grace", "1h"]);
    assert!(comes_true(|| sandbox
        .run(&["status"])
        .out
        .contains("the restore command failed")));
}

#[test]
fn one_server_under_two_names_is_warned_of() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let first = sandbox.watch(&mock.url, &["--restore", "true"]);
    first.wait_for("watch.started");
    let second = sandbox.start(&["watch", &mock.url, "--name", "b", "--restore", "true"]);
    second.wait_for("watch.started");
    assert!(second.output().contains("b and a are both"));
}

#[test]
fn a_servers_words_are_never_run_and_cannot_steer_the_terminal() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = watch_failing(
        &sandbox,
        &mock,
        &["--restore", "echo \"$WATTCHDOG_REASON\"", "--failures", "9"],
    );
    mock.set(CHAT, Answer::Body(500, "$(touch owned) \0 \x1b[2J".into()));
    assert!(
        watcher.wait_for("restore.finished")["output"]
            .as_str()
            .unwrap()
            .contains("$(touch owned)")
    );
    assert!(
        !sandbox.path("owned").exists() && !sandbox.run(&["explain", "a"]).out.contains('\x1b')
    );
}

#[test]
fn a_closed_standard_output_does_not_stop_the_watch() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = sandbox.command(&["watch", &mock.url, "--probe-every", "50ms"]);
    let mut child = command
        .stderr(writer.try_clone().unwrap())
        .stdout(writer)
        .spawn()
        .unwrap();
    let probed = comes_true(|| mock.asked(CHAT).len() >= 5);
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(probed);
}
