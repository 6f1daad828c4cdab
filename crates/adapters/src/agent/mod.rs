//! The agent's protocol, and its end of it. `docs/agent.md` describes it.
//!
//! A field may be added to a message. Any other change is a new version, beside this one.

mod link;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wattchdog_health::Phase;

pub use link::{Link, read_token};

pub const VERSION: u32 = 1;
/// The service answers a wait after this, if it has no call sooner. Proxies cut a minute's silence.
pub const LONGEST_WAIT: Duration = Duration::from_secs(50);
pub const IDENTITY_LIMIT: usize = 32 << 10;
pub const OUTPUT_LIMIT: usize = 8 << 20;

pub fn route(node: &str, what: &str) -> String {
    format!("/agent/v{VERSION}/nodes/{node}/{what}")
}

/// To `news`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReportMessage {
    pub boot: String,
    pub identity: String,
    #[serde(default)]
    pub followed_from: u64,
    #[serde(default)]
    pub log: Vec<(u64, String)>,
}

/// From `news`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verdict", rename_all = "lowercase")]
pub enum ReportReply {
    Go,
    /// The identity lists no card yet.
    Wait,
    Refused {
        reason: String,
    },
}

/// From `wait`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Calls {
    pub calls: Vec<Call>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: i64,
    pub phase: Phase,
}

/// To `answer`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answered {
    pub id: i64,
    pub output: String,
    /// How the tool failed, if it did.
    pub remark: Option<String>,
}
