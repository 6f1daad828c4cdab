//! A server that loads behind a closed port, as a real process.

use serde_json::Value;

use crate::sandbox::{Running, Sandbox, free_port, signal};

/// Loads until the file `loaded` exists, and then serves. Its port is in a file, as in a config.
const SERVER: &str = r#"
import http.server, os, time
open("pid", "w").write(str(os.getpid()))
while not os.path.exists("loaded"):
    if not os.path.exists("port"):
        raise SystemExit
    time.sleep(0.02)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"data": [{"id": "m"}], "choices": [{"text": "Hi"}]}')
    do_POST = do_GET
server = http.server.HTTPServer(("127.0.0.1", int(open("port").read())), Handler)
server.timeout = 0.1
while os.path.exists("port"):
    server.handle_request()
"#;

/// It ends when its sandbox is removed.
struct Server {
    sandbox: Sandbox,
    url: String,
}

impl Server {
    fn up() -> Self {
        let (sandbox, port) = (Sandbox::new(), free_port());
        sandbox.write("server.py", SERVER);
        sandbox.write("port", port.to_string());
        sandbox.write("loaded", "");
        let server = Self {
            sandbox,
            url: format!("http://127.0.0.1:{port}"),
        };
        server.start();
        server
    }

    /// Returns once the process is there.
    fn start(&self) {
        self.sandbox.write("pid", "");
        let script = format!(
            "python3 {} >/dev/null 2>&1 &",
            self.sandbox.path("server.py").display()
        );
        let mut shell = std::process::Command::new("sh");
        assert!(
            shell
                .args(["-c", &script])
                .current_dir(self.sandbox.path(""))
                .status()
                .unwrap()
                .success()
        );
        assert!(crate::sandbox::comes_true(|| !self
            .sandbox
            .read("pid")
            .is_empty()));
    }

    fn crash(&self) {
        std::fs::remove_file(self.sandbox.path("loaded")).unwrap();
        signal("KILL", &self.sandbox.read("pid"));
    }

    fn watch(&self, flags: &[&str]) -> Running {
        let watcher = self.sandbox.watch(&self.url, flags);
        watcher.nth(3, "probe.healthy");
        watcher
    }

    /// The load outlasts more probes than convict, and then ends.
    fn finish_load(&self, watcher: &Running) -> Value {
        let loading = watcher.nth(watcher.events("probe.loading").len() + 5, "probe.loading");
        self.sandbox.write("loaded", "");
        watcher.nth(watcher.events("probe.healthy").len() + 1, "probe.healthy");
        loading["detail"].clone()
    }
}

#[test]
fn a_server_that_somebody_restarted_is_known_by_its_arguments_and_left_to_load() {
    let server = Server::up();
    let watcher = server.watch(&["--restore", "true", "--failures", "5", "--tick", "200ms"]);
    watcher.signal("STOP");
    server.crash();
    server.start();
    watcher.signal("CONT");
    assert_eq!(
        server.finish_load(&watcher),
        "its process is starting (the connection was refused)"
    );
    assert_eq!(watcher.events("restore.started"), [] as [Value; 0]);
}

#[test]
fn a_crash_is_restored_at_once_and_the_load_that_we_began_is_not_cut_short() {
    let server = Server::up();
    let watcher = server.watch(&[
        "--restore",
        "python3 server.py other arguments >/dev/null 2>&1 &",
    ]);
    server.crash();
    watcher.wait_for("restore.finished");
    assert_eq!(watcher.events("probe.failed").len(), 3);
    assert_eq!(
        server.finish_load(&watcher),
        "its process is starting (the connection was refused)"
    );
    assert_eq!(watcher.events("restore.started").len(), 1);
}

#[test]
fn a_restore_that_starts_nothing_is_tried_again_without_waiting_for_a_load() {
    let server = Server::up();
    let watcher = server.watch(&["--restore", "true"]);
    server.crash();
    watcher.nth(3, "restore.started");
    assert_eq!(watcher.events("probe.loading"), [] as [Value; 0]);
}

#[test]
fn a_command_can_say_that_it_is_starting_until_it_says_otherwise() {
    let server = Server::up();
    server.sandbox.write("starting", "");
    let watcher = server.watch(&[
        "--restore",
        "true",
        "--starting-command",
        "test -e starting",
    ]);
    server.crash();
    watcher.nth(5, "probe.loading");
    assert_eq!(watcher.events("restore.started"), [] as [Value; 0]);
    std::fs::remove_file(server.sandbox.path("starting")).unwrap();
    watcher.wait_for("restore.started");
}

#[test]
fn a_starting_command_that_cannot_run_is_reported() {
    let server = Server::up();
    let watcher = server.watch(&["--starting-command", "no-such-command"]);
    server.crash();
    watcher.said("the starting command exited with status 127");
    watcher.wait_for("probe.failed");
}
