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
    for (reading, is_left_waiting) in [(counters(0.0, 0.0, None), false), (Reading::Absent, true)] {
        let mut bench = Bench::new();
        bench.seen.counters = reading;
        bench.until(599);
        bench.now = 600;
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
    for (idle_timer, is_proof) in [(IdleTimer::Declared, false), (IdleTimer::None, true)] {
        let mut bench = Bench::new();
        bench.seen.idle_timer = Some(idle_timer);
        bench.until(60);
        bench.seen.counters = Reading::Skipped;
        bench.until(120);
        bench.seen.counters = counters(50.0, 0.0, None);
        bench.until(180);
        assert_eq!(bench.sentinel.traffic_proof.seen_at.is_some(), is_proof);
    }
}
