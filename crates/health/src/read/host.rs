//! `lscpu`, `/proc/meminfo`, `df -Pk`, `grep -r` of EDAC's `ue_count`, and a refusal of the kernel's log.

use super::leading_number;
use crate::{Evidence, Phase, RuleId};

/// What `dmesg` says before the reason why it cannot read the log.
pub const KERNEL_LOG_UNREAD: &str = "dmesg: read kernel buffer failed:";

const KIB_IN_A_GIB: f64 = (1 << 20) as f64;

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let (mut found, mut lines) = (false, text.lines().map(str::trim));
    while let Some(line) = lines.next() {
        let (name, number) = line
            .rsplit_once(':')
            .map_or((line, None), |(name, value)| (name, leading_number(value)));
        match (name, number) {
            ("CPU(s)", Some(count)) => evidence.host.cpus = Some(count as u32),
            ("MemTotal", Some(kib)) => evidence.host.memory_gib = Some(kib / KIB_IN_A_GIB),
            (name, Some(count)) if name == "HardwareCorrupted" || name.ends_with("/ue_count") => {
                if count > 0.0 {
                    evidence.note(RuleId::HostMemoryErrors, None, line);
                }
            }
            _ if line.starts_with("Filesystem")
                && ["1024-blocks", "1K-blocks"]
                    .iter()
                    .any(|unit| line.contains(unit)) =>
            {
                match lines
                    .next()
                    .and_then(|row| row.split_whitespace().nth(3)?.parse::<f64>().ok())
                {
                    Some(kib) => evidence.host.disk_free_gib = Some(kib / KIB_IN_A_GIB),
                    None => evidence.note(RuleId::ReportCut, None, "df has no row"),
                }
            }
            _ => continue,
        }
        found = true;
    }
    evidence.phases.extend(found.then_some(Phase::Host));
    let refusal = text
        .lines()
        .find_map(|line| line.trim().strip_prefix(KERNEL_LOG_UNREAD));
    if let Some(reason) = refusal {
        evidence.note(RuleId::KernelUnread, None, reason.trim());
    }
    found || refusal.is_some()
}
