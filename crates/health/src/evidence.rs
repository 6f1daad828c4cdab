//! Everything that is known of one machine, before any of it is weighed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use wattchdog_text::display::excerpt;

use crate::burn;
use crate::speed::cards::{Measured, PastRun};
use crate::{GpuUuid, PciAddress, Phase, Property, Readings, RuleId, Serial, Slowdown, Verdict};

/// More cards than this are no one machine's.
pub(crate) const MOST_CARDS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Card {
    pub uuid: Option<GpuUuid>,
    pub serial: Option<Serial>,
    pub model: Option<String>,
    pub pci: Option<PciAddress>,
    pub index: Option<u32>,
    /// A tool listed it, and did not only mention its address in an error.
    pub is_listed: bool,
    /// Something was read of its health; it passed a test of its hardware.
    pub is_examined: bool,
    pub is_tested: bool,
    pub is_in_use: bool,
    pub pcie_width: Option<u32>,
    pub active_nvlinks: Option<u32>,
    pub readings: Readings,
    pub slowdown: Slowdown,
    pub measured: Option<Box<Measured>>,
}

#[derive(Clone)]
pub struct Observation {
    pub rule: RuleId,
    /// Its place among the cards.
    pub card: Option<usize>,
    pub detail: String,
    pub count: usize,
    /// Only the kernel's log shows it.
    pub is_logged: bool,
}

#[derive(Clone, Default)]
pub struct Host {
    pub cpus: Option<u32>,
    pub memory_gib: Option<f64>,
    pub disk_free_gib: Option<f64>,
}

#[derive(Clone)]
pub struct Port {
    /// The adapter's model and the link layer. Ports of one kind have one job.
    pub kind: String,
    /// The same for the ports of one physical adapter.
    pub adapter: String,
    pub link: Link,
    /// As the tool wrote it.
    pub state: String,
    pub gbps: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Up,
    /// It is switched off. An Ethernet port without a cable may show this too.
    Disabled,
    /// It is on, and finds nothing at the other end.
    Polling,
    /// It has a cable, and does not become active.
    Stuck,
}

/// The largest message of an nccl-tests run that finished.
#[derive(Clone)]
pub struct Bandwidth {
    pub bytes: f64,
    pub bus_gbps: f64,
    /// How long one collective of that size took, if the log says.
    pub seconds: Option<f64>,
    pub is_all_reduce: bool,
    /// The test cut its largest message down to what the cards' memory holds.
    pub is_reduced: bool,
    /// The test compared the results with the right values.
    pub is_checked: bool,
    pub ranks: usize,
    /// Those that its ranks ran on, as they name themselves.
    pub hosts: BTreeSet<String>,
    pub model: String,
}

#[derive(Clone, Default)]
pub struct Evidence {
    pub cards: Vec<Card>,
    pub observations: Vec<Observation>,
    /// Those that there is evidence for.
    pub phases: BTreeSet<Phase>,
    /// Some tool listed all the GPUs that it could see.
    pub has_card_list: bool,
    pub host: Host,
    /// By name. `None` if the ports were not read.
    pub ports: Option<BTreeMap<String, Port>>,
    /// The version of the GPUs' driver.
    pub driver: Option<String>,
    /// Cards on the PCI bus that belong to a virtual machine, or that this container was not given.
    pub gpus_out_of_reach: usize,
    /// amd-smi's index for each further partition of a card, and that card's place.
    pub partitions: BTreeMap<u32, usize>,
    pub bandwidths: Vec<Bandwidth>,
    /// The boot that a log names.
    pub boot: Option<String>,
    /// Short names of what a live check reads, and the saved output lacks.
    pub not_given: Vec<&'static str>,
    /// From the ledger: those that the measured cards are compared with.
    pub past_runs: Arc<[PastRun]>,
    /// The latest run of `burn`.
    pub burn: Option<Arc<burn::Results>>,
}

impl Card {
    /// `GPU 3 (GPU-…)`, or whatever is known.
    pub fn name(&self) -> String {
        let id = self.uuid.as_ref().map(|uuid| uuid.as_str().to_owned());
        let id = id.or(self
            .serial
            .as_ref()
            .map(|serial| format!("serial {}", serial.as_str())));
        match (self.index, id.or(self.pci.map(|pci| format!("at {pci}")))) {
            (Some(index), Some(id)) => format!("GPU {index} ({id})"),
            (Some(index), None) => format!("GPU {index}"),
            (None, Some(id)) if id.starts_with("GPU-") => id,
            (None, id) => format!("GPU {}", id.unwrap_or_default()),
        }
    }

    fn absorb(&mut self, other: Self) {
        *self = Self {
            uuid: self.uuid.take().or(other.uuid),
            serial: self.serial.take().or(other.serial),
            model: self.model.take().or(other.model),
            pci: self.pci.or(other.pci),
            index: self.index.or(other.index),
            is_listed: self.is_listed || other.is_listed,
            is_examined: self.is_examined || other.is_examined,
            is_tested: self.is_tested || other.is_tested,
            is_in_use: self.is_in_use || other.is_in_use,
            pcie_width: other.pcie_width.or(self.pcie_width),
            active_nvlinks: other.active_nvlinks.or(self.active_nvlinks),
            readings: other.readings.or(self.readings),
            slowdown: self.slowdown.and(other.slowdown),
            measured: other.measured.or(self.measured.take()),
        };
    }
}

