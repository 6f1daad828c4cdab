use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_control::Moment;
use wattchdog_control::RefusalCode;
use wattchdog_control::evidence::Blindness;
use wattchdog_control::orders::StandDown;
use wattchdog_control::sentinel::State;
use wattchdog_runtime::gate::GateStanding;
use wattchdog_runtime::heartbeat::{Absence, Shown};
use wattchdog_runtime::journal::advice;
use wattchdog_runtime::store::{Standing, Watcher};
use wattchdog_text::display::{count, inert};

use crate::gate::Gate;
use crate::orders::StandDownView;
use crate::{Exit, View, between, columns};

#[derive(Serialize)]
pub struct Status {
    store: String,
    time: Timestamp,
    subjects: Vec<Subject>,
    gates: Vec<Gate>,
    stand_downs: Vec<StandDownView>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Server)]
pub struct Subject {
    pub(crate) name: String,
    pub(crate) workload: Option<String>,
    pub(crate) node: Option<String>,
    pub(crate) url: String,
    pub(crate) engine: Option<String>,
    pub(crate) model: Option<String>,
    /// `unwatched` unless a watcher vouches for it, whatever that last saw.
    pub(crate) state: &'static str,
    pub(crate) last_state: &'static str,
    pub(crate) detail: Option<String>,
    pub(crate) cause: Option<String>,
    pub(crate) refusal: Option<String>,
    pub(crate) failures: u32,
    pub(crate) last_proof: Option<Proof>,
    /// Since when it has shown no life, and whether that has outlasted its excuse.
    pub(crate) unproved_since: Option<Timestamp>,
    pub(crate) overdue: bool,
    pub(crate) next_probe: Option<Timestamp>,
    pub(crate) stand_down: Option<StandDownView>,
    pub(crate) restores: bool,
    pub(crate) gave_up: bool,
    pub(crate) watcher: Option<String>,
    pub(crate) watcher_state: &'static str,
    pub(crate) updated: Timestamp,
    #[serde(skip)]
    pub(crate) absence: Option<Absence>,
    #[serde(skip)]
    pub(crate) exit: Exit,
    /// It is starting or loading, and has time left for that.
    #[serde(skip)]
    pub(crate) awaits_verdict: bool,
    /// Its restores are refused until someone arms it.
    #[serde(skip)]
    pub(crate) needs_arming: bool,
    #[serde(skip)]
    pub(crate) now: Timestamp,
}

#[derive(Serialize, ToSchema)]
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
        let subjects = subjects
            .into_iter()
            .map(|standing| Subject::new(now, standing, stand_downs))
            .collect();
        let gates = gates.into_iter().map(|gate| Gate::new(now, gate)).collect();
        Self {
            store,
            time: now.wall,
            subjects,
            gates,
            stand_downs: StandDownView::in_force(stand_downs, now),
        }
    }
}

