//! The gate's commands. Each runs once for a batch, whose nodes it reads from standard input.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, PipeWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::actions::ActionKind;
use wattchdog_control::authority::gate::{Remedy, Terminate};
use wattchdog_control::evidence::CommandEnd;
use wattchdog_control::gate::{ActionOutcome, BatchRunEnd, Input, Report, RequestId, Target};
use wattchdog_health::Phase;
use wattchdog_runtime::gate::{Inbox, Transport};
use wattchdog_text::display::excerpt;

use super::labelled::{NODE_LIMIT, Sorter};
use super::sinks::{Spill, memory_file};
use super::{Check, Environment, Output, Shell, Tail, failure};
use crate::secrets::scrub;

const POLL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub struct Timed {
    pub command: String,
    pub folder: PathBuf,
    pub time_limit: Duration,
}

#[derive(Default)]
pub struct Commands {
    pub phases: BTreeMap<Phase, Timed>,
    pub remedies: BTreeMap<ActionKind, Timed>,
    pub report: Option<Timed>,
    pub terminate: Option<Timed>,
    /// A command that prints nothing for this long has idle output. Zero is never.
    pub linger: Duration,
    /// One batch's output is in memory at a time.
    pub reading: Mutex<()>,
}

/// Apart, so that a warning cannot land in the middle of a report.
struct Outputs([Output<Spill>; 2]);

/// Reads a file without moving the offset that is being written at.
struct From<'a>(&'a File, u64);

impl Read for From<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read_at(buffer, self.1)
            .inspect(|count| self.1 += *count as u64)
    }
}

impl Outputs {
    fn new(limit: u64) -> io::Result<(Self, [PipeWriter; 2])> {
        let (stdout, stdout_writer) = Output::new(Spill::new(limit)?)?;
        let (stderr, stderr_writer) = Output::new(Spill::new(limit)?)?;
        Ok((Self([stdout, stderr]), [stdout_writer, stderr_writer]))
    }

    fn size(&self) -> u64 {
        self.0.iter().map(|output| output.sink().received).sum()
    }

    fn files(&self) -> io::Result<Vec<File>> {
        self.0.iter().map(|output| output.sink().file()).collect()
    }
}

fn sort(files: &[File], names: &[String]) -> io::Result<Sorter> {
    let mut sorter = Sorter::new(names);
    for file in files {
        sorter.read(BufReader::with_capacity(64 << 10, From(file, 0)))?;
    }
    Ok(sorter)
}

/// Input is a file, so a command that does not read it cannot block us.
fn start(
    timed: &Timed,
    environment: Environment,
    lines: impl Iterator<Item = String>,
    writers: [PipeWriter; 2],
) -> io::Result<Shell> {
    let mut input = memory_file().or_else(|_| tempfile::tempfile())?;
    input.write_all(String::from_iter(lines.map(|line| line + "\n")).as_bytes())?;
    input.rewind()?;
    Shell::spawn(
        &[&timed.command],
        environment,
        Some(&timed.folder),
        input.into(),
        writers,
    )
}

/// Runs a command that acts. One that overruns is killed, and one that we leave behind runs on.
async fn act(
    what: &str,
    timed: Option<&Timed>,
    environment: Environment<'_>,
    lines: impl Iterator<Item = String>,
) -> ActionOutcome {
    let what = format!("the {what} command");
    let Some(timed) = timed else {
        return ActionOutcome::Failed(format!("{what} is not configured"));
    };
    let begin = || {
        let (stdout, stdout_writer) = Output::outliving_us(Tail::default())?;
        let (stderr, stderr_writer) = Output::outliving_us(Tail::default())?;
        let shell = start(timed, environment, lines, [stdout_writer, stderr_writer])?;
        Ok::<_, io::Error>((shell, [stdout, stderr]))
    };
    let (mut shell, mut outputs) = match begin() {
        Ok(begun) => begun,
        Err(error) => return ActionOutcome::Failed(format!("{what} could not start ({error})")),
    };
    let end = shell.wait(timed.time_limit).await;
    if end == CommandEnd::Exited(0) {
        return ActionOutcome::Done;
    }
    drop(Check {
        shell,
        ended: end != CommandEnd::TimedOut,
    });
    outputs.iter_mut().for_each(Output::finish);
    let text = outputs
        .each_ref()
        .map(|output| output.sink().text())
        .join("\n");
    ActionOutcome::Failed(failure(&what, &end, &text))
}

impl Commands {
    pub async fn report(&self, permits: &[Permit<Terminate>]) -> Vec<ActionOutcome> {
        Self::on_instances("report", self.report.as_ref(), permits, |action| {
            format!("\t{}", excerpt(&action.reason, 500))
        })
        .await
    }

    pub async fn terminate(&self, permits: &[Permit<Terminate>]) -> Vec<ActionOutcome> {
        Self::on_instances("terminate", self.terminate.as_ref(), permits, |_| {
            String::new()
        })
        .await
    }

