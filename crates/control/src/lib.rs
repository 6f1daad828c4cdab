//! Every decision that wattchdog takes, as pure functions of values and the time.
//!
//! The [`sentinel`] judges one server and may ask for a restore. The [`gate`] judges new nodes, and may
//! ask to admit, condemn or terminate. Only the [`authority`] can grant any of that. Nothing
//! here is serialised: the journal and the store have shapes of their own.

pub mod agent_report;
pub mod authority;
pub mod evidence;
pub mod floor;
pub mod gate;
pub mod idle_backoff;
mod node;
pub mod orders;
pub mod sentinel;
pub mod sight;
pub mod slurm;
mod time;

pub use time::Moment;

/// Declares an enum whose variants have stable names in the store and in JSON.
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text,)+ }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.name() == name)
            }
        }
    };
}
