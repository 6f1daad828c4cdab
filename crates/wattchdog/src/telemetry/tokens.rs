//! Gets token counts from a file or from Prometheus.

use std::path::{Path, PathBuf};

use clap::Args;
use wattchdog_energy::Fault;
use wattchdog_energy::read::{self, Content, Options, tokens};
use wattchdog_energy::trace::TokenLog;

use super::server::Session;
use super::{name_of, read_file, refusal, times};
use crate::error::{Error, Result};

#[derive(Args, Default)]
#[command(next_help_heading = "Token counts")]
pub struct TokenFlags {
    /// Times with each request's tokens, a running total of them, or tokens_per_second
    #[arg(long, value_name = "FILE")]
    pub tokens: Option<PathBuf>,
    /// A column with output tokens; may be repeated [default: by the header]
    #[arg(long, value_name = "COLUMN")]
    pub tokens_column: Vec<String>,
    /// A counter of output tokens, {labels} to match, or both; may be repeated [default: the engines' own]
    #[arg(long, value_name = "SELECTOR", conflicts_with = "tokens")]
    pub tokens_selector: Vec<String>,
}

impl TokenFlags {
    /// `power` says how files are written. What it says of columns is about the power's.
    pub fn options(&self, by: Option<String>, power: &Options) -> Options {
        Options {
            tokens: Some(tokens::Tokens { by, columns: self.tokens_column.clone() }),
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
        match (&self.tokens, session) {
            (Some(path), _) => from_file(path, &options).map(Some),
            (None, Some(session)) => from_server(session, &self.tokens_selector, &options).await.map(Some),
            (None, None) => Ok(None),
        }
    }
}

fn from_file(path: &Path, options: &Options) -> Result<TokenLog> {
    let log = read_file(path, |source| match read::read(source, options)? {
        Content::Log(log) => Ok(log),
        Content::Totals(_) => Err(Fault::new("this holds the energy of runs, and no tokens")),
    })?;
    TokenLog::assemble(log, options).map_err(|fault| refusal(&name_of(path), &fault))
}

async fn from_server(session: &Session, given: &[String], options: &Options) -> Result<TokenLog> {
    let log = session.read(&tokens::selectors(given, &session.metrics), options).await?;
    if log.is_empty() {
        return Err(Error::new(format!("{} has no token counts {}", session.name, times(&session.span)))
            .help("check the times, name the counter with --tokens-selector, or give --tokens FILE"));
    }
    TokenLog::assemble(log, options).map_err(|fault| refusal(&session.name, &fault))
}
