//! nccl-tests and rccl-tests.

use std::collections::BTreeSet;

use crate::case::Bandwidth;
use crate::{Case, Phase};

const SETUP_ERRORS: [&str; 4] = [
    "driver version is insufficient",
    "no kernel image",
    "system not yet initialized",
    "unsupported display driver",
];

pub fn read(text: &str, case: &mut Case) -> bool {
    let runs = Vec::from_iter(text.split("# nThread ").skip(1));
    runs.iter().for_each(|text| run(text, case));
    if runs.is_empty() && text.contains("# Avg bus bandwidth") {
        case.note("report.cut", None, "the head of the nccl-tests log is missing");
        return true;
    }
    !runs.is_empty()
}

/// Its size, and for each of its two halves the algorithm's bandwidth, the bus's, and the wrong values.
fn row(line: &str) -> Option<(f64, [[f64; 3]; 2])> {
    let words = Vec::from_iter(line.split_whitespace());
    let size = words
        .first()?
        .parse::<u64>()
        .ok()
        .filter(|_| words.len() >= 11 && words[1].parse::<u64>().is_ok())?;
    let half = |from: usize| {
        Some([
            words[from + 1].parse().ok()?,
            words[from + 2].parse().ok()?,
            words[from + 3].parse::<u64>().unwrap_or(0) as f64,
        ])
    };
    Some((size as f64, [half(words.len() - 8)?, half(words.len() - 4)?]))
}

fn run(text: &str, case: &mut Case) {
    case.phases.insert(Phase::Network);
    let lines = || text.lines().map(str::trim);
    let is_wrong = |line: &&str| {
        line.starts_with("# Out of bounds") && line.ends_with("FAILED")
            || row(line).is_some_and(|(_, halves)| halves.iter().any(|half| half[2] > 0.0))
    };
    lines().find(is_wrong).inspect(|line| case.note("nccl.wrong", None, line));
    if let Some(line) = lines().find(|line| line.contains(" failure ") && line.contains("Test ")) {
        let is_setup = SETUP_ERRORS.iter().any(|error| line.contains(error));
        return case.note(if is_setup { "nccl.setup" } else { "nccl.failed" }, None, line);
    }
    let largest = lines().filter_map(row).max_by(|a, b| a.0.total_cmp(&b.0));
    let has_footer = lines().any(|line| {
        line.starts_with("# Avg bus bandwidth") && line.contains(|digit: char| digit.is_ascii_digit())
    });
    let Some((bytes, [[algorithm, bus, _], [_, in_place, _]])) = largest.filter(|_| has_footer) else {
        return case.note("report.cut", None, "the nccl-tests log has no footer, or no rows");
    };
    let ranks = Vec::from_iter(
        lines()
            .filter(|line| line.starts_with('#') && line.contains(" Rank "))
            .filter_map(|line| line.split_once(" on ")),
    );
    let hosts = BTreeSet::from_iter(ranks.iter().filter_map(|(_, rest)| rest.split_whitespace().next()));
    let count = ranks.len() as f64;
    case.bandwidths.push(Bandwidth {
        bytes,
        bus_gbps: bus.max(in_place),
        // Old logs do not name the collective, but each has its own ratio of the two bandwidths.
        is_all_reduce: (bus / algorithm - 2.0 * (count - 1.0) / count).abs() < 0.03,
        ranks: ranks.len(),
        hosts: hosts.len(),
        model: ranks
            .first()
            .and_then(|(_, rest)| rest.split_once("] "))
            .map_or("", |(_, model)| model)
            .to_owned(),
    });
}
