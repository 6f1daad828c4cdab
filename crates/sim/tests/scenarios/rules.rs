//! The promises, checked against what was really done. No code is shared with the decisions.

use std::ops::Range;

use wattchdog_sim::Fact;

use super::*;

/// What the scenario knows that the machine does not.
#[derive(Default)]
pub struct History {
    pub stand_downs: Vec<Range<Duration>>,
    /// Those that a watcher may not have been able to read. They stop restores, and may not stop probes.
    pub unread: Vec<Range<Duration>>,
    pub watcher_starts: Vec<Duration>,
    pub arms: Vec<Duration>,
    /// When a model fell asleep. No watcher can know of that before its next check.
    pub naps: Vec<Duration>,
}

pub fn check(server: &Machine, history: &History, context: &str) {
    use Condition::*;
    let facts = server.facts();
    let (mut failures, mut unhelpful, mut running): (Vec<Duration>, Vec<Duration>, bool) =
        Default::default();
    let (mut last_pass, mut last_check) = (None, Duration::ZERO);
    let mut last_restore_end = Duration::ZERO;
    let mut last_met = Healthy;
    for &fact in &facts {
        let broke = |rule: &str| format!("{context}: {rule}, at {fact:?}");
        match fact {
            Fact::Check { at } => last_check = at,
            Fact::Probe { at, met } => {
                let has_just_slept = history
                    .naps
                    .iter()
                    .any(|&nap| last_check < nap && nap <= at);
                assert!(
                    met != Asleep || has_just_slept,
                    "{}",
                    broke("a sleeping model was probed")
                );
                // A new watcher may not know of the last pass.
                let may_be_woken = last_pass.is_none_or(|pass| {
                    at >= pass + hours(6)
                        || history.watcher_starts.iter().any(|&start| start >= pass)
                });
                assert!(
                    met != Dozing || has_just_slept || may_be_woken,
                    "{}",
                    broke("woken too soon")
                );
                last_met = met;
                assert!(
                    !history.stand_downs.iter().any(|span| span.contains(&at)),
                    "{}",
                    broke("a probe while disarmed")
                );
                match met {
                    Healthy | Asleep | Dozing => {
                        (failures, unhelpful, last_pass) = (vec![], vec![], Some(at))
                    }
                    WrongKey | Overloaded => failures.clear(),
                    _ => failures.push(at),
                }
            }
            Fact::Restore { at, met } => {
                assert!(
                    (last_met, met) != (Booting, Booting),
                    "{}",
                    broke("a load was cut short")
                );
                assert!(!running, "{}", broke("two restore commands at once"));
                assert!(
                    !history
                        .stand_downs
                        .iter()
                        .chain(&history.unread)
                        .any(|span| span.contains(&at)),
                    "{}",
                    broke("a restore while disarmed")
                );

                // Failures count only after the last stand-down, and after a grace period or a pass.
                let stood_down = history
                    .stand_downs
                    .iter()
                    .chain(&history.unread)
                    .map(|span| span.end)
                    .filter(|&end| end <= at)
                    .max();
                let began = history
                    .watcher_starts
                    .iter()
                    .copied()
                    .filter(|&start| start <= at)
                    .max()
                    .unwrap()
                    .max(last_restore_end);
                let grace_end = last_pass
                    .filter(|&pass| pass >= began)
                    .unwrap_or(began + minutes(10));
                let counted = failures
                    .iter()
                    .filter(|&&failed| failed >= grace_end && Some(failed) >= stood_down)
                    .count();
                assert!(
                    counted >= 3,
                    "{}",
                    broke("a restore without three real failures")
                );

                unhelpful.retain(|&restore| {
                    !history.arms.iter().any(|&arm| restore <= arm && arm <= at)
                });
                assert!(
                    unhelpful.len() < 3,
                    "{}",
                    broke("a fourth restore that did not help")
                );
                unhelpful.push(at);
                (failures, running) = (vec![], true);
            }
            Fact::RestoreEnded { at } => (running, last_restore_end) = (false, at),
        }
    }
    let restores = server.restores();
    assert!(
        restores
            .windows(4)
            .all(|four| four[3] - four[0] >= hours(1)),
        "{context}: over budget: {restores:?}"
    );
}
