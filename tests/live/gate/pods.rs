//! Watching a workload's pods. They are on a node without a kubelet, so each test says where they run.

use serde_json::{Value, json};
use wattchdog_sim::gate::Flaw;

use crate::mock::*;
use crate::pool::*;
use crate::release::Release;
use crate::sandbox::{Running, comes_true};

struct Serving<'a> {
    pool: &'a Pool,
    node: String,
    port: String,
    first: Mock,
}

impl<'a> Serving<'a> {
    /// The service watches the pods of `role=server`.
    fn install(pool: &'a Pool, mut watch: Value) -> (Self, Release<'a>) {
        let (first, node) = (Mock::vllm(), pool.join("a", host(Flaw::None)));
        let port = first.url.rsplit(':').next().unwrap().to_owned();
        let usual = json!({
            "name": "llm", "selector": "role=server", "url": format!("http://{{ip}}:{port}"), "delete_pods": true,
            "tick": "100ms", "probe_every": "300ms", "grace": "3s",
        });
        watch
            .as_object_mut()
            .unwrap()
            .extend(usual.as_object().unwrap().clone());
        let values = json!({"enforce": true, "watch": [watch], "gate": {"selector": "no=node"}, "agent": {"nodeLabels": ["none"]}});
        (
            Self {
                pool,
                node,
                port,
                first,
            },
            Release::install(pool, &values),
        )
    }

    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.pool.label)
    }

    fn pod(&self, role: &str, group: &str) -> Value {
        json!({"metadata": {"labels": {"role": role, "group": group}}, "spec": {"nodeName": self.node, "containers": [{"name": "a", "image": "a"}]}})
    }

    fn replicate(&self, role: &str, group: &str, replicas: usize) {
        let template = self.pod(role, group);
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": template["metadata"]["labels"]}, "template": template});
        let path = format!("/apis/apps/v1/namespaces/{}/replicasets", self.pool.label);
        create(
            &path,
            &json!({"metadata": {"name": format!("{role}-{group}")}, "spec": spec}),
        );
    }

    fn names(&self, is_meant: impl Fn(&Value) -> bool) -> Vec<String> {
        let pods = get(&self.path())["items"].as_array().unwrap().clone();
        pods.iter()
            .filter(|pod| is_meant(pod))
            .map(|pod| pod["metadata"]["name"].as_str().unwrap().into())
            .collect()
    }

    fn deleted(&self) -> Vec<String> {
        self.names(|pod| pod["metadata"]["deletionTimestamp"].is_string())
    }

    /// Starts the next pending pod of this name, as a healthy server at 127.0.0.`number`.
    fn start(&self, prefix: &str, number: u8) -> (String, Mock) {
        let pending = || {
            self.names(|pod| pod["status"]["phase"] == "Pending")
                .into_iter()
                .find(|name| name.starts_with(prefix))
        };
        assert!(comes_true(|| pending().is_some()));
        let (name, ip) = (pending().unwrap(), format!("127.0.0.{number}"));
        let mock = if number == 1 {
            self.first.clone()
        } else {
            Mock::vllm_at(&format!("{ip}:{}", self.port))
        };
        let status = json!({"status": {"phase": "Running", "podIP": ip}});
        api(
            "PATCH",
            &format!("{}/{name}/status", self.path()),
            "merge-patch+json",
            &status,
        );
        (name, mock)
    }
}

#[track_caller]
fn until_said(service: &Running, kind: &str, pod: &str) -> Value {
    let said = || {
        service
            .events(kind)
            .into_iter()
            .find(|event| event["subject"] == format!("llm/{pod}"))
    };
    until(service, &format!("{pod} has {kind}"), || said().is_some());
    said().unwrap()
}

fn kill(service: &Running, (name, mock): &(String, Mock)) {
    until_said(service, "probe.healthy", name);
    mock.set(CHAT, status(500));
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn the_zombie_alone_is_deleted_and_the_budget_is_the_workloads() {
    let pool = Pool::new();
    let (serving, release) = Serving::install(&pool, json!({"restores_per_hour": 1}));
    serving.replicate("server", "a", 2);
    let (service, zombie, other) = (
        release.serve(),
        serving.start("server", 1),
        serving.start("server", 2),
    );
    // A pod that is first seen after the deletion counts as the successor.
    until_said(&service, "probe.healthy", &other.0);
    kill(&service, &zombie);
    until_said(&service, "restore.finished", &zombie.0);
    assert_eq!(serving.deleted(), [&*zombie.0]);

    let successor = serving.start("server", 3);
    until_said(&service, "restore.recovered", &successor.0);
    let status = pool.sandbox.line("status --json").json();
    assert_eq!(
        (
            status["subjects"].as_array().unwrap().len(),
            &status["subjects"][0]["workload"]
        ),
        (2, &json!("llm"))
    );
    kill(&service, &other);
    assert_eq!(
        until_said(&service, "restore.refused", &other.0)["refusal"],
        "budget_spent"
    );
    pool.sandbox
        .line("explain llm")
        .says(0, &[&format!("deleted {}", zombie.0), &successor.0]);

    assert_eq!(pool.sandbox.line("disarm llm --json").json()["watched"], 2);
    until_said(&service, "watch.disarmed", &successor.0);
    assert_eq!(serving.deleted(), [zombie.0]);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_group_goes_together_and_its_next_pod_has_its_grace() {
    let pool = Pool::new();
    let (serving, release) = Serving::install(&pool, json!({"group_label": "group"}));
    [("server", "a", 1), ("worker", "a", 2), ("worker", "b", 1)]
        .into_iter()
        .for_each(|(role, group, count)| serving.replicate(role, group, count));
    let (service, zombie) = (release.serve(), serving.start("server", 1));
    kill(&service, &zombie);
    until_said(&service, "restore.finished", &zombie.0);
    assert_eq!(
        Vec::from_iter(serving.deleted().iter().map(|name| &name[..8])),
        ["server-a", "worker-a", "worker-a"]
    );

    // It is at the same address, and fails as the last one did.
    let successor = serving.start("server", 1);
    until(&service, "it is probed", || {
        service
            .output()
            .matches(&format!("llm/{}", successor.0))
            .count()
            > 2
    });
    assert_eq!(serving.deleted().len(), 3);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn neither_a_pod_that_nothing_would_replace_nor_a_group_of_two_servers_is_deleted() {
    let pool = Pool::new();
    let (serving, release) = Serving::install(&pool, json!({"group_label": "group"}));
    serving.replicate("server", "a", 2);
    let mut bare = serving.pod("server", "b");
    bare["metadata"]["name"] = "bare".into();
    create(&serving.path(), &bare);
    let (service, pods) = (
        release.serve(),
        [
            serving.start("server", 1),
            serving.start("bare", 2),
            serving.start("server", 3),
        ],
    );
    for (pod, why) in pods
        .iter()
        .zip(["is watched too", "no controller would replace"])
    {
        kill(&service, pod);
        assert!(
            until_said(&service, "restore.finished", &pod.0)["message"]
                .as_str()
                .unwrap()
                .contains(why)
        );
        pod.1.set(CHAT, completion("Hi"));
    }
    assert!(serving.deleted().is_empty());
}
