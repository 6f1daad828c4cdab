use std::time::Duration;

/// Four times a day.
pub(super) const USUAL_WAKE_INTERVAL: Duration = Duration::from_secs(6 * 3600);

/// How one subject is watched.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub tick: Duration,
    /// The slow interval. Never shorter than `tick`.
    pub probe_every: Duration,
    /// Failures in a row that convict.
    pub failures: u32,
    /// The same for timeouts, on a server whose counters cannot tell busy from dead.
    pub timeouts: u32,
    pub grace: Duration,
    /// How long a server may load, unless its process is seen to get on.
    pub load_limit: Duration,
    /// How long a model that fell asleep by itself is left so. `None` never wakes it.
    pub wake_every: Option<Duration>,
    /// The probe checks the text of the answer, which traffic cannot vouch for.
    pub expects_text: bool,
    pub queue_pairs: Option<u64>,
    pub mode: Mode,
    /// Restores an hour.
    pub budget: u32,
    pub restore_timeout: Duration,
    pub watt_budget: Option<super::WattBudget>,
    /// Where its probes are priced: the time in which one's heat is over.
    pub meter_window: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// There is no restore command.
    Observe,
    /// The command runs only when an operator asks.
    Rehearse,
    Restore,
    /// A single probe that leads to nothing, so a failure needs no earlier pass to be called one.
    Once,
}

impl Default for Policy {
    fn default() -> Self {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        Self {
            tick: minutes(1),
            probe_every: minutes(10),
            failures: 3,
            timeouts: 10,
            grace: minutes(10),
            load_limit: minutes(60),
            wake_every: Some(USUAL_WAKE_INTERVAL),
            expects_text: false,
            queue_pairs: None,
            mode: Mode::Observe,
            budget: 3,
            restore_timeout: minutes(5),
            watt_budget: None,
            meter_window: None,
        }
    }
}
