//! Starts and stops the real servers, on loopback.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::sandbox::{Running, Sandbox, comes_true, signal};

const ENGINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/live/engine.sh");

pub fn installed(file: &str) -> PathBuf {
    PathBuf::from(std::env::var("WATTCHDOG_LIVE").expect("run this through tests/live/run"))
        .join(file)
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

pub fn curl(url: &str, body: Option<Value>) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["-fsS", "--noproxy", "*", "--max-time", "300", url])
        .stderr(Stdio::null());
    curl.args(
        body.iter()
            .flat_map(|body| ["--json".to_owned(), body.to_string()]),
    );
    curl
}

/// `Null` if the request failed.
pub fn ask(url: &str, body: Option<Value>) -> Value {
    serde_json::from_slice(&curl(url, body).output().unwrap().stdout).unwrap_or_default()
}

/// llama.cpp with a 135M model.
pub struct Llama {
    pub url: String,
    port: u16,
}

impl Llama {
    pub fn start(args: &[&str]) -> Self {
        let separator: &[&str] = if args.contains(&"--") { &[] } else { &["--"] };
        Self::without_metrics(&[args, separator, &["--metrics"]].concat())
    }

    /// As llama.cpp is by default.
    pub fn without_metrics(args: &[&str]) -> Self {
        let port = free_port();
        let llama = Self {
            url: format!("http://127.0.0.1:{port}"),
            port,
        };
        llama.engine("start", args);
        llama
    }

    pub fn engine(&self, verb: &str, args: &[&str]) -> String {
        let output = Command::new(ENGINE)
            .args([verb, &self.port.to_string()])
            .args(args)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{verb}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn pid(&self) -> String {
        let file =
            std::fs::read_to_string(installed(&format!("run/{}/server.pid", self.port))).unwrap();
        file.split(' ').next().unwrap().to_owned()
    }

    pub fn log(&self) -> PathBuf {
        installed(&format!("run/{}/log", self.port))
    }

    /// The URL of a port of this process that passes everything on.
    pub fn relay(&self) -> String {
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.port);
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else {
                    continue;
                };
                for (mut from, mut to) in [
                    (client.try_clone().unwrap(), server.try_clone().unwrap()),
                    (server, client),
                ] {
                    std::thread::spawn(move || {
                        let _ = std::io::copy(&mut from, &mut to);
                        let _ = to.shutdown(Shutdown::Both);
                    });
                }
            }
        });
        url
    }

    pub fn completions(&self) -> usize {
        self.engine("completions", &[]).trim().parse().unwrap()
    }

    /// Watches with a real restore command, at a pace that a model on one core can keep.
    pub fn watch(&self, sandbox: &Sandbox, more: &[&str]) -> Running {
        let restore = format!(
            "WATTCHDOG_LIVE='{}' '{ENGINE}' restart {}",
            installed("").display(),
            self.port
        );
        let mut flags = more.to_vec();
        for (flag, value) in [
            ("--tick", "1s"),
            ("--probe-every", "10s"),
            ("--probe-timeout", "8s"),
            ("--check-timeout", "1s"),
            ("--grace", "1m"),
            ("--restore", &restore),
        ] {
            if !more.contains(&flag) {
                flags.extend([flag, value]);
            }
        }
        sandbox.watch(&self.url, &flags)
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = Command::new(ENGINE)
            .args(["stop", &self.port.to_string()])
            .output();
    }
}

/// Any other process, which ends with the test.
pub struct Process(pub Child);

impl Process {
    /// Waits until `ready` answers.
    pub fn serve(command: &mut Command, ready: &str) -> Self {
        let process = Self(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        );
        assert!(
            comes_true(|| !ask(ready, None).is_null()),
            "{ready} never answered"
        );
        process
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        signal("TERM", &self.0.id().to_string());
        let _ = self.0.wait();
    }
}
