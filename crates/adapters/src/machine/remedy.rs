//! Resets this machine's GPUs, or reboots it.

use wattchdog_control::gate::RemedyOutcome;
use wattchdog_health::checks::{CommandEnd, Tool, ToolOutput};

use super::collector::{Collector, NOT_FOUND};
use crate::commands::failure;

const PERSISTENCE: &str = "nvidia-smi --query-gpu=index,persistence_mode --format=csv,noheader";
/// All the cards at once: one that has NVLinks often cannot be reset alone.
const NVIDIA_RESET: &str = "nvidia-smi --gpu-reset";
const AMD_RESET: &str = "amd-smi reset --gpureset --gpu all";

/// The indexes of the cards that are in persistence mode, with commas between.
fn persistent_cards(output: &ToolOutput) -> Option<String> {
    let index = |line: &str| {
        line.trim_end()
            .strip_suffix(", Enabled")?
            .parse::<u32>()
            .ok()
    };
    let indexes = Vec::from_iter(
        output
            .text
            .lines()
            .filter_map(index)
            .map(|index| index.to_string()),
    );
    (!indexes.is_empty()).then(|| indexes.join(","))
}

fn outcome(output: ToolOutput) -> RemedyOutcome {
    if output.has_succeeded() {
        RemedyOutcome::Reset
    } else {
        RemedyOutcome::Failed(output.summary)
    }
}

impl Collector<'_> {
    /// Persistence mode holds a card open. It is turned back on whether the reset works or not.
    pub async fn reset(&self) -> RemedyOutcome {
        let Some(modes) = self.run(Tool::Nvidia, PERSISTENCE).await else {
            let output = self.run(Tool::Amd, AMD_RESET).await;
            return output.map_or(
                RemedyOutcome::NotStarted("there is no nvidia-smi or amd-smi".into()),
                outcome,
            );
        };
        let cards = persistent_cards(&modes);
        let set_persistence = async |mode: u8| {
            if let Some(cards) = &cards {
                self.run(Tool::Nvidia, &format!("nvidia-smi -i {cards} -pm {mode}"))
                    .await;
            }
        };
        set_persistence(0).await;
        let output = self.run(Tool::Nvidia, NVIDIA_RESET).await;
        set_persistence(1).await;
        output.map_or(
            RemedyOutcome::NotStarted("nvidia-smi has gone".into()),
            outcome,
        )
    }

    /// The host's own `reboot` stops its services in order. It returns before the machine goes down.
    pub async fn reboot(&self) -> RemedyOutcome {
        match self.in_root(&self.machine.0, "reboot").await {
            (CommandEnd::Exited(0), _) => RemedyOutcome::Ran,
            (CommandEnd::Exited(status), _) if status == i32::from(NOT_FOUND) => {
                RemedyOutcome::NotStarted("the host has no `reboot`".into())
            }
            (end, text) => RemedyOutcome::Failed(failure("reboot", &end, &text)),
        }
    }
}
