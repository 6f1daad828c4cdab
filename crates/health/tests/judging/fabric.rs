//! The search for slow nodes and links, on simulated fabrics.

use std::collections::BTreeSet;

use fastrand::Rng;
use wattchdog_health::fabric::{
    Conclusion, DEFAULT_THRESHOLD, Limits, Member, NodeVerdict, Outcome, Pair, Search,
};

use crate::groups::log;

fn measured(bus_gbps: f64) -> Outcome {
    Outcome::Measured {
        bus_gbps,
        setup: String::new(),
    }
}

fn limits() -> Limits {
    Limits {
        threshold: DEFAULT_THRESHOLD,
        ..Limits::default()
    }
}

/// A rack has `rack_size` nodes in a row.
fn members(count: usize, rack_size: usize) -> Vec<Member> {
    let member = |node: usize| Member {
        name: node.to_string(),
        rack: format!("r{}", node / rack_size),
        is_doubted: false,
    };
    (0..count).map(member).collect()
}

fn run(mut search: Search, mut fabric: impl FnMut(Pair) -> Outcome) -> Conclusion {
    loop {
        let pairs = search.next_round();
        if pairs.is_empty() {
            return search.conclusion();
        }
        assert_eq!(
            BTreeSet::from_iter(pairs.concat()).len(),
            2 * pairs.len(),
            "a node is in two pairs"
        );
        pairs
            .into_iter()
            .for_each(|pair| search.record(pair, fabric(pair)));
    }
}

fn search(count: usize, rack_size: usize, fabric: impl FnMut(Pair) -> Outcome) -> Conclusion {
    run(Search::new(members(count, rack_size), limits()), fabric)
}

fn with(conclusion: &Conclusion, verdict: NodeVerdict) -> BTreeSet<usize> {
    let nodes = conclusion.nodes.iter().enumerate();
    nodes
        .filter(|(_, node)| node.verdict == verdict)
        .map(|(place, _)| place)
        .collect()
}

/// Around 1, with about this standard deviation.
fn noise(random: &mut Rng, deviation: f64) -> f64 {
    1.0 + deviation * ((0..12).map(|_| random.f64()).sum::<f64>() - 6.0)
}

fn slow_among(slow: &BTreeSet<usize>) -> impl Fn(Pair) -> Outcome {
    |pair| {
        measured(if pair.iter().any(|node| slow.contains(node)) {
            200.0
        } else {
            400.0
        })
    }
}

#[test]
fn one_and_three_slow_nodes_among_a_thousand_are_named_in_four_rounds() {
    for seed in 0..40 {
        let mut random = Rng::with_seed(seed);
        let slow = BTreeSet::from_iter(random.choose_multiple(0..1000, [1, 3][seed as usize % 2]));
        let found = search(1000, [1000, 1000, 18, 31][seed as usize % 4], |pair| {
            let share = if pair.iter().any(|node| slow.contains(node)) {
                0.8
            } else {
                1.0
            };
            measured(400.0 * share * noise(&mut random, 0.015))
        });
        assert_eq!(
            (
                with(&found, NodeVerdict::Slow),
                with(&found, NodeVerdict::Ok).len()
            ),
            (slow.clone(), 1000 - slow.len()),
            "seed {seed}"
        );
        assert!(
            found.rounds <= 4 && found.links.is_empty(),
            "seed {seed}: {} rounds",
            found.rounds
        );
    }
}

