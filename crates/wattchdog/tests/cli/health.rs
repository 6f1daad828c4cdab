//! The service's own health, with real processes, signals and files. Several of these wait out the 30 s
//! after which a watcher is silent.

use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::mock::{CHAT, Mock, completion, computed, ok, status};
use crate::pages::{api, call};
use crate::sandbox::{Running, Sandbox, comes_true};

const HOOK: &str = "/hook";

fn receiver() -> Mock {
    let receiver = Mock::listen(None);
    receiver.set(HOOK, ok(""));
    receiver
}

fn service_config(receiver: &Mock) -> String {
    format!(
        "listen = '127.0.0.1:0'\n[[notify]]\nkind = 'webhook'\nurl = '{}{HOOK}'\n",
        receiver.url
    )
}

fn watch(name: &str, server: &Mock) -> String {
    format!(
        "[[watch]]\nname = '{name}'\nurl = '{}'\ntick = '200ms'\nprobe_every = '1s'\ngrace = '0s'\n",
        server.url
    )
}

fn run(sandbox: &Sandbox, file: &str, config: &str) -> Running {
    sandbox.write(file, config);
    sandbox.start(&["run", "--config", file])
}

/// With a cluster whose every route is a 404.
fn sandbox_for_a_gate() -> Sandbox {
    let sandbox = Sandbox::new().env("KUBECONFIG", "kubeconfig");
    let clusters = format!(
        "clusters: [{{name: a, cluster: {{server: '{}'}}}}]",
        Mock::listen(None).url
    );
    let contexts = "current-context: a\ncontexts: [{name: a, context: {cluster: a}}]";
    sandbox.write("kubeconfig", format!("{contexts}\n{clusters}"));
    sandbox.write("token", "a-token-of-sixteen-letters");
    sandbox
}

const GATE: &str = "[gate.agents]\nlisten = '127.0.0.1:0'\ntoken_file = 'token'\n";

