//! What is called waste, and what must not be.

use std::fmt::Write;

use wattchdog_energy::usage::Kind;
use wattchdog_sim::power::{HOUR, Scenario};

use crate::logs::{REST, START, WORK, hours, kinds, log, tokens, usage};
use crate::{answer, assert_near};

#[test]
fn a_few_real_requests_keep_a_server_from_being_called_abandoned() {
    let power = log(",pod", 1, 72, |_, _| Some(format!("{REST},llm")));
    let probes = |_| 4;
    let with_users = |hour: f64| if hour % 10.0 == 9.0 { 700 } else { 4 };
    assert_eq!(
        kinds(&answer(&power, &tokens(["pod", "llm"], 72, probes), &[], None).0),
        [Kind::Abandoned]
    );
    assert_eq!(
        kinds(&answer(&power, &tokens(["pod", "llm"], 72, with_users), &[], None).0),
        [Kind::Standby]
    );
}

#[test]
fn a_pod_that_uses_one_of_its_cards_has_abandoned_the_others() {
    let power = log(",pod", 4, 30, |card, _| {
        Some(format!("{},llm", if card == 0 { WORK } else { REST }))
    });
    let usage = answer(
        &power,
        &tokens(["pod", "llm"], 30, |hour| 5000 + (hour * 97.0) as u64),
        &[],
        None,
    )
    .0;
    let saving = &usage.savings[0];
    assert_eq!(
        (saving.kind, saving.has_busy_siblings),
        (Kind::Abandoned, true)
    );
    assert_eq!(saving.device_ids, ["1", "2", "3"]);
}

#[test]
fn a_weekend_is_no_abandonment_and_a_longer_silence_is() {
    let office = |days: usize| {
        usage(&log(",pod", 1, 24 * days, |_, hour| {
            Some(format!(
                "{},llm",
                if hour < 120.0 && (9.0..17.0).contains(&(hour % 24.0)) {
                    WORK
                } else {
                    REST
                }
            ))
        }))
    };
    assert_eq!(kinds(&office(7)), [Kind::Standby]);
    assert_eq!(kinds(&office(9)), [Kind::Abandoned, Kind::Standby]);
}

#[test]
fn a_hang_is_long_flat_and_at_idle_power() {
    let with = |watts: f64, length: f64| {
        usage(&log("", 1, 10, |_, hour| {
            Some(match hour {
                ..0.2 => REST.into(),
                _ if (5.0..5.0 + length).contains(&hour) => format!("{watts},100"),
                _ => "600,100".into(),
            })
        }))
    };
    assert_eq!(kinds(&with(135.0, 3.0)), [Kind::Hung]);
    assert_eq!(hours(&with(135.0, 3.0)), [6.8, 3.2, 0.0, 0.0]);
    assert_eq!(kinds(&with(135.0, 0.3)), []);
    assert_eq!(kinds(&with(185.0, 3.0)), []);
}

#[test]
fn a_small_card_at_work_beside_a_large_one_is_not_hung() {
    let usage = usage(&log("", 2, 10, |card, _| {
        Some(["650,100", "68,100"][card].into())
    }));
    assert_eq!(kinds(&usage), []);
}

#[test]
fn a_pings_watts_are_a_saving_of_their_own() {
    let scenario = Scenario {
        length: 8.0 * HOUR,
        with_utilisation: true,
        ..Scenario::pinged(3, 15.0)
    };
    let usage = usage(&String::from_utf8(scenario.csv()).unwrap());
    let periodic = usage
        .savings
        .iter()
        .find(|saving| saving.kind == Kind::Periodic)
        .unwrap();
    assert_near(periodic.excess.0, 217.0, 0.05);
    assert_eq!(periodic.device_ids.len(), 16);
    assert!(!kinds(&usage).contains(&Kind::IdleContext));
    assert!(usage.savable().joules <= usage.tally.idle().joules);
}

#[test]
fn a_rest_that_a_new_pod_ends_is_standby() {
    let usage = usage(&log(",pod", 1, 120, |_, hour| {
        let pod = if hour < 60.0 {
            "llm-7d9f8c6b54-x2k9p"
        } else {
            "llm-6d9f8c6b54-b2k9p"
        };
        Some(format!(
            "{},{pod}",
            if (24.0..72.0).contains(&hour) {
                REST
            } else {
                WORK
            }
        ))
    }));
    assert_eq!(kinds(&usage), [Kind::Standby]);
}

#[test]
fn an_unused_card_does_not_make_its_working_sibling_abandoned() {
    let usage = usage(&log(",pod", 2, 48, |card, hour| {
        Some(format!(
            "{},job",
            if card == 0 && hour < 47.9 { WORK } else { REST }
        ))
    }));
    assert_eq!(
        (usage.savings[0].kind, &usage.savings[0].device_ids[..]),
        (Kind::Abandoned, &["1".to_owned()][..])
    );
}

