//! Whatever a fleet does, the parts add up to the whole.

use std::fmt::Write;

use fastrand::Rng;
use wattchdog_energy::usage::{Amount, Kind, State};

use crate::{answer, assert_near};

/// Cards that change hands, are shared and sliced, lose readings and are polled unevenly.
fn random_logs(rng: &mut Rng) -> (String, String) {
    let mut power = String::from(
        "timestamp,host,gpu,GPU_I_ID,GPU_I_PROFILE,namespace,pod,team,watts,utilisation,mem_used_mb\n",
    );
    let mut tokens = String::from("timestamp,pod,model,output_tokens\n");
    let step = [7.0, 60.0, 450.0][rng.usize(..3)];
    for card in 0..rng.usize(1..5) {
        let is_mig = rng.u8(..4) == 0;
        let mut time = 1_772_409_600.0 + rng.f64() * 50.0 * step;
        for _ in 0..rng.usize(2..12) {
            let pods = Vec::from_iter((0..rng.usize(1..4)).map(|_| rng.usize(..6)));
            let (watts, utilisation) =
                [(70, "0"), (120, "0"), (130, "100"), (500, "80"), (300, "")][rng.usize(..5)];
            for _ in 0..rng.usize(10..90) {
                time += step * (0.95 + 0.1 * rng.f64());
                let watts = watts + rng.u32(..4);
                for (slice, pod) in pods.iter().enumerate() {
                    let slice = if is_mig {
                        format!("{slice},{}g.10gb", slice + 1)
                    } else {
                        ",".into()
                    };
                    let owner = if *pod == 0 {
                        ",,".into()
                    } else {
                        format!("ns{},pod{pod},team{}", pod % 2, pod % 3)
                    };
                    let utilisation = if rng.u8(..40) == 0 { "50" } else { utilisation };
                    let memory = if watts > 100 { 9000 } else { 4 };
                    writeln!(
                        power,
                        "{time:.3},n{},{card},{slice},{owner},{watts},{utilisation},{memory}",
                        card / 2
                    )
                    .unwrap();
                }
            }
            time += if rng.u8(..3) == 0 {
                step * 40.0 * rng.f64()
            } else {
                0.0
            };
        }
    }
    for (pod, model) in [(1, "a"), (1, "b"), (2, "a")] {
        let mut total = 0;
        for poll in 0..600 {
            total += if poll / 100 % 2 == 0 {
                rng.u32(..5000)
            } else {
                0
            };
            writeln!(
                tokens,
                "{},pod{pod},{model},{total}",
                1_772_409_600.0 + f64::from(poll) * step
            )
            .unwrap();
        }
    }
    (power, tokens)
}

fn assert_same(found: Amount, expected: Amount) {
    assert_near(found.gpu_seconds, expected.gpu_seconds, 1e-6);
    assert_near(found.joules, expected.joules, 1e-6);
}

#[test]
fn groups_and_states_add_up_and_savings_never_exceed_the_idle_time() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let (power, tokens) = random_logs(&mut rng);
        let by: &[&str] = [
            &["pod"][..],
            &["model", "node"],
            &["team", "namespace", "gpu"],
        ][rng.usize(..3)];
        let usage = answer(&power, &tokens, by, None).0;
        for state in State::ALL {
            assert!(usage.tally[state].gpu_seconds >= 0.0 && usage.tally[state].joules >= 0.0);
            assert_same(
                usage.groups.iter().map(|group| group.tally[state]).sum(),
                usage.tally[state],
            );
        }
        assert_same(
            answer(&power, "", &[], None).0.tally.total(),
            usage.tally.total(),
        );
        let columns = usage
            .rows
            .iter()
            .flat_map(|row| row.columns.iter().flatten());
        assert_near(
            columns.map(|seconds| f64::from(*seconds)).sum(),
            usage.tally.total().gpu_seconds,
            1e-4,
        );
        for row in &usage.rows {
            assert!(row.tally.total().gpu_seconds <= usage.duration().0 + 1e-3);
        }
        let joined: f64 = usage
            .groups
            .iter()
            .filter_map(|group| group.output_tokens)
            .sum();
        assert!(joined <= usage.output_tokens.unwrap() * (1.0 + 1e-9));

        let (savable, idle) = (usage.savable(), usage.tally.idle());
        assert!(savable.gpu_seconds <= idle.gpu_seconds * (1.0 + 1e-9));
        // A timer's pulses may lie in time that is unknown, or that a reading took for work.
        let timers: f64 = usage
            .savings
            .iter()
            .filter(|saving| saving.kind == Kind::Periodic)
            .map(|saving| saving.amount.joules)
            .sum();
        assert!(savable.joules - timers <= idle.joules * (1.0 + 1e-9));
        assert!(
            usage
                .savings
                .iter()
                .all(|saving| saving.amount.joules >= 0.0)
        );
    }
}
