//! How clouds and GPU operators mark a GPU node: by labels, by its instance type and by the resources that it offers.
//!
//! `agent.nodeLabels` in the chart's values has the same labels, so that each such node gets an agent.

use std::collections::BTreeMap;

pub(super) const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

/// Labels that only a GPU node has, whatever their value.
const GPU_LABELS: [&str; 7] = [
    // AWS gives a share of a card, as in a g6f, the count 0.
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "k8s.amazonaws.com/accelerator",
    GKE_GPU,
    "kubernetes.azure.com/accelerator",
    "nvidia.com/gpu.product",
    "amd.com/gpu.device-id",
];

/// Labels that are `true` on a GPU node. Node Feature Discovery sets its own before there is a driver.
const GPU_FLAGS: [&str; 6] = [
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/pci-0300_10de.present",
    "feature.node.kubernetes.io/pci-0302_10de.present",
    "feature.node.kubernetes.io/amd-gpu",
    "feature.node.kubernetes.io/amd-vgpu",
];

/// Labels whose count comes from the cloud's catalogue. Azure's is on every node, as 0 where there is no GPU.
const CARDS_SOLD: [&str; 3] = [
    "karpenter.k8s.aws/instance-gpu-count",
    "eks.amazonaws.com/instance-gpu-count",
    "karpenter.azure.com/sku-gpu-count",
];

const GKE_GPU: &str = "cloud.google.com/gke-accelerator";
/// On a node without `GKE_GPU`, this label counts TPU chips.
const GKE_COUNT: &str = "cloud.google.com/gke-accelerator-count";

/// Labels that name a node's NVLink domain, or else the switch nearest to it: Topograph's, GKE's, EKS's and OKE's.
const RACKS: [&str; 6] = [
    "nvidia.com/gpu.clique",
    "fabric.topograph.run/tier-0",
    "network.topology.nvidia.com/leaf",
    "cloud.google.com/gce-topology-subblock",
    "topology.k8s.aws/network-node-layer-3",
    "oci.oraclecloud.com/rdma.local_block_id",
];

type Strings = BTreeMap<String, String>;

/// Empty if no label says. `own_label` is the user's choice.
pub(super) fn rack(labels: &Strings, own_label: Option<&str>) -> String {
    let found = match own_label {
        Some(key) => labels.get(key),
        None => RACKS.iter().find_map(|key| labels.get(*key)),
    };
    found.cloned().unwrap_or_default()
}

fn above_zero(count: &str) -> Option<u32> {
    count.parse().ok().filter(|count| *count > 0)
}

/// How many cards the node was sold with, if a label says so.
///
/// The node's capacity and `nvidia.com/gpu.count` do not say so. Both follow the driver: they shrink with a lost
/// card, and grow with MIG, time-slicing and AMD's partitions.
pub(super) fn cards_sold(labels: &Strings) -> Option<u32> {
    if labels.contains_key(GKE_GPU) {
        return above_zero(labels.get(GKE_COUNT)?);
    }
    CARDS_SOLD
        .iter()
        .find_map(|key| above_zero(labels.get(*key)?))
}

pub(super) fn has_gpus(labels: &Strings, provider_id: &str, capacity: &Strings) -> bool {
    let label = |key: &str| labels.get(key).map_or("", String::as_str);
    GPU_LABELS.iter().any(|key| labels.contains_key(*key))
        || GPU_FLAGS.iter().any(|key| label(key) == "true")
        || cards_sold(labels).is_some()
        || provider_id.starts_with("aws://") && is_aws_gpu_type(label(INSTANCE_TYPE))
        || !gpu_resources(capacity).is_empty()
}

/// The instance type is all that marks a GPU node in an EKS managed node group.
fn is_aws_gpu_type(instance_type: &str) -> bool {
    let series = instance_type
        .split(|letter: char| letter.is_ascii_digit())
        .next();
    matches!(series, Some("p" | "g" | "gr"))
}

/// The resources that are GPUs or parts of GPUs, with their counts. Those with a count of 0 are left out.
pub(super) fn gpu_resources(resources: &Strings) -> Vec<(&str, u32)> {
    let gpus = resources.iter().filter(|(name, _)| is_gpu_resource(name));
    gpus.filter_map(|(name, count)| Some((name.as_str(), above_zero(count)?)))
        .collect()
}

