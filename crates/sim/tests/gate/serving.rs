//! Nodes in service: their routine checks, their peers and their strikes.

use wattchdog_control::agent_report::KernelLog;
use wattchdog_control::gate::MonitorCondition;
use wattchdog_health::{Profile, Verdict};
use wattchdog_sim::gate::Host;

use super::*;

fn set_flaw(harness: &Harness, name: &str, flaw: Flaw) {
    harness
        .cloud
        .change(name, |instance| instance.host.flaw = flaw);
}

#[test]
fn what_was_reported_is_acted_on_when_enforce_is_turned_on() {
    simulate_gate(async |harness| {
        let good = join_untainted(harness, 10, Flaw::None);
        let bad = join_untainted(harness, 4, Flaw::FailedRemap);
        let known = join_untainted(harness, 1, Flaw::None).remove(0);
        harness.write_to_ledger(
            Kind::Condemn,
            &harness.cloud.instance(&known).host.suspect(),
        );
        good.iter()
            .chain(&bad[..1])
            .for_each(|name| give_work(harness, name));
        let reporting = harness.gate(&Policy {
            enforce: false,
            ..enforcing()
        });
        harness.pass(minutes(1)).await;
        assert_eq!(harness.records("gate.would_terminate").len(), 5);

        reporting.kill();
        harness.gate(&enforcing());
        harness.pass(minutes(1)).await;
        assert_eq!(
            (admitted(harness), condemned(harness), terminated(harness)),
            (10, 5, 4)
        );
        assert_eq!(
            (alert_of(harness, &bad[0]), harness.tables().trip.is_some()),
            (Some(AlertKind::Condemned), false)
        );
        assert!(
            good.iter()
                .all(|name| harness.cloud.instance(name).retaints.is_empty())
        );
        assert_has(
            &our_condition(harness, &good[0]),
            "Passed: in service, it passed identity, hardware",
        );
    });
}

#[test]
fn a_node_in_service_is_checked_hourly_at_no_cost_in_writes_or_ledger() {
    simulate_gate(async |harness| {
        let names = join_untainted(harness, 5, Flaw::None);
        harness.gate(&enforcing());
        harness.pass(minutes(1)).await;
        let written = || {
            let writes = harness.cloud.instance(&names[0]).writes;
            let tables = harness.tables();
            (writes, tables.events.len(), tables.journal.len())
        };
        let before = written();
        harness.pass(hours(5)).await;
        assert_eq!(
            (written(), calls(harness, Some(Phase::Hardware))),
            (before, vec![5; 6])
        );
        assert!(calls(harness, Some(Phase::Diagnostics)).is_empty());
        set_flaw(harness, &names[0], Flaw::NeedsReset(false));
        harness.pass(hours(1)).await;
        assert_eq!(
            (admitted(harness), alert_of(harness, &names[0])),
            (4, Some(AlertKind::Fault))
        );
    });
}

#[test]
fn routine_checks_hold_up_no_new_node() {
    simulate_gate(async |harness| {
        join_untainted(harness, 20, Flaw::Hangs(Phase::Hardware));
        harness.gate(&Policy {
            batch_size: 1,
            parallel: 4,
            ..enforcing()
        });
        harness.pass(minutes(1)).await;
        let new = harness.cloud.join(Flaw::None);
        harness.pass(minutes(16)).await;
        assert!(!is_gated(harness, &new));
    });
}

#[test]
fn a_node_in_service_that_does_not_answer_is_shown_and_not_tainted() {
    simulate_gate(async |harness| {
        let names = join_untainted(harness, 5, Flaw::Silent);
        let gate = harness.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        harness.pass(hours(3)).await;
        gate.kill();
        harness.gate(&enforcing());
        harness.pass(seconds(5)).await;
        assert_eq!(
            (admitted(harness), alert_of(harness, &names[0])),
            (5, Some(AlertKind::Unverified))
        );
        assert_has(&our_condition(harness, &names[0]), "Unchecked");
        set_flaw(harness, &names[0], Flaw::None);
        harness.pass(minutes(6)).await;
        assert_eq!(alert_of(harness, &names[0]), None);
    });
}

