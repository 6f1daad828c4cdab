//! InfiniBand, RoCE and EFA ports that go down in service.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{FLAPS, LASTS, Sign};
use crate::RuleId;

/// Links train, and are configured, for a while after a boot.
const AFTER_BOOT: Duration = Duration::from_mins(5);
/// A switch that restarts a port has it back sooner.
const DROPPED_AFTER: Duration = Duration::from_mins(4);

pub struct PortReading {
    pub name: String,
    pub is_up: bool,
    /// The kernel's count of the times that it went down. EFA has none.
    pub downs: Option<u64>,
}

/// By name. A Slurm node keeps this in the store between its checks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Links(BTreeMap<String, Port>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Port {
    downs: Option<u64>,
    /// Since when it has been down.
    down_since: Option<Duration>,
    /// When it last went down, up to `FLAPS` times.
    falls: Vec<Duration>,
}

impl Port {
    fn read(&mut self, reading: &PortReading, now: Duration) {
        let is_seen_falling = !reading.is_up && self.down_since.is_none();
        let falls = match (self.downs, reading.downs) {
            // A counter that has been cleared has counted nothing.
            (Some(before), Some(after)) => after.saturating_sub(before),
            _ => u64::from(is_seen_falling),
        };
        self.downs = reading.downs;
        self.down_since = (!reading.is_up).then(|| self.down_since.unwrap_or(now));
        self.falls.retain(|at| now < *at + LASTS);
        self.falls
            .extend(std::iter::repeat_n(now, falls.min(FLAPS as u64) as usize));
        self.falls.drain(..self.falls.len().saturating_sub(FLAPS));
    }

    fn sign(&self, name: &str, now: Duration) -> Option<Sign> {
        if let Some(since) = self
            .down_since
            .filter(|since| now >= *since + DROPPED_AFTER)
        {
            let detail = format!(
                "{name} has been down for over {} minutes",
                DROPPED_AFTER.as_secs() / 60
            );
            return Some(Sign::new(&RuleId::PortDropped, None, detail, since));
        }
        let detail = format!(
            "{name} went down at least {FLAPS} times in {} hours",
            LASTS.as_secs() / 3600
        );
        let latest = self.falls.get(FLAPS - 1)?;
        Some(Sign::new(&RuleId::PortFlapping, None, detail, *latest))
    }
}

impl Links {
    /// A port is followed from when it is first seen up, so a spare one is no fault. One that has gone from the
    /// list may have been given to a pod, and is forgotten.
    pub fn read(&mut self, readings: &[PortReading], now: Duration) {
        let mut known = std::mem::take(&mut self.0);
        if now < AFTER_BOOT {
            return;
        }
        for reading in readings {
            let first = || Port {
                downs: reading.downs,
                down_since: None,
                falls: Vec::new(),
            };
            if let Some(mut port) = known
                .remove(&reading.name)
                .or_else(|| reading.is_up.then(first))
            {
                port.read(reading, now);
                self.0.insert(reading.name.clone(), port);
            }
        }
    }

    pub fn signs(&self, now: Duration) -> Vec<Sign> {
        self.0
            .iter()
            .filter_map(|(name, port)| {
                Some(Sign {
                    port: Some(name.clone()),
                    ..port.sign(name, now)?
                })
            })
            .collect()
    }
}
