//! The data and the answer of `kernels/tensor.cu` and `kernels/hopper.cu`: one product of two matrices.
//!
//! Their elements are integers so small that every partial sum is exact, however a tensor core rounds or orders them.
//! Which thread holds which element is as the PTX ISA has it, under "Matrix Fragments for mma". In a warp, each four
//! threads share a row of A and a column of B, and each of the four holds every fourth register's worth along the depth.

use fastrand::Rng;

use super::{Operands, THREADS, digest};

/// Instructions along the depth.
const STEPS: usize = 8;
const LANES: usize = 32;
/// Each warp has 16 rows. A shape with one half of rows uses only the first 8.
const ROWS: usize = THREADS / LANES * 16;
/// Of each step, a thread has so many words of A, and so many for each tile of B and of the result.
const A_WORDS: usize = 4;
const B_WORDS: usize = 2;
const RESULT_WORDS: usize = 4;
/// What a float sum begins with. It keeps the sum from being zero, whose sign could be either.
const FLOAT_START: f64 = 0.5;

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Int8,
    /// E4M3.
    Fp8,
    Fp16,
    Bf16,
    Tf32,
    Fp64,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub element: Element,
    /// 1 for 8 rows a warp, and 2 for 16.
    pub row_halves: usize,
    /// How many registers of B a thread gives to one instruction.
    pub depth_halves: usize,
    /// Each has 8 columns.
    pub tiles: usize,
}

pub struct Product {
    shape: Shape,
    /// By row, and by column, each along the depth.
    a: Vec<Vec<i32>>,
    b: Vec<Vec<i32>>,
}

impl Element {
    fn bits(self) -> usize {
        match self {
            Self::Int8 | Self::Fp8 => 8,
            Self::Fp16 | Self::Bf16 => 16,
            Self::Tf32 => 32,
            Self::Fp64 => 64,
        }
    }

    fn exponent_bits(self) -> usize {
        match self {
            Self::Int8 => 0,
            Self::Fp8 => 4,
            Self::Fp16 => 5,
            Self::Bf16 | Self::Tf32 => 8,
            Self::Fp64 => 11,
        }
    }

    /// A register holds one fp64, or a word of any other type.
    fn in_a_register(self) -> usize {
        (32 / self.bits()).max(1)
    }

    /// The largest magnitude at which a sum of `depth` products is exact, with a bit to spare.
    fn largest(self, depth: usize) -> i32 {
        let sum_bits = match self {
            Self::Int8 => return i8::MAX.into(),
            // An fp8 tensor core keeps 14 bits of a sum.
            Self::Fp8 => 12,
            Self::Fp16 | Self::Bf16 | Self::Tf32 => 22,
            Self::Fp64 => 51,
        };
        (((1_i64 << sum_bits) - 1) / depth as i64).isqrt() as i32
    }

    /// A float type must be able to hold `value`, or else its lowest bits are cut off.
    fn encode(self, value: f64) -> u64 {
        if self == Self::Int8 {
            return (value as i8).cast_unsigned().into();
        }
        if value == 0.0 {
            return 0;
        }
        let mantissa_bits = self.bits() - 1 - self.exponent_bits();
        let bias = (1 << (self.exponent_bits() - 1)) - 1;
        let bits = value.to_bits();
        let sign = bits >> 63;
        let exponent = (bits >> 52 & 0x7FF) + bias - 1023;
        let mantissa = (bits & ((1 << 52) - 1)) >> (52 - mantissa_bits);
        sign << (self.bits() - 1) | exponent << mantissa_bits | mantissa
    }

    /// The bits of an accumulator that began at its start, and has had `sum` added.
    fn accumulator(self, sum: i64) -> u64 {
        match self {
            Self::Int8 => (sum as i32).cast_unsigned().into(),
            Self::Fp64 => (FLOAT_START + sum as f64).to_bits(),
            _ => ((FLOAT_START + sum as f64) as f32).to_bits().into(),
        }
    }

    /// The two words with which each pair of the accumulators' words begins.
    fn start(self) -> u64 {
        match self {
            Self::Fp64 => self.accumulator(0),
            _ => self.accumulator(0) << 32 | self.accumulator(0),
        }
    }
}

impl Shape {
    fn depth_of_step(self) -> usize {
        4 * self.depth_halves * self.element.in_a_register()
    }

    fn depth(self) -> usize {
        STEPS * self.depth_of_step()
    }

    fn columns(self) -> usize {
        8 * self.tiles
    }

    /// Of one block in one round.
    pub fn multiply_adds(self) -> usize {
        ROWS / 2 * self.row_halves * self.columns() * self.depth()
    }

    fn row(thread: usize, half: usize) -> usize {
        thread / LANES * 16 + thread % LANES / 4 + 8 * half
    }

    /// The words of a register: those of a row or a column that this thread holds in this half of this step.
    fn register(
        self,
        line: &[f64],
        step: usize,
        half: usize,
        thread: usize,
    ) -> impl Iterator<Item = u32> + use<> {
        let count = self.element.in_a_register();
        let first = step * self.depth_of_step() + (4 * half + thread % 4) * count;
        let mut bits = 0;
        for (place, value) in line[first..first + count].iter().enumerate() {
            bits |= self.element.encode(*value) << (place * self.element.bits());
        }
        [bits as u32, (bits >> 32) as u32]
            .into_iter()
            .take(self.element.bits().div_ceil(32))
    }

