//! How long this process's probes, checks, commits and API calls take. Each is also a debug line.
//!
//! Labels come from the code or the config, so the series never grow with the fleet.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use wattchdog_control::evidence::{Outcome, ProbeReport};
use wattchdog_control::gate::BatchRunEnd;

pub type Latencies = Family<Vec<(&'static str, String)>, Histogram, fn() -> Histogram>;

/// From 1 ms to 33 s.
fn of_calls() -> Latencies {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 16)))
}

static PROBES: LazyLock<Latencies> = LazyLock::new(|| {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.025, 2.0, 13)))
});
static CHECKS: LazyLock<Latencies> = LazyLock::new(|| {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.5, 2.0, 14)))
});
static COMMITS: LazyLock<Latencies> = LazyLock::new(of_calls);
static API_CALLS: LazyLock<Latencies> = LazyLock::new(of_calls);

/// Each with its name and its help.
pub fn all() -> [(&'static str, &'static str, &'static Latencies); 4] {
    [
        (
            "probe_duration_seconds",
            "This process's real completions.",
            &PROBES,
        ),
        (
            "gate_check_duration_seconds",
            "The gate's runs of one check on one batch.",
            &CHECKS,
        ),
        (
            "commit_duration_seconds",
            "This process's commits to the store.",
            &COMMITS,
        ),
        (
            "api_call_duration_seconds",
            "This process's calls to Kubernetes and to the cloud.",
            &API_CALLS,
        ),
    ]
}

fn observe(latencies: &Latencies, labels: &[(&'static str, &str)], took: Duration) {
    let labels = Vec::from_iter(
        labels
            .iter()
            .map(|(name, value)| (*name, (*value).to_owned())),
    );
    latencies.get_or_create(&labels).observe(took.as_secs_f64());
}

fn result_of<T, E>(result: &Result<T, E>) -> &'static str {
    if result.is_ok() { "ok" } else { "failed" }
}

pub(crate) fn probe(report: &ProbeReport) {
    let result = match report.outcome {
        Outcome::Passed { .. } => "passed",
        Outcome::Failed(..) => "failed",
        Outcome::Loading(_) => "loading",
        Outcome::QueueFull(_) => "queue_full",
        Outcome::Blind(..) => "blind",
    };
    tracing::debug!(result, took = ?report.took, "probe");
    observe(&PROBES, &[("result", result)], report.took);
}

pub(crate) fn check(check: &str, nodes: usize, end: &BatchRunEnd, took: Duration) {
    let result = match end {
        BatchRunEnd::Ended(_) => "ended",
        BatchRunEnd::TimedOut(_) => "timed_out",
        BatchRunEnd::NotStarted(_) => "not_started",
    };
    tracing::debug!(check, nodes, result, ?took, "check");
    observe(&CHECKS, &[("check", check), ("result", result)], took);
}

/// `of_loop` is `watch` or `gate`.
pub(crate) fn commit<T, E>(of_loop: &'static str, result: &Result<T, E>, took: Duration) {
    let result = result_of(result);
    tracing::debug!(result, ?took, "commit");
    observe(&COMMITS, &[("loop", of_loop), ("result", result)], took);
}

/// `call` is for the debug line alone.
pub fn api_call<T, E>(api: &'static str, call: &str, result: &Result<T, E>, took: Duration) {
    let result = result_of(result);
    tracing::debug!(api, call, result, ?took, "API call");
    observe(&API_CALLS, &[("api", api), ("result", result)], took);
}
