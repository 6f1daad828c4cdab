//! Reads whole files that users name: a config, a key, a certificate, saved output.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use wattchdog_text::encoding;
use wattchdog_text::stream::{self, Stream};

/// The error names the file and the cause.
pub fn read_text(path: &Path, limit: u64) -> Result<String, String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("{name}: {error}"))?;
    if bytes.len() as u64 > limit {
        return Err(format!(
            "{name}: this is larger than the limit of {} KiB",
            limit / 1024
        ));
    }
    encoding::decode(&bytes).map_err(|error| format!("{name}, line {}: {error}", error.line))
}

/// Saved output or a list, from a file or from standard input for `-`. It may be gzipped, and in any
/// encoding that a terminal or a spreadsheet saves.
pub fn read_output(path: &Path, limit: u64) -> Result<String, String> {
    let read = |source: &mut (dyn Read + Send)| Stream::open(source)?.rest(limit as usize);
    let bytes = if path == "-" {
        read(&mut std::io::stdin())
    } else {
        File::open(path).and_then(|mut file| read(&mut file))
    };
    let bytes = bytes.map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(stream::text(&bytes).into_owned())
}
