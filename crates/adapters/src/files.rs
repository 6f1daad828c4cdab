//! Reads the small files that users name: a config, a key, a certificate, a request body.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use wattchdog_text::encoding;

/// The error names the file and the cause.
pub fn read_text(path: &Path, limit: u64) -> Result<String, String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("{name}: {error}"))?;
    if bytes.len() as u64 > limit {
        return Err(format!("{name}: this is larger than the limit of {} KiB", limit / 1024));
    }
    encoding::decode(&bytes).map_err(|error| format!("{name}, line {}: {error}", error.line))
}
