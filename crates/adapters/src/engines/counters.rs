//! Finds progress and demand among an engine's metrics.

use wattchdog_control::evidence::{Counters, Finished, Grain, Lane};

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
    grain: Grain,
    engine: &'static Gauges,
    /// The label that tells apart the engines behind one port.
    lane: &'static str,
}

/// What an engine publishes beside its progress. An empty name is a gauge that it lacks.
struct Gauges {
    running: &'static str,
    queued: &'static str,
    activity: &'static str,
    /// Counters of what has passed the detokenizer, where the scheduler can run on without that.
    delivered: &'static [&'static str],
}

const VLLM: Gauges = Gauges {
    running: "vllm:num_requests_running",
    queued: "vllm:num_requests_waiting",
    activity: "vllm:kv_cache_usage_perc",
    delivered: &[],
};
const SGLANG: Gauges = Gauges {
    running: "sglang:num_running_reqs",
    queued: "sglang:num_queue_reqs",
    activity: "sglang:num_used_tokens",
    delivered: &[
        SGLANG_STREAMED,
        "sglang:time_to_first_token_seconds_count",
        "sglang:generation_tokens_total",
        "sglang:prompt_tokens_total",
    ],
};
const LLAMA: Gauges = plain("llamacpp:requests_processing", "llamacpp:requests_deferred");
const TGI: Gauges = plain("tgi_batch_current_size", "tgi_queue_size");
const TRITON: Gauges = plain("", "nv_inference_pending_request_count");
const NIM: Gauges = plain("num_requests_running", "num_requests_waiting");

const fn plain(running: &'static str, queued: &'static str) -> Gauges {
    Gauges {
        running,
        queued,
        activity: "",
        delivered: &[],
    }
}

/// Each token of a request but its first, counted in lumps if the request is not streamed.
const SGLANG_STREAMED: &str = "sglang:inter_token_latency_seconds_count";
const VLLM_RANK: &str = "engine";
const SGLANG_RANK: &str = "dp_rank";

/// The first whose progress counter is on the page is used.
#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    Family { progress: "vllm:generation_tokens_total", unit: Unit::OutputTokens, grain: Grain::Tokens, engine: &VLLM, lane: VLLM_RANK },
    Family { progress: "vllm:prompt_tokens_total", unit: Unit::PromptTokens, grain: Grain::Tokens, engine: &VLLM, lane: VLLM_RANK },
    Family { progress: "sglang:realtime_tokens_total", unit: Unit::AllTokens, grain: Grain::Tokens, engine: &SGLANG, lane: SGLANG_RANK },
    // These three know nothing of ranks.
    Family { progress: SGLANG_STREAMED, unit: Unit::OutputTokens, grain: Grain::Requests, engine: &SGLANG, lane: "" },
    Family { progress: "sglang:generation_tokens_total", unit: Unit::OutputTokens, grain: Grain::Requests, engine: &SGLANG, lane: "" },
    Family { progress: "sglang:prompt_tokens_total", unit: Unit::PromptTokens, grain: Grain::Requests, engine: &SGLANG, lane: "" },
    // Its tokens_predicted_total stands still during a request.
    Family { progress: "llamacpp:n_decode_total", unit: Unit::Steps, grain: Grain::Tokens, engine: &LLAMA, lane: "" },
    Family { progress: "tgi_batch_inference_success", unit: Unit::Steps, grain: Grain::Tokens, engine: &TGI, lane: "" },
    // A decoupled model, as every streaming one is, has "executed" a request once it has taken it in.
    Family { progress: "nv_inference_exec_count", unit: Unit::Requests, grain: Grain::Arrivals, engine: &TRITON, lane: "model" },
    Family { progress: "generation_tokens_total", unit: Unit::OutputTokens, grain: Grain::Tokens, engine: &NIM, lane: "" },
    Family { progress: "prompt_tokens_total", unit: Unit::PromptTokens, grain: Grain::Tokens, engine: &NIM, lane: "" },
];

