//! What a sentinel says that it can see, and of a server that sleeps.

use super::*;
use crate::sight::Sight;

#[test]
fn sight_is_reported_once_and_no_counter_is_claimed_for_several_servers() {
    let mut bench = Bench::new();
    bench.seen.sight = vec![Sight::Tokens];
    assert_eq!(bench.until(180), [Event::Sighted(vec![Sight::Tokens])]);
    let mut events = Vec::new();
    for (end, started) in [(240, 1000.0), (300, 2000.0), (360, 1000.0)] {
        bench.seen.counters = counters(0.0, 0.0, Some(started));
        events.extend(bench.until(end));
    }
    assert!(
        events.contains(&Event::Sighted(vec![Sight::SeveralServers])),
        "{events:?}"
    );
}

#[test]
fn only_a_server_that_was_put_to_sleep_is_said_to_be_left_so() {
    let mut bench = Bench::new();
    for (end, sleep, is_said) in [
        (60, Sleep::OnPurpose, true),
        (180, Sleep::Awake, false),
        (240, Sleep::Idle, false),
    ] {
        bench.seen.sleep = Some(sleep);
        bench.until(end);
        assert_eq!(!bench.status().1.is_empty(), is_said, "{sleep:?}");
    }
}

#[test]
fn a_probe_is_left_waiting_only_where_it_could_be_queued_unseen() {
    for (reading, is_being_woken, is_left_waiting) in [
        (counters(0.0, 0.0, None), false, false),
        (counters(0.0, 0.0, None), true, true),
        (Reading::Absent, false, true),
    ] {
        let mut bench = Bench::new();
        bench.seen.counters = reading;
        bench.until(599);
        bench.now = 600;
        bench.sentinel.sleep_state.is_being_woken = is_being_woken;
        bench.feed(Input::Woke);
        bench.feed(Input::Checked(bench.seen.clone(), None));
        let Effect::Probe(probe) = &bench.next else {
            panic!("{:?}", bench.next)
        };
        assert_eq!(probe.leave_waiting.is_some(), is_left_waiting);
    }
}

#[test]
fn a_server_with_a_timer_is_left_alone_for_longer_than_that_unless_it_is_in_use() {
    let mut bench = Bench::new();
    bench.seen.idle_timer = Some(IdleTimer::Known(seconds(900)));
    bench.until(60);
    assert!(
        bench.sentinel.undisturbed_until()
            > Some(bench.sentinel.sleep_state.last_touched + seconds(900 + 60))
    );
    bench.sentinel.traffic.is_in_use = true;
    assert_eq!(bench.sentinel.undisturbed_until(), None);
}

#[test]
fn a_rise_is_proof_unless_the_reading_before_it_was_left_out_for_sleep() {
    for (idle_timer, reading, is_proof) in [
        (IdleTimer::Declared, Reading::Skipped, false),
        (IdleTimer::None, Reading::Skipped, true),
        (IdleTimer::Declared, counters(0.0, 0.0, None), true),
    ] {
        let mut bench = Bench::new();
        bench.seen.idle_timer = Some(idle_timer);
        bench.until(60);
        bench.seen.counters = reading;
        bench.until(120);
        bench.seen.counters = counters(50.0, 0.0, None);
        bench.until(180);
        assert_eq!(bench.sentinel.traffic_proof.seen_at.is_some(), is_proof);
    }
}

#[test]
fn other_peoples_requests_disturb_a_wait_for_sleep() {
    let mut bench = Bench::new();
    bench.seen.counters = counters(50.0, 0.0, None);
    assert!(!bench.sentinel.sleep_state.is_disturbed);
    bench.until(60);
    assert!(bench.sentinel.sleep_state.is_disturbed);
}

#[test]
fn the_errors_of_several_servers_behind_one_url_are_not_compared() {
    let mut bench = Bench::new();
    let mut events = Vec::new();
    for (end, started, failed) in [
        (60, 1000.0, 0.0),
        (120, 2000.0, 0.0),
        (180, 1000.0, 0.0),
        (240, 2000.0, 9.0),
    ] {
        let finished = Some(crate::evidence::Finished {
            succeeded: 0.0,
            failed,
        });
        bench.seen.counters = Reading::Read(Counters {
            started: Some(started),
            finished,
            ..Counters::default()
        });
        events.extend(bench.until(end));
    }
    assert!(
        !events
            .iter()
            .any(|event| matches!(event, Event::Dirty(Trouble::Errors, _)))
    );
}

#[test]
fn a_silence_that_begins_is_stored_although_nothing_else_has_changed() {
    let mut sentinel = Bench::new().sentinel;
    assert!(sentinel.publish(Moment::at(0), false).is_none());
    sentinel.lack_proof(Moment::at(0));
    assert!(sentinel.publish(Moment::at(0), false).is_some());
}
