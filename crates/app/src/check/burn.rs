//! Runs `burn` on a machine's cards: the load on all of them at once, and then each one's links.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use wattchdog_adapters::machine::burn::{self, Limits};
use wattchdog_burn::{Order, Task};
use wattchdog_health::burn::{EccCounts, End, FORMAT, GpuResults, LateFinding, Results};
use wattchdog_health::{Card, Evidence, GpuUuid, Judgement};
use wattchdog_report::burn::Trace;

use super::burn_progress::Progress;

pub const USUAL_LENGTH: Duration = Duration::from_mins(2);
/// Eight processes that each make a context and compile the kernels take up to a minute.
pub const USUAL_SILENCE: Duration = Duration::from_secs(90);
/// For all that a child does apart from its load.
const OVERHEAD: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct Plan {
    pub length: Duration,
    /// Every card gets the same data.
    pub seed: u32,
    pub silence: Duration,
    /// Indexes or UUIDs. Empty is every card.
    pub only: Vec<String>,
}

impl Plan {
    pub fn new(length: Duration) -> Self {
        Self {
            length,
            seed: fastrand::u32(..),
            silence: USUAL_SILENCE,
            only: Vec::new(),
        }
    }

    /// One of `only` that names no card.
    pub fn unknown_name(&self, cards: &[Card]) -> Option<&String> {
        self.only
            .iter()
            .find(|name| !cards.iter().any(|card| is_named(card, name)))
    }

    fn has(&self, card: &Card) -> bool {
        card.is_listed
            && (self.only.is_empty() || self.only.iter().any(|name| is_named(card, name)))
    }
}

fn is_named(card: &Card, name: &str) -> bool {
    match name.parse::<u32>() {
        Ok(index) => card.index == Some(index),
        Err(_) => card.uuid.is_some() && card.uuid == GpuUuid::parse(name),
    }
}

fn ecc(card: &Card) -> EccCounts {
    EccCounts {
        corrected: card.readings.ecc_corrected,
        uncorrected: card.readings.ecc_uncorrected,
    }
}

/// A chosen card that has no UUID, by which CUDA would know it.
pub fn unnamed_card<'a>(plan: &Plan, evidence: &'a Evidence) -> Option<&'a Card> {
    evidence
        .cards
        .iter()
        .find(|card| plan.has(card) && card.uuid.is_none())
}

/// Each chosen card, before its test. One that must not be loaded has its end already.
fn chosen(plan: &Plan, evidence: &Evidence, judgement: &Judgement) -> Vec<GpuResults> {
    let results = |(place, card): (usize, &Card)| {
        let needs_remedy = judgement
            .findings
            .iter()
            .find(|finding| finding.card == Some(place) && finding.verdict.is_strike());
        let end = match needs_remedy {
            _ if card.is_in_use => End::Skipped("it is in use".into()),
            Some(finding) => End::Skipped(format!(
                "it has a fault already ({}), and a load could hang the machine",
                finding.rule
            )),
            None => End::Finished,
        };
        Some(GpuResults {
            uuid: card.uuid.clone()?,
            model: card.model.clone().unwrap_or_default(),
            power_limit_w: card.readings.power_limit_w,
            end,
            load: Default::default(),
            links: Default::default(),
            ecc_before: ecc(card),
            ecc_after: EccCounts::default(),
        })
    };
    evidence
        .cards
        .iter()
        .enumerate()
        .filter(|(_, card)| plan.has(card))
        .filter_map(results)
        .collect()
}

pub async fn run(
    plan: &Plan,
    evidence: &Evidence,
    judgement: &Judgement,
) -> (Results, BTreeMap<GpuUuid, Trace>) {
    let mut gpus = chosen(plan, evidence, judgement);
    let limits = Limits {
        silence: plan.silence,
        whole_task: 3 * plan.length + OVERHEAD,
    };
    let progress = Progress::new(plan.length);
    let run_task = async |gpu: &GpuUuid, task| {
        let order = Order {
            gpu: gpu.clone(),
            seed: plan.seed,
            task,
        };
        let ended = burn::run(&order, limits, |update| progress.note(gpu, update)).await;
        progress.note_end(gpu);
        ended
    };

    let load = async |gpu: &mut GpuResults| {
        let (update, end) = run_task(&gpu.uuid, Task::Load(plan.length)).await;
        gpu.load = update.load;
        gpu.end = end;
    };
    join_all(
        gpus.iter_mut()
            .filter(|gpu| gpu.end == End::Finished)
            .map(load),
    )
    .await;

    // One at a time, since cards share PCIe switches. A card with bad memory would seem to have a bad link.
    let mut sound = Vec::from_iter(
        gpus.iter_mut()
            .filter(|gpu| gpu.end == End::Finished && !gpu.load.has_wrong_answer()),
    );
    let mut peers = Vec::from_iter(sound.iter().map(|gpu| gpu.uuid.clone()));
    for gpu in &mut sound {
        let after = peers
            .iter()
            .cycle()
            .skip_while(|peer| **peer != gpu.uuid)
            .nth(1);
        let peer = after.filter(|peer| **peer != gpu.uuid).cloned();
        let (update, end) = run_task(&gpu.uuid, Task::Links { peer }).await;
        gpu.links = update.links;
        gpu.end = end;
        if gpu.end != End::Finished {
            peers.retain(|peer| *peer != gpu.uuid);
        }
    }

    let results = Results {
        format: FORMAT,
        kernels: wattchdog_burn::kernels_digest(),
        seed: plan.seed,
        seconds: plan.length.as_secs_f64(),
        has_every_card: gpus.len() == evidence.cards.iter().filter(|card| card.is_listed).count(),
        gpus,
        after: Vec::new(),
    };
    (results, progress.finish())
}

/// Adds what a second reading of the machine shows, and the first did not.
pub fn compare_readings(results: &mut Results, before: &Evidence, after: &Evidence) {
    for gpu in &mut results.gpus {
        if let Some(card) = after
            .cards
            .iter()
            .find(|card| card.uuid.as_ref() == Some(&gpu.uuid))
        {
            gpu.ecc_after = ecc(card);
        }
    }
    // A lost card gives only its address.
    let uuid = |card: &Card| {
        let known = before
            .cards
            .iter()
            .find(|known| card.pci.is_some() && known.pci == card.pci);
        card.uuid.clone().or_else(|| known?.uuid.clone())
    };
    for late in &after.observations {
        let late_uuid = late.card.and_then(|card| uuid(&after.cards[card]));
        let was_known = before.observations.iter().any(|known| {
            known.rule == late.rule
                && known.count >= late.count
                && known.card.and_then(|card| uuid(&before.cards[card])) == late_uuid
        });
        if !was_known {
            results.after.push(LateFinding {
                rule: late.rule.to_string(),
                uuid: late_uuid,
                detail: late.detail.clone(),
            });
        }
    }
    for gpu in results.gpus.iter().filter(|_| after.has_card_list) {
        if !after
            .cards
            .iter()
            .any(|card| uuid(card).as_ref() == Some(&gpu.uuid))
        {
            let rule = wattchdog_health::RuleId::GpuLost.to_string();
            results.after.push(LateFinding {
                rule,
                uuid: Some(gpu.uuid.clone()),
                detail: "the driver no longer lists it".into(),
            });
        }
    }
}
