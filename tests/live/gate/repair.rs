//! From a fault in service to the node's return or replacement. Only the GPUs, their reset and the reboot are stand-ins.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::{Value, json};
use wattchdog_health::Phase;
use wattchdog_sim::gate::{Flaw, Host};

use crate::agents::{agent, bound, join};
use crate::machine::Machine;
use crate::pool::*;
use crate::release::{Release, real_node};
use crate::sandbox::{Running, comes_true};

const OPERAND: &str = "nvidia.com/gpu.deploy.device-plugin";
const PAUSED: &str = "paused-by-wattchdog";
const STAGES: [&str; 8] = [
    "gate.recalled",
    "gate.draining",
    "gate.evicted",
    "gate.drained",
    "gate.remedy",
    "gate.remedied",
    "gate.condemned",
    "gate.terminating",
];

/// The chart's agent and Jobs on the real kubelet. Its service runs here, where it can be killed and started at once.
struct Story<'a> {
    pool: &'a Pool,
    release: &'a Release<'a>,
    machine: &'a Machine<'a>,
    service: RefCell<Running>,
    /// The stages of the present repair at which the service has been killed.
    killed_at: RefCell<BTreeSet<&'static str>>,
}

impl Story<'_> {
    /// Meanwhile, the service gets `kill -9` as soon as it reaches each new stage, and the machine boots when told to.
    #[track_caller]
    fn until(&self, what: &str, condition: impl Fn() -> bool) {
        let has_come = comes_true(|| {
            let mut reached = Vec::from_iter(
                STAGES
                    .into_iter()
                    .filter(|kind| !self.service.borrow().events(kind).is_empty()),
            );
            reached
                .extend((node("real")["metadata"]["labels"][OPERAND] == PAUSED).then_some(PAUSED));
            if !reached
                .iter()
                .all(|stage| self.killed_at.borrow().contains(stage))
            {
                self.killed_at.borrow_mut().extend(reached);
                self.restart();
            }
            if std::fs::remove_file(self.pool.sandbox.path("host/going-down")).is_ok() {
                self.machine.boot(&format!("boot{}", fastrand::u32(..)));
                self.release.kubectl("delete pod -l app.kubernetes.io/component=agent --field-selector spec.nodeName=real --wait=false");
            }
            condition()
        });
        assert!(
            has_come,
            "it never came true that {what}:\n{}",
            self.pool.sandbox.line("explain real").out
        );
    }

    fn restart(&self) {
        self.service.borrow().signal("KILL");
        self.service.replace(self.release.serve());
    }

    #[track_caller]
    fn until_shown(&self, text: &str) {
        self.until(&format!("it shows {text:?}"), || {
            condition("real", "GPUsHealthy").contains(text)
        });
    }

    /// Returns its remedies. A remedy whose end was lost in a crash may have been repeated.
    #[track_caller]
    fn until_back(&self) -> BTreeSet<String> {
        self.until("it is tainted", || !taints("real").is_empty());
        self.until("it is back", || taints("real").is_empty());
        self.until_shown("passed identity, host, hardware, diagnostics");
        assert_eq!(node("real")["metadata"]["labels"][OPERAND], "true");
        let killed_at = self.killed_at.take();
        assert!(
            ["gate.recalled", "gate.remedy", "gate.remedied"]
                .iter()
                .all(|stage| killed_at.contains(stage)),
            "{killed_at:?}"
        );
        self.restart();
        let remedies = self
            .machine
            .remedies()
            .split(' ')
            .map(String::from)
            .collect();
        self.machine.write("remedies", "");
        remedies
    }
}

/// It keeps a file in the machine's root for as long as it runs.
fn holder(machine: &Machine, file: &str) -> Value {
    let script = format!("trap 'rm /host/{file}; exit' TERM; touch /host/{file}; sleep inf & wait");
    json!({
        "hostNetwork": true,
        "containers": [{"name": "a", "image": "shell:test", "command": ["sh", "-c", script], "volumeMounts": [{"name": "host", "mountPath": "/host"}]}],
        "volumes": [{"name": "host", "hostPath": {"path": machine.root()}}],
    })
}

