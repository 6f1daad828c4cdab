//! Text as people write and save it, and as it is safe to show them.

pub mod digits;
pub mod display;
pub mod duration;
pub mod encoding;
pub mod number;
pub mod stamp;
pub mod stream;
pub mod table;
