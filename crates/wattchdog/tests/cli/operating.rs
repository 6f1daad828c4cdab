//! `disarm`, `arm`, `restore`, `status`, `forget` and `demo`.

use serde_json::{Value, json};

use crate::emergency_stop::leave_a_subject;
use crate::mock::*;
use crate::sandbox::{Sandbox, comes_true};

fn subject(sandbox: &Sandbox) -> Value {
    sandbox.run(&["status", "--json"]).json()["subjects"][0].clone()
}

#[test]
fn a_disarm_stops_completions_is_shown_and_is_lifted_by_arm() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = sandbox.watch(&mock.url, &["--probe-every", "50ms"]);
    watcher.wait_for("probe.healthy");
    let disarmed = sandbox.run(&["disarm", "a", "--reason", "new driver", "--json"]);
    assert_eq!(
        (
            disarmed.code,
            disarmed.err.as_str(),
            &disarmed.json()["remaining_s"]
        ),
        (0, "", &json!(3600.0))
    );
    watcher.wait_for("watch.disarmed");
    let probes = mock.asked(CHAT).len();
    mock.await_more(5, "/health");
    assert_eq!(mock.asked(CHAT).len(), probes);

    let shown = subject(&sandbox);
    assert_eq!(
        (&shown["state"], &shown["stand_down"]["reason"]),
        (&json!("disarmed"), &json!("new driver"))
    );
    assert!(
        shown["stand_down"]["by"]
            .as_str()
            .unwrap()
            .starts_with("tester@")
            && shown["next_probe"].is_null()
    );
    assert_eq!(sandbox.run(&["arm", "a"]).code, 0);
    mock.await_more(1, CHAT);

    sandbox.run(&["disarm", "--for", "200ms"]);
    assert!(comes_true(
        || sandbox.run(&["status", "--json"]).json()["stand_downs"] == json!([])
    ));
    mock.await_more(2, CHAT);
}

#[test]
fn arming_one_subject_says_when_the_fleets_stand_down_still_holds() {
    let sandbox = Sandbox::new();
    leave_a_subject(&sandbox, &[]);
    sandbox.run(&["disarm"]);
    let ran = sandbox.run(&["arm", "a"]);
    assert!(
        ran.code == 1 && ran.out.contains("still disarmed"),
        "{}",
        ran.out
    );
}

#[test]
fn a_stand_down_must_end_and_within_the_limit() {
    let sandbox = Sandbox::new();
    for length in ["0", "0s", "forever", "for ever", "-1h", "25h", "60"] {
        let ran = sandbox.run(&["disarm", "--for", length]);
        assert!(
            ran.code == 2 && ran.err.contains("always ends"),
            "{length}: {}",
            ran.err
        );
    }
    assert!(!sandbox.path("state").exists());
    leave_a_subject(&sandbox, &[]);
    assert_eq!(sandbox.run(&["disarm", "--for", "24h"]).code, 0);
    sandbox.write("c.toml", "max_disarm = \"72h\"");
    assert_eq!(
        sandbox
            .run(&["disarm", "--for", "48h", "--config", "c.toml"])
            .code,
        0
    );
}

#[test]
fn a_disarm_never_misses_silently() {
    let bare = Sandbox::without_state();
    let ran = bare.run(&["disarm"]);
    assert!(
        ran.code == 2 && ran.err.contains(".local/state/wattchdog") && !bare.path("home").exists(),
        "{}",
        ran.err
    );

    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = sandbox.watch(&mock.url, &[]);
    watcher.wait_for("probe.healthy");
    let typo = sandbox.run(&["disarm", "aa"]);
    assert!(
        typo.err.contains("nothing is watching aa") && typo.err.contains("its subjects are: a"),
        "{}",
        typo.err
    );
    assert!(typo.out.contains(sandbox.path("state").to_str().unwrap()));
    drop(watcher);
    assert!(
        sandbox
            .run(&["disarm", "a"])
            .err
            .contains("no watcher is running")
    );
}

#[test]
fn the_store_comes_from_the_flag_the_environment_the_config_and_then_xdg() {
    let store = |sandbox: &Sandbox, args: &[&str]| {
        sandbox.write("etc/c.toml", "state = \"from-config\"");
        let ran = sandbox.run(&[&["status", "--json", "--config", "etc/c.toml"], args].concat());
        ran.json()["store"]
            .as_str()
            .unwrap()
            .strip_prefix(sandbox.path("").to_str().unwrap())
            .unwrap()
            .to_owned()
    };
    assert_eq!(
        store(&Sandbox::new(), &["--state", "from-flag"]),
        "from-flag"
    );
    assert_eq!(store(&Sandbox::new(), &[]), "state");
    assert_eq!(store(&Sandbox::without_state(), &[]), "etc/from-config");

    let (sandbox, mock) = (Sandbox::without_state(), Mock::vllm());
    sandbox.watch(&mock.url, &[]).wait_for("probe.healthy");
    assert!(
        sandbox
            .path("home/.local/state/wattchdog/wattchdog.db")
            .exists()
    );
}

