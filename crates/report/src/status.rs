use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use serde::Serialize;
use wattchdog_control::Moment;
use wattchdog_control::evidence::Blindness;
use wattchdog_control::orders::StandDown;
use wattchdog_control::sentinel::State;
use wattchdog_runtime::gate::GateStanding;
use wattchdog_runtime::journal::advice;
use wattchdog_runtime::store::{Standing, Watcher};
use wattchdog_text::display::{count, inert};

use crate::gate::Gate;
use crate::orders::Hold;
use crate::{Exit, View, between, columns};

#[derive(Serialize)]
pub struct Status {
    store: String,
    time: Timestamp,
    subjects: Vec<Subject>,
    gates: Vec<Gate>,
    stand_downs: Vec<Hold>,
}

#[derive(Serialize)]
pub struct Subject {
    pub(crate) name: String,
    pub(crate) workload: Option<String>,
    pub(crate) node: Option<String>,
    pub(crate) url: String,
    pub(crate) engine: Option<String>,
    pub(crate) model: Option<String>,
    /// `unwatched` without a running watcher, whatever that last saw.
    pub(crate) state: &'static str,
    pub(crate) last_state: &'static str,
    pub(crate) detail: Option<String>,
    pub(crate) cause: Option<String>,
    pub(crate) refusal: Option<String>,
    pub(crate) failures: u32,
    pub(crate) last_proof: Option<Proof>,
    pub(crate) next_probe: Option<Timestamp>,
    pub(crate) stand_down: Option<Hold>,
    pub(crate) restores: bool,
    pub(crate) gave_up: bool,
    pub(crate) watcher: Option<String>,
    pub(crate) watcher_state: &'static str,
    pub(crate) updated: Timestamp,
    #[serde(skip)]
    pub(crate) exit: Exit,
    #[serde(skip)]
    pub(crate) now: Timestamp,
}

#[derive(Serialize)]
pub(crate) struct Proof {
    pub(crate) time: Timestamp,
    pub(crate) by: &'static str,
}

impl Status {
    pub fn new(
        store: String,
        now: Moment,
        subjects: Vec<Standing>,
        gates: Vec<GateStanding>,
        stand_downs: &[StandDown],
    ) -> Self {
        let subjects =
            subjects.into_iter().map(|standing| Subject::new(now, standing, stand_downs)).collect();
        let gates = gates.into_iter().map(|gate| Gate::new(now, gate)).collect();
        Self { store, time: now.wall, subjects, gates, stand_downs: Hold::in_force(stand_downs, now) }
    }
}

impl Subject {
    pub fn new(now: Moment, standing: Standing, stand_downs: &[StandDown]) -> Self {
        let Standing { name, workload, node, url, may_restore, watcher, snapshot, updated, gave_up } =
            standing;
        let stand_down = StandDown::longest(
            stand_downs.iter().filter(|stand_down| stand_down.covers_server(&name, [&workload, &node])),
            now,
        );
        // A stand-down begins and ends by the clock, and the watcher hears of it at its next tick.
        let state = match snapshot.state {
            State::Restoring => State::Restoring,
            _ if stand_down.is_some() => State::Disarmed,
            State::Disarmed => State::Starting,
            state => state,
        };
        let exit = match state {
            _ if gave_up => Exit::Bad,
            State::Failing | State::Restoring | State::Recovering => Exit::Bad,
            State::Blind | State::Loading | State::Starting => Exit::CouldNotTell,
            State::Healthy | State::Busy | State::Asleep | State::Disarmed => Exit::Good,
        };
        let (watcher, watcher_state, state, exit) = match watcher {
            Watcher::Running(watcher) => (Some(watcher), "running", Some(state), exit),
            Watcher::Died(watcher) => (Some(watcher), "died", None, Exit::CouldNotTell),
            Watcher::Stopped => (None, "stopped", None, Exit::Good),
        };
        let (engine, model) =
            snapshot.memory.identity.map(|identity| (identity.engine, identity.model)).unzip();
        Self {
            name,
            workload,
            node,
            url,
            engine,
            model: model.flatten(),
            state: state.map_or("unwatched", State::name),
            last_state: snapshot.state.name(),
            detail: Some(snapshot.detail).filter(|detail| !detail.is_empty()),
            cause: snapshot.cause,
            refusal: snapshot.refusal,
            failures: snapshot.failures,
            last_proof: snapshot.memory.proof.map(|proof| Proof { time: proof.at, by: proof.by.name() }),
            next_probe: snapshot.next_probe.filter(|_| state.is_some_and(|state| state != State::Disarmed)),
            stand_down: stand_down.map(|stand_down| Hold::new(stand_down, now)),
            restores: may_restore,
            gave_up,
            watcher,
            watcher_state,
            updated,
            exit,
            now: now.wall,
        }
    }

