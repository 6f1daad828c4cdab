//! The gate's commands. Each runs once for a batch, whose nodes it reads from standard input.

use std::fs::File;
use std::io::{self, BufReader, PipeWriter, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use wattchdog_control::authority::Permit;

use wattchdog_control::authority::gate::{Remedy, Terminate};
use wattchdog_control::gate::{
    ActionOutcome, BatchRunEnd, Input, RemedyOutcome, Report, RequestId, Target,
};
use wattchdog_health::checks::CheckSpec;
use wattchdog_health::checks::CommandEnd;
use wattchdog_runtime::gate::Inbox;
use wattchdog_text::display::excerpt;

use super::labelled::{NODE_LIMIT, Sorter};
use super::sinks::{Spill, memory_file};
use super::{Check, Environment, Output, Shell, Tail, failure};
use crate::secrets::scrub;

const POLL: Duration = Duration::from_millis(250);
/// nvidia-smi says this of each card.
const HAS_BEEN_RESET: &str = "was successfully reset";

#[derive(Clone)]
pub struct Timed {
    pub command: String,
    pub folder: PathBuf,
    pub time_limit: Duration,
}

#[derive(Default)]
pub struct Commands {
    /// Where the checks' commands run.
    pub folder: PathBuf,
    pub remedy: Option<Timed>,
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

    /// Standard output and then standard error, up to one node's limit.
    fn text(&self) -> io::Result<String> {
        let mut bytes = Vec::new();
        for file in self.files()? {
            let room = NODE_LIMIT - bytes.len();
            From(&file, 0).take(room as u64).read_to_end(&mut bytes)?;
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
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

/// Runs a command that acts, and gives the end of what it printed. One that overruns is killed, and one that we
/// leave behind runs on.
async fn act(
    timed: Option<&Timed>,
    environment: Environment<'_>,
    lines: impl Iterator<Item = String>,
) -> (CommandEnd, String) {
    let begin = || {
        let timed = timed.ok_or(io::Error::other("it is not configured"))?;
        let (stdout, stdout_writer) = Output::outliving_us(Tail::default())?;
        let (stderr, stderr_writer) = Output::outliving_us(Tail::default())?;
        let shell = start(timed, environment, lines, [stdout_writer, stderr_writer])?;
        Ok::<_, io::Error>((shell, [stdout, stderr], timed.time_limit))
    };
    let (mut shell, mut outputs, time_limit) = match begin() {
        Ok(begun) => begun,
        Err(error) => return (CommandEnd::NotStarted(error.to_string()), String::new()),
    };
    let end = shell.wait(time_limit).await;
    drop(Check {
        shell,
        ended: end != CommandEnd::TimedOut,
    });
    outputs.iter_mut().for_each(Output::finish);
    (
        end,
        outputs
            .each_ref()
            .map(|output| output.sink().text())
            .join("\n"),
    )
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
            match act(timed, &[], lines.into_iter()).await {
                (CommandEnd::Exited(0), _) => ActionOutcome::Done,
                (end, text) => {
                    ActionOutcome::Failed(failure(&format!("the {what} command"), &end, &text))
                }
            }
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
        for (node, report) in nodes.iter().zip(sorter.reports) {
            if !report.text.is_empty() || report.remark.is_some() {
                let report = Report {
                    text: scrub(&report.text),
                    remark: report.remark.as_deref().map(scrub),
                    ..report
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

/// The error is why the command says nothing of its nodes.
async fn run_group(
    timed: &Timed,
    what: &str,
    environment: Environment<'_>,
    names: &[String],
) -> Result<Report, String> {
    let (mut running, mut outputs) = start_check(timed, what, environment, names)?;
    let end = running.shell.wait(timed.time_limit).await;
    running.ended = end != CommandEnd::TimedOut;
    drop(running);
    outputs.0.iter_mut().for_each(Output::finish);
    let text = scrub(
        &outputs
            .text()
            .map_err(|error| format!("the output of {what} cannot be read ({error})"))?,
    );
    let how = failure(what, &end, &text);
    let remark = match end {
        CommandEnd::Exited(126 | 127) | CommandEnd::NotStarted(_) => return Err(how),
        _ if outputs.size() > NODE_LIMIT as u64 => Some(format!("{what} printed too much")),
        CommandEnd::Exited(0) => None,
        _ => Some(how),
    };
    Ok(Report {
        text,
        remark,
        is_final: true,
        ..Report::default()
    })
}

fn start_check(
    timed: &Timed,
    what: &str,
    environment: Environment,
    names: &[String],
) -> Result<(Check, Outputs), String> {
    let begin = || {
        let (outputs, writers) = Outputs::new(limit(names.len()))?;
        let shell = start(timed, environment, names.iter().cloned(), writers)?;
        Ok::<_, io::Error>((
            Check {
                shell,
                ended: false,
            },
            outputs,
        ))
    };
    begin().map_err(|error| format!("{what} could not start ({error})"))
}

impl Timed {
    /// Runs it once for all these nodes, whose names it reads. Its report is all that it prints.
    pub async fn run_together(&self, names: &[String]) -> Result<Report, String> {
        run_group(self, "the command", &[], names).await
    }
}

impl Commands {
    /// For a check of a group, all that the command prints is the report of each node.
    pub async fn run(
        &self,
        request_id: RequestId,
        check: &CheckSpec,
        command: &str,
        nodes: &[Target],
        inbox: &Inbox,
    ) -> BatchRunEnd {
        let what = format!("the {} command", check.name);

        let timed = &Timed {
            command: command.into(),
            folder: self.folder.clone(),
            time_limit: check.time_limit,
        };
        let names = Vec::from_iter(nodes.iter().map(|node| node.name.clone()));
        // clush would otherwise keep every answer to itself until its slowest node is done.
        let environment = [
            ("WATTCHDOG_PHASE", &*check.phase.to_string()),
            ("WATTCHDOG_CHECK", &check.name),
            ("PYTHONUNBUFFERED", "1"),
        ];
        if check.group.is_some() {
            let report = match run_group(timed, &what, &environment, &names).await {
                Ok(report) => report,
                Err(why) => return BatchRunEnd::NotStarted(why),
            };
            for node in nodes {
                inbox
                    .send(Input::Reported(
                        request_id,
                        node.uid.clone(),
                        report.clone(),
                    ))
                    .await;
            }
            return BatchRunEnd::Ended(format!("{what} has ended"));
        }
        let (mut running, mut outputs) = match start_check(timed, &what, &environment, &names) {
            Ok(started) => started,
            Err(why) => return BatchRunEnd::NotStarted(why),
        };
        let (started, mut size, mut grew) = (Instant::now(), 0, None);
        let end = loop {
            let left = timed.time_limit.saturating_sub(started.elapsed());
            match running.shell.wait(left.min(POLL)).await {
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
        running.ended = end != CommandEnd::TimedOut;
        drop(running);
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

    pub async fn remedy(&self, permits: Vec<Permit<Remedy>>) -> Vec<RemedyOutcome> {
        let Some(kind) = permits.first().map(|permit| permit.on().kind) else {
            return Vec::new();
        };
        let names = Vec::from_iter(permits.iter().map(|permit| permit.on().target.name.clone()));
        let environment = [("WATTCHDOG_VERDICT", &*kind.to_string())];
        let (end, text) = act(self.remedy.as_ref(), &environment, names.iter().cloned()).await;
        let how = failure("the remedy command", &end, &text);
        let mut sorter = Sorter::new(&names);
        // Text in memory can always be read.
        let _ = sorter.read(text.as_bytes());
        let outcome = |report: &Report| {
            let printed = if names.len() == 1 {
                &text
            } else {
                &report.text
            };
            match end {
                CommandEnd::NotStarted(_) | CommandEnd::Exited(126 | 127) => {
                    RemedyOutcome::NotStarted(how.clone())
                }
                CommandEnd::Exited(0)
                    if report.remark.is_none() && printed.contains(HAS_BEEN_RESET) =>
                {
                    RemedyOutcome::Reset
                }
                CommandEnd::Exited(0) => RemedyOutcome::Ran,
                _ => RemedyOutcome::Failed(how.clone()),
            }
        };
        sorter.reports.iter().map(outcome).collect()
    }
}
