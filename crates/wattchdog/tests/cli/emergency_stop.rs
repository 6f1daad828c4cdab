//! `disarm` works when other things do not, and says so when it has not.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use sqlx::{AnyConnection, Connection};

use crate::check::uuid;
use crate::mock::*;
use crate::pages::call;
use crate::sandbox::{Sandbox, comes_true, signal};

const NOT_DISARMED: &str = "NOT disarmed";

/// A connection to the sandbox's SQLite store, behind the product's back.
struct Database {
    connection: AnyConnection,
    runtime: tokio::runtime::Runtime,
}

impl Database {
    fn of(sandbox: &Sandbox) -> Self {
        sqlx::any::install_default_drivers();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let url = format!("sqlite:{}", sandbox.path("state/wattchdog.db").display());
        Self {
            connection: runtime.block_on(AnyConnection::connect(&url)).unwrap(),
            runtime,
        }
    }

    fn execute(&mut self, sql: &'static str) {
        self.runtime
            .block_on(sqlx::raw_sql(sql).execute(&mut self.connection))
            .unwrap();
    }

    fn count(&mut self, query: &'static str) -> i64 {
        self.runtime
            .block_on(sqlx::query_scalar(query).fetch_one(&mut self.connection))
            .unwrap()
    }
}

/// Makes a store that a watcher has used, so that orders to it reach something.
pub fn leave_a_subject(sandbox: &Sandbox, flags: &[&str]) {
    let mut watcher = sandbox.watch(&Mock::vllm().url, flags);
    watcher.wait_for("probe.healthy");
    watcher.stop();
}

fn stand_downs(sandbox: &Sandbox, flags: &str) -> usize {
    sandbox.line(&format!("status --json {flags}")).json()["stand_downs"]
        .as_array()
        .unwrap()
        .len()
}

