//! One node's drain, through `scontrol`.

use std::time::Duration;

use wattchdog_control::evidence::CommandEnd;
use wattchdog_control::slurm::Standing;

use crate::commands::{capture, failure};

/// Slurm ends a health check after a minute.
const TIME_LIMIT: Duration = Duration::from_secs(10);

pub struct SlurmNode {
    scontrol: String,
    pub name: String,
}

/// `scontrol` has no JSON in every version. The reason is free text, on the last of the lines that matter.
pub fn read(shown: &str) -> Option<Standing> {
    let field = |name: &str| shown.lines().find_map(|line| line.trim_start().strip_prefix(name));
    let state = field("State=")?.split(' ').next()?;
    let reason = field("Reason=").unwrap_or_default().trim_end();
    // It ends in who gave it, and when.
    let reason =
        reason.rsplit_once(" [").filter(|(_, stamp)| stamp.contains('@')).map_or(reason, |own| own.0);
    Some(Standing {
        is_drained: state.contains("DRAIN"),
        is_down: ["DOWN", "FAIL", "REBOOT"]
            .iter()
            .any(|word| state.split('+').any(|own| own.starts_with(word))),
        reason: reason.to_owned(),
    })
}

impl SlurmNode {
    /// To `scontrol`, a name may also be a list, a range or `ALL`.
    pub fn new(scontrol: String, name: String) -> Result<Self, String> {
        let is_plain = |own: char| own.is_ascii_alphanumeric() || "-_.".contains(own);
        let is_one = name.starts_with(char::is_alphanumeric)
            && name.chars().all(is_plain)
            && !name.eq_ignore_ascii_case("all");
        if is_one {
            Ok(Self { scontrol, name })
        } else {
            Err(format!("{name:?} is not the name of one node"))
        }
    }

    async fn scontrol(&self, arguments: &str, reason: &str) -> Result<String, String> {
        let environment = [("SCONTROL", &*self.scontrol), ("NODE", &*self.name), ("REASON", reason)];
        match capture(&format!("\"$SCONTROL\" {arguments}"), &environment, TIME_LIMIT).await {
            (CommandEnd::Exited(0), output) => Ok(output),
            (end, output) => Err(failure("scontrol", &end, &output)),
        }
    }

    pub async fn standing(&self) -> Result<Standing, String> {
        let shown = self.scontrol(r#"show node "$NODE""#, "").await?;
        read(&shown).ok_or_else(|| "scontrol shows no state for it".into())
    }

    pub async fn drain(&self, reason: &str) -> Result<(), String> {
        self.scontrol(r#"update nodename="$NODE" state=drain reason="$REASON""#, reason).await.map(drop)
    }

    /// `resume` would also bring up a node that is down.
    pub async fn undrain(&self) -> Result<(), String> {
        self.scontrol(r#"update nodename="$NODE" state=undrain"#, "").await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_and_a_reason_are_read_apart_from_each_other() {
        let shown = |state: &str, reason: &str| {
            read(&format!("NodeName=a Arch=x86_64\n   State={state} ThreadsPerCore=1\n{reason}")).unwrap()
        };
        assert_eq!(shown("IDLE+POWERING_DOWN", "   Comment=State=DRAIN\n"), Standing::default());
        let drained = shown("MIXED+DRAIN", "   Reason=fan [2] is DOWN [root@2026-01-01T00:00:00]\n");
        assert_eq!(drained, Standing { is_drained: true, is_down: false, reason: "fan [2] is DOWN".into() });
        assert!(shown("DOWN*", "").is_down && shown("ALLOCATED+REBOOT_REQUESTED", "").is_down);
    }
}
