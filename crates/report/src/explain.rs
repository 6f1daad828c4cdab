use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_runtime::journal::{Record, clock};
use wattchdog_text::display::inert;

use crate::gate::{Gate, Node};
use crate::status::Subject;
use crate::{Exit, View};

/// The end of a command's output is where its error is. JSON has all that was kept.
const OUTPUT_LINES: usize = 12;

#[derive(Serialize, ToSchema)]
#[schema(as = Story)]
pub struct Explanation {
    pub store: String,
    pub name: String,
    /// `None` for a subject that only the journal knows.
    pub subject: Option<Subject>,
    /// Of a workload, or the servers on a node.
    pub pods: Vec<Subject>,
    /// Every node that has had this name, oldest first.
    pub nodes: Vec<Node>,
    pub gates: Vec<Gate>,
    /// The GPU that was asked for, or those of its nodes that have a decision.
    pub gpus: Vec<crate::ledger::Gpu>,
    pub records: Vec<Record>,
    /// There are records before these.
    pub more: bool,
    /// What happens to its node next, or what a person must do.
    pub next: Option<String>,
    #[serde(skip)]
    pub is_slurm_node: bool,
}

impl Explanation {
    /// The names under which a stand-down covers it. A GPU has none.
    pub fn disarmable_names(&self) -> impl Iterator<Item = &str> {
        let is_gpu = self.subject.is_none()
            && self
                .name
                .parse::<wattchdog_health::Id>()
                .is_ok_and(|id| self.gpus.iter().any(|gpu| gpu.is(&id)));
        let of_server = self
            .subject
            .iter()
            .flat_map(|server| [&server.workload, &server.node])
            .flatten();
        let gates = self
            .nodes
            .iter()
            .filter(|node| node.name == self.name)
            .map(|node| &node.gate);
        let names = std::iter::once(&self.name).chain(of_server).chain(gates);
        names.filter(move |_| !is_gpu).map(String::as_str)
    }
}

impl View for Explanation {}

impl Display for Explanation {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Some(subject) => writeln!(out, "{subject}")?,
            None if self.is_slurm_node
                || !self.gpus.is_empty()
                || !self.pods.is_empty()
                || !self.nodes.is_empty()
                || !self.gates.is_empty() => {}
            None => writeln!(
                out,
                "Nothing on this store watches {}.\n",
                inert(&self.name)
            )?,
        }
        self.pods
            .iter()
            .try_for_each(|pod| writeln!(out, "{pod}"))?;
        self.gates
            .iter()
            .try_for_each(|gate| writeln!(out, "{gate}"))?;
        self.nodes
            .iter()
            .try_for_each(|node| writeln!(out, "{node}"))?;
        for gpu in &self.gpus {
            let why = gpu
                .reason
                .as_deref()
                .map_or(String::new(), |why| format!(": {}", inert(why)));
            writeln!(out, "{} is {}{why}\n", gpu.id(), gpu.status)?;
        }
        if self.more {
            writeln!(out, "(--limit shows earlier records)")?;
        }
        let line = |record| Line {
            record,
            with_subject: record.subject.as_ref() != Some(&self.name),
        };
        self.records
            .iter()
            .try_for_each(|record| write!(out, "{}", line(record)))?;
        self.next
            .iter()
            .try_for_each(|next| writeln!(out, "\nNext: {}", inert(next)))
    }
}

/// A record on the terminal.
pub struct Line<'a> {
    pub record: &'a Record,
    pub with_subject: bool,
}

impl Display for Line<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self {
            record,
            with_subject,
        } = self;
        let subject = record
            .subject
            .as_ref()
            .filter(|_| *with_subject)
            .map_or(String::new(), |name| format!("{}: ", inert(name)));
        writeln!(
            out,
            "{}  {subject}{}",
            clock(record.time),
            inert(&record.message)
        )?;
        let lines: Vec<&str> = record.text("output").unwrap_or_default().lines().collect();
        let earlier = lines.len().saturating_sub(OUTPUT_LINES);
        if earlier > 0 {
            writeln!(out, "    | …")?;
        }
        lines[earlier..]
            .iter()
            .try_for_each(|line| writeln!(out, "    | {}", inert(&line.replace('\t', "    "))))
    }
}

/// How an operator's `restore` went.
#[derive(Serialize)]
pub struct Rehearsal {
    pub store: String,
    pub subject: String,
    pub result: RehearsalResult,
    pub records: Vec<Record>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RehearsalResult {
    Recovered,
    Refused,
    CommandFailed,
    /// The command succeeded, and completions still fail.
    StillFailing,
    /// The command succeeded, and no completion could confirm it in time.
    Unconfirmed,
    /// The watcher never took the request up, or ended.
    Unanswered,
}

impl View for Rehearsal {
    fn exit(&self) -> Exit {
        use RehearsalResult::*;
        match self.result {
            Recovered => Exit::Good,
            Refused | CommandFailed | StillFailing => Exit::Bad,
            Unconfirmed | Unanswered => Exit::CouldNotTell,
        }
    }
}

impl Display for Rehearsal {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let name = inert(&self.subject);
        match self.result {
            RehearsalResult::Recovered => {
                writeln!(out, "Restored {name}, and a real completion confirmed it.")
            }
            RehearsalResult::Refused => {
                let why = self
                    .records
                    .last()
                    .map_or("a restore is under way already", |record| &record.message);
                writeln!(
                    out,
                    "Refused to restore {name}: {}",
                    inert(why.split_once(": ").map_or(why, |(_, why)| why))
                )
            }
            RehearsalResult::CommandFailed => {
                writeln!(out, "The restore command of {name} failed.")
            }
            RehearsalResult::StillFailing => {
                writeln!(
                    out,
                    "The command succeeded, but {name} fails its completions."
                )
            }
            RehearsalResult::Unconfirmed => {
                writeln!(
                    out,
                    "The command succeeded, but no completion on {name} has confirmed it."
                )
            }
            RehearsalResult::Unanswered => {
                writeln!(
                    out,
                    "The watcher of {name} did not report back; see `wattchdog explain {name}`."
                )
            }
        }
    }
}
