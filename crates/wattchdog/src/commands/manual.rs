//! `completions` and `manual`, from the flags' own definitions.

use std::io::Write;
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use wattchdog_report::Exit;

use crate::args::Cli;
use crate::error::{Error, Result};

pub fn completions(shell: Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "wattchdog", &mut script);
    // A reader that has gone, as `head` does, is no failure.
    let _ = std::io::stdout().write_all(&script);
    Exit::Good
}

pub fn write(folder: &Path) -> Result<Exit> {
    let written =
        std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written.map(|()| Exit::Good).map_err(|error| Error::new(format!("{}: {error}", folder.display())))
}
