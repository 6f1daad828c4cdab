//! Power traces with known sources, from a seed. They feed the demo, the tests and the benchmark.

mod requests;
mod serving;
pub mod week;

use std::f64::consts::TAU;
use std::io::{self, Write};
use std::ops::Range;

use fastrand::Rng;
use wattchdog_energy::read::{self, Content, Options};
use wattchdog_energy::trace::Trace;

pub use serving::{Poll, Serving};

/// 2026-03-02T00:00:00Z.
pub const START: f64 = 1_772_409_600.0;
pub const HOUR: f64 = 3600.0;
/// One card's idle draw, and what a probe adds to it: 16 of them make 328 W and 659 W more.
pub const FLOOR_W: f64 = 20.5;
pub const PULSE_W: f64 = 41.2;
const TRAFFIC_W: f64 = 230.0;

/// Times are seconds from the start.
#[derive(Clone, Debug)]
pub struct Timer {
    pub period: f64,
    pub hot: f64,
    pub watts: f64,
    pub cards: Range<usize>,
    /// The standard deviation of each cycle's length, as a sleep loop has. The errors add up.
    pub spread: f64,
    /// How long the cards really compute in each pulse.
    pub computing: f64,
    pub during: Range<f64>,
}

impl Timer {
    pub fn every(period: f64) -> Self {
        Self {
            period,
            hot: 20.0,
            watts: PULSE_W,
            cards: 0..16,
            spread: 0.0,
            computing: 0.6,
            during: 0.0..f64::MAX,
        }
    }
}

/// What the working cards' floor does over time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Background {
    Flat,
    /// A smooth day, and one with working hours.
    Daily,
    Shifts,
    Step,
    RandomWalk,
    RedNoise,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub seed: u64,
    pub length: f64,
    pub interval: f64,
    /// Each poll comes up to this much early or late.
    pub jitter: f64,
    /// How many outages there are, of 1% of the trace each.
    pub gaps: usize,
    /// The first `working` cards see the traffic and the background.
    pub cards: usize,
    pub working: usize,
    /// Cards of one host are polled together, and each host at its own moment.
    pub cards_a_host: usize,
    pub noise_w: f64,
    pub timers: Vec<Timer>,
    /// The share of the time that random requests keep the cards busy, and the mean length of one.
    pub traffic: f64,
    pub request_length: f64,
    pub background: Background,
    /// How often the exporter takes a new reading, if less often than it is polled.
    pub refresh: Option<f64>,
    pub with_utilisation: bool,
}

/// When each timer fired, and when real requests ran.
pub struct Events {
    pub pulses: Vec<Vec<f64>>,
    pub requests: Vec<Range<f64>>,
}

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
}

impl Scenario {
    /// What `examples/` holds and the demo audits.
    pub fn example() -> Self {
        Self {
            length: 3.0 * HOUR,
            gaps: 1,
            traffic: 0.004,
            with_utilisation: true,
            ..Self::pinged(3, 15.0)
        }
    }

    /// 16 of 22 idle cards, pinged every 60.78 s for 31 hours, with a few real requests.
    pub fn pinged(seed: u64, interval: f64) -> Self {
        Self {
            seed,
            length: 31.0 * HOUR,
            interval,
            jitter: (0.05 * interval).min(0.5),
            gaps: 3,
            cards: 22,
            working: 16,
            cards_a_host: 22,
            noise_w: 0.6,
            timers: vec![Timer::every(60.78)],
            traffic: 0.002,
            request_length: 15.0,
            background: Background::Flat,
            refresh: None,
            with_utilisation: false,
        }
    }

    pub fn events(&self) -> Events {
        let mut rng = Rng::with_seed(self.seed);
        let pulses = self.timers.iter().map(|timer| {
            let first = timer.during.start + rng.f64() * timer.period;
            let starts = std::iter::successors(Some(first), |last| {
                Some(last + timer.period + timer.spread * normal(&mut rng))
            });
            starts
                .take_while(|start| *start < self.length.min(timer.during.end))
                .collect()
        });
        let (pulses, mut requests, mut now) = (pulses.collect(), Vec::new(), 0.0);
        while self.traffic > 0.0 && now < self.length {
            let start =
                now - (1.0 - rng.f64()).ln() * self.request_length * (1.0 / self.traffic - 1.0);
            now = start + self.request_length * (0.5 + rng.f64());
            requests.extend((now < self.length).then_some(start..now));
        }
        Events { pulses, requests }
    }

