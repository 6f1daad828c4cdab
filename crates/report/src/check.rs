//! What `check` answers. Its JSON fields are listed in `docs/check.md`.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use wattchdog_health::{
    Card, Evidence, GpuUuid, Judge, Judgement, Phase, RuleId, Serial, Verdict, rules,
};
use wattchdog_text::display::count;

use crate::burn::{self, Measurements, Trace};
use crate::document::{Block, Document, Table};
use crate::{Exit, Report, View};

const MOST_FINDINGS: usize = 12;
/// Of the findings of one rule.
const MOST_CARDS_SHOWN: usize = 16;

#[derive(Serialize)]
pub struct Check {
    verdict: Verdict,
    /// What the verdict does not cover, since it could not be read.
    unread: Vec<&'static str>,
    driver: Option<String>,
    gpus: Vec<Gpu>,
    findings: Vec<Finding>,
    phases: Vec<PhaseResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    burn: Option<burn::Run>,
    #[serde(flatten)]
    conduct: Conduct,
}

/// How the check went, apart from what it found.
#[derive(Default, Serialize)]
pub struct Conduct {
    pub read: Vec<&'static str>,
    pub profile: Option<String>,
    pub ledger: Ledger,
    pub store: Option<String>,
    /// `None` if nothing was to be written.
    pub recorded: Option<bool>,
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm: Option<Slurm>,
    #[serde(skip)]
    pub not_run: Vec<(Phase, String)>,
    /// What `burn` read of each card under load.
    #[serde(skip)]
    pub traces: BTreeMap<GpuUuid, Trace>,
}

#[derive(Serialize)]
pub struct Slurm {
    pub node: String,
    /// `drained`, `resumed`, `held`, `none` or `failed`.
    pub action: &'static str,
    pub reason: Option<String>,
    /// What holds the drain back.
    pub cause: Option<&'static str>,
    /// What happens to it next, or what a person must do.
    pub next: Option<String>,
    #[serde(skip)]
    pub fails_prolog: bool,
    /// The node was drained or resumed, or its drain was held back for the first time.
    #[serde(skip)]
    pub is_new: bool,
}

impl Slurm {
    pub const NONE: &str = "none";