#[test]
fn the_floor_holds_back_doubts_and_never_a_lost_or_condemned_card() {
    type Fault = fn(&Harness, &str);
    let faults: [(Fault, usize); 6] = [
        (
            |harness, name| set_flaw(harness, name, Flaw::NeedsReset(false)),
            8,
        ),
        (
            |harness, name| {
                harness.cloud.tell(name, |agent_report| {
                    _ = agent_report.log.add(5, &Host::xid(5, 119))
                })
            },
            8,
        ),
        (
            |harness, name| {
                harness.cloud.tell(name, |agent_report| {
                    _ = agent_report.log.add(5, &Host::xid(5, 79))
                })
            },
            4,
        ),
        (
            |harness, name| set_flaw(harness, name, Flaw::FailedRemap),
            4,
        ),
        (
            |harness, name| set_flaw(harness, name, Flaw::MissingCard),
            4,
        ),
        (
            |harness, name| {
                harness.write_to_ledger(Kind::Condemn, &harness.cloud.instance(name).host.suspect())
            },
            4,
        ),
    ];
    for (place, (fault, left)) in faults.into_iter().enumerate() {
        simulate_gate(async |harness| {
            harness.cloud.cloud_state().has_agents = true;
            let names = join_untainted(harness, 10, Flaw::None);
            harness.gate(&Policy {
                agent_wait: Some(minutes(10)),
                ..enforcing()
            });
            harness.pass(minutes(1)).await;
            names.iter().for_each(|name| give_work(harness, name));
            names[..6].iter().for_each(|name| fault(harness, name));
            harness.pass(hours(1)).await;
            assert_eq!(admitted(harness), left, "fault {place}");
            assert!(
                names[..6]
                    .iter()
                    .all(|name| alert_of(harness, name).is_some()),
                "fault {place}"
            );
        });
    }
}

#[test]
fn a_wrong_profile_or_a_reading_that_fails_every_node_stops_at_the_floor() {
    for is_reading_broken in [true, false] {
        simulate_gate(async |harness| {
            join_untainted(harness, 20, Flaw::None);
            harness.cloud.cloud_state().is_reading_broken = is_reading_broken;
            let mut policy = Policy {
                replace: true,
                ..enforcing()
            };
            let gpus = Some(if is_reading_broken { 8 } else { 16 });
            policy.profiles.insert(
                "default".into(),
                Profile {
                    gpus,
                    ..Profile::default()
                },
            );
            harness.gate(&policy);
            harness.pass(hours(6)).await;
            assert_eq!(
                (admitted(harness), condemned(harness), terminated(harness)),
                (16, 0, 0)
            );
        });
    }
}

#[test]
fn what_an_operator_let_a_node_in_with_stands_and_a_new_fault_does_not() {
    simulate_gate(async |harness| {
        let name = sprinkle(harness, 1, Flaw::NeedsReset(false)).remove(0);
        harness.gate(&enforcing());
        harness.pass(minutes(20)).await;
        harness.order(Verb::Admit, &name);
        harness.pass(hours(3)).await;
        assert_eq!((admitted(harness), alert_of(harness, &name)), (3, None));
        set_flaw(harness, &name, Flaw::MissingCard);
        harness.pass(hours(1)).await;
        assert!(is_gated(harness, &name));
    });
}

#[test]
fn a_node_is_held_to_its_type_and_to_the_others_of_that_type() {
    for (instance_type, others, is_admitted) in [
        ("p5.48xlarge", 0, false),
        ("rack-a", 2, false),
        ("rack-a", 1, true),
        ("", 2, true),
    ] {
        simulate_gate(async |harness| {
            let short = harness.cloud.join(Flaw::None);
            harness
                .cloud
                .change(&short, |instance| instance.host.cards = 7);
            for name in join(harness, others, Flaw::None).iter().chain([&short]) {
                harness.cloud.change(name, |instance| {
                    (instance.node.instance_type, instance.node.gpus) = (instance_type.into(), None)
                });
            }
            harness.gate(&enforcing());
            harness.pass(minutes(20)).await;
            assert_eq!(
                admitted(harness),
                others + usize::from(is_admitted),
                "{instance_type} beside {others}"
            );
            assert_eq!(
                record(harness, &short).cause_name(),
                if is_admitted { "" } else { "gpu.count" }
            );
        });
    }
}

