//! The gate with each reply under the test's control, for the races and limits that a simulated cloud seldom meets.

mod acting;
mod checks;
mod control_runs;
mod draining;
mod examining;
mod following;
mod groups;
mod history;
mod idle_retests;
mod next_steps;
mod records;
mod remedying;
mod retainting;
mod routine;
mod setbacks;

use wattchdog_health::Phase;
use wattchdog_health::ledger::{self, Event as Decision};
use wattchdog_health::{GpuUuid, Serial};

use super::*;
use crate::authority::gate::{self as authority, Situation};

const ALL_GO: [Phase; 3] = [Phase::Identity, Phase::Hardware, Phase::Diagnostics];

/// A node's name is one letter, and it has one card.
fn uuid(name: &str) -> String {
    format!(
        "GPU-1b2c3d4e-5f60-4d1e-8a7b-b5c6d7e8f9{:02x}",
        name.as_bytes()[0]
    )
}

fn serial(name: &str) -> String {
    format!("1650000000{:03}", name.as_bytes()[0])
}

fn identity(name: &str) -> String {
    format!("uuid, serial\n{}, {}\n", uuid(name), serial(name))
}

fn hardware(name: &str, field: &str, value: &str) -> String {
    format!(
        "uuid, remapped_rows.pending, {field}\n{}, No, {value}\n",
        uuid(name)
    )
}

fn broken(name: &str) -> String {
    hardware(name, "remapped_rows.failure", "Yes")
}

fn needs(name: &str, action: &str) -> String {
    hardware(name, "gpu_recovery_action", action)
}

fn diagnosis(serial: &str, error: Option<u32>) -> String {
    let result = error.map_or(r#""Pass""#.into(), |id| {
        format!(r#""Fail", "warnings": [{{"error_id": {id}, "warning": "a"}}]"#)
    });
    let tests = format!(
        r#"[{{"name": "GPU Memory", "results": [{{"gpu_id": "0", "status": {result}}}]}}]"#
    );
    format!(
        r#"{{"DCGM GPU Diagnostic": {{"test_categories": [{{"category": "Hardware", "tests": {tests}}}]}}, "GPU Device Serials": {{"0": "{serial}"}}}}"#
    )
}

fn policy() -> Policy {
    let phases = [Phase::Identity, Phase::Hardware];
    Policy {
        enforce: true,
        can_terminate: true,
        checks: CheckSpec::list(&phases),
        gather: Duration::ZERO,
        ..Policy::default()
    }
}

/// Any node may be taken out of service, even the last.
fn without_floor() -> Policy {
    Policy {
        floor: 0.0,
        ..policy()
    }
}

fn remedies(an_hour: u32) -> RepairPolicy {
    RepairPolicy {
        remedy: Some(RemedyRunner::Command),
        remedy_budget: an_hour,
        ..RepairPolicy::default()
    }
}

fn node(name: &str) -> Node {
    let target = Target {
        uid: name.into(),
        name: name.into(),
        provider_id: format!("aws:///zone/i-{name}"),
    };
    let created = Some(Timestamp::UNIX_EPOCH);
    Node {
        target,
        version: 5,
        gate_taint: Some(0),
        is_ready: true,
        has_gpus: true,
        created,
        ..Node::default()
    }
}

fn text(text: impl Into<String>) -> Report {
    Report {
        text: text.into(),
        ..Report::default()
    }
}

