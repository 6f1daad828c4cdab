//! A crash between any two steps breaks no rule.

use jiff::SignedDuration;
use wattchdog_runtime::store::Scope;

use super::rules::{self, History};
use super::*;

/// Three hours with a cure, a stand-down and a server that no restore helps. The watcher dies at
/// `step`, and a new one starts within seconds. Returns how many steps the first one took.
fn play(step: Option<u64>) -> u64 {
    simulate(async |fleet| {
        let server = fleet.add("a", Plant { restore_takes: minutes(2), ..Plant::default() });
        let first = fleet.watch(&restoring());
        step.into_iter().for_each(|step| first.crash_at(step));
        let mut history = History { watcher_starts: vec![Duration::ZERO], ..History::default() };
        fleet.pass(SECOND).await;
        for tenth in 0..180 * 6 {
            if first.is_dead() && history.watcher_starts.len() == 1 {
                history.watcher_starts.push(fleet.elapsed());
                fleet.watch(&restoring());
            }
            match tenth {
                12 => server.set(Condition::Crashed),
                150 => server.change(|plant| {
                    (plant.condition, plant.restarts_as) = (Condition::Crashed, Condition::Erroring)
                }),
                156 => {
                    fleet.disarm(None, minutes(5), "work").await;
                    history.stand_downs.push(fleet.elapsed()..fleet.elapsed() + minutes(5));
                }
                _ => {}
            }
            fleet.pass(10 * SECOND).await;
        }
        rules::check(&server, &history, &format!("crash at step {step:?}"));
        assert!(
            server.restores().len() >= 3 && refused(fleet, "gave_up"),
            "crash at step {step:?}: {:?}",
            server.restores()
        );
        first.steps()
    })
}

#[test]
fn a_crash_at_every_single_step_of_a_story_breaks_no_rule() {
    let steps = play(None);
    assert!(steps > 1000, "{steps}");
    for step in 0..steps {
        play(Some(step));
    }
}

#[test]
fn seeded_chaos_breaks_no_rule_and_ends_with_every_server_well() {
    use Condition::*;
    let seeds = std::env::var("WATTCHDOG_SEEDS").map_or(40, |count| count.parse().unwrap());
    let mut reached = std::collections::BTreeSet::new();
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        simulate(async |fleet| {
            let plant = |n: u64| Plant {
                tokens_per_minute: if n.is_multiple_of(2) { 0.0 } else { 600.0 },
                has_counters: n != 2,
                ..Plant::default()
            };
            let servers: Vec<Machine> = (0..4).map(|n| fleet.add(&format!("s{n}"), plant(n))).collect();
            let mut watcher = fleet.watch(&restoring());
            let mut history = History { watcher_starts: vec![Duration::ZERO], ..History::default() };
            fleet.pass(SECOND).await;

            while fleet.elapsed() < hours(24) {
                let (now, server) = (fleet.elapsed(), &servers[random.usize(..4)]);
                let conditions = [
                    Healthy, Zombie, Zombie, Crashed, Erroring, Saturated, Mute, Loading, Asleep, WrongKey,
                    Overloaded,
                ];
                match random.u32(..24) {
                    0..8 => server.set(random.choice(conditions).unwrap()),
                    8 => servers.iter().for_each(|server| server.set(Crashed)),
                    9 | 10 => server.change(|plant| {
                        plant.restarts_as = random.choice([Healthy, Healthy, Crashed, Zombie]).unwrap()
                    }),
                    11 => server.change(|plant| plant.check_fails ^= true),
                    12 => server.restart(),
                    13 | 14 => watcher.crash_at(watcher.steps() + random.u64(..60)),
                    15 => fleet.jump_clock(SignedDuration::from_hours(random.i64(-30..30))),
                    16 => {
                        let length = SECOND * random.u32(1..3600);
                        fleet.disarm(None, length, "chaos").await;
                        history.stand_downs.push(now..now + length);
                    }
                    17 => {
                        fleet.arm(Scope::Everything).await;
                        history.stand_downs.iter_mut().for_each(|span| span.end = span.end.min(now));
                        history.arms.push(now);
                    }
                    18 => {
                        // A stand-down cannot hold before the watcher has been able to read it.
                        fleet.pass(minutes(2)).await;
                        fleet.store.set_down(true);
                        fleet.pass(minutes(random.u64(1..20))).await;
                        fleet.store.set_down(false);
                    }
                    _ => {}
                }
                fleet.pass(SECOND * random.u32(1..1200) + Duration::from_millis(137)).await;
                if watcher.is_dead() {
                    history.watcher_starts.push(fleet.elapsed());
                    watcher = fleet.watch(&restoring());
                }
            }

            watcher.kill();
            history.watcher_starts.push(fleet.elapsed());
            fleet.watch(&restoring());
            servers.iter().for_each(|server| {
                server.change(|plant| *plant = Plant { condition: Zombie, ..Plant::default() })
            });
            fleet.arm(Scope::Everything).await;
            history.stand_downs.iter_mut().for_each(|span| span.end = span.end.min(fleet.elapsed()));
            history.arms.push(fleet.elapsed());
            fleet.pass(hours(3)).await;
            for (n, server) in servers.iter().enumerate() {
                rules::check(server, &history, &format!("seed {seed}, s{n}"));
                assert_eq!(server.plant().condition, Healthy, "seed {seed}, s{n}");
            }
            reached.extend(
                fleet
                    .announced()
                    .iter()
                    .map(|record| record.text("refusal").unwrap_or(&record.kind).to_owned()),
            );
        });
    }
    for rare in [
        "gave_up",
        "correlated",
        "budget_spent",
        "store_unwritable",
        "restore.vetoed",
        "server.restarted",
        "probe.busy",
    ] {
        assert!(reached.contains(rare), "no seed reached {rare}");
    }
}
