//! gpu-burn. It begins with `nvidia-smi -L`, prints lines of progress, and ends with a result for each GPU.

use std::borrow::Cow;

use crate::{Evidence, Phase, RuleId};

const PROGRESS: &str = "proc'd: ";
const FAILURES: [&str; 3] = [
    "Couldn't init a GPU test",
    "Failure during compute",
    "No clients are alive",
];

/// What a run showed of one GPU.
#[derive(Clone, Copy, Default)]
struct Worker<'a> {
    has_computed: bool,
    is_ok: bool,
    /// The first line that shows it.
    wrong: Option<&'a str>,
    died: Option<&'a str>,
}

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    if !text.contains(PROGRESS)
        && !text
            .lines()
            .any(|line| tested_count(line).is_some() || is_failure(line))
    {
        return false;
    }
    evidence.phases.insert(Phase::Diagnostics);
    let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
    let ends_run = |last: &&str, next: &&str| result(last).is_some() && result(next).is_none();
    for run in lines.chunk_by(|last, next| !ends_run(last, next)) {
        judge(run, evidence);
    }
    true
}

/// `GPU 1: OK` looks like a line of `nvidia-smi -L` that was cut short.
pub fn without_results(text: &str) -> Cow<'_, str> {
    if !text.lines().any(|line| tested_count(line).is_some()) {
        return text.into();
    }
    text.split_inclusive('\n')
        .filter(|line| result(line).is_none())
        .collect()
}

fn is_failure(line: &str) -> bool {
    FAILURES.iter().any(|failure| line.contains(failure))
}

/// `Tested 2 GPUs:`.
fn tested_count(line: &str) -> Option<usize> {
    line.trim()
        .strip_prefix("Tested ")?
        .strip_suffix(" GPUs:")?
        .parse()
        .ok()
}

/// `GPU 1: FAULTY`, as the number and whether it is OK.
fn result(line: &str) -> Option<(usize, bool)> {
    let (number, word) = line.trim().strip_prefix("GPU ")?.split_once(": ")?;
    let number = number.parse::<u8>().ok()?;
    ["OK", "FAULTY"]
        .contains(&word)
        .then_some((number.into(), word == "OK"))
}

/// `proc'd: 91 (162 Gflop/s) - -1 (0 Gflop/s)   errors: 7  (WARNING!)- 0  (DIED!)  temps: …`.
fn add_progress<'a>(line: &'a str, workers: &mut Vec<Worker<'a>>) -> Option<()> {
    let (counts, rest) = line.split_once(PROGRESS)?.1.split_once("errors: ")?;
    let errors = rest.split("temps:").next()?;
    for (number, (count, errors)) in counts.split("- ").zip(errors.split("- ")).enumerate() {
        let worker = worker(workers, number);
        worker.has_computed |= count.starts_with(|digit| ('1'..='9').contains(&digit));
        if errors.contains("DIED") {
            worker.died.get_or_insert(line);
        } else if errors.contains("WARNING") {
            worker.wrong.get_or_insert(line);
        }
    }
    Some(())
}

fn worker<'a, 'b>(workers: &'b mut Vec<Worker<'a>>, number: usize) -> &'b mut Worker<'a> {
    if workers.len() <= number {
        workers.resize(number + 1, Worker::default());
    }
    &mut workers[number]
}

fn judge(lines: &[&str], evidence: &mut Evidence) {
    let mut workers = Vec::new();
    let mut results = 0;
    for line in lines {
        add_progress(line, &mut workers);
        if is_failure(line) {
            evidence.note(RuleId::BurnNotRun, None, line);
        }
        if let Some((number, is_ok)) = result(line) {
            results += 1;
            let worker = worker(&mut workers, number);
            worker.is_ok = is_ok;
            if !is_ok {
                worker.wrong = Some(line);
            }
        }
    }
    let tested = lines.iter().find_map(|line| tested_count(line));
    if (tested.is_some() || !workers.is_empty()) && tested != Some(results) {
        evidence.note(
            RuleId::ReportCut,
            None,
            "gpu-burn's output lacks some of its results",
        );
    }
    // A run that ends before its first result calls every GPU OK. A paste of the results alone cannot show that.
    let shows_work = lines
        .iter()
        .any(|line| line.contains(PROGRESS) || line.contains("Initialized device "));
    let cards = cards(&workers, evidence);
    for (number, worker) in workers.iter().enumerate() {
        let card = cards.get(number).copied();
        let idle = format!("GPU {number} computed nothing");
        let stopped = worker
            .died
            .or((shows_work && !worker.has_computed).then_some(&idle));
        match (worker.wrong, stopped) {
            (Some(line), _) => evidence.note(RuleId::BurnFaulty, card, line),
            (None, Some(line)) => evidence.note(RuleId::BurnNotRun, card, line),
            (None, None) => {}
        }
        if let Some(card) = card.map(|at| &mut evidence.cards[at]) {
            card.is_examined = true;
            card.is_tested |= worker.is_ok && worker.wrong.is_none() && stopped.is_none();
        }
    }
}

/// The card of each worker, or none at all. gpu-burn numbers the cards as CUDA does, which agrees with
/// nvidia-smi only if it ran on all of them, and they are of one model.
fn cards(workers: &[Worker], evidence: &Evidence) -> Vec<usize> {
    let mut listed =
        Vec::from_iter((0..evidence.cards.len()).filter(|at| evidence.cards[*at].is_listed));
    listed.sort_by_key(|at| evidence.cards[*at].index);
    let are_alike = listed
        .windows(2)
        .all(|pair| evidence.cards[pair[0]].model == evidence.cards[pair[1]].model);
    // Where every card did well, their order does not matter.
    let all_ok = workers
        .iter()
        .all(|worker| worker.is_ok && worker.died.is_none());
    if listed.len() == workers.len() && (are_alike || all_ok) {
        listed
    } else {
        Vec::new()
    }
}
