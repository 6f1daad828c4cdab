//! What a sentinel says, and its exact moments. The simulation tests what it does.

mod loading;
mod seeing;

use super::*;
use crate::evidence::{
    Blindness, Counters, Fault, Grain, Identity, IdleTimer, Lane, Outcome, Reading, Route, Sleep,
    Startup,
};
use crate::orders::StandDown;

const PASS: Outcome = Outcome::Passed { tokens: Some(1) };

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn timeout() -> Outcome {
    Outcome::Failed(Fault::Timeout, "no reply".into())
}

fn counters(progress: f64, demand: f64, started: Option<f64>) -> Reading {
    Reading::Read(Counters {
        lanes: vec![Lane {
            progress,
            demand,
            ..Lane::default()
        }],
        started,
        ..Counters::default()
    })
}

/// A server that answers at once, and the same until a test changes it.
struct Bench {
    sentinel: Sentinel,
    now: u64,
    next: Effect,
    seen: Observation,
    /// What a patient check reads, if that is something else.
    patient_reading: Option<Reading>,
    outcome: Outcome,
    orders: Orders,
    events: Vec<Event>,
    snapshot: Option<Snapshot>,
    probes: Vec<u64>,
    checks: Vec<Check>,
}

impl Bench {
    /// Its first probe has passed, at 0 s.
    fn of(policy: Policy) -> Self {
        let orders = Orders::default();
        let mut bench = Self {
            sentinel: Sentinel::new(Moment::at(0), policy, Memory::default(), &orders),
            now: 0,
            next: Effect::Wait(Duration::ZERO),
            seen: Observation::of(Route::Answers, counters(0.0, 0.0, None)),
            patient_reading: None,
            outcome: PASS,
            orders,
            events: Vec::new(),
            snapshot: None,
            probes: Vec::new(),
            checks: Vec::new(),
        };
        bench.until(0);
        bench
    }

    fn new() -> Self {
        Self::of(Policy::default())
    }

    fn feed(&mut self, input: Input) {
        let step = self.sentinel.decide(Moment::at(self.now), input);
        self.events.extend(step.events);
        self.snapshot = step.snapshot.or(self.snapshot.take());
        self.next = step.effect;
    }

    /// Returns the events other than probes. It stops early at a request for a restore.
    fn until(&mut self, end: u64) -> Vec<Event> {
        loop {
            let input = match &self.next {
                Effect::Wait(at) if at.as_secs() <= end => {
                    self.now = at.as_secs();
                    Input::Woke
                }
                Effect::Check(check) => {
                    self.checks.push(*check);
                    let mut seen = self.seen.clone();
                    if check.patient {
                        seen.counters = self.patient_reading.clone().unwrap_or(seen.counters);
                    }
                    Input::Checked(seen, Some(self.orders.clone()))
                }
                Effect::Probe(_) => {
                    self.probes.push(self.now);
                    let outcome = self.outcome.clone();
                    Input::Probed(ProbeReport {
                        outcome,
                        model: None,
                        own_progress: 1.0,
                        failed_ranks: Vec::new(),
                        is_admitted: false,
                        took: Duration::ZERO,
                    })
                }
                Effect::Wait(_) | Effect::Restore(_) => break,
            };
            self.feed(input);
        }
        self.events
            .drain(..)
            .filter(|event| !matches!(event, Event::Probed { .. }))
            .collect()
    }

    /// The state, the detail, the cause, and whether it counts toward an outage.
    fn status(&self) -> (State, &str, Option<&str>, bool) {
        let Snapshot {
            state,
            detail,
            cause,
            failing,
            ..
        } = self.snapshot.as_ref().unwrap();
        (*state, detail, cause.as_deref(), *failing)
    }

    fn disarm(&mut self, length: u64) -> StandDown {
        let (since, length) = (Moment::at(self.now), seconds(length));
        let stand_down = StandDown {
            id: 1,
            subject: None,
            since,
            length,
            by: "ops".into(),
            reason: None,
        };
        self.orders.stand_downs.push(stand_down.clone());
        stand_down
    }
}

