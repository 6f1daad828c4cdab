//! A series' times, in four bytes each. They are half of what an audit holds in memory.

use crate::stats;

/// Microseconds, as steps from one to the next.
#[derive(Clone, Debug, Default)]
pub struct Times {
    steps: Vec<u32>,
    /// The whole time, for each step that is `JUMP`: the first, a long gap, or a step back.
    jumps: Vec<i64>,
    last: i64,
    disordered: bool,
}

const JUMP: u32 = u32::MAX;

impl Times {
    #[inline]
    pub fn push(&mut self, time: i64) {
        let first = self.steps.is_empty();
        self.disordered |= !first && time <= self.last;
        match u32::try_from(time - self.last) {
            Ok(step) if step != JUMP && !first => self.steps.push(step),
            _ => {
                self.steps.push(JUMP);
                self.jumps.push(time);
            }
        }
        self.last = time;
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = i64> + Clone {
        let (mut time, mut jumps) = (0, self.jumps.iter());
        self.steps.iter().map(move |&step| {
            time = if step == JUMP { jumps.next().copied().unwrap_or(time) } else { time + i64::from(step) };
            time
        })
    }

    /// Whether each is later than the one before.
    pub fn is_ordered(&self) -> bool {
        !self.disordered
    }

    pub fn first(&self) -> i64 {
        self.jumps.first().copied().unwrap_or(0)
    }

    pub fn last(&self) -> i64 {
        self.last
    }

    /// The longest step that it keeps to for a while, as when a logger was set to poll less often.
    pub fn slowest_pace(&self) -> i64 {
        let runs =
            stats::spread(self.steps.len().saturating_sub(5), 501).map(|at| &self.steps[at + 1..at + 6]);
        let paces = runs.filter_map(|run| run.iter().copied().min()).filter(|pace| *pace != JUMP);
        self.interval().max(paces.max().unwrap_or(0).into())
    }

    /// The median step, or 0 if there is none.
    pub fn interval(&self) -> i64 {
        let steps = self.steps.get(1..).unwrap_or_default();
        let mut some: Vec<u32> = stats::spread(steps.len(), 501).map(|at| steps[at]).collect();
        let median = match stats::quantile(&mut some, 0.5) {
            Some(median) if median == f64::from(JUMP) => stats::median(
                self.iter().zip(self.iter().skip(1)).map(|(before, after)| (after - before) as f64),
            ),
            median => median,
        };
        median.unwrap_or(0.0) as i64
    }
}

impl FromIterator<i64> for Times {
    fn from_iter<I: IntoIterator<Item = i64>>(all: I) -> Self {
        let mut times = Self::default();
        all.into_iter().for_each(|time| times.push(time));
        times
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_comes_back_whatever_the_step() {
        let all = [5, 5, 6, 6 + i64::from(JUMP), -3, 1 << 50, (1 << 50) + 1];
        let times: Times = all.into_iter().collect();
        assert_eq!(times.iter().collect::<Vec<_>>(), all);
        assert!(!times.is_ordered());
        let daily: Times = (0..9).map(|day| day * 86_400_000_000).collect();
        assert_eq!((daily.is_ordered(), daily.interval()), (true, 86_400_000_000));
    }
}
