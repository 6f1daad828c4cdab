//! nccl-tests and rccl-tests.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use crate::evidence::Bandwidth;
use crate::{Evidence, Phase, RuleId};

const HEAD: &str = "# nThread ";
const FOOTER: &str = "# Avg bus bandwidth";
const FAILURES: [&str; 5] = [
    "Test CUDA failure",
    "Test HIP failure",
    "Test NCCL failure",
    ": Test failure ",
    ": Test timeout (",
];
const SETUP_ERRORS: [&str; 4] = [
    "driver version is insufficient",
    "no kernel image",
    "system not yet initialized",
    "unsupported display driver",
];
/// More than any launcher puts before a line. It bounds the time that other text takes.
const MOST_LABEL_WORDS: usize = 16;
/// How far the ratio of the two bandwidths may be from all-reduce's, since both are rounded.
const RATIO_SLACK: f64 = 0.03;

/// `mpirun --tag-output` puts this before each write, so also within a row.
static MPIRUN_TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\[[!-~&&[^\[\]]]+,[0-9]+\]<std(out|err)>:").expect("the pattern is valid")
});

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    if ![HEAD, FOOTER]
        .iter()
        .chain(&FAILURES)
        .any(|mark| text.contains(mark))
    {
        return false;
    }
    let text = MPIRUN_TAG.replace_all(text, "");
    let lines = Vec::from_iter(text.lines());
    for run in lines.chunk_by(|_, next| !next.contains(HEAD)) {
        let lines = without_labels(run);
        let has_run = lines
            .iter()
            .any(|line| line.starts_with(HEAD) || line.starts_with(FOOTER));
        if has_run || failure(run).is_some() {
            evidence.phases.insert(Phase::Network);
            judge(&lines, failure(run), evidence);
        }
    }
    true
}

/// srun, pdsh and log collectors put a rank, a host or a time before each line. The run's first line
/// shows how many words that takes.
fn without_labels<'a>(run: &[&'a str]) -> Vec<&'a str> {
    let label = run
        .iter()
        .find_map(|line| line.split_once(HEAD).or(line.split_once(FOOTER)));
    let words = label.map_or(0, |(label, _)| {
        label.split_whitespace().count().min(MOST_LABEL_WORDS)
    });
    let strip = |line: &&'a str| {
        let mut rest = line.trim();
        for _ in 0..words {
            // A shell's prompt before the first line is no label of the others.
            if rest.starts_with('#') || row(rest, None).is_some() {
                break;
            }
            rest = rest
                .split_once(char::is_whitespace)
                .map_or("", |(_, rest)| rest.trim_start());
        }
        rest
    };
    run.iter().map(strip).collect()
}

fn failure<'a>(run: &[&'a str]) -> Option<&'a str> {
    run.iter()
        .copied()
        .find(|line| FAILURES.iter().any(|mark| line.contains(mark)))
}

/// What the column header says of the rows. Versions and flags add columns.
#[derive(Clone, Copy)]
struct Layout {
    has_root: bool,
    /// The columns of each half of a row: out of place, and then in place.
    half_width: usize,
    /// Old versions give the largest rounding error, where later ones count the wrong values.
    counts_wrong: bool,
}

impl Layout {
    fn parse(line: &str) -> Option<Self> {
        let names = Vec::from_iter(line.strip_prefix('#')?.split_whitespace());
        let first = names.iter().position(|name| *name == "busbw")?;
        let second = names
            .iter()
            .rposition(|name| *name == "busbw")
            .filter(|second| *second > first)?;
        Some(Self {
            has_root: names.contains(&"root"),
            half_width: second - first,
            counts_wrong: names.contains(&"#wrong"),
        })
    }
}

struct Row {
    bytes: f64,
    halves: [Half; 2],
}

struct Half {
    microseconds: Option<f64>,
    algorithm_gbps: f64,
    bus_gbps: f64,
    /// `None` if the values were not checked.
    wrong: Option<f64>,
}

