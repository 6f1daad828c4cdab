use super::*;

fn held(harness: &Harness) -> usize {
    harness
        .cloud
        .instances()
        .iter()
        .filter(|instance| instance.is_in_cluster && instance.node.held_taint.is_some())
        .count()
}

#[test]
fn nothing_but_a_failed_card_condemns() {
    for (flaw, cause) in [
        (Flaw::Setting, "dcgm.23"),
        (Flaw::BadCollective, "nccl.failed"),
        (Flaw::MissingCard, "gpu.count"),
        (Flaw::NoDcgm, "dcgm.not_run"),
        (Flaw::Silent, "gate.no_answer"),
        (Flaw::NeedsReset(true), "remap.pending"),
        (Flaw::Misrouted(999), "gate.changed"),
    ] {
        simulate_gate(async |harness| {
            let name = sprinkle(harness, 1, flaw).remove(0);
            harness.gate(&Policy {
                checks: CheckSpec::list(&Phase::ALL),
                ..enforcing()
            });
            harness.pass(hours(3)).await;
            assert_eq!(
                (
                    &*record(harness, &name).cause_name(),
                    admitted(harness),
                    held(harness)
                ),
                (cause, 2, 1),
                "{}",
                our_condition(harness, "gpu-1")
            );
            assert_eq!((condemned(harness), terminated(harness)), (0, 0));
            assert_eq!(
                ["gate.kept_back", "gate.overdue"].map(|kind| harness.records(kind).len()),
                [1, 1]
            );
            assert_has(&our_condition(harness, &name), "Overdue");
        });
    }
}

#[test]
fn retries_back_off_and_a_node_that_mends_loses_both_taints() {
    simulate_gate(async |harness| {
        let name = harness.cloud.join(Flaw::Silent);
        harness.gate(&enforcing());
        harness.pass(minutes(20)).await;
        let times = Vec::from_iter(
            harness
                .cloud
                .instance(&name)
                .begun
                .iter()
                .map(|run| run.0.as_secs()),
        );
        let gaps = Vec::from_iter(times.windows(2).map(|pair| (pair[1] - pair[0]) / 10 * 10));
        assert_eq!(gaps, [10, 20, 40, 80, 160, 300, 300]);
        harness
            .cloud
            .change(&name, |instance| instance.host.flaw = Flaw::None);
        harness.pass(minutes(21)).await;
        assert_eq!((admitted(harness), held(harness)), (1, 0));
        assert_has(&our_condition(harness, &name), "Passed");
    });
}

#[test]
fn only_so_many_get_the_second_taint_and_a_freed_place_is_passed_on() {
    simulate_gate(async |harness| {
        let names = join(harness, 8, Flaw::Silent);
        let policy = Policy {
            max_held: 3,
            held_after: minutes(2),
            ..enforcing()
        };
        let gate = harness.gate(&policy);
        harness.pass(seconds(110)).await;
        assert_eq!(held(harness), 0);
        harness.pass(minutes(1)).await;
        gate.kill();
        harness.gate(&policy);
        harness.pass(minutes(1)).await;
        assert_eq!(held(harness), 3);
        let first = names
            .iter()
            .find(|name| harness.cloud.instance(name).node.held_taint.is_some())
            .unwrap();
        harness
            .cloud
            .change(first, |instance| instance.is_in_cluster = false);
        harness.pass(minutes(5)).await;
        assert_eq!(held(harness), 3);
    });
}

#[test]
fn each_remedy_runs_once_within_the_budget_and_never_beside_work() {
    simulate_gate(async |harness| {
        let (mended, stubborn) = (
            sprinkle(harness, 1, Flaw::NeedsReset(true)).remove(0),
            sprinkle(harness, 1, Flaw::NeedsReset(false)).remove(0),
        );
        let busy = sprinkle(harness, 1, Flaw::NeedsReset(true)).remove(0);
        harness
            .cloud
            .change(&busy, |instance| instance.pods.push(Default::default()));
        harness.gate(&Policy {
            repair: remedies(3),
            ..enforcing()
        });
        harness.pass(minutes(1)).await;
        let late = sprinkle(harness, 2, Flaw::NeedsReset(true));
        harness.pass(minutes(25)).await;
        let remedies = |name: &String| harness.cloud.instance(name).remedies.len();
        assert_eq!(
            (
                [&mended, &stubborn, &busy].map(remedies),
                late.iter().map(remedies).sum()
            ),
            ([1, 2, 0], 1)
        );
        assert!(harness.cloud.instance(&mended).admitted.is_some());
        harness.pass(hours(3)).await;
        assert_eq!(
            (
                remedies(&stubborn),
                late.iter().map(remedies).sum(),
                condemned(harness)
            ),
            (2, 2, 0)
        );
    });
}

#[test]
fn an_overdue_node_is_replaced_only_if_the_user_chose_that() {
    simulate_gate(async |harness| {
        let name = sprinkle(harness, 1, Flaw::Silent).remove(0);
        harness.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        harness.pass(minutes(29)).await;
        assert_eq!(terminated(harness), 0);
        harness.pass(minutes(2)).await;
        let instance = harness.cloud.instance(&name);
        assert!(instance.terminated.unwrap() - instance.begun.last().unwrap().0 < seconds(5));
        assert_eq!(condemned(harness), 0);
    });
}