pub(super) fn is_gpu_resource(name: &str) -> bool {
    match name.split_once('/') {
        Some(("nvidia.com", kind)) => {
            matches!(kind, "gpu" | "gpu.shared") || kind.starts_with("mig-")
        }
        // AMD names a partition by its compute and memory modes, as in `cpx_nps4`.
        Some(("amd.com", kind)) => kind == "gpu" || kind.contains("px_nps"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `key=value key=value`.
    fn strings(pairs: &str) -> Strings {
        let pairs = pairs
            .split_whitespace()
            .map(|pair| pair.split_once('=').unwrap());
        pairs
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    }

    #[test]
    fn only_what_was_sold_is_a_count_of_cards() {
        for (labels, expected) in [
            (
                "karpenter.k8s.aws/instance-gpu-count=8 nvidia.com/gpu.count=7",
                Some(8),
            ),
            ("eks.amazonaws.com/instance-gpu-count=4", Some(4)),
            ("karpenter.azure.com/sku-gpu-count=2", Some(2)),
            (
                "cloud.google.com/gke-accelerator=nvidia-l4 cloud.google.com/gke-accelerator-count=2",
                Some(2),
            ),
            ("cloud.google.com/gke-accelerator=nvidia-l4", None),
            (
                "cloud.google.com/gke-tpu-accelerator=tpu-v5p-slice cloud.google.com/gke-accelerator-count=4",
                None,
            ),
            ("karpenter.k8s.aws/instance-gpu-count=0", None),
            ("nvidia.com/gpu.present=true nvidia.com/gpu.count=7", None),
        ] {
            assert_eq!(cards_sold(&strings(labels)), expected, "{labels}");
        }
    }

    #[test]
    fn a_gpu_node_is_known_before_its_device_plugin_is_up() {
        for (labels, expected) in [
            ("kubernetes.azure.com/accelerator=nvidia", true),
            ("karpenter.azure.com/sku-gpu-count=1", true),
            ("karpenter.azure.com/sku-gpu-count=0", false),
            ("eks.amazonaws.com/instance-gpu-count=0", true),
            ("feature.node.kubernetes.io/amd-vgpu=true", true),
            (
                "feature.node.kubernetes.io/pci-0302_10de.present=true",
                true,
            ),
            ("feature.node.kubernetes.io/amd-nic=true", false),
            ("nvidia.com/gpu.present=false", false),
            ("cloud.google.com/gke-accelerator-count=4", false),
        ] {
            assert_eq!(
                has_gpus(&strings(labels), "", &Strings::new()),
                expected,
                "{labels}"
            );
        }
    }

    #[test]
    fn an_instance_type_marks_a_gpu_node_on_aws_alone() {
        for (provider_id, instance_type, expected) in [
            ("aws:///us-east-1a/i-1", "p6-b200.48xlarge", true),
            ("aws:///us-east-1a/i-1", "g4dn.xlarge", true),
            ("aws:///us-east-1a/i-1", "gr6.4xlarge", true),
            ("aws:///us-east-1a/i-1", "m7g.large", false),
            ("aws:///us-east-1a/i-1", "trn1.32xlarge", false),
            ("aws:///us-east-1a/i-1", "", false),
            ("linode://1", "g6-standard-2", false),
        ] {
            let labels = strings(&format!("{INSTANCE_TYPE}={instance_type}"));
            assert_eq!(
                has_gpus(&labels, provider_id, &Strings::new()),
                expected,
                "{instance_type}"
            );
        }
    }

    #[test]
    fn slices_and_partitions_are_gpus_and_network_cards_are_not() {
        let offered = strings(
            "cpu=96 amd.com/nic=8 amd.com/cpx_nps4=64 nvidia.com/gpu=0 nvidia.com/mig-1g.10gb=56 nvidia.com/hostdev=8",
        );
        assert_eq!(
            gpu_resources(&offered),
            [("amd.com/cpx_nps4", 64), ("nvidia.com/mig-1g.10gb", 56)]
        );
        assert!(has_gpus(&Strings::new(), "", &offered));
    }
}
