//! Who pays for which cards, in fleets whose bill can be worked out on paper.

use wattchdog_energy::cost::{Machine, Measured, Split};
use wattchdog_energy::read::{self, Content, Options};
use wattchdog_energy::trace::Trace;

use crate::{assert_near, tariff, tokens};

/// Ten hours, read every minute. `rows` is given the minute, and `@` in them stands for its time.
fn log(header: &str, rows: impl Fn(u32) -> String) -> String {
    let poll = |minute| rows(minute).replace('@', &(1_772_409_600 + minute * 60).to_string());
    header.to_owned() + &String::from_iter((0..=600).map(poll))
}

/// dcgm-exporter's sample, as Prometheus stores it when it does not honour labels.
fn card(gpu: u32, pod: &str, watts: u32) -> String {
    let holder = if pod.is_empty() {
        String::new()
    } else {
        format!(
            ",exported_pod=\"{pod}\",exported_namespace=\"ns-{}\"",
            &pod[..1]
        )
    };
    format!(
        "DCGM_FI_DEV_POWER_USAGE{{gpu=\"{gpu}\",modelName=\"H100\",pod=\"agent-x\",namespace=\"monitoring\"{holder}}} {watts} @\n"
    )
}

fn engine(pod: &str, model: &str, total: u32) -> String {
    format!(
        "vllm:generation_tokens_total{{pod=\"{pod}\",namespace=\"ns-{}\",model_name=\"{model}\"}} {total} @\n",
        &pod[..1]
    )
}

fn split(power: &str, counts: &str, by: &str, per_kwh: f64, per_hour: f64) -> Split {
    let options = Options {
        owners_by: Some(by.into()),
        ..Options::default()
    };
    let Ok(Content::Log(log)) = read::read(power.as_bytes(), &options) else {
        panic!("no log")
    };
    let trace = Trace::assemble(vec![(String::new(), log)], &options).unwrap();
    let counts = tokens(counts, Some(by)).unwrap();
    let measured = Measured::of(
        Some(&trace),
        &counts,
        i64::MIN..i64::MAX,
        Machine::default(),
    )
    .unwrap();
    let split = Split::of(
        Some(&trace),
        &counts,
        by,
        &measured,
        &tariff(per_kwh, per_hour).bill(measured.point),
        None,
    );
    assert_near(
        split.groups.iter().map(|group| group.share).sum(),
        1.0,
        1e-9,
    );
    split
}

/// `a 20, b 10`: each group's GPU-hours, by name.
fn hours(split: &Split) -> String {
    let mut groups = Vec::from_iter(
        split
            .groups
            .iter()
            .map(|group| format!("{} {:.0}", group.payer.name(), group.gpu_hours.unwrap())),
    );
    groups.sort();
    groups.join(", ")
}

#[test]
fn each_group_pays_for_its_pods_cards_through_a_redeployment() {
    let big = |minute| if minute < 300 { "a-1" } else { "a-2" };
    let power = log("", |minute| {
        let notebook = if (120..480).contains(&minute) {
            "c-notebook"
        } else {
            ""
        };
        let holders = [big(minute), big(minute), big(minute), "b-1", notebook, ""];
        String::from_iter((0..).zip(holders).map(|(gpu, pod)| card(gpu, pod, 100)))
    });
    let counts = log("", |minute| {
        engine(big(minute), "big", minute % 300 * 100) + &engine("b-1", "small", minute * 9000)
    });
    let by_model = split(&power, &counts, "model", 0.0, 12.0);
    assert_eq!(hours(&by_model), "big 30, no tokens 6, nobody 14, small 10");
    assert_near(by_model.groups[0].share, 0.5, 1e-9);
    assert!(by_model.is_linked && by_model.by_tokens == 0.0);
    assert_eq!(
        hours(&split(&power, &counts, "namespace", 0.0, 12.0)),
        "nobody 14, ns-a 30, ns-b 10, ns-c 6"
    );
}

#[test]
fn only_a_shared_card_is_split_by_tokens() {
    let power = log("", |_| {
        [(0, "a"), (0, "b"), (1, "c"), (2, "c"), (2, "notebook")]
            .map(|(gpu, pod)| card(gpu, pod, 100))
            .concat()
    });
    let counts = log("", |minute| {
        engine("a", "a", minute * 800) + &engine("b", "b", minute * 200) + &engine("c", "c", 0)
    });
    let split = split(&power, &counts, "model", 0.0, 3.0);
    assert_eq!(hours(&split), "a 8, b 2, c 15, no tokens 5");
    assert_near(split.by_tokens, 1.0 / 3.0, 1e-9);
}

#[test]
fn rent_follows_the_cards_and_electricity_their_energy() {
    let power = log("time,device,model,watts\n", |_| {
        "@,gpu0,Hot,700\n@,gpu1,cool,100\n@,gpu2,,200\n".into()
    });
    let counts = log("time,model,tokens\n", |minute| {
        format!("@,hot,{}\n@,cool,{}\n", minute * 100, minute * 900)
    });
    let split = split(&power, &counts, "model", 1.0, 3.0);
    assert_eq!(hours(&split), "cool 10, hot 10, nobody 10");
    // Of 3 an hour in rent, and 1 kW at a PUE of 1.3.
    assert_near(split.groups[0].share, (1.0 + 0.7 * 1.3) / 4.3, 1e-9);
    assert_near(
        split.groups[0]
            .per_token
            .unwrap()
            .with_load()
            .0
            .joules
            .unwrap(),
        700.0 * 60.0 / 100.0,
        1e-6,
    );
}

#[test]
fn a_host_links_cards_to_tokens_and_a_cards_own_model_does_not() {
    let power = log("time,host,gpu,model,watts\n", |_| {
        "@,n1,0,H100,90\n@,n1,1,H100,90\n@,n2,0,H100,90\n@,n3,0,H100,90\n".into()
    });
    let counts = log("time,instance,model,tokens\n", |minute| {
        format!(
            "@,n1:8000,a,{}\n@,n2:8000,b,{}\n",
            minute * 100,
            minute * 300
        )
    });
    assert_eq!(
        hours(&split(&power, &counts, "model", 0.0, 1.0)),
        "a 20, b 10, no tokens 10"
    );
    let unlinked = split(&power, &counts.replace(",n", ",other"), "model", 0.0, 1.0);
    assert!(!unlinked.is_linked);
    assert_eq!(hours(&unlinked), "a 10, b 30");
}

#[test]
fn tokens_whose_cards_are_not_found_get_no_price() {
    let counts = log("", |minute| {
        engine("a", "a", minute * 100) + &engine("b", "b", minute * 100)
    });
    let split = split(&log("", |_| card(0, "a", 100)), &counts, "model", 0.0, 1.0);
    assert!(
        !split.groups[0].lacks_cards
            && split.groups[1].lacks_cards
            && split.groups[1].per_token.is_none()
    );
}

#[test]
fn a_name_is_one_group_however_it_was_typed() {
    let name = |minute: u32| {
        ["caf\u{e9}", "cafe\u{301}", "caf\u{e9}.", "\u{ff43}af\u{e9}"][minute as usize / 50 % 4]
    };
    let power = log("time,device,model,watts\n", |minute| {
        format!("@,gpu0,{},100\n", name(minute))
    });
    let counts = log("time,model,tokens\n", |minute| {
        format!("@,{},{}\n", name(minute), minute * 100)
    });
    let split = split(&power, &counts, "model", 0.0, 1.0);
    assert_eq!(hours(&split), "caf\u{e9} 10");
    assert_near(split.groups[0].output_tokens, 60_000.0, 1e-9);
}
