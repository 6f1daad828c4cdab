//! Chooses the pairs of each round. No node is in two pairs of one round.
//!
//! 1. The first round pairs nodes within their racks.
//! 2. After it, each node that has not passed is paired with one that has.
//! 3. The second round also gives every other node a new partner, in another rack. That finds a fault between two racks.
//! 4. A bad pair of two nodes that have passed is run once more, to tell a bad link from a bad moment.
//! 5. If it is bad again, each of the two gets a new partner, to tell a bad link from a node that has gone bad.

use std::collections::BTreeMap;

use super::standing::{Grade, Standing, WITNESSES};
use super::{Pair, Search};

/// Three are enough unless most nodes are bad. What is still open after these is `unknown`.
const MOST_ROUNDS: usize = 6;
/// So few nodes run every pair, since one slow node may be in half of any others.
pub const FEW_NODES: usize = 4;
/// A node whose runs have said nothing so often is given up.
const MOST_WASTED_RUNS: usize = 2;

struct Round<'a> {
    standing: Standing<'a>,
    /// Those that may still be paired, in the order in which they are chosen.
    free: Vec<usize>,
    pairs: Vec<Pair>,
}

impl Round<'_> {
    fn add(&mut self, pair: Pair) {
        self.free.retain(|member| !pair.contains(member));
        self.pairs.push(pair);
    }

    /// Pairs each member that is `wanted` with the first free one that it has not met, and that `fits` it.
    fn pair_up(
        &mut self,
        wanted: impl Fn(&Standing, usize) -> bool,
        fits: impl Fn(&Standing, Pair) -> bool,
    ) {
        let mut place = 0;
        while let Some(&member) = self.free.get(place) {
            let standing = &self.standing;
            let is_partner = |other: &usize| {
                *other != member
                    && fits(standing, [member, *other])
                    && !standing.have_met(member, *other)
            };
            match wanted(standing, member)
                .then(|| self.free.iter().position(is_partner))
                .flatten()
            {
                Some(partner) => {
                    place -= usize::from(partner < place);
                    self.add([member, self.free[partner]]);
                }
                None => place += 1,
            }
        }
    }

    fn retry_links(&mut self) {
        for (pair, runs) in self.standing.doubtful_links() {
            if runs.len() == 1 && pair.iter().all(|member| self.free.contains(member)) {
                self.add(pair);
            }
        }
    }

    /// Puts neighbours in the list in different racks, and each rack beside both the one before it and the one after.
    fn interleave_racks(&mut self) {
        let members = &self.standing.search.members;
        let mut racks = BTreeMap::<&str, Vec<usize>>::new();
        for member in &self.free {
            racks
                .entry(&members[*member].rack)
                .or_default()
                .push(*member);
        }
        let mut order = Vec::new();
        for (rack, of_rack) in racks.values().enumerate() {
            order.extend(
                of_rack
                    .iter()
                    .enumerate()
                    .map(|(row, member)| (row, (rack + row) % racks.len(), *member)),
            );
        }
        order.sort();
        self.free = order.into_iter().map(|(_, _, member)| member).collect();
    }
}

impl Search {
    /// Empty when the search is over. Each pair's outcome is to be recorded before the next call.
    pub fn next_round(&mut self) -> Vec<Pair> {
        if self.rounds == MOST_ROUNDS {
            return Vec::new();
        }
        let pairs = self.choose_pairs();
        self.rounds += usize::from(!pairs.is_empty());
        pairs
    }

    fn choose_pairs(&self) -> Vec<Pair> {
        let standing = self.standing();
        // After two rounds in which no pair has run to its end, the command is at fault.
        let has_any_run_well = standing
            .grades
            .iter()
            .any(|grade| !matches!(grade, Grade::Failed | Grade::NotRun));
        if self.rounds >= 2 && !has_any_run_well && self.members.len() > FEW_NODES {
            return Vec::new();
        }
        let mut free = Vec::from_iter(
            (0..self.members.len())
                .filter(|member| !self.has_left[*member] && !standing.is_blamed(*member)),
        );
        free.sort_by_key(|member| self.members[*member].is_doubted);
        let mut round = Round {
            standing,
            free,
            pairs: Vec::new(),
        };

        let is_open = |standing: &Standing, member: usize| {
            let wasted = standing.runs_of[member]
                .iter()
                .filter(|run| standing.grades[**run] == Grade::NotRun);
            // More runs across racks would say no more.
            let is_spent = wasted.count() >= MOST_WASTED_RUNS
                || standing.may_be_oversubscribed(member)
                    && standing.witnesses(member).len() >= WITNESSES;
            !standing.has_passed[member] && (!is_spent || self.rounds < 3)
        };
        let is_near = |_: &Standing, pair| !self.crosses_racks(pair);
        let is_in_bad_link = |standing: &Standing, member: usize| {
            let [.., before, last] = standing.runs_of[member][..] else {
                return false;
            };
            standing.has_passed[member]
                && standing.partner(member, before) == standing.partner(member, last)
                && [before, last]
                    .iter()
                    .all(|run| standing.grades[*run].is_bad())
        };
        round.retry_links();
        round.pair_up(is_in_bad_link, |standing, pair| {
            standing.has_passed[pair[1]]
                && !is_in_bad_link(standing, pair[1])
                && is_near(standing, pair)
        });
        round.pair_up(is_open, |standing, pair| {
            standing.has_passed[pair[1]] && is_near(standing, pair)
        });
        round.pair_up(is_open, |standing, pair| standing.has_passed[pair[1]]);
        // Nobody who has passed is left for these.
        round.pair_up(is_open, is_near);
        round.pair_up(is_open, |_, _| true);
        let needs_usual_across_racks = |member: usize| {
            !round.standing.has_passed[member] && round.standing.may_be_oversubscribed(member)
        };
        if matches!(self.rounds, 2 | 3) && (0..self.members.len()).any(needs_usual_across_racks) {
            round.pair_up(|_, _| true, |_, pair| self.crosses_racks(pair));
        }
        if self.rounds == 1 || self.members.len() <= FEW_NODES {
            round.interleave_racks();
            round.pair_up(|_, _| true, |_, pair| self.crosses_racks(pair));
            round.pair_up(|_, _| true, |_, _| true);
        }
        round.pairs
    }
}
