//! One test's nodes, which a label sets apart from the others', and a gate for them.

use std::process::Command;

use serde_json::{Value, json};
use wattchdog_health::Phase;
use wattchdog_sim::gate::{Flaw, Host};

use crate::sandbox::{Running, Sandbox, comes_true};
use crate::setting;

pub const GATE: &str = "health-check-NotStarted";
pub const HELD: &str = "wattchdog/held";
/// The real pdsh, with `cat` in place of ssh. It notes which nodes each phase was run on.
pub const PDSH: &str =
    "tee -a $WATTCHDOG_PHASE.log | pdsh -R exec -w - cat nodes/%h/$WATTCHDOG_PHASE";
pub const WITH_COMMAND: &str =
    "terminate_with = 'command'\ncommands.terminate = 'cat >>terminate.log'";

pub fn api(method: &str, path: &str, kind: &str, body: &Value) -> Value {
    let mut curl = Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "-X",
        method,
        &format!("{}{path}", setting("API")),
    ]);
    if !body.is_null() {
        curl.args([
            "-H",
            &format!("Content-Type: application/{kind}"),
            "-d",
            &body.to_string(),
        ]);
    }
    serde_json::from_slice(&curl.output().unwrap().stdout).unwrap_or_default()
}

#[track_caller]
pub fn create(path: &str, body: &Value) -> Value {
    let reply = api("POST", path, "json", body);
    assert!(reply["kind"] != "Status" && !reply.is_null(), "{reply}");
    reply
}

pub fn node(name: &str) -> Value {
    get(&format!("/api/v1/nodes/{name}"))
}

pub fn delete(path: &str) {
    api(
        "DELETE",
        &format!("/api/v1/{path}"),
        "json",
        &json!({"gracePeriodSeconds": 0}),
    );
}