#[test]
fn a_stand_down_is_reported_once_hides_the_last_fault_and_ends_on_the_second() {
    let mut bench = Bench {
        outcome: timeout(),
        ..Bench::new()
    };
    bench.until(600);
    assert_eq!(
        bench.status(),
        (State::Failing, "no reply", Some("timeout"), true)
    );
    let stand_down = bench.disarm(180);
    assert_eq!(
        bench.until(660),
        [Event::Disarmed {
            stand_down,
            until: Moment::at(780).wall
        }]
    );
    assert_eq!(bench.until(779), []);
    assert_eq!(bench.status(), (State::Disarmed, "", None, false));
    assert_eq!(bench.until(780), [Event::Rearmed]);
    assert_eq!(bench.probes, [0, 600, 780]);
}

#[test]
fn the_end_of_a_stand_down_brings_a_probe_even_to_a_healthy_server() {
    let mut bench = Bench::new();
    bench.disarm(120);
    bench.until(300);
    assert_eq!(bench.probes, [0, 120]);
}

#[test]
fn only_a_check_that_follows_no_probe_lets_a_model_sleep() {
    let mut bench = Bench::new();
    bench.seen.idle_timer = Some(IdleTimer::Declared);
    bench.until(660);
    assert!(matches!(
        bench.checks[..],
        [
            ..,
            Check {
                let_sleep: true,
                ..
            },
            Check {
                let_sleep: false,
                ..
            }
        ]
    ));
    (bench.outcome, bench.seen.counters) = (timeout(), Reading::Silent);
    bench.until(3600);
    assert!(matches!(
        bench.checks.last(),
        Some(Check {
            let_sleep: false,
            patient: true,
            ..
        })
    ));
}

#[test]
fn an_identity_is_reported_when_it_changes() {
    let mut bench = Bench::new();
    for (end, engine) in [(120, "vllm"), (240, "sglang")] {
        let identity = Identity {
            engine: engine.into(),
            model: None,
        };
        bench.seen.identity = Some(identity.clone());
        assert_eq!(bench.until(end), [Event::Identified(identity)]);
    }
}

#[test]
fn a_page_of_counters_that_hangs_or_fails_is_a_reason_to_probe() {
    for (reading, said) in [
        (Reading::Silent, "the metrics page hangs"),
        (Reading::Broken("500".into()), "500"),
    ] {
        let mut bench = Bench::new();
        bench.seen.counters = reading;
        assert_eq!(
            bench.until(60),
            [
                Event::Dirty(Trouble::Counters, said.into()),
                Event::BackedOff { gap: seconds(120) }
            ]
        );
        assert_eq!(
            (bench.status(), &bench.probes[..]),
            ((State::Healthy, said, None, false), &[0, 60][..])
        );
        bench.seen.counters = counters(0.0, 0.0, None);
        assert_eq!(bench.until(120), [Event::Clean]);
    }
}

#[test]
fn only_too_few_queue_pairs_are_trouble() {
    for (count, probes) in [(7, 2), (8, 1), (9, 1)] {
        let mut bench = Bench::of(Policy {
            queue_pairs: Some(8),
            ..Policy::default()
        });
        bench.seen.queue_pairs = Some(Ok(count));
        bench.until(60);
        assert_eq!(bench.probes.len(), probes, "{count}");
    }
}

#[test]
fn backing_off_is_reported_from_the_second_doubling_or_while_something_is_wrong() {
    let gaps = |events: Vec<Event>| {
        let gap = |event| {
            if let Event::BackedOff { gap } = event {
                Some(gap.as_secs())
            } else {
                None
            }
        };
        Vec::from_iter(events.into_iter().filter_map(gap))
    };
    let mut blind = Bench {
        outcome: Outcome::Blind(Blindness::KeyRejected, "401".into()),
        ..Bench::new()
    };
    assert_eq!(gaps(blind.until(3600)), [120, 240, 480, 600]);
    assert_eq!(
        blind.status(),
        (State::Blind, "401", Some("key_rejected"), false)
    );

    for (healed, said) in [(600, vec![]), (660, vec![120, 240])] {
        let mut bench = Bench {
            outcome: blind.outcome.clone(),
            ..Bench::new()
        };
        let mut events = bench.until(healed);
        bench.outcome = PASS;
        events.extend(bench.until(3600));
        assert_eq!(gaps(events), said);
    }
}

