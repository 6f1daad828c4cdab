//! Counts the kernel's RDMA queue pairs with iproute2's `rdma`, which needs no privilege.

use std::time::Duration;

use serde_json::Value;
use wattchdog_health::checks::CommandEnd;

use crate::commands;
use crate::secrets::quote;

/// An error means "unknown", which is not 0.
pub async fn queue_pairs(device: Option<&str>, time_limit: Duration) -> Result<u64, String> {
    match commands::check("rdma -j resource show", &[], time_limit).await {
        (CommandEnd::Exited(0), output) => count(&output, device),
        (CommandEnd::Exited(127), _) => {
            Err("the `rdma` command of iproute2 is not installed".into())
        }
        (end, output) => Err(commands::failure("`rdma`", &end, &output)),
    }
}

/// Sums the devices in the output of `rdma -j resource show`.
pub fn count(output: &str, device: Option<&str>) -> Result<u64, String> {
    let unreadable = || format!("`rdma` printed: {}", quote(output));
    let mut devices: Vec<Value> = serde_json::from_str(output).map_err(|_| unreadable())?;
    devices.retain(|entry| device.is_none_or(|name| entry["ifname"] == name));
    if devices.is_empty() {
        return Err(
            device.map_or("this host has no RDMA device".into(), |name| {
                format!("this host has no RDMA device {name}")
            }),
        );
    }
    devices
        .iter()
        .try_fold(0u64, |sum, entry| sum.checked_add(entry["qp"].as_u64()?))
        .ok_or_else(unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_CARDS: &str = r#"[{"ifname":"ib0","cq":9,"qp":6},{"ifname":"ib1","qp":11}]"#;

    #[test]
    fn pairs_are_summed_over_all_devices_or_taken_from_one() {
        assert_eq!(count(TWO_CARDS, None), Ok(17));
        assert_eq!(count(TWO_CARDS, Some("ib1")), Ok(11));
    }

    #[test]
    fn what_cannot_be_counted_is_not_zero() {
        assert!(count(TWO_CARDS, Some("ib7")).is_err());
        for output in [
            "[]",
            "",
            "Failed to open NETLINK_RDMA socket",
            r#"[{"ifname":"ib0"}]"#,
        ] {
            assert!(count(output, None).is_err(), "{output}");
        }
    }
}
