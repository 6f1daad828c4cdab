//! What names and labels mean in a log of token counts.

use super::identity::tidy;
use super::vocabulary::Words;
use super::{Identity, Meaning, Owner, Quantity, Scope};

/// Asks a reader for token counts in place of power.
#[derive(Clone, Default)]
pub struct Tokens {
    /// The label or column to split by.
    pub by: Option<String>,
    /// The columns with output tokens, where their names do not say so.
    pub columns: Vec<String>,
}

/// The counters of output and of input tokens, and their rank. A gateway counts the engines' tokens again.
const METRICS: &[(&str, &str, u8)] = &[
    (
        "vllm:generation_tokens_total",
        "vllm:prompt_tokens_total",
        0,
    ),
    (
        "sglang:generation_tokens_total",
        "sglang:prompt_tokens_total",
        0,
    ),
    (
        "llamacpp:tokens_predicted_total",
        "llamacpp:prompt_tokens_total",
        0,
    ),
    (
        "tgi_request_generated_tokens_sum",
        "tgi_request_input_length_sum",
        0,
    ),
    ("generation_tokens_total", "prompt_tokens_total", 0),
    (
        "litellm_output_tokens_metric_total",
        "litellm_input_tokens_metric_total",
        1,
    ),
];
/// The rank of a name that says only `tokens`, or only whose length it is.
const UNSPECIFIC: u8 = 3;
/// The rank of a column of all tokens.
pub(crate) const WITH_INPUT: u8 = 4;
const OUTPUT: &[&str] = &[
    "output",
    "out",
    "generation",
    "generated",
    "completion",
    "predicted",
    "decode",
    "response",
];
const INPUT: &[&str] = &["input", "in", "prompt", "prefill"];
/// These mean the input, in a name that does not say that it is output.
const ALSO_INPUT: &[&str] = &["context", "request"];
/// Settings, timings, and parts of a count that stands beside them.
const NO_COUNT: &[&str] = &[
    "max", "limit", "cached", "cache", "draft", "accepted", "bucket", "created", "latency", "cost",
    "ms", "first", "details",
];
/// Labels that differ where one counter is scraped twice.
const SCRAPER: &[&str] = &[
    "prometheus",
    "prometheus_replica",
    "job",
    "service",
    "endpoint",
];

/// Some collectors write `_` for `:`.
fn is_metric(name: &str, metric: &str) -> bool {
    name.replace(':', "_")
        .eq_ignore_ascii_case(&metric.replace(':', "_"))
}

pub(super) fn counter(name: &str, quantity: Quantity, rank: u8) -> Meaning {
    Meaning {
        name: name.into(),
        quantity,
        scale: Some(1.0),
        rank,
        scope: Scope::Unnamed,
        rest: String::new(),
    }
}

/// `output_length` and the like, which are of one request.
pub(crate) fn is_length(name: &str) -> bool {
    let name = Words::of(name).joined();
    let of = name.strip_suffix(" length").or(name.strip_suffix(" len"));
    // A response's length is usually in bytes.
    of.is_some_and(|of| of != "response" && (OUTPUT.contains(&of) || INPUT.contains(&of)))
}

