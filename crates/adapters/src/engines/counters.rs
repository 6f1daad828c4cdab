//! Finds progress and demand among an engine's metrics.

use wattchdog_control::evidence::{Counters, Lane};

use super::metrics::{Sample, Scanner};

/// What a progress counter counts, and so what our own probe adds to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    OutputTokens,
    PromptTokens,
    AllTokens,
    /// One forward pass: one for the prompt, and one for each token.
    Steps,
    Requests,
}

impl Unit {
    pub fn of_probe(self, prompt_tokens: u64, output_tokens: u64) -> f64 {
        let (prompt, output) = (prompt_tokens as f64, output_tokens as f64);
        match self {
            Self::OutputTokens => output,
            Self::PromptTokens => prompt,
            Self::AllTokens => prompt + output,
            Self::Steps => output + 1.0,
            Self::Requests => 1.0,
        }
    }
}

struct Family {
    progress: &'static str,
    unit: Unit,
    demand: &'static [&'static str],
    lane: &'static str,
}

const VLLM_DEMAND: &[&str] = &["vllm:num_requests_running", "vllm:num_requests_waiting"];
const SGLANG_DEMAND: &[&str] = &["sglang:num_running_reqs", "sglang:num_queue_reqs"];
const NIM_DEMAND: &[&str] = &["num_requests_running", "num_requests_waiting"];

/// The first whose progress counter is on the page is used.
#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    Family { progress: "vllm:generation_tokens_total", unit: Unit::OutputTokens, demand: VLLM_DEMAND, lane: "engine" },
    Family { progress: "vllm:prompt_tokens_total", unit: Unit::PromptTokens, demand: VLLM_DEMAND, lane: "engine" },
    Family { progress: "sglang:realtime_tokens_total", unit: Unit::AllTokens, demand: SGLANG_DEMAND, lane: "dp_rank" },
    // These two move only as requests end, and know nothing of ranks.
    Family { progress: "sglang:generation_tokens_total", unit: Unit::OutputTokens, demand: SGLANG_DEMAND, lane: "" },
    Family { progress: "sglang:prompt_tokens_total", unit: Unit::PromptTokens, demand: SGLANG_DEMAND, lane: "" },
    // Its tokens_predicted_total stands still during a request.
    Family { progress: "llamacpp:n_decode_total", unit: Unit::Steps, demand: &["llamacpp:requests_processing", "llamacpp:requests_deferred"], lane: "" },
    Family { progress: "tgi_batch_inference_success", unit: Unit::Steps, demand: &["tgi_batch_current_size", "tgi_queue_size"], lane: "" },
    Family { progress: "nv_inference_exec_count", unit: Unit::Requests, demand: &["nv_inference_pending_request_count"], lane: "model" },
    Family { progress: "generation_tokens_total", unit: Unit::OutputTokens, demand: NIM_DEMAND, lane: "" },
    Family { progress: "prompt_tokens_total", unit: Unit::PromptTokens, demand: NIM_DEMAND, lane: "" },
];

const STARTED: &str = "process_start_time_seconds";
const SLEEP_STATE: &str = "vllm:engine_sleep_state";
const LANE_LIMIT: usize = 256;

pub fn scanner() -> Scanner {
    static NAMES: std::sync::LazyLock<Vec<&str>> = std::sync::LazyLock::new(|| {
        let families =
            FAMILIES.iter().flat_map(|family| family.demand.iter().copied().chain([family.progress]));
        let mut names: Vec<_> = families.chain([STARTED, SLEEP_STATE]).collect();
        names.sort_unstable();
        names.dedup();
        names
    });
    Scanner::new(&NAMES, &["engine", "dp_rank", "tp_rank", "pp_rank", "model", "sleep_state"])
}

/// `None` if the page does not say.
pub fn asleep(samples: &[Sample]) -> Option<bool> {
    let gauges = samples
        .iter()
        .filter(|sample| sample.name == SLEEP_STATE && sample.label("sleep_state") == Some("awake"));
    gauges.map(|awake| awake.value == 0.0).max()
}