    async fn on_instances(
        what: &str,
        timed: Option<&Timed>,
        permits: &[Permit<Terminate>],
        more: fn(&Terminate) -> String,
    ) -> Vec<ActionOutcome> {
        // A kubelet chooses its own provider id, and must not be able to add a line or a column.
        let is_plain = |action: &&Terminate| {
            action
                .target
                .provider_id
                .chars()
                .all(|character| !character.is_control() && !character.is_whitespace())
        };
        let line = |action: &Terminate| {
            format!(
                "{}\t{}{}",
                action.target.name,
                action.target.provider_id,
                more(action)
            )
        };
        let lines = Vec::from_iter(permits.iter().map(Permit::on).filter(is_plain).map(line));
        let outcome = if lines.is_empty() {
            ActionOutcome::Done
        } else {
            act(what, timed, &[], lines.into_iter()).await
        };
        let unfit =
            ActionOutcome::Failed("its provider id holds a space or a control character".into());
        permits
            .iter()
            .map(|permit| {
                if is_plain(&permit.on()) {
                    &outcome
                } else {
                    &unfit
                }
                .clone()
            })
            .collect()
    }

    /// Sends what each node has printed so far. Gives the last line that was no node's.
    async fn deliver(
        &self,
        request_id: RequestId,
        nodes: &[Target],
        outputs: &Outputs,
        inbox: &Inbox,
    ) -> io::Result<String> {
        let _turn = self.reading.lock().await;
        let names = Vec::from_iter(nodes.iter().map(|node| node.name.clone()));
        let files = outputs.files()?;
        let sorter = tokio::task::spawn_blocking(move || sort(&files, &names)).await??;
        for (
            node,
            Report {
                text,
                remark,
                is_final,
            },
        ) in nodes.iter().zip(sorter.reports)
        {
            if !text.is_empty() || remark.is_some() {
                let report = Report {
                    text: scrub(&text),
                    remark: remark.as_deref().map(scrub),
                    is_final,
                };
                inbox
                    .send(Input::Reported(request_id, node.uid.clone(), report))
                    .await;
            }
        }
        Ok(sorter.stray)
    }
}

/// Of a whole command's output.
fn limit(nodes: usize) -> u64 {
    (nodes as u64 + 1) * NODE_LIMIT as u64
}

impl Transport for Commands {
    async fn run(
        &self,
        request_id: RequestId,
        phase: Phase,
        nodes: &[Target],
        inbox: &Inbox,
    ) -> BatchRunEnd {
        let what = format!("the {phase} command");
        let Some(timed) = self.phases.get(&phase) else {
            return BatchRunEnd::NotStarted(format!("{what} is not configured"));
        };
        let names = nodes.iter().map(|node| node.name.clone());
        // clush would otherwise keep every answer to itself until its slowest node is done.
        let environment = [
            ("WATTCHDOG_PHASE", &*phase.to_string()),
            ("PYTHONUNBUFFERED", "1"),
        ];
        let begin = || {
            let (outputs, writers) = Outputs::new(limit(nodes.len()))?;
            Ok::<_, io::Error>((start(timed, &environment, names, writers)?, outputs))
        };
        let (mut check, mut outputs) = match begin() {
            Ok((shell, outputs)) => (
                Check {
                    shell,
                    ended: false,
                },
                outputs,
            ),
            Err(error) => {
                return BatchRunEnd::NotStarted(format!("{what} could not start ({error})"));
            }
        };
        let (started, mut size, mut grew) = (Instant::now(), 0, None);
        let end = loop {
            let left = timed.time_limit.saturating_sub(started.elapsed());
            match check.shell.wait(left.min(POLL)).await {
                CommandEnd::TimedOut if !left.is_zero() && size <= limit(nodes.len()) => {}
                end => break end,
            }
            if std::mem::replace(&mut size, outputs.size()) != size {
                grew = Some(Instant::now());
            } else if grew
                .take_if(|at| !self.linger.is_zero() && at.elapsed() >= self.linger)
                .is_some()
                && self
                    .deliver(request_id, nodes, &outputs, inbox)
                    .await
                    .is_ok()
            {
                inbox.send(Input::OutputIdle(request_id)).await;
            }
        };
        check.ended = end != CommandEnd::TimedOut;
        drop(check);
        outputs.0.iter_mut().for_each(Output::finish);
        let how = |stray: &str| failure(&what, &end, stray);
        match (self.deliver(request_id, nodes, &outputs, inbox).await, &end) {
            (Err(error), _) => {
                BatchRunEnd::NotStarted(format!("the output of {what} cannot be read ({error})"))
            }
            _ if outputs.size() > limit(nodes.len()) => {
                BatchRunEnd::TimedOut(format!("{what} printed too much"))
            }
            (Ok(stray), CommandEnd::Exited(126 | 127) | CommandEnd::NotStarted(_)) => {
                BatchRunEnd::NotStarted(how(&stray))
            }
            (Ok(stray), CommandEnd::TimedOut | CommandEnd::Signalled(_)) => {
                BatchRunEnd::TimedOut(how(&stray))
            }
            (Ok(stray), CommandEnd::Exited(_)) => BatchRunEnd::Ended(how(&stray)),
        }
    }

    async fn remedy(&self, permits: Vec<Permit<Remedy>>) -> ActionOutcome {
        let Some(remedy) = permits.first().map(|permit| permit.on().kind) else {
            return ActionOutcome::Done;
        };
        let action = remedy.action();
        let names = permits.iter().map(|permit| permit.on().target.name.clone());
        let environment = [("WATTCHDOG_VERDICT", remedy.into_str())];
        act(
            action.into_str(),
            self.remedies.get(&action),
            &environment,
            names,
        )
        .await
    }
}
