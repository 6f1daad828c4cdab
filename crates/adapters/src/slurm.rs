//! One node's drain and remedy, and the state of the others, through `scontrol`.

use std::time::Duration;

use wattchdog_control::authority::Permit;
use wattchdog_control::authority::slurm::{Availability, ClusterNode, DrainChange};
use wattchdog_control::authority::slurm_repair::Remedy;
use wattchdog_control::gate::RemedyOutcome;
use wattchdog_control::slurm::Standing;
use wattchdog_health::checks::CommandEnd;
use wattchdog_health::ladder::RemedyKind;

use crate::commands::{capture, failure};
use crate::host;
use crate::machine::Machine;
use crate::machine::collector::{Collector, TimeLimit};

/// Slurm ends a health check after a minute. A drain must also end before PostgreSQL takes back the store's lock,
/// which it does after 10 s of silence.
const TIME_LIMIT: Duration = Duration::from_secs(8);
const RESET_TIME: Duration = Duration::from_mins(10);
/// In the state of a node that the controller cannot reach. Older versions write a star.
const SILENT: [&str; 3] = ["NOT_RESPONDING", "*", "UNKNOWN"];

pub struct SlurmNode {
    scontrol: String,
    pub name: String,
}

/// The rest of the first line that begins with `name`.
fn field<'a>(shown: &'a str, name: &str) -> Option<&'a str> {
    shown
        .lines()
        .find_map(|line| line.trim_start().strip_prefix(name))
}

/// `scontrol` has no JSON in every version. The reason is free text, on the last of the lines that matter.
pub fn read(shown: &str) -> Option<Standing> {
    let state = field(shown, "State=")?.split(' ').next()?;
    let reason = field(shown, "Reason=").unwrap_or_default().trim_end();
    // It ends in who gave it, and when.
    let reason = reason
        .rsplit_once(" [")
        .filter(|(_, stamp)| stamp.contains('@'))
        .map_or(reason, |parts| parts.0);
    Some(Standing {
        is_drained: state.contains("DRAIN"),
        is_down: ["DOWN", "FAIL", "REBOOT"]
            .iter()
            .any(|word| state.split('+').any(|part| part.starts_with(word))),
        is_idle: state.starts_with("IDLE") && !state.contains("COMPLETING"),
        reason: reason.to_owned(),
    })
}

/// Reads `scontrol show node`, which has a paragraph for each node. `None` if one of them has no state.
pub fn read_cluster(shown: &str) -> Option<Vec<ClusterNode>> {
    shown
        .strip_prefix("NodeName=")?
        .split("\nNodeName=")
        .map(read_cluster_node)
        .collect()
}

fn read_cluster_node(shown: &str) -> Option<ClusterNode> {
    let standing = read(shown)?;
    let state = field(shown, "State=")?.split(' ').next()?;
    let availability = if standing.is_drained {
        // Even if it has been switched off since, or each drained node would make room for the next.
        Availability::OutOfService
    } else if state.contains("POWER") || state.contains("FUTURE") {
        Availability::Dormant
    } else if standing.is_down || SILENT.iter().any(|mark| state.contains(mark)) {
        Availability::OutOfService
    } else {
        Availability::InService
    };
    // As in `Gres=gpu:h100:8(S:0-1),nic:4`.
    let mut resources = field(shown, "Gres=").unwrap_or_default().split(',');
    Some(ClusterNode {
        name: shown.split_whitespace().next()?.to_owned(),
        has_gpus: resources.any(|resource| resource.trim_end().split(':').next() == Some("gpu")),
        partitions: field(shown, "Partitions=")
            .unwrap_or_default()
            .trim_end()
            .to_owned(),
        availability,
        drained_for: standing.drained_for(),
    })
}

impl SlurmNode {
    /// To `scontrol`, a name may also be a list, a range or `ALL`.
    pub fn new(scontrol: String, name: String) -> Result<Self, String> {
        let is_plain =
            |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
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
        let environment = [
            ("SCONTROL", &*self.scontrol),
            ("NODE", &*self.name),
            ("REASON", reason),
        ];
        match capture(
            &format!("\"$SCONTROL\" {arguments}"),
            &environment,
            TIME_LIMIT,
        )
        .await
        {
            (CommandEnd::Exited(0), output) => Ok(output),
            (end, output) => Err(failure("scontrol", &end, &output)),
        }
    }