const STARTED: &str = "process_start_time_seconds";
const SLEEP_STATE: &str = "vllm:engine_sleep_state";
/// Despite its name, it counts every request that has ended, by `finished_reason`.
const VLLM_FINISHED: &str = "vllm:request_success_total";
const LANE_LIMIT: usize = 256;

pub fn scanner() -> Scanner {
    static NAMES: std::sync::LazyLock<Vec<&str>> = std::sync::LazyLock::new(|| {
        let mut names = vec![STARTED, SLEEP_STATE, VLLM_FINISHED];
        for Family {
            progress, engine, ..
        } in FAMILIES
        {
            names.extend([*progress, engine.running, engine.queued, engine.activity]);
            names.extend(engine.delivered);
        }
        names.retain(|name| !name.is_empty());
        names.sort_unstable();
        names.dedup();
        names
    });
    Scanner::new(
        &NAMES,
        &[
            "engine",
            "dp_rank",
            "tp_rank",
            "pp_rank",
            "model",
            "sleep_state",
            "finished_reason",
        ],
    )
}

/// `None` if the page does not say.
pub fn asleep(samples: &[Sample]) -> Option<bool> {
    let gauges = samples.iter().filter(|sample| {
        sample.name == SLEEP_STATE && sample.label("sleep_state") == Some("awake")
    });
    gauges.map(|awake| awake.value == 0.0).max()
}

/// `None` if the page has no progress counter that speaks for `model`.
pub fn read(samples: &[Sample], model: Option<&str>, embedding: bool) -> Option<(Counters, Unit)> {
    // Triton serves many models, and another's traffic proves nothing about ours.
    let ours = |sample: &&Sample| {
        sample
            .label("model")
            .zip(model)
            .is_none_or(|(theirs, ours)| theirs == ours)
    };
    let samples = || samples.iter().filter(ours);
    let family = FAMILIES
        .iter()
        .filter(|family| !(embedding && family.unit == Unit::OutputTokens))
        .find(|family| samples().any(|sample| sample.name == family.progress))?;

    // Every rank of one model reports the same tokens, so the first speaks for all.
    let rank = |sample: &Sample| {
        ["tp_rank", "pp_rank"].map(|label| {
            sample
                .label(label)
                .and_then(|rank| rank.parse::<u32>().ok())
        })
    };
    let key = |sample: &Sample| {
        format!(
            "{} {}",
            family.progress,
            sample.label(family.lane).unwrap_or_default()
        )
    };
    let mut progress: Vec<&Sample> = samples()
        .filter(|sample| sample.name == family.progress)
        .collect();
    progress.sort_by_key(|sample| rank(sample));
    let mut lanes: Vec<(Lane, _)> = Vec::new();
    for sample in progress {
        let key = key(sample);
        match lanes.iter_mut().find(|(lane, _)| lane.key == key) {
            Some((lane, first)) if *first == rank(sample) => lane.progress += sample.value,
            Some(_) => {}
            None => {
                let number = sample
                    .label(family.lane)
                    .and_then(|number| number.parse().ok());
                let lane = Lane {
                    key,
                    rank: number,
                    progress: sample.value,
                    ..Lane::default()
                };
                lanes.push((lane, rank(sample)));
            }
        }
        if lanes.len() > LANE_LIMIT {
            return None;
        }
    }
    let mut lanes = Vec::from_iter(lanes.into_iter().map(|(lane, _)| lane));
    let Gauges {
        running,
        queued,
        activity,
        delivered,
    } = *family.engine;
    for sample in samples().filter(|sample| [running, queued, activity].contains(&sample.name)) {
        let key = key(sample);
        let Some(lane) = lanes.iter_mut().find(|lane| lane.key == key) else {
            continue;
        };
        if sample.name == activity {
            lane.activity += sample.value;
            continue;
        }
        lane.demand += sample.value;
        if sample.name == queued {
            lane.queued += sample.value;
        }
    }
    number_ranks(&mut lanes, family.lane);
    let delivered = samples()
        .filter(|sample| delivered.contains(&sample.name))
        .map(|sample| sample.value);
    let counters = Counters {
        lanes,
        started: samples()
            .find(|sample| sample.name == STARTED)
            .map(|sample| sample.value),
        grain: family.grain,
        delivered: delivered.reduce(|sum, value| sum + value),
        finished: finished(samples()),
    };
    Some((counters, family.unit))
}

