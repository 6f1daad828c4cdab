//! How many GPUs the clouds' usual instance types have.
//!
//! The count is the only limit that is built in, since a healthy node can miss the others: a tenant may
//! turn off CPU cores and leave out network interfaces, and some types wire their cards at x8.
//! Types with a fraction of a GPU, and those whose GPUs are attached to order, are left out.

/// A number of GPUs, and the types that have it.
type Group = (u32, &'static [&'static str]);

/// As the instance type reference of Karpenter's AWS provider has them.
#[rustfmt::skip]
const AWS: &[Group] = &[
    (1, &[
        "g4ad.xlarge", "g4ad.2xlarge", "g4ad.4xlarge",
        "g4dn.xlarge", "g4dn.2xlarge", "g4dn.4xlarge", "g4dn.8xlarge", "g4dn.16xlarge",
        "g5.xlarge", "g5.2xlarge", "g5.4xlarge", "g5.8xlarge", "g5.16xlarge",
        "g5g.xlarge", "g5g.2xlarge", "g5g.4xlarge", "g5g.8xlarge",
        "g6.xlarge", "g6.2xlarge", "g6.4xlarge", "g6.8xlarge", "g6.16xlarge",
        "g6e.xlarge", "g6e.2xlarge", "g6e.4xlarge", "g6e.8xlarge", "g6e.16xlarge",
        "g7.2xlarge", "g7.4xlarge", "g7.8xlarge",
        "g7e.2xlarge", "g7e.4xlarge", "g7e.8xlarge",
        "gr6.4xlarge", "gr6.8xlarge",
        "p5.4xlarge",
    ]),
    (2, &["g4ad.8xlarge", "g5g.16xlarge", "g5g.metal", "g7.12xlarge", "g7e.12xlarge"]),
    (4, &[
        "g4ad.16xlarge", "g4dn.12xlarge", "g5.12xlarge", "g5.24xlarge", "g6.12xlarge", "g6.24xlarge",
        "g6e.12xlarge", "g6e.24xlarge", "g7.24xlarge", "g7e.24xlarge",
    ]),
    (8, &[
        "g4dn.metal", "g5.48xlarge", "g6.48xlarge", "g6e.48xlarge", "g7.48xlarge", "g7e.48xlarge",
        "p3dn.24xlarge", "p4d.24xlarge", "p4de.24xlarge", "p5.48xlarge", "p5e.48xlarge", "p5en.48xlarge",
        "p6-b200.48xlarge", "p6-b300.48xlarge",
    ]),
];

/// The name of an A-series type ends in its number of GPUs.
#[rustfmt::skip]
const GCP: &[Group] = &[
    (1, &[
        "a2-highgpu-1g", "a2-ultragpu-1g",
        "g2-standard-4", "g2-standard-8", "g2-standard-12", "g2-standard-16", "g2-standard-32",
    ]),
    (2, &["a2-highgpu-2g", "a2-ultragpu-2g", "g2-standard-24"]),
    (4, &["a2-highgpu-4g", "a2-ultragpu-4g", "a4x-highgpu-4g", "g2-standard-48"]),
    (8, &[
        "a2-highgpu-8g", "a2-ultragpu-8g", "a3-highgpu-8g", "a3-megagpu-8g", "a3-edgegpu-8g",
        "a3-ultragpu-8g", "a4-highgpu-8g", "g2-standard-96",
    ]),
    (16, &["a2-megagpu-16g"]),
];

/// As the configurations of Azure's health checks have them.
#[rustfmt::skip]
const AZURE: &[Group] = &[
    (1, &["Standard_NC6s_v3", "Standard_NC24ads_A100_v4", "Standard_NC40ads_H100_v5"]),
    (2, &["Standard_NC12s_v3", "Standard_NC48ads_A100_v4", "Standard_NC80adis_H100_v5"]),
    (4, &["Standard_NC24s_v3", "Standard_NC24rs_v3", "Standard_NC96ads_A100_v4"]),
    (8, &[
        "Standard_ND40rs_v2", "Standard_ND96asr_v4", "Standard_ND96amsr_A100_v4",
        "Standard_ND96is_H100_v5", "Standard_ND96isr_H100_v5",
        "Standard_ND96is_H200_v5", "Standard_ND96isr_H200_v5", "Standard_ND96isrf_H200_v5",
        "Standard_ND96isr_MI300X_v5",
    ]),
];

/// The name of a shape ends in its number of GPUs.
#[rustfmt::skip]
const OCI: &[Group] = &[
    (1, &["VM.GPU2.1", "VM.GPU3.1", "VM.GPU.A10.1"]),
    (2, &["BM.GPU2.2", "VM.GPU3.2", "VM.GPU.A10.2"]),
    (4, &[
        "VM.GPU3.4", "BM.GPU.A10.4", "BM.GPU.L40S.4", "BM.GPU.L40S-NC.4",
        "BM.GPU.GB200.4", "BM.GPU.GB200-v2.4", "BM.GPU.GB200-v3.4", "BM.GPU.GB300.4",
    ]),
    (8, &[
        "BM.GPU4.8", "BM.GPU.B4.8", "BM.GPU.A100-v2.8", "BM.GPU.H100.8", "BM.GPU.H100T.8", "BM.GPU.H200.8",
        "BM.GPU.B200.8", "BM.GPU.B300.8", "BM.GPU.RTXPRO.8", "BM.GPU.MI300X.8", "BM.GPU.MI355X.8",
    ]),
];

/// Letter case is ignored, since Azure's tools differ in it.
pub(crate) fn gpu_count(instance_type: &str) -> Option<u32> {
    let mut groups = [AWS, GCP, AZURE, OCI].into_iter().flatten();
    let has_type = |names: &[&str]| {
        names
            .iter()
            .any(|name| name.eq_ignore_ascii_case(instance_type))
    };
    groups
        .find(|(_, names)| has_type(names))
        .map(|(count, _)| *count)
}