#[test]
fn one_caught_request_does_not_make_a_servers_other_card_abandoned() {
    let power = log(",pod", 2, 48, |card, hour| {
        Some(format!(
            "{},llm",
            if card == 0 && hour == 9.0 { WORK } else { REST }
        ))
    });
    let counts = tokens(
        ["pod", "llm"],
        48,
        |hour| if hour % 3.0 == 0.0 { 700 } else { 0 },
    );
    assert_eq!(
        kinds(&answer(&power, &counts, &[], None).0),
        [Kind::Standby]
    );
}

#[test]
fn a_server_whose_counter_is_lost_is_not_accused() {
    let power = log(",pod", 1, 72, |_, _| Some(format!("{REST},llm")));
    let counts = tokens(
        ["pod", "llm"],
        30,
        |hour| if hour % 0.5 == 0.0 { 700 } else { 0 },
    );
    let usage = answer(&power, &counts, &[], None).0;
    assert!(usage.savable().gpu_hours() < 0.2 && !kinds(&usage).contains(&Kind::Abandoned));
    assert_near(usage.seconds_without_tokens / 3600.0, 42.0, 0.01);
}

#[test]
fn an_embedding_server_works_by_its_input() {
    let power = log(",pod", 1, 48, |_, _| Some(format!("{REST},embed")));
    let mut counts = String::from("timestamp,pod,output_tokens,prompt_tokens\n");
    for step in 0..48 * 30 {
        writeln!(
            counts,
            "{},embed,0,{}",
            START + 120 * step,
            9000 * step + step % 7 * 100
        )
        .unwrap();
    }
    let usage = answer(&power, &counts, &[], None).0;
    assert_eq!((kinds(&usage), usage.output_tokens), (vec![], Some(0.0)));
}

#[test]
fn a_probe_on_a_beat_may_answer_at_any_length() {
    let power = log(",pod", 1, 48, |_, _| Some(format!("{REST},llm")));
    let step = |hour: f64| (hour * 30.0).round() as u64;
    let counts = tokens(["pod", "llm"], 48, |hour| {
        if step(hour) % 3 == 0 {
            5 + step(hour) % 11
        } else {
            0
        }
    });
    assert_eq!(
        kinds(&answer(&power, &counts, &[], None).0),
        [Kind::Abandoned]
    );
}

#[test]
fn light_work_that_varies_is_no_hang() {
    let usage = usage(&log("", 1, 20, |_, hour| {
        Some(match hour {
            ..0.2 => REST.into(),
            ..2.0 => "650,100".into(),
            _ => format!("{},100", 110 + (hour * 30.0) as usize * 37 % 65),
        })
    }));
    assert_eq!(kinds(&usage), []);
}

#[test]
fn a_large_card_beside_a_small_one_has_no_idle_context() {
    assert!(
        !kinds(&usage(&log("", 2, 10, |card, _| Some(
            ["12,0", "60,0"][card].into()
        ))))
        .contains(&Kind::IdleContext)
    );
}

#[test]
fn a_card_that_makes_tokens_is_not_hung() {
    let power = log(",pod", 1, 10, |_, hour| {
        Some(format!("{},llm", if hour < 0.3 { REST } else { "130,100" }))
    });
    assert_eq!(kinds(&usage(&power)), [Kind::Hung]);
    assert_eq!(
        kinds(&answer(&power, &tokens(["pod", "llm"], 10, |_| 9000), &[], None).0),
        []
    );
}

#[test]
fn a_contexts_watts_are_not_saved_again_by_freeing_its_card() {
    let usage = usage(&log(",pod", 2, 30, |card, _| {
        Some(["120,0,notebook", "70,0,"][card].into())
    }));
    assert!(kinds(&usage).contains(&Kind::IdleContext));
    assert_near(usage.savable().joules, usage.tally.idle().joules, 1e-6);
}

#[test]
fn days_of_rest_that_end_in_work_are_standby() {
    let usage = usage(&log(",pod", 1, 100, |_, hour| {
        Some(format!("{},llm", if hour < 99.0 { REST } else { WORK }))
    }));
    assert_eq!(kinds(&usage), [Kind::Standby]);
}

#[test]
fn a_pod_that_has_just_gone_holds_nothing() {
    let usage = usage(&log(",pod", 1, 48, |_, hour| {
        Some(format!(
            "{REST},{}",
            if hour < 47.9 { "old-0" } else { "new-0" }
        ))
    }));
    assert_eq!(
        (usage.savings[0].kind, usage.savings[0].ongoing_gpus),
        (Kind::Abandoned, 0.0)
    );
}
