//! Replies that real engines gave, read where they lie: set `WATTCHDOG_SAMPLES` to their folder.

use std::path::Path;

use wattchdog_adapters::engines::request::Recipe;
use wattchdog_adapters::engines::{Engine, counters, identify, models, reply};
use wattchdog_adapters::http::Reply;
use wattchdog_adapters::rdma;
use wattchdog_control::evidence::{Outcome, Route};

fn read(file: &str) -> String {
    let folder =
        std::env::var("WATTCHDOG_SAMPLES").expect("WATTCHDOG_SAMPLES names the folder of samples");
    std::fs::read_to_string(Path::new(&folder).join("engines").join(file))
        .unwrap_or_else(|error| panic!("{file}: {error}"))
}

/// With the status that the index gives for it.
fn reply(file: &str) -> Reply {
    let index = read("SOURCES.tsv");
    let row = index
        .lines()
        .find(|row| row.starts_with(&format!("{file}\t")))
        .unwrap();
    Reply {
        status: row.split('\t').nth(3).unwrap().parse().unwrap(),
        body: read(file).into(),
        ..Reply::default()
    }
}

fn verdict(engine: Engine, recipe: &Recipe, reply: &Reply) -> &'static str {
    match reply::judge(engine.into(), recipe, reply).0 {
        Outcome::Passed { .. } => "passed",
        Outcome::Loading(_) => "loading",
        Outcome::Failed(fault, _) => fault.into_str(),
        Outcome::QueueFull(_) => "queue_full",
        Outcome::Blind(why, _) => why.into_str(),
    }
}

#[test]
#[ignore = "needs WATTCHDOG_SAMPLES"]
fn real_replies_are_judged_rightly() {
    use Engine::*;
    let (llama, ollama, litellm) = ("llamacpp-b9222/", "ollama-0.24.0/", "litellm-1.105.7/");
    for (engine, folder, files, expected) in [
        (
            LlamaCpp,
            llama,
            "chat.json chat-stream.sse completion.json completion-repeat.json wrong-model.json",
            "passed",
        ),
        (
            LlamaCpp,
            llama,
            "nan-chat.json nan-chat-stream.sse nan-completion-1-token.json",
            "passed",
        ),
        (LlamaCpp, llama, "bad-json.json", "server_error"),
        (
            LlamaCpp,
            llama,
            "bad-request.json not-found.json",
            "request_rejected",
        ),
        (LlamaCpp, llama, "loading-chat.json", "loading"),
        (LlamaCpp, llama, "wrong-api-key.json", "key_rejected"),
        (
            Ollama,
            ollama,
            "chat.json chat-stream.sse completion.json generate-raw.json",
            "passed",
        ),
        (Ollama, ollama, "generate-empty.json", "no_tokens"),
        (Ollama, ollama, "wrong-model.json", "request_rejected"),
        (LiteLlm, litellm, "chat.json", "passed"),
        (
            LiteLlm,
            litellm,
            "engine-down.json no-api-key.txt",
            "server_error",
        ),
        (LiteLlm, litellm, "engine-frozen.json", "gateway_timeout"),
        (
            LiteLlm,
            litellm,
            "wrong-api-key.json wrong-model.json",
            "request_rejected",
        ),
        (Tgi, "tgi/", "chat.json completion.json", "passed"),
        (Tgi, "built/", "tgi-generation-failed.json", "server_error"),
        (Tgi, "built/", "tgi-overloaded.json", "queue_full"),
        (Sglang, "built/", "sglang-queue-full.json", "queue_full"),
        (Vllm, "built/", "vllm-error-in-stream.sse", "error_in_reply"),
        (Vllm, "built/", "vllm-wrong-api-key.json", "key_rejected"),
        (Vllm, "built/", "vllm-wrong-model.json", "request_rejected"),
    ] {
        for file in files.split(' ') {
            assert_eq!(
                verdict(
                    engine,
                    &Recipe::default(),
                    &reply(&format!("{folder}{file}"))
                ),
                expected,
                "{folder}{file}"
            );
        }
    }

    let counting = Recipe {
        expect: Some("5".into()),
        ..Recipe::default()
    };
    assert_eq!(
        verdict(
            LlamaCpp,
            &counting,
            &reply("llamacpp-b9222/completion.json")
        ),
        "passed"
    );
    assert_eq!(
        verdict(Ollama, &counting, &reply("ollama-0.24.0/generate-raw.json")),
        "passed"
    );
    assert_eq!(
        verdict(
            LlamaCpp,
            &counting,
            &reply("llamacpp-b9222/nan-completion.json")
        ),
        "wrong_answer"
    );

    let mut cached = reply("litellm-1.105.7/chat-cached-engine-frozen.json");
    for (name, value) in read("litellm-1.105.7/chat-cached-engine-frozen.headers.txt")
        .lines()
        .filter_map(|line| line.split_once(": "))
    {
        cached.headers.insert(
            name.parse::<hyper::header::HeaderName>().unwrap(),
            value.trim().parse().unwrap(),
        );
    }
    assert_eq!(verdict(LiteLlm, &Recipe::default(), &cached), "cached");
}