#[test]
fn every_choice_of_up_to_three_slow_nodes_is_named_exactly() {
    for (count, most_slow) in [(3, 1), (4, 2), (5, 1), (6, 2), (7, 2), (9, 3), (16, 3)] {
        for choice in (0_u32..1 << count).filter(|choice| choice.count_ones() <= most_slow) {
            let slow = BTreeSet::from_iter((0..count).filter(|node| choice >> node & 1 == 1));
            for rack_size in [count, 4, 1] {
                let found = search(count, rack_size, slow_among(&slow));
                // Alone in the second of two racks, a slow node looks just like an oversubscribed switch.
                let mut named = slow.clone();
                if (count, rack_size) == (5, 4) {
                    named.remove(&4);
                }
                let is_exact = with(&found, NodeVerdict::Slow) == named
                    && with(&found, NodeVerdict::Ok).len() == count - slow.len();
                assert!(
                    is_exact && found.rounds <= 4 && found.links.is_empty(),
                    "{slow:?} of {count} in racks of {rack_size}: {found:#?}"
                );
            }
        }
    }
}

#[test]
fn however_many_are_slow_no_good_node_is_blamed_and_no_slow_one_passes_beside_good_pairs() {
    for seed in 0..1000 {
        let mut random = Rng::with_seed(seed);
        let count = random.usize(5..60);
        let slow_count = random.usize(..count);
        let slow = BTreeSet::from_iter(random.choose_multiple(0..count, slow_count));
        let mut has_good_pair = false;
        let found = search(count, random.usize(1..=count), |pair| {
            has_good_pair |= !pair.iter().any(|node| slow.contains(node));
            slow_among(&slow)(pair)
        });
        assert!(
            with(&found, NodeVerdict::Slow).is_subset(&slow),
            "seed {seed}"
        );
        assert!(
            !has_good_pair || with(&found, NodeVerdict::Ok).is_disjoint(&slow),
            "seed {seed}: {slow:?} {found:#?}"
        );
    }
}

#[test]
fn a_noisy_fabric_blames_no_good_node() {
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let found = search(200, 200, |pair| {
            measured(if pair.contains(&7) { 100.0 } else { 400.0 } * noise(&mut random, 0.07))
        });
        assert_eq!(with(&found, NodeVerdict::Slow), [7].into(), "seed {seed}");
        assert!(
            found
                .warnings
                .iter()
                .any(|warning| warning.contains("differ so much"))
        );
    }
}

#[test]
fn a_few_pairs_that_are_far_faster_leave_the_rest_in_doubt_until_there_is_a_floor() {
    let fabric = |pair: Pair| measured(if pair == [0, 1] { 800.0 } else { 50.0 });
    let found = search(40, 40, fabric);
    assert_eq!(
        (
            with(&found, NodeVerdict::Ok),
            with(&found, NodeVerdict::Unknown).len()
        ),
        ([0, 1].into(), 38)
    );
    assert!(found.nodes[9].reason.contains("where a few reach 800 GB/s"));
    let floored = Search::new(
        members(40, 40),
        Limits {
            floor: Some(45.0),
            ..limits()
        },
    );
    assert_eq!(with(&run(floored, fabric), NodeVerdict::Ok).len(), 40);
}

#[test]
fn one_bad_moment_blames_nothing() {
    let mut runs = 0;
    let found = search(8, 8, |_| {
        runs += 1;
        measured(if runs == 2 { 100.0 } else { 400.0 })
    });
    assert!(with(&found, NodeVerdict::Ok).len() == 8 && found.links.is_empty());
    assert_eq!(
        found.warnings,
        ["1 pair of good nodes had one bad run, which was not seen again."]
    );
}

#[test]
fn a_fault_between_two_racks_is_a_links_and_no_nodes() {
    let found = search(32, 8, |pair| {
        measured(
            if BTreeSet::from(pair.map(|node| node / 8)) == [1, 2].into() {
                100.0
            } else {
                400.0
            },
        )
    });
    assert_eq!(with(&found, NodeVerdict::Ok).len(), 32);
    let racks = BTreeSet::from_iter(
        found
            .links
            .iter()
            .flat_map(|link| link.racks.clone().unwrap()),
    );
    assert_eq!(Vec::from_iter(racks), ["r1", "r2"]);
    assert!(found.rounds <= 4);
}

