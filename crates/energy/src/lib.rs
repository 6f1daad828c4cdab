//! From power logs to floors and periodic sources.
//!
//! [`read`] turns files into series, [`trace`] makes those into one clean trace of devices, and
//! [`audit`] and [`requests`] say what is in it.

pub mod audit;
mod fault;
pub mod money;
pub mod read;
pub mod requests;
mod stats;
mod times;
pub mod trace;
pub mod units;

pub use fault::Fault;
