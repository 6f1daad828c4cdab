use super::*;

fn held(yard: &Yard) -> usize {
    yard.cloud
        .instances()
        .iter()
        .filter(|own| own.is_in_cluster && own.node.held_taint.is_some())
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
        simulate_gate(async |yard| {
            let name = sprinkle(yard, 1, flaw).remove(0);
            yard.gate(&Policy {
                phases: Phase::ALL.into(),
                ..enforcing()
            });
            yard.pass(hours(3)).await;
            assert_eq!(
                (&*dossier(yard, &name).cause, admitted(yard), held(yard)),
                (cause, 2, 1),
                "{}",
                notice(yard, "gpu-1")
            );
            assert_eq!((condemned(yard), terminated(yard)), (0, 0));
            assert_eq!(
                ["gate.kept_back", "gate.overdue"].map(|kind| yard.records(kind).len()),
                [1, 1]
            );
            assert_has(&notice(yard, &name), "Overdue");
        });
    }
}

#[test]
fn retries_back_off_and_a_node_that_mends_loses_both_taints() {
    simulate_gate(async |yard| {
        let name = yard.cloud.join(Flaw::Silent);
        yard.gate(&enforcing());
        yard.pass(minutes(20)).await;
        let times = Vec::from_iter(
            yard.cloud
                .instance(&name)
                .begun
                .iter()
                .map(|own| own.0.as_secs()),
        );
        let gaps = Vec::from_iter(times.windows(2).map(|pair| (pair[1] - pair[0]) / 10 * 10));
        assert_eq!(gaps, [10, 20, 40, 80, 160, 300, 300]);
        yard.cloud.change(&name, |own| own.host.flaw = Flaw::None);
        yard.pass(minutes(21)).await;
        assert_eq!((admitted(yard), held(yard)), (1, 0));
        assert_has(&notice(yard, &name), "Passed");
    });
}

#[test]
fn only_so_many_get_the_second_taint_and_a_freed_place_is_passed_on() {
    simulate_gate(async |yard| {
        let names = join(yard, 8, Flaw::Silent);
        let policy = Policy {
            max_held: 3,
            held_after: minutes(2),
            ..enforcing()
        };
        let gate = yard.gate(&policy);
        yard.pass(seconds(110)).await;
        assert_eq!(held(yard), 0);
        yard.pass(minutes(1)).await;
        gate.kill();
        yard.gate(&policy);
        yard.pass(minutes(1)).await;
        assert_eq!(held(yard), 3);
        let first = names
            .iter()
            .find(|name| yard.cloud.instance(name).node.held_taint.is_some())
            .unwrap();
        yard.cloud.change(first, |own| own.is_in_cluster = false);
        yard.pass(minutes(5)).await;
        assert_eq!(held(yard), 3);
    });
}

#[test]
fn a_remedy_runs_once_within_its_budget_and_never_beside_work() {
    simulate_gate(async |yard| {
        let (mended, stubborn) = (
            sprinkle(yard, 1, Flaw::NeedsReset(true)).remove(0),
            sprinkle(yard, 1, Flaw::NeedsReset(false)).remove(0),
        );
        let busy = sprinkle(yard, 1, Flaw::NeedsReset(true)).remove(0);
        yard.cloud
            .change(&busy, |own| own.pods.push(Default::default()));
        yard.gate(&Policy {
            can_remedy: true,
            remedies: 3,
            ..enforcing()
        });
        yard.pass(minutes(1)).await;
        let late = sprinkle(yard, 2, Flaw::NeedsReset(true));
        yard.pass(minutes(25)).await;
        let remedies = |name: &String| yard.cloud.instance(name).remedies;
        assert_eq!(
            (
                [&mended, &stubborn, &busy].map(remedies),
                late.iter().map(remedies).sum()
            ),
            ([1, 1, 0], 1)
        );
        assert!(yard.cloud.instance(&mended).admitted.is_some());
        yard.pass(hours(3)).await;
        assert_eq!(
            (
                remedies(&stubborn),
                late.iter().map(remedies).sum(),
                condemned(yard)
            ),
            (1, 2, 0)
        );
    });
}

