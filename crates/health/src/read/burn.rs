//! The results of our own `burn`, as one line of JSON.

use crate::burn::{Conditions, End, FORMAT, GpuResults, Load, Results, TestResult, Throttle};
use crate::speed::cards::Measured;
use crate::{Card, Evidence, Phase, Property, RuleId};

const MARK: &str = "{\"wattchdog_burn\":";
/// A pass must have covered more than this share of the memory that was free.
const LEAST_MEMORY_SHARE: f64 = 0.9;
/// One or two readings may catch a moment that says nothing of the cooling or the power supply.
const LASTING_READINGS: u32 = 3;
/// By then a card has reached the clock that it can keep.
const WARM_SECONDS: f64 = 60.0;

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let mut is_found = false;
    for line in text.lines() {
        let Some(start) = line.find(MARK) else {
            continue;
        };
        is_found = true;
        match serde_json::from_str::<Results>(&line[start..]) {
            Ok(results) if results.format == FORMAT => judge(&results, evidence),
            Ok(_) => evidence.note(
                RuleId::ReportMangled,
                None,
                "burn's results are from a newer release",
            ),
            Err(error) => {
                let rule = if error.is_eof() {
                    RuleId::ReportCut
                } else {
                    RuleId::ReportMangled
                };
                evidence.note(rule, None, &format!("burn's results: {error}"));
            }
        }
    }
    is_found
}

/// The results quote UUIDs and the kernel's errors, which other readers would take for their own.
pub fn without_results(text: &str) -> String {
    text.split_inclusive('\n')
        .filter(|line| !line.contains(MARK))
        .collect()
}

fn judge(results: &Results, evidence: &mut Evidence) {
    for gpu in &results.gpus {
        let card = Card {
            uuid: Some(gpu.uuid.clone()),
            model: Some(gpu.model.clone()).filter(|model| !model.is_empty()),
            is_listed: true,
            is_examined: true,
            ..Card::default()
        };
        let Some(card) = evidence.card(card) else {
            return;
        };
        let mut faults = faults(gpu, results);
        let has_passed = faults.is_empty();
        faults.extend(remarks(gpu));
        for (rule, detail) in faults {
            evidence.note(rule, Some(card), &detail);
        }
        if has_passed {
            evidence.cards[card].is_tested = true;
            evidence.cards[card].measured = Some(Box::new(Measured {
                peers: peers(gpu, results),
                results: gpu.clone(),
            }));
        }
        evidence.phases.insert(Phase::Diagnostics);
    }
    for late in &results.after {
        let card = evidence
            .cards
            .iter()
            .position(|card| late.uuid.is_some() && card.uuid == late.uuid);
        let rule = RuleId::parse(&late.rule);
        if !rule.is(Property::FromLedger) {
            evidence.note(rule, card, &format!("after the load: {}", late.detail));
        }
    }
    evidence.has_card_list |= results.has_every_card;
    stand_in_for_dcgm(evidence);
    evidence.burn = Some(results.clone().into());
}

/// Cards are compared only if all this is the same. A short run ends before the card is hot.
fn peers(gpu: &GpuResults, results: &Results) -> String {
    let limit = gpu
        .power_limit_w
        .map_or(String::new(), |watts| format!(" at {watts:.0} W"));
    let length = if results.seconds < WARM_SECONDS {
        "under a minute"
    } else {
        "a minute or more"
    };
    format!(
        "{}{limit}, {} for {length}, kernels {}",
        gpu.model, gpu.load.main_test, results.kernels
    )
}

/// A card that DCGM skipped has now been tested after all.
fn stand_in_for_dcgm(evidence: &mut Evidence) {
    let cards = &evidence.cards;
    let is_tested = |card: Option<usize>| match card {
        Some(card) => cards[card].is_tested,
        None => cards.iter().all(|card| card.is_tested),
    };
    evidence
        .observations
        .retain(|noted| !(noted.rule.is(Property::BurnMayStandIn) && is_tested(noted.card)));
}

