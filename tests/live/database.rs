//! The service on a real PostgreSQL that drops its connections, or takes no writes.

use std::process::Command;

use serde_json::{Value, json};

use crate::mock::{CHAT, Mock, completion, ok, status};
use crate::sandbox::{Running, Sandbox, comes_true};
use crate::servers::ask;

struct Bench {
    sandbox: Sandbox,
    database: String,
    server: Mock,
    receiver: Mock,
    service: Running,
}

fn cluster() -> String {
    std::env::var("WATTCHDOG_TEST_POSTGRES").expect("run this through tests/live/run")
}

fn execute(sql: &str) {
    let output = Command::new("psql")
        .args([&format!("{}/postgres", cluster()), "-c", sql])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

impl Bench {
    fn start() -> Self {
        let database = format!("service_{:x}", fastrand::u64(..));
        execute(&format!("CREATE DATABASE {database}"));
        let sandbox =
            Sandbox::without_state().env("WATTCHDOG_STATE", &format!("{}/{database}", cluster()));
        let (server, receiver) = (Mock::vllm(), Mock::listen(None));
        let notify = format!(
            "[[notify]]\nkind = 'webhook'\nurl = '{}/hook'",
            receiver.set("/hook", ok("")).url
        );
        let watch = format!(
            "[[watch]]\nname = 'a'\nurl = '{}'\ntick = '200ms'\nprobe_every = '1s'",
            server.url
        );
        sandbox.write(
            "a.toml",
            format!("listen = '127.0.0.1:0'\n{notify}\n{watch}"),
        );
        let service = sandbox.start(&["run", "--config", "a.toml"]);
        let bench = Self {
            sandbox,
            database,
            server,
            receiver,
            service,
        };
        bench.await_servers("healthy");
        bench
    }

    fn cut_connections(&self) {
        execute(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{}'",
            self.database
        ));
    }

    /// For every connection from now on, as after a failover.
    fn alter(&self, setting: &str) {
        execute(&format!("ALTER DATABASE {} {setting}", self.database));
        self.cut_connections();
    }

    #[track_caller]
    fn await_servers(&self, state: &str) {
        let overview = || {
            ask(
                &format!("{}/api/v1/overview", self.service.said("Pages: ")),
                None,
            )
        };
        assert!(
            comes_true(|| overview()["servers"] == json!({state: 1})),
            "{}",
            overview()
        );
    }

    fn told(&self) -> Vec<String> {
        let line = |body: Value| {
            format!(
                "{} {}",
                body["name"].as_str().unwrap(),
                body["status"].as_str().unwrap()
            )
        };
        self.receiver
            .asked("/hook")
            .into_iter()
            .map(|asked| line(asked.body))
            .collect()
    }

    #[track_caller]
    fn await_told(&self, count: usize) {
        assert!(
            comes_true(|| self.told().len() >= count),
            "{:?}\n{}",
            self.told(),
            self.service.output()
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL: run tests/live/run"]
fn reconnects_to_postgres_are_no_change() {
    let bench = Bench::start();
    // For longer than a new service holds its fire.
    for _ in 0..10 {
        bench.cut_connections();
        bench.server.await_more(13, "/health");
    }
    bench.await_servers("healthy");
    assert_eq!(
        (bench.told(), bench.service.events("alert.firing")),
        (vec![], vec![])
    );
}

#[test]
#[ignore = "needs PostgreSQL: run tests/live/run"]
fn a_read_only_postgres_shows_nothing_as_well_and_a_death_meanwhile_is_told_once() {
    let bench = Bench::start();
    bench.alter("SET default_transaction_read_only = on");
    bench.server.set(CHAT, status(500));
    bench.await_servers("unwatched");
    assert_eq!(bench.sandbox.line("status").code, 3);
    bench.await_told(2);

    // The sessions that began meanwhile stay read-only.
    execute(&format!(
        "ALTER DATABASE {} RESET default_transaction_read_only",
        bench.database
    ));
    bench.await_told(3);
    bench.await_servers("failing");
    bench.server.set(CHAT, completion("Hi"));
    bench.await_told(4);
    assert_eq!(
        bench.told(),
        [
            "StoreDown firing",
            "Zombie firing",
            "StoreDown resolved",
            "Zombie resolved"
        ]
    );
}
