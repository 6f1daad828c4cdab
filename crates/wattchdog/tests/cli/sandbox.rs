//! Runs the binary in a folder and an environment of its own.

#![allow(
    dead_code,
    reason = "the live suite and the command-line tests each use a part"
)]

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// Only ever reached by a test that fails.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Sandbox {
    folder: tempfile::TempDir,
    env: Vec<(String, String)>,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// Whatever the line breaks.
    #[track_caller]
    pub fn says(&self, code: i32, parts: &[&str]) {
        let said = Vec::from_iter(
            self.out
                .split_whitespace()
                .chain(self.err.split_whitespace()),
        )
        .join(" ");
        let missing = parts.iter().find(|part| !said.contains(**part));
        assert!(
            self.code == code && missing.is_none(),
            "{}, {missing:?}:\n{}{}",
            self.code,
            self.out,
            self.err
        );
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|_| panic!("not one JSON value: {}\n{}", self.out, self.err))
    }
}

/// Within a share of what is expected.
#[track_caller]
pub fn assert_near(found: &Value, expected: f64, share: f64) {
    let is_near = |found: f64| (found - expected).abs() <= share * expected.abs();
    assert!(
        found.as_f64().is_some_and(is_near),
        "{found} is not {expected}"
    );
}

impl Sandbox {
    /// With a store of its own in `WATTCHDOG_STATE`.
    pub fn new() -> Self {
        let sandbox = Self::without_state();
        let state = sandbox.path("state").display().to_string();
        sandbox.env("WATTCHDOG_STATE", &state)
    }

    pub fn without_state() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            env: Vec::new(),
        }
    }

    pub fn env(mut self, key: &str, value: &str) -> Self {
        self.env.push((key.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn script(&self, name: &str, body: &str) {
        self.write(name, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(
            self.path(name),
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wattchdog"));
        command
            .args(args)
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.path("home"))
            .env("TMPDIR", self.folder.path());
        command
            .env("USER", "tester")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs(self.env.iter().cloned());
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        let output = self.command(args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code().unwrap(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    /// The words of `line` are the arguments.
    pub fn line(&self, line: &str) -> Ran {
        self.run(&Vec::from_iter(line.split_whitespace()))
    }

    /// Starts a long-running command with `--json`.
    pub fn start(&self, args: &[&str]) -> Running {
        self.spawn(self.command(args))
    }

    pub fn spawn(&self, mut command: Command) -> Running {
        let log = || {
            tempfile::NamedTempFile::new_in(self.folder.path())
                .unwrap()
                .keep()
                .unwrap()
        };
        let ((out, events), (err, errors)): ((File, _), (File, _)) = (log(), log());
        Running {
            child: command
                .arg("--json")
                .stdout(out)
                .stderr(err)
                .spawn()
                .unwrap(),
            events,
            errors,
        }
    }

    /// Watches `url` as `a`, at a pace for tests.
    pub fn watch(&self, url: &str, more: &[&str]) -> Running {
        let mut args = vec!["watch", url, "--name", "a"];
        for (flag, value) in [
            ("--tick", "50ms"),
            ("--probe-every", "400ms"),
            ("--probe-timeout", "5s"),
            ("--grace", "0s"),
        ] {
            if !more.contains(&flag) {
                args.extend([flag, value]);
            }
        }
        self.start(&[&args, more].concat())
    }
}

pub struct Running {
    child: Child,
    events: PathBuf,
    errors: PathBuf,
}

impl Running {
    pub fn output(&self) -> String {
        fs::read_to_string(&self.events).unwrap() + &fs::read_to_string(&self.errors).unwrap()
    }

    pub fn events(&self, kind: &str) -> Vec<Value> {
        let text = fs::read_to_string(&self.events).unwrap();
        let whole_lines = text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        let events = whole_lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        events
            .inspect(|event| {
                assert!(
                    event["time"].is_string() && event["subject"].is_string(),
                    "{event}"
                )
            })
            .filter(|event| event["kind"] == kind)
            .collect()
    }

    /// Waits for the `n`th event of a kind, counted from 1.
    #[track_caller]
    pub fn nth(&self, n: usize, kind: &str) -> Value {
        assert!(
            comes_true(|| self.events(kind).len() >= n),
            "no {kind} number {n} in:\n{}",
            self.output()
        );
        self.events(kind).remove(n - 1)
    }

    #[track_caller]
    pub fn wait_for(&self, kind: &str) -> Value {
        self.nth(1, kind)
    }

    /// Where it listens for agents.
    #[track_caller]
    pub fn agents_url(&self) -> String {
        self.said("Agents: ")
    }

    /// Waits for the line that has `start`, and gives the rest of it.
    #[track_caller]
    pub fn said(&self, start: &str) -> String {
        let rest = || {
            Some(
                self.output()
                    .split_once(start)?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        };
        assert!(comes_true(|| rest().is_some()), "{}", self.output());
        rest().unwrap()
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    pub fn signal(&self, name: &str) {
        signal(name, &self.pid());
    }

    /// Returns the exit status after a TERM.
    pub fn stop(&mut self) -> Option<i32> {
        self.signal("TERM");
        self.child.wait().unwrap().code()
    }
}

/// `kill -9`.
impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn signal(name: &str, pid: &str) {
    Command::new("sh")
        .args(["-c", r#"kill -s "$0" "$1""#, name, pid.trim()])
        .status()
        .unwrap();
}

pub fn comes_true(condition: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    true
}

/// For a server that must come back at the same address.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}
