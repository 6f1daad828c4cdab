//! The options that every command takes.

use std::path::PathBuf;

use clap::Args;

use crate::logging::LogLevel;

#[derive(Args)]
#[command(next_help_heading = "Everywhere")]
pub struct Global {
    /// The store: a folder for SQLite, or a postgres:// URL [default: $WATTCHDOG_STATE, then the config's, then your XDG state folder]
    #[arg(long, global = true, value_name = "DIR-OR-URL")]
    pub state: Option<String>,
    /// The config file [default: /etc/wattchdog/config.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print one JSON object, or one event a line
    #[arg(long, global = true)]
    pub json: bool,
    /// How much is said on standard error; debug adds each probe, check, commit and API call
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    pub log_level: LogLevel,
}
