//! Whole weeks of a Kubernetes fleet, read as from a server.

use wattchdog_energy::usage::{Kind, Party, Saving, State, Usage, Value};
use wattchdog_sim::power::week::{BARE_W, DAY, PARKED_W, Upgrade, Week};

use crate::{assert_near, group, named, question};

fn weeks() -> impl Iterator<Item = Week> {
    let seeds = std::env::var("WATTCHDOG_SEEDS").map_or(3, |seeds| seeds.parse().unwrap());
    (0..seeds).map(|seed| Week {
        interval: [120.0, 300.0][seed as usize % 2],
        upgrade: [Upgrade::Never, Upgrade::Midweek, Upgrade::Before][seed as usize % 3],
        has_exported_labels: seed % 4 < 2,
        ..Week::new(seed)
    })
}

fn workload(saving: &Saving) -> &str {
    match &saving.party {
        Party::Workload { name, .. } => name,
        _ => "",
    }
}

fn saving<'a>(usage: &'a Usage, kind: Kind, name: &str) -> &'a Saving {
    usage
        .savings
        .iter()
        .find(|saving| saving.kind == kind && workload(saving) == name)
        .unwrap()
}

#[test]
fn each_group_has_its_true_hours_energy_and_tokens() {
    let question = question(&["namespace", "workload", "model"]);
    let mut worst = [0.0_f64; 4];
    for week in weeks() {
        let telemetry = week.telemetry();
        let (usage, _) = question.answer(&telemetry.fleet(&question, 24, None));
        assert_eq!(usage.groups.len(), telemetry.bill.len());
        for (name, truth) in &telemetry.bill {
            let otherwise = if name[0].is_empty() {
                Value::Nobody
            } else {
                Value::Unlabelled
            };
            let group = group(
                &usage,
                &name.map(|part| {
                    if part.is_empty() {
                        otherwise.clone()
                    } else {
                        named(part)
                    }
                }),
            );
            let pairs = [
                (group.tally.total().gpu_hours(), truth.gpu_hours, 0.02),
                (group.tally.idle().gpu_hours(), truth.idle_gpu_hours, 0.05),
                (group.tally.total().energy().wh(), truth.energy_wh, 0.02),
                (
                    group.output_tokens.unwrap_or(0.0),
                    truth.output_tokens,
                    0.02,
                ),
            ];
            for (worst, (found, expected, share)) in worst.iter_mut().zip(pairs) {
                assert_near(found, expected, share);
                *worst = worst.max((found - expected).abs() / expected.max(1.0));
            }
            assert_near(
                group.tally[State::Unknown].gpu_hours(),
                truth.unread_gpu_hours,
                0.001,
            );
        }
    }
    println!("worst errors of hours, idle hours, energy and tokens: {worst:?}");
}

#[test]
fn each_planted_waste_is_found_under_its_owner_and_nothing_else_is() {
    let question = question(&[]);
    for week in weeks() {
        let telemetry = week.telemetry();
        let (usage, _) = question.answer(&telemetry.fleet(&question, 12, None));
        let mut found = Vec::from_iter(
            usage
                .savings
                .iter()
                .map(|saving| (saving.kind, workload(saving))),
        );
        found.sort();
        let planted = [
            (Kind::Abandoned, "notebook"),
            (Kind::Abandoned, "old-demo"),
            (Kind::Abandoned, "scratch"),
            (Kind::Standby, "helpdesk"),
            (Kind::Unallocated, ""),
            (Kind::Hung, "pretrain"),
            (Kind::IdleContext, "helpdesk"),
            (Kind::IdleContext, "notebook"),
            (Kind::IdleContext, "old-demo"),
        ];
        assert_eq!(found, planted, "{week:?}");
        assert_eq!(usage.savings[0].kind, Kind::Unallocated);

        let idle = |name| {
            telemetry
                .bill
                .iter()
                .find(|line| line.0[1] == name)
                .unwrap()
                .1
                .idle_gpu_hours
        };
        for (kind, name) in planted
            .into_iter()
            .filter(|(kind, _)| !matches!(kind, Kind::Standby | Kind::IdleContext))
        {
            assert_near(
                saving(&usage, kind, name).amount.gpu_hours(),
                idle(name),
                0.01,
            );
        }
        let standby = saving(&usage, Kind::Standby, "helpdesk");
        assert_eq!(standby.wake_ups, 5);
        // Two cards, six waits of 30 minutes, and five starts of 5 minutes.
        assert_near(
            standby.amount.gpu_hours(),
            idle("helpdesk") - 2.0 * (3.0 + 25.0 / 60.0),
            0.01,
        );
        assert_near(
            saving(&usage, Kind::IdleContext, "helpdesk").excess.0,
            2.0 * (PARKED_W - BARE_W),
            0.01,
        );
        assert!(saving(&usage, Kind::Abandoned, "old-demo").is_probed);
        assert_near(
            saving(&usage, Kind::Abandoned, "scratch").ongoing_gpus,
            2.0 / 7.0,
            1e-6,
        );
        assert_eq!(saving(&usage, Kind::Hung, "pretrain").ongoing_gpus, 0.0);
    }
}

#[test]
fn the_size_of_the_batches_changes_nothing() {
    let question = question(&["pod"]);
    let telemetry = Week {
        interval: 300.0,
        ..Week::new(5)
    }
    .telemetry();
    let [whole, parts] =
        [168, 2].map(|hours| question.answer(&telemetry.fleet(&question, hours, None)).0);
    assert_eq!(whole.groups.len(), parts.groups.len());
    for expected in &whole.groups {
        let found = group(&parts, &expected.values);
        assert_near(
            found.output_tokens.unwrap_or(0.0),
            expected.output_tokens.unwrap_or(0.0),
            1e-6,
        );
        for state in State::ALL {
            assert_near(
                found.tally[state].gpu_seconds,
                expected.tally[state].gpu_seconds,
                1e-6,
            );
            assert_near(
                found.tally[state].joules,
                expected.tally[state].joules,
                1e-6,
            );
        }
    }
}

#[test]
fn a_fix_shows_in_the_savings_of_its_owners() {
    let question = question(&[]);
    let telemetry = Week {
        interval: 300.0,
        fixed_at: Some(4.0 * DAY),
        ..Week::new(6)
    }
    .telemetry();
    let change = question
        .answer(&telemetry.fleet(&question, 24, Some(4.0 * DAY)))
        .1
        .unwrap();
    let savings = change.savings();
    let party = Party::Workload {
        cluster: String::new(),
        namespace: "sales".into(),
        name: "old-demo".into(),
    };
    let forgotten = savings
        .iter()
        .find(|saving| saving.kind == Kind::Abandoned && saving.party == party)
        .unwrap();
    assert_near(forgotten.before.gpu_hours(), 24.0, 0.01);
    assert_eq!(forgotten.after.gpu_hours(), 0.0);
}
