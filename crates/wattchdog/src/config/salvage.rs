//! Finds the store in a config that has a mistake.
//!
//! The file need not be valid TOML, so it is read line by line. An order in the wrong store would stop
//! nothing and say that it had, so any line that may be a second or a mistyped `state` leaves the store in doubt.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use toml::de::DeTable;
use wattchdog_text::{duration, encoding};

use super::LIMIT;
use super::raw::TOP_KEYS;

const STATE: &str = "state";
/// From this likeness on, a word is taken for a mistyped key.
const ALIKE: f64 = 0.8;
/// At the top, where `state` belongs, less will do: "store" has 0.73.
const SOMEWHAT_ALIKE: f64 = 0.7;

pub struct Salvaged {
    pub store: Store,
    pub max_disarm: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub enum Store {
    /// As the config has it.
    Named(String),
    /// The config names none.
    Default,
    InDoubt,
}

pub fn read(path: &Path) -> Salvaged {
    let mut bytes = Vec::new();
    let size = File::open(path).and_then(|file| file.take(LIMIT).read_to_end(&mut bytes));
    if !size.is_ok_and(|size| (size as u64) < LIMIT) {
        return Salvaged {
            store: Store::InDoubt,
            max_disarm: None,
        };
    }
    // A byte of another encoding spoils only its own line.
    salvage(&encoding::decode_lossy(&bytes))
}

fn salvage(text: &str) -> Salvaged {
    let is_setting = |line: &&str| !line.is_empty() && !line.starts_with('#');
    let lines = Vec::from_iter(text.lines().map(str::trim).filter(is_setting));
    let first_table = lines.iter().position(|line| line.starts_with('['));
    let (top, tables) = lines.split_at(first_table.unwrap_or(lines.len()));
    let max_disarm = top
        .iter()
        .find_map(|line| duration::parse(&string_of("max_disarm", line)?).ok());
    let store = if text.contains('\0') {
        Store::InDoubt
    } else {
        store(top, tables)
    };
    Salvaged {
        store,
        max_disarm: max_disarm.filter(|time| !time.is_zero()),
    }
}

fn store(top: &[&str], tables: &[&str]) -> Store {
    let Some(place) = top.iter().position(|line| key(line) == STATE) else {
        let is_misplaced = |line: &&str| strsim::jaro(&key(line), STATE) >= ALIKE;
        let is_in_doubt =
            top.iter().any(|line| may_mean_state(line)) || tables.iter().any(is_misplaced);
        return if is_in_doubt {
            Store::InDoubt
        } else {
            Store::Default
        };
    };
    let is_repeated = top[place + 1..].iter().any(|line| key(line) == STATE);
    let may_be_quoted = top[..place]
        .iter()
        .any(|line| line.contains("'''") || line.contains(r#"""""#));
    match string_of(STATE, top[place]) {
        Some(text) if !is_repeated && !may_be_quoted && !text.contains('\u{fffd}') => {
            Store::Named(text)
        }
        _ => Store::InDoubt,
    }
}

/// A line's first word, whatever stands around it.
fn key(line: &str) -> String {
    let mut words = line.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter));
    words
        .find(|word| !word.is_empty())
        .unwrap_or_default()
        .to_lowercase()
}

/// Whether a line at the top looks like `state`, or gives a path or a URL under no key that we know.
fn may_mean_state(line: &str) -> bool {
    let key = key(line);
    let is_other_key = TOP_KEYS
        .iter()
        .any(|known| *known != STATE && strsim::jaro(&key, known) >= ALIKE);
    let is_other_table = line.starts_with(['{', '}', ']']) || key == "gate";
    let is_like_state = key != "gate" && strsim::jaro(&key, STATE) >= SOMEWHAT_ALIKE;
    is_like_state || line.contains('/') && !is_other_key && !is_other_table
}

/// The value, if this line alone is valid TOML that sets `key` to a string.
fn string_of(key: &str, line: &str) -> Option<String> {
    let table = DeTable::parse(line).ok()?.into_inner();
    Some(table.get(key)?.get_ref().as_str()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_store_is_found_around_any_other_mistake() {
        for text in [
            "state = 'a' # ours\nlisen = 1",
            "listen = 127.0.0.1:9477\n\"state\"=\"a\"\n[[watch]\nurl = 'x",
            "# state = 'old'\nstate = 'a'\n[[watch]]\nrestore = '''\nstate=$(cat x)\n",
        ] {
            assert_eq!(salvage(text).store, Store::Named("a".into()), "{text}");
        }
        for text in [
            "colour = 'red'",
            "token_fil = '/etc/token'",
            "gate.name = 3",
            "[[watch]]\nurl = http://a/",
        ] {
            assert_eq!(salvage(text).store, Store::Default, "{text}");
        }
    }

    #[test]
    fn a_line_that_may_be_meant_for_the_store_leaves_it_in_doubt() {
        for text in [
            "state = 'a",
            "state = /var/lib/a",
            "state: 'a'",
            "State = 'a'",
            "stat = 'a'",
            "store = 'a'",
            "database = 'postgres://db/a'",
            "state = 'a'\nstate = 'b'",
            "state = 'caf\u{fffd}'",
            "[[watch]]\nstate = 'a'",
            "gate.commands.identity = '''\nstate='a'\n'''",
            "s\0t\0a\0t\0e\0",
        ] {
            assert_eq!(salvage(text).store, Store::InDoubt, "{text}");
        }
    }
}
