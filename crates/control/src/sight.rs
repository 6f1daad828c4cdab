//! What we can and cannot see of one server. The journal has the words for each.

use strum::IntoStaticStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Sight {
    /// Counters that move with each token.
    Tokens,
    /// llama.cpp's slots, which stand in for its counters.
    Slots,
    /// Data-parallel ranks, each of which can be probed.
    Ranks,
    Process,
    Pod,
    StartingCommand,
    IdleTimer,

    /// Counters that move only as requests end.
    OnlyRequests,
    /// Counters that may move as requests arrive.
    OnlyArrivals,
    LlamaCountersOff,
    SglangCountersOff,
    TritonCountersElsewhere,
    NoCounters,
    /// The user has turned them off on our side.
    CountersIgnored,
    SeveralServers,
    /// The server has not been asked yet.
    CountersUnknown,
    NoProcess,
    NoIdleTimer,
    NoVllmPause,
    NoSglangRelease,
    NoAnswerCheck,
}