#[test]
fn a_card_that_falls_off_the_bus_in_three_boots_is_condemned_and_its_neighbours_are_not() {
    simulate_gate(async |harness| {
        harness.cloud.cloud_state().has_agents = true;
        let name = &join(harness, 5, Flaw::None)[0];
        harness.gate(&Policy {
            agent_wait: Some(minutes(10)),
            ..enforcing()
        });
        for boot in 1..=3 {
            set_flaw(harness, name, Flaw::None);
            harness.cloud.tell(name, |agent_report| {
                (agent_report.boot, agent_report.log) =
                    (format!("boot{boot}"), KernelLog::default())
            });
            harness.pass(minutes(30)).await;
            assert_eq!((admitted(harness), condemned(harness)), (5, 0));

            set_flaw(harness, name, Flaw::MissingCard);
            harness.cloud.tell(name, |agent_report| {
                agent_report.log.add(5, &Host::xid(5, 79));
                for card in 0..8 {
                    let action =
                        "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)";
                    agent_report.log.add(
                        6 + card,
                        &format!(
                            "4,{},9,-;NVRM: Xid (PCI:0000:1{card}:00): 154, {action}",
                            6 + card
                        ),
                    );
                }
            });
            harness.pass(minutes(5)).await;
        }
        assert_eq!(
            (
                card_of(harness, name),
                condemned(harness),
                terminated(harness)
            ),
            (Status::Condemned, 1, 1)
        );
    });
}

#[test]
fn an_old_error_counts_if_no_reset_can_have_mended_it() {
    for (xid, is_fault) in [(119, false), (79, true)] {
        for enforce in [true, false] {
            simulate_gate(async |harness| {
                let name = &join_untainted(harness, 5, Flaw::None)[0];
                harness.cloud.tell(name, |agent_report| {
                    agent_report.log = KernelLog::new(9, [(5, Host::xid(5, xid))])
                });
                harness.gate(&Policy {
                    enforce,
                    agent_wait: Some(Duration::ZERO),
                    ..enforcing()
                });
                harness.pass(minutes(1)).await;
                assert_eq!(
                    alert_of(harness, name),
                    is_fault.then_some(AlertKind::Fault),
                    "{xid}, {enforce}"
                );
            });
        }
    }
}

#[test]
fn a_node_that_leaves_the_selector_with_the_taint_stays_on_show_until_that_has_gone() {
    simulate_gate(async |harness| {
        let [left, deleted] = [(); 2].map(|()| harness.cloud.join(Flaw::Silent));
        let gate = harness.gate(&enforcing());
        harness.pass(minutes(1)).await;
        gate.kill();
        harness.cloud.change(&left, |instance| {
            (instance.is_in_cluster, instance.is_outside_selector) = (false, true)
        });
        harness
            .cloud
            .change(&deleted, |instance| instance.is_in_cluster = false);
        harness.gate(&enforcing());
        harness.pass(hours(2)).await;
        assert_eq!(
            (
                alert_of(harness, &left),
                harness.records("gate.stranded").len()
            ),
            (Some(AlertKind::Stranded), 1)
        );
        assert!(
            record(harness, &left).needs_a_person() && harness.tables().node_records.len() == 1
        );

        harness
            .cloud
            .cloud_state()
            .instances
            .values_mut()
            .for_each(|instance| {
                (instance.node.gate_taint, instance.node.held_taint) = (None, None)
            });
        harness.pass(minutes(2)).await;
        assert!(
            harness
                .tables()
                .node_records
                .values()
                .all(|record| record.has_left_the_cluster())
        );
    });
}

#[test]
fn time_out_of_service_runs_from_the_fault_through_every_retry_and_restart() {
    simulate_gate(async |harness| {
        let name = &join_untainted(harness, 5, Flaw::None)[0];
        set_flaw(harness, name, Flaw::NeedsReset(false));
        let gate = harness.gate(&enforcing());
        harness.pass(seconds(6)).await;
        let since = record(harness, name).troubled_since();
        harness.pass(hours(1)).await;
        gate.kill();
        harness.gate(&enforcing());
        set_flaw(harness, name, Flaw::Silent);
        harness.order(Verb::Retest, name);
        harness.pass(hours(1)).await;
        assert_eq!(
            (
                record(harness, name).troubled_since(),
                alert_of(harness, name)
            ),
            (since, Some(AlertKind::Fault))
        );
    });
}

