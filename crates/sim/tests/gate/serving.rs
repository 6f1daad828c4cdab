//! Nodes in service: their routine checks, their peers and their strikes.

use wattchdog_control::gate::Alarm;
use wattchdog_control::news::KernelLog;
use wattchdog_health::{Profile, Verdict};
use wattchdog_sim::gate::Host;

use super::*;

fn set_flaw(yard: &Yard, name: &str, flaw: Flaw) {
    yard.cloud.change(name, |own| own.host.flaw = flaw);
}

#[test]
fn what_was_reported_is_acted_on_when_enforce_is_turned_on() {
    simulate_gate(async |yard| {
        let good = join_untainted(yard, 10, Flaw::None);
        let bad = join_untainted(yard, 4, Flaw::FailedRemap);
        let known = join_untainted(yard, 1, Flaw::None).remove(0);
        yard.rule(Kind::Condemn, &yard.cloud.instance(&known).host.suspect());
        good.iter()
            .chain(&bad[..1])
            .for_each(|name| give_work(yard, name));
        let reporting = yard.gate(&Policy {
            enforce: false,
            ..enforcing()
        });
        yard.pass(minutes(1)).await;
        assert_eq!(yard.records("gate.would_terminate").len(), 5);

        reporting.kill();
        yard.gate(&enforcing());
        yard.pass(minutes(1)).await;
        assert_eq!(
            (admitted(yard), condemned(yard), terminated(yard)),
            (10, 5, 4)
        );
        assert_eq!(
            (alert_of(yard, &bad[0]), yard.tables().trip.is_some()),
            (Some(AlertKind::Condemned), false)
        );
        assert!(
            good.iter()
                .all(|name| yard.cloud.instance(name).recalls.is_empty())
        );
        assert_has(
            &notice(yard, &good[0]),
            "Passed: in service, it passed identity, hardware",
        );
    });
}

#[test]
fn a_node_in_service_is_checked_hourly_at_no_cost_in_writes_or_ledger() {
    simulate_gate(async |yard| {
        let names = join_untainted(yard, 5, Flaw::None);
        yard.gate(&enforcing());
        yard.pass(minutes(1)).await;
        let written = || {
            let writes = yard.cloud.instance(&names[0]).writes;
            let tables = yard.tables();
            (writes, tables.events.len(), tables.journal.len())
        };
        let before = written();
        yard.pass(hours(5)).await;
        assert_eq!(
            (written(), calls(yard, Some(Phase::Hardware))),
            (before, vec![5; 6])
        );
        assert!(calls(yard, Some(Phase::Diagnostics)).is_empty());
        set_flaw(yard, &names[0], Flaw::NeedsReset(false));
        yard.pass(hours(1)).await;
        assert_eq!(
            (admitted(yard), alert_of(yard, &names[0])),
            (4, Some(AlertKind::Fault))
        );
    });
}

#[test]
fn routine_checks_hold_up_no_new_node() {
    simulate_gate(async |yard| {
        join_untainted(yard, 20, Flaw::Hangs(Phase::Hardware));
        yard.gate(&Policy {
            batch_size: 1,
            parallel: 4,
            ..enforcing()
        });
        yard.pass(minutes(1)).await;
        let new = yard.cloud.join(Flaw::None);
        yard.pass(minutes(16)).await;
        assert!(!is_gated(yard, &new));
    });
}

#[test]
fn a_node_in_service_that_does_not_answer_is_shown_and_not_tainted() {
    simulate_gate(async |yard| {
        let names = join_untainted(yard, 5, Flaw::Silent);
        let gate = yard.gate(&Policy {
            replace: true,
            ..enforcing()
        });
        yard.pass(hours(3)).await;
        gate.kill();
        yard.gate(&enforcing());
        yard.pass(seconds(5)).await;
        assert_eq!(
            (admitted(yard), alert_of(yard, &names[0])),
            (5, Some(AlertKind::Unverified))
        );
        assert_has(&notice(yard, &names[0]), "Unchecked");
        set_flaw(yard, &names[0], Flaw::None);
        yard.pass(minutes(6)).await;
        assert_eq!(alert_of(yard, &names[0]), None);
    });
}