#[test]
fn racks_that_are_oversubscribed_by_design_blame_nothing_and_hide_no_slow_node() {
    let found = search(32, 8, |pair @ [a, b]| {
        measured(if pair.contains(&5) {
            100.0
        } else if a / 8 == b / 8 {
            400.0
        } else {
            250.0
        })
    });
    assert_eq!(
        (with(&found, NodeVerdict::Slow), found.links.len()),
        ([5].into(), 0)
    );
    assert!(found.warnings[0].contains("across racks reach 250 GB/s"));
}

#[test]
fn a_whole_rack_that_is_slow_is_named() {
    let slow = BTreeSet::from_iter(0..8);
    assert_eq!(
        with(&search(16, 8, slow_among(&slow)), NodeVerdict::Slow),
        slow
    );
}

#[test]
fn failures_are_blamed_only_beside_pairs_that_pass() {
    let failing = |pair: Pair| {
        if pair.contains(&3) {
            Outcome::Failed("no route".into())
        } else {
            measured(400.0)
        }
    };
    assert_eq!(
        with(&search(8, 8, failing), NodeVerdict::Failed),
        [3].into()
    );
    for outcome in [
        Outcome::Failed("no mpirun".into()),
        Outcome::NotRun("no log".into()),
    ] {
        let found = search(8, 8, |_| outcome.clone());
        assert_eq!(
            (with(&found, NodeVerdict::Unknown).len(), found.rounds),
            (8, 2)
        );
    }
}

#[test]
fn one_pair_needs_a_floor_or_an_earlier_figure() {
    let verdict = |limits: Limits| {
        run(Search::new(members(2, 2), limits), |_| measured(300.0))
            .nodes
            .remove(0)
    };
    assert!(
        verdict(limits()).verdict == NodeVerdict::Unknown && verdict(limits()).lacks_only_peers
    );
    assert_eq!(
        verdict(Limits {
            floor: Some(250.0),
            ..limits()
        })
        .verdict,
        NodeVerdict::Ok
    );
    for limits in [
        Limits {
            floor: Some(350.0),
            ..limits()
        },
        Limits {
            earlier: [(String::new(), 400.0)].into(),
            ..limits()
        },
    ] {
        let node = verdict(limits);
        assert!(node.verdict == NodeVerdict::Unknown && !node.lacks_only_peers);
    }
}

#[test]
fn nodes_that_were_blamed_before_set_no_standard() {
    let mut all = members(22, 22);
    all[..20]
        .iter_mut()
        .for_each(|member| member.is_doubted = true);
    let slow = BTreeSet::from_iter(0..20);
    assert_eq!(
        with(
            &run(Search::new(all, limits()), slow_among(&slow)),
            NodeVerdict::Ok
        ),
        [20, 21].into()
    );
}

#[test]
fn a_log_counts_only_if_it_is_whole_right_and_of_both_nodes() {
    let read = |output: &str, failure| {
        format!(
            "{:?}",
            Outcome::read(&["a".into(), "b.example".into()], output, failure)
        )
    };
    let good = log(["a", "b"], 45, 0);
    for (output, failure, start) in [
        (good.clone(), None, "Measured { bus_gbps: 45.0"),
        (good.clone(), Some("it timed out"), "Failed(\"it timed out"),
        (log(["a", "b"], 45, 3), None, "Wrong(\"it gave wrong values"),
        (
            log(["a", "a"], 450, 0),
            None,
            "NotRun(\"the log has no rank on b.example",
        ),
        (
            log(["a", "a"], 450, 0) + &log(["b", "b"], 450, 0),
            None,
            "NotRun(\"the log has no rank on b.example",
        ),
        (
            good.replace("# Avg", "#"),
            None,
            "NotRun(\"the nccl-tests log has no footer",
        ),
        (
            good.replace("8589934592 ", "1048576 "),
            None,
            "NotRun(\"its messages are too small",
        ),
        ("done".into(), None, "NotRun(\"the output has no log"),
        (
            good.replace("1000.0 45.00 45.00", "687194767 0.01 0.01"),
            None,
            "Measured { bus_gbps: 0.0125",
        ),
    ] {
        assert!(
            read(&output, failure).starts_with(start),
            "{}",
            read(&output, failure)
        );
    }
}

