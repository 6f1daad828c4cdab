//! Keeps secrets out of whatever we quote: servers echo a rejected key, and scripts print theirs.

use std::sync::{Mutex, PoisonError};

use secrecy::{ExposeSecret, SecretString};

/// Shorter ones would blank out ordinary words.
const SHORTEST: usize = 4;

static KNOWN: Mutex<Vec<SecretString>> = Mutex::new(Vec::new());

pub fn register(secret: &str) {
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if secret.len() >= SHORTEST && known.iter().all(|other| other.expose_secret() != secret) {
        known.push(secret.into());
        // Longest first, so that one which contains another goes whole.
        known.sort_by_key(|secret| std::cmp::Reverse(secret.expose_secret().len()));
    }
}

pub fn scrub(text: &str) -> String {
    let known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    known
        .iter()
        .map(ExposeSecret::expose_secret)
        .fold(text.to_owned(), |text, secret| {
            if text.contains(secret) {
                text.replace(secret, "[secret]")
            } else {
                text
            }
        })
}

/// Someone else's text, fit for one line of a record.
pub fn quote(text: &str) -> String {
    wattchdog_text::display::excerpt(&scrub(text), 240)
}

/// An error with its causes, as one line.
pub(crate) fn in_full(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string)
    {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    quote(&line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_secret_survives_a_cut() {
        register("sk-cut");
        register("sk-cut-and-longer");
        let quoted = quote(&format!("{} sk-cut-and-longer", "x".repeat(230)));
        assert!(quoted.ends_with(" [secret]"), "{quoted}");
    }
}
