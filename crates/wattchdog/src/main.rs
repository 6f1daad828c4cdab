//! Arguments, config and wiring.

mod agent;
mod args;
mod check;
mod commands;
mod config;
mod console;
mod error;
mod export;
mod gate;
mod global;
mod mlperf;
mod pricing;
mod service;
mod settings;
mod signals;
mod state;
mod subject;
mod telemetry;
mod threads;
mod workload;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = args::Cli::parse();
    let json = cli.global.json;
    let exit = commands::run(cli).unwrap_or_else(|error| {
        error.report(json);
        error.exit
    });
    exit.code().into()
}
