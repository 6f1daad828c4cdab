//! Arguments, config and wiring.

mod args;

mod commands;
mod config;
mod console;

mod export;
mod gate;
mod global;

mod logging;
mod pricing;

mod service;
mod settings;
mod signals;
mod state;
mod subject;

mod workload;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use wattchdog_report::Exit;
use wattchdog_report::orders::NOT_DISARMED;

use crate::args::{Cli, Command};

fn main() -> ExitCode {
    let exit = match Cli::try_parse() {
        Ok(cli) => run(cli),
        Err(error) => explain_usage(&error),
    };
    exit.code().into()
}

fn run(cli: Cli) -> Exit {
    logging::start(cli.global.log_level);
    let json = cli.global.json;
    let is_disarm = matches!(cli.command, Command::Disarm(_));
    // Slurm drains a node whose prolog fails, and a full disk under its log is no GPU's fault.
    let is_for_slurm = matches!(&cli.command, Command::Check(args) if args.slurm.is_hook());
    let exit = commands::run(cli).unwrap_or_else(|error| {
        console::report(&error, json);
        error.exit
    });
    let lost = if is_disarm && exit == Exit::Good {
        "the stand-down is in force, but standard output was not written"
    } else {
        "standard output"
    };
    let exit_with_loss = fail_if_output_was_lost(exit, lost);
    if is_for_slurm { exit } else { exit_with_loss }
}

/// Prints the help, the version, or what is wrong with the command line.
fn explain_usage(error: &clap::Error) -> Exit {
    let printed = error.print();
    if !error.use_stderr() {
        if let Err(error) = printed {
            console::note_lost_output(&error);
        }
        return fail_if_output_was_lost(Exit::Good, "standard output");
    }
    let definition = Cli::command();
    let subcommand = std::env::args_os()
        .skip(1)
        .find(|word| definition.find_subcommand(word).is_some());
    if subcommand.is_some_and(|name| name == "disarm") {
        console::error(NOT_DISARMED);
    }
    Exit::Unusable
}

/// A status that says more than "done" is kept.
fn fail_if_output_was_lost(exit: Exit, what: &str) -> Exit {
    let Some(why) = console::lost_output() else {
        return exit;
    };
    console::error(&format!("{what}: {why}"));
    if exit == Exit::Good {
        Exit::Unusable
    } else {
        exit
    }
}
