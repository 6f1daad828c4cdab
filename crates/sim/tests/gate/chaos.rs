//! Seeded storms over a cluster on a cloud that recycles its hosts, with calm between them. `rules` checks
//! that nothing wrong is done, and this that what is due is done in time.

use fastrand::Rng;
use jiff::SignedDuration;
use wattchdog_control::agent_report::KernelLog;
use wattchdog_control::gate::MonitorCondition;
use wattchdog_health::{Profile, Verdict};
use wattchdog_sim::WatcherHandle;
use wattchdog_sim::campaign::{self, Life, Tally};
use wattchdog_sim::gate::{DIAGNOSTICS_PASS, Host, Instance, TIME_LIMIT};

use super::rules::History;
use super::*;

const FLAWS: [Flaw; 11] = [
    Flaw::FailedRemap,
    Flaw::NarrowLink,
    Flaw::BadCard,
    Flaw::BadCard,
    Flaw::BadCard,
    Flaw::NeedsReset(true),
    Flaw::Setting,
    Flaw::Silent,
    Flaw::MissingCard,
    Flaw::Hangs(Phase::Hardware),
    Flaw::Misrouted(9_999_999),
];

/// While the fleet recovers.
const ARRIVAL_EVERY: Duration = minutes(30);

struct Play<'a> {
    harness: &'a Harness,
    random: Rng,
    policy: Policy,
    gate: WatcherHandle,
    /// The gate that runs just now only reports.
    is_reporting: bool,
    /// Every node is good, so whatever the gate taints is a doubt.
    is_all_good: bool,
    /// Nodes in service that must be tainted, whatever the floor says.
    unfit: Vec<Instance>,
    /// Hosts that have been given back, for the cloud to hand out again.
    pool: Vec<Host>,
    /// How many instances there had been when this month began.
    old: usize,
    history: History,
    tally: Tally,
}