/// `None` if the page has no progress counter that speaks for `model`.
pub fn read(samples: &[Sample], model: Option<&str>, embedding: bool) -> Option<(Counters, Unit)> {
    // Triton serves many models, and another's traffic proves nothing about ours.
    let ours =
        |sample: &&Sample| sample.label("model").zip(model).is_none_or(|(theirs, ours)| theirs == ours);
    let samples = || samples.iter().filter(ours);
    let family = FAMILIES
        .iter()
        .filter(|family| !(embedding && family.unit == Unit::OutputTokens))
        .find(|family| samples().any(|sample| sample.name == family.progress))?;

    // Every rank of one model reports the same tokens, so the first speaks for all.
    let rank = |sample: &Sample| {
        ["tp_rank", "pp_rank"].map(|label| sample.label(label).and_then(|rank| rank.parse::<u32>().ok()))
    };
    let key =
        |sample: &Sample| format!("{} {}", family.progress, sample.label(family.lane).unwrap_or_default());
    let mut progress: Vec<&Sample> = samples().filter(|sample| sample.name == family.progress).collect();
    progress.sort_by_key(|sample| rank(sample));
    let mut lanes: Vec<(Lane, _)> = Vec::new();
    for sample in progress {
        let key = key(sample);
        match lanes.iter_mut().find(|(lane, _)| lane.key == key) {
            Some((lane, first)) if *first == rank(sample) => lane.progress += sample.value,
            Some(_) => {}
            None => lanes.push((Lane { key, progress: sample.value, demand: 0.0 }, rank(sample))),
        }
        if lanes.len() > LANE_LIMIT {
            return None;
        }
    }
    for sample in samples().filter(|sample| family.demand.contains(&sample.name)) {
        let key = key(sample);
        if let Some((lane, _)) = lanes.iter_mut().find(|(lane, _)| lane.key == key) {
            lane.demand += sample.value;
        }
    }
    let started = samples().find(|sample| sample.name == STARTED).map(|sample| sample.value);
    Some((Counters { lanes: lanes.into_iter().map(|(lane, _)| lane).collect(), started }, family.unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lanes(page: &str, model: Option<&str>, embedding: bool) -> Option<Vec<(f64, f64)>> {
        let mut scanner = scanner();
        scanner.feed(page.as_bytes());
        let (counters, _) = read(&scanner.finish()?, model, embedding)?;
        Some(counters.lanes.iter().map(|lane| (lane.progress, lane.demand)).collect())
    }

    #[test]
    fn data_parallel_engines_are_kept_apart() {
        let page = "vllm:generation_tokens_total{engine=\"0\"} 70\nvllm:generation_tokens_total{engine=\"1\"} 8\n\
                    vllm:num_requests_running{engine=\"1\"} 2\nvllm:num_requests_waiting{engine=\"1\"} 3\n\
                    vllm:prompt_tokens_total{engine=\"0\"} 900";
        assert_eq!(lanes(page, None, false), Some(vec![(70.0, 0.0), (8.0, 5.0)]));
        assert_eq!(lanes(page, None, true), Some(vec![(900.0, 0.0)]));
    }

    #[test]
    fn ranks_of_one_model_are_not_added_up() {
        let page = "sglang:realtime_tokens_total{mode=\"decode\",tp_rank=\"1\"} 5\n\
                    sglang:realtime_tokens_total{mode=\"decode\",tp_rank=\"0\"} 5\n\
                    sglang:realtime_tokens_total{mode=\"prefill_compute\",tp_rank=\"0\"} 30";
        assert_eq!(lanes(page, None, false), Some(vec![(35.0, 0.0)]));
    }

    #[test]
    fn another_models_traffic_is_not_ours() {
        let page = "nv_inference_exec_count{model=\"chat\"} 1\nnv_inference_exec_count{model=\"vision\"} 500";
        assert_eq!(lanes(page, Some("chat"), false), Some(vec![(1.0, 0.0)]));
        assert_eq!(lanes(page, Some("speech"), false), None);
    }
}
