//! A release of the chart, in a namespace named as its pool.

use std::process::Command;

use serde_json::{Value, json};

use crate::pool::*;
use crate::sandbox::{Running, comes_true, free_port};
use crate::setting;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub struct Release<'a> {
    pool: &'a Pool,
    pub port: u16,
}

/// The Node `real`, which runs pods. It is now this pool's, and has no taint.
pub fn real_node(pool: &Pool) -> &'static str {
    let start = Command::new(format!("{ROOT}/tests/live/kubelet.sh"))
        .args(["start", env!("CARGO_BIN_EXE_wattchdog")])
        .status();
    assert!(start.unwrap().success());
    let marked = json!({"metadata": {"labels": {"pool": pool.label, &pool.label: ""}}, "spec": {"taints": null}});
    api("PATCH", "/api/v1/nodes/real", "merge-patch+json", &marked);
    let condition =
        json!({"status": {"conditions": [{"type": "GPUsHealthy", "$patch": "delete"}]}});
    api(
        "PATCH",
        "/api/v1/nodes/real/status",
        "strategic-merge-patch+json",
        &condition,
    );
    "real"
}

impl<'a> Release<'a> {
    pub fn install(pool: &'a Pool, values: &Value) -> Self {
        let release = Self {
            pool,
            port: free_port(),
        };
        release.upgrade(values);
        release
    }

    /// Unless `values` has replicas, the service is not started.
    #[track_caller]
    pub fn upgrade(&self, values: &Value) {
        let (label, sandbox) = (&self.pool.label, &self.pool.sandbox);
        let usual = json!({
            "replicas": 0, "store": {"persistent": false}, "image": {"tag": "test"}, "service": {"port": self.port},
            "gate": {"selector": format!("pool={label}"), "retry": "500ms", "gather": "100ms",
                "agents": {"listen": format!("127.0.0.1:{}", self.port)}},
            "agent": {"nodeLabels": [label], "url": self.url()},
        });
        let files = [("usual.json", &usual), ("own.json", values)].map(|(name, values)| {
            sandbox.write(name, values.to_string());
            format!("--values={}", sandbox.path(name).display())
        });
        let chart = format!("{ROOT}/deploy/chart");
        let (is_done, output) = as_admin(
            "helm",
            &[
                "upgrade",
                "--install",
                "wattchdog",
                &chart,
                "-n",
                label,
                "--create-namespace",
                &files[0],
                &files[1],
            ],
        );
        assert!(is_done, "{output}");
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        kubectl(&Vec::from_iter(
            ["-n", &self.pool.label].into_iter().chain(line.split(' ')),
        ))
    }

    /// Runs the service here, with the release's config, certificate and service account.
    pub fn serve(&self) -> Running {
        let sandbox = &self.pool.sandbox;
        let files = get(&format!(
            "/api/v1/namespaces/{}/configmaps/wattchdog",
            self.pool.label
        ));
        for (name, text) in files["data"].as_object().unwrap() {
            sandbox.write(
                name,
                text.as_str().unwrap().replace("/etc/wattchdog-tls/", ""),
            );
        }
        for name in ["ca.crt", "tls.crt", "tls.key"] {
            let template = format!("go-template={{{{index .data {name:?} | base64decode}}}}");
            sandbox.write(
                name,
                kubectl(&[
                    "-n",
                    &self.pool.label,
                    "get",
                    "secret",
                    "wattchdog-tls",
                    "-o",
                    &template,
                ]),
            );
        }
        let usual = std::fs::read_to_string(format!("{}/gate.conf", setting("CLUSTER"))).unwrap();
        let token = self.kubectl("create token wattchdog");
        sandbox.write(
            "service.conf",
            format!(
                "{}token: {}}}}}]",
                usual.split("token: ").next().unwrap(),
                token.trim()
            ),
        );
        let mut command = sandbox.command(&["run", "--config", "config.toml"]);
        command.env("KUBECONFIG", "service.conf");
        sandbox.spawn(command)
    }

    /// The pod that the DaemonSet has put on this node.
    pub fn agent_pod(&self, node: &str) -> String {
        let name = || {
            self.kubectl(&format!(
                "get pods --field-selector spec.nodeName={node} -o jsonpath={{.items[*].metadata.name}}"
            ))
        };
        assert!(
            comes_true(|| !name().is_empty()),
            "{}",
            self.kubectl("describe pods")
        );
        name()
    }
}

impl Drop for Release<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for line in [
                "get events",
                "logs --all-containers --prefix -l app.kubernetes.io/name=wattchdog",
            ] {
                let args =
                    Vec::from_iter(["-n", &self.pool.label].into_iter().chain(line.split(' ')));
                eprintln!("{}", as_admin("kubectl", &args).1);
            }
        }
        as_admin("helm", &["uninstall", "wattchdog", "-n", &self.pool.label]);
    }
}
