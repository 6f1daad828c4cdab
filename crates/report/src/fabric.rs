//! What `fabric` answers. Its JSON fields are listed in `docs/fabric.md`.

use std::collections::BTreeMap;

use wattchdog_health::fabric::{BadLink, Conclusion, NodeResult, NodeVerdict};
use wattchdog_text::display::{count, excerpt, figure};

use crate::document::{Axis, Block, Chart, Document, Series, Style, Table};
use crate::{Exit, Report};

const MOST_ROWS: usize = 40;

fn with_verdict<'a>(conclusion: &'a Conclusion, verdicts: &[NodeVerdict]) -> Vec<&'a NodeResult> {
    conclusion
        .nodes
        .iter()
        .filter(|node| verdicts.contains(&node.verdict))
        .collect()
}

fn blamed(conclusion: &Conclusion) -> Vec<&NodeResult> {
    with_verdict(conclusion, &[NodeVerdict::Slow, NodeVerdict::Failed])
}

pub fn exit(conclusion: &Conclusion) -> Exit {
    if !blamed(conclusion).is_empty() || !conclusion.links.is_empty() {
        Exit::Bad
    } else if with_verdict(conclusion, &[NodeVerdict::Unknown]).is_empty() {
        Exit::Good
    } else {
        Exit::CouldNotTell
    }
}

fn answer(conclusion: &Conclusion) -> Vec<String> {
    let all = count(conclusion.nodes.len() as u64, "node");
    let mut lines = Vec::new();
    for (verdict, what) in [
        (NodeVerdict::Slow, "Slow"),
        (NodeVerdict::Failed, "Failed"),
        (NodeVerdict::Unknown, "Not known"),
    ] {
        let names = Vec::from_iter(
            with_verdict(conclusion, &[verdict])
                .iter()
                .map(|node| &*node.name),
        );
        if !names.is_empty() {
            lines.push(format!(
                "{what}: {} ({} of {all}).",
                excerpt(&names.join(", "), 200),
                names.len()
            ));
        }
    }
    if lines.is_empty() {
        lines.push(format!("None of {all} is slower than the others."));
    }
    if !conclusion.links.is_empty() {
        lines.push(format!(
            "Bad between good nodes: {}.",
            count(conclusion.links.len() as u64, "link")
        ));
    }
    for (setup, gbps) in &conclusion.usual {
        lines.push(format!(
            "Good pairs reach {} GB/s of bus bandwidth ({setup}).",
            figure(*gbps, 3)
        ));
    }
    lines.push(format!(
        "That took {}.",
        count(conclusion.rounds as u64, "round")
    ));
    lines
}

/// Several bad links between the same two racks are one fault.
fn links_table(links: &[BadLink]) -> Table {
    let mut alike = BTreeMap::<String, Vec<&BadLink>>::new();
    for link in links {
        let between = match link.racks.clone() {
            Some(mut racks) => {
                racks.sort();
                format!("racks {}", racks.join(" and "))
            }
            None => link.nodes.join(" and "),
        };
        alike.entry(between).or_default().push(link);
    }
    let mut table = Table::new(&["Link between", "Verdict", "Evidence"], 3);
    for (between, links) in alike.into_iter().take(MOST_ROWS) {
        let first = links[0];
        let more = if links.len() > 1 {
            format!(", and {} more", count(links.len() as u64 - 1, "pair"))
        } else {
            String::new()
        };
        table.rows.push(vec![
            between,
            first.verdict.to_string(),
            format!("{}: {}{more}", first.nodes.join(" with "), first.reason),
        ]);
    }
    table
}

fn chart(conclusion: &Conclusion) -> Option<Block> {
    let points = |is_ok: bool| {
        let nodes = conclusion
            .nodes
            .iter()
            .zip(1..)
            .filter(|(node, _)| (node.verdict == NodeVerdict::Ok) == is_ok);
        Vec::from_iter(nodes.map(|(node, place)| (f64::from(place), node.bus_bandwidth)))
    };
    let series = vec![
        Series {
            name: "Good".into(),
            style: Style::Dots,
            points: points(true),
        },
        Series {
            name: "Not good".into(),
            style: Style::Faults,
            points: points(false),
        },
    ];
    let highest = Some(Series::highest(&series)).filter(|highest| *highest > 0.0)?;
    Some(Block::Chart(Chart {
        title: "Each node's best run, in the order given".into(),
        x: Axis::up_to(conclusion.nodes.len() as f64, |number| number),
        y: Axis::up_to(highest, |number| format!("{number} GB/s")),
        series,
        marks: Vec::new(),
    }))
}

pub fn report(conclusion: Conclusion) -> Report<Conclusion> {
    let mut document = Document {
        title: "Fabric".into(),
        blocks: vec![Block::Answer(answer(&conclusion))],
    };
    let odd = [
        blamed(&conclusion),
        with_verdict(&conclusion, &[NodeVerdict::Unknown]),
    ]
    .concat();
    for node in odd.iter().take(MOST_ROWS) {
        document.line(format!(
            "{} ({}), {}.",
            node.name, node.verdict, node.reason
        ));
    }
    if odd.len() > MOST_ROWS {
        document.line(format!("--json has {} more.", odd.len() - MOST_ROWS));
    }
    if !conclusion.links.is_empty() {
        document.push(Block::Table(links_table(&conclusion.links)));
    }
    if exit(&conclusion) == Exit::Bad {
        document.push(Block::Facts(vec![(
            "Next",
            "Check the network ports, the cables and NCCL's settings there. No GPU is blamed."
                .into(),
        )]));
    }
    for warning in &conclusion.warnings {
        document.caveat(warning);
    }
    document.push(Block::PageOnly(chart(&conclusion).into_iter().collect()));
    Report {
        json: conclusion,
        document,
    }
}