    fn in_words(&self) -> String {
        let action = match self.action {
            Self::NONE => "left as it is",
            "failed" => "NOT changed",
            "held" => "NOT drained",
            action => action,
        };
        let next = self
            .next
            .as_ref()
            .map_or(String::new(), |next| format!(". Next: {next}"));
        format!(
            "{} was {action}{}{next}",
            self.node,
            self.reason
                .as_ref()
                .map_or(String::new(), |why| format!(": {why}"))
        )
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ledger {
    #[default]
    None,
    Empty,
    Consulted,
    Unreadable,
}

#[derive(Serialize)]
struct Gpu {
    uuid: Option<GpuUuid>,
    serial: Option<Serial>,
    model: Option<String>,
    verdict: Verdict,
    index: Option<u32>,
    pci: Option<String>,
    memory_mib: Option<u64>,
    temperature_c: Option<f64>,
    power_limit_w: Option<f64>,
    pcie_generation: Option<u32>,
    pcie_width: Option<u32>,
    ecc_corrected: Option<u64>,
    ecc_uncorrected: Option<u64>,
    measurements: Option<Measurements>,
}

type Row = Vec<(&'static str, Option<String>)>;

impl Gpu {
    fn new(card: &Card, verdict: Verdict, evidence: &Evidence) -> Self {
        let burnt = evidence.burn.as_ref().zip(card.uuid.as_ref());
        Self {
            uuid: card.uuid.clone(),
            serial: card.serial.clone(),
            model: card.model.clone(),
            verdict,
            index: card.index,
            pci: card.pci.map(|pci| pci.to_string()),
            memory_mib: card.readings.memory_mib,
            temperature_c: card.readings.temperature_c,
            power_limit_w: card.readings.power_limit_w,
            pcie_generation: card.readings.pcie_generation,
            pcie_width: card.pcie_width,
            ecc_corrected: card.readings.ecc_corrected,
            ecc_uncorrected: card.readings.ecc_uncorrected,
            measurements: burnt.and_then(|(results, uuid)| Measurements::of(results, uuid)),
        }
    }

    fn identity(&self) -> Row {
        vec![
            ("GPU", self.index.map(|index| index.to_string())),
            ("UUID", self.uuid.as_ref().map(|uuid| uuid.as_str().into())),
            (
                "Serial",
                self.serial.as_ref().map(|serial| serial.as_str().into()),
            ),
            ("Model", self.model.clone()),
            ("Verdict", Some(self.verdict.to_string())),
        ]
    }

    fn place(&self) -> Row {
        vec![
            ("GPU", self.index.map(|index| index.to_string())),
            ("Address", self.pci.clone()),
        ]
    }

    fn readings(&self) -> Row {
        let generation = self
            .pcie_generation
            .map(|generation| format!("Gen{generation}"));
        let width = self.pcie_width.map(|lanes| format!("x{lanes}"));
        let link = generation
            .into_iter()
            .chain(width)
            .reduce(|generation, width| format!("{generation} {width}"));
        vec![
            ("Memory", self.memory_mib.map(|mib| format!("{mib} MiB"))),
            (
                "Temp",
                self.temperature_c.map(|degrees| format!("{degrees:.0} C")),
            ),
            (
                "Power limit",
                self.power_limit_w.map(|watts| format!("{watts:.0} W")),
            ),
            ("PCIe link", link),
            (
                "ECC corrected",
                self.ecc_corrected.map(|errors| errors.to_string()),
            ),
            (
                "ECC uncorrected",
                self.ecc_uncorrected.map(|errors| errors.to_string()),
            ),
        ]
    }
}

#[derive(Serialize)]
struct Finding {
    rule: String,
    phase: Phase,
    verdict: Verdict,
    gpu: Option<String>,
    uuid: Option<GpuUuid>,
    meaning: &'static str,
    evidence: String,
    count: usize,
    action: &'static str,
}

#[derive(Serialize)]
struct PhaseResult {
    phase: Phase,
    /// `None` if it did not run.
    verdict: Option<Verdict>,
    why_not: Option<String>,
}

impl Check {
    pub fn new(evidence: &Evidence, judgement: Judgement, conduct: Conduct) -> Self {
        let phases = Phase::ALL.map(|phase| {
            let worst = judgement
                .findings
                .iter()
                .filter(|finding| finding.phase == phase && finding.rule != RuleId::PhaseNotRun)
                .map(|finding| finding.verdict)
                .max();
            let why_not = conduct
                .not_run
                .iter()
                .find(|skipped| skipped.0 == phase)
                .map(|skipped| skipped.1.clone());
            let has_run = evidence.phases.contains(&phase) && why_not.is_none();
            let verdict = worst
                .filter(|worst| *worst > Verdict::Ok)
                .or(has_run.then_some(Verdict::Ok));
            PhaseResult {
                phase,
                verdict,
                why_not: why_not.filter(|_| verdict.is_none()),
            }
        });
        let listed = evidence
            .cards
            .iter()
            .zip(&judgement.cards)
            .filter(|(card, _)| card.is_listed);
        let gpus = listed.map(|(card, verdict)| Gpu::new(card, *verdict, evidence));
        let findings = judgement.findings.iter().cloned().map(|finding| Finding {
            gpu: finding.card.map(|at| evidence.cards[at].name()),
            uuid: finding.card.and_then(|at| evidence.cards[at].uuid.clone()),
            rule: finding.rule.to_string(),
            phase: finding.phase,
            verdict: finding.verdict,
            meaning: finding.meaning,
            evidence: finding.detail,
            count: finding.count,
            action: finding.action,
        });
        let mut unread = judgement.unread();
        // A fault stands whatever else was saved, and a pass covers only what was.
        if judgement.verdict == Verdict::Ok {
            for name in &evidence.not_given {
                if !unread.contains(name) {
                    unread.push(name);
                }
            }
        }
        Self {
            verdict: judgement.verdict,
            unread,
            driver: evidence.driver.clone(),
            gpus: gpus.collect(),
            findings: findings.collect(),
            phases: phases.into(),
            burn: evidence
                .burn
                .as_ref()
                .map(|results| burn::Run::new(results, evidence)),
            conduct,
        }
    }

    pub fn headline(&self) -> String {
        let answer = match self.findings.first().filter(|_| self.verdict > Verdict::Ok) {
            Some(worst) => format!("{}: {}.", self.verdict, worst.meaning),
            None if let Some(burn) = &self.burn => burn.pass_in_words(self.gpus.len()),
            None if self.gpus.is_empty() => {
                "ok: nothing that was checked stands in the way of work.".into()
            }
            None => format!(
                "ok: no fault was found on {}.",
                count(self.gpus.len() as u64, "GPU")
            ),
        };
        if self.unread.is_empty() {
            answer
        } else {
            format!("{answer} Not read: {}.", self.unread.join("; "))
        }
    }

    /// Which cards there are, and then their figures. One table would be too wide for a terminal.
    fn tell_gpus(&self, document: &mut Document) {
        if !self.gpus.is_empty() {
            document.push(Block::Table(Table::of_known(
                self.gpus.iter().map(Gpu::identity).collect(),
                5,
            )));
        }
        if self
            .gpus
            .iter()
            .flat_map(Gpu::readings)
            .any(|(_, figure)| figure.is_some())
        {
            let places = Table::of_known(self.gpus.iter().map(Gpu::place).collect(), 0)
                .head
                .len();
            let rows = self
                .gpus
                .iter()
                .map(|gpu| [gpu.place(), gpu.readings()].concat());
            document.push(Block::Table(Table::of_known(rows.collect(), places)));
        }
    }

    pub fn tell(&self) -> Document {
        let mut document = Document {
            title: "GPU test".into(),
            blocks: Vec::new(),
        };
        document.push(Block::Answer(vec![self.headline()]));
        let mut rules: Vec<Vec<&Finding>> = Vec::new();
        for finding in &self.findings {
            match rules.iter_mut().find(|alike| {
                (&alike[0].rule, alike[0].verdict) == (&finding.rule, finding.verdict)
            }) {
                Some(alike) => alike.push(finding),
                None => rules.push(vec![finding]),
            }
        }
        for alike in rules.iter().take(MOST_FINDINGS) {
            let first = alike[0];
            document.heading(format!(
                "{} ({}, {})",
                first.meaning, first.rule, first.verdict
            ));
            document.push(Block::Facts(facts_of(alike)));
        }
        if rules.len() > MOST_FINDINGS {
            document.line(format!("--json has {} more.", rules.len() - MOST_FINDINGS));
        }
        self.tell_gpus(&mut document);
        let names = ["identity", "host", "hardware", "diagnostics", "network"];
        let mut facts = Vec::from_iter(names.into_iter().zip(&self.phases).map(|(name, phase)| {
            let why = phase
                .why_not
                .as_ref()
                .map_or(String::new(), |why| format!(": {why}"));
            (
                name,
                phase
                    .verdict
                    .map_or(format!("not run{why}"), |verdict| verdict.to_string()),
            )
        }));
        facts.extend(self.driver.clone().map(|version| ("driver", version)));
        let no_profile = || "none, so the CPUs, memory and ports are not counted".into();
        facts.push((
            "profile",
            self.conduct.profile.clone().unwrap_or_else(no_profile),
        ));
        facts.push(("ledger", self.conduct.ledger_in_words()));
        facts.extend(
            self.conduct
                .slurm
                .as_ref()
                .map(|slurm| ("slurm", slurm.in_words())),
        );
        document.push(Block::Facts(facts));
        self.conduct
            .warnings
            .iter()
            .for_each(|warning| document.caveat(warning));
        if let Some(burn) = &self.burn {
            burn.tell(&mut document, &self.conduct.traces);
        }
        document
    }
}

/// For the findings of one rule: each card on a line, the evidence wherever it changes, and the next step.
fn facts_of(alike: &[&Finding]) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    let shown = &alike[..alike.len().min(MOST_CARDS_SHOWN)];
    for group in shown.chunk_by(|a, b| a.evidence == b.evidence) {
        for (at, gpu) in group
            .iter()
            .filter_map(|finding| finding.gpu.clone())
            .enumerate()
        {
            facts.push((if at == 0 { "On" } else { "" }, gpu));
        }
        let first = group[0];
        match first.count {
            _ if first.evidence.is_empty() => {}
            0 | 1 => facts.push(("Evidence", first.evidence.clone())),
            count => facts.push((
                "Evidence",
                format!("{} (and {} more like it)", first.evidence, count - 1),
            )),
        }
    }
    facts.push(("Next", alike[0].action.into()));
    facts
}

impl Conduct {
    fn ledger_in_words(&self) -> String {
        let store = self.store.as_deref().unwrap_or_default();
        let read = match self.ledger {
            Ledger::None => return "there was no ledger to consult; --state names one".into(),
            Ledger::Empty => format!("{store} was empty, so there was no ledger to consult"),
            Ledger::Consulted => format!("consulted {store}"),
            Ledger::Unreadable => "it cannot be read".into(),
        };
        read + self.recorded.map_or("", |recorded| {
            if recorded {
                "; this check is recorded"
            } else {
                "; this check was NOT recorded"
            }
        })
    }
}

impl View for Check {
    fn exit(&self) -> Exit {
        match self.verdict {
            // Slurm drains a node whose prolog fails.
            _ if self
                .conduct
                .slurm
                .as_ref()
                .is_some_and(|slurm| slurm.fails_prolog) =>
            {
                Exit::Bad
            }
            _ if self.conduct.slurm.is_some() => Exit::Good,
            // A verdict that was to be kept and was not must not pass for one that is.
            _ if self.conduct.recorded == Some(false) => Exit::CouldNotTell,
            Verdict::Ok => Exit::Good,
            Verdict::Inconclusive => Exit::CouldNotTell,
            _ => Exit::Bad,
        }
    }
}

impl Display for Check {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.tell().fmt(out)
    }
}

/// The table of rules, with the user's changes.
pub fn rules(judge: &Judge) -> Report<impl Serialize + use<>> {
    #[derive(Serialize)]
    struct Rule {
        ids: String,
        verdict: Verdict,
        meaning: &'static str,
        changed: bool,
    }
    let mut changed = Vec::from_iter(&judge.verdicts);
    changed.sort_by_key(|(id, _)| id.to_string());
    let custom = changed.into_iter().map(|(id, verdict)| Rule {
        ids: id.to_string(),
        verdict: *verdict,
        meaning: id.rule().map_or("A check of your own", |rule| rule.meaning),
        changed: true,
    });
    let usual = rules::all().map(|rule| Rule {
        ids: rule.ids.into(),
        verdict: rule.verdict,
        meaning: rule.meaning,
        changed: false,
    });
    let (all, mut table) = (
        Vec::from_iter(custom.chain(usual)),
        Table::new(&["Verdict", "Rule", "Meaning"], 3),
    );
    let row = |rule: &Rule| {
        vec![
            format!(
                "{}{}",
                rule.verdict,
                if rule.changed { " (yours)" } else { "" }
            ),
            rule.ids.clone(),
            rule.meaning.into(),
        ]
    };
    table.rows.extend(all.iter().map(row));
    Report {
        json: BTreeMap::from([("rules", all)]),
        document: Document {
            title: String::new(),
            blocks: vec![Block::Table(table)],
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headline_of(log: &str) -> String {
        let mut evidence = Evidence::default();
        wattchdog_health::read::all(&[("dmesg.txt", log)], &mut evidence);
        Check::new(
            &evidence,
            Judge::default().weigh(&evidence),
            Conduct::default(),
        )
        .headline()
    }

    #[test]
    fn a_pass_of_saved_output_names_what_was_not_saved() {
        assert!(
            headline_of("[ 1.500000] eth0: link up").ends_with("work. Not read: the GPUs' state.")
        );
        let lost = "[ 1.500000] NVRM: Xid (PCI:0000:11:00): 79, GPU has fallen off the bus.";
        assert_eq!(headline_of(lost), "lost: The GPU fell off the bus.");
    }
}
