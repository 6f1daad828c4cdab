//! What an agent says of its node unasked. It always says all of it, so nothing depends on order or on
//! a message coming only once.

use std::collections::BTreeMap;

use wattchdog_health::{Case, Judge, Verdict, read};

use crate::node::{Gpu, Uid};

/// Far more than the distinct errors of a machine in any state.
const MOST_LINES: usize = 128;
const LONGEST_LINE: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct News {
    /// The store raises it with every change.
    pub serial: i64,
    pub node: String,
    /// Known if the agent's token names it.
    pub uid: Option<Uid>,
    pub boot: String,
    /// What the driver's tool printed, which may be an error.
    pub identity: String,
    /// The ledger condemned one of its cards when this was said.
    pub is_refused: bool,
    pub log: KernelLog,
}

/// The driver's errors in one boot: the latest of each kind on each device, by the kernel's sequence number.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KernelLog {
    /// Lines before this one were there already when an agent first looked.
    pub followed_from: u64,
    lines: BTreeMap<u64, String>,
}

/// What makes two lines the same news. `None` for one that says nothing of the hardware: a version
/// mismatch, for one, may be any container's.
fn kind(line: &str) -> Option<(&str, bool)> {
    let message = &line[["NVRM: ", "SXid ("].iter().find_map(|mark| line.find(mark))?..];
    if message.contains("Xid (") {
        let is_mild = ["nonfatal", "non-fatal"].iter().any(|word| message.to_lowercase().contains(word));
        return Some((message.split(',').next()?, is_mild));
    }
    let marks = ["GPU at PCI", "GPU Board Serial Number", "fallen off the bus"];
    marks.iter().any(|mark| message.contains(mark)).then_some((message, false))
}

impl KernelLog {
    pub fn new(followed_from: u64, lines: impl IntoIterator<Item = (u64, String)>) -> Self {
        let mut log = Self { followed_from, lines: BTreeMap::new() };
        lines.into_iter().for_each(|(number, line)| _ = log.add(number, &line));
        log
    }

    /// Returns whether it is of a kind that the log did not have.
    pub fn add(&mut self, number: u64, line: &str) -> bool {
        let line = line.lines().next().unwrap_or_default();
        let line = &line[..line.floor_char_boundary(LONGEST_LINE)];
        let Some(own) = kind(line) else { return false };
        let twin = self.lines.iter().find(|(_, old)| kind(old) == Some(own)).map(|(number, _)| *number);
        match twin {
            Some(later) if later >= number => return false,
            Some(earlier) => _ = self.lines.remove(&earlier),
            None if self.lines.len() >= MOST_LINES => _ = self.lines.pop_first(),
            None => {}
        }
        self.lines.insert(number, line.to_owned());
        twin.is_none()
    }

    pub fn lines(&self) -> impl Iterator<Item = (u64, &str)> {
        self.lines.iter().map(|(number, line)| (*number, line.as_str()))
    }

    pub fn end(&self) -> u64 {
        self.lines.last_key_value().map_or(0, |(number, _)| number.saturating_add(1)).max(self.followed_from)
    }

    /// The errors from `number` on. The lines that name their cards are written once a boot, so they stay.
    pub fn since(&self, number: u64) -> String {
        let is_error = |line: &str| line.contains("Xid (") || line.contains("fallen off the bus");
        if !self.lines.range(number..).any(|(_, line)| is_error(line)) {
            return String::new();
        }
        let kept = self.lines().filter(|(own, line)| *own >= number || !is_error(line));
        kept.flat_map(|(_, line)| [line, "\n"]).collect()
    }

    /// Drops what applications cause, of which a job that keeps crashing has no end.
    pub fn drop_harmless(&mut self, judge: &Judge) {
        self.lines.retain(|_, line| {
            let mut case = Case::default();
            read::known(&[line], &mut case);
            let findings = judge.weigh(&case).findings;
            case.observations.is_empty() || findings.iter().any(|finding| finding.verdict > Verdict::Ok)
        });
    }
}

impl News {
    /// Its identity, read.
    pub fn case(&self) -> Case {
        let mut case = Case::default();
        read::known(&[&self.identity], &mut case);
        case
    }

    /// Empty while its driver is not up.
    pub fn gpus(&self) -> Vec<Gpu> {
        let listed = self.case().cards.into_iter().filter(|card| card.is_listed);
        listed.map(|card| Gpu { uuid: card.uuid, serial: card.serial, fault: None }).collect()
    }

    /// What to store in place of `old`, or `None` if that says it all. An agent that has restarted may
    /// have lost lines, since the kernel keeps only so many.
    pub fn after(mut self, old: Option<&Self>) -> Option<Self> {
        let Some(old) = old else { return Some(self) };
        if (&old.boot, &old.uid) == (&self.boot, &self.uid) {
            let mut log = old.log.clone();
            self.log.lines().for_each(|(number, line)| _ = log.add(number, line));
            self.log = log;
        }
        self.serial = old.serial;
        Some(self).filter(|new| new != old)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn xid(number: u64, device: u32, code: u32) -> (u64, String) {
        (number, format!("4,{number},9,-;NVRM: Xid (PCI:0000:{device:02x}:00): {code}, pid={number}"))
    }

    fn numbers(log: &KernelLog) -> Vec<u64> {
        log.lines().map(|line| line.0).collect()
    }

    #[test]
    fn a_flood_of_one_error_pushes_no_other_out() {
        let flood = (2..10_000).map(|number| xid(number, 1, 13));
        let other = (10_000, "4,10000,9,-;NVRM: API mismatch: the client has the version 1".to_owned());
        let mut log = KernelLog::new(0, [xid(1, 1, 79), other].into_iter().chain(flood));
        assert_eq!(numbers(&log), [1, 9999]);
        log.drop_harmless(&Judge::default());
        assert_eq!(numbers(&log), [1]);
        assert_eq!(KernelLog::new(0, (0..999).map(|at| xid(at, 1, at as u32))).lines().count(), MOST_LINES);
    }

    #[test]
    fn an_older_line_does_not_replace_a_newer_of_its_kind() {
        assert_eq!(numbers(&KernelLog::new(0, [xid(9, 1, 79), xid(5, 1, 79)])), [9]);
    }

    #[test]
    fn a_restarted_agent_loses_no_line_and_a_reboot_keeps_none() {
        let news = |boot: &str, log| News { boot: boot.into(), log, ..News::default() };
        let old = news("a", KernelLog::new(3, [xid(5, 1, 79)]));
        assert_eq!(news("a", KernelLog::new(90, [])).after(Some(&old)), None);
        let more = news("a", KernelLog::new(90, [xid(95, 2, 48)])).after(Some(&old)).unwrap();
        assert_eq!((numbers(&more.log), more.log.followed_from), (vec![5, 95], 3));
        assert_eq!(news("b", KernelLog::default()).after(Some(&old)).unwrap().log, KernelLog::default());
    }
}