impl Play<'_> {
    /// A gate that has died is started again within minutes.
    async fn pass(&mut self, time: Duration) {
        let end = self.harness.elapsed() + time;
        while let Some(left) = end
            .checked_sub(self.harness.elapsed())
            .filter(|left| !left.is_zero())
        {
            self.harness.pass(left.min(minutes(2))).await;
            if self.is_all_good {
                rules::check_floor(self.harness, self.old);
            }
            if self.gate.is_dead() && !self.harness.tables().is_down {
                self.gate.kill();
                self.tally.add("crash", 1);
                self.gate = self.harness.gate(&Policy {
                    enforce: !self.is_reporting,
                    ..self.policy.clone()
                });
            }
        }
    }

    fn set_reporting(&mut self, is_reporting: bool) {
        self.gate.kill();
        self.is_reporting = is_reporting;
        self.gate = self.harness.gate(&Policy {
            enforce: !is_reporting,
            ..self.policy.clone()
        });
    }

    fn order(&mut self, verb: Verb, node: &Instance) {
        self.tally.add(&format!("order to {}", verb.into_str()), 1);
        *self
            .history
            .fresh_starts
            .entry(node.node.target.uid.clone())
            .or_default() += 1;
        self.harness.order(verb, &node.node.target.name);
    }

    fn give_work(&mut self, node: &Instance) {
        give_work(self.harness, &node.node.target.name);
        self.history.work.push((
            node.node.target.provider_id.clone(),
            self.harness.elapsed()..Duration::MAX,
        ));
    }

    fn nodes(&self, is_meant: impl Fn(&Instance) -> bool) -> Vec<Instance> {
        let cloud_state = self.harness.cloud.cloud_state();
        let recent = cloud_state
            .instances
            .values()
            .rev()
            .take(cloud_state.instances.len() - self.old);
        recent
            .filter(|instance| {
                instance.is_in_cluster && instance.terminated.is_none() && is_meant(instance)
            })
            .cloned()
            .collect()
    }

    fn pick(&mut self, is_meant: impl Fn(&Instance) -> bool) -> Option<Instance> {
        let nodes = self.nodes(is_meant);
        self.random.choice(nodes)
    }

    fn join(&self, flaw: Flaw, name: Option<&str>) -> String {
        self.harness.cloud.join_on(
            Host {
                cards: 2,
                ..self.harness.cloud.new_host(flaw)
            },
            name,
        )
    }

    fn recycle(&mut self) {
        if !self.pool.is_empty() {
            self.tally.add("recycled host", 1);
            self.harness.cloud.join_on(
                self.pool.swap_remove(self.random.usize(..self.pool.len())),
                None,
            );
        }
    }

    fn remove(&self, node: &Instance) {
        self.harness
            .cloud
            .change(&node.node.target.name, |instance| {
                instance.is_in_cluster = false
            });
    }

    /// Of what the gate stands on.
    fn fault(&mut self) {
        let (harness, now) = (self.harness, self.harness.elapsed());
        match self.random.u32(..12) {
            0 | 1 => self
                .gate
                .crash_at(self.gate.steps() + self.random.u64(..40)),
            2 => harness.tables().is_down = true,
            3 => {
                self.tally.add("API outage", 1);
                harness.set_api_down(true);
            }
            4..7 => self.mend(),
            7 => harness.cloud.cloud_state().is_watch_stuck = true,
            8 => harness.tables().epoch += 1,
            9 => {
                self.tally.add("clock jump", 1);
                harness.jump_clock(SignedDuration::from_hours(self.random.i64(-30..30)));
            }
            10 => harness
                .cloud
                .faults
                .start(self.random.u64(..), self.random.f32() / 5.0),
            _ => {
                let length = seconds(self.random.u64(..1200));
                harness.disarm(None, length);
                self.history.stand_downs.push(now..now + length);
            }
        }
    }

    fn mend(&self) {
        self.harness.set_api_down(false);
        self.harness.tables().is_down = false;
    }

    /// Of nodes, and what people do to them.
    fn incident(&mut self) {
        if self.random.u32(..3) == 0 {
            return self.incident_in_service();
        }
        let (harness, kind) = (self.harness, self.random.u32(..15));
        let waiting = self.pick(|instance| instance.node.is_gated());
        let name = waiting
            .as_ref()
            .map_or("", |instance| &instance.node.target.name);
        match (kind, &waiting) {
            (0, Some(node)) => {
                self.remove(node);
                self.join(Flaw::None, Some(name));
            }
            (1, Some(node)) => self.give_work(node),
            (2, Some(node)) => {
                harness.write_to_ledger(Kind::Condemn, &node.host.suspect());
                self.history.condemned_by_hand.insert(node.host.suspect());
            }
            (3, Some(_)) => harness.cloud.cloud_state().protected.push(name.into()),
            (4, Some(node)) => {
                let verb = if self.random.bool() {
                    Verb::Hold
                } else {
                    Verb::Retest
                };
                self.order(verb, node);
            }
            (8, Some(node)) => self.try_to_let_in(node),
            (9, Some(_)) => harness.cloud.change(name, |instance| {
                (instance.is_in_cluster, instance.is_outside_selector) = (false, true)
            }),
            (10, Some(node)) => self.remove(node),
            (5 | 6, _) => self.recycle(),
            // A bad rack.
            (7, _) if self.random.bool() => (0..12).for_each(|_| {
                (0..self.random.u32(..3)).for_each(|_| _ = self.join(Flaw::None, None));
                self.join(Flaw::BadCard, None);
            }),
            _ => {
                let flaw = self.random.choice(FLAWS).unwrap();
                for flaw in [Flaw::None, flaw, Flaw::None] {
                    self.join(flaw, None);
                }
            }
        }
    }

    /// The operator has looked at `status` first.
    fn try_to_let_in(&mut self, node: &Instance) {
        let state = self
            .harness
            .tables()
            .node_records
            .get(&node.node.target.uid)
            .map(|record| record.state);
        match state.map(|state| state.name()) {
            Some(State::Failed) if node.host.flaw != Flaw::None => {}
            Some(State::KeptBack) => {
                *self
                    .history
                    .let_in
                    .entry(node.node.target.uid.clone())
                    .or_default() += 1
            }
            _ => return,
        }
        self.order(Verb::Admit, node);
    }

    /// Of a good node in service.
    fn incident_in_service(&mut self) {
        let (harness, has_agents) = (self.harness, self.policy.agent_wait.is_some());
        let untouched = |instance: &Instance| {
            !instance.node.is_gated()
                && instance.host.flaw == Flaw::None
                && instance.retaints.is_empty()
        };
        let Some(node) = self.pick(untouched) else {
            return;
        };
        let (name, card) = (&node.node.target.name, node.host.suspect());
        if self
            .history
            .fresh_starts
            .insert(node.node.target.uid.clone(), 1)
            .is_some()
        {
            // Something has befallen it already, which the gate may not have seen yet.
            *self
                .history
                .fresh_starts
                .entry(node.node.target.uid.clone())
                .or_default() += 1;
            return;
        }
        let monitor_condition = |kind: &str| MonitorCondition {
            kind: kind.into(),
            message: card.clone(),
            since: "now".into(),
        };
        match self.random.u32(..10) {
            0 => self.order(Verb::Retest, &node),
            1 => self.order(Verb::Recheck, &node),
            2 => {
                harness.write_to_ledger(Kind::Condemn, &card);
                self.history.condemned_by_hand.insert(card);
                self.unfit.push(node);
            }
            3 => {
                harness
                    .cloud
                    .change(name, |instance| instance.host.flaw = Flaw::FailedRemap);
                self.history.broken.insert(card);
                self.unfit.push(node);
            }
            4 => {
                let is_broken = self.random.bool();
                let monitor_condition =
                    monitor_condition(if is_broken { "Broken" } else { "Worn" });
                harness.cloud.change(name, |instance| {
                    instance.node.monitor_conditions.push(monitor_condition)
                });
                self.history.broken.extend(is_broken.then(|| card.clone()));
                self.history.faulted.insert(card);
            }
            5 | 6 if has_agents => {
                let xid = self.random.choice([13, 79, 119]).unwrap();
                harness.cloud.tell(name, |agent_report| {
                    _ = agent_report.log.add(5, &Host::xid(5, xid))
                });
                self.history.faulted.extend((xid != 13).then_some(card));
                self.unfit.extend((xid == 79).then_some(node));
            }
            7 if has_agents => harness.cloud.tell(name, |agent_report| {
                (agent_report.boot, agent_report.log) = ("second".into(), KernelLog::default())
            }),
            8 if has_agents => harness.cloud.set_agent_calling(name, false),
            _ => self.give_work(&node),
        }
    }

    async fn storm(&mut self, steps: u32, incident: impl Fn(&mut Self)) {
        for _ in 0..steps {
            if self.random.bool() {
                self.fault()
            } else {
                incident(self)
            }
            let time = seconds(self.random.u64(..400));
            self.pass(time).await;
        }
    }

    async fn end_faults(&mut self) {
        self.mend();
        self.harness.cloud.faults.clear();
        self.harness.cloud.cloud_state().protected.clear();
        for node in self.nodes(|instance| !instance.pods.is_empty()) {
            self.harness
                .cloud
                .change(&node.node.target.name, |instance| instance.pods.clear());
        }
        let now = self.harness.elapsed();
        self.history
            .work
            .iter_mut()
            .rev()
            .take_while(|job| job.1.end > now)
            .for_each(|job| job.1.end = now);
        self.gate.crash_at(u64::MAX);
        self.pass(minutes(2)).await;
    }

    /// A test fails every node until someone mends it, which may be before the breaker has tripped.
    async fn broken_image(&mut self, is_trickle: bool) {
        let harness = self.harness;
        self.tally.add(
            if is_trickle {
                "broken image, node by node"
            } else {
                "broken image, in a wave"
            },
            1,
        );
        if self.random.u32(..3) == 0 {
            harness.cloud.cloud_state().is_reading_broken = true;
        } else {
            harness.cloud.cloud_state().is_test_broken = true;
        }
        harness.cloud.cloud_state().recycles = 0;
        (0..if is_trickle {
            0
        } else {
            11 + self.random.u32(..10)
        })
            .for_each(|_| _ = self.join(Flaw::None, None));
        let steps = self.random.u32(1..24);
        self.storm(steps, |play| _ = play.join(Flaw::None, None))
            .await;
        harness.cloud.cloud_state().is_test_broken = false;
        harness.cloud.cloud_state().is_reading_broken = false;
        self.storm(4, |play| _ = play.join(Flaw::None, None)).await;
        self.end_faults().await;
        // The last runs of the broken test end.
        self.pass(minutes(20)).await;
    }

    /// A few cards are condemned, and then so many more fail that the breaker doubts those too.
    async fn failing_rack(&mut self) {
        for count in [3, 11] {
            self.join(Flaw::None, None);
            (0..count).for_each(|_| _ = self.join(Flaw::BadCard, None));
            self.storm(8, |_| ()).await;
        }
        self.storm(14, Play::incident).await;
    }

    /// The gate only reports for a while, and nodes join without the taint.
    async fn report_only(&mut self) {
        self.set_reporting(true);
        let join_untainted = |play: &mut Self| {
            let flaw = play
                .random
                .choice([Flaw::None, Flaw::None, Flaw::FailedRemap, Flaw::NarrowLink])
                .unwrap();
            let name = play.join(flaw, None);
            play.harness
                .cloud
                .change(&name, |instance| instance.node.gate_taint = None);
            play.unfit
                .extend((flaw == Flaw::FailedRemap).then(|| play.harness.cloud.instance(&name)));
        };
        self.storm(16, join_untainted).await;
        self.set_reporting(false);
        self.storm(4, Play::incident).await;
    }

    /// With an operator who lifts the holds, and answers a trip with `verdict`. A node joins now and then.
    async fn recover(&mut self, verdict: Verb) {
        self.end_faults().await;
        self.see_faults_in_service(verdict).await;
        let is_held = |instance: &Instance| {
            self.harness
                .tables()
                .node_records
                .get(&instance.node.target.uid)
                .is_some_and(|record| record.state.name() == State::Held)
        };
        for node in self.nodes(is_held) {
            self.order(Verb::Retest, &node);
        }
        let (harness, mut began) = (self.harness, self.harness.elapsed());
        began = self
            .history
            .stand_downs
            .iter()
            .map(|span| span.end)
            .fold(began, Duration::max);
        let by_hand = self.history.condemned_by_hand.clone();
        let faulted = self.history.faulted.clone();
        let has_failed_card =
            |instance: &Instance| matches!(instance.host.flaw, Flaw::BadCard | Flaw::FailedRemap);
        let is_bad = |instance: &Instance| {
            has_failed_card(instance) || by_hand.contains(&instance.host.suspect())
        };
        let is_good = |instance: &Instance| {
            instance.host.flaw == Flaw::None && !faulted.contains(&instance.host.suspect())
        };
        let is_due = |instance: &Instance| {
            instance.node.is_gated()
                && (is_good(instance)
                    || has_failed_card(instance)
                    || instance.node.our_condition.is_none())
        };
        let (mut due, mut good_took) = (self.nodes(is_due), Duration::ZERO);
        // The pause before a retest and the time limits of two tests. A node that has failed one also waits for
        // the next arrival, its control and its own retest. A bad node waits for its peers' test, its hold and its budget too.
        let control = ARRIVAL_EVERY + 2 * DIAGNOSTICS_PASS;
        let good_limit = minutes(5)
            + 2 * (TIME_LIMIT + minutes(15))
            + if verdict == Verb::Reset {
                control
            } else {
                Duration::ZERO
            };
        let bad_limit = good_limit
            + control
            + TIME_LIMIT
            + minutes(15)
            + hours(
                due.iter()
                    .filter(|instance| is_bad(instance))
                    .count()
                    .div_ceil(10) as u64,
            );
        let mut next_arrival = harness.elapsed() + ARRIVAL_EVERY;
        let ended = began;
        while let Some(node) = due
            .iter()
            .find(|instance| !is_bad(instance))
            .or(due.first())
        {
            let took = harness
                .elapsed()
                .saturating_sub(if is_bad(node) { began } else { ended });
            let (name, limit) = (
                &node.node.target.name,
                if is_bad(node) { bad_limit } else { good_limit },
            );
            assert!(
                took < limit,
                "{name} is undecided, from {began:?} on: {:?}",
                harness.tables().node_records.get(&node.node.target.uid)
            );
            good_took = if is_bad(node) { good_took } else { took };
            if harness.tables().trip.is_some() {
                harness.order(verdict, "");
                began = began.max(harness.elapsed());
            }
            if harness.elapsed() >= next_arrival {
                next_arrival += ARRIVAL_EVERY;
                self.join(Flaw::None, None);
            }
            self.pass(minutes(2)).await;
            let cloud_state = harness.cloud.cloud_state();
            due.retain(|instance| {
                Some(&cloud_state.instances[&instance.node.target.uid])
                    .is_some_and(|instance| instance.terminated.is_none() && is_due(instance))
            });
        }
        self.tally.time(
            "from a storm's end to the last good node's admission",
            good_took,
        );
        self.tally.time(
            "from then, or from a reset, to the last bad node's end",
            harness.elapsed().saturating_sub(began),
        );
    }

    /// Within one routine check, no node with a lost or condemned card is in service, and none that has
    /// left the selector is tainted unseen.
    async fn see_faults_in_service(&mut self, verdict: Verb) {
        let (harness, deadline) = (self.harness, self.harness.elapsed() + hours(1) + TIME_LIMIT);
        for node in std::mem::take(&mut self.unfit) {
            let uid = &node.node.target.uid;
            while harness.cloud.cloud_state().instances[uid]
                .retaints
                .is_empty()
            {
                assert!(
                    harness.elapsed() < deadline,
                    "{} is in service: {:?}",
                    node.node.target.name,
                    harness.tables().node_records.get(uid)
                );
                if harness.tables().trip.is_some() {
                    harness.order(verdict, "");
                }
                self.pass(minutes(2)).await;
            }
        }
        // A gate that had died has only just been started.
        self.pass(minutes(1)).await;
        let cloud_state = harness.cloud.cloud_state();
        let recent = cloud_state
            .instances
            .values()
            .rev()
            .take(cloud_state.instances.len() - self.old);
        for node in recent.filter(|instance| {
            instance.is_outside_selector
                && instance.writes > 0
                && instance.node.is_gated()
                && instance.reported.is_none()
        }) {
            let record = harness
                .tables()
                .node_records
                .get(&node.node.target.uid)
                .cloned();
            let is_shown = record
                .as_ref()
                .is_some_and(|record| record.alert().is_some());
            assert!(
                is_shown || node.terminated.is_some(),
                "{} is tainted unseen: {record:?}",
                node.node.target.name
            );
        }
    }

    /// The cluster is scaled down to nothing, and its hosts go back to the cloud.
    async fn clear_out(&mut self, verdict: Verb) {
        let harness = self.harness;
        harness.cloud.cloud_state().replaces = false;
        self.pass(minutes(6)).await;
        if harness.tables().trip.is_some() {
            harness.order(verdict, "");
        }
        harness
            .cloud
            .cloud_state()
            .instances
            .values_mut()
            .for_each(|instance| instance.is_outside_selector = false);
        self.nodes(|_| true)
            .iter()
            .for_each(|node| self.remove(node));
        self.pass(minutes(2)).await;
        let mut cloud_state = harness.cloud.cloud_state();
        let hosts = cloud_state
            .instances
            .values()
            .rev()
            .take(cloud_state.instances.len() - self.old)
            .map(|instance| instance.host);
        let mut hosts = Vec::from_iter(hosts.filter(|host| {
            matches!(host.flaw, Flaw::None | Flaw::BadCard)
                && !self.history.faulted.contains(&host.suspect())
        }));
        hosts.sort_by_key(|host| host.number);
        hosts.dedup();
        self.pool.extend(hosts);
        (self.old, cloud_state.replaces) = (cloud_state.instances.len(), true);
    }

    /// Enough good nodes that one storm's failures are not held against the next one's.
    async fn day_without_faults(&mut self) {
        (0..20).for_each(|_| _ = self.join(Flaw::None, None));
        self.pass(minutes(20)).await;
        assert_eq!(
            self.nodes(|instance| instance.node.is_gated()).len(),
            0,
            "at {:?}",
            self.harness.elapsed()
        );
    }
}

