//! Many seeded runs, and a count of what they reached.
//!
//! `WATTCHDOG_SEEDS` is a count, or a range like `17..18`. With `WATTCHDOG_MONTHS`, each seed lives
//! that long, with a storm a month. Otherwise it has two storms, and no calm between them. `WATTCHDOG_TELL`
//! prints the journal. A change that leaves the printed journal hash as it was has changed no record.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::time::Duration;

use wattchdog_runtime::journal::Record;

use crate::FaultInjection;

#[derive(Clone, Copy)]
pub struct Life {
    pub seed: u64,
    pub storms: u32,
    /// From one storm's start to the next one's, at least.
    pub month: Duration,
}

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub lived: Duration,
    counts: BTreeMap<String, u64>,
    longest: BTreeMap<&'static str, Duration>,
    /// Of every record, with its time, its fields and its words.
    digest: u64,
}

impl Tally {
    pub fn add(&mut self, what: &str, count: u64) {
        match self.counts.get_mut(what) {
            Some(total) => *total += count,
            None => _ = self.counts.insert(what.into(), count),
        }
    }

    pub fn time(&mut self, what: &'static str, time: Duration) {
        let longest = self.longest.entry(what).or_default();
        *longest = time.max(*longest);
    }

    pub fn note(&mut self, records: &[Record]) {
        let (mut digest, is_told) = (
            DefaultHasher::new(),
            std::env::var_os("WATTCHDOG_TELL").is_some(),
        );
        for record in records {
            if is_told {
                println!(
                    "{} {}: {}",
                    record.time,
                    record.subject.as_deref().unwrap_or_default(),
                    record.message
                );
            }
            (self.digest, record.time, &record.kind, &record.subject).hash(&mut digest);
            (record.level, &record.message, &record.fields).hash(&mut digest);
            match ["refusal", "excuse", "result", "cause"]
                .iter()
                .find_map(|field| record.text(field))
            {
                Some(why) if !why.is_empty() => self.add(&format!("{} {why}", record.kind), 1),
                _ => self.add(&record.kind, 1),
            }
        }
        self.digest = digest.finish();
    }

    pub fn note_faults(&mut self, faults: &FaultInjection) {
        faults
            .injected_counts()
            .into_iter()
            .for_each(|(injected, count)| self.add(injected, count));
    }
}

pub fn seeds(usual: u64) -> Range<u64> {
    let Ok(text) = std::env::var("WATTCHDOG_SEEDS") else {
        return 0..usual;
    };
    let (from, to) = text.split_once("..").unwrap_or(("0", &text));
    let [from, to] = [from, to].map(|bound| {
        bound
            .parse()
            .expect("WATTCHDOG_SEEDS is a count or a range")
    });
    from..to
}

/// Panics if a seed does, if the first one goes differently a second time, or if none reaches one of `rare`.
pub fn run(usual_seeds: u64, rare: &[&str], play: impl Fn(Life) -> Tally + RefUnwindSafe) {
    let months = std::env::var("WATTCHDOG_MONTHS")
        .ok()
        .map(|text| text.parse().expect("WATTCHDOG_MONTHS is a count"));
    let month = months.map_or(Duration::ZERO, |_| crate::hours(730));
    let (seeds, life) = (seeds(usual_seeds), |seed| Life {
        seed,
        storms: months.unwrap_or(2),
        month,
    });
    let mut total = Tally::default();
    let mut failed = Vec::new();
    for seed in seeds.clone() {
        let Ok(tally) = catch_unwind(|| play(life(seed))) else {
            eprintln!("To replay that: WATTCHDOG_SEEDS={seed}..{}", seed + 1);
            failed.push(seed);
            // A few are enough to work on.
            assert!(
                failed.len() < 5 || months.is_some(),
                "the seeds {failed:?} have failed"
            );
            continue;
        };
        assert!(
            seed != seeds.start || tally == play(life(seed)),
            "seed {seed} does not replay"
        );
        total.lived += tally.lived;
        total.digest = total.digest.rotate_left(1) ^ tally.digest;
        tally
            .counts
            .iter()
            .for_each(|(what, count)| total.add(what, *count));
        tally
            .longest
            .iter()
            .for_each(|(what, time)| total.time(what, *time));
    }
    println!("journal hash {:016x}", total.digest);
    println!(
        "{:.2} years",
        total.lived.as_secs_f64() / (365.0 * 86_400.0)
    );
    total
        .counts
        .iter()
        .for_each(|(what, count)| println!("{count:>12}  {what}"));
    total
        .longest
        .iter()
        .for_each(|(what, time)| println!("{:>10} s  at most: {what}", time.as_secs()));
    assert!(failed.is_empty(), "the seeds {failed:?} have failed");
    let missed = Vec::from_iter(
        rare.iter()
            .filter(|wanted| !total.counts.keys().any(|key| key.starts_with(**wanted))),
    );
    assert!(
        missed.is_empty() || seeds.end - seeds.start < usual_seeds,
        "no seed reached {missed:?}"
    );
}
