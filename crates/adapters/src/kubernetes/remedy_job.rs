//! The built-in reset and reboot: a privileged Job that runs `wattchdog remedy` on the node.

use std::cell::Cell;
use std::time::Duration;

use serde_json::json;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::Remedy;
use wattchdog_control::gate::RemedyOutcome;
use wattchdog_health::ladder::RemedyKind;

use super::jobs::JobEnd;
use super::{JobSpec, Jobs};
use crate::secrets::quote;

/// From the inspection that found the node idle. A Job that a dead gate has left behind does nothing after it.
const STARTS_WITHIN: Duration = Duration::from_mins(2);

#[derive(Clone)]
pub struct RemedyJob {
    /// It has `wattchdog` on its path.
    pub image: String,
    pub pull_secrets: Vec<String>,
    pub host_root: String,
    pub time_limit: Duration,
}

impl RemedyJob {
    fn spec(&self, permit: &Permit<Remedy>) -> JobSpec {
        let Remedy { kind, boot, .. } = permit.on();
        let not_after = permit.dated().wall_after(STARTS_WITHIN);
        let command = [
            "wattchdog".into(),
            "remedy".into(),
            kind.to_string(),
            "--root=/host".into(),
            format!("--boot={boot}"),
            format!("--not-after={not_after:.0}"),
        ];
        let pod = json!({
            // systemd takes no order from a process that seems to be in a chroot.
            "hostPID": true,
            "enableServiceLinks": false,
            "imagePullSecrets": Vec::from_iter(self.pull_secrets.iter().map(|name| json!({"name": name}))),
            "containers": [{
                "name": "remedy",
                "image": self.image,
                "imagePullPolicy": "IfNotPresent",
                "command": command,
                // Why it refuses to start is then in the pod's status.
                "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {"privileged": true, "runAsUser": 0},
                "volumeMounts": [{"name": "host", "mountPath": "/host", "mountPropagation": "HostToContainer"}],
            }],
            "volumes": [{"name": "host", "hostPath": {"path": self.host_root, "type": "Directory"}}],
        });
        JobSpec::without_gpus(pod, self.time_limit)
    }

    pub async fn run(&self, jobs: &Jobs, permit: Permit<Remedy>) -> RemedyOutcome {
        let Remedy { target, kind, .. } = permit.on();
        let end = Cell::new(None);
        let keep = async |_: &_, job_end| end.set(Some(job_end));
        if let Err(why) = jobs
            .run_on(
                &kind.to_string(),
                &self.spec(&permit),
                std::slice::from_ref(target),
                keep,
            )
            .await
        {
            return RemedyOutcome::NotStarted(why);
        }
        match (end.take(), kind) {
            (None, _) => RemedyOutcome::Failed("its Job did not end in time".into()),
            (Some(JobEnd::NotStarted(why)), _) => RemedyOutcome::NotStarted(quote(&why)),
            (
                Some(JobEnd::Ran {
                    log,
                    failure: Some(failure),
                }),
                _,
            ) => {
                let said = log.lines().rfind(|line| !line.trim().is_empty());
                RemedyOutcome::Failed(quote(said.unwrap_or(&failure)))
            }
            (Some(JobEnd::Ran { .. }), RemedyKind::Reset) => RemedyOutcome::Reset,
            (Some(JobEnd::Ran { .. }), RemedyKind::Reboot) => RemedyOutcome::Ran,
        }
    }
}