#[test]
fn a_server_that_has_finished_loading_is_probed_at_the_next_tick() {
    let mut bench = Bench {
        outcome: Outcome::Loading("loading".into()),
        ..Bench::new()
    };
    bench.seen.route = Route::NotReady("503".into());
    bench.until(1800);
    assert_eq!(bench.status().0, State::Loading);
    let last = *bench.probes.last().unwrap();
    (bench.seen.route, bench.outcome) = (Route::Answers, PASS);
    bench.until(1860);
    assert_eq!(
        bench.status().0,
        State::Healthy,
        "the last probe before was at {last} s"
    );
}

#[test]
fn a_route_that_learns_of_a_load_after_the_probe_did_shows_no_restart() {
    let mut bench = Bench {
        outcome: Outcome::Loading("loading".into()),
        ..Bench::new()
    };
    bench.until(600);
    bench.seen.route = Route::NotReady("503".into());
    assert!(
        !bench
            .until(660)
            .iter()
            .any(|event| matches!(event, Event::Restarted { .. }))
    );
}

#[test]
fn a_sleeper_that_stops_saying_so_is_awake_at_the_third_check() {
    let mut bench = Bench::new();
    bench.seen.sleep = Some(Sleep::Idle);
    assert_eq!(bench.until(60), [Event::Asleep]);
    bench.seen.sleep = None;
    assert_eq!(
        (bench.until(180), bench.until(240)),
        (vec![], vec![Event::Awake])
    );
}

#[test]
fn a_sleeper_whose_route_fails_is_awake_at_the_third_check() {
    let mut bench = Bench::new();
    bench.seen.sleep = Some(Sleep::OnPurpose);
    bench.until(60);
    bench.seen.route = Route::Failed("/health: HTTP 503".into());
    assert!(!bench.until(180).contains(&Event::Awake));
    assert!(bench.until(240).contains(&Event::Awake));
}

#[test]
fn a_start_time_shows_a_restart_once_it_moves_more_than_it_wobbles() {
    for (started, is_restart) in [
        (1000.0, false),
        (1002.0, false),
        (1003.0, true),
        (997.0, true),
    ] {
        let mut bench = Bench::new();
        bench.seen.counters = counters(0.0, 0.0, Some(1000.0));
        bench.until(60);
        bench.seen.counters = counters(0.0, 0.0, Some(started));
        let events = bench.until(120);
        assert_eq!(
            matches!(events[..], [Event::Restarted { .. }, ..]),
            is_restart,
            "{started}"
        );
    }
}

#[test]
fn a_request_is_stalled_when_nothing_moves_and_stuck_when_its_lane_held_one_before() {
    let read = |traffic: &mut Traffic, lanes: [(f64, f64); 2]| {
        let lane = |at: usize| Lane {
            key: at.to_string(),
            progress: lanes[at].0,
            demand: lanes[at].1,
            ..Lane::default()
        };
        let counters = Counters {
            lanes: vec![lane(0), lane(1)],
            ..Counters::default()
        };
        let signs = traffic.read(Duration::ZERO, Reading::Read(counters));
        (signs.unsure, signs.stalled, signs.alive_after.is_some())
    };
    let traffic = &mut Traffic::default();
    assert_eq!(
        read(traffic, [(0.0, 0.0), (0.0, 0.0)]),
        (true, false, false)
    );
    assert_eq!(
        read(traffic, [(0.0, 1.0), (5.0, 0.0)]),
        (false, false, true)
    );
    assert_eq!(
        read(traffic, [(0.0, 1.0), (9.0, 0.0)]),
        (false, true, false)
    );
    assert_eq!(
        read(traffic, [(0.0, 0.0), (9.0, 1.0)]),
        (false, true, false)
    );
    traffic.forget();
    assert_eq!(
        read(traffic, [(50.0, 0.0), (50.0, 0.0)]),
        (true, false, false)
    );
}

