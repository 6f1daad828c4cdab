//! Gets power readings from users' files or from their Prometheus.

pub mod args;
pub mod fleet;
mod progress;
pub mod server;
pub mod tokens;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{IsTerminal, Read, stdin};
use std::ops::Range;
use std::path::{Path, PathBuf};

use jiff::tz::TimeZone;
use wattchdog_energy::Fault;
use wattchdog_energy::read::{self, Content, Log, Options, Totals};
use wattchdog_energy::trace::Trace;
use wattchdog_text::stamp;

use crate::error::{Error, Result};
use crate::recording::files::{self as recorded, RecordedFile};
use crate::recording::reader::Reader;
use progress::Progress;

pub struct Input {
    /// What to call the files or the server.
    pub origin: String,
    pub formats: Vec<String>,
    pub power: Power,
}

pub enum Power {
    Trace(Trace),
    Totals(Totals),
}

impl Input {
    pub fn into_trace(self) -> Result<Trace> {
        match self.power {
            Power::Trace(trace) if !trace.is_one_poll() => Ok(trace),
            _ => Err(Error::new(format!(
                "{}: this has no power readings over time",
                self.origin
            ))),
        }
    }
}

pub fn check_inputs<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    match paths.filter(|path| *path == "-").count() {
        0 | 1 => Ok(()),
        _ => Err(Error::new("standard input can be read only once")),
    }
}

pub fn name_of(path: &Path) -> String {
    if path == "-" {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// `from A to B`, for errors.
pub fn times(span: &Range<i64>) -> String {
    let [start, end] =
        [span.start, span.end].map(|time| stamp::show(time, &TimeZone::UTC, "%FT%TZ"));
    format!("from {start} to {end}")
}

pub fn refusal(name: &str, fault: &Fault) -> Error {
    let error = Error::new(fault.in_file(name));
    match fault.advice() {
        Some(help) => error.help(help),
        None => error,
    }
}

/// Opens a file, a recording's folder, or standard input for `-`, and shows how far `reader` has come
/// if it takes long.
pub fn read_file<T>(
    path: &Path,
    reader: impl FnOnce(&mut (dyn Read + Send)) -> std::result::Result<T, Fault>,
) -> Result<T> {
    let name = name_of(path);
    if let Some(files) = recorded_files(path)? {
        return read_recording(&name, files, reader);
    }
    let result = if path == "-" {
        if stdin().is_terminal() {
            return Err(
                Error::new("standard input is a terminal").help("pipe a log in, or name a file")
            );
        }
        reader(&mut Progress::of_bytes(&name, None).counting(stdin()))
    } else {
        File::open(path).map_err(Fault::from).and_then(|file| {
            let about = file.metadata()?;
            reader(
                &mut Progress::of_bytes(&name, about.is_file().then_some(about.len()))
                    .counting(file),
            )
        })
    };
    result.map_err(|fault| refusal(&name, &fault))
}

/// The files that `record` wrote: those in a folder, or the one that is named. `None` for any other file.
fn recorded_files(path: &Path) -> Result<Option<Vec<RecordedFile>>> {
    if path == "-" {
        return Ok(None);
    }
    if !path.is_dir() {
        return Ok(RecordedFile::at(path).map(|file| vec![file]));
    }
    let fault = match recorded::list(path) {
        Ok(files) if !files.is_empty() => return Ok(Some(files)),
        Ok(_) => Fault::new("this is a folder, and `wattchdog record` has saved nothing in it")
            .help("name the files in it, or the recordings' folders"),
        Err(error) => error.into(),
    };
    Err(refusal(&name_of(path), &fault))
}

fn read_recording<T>(
    name: &str,
    files: Vec<RecordedFile>,
    reader: impl FnOnce(&mut (dyn Read + Send)) -> std::result::Result<T, Fault>,
) -> Result<T> {
    let mut progress = Progress::of_bytes(name, Some(files.iter().map(|file| file.size).sum()));
    let mut recording = Reader::new(files, |bytes| progress.advance(bytes));
    reader(&mut recording).map_err(|fault| refusal(name, &fault))
}

pub fn from_files(paths: &[PathBuf], options: &Options) -> Result<Input> {
    let origin = match paths {
        [one] => name_of(one),
        _ => format!("{} files", paths.len()),
    };
    let mut logs = Vec::new();
    // A folder's files are one log, since one of them alone may hold no power, or only half a scrape.
    let mut recordings: BTreeMap<PathBuf, Vec<RecordedFile>> = BTreeMap::new();
    let mut others = Vec::new();
    for path in paths {
        let Some(files) = recorded_files(path)? else {
            others.push(path);
            continue;
        };
        for file in files {
            recordings
                .entry(file.folder().to_owned())
                .or_default()
                .push(file);
        }
    }
    for (folder, files) in recordings {
        let name = if paths.len() == 1 {
            origin.clone()
        } else {
            name_of(&folder)
        };
        match read_recording(&name, files, |source| read::read(source, options))? {
            Content::Log(log) if log.has_power() => logs.push((name, log)),
            _ => {
                let help = "record a GPU exporter's page too, or give `record` --nvidia-smi";
                return Err(refusal(
                    &name,
                    &Fault::new("this recording has no power readings").help(help),
                ));
            }
        }
    }
    for path in others {
        match read_file(path, |source| read::read(source, options))? {
            Content::Log(log) => logs.push((name_of(path), log)),
            Content::Totals(totals) if paths.len() == 1 => {
                return Ok(Input {
                    origin,
                    formats: vec![totals.format.into()],
                    power: Power::Totals(totals),
                });
            }
            Content::Totals(_) => {
                let fault = Fault::new(
                    "this holds the totals of runs, which cannot be joined to other files",
                );
                return Err(refusal(&name_of(path), &fault.help("give it alone")));
            }
        }
    }
    assemble(origin, logs, options)
}

pub fn assemble(origin: String, logs: Vec<(String, Log)>, options: &Options) -> Result<Input> {
    let mut formats = Vec::from_iter(logs.iter().map(|(_, log)| log.format.to_owned()));
    formats.sort();
    formats.dedup();
    let trace = Trace::assemble(logs, options).map_err(|(name, fault)| refusal(&name, &fault))?;
    if trace.devices.is_empty() {
        let fault = Fault::new("there is no usable power reading");
        return Err(refusal(
            &origin,
            &fault.help("an energy counter needs two readings; is --unit right?"),
        ));
    }
    Ok(Input {
        origin,
        formats,
        power: Power::Trace(trace),
    })
}