#[test]
fn an_overdue_node_is_replaced_only_if_the_user_chose_that() {
    simulate_gate(async |yard| {
        let name = sprinkle(yard, 1, Flaw::Silent).remove(0);
        yard.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        yard.pass(minutes(29)).await;
        assert_eq!(terminated(yard), 0);
        yard.pass(minutes(2)).await;
        let instance = yard.cloud.instance(&name);
        assert!(instance.terminated.unwrap() - instance.begun.last().unwrap().0 < seconds(5));
        assert_eq!(condemned(yard), 0);
    });
}

#[test]
fn one_identity_on_two_live_nodes_keeps_both_back_even_if_it_is_condemned() {
    for is_condemned in [false, true] {
        simulate_gate(async |yard| {
            let host = yard.cloud.new_host(Flaw::None);
            if is_condemned {
                yard.rule(Kind::Condemn, &host.suspect());
            }
            let twins = [(); 2].map(|()| yard.cloud.join_on(host, None));
            yard.gate(&Policy {
                replace: true,
                ..enforcing()
            });
            yard.pass(hours(2)).await;
            assert_eq!((admitted(yard), terminated(yard), held(yard)), (0, 0, 2));
            assert_has(&notice(yard, &twins[0]), "is on gpu-2 too");

            yard.cloud
                .change(&twins[1], |own| own.is_in_cluster = false);
            yard.pass(minutes(25)).await;
            assert_eq!(
                (admitted(yard), terminated(yard)),
                if is_condemned { (0, 1) } else { (1, 0) }
            );
        });
    }
}

#[test]
fn a_twin_stops_a_test_and_leaves_a_node_in_service_alone_across_a_restart() {
    simulate_gate(async |yard| {
        let (serving, testing) = (
            yard.cloud.new_host(Flaw::None),
            yard.cloud.new_host(Flaw::None),
        );
        yard.cloud.join_on(serving, None);
        let gate = yard.gate(&enforcing());
        yard.pass(minutes(20)).await;
        gate.kill();
        yard.gate(&enforcing());
        yard.cloud.join_on(testing, None);
        yard.pass(minutes(1)).await;
        [serving, testing]
            .into_iter()
            .for_each(|host| _ = yard.cloud.join_on(host, None));
        yard.pass(hours(1)).await;
        assert_eq!((admitted(yard), held(yard)), (1, 3));
    });
}

#[test]
fn a_node_that_we_terminated_is_no_twin_of_its_own_return() {
    simulate_gate(async |yard| {
        let first = returner(yard);
        yard.gate(&enforcing());
        yard.pass(seconds(5)).await;
        yard.cloud.join_on(yard.cloud.instance(&first).host, None);
        yard.pass(seconds(5)).await;
        assert!(yard.cloud.instance(&first).is_in_cluster);
        assert_eq!(
            (terminated(yard), yard.records("gate.kept_back").len()),
            (2, 0)
        );
    });
}

#[test]
fn a_card_on_parole_must_pass_the_full_tests() {
    for (phases, status) in [
        (vec![Phase::Identity, Phase::Hardware], Status::Parole),
        (enforcing().phases, Status::Pardoned),
    ] {
        simulate_gate(async |yard| {
            let name = yard.cloud.join(Flaw::None);
            yard.rule(Kind::Condemn, &yard.cloud.instance(&name).host.suspect());
            let mut event = yard.tables().events[0].1.clone();
            event.parole = Some(event.time);
            yard.tables().append(yard.elapsed(), &event);
            yard.gate(&Policy {
                phases,
                ..enforcing()
            });
            yard.pass(minutes(20)).await;
            assert_eq!(
                (card_of(yard, &name), admitted(yard)),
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
        simulate_gate(async |yard| {
            let name = yard.cloud.join(flaw);
            yard.gate(&enforcing());
            yard.pass(minutes(16)).await;
            assert_eq!(
                (admitted(yard), &*dossier(yard, &name).cause),
                (0, "phase.not_run"),
                "{flaw:?}"
            );
        });
    }
}

#[test]
fn a_fault_in_our_own_data_replaces_no_node() {
    simulate_gate(async |yard| {
        let host = yard.cloud.new_host(Flaw::None);
        [(); 2]
            .map(|()| yard.cloud.join_on(host, None))
            .iter()
            .for_each(|_| _ = join(yard, 5, Flaw::None));
        yard.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        yard.pass(hours(12)).await;
        assert_eq!((admitted(yard), terminated(yard)), (10, 0));
    });
}