#[test]
fn status_is_not_green_once_the_watcher_has_died() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = sandbox.start(&["watch", &format!("{}/v1", mock.url)]);
    assert!(comes_true(|| sandbox
        .run(&["status"])
        .out
        .contains("1 healthy")));
    let (shown, name) = (subject(&sandbox), mock.url.trim_start_matches("http://"));
    assert_eq!(
        (
            &shown["name"],
            &shown["last_proof"]["by"],
            shown["next_probe"].is_string()
        ),
        (&json!(name), &json!("completion"), true)
    );
    assert_eq!(
        (
            sandbox.run(&["status"]).code,
            sandbox.run(&["forget", name]).code
        ),
        (0, 1)
    );

    drop(watcher);
    assert_eq!(
        (&subject(&sandbox)["state"], sandbox.run(&["status"]).code),
        (&json!("unwatched"), 3)
    );
    assert_eq!(
        (
            sandbox.run(&["forget", name]).code,
            sandbox.run(&["status"]).code
        ),
        (0, 3)
    );
    assert_eq!(
        (
            sandbox.run(&["explain", name]).code,
            sandbox.run(&["explain", "other"]).code
        ),
        (0, 2)
    );
}

#[test]
fn a_failing_subject_makes_status_exit_1() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = sandbox.watch(&mock.url, &[]);
    watcher.wait_for("probe.healthy");
    mock.set(CHAT, ok(json!({ "error": "CUDA error" })));
    assert_eq!(
        watcher.wait_for("restore.refused")["refusal"],
        "observe_only"
    );
    assert_eq!(sandbox.run(&["status"]).code, 1);
    assert!(
        sandbox
            .run(&["restore", "a"])
            .err
            .contains("no restore command")
    );
}

#[test]
fn a_rehearsal_runs_in_the_watcher_and_obeys_stand_downs() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = sandbox.watch(
        &mock.url,
        &[
            "--tick",
            "1h",
            "--probe-every",
            "1h",
            "--restore",
            "echo >>restores; [ ! -e fail ]",
        ],
    );
    watcher.wait_for("probe.healthy");
    let rehearse = || {
        let ran = sandbox.run(&["restore", "a", "--json"]);
        (
            ran.code,
            ran.json()["result"].as_str().unwrap().to_owned(),
            sandbox.read("restores").len(),
        )
    };
    assert_eq!(rehearse(), (0, "recovered".into(), 1));
    sandbox.run(&["disarm"]);
    assert_eq!(rehearse(), (1, "refused".into(), 1));
    sandbox.run(&["arm"]);
    sandbox.write("fail", "");
    assert_eq!(rehearse(), (1, "command_failed".into(), 2));
}

#[test]
fn with_no_watcher_a_rehearsal_takes_its_command_from_the_config() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    sandbox.write(
        "c.toml",
        format!(
            "[[watch]]\nname = 'a'\nurl = '{}'\ngrace = '0s'\nrestore = 'echo >>restores'",
            mock.url
        ),
    );
    let rehearse = |name| sandbox.run(&["restore", name, "--config", "c.toml"]).code;
    assert_eq!((rehearse("a"), rehearse("b")), (0, 2));
    mock.set(CHAT, status(500));
    assert_eq!((rehearse("a"), sandbox.read("restores").len()), (1, 2));
    assert!(sandbox.run(&["restore", "a"]).err.contains("--config"));
}

#[test]
fn a_damaged_store_is_refused_by_every_command() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    sandbox.write("state/wattchdog.db", "");
    for args in [&["status"][..], &["disarm"], &["watch", &mock.url]] {
        let ran = sandbox.run(args);
        assert!(ran.code == 2 && ran.err.contains("damaged"), "{}", ran.err);
    }
    assert_eq!(
        (sandbox.read("state/wattchdog.db"), mock.asked(CHAT).len()),
        (String::new(), 0)
    );
}

#[test]
fn the_demo_says_that_it_is_simulated_and_touches_nothing() {
    let sandbox = Sandbox::without_state();
    assert!(sandbox.run(&["demo"]).out.starts_with("This is simulated"));
    let demo = sandbox.run(&["demo", "--json"]).json();
    assert!(
        demo["idle_zombie"]["restored_after_s"].as_f64().unwrap() < 840.0
            && demo["busy"]["restored_after_s"].is_null()
    );
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}
