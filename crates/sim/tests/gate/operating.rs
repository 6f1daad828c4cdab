use super::*;

#[test]
fn an_operator_can_admit_a_node_that_is_kept_back_but_no_condemned_card() {
    simulate_gate(async |yard| {
        let (silent, known) = (yard.cloud.join(Flaw::Silent), returner(yard));
        yard.gate(&Policy {
            can_terminate: false,
            ..enforcing()
        });
        yard.pass(minutes(1)).await;
        [&silent, &known, "nobody"]
            .iter()
            .for_each(|name| yard.order(Verb::Admit, name));
        yard.pass(minutes(1)).await;
        assert_eq!(
            (admitted(yard), yard.cloud.instance(&silent).node.held_taint),
            (1, None)
        );
        assert_has(
            &notice(yard, &silent),
            "AdmittedByHand: operator let it in: as agreed",
        );
        assert_eq!(
            (
                dossier(yard, &known).state,
                yard.records("gate.declined").len()
            ),
            (State::Rejected, 1)
        );
    });
}

#[test]
fn a_hold_outlasts_a_restart_and_beats_a_termination_that_is_due() {
    // The order comes a moment before the stand-down ends, and the gate has not read it yet.
    simulate_gate(async |yard| {
        let name = returner(yard);
        let gate = yard.gate(&enforcing());
        yard.disarm(None, seconds(59));
        yard.pass(seconds(60) + Duration::from_millis(5)).await;
        yard.order(Verb::Hold, &name);
        yard.pass(minutes(1)).await;
        gate.kill();
        yard.gate(&enforcing());
        yard.pass(hours(2)).await;
        assert_eq!(
            (terminated(yard), dossier(yard, &name).state),
            (0, State::Held)
        );
        yard.order(Verb::Retest, &name);
        yard.pass(minutes(1)).await;
        assert_eq!(terminated(yard), 1);
    });
}

#[test]
fn a_retest_taints_a_node_in_service_and_spares_its_work() {
    simulate_gate(async |yard| {
        let name = yard.cloud.join(Flaw::None);
        yard.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        yard.pass(minutes(20)).await;
        yard.cloud
            .change(&name, |own| own.pods.push(Default::default()));
        yard.order(Verb::Retest, &name);
        yard.pass(hours(2)).await;
        assert_eq!(
            (admitted(yard), runs(yard, &name, Phase::Diagnostics)),
            (0, 1)
        );
        assert_has(&notice(yard, &name), "would disturb someone's work");
        yard.cloud.change(&name, |own| own.pods.clear());
        yard.pass(minutes(21)).await;
        assert_eq!(
            (admitted(yard), runs(yard, &name, Phase::Diagnostics)),
            (1, 2)
        );
    });
}

#[test]
fn whoever_takes_the_taint_off_has_admitted_the_node_and_whoever_puts_it_on_asks_for_a_test() {
    simulate_gate(async |yard| {
        let name = yard.cloud.join(Flaw::Silent);
        yard.gate(&enforcing());
        yard.pass(minutes(1)).await;
        yard.cloud.change(&name, |own| {
            (own.node.gate_taint, own.host.flaw) = (None, Flaw::BadCard)
        });
        yard.pass(hours(1)).await;
        assert_eq!(
            (
                dossier(yard, &name).state,
                yard.cloud.instance(&name).node.held_taint
            ),
            (State::Released, None)
        );
        assert_eq!(runs(yard, &name, Phase::Diagnostics), 0);
        yard.cloud.join(Flaw::None);
        yard.cloud
            .change(&name, |own| own.node.gate_taint = Some(0));
        yard.pass(minutes(20)).await;
        assert_eq!(terminated(yard), 1);
    });
}

#[test]
fn a_stand_down_of_the_gate_by_its_name_stops_its_terminations_and_another_gates_does_not() {
    simulate_gate(async |yard| {
        returner(yard);
        yard.disarm(Some(&enforcing().name), hours(1));
        yard.disarm(Some("another-gate"), hours(9));
        yard.gate(&enforcing());
        yard.pass(minutes(59)).await;
        assert_eq!(terminated(yard), 0);
        yard.pass(minutes(2)).await;
        assert_eq!(terminated(yard), 1);
    });
}
