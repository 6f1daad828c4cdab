//! When a failed probe is put down to a load.

use super::*;

fn closed() -> Route {
    Route::Refused(String::new())
}

fn process(age: u64) -> Startup {
    Startup::Process {
        age: seconds(age),
        loaded_bytes: 0,
    }
}

/// Of a server that has answered at 0 s.
fn sentinel() -> Sentinel {
    Bench::new().sentinel
}

#[test]
fn a_new_process_excuses_only_a_closed_port_and_only_within_its_own_time() {
    let open = Route::Failed(String::new());
    for (route, startup, is_excused) in [
        (closed(), process(3599), true),
        (closed(), process(3600), false),
        (closed(), Startup::NotSeenYet, true),
        (open.clone(), process(10), false),
        (open, Startup::NotSeenYet, false),
    ] {
        let mut sentinel = sentinel();
        sentinel.follow_startup(Moment::at(5000), &route, startup);
        let excuse = sentinel.excuse_as_load(seconds(5000), &timeout());
        assert_eq!(excuse.is_some(), is_excused, "{route:?} {startup:?}");
    }
}

#[test]
fn a_load_behind_an_open_port_is_timed_from_its_first_probe() {
    let mut sentinel = sentinel();
    sentinel.follow_startup(Moment::at(5000), &Route::Answers, process(4000));
    assert!(
        sentinel
            .excuse_as_load(seconds(5000), &Outcome::Loading(String::new()))
            .is_some()
    );
}

#[test]
fn a_pod_that_has_answered_once_is_not_starting() {
    let mut sentinel = Sentinel::new(
        Moment::at(0),
        Policy::default(),
        Memory::default(),
        &Orders::default(),
    );
    sentinel.follow_startup(Moment::at(0), &Route::Answers, Startup::Pod);
    sentinel.follow_startup(Moment::at(60), &closed(), Startup::Pod);
    assert_eq!(sentinel.excuse_as_load(seconds(60), &timeout()), None);
}

#[test]
fn a_process_is_new_if_it_began_after_the_last_answer() {
    let mut bench = Bench::new();
    bench.until(120);
    assert_eq!(bench.sentinel.new_process_since(), seconds(120));
}

#[test]
fn a_crash_loop_ends_once_no_supervisor_has_tried_for_six_minutes() {
    for (second, startup, is_over) in [
        (360, Startup::Gone, false),
        (361, Startup::Gone, true),
        (361, Startup::Unknown, false),
    ] {
        let mut sentinel = sentinel();
        sentinel.follow_startup(Moment::at(0), &closed(), process(0));
        sentinel.follow_startup(Moment::at(second), &closed(), startup);
        assert_eq!(
            sentinel.silence.processes.is_none(),
            is_over,
            "{second} {startup:?}"
        );
    }
}

#[test]
fn an_answer_ends_our_load_only_after_half_of_the_grace_period() {
    for (second, is_ours) in [(299, true), (300, false)] {
        let mut sentinel = sentinel();
        sentinel.restores.ended_at = Some(Duration::ZERO);
        sentinel.load.is_ours = true;
        sentinel.follow_startup(Moment::at(second), &Route::Answers, Startup::Unknown);
        assert_eq!(sentinel.load.is_ours, is_ours);
    }
}

#[test]
fn the_third_process_behind_a_closed_port_is_a_crash_loop() {
    let mut sentinel = sentinel();
    for (second, since) in [(100, None), (200, None), (300, Some(seconds(100)))] {
        sentinel.follow_startup(Moment::at(second), &closed(), process(0));
        assert_eq!(sentinel.silence.dying_in_loads_since(), since);
    }
    assert!(sentinel.excuse_as_load(seconds(3699), &timeout()).is_some());
    assert!(sentinel.excuse_as_load(seconds(3700), &timeout()).is_none());
}

#[test]
fn a_load_that_is_none_of_ours_is_probed_with_a_back_off() {
    let mut bench = Bench {
        outcome: Outcome::Loading("loading".into()),
        ..Bench::new()
    };
    bench.until(1500);
    assert_eq!(bench.probes, [0, 600, 660, 780, 1020, 1500]);
}
