//! Whose hours and tokens they are.

use std::fmt::Write;

use wattchdog_energy::usage::{Kind, Party, Value};

use crate::logs::{REST, START, WORK, hours, kinds, log, tokens, usage};
use crate::{answer, assert_near, group, named};

#[test]
fn a_gap_belongs_to_an_owner_only_if_it_stands_on_both_sides() {
    let power = log(",namespace,pod", 2, 10, |card, hour| {
        let namespace = if card == 1 && hour > 5.0 { "b" } else { "a" };
        (!(4.0..6.0).contains(&hour)).then(|| format!("{WORK},{namespace},pod-{}", hour > 5.0))
    });
    let usage = usage(&power);
    let hours = [named("a"), named("b"), Value::Unknown]
        .map(|name| group(&usage, &[name]).tally.total().gpu_hours().round());
    assert_eq!(hours, [14.0, 4.0, 2.0]);
}

#[test]
fn tokens_that_match_no_pod_are_given_to_none() {
    let power = log(",pod", 1, 10, |_, _| Some(format!("{WORK},notebook")));
    let usage = answer(
        &power,
        &tokens(["model", "llama"], 10, |_| 9000),
        &["model"],
        None,
    )
    .0;
    assert_eq!(group(&usage, &[Value::Unlabelled]).output_tokens, None);
    assert!(usage.output_tokens > Some(0.0));
}

#[test]
fn a_pod_that_changes_its_model_charges_each_for_its_own_time() {
    let power = log(",pod", 1, 10, |_, _| Some(format!("{WORK},llm-0")));
    let mut counts = String::from("timestamp,pod,model,output_tokens\n");
    for step in 0..300 {
        let (model, total) = if step < 60 {
            ("a", 90_000 * step)
        } else {
            ("b", 900 * step)
        };
        writeln!(
            counts,
            "{},llm-0,{model},{}",
            START + 120 * step,
            total + step % 7
        )
        .unwrap();
    }
    let usage = answer(&power, &counts, &["model"], None).0;
    assert_near(
        group(&usage, &[named("a")]).tally.total().gpu_hours(),
        2.0,
        0.02,
    );
}

#[test]
fn slurm_jobs_are_owners() {
    let power = log(",hpc_job", 2, 30, |card, hour| {
        Some(match (card, hour < 10.0) {
            (0, _) => format!("{REST},4711"),
            (_, true) => format!("{WORK},4712"),
            (_, false) => "70,0,".into(),
        })
    });
    let usage = usage(&power);
    assert_eq!(
        (hours(&usage), &*usage.by[0]),
        ([10.0, 30.0, 20.0, 0.0], "slurm_job")
    );
    assert_eq!(
        (usage.savings[0].kind, &usage.savings[0].party),
        (Kind::Abandoned, &Party::SlurmJob("4711".into()))
    );
}

#[test]
fn a_worker_serves_its_leaders_model() {
    let power = log(",pod", 2, 48, |card, _| {
        Some(format!("{REST},{}", ["vllm-0", "vllm-0-1"][card]))
    });
    let counts = tokens(["pod,model", "vllm-0,deepseek"], 48, |hour| {
        900 + hour as u64
    });
    let usage = answer(&power, &counts, &["model", "workload"], None).0;
    assert_near(
        group(&usage, &[named("deepseek"), named("vllm")])
            .tally
            .total()
            .gpu_hours(),
        96.0,
        1e-6,
    );
    assert_eq!(kinds(&usage), []);
}

#[test]
fn a_pod_that_is_scraped_at_two_addresses_counts_its_tokens_once() {
    let power = log(",pod", 1, 10, |_, _| Some(format!("{WORK},llm")));
    let [first, second] = ["llm,10.0.0.1:80", "llm,llm.svc:80"]
        .map(|labels| tokens(["pod,instance", labels], 10, |_| 1000));
    let counts = first + second.split_once('\n').unwrap().1;
    assert_near(
        answer(&power, &counts, &[], None).0.output_tokens.unwrap(),
        299_000.0,
        1e-4,
    );
}

#[test]
fn placeholders_are_nobody_and_a_users_exporter_is_somebody() {
    let power = log(",pod,hpc_job", 3, 10, |card, _| {
        Some(format!(
            "{REST},{}",
            ["<none>,", ",0", "onnx-exporter-0,"][card]
        ))
    });
    assert_eq!(hours(&usage(&power)), [0.0, 10.0, 20.0, 0.0]);
}

#[test]
fn a_pod_without_counters_takes_its_leaders_model_or_else_its_workloads() {
    let pods = ["vllm-0", "vllm-1", "vllm-1-1", "chat-0", "chat-1"];
    let power = log(",pod", 5, 10, |card, _| {
        Some(format!("{WORK},{}", pods[card]))
    });
    let mut counts = String::from("timestamp,pod,model,output_tokens\n");
    for labels in ["vllm-0,a", "vllm-1,b", "chat-0,c"] {
        counts += tokens(["", labels], 10, |_| 9000)
            .split_once('\n')
            .unwrap()
            .1;
    }
    let usage = answer(&power, &counts, &["model"], None).0;
    assert_eq!(
        ["a", "b", "c"].map(|model| group(&usage, &[named(model)])
            .tally
            .total()
            .gpu_hours()
            .round()),
        [10.0, 20.0, 20.0]
    );
}

#[test]
fn two_engines_of_one_pod_that_count_differently_are_both_counted() {
    let power = log(",pod", 1, 10, |_, _| Some(format!("{WORK},llm")));
    let first = tokens(["pod,instance", "llm,10.0.0.1:80"], 10, |_| 1000);
    let second = tokens(["pod,instance", "llm,10.0.0.2:80"], 10, |_| 3000);
    let counts = first + second.split_once('\n').unwrap().1;
    assert_near(
        answer(&power, &counts, &[], None).0.output_tokens.unwrap(),
        4.0 * 299_000.0,
        1e-4,
    );
}

#[test]
fn a_notebook_is_not_charged_to_a_model_that_only_shares_its_host() {
    let counts = tokens(["host,model", "n1,llama"], 10, |_| 9000);
    let with = |pods: [&str; 2]| {
        let power = log(",host,pod", 2, 10, |card, _| {
            Some(format!("{WORK},n1,{}", pods[card]))
        });
        answer(&power, &counts, &["model"], None)
            .0
            .groups
            .remove(0)
            .values
    };
    assert_eq!(with(["llm-0", "llm-1"]), [named("llama")]);
    assert_eq!(with(["llm-0", "notebook-0"]), [Value::Unlabelled]);
}
