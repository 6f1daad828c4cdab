//! The load test of one GPU. It needs only NVIDIA's driver, and changes no setting.
//!
//! A call into the driver may hang or crash, so [`run`] is for a child process, which sends each [`Update`] to its
//! parent. It judges nothing: `wattchdog_health` does that.

mod arithmetic;
mod card;
#[allow(unsafe_code, reason = "CUDA is a C library")]
mod driver;
mod kernels;
mod links;
mod memory;
mod sensors;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wattchdog_health::GpuUuid;
use wattchdog_health::burn::{End, Links, Load};

pub use kernels::digest as kernels_digest;
pub use sensors::Reading;

/// A rate is measured over so many stretches of time, so that one slow moment cannot make a card slow.
const STRETCHES: usize = 5;

/// What one child is to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub gpu: GpuUuid,
    pub seed: u32,
    pub task: Task,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    /// All that a card does by itself, for this long.
    Load(Duration),
    /// Copies to and from the host, and to another card.
    Links { peer: Option<GpuUuid> },
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    #[default]
    Start,
    Memory,
    Arithmetic,
    #[strum(to_string = "steady load")]
    Steady,
    #[strum(to_string = "steps of load")]
    Steps,
    Retention,
    Links,
}

/// All that the child has found so far, so that a hang loses nothing. Each is also a sign of life.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Update {
    pub stage: Stage,
    /// One that was taken since the last update.
    pub reading: Option<Reading>,
    pub load: Load,
    pub links: Links,
    /// Only the last update has it.
    pub end: Option<End>,
}

/// Takes a child's updates.
pub type Listener<'a> = &'a mut dyn FnMut(&Update);

/// The child's side of its updates.
struct Reporter<'a> {
    update: Update,
    listener: Listener<'a>,
}

impl Reporter<'_> {
    fn send(&mut self) {
        (self.listener)(&self.update);
        self.update.reading = None;
    }

    fn begin(&mut self, stage: Stage) {
        self.update.stage = stage;
        self.send();
    }
}

/// The error is how the task ends.
type Result<T> = std::result::Result<T, End>;

pub fn run(order: &Order, listener: Listener) {
    let mut reporter = Reporter {
        update: Update::default(),
        listener,
    };
    let result = match &order.task {
        Task::Load(length) => card::test(order, *length, &mut reporter),
        Task::Links { peer } => links::test(order, peer.as_ref(), &mut reporter),
    };
    reporter.update.end = Some(result.err().unwrap_or(End::Finished));
    reporter.send();
}
