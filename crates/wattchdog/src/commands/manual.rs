//! `completions` and `manual`, from the flags' own definitions.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use wattchdog_report::Exit;

use crate::args::Cli;
use crate::console;
use wattchdog_app::error::{Error, Result};

pub fn completions(shell: Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "wattchdog", &mut script);
    console::print(&String::from_utf8_lossy(&script));
    Exit::Good
}

pub fn write(folder: &Path) -> Result<Exit> {
    let written = std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written
        .map(|()| Exit::Good)
        .map_err(|error| Error::new(format!("{}: {error}", folder.display())))
}
