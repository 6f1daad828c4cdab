//! One card's way through the tests. Its stages are measured on the GPU's own clock.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use wattchdog_health::burn::{DataSets, End, Load, TestResult};

use crate::arithmetic::{Bench, Data, Launch, SPECS, Test};
use crate::driver::{Capability, Gpu};
use crate::kernels::{self, Ptx};
use crate::memory::{Kind, Memory, Pattern};
use crate::sensors::{self, Reading, Sensors};
use crate::{Order, Reporter, Result, STRETCHES, Stage};

/// Each stage's share of the run.
const MEMORY: f64 = 0.15;
const ARITHMETIC: f64 = 0.25;
const STEADY: f64 = 0.45;
const STEPS: f64 = 0.15;
/// After a wrong answer, the same data is tried so many times more.
const REPEATS: u32 = 3;
/// One step is load for half of this, and then rest.
const LONGEST_STEP: Duration = Duration::from_secs(2);
const FEWEST_STEPS: u32 = 3;
/// The sensors are read so many times in a run, but no more often than once a launch.
const READINGS: u32 = 400;
/// Our own context and the driver take less. NVML may not list the processes of other containers.
const IDLE_BYTES: usize = 2 << 30;

struct Card<'a, 'b> {
    reporter: &'a mut Reporter<'b>,
    sensors: Sensors,
    seed: u32,

    length: Duration,
    since_reading: Duration,
    /// Of the present stage.
    readings: Vec<Reading>,
}

pub fn test(order: &Order, length: Duration, reporter: &mut Reporter) -> Result<()> {
    let sensors = Sensors::of_idle_card(&order.gpu)?;
    let gpu = Gpu::open(&order.gpu)?;
    let Capability(major, minor) = gpu.capability;
    let load = &mut reporter.update.load;
    load.capability = format!("{major}.{minor}");
    load.is_proven = kernels::is_proven(&load.capability);
    load.sms = gpu.sms;
    load.shares_host_memory = gpu.shares_host_memory;
    let (free, total) = gpu.free_and_total_bytes()?;
    if !gpu.shares_host_memory && total - free > IDLE_BYTES.max(total / 20) {
        let taken = (total - free) >> 20;
        return Err(End::Skipped(format!(
            "it is in use: {taken} MiB of its memory are taken"
        )));
    }
    if !Ptx::Memory.is_for(gpu.capability) {
        return Err(End::Skipped("it is older than Pascal".into()));
    }
    let too_old = || End::Skipped("the driver is too old".into());
    let memory_module = gpu.load(Ptx::Memory.text())?.ok_or_else(too_old)?;
    let mut tests = load_tests(&gpu, reporter)?;
    let bench = Bench::new(&gpu)?;
    let memory = Memory::take(&gpu, memory_module)?;

    let mut card = Card {
        reporter,
        sensors,
        seed: order.seed,

        length,
        since_reading: length,
        readings: Vec::new(),
    };
    card.test_memory(&memory)?;
    // This stays in memory, unread, while the card gets hot.
    let kept = Pattern {
        kind: Kind::Random,
        key: u64::from(order.seed),
        flip: 0,
    };
    memory.fill(kept)?;
    card.test_arithmetic(&bench, &mut tests)?;
    let main = tests
        .iter_mut()
        .max_by_key(|test| test.spec.heat)
        .ok_or_else(too_old)?;
    card.load().main_test = main.spec.name.into();
    card.hold_steady(&bench, main)?;
    card.step(&bench, main)?;
    card.test_retention(&memory, kept)
}

/// The driver compiles each module now, so that no test's time includes that.
fn load_tests(gpu: &Gpu, reporter: &mut Reporter) -> Result<Vec<Test>> {
    let mut modules = BTreeMap::new();
    let mut tests = Vec::new();
    for spec in SPECS.iter().filter(|spec| spec.ptx.is_for(gpu.capability)) {
        let module = match modules.get(&spec.ptx) {
            Some(module) => *module,
            None => gpu.load(spec.ptx.text())?,
        };
        modules.insert(spec.ptx, module);
        match module {
            Some(module) => tests.push(Test::new(spec, gpu.kernel(module, spec.kernel)?)),
            None => reporter.update.load.left_out.push(spec.name.into()),
        }
        reporter.send();
    }
    Ok(tests)
}