#[test]
fn traffic_makes_a_failed_or_turned_away_probe_busy() {
    let overloaded = Outcome::Blind(Blindness::Overloaded, "429".into());
    for (outcome, vetoes) in [
        (timeout(), vec![Event::Vetoed { failures: 1 }]),
        (overloaded, vec![Event::Deferred]),
    ] {
        let mut bench = Bench {
            outcome,
            ..Bench::new()
        };
        bench.until(600);
        bench.seen.counters = counters(50.0, 0.0, None);
        assert_eq!(
            (bench.until(660), bench.status().0, bench.status().3),
            (vetoes, State::Busy, false)
        );
    }
}

#[test]
fn a_cache_that_fills_earns_patience_only_until_traffic_has_proved_life() {
    let reading = |progress, activity| {
        let lanes = vec![Lane {
            progress,
            activity,
            ..Lane::default()
        }];
        Reading::Read(Counters {
            lanes,
            ..Counters::default()
        })
    };
    for (progress, activity) in [
        (0.0, traffic::EngineActivity::Working),
        (50.0, traffic::EngineActivity::Still),
    ] {
        let mut traffic = Traffic::default();
        traffic.read(seconds(0), reading(0.0, 0.1));
        traffic.read(seconds(60), reading(progress, 0.2));
        assert_eq!(traffic.take_activity(), activity);
    }
}

#[test]
fn a_page_that_fails_once_does_not_set_a_ranks_clock_back() {
    let rank = |number| Lane {
        rank: Some(number),
        ..Lane::default()
    };
    let reading = Reading::Read(Counters {
        lanes: vec![rank(0), rank(1)],
        ..Counters::default()
    });
    let mut traffic = Traffic::default();
    for (at, reading) in [
        (0, reading.clone()),
        (60, Reading::Broken("500".into())),
        (120, reading),
    ] {
        traffic.read(seconds(at), reading);
    }
    assert_eq!(traffic.ranks.oldest_proof(), Some(seconds(0)));
}

#[test]
fn an_old_reading_of_a_rank_does_not_spoil_a_pass() {
    let rank = |number| Lane {
        rank: Some(number),
        demand: 1.0,
        ..Lane::default()
    };
    let mut bench = Bench::new();
    bench.seen.counters = Reading::Read(Counters {
        lanes: vec![rank(0), rank(1)],
        ..Counters::default()
    });
    bench.until(900);
    assert_eq!(bench.status().2, Some("rank_unreached"));
    bench.seen.counters = Reading::Silent;
    bench.until(1800);
    assert_eq!(bench.status().0, State::Healthy);
}

#[test]
fn a_starting_command_excuses_only_a_closed_port() {
    for (route, state) in [
        (Route::NoServer("502".into()), State::Loading),
        (Route::Failed("503".into()), State::Failing),
    ] {
        let mut bench = Bench {
            outcome: Outcome::Failed(Fault::ServerError, "5xx".into()),
            ..Bench::new()
        };
        (bench.seen.route, bench.seen.startup) = (route, Startup::SaysStarting);
        bench.until(60);
        assert_eq!(bench.status().0, state);
    }
}

#[test]
fn a_look_at_the_processes_that_did_not_end_is_no_crash() {
    let mut bench = Bench {
        outcome: Outcome::Failed(Fault::Connection, "refused".into()),
        ..Bench::new()
    };
    (bench.seen.route, bench.seen.startup) =
        (Route::Refused("refused".into()), Startup::NotSeenYet);
    bench.until(1800);
    assert_eq!(bench.status().0, State::Loading);
    bench.until(2 * 3600);
    assert!(matches!(bench.next, Effect::Restore(_)));
}