pub(crate) fn meaning(name: &str) -> Option<Meaning> {
    for (output, input, rank) in METRICS {
        for (metric, quantity) in [
            (output, Quantity::OutputTokens),
            (input, Quantity::InputTokens),
        ] {
            if is_metric(name, metric) {
                return Some(counter(name, quantity, *rank));
            }
        }
    }
    // A header that was put in one case has lost the hump of `GeneratedTokens`.
    let parted = name
        .replace("tokens", " tokens")
        .replace("TOKENS", " TOKENS");
    let words = Words::of(&parted);
    let is_input = words.has(INPUT) || words.has(ALSO_INPUT) && !words.has(OUTPUT);
    if is_length(name) {
        let quantity = if is_input {
            Quantity::InputTokens
        } else {
            Quantity::OutputTokens
        };
        return Some(counter(name, quantity, UNSPECIFIC));
    }
    // These are a part of the output. Elsewhere the word is in a model's name.
    let is_reasoning = words.joined().starts_with("reasoning tokens")
        || words.has(&["reasoning"]) && words.has(OUTPUT);
    if !words.has(&["tokens", "token", "tok", "tps", "tpm"]) || words.has(NO_COUNT) || is_reasoning
    {
        return None;
    }
    let sizes: [(&[&str], f64); 5] = [
        (&["minute", "min", "tpm"], 1.0 / 60.0),
        (&["hour", "hr", "h"], 1.0 / 3600.0),
        (&["thousand", "thousands", "k"], 1e3),
        (&["million", "millions"], 1e6),
        (&["billion", "billions"], 1e9),
    ];
    let sizes = sizes
        .into_iter()
        .filter(|size| words.has(size.0))
        .map(|size| size.1);
    let is_rate = words.has(&["tps", "rate", "throughput", "second", "sec", "s"])
        || sizes.clone().any(|size| size < 1.0);
    let quantity = match (is_rate, is_input) {
        (false, _) if words.has(&["per"]) => return None,
        (true, true) => return None,
        (true, false) => Quantity::TokenRate,
        (false, true) => Quantity::InputTokens,
        (false, false) => Quantity::OutputTokens,
    };
    let rank = match words.has(&["total"]) {
        _ if words.has(OUTPUT) || is_input => 2,
        false => UNSPECIFIC,
        true => WITH_INPUT,
    };
    Some(Meaning {
        scale: Some(sizes.product()),
        ..counter(name, quantity, rank)
    })
}

/// What to ask a server for. Each of those `given` is a metric, `{labels}`, or both.
pub fn selectors(given: &[String], available: &[String]) -> Vec<String> {
    let rank = |name: &String| {
        meaning(name)
            .filter(is_of_an_engine)
            .map(|meaning| meaning.rank)
    };
    let best = available.iter().filter_map(rank).min();
    super::metrics::expand(given, |name| {
        let input = METRICS
            .iter()
            .find(|metric| is_metric(name, metric.0))
            .map_or("", |metric| metric.1);
        let found = available.iter().filter(|counter| match name {
            "" => best.is_some() && rank(counter) == best,
            _ => is_metric(counter, input),
        });
        Some(name)
            .filter(|name| !name.is_empty())
            .into_iter()
            .chain(found.map(String::as_str))
            .map(String::from)
            .collect()
    })
}

/// Or of a gateway. Any other name was guessed at.
pub(super) fn is_of_an_engine(meaning: &Meaning) -> bool {
    meaning.rank < 2
}

impl Tokens {
    /// `model` also finds `model_name`.
    pub(super) fn splits_by(&self, label: &str) -> bool {
        let (label, by) = (
            Words::of(label).joined(),
            self.by.as_ref().map(|by| Words::of(by).joined()),
        );
        by.is_some_and(|by| label == by || label.strip_suffix(" name") == Some(&by))
    }

    /// Its `label` is its group, and its `part` tells it from every other counter.
    pub(super) fn identity<'a>(
        &self,
        labels: impl Iterator<Item = (&'a str, &'a str)> + Clone,
        kept: &[String],
    ) -> Identity {
        let owner = Owner::of(labels.clone(), self.by.as_deref(), kept);
        let has_instance = labels.clone().any(|label| label.0 == "instance");
        let telling = labels
            .filter(|(name, _)| *name != "__name__" && !(has_instance && SCRAPER.contains(name)));
        let part = telling
            .map(|(_, value)| tidy(value) + "\0")
            .collect::<String>()
            .to_lowercase();
        Identity {
            label: owner.group.clone(),
            part,
            owner: Some(owner.into()),
            ..Identity::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_is_read_only_where_no_engine_is() {
        let mut all = Vec::from_iter(
            [
                "up",
                "litellm_output_tokens_metric_total",
                "vllm:generation_tokens_total",
                "vllm:prompt_tokens_total",
            ]
            .map(String::from),
        );
        assert_eq!(selectors(&[], &all), all[2..]);
        assert_eq!(
            selectors(&[format!("{}{{a=\"b\"}}", all[2])], &all)[1],
            "vllm:prompt_tokens_total{a=\"b\"}"
        );
        all.truncate(2);
        assert_eq!(selectors(&[], &all), all[1..]);
    }
}
