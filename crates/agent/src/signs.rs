//! Follows the machine's links, PCIe errors, slowdowns and repeated Xids.

use std::time::Duration;

use tokio::time::Instant;
use wattchdog_adapters::agent::MOST_SIGNS;
use wattchdog_adapters::host;
use wattchdog_adapters::machine::Machine;
use wattchdog_health::signs::{
    Links, PcieErrors, PcieReading, PortReading, RepeatedXids, Sign, Slowdowns,
};
use wattchdog_health::{Evidence, read};

pub(crate) struct Followers {
    /// When the agent started, and the machine's uptime then.
    started: (Instant, Duration),
    links: Links,
    pcie: PcieErrors,
    slowdowns: Slowdowns,
    xids: RepeatedXids,
}

impl Followers {
    pub fn new(machine: &Machine) -> Self {
        Self {
            started: (
                Instant::now(),
                machine.uptime().unwrap_or(host::now().uptime),
            ),
            links: Links::default(),
            pcie: PcieErrors::default(),
            slowdowns: Slowdowns::default(),
            xids: RepeatedXids::default(),
        }
    }

    fn uptime(&self) -> Duration {
        self.started.1 + self.started.0.elapsed()
    }

    pub fn read_counters(&mut self, ports: &[PortReading], pcie: &[PcieReading]) {
        self.links.read(ports, self.uptime());
        self.pcie.read(pcie, self.uptime());
    }

    pub fn read_log(&mut self, line: &str) {
        self.xids.read(line, self.uptime());
    }

    /// `output` is that of a hardware phase, which the gate has asked for.
    pub fn read_cards(&mut self, output: &str) {
        let mut evidence = Evidence::default();
        read::known(&[output], &mut evidence);
        self.slowdowns.read(&evidence.cards, self.uptime());
    }

    pub fn signs(&self) -> Vec<Sign> {
        let now = self.uptime();
        let all = [
            self.links.signs(now),
            self.pcie.signs(now),
            self.slowdowns.signs(now),
            self.xids.signs(now),
        ];
        all.into_iter().flatten().take(MOST_SIGNS).collect()
    }
}
