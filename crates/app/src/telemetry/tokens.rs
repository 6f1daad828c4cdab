//! Gets token counts from a file or from Prometheus.

use std::path::{Path, PathBuf};

use clap::Args;
use wattchdog_energy::Fault;
use wattchdog_energy::read::{self, Content, Log, Options, tokens};
use wattchdog_energy::trace::TokenLog;

use super::server::Session;
use super::{name_of, read_file, refusal, times};
use crate::error::{Error, Result};
use crate::recording::files::RecordedFile;

#[derive(Args, Default)]
#[command(next_help_heading = "Token counts")]
pub struct TokenFlags {
    /// A file of timestamps with each request's tokens, a running total, or tokens_per_second; repeat it for several recordings
    #[arg(long, value_name = "FILE")]
    pub tokens: Vec<PathBuf>,
    /// A column with output tokens; may be repeated [default: by the header]
    #[arg(long, value_name = "COLUMN")]
    pub tokens_column: Vec<String>,
    /// A counter of output tokens, {labels} to match, or both; may be repeated [default: the engines' own]
    #[arg(long, value_name = "SELECTOR", conflicts_with = "tokens")]
    pub tokens_selector: Vec<String>,
}

impl TokenFlags {
    /// The shell turns `--tokens FOLDER/*` into one file of tokens, and the others for the power.
    pub fn refuse_part_of_a_recording(&self, power_files: &[PathBuf]) -> Result<()> {
        for file in self.tokens.iter().filter_map(|path| RecordedFile::at(path)) {
            let mut others = power_files
                .iter()
                .filter(|path| !self.tokens.contains(path));
            if others.any(|path| {
                RecordedFile::at(path).is_some_and(|other| other.folder() == file.folder())
            }) {
                return Err(
                    Error::new("--tokens has only one file of this recording").help(format!(
                        "give its folder: --tokens {}",
                        file.folder().display()
                    )),
                );
            }
        }
        Ok(())
    }

    /// `power` says how files are written. What it says of columns is about the power's.
    pub fn options(&self, by: Option<String>, power: &Options) -> Options {
        Options {
            tokens: Some(tokens::Tokens {
                by,
                columns: self.tokens_column.clone(),
            }),
            decimal: power.decimal,
            date_order: power.date_order,
            zone: power.zone.clone(),
            time_unit: power.time_unit,
            skip_bad_rows: power.skip_bad_rows,
            kept_labels: power.kept_labels.clone(),
            ..Options::default()
        }
    }

    pub async fn read(
        &self,
        session: Option<&Session>,
        by: Option<String>,
        power: &Options,
    ) -> Result<Option<TokenLog>> {
        let options = self.options(by, power);
        match (&self.tokens[..], session) {
            ([_, ..], _) => from_files(&self.tokens, &options).map(Some),
            ([], Some(session)) => from_server(session, &self.tokens_selector, &options)
                .await
                .map(Some),
            ([], None) => Ok(None),
        }
    }
}

fn from_file(path: &Path, options: &Options) -> Result<Log> {
    read_file(path, |source| match read::read(source, options)? {
        Content::Log(log) => Ok(log),
        Content::Totals(_) => Err(Fault::new("this holds the energy of runs, and no tokens")),
    })
}

fn from_files(paths: &[PathBuf], options: &Options) -> Result<TokenLog> {
    let mut all = from_file(&paths[0], options)?;
    for path in &paths[1..] {
        let log = from_file(path, options)?;
        if !(all.is_of_metrics() && log.is_of_metrics()) {
            return Err(Error::new(
                "--tokens can be repeated only for recordings and other saved metrics",
            )
            .help("join tables into one, with a column that tells their counters apart"));
        }
        all.append(log);
    }
    let names = Vec::from_iter(paths.iter().map(|path| name_of(path))).join(", ");
    TokenLog::assemble(all, options).map_err(|fault| refusal(&names, &fault))
}

async fn from_server(session: &Session, given: &[String], options: &Options) -> Result<TokenLog> {
    let log = session
        .read(&tokens::selectors(given, &session.metrics), options)
        .await?;
    if log.is_empty() {
        return Err(Error::new(format!(
            "{} has no token counts {}",
            session.name,
            times(&session.span)
        ))
        .help("check the times, name the counter with --tokens-selector, or give --tokens FILE"));
    }
    TokenLog::assemble(log, options).map_err(|fault| refusal(&session.name, &fault))
}
