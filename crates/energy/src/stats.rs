//! Small statistics that several steps share.

use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};

/// Reorders `values`. `None` if there are none.
pub fn quantile<T: Copy + Into<f64>>(values: &mut [T], share: f64) -> Option<f64> {
    let at = ((values.len().checked_sub(1)?) as f64 * share).round() as usize;
    Some(
        (*values
            .select_nth_unstable_by(at, |a, b| (*a).into().total_cmp(&(*b).into()))
            .1)
            .into(),
    )
}

/// In the order of `f32::total_cmp`. It is a radix sort, a byte at a time from the lowest.
pub fn sorted(mut values: Vec<f32>) -> Vec<f32> {
    // Floats sort as their bits do, once the sign is flipped and the negative ones are turned around.
    let key = |value: f32| {
        let bits = value.to_bits();
        let flipped = if value.is_sign_negative() {
            u32::MAX
        } else {
            1 << 31
        };
        bits ^ flipped
    };
    let mut counts = [[0_usize; 256]; 4];
    for value in &values {
        for (counts, byte) in counts.iter_mut().zip(key(*value).to_le_bytes()) {
            counts[usize::from(byte)] += 1;
        }
    }
    let mut dealt = vec![0.0; values.len()];
    for (byte, places) in counts.iter_mut().enumerate() {
        // Each count becomes the place of the first value with that byte.
        let mut before = 0;
        for place in places.iter_mut() {
            before += std::mem::replace(place, before);
        }
        for value in &values {
            let place = &mut places[usize::from((key(*value) >> (8 * byte)) as u8)];
            dealt[*place] = *value;
            *place += 1;
        }
        std::mem::swap(&mut values, &mut dealt);
    }
    values
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    quantile(&mut values.into_iter().collect::<Vec<_>>(), 0.5)
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut tally = Tally::default();
    values.into_iter().for_each(|value| tally.add(value));
    tally.mean()
}

/// At most `most` indices below `length`, in order. They are spread evenly, but not at even steps,
/// which could fall in with a period.
pub fn spread(length: usize, most: usize) -> impl Iterator<Item = usize> + Clone {
    let count = length.min(most);
    // The nth index lies from `n * length / count` on. A remainder is carried, to save dividing each time.
    let step = length / count.max(1);
    let remainder = length % count.max(1);
    let mut to = 0;
    let mut carried = 0;
    (0..count).map(move |index| {
        let from = to;
        carried += remainder;
        let is_longer = carried >= count;
        carried -= if is_longer { count } else { 0 };
        to += step + usize::from(is_longer);
        from + (((scramble(index as u64) >> 32) * (to - from) as u64) >> 32) as usize
    })
}

#[inline]
pub fn scramble(number: u64) -> u64 {
    let mixed = number.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed ^ (mixed >> 29)).wrapping_mul(0xBF58_476D_1CE4_E5B9)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub sum: f64,
    pub count: f64,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1.0;
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count > 0.0).then(|| self.sum / self.count)
    }
}

/// The mean of some independent figures, and how well it is known.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    pub deviation: f64,
    count: f64,
}

impl Estimate {
    /// `None` for fewer than three.
    pub fn of(values: &[f64]) -> Option<Self> {
        let (count, mean) = (
            values.len() as f64,
            mean(values.iter().copied()).filter(|_| values.len() >= 3)?,
        );
        let variance = values
            .iter()
            .map(|value| (value - mean).powi(2))
            .sum::<f64>()
            / (count - 1.0);
        Some(Self {
            mean,
            deviation: variance.sqrt(),
            count,
        })
    }

    /// The chance of a mean this far above zero, if the true one is zero.
    pub fn chance(&self) -> f64 {
        let t = self.mean / (self.deviation / self.count.sqrt()).max(1e-12);
        StudentsT::new(0.0, 1.0, self.count - 1.0).map_or(1.0, |law| law.sf(t))
    }

    /// How far from the mean the truth may lie, on one side, but for this chance.
    pub fn margin(&self, chance: f64) -> f64 {
        student(self.count - 1.0, chance) * self.deviation / self.count.sqrt()
    }
}

/// The chance of so few being zero or less, if each is as likely to be above zero as not.
pub fn sign_test(values: &[f64]) -> f64 {
    let not_above = values.iter().filter(|value| **value <= 0.0).count();
    Binomial::new(0.5, values.len() as u64).map_or(1.0, |law| law.cdf(not_above as u64))
}

/// The value of Student's t that is passed with this chance.
pub fn student(freedom: f64, chance: f64) -> f64 {
    StudentsT::new(0.0, 1.0, freedom).map_or(f64::INFINITY, |law| law.inverse_cdf(1.0 - chance))
}

pub fn flip_short_runs(states: &mut [bool], state: bool, shortest: usize) {
    states
        .chunk_by_mut(|a, b| a == b)
        .filter(|run| run[0] == state && run.len() < shortest)
        .for_each(|run| run.fill(!state));
}

/// Seeded numbers for tests.
#[cfg(test)]
pub struct Dice(pub u64);

#[cfg(test)]
impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 += 1;
        (scramble(self.0) >> 32) as usize % limit
    }

    /// From 0 to 1.
    pub fn share(&mut self) -> f64 {
        self.below(1 << 30) as f64 / f64::from(1 << 30)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn carrying_a_remainder_spreads_indices_as_dividing_does() {
        let mut dice = Dice(1);
        for _ in 0..500 {
            let length = dice.below(3000);
            let most = dice.below(600);
            let count = length.min(most);
            let by_division = (0..count).map(|index| {
                let from = index * length / count;
                let to = (index + 1) * length / count;
                from + (((scramble(index as u64) >> 32) * (to - from) as u64) >> 32) as usize
            });
            assert!(spread(length, most).eq(by_division), "{length} {most}");
        }
    }

    #[test]
    fn floats_sort_by_their_bits_as_by_their_total_order() {
        let mut dice = Dice(2);
        let mut values = vec![0.0, -0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
        values.extend((0..5000).map(|_| f32::from_bits(dice.below(1 << 32) as u32)));
        let by_bits = sorted(values.clone());
        values.sort_by(f32::total_cmp);
        assert!(
            by_bits
                .into_iter()
                .map(f32::to_bits)
                .eq(values.into_iter().map(f32::to_bits))
        );
    }
}
