//! From power logs to floors, periodic sources and the cost of a token.
//!
//! [`read`] turns files into series, [`trace`] makes those into one clean trace of devices, and
//! [`audit`] and [`requests`] say what is in it. [`cost`] and [`plan`] set it against tokens, and
//! [`usage`] says whose each GPU-hour was.

pub mod audit;
pub mod cost;
mod fault;
pub mod meter;
pub mod money;
pub mod plan;
pub mod read;
pub mod requests;
mod stats;
mod times;
pub mod trace;
pub mod units;
pub mod usage;

pub use fault::Fault;