#[test]
fn the_floor_holds_back_doubts_and_never_a_lost_or_condemned_card() {
    type Fault = fn(&Yard, &str);
    let faults: [(Fault, usize); 6] = [
        (
            |yard, name| set_flaw(yard, name, Flaw::NeedsReset(false)),
            8,
        ),
        (
            |yard, name| {
                yard.cloud
                    .tell(name, |news| _ = news.log.add(5, &Host::xid(5, 119)))
            },
            8,
        ),
        (
            |yard, name| {
                yard.cloud
                    .tell(name, |news| _ = news.log.add(5, &Host::xid(5, 79)))
            },
            4,
        ),
        (|yard, name| set_flaw(yard, name, Flaw::FailedRemap), 4),
        (|yard, name| set_flaw(yard, name, Flaw::MissingCard), 4),
        (
            |yard, name| yard.rule(Kind::Condemn, &yard.cloud.instance(name).host.suspect()),
            4,
        ),
    ];
    for (place, (fault, left)) in faults.into_iter().enumerate() {
        simulate_gate(async |yard| {
            yard.cloud.estate().has_agents = true;
            let names = join_untainted(yard, 10, Flaw::None);
            yard.gate(&Policy {
                agent_wait: Some(minutes(10)),
                ..enforcing()
            });
            yard.pass(minutes(1)).await;
            names.iter().for_each(|name| give_work(yard, name));
            names[..6].iter().for_each(|name| fault(yard, name));
            yard.pass(hours(1)).await;
            assert_eq!(admitted(yard), left, "fault {place}");
            assert!(
                names[..6].iter().all(|name| alert_of(yard, name).is_some()),
                "fault {place}"
            );
        });
    }
}

#[test]
fn a_wrong_profile_or_a_reading_that_fails_every_node_stops_at_the_floor() {
    for is_reading_broken in [true, false] {
        simulate_gate(async |yard| {
            join_untainted(yard, 20, Flaw::None);
            yard.cloud.estate().is_reading_broken = is_reading_broken;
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
            yard.gate(&policy);
            yard.pass(hours(6)).await;
            assert_eq!(
                (admitted(yard), condemned(yard), terminated(yard)),
                (16, 0, 0)
            );
        });
    }
}

