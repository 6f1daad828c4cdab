//! The config's `[gate.repair]` table.

use std::time::Duration;

use serde::Deserialize;
use wattchdog_adapters::kubernetes::{RemedyJob, is_key, is_name, is_namespace};
use wattchdog_app::values::{Parsed, Time, TimeOrOff};
use wattchdog_control::gate::{PodAction, PodRule, RepairPolicy};

const LONGEST_TIME: Duration = Duration::from_hours(365 * 24);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RepairSettings {
    drain: bool,
    drain_budget: Option<u32>,
    pods: Vec<Pods>,
    probation: Option<Span>,
    retest_every: Option<Parsed<TimeOrOff>>,
    device_taints: bool,
    image: Option<String>,
    image_pull_secrets: Vec<String>,
    host_root: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Time")]
struct Span(Duration);

impl TryFrom<Time> for Span {
    type Error = &'static str;

    fn try_from(Time(time): Time) -> Result<Self, Self::Error> {
        if time.is_zero() || time > LONGEST_TIME {
            return Err("this is more than zero, and at most 365 days");
        }
        Ok(Self(time))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "RawPods")]
struct Pods(PodRule);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawPods {
    namespace: Option<String>,
    label: Option<String>,
    action: Action,
    deadline: Option<Span>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Evict,
    Wait,
}

/// A selector of any other form would match no pod, and those that it was meant to protect would be evicted.
fn label(text: &str) -> Result<(String, Option<String>), &'static str> {
    let (key, value) = text
        .split_once('=')
        .map_or((text, None), |(key, value)| (key, Some(value)));
    let is_value = |value: &str| value.is_empty() || is_key(value) && !value.contains('/');
    if !is_key(key) || !value.is_none_or(is_value) {
        return Err("a label is one KEY or KEY=VALUE");
    }
    Ok((key.into(), value.map(String::from)))
}

impl TryFrom<RawPods> for Pods {
    type Error = &'static str;

    fn try_from(raw: RawPods) -> Result<Self, Self::Error> {
        if !raw.namespace.as_deref().is_none_or(is_namespace) {
            return Err("a namespace is one whole name");
        }
        let action = match (raw.action, raw.deadline) {
            (Action::Evict, None) => PodAction::EvictAfter(Duration::ZERO),
            (Action::Evict, Some(_)) => return Err("a deadline goes with action = \"wait\""),
            (Action::Wait, None) => PodAction::LetFinish,
            (Action::Wait, Some(deadline)) => PodAction::EvictAfter(deadline.0),
        };
        Ok(Self(PodRule {
            namespace: raw.namespace,
            label: raw.label.as_deref().map(label).transpose()?,
            action,
        }))
    }
}

impl RepairSettings {
    /// The built-in reset and reboot, if an image is given for them.
    pub fn job(&self, time_limit: Duration) -> Result<Option<RemedyJob>, String> {
        let Some(image) = &self.image else {
            return Ok(None);
        };
        if image.is_empty() || image.contains(char::is_whitespace) {
            return Err("image is the name of an image that has wattchdog".into());
        }
        if !self.image_pull_secrets.iter().all(|name| is_name(name)) {
            return Err("image_pull_secrets has the names of Secrets".into());
        }
        let host_root = self.host_root.clone().unwrap_or("/".into());
        if !host_root.starts_with('/') {
            return Err("host_root begins with a slash".into());
        }
        Ok(Some(RemedyJob {
            image: image.clone(),
            pull_secrets: self.image_pull_secrets.clone(),
            host_root,
            time_limit,
        }))
    }

    pub fn warning(&self) -> Option<String> {
        (!self.drain && !self.pods.is_empty())
            .then(|| "[[gate.repair.pods]] is not used unless drain = true".into())
    }

    /// What this table does not set is taken from `usual`.
    pub fn policy(self, usual: RepairPolicy) -> Result<RepairPolicy, String> {
        let retest_every = match self.retest_every.map(|parsed| parsed.0) {
            Some(TimeOrOff(Some(time))) => Some(
                Span::try_from(time)
                    .map_err(|why| format!("retest_every: {why}"))?
                    .0,
            ),
            Some(TimeOrOff(None)) => None,
            None => usual.retest_every,
        };
        Ok(RepairPolicy {
            drain: self.drain,
            drain_budget: self.drain_budget.unwrap_or(usual.drain_budget),
            pods: self.pods.into_iter().map(|pods| pods.0).collect(),
            probation: self.probation.map_or(usual.probation, |span| span.0),
            retest_every,
            device_taints: self.device_taints,
            ..usual
        })
    }
}
