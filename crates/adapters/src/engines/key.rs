use std::path::PathBuf;

use hyper::header::HeaderValue;

use crate::{files, secrets};

const KEY_FILE_LIMIT: u64 = 16 << 10;

/// An API key, ready to send and never to print.
#[derive(Clone)]
pub struct ApiKey {
    header: HeaderValue,
    file: Option<PathBuf>,
}

impl ApiKey {
    pub fn from_env(variable: &str) -> Result<Self, String> {
        // Someone may have given the key itself in place of a name, so only a plain name is repeated.
        let plain = variable
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
        let source = if plain {
            format!("the environment variable {variable}")
        } else {
            "that environment variable".into()
        };
        let key = std::env::var(variable).map_err(|_| format!("{source} is not set"))?;
        Ok(Self {
            header: bearer(&key).map_err(|why| format!("{source} {why}"))?,
            file: None,
        })
    }

    pub fn from_file(path: PathBuf) -> Result<Self, String> {
        let key = files::read_text(&path, KEY_FILE_LIMIT)?;
        Ok(Self {
            header: bearer(&key).map_err(|why| format!("{}: this {why}", path.display()))?,
            file: Some(path),
        })
    }

    /// Picks up a rotated key. While its file is unreadable, the last good key stands.
    pub(crate) fn refresh(&mut self) {
        if let Some(Ok(key)) = self.file.clone().map(Self::from_file) {
            *self = key;
        }
    }

    pub(crate) fn header(&self) -> &HeaderValue {
        &self.header
    }
}

fn bearer(key: &str) -> Result<HeaderValue, &'static str> {
    let key = key.trim();
    if key.is_empty() {
        return Err("is empty");
    }
    let malformed = "must hold one key alone, on one line, in printable ASCII";
    if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(malformed);
    }
    secrets::register(key);
    let mut header = HeaderValue::try_from(format!("Bearer {key}")).map_err(|_| malformed)?;
    header.set_sensitive(true);
    Ok(header)
}
