//! The kernel's counts of errors on each GPU's PCIe link.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{LASTS, Sign};
use crate::{PciAddress, RuleId};

/// A link is noisy if it has `NOISY` errors within this. That is DCGM's limit of 8 replays a minute.
const WINDOW: Duration = Duration::from_mins(10);
const NOISY: u64 = 80;

/// Since the boot.
#[derive(Clone, Copy)]
pub struct PcieReading {
    pub gpu: PciAddress,
    pub fatal: u64,
    /// Corrected, or uncorrected and not fatal.
    pub others: u64,
}

#[derive(Default)]
pub struct PcieErrors(BTreeMap<PciAddress, Link>);

struct Link {
    fatal: u64,
    /// When the present window began, and the count of other errors then.
    window: (Duration, u64),
    fatal_at: Option<Duration>,
    noisy_at: Option<Duration>,
}

impl PcieErrors {
    /// Errors from before the first reading do not count, since a reset may have dealt with them.
    pub fn read(&mut self, readings: &[PcieReading], now: Duration) {
        for &PcieReading { gpu, fatal, others } in readings {
            let link = self.0.entry(gpu).or_insert(Link {
                fatal,
                window: (now, others),
                fatal_at: None,
                noisy_at: None,
            });
            if fatal > link.fatal {
                link.fatal_at = Some(now);
            }
            link.fatal = fatal;
            let (began, before) = link.window;
            let is_noisy = others.saturating_sub(before) >= NOISY;
            // A link that stays noisy is told of once in `LASTS`.
            if is_noisy && link.noisy_at.is_none_or(|at| now >= at + LASTS) {
                link.noisy_at = Some(now);
            }
            if is_noisy || now >= began + WINDOW {
                link.window = (now, others);
            }
        }
    }

    pub fn signs(&self, now: Duration) -> Vec<Sign> {
        let mut signs = Vec::new();
        let stands = |at: &Duration| now < *at + LASTS;
        for (gpu, link) in &self.0 {
            if let Some(at) = link.fatal_at.filter(stands) {
                let detail = format!("the kernel counts {} fatal on {gpu}", link.fatal);
                signs.push(Sign::new(&RuleId::PcieFatal, Some(*gpu), detail, at));
            }
            if let Some(at) = link.noisy_at.filter(stands) {
                let detail = format!(
                    "at least {NOISY} in {} minutes on {gpu}",
                    WINDOW.as_secs() / 60
                );
                signs.push(Sign::new(&RuleId::PcieNoisy, Some(*gpu), detail, at));
            }
        }
        signs
    }
}