    pub(crate) fn proof(&self) -> String {
        self.last_proof.as_ref().map_or("none yet".into(), |proof| {
            format!("{} ago ({})", between(proof.time, self.now), proof.by)
        })
    }

    pub(crate) fn next(&self) -> String {
        match self.next_probe {
            Some(at) if at > self.now => format!("in {}", between(self.now, at)),
            Some(at) if self.now.duration_since(at).as_secs() < 1 => "now".into(),
            Some(at) => format!("due {} ago", between(at, self.now)),
            None => "-".into(),
        }
    }

    pub(crate) fn restoring(&self) -> String {
        match &self.stand_down {
            _ if self.watcher_state != "running" => "no".into(),
            Some(hold) => format!("off for {}", hold.left()),
            None if self.gave_up => "GAVE UP".into(),
            None if self.restores && self.refusal.is_some() => "REFUSED".into(),
            None if self.restores => "armed".into(),
            None => "reports only".into(),
        }
    }

    /// What a person should know beyond the table.
    pub(crate) fn remarks(&self) -> Vec<String> {
        let name = inert(&self.name);
        let watcher = inert(self.watcher.as_deref().unwrap_or_default());
        let last = format!("last seen {}, {} ago", self.last_state, between(self.updated, self.now));
        let mut remarks = Vec::new();
        match self.watcher_state {
            "died" => remarks.push(format!(
                "its watcher ({watcher}) died; {last}. Start it again, or run `wattchdog forget {name}`"
            )),
            "stopped" => remarks.push(format!("its watcher was stopped; {last}")),
            _ => {
                let help = self
                    .cause
                    .as_deref()
                    .and_then(Blindness::from_name)
                    .map(|why| format!("; {}", advice(why)));
                remarks
                    .extend(self.detail.as_deref().map(|detail| inert(detail) + &help.unwrap_or_default()));
                let refusal = self.refusal.as_deref().filter(|_| !self.gave_up);
                remarks.extend(refusal.map(|why| format!("not restoring: {}", inert(why))));
            }
        }
        if self.gave_up {
            remarks.push(format!("restores did not help, and are off until `wattchdog arm {name}`"));
        }
        remarks
    }
}

impl View for Status {
    fn exit(&self) -> Exit {
        self.subjects
            .iter()
            .map(|subject| subject.exit)
            .chain(self.gates.iter().map(Gate::exit))
            .max()
            .unwrap_or(Exit::Good)
    }
}

impl Display for Status {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.subjects.is_empty() && self.gates.is_empty() {
            writeln!(out, "Nothing is being watched.")?;
        } else if !self.subjects.is_empty() {
            // What needs a person comes first.
            let mut subjects: Vec<&Subject> = self.subjects.iter().collect();
            subjects.sort_by_key(|subject| (std::cmp::Reverse(subject.exit), subject.state));
            let tally = subjects
                .chunk_by(|a, b| a.state == b.state)
                .map(|same| format!("{} {}", same.len(), same[0].state));
            writeln!(
                out,
                "{}: {}.\n",
                count(subjects.len() as u64, "subject"),
                tally.collect::<Vec<_>>().join(", ")
            )?;

            let row = |own: &&Subject| {
                [inert(&own.name), own.state.into(), own.proof(), own.next(), own.restoring()]
            };
            let header = ["NAME", "STATE", "LAST PROOF OF LIFE", "NEXT PROBE", "RESTORES"];
            writeln!(out, "{}\n", columns(header, subjects.iter().map(row)))?;
            for subject in subjects {
                subject
                    .remarks()
                    .iter()
                    .try_for_each(|remark| writeln!(out, "{}: {remark}", inert(&subject.name)))?;
            }
        }
        self.gates.iter().try_for_each(|gate| writeln!(out, "{gate}"))?;
        self.stand_downs.iter().try_for_each(|hold| writeln!(out, "Disarmed: {hold}"))?;
        writeln!(out, "Store: {}", inert(&self.store))
    }
}

/// One subject in full, as `explain` begins.
impl Display for Subject {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} is {}.", inert(&self.name), self.state)?;
        self.remarks().iter().try_for_each(|remark| writeln!(out, "  {remark}"))?;
        let engine = [self.engine.as_deref(), self.model.as_deref()]
            .into_iter()
            .flatten()
            .map(|part| format!(", {}", inert(part)));
        writeln!(out, "  Server:             {}{}", self.url, engine.collect::<String>())?;
        writeln!(out, "  Last proof of life: {}", self.proof())?;
        writeln!(out, "  Next probe:         {}", self.next())?;
        writeln!(out, "  Restores:           {}", self.restoring())?;
        self.stand_down.iter().try_for_each(|hold| writeln!(out, "  Disarmed:           {hold}"))
    }
}
