//! Judges each run against the others, and each node by its runs. A later run can change how an earlier one is judged.

use std::collections::{BTreeMap, BTreeSet};

use super::{Outcome, Pair, Run, Search};

/// With fewer nodes than this, their spread cannot be told from a fault.
const FEWEST_FOR_SPREAD: usize = 12;
/// A slow pair is also behind by this many standard deviations of the good nodes' best runs.
const DEVIATIONS: f64 = 5.0;
/// However much good nodes differ, half the speed is slow.
const HIGHEST_THRESHOLD: f64 = 0.5;
/// Chance puts no pair so far behind the fastest.
const FAR_BEHIND_FASTEST: f64 = 0.25;
/// With so many partners that have passed, a node's bad runs are its own.
pub(super) const WITNESSES: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grade {
    Good,
    Slow,
    Failed,
    /// It is as fast as most, and far behind a few. Either most are slow, or those few have a better way by design.
    Outdone,
    /// It ran well, and there is no other pair to hold its speed against.
    Unjudged,
    NotRun,
}

/// What a good pair reaches, and the share by which a slow one is behind that.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    pub gbps: f64,
    pub threshold: f64,
    pub fastest_gbps: f64,
}

/// By setup.
pub(super) type References<'a> = BTreeMap<&'a str, Reference>;

pub(super) struct Standing<'a> {
    pub search: &'a Search,
    pub within_racks: References<'a>,
    /// Such pairs may be slower by design.
    pub across_racks: References<'a>,
    /// One for each run.
    pub grades: Vec<Grade>,
    /// For each member: the places of its runs, and whether one of them was good.
    pub runs_of: Vec<Vec<usize>>,
    pub has_passed: Vec<bool>,
}

impl Grade {
    pub fn is_bad(self) -> bool {
        matches!(self, Self::Slow | Self::Failed)
    }
}

impl Reference {
    /// From each node's best run. The upper quartile is still a good node's if up to three in four are slow.
    fn of(mut best: Vec<f64>, least_threshold: f64) -> Self {
        best.sort_by(f64::total_cmp);
        let quantile = |percent: usize| best[(percent * (best.len() - 1)).div_ceil(100)];
        let gbps = quantile(75);
        // Each is a normal distribution's deviation. Slow nodes swell the first, and a few fast ones the second.
        let deviation = ((gbps - quantile(50)) / 0.67).min((quantile(95) - gbps) / 0.97);
        let noise = if best.len() >= FEWEST_FOR_SPREAD {
            DEVIATIONS * deviation / gbps
        } else {
            0.0
        };
        Self {
            gbps,
            fastest_gbps: quantile(100),
            threshold: least_threshold.max(noise.min(HIGHEST_THRESHOLD)),
        }
    }
}

impl Search {
    /// A setup needs a run between nodes that are not doubted. And no one node may be in all of its runs, or that would set its own standard.
    fn references(&self, counts: impl Fn(Pair) -> bool) -> References<'_> {
        let mut in_every_run = BTreeMap::<&str, Vec<usize>>::new();
        let mut best = BTreeMap::<&str, BTreeMap<usize, f64>>::new();
        for Run { pair, outcome } in self.runs.iter().filter(|run| counts(run.pair)) {
            let Outcome::Measured { bus_gbps, setup } = outcome else {
                continue;
            };
            in_every_run
                .entry(setup)
                .or_insert(pair.to_vec())
                .retain(|member| pair.contains(member));
            if pair.iter().any(|member| self.members[*member].is_doubted) {
                continue;
            }
            for member in pair {
                let own = best.entry(setup).or_default().entry(*member).or_default();
                *own = own.max(*bus_gbps);
            }
        }
        best.into_iter()
            .filter(|(setup, _)| in_every_run[setup].is_empty())
            .map(|(setup, best)| {
                (
                    setup,
                    Reference::of(best.into_values().collect(), self.limits.threshold),
                )
            })
            .filter(|(_, reference)| reference.gbps > 0.0)
            .collect()
    }

    pub(super) fn standing(&self) -> Standing<'_> {
        let mut within_racks = self.references(|pair| !self.crosses_racks(pair));
        // What a pair reaches across racks, one within a rack must reach too.
        for (setup, overall) in self.references(|_| true) {
            let within = within_racks.entry(setup).or_insert(overall);
            if overall.gbps > within.gbps {
                *within = overall;
            }
            within.fastest_gbps = overall.fastest_gbps;
        }
        for (setup, gbps) in &self.limits.earlier {
            let earlier = Reference {
                gbps: *gbps,
                fastest_gbps: *gbps,
                threshold: self.limits.threshold,
            };
            let present = within_racks.entry(setup).or_insert(earlier);
            // Nodes that are all slow agree with each other.
            if present.gbps < gbps * (1.0 - FAR_BEHIND_FASTEST) {
                *present = earlier;
            }
        }
        let mut standing = Standing {
            search: self,
            within_racks,
            across_racks: References::new(),
            grades: Vec::new(),
            runs_of: vec![Vec::new(); self.members.len()],
            has_passed: Vec::new(),
        };
        for (place, run) in self.runs.iter().enumerate() {
            run.pair
                .iter()
                .for_each(|member| standing.runs_of[*member].push(place));
        }
        standing.grade_all();
        // Only nodes that are good by the stricter measure show what is usual across racks.
        standing.across_racks = self.references(|pair| {
            self.crosses_racks(pair) && pair.iter().all(|member| standing.has_passed[*member])
        });
        standing.grade_all();
        standing
    }
}

