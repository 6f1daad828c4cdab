//! The config's `[gate]` table.

mod agents;
mod checks;
mod fabric;
mod jobs;
mod plan;
mod repair;

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;
use wattchdog_adapters::commands::{Commands, Timed};
use wattchdog_adapters::kubernetes::{CONDITION, Keys, is_key};
use wattchdog_adapters::providers::{Provider, ProviderName, aws};

use wattchdog_health::checks::{CheckSpec, Runner, Tool};

use wattchdog_control::gate::{Allowance, MonitorCondition, Policy, RemedyRunner, RepairPolicy};
use wattchdog_energy::cost::Share;
use wattchdog_health::{Phase, Profile, Verdict};

use plan::JobFile;
pub use plan::{Gate, Plan};
use wattchdog_app::check;
use wattchdog_app::values::{Invalid, Name, Time, blame, require};

const STEPS: [Step; 5] = [
    Step::Identity,
    Step::Host,
    Step::Hardware,
    Step::Diagnostics,
    Step::Network,
];

const LINGER: Duration = Duration::from_secs(10);
const LONGEST_TIME: Duration = Duration::from_secs(30 * 86_400);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateSettings {
    platform: Platform,
    name: Option<Name>,
    enforce: bool,
    context: Option<String>,
    selector: String,
    taint: Option<String>,
    held_taint: Option<String>,
    batch_size: Option<usize>,
    parallel: Option<usize>,
    gather: Option<Time>,
    linger: Option<Time>,
    retry: Option<Time>,
    deadline: Option<Time>,
    replace: bool,
    max_held: Option<usize>,
    held_after: Option<Time>,
    terminate_with: ProviderName,
    aws_region: Option<String>,
    hold_for_replacement: Option<Time>,
    budget: Option<u32>,
    budget_share: Option<String>,
    returner_budget: Option<u32>,
    returner_budget_share: Option<String>,
    remedy_budget: Option<u32>,
    floor: Option<String>,
    conditions: BTreeMap<String, Verdict>,
    agents: Option<agents::AgentSettings>,
    jobs: jobs::JobSettings,
    repair: repair::RepairSettings,
    checks: Vec<checks::ExtraCheck>,
    fabric: Option<fabric::FabricSettings>,
    commands: BTreeMap<Step, String>,
    timeouts: BTreeMap<Step, Time>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Platform {
    #[default]
    Kubernetes,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Step {
    Identity,
    Host,
    Hardware,
    Diagnostics,
    Network,
    Remedy,
    Report,
    Terminate,
}

/// Our taints are `NoSchedule`, which may be spelt out.
fn taint_key(key: &'static str, text: Option<&str>, usual: String) -> Result<String, Invalid> {
    let Some(text) = text.map(|text| text.strip_suffix(":NoSchedule").unwrap_or(text)) else {
        return Ok(usual);
    };
    require(
        key,
        is_key(text),
        "this is not a valid taint key; write it like example.com/gpu-check",
    )?;
    let prefix = text.split_once('/').map_or("", |parts| parts.0);
    let is_taken = [
        "node.kubernetes.io",
        "node-role.kubernetes.io",
        "node.cloudprovider.kubernetes.io",
    ]
    .contains(&prefix);
    require(
        key,
        !is_taken && text != "nvidia.com/gpu",
        "this taint belongs to another controller; choose a key of your own",
    )?;
    Ok(text.to_owned())
}

/// A number that is given alone is the whole budget.
fn allowance(
    key: &'static str,
    nodes: Option<u32>,
    share: Option<&str>,
    usual: Allowance,
) -> Result<Allowance, Invalid> {
    let share = share
        .map(str::parse::<Share>)
        .transpose()
        .map_err(blame(key))?;
    let share = share.map_or(if nodes.is_some() { 0.0 } else { usual.share }, Share::get);
    Ok(Allowance {
        nodes: nodes.unwrap_or(usual.nodes),
        share,
    })
}

impl GateSettings {
    fn time_limit(&self, step: Step) -> Duration {
        let minutes = match step {
            Step::Identity | Step::Host | Step::Hardware => 2,
            Step::Diagnostics | Step::Remedy => 30,
            Step::Network => 15,
            Step::Report | Step::Terminate => 10,
        };
        self.timeouts
            .get(&step)
            .map_or(Duration::from_secs(60 * minutes), |time| time.0)
    }

    fn timed(&self, step: Step, folder: &Path) -> Option<Timed> {
        let (command, folder) = (
            self.commands.get(&step)?.clone(),
            Path::new(".").join(folder),
        );
        Some(Timed {
            command,
            folder,
            time_limit: self.time_limit(step),
        })
    }

    /// Each condition's type, the status that is a fault, and its verdict.
    fn monitor_conditions(&self) -> Result<Vec<(String, String, Verdict)>, Invalid> {
        let monitor_condition = |(text, verdict): (&String, &Verdict)| {
            let (kind, status) = text.split_once('=').unwrap_or((text, "True"));
            let why = "each key must be a node condition's type; add =False if the status False means a fault";
            require(
                "conditions",
                is_key(kind) && ["True", "False"].contains(&status),
                why,
            )?;
            require(
                "conditions",
                kind != CONDITION,
                "the gate sets this condition itself; remove it from the list",
            )?;
            let why = "each value must be config, reset, reboot, lost or condemn";
            require("conditions", *verdict > Verdict::Inconclusive, why)?;
            Ok((kind.to_owned(), status.to_owned(), *verdict))
        };
        self.conditions.iter().map(monitor_condition).collect()
    }

    fn check(&self) -> Result<(), Invalid> {
        let (Platform::Kubernetes, has) =
            (&self.platform, |step| self.commands.contains_key(&step));
        require(
            "commands",
            has(Step::Identity) || self.agents.is_some(),
            "[gate.commands] needs an identity command, unless there is a [gate.agents]",
        )?;
        require(
            "commands",
            self.commands
                .values()
                .all(|command| !command.trim().is_empty()),
            "a command is empty",
        )?;
        let is_sane = |time: &Time| !time.0.is_zero() && time.0 <= LONGEST_TIME;
        require(
            "timeouts",
            self.timeouts.values().all(is_sane),
            "each timeout must be more than zero, and at most 30 days",
        )?;
        for (key, time) in [
            ("retry", self.retry),
            ("deadline", self.deadline),
            ("hold_for_replacement", self.hold_for_replacement),
        ] {
            require(
                key,
                time.as_ref().is_none_or(is_sane),
                "this must be more than zero, and at most 30 days",
            )?;
        }
        for (key, time) in [
            ("gather", self.gather),
            ("linger", self.linger),
            ("held_after", self.held_after),
        ] {
            require(
                key,
                time.is_none_or(|time| time.0 <= LONGEST_TIME),
                "this must be at most 30 days",
            )?;
        }
        for (key, count) in [("batch_size", self.batch_size), ("parallel", self.parallel)] {
            require(
                key,
                count.is_none_or(|count| (1..=1000).contains(&count)),
                "this must be from 1 to 1000",
            )?;
        }
        let is_command = self.terminate_with == ProviderName::Command;
        require(
            "terminate_with",
            !is_command || has(Step::Terminate),
            "[gate.commands] has no terminate command",
        )?;
        let why = "this needs a terminate_with other than \"none\"";
        require(
            "replace",
            !self.replace || self.terminate_with != ProviderName::None,
            why,
        )?;
        require(
            "aws_region",
            self.aws_region.as_deref().is_none_or(aws::is_region),
            "this is not an AWS region; write it like us-east-1",
        )
    }

    /// Every check in the order in which they run, and the files of those that are Jobs.
    fn checks(
        &mut self,
        folder: &Path,
    ) -> Result<(Vec<CheckSpec>, BTreeMap<String, JobFile>), Invalid> {
        self.jobs.validate().map_err(blame("jobs"))?;
        let mut specs = Vec::new();
        let mut job_files = BTreeMap::new();
        for (phase, step) in Phase::ALL.into_iter().zip(STEPS) {
            let runner = match (self.commands.get(&step), self.jobs.file(phase)) {
                (Some(_), Some(_)) => {
                    return Err(blame("jobs")(
                        "a phase is in both [gate.jobs] and [gate.commands]; give it a Job or a command, not both".into(),
                    ));
                }
                (Some(command), None) => Runner::Command {
                    command: command.clone(),
                    tool: Tool::Unknown,
                },
                (None, Some(file)) => {
                    job_files.insert(
                        phase.to_string(),
                        JobFile {
                            path: folder.join(file),
                            key: "jobs",
                            item: None,
                        },
                    );
                    Runner::Job
                }
                (None, None) if self.agents.is_some() && phase.is_cheap() => Runner::Collector,
                (None, None) => continue,
            };
            specs.push(CheckSpec::of_phase(phase, runner, self.time_limit(step)));
        }

        if let Some(fabric) = &self.fabric {
            let spec = fabric
                .validate(self.time_limit(Step::Network))
                .map_err(blame("fabric"))?;
            if let Some(file) = &fabric.job {
                job_files.insert(
                    spec.name.clone(),
                    JobFile {
                        path: folder.join(file),
                        key: "fabric",
                        item: None,
                    },
                );
            }
            specs.push(spec);
        }
        for (item, extra) in std::mem::take(&mut self.checks).into_iter().enumerate() {
            let invalid = |why| Invalid::new("checks", why).in_item(Some(item));
            let time_limit = self.time_limit(STEPS[extra.phase() as usize]);
            let (spec, job_file) = extra.validate(time_limit).map_err(invalid)?;
            if specs.iter().any(|other| other.name == spec.name) {
                return Err(invalid(format!(
                    "two are named {:?}; give each check its own name",
                    spec.name
                )));
            }
            if let Some(file) = job_file {
                job_files.insert(
                    spec.name.clone(),
                    JobFile {
                        path: folder.join(file),
                        key: "checks",
                        item: Some(item),
                    },
                );
            }
            specs.push(spec);
        }
        // A node that fails by itself must not take a group with it.
        specs.sort_by_key(|spec| (spec.phase, spec.group.is_some()));
        Ok((specs, job_files))
    }

    /// It reads no file. Relative paths start from `folder`.
    pub fn validate(
        mut self,
        check: &check::settings::CheckSettings,
        folder: &Path,
    ) -> Result<Plan, Invalid> {
        self.check()?;
        let (usual, keys) = (Policy::default(), Keys::default());
        let monitor_conditions = self.monitor_conditions()?;
        let keys = Keys {
            rack: self
                .fabric
                .as_ref()
                .and_then(|fabric| fabric.rack_label.clone()),
            monitor_conditions: monitor_conditions
                .iter()
                .map(|(kind, status, _)| (kind.clone(), status.clone()))
                .collect(),
            gate: taint_key("taint", self.taint.as_deref(), keys.gate)?,
            held: taint_key("held_taint", self.held_taint.as_deref(), keys.held)?,
        };
        require(
            if self.taint.is_some() {
                "taint"
            } else {
                "held_taint"
            },
            keys.gate != keys.held,
            "taint and held_taint must differ",
        )?;
        let (checks, job_files) = self.checks(folder)?;
        let commands = Commands {
            folder: Path::new(".").join(folder),
            remedy: self.timed(Step::Remedy, folder),
            report: self.timed(Step::Report, folder),
            terminate: self.timed(Step::Terminate, folder),
            linger: self.linger.map_or(LINGER, |time| time.0),
            ..Commands::default()
        };
        let remedy_time = self.time_limit(Step::Remedy);
        let remedy_job = self.repair.job(remedy_time).map_err(blame("repair"))?;
        let (remedy, remedy_job) = match (&commands.remedy, remedy_job) {
            (Some(_), _) => (Some(RemedyRunner::Command), None),
            (None, Some(job)) => (Some(RemedyRunner::Job), Some(job)),
            (None, None) => (None, None),
        };
        let repair_warning = self.repair.warning();
        let repair = self
            .repair
            .policy(RepairPolicy {
                remedy,
                remedy_budget: self.remedy_budget.unwrap_or(usual.repair.remedy_budget),
                remedy_time,
                ..usual.repair
            })
            .map_err(blame("repair"))?;
        let agents = self
            .agents
            .map(|agents| {
                agents
                    .validate(folder, &checks[0].runner)
                    .map_err(blame("agents"))
            })
            .transpose()?;
        let mut judge = check.judge(Profile::default());
        judge.verdicts.extend(
            monitor_conditions
                .into_iter()
                .map(|(kind, _, verdict)| (MonitorCondition::rule(&kind), verdict)),
        );
        let floor = self
            .floor
            .map(|share| share.parse::<Share>().map_err(blame("floor")))
            .transpose()?;
        let time = |given: Option<Time>, usual| given.map_or(usual, |time| time.0);
        let policy = Policy {
            name: self.name.map_or(usual.name, |name| name.0),
            enforce: self.enforce,
            checks,
            batch_size: self.batch_size.unwrap_or(usual.batch_size),
            parallel: self.parallel.unwrap_or(usual.parallel),
            gather: time(self.gather, usual.gather),
            retry: time(self.retry, usual.retry),
            deadline: time(self.deadline, usual.deadline),
            replace: self.replace,
            max_held: self.max_held.unwrap_or(usual.max_held),
            held_after: time(self.held_after, usual.held_after),
            hold_for_replacement: self.hold_for_replacement.map(|time| time.0),
            terminations: allowance(
                "budget_share",
                self.budget,
                self.budget_share.as_deref(),
                usual.terminations,
            )?,
            returners: allowance(
                "returner_budget_share",
                self.returner_budget,
                self.returner_budget_share.as_deref(),
                usual.returners,
            )?,
            repair,
            can_report: commands.report.is_some() || self.terminate_with.can_report(),
            can_terminate: self.terminate_with != ProviderName::None,
            agent_wait: agents.as_ref().map(|agents| agents.wait),
            floor: floor.map_or(usual.floor, Share::get),
            judge,
            profiles: check.profiles.clone(),
            ledger: check.policy(),
        };
        let is_idle = commands.terminate.is_some() && self.terminate_with != ProviderName::Command;
        let mut warnings = Vec::from_iter(is_idle.then(|| {
            "the terminate command is not used unless terminate_with = \"command\"".into()
        }));
        warnings.extend(agents.as_ref().and_then(agents::Plan::warning));
        warnings.extend(repair_warning);
        let provider = Rc::new(Provider::new(self.terminate_with, self.aws_region));
        Ok(Plan {
            policy,
            warnings,
            context: self.context,
            selector: self.selector,
            keys,
            commands,
            jobs: self.jobs,
            job_files,
            remedy_job,
            agents,
            provider,
        })
    }
}
