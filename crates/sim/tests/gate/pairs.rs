//! `[gate.fabric]`: nodes run nccl-tests in pairs, with their batch or with idle nodes.

use wattchdog_control::gate::Cause;
use wattchdog_health::RuleId;
use wattchdog_health::checks::{Group, Grouping};

use super::*;

fn in_pairs() -> Policy {
    let mut policy = Policy {
        repair: remedies(10),
        floor: 0.5,
        ..enforcing()
    };
    policy.checks.push(CheckSpec {
        name: "fabric".into(),
        group: Some(Group {
            grouping: Grouping::Pairs { threshold: 0.1 },
            bus_bandwidth: None,
        }),
        ..CheckSpec::list(&[Phase::Network]).remove(0)
    });
    policy
}

fn out_of_service(harness: &Harness) -> Vec<String> {
    let instances = harness.cloud.instances().into_iter();
    let out =
        instances.filter(|instance| instance.node.is_gated() && instance.terminated.is_none());
    let mut names = Vec::from_iter(out.map(|instance| instance.node.target.name));
    names.sort();
    names
}

fn problem(harness: &Harness, name: &str) -> Option<Cause> {
    record(harness, name).problem.map(|problem| problem.cause)
}

fn pair_runs(harness: &Harness) -> Vec<Vec<String>> {
    harness.cloud.cloud_state().groups.clone()
}

#[test]
fn a_batch_names_its_slow_node_and_its_failing_one_and_admits_the_rest() {
    simulate_gate(async |harness| {
        join(harness, 7, Flaw::None);
        let bad = [Flaw::SlowNetwork, Flaw::BadCollective].map(|flaw| harness.cloud.join(flaw));
        harness.gate(&in_pairs());
        harness.pass(minutes(21)).await;
        assert_eq!(out_of_service(harness), bad);
        let causes = [RuleId::PairsSlow, RuleId::PairsFailed].map(|rule| Some(Cause::Rule(rule)));
        assert_eq!(bad.each_ref().map(|name| problem(harness, name)), causes);
        assert_has(
            &our_condition(harness, &bad[0]),
            "200 GB/s, where good pairs reach 400 GB/s",
        );
        assert_eq!(harness.records("gate.paired").len(), 9);
    });
}

#[test]
fn a_lone_node_takes_two_idle_partners_which_skip_their_diagnostics() {
    simulate_gate(async |harness| {
        let serving = join_untainted(harness, 6, Flaw::None);
        serving[..4]
            .iter()
            .for_each(|name| give_work(harness, name));
        harness.gate(&in_pairs());
        harness.pass(minutes(5)).await;
        let new = harness.cloud.join(Flaw::None);
        harness.pass(minutes(25)).await;
        assert_eq!((admitted(harness), pair_runs(harness).len()), (7, 3));
        let retaints = Vec::from_iter(
            serving
                .iter()
                .map(|name| harness.cloud.instance(name).retaints.len()),
        );
        assert_eq!(retaints, [0, 0, 0, 0, 1, 1]);
        assert_eq!(
            [&new, &serving[5]].map(|name| runs(harness, name, Phase::Diagnostics)),
            [1, 0]
        );
        assert!(
            record(harness, &serving[5]).risk.load_tested.is_none()
                && harness.tables().outages.is_empty()
        );
    });
}

#[test]
fn partners_are_taken_only_within_the_floor() {
    simulate_gate(async |harness| {
        let serving = join_untainted(harness, 4, Flaw::None);
        harness.gate(&Policy {
            floor: 0.75,
            ..in_pairs()
        });
        harness.pass(minutes(5)).await;
        let new = harness.cloud.join(Flaw::None);
        for _ in 0..200 {
            harness.pass(seconds(10)).await;
            assert!(
                serving
                    .iter()
                    .filter(|name| is_gated(harness, name))
                    .count()
                    <= 1
            );
        }
        assert_eq!(admitted(harness), 5);
        assert_has(
            &harness.records("gate.paired")[0].message,
            "no other pair to judge that by",
        );
        assert_eq!(runs(harness, &new, Phase::Network), 1);
    });
}

