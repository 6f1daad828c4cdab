//! A story's records, newest first, with repeats folded.

use maud::{Markup, html};
use wattchdog_runtime::journal::{Level, RESTORE_STARTED, Record};
use wattchdog_text::display::inert;

use super::frame::link;
use crate::document::{Block, blocks};

/// A failed probe and its refused restore take turns, so a record may repeat either of the last two.
const CYCLE: usize = 2;

/// Two records repeat each other if only their figures differ. What someone did, or a command printed, always stands alone.
fn is_repeat(record: &Record, of: &Record) -> bool {
    fn words(record: &Record) -> impl Iterator<Item = &str> {
        record
            .message
            .split(' ')
            .filter(|word| !word.contains(|letter: char| letter.is_ascii_digit()))
    }
    let stands_alone = record.kind == RESTORE_STARTED
        || ["output", "by", "order"]
            .iter()
            .any(|field| record.fields.contains_key(*field));
    !stands_alone
        && record.kind == of.kind
        && record.subject == of.subject
        && words(record).eq(words(of))
}

fn fold(records: &[Record]) -> Vec<Vec<&Record>> {
    let mut folds = Vec::<Vec<&Record>>::new();
    for record in records.iter().rev() {
        match folds
            .iter_mut()
            .rev()
            .take(CYCLE)
            .find(|fold| is_repeat(record, fold[0]))
        {
            Some(fold) => fold.push(record),
            None => folds.push(vec![record]),
        }
    }
    folds
}

/// `records` are oldest first, and `name` is the page's own subject.
pub(super) fn history(name: &str, records: &[Record]) -> Markup {
    let time = |record: &Record| record.time.strftime("%-d %b %T").to_string();
    html! {
        ol.rows.story {
            @for fold in fold(records) {
                @let (latest, first) = (fold[0], fold[fold.len() - 1]);
                li id={ (first.kind) "-" (first.time.as_microsecond()) } {
                    time { (time(latest)) }
                    span { @if let Some(subject) = latest.subject.as_ref().filter(|subject| *subject != name) { (link(subject)) } }
                    div {
                        span.warning[latest.level == Level::Warning] { (inert(&latest.message)) }
                        @if let Some(output) = latest.text("output").filter(|text| !text.is_empty()) { (blocks(&[Block::Raw("Output", output.into())])) }
                        @if fold.len() > 1 {
                            details.repeats {
                                summary { (fold.len() - 1) " more like this since " (time(first)) }
                                @for record in &fold[1..] { p { time { (time(record)) } " " (inert(&record.message)) } }
                            }
                        }
                    }
                }
            }
        }
    }
}