/// The same on every card, however many launches each has had time for in its earlier tests.
fn key(seed: u32, test: &str, set: DataSets) -> u64 {
    let parts = test
        .bytes()
        .map(u32::from)
        .chain([set.known, set.full_mantissas]);
    parts.fold(seed.into(), |key, part| {
        Rng::with_seed(key ^ u64::from(part) << 32).u64(..)
    })
}

/// In 10^12 operations a second, for up to `stretches` equal parts of the launches.
fn rates(launches: &[Launch], stretches: usize) -> Vec<f64> {
    let rate = |launches: &[Launch]| {
        let operations: f64 = launches.iter().map(|launch| launch.operations).sum();
        let time: Duration = launches.iter().map(|launch| launch.time).sum();
        operations / time.as_secs_f64() / 1e12
    };
    let parts = stretches.min(launches.len());
    let bound = |part: usize| part * launches.len() / parts;
    (0..parts)
        .map(|part| rate(&launches[bound(part)..bound(part + 1)]))
        .collect()
}

impl Card<'_, '_> {
    fn load(&mut self) -> &mut Load {
        &mut self.reporter.update.load
    }

    fn begin(&mut self, stage: Stage) {
        self.readings.clear();
        self.since_reading = self.length;
        self.reporter.begin(stage);
    }

    fn result(&mut self, name: &str) -> &mut TestResult {
        let tests = &mut self.load().tests;
        match tests.iter().position(|test| test.name == name) {
            Some(place) => &mut tests[place],
            None => tests.push_mut(TestResult {
                name: name.into(),
                ..TestResult::default()
            }),
        }
    }

    /// Notes one run of a test. Returns whether it is the test's first wrong one.
    fn note(&mut self, name: &str, wrong: Option<&str>) -> bool {
        let seed = self.seed;
        let result = self.result(name);
        result.runs += 1;
        result.wrong_runs += u32::from(wrong.is_some());
        let is_first = wrong.is_some() && result.evidence.is_none();
        if is_first {
            result.evidence = wrong.map(|wrong| format!("{wrong}, with seed {seed}"));
        }
        self.reporter.send();
        is_first
    }

    fn read_sensors_if_due(&mut self) -> Result<()> {
        if self.since_reading < self.length / READINGS {
            return Ok(());
        }
        self.since_reading = Duration::ZERO;
        self.reporter.update.reading = self.sensors.read();
        self.readings.extend(self.reporter.update.reading.clone());
        self.sensors.give_way_to_others()
    }

    fn write_and_check(
        &mut self,
        memory: &Memory,
        pattern: Pattern,
    ) -> Result<(Duration, Option<String>)> {
        let filling = memory.fill(pattern)?;
        let (checking, wrong) = memory.check(pattern)?;
        self.since_reading += filling + checking;
        self.read_sensors_if_due()?;
        Ok((filling + checking, wrong))
    }

    /// A pattern and then its inverse, so that each bit holds both values. Gives the time that they took.
    fn run_pattern(&mut self, memory: &Memory, name: &str, pattern: Pattern) -> Result<Duration> {
        let mut spent = Duration::ZERO;
        for pattern in [pattern, pattern.inverted()] {
            let (time, wrong) = self.write_and_check(memory, pattern)?;
            spent += time;
            if self.note(name, wrong.as_deref()) {
                for _ in 0..REPEATS {
                    let (_, wrong) = self.write_and_check(memory, pattern)?;
                    self.note(name, wrong.as_deref());
                }
            }
        }
        Ok(spent)
    }

    fn test_memory(&mut self, memory: &Memory) -> Result<()> {
        self.load().free_bytes = memory.free_bytes as u64;
        self.load().tested_bytes = memory.bytes() as u64;
        self.begin(Stage::Memory);
        let mut random = Rng::with_seed(self.seed.into());
        let mut pattern = |kind, flip| Pattern {
            kind,
            key: random.u64(..),
            flip,
        };

        let sample = pattern(Kind::Random, 0);
        let mut spent = memory.fill(sample)?;
        memory.test_the_check(sample)?;
        spent += self.run_pattern(memory, "memory addresses", pattern(Kind::Address, 0))?;
        for flip in [0, 0x5555_5555_5555_5555] {
            spent += self.run_pattern(memory, "memory patterns", pattern(Kind::Constant, flip))?;
        }
        loop {
            spent += self.run_pattern(memory, "memory patterns", pattern(Kind::Random, 0))?;
            if spent >= self.length.mul_f64(MEMORY) {
                break;
            }
        }
        self.load().memory_gb_per_s = memory.bandwidth()?;
        Ok(())
    }

