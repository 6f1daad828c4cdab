//! Tests of a card's memory, with `kernels/memory.cu`. All of it is written before any is read, so no cache can answer.

use std::time::Duration;

use wattchdog_health::burn::End;

use crate::Result;
use crate::driver::{Buffer, Gpu, Kernel, Module};

const THREADS: u32 = 256;
const BLOCKS_PER_SM: u32 = 8;
/// A launch over this much ends long before a display's watchdog would stop it.
const LARGEST_CHUNK: usize = 1 << 30;
/// One part in so many of the free memory is left to the driver.
const PARTS: usize = 25;
const WORD: usize = size_of::<u64>();
const ALIGNMENT: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Constant = 0,
    Address = 1,
    Random = 2,
}

#[derive(Clone, Copy)]
pub struct Pattern {
    pub kind: Kind,
    pub key: u64,
    /// These bits are inverted in every word.
    pub flip: u64,
}

#[repr(C)]
struct Sweep {
    pairs: u64,
    tally: u64,
    count: u64,
    first: u64,
    key: u64,
    flip: u64,
    kind: u64,
}

struct Tally {
    checked_words: u64,
    wrong_words: u64,
    wrong_bits: u64,
    place: u64,
    found: u64,
}

pub struct Memory<'a> {
    gpu: &'a Gpu,
    fill: Kernel,
    check: Kernel,
    tally: Buffer,
    chunks: Vec<Buffer>,
    pub free_bytes: usize,
}

impl Pattern {
    pub fn inverted(self) -> Self {
        Self {
            flip: !self.flip,
            ..self
        }
    }

    /// The CPU's own answer, which the kernels' is held against.
    fn word(self, place: u64) -> u64 {
        let word = match self.kind {
            Kind::Constant => 0,
            Kind::Address => place,
            Kind::Random => {
                let x = self
                    .key
                    .wrapping_add(place.wrapping_mul(0x9E37_79B9_7F4A_7C15));
                let x = (x ^ (x >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
                let x = (x ^ (x >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
                x ^ (x >> 31)
            }
        };
        word ^ self.flip
    }
}

impl<'a> Memory<'a> {
    /// Takes nearly all that is free, so whatever else needs memory must have it already.
    pub fn take(gpu: &'a Gpu, module: Module) -> Result<Self> {
        let fill = gpu.kernel(module, "fill")?;
        let check = gpu.kernel(module, "check")?;
        let tally = gpu.allocate(size_of::<Tally>())?;
        let (free_bytes, _) = gpu.free_and_total_bytes()?;
        let left_free = free_bytes / if gpu.shares_host_memory { 2 } else { PARTS };
        let mut wanted = free_bytes - left_free;
        let mut size = LARGEST_CHUNK.min(free_bytes / 4);
        let smallest = (free_bytes / 1024).max(ALIGNMENT);
        let mut chunks = Vec::new();
        while size.min(wanted) >= smallest {
            match gpu.try_allocate(size.min(wanted) / ALIGNMENT * ALIGNMENT)? {
                Some(chunk) => wanted -= chunks.push_mut(chunk).bytes,
                None => size /= 2,
            }
        }
        if chunks.len() < 2 {
            return Err(End::Skipped("its memory is taken".into()));
        }
        Ok(Self {
            gpu,
            fill,
            check,
            tally,
            chunks,
            free_bytes,
        })
    }

    pub fn bytes(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.bytes).sum()
    }

    fn sweep(&self, kernel: Kernel, pattern: Pattern) -> Result<Duration> {
        self.gpu.time(|| {
            let mut first = 0;
            for chunk in &self.chunks {
                let words = (chunk.bytes / WORD) as u64;
                let mut sweep = Sweep {
                    pairs: chunk.address,
                    tally: self.tally.address,
                    count: words / 2,
                    first,
                    key: pattern.key,
                    flip: pattern.flip,
                    kind: pattern.kind as u64,
                };
                self.gpu
                    .launch(kernel, self.gpu.sms * BLOCKS_PER_SM, THREADS, &mut sweep)?;
                first += words;
            }
            Ok(())
        })
    }

    pub fn fill(&self, pattern: Pattern) -> Result<Duration> {
        self.sweep(self.fill, pattern)
    }

    fn count(&self, pattern: Pattern) -> Result<(Duration, Tally)> {
        self.gpu.clear(self.tally)?;
        let time = self.sweep(self.check, pattern)?;
        let mut words = [0; 5];
        self.gpu.read_into(self.tally, &mut words)?;
        let [checked_words, wrong_words, wrong_bits, place, found] = words;
        if checked_words != (self.bytes() / WORD) as u64 {
            return Err(End::Crashed(format!(
                "the check of its memory covered {checked_words} of {} words",
                self.bytes() / WORD
            )));
        }
        Ok((
            time,
            Tally {
                checked_words,
                wrong_words,
                wrong_bits,
                place,
                found,
            },
        ))
    }

    /// Gives its time, and what is wrong if anything is.
    pub fn check(&self, pattern: Pattern) -> Result<(Duration, Option<String>)> {
        let (time, tally) = self.count(pattern)?;
        Ok((
            time,
            (tally.wrong_words > 0).then(|| in_words(&tally, pattern)),
        ))
    }

    /// The GPU checks its own memory, so the CPU checks the checker. The memory must hold `pattern`, and is spoilt.
    pub fn test_the_check(&self, pattern: Pattern) -> Result<()> {
        const PLACE: u64 = 3;
        let word = Buffer {
            address: self.chunks[0].address + PLACE * WORD as u64,
            bytes: WORD,
        };
        self.gpu.write(word, &[pattern.word(PLACE) ^ 1])?;
        let (_, tally) = self.count(pattern)?;
        // More wrong words would be the memory's own, which the tests that follow will report.
        if tally.wrong_words > 1
            || (tally.wrong_words, tally.wrong_bits, tally.place) == (1, 1, PLACE)
        {
            return Ok(());
        }
        Err(End::Crashed(
            "the check of its memory missed a bit that was flipped on purpose".into(),
        ))
    }

    /// It counts the bytes that are read and those that are written, as others' figures do.
    pub fn bandwidth(&self) -> Result<Vec<f64>> {
        let [from, to] = [self.chunks[0], self.chunks[1]];
        self.gpu
            .bandwidth(2 * from.bytes.min(to.bytes), || self.gpu.copy(from, to))
    }
}

fn in_words(tally: &Tally, pattern: Pattern) -> String {
    let byte = |place: u64| format!("byte {:#x}", place.wrapping_mul(WORD as u64));
    let owner = tally.found ^ pattern.flip;
    // One stuck bit also turns an address into another, but never both of a pair of words.
    let is_alias =
        pattern.kind == Kind::Address && tally.wrong_words > 1 && owner < tally.checked_words;
    let what = if is_alias {
        format!("holds what was written to {}", byte(owner))
    } else {
        format!(
            "holds {:#018x}, not {:#018x}",
            tally.found,
            pattern.word(tally.place)
        )
    };
    let bits = match tally.wrong_bits.count_ones() {
        1 => format!("bit {}", tally.wrong_bits.trailing_zeros()),
        _ => format!("bits {:#018x}", tally.wrong_bits),
    };
    format!(
        "the word at {} {what} ({bits}; {} of {} words wrong)",
        byte(tally.place),
        tally.wrong_words,
        tally.checked_words
    )
}
