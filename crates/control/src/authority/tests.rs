use super::outage::Tried;
use super::*;
use crate::authority::actions::{Budget, Obstacle};

const NOW: u64 = 10_000;

fn request(reason: RestoreReason) -> Request {
    Request {
        reason,
        may_act: true,
        budget: 3,
        time_limit: Duration::from_secs(300),
    }
}

fn convicted() -> Request {
    let seen = Moment::at(NOW);
    request(RestoreReason::Convicted {
        failures: 3,
        last_failure: "timeout".into(),
        onset: seen.wall,
        seen,
        serial: 0,
    })
}

fn by_hand() -> Request {
    request(RestoreReason::Operator {
        by: "ops".into(),
        asked: Moment::at(NOW),
    })
}

fn refused(request: &Request, situation: &Situation) -> Option<Refusal> {
    decide(Moment::at(NOW), request, situation).answer.err()
}

fn restored(ages: &[u64]) -> Situation {
    Situation {
        restores: ages.iter().map(|age| Moment::at(NOW - age)).collect(),
        ..Situation::default()
    }
}

fn stood_down(age: u64) -> Situation {
    let (since, length) = (Moment::at(NOW - age), Duration::from_secs(100));
    let stand_down = StandDown {
        id: 1,
        subject: None,
        since,
        length,
        by: "ops".into(),
        reason: None,
    };
    Situation {
        stand_downs: vec![stand_down],
        ..Situation::default()
    }
}

/// Restored a minute ago, and convicted again.
fn uncured(name: &str, restore: i64) -> Tried {
    let started = Moment::at(NOW - 60);
    Tried {
        name: name.into(),
        restore,
        started,
        is_convicted_again: true,
        is_in_streak: true,
        is_queued: false,
    }
}

fn fleet(failing: u32, watched: u32) -> Situation {
    let queue = Queue {
        tried: vec![Tried {
            is_convicted_again: false,
            ..uncured("first", 1)
        }],
        untried: None,
    };
    Situation {
        fleet: Fleet {
            watched,
            failing,
            unheard: 0,
            queue,
        },
        ..Situation::default()
    }
}

#[test]
fn a_watcher_that_only_reports_gets_no_permit() {
    let request = Request {
        may_act: false,
        ..convicted()
    };
    assert_eq!(
        refused(&request, &Situation::default()),
        Some(Refusal::ObserveOnly)
    );
}

#[test]
fn a_stand_down_binds_operators_too_and_ends_on_time() {
    let until = Moment::at(NOW + 1).wall;
    for request in [convicted(), by_hand()] {
        assert_eq!(
            refused(&request, &stood_down(99)),
            Some(Refusal::Blocked(Obstacle::StoodDown {
                until,
                by: "ops".into()
            }))
        );
        assert_eq!(refused(&request, &stood_down(100)), None);
    }
}

#[test]
fn failures_from_before_an_order_do_not_count() {
    let situation = Situation {
        serial: 1,
        ..Situation::default()
    };
    assert_eq!(
        refused(&convicted(), &situation),
        Some(Refusal::OrdersChanged)
    );
}

#[test]
fn a_watcher_that_was_paused_cannot_act_on_waking() {
    for request in [convicted(), by_hand()] {
        let late = decide(Moment::at(NOW + 31), &request, &Situation::default());
        assert_eq!(
            late.answer.unwrap_err(),
            Refusal::StaleEvidence {
                age: Duration::from_secs(31)
            }
        );
    }
    let permit = decide(Moment::at(NOW), &convicted(), &Situation::default())
        .answer
        .unwrap()
        .committed(1);
    assert!(!permit.expired(Moment::at(NOW + 30)));
    assert!(permit.expired(Moment::at(NOW + 31)));
}

#[test]
fn the_fourth_restore_in_an_hour_waits_for_the_oldest_to_age() {
    let frees_at = Moment::at(NOW + 1).wall;
    for request in [convicted(), by_hand()] {
        assert_eq!(refused(&request, &restored(&[10, 20])), None);
        assert_eq!(
            refused(&request, &restored(&[10, 20, 3599])),
            Some(Refusal::Blocked(Obstacle::BudgetSpent {
                kind: Budget::Restores,
                budget: 3,
                frees_at
            }))
        );
        assert_eq!(refused(&request, &restored(&[10, 20, 3600])), None);
    }
}

#[test]
fn setting_the_clock_ahead_refills_no_budget() {
    let now = Moment {
        wall: Moment::at(NOW + 86_400).wall,
        ..Moment::at(NOW)
    };
    let decision = decide(now, &convicted(), &restored(&[10, 20, 30]));
    assert!(matches!(
        decision.answer,
        Err(Refusal::Blocked(Obstacle::BudgetSpent { .. }))
    ));
}

#[test]
fn three_restores_that_did_not_help_stop_everything_but_an_operator() {
    let after = |unconfirmed_restores| Situation {
        unconfirmed_restores,
        ..Situation::default()
    };
    assert_eq!(
        decide(Moment::at(NOW), &convicted(), &after(2))
            .answer
            .unwrap()
            .attempt(),
        3
    );
    assert!(decide(Moment::at(NOW), &convicted(), &after(3)).give_up);
    assert_eq!(refused(&by_hand(), &after(3)), None);

    let recovered_since = Situation {
        gave_up: true,
        ..Situation::default()
    };
    let decision = decide(Moment::at(NOW), &convicted(), &recovered_since);
    assert_eq!(
        decision.answer.unwrap_err(),
        Refusal::GaveUp { restores: 3 }
    );
    assert!(!decision.give_up);
}

