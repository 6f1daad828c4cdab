//! Who pays what, in words.

use wattchdog_energy::cost::{Group, Measured, Payer, PerToken, Split, Weight};
use wattchdog_energy::units::percent;
use wattchdog_text::display::{excerpt, figure};

use super::Estimate;
use super::figures::{joules, tokens};
use crate::document::{Block, Document, Table};

const MOST_GROUPS: usize = 50;

/// One group, or several added up.
struct Row<'a> {
    name: String,
    groups: &'a [Group],
    per_token: PerToken,
}

fn name(group: &Group) -> &str {
    if group.payer.name().is_empty() {
        "(none)"
    } else {
        group.payer.name()
    }
}

pub fn tell(
    document: &mut Document,
    by: &str,
    split: &Split,
    measured: &Measured,
    estimate: &Estimate,
) {
    let Estimate { bill, tariff, .. } = estimate;
    let (shown, others) = split.groups.split_at(split.groups.len().min(MOST_GROUPS));
    let mut rows = Vec::from_iter(shown.iter().map(|group| {
        Row {
            name: name(group).into(),
            groups: std::slice::from_ref(group),
            per_token: group
                .per_token
                .map(|figures| *figures.with_load().0)
                .unwrap_or_default(),
        }
    }));
    if !others.is_empty() {
        rows.push(Row {
            name: format!("{} more", others.len()),
            groups: others,
            per_token: PerToken::default(),
        });
    }
    let per_token = bill
        .per_token
        .map(|figures| *figures.with_load().0)
        .unwrap_or_default();
    rows.push(Row {
        name: "Total".into(),
        groups: &split.groups,
        per_token,
    });

    let has_input = split.groups.iter().any(|group| group.input_tokens > 0.0);
    let spent = bill
        .total
        .map(|hourly| hourly * measured.duration.0 / 3600.0);
    let cells = rows.into_iter().map(|row| {
        let sum = |of: fn(&Group) -> f64| row.groups.iter().map(of).sum::<f64>();
        let gpu_hours: Option<f64> = row.groups.iter().map(|group| group.gpu_hours).sum();
        let share = sum(|group| group.share);
        vec![
            ("", Some(row.name)),
            ("GPU-hours", gpu_hours.map(|hours| figure(hours, 2))),
            ("Output", Some(tokens(sum(|group| group.output_tokens)))),
            (
                "Input",
                has_input.then(|| tokens(sum(|group| group.input_tokens))),
            ),
            ("Share", Some(percent(share))),
            ("Cost in all", spent.map(|spent| tariff.show(spent * share))),
            ("An output token", row.per_token.joules.map(joules)),
            (
                "A million",
                row.per_token.money.map(|amount| tariff.show(amount)),
            ),
        ]
    });
    document.heading(format!("By {by}, with the fleet at {}", bill.point.load));
    document.push(Block::Table(Table::of_known(cells.collect(), 1)));
    for line in method(split, has_input) {
        document.line(line);
    }
    if !others.is_empty() {
        document.line("--json and --csv have every group.");
    }
}

fn method(split: &Split, has_input: bool) -> Vec<String> {
    let mut lines = Vec::new();
    if split.is_linked {
        lines.push("Each pays for the cards that it held, busy or idle.".into());
    }
    for group in &split.groups {
        match group.payer {
            Payer::NoTokens => {
                lines.push("\"no tokens\" is the cards whose holders count no tokens.".into())
            }
            Payer::Nobody => lines.push("\"nobody\" is the cards that nobody held.".into()),
            Payer::Named(_) => {}
        }
    }
    if split.by_tokens == 0.0 {
        return lines;
    }
    if split.is_linked {
        lines.push(format!(
            "{} of the cards' time was shared, and is split by tokens.",
            percent(split.by_tokens)
        ));
    }
    let weight = figure(split.weight.get(), 2);
    lines.push(match split.weight {
        _ if !has_input => "No input tokens were counted, so the shares follow the output alone.".into(),
        Weight::Given(_) => format!("An input token counts as {weight} of an output token."),
        Weight::Fitted(_) => {
            format!("An input token counts as {weight} of an output token, as fitted to the power.")
        }
        Weight::Usual => {
            format!("An input token counts as {weight} of an output token; --input-weight gives another.")
        }
    });
    lines
}

pub fn caveats(split: &Split) -> Vec<String> {
    let mut all = Vec::new();
    if !split.is_linked && split.by_tokens > 0.0 {
        all.push(
            "Nothing says which cards made which tokens, so the cards are taken to be shared, and are split by \
             tokens. That overcharges a small model. Give the power and the tokens a label in common: the one to \
             split by, the pod or the host."
                .into(),
        );
    }
    let lacking = Vec::from_iter(
        split
            .groups
            .iter()
            .filter(|group| group.lacks_cards)
            .map(name),
    );
    if !lacking.is_empty() {
        all.push(format!(
            "No card was found for some of the tokens of {}. The cost there is too low, and none is given per token.",
            excerpt(&lacking.join(", "), 120)
        ));
    }
    all
}
