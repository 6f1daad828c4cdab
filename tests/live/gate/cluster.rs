//! Living with other controllers, and with an API server that comes and goes.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use wattchdog_sim::gate::Flaw;

use crate::pool::*;
use crate::setting;

fn pod(node: &str, name: &str, metadata: Value) -> String {
    let mut pod = json!({"metadata": metadata, "spec": {"nodeName": node, "containers": [{"name": "a", "image": "a"}]}});
    pod["metadata"]["name"] = format!("{node}-{name}").into();
    create("/api/v1/namespaces/default/pods", &pod);
    format!("namespaces/default/pods/{node}-{name}")
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_taint_that_another_controller_adds_in_mid_write_stays() {
    let raced = Mutex::new(Vec::new());
    let pool = Pool::new().with_api_relay(move |request| {
        let path = request.split([' ', '?']).nth(1)?.to_owned();
        let is_first = request.contains("json-patch") && !raced.lock().unwrap().contains(&path);
        if is_first {
            let theirs = json!([{"op": "add", "path": "/spec/taints/0", "value": {"key": "theirs", "effect": "NoSchedule"}}]);
            api("PATCH", &path, "json-patch+json", &theirs);
            raced.lock().unwrap().push(path);
        }
        None
    });
    let (good, silent) = (
        pool.join("good", host(Flaw::None)),
        pool.join("silent", host(Flaw::Silent)),
    );
    let gate = pool.start("");
    until_admitted(&gate, &good);
    until_shown(&gate, &silent, "KeptBack");
    assert_eq!(
        (taints(&good), taints(&silent)),
        (
            vec!["theirs".to_owned()],
            ["theirs", GATE, HELD].map(String::from).into()
        )
    );
    assert!(gate.events("gate.hindered").is_empty());
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_node_replaced_under_the_same_name_inherits_neither_a_pass_nor_a_termination() {
    // The swap comes at the last moment: as the gate's own write or inspection is on its way.
    for (old, new, moment) in [
        (Flaw::None, Flaw::BadCard, "-a?fieldManager"),
        (Flaw::BadCard, Flaw::None, "-a&labelSelector"),
    ] {
        let swap = Arc::new(Mutex::new(None::<Box<dyn FnOnce() + Send>>));
        let armed = swap.clone();
        let pool = Pool::new().with_api_relay(move |request| {
            armed
                .lock()
                .unwrap()
                .take_if(|_| request.contains(moment))?();
            None
        });
        let (name, newcomer) = (pool.join_as("a", host(old), "i-old"), host(new));
        pool.equip("next", newcomer, false);
        for control in ["one", "two", "three"] {
            pool.join(control, host(Flaw::None));
        }
        let (node, manifest, folder) = (
            name.clone(),
            pool.manifest(&name, "i-new"),
            pool.sandbox.path("nodes"),
        );
        *swap.lock().unwrap() = Some(Box::new(move || {
            delete(&format!("nodes/{node}"));
            std::fs::remove_dir_all(folder.join(&node)).unwrap();
            std::fs::rename(folder.join("next"), folder.join(&node)).unwrap();
            create("/api/v1/nodes", &manifest);
        }));
        let gate = pool.start(WITH_COMMAND);
        if new == Flaw::None {
            until_admitted(&gate, &name);
            assert_eq!(pool.sandbox.read("terminate.log"), "");
        } else {
            until_shown(&gate, &name, "Terminated");
            assert_eq!(
                pool.sandbox.read("terminate.log"),
                format!("{name}\taws:///us-east-1a/i-new\n")
            );
            assert!(
                gate.events("gate.admitted")
                    .iter()
                    .all(|event| event["subject"] != *name)
            );
            assert!(taints(&name).contains(&GATE.into()));
        }
        // A bad newcomer comes alone, so it is tested again after its control.
        assert_eq!(
            pool.runs("diagnostics", &name),
            if new == Flaw::None { 2 } else { 3 }
        );
    }
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn it_outlasts_a_restart_of_the_api_server_in_mid_test() {
    let pool = Pool::new();
    let before = pool.join("before", host(Flaw::None));
    let gate = pool.start(&format!(
        "commands.diagnostics = 'touch begun; until [ -e go ]; do sleep 0.1; done; {PDSH}'"
    ));
    until(&gate, "the test has begun", || {
        pool.sandbox.path("begun").exists()
    });
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/live/cluster.sh");
    let mut restart = Command::new(script).arg("restart").spawn().unwrap();
    gate.wait_for("gate.hindered");
    pool.sandbox.write("go", "");
    assert!(restart.wait().unwrap().success());
    until_admitted(&gate, &pool.join("after", host(Flaw::None)));
    until_admitted(&gate, &before);
    assert_eq!(pool.runs("diagnostics", &before), 1);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_watch_that_has_expired_is_made_good_by_a_new_list() {
    static EXPIRED: AtomicBool = AtomicBool::new(false);
    let missed = Arc::new(Mutex::new(Value::Null));
    let manifest = missed.clone();
    let pool = Pool::new().with_api_relay(move |request| {
        (request.contains("watch=true") && !EXPIRED.swap(true, Relaxed)).then(|| {
            create("/api/v1/nodes", &manifest.lock().unwrap());
            let status = json!({"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410, "message": "too old"});
            (200, format!("{}\n", json!({"type": "ERROR", "object": status})))
        })
    });
    let name = pool.name("missed");
    pool.equip(&name, host(Flaw::None), false);
    *missed.lock().unwrap() = pool.manifest(&name, "i-1");
    let gate = pool.start("");
    until_admitted(&gate, &name);
    assert!(gate.events("gate.hindered").is_empty());
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn deleting_a_node_waits_for_its_workload_and_then_for_its_finalizer() {
    let pool = Pool::new();
    let name = pool.join("known", pool.condemn(host(Flaw::BadCard)));
    let (path, uid) = (
        format!("/api/v1/nodes/{name}"),
        node(&name)["metadata"]["uid"].clone(),
    );
    api(
        "PATCH",
        &path,
        "merge-patch+json",
        &json!({"metadata": {"finalizers": ["karpenter.sh/termination"]}}),
    );
    let template = json!({"metadata": {"labels": {"a": name}}, "spec": {
        "nodeSelector": {"pool": node(&name)["metadata"]["labels"]["pool"]},
        "tolerations": [{"operator": "Exists"}], "containers": [{"name": "a", "image": "a"}], "nodeName": name,
    }});
    let daemons = json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": {"a": name}}, "template": template}});
    create("/apis/apps/v1/namespaces/default/daemonsets", &daemons);
    let owner =
        json!([{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": true}]);
    let mirror = json!({"metadata": {"name": name, "annotations": {"kubernetes.io/config.mirror": "a"}, "ownerReferences": owner},
        "spec": {"nodeName": name, "containers": [{"name": "a", "image": "a"}]}});
    create("/api/v1/namespaces/default/pods", &mirror);
    let work = pod(&name, "training", json!({}));

    let gate = pool.start("terminate_with = 'delete-node'");
    until(&gate, "the daemon has its pod", || {
        kubectl(&["get", "pods", "-o", "name", "-l", &format!("a={name}")]).contains("pod/")
    });
    until_shown(
        &gate,
        &name,
        &format!("not terminated: it is running the pod default/{name}-training"),
    );
    assert!(node(&name)["metadata"]["deletionTimestamp"].is_null());
    delete(&work);
    until(&gate, "it is deleted", || {
        node(&name)["metadata"]["deletionTimestamp"].is_string()
    });
    assert_eq!(pool.state(&name), "terminating");
    api(
        "PATCH",
        &path,
        "merge-patch+json",
        &json!({"metadata": {"finalizers": null}}),
    );
    gate.wait_for("gate.terminated");
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn an_admission_takes_three_writes_and_a_second_gate_stands_by() {
    let pool = Pool::new();
    let names = Vec::from_iter((0..12).map(|at| pool.join(&format!("n{at}"), host(Flaw::None))));
    let audit = || std::fs::read_to_string(format!("{}/audit.log", setting("CLUSTER"))).unwrap();
    let (before, settings) = (
        audit().len(),
        "batch_size = 5\ncommands.identity = 'echo call >>calls.log; pdsh -R exec -w - cat nodes/%h/identity'",
    );
    let gate = pool.start(settings);
    gate.wait_for("gate.started");
    let standby = pool.start(settings);
    standby.wait_for("gate.standby");
    names.iter().for_each(|name| until_admitted(&gate, name));
    let writes = || {
        let calls = Vec::from_iter(
            audit()[before..]
                .lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok()),
        );
        assert!(calls.iter().all(|call| {
            call["userAgent"]
                .as_str()
                .unwrap()
                .starts_with("wattchdog/")
        }));
        calls
            .iter()
            .filter(|call| {
                call["verb"] != "list"
                    && call["verb"] != "watch"
                    && call["responseStatus"]["code"] != 422
            })
            .count()
    };
    until(&gate, "the events are written", || {
        writes() >= 3 * names.len()
    });
    assert_eq!((writes(), pool.runs("calls", "call")), (3 * names.len(), 3));

    drop(gate);
    until_admitted(&standby, &pool.join("later", host(Flaw::None)));
}