/// `None` unless both are known.
fn same<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> Option<bool> {
    Some(a.as_ref()? == b.as_ref()?)
}

impl Evidence {
    pub fn has(&self, rule: &RuleId) -> bool {
        self.observations
            .iter()
            .any(|observation| observation.rule == *rule)
    }

    /// Whether a tool listed all the GPUs that it could see, and none of that list is missing.
    pub(crate) fn has_whole_card_list(&self) -> bool {
        self.has_card_list
            && !self
                .observations
                .iter()
                .any(|observation| observation.rule.is(Property::Gap))
    }

    /// The places of the cards whose UUID or PCI address is in `text`.
    pub fn named_in(&self, text: &str) -> Vec<usize> {
        let lower = text.to_lowercase();
        let addresses = Vec::from_iter(text.split([' ', ',', ';']).filter_map(PciAddress::find));
        let is_named = |card: &Card| {
            card.uuid
                .as_ref()
                .is_some_and(|uuid| lower.contains(&uuid.as_str().to_lowercase()))
                || card.pci.is_some_and(|pci| addresses.contains(&pci))
        };
        (0..self.cards.len())
            .filter(|at| is_named(&self.cards[*at]))
            .collect()
    }

    /// Joins it to the one known card that it must be, or adds it. Where two could be meant it stays
    /// apart, since a fault must never land on a neighbour.
    pub fn card(&mut self, new: Card) -> Option<usize> {
        let only = |fits: &dyn Fn(&Card) -> bool| {
            let mut fitting = self
                .cards
                .iter()
                .enumerate()
                .filter(|(_, old)| fits(old))
                .map(|(at, _)| at);
            fitting.next().filter(|_| fitting.next().is_none())
        };
        let could_be = |old: &Card| {
            ![
                same(&old.uuid, &new.uuid),
                same(&old.serial, &new.serial),
                same(&old.pci, &new.pci),
            ]
            .contains(&Some(false))
        };
        let at = only(&|old| same(&old.uuid, &new.uuid) == Some(true))
            .or_else(|| only(&|old| could_be(old) && same(&old.pci, &new.pci) == Some(true)))
            .or_else(|| only(&|old| could_be(old) && same(&old.index, &new.index) == Some(true)))
            .or_else(|| {
                // Two tools may number the cards differently, but one tool's two numbers are two GPUs.
                let are_of_one_tool = |old: &Card| old.uuid.is_some() == new.uuid.is_some();
                let on_board = only(&|old| same(&old.serial, &new.serial) == Some(true))?;
                Some(on_board).filter(|at| {
                    could_be(&self.cards[*at])
                        && !are_of_one_tool(&self.cards[*at])
                        && !self.cards[*at].is_tested
                })
            });
        match at {
            Some(at) => self.cards[at].absorb(new),
            None if self.cards.len() < MOST_CARDS => self.cards.push(new),
            None => {
                self.note(
                    RuleId::ReportMangled,
                    None,
                    &format!("it names more than {MOST_CARDS} GPUs"),
                );
                return None;
            }
        }
        at.or(Some(self.cards.len() - 1))
    }

    /// Where it is not sure whose these readings are, they hold the machine and condemn no card.
    pub fn doubt(&mut self, cards: &[usize], why: &str) {
        let condemns = |rule: &RuleId| {
            rule.default_verdict() == Verdict::Condemn && !rule.is(Property::FromLedger)
        };
        for observation in self.observations.iter_mut().filter(|observation| {
            observation.card.is_some_and(|card| cards.contains(&card))
                && condemns(&observation.rule)
        }) {
            (observation.rule, observation.detail) = (
                RuleId::ReportDoubtful,
                format!("{}, but {why}", observation.detail),
            );
        }
    }

    /// The first evidence for each rule and card is kept, and the rest counted.
    pub fn note(&mut self, rule: RuleId, card: Option<usize>, detail: &str) {
        self.observe(rule, card, detail).is_logged = false;
    }

    /// As [`Self::note`], for a line of the kernel's log.
    pub(crate) fn note_logged(&mut self, rule: RuleId, card: Option<usize>, line: &str) {
        self.observe(rule, card, line);
    }

    fn observe(&mut self, rule: RuleId, card: Option<usize>, detail: &str) -> &mut Observation {
        let known = self
            .observations
            .iter()
            .rposition(|old| old.card == card && old.rule == rule);
        let Some(known) = known else {
            let detail = excerpt(detail, 400);
            return self.observations.push_mut(Observation {
                rule,
                card,
                detail,
                count: 1,
                is_logged: true,
            });
        };
        self.observations[known].count += 1;
        &mut self.observations[known]
    }
}
