//! One run of nccl-tests on two nodes, as two Jobs with the same spec.
//!
//! The worker starts first, and waits. The launcher is then given the worker's address, and its log is the pair's report.

use tokio::time::{Instant, sleep};
use wattchdog_control::gate::Target;
use wattchdog_health::checks::short_name;

use super::jobs::{JOB_LABEL, JobEnd, POLL, Run, on_nodes};
use super::objects::PodObject;
use super::{JobSpec, Jobs};

fn address<'a>(pods: &'a [PodObject], run: &Run) -> Option<&'a str> {
    let pod = pods
        .iter()
        .find(|pod| pod.label(JOB_LABEL) == Some(&run.name))?;
    Some(&*pod.status.ip).filter(|address| !address.is_empty() && run.hindrance.is_none())
}

impl Jobs {
    /// Tells of the launcher's end, if that comes within the time limit.
    pub(super) async fn run_pair(
        &self,
        spec: &JobSpec,
        launcher: &Target,
        worker: &Target,
        tell: impl AsyncFn(&Target, JobEnd),
    ) -> Result<(), String> {
        let selector = on_nodes(&[launcher.clone(), worker.clone()]);
        self.clear(&selector).await?;
        let mut runs = [launcher, worker].map(|node| Run::new("fabric", node));
        let end = self
            .follow_pair(spec, [launcher, worker], &mut runs, &selector)
            .await;
        for run in &runs {
            let _ = self.delete(&format!("{JOB_LABEL}={}", run.name)).await;
        }
        if let Some(end) = end {
            tell(launcher, end).await;
        }
        Ok(())
    }

    async fn follow_pair(
        &self,
        spec: &JobSpec,
        [launcher, worker]: [&Target; 2],
        [launching, working]: &mut [Run<'_>; 2],
        selector: &str,
    ) -> Option<JobEnd> {
        let deadline = Instant::now() + spec.time_limit;
        let worker_spec = spec.with(&short_name(&worker.name), &[("WATTCHDOG_ROLE", "worker")]);
        let mut launcher_spec = None;
        while Instant::now() < deadline {
            match (self.list_pods(selector).await, &launcher_spec) {
                (Err(why), _) => {
                    launching.hindrance = Some(format!("its pod cannot be seen: {why}"))
                }
                (Ok(pods), Some(spec)) => {
                    if let Some(end) = self.advance(spec, launching, &pods).await {
                        return Some(end);
                    }
                }
                (Ok(pods), None) => {
                    if let Some(end) = self.advance(&worker_spec, working, &pods).await {
                        let why = match end {
                            JobEnd::NotStarted(why) => why,
                            JobEnd::Ran { failure, .. } => {
                                failure.unwrap_or("it ended, and must wait for the launcher".into())
                            }
                        };
                        return Some(JobEnd::NotStarted(format!(
                            "the worker on {}: {why}",
                            worker.name
                        )));
                    }
                    let variables =
                        |peer| [("WATTCHDOG_ROLE", "launcher"), ("WATTCHDOG_PEER", peer)];
                    launcher_spec = address(&pods, working)
                        .map(|peer| spec.with(&short_name(&launcher.name), &variables(peer)));
                }
            }
            sleep(POLL).await;
        }
        working
            .hindrance
            .take()
            .or(launching.hindrance.take())
            .map(JobEnd::NotStarted)
    }
}
