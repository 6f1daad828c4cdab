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
            return Err("this must be more than zero, and at most 365 days");
        }
        Ok(Self(time))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Pods {
    namespace: Option<Namespace>,
    label: Option<Label>,
    action: Action,
    deadline: Option<Span>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Evict,
    Wait,
}

/// A pattern would match no pod, and those that it was meant to protect would be evicted.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Namespace(String);

impl TryFrom<String> for Namespace {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        if is_namespace(&name) {
            Ok(Self(name))
        } else {
            Err("namespace must be one exact name, not a pattern or a list")
        }
    }
}

/// So would a selector of any other form.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Label(String, Option<String>);

impl TryFrom<String> for Label {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (key, value) = text
            .split_once('=')
            .map_or((&*text, None), |(key, value)| (key, Some(value)));
        let is_value = |value: &str| value.is_empty() || is_key(value) && !value.contains('/');
        if !is_key(key) || !value.is_none_or(is_value) {
            return Err("label must be one KEY or KEY=VALUE, not a selector");
        }
        Ok(Self(key.into(), value.map(String::from)))
    }
}

fn pod_rules(all: Vec<Pods>) -> Result<Vec<PodRule>, String> {
    let mut rules = Vec::<PodRule>::new();
    for pods in all {
        let this = format!("rule {} of [[gate.repair.pods]]", rules.len() + 1);
        let action = match (pods.action, pods.deadline) {
            (Action::Evict, None) => PodAction::EvictAfter(Duration::ZERO),
            (Action::Evict, Some(_)) => {
                return Err(format!(
                    "{this}: deadline needs action = \"wait\"; change the action, or remove the deadline"
                ));
            }
            (Action::Wait, None) => PodAction::LetFinish,
            (Action::Wait, Some(deadline)) => PodAction::EvictAfter(deadline.0),
        };
        let rule = PodRule {
            namespace: pods.namespace.map(|name| name.0),
            label: pods.label.map(|Label(key, value)| (key, value)),
            action,
        };
        if let Some(earlier) = rules.iter().position(|earlier| earlier.covers(&rule)) {
            return Err(format!(
                "{this} can never apply, since rule {} matches all its pods first; reorder them or remove one",
                earlier + 1
            ));
        }
        rules.push(rule);
    }
    Ok(rules)
}

impl RepairSettings {
    /// The built-in reset and reboot, if an image is given for them.
    pub fn job(&self, time_limit: Duration) -> Result<Option<RemedyJob>, String> {
        let Some(image) = &self.image else {
            return Ok(None);
        };
        if image.is_empty() || image.contains(char::is_whitespace) {
            return Err("image must name a container image that contains wattchdog".into());
        }
        if !self.image_pull_secrets.iter().all(|name| is_name(name)) {
            return Err("image_pull_secrets must be a list of valid Secret names".into());
        }
        let host_root = self.host_root.clone().unwrap_or("/".into());
        if !host_root.starts_with('/') {
            return Err("host_root must be an absolute path".into());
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
        if self.drain && self.drain_budget == Some(0) {
            return Err("drain_budget must be at least 1; drain = false turns draining off".into());
        }
        let retest_every = match self.retest_every.map(|parsed| parsed.0) {
            Some(TimeOrOff(Some(time))) => Some(
                Span::try_from(time)
                    .map_err(|why| format!("retest_every: {why}; \"off\" is also allowed"))?
                    .0,
            ),
            Some(TimeOrOff(None)) => None,
            None => usual.retest_every,
        };
        Ok(RepairPolicy {
            drain: self.drain,
            drain_budget: self.drain_budget.unwrap_or(usual.drain_budget),
            pods: pod_rules(self.pods)?,
            probation: self.probation.map_or(usual.probation, |span| span.0),
            retest_every,
            device_taints: self.device_taints,
            ..usual
        })
    }
}
