//! The agent's protocol, and its end of it. `docs/agent.md` describes it.
//!
//! A field may be added to a message. Any other change is a new version, beside this one.

mod link;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wattchdog_control::gate::{Report, ReportPart};
use wattchdog_health::Phase;
use wattchdog_health::checks::{CommandEnd, Tool};

use wattchdog_health::signs::Sign;

use crate::secrets::{quote, scrub};
pub use link::{Link, read_token};

pub const VERSION: u32 = 1;
/// The service answers a wait after this, if it has no call sooner. Proxies cut a minute's silence.
pub const LONGEST_WAIT: Duration = Duration::from_secs(50);
pub const IDENTITY_LIMIT: usize = 32 << 10;
/// Far more than one machine has ports and cards.
pub const MOST_SIGNS: usize = 128;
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
    #[serde(default)]
    pub signs: Vec<Sign>,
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
    /// The tools whose output `output` holds, in order.
    #[serde(default)]
    pub tools: Vec<ToolPart>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolPart {
    pub tool: Tool,
    pub status: CommandEnd,
    pub bytes: usize,
}

impl From<ReportPart> for ToolPart {
    fn from(part: ReportPart) -> Self {
        Self {
            tool: part.tool,
            status: part.end,
            bytes: part.bytes,
        }
    }
}

impl Answered {
    /// Without secrets. If `tools` does not account for the output, as when that was cut, the report has no parts.
    pub fn into_report(self) -> Report {
        let to_part = |part: ToolPart| ReportPart {
            tool: part.tool,
            end: part.status,
            bytes: part.bytes,
        };
        let sent = Report {
            text: self.output,
            parts: self.tools.into_iter().map(to_part).collect(),
            ..Report::default()
        };
        let mut report = Report {
            remark: self.remark.as_deref().map(quote),
            is_final: true,
            ..Report::default()
        };
        let Some(parts) = sent.split() else {
            return Report {
                text: scrub(&sent.text),
                ..report
            };
        };
        for (part, text) in parts {
            let text = scrub(text);
            report.parts.push(ReportPart {
                bytes: text.len(),
                ..part.clone()
            });
            report.text += &text;
        }
        report
    }
}
