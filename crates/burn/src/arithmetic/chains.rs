//! The data and the answer of `kernels/scalar.cu`.

use fastrand::Rng;

use super::{Operands, THREADS, digest};

const CHAINS: usize = 8;
const STEPS: usize = 32;
/// Of one block in one round.
pub const MULTIPLY_ADDS: usize = THREADS * CHAINS * STEPS;

#[derive(Clone, Copy)]
pub enum Unit {
    Int32,
    Fp32,
    Fp64,
}

/// For each thread, the bits of each chain's first value and of its factor.
pub struct Chains {
    unit: Unit,
    firsts: Vec<[u64; CHAINS]>,
    factors: Vec<[u64; CHAINS]>,
}

impl Unit {
    /// A float is from 1 to 2, with either sign, so that no chain overflows. An integer is odd, so that a factor loses no bit.
    fn random(self, random: &mut Rng) -> u64 {
        match self {
            Self::Int32 => u64::from(random.u32(..) | 1),
            Self::Fp32 => u64::from(random.u32(..) & 0x807F_FFFF | 1_f32.to_bits()),
            Self::Fp64 => random.u64(..) & 0x800F_FFFF_FFFF_FFFF | 1_f64.to_bits(),
        }
    }

    fn step(self, value: u64, factor: u64, next: u64) -> u64 {
        match self {
            Self::Int32 => {
                value.wrapping_mul(factor).wrapping_add(next ^ (next >> 15)) & u64::from(u32::MAX)
            }
            Self::Fp32 => {
                let [value, factor, next] =
                    [value, factor, next].map(|bits| f32::from_bits(bits as u32));
                value.mul_add(factor, next).to_bits().into()
            }
            Self::Fp64 => {
                let [value, factor, next] = [value, factor, next].map(f64::from_bits);
                value.mul_add(factor, next).to_bits()
            }
        }
    }

    fn words(self, values: [u64; CHAINS]) -> Vec<u32> {
        match self {
            Self::Int32 | Self::Fp32 => values.map(|bits| bits as u32).into(),
            Self::Fp64 => values
                .map(|bits| [bits as u32, (bits >> 32) as u32])
                .concat(),
        }
    }
}

impl Chains {
    pub fn new(unit: Unit, random: &mut Rng) -> Self {
        let mut values =
            || Vec::from_iter((0..THREADS).map(|_| std::array::from_fn(|_| unit.random(random))));
        Self {
            unit,
            firsts: values(),
            factors: values(),
        }
    }

    /// Each is laid out as `[word][thread]`.
    pub(super) fn operands(&self) -> Operands {
        let lay_out = |values: &[[u64; CHAINS]]| {
            let threads = Vec::from_iter(values.iter().map(|values| self.unit.words(*values)));
            let of_all_threads = |word: usize| threads.iter().map(move |words| words[word]);
            (0..threads[0].len()).flat_map(of_all_threads).collect()
        };
        Operands {
            a: lay_out(&self.firsts),
            b: lay_out(&self.factors),
            start: 0,
        }
    }

    /// Of one round, for each thread.
    pub fn digests(&self) -> Vec<u64> {
        let of_thread = |(firsts, factors): (&[u64; CHAINS], &[u64; CHAINS])| {
            let mut values = *firsts;
            for chain in (0..CHAINS).cycle().take(CHAINS * STEPS) {
                values[chain] =
                    self.unit
                        .step(values[chain], factors[chain], values[(chain + 1) % CHAINS]);
            }
            digest(self.unit.words(values))
        };
        self.firsts
            .iter()
            .zip(&self.factors)
            .map(of_thread)
            .collect()
    }
}
