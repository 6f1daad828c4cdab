//! The words for what we can and cannot see of a server.

use serde::Serialize;
use wattchdog_control::sight::Sight;

use super::{Entry, Level};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SightWords {
    pub name: &'static str,
    pub is_seen: bool,
    /// It follows "sees" or "cannot see".
    pub what: &'static str,
    pub help: Option<&'static str>,
}

impl SightWords {
    pub fn of(sight: Sight) -> Self {
        let seen = |what| Self {
            name: sight.into_str(),
            is_seen: true,
            what,
            help: None,
        };
        let unseen = |what, help| Self {
            name: sight.into_str(),
            is_seen: false,
            what,
            help: Some(help),
        };
        let progress = "its progress, so a long queue looks like a hang";
        match sight {
            Sight::Tokens => seen("its progress, token by token"),
            Sight::Slots => {
                seen("its progress from /slots, though --metrics would show a prefill better")
            }
            Sight::Ranks => seen("each of its data-parallel ranks"),
            Sight::Process => seen("its process, so a load is not taken for a crash"),
            Sight::Pod => seen("its pod, so a load is not taken for a crash"),
            Sight::StartingCommand => seen("when it is starting, by your command"),
            Sight::IdleTimer => seen("when it will fall asleep"),
            Sight::OnlyRequests => unseen(
                "progress inside a request",
                "set --timeouts so that the probes outlast its longest request",
            ),
            Sight::OnlyArrivals => unseen(
                "its progress, as its counter may count arrivals",
                "with Triton's vLLM backend, set REPORT_CUSTOM_METRICS to true in the model's config",
            ),
            Sight::LlamaCountersOff => unseen(
                progress,
                "start llama-server with --metrics, or without --no-slots",
            ),
            Sight::SglangCountersOff => unseen(progress, "start SGLang with --enable-metrics"),
            Sight::TritonCountersElsewhere => {
                unseen(progress, "pass --metrics-url http://HOST:8002/metrics")
            }
            Sight::NoCounters => unseen(
                progress,
                "set --timeouts to outlast its longest queue; behind a proxy, pass the engine's --metrics-url",
            ),
            Sight::CountersIgnored => unseen(progress, "leave out --metrics-url off"),
            Sight::SeveralServers => unseen(
                "which server answers, as several seem to share this URL",
                "watch each at its own address, or its pods with --selector",
            ),
            Sight::CountersUnknown => unseen(
                "yet whether it has progress counters",
                "`wattchdog probe URL` tells, while the model is awake",
            ),
            Sight::NoProcess => unseen(
                "its process, so somebody else's load behind a closed port looks like a crash",
                "pass --starting-command, or watch from its own host",
            ),
            Sight::NoIdleTimer => unseen(
                "whether it has an idle timer",
                "pass --sleeps if its --sleep-idle-seconds is longer than --probe-every",
            ),
            Sight::NoVllmPause => unseen(
                "whether it is paused",
                "disarm it before you pause it, if you ever do",
            ),
            Sight::NoSglangRelease => unseen(
                "whether its memory is released",
                "disarm it before you release that, or upgrade SGLang",
            ),
            Sight::NoAnswerCheck => unseen("whether its answers are garbage", "pass --expect 5"),
        }
    }

    pub fn sentence(&self) -> String {
        match self.help {
            Some(help) => format!("cannot see {} ({help})", self.what),
            None => format!("sees {}", self.what),
        }
    }
}

pub fn sighted(sight: &[Sight]) -> Entry {
    let words = Vec::from_iter(sight.iter().copied().map(SightWords::of));
    let names = |is_seen: bool| {
        Vec::from_iter(
            words
                .iter()
                .filter(|words| words.is_seen == is_seen)
                .map(|words| words.name),
        )
    };
    let message = Vec::from_iter(words.iter().map(SightWords::sentence)).join("; ");
    Entry::new("watch.sight", Level::Notice, message)
        .with("seen", names(true))
        .with("unseen", names(false))
}
