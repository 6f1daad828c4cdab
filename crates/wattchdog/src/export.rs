//! Writes the pages and tables that users ask for.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use wattchdog_app::error::{Error, Result};

/// Refuses, before any long work, a place where writing would lose something or cannot succeed.
pub fn check_page<'a>(path: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let identity = |path: &Path| {
        fs::metadata(path)
            .ok()
            .map(|about| (about.dev(), about.ino()))
    };
    let is_input = inputs
        .into_iter()
        .any(|input| identity(input).is_some() && identity(input) == identity(path));
    // `--html *.csv` would take the first log for the page.
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let is_data = ["csv", "tsv", "txt", "log", "json", "jsonl", "gz"]
        .iter()
        .any(|data| extension == *data);
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let why = if is_input || is_data && path.exists() {
        "the HTML page would overwrite this data"
    } else if path.is_dir() {
        "this is a folder"
    } else if folder.is_some_and(|folder| !folder.is_dir()) {
        "its folder does not exist"
    } else {
        return Ok(());
    };
    Err(Error::new(format!("--html {}: {why}", path.display()))
        .help("name a file for the page, like report.html"))
}

pub fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).map_err(|error| Error::new(format!("{}: {error}", path.display())))
}