/// Apart from those that Kubernetes itself adds.
pub fn taints(name: &str) -> Vec<String> {
    let keys = node(name)["spec"]["taints"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    keys.iter()
        .map(|taint| taint["key"].as_str().unwrap().to_owned())
        .filter(|key| !key.starts_with("node.kube"))
        .collect()
}

/// `Status Reason: message`.
pub fn condition(name: &str, kind: &str) -> String {
    let all = node(name)["status"]["conditions"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let found = all
        .iter()
        .find(|condition| condition["type"] == kind)
        .cloned()
        .unwrap_or_default();
    let [status, reason, message] =
        ["status", "reason", "message"].map(|key| found[key].as_str().unwrap_or_default());
    format!("{status} {reason}: {message}")
}

/// Runs kubectl or helm. Gives whether it succeeded, and all that it printed.
pub fn as_admin(program: &str, args: &[&str]) -> (bool, String) {
    let (mut command, folder) = (Command::new(program), setting("CLUSTER"));
    command
        .env("KUBECONFIG", format!("{folder}/admin.conf"))
        .env("HOME", format!("{folder}/cache"));
    let output = command.args(args).output().unwrap();
    let errors = if output.status.success() {
        &[][..]
    } else {
        &output.stderr
    };
    (
        output.status.success(),
        String::from_utf8([&output.stdout, errors].concat()).unwrap(),
    )
}

#[track_caller]
pub fn kubectl(args: &[&str]) -> String {
    let (is_done, output) = as_admin("kubectl", args);
    assert!(is_done, "{output}");
    output
}

pub fn get(path: &str) -> Value {
    api("GET", path, "", &Value::Null)
}

/// PostgreSQL's URL for a new, empty database.
pub fn database() -> String {
    let (server, name) = (
        setting("POSTGRES"),
        format!("fleet_{:x}", fastrand::u32(..)),
    );
    let create = format!("CREATE DATABASE {name}");
    assert!(
        Command::new("psql")
            .args(["-q", &format!("{server}/postgres"), "-c", &create])
            .status()
            .unwrap()
            .success()
    );
    format!("{server}/{name}")
}

pub fn host(flaw: Flaw) -> Host {
    Host::new(fastrand::u32(1000..90_000_000), flaw)
}

pub struct Pool {
    pub sandbox: Sandbox,
    pub label: String,
}

impl Pool {
    pub fn new() -> Self {
        let sandbox =
            Sandbox::new().env("KUBECONFIG", &format!("{}/gate.conf", setting("CLUSTER")));
        let sandbox = sandbox.env("AWS_ENDPOINT_URL", &setting("AWS"));
        let sandbox = sandbox
            .env("AWS_ACCESS_KEY_ID", "testing")
            .env("AWS_SECRET_ACCESS_KEY", "testing");
        Self {
            sandbox,
            label: format!("p{:x}", fastrand::u32(..)),
        }
    }

    pub fn env(self, key: &str, value: &str) -> Self {
        Self {
            sandbox: self.sandbox.env(key, value),
            ..self
        }
    }

    pub fn name(&self, short: &str) -> String {
        format!("{}-{short}", self.label)
    }

    /// What the node's tools will print.
    pub fn equip(&self, name: &str, host: Host, is_test_broken: bool) {
        for phase in Phase::ALL {
            self.sandbox.write(
                &format!("nodes/{name}/{phase}"),
                host.prints(phase, is_test_broken).unwrap_or_default(),
            );
        }
    }

    pub fn manifest(&self, name: &str, instance: &str) -> Value {
        json!({
            "metadata": {"name": name, "labels": {"pool": self.label, &self.label: "", "kubernetes.io/os": "linux",
                "karpenter.k8s.aws/instance-gpu-count": "8"}},
            "spec": {"providerID": format!("aws:///us-east-1a/{instance}"), "taints": [{"key": GATE, "effect": "NoSchedule"}]},
            "status": {"capacity": {"nvidia.com/gpu": "8", "cpu": "8", "memory": "8Gi", "pods": "9"}, "conditions": [{"type": "Ready", "status": "True", "reason": "Up"}]},
        })
    }

    /// Returns its whole name.
    pub fn join_as(&self, short: &str, host: Host, instance: &str) -> String {
        let name = self.name(short);
        self.equip(&name, host, false);
        create("/api/v1/nodes", &self.manifest(&name, instance));
        name
    }

    pub fn join(&self, short: &str, host: Host) -> String {
        self.join_as(short, host, &format!("i-0{:016x}", fastrand::u64(..)))
    }

    /// A node that was in service before there was a gate.
    pub fn join_untainted(&self, short: &str, host: Host) -> String {
        let name = self.join(short, host);
        kubectl(&["taint", "node", &name, &format!("{GATE}-")]);
        name
    }

    pub fn condemn(&self, host: Host) -> Host {
        self.sandbox
            .run(&["ledger", "condemn", &host.suspect(), "--reason", "known"])
            .says(0, &[]);
        host
    }

    /// `more` has keys of `[gate]`, which go before the usual ones.
    pub fn start(&self, more: &str) -> Running {
        self.start_with("", more)
    }

    /// `top` has keys of the service.
    pub fn start_with(&self, top: &str, more: &str) -> Running {
        let mut config = format!("{top}\n[gate]\nselector = 'pool={}'\n{more}\n", self.label);
        let phases = ["identity", "hardware", "diagnostics"]
            .map(|phase| (format!("commands.{phase}"), format!("'{PDSH}'")));
        let usual = [
            ("enforce", "true"),
            ("retry", "'500ms'"),
            ("gather", "'100ms'"),
        ]
        .map(|(key, value)| (key.into(), value.into()));
        for (key, value) in phases
            .into_iter()
            .chain(usual)
            .filter(|(key, _)| !more.contains(&format!("{key} =")))
        {
            config += &format!("{key} = {value}\n");
        }
        self.sandbox.write("config.toml", config);
        self.sandbox.start(&["run", "--config", "config.toml"])
    }

    /// How often a command has been given this node.
    pub fn runs(&self, command: &str, name: &str) -> usize {
        self.sandbox
            .read(&format!("{command}.log"))
            .lines()
            .filter(|line| line.split('\t').next() == Some(name))
            .count()
    }

    pub fn card(&self, host: Host) -> String {
        let list = self.sandbox.line("ledger list --json").json();
        let found = list["gpus"]
            .as_array()
            .unwrap()
            .iter()
            .find(|gpu| gpu["uuid"] == host.suspect());
        found
            .map_or("unknown", |gpu| gpu["status"].as_str().unwrap())
            .to_owned()
    }

    pub fn state(&self, name: &str) -> String {
        let nodes = self.sandbox.run(&["explain", name, "--json"]).json()["nodes"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        nodes
            .last()
            .map_or("", |node| node["state"].as_str().unwrap())
            .to_owned()
    }
}

#[track_caller]
pub fn until(gate: &Running, what: &str, condition: impl Fn() -> bool) {
    assert!(
        comes_true(condition),
        "it never came true that {what}:\n{}",
        gate.output()
    );
}

#[track_caller]
pub fn until_admitted(gate: &Running, name: &str) {
    until(gate, &format!("{name} is admitted"), || {
        condition(name, "GPUsHealthy").starts_with("True")
    });
    assert!(
        !taints(name)
            .iter()
            .any(|key| [GATE, HELD].contains(&&**key))
    );
}

#[track_caller]
pub fn until_shown(gate: &Running, name: &str, text: &str) {
    until(gate, &format!("{name} shows {text:?}"), || {
        condition(name, "GPUsHealthy").contains(text)
    });
}
