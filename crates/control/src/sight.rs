//! What we can and cannot see of one server. The journal has the words for each.

use crate::named_enum;

named_enum! {
    pub enum Sight {
        /// Counters that move with each token.
        Tokens = "tokens",
        /// llama.cpp's slots, which stand in for its counters.
        Slots = "slots",
        /// Data-parallel ranks, each of which can be probed.
        Ranks = "ranks",
        Process = "process",
        Pod = "pod",
        StartingCommand = "starting_command",
        IdleTimer = "idle_timer",

        /// Counters that move only as requests end.
        OnlyRequests = "only_requests",
        /// Counters that may move as requests arrive.
        OnlyArrivals = "only_arrivals",
        LlamaCountersOff = "llama_counters_off",
        SglangCountersOff = "sglang_counters_off",
        TritonCountersElsewhere = "triton_counters_elsewhere",
        NoCounters = "no_counters",
        /// The user has turned them off on our side.
        CountersIgnored = "counters_ignored",
        SeveralServers = "several_servers",
        /// The server has not been asked yet.
        CountersUnknown = "counters_unknown",
        NoProcess = "no_process",
        NoIdleTimer = "no_idle_timer",
        NoVllmPause = "no_vllm_pause",
        NoSglangRelease = "no_sglang_release",
        NoAnswerCheck = "no_answer_check",
    }
}
