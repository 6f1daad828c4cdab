//! Which columns say what device a row is of.

use std::collections::{BTreeMap, BTreeSet};

use wattchdog_text::number::{self, Mark};

use super::{Columns, Time};
use crate::Fault;
use crate::read::Options;
use crate::read::identity::{Key, is_card};
use crate::read::vocabulary::Words;

/// One host's cards are numbered below this.
const CARDS_A_HOST: u64 = 16;
const FEWEST_POLLS: usize = 5;

impl Columns<'_> {
    pub(super) fn keys(
        &self,
        free: &[usize],
        time: Option<&Time>,
        options: &Options,
    ) -> Result<Vec<(usize, Key)>, Fault> {
        if let Some((last, others)) = options.device_columns.split_last() {
            let hosts = others
                .iter()
                .map(|name| Ok(self.find(name)?.map(|at| (at, Key::Host(0)))));
            let keys = hosts.chain([self.find(last).map(|at| at.map(|at| (at, Key::Index(0))))]);
            return keys.filter_map(Result::transpose).collect();
        }
        let key = |at: usize| match Key::of(&self.names[at]) {
            None if self.mostly(at, |cell| cell.starts_with("GPU-") && cell.len() == 40) => {
                Some(Key::Uuid)
            }
            // A row number, as pandas writes one; or a wide table's column for the whole node.
            Some(Key::Index(_) | Key::Name | Key::Host(_)) if self.is_measured(at) => None,
            Some(Key::Index(_))
                if time.is_some_and(|time| self.is_reading_of_a_card(at, time.at)) =>
            {
                None
            }
            key => key,
        };
        Ok(free.iter().filter_map(|&at| Some((at, key(at)?))).collect())
    }

    /// Whether a column is numbers that never repeat, or that are no whole numbers.
    fn is_measured(&self, at: usize) -> bool {
        let numbers: Vec<f64> = self
            .cells(at)
            .filter_map(|cell| Some(number::parse(cell, Mark::Point).ok()??.0))
            .collect();
        let counts_rows = matches!(&*self.names[at].to_lowercase(), "index" | "id" | "idx")
            && numbers.len() > 64
            && numbers.windows(2).all(|pair| pair[1] > pair[0])
            && self
                .names
                .iter()
                .enumerate()
                .any(|(other, name)| other != at && Key::of(name).is_some());
        let fractional = self.is_numeric(at) && numbers.iter().any(|number| number.fract() != 0.0);
        counts_rows || fractional || self.unit_in_cells(at).is_some()
    }

    /// Whether a column called `GPU` holds a card's readings in whole numbers, and not its index. Indices
    /// share times, take turns, come in blocks, or else are close together and about equally common.
    pub(super) fn is_reading_of_a_card(&self, at: usize, time_at: usize) -> bool {
        if !matches!(&*Words::of(&self.names[at]).joined(), "gpu" | "card") || !self.is_numeric(at)
        {
            return false;
        }
        let whole = |cell| Some(number::parse(cell, Mark::Point).ok()??.0 as u64);
        let numbers = Vec::from_iter(self.cells(at).filter_map(whole));
        let mut counts = BTreeMap::<u64, usize>::new();
        for number in &numbers {
            *counts.entry(*number).or_default() += 1;
        }
        let largest = counts.keys().next_back().copied().unwrap_or(0);
        if largest < CARDS_A_HOST {
            return false;
        }
        let shares_times = BTreeSet::from_iter(self.cells(time_at)).len() * 10 < numbers.len() * 7;
        let rounds = numbers.iter().zip(&numbers[counts.len()..]);
        let takes_turns = rounds.clone().filter(|(a, b)| a == b).count() * 10 > rounds.len() * 8;
        let changes = numbers.windows(2).filter(|pair| pair[0] != pair[1]).count();
        let comes_in_blocks = changes < counts.len() && changes * 2 < numbers.len();
        let is_sparse = largest > CARDS_A_HOST + 4 * counts.len() as u64;
        let is_uneven = counts
            .values()
            .any(|count| *count > 2 + 2 * numbers.len() / counts.len());
        // Cards that are polled in any order still come up about equally often.
        let rarest = counts.values().min().copied().unwrap_or(0);
        let is_balanced =
            rarest >= FEWEST_POLLS && counts.values().all(|count| *count <= 1 + rarest * 6 / 5);
        !(shares_times || takes_turns || comes_in_blocks || is_balanced) && (is_sparse || is_uneven)
    }

    /// A column of a few words that change from each of a device's rows to the next. Those rows are
    /// then of different devices, whatever the column is called.
    pub(super) fn further_key(
        &self,
        spare: &[usize],
        keys: &[(usize, Key)],
    ) -> Option<(usize, Key)> {
        let first = self.sample.first().filter(|_| !keys.is_empty())?;
        let rows = || {
            self.sample
                .iter()
                .filter(|row| keys.iter().all(|key| row.get(key.0) == first.get(key.0)))
        };
        let takes_turns = |at: &&usize| {
            let cells = Vec::from_iter(rows().filter_map(|row| row.get(**at)));
            let changes = cells.windows(2).filter(|pair| pair[0] != pair[1]).count();
            let kinds = BTreeSet::from_iter(&cells).len();
            let is_text = self.mostly(**at, |cell| number::parse(cell, Mark::Point).is_err());
            is_text
                && cells.len() >= 8
                && changes * 10 >= (cells.len() - 1) * 9
                && kinds * 3 <= cells.len()
        };
        spare.iter().find(takes_turns).map(|at| (*at, Key::Site))
    }

    /// A column that no name marks as the device's, but whose few values take turns.
    pub(super) fn unnamed_key(&self, spare: &[usize], time_at: usize) -> Option<(usize, Key)> {
        let takes_turns = |&at: &usize| {
            let cells: Vec<&str> = self.cells(at).collect();
            let Some(round) = cells
                .iter()
                .skip(1)
                .position(|cell| *cell == cells[0])
                .map(|at| at + 1)
            else {
                // One poll, with a name of its own on each row.
                let is_one_poll = BTreeSet::from_iter(self.cells(time_at)).len() == 1;
                let all_differ = BTreeSet::from_iter(&cells).len() == self.sample.len();
                return cells.len() > 1 && is_one_poll && all_differ && !self.is_numeric(at);
            };
            let in_turn = cells
                .iter()
                .zip(&cells[round..])
                .filter(|(a, b)| a == b)
                .count()
                * 10
                >= (cells.len() - round) * 8;
            let counts_up = cells[..round]
                .iter()
                .enumerate()
                .all(|(index, cell)| cell.parse() == Ok(index));
            let shares_times = self
                .cells(time_at)
                .zip(self.cells(time_at).skip(1))
                .any(|(a, b)| a == b);
            round > 1
                && in_turn
                && if self.is_numeric(at) {
                    counts_up
                } else {
                    shares_times || self.names[at].is_empty()
                }
        };
        let mut plausible = spare.iter().filter(|&&at| {
            let words = Words::of(&self.names[at]);
            (!words.is_other_measure() || words.joined().ends_with(" id"))
                && self.unit_in_cells(at).is_none()
        });
        plausible
            .find(|at| takes_turns(at) || self.mostly(**at, is_card))
            .map(|&at| (at, Key::Index(0)))
    }
}
