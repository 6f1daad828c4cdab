//! Checks that several nodes take together, and phases with several checks.

use wattchdog_control::gate::Cause;
use wattchdog_health::checks::{Group, Grouping};

use super::*;

/// With `replace` and a remedy, neither of which a group's failure may lead to.
fn with_groups_of(nodes: usize) -> Policy {
    let mut policy = Policy {
        replace: true,
        repair: remedies(10),
        batch_size: 3,
        ..enforcing()
    };
    policy.judge.verdicts.insert(
        wattchdog_health::RuleId::NcclFailed,
        wattchdog_health::Verdict::Reboot,
    );
    policy.checks.push(CheckSpec {
        name: "fabric".into(),
        group: Some(Group {
            grouping: Grouping::Together(nodes),
            bus_bandwidth: None,
        }),
        ..CheckSpec::list(&[Phase::Network]).remove(0)
    });
    policy
}

fn sizes(harness: &Harness) -> Vec<usize> {
    harness
        .cloud
        .cloud_state()
        .groups
        .iter()
        .map(Vec::len)
        .collect()
}

#[test]
fn nodes_of_several_batches_are_grouped_and_the_one_left_over_joins_in() {
    simulate_gate(async |harness| {
        join(harness, 9, Flaw::None);
        harness.gate(&with_groups_of(4));
        harness.pass(minutes(18)).await;
        assert_eq!((sizes(harness), admitted(harness)), (vec![4, 5], 9));
    });
}

#[test]
fn a_group_is_of_one_instance_type_and_one_zone() {
    simulate_gate(async |harness| {
        let names = join(harness, 6, Flaw::None);
        for name in &names[..2] {
            harness
                .cloud
                .change(name, |instance| instance.node.zone = "b".into());
        }
        for name in &names[2..4] {
            harness
                .cloud
                .change(name, |instance| instance.node.instance_type = "big".into());
        }
        harness.gate(&with_groups_of(6));
        harness.pass(minutes(20)).await;
        assert_eq!(admitted(harness), 0);
        harness.pass(minutes(10)).await;
        let mut groups = harness.cloud.cloud_state().groups.clone();
        groups.iter_mut().for_each(|group| group.sort());
        groups.sort();
        assert_eq!(groups, Vec::from_iter(names.chunks(2)));
        assert_eq!(admitted(harness), 6);
    });
}

#[test]
fn a_node_that_is_alone_is_kept_back_until_another_comes() {
    simulate_gate(async |harness| {
        let name = harness.cloud.join(Flaw::None);
        harness.gate(&with_groups_of(2));
        harness.pass(hours(3)).await;
        assert_eq!(record(harness, &name).cause, Some(Cause::NoGroup));
        assert_eq!(
            (admitted(harness), terminated(harness), sizes(harness)),
            (0, 0, vec![])
        );
        harness.cloud.join(Flaw::None);
        harness.pass(hours(3)).await;
        assert_eq!(admitted(harness), 2);
    });
}

#[test]
fn good_nodes_are_parted_from_a_bad_one_and_nothing_is_done_to_it() {
    simulate_gate(async |harness| {
        let bad = harness.cloud.join(Flaw::BadCollective);
        join(harness, 4, Flaw::None);
        harness.gate(&with_groups_of(2));
        harness.pass(hours(2)).await;
        join(harness, 2, Flaw::None);
        harness.pass(hours(6)).await;
        assert!(is_gated(harness, &bad));
        // It may keep its last partner out with it.
        assert!(
            admitted(harness) >= 5,
            "{:?}",
            harness.cloud.cloud_state().groups
        );
        assert_eq!((terminated(harness), condemned(harness)), (0, 0));
        assert_eq!(harness.cloud.instance(&bad).remedies.len(), 0);
        assert!(harness.tables().trip.is_none());
    });
}
