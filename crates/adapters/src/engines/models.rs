//! Which model to probe, and, where models are loaded on demand, how to do so without changing that.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// Longer names are not names.
const LONGEST_MODEL_NAME: usize = 512;

/// Ollama reports "for ever" as a date centuries away.
const PINNED: SignedDuration = SignedDuration::from_hours(24 * 365 * 10);

pub fn listed(listing: &Value) -> Vec<&str> {
    let names = listing["data"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|model| model["id"].as_str());
    names
        .filter(|name| !name.is_empty() && name.len() <= LONGEST_MODEL_NAME && !name.contains('*'))
        .collect()
}

/// Stays with the model that we have been probing, or takes the first that suits the request.
pub fn pick<'a>(models: &[&'a str], current: Option<&str>, embedding: bool) -> Option<&'a str> {
    let embeds = |name: &str| {
        ["embed", "bge-", "minilm", "rerank"]
            .iter()
            .any(|hint| name.to_lowercase().contains(hint))
    };
    let find = |wanted: &dyn Fn(&str) -> bool| models.iter().copied().find(|name| wanted(name));
    find(&|name| Some(name) == current)
        .or(find(&|name| embeds(name) == embedding))
        .or(models.first().copied())
}

/// A model in Ollama's `/api/ps`.
#[derive(Clone, Debug, PartialEq)]
pub struct Loaded {
    pub model: String,
    /// A request with another context length would reload the model.
    pub context_length: Option<u64>,
    pub expires: Option<Timestamp>,
}

/// Whether two of Ollama's names mean one model.
pub fn same_model(a: &str, b: &str) -> bool {
    let plain = |name: &str| name.strip_suffix(":latest").unwrap_or(name).to_lowercase();
    plain(a) == plain(b)
}

/// `wanted` is the user's choice, and `current` our own last one.
pub fn ollama_loaded(
    running: &[Value],
    wanted: Option<&str>,
    current: Option<&str>,
    embedding: bool,
) -> Option<Loaded> {
    let names: Vec<&str> = running
        .iter()
        .filter_map(|entry| entry["name"].as_str())
        .collect();
    let model = match wanted {
        Some(wanted) => names
            .iter()
            .copied()
            .find(|name| same_model(name, wanted))?,
        None => pick(&names, current, embedding)?,
    };
    let entry = running.iter().find(|entry| entry["name"] == model)?;
    Some(Loaded {
        model: model.to_owned(),
        context_length: entry["context_length"].as_u64(),
        expires: entry["expires_at"]
            .as_str()
            .and_then(|time| time.parse().ok()),
    })
}

/// The `keep_alive` that makes our probe change least, in seconds.
///
/// Every request restarts the unload timer, and one that names a time sets it for later requests
/// too. So we name none, unless nobody has used the model since `left_by_us`: then only our probes
/// would keep it loaded, and we hand back the time that it had left.
pub fn keep_alive(loaded: &Loaded, left_by_us: Option<Timestamp>, now: Timestamp) -> Option<i64> {
    let left = loaded.expires?.duration_since(now);
    if left > PINNED {
        return Some(-1);
    }
    let unused =
        loaded.expires?.duration_since(left_by_us?).unsigned_abs() < Duration::from_secs(1);
    unused.then(|| left.as_secs().max(1))
}

/// A model behind llama.cpp's router, and its status: `loaded`, `loading`, `sleeping`, `unloaded`.
/// `None` if this is a plain server's list, or `wanted` is not on it.
pub fn routed<'a>(
    listing: &'a Value,
    wanted: Option<&str>,
    current: Option<&str>,
    embedding: bool,
) -> Option<(&'a str, &'a str)> {
    let entry = |entry: &'a Value| {
        Some((
            entry["id"].as_str()?,
            entry["status"]["value"].as_str()?,
            &entry["aliases"],
        ))
    };
    let all: Vec<_> = listing["data"]
        .as_array()?
        .iter()
        .filter_map(entry)
        .collect();
    let loaded: Vec<&str> = all
        .iter()
        .filter(|(_, status, _)| *status == "loaded")
        .map(|(name, ..)| *name)
        .collect();
    let model = wanted
        .or(pick(&loaded, current, embedding))
        .or(current)
        .or(all.first().map(|(name, ..)| *name))?;
    let named = |aliases: &Value| {
        aliases
            .as_array()
            .is_some_and(|aliases| aliases.iter().any(|alias| alias == model))
    };
    all.into_iter()
        .find(|(name, _, aliases)| *name == model || named(aliases))
        .map(|(name, status, _)| (name, status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_keeps_no_idle_model_loaded_and_shortens_no_busy_ones_timer() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        let until = |seconds| Loaded {
            model: "m".into(),
            context_length: None,
            expires: Some(at(seconds)),
        };
        assert_eq!(keep_alive(&until(1800), None, at(600)), None);
        assert_eq!(
            keep_alive(&until(1800), Some(at(1800)), at(600)),
            Some(1200)
        );
        assert_eq!(keep_alive(&until(2000), Some(at(1800)), at(600)), None);
        assert_eq!(keep_alive(&until(9_000_000_000), None, at(600)), Some(-1));
    }
}