    fn pack(self, rows: &[Vec<f64>], columns: &[Vec<f64>]) -> Operands {
        let mut a = vec![0; STEPS * A_WORDS * THREADS];
        let mut b = vec![0; STEPS * self.tiles * B_WORDS * LANES];
        for step in 0..STEPS {
            for thread in 0..THREADS {
                let registers = (0..self.depth_halves * self.row_halves).flat_map(|register| {
                    let row = &rows[Self::row(thread, register % self.row_halves)];
                    self.register(row, step, register / self.row_halves, thread)
                });
                for (word, bits) in registers.enumerate() {
                    a[(step * A_WORDS + word) * THREADS + thread] = bits;
                }
            }
            for tile in 0..self.tiles {
                for lane in 0..LANES {
                    let column = &columns[8 * tile + lane / 4];
                    let registers = (0..self.depth_halves)
                        .flat_map(|half| self.register(column, step, half, lane));
                    for (word, bits) in registers.enumerate() {
                        b[((step * self.tiles + tile) * B_WORDS + word) * LANES + lane] = bits;
                    }
                }
            }
        }
        Operands {
            a,
            b,
            start: self.element.start(),
        }
    }

    /// Each element is from 1/4 to 4, with either sign.
    pub(super) fn full_mantissas(self, random: &mut Rng) -> Operands {
        let mut value = || {
            (1.0 + random.f64()) * [-2.0, -1.0, -0.5, -0.25, 0.25, 0.5, 1.0, 2.0][random.usize(..8)]
        };
        let mut lines = |count| {
            Vec::from_iter((0..count).map(|_| Vec::from_iter((0..self.depth()).map(|_| value()))))
        };
        self.pack(&lines(ROWS), &lines(self.columns()))
    }
}

impl Product {
    pub fn new(shape: Shape, random: &mut Rng) -> Self {
        let largest = shape.element.largest(shape.depth());
        let mut line =
            || Vec::from_iter((0..shape.depth()).map(|_| random.i32(-largest..=largest)));
        let mut lines = |count| Vec::from_iter((0..count).map(|_| line()));
        Self {
            shape,
            a: lines(ROWS),
            b: lines(shape.columns()),
        }
    }

    pub(super) fn operands(&self) -> Operands {
        let as_floats = |lines: &[Vec<i32>]| {
            Vec::from_iter(
                lines
                    .iter()
                    .map(|line| Vec::from_iter(line.iter().map(|value| f64::from(*value)))),
            )
        };
        self.shape.pack(&as_floats(&self.a), &as_floats(&self.b))
    }

    /// A thread has two neighbouring columns of each tile, in each of its rows.
    fn result(&self, thread: usize, tile: usize) -> Vec<u32> {
        let element = self.shape.element;
        let mut words = Vec::new();
        for place in 0..2 * self.shape.row_halves {
            let row = &self.a[Shape::row(thread, place / 2)];
            let column = &self.b[8 * tile + thread % 4 * 2 + place % 2];
            let sum = row
                .iter()
                .zip(column)
                .map(|(a, b)| i64::from(*a) * i64::from(*b))
                .sum();
            let bits = element.accumulator(sum);
            words.push(bits as u32);
            if element == Element::Fp64 {
                words.push((bits >> 32) as u32);
            }
        }
        words.resize(RESULT_WORDS, element.start() as u32);
        words
    }

    /// Of one round, for each thread.
    pub fn digests(&self) -> Vec<u64> {
        let of_thread =
            |thread| digest((0..self.shape.tiles).flat_map(|tile| self.result(thread, tile)));
        (0..THREADS).map(of_thread).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::specs::{SPECS, Work};
    use super::*;

    #[test]
    fn values_have_the_bits_that_the_formats_give_them() {
        assert_eq!(Element::Fp16.encode(-181.0), 0xD9A8);
        assert_eq!(
            Element::Bf16.encode(181.0),
            u64::from(181_f32.to_bits() >> 16)
        );
        assert_eq!(
            Element::Tf32.encode(-255.0),
            u64::from((-255_f32).to_bits())
        );
        assert_eq!(Element::Fp64.encode(8_388_607.0), 8_388_607_f64.to_bits());
        assert_eq!(Element::Fp8.encode(448.0), 0x7E);
        assert_eq!(Element::Int8.encode(-127.0), 0x81);
    }

    #[test]
    fn the_largest_elements_fit_their_types_and_their_sums_the_accumulators() {
        for spec in SPECS {
            let Work::Product(shape) = spec.work else {
                continue;
            };
            let (element_bits, sum_bits) = match shape.element {
                Element::Int8 => (7, 31),
                Element::Fp8 => (4, 14),
                Element::Bf16 => (8, 24),
                Element::Fp16 | Element::Tf32 => (11, 24),
                Element::Fp64 => (53, 53),
            };
            let largest = i64::from(shape.element.largest(shape.depth()));
            assert!(largest >= 3 && largest < 1 << element_bits, "{}", spec.name);
            // One more bit is for the start's half.
            assert!(
                2 * largest * largest * (shape.depth() as i64) < 1 << sum_bits,
                "{}",
                spec.name
            );
        }
    }
}