fn play(
    Life {
        seed,
        storms,
        month,
    }: Life,
) -> Tally {
    simulate_gate(async |harness| {
        let mut random = Rng::with_seed(seed);
        let mut policy = Policy {
            agent_wait: random.bool().then_some(minutes(10)),
            repair: remedies(10),
            can_report: random.bool(),
            batch_size: if random.bool() { 4 } else { 50 },
            replace: random.u32(..4) == 0,
            hold_for_replacement: (random.u32(..3) == 0).then_some(minutes(15)),
            ..enforcing()
        };
        policy
            .judge
            .verdicts
            .insert(MonitorCondition::rule("Worn"), Verdict::Reset);
        policy
            .judge
            .verdicts
            .insert(MonitorCondition::rule("Broken"), Verdict::Condemn);
        policy.profiles.insert(
            "default".into(),
            Profile {
                pcie_width: Some(16),
                ..Profile::default()
            },
        );
        harness.cloud.cloud_state().has_agents = policy.agent_wait.is_some();
        // A node that never answers is the very one that `replace` is for.
        harness.cloud.cloud_state().loses_answers = !policy.replace;
        harness.cloud.cloud_state().replaces = true;
        let (gate, history) = (
            harness.gate(&policy),
            History {
                replaces: policy.replace,
                ..History::default()
            },
        );
        let mut play = Play {
            harness,
            random,
            policy,
            gate,
            is_reporting: false,
            is_all_good: false,
            unfit: Vec::new(),
            pool: Vec::new(),
            old: 0,
            history,
            tally: Tally::default(),
        };
        for storm in 1..=storms {
            play.day_without_faults().await;
            harness.cloud.cloud_state().recycles = 3;
            let kind = play.random.u32(..9);
            play.is_all_good = kind < 3;
            match kind {
                0..3 => play.broken_image(kind > 0).await,
                3 => play.report_only().await,
                4 => {
                    let beside = harness.gate(&Policy {
                        enforce: false,
                        ..play.policy.clone()
                    });
                    play.storm(30, Play::incident).await;
                    beside.kill();
                }
                5 => play.failing_rack().await,
                _ => play.storm(30, Play::incident).await,
            }
            // The operator finds out whether it was the test.
            let verdict = if kind < 3 { Verb::Reset } else { Verb::Uphold };
            play.recover(verdict).await;
            play.is_all_good = false;
            play.clear_out(verdict).await;
            let journal = std::mem::take(&mut harness.tables().journal);
            play.tally.note(&journal);
            harness.tables().stand_downs.clear();
            if let Some(calm) = (month * storm).checked_sub(harness.elapsed() + hours(1)) {
                harness.cloud.faults.set_still(true);
                harness.pass(calm).await;
                harness.cloud.faults.set_still(false);
                harness.pass(hours(1)).await;
            }
        }
        rules::check_history(harness, &play.history, "chaos");
        play.tally.add("node", play.old as u64);
        play.tally.note_faults(&harness.cloud.faults);
        play.tally.lived = harness.elapsed();
        play.tally
    })
}

#[test]
fn storms_break_no_rule_and_every_node_is_decided_in_time() {
    let rare = [
        "gate.tripped",
        "gate.refused no_control",
        "gate.refused floor",
        "gate.recalled gate.control",
        "gate.recalled xid.79",
        "gate.recalled remap.failure",
        "gate.recalled condition.",
        "gate.would_terminate",
        "gate.agent_gone",
        "gate.stranded",
        "gate.obeyed admit",
        "gate.obeyed hold",
        "gate.suspended",
        "gate.returner",
        "gate.remedy",
        "gate.terminate_failed",
        "gate.refused unsafe",
        "gate.refused stood_down",
        "gate.refused budget_spent",
        "reply lost",
    ];
    campaign::run(40, &rare, play);
}