#[test]
fn work_that_only_the_patient_look_shows_puts_a_restore_off() {
    let page = |activity| {
        let lanes = vec![Lane {
            activity,
            ..Lane::default()
        }];
        Reading::Read(Counters {
            lanes,
            grain: Grain::Requests,
            ..Counters::default()
        })
    };
    for (activity, is_restored) in [(0.0, true), (1.0, false)] {
        let mut bench = Bench::new();
        bench.seen.counters = page(0.0);
        bench.until(60);
        (bench.outcome, bench.seen.counters, bench.patient_reading) =
            (timeout(), Reading::Silent, Some(page(activity)));
        bench.until(900);
        assert_eq!(matches!(bench.next, Effect::Restore(_)), is_restored);
    }
}

#[test]
fn a_new_watcher_takes_not_ready_for_a_warm_up_only_until_an_answer_is_counted() {
    for (delivered, state) in [(0.0, State::Loading), (9.0, State::Failing)] {
        let mut bench = Bench {
            outcome: timeout(),
            ..Bench::new()
        };
        bench.sentinel = Sentinel::new(
            Moment::at(0),
            Policy::default(),
            Memory::default(),
            &bench.orders,
        );
        bench.seen.route = Route::NotReadyOrUnhealthy("503".into());
        bench.seen.counters = Reading::Read(Counters {
            delivered: Some(delivered),
            ..Counters::default()
        });
        bench.until(1800);
        assert_eq!(bench.status().0, state);
    }
}

#[test]
fn a_load_that_an_earlier_watcher_began_to_time_gets_no_more_than_any_other_excuse() {
    for (unproved, is_overdue) in [
        (None, false),
        (
            Some(Unproved {
                since: Moment::at(0),
                is_overdue: false,
            }),
            true,
        ),
    ] {
        let mut bench = Bench {
            outcome: Outcome::Loading("loading".into()),
            ..Bench::new()
        };
        let memory = Memory {
            unproved,
            ..Memory::default()
        };
        bench.sentinel = Sentinel::new(Moment::at(0), Policy::default(), memory, &bench.orders);
        assert_eq!(
            bench
                .until(1200)
                .iter()
                .any(|event| matches!(event, Event::Overdue { .. })),
            is_overdue
        );
    }
}

#[test]
fn a_pod_is_loading_only_until_it_has_answered() {
    let refused = Outcome::Failed(Fault::Connection, "refused".into());
    let mut served = Bench::new();
    let mut new = Bench::new();
    new.sentinel = Sentinel::new(
        Moment::at(0),
        Policy::default(),
        Memory::default(),
        &new.orders,
    );
    for (bench, state) in [(&mut served, State::Failing), (&mut new, State::Loading)] {
        bench.outcome = refused.clone();
        (bench.seen.route, bench.seen.startup) = (Route::Refused("refused".into()), Startup::Pod);
        bench.until(1800);
        assert_eq!(bench.status().0, state);
    }
}

#[test]
fn traffic_excuses_no_wrong_answer() {
    let policy = Policy {
        expects_text: true,
        ..Policy::default()
    };
    let mut bench = Bench {
        outcome: Outcome::Failed(Fault::WrongAnswer, "!!!".into()),
        ..Bench::of(policy)
    };
    bench.until(600);
    bench.seen.counters = counters(50.0, 0.0, None);
    assert_eq!(
        (bench.until(660), bench.status().0),
        (vec![], State::Failing)
    );
}

#[test]
fn a_restore_is_recovering_with_its_commands_failure_and_owns_only_the_restart_in_its_grace() {
    let mut bench = Bench {
        outcome: timeout(),
        ..Bench::new()
    };
    bench.orders.unconfirmed_restores = 1;
    bench.feed(Input::Restored {
        attempt: 1,
        failure: Some("exit 1".into()),
    });
    assert_eq!(bench.status(), (State::Recovering, "exit 1", None, false));
    bench.until(540);
    assert_eq!(
        bench.status(),
        (State::Recovering, "no reply; exit 1", Some("timeout"), true)
    );
    bench.until(600);
    assert_eq!(bench.status().0, State::Failing);

    bench.seen.counters = counters(-1.0, 0.0, None);
    assert!(matches!(
        bench.until(660)[..],
        [Event::Restarted { .. }, ..]
    ));
}

