//! Asks nvidia-smi for each card's readings, and gives them as nvidia_gpu_exporter's metrics.

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;
use wattchdog_health::checks::CommandEnd;

use super::Poll;
use crate::commands::{capture, failure};

/// The name comes last, since it may hold a comma.
const QUERY: &str = "nvidia-smi --query-gpu=index,uuid,power.draw,utilization.gpu,memory.used,name \
    --format=csv,noheader,nounits";
const MIB: f64 = (1 << 20) as f64;
/// A call that hangs in the driver cannot be killed, so more of them would pile up. This doubles each time.
const PAUSE_AFTER_HANG: Duration = Duration::from_secs(60);

pub struct Driver {
    timeout: Duration,
    hangs_in_a_row: u32,
    not_before: Option<Instant>,
}

impl Driver {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            hangs_in_a_row: 0,
            not_before: None,
        }
    }

    pub async fn poll(&mut self) -> Poll {
        if self.not_before.is_some_and(|time| Instant::now() < time) {
            return Poll::Postponed;
        }
        let time = Timestamp::now();
        let (end, output) = capture(QUERY, &[], self.timeout).await;
        if end == CommandEnd::TimedOut {
            let pause = PAUSE_AFTER_HANG.saturating_mul(2u32.saturating_pow(self.hangs_in_a_row));
            self.not_before = Some(Instant::now() + pause);
            self.hangs_in_a_row += 1;
            return Poll::Failed("it timed out".into());
        }
        self.hangs_in_a_row = 0;
        // With one card lost, nvidia-smi fails and still lists the others.
        let page = String::from_iter(output.lines().filter_map(metrics_of_card));
        if page.is_empty() {
            return Poll::Failed(failure("it listed no readings, and", &end, &output));
        }
        Poll::Read(time, page)
    }
}

/// `None` if the row is no card's. A reading such as `[N/A]` is left out.
fn metrics_of_card(row: &str) -> Option<String> {
    let cells = Vec::from_iter(row.splitn(6, ',').map(str::trim));
    let [index, uuid, watts, percent, mebibytes, name] = cells[..] else {
        return None;
    };
    let index: u32 = index.parse().ok()?;
    let [uuid, name] = [uuid, name].map(|text| text.replace(['"', '\\'], ""));
    let number = |cell: &str| cell.parse::<f64>().ok();
    let readings = [
        ("nvidia_smi_power_draw_watts", number(watts)),
        (
            "nvidia_smi_utilization_gpu_ratio",
            number(percent).map(|percent| percent / 100.0),
        ),
        (
            "nvidia_smi_memory_used_bytes",
            number(mebibytes).map(|mebibytes| mebibytes * MIB),
        ),
    ];
    let mut lines = String::new();
    for (metric, value) in readings {
        if let Some(value) = value {
            let _ = writeln!(
                lines,
                "{metric}{{uuid=\"{uuid}\",index=\"{index}\",name=\"{name}\"}} {value}"
            );
        }
    }
    Some(lines)
}