#[test]
fn an_agent_that_has_gone_is_shown_until_it_is_back_and_taints_nothing() {
    simulate_gate(async |harness| {
        let name = &join_untainted(harness, 2, Flaw::None)[0];
        let gate = harness.gate(&Policy {
            agent_wait: Some(Duration::ZERO),
            ..enforcing()
        });
        for (is_calling, alert, shown) in [
            (false, Some(AlertKind::AgentGone), "AgentGone"),
            (true, None, "Passed"),
        ] {
            harness.pass(minutes(1)).await;
            harness.cloud.set_agent_calling(name, is_calling);
            harness.pass(seconds(10)).await;
            assert_eq!((alert_of(harness, name), admitted(harness)), (alert, 2));
            assert_has(&our_condition(harness, name), shown);
        }
        // A gate without agents misses none.
        harness.cloud.set_agent_calling(name, false);
        harness.pass(seconds(1)).await;
        gate.kill();
        harness.gate(&enforcing());
        harness.pass(seconds(1)).await;
        assert_eq!(alert_of(harness, name), None);
    });
}

#[test]
fn mending_a_reading_that_failed_every_node_taints_no_more_and_gives_the_busy_ones_back() {
    simulate_gate(async |harness| {
        join_untainted(harness, 20, Flaw::None)
            .iter()
            .for_each(|name| give_work(harness, name));
        harness.cloud.cloud_state().is_reading_broken = true;
        harness.gate(&enforcing());
        harness.pass(minutes(10)).await;
        harness.cloud.cloud_state().is_reading_broken = false;
        harness.order(Verb::Reset, "");
        harness.pass(minutes(1)).await;
        let retaints: usize = harness
            .cloud
            .instances()
            .iter()
            .map(|instance| instance.retaints.len())
            .sum();
        assert!(
            admitted(harness) == 20 && retaints <= 8,
            "{} after {retaints}",
            admitted(harness)
        );
        assert!(
            harness
                .tables()
                .node_records
                .values()
                .all(|record| record.alert().is_none())
        );
    });
}

#[test]
fn a_monitor_that_condemns_a_card_on_most_nodes_stops_at_the_floor() {
    for (with_conditions, left) in [(5, 5), (10, 8)] {
        simulate_gate(async |harness| {
            let names = join_untainted(harness, 10, Flaw::None);
            let mut policy = Policy {
                can_terminate: false,
                ..enforcing()
            };
            policy
                .judge
                .verdicts
                .insert(MonitorCondition::rule("Bad"), Verdict::Condemn);
            harness.gate(&policy);
            harness.pass(minutes(1)).await;
            for name in &names[..with_conditions] {
                let message = harness.cloud.instance(name).host.suspect();
                harness.cloud.change(name, |instance| {
                    instance.node.monitor_conditions.push(MonitorCondition {
                        kind: "Bad".into(),
                        message,
                        since: "1".into(),
                    })
                });
            }
            harness.pass(minutes(5)).await;
            assert_eq!(admitted(harness), left);
        });
    }
}

#[test]
fn a_failed_card_that_someone_releases_stays_on_show_and_is_tainted_after_a_day() {
    simulate_gate(async |harness| {
        let name = harness.cloud.join(Flaw::BadCard);
        harness.gate(&enforcing());
        harness.pass(minutes(10)).await;
        harness
            .cloud
            .change(&name, |instance| instance.node.gate_taint = None);
        harness.pass(hours(23)).await;
        assert_eq!(
            (admitted(harness), alert_of(harness, &name)),
            (1, Some(AlertKind::Fault))
        );
        harness.pass(hours(2)).await;
        assert_eq!(
            (admitted(harness), record(harness, &name).state.name()),
            (0, State::Failed)
        );
    });
}

#[test]
fn an_accepted_finding_counts_again_once_it_has_gone_or_the_node_has_rebooted() {
    for has_rebooted in [true, false] {
        simulate_gate(async |harness| {
            let name = sprinkle(harness, 1, Flaw::NeedsReset(false)).remove(0);
            harness
                .cloud
                .change(&name, |instance| instance.node.boot = "first".into());
            harness.gate(&enforcing());
            harness.pass(minutes(20)).await;
            harness.order(Verb::Admit, &name);
            if !has_rebooted {
                set_flaw(harness, &name, Flaw::None);
            }
            harness.pass(minutes(90)).await;
            assert!(!is_gated(harness, &name));
            set_flaw(harness, &name, Flaw::NeedsReset(false));
            if has_rebooted {
                harness
                    .cloud
                    .change(&name, |instance| instance.node.boot = "second".into());
            }
            harness.pass(hours(1)).await;
            assert!(is_gated(harness, &name));
        });
    }
}

