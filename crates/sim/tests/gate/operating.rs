use super::*;

#[test]
fn an_operator_can_admit_a_node_that_is_kept_back_but_no_condemned_card() {
    simulate_gate(async |harness| {
        let (silent, known) = (harness.cloud.join(Flaw::Silent), returner(harness));
        harness.gate(&Policy {
            can_terminate: false,
            ..enforcing()
        });
        harness.pass(minutes(1)).await;
        [&silent, &known, "nobody"]
            .iter()
            .for_each(|name| harness.order(Verb::Admit, name));
        harness.pass(minutes(1)).await;
        assert_eq!(
            (
                admitted(harness),
                harness.cloud.instance(&silent).node.held_taint
            ),
            (1, None)
        );
        assert_has(
            &our_condition(harness, &silent),
            "AdmittedByHand: operator let it in: as agreed",
        );
        assert_eq!(
            (
                record(harness, &known).state.name(),
                harness.records("gate.declined").len()
            ),
            (State::Rejected, 1)
        );
    });
}

#[test]
fn a_hold_outlasts_a_restart_and_beats_a_termination_that_is_due() {
    // The order comes a moment before the stand-down ends, and the gate has not read it yet.
    simulate_gate(async |harness| {
        let name = returner(harness);
        let gate = harness.gate(&enforcing());
        harness.disarm(None, seconds(59));
        harness.pass(seconds(60) + Duration::from_millis(5)).await;
        harness.order(Verb::Hold, &name);
        harness.pass(minutes(1)).await;
        gate.kill();
        harness.gate(&enforcing());
        harness.pass(hours(2)).await;
        assert_eq!(
            (terminated(harness), record(harness, &name).state.name()),
            (0, State::Held)
        );
        harness.order(Verb::Retest, &name);
        harness.pass(minutes(1)).await;
        assert_eq!(terminated(harness), 1);
    });
}

#[test]
fn a_retest_taints_a_node_in_service_and_spares_its_work() {
    simulate_gate(async |harness| {
        let name = harness.cloud.join(Flaw::None);
        harness.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        harness.pass(minutes(20)).await;
        harness
            .cloud
            .change(&name, |instance| instance.pods.push(Default::default()));
        harness.order(Verb::Retest, &name);
        harness.pass(hours(2)).await;
        assert_eq!(
            (admitted(harness), runs(harness, &name, Phase::Diagnostics)),
            (0, 1)
        );
        assert_has(
            &our_condition(harness, &name),
            "would disturb someone's work",
        );
        harness
            .cloud
            .change(&name, |instance| instance.pods.clear());
        harness.pass(minutes(21)).await;
        assert_eq!(
            (admitted(harness), runs(harness, &name, Phase::Diagnostics)),
            (1, 2)
        );
    });
}

#[test]
fn whoever_takes_the_taint_off_has_admitted_the_node_and_whoever_puts_it_on_asks_for_a_test() {
    simulate_gate(async |harness| {
        let name = harness.cloud.join(Flaw::Silent);
        harness.gate(&enforcing());
        harness.pass(minutes(1)).await;
        harness.cloud.change(&name, |instance| {
            (instance.node.gate_taint, instance.host.flaw) = (None, Flaw::BadCard)
        });
        harness.pass(hours(1)).await;
        assert_eq!(
            (
                record(harness, &name).state.name(),
                harness.cloud.instance(&name).node.held_taint
            ),
            (State::Released, None)
        );
        assert_eq!(runs(harness, &name, Phase::Diagnostics), 0);
        harness.cloud.join(Flaw::None);
        harness
            .cloud
            .change(&name, |instance| instance.node.gate_taint = Some(0));
        harness.pass(minutes(20)).await;
        assert_eq!(terminated(harness), 1);
    });
}

#[test]
fn a_stand_down_of_the_gate_by_its_name_stops_its_terminations_and_another_gates_does_not() {
    simulate_gate(async |harness| {
        returner(harness);
        harness.disarm(Some(&enforcing().name), hours(1));
        harness.disarm(Some("another-gate"), hours(9));
        harness.gate(&enforcing());
        harness.pass(minutes(59)).await;
        assert_eq!(terminated(harness), 0);
        harness.pass(minutes(2)).await;
        assert_eq!(terminated(harness), 1);
    });
}
