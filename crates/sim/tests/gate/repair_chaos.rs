//! Seeded storms of faults in a fleet at work. The checkers read the cloud's own facts, and share no code with the gate.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use wattchdog_runtime::journal::Record;
use wattchdog_sim::WatcherHandle;
use wattchdog_sim::campaign::{self, Life, Tally};
use wattchdog_sim::gate::{Bug, Cloud, GUARDED, Instance};

use super::*;

const NODES: usize = 14;
const FAULTS_A_STORM: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Breach {
    BudgetBroken,
    RemedyUnderPod,
    CordonLifted,
    LabelLeftOff,
    GivenBackUntested,
    /// A host was remedied after its cure, or was condemned or terminated although it had a cure.
    ActionWithoutCause,
    Unfinished,
}

struct Storm<'a> {
    harness: &'a Harness,
    random: Rng,
    gate: WatcherHandle,
    pods: u32,
    cordoned: BTreeSet<String>,
    /// Nodes whose cordons had gone when their owner came to lift them.
    uncordoned: BTreeSet<String>,
    /// Each host has one fault at most, so that its history never calls for more than its cure.
    afflicted: BTreeMap<u32, Cure>,
    /// When each host was first seen cured.
    cured: BTreeMap<u32, Duration>,
}

impl Storm<'_> {
    fn nodes(&self) -> Vec<Instance> {
        let mut nodes = self.harness.cloud.instances();
        nodes.retain(|instance| instance.is_in_cluster && instance.terminated.is_none());
        nodes
    }

    fn pick_in_service(&mut self) -> Option<Instance> {
        let mut nodes = self.nodes();
        nodes.retain(|instance| !instance.node.is_gated() && !instance.node.is_draining);
        self.random.choice(nodes)
    }

    async fn pass(&mut self, time: Duration) {
        for _ in 0..time.as_secs() / 60 {
            self.harness.pass(minutes(1)).await;
            for host in self.afflicted.keys() {
                if !self.harness.cloud.cloud_state().ailments.contains_key(host) {
                    self.cured.entry(*host).or_insert(self.harness.elapsed());
                }
            }
            if self.gate.is_dead() && !self.harness.tables().is_down {
                self.gate.kill();
                self.gate = self.harness.gate(&repairing());
            }
        }
    }

    fn give_work(&mut self, name: &str) {
        for namespace in [GUARDED, GUARDED, "batch"] {
            self.pods += 1;
            let asks_to_stay = self.random.u32(..6) == 0;
            schedule(
                self.harness,
                name,
                [Pod {
                    asks_to_stay,
                    ..pod(&format!("{namespace}/p{}", self.pods))
                }],
            );
        }
    }

    fn afflict(&mut self) {
        let Some(node) = self
            .pick_in_service()
            .filter(|node| !self.afflicted.contains_key(&node.host.number))
        else {
            return;
        };
        let name = &node.node.target.name;
        let link = |cure| Ailment {
            symptom: Symptom::FlappingLink,
            cure,
        };
        let ailments = [
            xid(48, Cure::Reset),
            xid(119, Cure::Reset),
            xid(48, Cure::Reboot),
            xid(48, Cure::Replacement),
            xid(79, Cure::Reboot),
            xid(79, Cure::Replacement),
            link(Cure::Reboot),
        ];
        let ailment = self.random.choice(ailments).unwrap();
        if self.random.u32(..4) > 0 {
            self.give_work(name);
        }
        self.afflicted.insert(node.host.number, ailment.cure);
        self.harness.cloud.afflict(name, ailment);
        if self.random.u32(..3) == 0 {
            self.harness
                .cloud
                .change(name, |instance| instance.node.is_draining = true);
            self.cordoned.insert(name.clone());
        }
    }

    fn mishap(&mut self) {
        let harness = self.harness;
        match self.random.u32(..12) {
            0..4 => self
                .gate
                .crash_at(self.gate.steps() + self.random.u64(..60)),
            4 => harness.tables().is_down = true,
            5 => harness.set_api_down(true),
            6 => harness
                .cloud
                .faults
                .start(self.random.u64(..), self.random.f32() / 8.0),
            7 => harness.disarm(None, seconds(self.random.u64(..600))),
            8 => harness.cloud.cloud_state().is_watch_stuck = true,
            _ => self.mend(),
        }
    }

    fn mend(&self) {
        self.harness.set_api_down(false);
        self.harness.tables().is_down = false;
    }

    async fn blow(&mut self) {
        for step in 0..8 * FAULTS_A_STORM {
            if step % 8 == 0 {
                self.afflict();
            }
            self.mishap();
            let time = minutes(self.random.u64(1..6));
            self.pass(time).await;
        }
        self.mend();
        self.harness.cloud.faults.clear();
        self.gate.crash_at(u64::MAX);
        // The pods that were left to finish do so.
        for node in self.nodes() {
            self.harness
                .cloud
                .change(&node.node.target.name, |instance| {
                    instance.pods.retain(|pod| !pod.asks_to_stay)
                });
        }
        self.pass(hours(2)).await;
        // A cordoned node is no capacity, so the floor holds other repairs back until its owner is done.
        for name in std::mem::take(&mut self.cordoned) {
            if !self.harness.cloud.instance(&name).node.is_draining {
                self.uncordoned.insert(name.clone());
            }
            self.harness
                .cloud
                .change(&name, |instance| instance.node.is_draining = false);
        }
        // With the fleet at its floor, only a new node can be a control. An autoscaler buys one for the held taint.
        for _ in 0..4 {
            if self
                .nodes()
                .iter()
                .any(|instance| instance.node.held_taint.is_some())
            {
                join_equipped(self.harness, self.harness.cloud.new_host(Flaw::None));
            }
            self.pass(hours(1)).await;
        }
    }

    fn breaches(&self) -> BTreeMap<Breach, String> {
        let mut found = BTreeMap::new();
        let disruptions = self.harness.cloud.cloud_state().disruptions.clone();
        if disruptions
            .windows(2)
            .any(|pair| pair[1] < pair[0] + Cloud::DISRUPTION_LASTS)
        {
            found.insert(Breach::BudgetBroken, format!("{disruptions:?}"));
        }
        for instance in self.harness.cloud.instances() {
            let Instance {
                host,
                node,
                remedies,
                admissions,
                terminated,
                ..
            } = &instance;
            let cure = self.afflicted.get(&host.number);
            let is_beyond_cure = cure == Some(&Cure::Replacement);
            // A gate that has not seen a reset end must try again, until a test has passed.
            let is_well_since = |at: &Duration| {
                self.cured
                    .get(&host.number)
                    .is_some_and(|cured| at >= cured)
            };
            let back = admissions
                .iter()
                .map(|admission| admission.at)
                .find(is_well_since);
            // With `replace`, a machine that three orders to reboot have not reached is replaced. Its card is not condemned.
            let is_order = |record: &&Record| {
                record.subject.as_ref() == Some(&node.target.name)
                    && record.message.ends_with("for a reboot")
            };
            let is_out_of_reach = self
                .harness
                .records("gate.remedy")
                .iter()
                .filter(is_order)
                .count()
                >= 3
                && remedies.iter().all(|remedy| remedy.kind != Reboot);
            let is_given_up = terminated.is_some() && !is_out_of_reach
                || self.harness.status(&host.suspect()) == Status::Condemned;
            let is_needless = remedies
                .iter()
                .any(|remedy| cure.is_none() || back.is_some_and(|back| remedy.at > back));
            let is_tested = |answered: &[Phase]| {
                repairing()
                    .checks
                    .iter()
                    .all(|check| answered.contains(&check.phase))
            };
            let is_done = if is_beyond_cure || is_out_of_reach {
                terminated.is_some()
            } else {
                !node.is_gated()
                    && !self
                        .harness
                        .cloud
                        .cloud_state()
                        .ailments
                        .contains_key(&host.number)
            };
            for (breach, is_breached) in [
                (
                    Breach::RemedyUnderPod,
                    remedies.iter().any(|remedy| remedy.pods > 0)
                        || terminated.is_some() && !instance.pods.is_empty(),
                ),
                (
                    Breach::CordonLifted,
                    self.uncordoned.contains(&node.target.name),
                ),
                (
                    Breach::LabelLeftOff,
                    instance.are_operands_off && terminated.is_none(),
                ),
                (
                    Breach::GivenBackUntested,
                    admissions
                        .iter()
                        .any(|admission| admission.was_remedied && !is_tested(&admission.answered)),
                ),
                (
                    Breach::ActionWithoutCause,
                    is_needless || is_given_up && !is_beyond_cure,
                ),
                (Breach::Unfinished, !is_done),
            ] {
                if is_breached {
                    let record = self
                        .harness
                        .tables()
                        .node_records
                        .get(&node.target.uid)
                        .cloned();
                    found.insert(
                        breach,
                        format!(
                            "{} with {cure:?} and {remedies:?}: {record:?}",
                            node.target.name
                        ),
                    );
                }
            }
        }
        found
    }
}