impl Standing<'_> {
    pub fn reference(&self, pair: Pair, setup: &str) -> Option<Reference> {
        let across = self
            .across_racks
            .get(setup)
            .filter(|_| self.search.crosses_racks(pair));
        across.or(self.within_racks.get(setup)).copied()
    }

    /// A floor settles which speed is the right one.
    fn is_outdone(&self, pair: Pair, setup: &str, gbps: f64) -> bool {
        let is_by_design = self.search.crosses_racks(pair) && self.across_racks.contains_key(setup);
        let is_far_behind = |usual: &Reference| {
            gbps < usual.fastest_gbps * (1.0 - FAR_BEHIND_FASTEST.max(2.0 * usual.threshold))
        };
        self.search.limits.floor.is_none()
            && !is_by_design
            && self.within_racks.get(setup).is_some_and(is_far_behind)
    }

    fn grade(&self, run: &Run) -> Grade {
        let (gbps, setup) = match &run.outcome {
            Outcome::Measured { bus_gbps, setup } => (*bus_gbps, setup),
            Outcome::Failed(_) | Outcome::Wrong(_) => return Grade::Failed,
            Outcome::NotRun(_) => return Grade::NotRun,
        };
        let of_peers = self
            .reference(run.pair, setup)
            .map(|usual| usual.gbps * (1.0 - usual.threshold));
        match of_peers
            .into_iter()
            .chain(self.search.limits.floor)
            .reduce(f64::max)
        {
            Some(least) if gbps < least => Grade::Slow,
            Some(_) if self.is_outdone(run.pair, setup, gbps) => Grade::Outdone,
            Some(_) => Grade::Good,
            None => Grade::Unjudged,
        }
    }

    fn grade_all(&mut self) {
        self.grades = self.search.runs.iter().map(|run| self.grade(run)).collect();
        let has_passed =
            |runs: &Vec<usize>| runs.iter().any(|run| self.grades[*run] == Grade::Good);
        self.has_passed = self.runs_of.iter().map(has_passed).collect();
    }

    pub fn partner(&self, member: usize, run: usize) -> usize {
        let [a, b] = self.search.runs[run].pair;
        if a == member { b } else { a }
    }

    pub fn have_met(&self, member: usize, other: usize) -> bool {
        self.runs_of[member]
            .iter()
            .any(|run| self.partner(member, *run) == other)
    }

    fn has_run_well(&self, member: usize) -> bool {
        self.runs_of[member]
            .iter()
            .any(|run| matches!(self.grades[*run], Grade::Good | Grade::Unjudged))
    }

    /// The member's slow runs with partners that have passed, and its failed runs with partners that run well.
    pub fn runs_against(&self, member: usize) -> Vec<usize> {
        let counts = |run: &usize| match self.grades[*run] {
            Grade::Slow => self.has_passed[self.partner(member, *run)],
            Grade::Failed => self.has_run_well(self.partner(member, *run)),
            _ => false,
        };
        self.runs_of[member]
            .iter()
            .copied()
            .filter(counts)
            .collect()
    }

    pub fn is_blamed(&self, member: usize) -> bool {
        !self.has_run_well(member)
            && self.witnesses(member).len() >= WITNESSES
            && !self.may_be_oversubscribed(member)
    }

    /// It has been slow only across racks, and no good pair shows what is usual there.
    pub fn may_be_oversubscribed(&self, member: usize) -> bool {
        let is_excused = |run: &usize| {
            let Run {
                pair,
                outcome: Outcome::Measured { bus_gbps, setup },
            } = &self.search.runs[*run]
            else {
                return false;
            };
            self.search.crosses_racks(*pair)
                && !self.across_racks.contains_key(setup.as_str())
                && self
                    .search
                    .limits
                    .floor
                    .is_none_or(|floor| *bus_gbps >= floor)
        };
        let mut bad = self.runs_of[member]
            .iter()
            .filter(|run| self.grades[**run].is_bad())
            .peekable();
        bad.peek().is_some() && bad.all(is_excused)
    }

    /// The partners that have passed, and with which the member has had a bad run.
    pub fn witnesses(&self, member: usize) -> BTreeSet<usize> {
        self.runs_against(member)
            .into_iter()
            .map(|run| self.partner(member, run))
            .collect()
    }

    /// It has passed, and has also been bad with several partners that are good with others.
    pub fn is_erratic(&self, member: usize) -> bool {
        self.has_passed[member]
            && self.witnesses(member).len() >= WITNESSES
            && !self.may_be_oversubscribed(member)
    }

    /// The pairs that have had a bad run although both nodes have passed, each with all of its runs.
    pub fn doubtful_links(&self) -> BTreeMap<Pair, Vec<usize>> {
        let mut links = BTreeMap::<Pair, Vec<usize>>::new();
        for (place, Run { pair: [a, b], .. }) in self.search.runs.iter().enumerate() {
            if self.has_passed[*a] && self.has_passed[*b] {
                links.entry([*a.min(b), *a.max(b)]).or_default().push(place);
            }
        }
        links.retain(|_, runs| runs.iter().any(|run| self.grades[*run].is_bad()));
        links
    }
}