/// `firing` or `resolved`, for each notification of this alert.
fn told(receiver: &Mock, alert: &str) -> Vec<String> {
    let bodies = receiver.asked(HOOK).into_iter().map(|asked| asked.body);
    bodies
        .filter(|body| body["name"] == alert)
        .map(|body| body["status"].as_str().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn await_told(receiver: &Mock, alert: &str, expected: &[&str]) {
    assert!(
        comes_true(|| told(receiver, alert) == expected),
        "{alert}: {:?}",
        told(receiver, alert)
    );
}

#[track_caller]
fn await_metrics(service: &Running, lines: &[&str]) {
    let metrics = || call(service, "/metrics", &[], "").1;
    let has_all = |page: String| {
        lines
            .iter()
            .all(|line| page.contains(&format!("\nwattchdog_{line}\n")))
    };
    let is_there = || {
        // Thirty seconds of this must leave the service a core.
        std::thread::sleep(Duration::from_millis(200));
        has_all(metrics())
    };
    assert!(comes_true(is_there), "{}", metrics());
}

/// The statuses of `/healthz` and `/livez`.
fn health(service: &Running) -> [u16; 2] {
    ["/healthz", "/livez"].map(|path| call(service, path, &[], "").0)
}

fn limit_file_size(service: &Running, bytes: &str) {
    let limit = Command::new("prlimit")
        .args(["--pid", &service.pid(), &format!("--fsize={bytes}:")])
        .status();
    assert!(limit.unwrap().success());
}

#[test]
fn on_a_full_disk_nothing_looks_well_and_deaths_are_told_from_memory_and_resolved_once() {
    let (sandbox, receiver, servers) = (Sandbox::new(), receiver(), [Mock::vllm(), Mock::vllm()]);
    sandbox.write(
        "a.toml",
        service_config(&receiver) + &watch("a", &servers[0]) + &watch("b", &servers[1]),
    );
    // With that signal ignored, a write past the limit fails as on a full disk.
    let (plain, mut shell) = (sandbox.command(&[]), Command::new("sh"));
    shell.current_dir(sandbox.path("")).env_clear();
    shell.envs(
        plain
            .get_envs()
            .filter_map(|(key, value)| Some((key, value?))),
    );
    shell
        .args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#])
        .arg(plain.get_program())
        .args(["run", "--config", "a.toml"]);
    let service = sandbox.spawn(shell);
    await_metrics(&service, &["servers{state=\"healthy\"} 2"]);

    limit_file_size(&service, "0");
    for server in &servers {
        server.set(CHAT, status(500));
    }
    await_metrics(
        &service,
        &[
            "servers{state=\"unwatched\"} 2",
            "alert{alert=\"Zombie\",subject=\"b\"} 1",
            "store_up 0",
        ],
    );
    await_told(&receiver, "Zombie", &["firing"; 2]);
    await_told(&receiver, "StoreDown", &["firing"]);
    sandbox
        .line("status")
        .says(3, &["2 unwatched", "cannot write to the store"]);
    assert_eq!(health(&service), [503, 200]);
    servers[0].set(CHAT, completion("Hi"));
    await_told(&receiver, "Zombie", &["firing", "firing", "resolved"]);

    limit_file_size(&service, "unlimited");
    await_told(&receiver, "StoreDown", &["firing", "resolved"]);
    await_metrics(
        &service,
        &[
            "servers{state=\"healthy\"} 1",
            "servers{state=\"failing\"} 1",
            "store_up 1",
        ],
    );
    assert_eq!(health(&service), [200, 200]);
    servers[1].set(CHAT, completion("Hi"));
    await_told(
        &receiver,
        "Zombie",
        &["firing", "firing", "resolved", "resolved"],
    );
    assert_eq!(receiver.asked(HOOK).len(), 6);
}

#[test]
fn a_deleted_store_is_told_and_the_empty_one_in_its_place_is_not_green() {
    let (sandbox, receiver) = (Sandbox::new(), receiver());
    let service = run(
        &sandbox,
        "a.toml",
        &(service_config(&receiver) + &watch("a", &Mock::vllm())),
    );
    await_metrics(&service, &["servers{state=\"healthy\"} 1"]);
    std::fs::remove_dir_all(sandbox.path("state")).unwrap();
    sandbox
        .line("status")
        .says(3, &["Nothing is being watched"]);
    await_told(&receiver, "StoreDown", &["firing"]);
    let overview = api(&service, "overview");
    assert_eq!(overview["servers"], serde_json::json!({"unwatched": 1}));
    assert!(
        overview["alerts"][0]["summary"]
            .as_str()
            .unwrap()
            .contains("deleted or replaced"),
        "{overview}"
    );
}

#[test]
fn a_watcher_and_a_gate_under_sigstop_are_stalled_and_told_by_another_process() {
    let (sandbox, receiver) = (sandbox_for_a_gate(), receiver());
    let server = Mock::vllm();
    let paused = run(
        &sandbox,
        "a.toml",
        &(watch("a", &server).replace("'1s'", "'1h'") + GATE),
    );
    paused.wait_for("gate.started");
    let observer = run(&sandbox, "b.toml", &service_config(&receiver));
    await_metrics(
        &observer,
        &[
            "servers{state=\"healthy\"} 1",
            "gate_running{gate=\"gate\",mode=\"report\"} 1",
        ],
    );

    // A pause in the middle of a write would keep the observer from writing too.
    let can_write = || sandbox.line("arm").code == 0;
    paused.signal("STOP");
    while !can_write() {
        paused.signal("CONT");
        server.await_more(1, "/health");
        paused.signal("STOP");
    }
    await_metrics(
        &observer,
        &[
            "servers{state=\"unwatched\"} 1",
            "gate_running{gate=\"gate\",mode=\"report\"} 0",
        ],
    );
    let status = sandbox.line("status --json");
    let states = ["subjects", "gates"].map(|list| status.json()[list][0]["watcher_state"].clone());
    assert_eq!(
        (status.code, states),
        (3, ["stalled", "stalled"].map(Into::into))
    );
    await_told(&receiver, "WatcherDied", &["firing"; 2]);

    paused.signal("CONT");
    await_told(
        &receiver,
        "WatcherDied",
        &["firing", "firing", "resolved", "resolved"],
    );
    await_metrics(&observer, &["servers{state=\"healthy\"} 1"]);
}

#[test]
fn a_thread_that_is_stuck_fails_the_liveness_probe_on_both_listeners() {
    let sandbox = sandbox_for_a_gate();
    let service = run(
        &sandbox,
        "a.toml",
        &format!(
            "listen = '127.0.0.1:0'\n{}{GATE}",
            watch("a", &Mock::vllm())
        ),
    );
    let agents = || {
        use std::io::{Read, Write};
        let mut socket = std::net::TcpStream::connect(service.said("Agents: http://")).unwrap();
        socket.write_all(b"GET /livez HTTP/1.0\r\n\r\n").unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        reply[9..12].to_owned()
    };
    await_metrics(&service, &["servers{state=\"healthy\"} 1"]);
    assert_eq!((health(&service)[0], &*agents()), (200, "200"));

    // As a config on a dead NFS mount would, this blocks the thread that reads it.
    std::fs::remove_file(sandbox.path("a.toml")).unwrap();
    assert!(
        Command::new("mkfifo")
            .arg(sandbox.path("a.toml"))
            .status()
            .unwrap()
            .success()
    );
    service.signal("HUP");
    await_metrics(
        &service,
        &[
            "loop_stuck 1",
            "alert{alert=\"WatcherDied\",subject=\"\"} 1",
            "servers{state=\"healthy\"} 0",
        ],
    );
    assert_eq!((health(&service), &*agents()), ([503, 503], "503"));
}

#[test]
fn a_slow_receiver_gets_no_repeats_and_its_slowness_holds_up_no_other_alert() {
    let (sandbox, receiver, servers) = (Sandbox::new(), receiver(), [Mock::vllm(), Mock::vllm()]);
    let order = Arc::new(Mutex::new(Vec::new()));
    let seen = order.clone();
    receiver.set(
        HOOK,
        computed(move |_| {
            seen.lock().unwrap().push("asked");
            std::thread::sleep(Duration::from_secs(13));
            seen.lock().unwrap().push("answered");
            ok("")
        }),
    );
    let config = service_config(&receiver) + &watch("a", &servers[0]) + &watch("b", &servers[1]);
    let service = run(&sandbox, "a.toml", &config);
    await_metrics(&service, &["servers{state=\"healthy\"} 2"]);
    for server in &servers {
        server.set(CHAT, status(500));
    }
    assert!(comes_true(|| order.lock().unwrap().len() >= 4));
    assert!(comes_true(
        || api(&service, "overview")["undelivered"] == serde_json::json!({})
    ));
    assert_eq!(
        *order.lock().unwrap(),
        ["asked", "asked", "answered", "answered"]
    );
}

#[test]
fn a_reload_while_the_store_is_away_starts_the_new_gate_when_it_is_back() {
    let (sandbox, server) = (sandbox_for_a_gate(), Mock::vllm());
    let config = watch("a", &server) + "[gate]\n";
    let mut service = run(&sandbox, "a.toml", &format!("{config}{GATE}"));
    service.wait_for("gate.started");
    let (file, aside) = (sandbox.path("state/wattchdog.db"), sandbox.path("aside"));
    std::fs::rename(&file, &aside).unwrap();
    let config = config.replace("[gate]", "failures = 7\n[gate]");
    sandbox.write("a.toml", format!("{config}selector = 'pool=new'\n{GATE}"));
    service.signal("HUP");
    service.said("the gate waits for the store");
    service.said("the store cannot be used");
    server.await_more(40, "/health");
    std::fs::rename(&aside, &file).unwrap();
    service.nth(2, "watch.started");
    service.nth(2, "gate.started");
    assert_eq!(service.stop(), Some(0));
}

#[test]
fn a_configured_token_is_needed_to_read_whatever_host_says() {
    let sandbox = Sandbox::new();
    sandbox.write("token", "a-token-of-sixteen-letters");
    let service = run(
        &sandbox,
        "a.toml",
        "listen = '127.0.0.1:0'\ntoken_file = 'token'",
    );
    for host in ["Host: localhost", "Host: 127.0.0.1:9477", "Host: [::1]"] {
        for path in ["/", "/metrics", "/api/v1/servers"] {
            assert_eq!(call(&service, path, &[host], "").0, 401, "{host} {path}");
        }
    }
    assert_eq!(
        call(
            &service,
            "/",
            &["Authorization: Bearer a-token-of-sixteen-letters"],
            ""
        )
        .0,
        200
    );
    assert!(comes_true(|| health(&service) == [200, 200]));
}

#[test]
fn status_is_not_green_for_a_server_whose_excuse_has_run_out() {
    use wattchdog_control::sentinel::{Memory, Snapshot, State, Unproved};
    use wattchdog_runtime::Store;
    use wattchdog_runtime::store::{Changes, Claim, Claimed};

    let (sandbox, now) = (Sandbox::new(), wattchdog_adapters::host::now());
    let claim = Claim {
        name: "a".into(),
        workload: None,
        node: None,
        gate: None,
        url: "http://a".into(),
        recipe: String::new(),
        may_restore: false,
    };
    let snapshot = Snapshot {
        state: State::Asleep,
        detail: String::new(),
        cause: None,
        refusal: None,
        failing: false,
        failures: 0,
        next_probe: None,
        memory: Memory {
            unproved: Some(Unproved {
                since: now,
                is_overdue: true,
            }),
            ..Memory::default()
        },
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let store = wattchdog_store::SqlStore::open(&wattchdog_store::Location::Folder(
            sandbox.path("state"),
        ))
        .await;
        let watcher = store.unwrap().register("a test").await.unwrap();
        let Claimed::Ours(leased) = watcher.claim(now, &[&claim]).await.unwrap().remove(0) else {
            panic!("taken")
        };
        watcher
            .commit(
                &leased.lease,
                now,
                &Changes {
                    snapshot: Some(snapshot),
                    ..Changes::default()
                },
            )
            .await
            .unwrap();
        sandbox
            .line("status")
            .says(3, &["1 overdue", "has shown no life for", "asleep"]);
    });
}
