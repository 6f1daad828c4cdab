//! The chart's defaults on Nodes that are labelled and tainted as each cloud and GPU operator does it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wattchdog_sim::gate::Flaw;

use crate::pool::*;
use crate::release::{ROOT, Release};
use crate::sandbox::comes_true;

/// A name, its labels, and a taint of the platform's. No device plugin is up on any of them.
type Kind = (&'static str, &'static str, &'static str);

#[rustfmt::skip]
const GPU_NODES: &[Kind] = &[
    ("aks", "kubernetes.azure.com/accelerator=nvidia", "kubernetes.azure.com/scalesetpriority"),
    ("aks-auto", "karpenter.azure.com/sku-gpu-count=8", "nvidia.com/gpu"),
    ("eks-group", "eks.amazonaws.com/nodegroup=a node.kubernetes.io/instance-type=p5.48xlarge", "nvidia.com/gpu"),
    ("eks-bottlerocket", "eks.amazonaws.com/nodegroup=b node.kubernetes.io/instance-type=g6e.xlarge", "team"),
    ("eks-auto", "eks.amazonaws.com/compute-type=auto eks.amazonaws.com/instance-gpu-count=8", "nvidia.com/gpu"),
    ("karpenter", "karpenter.k8s.aws/instance-gpu-count=8", "karpenter.sh/unregistered"),
    ("karpenter-share", "karpenter.k8s.aws/instance-gpu-count=0", "nvidia.com/gpu"),
    ("gke", "cloud.google.com/gke-accelerator=nvidia-h100-80gb", "nvidia.com/gpu"),
    ("nvidia", "nvidia.com/gpu.present=true", "nvidia.com/gpu"),
    ("nfd", "feature.node.kubernetes.io/pci-0302_10de.present=true", "team"),
    ("amd", "feature.node.kubernetes.io/amd-gpu=true", "amd.com/gpu"),
    ("amd-vm", "feature.node.kubernetes.io/amd-vgpu=true", "amd.com/gpu"),
];

#[rustfmt::skip]
const OTHER_NODES: &[Kind] = &[
    ("aks-cpu", "karpenter.azure.com/sku-gpu-count=0", "team"),
    ("eks-cpu", "eks.amazonaws.com/nodegroup=c node.kubernetes.io/instance-type=m7g.large", "team"),
    ("eks-trainium", "eks.amazonaws.com/compute-type=auto node.kubernetes.io/instance-type=trn1.32xlarge", "team"),
    ("gke-tpu", "cloud.google.com/gke-tpu-accelerator=tpu-v5p-slice cloud.google.com/gke-accelerator-count=4", "team"),
    ("amd-nic", "feature.node.kubernetes.io/amd-nic=true", "team"),
    ("no-longer", "nvidia.com/gpu.present=false", "team"),
];

/// The Node has eight good cards, and offers `resources`.
fn join(pool: &Pool, (short, labels, taint): Kind, resources: &Value) -> String {
    let name = pool.name(short);
    let mut manifest = pool.manifest(&name, short);
    manifest["metadata"]["labels"] = json!({"pool": pool.label, "kubernetes.io/os": "linux"});
    for (key, value) in labels.split(' ').filter_map(|label| label.split_once('=')) {
        manifest["metadata"]["labels"][key] = value.into();
    }
    manifest["spec"]["taints"] = json!([{"key": taint, "value": "true", "effect": "NoSchedule"}]);
    manifest["status"]["capacity"] = json!({"cpu": "8", "memory": "8Gi", "pods": "9"});
    for (resource, count) in resources.as_object().unwrap() {
        manifest["status"]["capacity"][resource] = count.clone();
    }
    pool.equip(&name, host(Flaw::None), false);
    create("/api/v1/nodes", &manifest);
    name
}

fn pods(pool: &Pool) -> Vec<Value> {
    get(&format!("/api/v1/namespaces/{}/pods", pool.label))["items"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn the_agent_and_the_gate_find_each_platforms_gpu_nodes_and_no_others() {
    let pool = Pool::new();
    let others = Vec::from_iter(
        OTHER_NODES
            .iter()
            .map(|kind| join(&pool, *kind, &json!({}))),
    );
    let gpu_nodes =
        BTreeSet::from_iter(GPU_NODES.iter().map(|kind| join(&pool, *kind, &json!({}))));

    let _release = Release::install(&pool, &json!({"agent": {"nodeLabels": ["none"]}}));
    let chart = format!("{ROOT}/deploy/chart");
    let defaults = [
        "upgrade",
        "wattchdog",
        &chart,
        "-n",
        &pool.label,
        "--reset-values",
        "--set",
        "replicas=0",
    ];
    let (is_done, output) = as_admin("helm", &defaults);
    assert!(is_done, "{output}");
    let with_agent = || {
        let nodes = pods(&pool)
            .into_iter()
            .filter_map(|pod| Some(pod["spec"]["nodeName"].as_str()?.to_owned()));
        BTreeSet::from_iter(nodes.filter(|node| node.starts_with(&pool.label)))
    };
    assert!(
        comes_true(|| with_agent().is_superset(&gpu_nodes)),
        "{:?}",
        with_agent()
    );

    let gate = pool.start("enforce = false");
    until(&gate, "each GPU node is tested", || {
        gpu_nodes.iter().all(|name| pool.runs("identity", name) > 0)
    });
    assert!(others.iter().all(|name| pool.runs("identity", name) == 0));
    assert_eq!(with_agent(), gpu_nodes);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn eight_cards_in_64_partitions_pass_and_their_job_asks_for_the_partitions() {
    let pool = Pool::new();
    let offers = [
        ("single", json!({"amd.com/gpu": "64"})),
        ("mixed", json!({"amd.com/cpx_nps4": "64"})),
    ];
    for (short, resources) in &offers {
        join(
            &pool,
            (short, "feature.node.kubernetes.io/amd-gpu=true", GATE),
            resources,
        );
    }
    let gate = json!({"commands": {"identity": PDSH, "host": PDSH, "hardware": PDSH}});
    let jobs = json!({"network": {"containers": [{"image": "shell:test"}]}});
    let values =
        json!({"enforce": true, "gate": gate, "jobs": jobs, "agent": {"nodeLabels": ["none"]}});
    let release = Release::install(&pool, &values);
    let service = release.serve();
    until(
        &service,
        "both have passed the cheap phases, and have a Job",
        || pods(&pool).len() == 2,
    );
    for (short, resources) in offers {
        let pod = pods(&pool)
            .into_iter()
            .find(|pod| pod["spec"]["nodeName"] == pool.name(short))
            .unwrap();
        assert_eq!(
            pod["spec"]["containers"][0]["resources"]["limits"],
            resources
        );
    }
}

/// An admission policy stands in for the webhook of AKS, with the words that it uses.
#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_pool_taint_that_aks_will_not_let_go_is_reported_and_an_initialization_taint_comes_off() {
    const REFUSAL: &str = "User is attempting to delete a taint configured on aks node pool";
    let pool = Pool::new();
    let pool_tainted = join(
        &pool,
        (
            "pool",
            "kubernetes.azure.com/accelerator=nvidia agentpool=fixed",
            GATE,
        ),
        &json!({}),
    );
    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic";
    let keeps_taint = format!(
        "has(object.spec.taints) && object.spec.taints.exists(taint, taint.key == '{GATE}')"
    );
    let policy = json!({"metadata": {"name": pool.label}, "spec": {
        "matchConstraints": {
            "objectSelector": {"matchLabels": {"pool": pool.label, "agentpool": "fixed"}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}],
        },
        "validations": [{"expression": keeps_taint, "message": REFUSAL, "reason": "Forbidden"}],
    }});
    create(&format!("{policies}ies"), &policy);
    let binding = json!({"policyName": pool.label, "validationActions": ["Deny"]});
    create(
        &format!("{policies}ybindings"),
        &json!({"metadata": {"name": pool.label}, "spec": binding}),
    );
    let untaint = [
        "taint",
        "node",
        &pool_tainted,
        &format!("{GATE}-"),
        "--dry-run=server",
    ];
    assert!(comes_true(|| as_admin("kubectl", &untaint)
        .1
        .contains(REFUSAL)));

    let gate = pool.start("");
    let init_tainted = join(
        &pool,
        ("init", "kubernetes.azure.com/accelerator=nvidia", GATE),
        &json!({}),
    );
    until_admitted(&gate, &init_tainted);
    let status = || pool.sandbox.line("status");
    until(&gate, "status gives the refusal", || {
        status().out.contains("aks node pool")
    });
    assert!(
        gate.wait_for("gate.hindered")["message"]
            .as_str()
            .unwrap()
            .contains(REFUSAL)
    );
    assert_eq!(taints(&pool_tainted), [GATE]);
    assert!(!condition(&pool_tainted, "GPUsHealthy").starts_with("True"));
}
