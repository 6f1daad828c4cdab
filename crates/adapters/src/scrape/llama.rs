//! What llama.cpp's replies say of its sleep and its work.

use wattchdog_control::idle_backoff::Work;

use crate::engines::metrics::Scanner;
use crate::http::{End, Reply};

const REQUESTS: &str = "llamacpp:requests_processing";
const WORK_METRICS: &[&str] = &[
    REQUESTS,
    "llamacpp:n_decode_total",
    "llamacpp:tokens_predicted_total",
    "llamacpp:prompt_tokens_total",
];

/// What the reply to `/props` shows. That route wakes no model and restarts no timer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Props {
    /// Another server, which has no such route or has something else there.
    Absent,
    /// A build from before llama.cpp could sleep.
    CannotSleep,
    Awake,
    Asleep,
    Router,
    /// It is llama.cpp or may be, and gave this status in place of an answer.
    Unreadable(u16),
}

pub fn props(reply: &Reply) -> Props {
    let json = reply.json();
    if json["role"] == "router" {
        return Props::Router;
    }
    match json["is_sleeping"].as_bool() {
        Some(true) => return Props::Asleep,
        Some(false) => return Props::Awake,
        None if json["default_generation_settings"].is_object() => return Props::CannotSleep,
        None => {}
    }
    let is_llama = reply.header("server") == Some("llama.cpp");
    // A proxy gives these for a server that is behind it.
    let may_pass =
        matches!(reply.status, 429 | 502..=504) || matches!(reply.end, End::Cut | End::Stalled);
    if is_llama || may_pass {
        Props::Unreadable(reply.status)
    } else {
        Props::Absent
    }
}

/// `None` if the page is not llama.cpp's.
pub fn work(page: &str) -> Option<Work> {
    let mut scanner = Scanner::new(WORK_METRICS, &[]);
    scanner.feed(page.as_bytes());
    let samples = scanner.finish().filter(|samples| !samples.is_empty())?;
    let counters = samples.iter().filter(|sample| sample.name != REQUESTS);
    Some(Work {
        done: counters.map(|sample| sample.value).sum(),
        has_requests: samples
            .iter()
            .any(|sample| sample.name == REQUESTS && sample.value > 0.0),
    })
}