#[test]
#[ignore = "needs WATTCHDOG_SAMPLES"]
fn real_listings_give_the_engine_and_the_model() {
    for (file, engine, model) in [
        ("vllm/models.json", Some(Engine::Vllm), "qwen36-coder"),
        ("llamacpp-b9222/models.json", Some(Engine::LlamaCpp), "smol"),
        ("built/sglang-models.json", Some(Engine::Sglang), "m"),
        ("built/triton-models.json", Some(Engine::Triton), "m"),
        ("built/tgi-models.json", None, "org/m"),
        ("ollama-0.24.0/models.json", None, "smol:latest"),
        ("litellm-1.105.7/models.json", None, "smol"),
    ] {
        let listing = reply(file);
        assert_eq!(
            (
                identify::engine_of(&listing),
                models::listed(&listing.json())
            ),
            (engine, vec![model]),
            "{file}"
        );
    }
    for (file, engine) in [
        ("ollama-0.24.0/version.json", Engine::Ollama),
        ("litellm-1.105.7/liveliness.json", Engine::LiteLlm),
    ] {
        assert_eq!(
            identify::SIGNS
                .iter()
                .find(|sign| (sign.shows)(&reply(file).json()))
                .unwrap()
                .engine,
            engine
        );
    }
    assert!(matches!(
        identify::read_route("/health", &Ok(reply("llamacpp-b9222/loading.json"))),
        Route::NotReady(_)
    ));

    let loaded = |file| {
        models::ollama_loaded(
            reply(file).json()["models"].as_array().unwrap(),
            Some("smol"),
            None,
            false,
        )
    };
    assert_eq!(loaded("ollama-0.24.0/ps-empty.json"), None);
    let model = loaded("ollama-0.24.0/ps-loaded.json").unwrap();
    assert_eq!(
        (model.context_length, model.expires.is_some()),
        (Some(4096), true)
    );
    assert_eq!(
        rdma::count(&read("built/rdma-resource-show.json"), None),
        Ok(4)
    );
}

#[test]
#[ignore = "needs WATTCHDOG_SAMPLES"]
fn real_metrics_pages_give_progress_and_demand() {
    for (file, model, progress, demand) in [
        ("vllm/metrics.txt", None, 0.0, 0.0),
        ("llamacpp-b9222/metrics-fresh.txt", None, 0.0, 0.0),
        ("llamacpp-b9222/metrics-busy-1.txt", None, 30.0, 3.0),
        ("sglang/metrics.txt", None, 32.0, 0.0),
        ("built/sglang-realtime-metrics.txt", None, 1950.0, 0.0),
        ("tgi/metrics.txt", None, 1525.0, 0.0),
        ("triton/metrics.txt", Some("densenet_onnx"), 3.0, 0.0),
        ("nim/metrics.txt", None, 174.0, 1.0),
    ] {
        let mut scanner = counters::scanner();
        read(file)
            .as_bytes()
            .chunks(100)
            .for_each(|chunk| scanner.feed(chunk));
        let samples = scanner.finish().unwrap();
        let lanes = counters::read(&samples, model, false).unwrap().0.lanes;
        let found: Vec<_> = lanes
            .iter()
            .map(|lane| (lane.progress, lane.demand))
            .collect();
        assert_eq!(
            (found, counters::asleep(&samples) == Some(true)),
            (vec![(progress, demand)], false),
            "{file}"
        );
    }
}
