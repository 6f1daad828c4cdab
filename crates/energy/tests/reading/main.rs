//! Files as tools write them and as people save them.

mod exporters;
mod formats;
mod json;
mod mistakes;
mod readings;
mod saving;

use wattchdog_energy::audit::Audit;
use wattchdog_energy::read::{self, Content, Options};
use wattchdog_energy::trace::Trace;

/// An error comes with its advice.
fn assemble(files: &[&[u8]], options: &Options) -> Result<Trace, String> {
    let explain = |fault: wattchdog_energy::Fault| {
        format!("{fault} / {}", fault.advice().unwrap_or_default())
    };
    let logs = files.iter().enumerate().map(|(at, file)| {
        match read::read(*file, options).map_err(explain)? {
            Content::Log(log) => Ok((format!("file{at}"), log)),
            Content::Totals(_) => Err("totals".to_owned()),
        }
    });
    Trace::assemble(logs.collect::<Result<_, _>>()?, options).map_err(|(_, fault)| explain(fault))
}

/// `a 20.0, b 30.0 in 10 s`: each device's mean.
fn digest(trace: &Trace) -> String {
    let audit = Audit::of(&trace.devices);
    let means = trace
        .devices
        .iter()
        .zip(&audit.levels)
        .map(|(device, level)| format!("{} {:.1}", device.id, level.mean.0));
    format!(
        "{} in {} s",
        Vec::from_iter(means).join(", "),
        audit.duration().0
    )
}

fn with(options: &Options, file: impl AsRef<[u8]>) -> String {
    assemble(&[file.as_ref()], options).map_or_else(|error| error, |trace| digest(&trace))
}

fn plain(file: impl AsRef<[u8]>) -> String {
    with(&Options::default(), file)
}

#[track_caller]
fn assert_says(text: String, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}
