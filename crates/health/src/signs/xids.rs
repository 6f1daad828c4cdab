//! Xids and SXids that mean little alone, and more when they keep falling on one unit.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{FLAPS, LASTS, Sign};
use crate::read::kernel::NumberedError;
use crate::{PciAddress, RuleId};

/// An application's faults count together within this.
const WINDOW: Duration = Duration::from_hours(24);
/// One fault logs many lines. They are of one process, and no further apart than this.
const SAME_FAULT: Duration = Duration::from_secs(10);
/// By then all the lines of a fault have come.
const SETTLED: Duration = Duration::from_secs(1);
/// For each kind and device. A job that keeps crashing has no end of them.
const MOST_FAULTS: usize = 16;
/// A switch logs these when it loses a link.
const LOST_LINK: [u32; 4] = [19084, 20012, 20034, 22012];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// Xid 13, which names the units that raised it.
    Exception,
    /// Xid 31.
    PageFault,
    LinkDown,
}

struct Fault {
    /// Of its latest line.
    at: Duration,
    pid: Option<u32>,
    /// Up to two of them, as in `GPC 8, TPC 5`.
    units: BTreeSet<String>,
}

#[derive(Default)]
pub struct RepeatedXids(BTreeMap<(Kind, PciAddress), Vec<Fault>>);

fn kind_of(error: &NumberedError) -> Option<Kind> {
    match error.id {
        RuleId::Xid(13) => Some(Kind::Exception),
        RuleId::Xid(31) => Some(Kind::PageFault),
        RuleId::Xid(74) => Some(Kind::LinkDown),
        RuleId::Xid(149) if error.text.contains("NETIR_LINK") => Some(Kind::LinkDown),
        RuleId::Sxid(number) if LOST_LINK.contains(&number) => Some(Kind::LinkDown),
        _ => None,
    }
}

/// Of `Exception on (GPC 8, TPC 5, SM 0)`.
fn unit_in(text: &str) -> Option<&str> {
    let place = text[text.find("(GPC ")? + 1..].split(')').next()?;
    place
        .split(", SM")
        .next()
        .filter(|unit| unit.contains("TPC"))
}

/// A job's own bug raises its exception on many units, or on another one each time.
fn same_unit(faults: &[&Fault]) -> Option<(String, Duration)> {
    let mut seen = BTreeSet::new();
    let mut on_one_unit = faults.iter().filter(|fault| fault.units.len() == 1);
    let again = on_one_unit.find(|fault| !seen.insert(&fault.units))?;
    Some((again.units.first()?.clone(), again.at))
}

impl RepeatedXids {
    pub fn read(&mut self, line: &str, now: Duration) {
        let Some(error) = NumberedError::parse(line) else {
            return;
        };
        let Some(kind) = kind_of(&error) else { return };
        let faults = self.0.entry((kind, error.device)).or_default();
        let is_same = |last: &Fault| {
            now < last.at + SAME_FAULT
                && last
                    .pid
                    .zip(error.pid)
                    .is_none_or(|(last, this)| last == this)
        };
        if !faults.last().is_some_and(is_same) {
            faults.drain(..faults.len().saturating_sub(MOST_FAULTS - 1));
            faults.push(Fault {
                at: now,
                pid: error.pid,
                units: BTreeSet::new(),
            });
        }
        if let Some(fault) = faults.last_mut() {
            fault.at = now;
            if fault.units.len() < 2 {
                fault.units.extend(unit_in(&error.text).map(String::from));
            }
        }
    }

    pub fn signs(&self, now: Duration) -> Vec<Sign> {
        let within =
            |faults: &'_ [Fault], span| faults.iter().filter(|fault| now < fault.at + span).count();
        let has_page_faults = |((kind, _), faults): &(&(Kind, PciAddress), &Vec<Fault>)| {
            *kind == Kind::PageFault && within(faults, WINDOW) > 0
        };
        // Page faults on several cards are a job's.
        let is_on_one_card = self.0.iter().filter(has_page_faults).count() == 1;
        let mut signs = Vec::new();
        for (&(kind, device), faults) in &self.0 {
            let span = if kind == Kind::LinkDown {
                LASTS
            } else {
                WINDOW
            };
            let faults = Vec::from_iter(
                faults
                    .iter()
                    .filter(|fault| (fault.at + SETTLED..fault.at + span).contains(&now)),
            );
            let repeated = |detail, at| Sign::new(&RuleId::XidRepeated, Some(device), detail, at);
            signs.extend(match (kind, &faults[..]) {
                (Kind::Exception, _) => same_unit(&faults)
                    .map(|(unit, at)| repeated(format!("Xid 13 twice on {unit} of {device}"), at)),
                (Kind::PageFault, [_, second, ..]) if is_on_one_card => Some(repeated(
                    format!("Xid 31 twice on {device}, and on no other GPU"),
                    second.at,
                )),
                // Either end may be at fault, so no card is named.
                (Kind::LinkDown, [.., last]) if faults.len() >= FLAPS => {
                    let detail = format!(
                        "{device} lost a link at least {FLAPS} times in {} hours",
                        LASTS.as_secs() / 3600
                    );
                    Some(Sign::new(&RuleId::NvlinkFlapping, None, detail, last.at))
                }
                _ => None,
            });
        }
        signs
    }
}