#[test]
fn a_restart_that_is_not_ours_is_starting() {
    let mut bench = Bench {
        outcome: timeout(),
        ..Bench::new()
    };
    bench.seen.counters = counters(-1.0, 0.0, None);
    bench.until(60);
    assert_eq!(bench.status().0, State::Starting);
    bench.seen.counters = counters(-2.0, 0.0, None);
    assert!(matches!(
        bench.until(120)[..],
        [Event::Restarted { .. }, ..]
    ));
}

#[test]
fn loading_postpones_until_its_limit_and_no_longer() {
    let policy = Policy {
        load_limit: seconds(60),
        ..Policy::default()
    };
    let mut bench = Bench {
        outcome: Outcome::Loading("loading".into()),
        ..Bench::of(policy)
    };
    bench.until(600);
    assert_eq!(bench.status().0, State::Loading);
    bench.until(660);
    assert_eq!(
        bench.status(),
        (State::Failing, "loading", Some("loading_too_long"), true)
    );
}

#[test]
fn a_watcher_in_a_crash_loop_doubles_its_wait_from_the_fifth_start() {
    let (policy, mut memory) = (Policy::default(), Memory::default());
    let waits = [(); 7].map(|()| {
        let wait = memory.first_probe_wait(Moment::at(0), &policy);
        memory.note_first_probe(Moment::at(0), &policy);
        wait.as_secs()
    });
    assert_eq!(waits, [0, 0, 0, 0, 60, 120, 240]);
    memory.note_first_probe(Moment::at(1200), &policy);
    assert_eq!(memory.first_probe, Some((Moment::at(1200), 1)));
}

fn paces(watts: f64, detect_within: u64, meter_window: Option<Duration>) -> (Bench, Pace) {
    let (detect_within, probe_timeout) = (seconds(detect_within), seconds(30));
    let budget = WattBudget {
        watts,
        detect_within,
        probe_timeout,
        joules: Some(6000.0),
    };
    let bench = Bench::of(Policy {
        watt_budget: Some(budget),
        meter_window,
        ..Policy::default()
    });
    let pace = bench.sentinel.pacing.reported.unwrap();
    (bench, pace)
}

#[test]
fn a_pace_says_which_of_its_two_limits_it_misses() {
    let said = |watts, within, window| {
        let pace = paces(watts, within, window).1;
        (
            pace.every.as_secs(),
            pace.detects_in.as_secs(),
            pace.is_over_budget(),
            pace.is_too_slow(),
        )
    };
    assert_eq!(said(5.0, 3600, None), (1200, 1380, false, false));
    assert_eq!(
        said(5.0, 3600, Some(seconds(40))),
        (1200, 1400, false, false)
    );
    assert_eq!(said(5.0, 1280, None), (1100, 1280, true, false));
    assert_eq!(said(5.0, 200, None), (60, 240, true, true));
    assert_eq!(paces(5.0, 3600, None).1.watts(), Some(5.0));
}

#[test]
fn a_pace_is_said_again_when_counters_go_or_its_price_is_first_measured() {
    let (mut bench, _) = paces(5.0, 1500, None);
    bench.seen.counters = Reading::Absent;
    assert!(matches!(bench.until(180)[..], [Event::Paced(pace)] if pace.every == seconds(900)));

    let (mut bench, _) = paces(5.0, 3600, Some(seconds(40)));
    bench.orders.probe_joules = Some(6000.0);
    assert!(matches!(
        bench.until(180)[..],
        [Event::Paced(Pace {
            price: Some((6000.0, true)),
            ..
        })]
    ));
}

#[test]
fn ticks_stay_on_their_grid_after_a_pause() {
    let mut bench = Bench::new();
    bench.now = 250;
    bench.feed(Input::Woke);
    bench.until(250);
    assert_eq!(bench.next, Effect::Wait(seconds(300)));
}
