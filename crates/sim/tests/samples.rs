//! A real year of faults, replayed through the gate. Set `WATTCHDOG_SAMPLES` to the folder of samples.
//!
//! `docs/repair.md` has the figures, and what is assumed. `--nocapture` prints them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use wattchdog_control::gate::{Policy, RemedyRunner, RepairPolicy};
use wattchdog_health::ladder::RemedyKind;
use wattchdog_health::reliability::REPEAT_WITHIN;
use wattchdog_sim::gate::{Flaw, Harness, Host, Symptom, enforcing, simulate_gate};
use wattchdog_sim::{hours, minutes};

/// Good nodes, which serve as controls.
const PEERS: usize = 4;
const LOOK_EVERY: Duration = Duration::from_secs(30);

struct Fault {
    at: Duration,
    symptom: Symptom,
    /// How long its repair really took.
    hours: f64,
}

#[derive(Debug, Default)]
struct Year {
    /// Those that struck a machine that was still ours.
    faults: u32,
    /// Of these, those within a week of the one before.
    repeats: u32,
    /// Repeats that got more than the remedy that their verdict calls for.
    caught: u32,
    /// Faults of machines that had been replaced by then.
    avoided: u32,
    replaced: u32,
    /// Of those, the machines that had no later fault.
    replaced_in_vain: u32,
    hours_lost: f64,
}

/// `None` for a fault that leaves no sign that an agent follows.
fn symptom(description: &str) -> Option<Symptom> {
    Some(match description {
        "GPU DBE(Double Bit ECC) > Threshold" => Symptom::Xid(48),
        "GPU xid Error" | "nvidia-smi Timeout" => Symptom::Xid(119),
        "GPU Lost" | "GPU device not found" | "GPU device unknow error" => Symptom::Xid(79),
        "Link Down" => Symptom::FlappingLink,
        _ => return None,
    })
}

/// By node, in order of time.
fn read_faults() -> BTreeMap<String, Vec<Fault>> {
    let folder =
        std::env::var("WATTCHDOG_SAMPLES").expect("WATTCHDOG_SAMPLES names the folder of samples");
    let file = std::fs::read(format!("{folder}/fleet/infinitehbd-faults.json")).unwrap();
    let events: Vec<Value> = serde_json::from_slice(&file).unwrap();
    let day = |event: &Value| event["event_time"].as_f64().unwrap();
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for start in events
        .iter()
        .filter(|event| event["event_type"] == "fault_start")
    {
        let Some(symptom) = symptom(start["fault_type"]["Desc"].as_str().unwrap()) else {
            continue;
        };
        let is_its_end = |end: &&Value| {
            end["event_type"] == "fault_end"
                && end["node_id"] == start["node_id"]
                && end["fault_type"] == start["fault_type"]
                && day(end) >= day(start)
        };
        let end = events.iter().find(is_its_end).unwrap();
        let fault = Fault {
            at: Duration::from_secs_f64(day(start) * 86_400.0),
            symptom,
            hours: 24.0 * (day(end) - day(start)),
        };
        nodes
            .entry(start["node_id"].as_str().unwrap().to_owned())
            .or_default()
            .push(fault);
    }
    nodes
}

fn in_service(harness: &Harness) -> usize {
    let cloud_state = harness.cloud.cloud_state();
    cloud_state
        .instances
        .values()
        .filter(|instance| !instance.node.is_gated())
        .count()
}

/// Until the fleet is whole again, with this machine or with another.
async fn time_out_of_service(harness: &Harness) -> Duration {
    let began = harness.elapsed();
    harness.pass(LOOK_EVERY).await;
    while in_service(harness) <= PEERS {
        assert!(
            harness.elapsed() < began + hours(12),
            "{:#?}",
            harness.tables().node_records
        );
        harness.pass(LOOK_EVERY).await;
    }
    harness.elapsed() - began
}

fn replay(faults: &[Fault], has_ledger: bool, year: &mut Year) {
    simulate_gate(async |harness| {
        harness.tables().is_forgetful = !has_ledger;
        harness.cloud.cloud_state().has_agents = true;
        harness.cloud.cloud_state().replaces = true;
        let join = |_| {
            harness.cloud.join_on(
                Host {
                    cards: 2,
                    ..harness.cloud.new_host(Flaw::None)
                },
                None,
            )
        };
        let name = Vec::from_iter((0..=PEERS).map(join)).remove(0);
        let repair = RepairPolicy {
            remedy: Some(RemedyRunner::Job),
            retest_every: None,
            ..RepairPolicy::default()
        };
        harness.gate(&Policy {
            agent_wait: Some(minutes(10)),
            replace: true,
            repair,
            ..enforcing()
        });
        harness.pass(minutes(20)).await;

        let mut skipped = Duration::ZERO;
        for (number, fault) in faults.iter().enumerate() {
            // The calm between two faults passes in no time.
            let calm = fault.at.saturating_sub(harness.elapsed() + skipped);
            skipped += calm;
            harness.suspender(calm)();

            harness.pass(minutes(1)).await;
            let before = harness.cloud.instance(&name).remedies.len();
            harness.cloud.show(&name, fault.symptom);
            year.hours_lost += time_out_of_service(harness).await.as_secs_f64() / 3600.0;
            year.faults += 1;

            let after = harness.cloud.instance(&name);
            let usual = if matches!(fault.symptom, Symptom::Xid(48 | 119)) {
                RemedyKind::Reset
            } else {
                RemedyKind::Reboot
            };
            if number > 0 && fault.at < faults[number - 1].at + REPEAT_WITHIN {
                year.repeats += 1;
                year.caught += u32::from(
                    after.terminated.is_some()
                        || after.remedies[before..]
                            .iter()
                            .any(|remedy| remedy.kind > usual),
                );
            }
            if after.terminated.is_some() {
                let later = (faults.len() - number - 1) as u32;
                year.replaced += 1;
                year.avoided += later;
                year.replaced_in_vain += u32::from(later == 0);
                return;
            }
        }
    });
}

#[test]
#[ignore = "needs WATTCHDOG_SAMPLES"]
fn in_a_real_year_every_repair_ends_and_only_the_ledger_catches_repeats() {
    let nodes = read_faults();
    let all = || nodes.values().flatten();
    let [with, without] = [true, false].map(|has_ledger| {
        let mut year = Year::default();
        nodes
            .values()
            .for_each(|faults| replay(faults, has_ledger, &mut year));
        year
    });
    let recorded: f64 = all().map(|fault| fault.hours).sum();
    println!(
        "{} faults on {} nodes, whose repairs took {recorded:.0} hours",
        all().count(),
        nodes.len()
    );
    println!("with the ledger: {with:#?}\nwithout: {without:#?}");
    assert_eq!(
        [with.faults + with.avoided, without.faults],
        [all().count() as u32; 2]
    );
    assert_eq!((without.caught, without.replaced), (0, 0));
    assert!(with.caught > 0 && with.avoided > 0 && with.repeats < without.repeats);
}
