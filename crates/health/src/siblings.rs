//! Compares each card with its siblings: the machine's other cards of the same model and memory size.

use std::collections::BTreeMap;

use crate::profile::Shortfall;
use crate::{Card, Evidence, Profile, RuleId, slowdown};

/// Words in the names of cards for desktops and workstations.
const DESKTOP_WORDS: [&str; 6] = ["GEFORCE", "GTX", "RTX", "QUADRO", "TITAN", "RADEON"];
/// Words in the names of SXM and OAM modules, unless the name also has one of `SLOTTED_WORDS`.
const MODULE_WORDS: [&str; 8] = ["SXM", "HBM3", "H20", "H800", "B200", "B300", "MI25", "MI3"];
const SLOTTED_WORDS: [&str; 2] = ["PCIE", "NVL"];
/// With fewer cards than this in slots, nothing says which of them is the odd one.
const LEAST_SLOTTED_CARDS: usize = 4;
/// A power limit above this share of the siblings' costs too little speed to be a fault.
const LEAST_POWER_SHARE: f64 = 0.9;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FormFactor {
    /// On a baseboard, which wires, powers and cools every module alike.
    Module,
    /// A data-centre card in a PCIe slot. Servers mostly have slots of one kind.
    Slotted,
    /// Its machine's slots and airflow differ by design, and its link may narrow while it is idle.
    Desktop,
}

impl FormFactor {
    pub fn of(model: &str) -> Self {
        let model = model.to_uppercase();
        let has = |words: &[&str]| words.iter().any(|word| model.contains(word));
        if has(&DESKTOP_WORDS) && !has(&["SERVER"]) {
            Self::Desktop
        } else if has(&MODULE_WORDS) && !has(&SLOTTED_WORDS) {
            Self::Module
        } else {
            Self::Slotted
        }
    }

    /// Whether `agreeing` of `all` cards are enough to say what is usual for the machine.
    fn is_quorum(self, agreeing: usize, all: usize) -> bool {
        match self {
            Self::Module => 2 * agreeing >= all,
            Self::Slotted => all >= LEAST_SLOTTED_CARDS && 4 * agreeing >= 3 * all,
            Self::Desktop => false,
        }
    }
}

struct Siblings<'a> {
    form_factor: FormFactor,
    /// Each with its place in the evidence.
    cards: Vec<(usize, &'a Card)>,
}

pub(crate) fn shortfalls(evidence: &Evidence, profile: &Profile) -> Vec<Shortfall> {
    let mut models = BTreeMap::<_, Vec<_>>::new();
    for (at, card) in evidence.cards.iter().enumerate() {
        if let Some(model) = &card.model {
            models
                .entry((model, card.readings.memory_mib))
                .or_default()
                .push((at, card));
        }
    }
    let mut shortfalls = Vec::new();
    for ((model, _), cards) in models {
        let siblings = Siblings {
            form_factor: FormFactor::of(model),
            cards,
        };
        // A profile's width says what the machine was built with.
        if profile.pcie_width.is_none() {
            shortfalls.extend(siblings.narrow_links());
        }
        shortfalls.extend(siblings.low_power_limits());
        shortfalls.extend(siblings.thermal_slowdowns());
    }
    shortfalls
}

impl Siblings<'_> {
    /// The highest value that a quorum of the cards reach, and how many reach it.
    fn usual(&self, value: impl Fn(&Card) -> Option<f64>) -> Option<(f64, usize)> {
        let mut values = Vec::from_iter(self.cards.iter().filter_map(|(_, card)| value(card)));
        values.sort_by(|a, b| b.total_cmp(a));
        let quorum =
            (1..=values.len()).find(|count| self.form_factor.is_quorum(*count, values.len()))?;
        let usual = values[quorum - 1];
        Some((
            usual,
            values.iter().filter(|value| **value >= usual).count(),
        ))
    }

    fn narrow_links(&self) -> Vec<Shortfall> {
        let width = |card: &Card| card.pcie_width.map(f64::from);
        let usual = match self.form_factor {
            // No module is wired wider than the others, so one wide link shows what all should have.
            FormFactor::Module => {
                let widest = self
                    .cards
                    .iter()
                    .filter_map(|(_, card)| width(card))
                    .fold(0.0, f64::max);
                Some((
                    widest,
                    self.cards
                        .iter()
                        .filter(|(_, card)| width(card) == Some(widest))
                        .count(),
                ))
            }
            FormFactor::Slotted | FormFactor::Desktop => self.usual(width),
        };
        let Some((usual, count)) = usual else {
            return Vec::new();
        };
        let narrow = self.cards.iter().filter_map(|(at, card)| {
            let lanes = width(card).filter(|lanes| *lanes < usual)?;
            Some((
                RuleId::PcieWidth,
                Some(*at),
                format!("x{lanes}, beside {count} of its model at x{usual}"),
            ))
        });
        narrow.collect()
    }

    fn low_power_limits(&self) -> Vec<Shortfall> {
        // The second die of an MI250 has no limit of its own, and gives 0.
        let limit = |card: &Card| card.readings.power_limit_w.filter(|watts| *watts > 0.0);
        let Some((usual, count)) = self.usual(limit) else {
            return Vec::new();
        };
        let low = self.cards.iter().filter_map(|(at, card)| {
            let watts = limit(card).filter(|watts| *watts < LEAST_POWER_SHARE * usual)?;
            Some((
                RuleId::PowerLimit,
                Some(*at),
                format!("{watts} W, beside {count} of its model at {usual} W"),
            ))
        });
        low.collect()
    }

    fn thermal_slowdowns(&self) -> Vec<Shortfall> {
        let mut shortfalls = Vec::new();
        for (at, card) in self
            .cards
            .iter()
            .filter(|(_, card)| slowdown::is_slowed_by_driver(card))
        {
            // An idle sibling says nothing of how a busy card should fare.
            let comparable = self
                .cards
                .iter()
                .filter(|(_, other)| other.is_in_use || !card.is_in_use);
            let flags =
                Vec::from_iter(comparable.map(|(_, other)| other.slowdown.is_software_thermal));
            let unslowed = flags.iter().filter(|is_slowed| !**is_slowed).count();
            let degrees = card
                .readings
                .temperature_c
                .map(|degrees| format!(" at {degrees} C"));
            let seen = format!(
                "SW Thermal Slowdown is active{}",
                degrees.unwrap_or_default()
            );
            if self.form_factor != FormFactor::Desktop && 2 * unslowed >= flags.len() {
                let detail = format!("{seen}, beside {unslowed} of its model without it");
                shortfalls.push((RuleId::ThrottleThermal, Some(*at), detail));
            } else {
                shortfalls.push((RuleId::ThrottleWarm, Some(*at), seen));
            }
        }
        shortfalls
    }
}