#[test]
fn an_outage_needs_three_subjects_and_over_half() {
    for (failing, watched, outage) in [(2, 2, false), (3, 6, false), (3, 5, true), (3, 3, true)] {
        let decision = decide(Moment::at(NOW), &convicted(), &fleet(failing, watched));
        assert_eq!(
            (decision.declare_outage, decision.answer.is_err()),
            (outage, outage),
            "{failing} of {watched}"
        );
    }
}

#[test]
fn subjects_not_heard_from_hold_restores_back_and_declare_no_outage() {
    let mut situation = fleet(3, 10);
    situation.fleet.unheard = 5;
    let decision = decide(Moment::at(NOW), &convicted(), &situation);
    assert_eq!(
        (decision.declare_outage, decision.answer.is_err()),
        (false, true)
    );
    situation.fleet.unheard = 4;
    assert_eq!(refused(&convicted(), &situation), None);
}

#[test]
fn an_outage_is_restored_one_at_a_time_to_its_end() {
    let mut first = fleet(4, 4);
    first.fleet.queue.tried.clear();
    assert_eq!(refused(&convicted(), &first), None);

    let last_two = Situation {
        in_outage: true,
        ..fleet(2, 4)
    };
    let waiting = Refusal::Correlated {
        failing: 2,
        of: 4,
        awaited: "first".into(),
    };
    assert_eq!(refused(&convicted(), &last_two), Some(waiting));
}

#[test]
fn in_an_outage_the_untried_go_before_any_retry_until_three_in_a_row_were_not_cured() {
    let now = Moment::at(NOW);
    let mut queue = Queue {
        tried: vec![uncured("a", 1), uncured("b", 2)],
        untried: Some("new".into()),
    };
    assert_eq!(
        (queue.turn(now, "new"), queue.next()),
        (Turn::Now, Some("new"))
    );
    assert_eq!(queue.turn(now, "b"), Turn::After("new".into()));

    queue.tried.push(Tried {
        is_queued: true,
        ..uncured("c", 3)
    });
    assert_eq!(
        (queue.turn(now, "new"), queue.next()),
        (Turn::Stopped, Some("c"))
    );
    assert_eq!(queue.turn(now, "b"), Turn::Now);

    queue.tried[0].is_in_streak = false;
    assert_eq!(queue.turn(now, "new"), Turn::Now);
}

#[test]
fn a_restore_that_gets_no_verdict_holds_an_outage_up_for_two_hours_at_most() {
    let queue = fleet(4, 4).fleet.queue;
    assert_eq!(
        queue.turn(Moment::at(NOW - 60 + 7199), "new"),
        Turn::After("first".into())
    );
    assert_eq!(queue.turn(Moment::at(NOW - 60 + 7200), "new"), Turn::Now);
}

#[test]
fn an_orphaned_command_is_waited_for_only_while_it_may_run() {
    let time_limit = Duration::from_secs(60);
    let orphan = Unfinished {
        action: 1,
        started: Moment::at(0),
        time_limit,
        process: Some("p".into()),
    };
    assert!(orphan.may_still_run(Moment::at(10), Some(true)));
    assert!(orphan.may_still_run(Moment::at(89), None));
    assert!(!orphan.may_still_run(Moment::at(10), Some(false)));
    assert!(!orphan.may_still_run(Moment::at(90), None));
    assert!(
        !Unfinished {
            process: None,
            ..orphan
        }
        .may_still_run(Moment::at(10), None)
    );
}

#[test]
fn every_third_restore_within_six_hours_calls_for_a_look_at_the_gpus() {
    let calls = |at: &[u64]| {
        calls_for_recheck(
            Moment::at(6 * 3600),
            &Vec::from_iter(at.iter().map(|at| Moment::at(*at))),
        )
    };
    assert_eq!(
        [0, 1, 2, 3, 4, 5, 6].map(|count| u8::from(calls(&vec![1; count]))),
        [0, 0, 0, 1, 0, 0, 1]
    );
    assert!(!calls(&[1, 1, 0]));
}

#[test]
fn evidence_of_thirty_seconds_earns_a_permit_for_that_action_and_its_time() {
    let permit = decide(Moment::at(NOW + 30), &convicted(), &Situation::default())
        .answer
        .unwrap()
        .committed(7);
    assert_eq!(
        (permit.action(), permit.time_limit()),
        (7, Duration::from_secs(300))
    );
}

#[test]
fn a_termination_needs_a_look_within_fifteen_seconds_and_a_card_that_is_still_condemned() {
    use gate::Refusal::{Blocked, Cleared};
    let refused = |termination_reason, age: u64, is_tripped| {
        let request = gate::Request {
            target: crate::node::Target::default(),
            act: gate::Act::Terminate {
                termination_reason,
                reason: String::new(),
                condemnations: Vec::new(),
            },
            gpus: Vec::new(),
            inspected: Some(Moment::at(NOW - age)),
            budget: Some(1),
        };
        let situation = gate::Situation {
            is_tripped,
            ..gate::Situation::default()
        };
        gate::decide(Moment::at(NOW), &[], &[request], situation)
            .committed()
            .remove(0)
            .1
            .err()
    };
    let overdue = [15, 16].map(|age| refused(crate::node::TerminationReason::Overdue, age, false));
    assert_eq!(overdue, [None, Some(Blocked(Obstacle::Uninspected))]);
    for is_tripped in [false, true] {
        assert_eq!(
            refused(crate::node::TerminationReason::Failed, 0, is_tripped),
            Some(Cleared)
        );
    }
}
