//! `nvidia-smi -q -x`.

use roxmltree::{Document, Node};

use super::fields::{self, Fields};
use super::leading_number;
use crate::{Card, Evidence, PciAddress, RuleId};

const OPEN: &str = "<nvidia_smi_log>";
const CLOSE: &str = "</nvidia_smi_log>";
const DEEPEST: usize = 12;

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let reports = Vec::from_iter(text.split(OPEN).skip(1));
    if reports.is_empty() && (text.contains(CLOSE) || text.contains("<!DOCTYPE nvidia_smi_log")) {
        evidence.note(RuleId::ReportCut, None, &format!("there is no {OPEN}"));
        return true;
    }
    for report in &reports {
        let body = report.split_once(CLOSE).map(|(body, _)| body);
        if body.is_none() {
            evidence.note(RuleId::ReportCut, None, &format!("there is no {CLOSE}"));
        }
        // Each GPU is parsed alone, so damage to one hides nothing that the others show.
        let mut parts = body.unwrap_or(report).split("<gpu ");
        let head = parts.next().unwrap_or_default();
        let in_head = |tag: &str| Some(head.split_once(tag)?.1.split_once('<')?.0.trim());
        let attached = in_head("<attached_gpus>").and_then(leading_number);
        if let Some(version) = ["<driver_version>", "<kmd_version>"]
            .into_iter()
            .filter_map(in_head)
            .find(|text| fields::is_version(text))
        {
            evidence.driver = Some(version.into());
        }
        let (parts, mut cards) = (Vec::from_iter(parts), Vec::new());
        for (index, part) in parts.iter().enumerate() {
            let index = Some(index as u32).filter(|_| attached == Some(parts.len() as f64));
            let whole = part
                .split_once("</gpu>")
                .map(|(body, _)| format!("<gpu {body}</gpu>"))
                .filter(|element| is_shallow(element));
            match whole.as_deref().map(Document::parse) {
                Some(Ok(document)) => cards.extend(gpu(
                    document.root_element(),
                    index,
                    part.lines().any(super::is_elision),
                    evidence,
                )),
                Some(Err(error)) => evidence.note(
                    RuleId::ReportMangled,
                    None,
                    &format!("in a GPU's XML: {error}"),
                ),
                None => evidence.note(RuleId::ReportCut, None, "a GPU's XML does not end"),
            }
        }
        body.inspect(|_| fields::check_gaps(attached, &cards, evidence));
        fields::check_count(attached, parts.len(), evidence);
    }
    !reports.is_empty()
}

/// The parser recurses.
fn is_shallow(xml: &str) -> bool {
    let steps = xml
        .split('<')
        .skip(1)
        .map(|tag| match tag.split('>').next().unwrap_or_default() {
            tag if tag.starts_with('/') => -1,
            tag => i64::from(!tag.ends_with('/') && !tag.starts_with(['!', '?'])),
        });
    let mut depth = 0;
    steps.into_iter().all(|step| {
        depth += step;
        depth <= 4 * DEEPEST as i64
    })
}

fn gpu(root: Node, index: Option<u32>, is_spliced: bool, evidence: &mut Evidence) -> Option<usize> {
    let leaves = root
        .descendants()
        .skip(1)
        .filter(|node| node.is_element() && node.first_element_child().is_none());
    let fields: Fields = Vec::from_iter(leaves.map(|leaf| {
        let mut path = Vec::from_iter(
            leaf.ancestors()
                .take_while(|node| *node != root)
                .map(|node| node.tag_name().name()),
        );
        path.reverse();
        (path.join("/"), leaf.text().unwrap_or_default().to_owned())
    }));
    fields::judge(
        &fields,
        Card {
            pci: root.attribute("id").and_then(PciAddress::find),
            index,
            ..Card::default()
        },
        evidence,
    )
    .inspect(|card| fields::check_whole(&fields, *card, is_spliced, evidence))
}
