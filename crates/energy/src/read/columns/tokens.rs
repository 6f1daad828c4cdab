//! The columns of a table of token counts.

use std::collections::BTreeSet;

use wattchdog_text::number::{self, Mark};
use wattchdog_text::stamp;

use super::{Columns, Plan};
use crate::Fault;
use crate::read::identity::Key;
use crate::read::tokens::{self, Tokens};
use crate::read::vocabulary::Words;
use crate::read::{Meaning, Options, Quantity};

const NUMBERED: &[&str] = &[
    "engine", "replica", "rank", "shard", "worker", "pod", "port", "gpu", "node", "instance",
    "tenant", "team",
];

/// What else a column of times is called, in a typical day or in a log of requests.
const TIMES: &[&str] = &[
    "hour",
    "hours",
    "created",
    "created at",
    "arrival",
    "arrived at",
    "started at",
];
/// These differ for each request, and name no counter.
const OF_ONE_REQUEST: &[&str] = &[
    "request id",
    "req id",
    "trace id",
    "span id",
    "completion id",
    "message id",
    "prompt",
    "response",
    "completion",
    "text",
    "content",
    "message",
    "messages",
];
/// How the ids of answers begin.
const ANSWER_IDS: &[&str] = &["chatcmpl-", "cmpl-", "resp_", "msg_", "req_", "req-"];

impl Columns<'_> {
    fn is_of_one_request(&self, at: usize) -> bool {
        let is_time = |cell: &str| {
            cell.contains(':') && stamp::Format::default().parse(cell.as_bytes()).is_ok()
        };
        let is_uuid = |cell: &str| cell.chars().filter(char::is_ascii_hexdigit).count() == 32;
        let seldom_repeats =
            || BTreeSet::from_iter(self.cells(at)).len() * 10 >= self.cells(at).count() * 9;
        let name = Words::of(&self.names[at]).joined();
        OF_ONE_REQUEST.contains(&&*name)
            || matches!(&*name, "id" | "uuid") && self.mostly(at, is_uuid) && seldom_repeats()
            || self.mostly(at, |cell| {
                ANSWER_IDS.iter().any(|start| cell.starts_with(start)) || is_time(cell)
            })
    }

    pub(super) fn plan_tokens(self, wanted: &Tokens, options: &Options) -> Result<Plan, Fault> {
        let other_time = self
            .names
            .iter()
            .find(|name| TIMES.contains(&&*Words::of(name).joined()));
        let time = match self.time(options)? {
            None if other_time.is_some() => self.time(&Options {
                time_column: other_time.cloned(),
                ..options.clone()
            })?,
            time => time,
        };
        let is_time = |at: &usize| {
            time.as_ref()
                .is_some_and(|time| time.at == *at || time.date_at == Some(*at))
        };
        let free = Vec::from_iter((0..self.names.len()).filter(|at| !is_time(at)));

        let named = wanted
            .columns
            .iter()
            .filter_map(|name| self.find(name).transpose())
            .collect::<Result<Vec<_>, _>>()?;
        let meaning =
            |at: usize| match tokens::meaning(self.names[at].split('{').next().unwrap_or_default())
            {
                guessed if named.contains(&at) => Some(Meaning {
                    rank: 0,
                    ..guessed.unwrap_or(tokens::counter("", Quantity::OutputTokens, 0))
                }),
                guessed => guessed.filter(|meaning| {
                    named.is_empty() || meaning.quantity == Quantity::InputTokens
                }),
            };
        let values = Vec::from_iter(free.iter().filter_map(|&at| Some((at, meaning(at)?))));

        // A column of remarks is mostly empty, and must not cut a counter in two.
        let is_label = |&at: &usize| {
            let is_text = self.mostly(at, |cell| number::parse(cell, Mark::Point).is_err());
            let is_filled = self.cells(at).count() * 10 >= self.sample.len().min(400) * 9;
            let is_numbered = NUMBERED.iter().any(|name| {
                Words::of(&self.names[at])
                    .joined()
                    .trim_end_matches(" id")
                    .ends_with(name)
            });
            values.iter().all(|value| value.0 != at)
                && (wanted.splits_by(&self.names[at])
                    || options
                        .kept_labels
                        .iter()
                        .any(|label| label.eq_ignore_ascii_case(&self.names[at]))
                    || is_filled && (is_text || is_numbered) && !self.is_of_one_request(at))
        };
        let keys = free
            .iter()
            .copied()
            .filter(is_label)
            .map(|at| (at, Key::Part))
            .collect();
        let values = self.values(values, &free, options);
        Ok(Plan {
            names: self.names,
            time,
            keys,
            always_named: false,
            metric: None,
            values,
            notes: Vec::new(),
        })
    }
}