    /// Calls `reading` with the time, the card, its watts and its utilisation.
    pub fn sample(
        &self,
        mut reading: impl FnMut(f64, usize, f64, f64) -> io::Result<()>,
    ) -> io::Result<()> {
        let (events, mut rng) = (self.events(), Rng::with_seed(!self.seed));
        let gaps = Vec::from_iter((0..self.gaps).map(|_| (0.02 + 0.95 * rng.f64()) * self.length));
        let offsets = Vec::from_iter((0..self.cards).map(|host| {
            if host == 0 {
                0.0
            } else {
                rng.f64() * self.interval
            }
        }));
        let noise = Vec::from_iter((0..1 << 16).map(|_| self.noise_w * normal(&mut rng)));
        let (step_at, mut wander, mut held) = (
            (0.2 + 0.6 * rng.f64()) * self.length,
            0.0,
            vec![(f64::MIN, 0.0); self.cards],
        );
        let since = |starts: &[f64], time: f64| {
            starts[..starts.partition_point(|start| *start <= time)]
                .last()
                .map_or(f64::MAX, |start| time - start)
        };

        for poll in 0..=(self.length / self.interval) as usize {
            let due = poll as f64 * self.interval;
            let kept = if self.background == Background::RedNoise {
                (-self.interval / 120.0).exp()
            } else {
                1.0
            };
            wander = wander * kept + normal(&mut rng) * self.interval.sqrt();
            let background = match self.background {
                Background::Flat => 0.0,
                Background::Daily => 40.0 * (1.0 - (TAU * due / 86_400.0).cos()),
                Background::Shifts => 150.0 * f64::from((8.5..17.0).contains(&(due / HOUR % 24.0))),
                Background::Step => 60.0 * f64::from(due > step_at),
                Background::RandomWalk => 0.3 * wander.abs(),
                Background::RedNoise => (30.0 + 1.5 * wander).max(0.0),
            };
            if gaps
                .iter()
                .any(|gap| (0.0..0.01 * self.length).contains(&(due - gap)))
            {
                continue;
            }
            for (host, first) in (0..self.cards).step_by(self.cards_a_host).enumerate() {
                let time = ((due + offsets[host] + self.jitter * (2.0 * rng.f64() - 1.0)) * 1e3)
                    .round()
                    / 1e3;
                let read_at = self.refresh.map_or(time, |refresh| {
                    ((time - 0.4 * self.interval) / refresh).floor() * refresh
                });
                let request = events.requests.get(
                    events
                        .requests
                        .partition_point(|request| request.end < read_at),
                );
                let is_busy = request.is_some_and(|request| request.start <= read_at);
                let ages =
                    Vec::from_iter(events.pulses.iter().map(|starts| since(starts, read_at)));
                for (card, held) in held
                    .iter_mut()
                    .enumerate()
                    .skip(first)
                    .take(self.cards_a_host)
                {
                    let ages_on_card = || {
                        self.timers
                            .iter()
                            .zip(&ages)
                            .filter(|(timer, _)| timer.cards.contains(&card))
                    };
                    let (is_working, hot) = (
                        card < self.working,
                        ages_on_card().filter(|(timer, age)| **age < timer.hot),
                    );
                    // Clocks are up or down, so causes that overlap do not add.
                    let above = hot
                        .map(|(timer, _)| timer.watts)
                        .fold(TRAFFIC_W * f64::from(is_busy && is_working), f64::max);
                    if held.0 != read_at {
                        let level = FLOOR_W + above + background * f64::from(is_working);
                        *held = (
                            read_at,
                            level
                                + noise[usize::from(rng.u16(..))]
                                    * if above > 0.0 { 3.0 } else { 1.0 },
                        );
                    }
                    let computes = is_busy && is_working
                        || ages_on_card().any(|(timer, age)| *age < timer.computing);
                    reading(time, card, held.1.max(0.1), 100.0 * f64::from(computes))?;
                }
            }
        }
        Ok(())
    }

    /// As `timestamp,device,watts`, with times in RFC 3339 or in Unix seconds.
    pub fn write_csv(&self, mut out: impl Write, rfc_3339: bool) -> io::Result<()> {
        writeln!(
            out,
            "timestamp,device,watts{}",
            if self.with_utilisation {
                ",utilisation"
            } else {
                ""
            }
        )?;
        let mut stamp = (f64::NAN, String::new());
        self.sample(|time, card, watts, utilisation| {
            if stamp.0 != time {
                stamp = (
                    time,
                    if rfc_3339 {
                        format!("{:.3}", timestamp(time))
                    } else {
                        format!("{:.3}", START + time)
                    },
                );
            }
            let hundredths = (watts * 100.0).round() as u32;
            write!(
                out,
                "{},gpu{card},{}.{:02}",
                stamp.1,
                hundredths / 100,
                hundredths % 100
            )?;
            if self.with_utilisation {
                writeln!(out, ",{utilisation}")
            } else {
                writeln!(out)
            }
        })
    }

    pub fn csv(&self) -> Vec<u8> {
        let mut csv = Vec::new();
        self.write_csv(&mut csv, false)
            .expect("memory takes any write");
        csv
    }

    pub fn trace(&self) -> Trace {
        read_back(&self.csv())
    }
}

/// Generated CSV, read as a user's file would be.
pub fn read_back(csv: &[u8]) -> Trace {
    let options = Options::default();
    let Ok(Content::Log(log)) = read::read(csv, &options) else {
        unreachable!("it is plain CSV")
    };
    Trace::assemble(vec![("generated".into(), log)], &options).expect("it is plain CSV")
}

fn timestamp(time: f64) -> jiff::Timestamp {
    jiff::Timestamp::from_millisecond(((START + time) * 1e3).round() as i64)
        .expect("scenarios last days")
}