#[test]
fn a_card_that_only_nvidia_smi_shows_as_lost_is_named_and_gets_its_strikes() {
    for (flaw, status) in [
        (Flaw::LostCard, Status::Condemned),
        (Flaw::MissingCard, Status::Seen),
    ] {
        simulate_gate(async |harness| {
            let name = &join_untainted(harness, 5, Flaw::None)[0];
            let card = harness.cloud.instance(name).host.uuid(7);
            harness.gate(&enforcing());
            harness.pass(minutes(1)).await;
            for boot in 1..=3 {
                assert_eq!(harness.status(&card), Status::Seen);
                harness.cloud.change(name, |instance| {
                    (instance.host.flaw, instance.node.boot) = (flaw, format!("boot{boot}"))
                });
                harness.pass(minutes(70)).await;
                assert_has(&our_condition(harness, name), &card);
            }
            assert_eq!(harness.status(&card), status);
        });
    }
}

#[test]
fn a_small_fleet_recovers_by_itself_when_a_reading_or_a_profile_is_mended() {
    for is_reading_broken in [true, false] {
        simulate_gate(async |harness| {
            let names = join_untainted(harness, 6, Flaw::None);
            names.iter().for_each(|name| give_work(harness, name));
            harness.cloud.cloud_state().is_reading_broken = is_reading_broken;
            let mut policy = enforcing();
            let gpus = Some(if is_reading_broken { 8 } else { 9 });
            policy.profiles.insert(
                "default".into(),
                Profile {
                    gpus,
                    ..Profile::default()
                },
            );
            let gate = harness.gate(&policy);
            harness.pass(minutes(10)).await;
            assert_eq!(admitted(harness), 5);
            harness.cloud.cloud_state().is_reading_broken = false;
            if !is_reading_broken {
                gate.kill();
                harness.gate(&enforcing());
            }
            harness.pass(minutes(3)).await;
            assert!(
                names
                    .iter()
                    .all(|name| our_condition(harness, name).starts_with("Passed")
                        && alert_of(harness, name).is_none())
            );
        });
    }
}

#[test]
fn a_card_that_once_failed_to_start_is_lost_only_if_a_fresh_reading_lacks_it() {
    for (followed_from, flaw) in [(0, Flaw::None), (9, Flaw::None), (0, Flaw::MissingCard)] {
        simulate_gate(async |harness| {
            let name = &join_untainted(harness, 5, Flaw::None)[0];
            harness.gate(&Policy {
                agent_wait: Some(Duration::ZERO),
                ..enforcing()
            });
            harness.pass(minutes(1)).await;
            set_flaw(harness, name, flaw);
            let line = "4,5,9,-;NVRM: GPU 0000:17:00.0: RmInitAdapter failed! (0x62:0x65:1792)";
            harness.cloud.tell(name, |agent_report| {
                agent_report.log = KernelLog::new(followed_from, [(5, line.to_owned())])
            });
            harness.pass(minutes(2)).await;
            assert_eq!(is_gated(harness, name), flaw != Flaw::None);
        });
    }
}

#[test]
fn a_card_that_fails_on_most_nodes_in_service_trips_the_breaker_although_a_control_passes() {
    simulate_gate(async |harness| {
        join_untainted(harness, 2, Flaw::None);
        join_untainted(harness, 8, Flaw::FailedRemap);
        harness.gate(&enforcing());
        harness.pass(hours(1)).await;
        assert!(harness.tables().trip.is_some());
        assert_eq!((condemned(harness), terminated(harness)), (0, 0));
    });
}

#[test]
fn a_node_in_service_that_prints_more_after_going_ahead_is_checked_again_and_not_tainted() {
    simulate_gate(async |harness| {
        let name = &join_untainted(harness, 1, Flaw::None)[0];
        join_untainted(harness, 1, Flaw::Hangs(Phase::Hardware));
        harness.cloud.cloud_state().pauses = Some(minutes(5));
        harness.gate(&enforcing());
        harness.pass(minutes(35)).await;
        assert_eq!(
            (
                harness.cloud.instance(name).retaints.len(),
                runs(harness, name, Phase::Hardware)
            ),
            (0, 2)
        );
    });
}

#[test]
fn a_card_that_was_swapped_in_service_is_tested() {
    simulate_gate(async |harness| {
        let name = &join_untainted(harness, 5, Flaw::None)[0];
        harness.gate(&enforcing());
        harness.pass(minutes(1)).await;
        let other = harness.cloud.new_host(Flaw::None);
        harness.cloud.change(name, |instance| instance.host = other);
        harness.pass(minutes(90)).await;
        assert_eq!(
            (admitted(harness), runs(harness, name, Phase::Diagnostics)),
            (5, 1)
        );
    });
}
