use super::*;

/// The outcome's stable name, as the journal would give it.
fn name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Passed { .. } => "passed",
        Outcome::Loading(_) => "loading",
        Outcome::Failed(fault, _) => fault.into_str(),
        Outcome::QueueFull(_) => "queue_full",
        Outcome::Blind(why, _) => why.into_str(),
    }
}

fn reply(status: u16, body: &str) -> Reply {
    Reply {
        status,
        body: body.into(),
        ..Reply::default()
    }
}

fn chat(content: &str, tokens: u32) -> String {
    format!(
        r#"{{"choices":[{{"message":{{"content":{content}}}}}],"usage":{{"completion_tokens":{tokens}}},"error":null}}"#
    )
}

#[test]
fn a_200_is_judged_by_what_is_in_it() {
    let chunk = r#"data: {"choices":[{"delta":{"content":"Hi"}}]}"#;
    for (body, expected) in [
        (chat(r#""Hi""#, 2), "passed"),
        (chat(r#"" ""#, 4), "passed"),
        (chat("null", 4), "passed"),
        (r#"{"choices":[{"text":"Hi"}]}"#.into(), "passed"),
        (format!("{chunk}\n\ndata: [DONE]\n"), "passed"),
        (chat(r#""""#, 0), "no_tokens"),
        (r#"{"choices":[]}"#.into(), "no_tokens"),
        (r#"{"response":"","done":true}"#.into(), "no_tokens"),
        (" \n".into(), "no_tokens"),
        (chat(r#""Hi""#, 0), "unreadable"),
        (r#"{"status":"ok"}"#.into(), "unreadable"),
        (chunk.into(), "unfinished"),
        (
            format!("{chunk}\n\ndata: {{\"error\":\"CUDA error\"}}\n\ndata: [DONE]\n"),
            "error_in_reply",
        ),
        (
            r#"{"object":"error","message":"NCCL timeout"}"#.into(),
            "error_in_reply",
        ),
        (
            r#"{"choices":[{"finish_reason":"error"}],"usage":{"completion_tokens":1}}"#.into(),
            "error_in_reply",
        ),
        (
            r#"{"error":{"message":"bad key","code":"401"}}"#.into(),
            "key_rejected",
        ),
        (
            r#"{"error":{"message":"No","code":"invalid_api_key"}}"#.into(),
            "key_rejected",
        ),
        (
            r#"{"error":{"message":"No","type":"model_not_found"}}"#.into(),
            "request_rejected",
        ),
        (r#"{"error":"Model is overloaded"}"#.into(), "overloaded"),
        (
            "<!doctype html><title>Sign in</title>".into(),
            "request_rejected",
        ),
    ] {
        assert_eq!(
            name(judge(Judged::default(), &Recipe::default(), &reply(200, &body)).0),
            expected,
            "{body}"
        );
    }
}

#[test]
fn a_status_is_judged_with_each_engines_exceptions() {
    use Engine::*;
    for (engine, status, body, expected) in [
        (Vllm, 500, "", "server_error"),
        (Vllm, 502, "<html>Bad Gateway</html>", "server_error"),
        (Vllm, 504, "", "gateway_timeout"),
        (Vllm, 503, "the engine is dead", "server_error"),
        (Vllm, 503, "deadline exceeded", "overloaded"),
        (Vllm, 503, "", "overloaded"),
        (
            Vllm,
            503,
            "The engine has faulted and cannot accept new requests.",
            "server_error",
        ),
        (
            Vllm,
            503,
            "The engine is currently busy and cannot accept new requests.",
            "queue_full",
        ),
        (
            Vllm,
            503,
            "The engine has reached its prefill token backlog limit.",
            "queue_full",
        ),
        (Vllm, 429, "Rate limit reached", "overloaded"),
        (
            LiteLlm,
            503,
            "The engine is currently busy and cannot accept new requests.",
            "overloaded",
        ),
        (
            Vllm,
            503,
            r#"{"error":"The model is currently scaling. Please try again later."}"#,
            "loading",
        ),
        (
            LlamaCpp,
            500,
            "Failed to parse input at pos 12: <think>",
            "request_rejected",
        ),
        (
            LiteLlm,
            500,
            "The model produced output that does not match the expected format",
            "request_rejected",
        ),
        (
            LlamaCpp,
            500,
            "Context size has been exceeded.",
            "overloaded",
        ),
        (Ollama, 500, "error loading model", "server_error"),
        (
            LlamaCpp,
            503,
            r#"{"error":{"message":"Loading model"}}"#,
            "loading",
        ),
        (Tgi, 424, "", "server_error"),
        (Vllm, 424, "", "request_rejected"),
        (LiteLlm, 408, "", "gateway_timeout"),
        (Vllm, 408, "", "request_rejected"),
        (Vllm, 429, "", "overloaded"),
        (Vllm, 403, "", "key_rejected"),
        (Vllm, 302, "", "request_rejected"),
        (Vllm, 422, "", "request_rejected"),
        (LlamaCpp, 501, "", "request_rejected"),
    ] {
        assert_eq!(
            name(judge(engine.into(), &Recipe::default(), &reply(status, body)).0),
            expected,
            "{engine:?} {status}"
        );
    }
}

#[test]
fn a_reply_that_does_not_end_fails_whatever_it_holds() {
    for (end, expected) in [
        (End::Stalled, "unfinished"),
        (End::Cut, "unfinished"),
        (End::TooLarge, "unreadable"),
    ] {
        let reply = Reply {
            end,
            ..reply(200, &chat(r#""Hi""#, 2))
        };
        assert_eq!(
            name(judge(Judged::default(), &Recipe::default(), &reply).0),
            expected
        );
    }
}

#[test]
fn an_expected_text_is_looked_for_in_the_answer_and_not_its_envelope() {
    let recipe = Recipe {
        expect: Some("4".into()),
        ..Recipe::default()
    };
    assert_eq!(
        name(
            judge(
                Judged::default(),
                &recipe,
                &reply(200, &chat(r#""....""#, 4))
            )
            .0
        ),
        "wrong_answer"
    );
    assert_eq!(
        name(
            judge(
                Judged::default(),
                &recipe,
                &reply(200, &chat(r#"" 4,""#, 2))
            )
            .0
        ),
        "passed"
    );
}

#[test]
fn an_embedding_must_be_numbers() {
    let recipe = Recipe {
        kind: Kind::Embedding,
        ..Recipe::default()
    };
    for (vector, expected) in [
        ("[0.1,-2]", "passed"),
        ("[null,null]", "no_tokens"),
        ("[]", "no_tokens"),
    ] {
        let body = format!(r#"{{"data":[{{"embedding":{vector}}}]}}"#);
        assert_eq!(
            name(judge(Judged::default(), &recipe, &reply(200, &body)).0),
            expected
        );
    }
}

#[test]
fn a_custom_request_may_have_any_reply_but_an_error() {
    let recipe = Recipe {
        body: Some(Value::Null),
        ..Recipe::default()
    };
    assert_eq!(
        name(
            judge(
                Judged::default(),
                &recipe,
                &reply(200, r#"{"outputs":[1]}"#)
            )
            .0
        ),
        "passed"
    );
    assert_eq!(
        name(judge(Judged::default(), &recipe, &reply(200, r#"{"error":"no"}"#)).0),
        "error_in_reply"
    );
}

#[test]
fn trouble_on_our_side_is_never_a_failure() {
    let why = String::new;
    for failure in [
        Failure::Dns(why()),
        Failure::Tls(why()),
        Failure::Local(why()),
        Failure::NotHttp,
    ] {
        assert!(
            matches!(of_failure(&failure, "1s"), Outcome::Blind(..)),
            "{failure:?}"
        );
    }
}
