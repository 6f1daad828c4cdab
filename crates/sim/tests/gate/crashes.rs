use super::*;

fn policy() -> Policy {
    Policy {
        can_remedy: true,
        can_report: true,
        ..enforcing()
    }
}

/// Starts the gate again whenever it has died.
async fn supervise(
    yard: &Yard,
    mut gate: wattchdog_sim::WatcherHandle,
    time: Duration,
) -> wattchdog_sim::WatcherHandle {
    let end = yard.elapsed() + time;
    while yard.elapsed() < end {
        if gate.is_dead() && !yard.tables().is_down {
            gate.kill();
            gate = yard.gate(&policy());
        }
        yard.pass(seconds(20)).await;
    }
    gate
}

/// Returns how many steps the first process took.
fn story(crash_at: u64) -> u64 {
    simulate_gate(async |yard| {
        yard.cloud.estate().replaces = true;
        yard.cloud.estate().recycles = 1;
        for flaw in [
            Flaw::None,
            Flaw::BadCard,
            Flaw::NeedsReset(true),
            Flaw::None,
        ] {
            yard.cloud.join_on(
                wattchdog_sim::gate::Host {
                    cards: 2,
                    ..yard.cloud.new_host(flaw)
                },
                None,
            );
        }
        let gate = yard.gate(&policy());
        gate.crash_at(crash_at);
        let gate = supervise(yard, gate, minutes(80)).await;
        let what = format!("a crash at step {crash_at}");
        rules::check_safety(yard, &what);
        rules::check_progress(yard, &what);
        assert_eq!(terminated(yard), 2, "{what}");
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
    simulate_gate(async |yard| {
        let name = yard.cloud.join(Flaw::None);
        let gate = yard.gate(&enforcing());
        yard.pass(minutes(1)).await;
        yard.set_api_down(true);
        yard.pass(minutes(20)).await;
        assert_eq!(dossier(yard, &name).state, State::Passed);
        gate.kill();
        yard.set_api_down(false);
        yard.cloud
            .change(&name, |own| own.host.flaw = Flaw::BadCard);
        yard.gate(&enforcing());
        yard.pass(minutes(20)).await;
        assert_eq!(
            (admitted(yard), dossier(yard, &name).state),
            (0, State::Failed)
        );
    });
}

#[test]
fn a_gate_that_was_paused_does_not_act_on_an_old_permit() {
    simulate_gate(async |yard| {
        let name = returner(yard);
        yard.disarm(None, seconds(59));
        yard.gate(&enforcing());
        // It sleeps between the commit that says "terminating" and the call.
        let (cloud, suspend, node) = (yard.cloud.clone(), yard.suspender(minutes(1)), name.clone());
        let mishap = move || {
            suspend();
            cloud.change(&node, |own| own.pods.push(Default::default()));
        };
        yard.tables().after = Some(("gate.terminating", Box::new(mishap)));
        yard.pass(minutes(10)).await;
        assert_eq!(terminated(yard), 0);
        assert_has(
            &yard.records("gate.terminate_failed")[0].message,
            "permit had expired",
        );
    });
}

#[test]
fn a_gate_that_was_paused_and_has_been_replaced_does_not_use_a_permit_that_still_holds() {
    simulate_gate(async |yard| {
        returner(yard);
        yard.gate(&enforcing());
        yard.tables().after = Some(("gate.terminating", Box::new(yard.suspender(seconds(15)))));
        while yard.records("gate.terminating").is_empty() {
            yard.pass(Duration::from_millis(1)).await;
        }
        // It can learn nothing more, as if another had the lease.
        yard.tables().is_down = true;
        yard.pass(minutes(1)).await;
        assert_eq!(terminated(yard), 0);
    });
}

#[test]
fn a_termination_that_was_held_halfway_does_not_go_on_with_an_old_permit() {
    simulate_gate(async |yard| {
        let name = returner(yard);
        yard.cloud.estate().provider_takes = seconds(20);
        yard.gate(&enforcing());
        while yard.records("gate.terminating").is_empty() {
            yard.pass(seconds(1)).await;
        }
        yard.tables().is_down = true;
        yard.pass(minutes(5)).await;
        yard.cloud
            .change(&name, |own| own.pods.push(Default::default()));
        yard.tables().is_down = false;
        yard.pass(minutes(5)).await;
        assert_eq!(terminated(yard), 0);
    });
}

#[test]
fn a_card_may_come_back_after_the_node_that_it_served_in_is_forgotten() {
    simulate_gate(async |yard| {
        let name = yard.cloud.join(Flaw::None);
        yard.gate(&Policy {
            phases: vec![Phase::Identity],
            ..enforcing()
        });
        yard.pass(minutes(1)).await;
        yard.cloud.change(&name, |own| own.is_in_cluster = false);
        for (count, kept) in [(999, 1000), (1, 1000)] {
            join(yard, count, Flaw::None);
            yard.pass(minutes(1)).await;
            assert_eq!(yard.tables().dossiers.len(), kept);
        }
        let again = yard.cloud.join_on(yard.cloud.instance(&name).host, None);
        yard.pass(minutes(1)).await;
        assert!(yard.cloud.instance(&again).admitted.is_some());
    });
}
