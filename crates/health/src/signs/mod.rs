//! Faults that show only over time: links that flap, errors that keep coming, and slowdowns that last.
//!
//! Each follower takes readings with the machine's uptime, and says which signs stand. None outlasts a boot.

mod links;
mod pcie;
mod slowdown;
mod xids;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Evidence, PciAddress, Property, RuleId};

pub use links::{Links, PortReading};
pub use pcie::{PcieErrors, PcieReading};
pub use slowdown::Slowdowns;
pub use xids::RepeatedXids;

/// How long a sign stands after the last event that it rests on.
const LASTS: Duration = Duration::from_hours(12);
/// A link that has gone down so often within `LASTS` is flapping.
const FLAPS: usize = 3;

/// Agents send these, so a field may be added and none changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sign {
    pub rule: String,
    /// The PCI address of the GPU at fault.
    pub gpu: Option<String>,
    /// The name of the port at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<String>,
    pub detail: String,
    /// The uptime of its latest event, in milliseconds.
    pub at: u64,
}

impl Sign {
    fn new(rule: &RuleId, gpu: Option<PciAddress>, detail: String, at: Duration) -> Self {
        Self {
            rule: rule.to_string(),
            gpu: gpu.map(|pci| pci.to_string()),
            port: None,
            detail,
            at: at.as_millis() as u64,
        }
    }

    /// It tells one occurrence from the next.
    pub fn id(&self) -> String {
        format!(
            "{} {} {}",
            self.rule,
            self.gpu.as_deref().unwrap_or_default(),
            self.at
        )
    }

    /// A sign that this release does not know is left out.
    pub fn add_to(&self, evidence: &mut Evidence) {
        let rule = RuleId::parse(&self.rule);
        let address = self.gpu.as_deref().and_then(PciAddress::find);
        let card = evidence
            .cards
            .iter()
            .position(|card| address.is_some() && card.pci == address);
        if rule.is(Property::Sign) {
            evidence.note(rule, card, &self.detail);
        }
    }
}
