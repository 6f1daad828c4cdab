//! `lscpu`, `/proc/meminfo`, `df -Pk`, and `grep -r` of EDAC's `ue_count`.

use super::leading_number;
use crate::{Case, Phase};

const KIB_IN_A_GIB: f64 = (1 << 20) as f64;

pub fn read(text: &str, case: &mut Case) -> bool {
    let (mut found, mut lines) = (false, text.lines().map(str::trim));
    while let Some(line) = lines.next() {
        let (name, number) =
            line.rsplit_once(':').map_or((line, None), |(name, value)| (name, leading_number(value)));
        match (name, number) {
            ("CPU(s)", Some(count)) => case.host.cpus = Some(count as u32),
            ("MemTotal", Some(kib)) => case.host.memory_gib = Some(kib / KIB_IN_A_GIB),
            (name, Some(count)) if name == "HardwareCorrupted" || name.ends_with("/ue_count") => {
                if count > 0.0 {
                    case.note("host.memory_errors", None, line);
                }
            }
            _ if line.starts_with("Filesystem")
                && ["1024-blocks", "1K-blocks"].iter().any(|unit| line.contains(unit)) =>
            {
                match lines.next().and_then(|row| row.split_whitespace().nth(3)?.parse::<f64>().ok()) {
                    Some(kib) => case.host.disk_free_gib = Some(kib / KIB_IN_A_GIB),
                    None => case.note("report.cut", None, "df has no row"),
                }
            }
            _ => continue,
        }
        found = true;
    }
    case.phases.extend(found.then_some(Phase::Host));
    found
}
