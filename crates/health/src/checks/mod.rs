//! What is run on a machine, and what its output comes to, for `check`, Slurm, the agent and the gate alike.
//!
//! A [`CheckSpec`] says what to run. Whoever runs it hands each [`ToolOutput`] to the machine's [`TestRun`].

mod group;
mod spec;
mod test_run;
mod tool;

pub use group::judge_group;
pub(crate) use group::missing_node;
pub use group::short_name;
pub use spec::{CheckSpec, Group, Grouping, Runner};
pub use test_run::{NotRun, TestRun};
pub use tool::{CommandEnd, Tool, ToolOutput};
