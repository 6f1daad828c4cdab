//! Tools' output, and what is made of it.

mod bug_report;
mod bus;
mod degraded;
mod diagnostics;
mod fabric;
mod groups;
mod importing;
mod kernel_log;
mod ladder;
mod load_tests;
mod losses;
mod nvidia;
mod others;
mod ports;
mod profiles;
mod remembering;
mod signs;
mod speed;
mod suspects;
mod table;
mod test_run;

use wattchdog_health::{Evidence, Judge, read};

fn uuid(card: usize) -> String {
    format!("GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f9{card:02}")
}

fn evidence(texts: &[&str]) -> Evidence {
    let mut evidence = Evidence::default();
    read::all(
        &Vec::from_iter(texts.iter().map(|text| ("file", *text))),
        &mut evidence,
    );
    evidence
}

/// The verdict, and then each listed card's.
fn with(judge: &Judge, texts: &[&str]) -> String {
    let evidence = evidence(texts);
    let judgement = judge.weigh(&evidence);
    let cards = evidence
        .cards
        .iter()
        .zip(judgement.cards)
        .filter(|(card, _)| card.is_listed);
    format!(
        "{}:{}",
        judgement.verdict,
        String::from_iter(cards.map(|(_, verdict)| format!(" {verdict}")))
    )
}

/// Each finding's rule, with the index of its card if it has one, or else that card's address.
fn findings(judge: &Judge, texts: &[&str]) -> Vec<String> {
    let evidence = evidence(texts);
    let name = |at: usize| match (evidence.cards[at].index, evidence.cards[at].pci) {
        (Some(index), _) => format!(" {index}"),
        (None, pci) => format!(" {}", pci.unwrap()),
    };
    let found = judge.weigh(&evidence).findings.into_iter();
    found
        .map(|finding| finding.rule.to_string() + &finding.card.map(name).unwrap_or_default())
        .collect()
}

fn verdicts(text: &str) -> String {
    with(&Judge::default(), &[text])
}

/// Each card has a serial of its own, unless `body` gives it one.
fn xml(bodies: &[&str]) -> String {
    let gpus = bodies.iter().enumerate().map(|(card, body)| {
        format!(
            "<gpu id=\"00000000:1{card}:00.0\">\n{body}<product_name>NVIDIA H100</product_name>\n<serial>165000000010{card}</serial>\n\
             <uuid>{}</uuid>\n<gpu_recovery_action>None</gpu_recovery_action>\n</gpu>\n",
            uuid(card)
        )
    });
    format!(
        "<?xml version=\"1.0\" ?>\n<nvidia_smi_log>\n<attached_gpus>{}</attached_gpus>\n{}</nvidia_smi_log>\n",
        bodies.len(),
        String::from_iter(gpus)
    )
}

const REMAP_FAILED: &str =
    "<remapped_rows><remapped_row_failure>Yes</remapped_row_failure></remapped_rows>";
const REMAP_PENDING: &str =
    "<remapped_rows><remapped_row_pending>Yes</remapped_row_pending></remapped_rows>";

/// A run of version 4. Each card has its serial, its status in the memory test, and an error id.
fn dcgm(cards: &[(&str, &str, u32)]) -> String {
    let results = cards.iter().enumerate().map(|(id, (_, status, error))| {
        serde_json::json!({ "entity_group": "GPU", "entity_id": id, "status": status, "warnings": [{ "error_id": error, "warning": "said" }] })
    });
    let entities = cards
        .iter()
        .enumerate()
        .map(|(id, card)| serde_json::json!({ "entity_id": id, "serial_num": card.0 }));
    let tests = [
        serde_json::json!({ "category": "Hardware", "tests": [{ "name": "memory", "results": Vec::from_iter(results) }] }),
    ];
    let groups =
        [serde_json::json!({ "entity_group": "GPU", "entities": Vec::from_iter(entities) })];
    format!(
        "{:#}",
        serde_json::json!({ "DCGM Diagnostic": { "test_categories": tests }, "entity_groups": groups })
    )
}
