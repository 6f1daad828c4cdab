use std::collections::BTreeMap;
use std::time::Duration;

use wattchdog_health::checks::CheckSpec;
use wattchdog_health::{Judge, Phase, Profile, ladder, ledger};

use super::Node;
use super::drain::PodRule;

#[derive(Clone)]
pub struct Policy {
    /// Signs what the gate writes to the ledger.
    pub name: String,
    pub enforce: bool,
    /// In order, beginning with identity.
    pub checks: Vec<CheckSpec>,
    pub batch_size: usize,
    /// Batches at once.
    pub parallel: usize,
    /// How long a node waits for others to share its batch.
    pub gather: Duration,
    /// The first pause before a node that was kept back is tested again.
    pub retry: Duration,
    pub deadline: Duration,
    pub replace: bool,
    pub max_held: usize,
    pub held_after: Duration,
    pub hold_for_replacement: Option<Duration>,
    pub terminations: Allowance,
    pub returners: Allowance,
    pub repair: RepairPolicy,
    pub can_report: bool,
    pub can_terminate: bool,
    /// Where there are agents: how long a new node's may take to find its driver.
    pub agent_wait: Option<Duration>,
    /// The share of the nodes that have served which no re-taint may go below.
    pub floor: f64,
    pub judge: Judge,
    /// By instance type, or `default`.
    pub profiles: BTreeMap<String, Profile>,
    pub ledger: ledger::Policy,
}

#[derive(Clone)]
pub struct RepairPolicy {
    /// What resets and reboots. Without it, a node that needs either is kept back.
    pub remedy: Option<RemedyRunner>,
    /// Nodes an hour.
    pub remedy_budget: u32,
    /// For a remedy to run, and for its node to come back.
    pub remedy_time: Duration,
    pub drain: bool,
    /// Nodes an hour.
    pub drain_budget: u32,
    /// The first that matches a pod holds.
    pub pods: Vec<PodRule>,
    pub probation: Duration,
    /// How often an idle node takes its load tests again.
    pub retest_every: Option<Duration>,
    /// Taint one faulty GPU through DRA, and leave its node in service until it is idle.
    pub device_taints: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RemedyRunner {
    /// The user's.
    Command,
    /// Our own, on each node.
    Job,
}

impl Default for RepairPolicy {
    fn default() -> Self {
        Self {
            remedy: None,
            remedy_budget: ladder::DEFAULT_BUDGET,
            remedy_time: Duration::from_mins(30),
            drain: false,
            drain_budget: 10,
            pods: Vec::new(),
            probation: ladder::DEFAULT_PROBATION,
            retest_every: Some(Duration::from_hours(7 * 24)),
            device_taints: false,
        }
    }
}

/// Nodes an hour: a number, or a share of the fleet if that is more.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub nodes: u32,
    pub share: f64,
}

impl Allowance {
    pub fn of(self, fleet: usize) -> u32 {
        self.nodes.max((self.share * fleet as f64 + 1e-9) as u32)
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            name: "gate".into(),
            enforce: false,
            checks: CheckSpec::list(&[Phase::Identity]),
            batch_size: 50,
            parallel: 20,
            gather: Duration::from_millis(500),
            retry: Duration::from_secs(10),
            deadline: Duration::from_secs(1800),
            replace: false,
            max_held: 10,
            held_after: Duration::ZERO,
            hold_for_replacement: None,
            terminations: Allowance {
                nodes: 10,
                share: 0.05,
            },
            returners: Allowance {
                nodes: 50,
                share: 0.25,
            },
            repair: RepairPolicy::default(),
            can_report: false,
            can_terminate: false,
            agent_wait: None,
            floor: crate::floor::DEFAULT_FLOOR,
            judge: Judge::default(),
            profiles: BTreeMap::new(),
            ledger: ledger::Policy::default(),
        }
    }
}

impl Policy {
    pub(super) fn profile(&self, node: &Node) -> Profile {
        let named = self
            .profiles
            .get(&node.instance_type)
            .or(self.profiles.get("default"));
        let profile = named.cloned().unwrap_or_default();
        let sold = Profile {
            gpus: node.gpus,
            counts_whole_machine: true,
            ..Profile::default()
        };
        profile
            .or(sold)
            .or(Profile::built_in(&node.instance_type).unwrap_or_default())
    }
}

/// Doubles with each failure after the first, up to five minutes or `first` if that is longer.
pub(super) fn back_off(first: Duration, failures: u32) -> Duration {
    first
        .saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)))
        .min(first.max(Duration::from_secs(300)))
}