#[test]
fn what_an_operator_let_a_node_in_with_stands_and_a_new_fault_does_not() {
    simulate_gate(async |yard| {
        let name = sprinkle(yard, 1, Flaw::NeedsReset(false)).remove(0);
        yard.gate(&enforcing());
        yard.pass(minutes(20)).await;
        yard.order(Verb::Admit, &name);
        yard.pass(hours(3)).await;
        assert_eq!((admitted(yard), alert_of(yard, &name)), (3, None));
        set_flaw(yard, &name, Flaw::MissingCard);
        yard.pass(hours(1)).await;
        assert!(is_gated(yard, &name));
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
        simulate_gate(async |yard| {
            let short = yard.cloud.join(Flaw::None);
            yard.cloud.change(&short, |own| own.host.cards = 7);
            for name in join(yard, others, Flaw::None).iter().chain([&short]) {
                yard.cloud.change(name, |own| {
                    (own.node.instance_type, own.node.gpus) = (instance_type.into(), None)
                });
            }
            yard.gate(&enforcing());
            yard.pass(minutes(20)).await;
            assert_eq!(
                admitted(yard),
                others + usize::from(is_admitted),
                "{instance_type} beside {others}"
            );
            assert_eq!(
                dossier(yard, &short).cause,
                if is_admitted { "" } else { "gpu.count" }
            );
        });
    }
}

#[test]
fn a_card_that_falls_off_the_bus_in_three_boots_is_condemned_and_its_neighbours_are_not() {
    simulate_gate(async |yard| {
        yard.cloud.estate().has_agents = true;
        let name = &join(yard, 5, Flaw::None)[0];
        yard.gate(&Policy {
            agent_wait: Some(minutes(10)),
            ..enforcing()
        });
        for boot in 1..=3 {
            set_flaw(yard, name, Flaw::None);
            yard.cloud.tell(name, |news| {
                (news.boot, news.log) = (format!("boot{boot}"), KernelLog::default())
            });
            yard.pass(minutes(30)).await;
            assert_eq!((admitted(yard), condemned(yard)), (5, 0));

            set_flaw(yard, name, Flaw::MissingCard);
            yard.cloud.tell(name, |news| {
                news.log.add(5, &Host::xid(5, 79));
                for card in 0..8 {
                    let action =
                        "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)";
                    news.log.add(
                        6 + card,
                        &format!(
                            "4,{},9,-;NVRM: Xid (PCI:0000:1{card}:00): 154, {action}",
                            6 + card
                        ),
                    );
                }
            });
            yard.pass(minutes(5)).await;
        }
        assert_eq!(
            (card_of(yard, name), condemned(yard), terminated(yard)),
            (Status::Condemned, 1, 1)
        );
    });
}

#[test]
fn an_old_error_counts_if_no_reset_can_have_mended_it() {
    for (xid, is_fault) in [(119, false), (79, true)] {
        for enforce in [true, false] {
            simulate_gate(async |yard| {
                let name = &join_untainted(yard, 5, Flaw::None)[0];
                yard.cloud.tell(name, |news| {
                    news.log = KernelLog::new(9, [(5, Host::xid(5, xid))])
                });
                yard.gate(&Policy {
                    enforce,
                    agent_wait: Some(Duration::ZERO),
                    ..enforcing()
                });
                yard.pass(minutes(1)).await;
                assert_eq!(
                    alert_of(yard, name),
                    is_fault.then_some(AlertKind::Fault),
                    "{xid}, {enforce}"
                );
            });
        }
    }
}

#[test]
fn a_node_that_leaves_the_selector_with_the_taint_stays_on_show_until_that_has_gone() {
    simulate_gate(async |yard| {
        let [left, deleted] = [(); 2].map(|()| yard.cloud.join(Flaw::Silent));
        let gate = yard.gate(&enforcing());
        yard.pass(minutes(1)).await;
        gate.kill();
        yard.cloud.change(&left, |own| {
            (own.is_in_cluster, own.is_outside_selector) = (false, true)
        });
        yard.cloud.change(&deleted, |own| own.is_in_cluster = false);
        yard.gate(&enforcing());
        yard.pass(hours(2)).await;
        assert_eq!(
            (alert_of(yard, &left), yard.records("gate.stranded").len()),
            (Some(AlertKind::Stranded), 1)
        );
        assert!(dossier(yard, &left).needs_a_person() && yard.tables().dossiers.len() == 1);

        yard.cloud
            .estate()
            .instances
            .values_mut()
            .for_each(|own| (own.node.gate_taint, own.node.held_taint) = (None, None));
        yard.pass(minutes(2)).await;
        assert!(
            yard.tables()
                .dossiers
                .values()
                .all(|own| own.has_left_the_cluster())
        );
    });
}

#[test]
fn time_out_of_service_runs_from_the_fault_through_every_retry_and_restart() {
    simulate_gate(async |yard| {
        let name = &join_untainted(yard, 5, Flaw::None)[0];
        set_flaw(yard, name, Flaw::NeedsReset(false));
        let gate = yard.gate(&enforcing());
        yard.pass(seconds(6)).await;
        let since = dossier(yard, name).troubled_since();
        yard.pass(hours(1)).await;
        gate.kill();
        yard.gate(&enforcing());
        set_flaw(yard, name, Flaw::Silent);
        yard.order(Verb::Retest, name);
        yard.pass(hours(1)).await;
        assert_eq!(
            (dossier(yard, name).troubled_since(), alert_of(yard, name)),
            (since, Some(AlertKind::Fault))
        );
    });
}

#[test]
fn an_agent_that_has_gone_is_shown_until_it_is_back_and_taints_nothing() {
    simulate_gate(async |yard| {
        let name = &join_untainted(yard, 2, Flaw::None)[0];
        let gate = yard.gate(&Policy {
            agent_wait: Some(Duration::ZERO),
            ..enforcing()
        });
        for (is_calling, alert, shown) in [
            (false, Some(AlertKind::AgentGone), "AgentGone"),
            (true, None, "Passed"),
        ] {
            yard.pass(minutes(1)).await;
            yard.cloud.set_agent_calling(name, is_calling);
            yard.pass(seconds(10)).await;
            assert_eq!((alert_of(yard, name), admitted(yard)), (alert, 2));
            assert_has(&notice(yard, name), shown);
        }
        // A gate without agents misses none.
        yard.cloud.set_agent_calling(name, false);
        yard.pass(seconds(1)).await;
        gate.kill();
        yard.gate(&enforcing());
        yard.pass(seconds(1)).await;
        assert_eq!(alert_of(yard, name), None);
    });
}

#[test]
fn mending_a_reading_that_failed_every_node_taints_no_more_and_gives_the_busy_ones_back() {
    simulate_gate(async |yard| {
        join_untainted(yard, 20, Flaw::None)
            .iter()
            .for_each(|name| give_work(yard, name));
        yard.cloud.estate().is_reading_broken = true;
        yard.gate(&enforcing());
        yard.pass(minutes(10)).await;
        yard.cloud.estate().is_reading_broken = false;
        yard.order(Verb::Reset, "");
        yard.pass(minutes(1)).await;
        let recalls: usize = yard
            .cloud
            .instances()
            .iter()
            .map(|own| own.recalls.len())
            .sum();
        assert!(
            admitted(yard) == 20 && recalls <= 8,
            "{} after {recalls}",
            admitted(yard)
        );
        assert!(
            yard.tables()
                .dossiers
                .values()
                .all(|own| own.alert().is_none())
        );
    });
}

#[test]
fn a_monitor_that_condemns_a_card_on_most_nodes_stops_at_the_floor() {
    for (alarmed, left) in [(5, 5), (10, 8)] {
        simulate_gate(async |yard| {
            let names = join_untainted(yard, 10, Flaw::None);
            let mut policy = Policy {
                can_terminate: false,
                ..enforcing()
            };
            policy
                .judge
                .verdicts
                .insert(Alarm::rule("Bad"), Verdict::Condemn);
            yard.gate(&policy);
            yard.pass(minutes(1)).await;
            for name in &names[..alarmed] {
                let message = yard.cloud.instance(name).host.suspect();
                yard.cloud.change(name, |own| {
                    own.node.alarms.push(Alarm {
                        kind: "Bad".into(),
                        message,
                        since: "1".into(),
                    })
                });
            }
            yard.pass(minutes(5)).await;
            assert_eq!(admitted(yard), left);
        });
    }
}

#[test]
fn a_failed_card_that_someone_releases_stays_on_show_and_is_tainted_after_a_day() {
    simulate_gate(async |yard| {
        let name = yard.cloud.join(Flaw::BadCard);
        yard.gate(&enforcing());
        yard.pass(minutes(10)).await;
        yard.cloud.change(&name, |own| own.node.gate_taint = None);
        yard.pass(hours(23)).await;
        assert_eq!(
            (admitted(yard), alert_of(yard, &name)),
            (1, Some(AlertKind::Fault))
        );
        yard.pass(hours(2)).await;
        assert_eq!(
            (admitted(yard), dossier(yard, &name).state),
            (0, State::Failed)
        );
    });
}

#[test]
fn an_accepted_finding_counts_again_once_it_has_gone_or_the_node_has_rebooted() {
    for has_rebooted in [true, false] {
        simulate_gate(async |yard| {
            let name = sprinkle(yard, 1, Flaw::NeedsReset(false)).remove(0);
            yard.cloud
                .change(&name, |own| own.node.boot = "first".into());
            yard.gate(&enforcing());
            yard.pass(minutes(20)).await;
            yard.order(Verb::Admit, &name);
            if !has_rebooted {
                set_flaw(yard, &name, Flaw::None);
            }
            yard.pass(minutes(90)).await;
            assert!(!is_gated(yard, &name));
            set_flaw(yard, &name, Flaw::NeedsReset(false));
            if has_rebooted {
                yard.cloud
                    .change(&name, |own| own.node.boot = "second".into());
            }
            yard.pass(hours(1)).await;
            assert!(is_gated(yard, &name));
        });
    }
}

#[test]
fn a_card_that_only_nvidia_smi_shows_as_lost_is_named_and_gets_its_strikes() {
    for (flaw, status) in [
        (Flaw::LostCard, Status::Condemned),
        (Flaw::MissingCard, Status::Seen),
    ] {
        simulate_gate(async |yard| {
            let name = &join_untainted(yard, 5, Flaw::None)[0];
            let card = yard.cloud.instance(name).host.uuid(7);
            yard.gate(&enforcing());
            yard.pass(minutes(1)).await;
            for boot in 1..=3 {
                assert_eq!(yard.status(&card), Status::Seen);
                yard.cloud.change(name, |own| {
                    (own.host.flaw, own.node.boot) = (flaw, format!("boot{boot}"))
                });
                yard.pass(minutes(70)).await;
                assert_has(&notice(yard, name), &card);
            }
            assert_eq!(yard.status(&card), status);
        });
    }
}

#[test]
fn a_small_fleet_recovers_by_itself_when_a_reading_or_a_profile_is_mended() {
    for is_reading_broken in [true, false] {
        simulate_gate(async |yard| {
            let names = join_untainted(yard, 6, Flaw::None);
            names.iter().for_each(|name| give_work(yard, name));
            yard.cloud.estate().is_reading_broken = is_reading_broken;
            let mut policy = enforcing();
            let gpus = Some(if is_reading_broken { 8 } else { 9 });
            policy.profiles.insert(
                "default".into(),
                Profile {
                    gpus,
                    ..Profile::default()
                },
            );
            let gate = yard.gate(&policy);
            yard.pass(minutes(10)).await;
            assert_eq!(admitted(yard), 5);
            yard.cloud.estate().is_reading_broken = false;
            if !is_reading_broken {
                gate.kill();
                yard.gate(&enforcing());
            }
            yard.pass(minutes(3)).await;
            assert!(
                names
                    .iter()
                    .all(|name| notice(yard, name).starts_with("Passed")
                        && alert_of(yard, name).is_none())
            );
        });
    }
}

#[test]
fn a_card_that_once_failed_to_start_is_lost_only_if_a_fresh_reading_lacks_it() {
    for (followed_from, flaw) in [(0, Flaw::None), (9, Flaw::None), (0, Flaw::MissingCard)] {
        simulate_gate(async |yard| {
            let name = &join_untainted(yard, 5, Flaw::None)[0];
            yard.gate(&Policy {
                agent_wait: Some(Duration::ZERO),
                ..enforcing()
            });
            yard.pass(minutes(1)).await;
            set_flaw(yard, name, flaw);
            let line = "4,5,9,-;NVRM: GPU 0000:17:00.0: RmInitAdapter failed! (0x62:0x65:1792)";
            yard.cloud.tell(name, |news| {
                news.log = KernelLog::new(followed_from, [(5, line.to_owned())])
            });
            yard.pass(minutes(2)).await;
            assert_eq!(is_gated(yard, name), flaw != Flaw::None);
        });
    }
}

#[test]
fn a_card_that_fails_on_most_nodes_in_service_trips_the_breaker_although_a_control_passes() {
    simulate_gate(async |yard| {
        join_untainted(yard, 2, Flaw::None);
        join_untainted(yard, 8, Flaw::FailedRemap);
        yard.gate(&enforcing());
        yard.pass(hours(1)).await;
        assert!(yard.tables().trip.is_some());
        assert_eq!((condemned(yard), terminated(yard)), (0, 0));
    });
}

#[test]
fn a_node_in_service_that_prints_more_after_going_ahead_is_checked_again_and_not_tainted() {
    simulate_gate(async |yard| {
        let name = &join_untainted(yard, 1, Flaw::None)[0];
        join_untainted(yard, 1, Flaw::Hangs(Phase::Hardware));
        yard.cloud.estate().pauses = Some(minutes(5));
        yard.gate(&enforcing());
        yard.pass(minutes(35)).await;
        assert_eq!(
            (
                yard.cloud.instance(name).recalls.len(),
                runs(yard, name, Phase::Hardware)
            ),
            (0, 2)
        );
    });
}

#[test]
fn a_card_that_was_swapped_in_service_is_tested() {
    simulate_gate(async |yard| {
        let name = &join_untainted(yard, 5, Flaw::None)[0];
        yard.gate(&enforcing());
        yard.pass(minutes(1)).await;
        let other = yard.cloud.new_host(Flaw::None);
        yard.cloud.change(name, |own| own.host = other);
        yard.pass(minutes(90)).await;
        assert_eq!(
            (admitted(yard), runs(yard, name, Phase::Diagnostics)),
            (5, 1)
        );
    });
}
