//! Steps through a row cell by cell, for a reader that knows what most cells will hold.
//!
//! Each function looks at a fixed number of bytes at once, so a cell's length costs no branch.

use wide::u8x16;

/// How many bytes a [`Prefix`] holds at most, and is compared with.
pub const WINDOW: usize = 32;

/// A few bytes that a row is expected to go on with.
#[derive(Clone, Copy)]
pub struct Prefix {
    halves: [u8x16; 2],
    /// One bit for each byte that counts, and one for each that must be found equal. Only in `NONE` do
    /// they differ.
    mask: u32,
    wanted: u32,
    length: u32,
}

impl Prefix {
    /// Nothing begins with this.
    pub const NONE: Self = Self {
        halves: [u8x16::ZERO; 2],
        mask: 0,
        wanted: 1,
        length: 0,
    };

    /// The first `length` bytes of a window. `None` unless that is between one byte and all of them.
    #[inline]
    pub fn of(window: &[u8; WINDOW], length: usize) -> Option<Self> {
        if !(1..=WINDOW).contains(&length) {
            return None;
        }
        let mask = u32::MAX >> (WINDOW - length);
        Some(Self {
            halves: halves(window),
            mask,
            wanted: mask,
            length: length as u32,
        })
    }

    /// As many prefixes as it takes to match all of `text`, one after the other.
    pub fn covering(text: &[u8]) -> impl Iterator<Item = Self> {
        text.chunks(WINDOW).filter_map(|piece| {
            let mut window = [0; WINDOW];
            window[..piece.len()].copy_from_slice(piece);
            Self::of(&window, piece.len())
        })
    }

    /// How many bytes it matches, if the window begins with it.
    #[inline]
    pub fn length_in(&self, window: &[u8; WINDOW]) -> Option<usize> {
        let [low, high] = halves(window);
        let low = low.simd_eq(self.halves[0]).to_bitmask();
        let high = high.simd_eq(self.halves[1]).to_bitmask();
        let equal = low | high << 16;
        (equal & self.mask == self.wanted).then_some(self.length as usize)
    }
}

#[inline]
fn halves(window: &[u8; WINDOW]) -> [u8x16; 2] {
    let (halves, _) = window.as_chunks::<16>();
    [u8x16::from_array(halves[0]), u8x16::from_array(halves[1])]
}

/// Finds where cells without quotes end: at a separator or at a line end.
#[derive(Clone, Copy)]
pub struct CellEnds {
    separator: u8x16,
}

impl CellEnds {
    pub fn new(separator: u8) -> Self {
        Self {
            separator: u8x16::splat(separator),
        }
    }

    /// One bit for each byte that ends a cell.
    #[inline]
    pub(super) fn within(self, bytes: &[u8; 16]) -> u32 {
        let bytes = u8x16::from_array(*bytes);
        let found = bytes.simd_eq(self.separator) | bytes.simd_eq(u8x16::splat(b'\n'));
        found.to_bitmask()
    }

    /// The length of the first cell. It may be `None` for one that ends in the last 15 bytes.
    #[inline]
    pub fn first(self, bytes: &[u8]) -> Option<usize> {
        let mut passed = 0;
        loop {
            let ends = self.within(bytes.get(passed..)?.first_chunk()?);
            if ends != 0 {
                return Some(passed + ends.trailing_zeros() as usize);
            }
            passed += 16;
        }
    }
}