/// A world that answers at once, but for the effects that are `held`.
struct Rig {
    gate: Gate,
    now: Duration,
    wake: Option<Duration>,
    nodes: BTreeMap<String, Node>,
    /// In place of a pass.
    answers: BTreeMap<(&'static str, Phase), Report>,
    /// If set, the other checks of a phase pass whatever `answers` says.
    scripted_check: Option<&'static str>,
    /// The starts of the effects' names.
    held: Vec<&'static str>,
    waiting: Vec<Effect>,
    busy: Vec<&'static str>,
    /// On the node `a`.
    pods: Vec<Pod>,
    ordered: BTreeSet<String>,
    /// What the provider says of a termination, and then when asked again.
    outcomes: [ActionOutcome; 2],
    remedy_outcome: RemedyOutcome,
    asked: Vec<String>,
    events: Vec<Event>,
    decisions: Vec<Decision>,
    /// All the steps' together.
    saved: Changes,
}

fn name_of(effect: &Effect) -> String {
    fn of<'a>(what: impl ToString, targets: impl Iterator<Item = &'a Target>) -> String {
        targets.fold(what.to_string(), |line, target| {
            format!("{line} {}", target.name)
        })
    }
    match effect {
        Effect::Run(_, check, nodes) => of(&check.name, nodes.iter()),
        Effect::LookUp(..) => "look up".into(),
        Effect::ReadHistory(..) => "read history".into(),
        Effect::ReadPastRuns(..) => "read past runs".into(),
        Effect::Locate(node) => format!("locate {}", node.name),
        Effect::Inspect(_, nodes) => of("inspect", nodes.iter()),
        Effect::Taint(node, TaintChange::Admit(_)) => format!("admit {}", node.target.name),
        Effect::Taint(node, change) => format!("{change:?} {}", node.target.name).to_lowercase(),
        Effect::Show(node, our_condition) => {
            format!("show {} {}", node.target.name, our_condition.reason)
        }
        Effect::Remedy(_, permits) => {
            of("remedy", permits.iter().map(|permit| &permit.on().target))
        }
        Effect::Report(_, permits, _) => {
            of("report", permits.iter().map(|permit| &permit.on().target))
        }
        Effect::Terminate(_, permits) => of(
            "terminate",
            permits.iter().map(|permit| &permit.on().target),
        ),
        Effect::Confirm(_, nodes) => of("confirm", nodes.iter()),
        Effect::Operator(node, change) => format!("{change:?} {}", node.target.name).to_lowercase(),
        Effect::Drain(_, node, _) => format!("drain {}", node.name),
        Effect::LookForWork => "look for work".into(),
        Effect::StopTest(node) => format!("stop {}", node.name),
        Effect::TaintGpu(node, _) => format!("taint a GPU of {}", node.name),
    }
}

impl Rig {
    /// Its nodes are listed at the first `pass`.
    fn new(policy: Policy, names: &str) -> Self {
        let (now, wake, answers, held, waiting, busy, ordered, asked, events, decisions, saved) =
            Default::default();
        let gate = Gate::new(Moment::at(0), policy, Vec::new(), None);
        let nodes = names
            .split_whitespace()
            .map(|name| (name.into(), node(name)))
            .collect();
        let outcomes = [ActionOutcome::Done, ActionOutcome::Done];
        Self {
            gate,
            now,
            wake,
            nodes,
            answers,
            scripted_check: None,
            held,
            waiting,
            busy,
            pods: Vec::new(),
            ordered,
            outcomes,
            remedy_outcome: RemedyOutcome::Ran,
            asked,
            events,
            decisions,
            saved,
        }
    }

    fn answer(mut self, name: &'static str, phase: Phase, output: impl Into<String>) -> Self {
        self.answers.insert((name, phase), text(output));
        self
    }

    /// Adds `z`, which passes in the same batch as the others.
    fn with_control(mut self) -> Self {
        self.nodes.insert("z".into(), node("z"));
        self
    }

