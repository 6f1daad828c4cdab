//! The expensive phases as Jobs, on a real kubelet.

use serde_json::{Value, json};
use wattchdog_health::Phase;
use wattchdog_sim::gate::{Flaw, Host};

use crate::mock::Mock;
use crate::pool::*;
use crate::release::{Release, real_node};

/// The real node is tainted, and has the cheap phases of `host` through commands.
fn install<'a>(pool: &'a Pool, host: Host, container: &Value, mut gate: Value) -> Release<'a> {
    pool.equip(real_node(pool), host, false);
    kubectl(&["taint", "node", "real", &format!("{GATE}:NoSchedule")]);
    gate["commands"] = json!({"identity": PDSH, "host": PDSH, "hardware": PDSH, "terminate": "cat >>terminate.log"});
    gate["terminate_with"] = "command".into();
    let jobs = json!({"resource": "", "diagnostics": {"containers": [container]}});
    Release::install(
        pool,
        &json!({"enforce": true, "gate": gate, "jobs": jobs, "agent": {"nodeLabels": ["none"]}}),
    )
}

fn script(script: &str) -> Value {
    json!({"image": "shell:test", "command": ["sh", "-c", script]})
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_card_that_fails_its_job_is_named_and_gets_no_second_job() {
    let (pool, host) = (Pool::new(), host(Flaw::BadCard));
    let test = script(&format!(
        "echo '{}'; exit 226",
        host.prints(Phase::Diagnostics, false).unwrap()
    ));
    let release = install(&pool, host, &test, json!({}));
    let service = release.serve();
    assert_eq!(
        service.wait_for("gate.failed")["gpus"],
        json!([host.suspect()])
    );
    until(&service, "its Job and its pod are gone", || {
        release.kubectl("get jobs,pods -o name").is_empty()
    });

    // There is one kubelet, so there is no control, and an operator decides.
    assert_eq!(service.wait_for("gate.refused")["cause"], "no_control");
    pool.condemn(host);
    pool.sandbox.line("gate retest real").says(0, &[]);
    service.wait_for("gate.returner");
    service.wait_for("gate.terminated");
    assert_eq!(
        release
            .kubectl("get events --field-selector reason=SuccessfulCreate -o name")
            .lines()
            .count(),
        1
    );
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn an_image_that_cannot_be_pulled_is_no_verdict_and_replaces_no_node() {
    let (pool, host, registry) = (Pool::new(), host(Flaw::None), Mock::listen(None));
    let image = format!("{}/dcgm:1", registry.url.replace("http://", ""));
    let release = install(
        &pool,
        host,
        &json!({"image": image}),
        json!({"replace": true, "deadline": "1ms"}),
    );
    let service = release.serve();
    assert!(
        service.wait_for("gate.overdue")["message"]
            .as_str()
            .unwrap()
            .contains("ImagePullBackOff")
    );
    until_shown(&service, "real", "Overdue");
    assert_eq!(
        (pool.sandbox.read("terminate.log"), pool.card(host)),
        (String::new(), "unknown".into())
    );
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_job_that_overruns_or_whose_gate_has_died_is_removed() {
    let pool = Pool::new();
    let release = install(
        &pool,
        host(Flaw::None),
        &script("trap exit TERM; sleep 999 & wait"),
        json!({"retry": "1h", "timeouts": {"diagnostics": "15s"}}),
    );
    let (first, jobs) = (release.serve(), || release.kubectl("get jobs -o name"));
    let running = || release.kubectl("get pods --field-selector status.phase=Running -o name");
    until(&first, "its test runs", || !running().is_empty());
    let (orphan, its_pod) = (jobs(), running());
    drop(first);

    let second = release.serve();
    until(&second, "a new Job has taken its place", || {
        let jobs = jobs();
        jobs.lines().count() == 1 && jobs != orphan
    });
    assert!(!running().contains(&its_pod));
    until_shown(&second, "real", "its Job did not end within 15s");
    assert_eq!(jobs(), "");
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_job_is_pinned_and_asks_for_all_the_nodes_gpus() {
    let pool = Pool::new();
    let name = pool.join("a", host(Flaw::None));
    let gate = json!({"commands": {"identity": PDSH, "host": PDSH, "hardware": PDSH}});
    let values = json!({"enforce": true, "gate": gate, "jobs": {"network": {"containers": [script("true")]}}, "agent": {"nodeLabels": ["none"]}});
    let offer = |count: &str| {
        let status = json!({"status": {"allocatable": {"nvidia.com/gpu": count}}});
        api(
            "PATCH",
            &format!("/api/v1/nodes/{name}/status"),
            "strategic-merge-patch+json",
            &status,
        );
    };
    offer("0");
    let release = Release::install(&pool, &values);
    let service = release.serve();
    until_shown(&service, &name, "offers no GPU yet");
    offer("8");
    let pod =
        || get(&format!("/api/v1/namespaces/{}/pods", pool.label))["items"][0]["spec"].clone();
    until(&service, "it has a pod", || !pod().is_null());
    assert_eq!(
        (
            &pod()["nodeName"],
            &pod()["containers"][0]["resources"]["limits"]
        ),
        (&json!(name), &json!({"nvidia.com/gpu": "8"}))
    );
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn the_charts_own_load_test_keeps_a_wrong_card_out_and_admits_it_once_it_is_right() {
    let pool = Pool::new();
    let card = "GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e80000";
    let node = real_node(&pool);
    for phase in ["identity", "hardware"] {
        pool.sandbox.write(
            &format!("nodes/real/{phase}"),
            format!("uuid, remapped_rows.pending\n{card}, No\n"),
        );
    }
    pool.sandbox.write("nodes/real/host", "CPU(s): 2\n");
    kubectl(&["taint", "node", node, &format!("{GATE}:NoSchedule")]);
    let values = |faults: &str| {
        let container = json!({
            "env": [{"name": "LD_LIBRARY_PATH", "value": "/driver"}, {"name": "STAND_IN_FAULTS", "value": faults}],
            "volumeMounts": [{"name": "driver", "mountPath": "/driver"}],
        });
        let pod = json!({"volumes": [{"name": "driver", "hostPath": {"path": *crate::stand_in::DRIVER}}]});
        json!({
            "enforce": true, "agent": {"nodeLabels": ["none"]},
            "gate": {"commands": {"identity": PDSH, "host": PDSH, "hardware": PDSH}},
            "jobs": {"resource": "", "burn": {"enabled": true, "for": "1s", "container": container, "pod": pod}},
        })
    };
    let release = Release::install(&pool, &values("0:wrong_sm=fp32"));
    let service = release.serve();
    until_shown(&service, node, "SM 1 differs from the CPU");
    drop(service);
    release.upgrade(&values(""));
    let service = release.serve();
    until_admitted(&service, node);
    until_shown(&service, node, "it passed identity, host, hardware, burn");
    pool.sandbox
        .line(&format!("ledger show {card}"))
        .says(0, &["checked: config", "checked: ok", "TFLOP/s"]);
}
