use super::*;

fn policy() -> Policy {
    Policy {
        repair: remedies(10),
        can_report: true,
        ..enforcing()
    }
}

/// Starts the gate again whenever it has died.
async fn supervise(
    harness: &Harness,
    mut gate: wattchdog_sim::WatcherHandle,
    time: Duration,
) -> wattchdog_sim::WatcherHandle {
    let end = harness.elapsed() + time;
    while harness.elapsed() < end {
        if gate.is_dead() && !harness.tables().is_down {
            gate.kill();
            gate = harness.gate(&policy());
        }
        harness.pass(seconds(20)).await;
    }
    gate
}

/// Returns how many steps the first process took.
fn story(crash_at: u64) -> u64 {
    simulate_gate(async |harness| {
        harness.cloud.cloud_state().replaces = true;
        harness.cloud.cloud_state().recycles = 1;
        for flaw in [
            Flaw::None,
            Flaw::BadCard,
            Flaw::NeedsReset(true),
            Flaw::None,
        ] {
            harness.cloud.join_on(
                wattchdog_sim::gate::Host {
                    cards: 2,
                    ..harness.cloud.new_host(flaw)
                },
                None,
            );
        }
        let gate = harness.gate(&policy());
        gate.crash_at(crash_at);
        let gate = supervise(harness, gate, minutes(80)).await;
        let what = format!("a crash at step {crash_at}");
        rules::check_safety(harness, &what);
        rules::check_progress(harness, &what);
        assert_eq!(terminated(harness), 2, "{what}");
        gate.steps()
    })
}

#[test]
fn a_crash_at_any_step_admits_nobody_untested_forgets_nobody_and_ends_no_good_node() {
    let steps = story(u64::MAX);
    assert!(steps > 150, "{steps}");
    (0..steps).for_each(|step| _ = story(step));
}

#[test]
fn a_pass_is_not_acted_on_after_a_restart() {
    simulate_gate(async |harness| {
        let name = harness.cloud.join(Flaw::None);
        let gate = harness.gate(&enforcing());
        harness.pass(minutes(1)).await;
        harness.set_api_down(true);
        harness.pass(minutes(20)).await;
        assert_eq!(record(harness, &name).state.name(), State::Passed);
        gate.kill();
        harness.set_api_down(false);
        harness
            .cloud
            .change(&name, |instance| instance.host.flaw = Flaw::BadCard);
        harness.gate(&enforcing());
        harness.pass(minutes(20)).await;
        assert_eq!(
            (admitted(harness), record(harness, &name).state.name()),
            (0, State::Failed)
        );
    });
}

#[test]
fn a_gate_that_was_paused_does_not_act_on_an_old_permit() {
    simulate_gate(async |harness| {
        let name = returner(harness);
        harness.disarm(None, seconds(59));
        harness.gate(&enforcing());
        // It sleeps between the commit that says "terminating" and the call.
        let (cloud, suspend, node) = (
            harness.cloud.clone(),
            harness.suspender(minutes(1)),
            name.clone(),
        );
        let injected = move || {
            suspend();
            cloud.change(&node, |instance| instance.pods.push(Default::default()));
        };
        harness.tables().after = Some(("gate.terminating", Box::new(injected)));
        harness.pass(minutes(10)).await;
        assert_eq!(terminated(harness), 0);
        assert_has(
            &harness.records("gate.terminate_failed")[0].message,
            "permit had expired",
        );
    });
}

#[test]
fn a_gate_that_was_paused_and_has_been_replaced_does_not_use_a_permit_that_still_holds() {
    simulate_gate(async |harness| {
        returner(harness);
        harness.gate(&enforcing());
        harness.tables().after =
            Some(("gate.terminating", Box::new(harness.suspender(seconds(15)))));
        while harness.records("gate.terminating").is_empty() {
            harness.pass(Duration::from_millis(1)).await;
        }
        // It can learn nothing more, as if another had the lease.
        harness.tables().is_down = true;
        harness.pass(minutes(1)).await;
        assert_eq!(terminated(harness), 0);
    });
}

#[test]
fn a_termination_that_was_held_halfway_does_not_go_on_with_an_old_permit() {
    simulate_gate(async |harness| {
        let name = returner(harness);
        harness.cloud.cloud_state().provider_takes = seconds(20);
        harness.gate(&enforcing());
        while harness.records("gate.terminating").is_empty() {
            harness.pass(seconds(1)).await;
        }
        harness.tables().is_down = true;
        harness.pass(minutes(5)).await;
        harness
            .cloud
            .change(&name, |instance| instance.pods.push(Default::default()));
        harness.tables().is_down = false;
        harness.pass(minutes(5)).await;
        assert_eq!(terminated(harness), 0);
    });
}

#[test]
fn a_card_may_come_back_after_the_node_that_it_served_in_is_forgotten() {
    simulate_gate(async |harness| {
        let name = harness.cloud.join(Flaw::None);
        harness.gate(&Policy {
            checks: CheckSpec::list(&[Phase::Identity]),
            ..enforcing()
        });
        harness.pass(minutes(1)).await;
        harness
            .cloud
            .change(&name, |instance| instance.is_in_cluster = false);
        for (count, kept) in [(999, 1000), (1, 1000)] {
            join(harness, count, Flaw::None);
            harness.pass(minutes(1)).await;
            assert_eq!(harness.tables().node_records.len(), kept);
        }
        let again = harness
            .cloud
            .join_on(harness.cloud.instance(&name).host, None);
        harness.pass(minutes(1)).await;
        assert!(harness.cloud.instance(&again).admitted.is_some());
    });
}