    /// A cell that leaks is tried again over a shorter wait, since the first took most of the run.
    fn test_retention(&mut self, memory: &Memory, kept: Pattern) -> Result<()> {
        const NAME: &str = "memory retention";
        self.begin(Stage::Retention);
        let (_, wrong) = memory.check(kept)?;
        if self.note(NAME, wrong.as_deref()) {
            for _ in 0..REPEATS {
                memory.fill(kept)?;
                sleep((self.length / 8).min(Duration::from_secs(15)));
                let (_, wrong) = memory.check(kept)?;
                self.note(NAME, wrong.as_deref());
            }
        }
        Ok(())
    }

    fn launch_once(
        &mut self,
        bench: &Bench,
        test: &mut Test,
        data: Data,
        key: u64,
    ) -> Result<(Launch, bool)> {
        // The sensors are read while the kernel runs.
        let launch = bench.run(test, data, key, || self.read_sensors_if_due())?;
        self.since_reading += launch.time;
        self.result(test.spec.name).sms = Some(test.sms.len() as u32);
        let is_first_wrong = self.note(test.spec.name, launch.wrong.as_deref());
        Ok((launch, is_first_wrong))
    }

    fn launch(&mut self, bench: &Bench, test: &mut Test, data: Data) -> Result<Launch> {
        let name = test.spec.name;
        let sets = &mut self.result(name).data_sets;
        let this_set = match data {
            Data::Known => {
                sets.known += 1;
                DataSets {
                    known: sets.known,
                    ..DataSets::default()
                }
            }
            Data::FullMantissas => {
                sets.full_mantissas += 1;
                DataSets {
                    full_mantissas: sets.full_mantissas,
                    ..DataSets::default()
                }
            }
        };
        let key = key(self.seed, name, this_set);
        let (launch, is_first_wrong) = self.launch_once(bench, test, data, key)?;
        if is_first_wrong {
            self.result(name).sets_until_wrong = this_set;
            for _ in 0..REPEATS {
                self.launch_once(bench, test, data, key)?;
            }
        }
        Ok(launch)
    }

    /// With data whose answer is known. There is at least one launch.
    fn launch_for(
        &mut self,
        bench: &Bench,
        test: &mut Test,
        length: Duration,
    ) -> Result<Vec<Launch>> {
        let mut launches = Vec::new();
        let mut spent = Duration::ZERO;
        while launches.is_empty() || spent < length {
            spent += launches
                .push_mut(self.launch(bench, test, Data::Known)?)
                .time;
        }
        Ok(launches)
    }

    fn test_arithmetic(&mut self, bench: &Bench, tests: &mut [Test]) -> Result<()> {
        self.begin(Stage::Arithmetic);
        let each = self.length.mul_f64(ARITHMETIC / tests.len().max(1) as f64);
        for test in tests {
            let mut launches = Vec::new();
            let mut spent = Duration::ZERO;
            while launches.is_empty() || spent < each || test.is_growing() {
                spent += launches
                    .push_mut(self.launch(bench, test, Data::Known)?)
                    .time;
                if test.spec.has_vote() {
                    spent += self.launch(bench, test, Data::FullMantissas)?.time;
                }
            }
            self.result(test.spec.name).rate = rates(&launches, 1).pop();
        }
        Ok(())
    }

    fn hold_steady(&mut self, bench: &Bench, test: &mut Test) -> Result<()> {
        self.begin(Stage::Steady);
        let launches = self.launch_for(bench, test, self.length.mul_f64(STEADY))?;
        self.load().sustained_tflops = rates(&launches, STRETCHES);
        self.load().steady = sensors::conditions(&self.readings);
        Ok(())
    }

    /// Each step begins on the wall clock, so that all of a machine's cards draw on its power supply at once.
    fn step(&mut self, bench: &Bench, test: &mut Test) -> Result<()> {
        self.begin(Stage::Steps);
        let length = self.length.mul_f64(STEPS);
        let period = LONGEST_STEP.min(length / FEWEST_STEPS).as_nanos().max(1);
        let mut launches = Vec::new();
        for _ in 0..length.as_nanos() / period {
            let now = SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_nanos();
            sleep(Duration::from_nanos_u128(period - now % period));
            launches.extend(self.launch_for(bench, test, Duration::from_nanos_u128(period / 2))?);
        }
        self.load().steps_tflops = rates(&launches, STRETCHES);
        self.load().steps = sensors::conditions(&self.readings);
        Ok(())
    }
}