#[test]
fn one_identity_on_two_live_nodes_keeps_both_back_even_if_it_is_condemned() {
    for is_condemned in [false, true] {
        simulate_gate(async |harness| {
            let host = harness.cloud.new_host(Flaw::None);
            if is_condemned {
                harness.write_to_ledger(Kind::Condemn, &host.suspect());
            }
            let twins = [(); 2].map(|()| harness.cloud.join_on(host, None));
            harness.gate(&Policy {
                replace: true,
                ..enforcing()
            });
            harness.pass(hours(2)).await;
            assert_eq!(
                (admitted(harness), terminated(harness), held(harness)),
                (0, 0, 2)
            );
            assert_has(&our_condition(harness, &twins[0]), "is on gpu-2 too");

            harness
                .cloud
                .change(&twins[1], |instance| instance.is_in_cluster = false);
            harness.pass(minutes(25)).await;
            assert_eq!(
                (admitted(harness), terminated(harness)),
                if is_condemned { (0, 1) } else { (1, 0) }
            );
        });
    }
}

#[test]
fn a_duplicate_gpu_id_stops_a_test_and_leaves_a_node_in_service_alone_across_a_restart() {
    simulate_gate(async |harness| {
        let (serving, testing) = (
            harness.cloud.new_host(Flaw::None),
            harness.cloud.new_host(Flaw::None),
        );
        harness.cloud.join_on(serving, None);
        let gate = harness.gate(&enforcing());
        harness.pass(minutes(20)).await;
        gate.kill();
        harness.gate(&enforcing());
        harness.cloud.join_on(testing, None);
        harness.pass(minutes(1)).await;
        [serving, testing]
            .into_iter()
            .for_each(|host| _ = harness.cloud.join_on(host, None));
        harness.pass(hours(1)).await;
        assert_eq!((admitted(harness), held(harness)), (1, 3));
    });
}

#[test]
fn a_node_that_we_terminated_is_no_duplicate_of_its_own_return() {
    simulate_gate(async |harness| {
        let first = returner(harness);
        harness.gate(&enforcing());
        harness.pass(seconds(5)).await;
        harness
            .cloud
            .join_on(harness.cloud.instance(&first).host, None);
        harness.pass(seconds(5)).await;
        assert!(harness.cloud.instance(&first).is_in_cluster);
        assert_eq!(
            (terminated(harness), harness.records("gate.kept_back").len()),
            (2, 0)
        );
    });
}

#[test]
fn a_card_on_parole_must_pass_the_full_tests() {
    for (phases, status) in [
        (vec![Phase::Identity, Phase::Hardware], Status::Parole),
        (
            vec![Phase::Identity, Phase::Hardware, Phase::Diagnostics],
            Status::Pardoned,
        ),
    ] {
        simulate_gate(async |harness| {
            let name = harness.cloud.join(Flaw::None);
            harness.write_to_ledger(Kind::Condemn, &harness.cloud.instance(&name).host.suspect());
            let mut event = harness.tables().events[0].1.clone();
            event.parole = Some(event.time);
            harness.tables().append(harness.elapsed(), &event);
            harness.gate(&Policy {
                checks: CheckSpec::list(&phases),
                ..enforcing()
            });
            harness.pass(minutes(20)).await;
            assert_eq!(
                (card_of(harness, &name), admitted(harness)),
                (status, usize::from(status == Status::Pardoned))
            );
        });
    }
}

#[test]
fn other_output_or_a_test_of_some_cards_is_no_diagnosis() {
    let ports = "bash: all_reduce_perf: command not found\nCA 'mlx5_0'\n\tNumber of ports: 1\n\tPort 1:\n\t\tState: Active\n\t\tPhysical state: LinkUp\n\t\tRate: 400\n\t\tLink layer: InfiniBand\n";
    for flaw in [
        Flaw::Prints("[    1.200000] usb 1-1: new device\n"),
        Flaw::Prints(ports),
        Flaw::PartlyTested,
    ] {
        simulate_gate(async |harness| {
            let name = harness.cloud.join(flaw);
            harness.gate(&enforcing());
            harness.pass(minutes(16)).await;
            assert_eq!(
                (admitted(harness), &*record(harness, &name).cause_name()),
                (0, "phase.not_run"),
                "{flaw:?}"
            );
        });
    }
}

#[test]
fn a_fault_in_our_own_data_replaces_no_node() {
    simulate_gate(async |harness| {
        let host = harness.cloud.new_host(Flaw::None);
        [(); 2]
            .map(|()| harness.cloud.join_on(host, None))
            .iter()
            .for_each(|_| _ = join(harness, 5, Flaw::None));
        harness.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        harness.pass(hours(12)).await;
        assert_eq!((admitted(harness), terminated(harness)), (10, 0));
    });
}