fn finished<'a>(samples: impl Iterator<Item = &'a Sample>) -> Option<Finished> {
    let mut counts = None;
    for sample in samples.filter(|sample| sample.name == VLLM_FINISHED) {
        let counts: &mut Finished = counts.get_or_insert_default();
        match sample.label("finished_reason") {
            Some("error") => counts.failed += sample.value,
            Some("abort") => {}
            _ => counts.succeeded += sample.value,
        }
    }
    counts
}

/// Turns the lanes' labels into the numbers by which a request asks for a rank.
fn number_ranks(lanes: &mut [Lane], label: &str) {
    let has_ranks = lanes.len() > 1 && [VLLM_RANK, SGLANG_RANK].contains(&label);
    // One of several vLLM front ends labels its ranks across all of them, and counts its own from 0.
    let first = lanes
        .iter()
        .filter_map(|lane| lane.rank)
        .min()
        .filter(|_| label == VLLM_RANK)
        .unwrap_or(0);
    for lane in lanes {
        lane.rank = lane.rank.filter(|_| has_ranks).map(|rank| rank - first);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lanes(page: &str, model: Option<&str>, embedding: bool) -> Option<Vec<(f64, f64)>> {
        let mut scanner = scanner();
        scanner.feed(page.as_bytes());
        let (counters, _) = read(&scanner.finish()?, model, embedding)?;
        Some(
            counters
                .lanes
                .iter()
                .map(|lane| (lane.progress, lane.demand))
                .collect(),
        )
    }

    #[test]
    fn data_parallel_engines_are_kept_apart() {
        let page = "vllm:generation_tokens_total{engine=\"0\"} 70\nvllm:generation_tokens_total{engine=\"1\"} 8\n\
                    vllm:num_requests_running{engine=\"1\"} 2\nvllm:num_requests_waiting{engine=\"1\"} 3\n\
                    vllm:prompt_tokens_total{engine=\"0\"} 900";
        assert_eq!(
            lanes(page, None, false),
            Some(vec![(70.0, 0.0), (8.0, 5.0)])
        );
        assert_eq!(lanes(page, None, true), Some(vec![(900.0, 0.0)]));
    }

    #[test]
    fn a_vllm_front_end_counts_its_own_ranks_from_zero_and_a_lone_one_has_none() {
        for (labels, expected) in [(&[4, 5][..], vec![Some(0), Some(1)]), (&[3], vec![None])] {
            let mut scanner = scanner();
            for label in labels {
                scanner.feed(
                    format!("vllm:generation_tokens_total{{engine=\"{label}\"}} 1\n").as_bytes(),
                );
            }
            let (counters, _) = read(&scanner.finish().unwrap(), None, false).unwrap();
            assert_eq!(
                Vec::from_iter(counters.lanes.iter().map(|lane| lane.rank)),
                expected
            );
        }
    }

    #[test]
    fn vllms_successes_are_told_from_its_errors_and_aborts() {
        let mut scanner = scanner();
        scanner.feed(b"vllm:generation_tokens_total 1\n");
        for (reason, count) in [("stop", 1), ("length", 2), ("abort", 4), ("error", 8)] {
            scanner.feed(
                format!("{VLLM_FINISHED}{{finished_reason=\"{reason}\"}} {count}\n").as_bytes(),
            );
        }
        let (counters, _) = read(&scanner.finish().unwrap(), None, false).unwrap();
        assert_eq!(
            counters.finished,
            Some(Finished {
                succeeded: 3.0,
                failed: 8.0
            })
        );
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