#[test]
fn nodes_that_are_all_far_behind_an_earlier_figure_do_not_pass() {
    let limits = Limits {
        earlier: [(String::new(), 400.0)].into(),
        ..limits()
    };
    let found = run(Search::new(members(3, 3), limits), |_| measured(10.0));
    assert_eq!(with(&found, NodeVerdict::Unknown).len(), 3);
    assert_eq!(found.usual[""], 400.0);
}

#[test]
fn a_node_with_a_setup_of_its_own_does_not_set_its_own_standard() {
    let found = search(6, 6, |pair| match pair.contains(&2) {
        true => Outcome::Measured {
            bus_gbps: 10.0,
            setup: "smaller".into(),
        },
        false => measured(400.0),
    });
    assert_eq!(with(&found, NodeVerdict::Ok), [0, 1, 3, 4, 5].into());
    assert!(!found.nodes[2].lacks_only_peers && found.nodes[2].reason.contains("another size"));
}

#[test]
fn wrong_values_are_not_forgiven_and_fall_on_the_node_that_keeps_giving_them() {
    let wrong = || Outcome::Wrong("it gave wrong values".into());
    let mut runs = 0;
    let once = search(8, 8, |_| {
        runs += 1;
        if runs == 1 { wrong() } else { measured(400.0) }
    });
    assert_eq!(with(&once, NodeVerdict::Unknown), [0, 1].into());
    let always = search(8, 8, |pair| {
        if pair.contains(&3) {
            wrong()
        } else {
            measured(400.0)
        }
    });
    assert_eq!(
        (
            with(&always, NodeVerdict::Failed),
            with(&always, NodeVerdict::Ok).len()
        ),
        ([3].into(), 7)
    );
}

#[test]
fn a_failing_node_is_named_among_three() {
    let found = search(3, 3, |pair| match pair.contains(&2) {
        true => Outcome::Failed("no route".into()),
        false => measured(400.0),
    });
    assert_eq!(with(&found, NodeVerdict::Failed), [2].into());
    assert!(found.nodes[..2].iter().all(|node| node.lacks_only_peers));
}

#[test]
fn a_node_that_is_named_by_its_address_is_found_under_its_jobs_host_name() {
    let nodes = ["10.0.0.1", "10.0.0.2"].map(String::from);
    let [a, b] = nodes
        .each_ref()
        .map(|node| wattchdog_health::checks::short_name(node));
    assert_eq!(a, "10-0-0-1");
    assert!(matches!(
        Outcome::read(&nodes, &log([&a, &b], 45, 0), None),
        Outcome::Measured { .. }
    ));
}

#[test]
fn a_node_that_is_alone_in_its_rack_is_not_blamed_for_the_switches() {
    let mut all = members(7, 4);
    for (member, rack) in all[4..].iter_mut().zip(["b", "c", "d"]) {
        member.rack = rack.into();
    }
    let found = run(Search::new(all, limits()), slow_among(&[4, 5, 6].into()));
    assert_eq!(with(&found, NodeVerdict::Unknown), [4, 5, 6].into());
}

#[test]
fn one_good_run_does_not_clear_a_node_that_is_slow_after_it() {
    let mut runs = 0;
    let found = search(6, 6, |pair| {
        runs += usize::from(pair.contains(&2));
        measured(if pair.contains(&2) && runs > 1 {
            100.0
        } else {
            400.0
        })
    });
    assert_eq!(
        (
            with(&found, NodeVerdict::Unknown),
            with(&found, NodeVerdict::Ok).len()
        ),
        ([2].into(), 5)
    );
}