#[test]
fn one_pair_is_judged_by_what_earlier_pairs_reached_and_its_partner_goes_back() {
    simulate_gate(async |harness| {
        let first = join(harness, 4, Flaw::None);
        harness.gate(&in_pairs());
        harness.pass(minutes(25)).await;
        first[1..].iter().for_each(|name| give_work(harness, name));
        let slow = harness.cloud.join(Flaw::SlowNetwork);
        harness.pass(minutes(20)).await;
        assert_eq!(out_of_service(harness), [&*slow]);
        assert_eq!(
            problem(harness, &slow),
            Some(Cause::Rule(RuleId::PairsUnknown))
        );
    });
}

#[test]
fn a_node_with_no_partner_waits_and_is_never_replaced_for_that() {
    simulate_gate(async |harness| {
        join_untainted(harness, 3, Flaw::None)
            .iter()
            .for_each(|name| give_work(harness, name));
        let new = harness.cloud.join(Flaw::None);
        harness.gate(&Policy {
            replace: true,
            ..in_pairs()
        });
        harness.pass(hours(3)).await;
        assert_eq!(problem(harness, &new), Some(Cause::NoGroup));
        assert_eq!(
            (
                terminated(harness),
                admitted(harness),
                pair_runs(harness).len()
            ),
            (0, 3, 0)
        );
    });
}

#[test]
fn slow_nodes_do_not_vouch_for_each_other_even_after_a_restart() {
    simulate_gate(async |harness| {
        let slow = sprinkle(harness, 3, Flaw::SlowNetwork);
        let gate = harness.gate(&in_pairs());
        harness.pass(minutes(22)).await;
        let good = harness
            .cloud
            .instances()
            .into_iter()
            .filter(|instance| !instance.node.is_gated());
        good.for_each(|instance| give_work(harness, &instance.node.target.name));
        gate.kill();
        harness.gate(&in_pairs());
        harness.pass(hours(4)).await;
        assert_eq!(out_of_service(harness), slow);
    });
}

#[test]
fn a_slow_node_is_replaced_and_none_of_its_cards_condemned() {
    simulate_gate(async |harness| {
        join(harness, 6, Flaw::None);
        let slow = harness.cloud.join(Flaw::SlowNetwork);
        harness.gate(&Policy {
            replace: true,
            ..in_pairs()
        });
        harness.pass(hours(4)).await;
        assert!(harness.cloud.instance(&slow).terminated.is_some());
        assert_eq!(
            (terminated(harness), condemned(harness), admitted(harness)),
            (1, 0, 6)
        );
        assert_eq!(remedies_of(harness, &slow), []);
    });
}

#[test]
fn a_command_that_fails_for_every_pair_blames_nobody() {
    simulate_gate(async |harness| {
        let names = join(harness, 6, Flaw::BadCollective);
        harness.gate(&Policy {
            replace: true,
            ..in_pairs()
        });
        harness.pass(hours(3)).await;
        assert_eq!((terminated(harness), admitted(harness)), (0, 0));
        assert!(
            names
                .iter()
                .all(|name| problem(harness, name) == Some(Cause::Rule(RuleId::PairsUnknown)))
        );
    });
}

#[test]
fn an_order_runs_the_idle_nodes_together_and_leaves_a_busy_one_to_its_work() {
    simulate_gate(async |harness| {
        let mut names = join_untainted(harness, 5, Flaw::None);
        names.extend(join_untainted(harness, 1, Flaw::SlowNetwork));
        give_work(harness, &names[0]);
        harness.gate(&in_pairs());
        harness.pass(minutes(5)).await;
        names
            .iter()
            .for_each(|name| harness.order(Verb::Fabric, name));
        harness.pass(minutes(5)).await;
        assert_eq!(out_of_service(harness), [&*names[5]]);
        let paired = harness.records("gate.paired");
        let verdicts = Vec::from_iter(paired.iter().map(|record| {
            record.fields["pairs"]["nodes"][0]["verdict"]
                .as_str()
                .unwrap()
        }));
        assert_eq!(verdicts, ["ok", "ok", "ok", "ok", "slow"]);
    });
}

