//! Readings a few hundred at a time.
//!
//! The audit passes over every reading several times. A pass that takes each reading through all its
//! steps works on one number at a time. One that takes a whole chunk through a step before the next is
//! a row of short loops, which the compiler turns into vector instructions.

/// A few arrays of this length fit in the processor's first cache.
pub const CHUNK: usize = 512;
/// How many sums are kept side by side. With one, each addition would wait for the one before.
const LANES: usize = 8;

/// Readings in order of time.
pub trait Points {
    /// Calls `visit` with the seconds and the values of one to `CHUNK` readings, until all are given.
    fn for_each_chunk(&self, visit: impl FnMut(&[f64], &[f32]));
}

/// The same as `number as usize`, for a number from 0 to 2^52. The cast itself has no vector
/// instruction on a plain x86-64.
#[inline]
pub fn floor(number: f64) -> usize {
    // From 2^52 on a float has no fraction, so this sum's low bits are the nearest whole number.
    const WHOLE: f64 = (1_u64 << 52) as f64;
    let shifted = number + WHOLE;
    let nearest = shifted.to_bits().wrapping_sub(WHOLE.to_bits());
    let was_rounded_up = shifted - WHOLE > number;
    nearest.wrapping_sub(was_rounded_up.into()) as usize
}

/// The lesser of two numbers. `min` takes several instructions more, to pass over a NaN.
#[inline]
pub fn lesser<T: PartialOrd>(a: T, b: T) -> T {
    if b < a { b } else { a }
}

/// The sum of `term` for each value.
#[inline]
pub fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let mut total = 0.0;
    // Single precision only lasts for a chunk's worth of terms.
    for chunk in values.chunks(CHUNK) {
        let (rows, rest) = chunk.as_chunks::<LANES>();
        let mut lanes = [0.0; LANES];
        for row in rows {
            for (lane, value) in lanes.iter_mut().zip(row) {
                *lane += term(*value);
            }
        }
        total += f64::from(lanes.iter().sum::<f32>());
        total += f64::from(rest.iter().map(|value| term(*value)).sum::<f32>());
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Dice;

    #[test]
    fn floor_is_the_cast_at_and_beside_whole_numbers_and_halves() {
        let mut dice = Dice(1);
        for _ in 0..10_000 {
            let whole = (dice.share() * 2_f64.powi(dice.below(52) as i32)).floor();
            let half = whole + 0.5;
            for number in [
                whole,
                whole.next_up(),
                (whole + 1.0).next_down(),
                half,
                whole + dice.share(),
            ] {
                assert_eq!(floor(number), number as usize, "{number}");
            }
        }
    }

    #[test]
    fn a_sum_in_lanes_is_the_plain_sum() {
        let mut dice = Dice(2);
        for length in (0..20).chain([CHUNK, 3 * CHUNK + 5]) {
            let values = Vec::from_iter((0..length).map(|_| dice.below(1000) as f32));
            let plain: f64 = values.iter().map(|value| f64::from(2.0 * value)).sum();
            assert_eq!(sum(&values, |value| 2.0 * value), plain);
        }
    }
}