/// Whatever keeps the card from passing.
fn faults(gpu: &GpuResults, results: &Results) -> Vec<(RuleId, String)> {
    let mut faults = Vec::new();
    for test in gpu.load.tests.iter().filter(|test| test.wrong_runs > 0) {
        let detail = format!(
            "{} was wrong in {} of {} runs: {}",
            test.name,
            test.wrong_runs,
            test.runs,
            test.evidence.as_deref().unwrap_or_default()
        );
        faults.push((rule_for_wrong_answer(gpu, test, results), detail));
    }
    if let Some(copy) = &gpu.links.wrong {
        faults.push((RuleId::BurnLink, copy.clone()));
    }
    match &gpu.end {
        End::Finished => faults.extend(gap(&gpu.load).map(|gap| (RuleId::BurnPartial, gap))),
        End::Skipped(why) => faults.push((RuleId::BurnSkipped, why.clone())),
        End::Hung(how) => faults.push((RuleId::BurnHung, how.clone())),
        End::Crashed(how) => faults.push((RuleId::BurnCrashed, how.clone())),
    }
    faults
}

/// A wrong answer condemns its card only if all of these hold:
///
/// 1. It repeats on that card.
/// 2. These kernels have passed on a real GPU of its generation.
/// 3. Another card of its model has passed the same test on the same data, in this run.
fn rule_for_wrong_answer(gpu: &GpuResults, test: &TestResult, results: &Results) -> RuleId {
    let siblings = results
        .gpus
        .iter()
        .filter(|other| other.uuid != gpu.uuid && other.model == gpu.model);
    let controls = Vec::from_iter(siblings.filter_map(|other| other.load.test(&test.name)));
    let has_control_passed = controls
        .iter()
        .any(|control| control.runs > 0 && control.wrong_runs == 0);
    let has_control_met_the_data = controls.iter().any(|control| {
        control.runs > 0
            && control.wrong_runs == 0
            && control.data_sets.covers(test.sets_until_wrong)
    });
    if !controls.is_empty() && !has_control_passed {
        RuleId::BurnAllAlike
    } else if test.wrong_runs == 1 {
        RuleId::BurnWrongOnce
    } else if !gpu.load.is_proven {
        RuleId::BurnUnproven
    } else if has_control_met_the_data {
        RuleId::BurnWrong
    } else if has_control_passed {
        RuleId::BurnUnproven
    } else {
        RuleId::BurnNoControl
    }
}

/// What a run that came to its end has not reached.
fn gap(load: &Load) -> Option<String> {
    if load.tests.is_empty() {
        return Some("no test ran".into());
    }
    for test in &load.tests {
        if let Some(sms) = test.sms.filter(|sms| *sms < load.sms) {
            return Some(format!("{} ran on {sms} of {} SMs", test.name, load.sms));
        }
    }
    let share = load.tested_share();
    let least = if load.shares_host_memory {
        LEAST_MEMORY_SHARE / 2.0
    } else {
        LEAST_MEMORY_SHARE
    };
    (share <= least).then(|| format!("only {:.0}% of the free memory could be had", 100.0 * share))
}

/// What else the run has shown of the card.
fn remarks(gpu: &GpuResults) -> Vec<(RuleId, String)> {
    let mut remarks = throttling(&gpu.load.steady, "the steady load");
    remarks.extend(throttling(&gpu.load.steps, "the steps of load"));
    if !gpu.load.left_out.is_empty() {
        remarks.push((RuleId::BurnOldDriver, gpu.load.left_out.join(", ")));
    }
    if let (Some(before), Some(after)) = (gpu.ecc_before.corrected, gpu.ecc_after.corrected)
        && after > before
    {
        remarks.push((
            RuleId::BurnCorrected,
            format!("the count rose from {before} to {after}"),
        ));
    }
    remarks
}

fn throttling(conditions: &Conditions, load: &str) -> Vec<(RuleId, String)> {
    let mut remarks = Vec::new();
    for (throttle, readings) in &conditions.throttled {
        let rule = match throttle {
            _ if *readings < LASTING_READINGS => continue,
            Throttle::PowerLimit => continue,
            Throttle::SoftwareThermal => RuleId::ThrottleWarm,
            Throttle::HardwareThermal | Throttle::PowerBrake => RuleId::ThrottleHardware,
        };
        remarks.push((
            rule,
            format!(
                "{throttle} in {readings} of {} readings under {load}",
                conditions.readings
            ),
        ));
    }
    remarks
}
