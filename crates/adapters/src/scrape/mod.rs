//! What a recorder polls: metrics pages, and the driver.

mod driver;
mod llama;
mod page;

use jiff::Timestamp;

pub use driver::Driver;
pub use page::{Page, PageSettings};

/// The result of one poll.
#[derive(Debug)]
pub enum Poll {
    /// Prometheus text, and when it was asked for.
    Read(Timestamp, String),
    /// The model is asleep, so its page was not asked for.
    Asleep,
    /// Asking now would keep an idle model awake, or add to the calls that hang in a driver.
    Postponed,
    Failed(String),
}
