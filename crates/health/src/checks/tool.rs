//! What one tool printed, and how it ended.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::read::Format;

/// Agents send these names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    /// nvidia-smi, or NVML in its words.
    Nvidia,
    /// amd-smi, rocm-smi, or amdgpu's files in their words.
    Amd,
    PciBus,
    Host,
    KernelLog,
    Ports,
    Dcgm,
    /// Our own load test.
    Burn,
    /// The config's `diagnostics_command`.
    Diagnostics,
    /// The config's `nccl_command`.
    Nccl,
    /// One of `[[check.commands]]`, by its name. Its exit status is its verdict.
    #[serde(skip)]
    Custom(String),
    /// Only the output can say what ran.
    #[serde(other)]
    Unknown,
}

impl Tool {
    /// Those that its output is read as.
    pub(super) fn formats(&self) -> &'static [Format] {
        use Format::*;
        match self {
            Self::Nvidia => &[
                NvidiaXml,
                NvidiaReport,
                NvidiaQuery,
                NvidiaListing,
                NvidiaTable,
            ],
            Self::Amd => &[AmdSmi],
            Self::PciBus => &[Lspci],
            Self::Host => &[Host],
            // The host's reader knows the line that says that the log cannot be read.
            Self::KernelLog => &[KernelLog, Host],
            Self::Ports => &[Ibstat],
            Self::Dcgm => &[Dcgm],
            Self::Burn => &[Burn],
            Self::Custom(_) => &[],
            Self::Diagnostics | Self::Nccl | Self::Unknown => Format::VARIANTS,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandEnd {
    Exited(i32),
    Signalled(i32),
    TimedOut,
    NotStarted(String),
}

#[derive(Clone, Debug)]
pub struct ToolOutput {
    pub tool: Tool,
    /// The command, or a name for the files that were read.
    pub name: String,
    pub end: CommandEnd,
    pub text: String,
    /// One line on how it ended, without secrets.
    pub summary: String,
}

impl ToolOutput {
    pub fn of_files(tool: Tool, name: &str, text: String) -> Self {
        Self {
            tool,
            name: name.into(),
            end: CommandEnd::Exited(0),
            text,
            summary: format!("{name} was read"),
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.end == CommandEnd::Exited(0)
    }
}