impl Subject {
    pub fn new(now: Moment, standing: Standing, stand_downs: &[StandDown]) -> Self {
        let absence = standing.absence(now);
        let shown = standing.shown(now, stand_downs);
        let stand_down = standing.stand_down(now, stand_downs);
        let overdue = standing.is_overdue();
        let Standing {
            name,
            workload,
            node,
            url,
            may_restore,
            watcher,
            snapshot,
            updated,
            gave_up,
            ..
        } = standing;
        let exit = match shown {
            Shown::Unwatched if absence == Some(Absence::Stopped) => Exit::Good,
            Shown::Unwatched => Exit::CouldNotTell,
            _ if gave_up => Exit::Bad,
            Shown::As(State::Failing | State::Restoring | State::Recovering) => Exit::Bad,
            _ if shown.is_well() => Exit::Good,
            _ => Exit::CouldNotTell,
        };
        let watcher = match watcher {
            Watcher::Running(watcher) | Watcher::Died(watcher) => Some(watcher),
            Watcher::Stopped => None,
        };
        let (engine, model) = snapshot
            .memory
            .identity
            .map(|identity| (identity.engine, identity.model))
            .unzip();
        Self {
            name,
            workload,
            node,
            url,
            engine,
            model: model.flatten(),
            state: shown.name(),
            last_state: snapshot.state.into_str(),
            detail: Some(snapshot.detail).filter(|detail| !detail.is_empty()),
            cause: snapshot.cause,
            needs_arming: gave_up
                || snapshot
                    .refusal
                    .as_ref()
                    .is_some_and(|refusal| refusal.code == RefusalCode::Correlated),
            awaits_verdict: matches!(shown, Shown::As(State::Starting | State::Loading))
                && !overdue
                && !gave_up,
            refusal: snapshot.refusal.map(|refusal| refusal.text),
            failures: snapshot.failures,
            last_proof: snapshot.memory.proof.map(|proof| Proof {
                time: proof.at,
                by: proof.by.into_str(),
            }),
            unproved_since: snapshot.memory.unproved.map(|unproved| unproved.since.wall),
            overdue,
            next_probe: snapshot
                .next_probe
                .filter(|_| absence.is_none() && stand_down.is_none()),
            stand_down: stand_down.map(|stand_down| StandDownView::new(stand_down, now)),
            restores: may_restore,
            gave_up,
            watcher,
            watcher_state: Absence::watcher_state(absence),
            updated,
            absence,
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
            _ if self.absence.is_some() => "no".into(),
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
        let last = format!(
            "last seen {}, {} ago",
            self.last_state,
            between(self.updated, self.now)
        );
        let mut remarks = Vec::new();
        match self.absence {
            Some(Absence::Died) => remarks.push(format!(
                "its watcher ({watcher}) died; {last}. Start it again, or run `wattchdog forget {name}`"
            )),
            Some(Absence::Stopped) => remarks.push(format!("its watcher was stopped; {last}")),
            Some(stall) => remarks.push(format!("its watcher ({watcher}) {}; {last}", stall.words())),
            None => {
                if let Some(since) = self.unproved_since.filter(|_| self.overdue) {
                    let (time, state) = (between(since, self.now), self.last_state);
                    remarks.push(format!(
                        "it has shown no life for {time}, and is {state}"
                    ));
                }
                let help = self
                    .cause
                    .as_deref()
                    .and_then(|name| name.parse::<Blindness>().ok())
                    .map(|why| format!("; {}", advice(why)));
                remarks
                    .extend(self.detail.as_deref().map(|detail| inert(detail) + &help.unwrap_or_default()));
                let refusal = self.refusal.as_deref().filter(|_| !self.gave_up);
                remarks.extend(refusal.map(|why| format!("not restoring: {}", inert(why))));
            }
        }
        if self.gave_up {
            remarks.push(format!(
                "restores did not help, and are off until `wattchdog arm {name}`"
            ));
        }
        remarks
    }
}

impl Status {
    /// Also what a store looks like that was deleted under its watcher, and has just been made anew.
    fn is_nothing_running(&self) -> bool {
        self.subjects
            .iter()
            .all(|subject| subject.absence == Some(Absence::Stopped))
            && self.gates.iter().all(Gate::is_stopped)
    }
}

impl View for Status {
    fn exit(&self) -> Exit {
        let least = if self.is_nothing_running() {
            Exit::CouldNotTell
        } else {
            Exit::Good
        };
        self.subjects
            .iter()
            .map(|subject| subject.exit)
            .chain(self.gates.iter().map(Gate::exit))
            .fold(least, Exit::max)
    }
}

impl Display for Status {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        if self.is_nothing_running() {
            writeln!(out, "Nothing is being watched.")?;
        }
        if !self.subjects.is_empty() {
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

            let row = |subject: &&Subject| {
                [
                    inert(&subject.name),
                    subject.state.into(),
                    subject.proof(),
                    subject.next(),
                    subject.restoring(),
                ]
            };
            let header = [
                "NAME",
                "STATE",
                "LAST PROOF OF LIFE",
                "NEXT PROBE",
                "RESTORES",
            ];
            writeln!(out, "{}\n", columns(header, subjects.iter().map(row)))?;
            for subject in subjects {
                subject
                    .remarks()
                    .iter()
                    .try_for_each(|remark| writeln!(out, "{}: {remark}", inert(&subject.name)))?;
            }
        }
        self.gates
            .iter()
            .try_for_each(|gate| writeln!(out, "{gate}"))?;
        self.stand_downs
            .iter()
            .try_for_each(|hold| writeln!(out, "Disarmed: {hold}"))?;
        writeln!(out, "Store: {}", inert(&self.store))?;
        let mut steps = self.gates.iter().flat_map(Gate::next_steps);
        steps.try_for_each(|step| writeln!(out, "{step}"))
    }
}

/// One subject in full, as `explain` begins.
impl Display for Subject {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        writeln!(out, "{} is {}.", inert(&self.name), self.state)?;
        self.remarks()
            .iter()
            .try_for_each(|remark| writeln!(out, "  {remark}"))?;
        let engine = [self.engine.as_deref(), self.model.as_deref()]
            .into_iter()
            .flatten()
            .map(|part| format!(", {}", inert(part)));
        writeln!(
            out,
            "  Server:             {}{}",
            self.url,
            engine.collect::<String>()
        )?;
        writeln!(out, "  Last proof of life: {}", self.proof())?;
        writeln!(out, "  Next probe:         {}", self.next())?;
        writeln!(out, "  Restores:           {}", self.restoring())?;
        self.stand_down
            .iter()
            .try_for_each(|hold| writeln!(out, "  Disarmed:           {hold}"))
    }
}
