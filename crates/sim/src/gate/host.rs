//! A physical machine, and what its tools print.

use wattchdog_health::Phase;

const HARDWARE_FIELDS: &str = "uuid, remapped_rows.pending, remapped_rows.failure, pcie.link.width.current, pcie.link.width.max";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flaw {
    #[default]
    None,
    /// Its second card returns wrong data under test.
    BadCard,
    /// Its second card has a memory repair pending. A reset mends it if this is true.
    NeedsReset(bool),
    /// Its second card's row remapping has failed, which the hardware phase shows.
    FailedRemap,
    /// Its second card's PCIe link has 4 lanes of 16.
    NarrowLink,
    /// DCGM finds a driver that must not be loaded, and says so for every card.
    Setting,
    /// Its collective fails, naming no card.
    BadCollective,
    /// Its network has half the speed of the others'.
    SlowNetwork,
    MissingCard,
    /// Its last card is missing, and nvidia-smi says that it cannot reach one.
    LostCard,
    Silent,
    /// It never answers in this phase, and keeps the command from ending.
    Hangs(Phase),
    /// DCGM is not installed.
    NoDcgm,
    /// Its diagnostics command prints this.
    Prints(&'static str),
    /// DCGM tests only its first card.
    PartlyTested,
    /// From the hardware phase on, its name reaches this other host.
    Misrouted(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Host {
    /// Its cards' identities follow from this.
    pub number: u32,
    pub cards: u32,
    pub flaw: Flaw,
}

/// What `all_reduce_perf` prints for one message of 8 GiB, with a rank on each host.
pub fn nccl_log(hosts: &[&str], bus_gbps: f64) -> String {
    const BYTES: u64 = 8 << 30;
    let mut log = format!(
        "# nThread 1 nGpus 1 minBytes {BYTES} maxBytes {BYTES} step: 2(factor) warmup iters: 1 iters: 20 agg iters: 1 validation: 1 graph: 0\n#\n# Using devices\n"
    );
    for (rank, host) in hosts.iter().enumerate() {
        log += &format!(
            "#  Rank {rank:2} Group  0 Pid      7 on {host:>10} device  0 [0000:18:00] NVIDIA H100 80GB HBM3\n"
        );
    }
    let half = format!(
        "{:7.0}  {bus_gbps:6.2}  {bus_gbps:6.2}       0",
        BYTES as f64 / bus_gbps / 1e3
    );
    log += "#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong\n";
    log + &format!(
        "{BYTES:12}  {:12}     float     sum      -1  {half}  {half}\n# Out of bounds values : 0 OK\n# Avg bus bandwidth    : {bus_gbps}\n",
        BYTES / 4
    )
}

impl Host {
    pub fn new(number: u32, flaw: Flaw) -> Self {
        Self {
            number,
            cards: 8,
            flaw,
        }
    }

    pub fn uuid(&self, card: u32) -> String {
        let mixed = (u64::from(self.number) << 8 | u64::from(card))
            .wrapping_add(1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        format!(
            "GPU-{:08x}-{:04x}-4d1e-8a7b-{:08x}{card:02x}c7",
            mixed >> 32,
            mixed >> 16 & 0xffff,
            self.number
        )
    }

    pub fn serial(&self, card: u32) -> String {
        format!("165{:08}{card:02}", self.number)
    }

    /// As an agent asks for it.
    pub fn identity(&self) -> String {
        let row = |card| {
            format!(
                "{card}, {}, {}, 00000000:1{card}:00.0, NVIDIA H100\n",
                self.uuid(card),
                self.serial(card)
            )
        };
        "index, uuid, serial, pci.bus_id, name\n".to_owned()
            + &String::from_iter((0..self.cards).map(row))
    }

    /// The kernel's record of an error on the second card.
    pub fn xid(number: u64, code: u32) -> String {
        format!("4,{number},5000,-;NVRM: Xid (PCI:0000:11:00): {code}, pid=7, name=python")
    }

    /// The one that a flaw is on.
    pub fn suspect(&self) -> String {
        self.uuid(1)
    }

    /// `is_test_broken` fails the second card of every host.
    pub fn prints(&self, phase: Phase, is_test_broken: bool) -> Option<String> {
        let cards =
            0..self.cards - u32::from(matches!(self.flaw, Flaw::MissingCard | Flaw::LostCard));
        let rows = |header: &str, row: &dyn Fn(u32) -> String| {
            Vec::from_iter(
                [header.to_owned()]
                    .into_iter()
                    .chain(cards.clone().map(row)),
            )
            .join("\n")
                + "\n"
        };
        Some(match (phase, self.flaw) {
            (_, Flaw::Silent) => return None,
            (_, Flaw::Hangs(hangs_in)) if hangs_in == phase => return None,
            (Phase::Identity, Flaw::LostCard) => {
                let lost = format!("Unable to determine the device handle for GPU0000:1{}:00.0: Unknown Error\n", cards.end);
                Self { flaw: Flaw::MissingCard, ..*self }.prints(phase, false)? + &lost
            }
            (Phase::Identity, _) => rows("uuid, serial, name", &|card| {
                format!("{}, {}, NVIDIA H100 80GB HBM3", self.uuid(card), self.serial(card))
            }),
            (_, Flaw::Misrouted(number)) => return Self { number, flaw: Flaw::None, ..*self }.prints(phase, true),
            (Phase::Host, _) => "CPU(s): 192\nMemTotal: 2113478656 kB\n".into(),
            (Phase::Hardware, flaw) => rows(HARDWARE_FIELDS, &|card| {
                let flaw = if card == 1 { flaw } else { Flaw::None };
                let pending = if matches!(flaw, Flaw::NeedsReset(_)) { "Yes" } else { "No" };
                let failure = if flaw == Flaw::FailedRemap { "Yes" } else { "No" };
                let lanes = if flaw == Flaw::NarrowLink { 4 } else { 16 };
                format!("{}, {pending}, {failure}, {lanes}, 16", self.uuid(card))
            }),
            (Phase::Diagnostics, Flaw::NoDcgm) => "bash: line 1: dcgmi: command not found\n".into(),
            (Phase::Diagnostics, Flaw::Prints(text)) => text.into(),
            (Phase::Diagnostics, Flaw::PartlyTested) => Self { cards: 1, ..*self }.dcgm(None),
            (Phase::Diagnostics, Flaw::Setting) => self.dcgm(Some((23, "Found driver on the denylist: nouveau"))),
            (Phase::Diagnostics, flaw) => {
                let fails = is_test_broken || flaw == Flaw::BadCard;
                self.dcgm(fails.then_some((58, "A memory mismatch was detected")))
            }
            (Phase::Network, Flaw::BadCollective) => {
                "# nThread 1 nGpus 8 minBytes 8 maxBytes 8589934592\nnode: Test NCCL failure common.cu:1005 'unhandled system error'\n".into()
            }
            (Phase::Network, _) => "CA 'mlx5_0'\n\tNumber of ports: 1\n\tPort 1:\n\t\tState: Active\n\t\tPhysical state: LinkUp\n\t\tRate: 400\n\t\tLink layer: InfiniBand\n".into(),
        })
    }

    fn dcgm(&self, error: Option<(u32, &str)>) -> String {
        let each =
            |item: &dyn Fn(u32) -> String| Vec::from_iter((0..self.cards).map(item)).join(",\n");
        let serials = each(&|card| format!(r#""{card}": "{}""#, self.serial(card)));
        let results = each(
            &|card| match error.filter(|_| card == 1 || self.flaw == Flaw::Setting) {
                Some((id, text)) => {
                    format!(
                        r#"{{"gpu_id": "{card}", "status": "Fail", "warnings": [{{"error_id": {id}, "warning": "{text}"}}]}}"#
                    )
                }
                None => format!(r#"{{"gpu_id": "{card}", "status": "Pass"}}"#),
            },
        );
        let tests = format!(
            r#"[{{"category": "Hardware", "tests": [{{"name": "GPU Memory", "results": [{results}]}}]}}]"#
        );
        format!(
            "{{\n\"DCGM GPU Diagnostic\": {{\"test_categories\": {tests}}},\n\"GPU Device Serials\": {{{serials}}}\n}}\n"
        )
    }
}
