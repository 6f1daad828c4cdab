//! Reads up to eight bytes of a number at once, as one integer whose lowest byte is the first.

use crate::number::{self, Mark};

const TOP_BITS: u64 = u64::from_le_bytes([128; 8]);
/// Added to a byte, these reach its top bit if it is over 9, and if it is over 0.
const OVER_NINE: u8 = 128 - 10;
const OVER_ZERO: u8 = 128 - 1;

/// How a short number is spelled, like `00.00,`: which bytes are digits, and what the others are.
/// A logger spells most readings of a device alike, and one comparison then checks a whole cell.
#[derive(Clone, Copy)]
pub struct Pattern {
    /// With `0` for each digit. XOR with it leaves a digit's value, and 0 of any other byte that fits.
    text: u64,
    /// For each byte, `OVER_NINE` or `OVER_ZERO`.
    limits: u64,
    /// All the bits of the bytes that it covers, and of those before its decimal mark.
    covered: u64,
    before_mark: u64,
    /// What the number is multiplied by, when it is read as eight digits without the mark.
    divisor: f64,
    length: usize,
}

impl Pattern {
    /// Nothing fits this.
    pub const NONE: Self = Self {
        text: 0,
        limits: TOP_BITS,
        covered: 0,
        before_mark: 0,
        divisor: 1.0,
        length: 0,
    };

    /// Of a cell and the byte that ends it, which is no digit. `None` if they are over eight bytes, or
    /// if [`number::plain`] does not read the cell once it is trimmed.
    pub fn of(bytes: &[u8], mark: Mark) -> Option<Self> {
        if !(1..=8).contains(&bytes.len()) {
            return None;
        }
        let cell = bytes[..bytes.len() - 1].trim_ascii_end();
        number::plain(cell.trim_ascii_start(), mark)?;
        let mut text = 0;
        let mut limits = 0;
        for (at, &byte) in bytes.iter().enumerate() {
            let is_digit = byte.is_ascii_digit();
            text |= u64::from(if is_digit { b'0' } else { byte }) << (8 * at);
            limits |= u64::from(if is_digit { OVER_NINE } else { OVER_ZERO }) << (8 * at);
        }
        let mark_at = cell.iter().position(|byte| matches!(byte, b'.' | b','));
        let units_at = mark_at.unwrap_or(cell.len() - 1);
        Some(Self {
            text,
            limits,
            covered: u64::MAX >> (64 - 8 * bytes.len()),
            before_mark: mark_at.map_or(0, |at| (1 << (8 * at)) - 1),
            divisor: number::POWERS[7 - units_at],
            length: bytes.len(),
        })
    }

    /// In bytes, with the cell's end.
    #[inline]
    pub fn length(&self) -> usize {
        self.length
    }

    /// The number that these bytes begin with, if it is spelled this way.
    #[inline]
    pub fn read(&self, bytes: &[u8; 8]) -> Option<f64> {
        let digits = (u64::from_le_bytes(*bytes) ^ self.text) & self.covered;
        if !is_within(digits, self.limits) {
            return None;
        }
        // The digits before the mark move up by one byte, into its place.
        let before_mark = digits & self.before_mark;
        let joined = digits ^ before_mark | before_mark << 8;
        // Both numbers are exact, so the quotient is rounded once, as in `number::plain`.
        Some(f64::from(join(joined)) / self.divisor)
    }
}

/// The number that eight bytes spell, if all are digits.
#[inline]
pub(crate) fn of_eight(bytes: [u8; 8]) -> Option<u32> {
    let digits = u64::from_le_bytes(bytes) ^ u64::from_le_bytes([b'0'; 8]);
    is_within(digits, u64::from_le_bytes([OVER_NINE; 8])).then(|| join(digits))
}

/// Whether no byte has its top bit set, with or without its limit added.
#[inline]
fn is_within(bytes: u64, limits: u64) -> bool {
    (bytes.wrapping_add(limits) | bytes) & TOP_BITS == 0
}

/// Joins neighbouring digits into pairs, the pairs into fours, and the fours into one number.
#[inline]
fn join(digits: u64) -> u32 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as u32
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn random_byte(rng: &mut Rng) -> u8 {
        const BYTES: &[u8] = b"012345678901234567890123456789..,,  \r/:-;\0\xB9\xFF";
        BYTES[rng.usize(..BYTES.len())]
    }

    #[test]
    fn what_fits_a_pattern_reads_as_it_does_byte_by_byte() {
        let mut rng = Rng::with_seed(1);
        let mut fitted = 0;
        let mut refused = 0;
        for _ in 0..200_000 {
            let mark = [Mark::Point, Mark::Comma, Mark::LikelyPoint, Mark::Unknown][rng.usize(..4)];
            let mut bytes: [u8; 8] = std::array::from_fn(|_| random_byte(&mut rng));
            let end = rng.usize(..8);
            bytes[end] = b';';
            assert_eq!(Pattern::NONE.read(&bytes), None);
            let plain = |bytes: &[u8; 8]| number::plain(bytes[..end].trim_ascii(), mark);
            let pattern = Pattern::of(&bytes[..=end], mark);
            assert_eq!(
                pattern.and_then(|pattern| pattern.read(&bytes)),
                plain(&bytes),
                "{bytes:?}"
            );

            let Some(pattern) = pattern else { continue };
            bytes[rng.usize(..8)] = random_byte(&mut rng);
            let Some(number) = pattern.read(&bytes) else {
                refused += 1;
                continue;
            };
            assert_eq!(
                (Some(number), bytes[pattern.length() - 1]),
                (plain(&bytes), b';'),
                "{bytes:?}"
            );
            fitted += 1;
        }
        assert!(fitted > 10_000 && refused > 10_000, "{fitted} {refused}");
    }

    #[test]
    fn eight_digits_read_as_the_standard_library_reads_them() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..50_000 {
            let bytes: [u8; 8] = std::array::from_fn(|_| random_byte(&mut rng));
            assert_eq!(
                of_eight(bytes),
                String::from_utf8_lossy(&bytes).parse().ok(),
                "{bytes:?}"
            );
        }
    }
}
