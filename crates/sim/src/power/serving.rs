//! Fleets that serve tokens, with a known floor and slope.

use std::f64::consts::TAU;
use std::fmt::Write;

use fastrand::Rng;

use super::{HOUR, START, normal};

/// Replicas of two models, each on cards of its own. Watts and rates are one replica's.
#[derive(Clone, Debug)]
pub struct Serving {
    pub seed: u64,
    pub length: f64,
    pub interval: f64,
    pub replicas: usize,
    pub cards_each: usize,
    pub idle_w: f64,
    /// Joules for a token of output, and for one of input.
    pub joules: [f64; 2],
    pub full_rate: f64,
    /// The utilisation that the day swings between, and how far minutes stray from it.
    pub swing: [f64; 2],
    pub unrest: f64,
    /// Watts that stay on for a while after any token, and for how long.
    pub tail: [f64; 2],
    /// Of each replica, and outages of the whole telemetry.
    pub restarts: usize,
    pub gaps: usize,
}

/// One replica at one poll.
pub struct Poll {
    pub time: f64,
    pub replica: usize,
    pub watts: Vec<f64>,
    /// Running totals of output and of input.
    pub tokens: [f64; 2],
}

impl Serving {
    pub fn day(seed: u64) -> Self {
        Self {
            seed,
            length: 24.0 * HOUR,
            interval: 15.0,
            replicas: 3,
            cards_each: 2,
            idle_w: 160.0,
            joules: [0.4, 0.0],
            full_rate: 3000.0,
            swing: [-0.1, 0.9],
            unrest: 0.15,
            tail: [0.0, 0.0],
            restarts: 2,
            gaps: 3,
        }
    }

    pub fn model(replica: usize) -> &'static str {
        if replica == 0 { "small" } else { "large" }
    }

    /// In order of time for each replica. Load changes from second to second, and not with the polls.
    pub fn polls(&self) -> Vec<Poll> {
        let mut rng = Rng::with_seed(self.seed);
        let gaps = Vec::from_iter((0..self.gaps).map(|_| rng.f64() * self.length));
        let mut polls = Vec::new();
        for replica in 0..self.replicas {
            let restarts =
                Vec::from_iter((0..self.restarts).map(|_| (rng.f64() * self.length).floor()));
            let (mut tokens, mut due) = ([7e8, 3e9], rng.f64() * self.interval);
            let (mut stray, mut mix, mut last_token) = (0.0, 4.0, f64::MIN);
            for time in (0..self.length as u32).map(f64::from) {
                stray = stray * 0.99 + normal(&mut rng) * self.unrest * 0.141;
                mix = if rng.f64() < 1e-3 {
                    1.0 + 6.0 * rng.f64()
                } else {
                    mix
                };
                let day = self.swing[0]
                    + (self.swing[1] - self.swing[0]) * (1.0 - (TAU * time / 86_400.0).cos()) / 2.0;
                let output = (day + stray).clamp(0.0, 1.0) * self.full_rate;
                last_token = if output > 0.0 { time } else { last_token };
                if restarts.contains(&time) {
                    tokens = [0.0; 2];
                }
                if due < time + 1.0
                    && !gaps
                        .iter()
                        .any(|gap| (0.0..0.01 * self.length).contains(&(due - gap)))
                {
                    let tail = if time - last_token < self.tail[1] {
                        self.tail[0]
                    } else {
                        0.0
                    };
                    let each =
                        (self.idle_w + tail + output * (self.joules[0] + mix * self.joules[1]))
                            / self.cards_each as f64;
                    let watts = (0..self.cards_each)
                        .map(|_| (each * (1.0 + 0.02 * normal(&mut rng)) * 10.0).round() / 10.0);
                    let so_far = [
                        tokens[0] + output * (due - time),
                        tokens[1] + output * mix * (due - time),
                    ];
                    polls.push(Poll {
                        time: (due * 1e3).round() / 1e3,
                        replica,
                        watts: watts.collect(),
                        tokens: so_far.map(f64::floor),
                    });
                }
                due += if due < time + 1.0 { self.interval } else { 0.0 };
                tokens = [tokens[0] + output, tokens[1] + output * mix];
            }
        }
        polls
    }

    /// The power and the tokens.
    pub fn csv(&self) -> [String; 2] {
        let mut files = [
            "timestamp,device,watts\n",
            "timestamp,instance,model,output_tokens,prompt_tokens\n",
        ]
        .map(String::from);
        for Poll {
            time,
            replica,
            watts,
            tokens: [output, input],
        } in self.polls()
        {
            let time = START + time;
            for (card, watts) in watts.iter().enumerate() {
                let _ = writeln!(
                    files[0],
                    "{time:.3},gpu{},{watts}",
                    replica * self.cards_each + card
                );
            }
            let _ = writeln!(
                files[1],
                "{time:.3},{replica},{},{output},{input}",
                Self::model(replica)
            );
        }
        files
    }
}