fn start_operand(pool: &Pool, machine: &Machine) {
    kubectl(&["label", "node", "real", &format!("{OPERAND}=true")]);
    let mut spec = holder(machine, "in-use");
    spec["nodeSelector"] = json!({OPERAND: "true"});
    spec["tolerations"] = json!([{"operator": "Exists"}]);
    let template = json!({"metadata": {"labels": {"app": "plugin"}}, "spec": spec});
    let daemons = json!({"metadata": {"name": "plugin"}, "spec": {"selector": {"matchLabels": {"app": "plugin"}}, "template": template}});
    create(
        &format!("/apis/apps/v1/namespaces/{}/daemonsets", pool.label),
        &daemons,
    );
}

/// Two pods under a budget that needs one of them. The second is not ready.
fn start_work(pool: &Pool, machine: &Machine) {
    let mut here = holder(machine, "work");
    here["nodeName"] = "real".into();
    let elsewhere =
        json!({"nodeSelector": {"no": "node"}, "containers": [{"name": "a", "image": "a"}]});
    for (name, spec) in [("llm-0", here), ("llm-1", elsewhere)] {
        create(
            &format!("/api/v1/namespaces/{}/pods", pool.label),
            &json!({"metadata": {"name": name, "labels": {"app": "llm"}}, "spec": spec}),
        );
    }
    let budget = json!({"metadata": {"name": "llm"}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "llm"}}}});
    create(
        &format!(
            "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
            pool.label
        ),
        &budget,
    );
    kubectl(&[
        "-n",
        &pool.label,
        "wait",
        "--for=condition=Ready",
        "pod/llm-0",
    ]);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn xid_48_a_flapping_link_and_xid_79_are_repaired_beside_a_budget_with_a_kill_at_every_stage() {
    let (pool, host) = (Pool::new(), host(Flaw::None));
    let (sandbox, name) = (&pool.sandbox, real_node(&pool));
    let machine = Machine::new(sandbox, "host").equip(host);
    machine.count_link_failures(0);
    std::fs::create_dir(sandbox.path("host/bin")).unwrap();
    for tool in ["sh", "cat"] {
        std::fs::copy("/bin/busybox", sandbox.path(&format!("host/bin/{tool}"))).unwrap();
    }
    sandbox.script(
        "host/sbin/reboot",
        "echo reboot >>/remedies; : >/going-down",
    );
    let test =
        json!({"image": "shell:test", "command": ["echo", host.prints(Phase::Diagnostics, false)]});
    let gate = json!({"floor": "0%", "repair": {"drain": true}, "terminate_with": "command", "commands": {"terminate": "cat >>terminate.log"}});
    let release = Release::install(
        &pool,
        &json!({
            "enforce": true,
            "gate": gate,
            "jobs": {"resource": "", "diagnostics": {"containers": [test]}},
            "agent": {"hostNetwork": true, "hostRoot": machine.root()},
        }),
    );
    let story = Story {
        pool: &pool,
        release: &release,
        machine: &machine,
        service: release.serve().into(),
        killed_at: RefCell::default(),
    };
    start_operand(&pool, &machine);
    start_work(&pool, &machine);
    story.until_shown("in service, it passed");
    kubectl(&["cordon", name]);

    machine.log(&Host::xid(5, 48));
    story.until_shown(&format!("the pod {}/llm-0 cannot be evicted", pool.label));
    story.until_shown("disruption budget llm needs 1 healthy pods");
    assert!(sandbox.path("host/work").exists() && machine.remedies().is_empty());
    assert!(
        release
            .kubectl("get events --field-selector involvedObject.name=llm-0")
            .contains("is being drained")
    );
    // Its kubelet would say so.
    let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    api(
        "PATCH",
        &format!("/api/v1/namespaces/{}/pods/llm-1/status", pool.label),
        "merge-patch+json",
        &ready,
    );
    story.until("it is reset", || !machine.remedies().is_empty());
    assert!(!sandbox.path("host/work").exists() && story.killed_at.borrow().len() >= 6);
    assert_eq!(story.until_back(), ["reset".into()].into());
    assert_eq!(node(name)["spec"]["unschedulable"], true);
    kubectl(&["uncordon", name]);

    machine.count_link_failures(3);
    assert_eq!(story.until_back(), ["reboot".into()].into());
    machine.log(&Host::xid(5, 79));
    assert_eq!(story.until_back(), ["reboot".into()].into());

    let control = join(&pool, "control", crate::pool::host(Flaw::None));
    kubectl(&["taint", "node", &control.name, &format!("{GATE}-")]);
    let _agent = agent(
        &pool,
        &release,
        &control,
        &bound("wattchdog-agent", &release.agent_pod(&control.name)),
    );
    machine.log(&Host::xid(6, 79));
    story.until_shown("Terminated");
    assert_eq!(
        (pool.card(host), machine.remedies()),
        ("condemned".into(), String::new())
    );
    assert!(sandbox.read("terminate.log").starts_with("real\t"));
    let total = &sandbox.line("reliability --json").json()["total"];
    assert_eq!(
        [&total["faults"], &total["repaired"], &total["replaced"]],
        [4, 3, 1]
    );
    sandbox
        .line("ledger claim")
        .says(0, &["1 faulty GPU", "real"]);
    release.kubectl("delete daemonset plugin");
    kubectl(&["label", "node", name, &format!("{OPERAND}-")]);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_device_taint_keeps_the_scheduler_off_one_gpu_until_its_node_is_repaired() {
    let (pool, host) = (Pool::new(), host(Flaw::None));
    let remedy = "read node; $node/usr/bin/nvidia-smi --gpu-reset";
    let gate =
        json!({"floor": "0%", "repair": {"device_taints": true}, "commands": {"remedy": remedy}});
    let release = Release::install(&pool, &json!({"enforce": true, "gate": gate}));
    let (machine, service) = (join(&pool, "a", host), release.serve());
    let (name, label) = (&machine.name, &pool.label);
    let _agent = agent(
        &pool,
        &release,
        &machine,
        &bound("wattchdog-agent", &release.agent_pod(name)),
    );
    // The scheduler takes the first device that it may.
    let devices = [1, 0].map(|card| json!({"name": format!("gpu-{card}"), "attributes": {"uuid": {"string": host.uuid(card)}}}));
    let slice = json!({"driver": "gpu.nvidia.com", "nodeName": name, "pool": {"name": name, "generation": 1, "resourceSliceCount": 1}, "devices": devices});
    let group = "/apis/resource.k8s.io/v1";
    create(
        &format!("{group}/resourceslices"),
        &json!({"metadata": {"name": name}, "spec": slice}),
    );
    create(
        &format!("{group}/deviceclasses"),
        &json!({"metadata": {"name": label}, "spec": {}}),
    );
    until_admitted(&service, name);
    let pods = format!("/api/v1/namespaces/{label}/pods");
    let containers = json!([{"name": "a", "image": "a"}]);
    create(
        &pods,
        &json!({"metadata": {"name": "old"}, "spec": {"nodeName": name, "containers": containers}}),
    );

    machine.log(&Host::xid(5, 48));
    service.wait_for("gate.gpu_tainted");
    let rules = || {
        kubectl(&[
            "get",
            "devicetaintrules",
            "-o",
            "jsonpath={.items[*].spec.deviceSelector.device}",
        ])
    };
    assert_eq!((rules(), taints(name)), ("gpu-1".into(), Vec::new()));
    let claims = format!("{group}/namespaces/{label}/resourceclaims");
    create(
        &claims,
        &json!({"metadata": {"name": "new"}, "spec": {"devices": {"requests": [{"name": "a", "exactly": {"deviceClassName": label}}]}}}),
    );
    create(
        &pods,
        &json!({"metadata": {"name": "new"}, "spec": {"containers": containers, "resourceClaims": [{"name": "a", "resourceClaimName": "new"}]}}),
    );
    let given = || {
        get(&format!("{claims}/new"))["status"]["allocation"]["devices"]["results"][0]["device"]
            .clone()
    };
    until(&service, "the new pod has a GPU", || given().is_string());
    assert_eq!(
        (given(), machine.remedies()),
        ("gpu-0".into(), String::new())
    );

    for pod in ["old", "new"] {
        delete(&format!("namespaces/{label}/pods/{pod}"));
    }
    until(&service, "the GPU's taint is lifted", || rules().is_empty());
    until_admitted(&service, name);
    assert_eq!(machine.remedies(), "reset");
}
