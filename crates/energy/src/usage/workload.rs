//! The name that a pod keeps when it is deployed again.

use std::collections::BTreeSet;

use crate::read::Owner;

/// Kubernetes makes its random suffixes of these, so that they spell no word.
const SUFFIX_LETTERS: &str = "bcdfghjklmnpqrstvwxz2456789";
/// Kubeflow's operators number a job's pods by role.
const ROLES: [&str; 5] = ["worker", "master", "launcher", "chief", "ps"];

fn is_number(part: &str) -> bool {
    !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_random(part: &str) -> bool {
    part.chars().all(|letter| SUFFIX_LETTERS.contains(letter))
}

/// A ReplicaSet's hash, or the minute of a CronJob's run.
fn is_revision(part: &str) -> bool {
    let is_hex =
        part.bytes().all(|byte| byte.is_ascii_hexdigit()) && part.contains(char::is_numeric);
    (8..=10).contains(&part.len()) && (is_random(part) || is_hex)
        || (6..=7).contains(&part.len()) && is_hex
}

/// The Deployment, StatefulSet, DaemonSet or Job that a pod's name comes from. A bare pod keeps its own.
pub fn of_pod(pod: &str) -> String {
    let parts = Vec::from_iter(pod.split('-'));
    let dropped = match parts[..] {
        [_, .., revision, suffix] if suffix.len() == 5 && is_revision(revision) => 2,
        [_, .., role, index] if is_number(index) && ROLES.contains(&role) => 2,
        [_, .., index, suffix] if suffix.len() == 5 && is_random(suffix) && is_number(index) => 2,
        [_, .., suffix] if suffix.len() == 5 && is_random(suffix) => 1,
        [_, .., index] if is_number(index) && index.len() <= 4 => 1,
        _ => 0,
    };
    parts[..parts.len() - dropped].join("-")
}

/// A LeaderWorkerSet names a worker after its leader: `vllm-0-1` works for `vllm-0`.
/// `pods` are all that are known, each after its namespace.
pub fn leader<'a>(owner: &'a Owner, pods: &BTreeSet<(&str, &str)>) -> Option<&'a str> {
    let (leader, index) = owner.pod.rsplit_once('-')?;
    let is_numbered = is_number(index) && leader.rsplit('-').next().is_some_and(is_number);
    (is_numbered && pods.contains(&(&*owner.namespace, leader))).then_some(leader)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pod_is_named_after_its_controller() {
        for (pod, workload) in [
            ("llama-70b-7d9f8c6b54-x2k9p", "llama-70b"),
            ("nightly-eval-29471280-5kq8z", "nightly-eval"),
            ("jupyter-alice-0", "jupyter-alice"),
            ("pretrain-worker-12", "pretrain"),
            ("pretrain-3-bq7zt", "pretrain"),
            ("finetune-bq7zt", "finetune"),
            ("jupyter-alice", "jupyter-alice"),
            ("llama-70b", "llama-70b"),
            ("worker-0", "worker"),
            ("7", "7"),
        ] {
            assert_eq!(super::of_pod(pod), workload);
        }
    }
}
