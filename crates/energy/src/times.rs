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

    /// As `push` for each, and quicker for many.
    #[inline]
    pub fn extend(&mut self, mut times: impl ExactSizeIterator<Item = i64>) {
        if self.steps.is_empty() {
            let Some(first) = times.next() else { return };
            self.push(first);
        }
        let Self {
            steps,
            jumps,
            disordered,
            ..
        } = self;
        let mut last = self.last;
        make_room(steps, times.len());
        steps.extend(times.map(|time| {
            let step = time - last;
            last = time;
            if (1..i64::from(JUMP)).contains(&step) {
                return step as u32;
            }
            std::hint::cold_path();
            *disordered |= step <= 0;
            if step == 0 {
                return 0;
            }
            jumps.push(time);
            JUMP
        }));
        self.last = last;
    }

    /// Calls `visit` with the seconds since `origin` of `N` times at once, and at last of the rest.
    #[inline]
    pub fn seconds_in_chunks<const N: usize>(&self, origin: i64, mut visit: impl FnMut(&[f64])) {
        let mut jumps = self.jumps.iter();
        let mut micros = 0;
        let mut seconds = [0.0; N];
        for steps in self.steps.chunks(N) {
            // Most chunks have no jump, and their loop then has no branch.
            if steps.contains(&JUMP) {
                for (second, &step) in seconds.iter_mut().zip(steps) {
                    let jump = if step == JUMP { jumps.next() } else { None };
                    micros = jump.map_or(micros + i64::from(step), |time| time - origin);
                    *second = micros as f64 * 1e-6;
                }
            } else {
                for (second, &step) in seconds.iter_mut().zip(steps) {
                    micros += i64::from(step);
                    *second = micros as f64 * 1e-6;
                }
            }
            visit(&seconds[..steps.len()]);
        }
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = i64> + Clone {
        let (mut time, mut jumps) = (0, self.jumps.iter());
        self.steps.iter().map(move |&step| {
            time = if step == JUMP {
                jumps.next().copied().unwrap_or(time)
            } else {
                time + i64::from(step)
            };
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
        let runs = stats::spread(self.steps.len().saturating_sub(5), 501)
            .map(|at| &self.steps[at + 1..at + 6]);
        let paces = runs
            .filter_map(|run| run.iter().copied().min())
            .filter(|pace| *pace != JUMP);
        self.interval().max(paces.max().unwrap_or(0).into())
    }

    /// The median step, or 0 if there is none.
    pub fn interval(&self) -> i64 {
        let steps = self.steps.get(1..).unwrap_or_default();
        let mut some: Vec<u32> = stats::spread(steps.len(), 501)
            .map(|at| steps[at])
            .collect();
        if some.is_empty() {
            return 0;
        }
        let middle = some.len() / 2;
        let (_, &mut median, _) = some.select_nth_unstable(middle);
        if median != JUMP {
            return median.into();
        }
        let steps = self
            .iter()
            .zip(self.iter().skip(1))
            .map(|(before, after)| (after - before) as f64);
        stats::median(steps).unwrap_or(0.0) as i64
    }
}

/// Grows a vector of readings fourfold while it is small, where `Vec` would double it. Each growth
/// copies a small vector to fresh pages, while room that is never written takes no memory.
#[inline]
pub fn make_room<T>(vector: &mut Vec<T>, more: usize) {
    /// The allocator moves a longer vector's pages, and copies nothing.
    const SMALL: usize = 1 << 18;
    let needed = vector.len() + more;
    if needed > vector.capacity() && needed <= SMALL {
        let power_of_four = 1 << needed.next_power_of_two().ilog2().next_multiple_of(2);
        vector.reserve_exact(power_of_four - vector.len());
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
        assert_eq!(
            (daily.is_ordered(), daily.interval()),
            (true, 86_400_000_000)
        );
    }

    #[test]
    fn many_times_at_once_are_kept_and_given_back_as_one_by_one() {
        let odd_steps = [0, -7, i64::from(JUMP) - 1, i64::from(JUMP), 1 << 40];
        let mut dice = stats::Dice(1);
        for _ in 0..300 {
            let mut all = vec![1 << 50];
            for _ in 0..dice.below(60) {
                let step = odd_steps.get(dice.below(100)).copied();
                all.push(all[all.len() - 1] + step.unwrap_or(1 + dice.below(1000) as i64));
            }
            let mut times = Times::default();
            for some in all.chunks(1 + dice.below(20)) {
                times.extend(some.iter().copied());
            }
            assert_eq!(
                format!("{times:?}"),
                format!("{:?}", Times::from_iter(all.clone()))
            );

            let origin = all[0] - 5;
            let mut seconds = Vec::new();
            times.seconds_in_chunks::<16>(origin, |chunk| seconds.extend_from_slice(chunk));
            assert_eq!(
                seconds,
                Vec::from_iter(all.iter().map(|time| (time - origin) as f64 * 1e-6))
            );
        }
    }
}
