//! The chart's own pods, on a real kubelet.

use serde_json::json;
use wattchdog_health::Phase;
use wattchdog_sim::gate::{Flaw, Host};

use crate::machine::Machine;
use crate::pool::*;
use crate::release::{ROOT, Release, real_node};
use crate::sandbox::comes_true;

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn it_reports_until_it_enforces_and_then_tests_admits_and_retaints_a_node() {
    let (pool, host) = (Pool::new(), host(Flaw::None));
    let (node, machine) = (
        real_node(&pool),
        Machine::new(&pool.sandbox, "host").equip(host),
    );
    // The driver is in the GPU Operator's container, whose root is under the host's.
    let driver = Machine::new(&pool.sandbox, "host/run/nvidia/driver").equip(host);
    pool.sandbox.script("host/usr/bin/nvidia-smi", "exit 1");
    std::fs::create_dir(format!("{}/bin", driver.root())).unwrap();
    for tool in ["sh", "cat"] {
        std::fs::copy("/bin/busybox", format!("{}/bin/{tool}", driver.root())).unwrap();
    }
    let test =
        json!({"image": "shell:test", "command": ["echo", host.prints(Phase::Diagnostics, false)]});
    let mut values = json!({
        "replicas": 1, "gate": {"floor": "0%"}, "remedy": {"enabled": false}, "jobs": {"resource": "", "diagnostics": {"containers": [test]}},
        "service": {"hostNetwork": true, "nodeSelector": {&pool.label: ""}, "tolerations": [{"operator": "Exists"}]},
        "agent": {"hostNetwork": true, "hostRoot": machine.root()},
    });
    let release = Release::install(&pool, &values);
    let status = || {
        as_admin(
            "kubectl",
            &[
                "-n",
                &pool.label,
                "exec",
                "deploy/wattchdog",
                "--",
                "wattchdog",
                "status",
            ],
        )
        .1
    };
    assert!(
        comes_true(|| status().contains("1 would admit")),
        "{}",
        status()
    );
    let account = format!("--as=system:serviceaccount:{}:wattchdog", pool.label);
    let may = |what: [&str; 2]| {
        as_admin(
            "kubectl",
            &[
                "auth",
                "can-i",
                what[0],
                what[1],
                &account,
                "-n",
                &pool.label,
            ],
        )
        .0
    };
    assert!(
        may(["list", "nodes"])
            && !may(["patch", "nodes"])
            && !may(["create", "jobs"])
            && !may(["list", "pods"])
    );

    kubectl(&["taint", "node", node, &format!("{GATE}:NoSchedule")]);
    let certificate = release.kubectl("get secret wattchdog-tls -o jsonpath={.data}");
    values["enforce"] = true.into();
    release.upgrade(&values);
    assert_eq!(
        release.kubectl("get secret wattchdog-tls -o jsonpath={.data}"),
        certificate
    );
    let shown = || condition(node, "GPUsHealthy");
    assert!(
        comes_true(|| shown().contains("passed identity, host, hardware, diagnostics")),
        "{}",
        status()
    );
    assert!(taints(node).is_empty() && release.kubectl("get jobs -o name").is_empty());
    assert!(
        may(["patch", "nodes"])
            && !may(["delete", "nodes"])
            && !may(["delete", "pods"])
            && !may(["get", "secrets"])
    );

    machine.log(&Host::xid(5, 79));
    assert!(
        comes_true(|| shown().contains("fell off the bus")),
        "{}",
        status()
    );
    assert!(taints(node).contains(&GATE.to_owned()));
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn replicas_need_postgres_and_the_examples_values_are_valid() {
    let (pool, chart) = (Pool::new(), format!("{ROOT}/deploy/chart"));
    for (values, why) in [
        ("replicas=2", "needs store.postgresSecret"),
        ("enfroce=true", "enfroce"),
        ("store.postgressSecret=a", "postgressSecret"),
        ("gate.jobs.namespace=a", "of its own"),
        ("gate.enforce=true", "of its own"),
    ] {
        let (is_done, output) = as_admin("helm", &["template", &chart, "--set", values]);
        assert!(!is_done && output.contains(why), "{output}");
    }
    let watch = json!([{"selector": "a=b", "url": "http://{ip}:1", "delete_pods": true}]);
    let release = Release::install(
        &pool,
        &json!({"watch": watch, "store": {"persistent": true, "postgresSecret": "a", "moveFromVolume": true}}),
    );
    assert!(
        release
            .kubectl("get deploy wattchdog -o yaml")
            .contains("initContainers")
    );
    assert!(
        !release
            .kubectl("get configmap,role -o yaml")
            .contains("delete")
    );
    release.upgrade(&json!({"replicas": 2, "store": {"postgresSecret": "a"}, "service": {"nodeSelector": {"no": "node"}}}));
    assert_eq!(release.kubectl("get pdb,pvc -o name").lines().count(), 2);

    let jobs = format!("{ROOT}/deploy/examples/jobs.yaml");
    let (is_done, output) = as_admin(
        "helm",
        &[
            "upgrade",
            "wattchdog",
            &chart,
            "-n",
            &pool.label,
            "-f",
            &jobs,
            "--set",
            "replicas=0,enforce=true,gate.selector=no=node",
            "--set",
            "gate.agents.listen=127.0.0.1:0,agent.nodeLabels={none},savings.price_per_hour=98",
        ],
    );
    assert!(is_done, "{output}");
    release.serve().wait_for("gate.started");
}
