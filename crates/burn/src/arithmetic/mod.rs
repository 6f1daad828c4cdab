//! Runs one arithmetic kernel on every SM, and finds the SMs that answer wrongly.

mod chains;
mod matrices;
mod specs;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use crate::Result;
use crate::driver::{Buffer, Gpu, Kernel};
pub use specs::SPECS;
use specs::{Spec, Work};

/// As in `kernels/job.h`.
const THREADS: usize = 128;
const BLOCKS_PER_SM: u32 = 4;
/// Long beside the pause between two launches, and far below the limit of a display's watchdog.
const LAUNCH_TIME: Duration = Duration::from_millis(100);
/// A launch is at most so many times as long as the last.
const MOST_GROWTH: f64 = 32.0;
/// Of one operand, in bytes.
const LARGEST_OPERAND: usize = 32 << 10;
const MOST_SMS_NAMED: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Data {
    /// The CPU knows the answer to the bit.
    Known,
    /// A tensor core's rounding is its maker's secret, so the SMs are held against each other.
    FullMantissas,
}

#[repr(C)]
struct Job {
    a: u64,
    b: u64,
    digests: u64,
    sms: u64,
    start: u64,
    rounds: u32,
    zero: u32,
}

/// The data of one launch, as the kernel reads it.
struct Operands {
    a: Vec<u32>,
    b: Vec<u32>,
    start: u64,
}

pub struct Test {
    pub spec: &'static Spec,
    kernel: Kernel,
    /// Of the next launch.
    rounds: u32,
    is_growing: bool,
    /// Those that it has run on.
    pub sms: BTreeSet<u32>,
}

pub struct Launch {
    pub time: Duration,
    pub operations: f64,
    pub wrong: Option<String>,
}

/// The buffers that all arithmetic tests share.
pub struct Bench<'a> {
    gpu: &'a Gpu,
    blocks: u32,
    a: Buffer,
    b: Buffer,
    digests: Buffer,
    sms: Buffer,
}

/// One round's digest of a thread's result, as `fold` in `kernels/job.h` makes it.
fn digest(words: impl IntoIterator<Item = u32>) -> u64 {
    let weighted = |(word, place): (u32, u32)| {
        u64::from(word) * u64::from(0x9E37_79B1_u32.wrapping_mul(2 * place + 1))
    };
    words
        .into_iter()
        .zip(0..)
        .map(weighted)
        .fold(0, u64::wrapping_add)
}

impl Test {
    pub fn new(spec: &'static Spec, kernel: Kernel) -> Self {
        Self {
            spec,
            kernel,
            rounds: 1,
            is_growing: true,
            sms: BTreeSet::new(),
        }
    }

    /// Its launches are still too short to fill every SM.
    pub fn is_growing(&self) -> bool {
        self.is_growing
    }

    fn adjust_rounds(&mut self, time: Duration) {
        let growth = LAUNCH_TIME.div_duration_f64(time).min(MOST_GROWTH);
        let rounds = ((f64::from(self.rounds) * growth) as u32).max(1);
        self.is_growing = rounds / 2 > self.rounds;
        self.rounds = rounds;
    }
}

impl<'a> Bench<'a> {
    pub fn new(gpu: &'a Gpu) -> Result<Self> {
        let blocks = gpu.sms * BLOCKS_PER_SM;
        Ok(Self {
            gpu,
            blocks,
            a: gpu.allocate(LARGEST_OPERAND)?,
            b: gpu.allocate(LARGEST_OPERAND)?,
            digests: gpu.allocate(blocks as usize * THREADS * size_of::<u64>())?,
            sms: gpu.allocate(blocks as usize * size_of::<u32>())?,
        })
    }

    /// `key` gives the data. The answer is computed, and `meanwhile` is called, while the GPU works.
    pub fn run(
        &self,
        test: &mut Test,
        data: Data,
        key: u64,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<Launch> {
        let mut random = Rng::with_seed(key);
        let (operands, answer): (_, Box<dyn FnOnce() -> Vec<u64>>) = match test.spec.work {
            Work::Chains(unit) => {
                let chains = chains::Chains::new(unit, &mut random);
                (chains.operands(), Box::new(move || chains.digests()))
            }
            Work::Product(shape) if data == Data::FullMantissas => {
                (shape.full_mantissas(&mut random), Box::new(Vec::new))
            }
            Work::Product(shape) => {
                let product = matrices::Product::new(shape, &mut random);
                (product.operands(), Box::new(move || product.digests()))
            }
        };
        let rounds = test.rounds;
        self.start(test, &operands)?;
        let expected = Vec::from_iter(
            answer()
                .into_iter()
                .map(|digest| digest.wrapping_mul(rounds.into())),
        );
        meanwhile()?;
        let time = self.gpu.finish_timed()?;

        let digests = self.gpu.read::<u64>(self.digests)?;
        let sms = self.gpu.read::<u32>(self.sms)?;
        let blocks = Vec::from_iter(sms.iter().copied().zip(digests.chunks(THREADS)));
        test.sms.extend(sms);
        test.adjust_rounds(time);
        Ok(Launch {
            time,
            operations: test.spec.work.operations() * f64::from(rounds) * f64::from(self.blocks),
            wrong: match data {
                Data::Known => dissent(&blocks, &expected, "the CPU"),
                Data::FullMantissas => vote(&blocks),
            },
        })
    }

    fn start(&self, test: &Test, operands: &Operands) -> Result<()> {
        self.gpu.write(self.a, &operands.a)?;
        self.gpu.write(self.b, &operands.b)?;
        // A block that does not run must not pass on the last launch's answer.
        self.gpu.clear(self.digests)?;
        let mut job = Job {
            a: self.a.address,
            b: self.b.address,
            digests: self.digests.address,
            sms: self.sms.address,
            start: operands.start,
            rounds: test.rounds,
            zero: 0,
        };
        self.gpu.start_timed(|| {
            self.gpu
                .launch(test.kernel, self.blocks, THREADS as u32, &mut job)
        })
    }
}

/// A block's SM, and the digests of its threads.
type Block<'a> = (u32, &'a [u64]);

/// Names the SMs whose answer is not `expected`, which is `judge`'s.
fn dissent(blocks: &[Block], expected: &[u64], judge: &str) -> Option<String> {
    let wrong = Vec::from_iter(blocks.iter().filter(|(_, digests)| *digests != expected));
    let (_, first) = wrong.first()?;
    let thread = first
        .iter()
        .zip(expected)
        .position(|(found, expected)| found != expected)?;
    let sms = BTreeSet::from_iter(wrong.iter().map(|(sm, _)| *sm));
    let named = Vec::from_iter(sms.iter().take(MOST_SMS_NAMED).map(u32::to_string)).join(", ");
    let who = match sms.len() {
        _ if wrong.len() == blocks.len() => "every SM differs".to_owned(),
        1 => format!("SM {named} differs"),
        count if count <= MOST_SMS_NAMED => format!("SMs {named} differ"),
        count => format!("SMs {named} and {} more differ", count - MOST_SMS_NAMED),
    };
    Some(format!("{who} from {judge}, first in thread {thread}"))
}

fn vote(blocks: &[Block]) -> Option<String> {
    let mut votes = BTreeMap::<&[u64], usize>::new();
    for (_, digests) in blocks {
        *votes.entry(digests).or_default() += 1;
    }
    match votes
        .into_iter()
        .find(|(_, count)| 2 * count > blocks.len())
    {
        Some((usual, _)) => dissent(blocks, usual, "the other SMs on full mantissas"),
        None => Some("no answer on full mantissas has most of the SMs".into()),
    }
}
