//! Nodes in pairs: with a command, by an order, and as Jobs.

use serde_json::json;
use wattchdog_sim::gate::{Flaw, nccl_log};

use crate::pool::*;
use crate::release::{Release, real_node};

const COMMAND: &str = r#"read -r a; read -r b; echo "$a $b" >>pairs; log=good
if grep -qxs -e "$a" -e "$b" slow-nodes; then log=slow; fi; sed "s/FIRST/$a/; s/SECOND/$b/" $log"#;

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn new_nodes_run_within_their_racks_and_an_order_later_names_one_that_has_become_slow() {
    let pool = Pool::new();
    pool.sandbox
        .write("good", nccl_log(&["FIRST", "SECOND"], 400.0));
    pool.sandbox
        .write("slow", nccl_log(&["FIRST", "SECOND"], 200.0));
    let names = ["1x", "2y", "3z", "4x", "5y", "6z"].map(|short| {
        let name = pool.join(short, host(Flaw::None));
        kubectl(&[
            "label",
            "node",
            &name,
            &format!("network.topology.nvidia.com/leaf={}", &short[1..]),
        ]);
        name
    });
    let gate = pool.start(&format!(
        "retry = '1h'\nfabric.command = \"\"\"{COMMAND}\"\"\""
    ));
    names.iter().for_each(|name| until_admitted(&gate, name));
    let pairs = pool.sandbox.read("pairs");
    let shares_rack = |pair: &str| {
        pair.split_once(' ')
            .is_some_and(|(a, b)| a.chars().last() == b.chars().last())
    };
    assert_eq!(
        Vec::from_iter(pairs.lines().map(shares_rack)),
        [true, true, true, false, false, false],
        "{pairs}"
    );

    pool.sandbox.write("slow-nodes", &names[4]);
    let ran = pool
        .sandbox
        .line(&format!("fabric --json {} stranger", names.join(" ")));
    let json = ran.json();
    let verdicts = Vec::from_iter(
        json["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|node| node["verdict"].as_str().unwrap()),
    );
    assert_eq!(
        (ran.code, &*verdicts.join(" ")),
        (1, "ok ok ok ok slow ok unknown"),
        "{json:#}"
    );
    until_shown(&gate, &names[4], "The node is slow with partners");
    until(&gate, "the others are back", || {
        names.iter().filter(|name| taints(name).is_empty()).count() == 5
    });
    assert_eq!(pool.runs("diagnostics", &names[0]), 1);
}

/// There is one kubelet, so the launcher really runs, and the worker's status is written here.
#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_pairs_launcher_starts_once_its_worker_runs_and_is_given_its_address() {
    let pool = Pool::new();
    let worker = format!("z{}", pool.label);
    pool.equip(real_node(&pool), host(Flaw::None), false);
    kubectl(&["taint", "node", "real", &format!("{GATE}:NoSchedule")]);
    pool.equip(&worker, host(Flaw::None), false);
    create("/api/v1/nodes", &pool.manifest(&worker, "i-0"));

    let log = nccl_log(&["'$(hostname)'", &worker], 400.0);
    let script = format!(
        "[ $WATTCHDOG_ROLE-$WATTCHDOG_PEER-$OWN = launcher-127.0.0.9-kept ] && echo '{log}'"
    );
    let container = json!({"image": "shell:test", "command": ["sh", "-c", script], "env": [{"name": "OWN", "value": "kept"}]});
    let values = json!({
        "enforce": true, "agent": {"nodeLabels": ["none"]},
        "gate": {"commands": {"identity": PDSH, "host": PDSH, "hardware": PDSH}, "fabric": {"bus_bandwidth": 300}},
        "jobs": {"resource": "", "fabric": {"containers": [container]}},
    });
    let release = Release::install(&pool, &values);
    let service = release.serve();
    let path = format!("/api/v1/namespaces/{}/pods", pool.label);
    let pods = || get(&path)["items"].as_array().unwrap().clone();
    until(&service, "the worker has a pod", || !pods().is_empty());
    std::thread::sleep(std::time::Duration::from_secs(2));
    let [pod] = &pods()[..] else {
        panic!("the launcher has started before its worker")
    };
    assert!(
        pod["spec"]["nodeName"] == worker
            && pod["spec"]["containers"][0]["env"][0]["value"] == "worker"
    );

    let container = json!({"name": "test", "image": "shell:test", "imageID": "", "ready": true, "restartCount": 0, "state": {"running": {}}});
    let status = json!({"status": {"phase": "Running", "podIP": "127.0.0.9", "containerStatuses": [container]}});
    api(
        "PATCH",
        &format!(
            "{path}/{}/status",
            pod["metadata"]["name"].as_str().unwrap()
        ),
        "merge-patch+json",
        &status,
    );
    until_admitted(&service, "real");
    until_admitted(&service, &worker);
    assert_eq!(
        service.wait_for("gate.paired")["pairs"]["nodes"][0]["bus_bandwidth"],
        400.0
    );
    assert_eq!(release.kubectl("get jobs -o name"), "");
}