#[test]
fn an_order_is_declined_without_the_config_or_for_a_node_that_is_held() {
    simulate_gate(async |harness| {
        let names = join_untainted(harness, 2, Flaw::None);
        let gate = harness.gate(&enforcing());
        harness.pass(minutes(1)).await;
        harness.order(Verb::Fabric, &names[0]);
        harness.order(Verb::Hold, &names[1]);
        harness.pass(minutes(5)).await;
        gate.kill();
        harness.gate(&in_pairs());
        harness.order(Verb::Fabric, &names[1]);
        harness.pass(minutes(5)).await;
        let declined = harness.records("gate.declined");
        assert_has(&declined[0].message, "has no [gate.fabric]");
        assert_has(&declined[1].message, "it is held");
    });
}

/// Nodes come and go, work comes and goes, and the gate is killed, all in the middle of the rounds.
#[test]
fn through_chaos_only_bad_nodes_are_ended_and_every_good_one_gets_in() {
    for seed in seeds(20) {
        simulate_gate(async |harness| {
            let mut random = fastrand::Rng::with_seed(seed);
            let policy = Policy {
                replace: true,
                ..in_pairs()
            };
            let mut good = join_untainted(harness, 8, Flaw::None);
            let mut gate = harness.gate(&policy);
            for _ in 0..120 {
                let name = good[random.usize(..good.len())].clone();
                match random.u8(..20) {
                    0..3 => good.extend(join(harness, random.usize(1..4), Flaw::None)),
                    3 => {
                        _ = harness
                            .cloud
                            .join([Flaw::SlowNetwork, Flaw::BadCollective][random.usize(..2)])
                    }
                    4..7 if !is_gated(harness, &name) => give_work(harness, &name),
                    7..10 => harness
                        .cloud
                        .change(&name, |instance| instance.pods.clear()),
                    10 => harness.order([Verb::Fabric, Verb::Retest][random.usize(..2)], &name),
                    11 if good.len() > 8 => {
                        harness
                            .cloud
                            .change(&name, |instance| instance.is_in_cluster = false);
                        good.retain(|other| *other != name);
                    }
                    12 if random.bool() => {
                        gate.kill();
                        gate = harness.gate(&policy);
                    }
                    _ => {}
                }
                harness.pass(seconds(random.u64(1..240))).await;
            }
            good.iter()
                .for_each(|name| harness.cloud.change(name, |instance| instance.pods.clear()));
            harness.pass(hours(6)).await;
            for name in &good {
                let instance = harness.cloud.instance(name);
                assert!(
                    instance.terminated.is_none() && !instance.node.is_gated(),
                    "seed {seed}: {:#?}",
                    record(harness, name)
                );
            }
            let failing = harness
                .cloud
                .instances()
                .into_iter()
                .filter(|instance| instance.host.flaw == Flaw::BadCollective);
            assert!(
                failing
                    .into_iter()
                    .all(|instance| instance.admitted.is_none()),
                "seed {seed}"
            );
            assert_eq!(condemned(harness), 0, "seed {seed}");
        });
    }
}

#[test]
fn two_slow_nodes_that_come_together_do_not_pass_beside_their_partners() {
    simulate_gate(async |harness| {
        join_untainted(harness, 20, Flaw::None);
        harness.gate(&in_pairs());
        harness.pass(minutes(5)).await;
        let mut slow = join(harness, 2, Flaw::SlowNetwork);
        harness.pass(minutes(25)).await;
        slow.sort();
        for node in &slow {
            assert_eq!(problem(harness, node), Some(Cause::Rule(RuleId::PairsSlow)));
        }
    });
}
