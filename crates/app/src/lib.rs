//! Each operation, query and background job, once. The command line and the server are fronts for these.
//!
//! Nothing here prints. Notes and warnings go to `tracing`, and answers are returned as views.

pub mod background;
pub mod check;
pub mod error;
pub mod fabric;
pub mod findings;
pub mod losses;
pub mod mlperf;
pub mod orders;
pub mod recording;
pub mod rehearsal;
pub mod story;
pub mod telemetry;
pub mod threads;
pub mod values;
