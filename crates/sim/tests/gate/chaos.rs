//! Seeded storms over a cluster on a cloud that recycles its hosts, with calm between them. `rules` checks
//! that nothing wrong is done, and this that what is due is done in time.

use fastrand::Rng;
use jiff::SignedDuration;
use wattchdog_sim::WatcherHandle;
use wattchdog_sim::campaign::{self, Life, Tally};
use wattchdog_sim::gate::{Host, Instance, TIME_LIMIT};

use super::rules::History;
use super::*;

const FLAWS: [Flaw; 9] = [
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

struct Play<'a> {
    yard: &'a Yard,
    random: Rng,
    policy: Policy,
    gate: WatcherHandle,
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
        let end = self.yard.elapsed() + time;
        while let Some(left) = end.checked_sub(self.yard.elapsed()).filter(|left| !left.is_zero()) {
            self.yard.pass(left.min(minutes(2))).await;
            if self.gate.is_dead() && !self.yard.tables().is_down {
                self.gate.kill();
                self.tally.add("crash", 1);
                self.gate = self.yard.gate(&self.policy);
            }
        }
    }

    fn nodes(&self, is_meant: impl Fn(&Instance) -> bool) -> Vec<Instance> {
        let estate = self.yard.cloud.estate();
        let recent = estate.instances.values().rev().take(estate.instances.len() - self.old);
        recent.filter(|own| own.is_in_cluster && own.terminated.is_none() && is_meant(own)).cloned().collect()
    }

    fn pick(&mut self, is_meant: impl Fn(&Instance) -> bool) -> Option<Instance> {
        let nodes = self.nodes(is_meant);
        self.random.choice(nodes)
    }

    fn join(&self, flaw: Flaw, name: Option<&str>) -> String {
        self.yard.cloud.join_on(Host { cards: 2, ..self.yard.cloud.new_host(flaw) }, name)
    }

    fn recycle(&mut self) {
        if !self.pool.is_empty() {
            self.tally.add("recycled host", 1);
            self.yard.cloud.join_on(self.pool.swap_remove(self.random.usize(..self.pool.len())), None);
        }
    }

    fn remove(&self, node: &Instance) {
        self.yard.cloud.change(&node.node.target.name, |own| own.is_in_cluster = false);
    }

    /// Of what the gate stands on.
    fn fault(&mut self) {
        let (yard, now) = (self.yard, self.yard.elapsed());
        match self.random.u32(..12) {
            0 | 1 => self.gate.crash_at(self.gate.steps() + self.random.u64(..40)),
            2 => yard.tables().is_down = true,
            3 => {
                self.tally.add("API outage", 1);
                yard.set_api_down(true);
            }
            4..7 => self.mend(),
            7 => yard.cloud.estate().is_watch_stuck = true,
            8 => yard.tables().epoch += 1,
            9 => {
                self.tally.add("clock jump", 1);
                yard.jump_clock(SignedDuration::from_hours(self.random.i64(-30..30)));
            }
            10 => yard.cloud.weather.roughen(self.random.u64(..), self.random.f32() / 5.0),
            _ => {
                let length = seconds(self.random.u64(..1200));
                yard.disarm(None, length);
                self.history.stand_downs.push(now..now + length);
            }
        }
    }

    fn mend(&self) {
        self.yard.set_api_down(false);
        self.yard.tables().is_down = false;
    }

    /// Of nodes, and what people do to them.
    fn incident(&mut self) {
        let (yard, kind) = (self.yard, self.random.u32(..12));
        let waiting = self.pick(|own| own.node.is_gated());
        let name = waiting.as_ref().map_or("", |own| &own.node.target.name);
        match (kind, &waiting) {
            (0, Some(node)) => {
                self.remove(node);
                self.join(Flaw::None, Some(name));
            }
            (1, Some(node)) => {
                yard.cloud.change(name, |own| own.pods.push(Default::default()));
                self.history.work.push((node.node.target.provider_id.clone(), yard.elapsed()..Duration::MAX));
            }
            (2, Some(node)) => {
                yard.rule(Kind::Condemn, &node.host.suspect());
                self.history.condemned_by_hand.insert(node.host.suspect());
            }
            (3, Some(_)) => yard.cloud.estate().protected.push(name.into()),
            (4, _) => {
                if let Some(node) = self.pick(|own| !own.node.is_gated() && own.remedies == 0) {
                    yard.order(Verb::Retest, &node.node.target.name);
                }
            }
            (5 | 6, _) => self.recycle(),
            // A bad rack.
            (7, _) if self.random.u32(..6) == 0 => (0..12).for_each(|_| {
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
        self.yard.cloud.weather.clear();
        self.yard.cloud.estate().protected.clear();
        for node in self.nodes(|own| !own.pods.is_empty()) {
            self.yard.cloud.change(&node.node.target.name, |own| own.pods.clear());
        }
        let now = self.yard.elapsed();
        self.history.work.iter_mut().rev().take_while(|own| own.1.end > now).for_each(|own| own.1.end = now);
        self.gate.crash_at(u64::MAX);
        self.pass(minutes(2)).await;
    }

    /// Every test fails until the breaker has tripped, and someone has mended the image and reset it.
    async fn broken_image(&mut self, is_trickle: bool) {
        let (yard, began) = (self.yard, self.yard.elapsed());
        self.tally.add(if is_trickle { "broken image, node by node" } else { "broken image, in a wave" }, 1);
        yard.cloud.estate().is_test_broken = true;
        yard.cloud.estate().recycles = 0;
        (0..if is_trickle { 0 } else { 11 + self.random.u32(..10) })
            .for_each(|_| _ = self.join(Flaw::None, None));
        self.storm(16, |play| _ = play.join(Flaw::None, None)).await;
        self.end_faults().await;
        for round in 0.. {
            if yard.tables().trip.is_some() {
                break;
            }
            assert!(round < 20, "the breaker has not tripped, from {began:?} on");
            self.join(Flaw::None, None);
            self.pass(minutes(10)).await;
        }
        yard.cloud.estate().is_test_broken = false;
        self.pass(minutes(20)).await;
        yard.order(Verb::Reset, "");
        self.pass(minutes(1)).await;
        self.history.trickles.extend(is_trickle.then(|| began..yard.elapsed()));
    }

    /// With an operator who upholds what trips the breaker.
    async fn recover(&mut self) {
        self.end_faults().await;
        let (yard, mut began) = (self.yard, self.yard.elapsed());
        began = self.history.stand_downs.iter().map(|span| span.end).fold(began, Duration::max);
        let by_hand = self.history.condemned_by_hand.clone();
        let is_bad = |own: &Instance| own.host.flaw == Flaw::BadCard || by_hand.contains(&own.host.suspect());
        let is_due = |own: &Instance| {
            own.node.is_gated()
                && (own.host.flaw == Flaw::None
                    || own.host.flaw == Flaw::BadCard
                    || own.node.notice.is_none())
        };
        let (mut due, mut good_took) = (self.nodes(is_due), Duration::ZERO);
        // The pause before a retest and the time limits of two tests; for a bad node its peers' test, its hold and its budget too.
        let good_limit = minutes(5) + 2 * (TIME_LIMIT + minutes(15));
        let bad_limit = good_limit
            + TIME_LIMIT
            + minutes(15)
            + hours(due.iter().filter(|own| is_bad(own)).count().div_ceil(10) as u64);
        let ended = began;
        while let Some(node) = due.iter().find(|own| !is_bad(own)).or(due.first()) {
            let took = yard.elapsed().saturating_sub(if is_bad(node) { began } else { ended });
            let (name, limit) = (&node.node.target.name, if is_bad(node) { bad_limit } else { good_limit });
            assert!(
                took < limit,
                "{name} is undecided, from {began:?} on: {:?}",
                yard.tables().dossiers.get(&node.node.target.uid)
            );
            good_took = if is_bad(node) { good_took } else { took };
            if yard.tables().trip.is_some() {
                yard.order(Verb::Uphold, "");
                began = began.max(yard.elapsed());
            }
            self.pass(minutes(2)).await;
            let estate = yard.cloud.estate();
            due.retain(|own| {
                Some(&estate.instances[&own.node.target.uid])
                    .is_some_and(|own| own.terminated.is_none() && is_due(own))
            });
        }
        self.tally.time("from a storm's end to the last good node's admission", good_took);
        self.tally.time(
            "from then, or from a reset, to the last bad node's end",
            yard.elapsed().saturating_sub(began),
        );
    }

    /// The cluster is scaled down to nothing, and its hosts go back to the cloud.
    async fn clear_out(&mut self) {
        let yard = self.yard;
        yard.cloud.estate().replaces = false;
        self.pass(minutes(6)).await;
        if yard.tables().trip.is_some() {
            yard.order(Verb::Uphold, "");
        }
        self.nodes(|_| true).iter().for_each(|node| self.remove(node));
        self.pass(minutes(2)).await;
        let mut estate = yard.cloud.estate();
        let hosts =
            estate.instances.values().rev().take(estate.instances.len() - self.old).map(|own| own.host);
        let mut hosts = Vec::from_iter(hosts.filter(|host| matches!(host.flaw, Flaw::None | Flaw::BadCard)));
        hosts.sort_by_key(|host| host.number);
        hosts.dedup();
        self.pool.extend(hosts);
        (self.old, estate.replaces) = (estate.instances.len(), true);
    }

    /// Enough good nodes that one storm's failures are not held against the next one's.
    async fn fair_day(&mut self) {
        (0..20).for_each(|_| _ = self.join(Flaw::None, None));
        self.pass(minutes(20)).await;
        assert_eq!(self.nodes(|own| own.node.is_gated()).len(), 0, "at {:?}", self.yard.elapsed());
    }
}

fn play(Life { seed, storms, month }: Life) -> Tally {
    simulate_gate(async |yard| {
        let mut random = Rng::with_seed(seed);
        let policy = Policy {
            can_remedy: true,
            can_report: random.bool(),
            batch_size: if random.bool() { 4 } else { 50 },
            replace: random.u32(..4) == 0,
            hold_for_replacement: (random.u32(..3) == 0).then_some(minutes(15)),
            ..enforcing()
        };
        // A node that never answers is the very one that `replace` is for.
        yard.cloud.estate().loses_answers = !policy.replace;
        yard.cloud.estate().replaces = true;
        let (gate, history) =
            (yard.gate(&policy), History { replaces: policy.replace, ..History::default() });
        let mut play =
            Play { yard, random, policy, gate, pool: Vec::new(), old: 0, history, tally: Tally::default() };
        for storm in 1..=storms {
            play.fair_day().await;
            yard.cloud.estate().recycles = 3;
            match play.random.u32(..8) {
                kind @ (0 | 1) => play.broken_image(kind == 0).await,
                _ => play.storm(30, Play::incident).await,
            }
            play.recover().await;
            play.clear_out().await;
            let journal = std::mem::take(&mut yard.tables().journal);
            play.tally.note(&journal);
            yard.tables().stand_downs.clear();
            if let Some(calm) = (month * storm).checked_sub(yard.elapsed() + hours(1)) {
                yard.cloud.weather.set_still(true);
                yard.pass(calm).await;
                yard.cloud.weather.set_still(false);
                yard.pass(hours(1)).await;
            }
        }
        let victims = rules::check_history(yard, &play.history, "chaos");
        play.tally.add("good node lost to a broken image, node by node", victims as u64);
        play.tally.add("node", play.old as u64);
        play.tally.note_weather(&yard.cloud.weather);
        play.tally.lived = yard.elapsed();
        play.tally
    })
}

#[test]
fn storms_break_no_rule_and_every_node_is_decided_in_time() {
    let rare = [
        "gate.tripped",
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
