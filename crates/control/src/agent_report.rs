//! What an agent says of its node unasked. It always says all of it, so nothing depends on order or on
//! a message coming only once.

use std::collections::BTreeMap;

use wattchdog_health::read::kernel::Topic;
use wattchdog_health::signs::Sign;
use wattchdog_health::{Evidence, Judge, Verdict, read};

use crate::node::{Gpu, Uid};

/// Far more than the distinct errors of a machine in any state.
const MOST_LINES: usize = 128;
const LONGEST_LINE: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentReport {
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
    /// Those that stand now.
    pub signs: Vec<Sign>,
}

/// The driver's errors in one boot: the latest of each kind on each device, by the kernel's sequence number.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KernelLog {
    /// Lines before this one were there already when an agent first looked.
    pub followed_from: u64,
    lines: BTreeMap<u64, Line>,
}

#[derive(Clone, Debug, PartialEq)]
struct Line {
    topic: Topic,
    text: String,
}

impl KernelLog {
    pub fn new(followed_from: u64, lines: impl IntoIterator<Item = (u64, String)>) -> Self {
        let mut log = Self {
            followed_from,
            lines: BTreeMap::new(),
        };
        lines
            .into_iter()
            .for_each(|(number, line)| _ = log.add(number, &line));
        log
    }

    /// Returns whether it is of a kind that the log did not have.
    pub fn add(&mut self, number: u64, line: &str) -> bool {
        let line = line.lines().next().unwrap_or_default();
        let line = &line[..line.floor_char_boundary(LONGEST_LINE)];
        let Some(topic) = Topic::of(line) else {
            return false;
        };
        let repeated = self
            .lines
            .iter()
            .find(|(_, old)| old.topic == topic)
            .map(|(number, _)| *number);
        match repeated {
            Some(later) if later >= number => return false,
            Some(earlier) => _ = self.lines.remove(&earlier),
            None if self.lines.len() >= MOST_LINES => _ = self.lines.pop_first(),
            None => {}
        }
        self.lines.insert(
            number,
            Line {
                topic,
                text: line.to_owned(),
            },
        );
        repeated.is_none()
    }

    pub fn lines(&self) -> impl Iterator<Item = (u64, &str)> {
        self.lines
            .iter()
            .map(|(number, line)| (*number, line.text.as_str()))
    }

    pub fn end(&self) -> u64 {
        self.lines
            .last_key_value()
            .map_or(0, |(number, _)| number.saturating_add(1))
            .max(self.followed_from)
    }

    /// The errors from `number` on. The lines that name their cards are written once a boot, so they stay.
    pub fn since(&self, number: u64) -> String {
        if self
            .lines
            .range(number..)
            .all(|(_, line)| line.topic.names_a_card())
        {
            return String::new();
        }
        let kept = self
            .lines
            .iter()
            .filter(|(sequence, line)| **sequence >= number || line.topic.names_a_card());
        kept.flat_map(|(_, line)| [&line.text, "\n"]).collect()
    }

    /// Drops what applications cause, of which a job that keeps crashing has no end.
    pub fn drop_harmless(&mut self, judge: &Judge) {
        self.lines.retain(|_, line| {
            let mut evidence = Evidence::default();
            read::known(&[&line.text], &mut evidence);
            let findings = judge.weigh(&evidence).findings;
            evidence.observations.is_empty()
                || findings.iter().any(|finding| finding.verdict > Verdict::Ok)
        });
    }
}

impl AgentReport {
    /// Its identity, read.
    pub fn evidence(&self) -> Evidence {
        let mut evidence = Evidence::default();
        read::known(&[&self.identity], &mut evidence);
        evidence
    }

    /// Empty while its driver is not up.
    pub fn gpus(&self) -> Vec<Gpu> {
        let listed = self
            .evidence()
            .cards
            .into_iter()
            .filter(|card| card.is_listed);
        listed
            .map(|card| Gpu {
                uuid: card.uuid,
                serial: card.serial,
                fault: None,
            })
            .collect()
    }