/// The size, the count, the type and operation as words, perhaps the root, and then the two halves.
fn row(line: &str, layout: Option<Layout>) -> Option<Row> {
    let mut words = line.split_whitespace();
    let bytes = words.next()?.parse::<u64>().ok()? as f64;
    let _count = words.next()?.parse::<u64>().ok()?;
    let is_figure = |word: &&str| *word == "N/A" || word.parse::<f64>().is_ok();
    let mut words = words.peekable();
    let _type = words.next_if(|word| !is_figure(word))?;
    let figures = Vec::from_iter(
        words
            .skip_while(|word| !is_figure(word))
            .take_while(is_figure),
    );
    let width = layout.map_or(figures.len() / 2, |layout| layout.half_width);
    let has_root = layout.is_none_or(|layout| layout.has_root) && figures.len() > 2 * width;
    let half = |index: usize| match figures
        .get(usize::from(has_root) + index * width..)?
        .get(..width)?
    {
        [time, algorithm, bus, wrong, ..] => Some(Half {
            microseconds: time.parse().ok(),
            algorithm_gbps: algorithm.parse().ok()?,
            bus_gbps: bus.parse().ok()?,
            wrong: wrong.parse().ok(),
        }),
        _ => None,
    };
    Some(Row {
        bytes,
        halves: [half(0)?, half(1)?],
    })
}

struct Rank<'a> {
    number: usize,
    host: &'a str,
    model: &'a str,
}

/// `#  Rank  0 Group  0 Pid 7 on node device  0 [0000:18:00] NVIDIA B200`.
fn rank(line: &str) -> Option<Rank<'_>> {
    let rest = line.strip_prefix('#')?.trim_start().strip_prefix("Rank ")?;
    let (_, place) = rest.split_once(" on ")?;
    Some(Rank {
        number: rest.split_whitespace().next()?.parse().ok()?,
        host: place.split_whitespace().next()?,
        model: place.split_once("] ").map_or("", |(_, model)| model),
    })
}

fn judge(lines: &[&str], failure: Option<&str>, evidence: &mut Evidence) {
    let layout = lines.iter().find_map(|line| Layout::parse(line));
    let counts_wrong = layout.is_none_or(|layout| layout.counts_wrong);
    let has_wrong =
        |row: Row| counts_wrong && row.halves.iter().any(|half| half.wrong >= Some(1.0));
    let is_wrong = |line: &&&str| {
        line.starts_with("# Out of bounds") && line.contains("FAILED")
            || row(line, layout).is_some_and(has_wrong)
    };
    if let Some(line) = lines.iter().find(is_wrong) {
        evidence.note(RuleId::NcclWrong, None, line);
    }
    if let Some(line) = failure {
        let is_setup = SETUP_ERRORS.iter().any(|error| line.contains(error));
        return evidence.note(
            if is_setup {
                RuleId::NcclSetup
            } else {
                RuleId::NcclFailed
            },
            None,
            line,
        );
    }
    let footer = lines
        .iter()
        .find(|line| line.starts_with(FOOTER) && line.contains(char::is_numeric));
    // The run was given a floor of its own, in NCCL_TESTS_MIN_BW.
    if let Some(line) = footer.filter(|line| line.contains("FAILED")) {
        evidence.note(RuleId::NcclSlow, None, line);
    }
    let largest = lines
        .iter()
        .filter_map(|line| row(line, layout))
        .max_by(|a, b| a.bytes.total_cmp(&b.bytes));
    let Some(largest) = largest.filter(|_| footer.is_some()) else {
        return evidence.note(
            RuleId::ReportCut,
            None,
            "the nccl-tests log has no footer, or no rows",
        );
    };
    // Without every rank, no floor would fit, and a slow run would pass.
    let ranks = Vec::from_iter(lines.iter().filter_map(|line| rank(line)));
    if ranks.is_empty() || ranks.iter().any(|rank| rank.number >= ranks.len()) {
        return evidence.note(
            RuleId::ReportCut,
            None,
            "the nccl-tests log does not list all of its ranks",
        );
    }
    let [out_of_place, in_place] = &largest.halves;
    let count = ranks.len() as f64;
    // Old logs do not name the collective, but each has its own ratio of the two bandwidths.
    let ratio = out_of_place.bus_gbps / out_of_place.algorithm_gbps;
    evidence.bandwidths.push(Bandwidth {
        bytes: largest.bytes,
        bus_gbps: out_of_place.bus_gbps.max(in_place.bus_gbps),
        seconds: largest
            .halves
            .iter()
            .filter_map(|half| half.microseconds)
            .reduce(f64::min)
            .map(|time| time / 1e6),
        is_all_reduce: (ratio - 2.0 * (count - 1.0) / count).abs() < RATIO_SLACK,
        is_reduced: lines
            .iter()
            .any(|line| line.starts_with("# Reducing maxBytes")),
        is_checked: out_of_place.wrong.is_some() || in_place.wrong.is_some(),
        ranks: ranks.len(),
        hosts: BTreeSet::from_iter(ranks.iter().map(|rank| rank.host.to_owned())),
        model: ranks[0].model.into(),
    });
}