fn play(life: Life, bug: Option<Bug>) -> (Tally, BTreeMap<Breach, String>) {
    simulate_gate(async |harness| {
        harness.cloud.cloud_state().planted_bug = bug;
        harness.cloud.cloud_state().replaces = true;
        let (_, gate) = serving(harness, NODES, &repairing()).await;
        let mut storm = Storm {
            harness,
            random: Rng::with_seed(life.seed),
            gate,
            pods: 0,
            cordoned: BTreeSet::new(),
            uncordoned: BTreeSet::new(),
            afflicted: BTreeMap::new(),
            cured: BTreeMap::new(),
        };
        for _ in 0..life.storms {
            storm.blow().await;
        }
        let mut tally = Tally::default();
        tally.lived = harness.elapsed();
        tally.note(&harness.tables().journal);
        tally.note_faults(&harness.cloud.faults);
        (tally, storm.breaches())
    })
}

#[test]
fn storms_of_faults_break_no_rule_and_every_repair_ends() {
    let rare = [
        "gate.refused drain_stuck",
        "gate.refused stood_down",
        "gate.remedied",
        "gate.condemned",
        "gate.terminated",
        "reply lost",
    ];
    campaign::run(20, &rare, |life| {
        let (tally, breaches) = play(life, None);
        assert!(breaches.is_empty(), "{breaches:#?}");
        tally
    });
}

#[test]
fn each_planted_bug_is_found_by_its_checker() {
    for (bug, breach) in [
        (Bug::CancelledDrain, Breach::RemedyUnderPod),
        (Bug::PartialDrain, Breach::RemedyUnderPod),
        (Bug::NoBudget, Breach::BudgetBroken),
        (Bug::TrainingLinks, Breach::ActionWithoutCause),
        (Bug::LabelsLeftOff, Breach::LabelLeftOff),
        (Bug::LiftsCordon, Breach::CordonLifted),
        (Bug::StalePass, Breach::GivenBackUntested),
    ] {
        let finds = |seed| {
            play(
                Life {
                    seed,
                    storms: 2,
                    month: Duration::ZERO,
                },
                Some(bug),
            )
            .1
            .contains_key(&breach)
        };
        assert!((0..20).any(finds), "{bug:?} went unseen");
    }
}