#[test]
fn an_order_to_a_mistyped_store_never_looks_like_success() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    sandbox.watch(&mock.url, &[]).wait_for("probe.healthy");
    sandbox.write("c.toml", "state = 'stat'");
    let mistyped = |line: &str| {
        let mut command = sandbox.command(&Vec::from_iter(line.split(' ')));
        let output = command.env_remove("WATTCHDOG_STATE").output().unwrap();
        (
            output.status.code(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    // Only the first of these finds no store there.
    for (order, answer) in [
        ("arm", "NOT armed"),
        ("arm a", "NOT armed"),
        ("disarm a", NOT_DISARMED),
        ("disarm", NOT_DISARMED),
    ] {
        for place in ["--state stat", "--config c.toml"] {
            let (code, out) = mistyped(&format!("{order} {place}"));
            assert!(
                code == Some(1) && out.starts_with(answer),
                "{order} {place}: {out}"
            );
        }
    }
    sandbox
        .line("disarm --state other")
        .says(1, &["a new one was made", "no watcher, gate or Slurm node"]);
    sandbox
        .line("ledger condemn 1650000000101 --reason bad --state third")
        .says(0, &["a new one was made"]);
    sandbox
        .line("arm aa")
        .says(1, &["NOT armed", "its subjects are: a"]);
    assert_eq!(stand_downs(&sandbox, ""), 0);
}

#[test]
fn a_stand_down_from_before_the_first_start_holds_and_a_service_with_no_subject_takes_one() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    sandbox
        .line("disarm")
        .says(1, &[NOT_DISARMED, "a stand-down is kept"]);
    sandbox.watch(&mock.url, &[]).wait_for("watch.disarmed");
    assert!(mock.asked(CHAT).is_empty());

    sandbox.write("c.toml", "listen = '127.0.0.1:0'");
    let _service = sandbox.start(&["run", "--config", "c.toml", "--state", "new"]);
    assert!(comes_true(|| sandbox.line("disarm --state new").code == 0));
}

#[test]
fn a_mistake_elsewhere_in_the_config_stops_no_order() {
    let sandbox = Sandbox::without_state();
    leave_a_subject(&sandbox, &["--state", "etc/ours"]);
    let mistakes: [&[u8]; 7] = [
        b"lisen = '127.0.0.1:1'",
        b"keep_routine = 30",
        b"[[watch]]\nurl = 'http://127.0.0.1:1'\ntik = '1s'",
        b"[[watch]\nurl = 'http://127.0.0.1:1",
        b"[gate]\nbatch_size = 0",
        b"[gate]\ncommands.identity = 'a'\njobs.namespace = 'No Name'",
        b"# caf\xE9",
    ];
    for mistake in mistakes {
        sandbox.write(
            "etc/c.toml",
            [b"state = 'ours'\nmax_disarm = '10m'\n", mistake].concat(),
        );
        let order = |line: &str| sandbox.line(&format!("{line} --config etc/c.toml"));
        order("validate").says(2, &["c.toml, line"]);
        order("disarm").says(
            0,
            &[
                "Disarmed every subject for 10m",
                "warning: etc/c.toml, line",
            ],
        );
        assert_eq!(stand_downs(&sandbox, "--state etc/ours"), 1);
        order("status").says(3, &["etc/ours"]);
        order("gate hold gpu-1").says(2, &["no gate has run on the store"]);
        order("ledger list").says(0, &["etc/ours"]);
        order("arm").says(0, &["lifting 1 stand-down"]);
    }
    sandbox
        .line("disarm --config missing.toml --state etc/ours")
        .says(0, &["Disarmed", "missing.toml"]);
}

#[test]
fn a_config_that_leaves_the_store_in_doubt_sends_no_order_to_the_default_one() {
    let sandbox = Sandbox::without_state();
    leave_a_subject(&sandbox, &[]);
    for config in [
        "stat = 'ours'",
        "state = ours",
        "state = 'mysql://db'",
        "[[watch]]\nstate = 'ours'",
    ] {
        sandbox.write("c.toml", config);
        sandbox
            .line("disarm --config c.toml")
            .says(2, &[NOT_DISARMED, "c.toml, line", "--state"]);
    }
    sandbox
        .line("disarm --config missing.toml")
        .says(2, &[NOT_DISARMED]);
    assert_eq!(stand_downs(&sandbox, ""), 0);
    sandbox.write("c.toml", "[[watch]]\ntik = '1s'");
    sandbox
        .line("disarm --config c.toml")
        .says(0, &[".local/state/wattchdog"]);
}

#[test]
fn every_disarm_that_fails_says_not_disarmed() {
    let sandbox = Sandbox::new();
    sandbox.line("disarm --fro 1h").says(2, &[NOT_DISARMED]);
    sandbox.line("disarm --for 99h").says(2, &[NOT_DISARMED]);
    sandbox.line("ledger condemn 1650000000101 --reason bad");
    for gpu in ["1650000000101", &uuid(1)] {
        sandbox
            .run(&["disarm", gpu])
            .says(1, &[NOT_DISARMED, "this is a GPU"]);
    }
    assert_eq!(stand_downs(&sandbox, ""), 0);

    let mock = Mock::vllm();
    sandbox.watch(&mock.url, &[]).wait_for("probe.healthy");
    sandbox.line("disarm a").says(0, &["Disarmed a"]);
    sandbox
        .line("disarm aa")
        .says(1, &[NOT_DISARMED, "its subjects are: a"]);
    assert!(
        sandbox.line("disarm aa --json").json()["error"]
            .as_str()
            .unwrap()
            .starts_with(NOT_DISARMED)
    );

    sandbox.write("state/wattchdog.db", "");
    let damaged = sandbox.line("disarm --json");
    assert!(
        damaged.code == 2
            && damaged.json()["error"]
                .as_str()
                .unwrap()
                .starts_with(NOT_DISARMED)
    );
}

#[test]
fn the_pages_and_the_api_refuse_a_name_that_would_disarm_nothing() {
    const TOKEN: &str = "a-token-of-sixteen-letters";
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    sandbox.watch(&mock.url, &[]).wait_for("probe.healthy");
    sandbox.line("disarm a");
    sandbox.line("forget a").says(0, &[]);
    sandbox.line("ledger condemn 1650000000101 --reason bad");
    sandbox.write("token", TOKEN);
    sandbox.write("c.toml", "listen = '127.0.0.1:0'\ntoken_file = 'token'");
    let service = sandbox.start(&["run", "--config", "c.toml"]);
    let json = [
        "Content-Type: application/json",
        &format!("Authorization: Bearer {TOKEN}"),
    ];
    for (name, token, status) in [
        ("a", TOKEN, 404),
        ("1650000000101", TOKEN, 404),
        ("a", "wrong", 403),
    ] {
        let session = match token == TOKEN {
            true => crate::console::sign_in(&service, token),
            false => "Cookie: wattchdog_session=wrong".into(),
        };
        let page = crate::console::send(
            &service,
            &session,
            "disarm",
            &format!("name={name}&reason=x"),
        );
        assert!(
            page.0 == status && page.1.contains(NOT_DISARMED),
            "{page:?}"
        );
    }
    let order = r#"{"name": "a", "reason": "x"}"#;
    for (headers, status) in [(&json[..], 404), (&json[..1], 401)] {
        let reply = call(&service, "/api/v1/orders/disarm", headers, order);
        assert!(
            reply.0 == status && reply.1.contains(NOT_DISARMED),
            "{reply:?}"
        );
    }
    assert_eq!(call(&service, "/api/v1/orders/arm", &json, order).0, 200);
    assert_eq!(stand_downs(&sandbox, ""), 0);
}

#[test]
fn a_disarm_outwaits_a_writer_that_other_commands_give_up_on() {
    let sandbox = Sandbox::new();
    leave_a_subject(&sandbox, &[]);
    let mut database = Database::of(&sandbox);
    database.execute("BEGIN IMMEDIATE");
    let mut disarm = sandbox
        .command(&["disarm"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    sandbox
        .line("ledger condemn 1650000000101 --reason bad")
        .says(3, &["locked"]);
    std::thread::sleep(Duration::from_secs(1));
    database.execute("ROLLBACK");
    assert!(disarm.wait().unwrap().success());
    assert_eq!(stand_downs(&sandbox, ""), 1);
}

#[test]
fn a_restore_does_not_pass_a_disarm_that_is_waiting_for_the_store() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = sandbox.watch(&mock.url, &["--restore", "touch restored"]);
    watcher.wait_for("probe.healthy");
    // Another process is opening the store, so the order has not even begun to write.
    let opening = File::open(sandbox.path("state")).unwrap();
    opening.lock().unwrap();
    let mut disarm = sandbox
        .command(&["disarm", "a"])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let has_store_open = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", disarm.id())).unwrap();
        files.flatten().any(|file| {
            file.path()
                .read_link()
                .is_ok_and(|path| path == sandbox.path("state"))
        })
    };
    assert!(comes_true(has_store_open));

    mock.set(CHAT, status(500));
    assert!(comes_true(
        || sandbox.path("restored").exists() || !watcher.events("restore.refused").is_empty()
    ));
    opening.unlock().unwrap();
    assert!(disarm.wait().unwrap().success());
    watcher.wait_for("watch.disarmed");
    assert!(!sandbox.path("restored").exists());
}

#[test]
fn a_disarm_that_lands_after_the_permit_and_before_the_command_stops_it() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let watcher = sandbox.watch(&mock.url, &["--restore", "touch restored"]);
    watcher.wait_for("probe.healthy");
    Database::of(&sandbox).execute(
        "CREATE TRIGGER an_operator_is_quick AFTER INSERT ON actions BEGIN
             INSERT INTO stand_downs (since_at, since_boot, since_uptime, length, made_by)
             VALUES (new.started_at, new.started_boot, new.started_uptime, 3600000000, 'ops');
         END",
    );
    mock.set(CHAT, status(500));
    let finished = watcher.wait_for("restore.finished");
    assert!(
        finished["message"]
            .as_str()
            .unwrap()
            .contains("ops has disarmed it"),
        "{finished}"
    );
    assert!(!sandbox.path("restored").exists());
}

#[test]
fn a_disarm_gets_in_during_a_large_import_which_can_be_killed_and_run_again() {
    const ROWS: i64 = 40_000;
    const WRITTEN: &str = "SELECT count(*) FROM gpu_events";
    let sandbox = Sandbox::new();
    sandbox.write(
        "list",
        String::from_iter((0..ROWS).map(|row| format!("{}\n", 1_650_000_000_101 + 10 * row))),
    );
    leave_a_subject(&sandbox, &[]);
    let mut database = Database::of(&sandbox);
    let import = sandbox.start(&["ledger", "import", "list"]);
    let started = std::time::Instant::now();
    while database.count(WRITTEN) == 0 && started.elapsed() < Duration::from_secs(90) {
        std::thread::sleep(Duration::from_millis(10));
    }
    sandbox.line("disarm").says(0, &["Disarmed"]);
    signal("KILL", &import.pid());
    drop(import);
    let written = database.count(WRITTEN);
    assert!((1..ROWS).contains(&written), "{written}");
    sandbox
        .line("ledger import list")
        .says(0, &[&format!("added {}", ROWS - written)]);
    assert_eq!(database.count(WRITTEN), ROWS);
}