    /// What to store in place of `old`, or `None` if that says it all. An agent that has restarted may
    /// have lost lines, since the kernel keeps only so many.
    pub fn after(mut self, old: Option<&Self>) -> Option<Self> {
        let Some(old) = old else { return Some(self) };
        if (&old.boot, &old.uid) == (&self.boot, &self.uid) {
            let mut log = old.log.clone();
            self.log
                .lines()
                .for_each(|(number, line)| _ = log.add(number, line));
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
        (
            number,
            format!("4,{number},9,-;NVRM: Xid (PCI:0000:{device:02x}:00): {code}, pid={number}"),
        )
    }

    fn numbers(log: &KernelLog) -> Vec<u64> {
        log.lines().map(|line| line.0).collect()
    }

    #[test]
    fn a_flood_of_one_error_pushes_no_other_out() {
        let flood = (2..10_000).map(|number| xid(number, 1, 13));
        let other = (
            10_000,
            "4,10000,9,-;NVRM: API mismatch: the client has the version 1".to_owned(),
        );
        let mut log = KernelLog::new(0, [xid(1, 1, 79), other].into_iter().chain(flood));
        assert_eq!(numbers(&log), [1, 9999]);
        log.drop_harmless(&Judge::default());
        assert_eq!(numbers(&log), [1]);
        assert_eq!(
            KernelLog::new(0, (0..999).map(|at| xid(at, 1, at as u32)))
                .lines()
                .count(),
            MOST_LINES
        );
    }

    fn log_of(messages: &[&str]) -> KernelLog {
        let record = |(number, message)| (number, format!("4,{number},9,-;{message}"));
        KernelLog::new(0, (0..).zip(messages).map(record))
    }

    fn verdict(text: &str) -> Verdict {
        let mut evidence = Evidence::default();
        read::known(&[text], &mut evidence);
        Judge::default().weigh(&evidence).verdict
    }

    #[test]
    fn what_an_agent_keeps_is_judged_as_check_judges_the_whole_log() {
        let fatal_link = "NVRM: Xid (PCI:0000:11:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 03";
        let mild_link = "NVRM: Xid (PCI:0000:11:00): 149, NETIR_LINK_EVT Nonfatal XC0 i0 Link 03";
        let recovered = "NVRM: Xid (PCI:0000:11:00): 154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None)";
        let caused = "NVRM: Xid (PCI:0000:11:00): 45, Ch 00000001 caused by previous Xid 95";
        let logs: [(&[&str], Verdict); 8] = [
            (
                &["NVRM: GPU 0000:11:00.0: RmInitAdapter failed! (0x62:0x65:1792)"],
                Verdict::Lost,
            ),
            (
                &["NVRM: nvCheck: Reset required [NV_ERR_RESET_REQUIRED] (0x00000062)"],
                Verdict::Reset,
            ),
            (
                &["amdgpu 0000:26:00.0: 2 uncorrectable hardware errors detected in umc block"],
                Verdict::Reset,
            ),
            (
                &["NVRM: kflcnWaitForHalt_TU102: Timeout waiting for Falcon to halt"],
                Verdict::Inconclusive,
            ),
            (&[fatal_link, mild_link], Verdict::Reset),
            (&[fatal_link, recovered], Verdict::Ok),
            (
                &[caused, "NVRM: Xid (PCI:0000:11:00): 45, Ch 00000002"],
                Verdict::Reset,
            ),
            (
                &["nvidia-nvswitch1: SXid (PCI:0000:84:00.0): 20034, Fatal, Link 12"],
                Verdict::Reset,
            ),
        ];
        for (messages, expected) in logs {
            let mut log = log_of(messages);
            log.drop_harmless(&Judge::default());
            assert_eq!(
                [verdict(&log.since(0)), verdict(&messages.join("\n"))],
                [expected; 2],
                "{messages:?}"
            );
        }
    }

    #[test]
    fn routine_lines_are_no_change_and_unknown_ones_take_one_place() {
        let routine = [
            "NVRM: loading NVIDIA UNIX x86_64 Kernel Module",
            "amdgpu 0000:26:00.0: MEM ECC is active.",
        ];
        assert_eq!(log_of(&routine), KernelLog::default());
        let unknown =
            Vec::from_iter((0..2 * MOST_LINES).map(|at| format!("NVRM: step{at}: it went wrong")));
        let mut messages = vec!["NVRM: Xid (PCI:0000:11:00): 79, GPU has fallen off the bus."];
        messages.extend(unknown.iter().map(String::as_str));
        assert_eq!(numbers(&log_of(&messages)), [0, 2 * MOST_LINES as u64]);
    }

    #[test]
    fn an_older_line_does_not_replace_a_newer_of_its_kind() {
        assert_eq!(
            numbers(&KernelLog::new(0, [xid(9, 1, 79), xid(5, 1, 79)])),
            [9]
        );
    }

    #[test]
    fn a_restarted_agent_loses_no_line_and_a_reboot_keeps_none() {
        let report = |boot: &str, log| AgentReport {
            boot: boot.into(),
            log,
            ..AgentReport::default()
        };
        let old = report("a", KernelLog::new(3, [xid(5, 1, 79)]));
        assert_eq!(report("a", KernelLog::new(90, [])).after(Some(&old)), None);
        let more = report("a", KernelLog::new(90, [xid(95, 2, 48)]))
            .after(Some(&old))
            .unwrap();
        assert_eq!(
            (numbers(&more.log), more.log.followed_from),
            (vec![5, 95], 3)
        );
        assert_eq!(
            report("b", KernelLog::default())
                .after(Some(&old))
                .unwrap()
                .log,
            KernelLog::default()
        );
    }
}