    fn holding(self, held: &[&'static str]) -> Self {
        Self {
            held: held.into(),
            ..self
        }
    }

    fn condemning(mut self, name: &str) -> Self {
        self.decisions.push(Decision {
            kind: ledger::Kind::Condemn,
            uuid: GpuUuid::parse(&uuid(name)),
            ..Decision::default()
        });
        self
    }

    fn started(mut self) -> Self {
        self.pass(0);
        self
    }

    fn moment(&self) -> Moment {
        Moment {
            wall: Timestamp::UNIX_EPOCH + self.now,
            boot: 1,
            uptime: self.now,
        }
    }

    fn ledger(&self) -> Entries {
        let mut entries = Entries::default();
        self.decisions.iter().for_each(|event| {
            entries
                .0
                .entry(event.key().unwrap())
                .or_default()
                .apply(event)
        });
        entries
    }

    fn pass(&mut self, seconds: u64) {
        if !self.gate.is_listed {
            self.gate.take(
                self.moment(),
                Input::Listed(self.nodes.values().cloned().collect()),
            );
        }
        let end = self.now + Duration::from_secs(seconds);
        self.settle();
        while let Some(at) = self.wake.filter(|at| *at <= end) {
            self.now = self.now.max(at);
            self.settle();
        }
        self.now = end;
    }

    fn take(&mut self, input: Input) {
        self.gate.take(self.moment(), input);
        self.settle();
    }

    fn release(&mut self) {
        self.held.clear();
        self.settle();
    }

    fn settle(&mut self) {
        for _ in 0..1000 {
            let Step {
                events,
                changes,
                effects,
                wake,
            } = self.gate.step(self.moment());
            self.asked.extend(effects.iter().map(name_of));
            self.waiting.extend(effects);
            self.events.extend(events);
            self.wake = wake;
            let answers = self.commit(changes);
            let is_free = |effect: &Effect| {
                !self
                    .held
                    .iter()
                    .any(|held| name_of(effect).starts_with(held))
            };
            match self.waiting.iter().position(is_free) {
                _ if !answers.is_empty() => self.gate.take(self.moment(), Input::Decided(answers)),
                Some(at) => {
                    let effect = self.waiting.remove(at);
                    self.perform(effect)
                        .into_iter()
                        .for_each(|input| self.gate.take(self.moment(), input));
                }
                None => return,
            }
        }
        panic!("it does not come to rest: {:?}", self.asked.last());
    }

    fn commit(&mut self, changes: Changes) -> Answers {
        self.decisions.extend(changes.ledger.events);
        self.saved.ledger.evidence.extend(changes.ledger.evidence);
        self.saved.node_records.extend(changes.node_records);
        self.saved.closed.extend(changes.closed);
        self.saved.history.machines.extend(changes.history.machines);
        self.saved.history.ended.extend(changes.history.ended);
        self.saved.history.outages.extend(changes.history.outages);
        self.saved.finished.extend(changes.finished);
        self.saved.void_reports.extend(changes.void_reports);
        self.saved.hindrances = changes.hindrances.or(self.saved.hindrances.take());
        let (is_tripped, ordered) = (self.gate.breaker.is_tripped(), self.ordered.clone());
        let situation = Situation {
            is_tripped,
            ordered,
            ledger: self.ledger(),
            ..Situation::default()
        };
        let decisions = authority::decide(
            self.moment(),
            &changes.revisions,
            &changes.requests,
            situation,
        );
        self.decisions.extend(decisions.events.iter().cloned());
        decisions.committed()
    }

    fn write(&mut self, name: &str, change: impl FnOnce(&mut Node)) -> Option<Box<Node>> {
        let node = self.nodes.get_mut(name)?;
        change(node);
        node.version += 1;
        Some(Box::new(node.clone()))
    }

    fn perform(&mut self, effect: Effect) -> Vec<Input> {
        let acted = |request_id, uids: Vec<Uid>, outcome: &ActionOutcome| {
            vec![Input::Acted(
                request_id,
                uids.into_iter().map(|uid| (uid, outcome.clone())).collect(),
            )]
        };
        let uids = |permits: Vec<Permit<Terminate>>| {
            permits
                .iter()
                .map(|permit| permit.on().target.uid.clone())
                .collect()
        };
        match effect {
            Effect::Run(request_id, check, nodes) => {
                let phase = check.phase;
                let report = |Target { uid, name, .. }| {
                    let pass = match phase {
                        Phase::Identity => identity(&name),
                        Phase::Diagnostics => diagnosis(&serial(&name), None),
                        _ => needs(&name, "None"),
                    };
                    let scripted = self
                        .answers
                        .iter()
                        .find(|(key, _)| **key == (&*name, phase));
                    let scripted = scripted
                        .filter(|_| self.scripted_check.is_none_or(|only| only == check.name));
                    Input::Reported(
                        request_id,
                        uid,
                        scripted.map_or(text(pass), |answer| answer.1.clone()),
                    )
                };
                nodes
                    .into_iter()
                    .map(report)
                    .chain([Input::Ended(
                        request_id,
                        BatchRunEnd::Ended("it ended".into()),
                    )])
                    .collect()
            }
            Effect::LookUp(request_id, _) => vec![Input::LookedUp(request_id, Ok(self.ledger()))],
            Effect::ReadHistory(request_id, _) => {
                vec![Input::HistoryRead(request_id, Ok(self.decisions.clone()))]
            }
            Effect::ReadPastRuns(request_id, _) => {
                vec![Input::PastRunsRead(request_id, Ok(Vec::new()))]
            }
            Effect::Locate(node) => vec![Input::Located(node.uid, Ok(false))],
            Effect::Inspect(request_id, nodes) => {
                let look = |Target { uid, name, .. }| {
                    let pods = self
                        .busy
                        .iter()
                        .filter(|busy_name| **busy_name == name)
                        .map(|_| Pod {
                            name: "work".into(),
                            ..Pod::default()
                        });
                    (
                        uid,
                        Ok(Inspection {
                            node: self.nodes.get(&name).cloned(),
                            pods: pods
                                .chain(self.pods.iter().filter(|_| name == "a").cloned())
                                .collect(),
                        }),
                    )
                };
                vec![Input::Inspected(
                    request_id,
                    self.moment(),
                    nodes.into_iter().map(look).collect(),
                )]
            }
            Effect::Taint(node, change) => {
                let after = self.write(&node.target.name, |node| match change {
                    TaintChange::Admit(_) => (node.gate_taint, node.held_taint) = (None, None),
                    TaintChange::Retaint => node.gate_taint = Some(0),
                    TaintChange::Hold => node.held_taint = Some(1),
                    TaintChange::Unhold => node.held_taint = None,
                });
                vec![Input::NodeWritten(node.target.uid, Ok(after))]
            }
            Effect::Show(node, our_condition) => {
                vec![Input::NodeWritten(
                    node.target.uid,
                    Ok(self.write(&node.target.name, |node| {
                        node.our_condition = Some(our_condition)
                    })),
                )]
            }
            Effect::Remedy(request_id, permits) => {
                let outcome = |permit: &Permit<Remedy>| {
                    (permit.on().target.uid.clone(), self.remedy_outcome.clone())
                };
                vec![Input::Remedied(
                    request_id,
                    permits.iter().map(outcome).collect(),
                )]
            }
            Effect::Operator(node, change) => {
                let after = self.write(&node.target.name, |node| {
                    node.has_paused_operands = change == OperatorChange::Pause;
                    node.has_running_operands = change == OperatorChange::Resume;
                });
                vec![Input::NodeWritten(node.target.uid, Ok(after))]
            }
            Effect::Drain(request_id, node, permit) => {
                let results = permit
                    .on()
                    .evictions
                    .iter()
                    .map(|pod| (pod.name.clone(), Ok(())))
                    .collect();
                vec![Input::Evicted(request_id, node.uid, results)]
            }
            Effect::LookForWork => vec![Input::WorkWaiting(Ok(None))],
            Effect::StopTest(_) => Vec::new(),
            Effect::TaintGpu(node, _) => vec![Input::GpuTaintWritten(node.uid, Ok(()))],
            Effect::Report(request_id, permits, _) => {
                acted(request_id, uids(permits), &ActionOutcome::Done)
            }
            Effect::Terminate(request_id, permits) => {
                acted(request_id, uids(permits), &self.outcomes[0])
            }
            Effect::Confirm(request_id, nodes) => acted(
                request_id,
                nodes.into_iter().map(|node| node.uid).collect(),
                &self.outcomes[1],
            ),
        }
    }

    /// Takes a held phase's call over.
    fn call(&mut self) -> RequestId {
        let at = self
            .waiting
            .iter()
            .position(|effect| matches!(effect, Effect::Run(..)))
            .unwrap();
        let Effect::Run(request_id, ..) = self.waiting.remove(at) else {
            unreachable!()
        };
        request_id
    }

    /// As someone else would. A node that is not there joins.
    fn change(&mut self, name: &str, change: impl FnOnce(&mut Node)) {
        self.nodes.entry(name.into()).or_insert(node(name));
        let node = self.write(name, change).unwrap();
        self.take(Input::Seen(node));
    }

    fn remove(&mut self, name: &str) {
        self.nodes.remove(name);
        self.take(Input::Gone(name.into()));
    }

    /// Returns the gate's word on it.
    fn order(&mut self, verb: Verb, name: &str) -> String {
        let (id, uid) = (self.gate.obeyed + 1, Some(name.into()));
        self.take(Input::Ordered(vec![Order {
            id,
            verb,
            node: name.into(),
            uid,
            by: "ops".into(),
            reason: "why".into(),
        }]));
        self.events
            .iter()
            .find(|event| event.order == Some(id))
            .unwrap()
            .message
            .clone()
    }

    fn tell(&mut self, name: &str, change: impl FnOnce(&mut AgentReport)) {
        let first = || AgentReport {
            node: name.into(),
            boot: "one".into(),
            identity: identity(name),
            ..AgentReport::default()
        };
        let mut agent_report = self
            .gate
            .agent_reports
            .get(name)
            .cloned()
            .unwrap_or_else(first);
        change(&mut agent_report);
        agent_report.serial += 1;
        self.take(Input::AgentReports(vec![agent_report]));
    }

    fn restart(&mut self) {
        let latest = BTreeMap::from_iter(
            self.saved
                .node_records
                .iter()
                .map(|record| (record.target.uid.clone(), record.clone())),
        );
        let (policy, trip) = (self.gate.policy.clone(), self.gate.breaker.trip().cloned());
        (self.gate, self.waiting) = (
            Gate::new(self.moment(), policy, latest.into_values().collect(), trip),
            Vec::new(),
        );
        self.pass(0);
    }

    fn of(&self, name: &str) -> &NodeRecord {
        &self.gate.entries[&name.into()].record
    }

    fn states(&self) -> String {
        Vec::from_iter(
            self.gate
                .entries
                .values()
                .map(|entry| entry.record.state.name().into_str()),
        )
        .join(" ")
    }

    fn asked(&self, start: &str) -> Vec<&str> {
        self.asked
            .iter()
            .map(String::as_str)
            .filter(|request| request.starts_with(start))
            .collect()
    }

    fn said(&self, kind: Kind) -> Vec<&str> {
        self.events
            .iter()
            .filter(|event| event.kind == kind)
            .map(|event| &*event.message)
            .collect()
    }
}
