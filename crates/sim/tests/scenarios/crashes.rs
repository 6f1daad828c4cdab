//! A crash between any two steps breaks no rule.

use super::rules::{self, History};
use super::*;

/// Three hours with a cure, a stand-down and a server that no restore helps. The watcher dies at
/// `step`, and a new one starts within seconds. Returns how many steps the first one took.
fn play(step: Option<u64>) -> u64 {
    simulate(async |fleet| {
        let server = fleet.add(
            "a",
            ServerConfig {
                restore_takes: minutes(2),
                ..ServerConfig::default()
            },
        );
        let first = fleet.watch(&restoring());
        step.into_iter().for_each(|step| first.crash_at(step));
        let mut history = History {
            watcher_starts: vec![Duration::ZERO],
            ..History::default()
        };
        fleet.pass(SECOND).await;
        for tenth in 0..180 * 6 {
            if first.is_dead() && history.watcher_starts.len() == 1 {
                history.watcher_starts.push(fleet.elapsed());
                fleet.watch(&restoring());
            }
            match tenth {
                12 => server.set(Condition::Crashed),
                150 => server.change(|config| {
                    (config.condition, config.restarts_as) =
                        (Condition::Crashed, Condition::Erroring)
                }),
                156 => {
                    fleet.disarm(None, minutes(5), "work").await;
                    history
                        .stand_downs
                        .push(fleet.elapsed()..fleet.elapsed() + minutes(5));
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