    pub async fn standing(&self) -> Result<Standing, String> {
        let shown = self.scontrol(r#"show node "$NODE""#, "").await?;
        read(&shown).ok_or_else(|| "scontrol shows no state for it".into())
    }

    /// Every node of the cluster. `None` if the controller does not list them.
    pub async fn cluster(&self) -> Option<Vec<ClusterNode>> {
        let shown = self.scontrol("show node", "").await.ok()?;
        // Warnings about slurm.conf come first.
        read_cluster(&shown[shown.find("NodeName=")?..])
    }

    pub async fn change(&self, permit: Permit<DrainChange>) -> Result<(), String> {
        let (arguments, reason) = match permit.on() {
            DrainChange::Drain(reason) => (
                r#"update nodename="$NODE" state=drain reason="$REASON""#,
                reason.as_str(),
            ),
            // `resume` would also bring up a node that is down.
            DrainChange::Resume => (r#"update nodename="$NODE" state=undrain"#, ""),
        };
        self.scontrol(arguments, reason).await.map(drop)
    }

    pub async fn remedy(&self, permit: Permit<Remedy>, machine: &Machine) -> RemedyOutcome {
        let collector = Collector {
            machine,
            chroot: false,
            time_limit: TimeLimit::EachTool(RESET_TIME),
        };
        match permit.on().kind {
            _ if permit.expired(host::now()) => {
                RemedyOutcome::NotStarted("its permit had expired".into())
            }
            RemedyKind::Reset => collector.reset().await,
            RemedyKind::Reboot => self
                .reboot(&permit.on().reason)
                .await
                .map_or_else(RemedyOutcome::NotStarted, |()| RemedyOutcome::Ran),
        }
    }

    /// With `ASAP` or a next state, Slurm would put the node back in service untested. Without them, the drain stays.
    async fn reboot(&self, reason: &str) -> Result<(), String> {
        let config = self.scontrol("show config", "").await?;
        if field(&config, "RebootProgram").is_none_or(|program| program.contains("(null)")) {
            return Err("slurm.conf has no RebootProgram".into());
        }
        self.scontrol(r#"reboot reason="$REASON" "$NODE""#, reason)
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_and_a_reason_are_read_apart_from_each_other() {
        let shown = |state: &str, reason: &str| {
            read(&format!(
                "NodeName=a Arch=x86_64\n   State={state} ThreadsPerCore=1\n{reason}"
            ))
            .unwrap()
        };
        assert_eq!(
            shown("IDLE+POWERING_DOWN", "   Comment=State=DRAIN\n"),
            Standing {
                is_idle: true,
                ..Standing::default()
            }
        );
        assert!(!shown("IDLE+COMPLETING+DRAIN", "").is_idle);
        let drained = shown(
            "MIXED+DRAIN",
            "   Reason=fan [2] is DOWN [root@2026-01-01T00:00:00]\n",
        );
        assert_eq!(
            drained,
            Standing {
                is_drained: true,
                is_down: false,
                reason: "fan [2] is DOWN".into(),
                is_idle: false,
            }
        );
        assert!(shown("DOWN*", "").is_down && shown("ALLOCATED+REBOOT_REQUESTED", "").is_down);
    }

    #[test]
    fn each_node_of_a_listing_has_its_own_state_and_resources() {
        use Availability::{Dormant, InService, OutOfService};
        let nodes = [
            ("MIXED", "nic:4,gpu:h100:8(S:0-1)", true, InService),
            ("IDLE+CLOUD", "gpu:8", true, InService),
            ("IDLE", "(null)", false, InService),
            ("IDLE", "gpu_memory:80G", false, InService),
            ("ALLOCATED+DRAIN", "gpu:8", true, OutOfService),
            ("IDLE+NOT_RESPONDING", "gpu:8", true, OutOfService),
            ("DOWN", "gpu:8", true, OutOfService),
            ("IDLE+CLOUD+DRAIN+POWERED_DOWN", "gpu:8", true, OutOfService),
            ("IDLE+CLOUD+POWERED_DOWN", "gpu:8", true, Dormant),
        ];
        let mut shown = String::new();
        let mut expected = Vec::new();
        for (number, (state, gres, has_gpus, availability)) in nodes.into_iter().enumerate() {
            shown += &format!(
                "NodeName=n{number} Arch=x86_64 \n   Gres={gres}\n   State={state} ThreadsPerCore=1\n"
            );
            shown += "   Partitions=a,b \n   Comment=was NodeName=old State=DOWN\n\n";
            expected.push(ClusterNode {
                name: format!("n{number}"),
                has_gpus,
                partitions: "a,b".into(),
                availability,
                drained_for: None,
            });
        }
        assert_eq!(read_cluster(&shown), Some(expected));
        assert_eq!(read_cluster(&format!("{shown}NodeName=cut Arch=")), None);
    }
}
