//! The table of plain `nvidia-smi`.

use wattchdog_health::Judge;

use crate::{evidence, findings, verdicts, with, xml};

const BORDER: &str =
    "+-----------------------------------------+------------------------+----------------------+\n";
const BANNER: &str =
    "| NVIDIA-SMI 570.86.15              Driver Version: 570.86.15      CUDA Version: 12.8     |
| GPU  Name                 Persistence-M | Bus-Id          Disp.A | Volatile Uncorr. ECC |
| Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute M. |
|=========================================+========================+======================|
";
const SENSORS: &str = "N/A   33C    P0             71W /  700W";

/// Each card has its ECC cell and its sensors' cell.
fn table(cards: &[(&str, &str)]) -> String {
    let card = |(index, (ecc, sensors)): (usize, &(&str, &str))| {
        format!(
            "|   {index}  NVIDIA H100 80GB HBM3          Off |   00000000:1{index}:00.0 Off | {ecc:>20} |
| {sensors} |       1MiB /  81559MiB |      0%      Default |
|                                         |                        |             Disabled |\n{BORDER}"
        )
    };
    format!(
        "{BORDER}{BANNER}{}",
        String::from_iter(cards.iter().enumerate().map(card))
    )
}

#[test]
fn errors_and_ecc_counts_fall_on_their_card() {
    for (card, verdict) in [
        (("0", SENSORS), "ok"),
        (("N/A", SENSORS), "ok"),
        (("Off", SENSORS), "ok"),
        (("2", SENSORS), "reset"),
        (("ERR!", SENSORS), "reset"),
        (("N/A", "ERR!  ERR! ERR!             N/A  /  N/A"), "reset"),
        (("0", "N/A   29C    P0   ERR! / 700W"), "inconclusive"),
        (("0", "N/A   33C    P0    71W / 200W"), "config"),
        (("2?", SENSORS), "inconclusive"),
    ] {
        assert_eq!(
            verdicts(&table(&[("0", SENSORS), card])),
            format!("{verdict}: ok {verdict}"),
            "{card:?}"
        );
    }
}

#[test]
fn a_table_gives_its_figures_and_says_what_it_lacks_unless_a_report_has_that() {
    let table = table(&[("0", SENSORS)]);
    let read = evidence(&[&table]);
    let seen = read.cards[0].readings;
    assert_eq!(
        (read.driver.as_deref(), seen.memory_mib),
        (Some("570.86.15"), Some(81559))
    );
    assert_eq!(
        (seen.temperature_c, seen.power_limit_w),
        (Some(33.0), Some(700.0))
    );
    assert_eq!(
        Judge::default().weigh(&read).unread(),
        ["the UUIDs and the memory-repair flags"]
    );
    assert!(findings(&Judge::default(), &[&table, &xml(&[""])]).is_empty());
    assert_eq!(with(&Judge::default(), &[&table, &xml(&[""])]), "ok: ok");
}

#[test]
fn old_layouts_and_careless_pastes_are_read() {
    let old = "| NVIDIA-SMI 367.48                 Driver Version: 367.48                    |
|   0  Tesla K80           Off  | 0000:00:1E.0     Off |                    3 |
| N/A   39C    P0    55W / 149W |      0MiB / 11439MiB |     99%      Default |
+-------------------------------+----------------------+----------------------+";
    let windows = old.replace("Off  |", "WDDM |");
    let lines = || old.lines();
    let stamped =
        String::from_iter(lines().map(|line| format!("2026-02-03T09:12:44.1Z {line}\n\n")));
    let squeezed =
        Vec::from_iter(lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")))
            .join("\n");
    for text in [
        old,
        &windows,
        &stamped,
        &squeezed,
        old.split_once('\n').unwrap().1,
    ] {
        assert_eq!(verdicts(text), "reset: reset", "{text}");
    }
}

#[test]
fn under_mig_a_slices_errors_are_its_cards() {
    let slice = |errors: u32| {
        format!(
            "|  1    2   0   0  |     142MiB / 20096MiB    | 56   {errors:>4} |  4   0    2    0    0 |\n"
        )
    };
    let cards = table(&[("On", SENSORS); 2]);
    assert_eq!(verdicts(&(cards.clone() + &slice(0))), "ok: ok ok");
    assert_eq!(verdicts(&(cards + &slice(5))), "reset: ok reset");
}

#[test]
fn a_table_that_lacks_a_part_is_never_ok() {
    let whole = table(&[("0", SENSORS); 3]);
    let last_card = whole.find("|   2").unwrap();
    for end in
        last_card + whole[last_card..].find(".0 Off").unwrap() + 6..whole.len() - BORDER.len()
    {
        assert!(
            verdicts(&whole[..end]).starts_with("inconclusive"),
            "{}",
            &whole[..end]
        );
    }
    let without_the_second = format!(
        "{}{}",
        &whole[..whole.find("|   1").unwrap()],
        &whole[last_card..]
    );
    let wrapped = whole.replace("12:00.0 Off |", "12:00.0 Off\n|");
    for text in [&without_the_second, &wrapped, BANNER] {
        assert!(verdicts(text).starts_with("inconclusive"), "{text}");
    }
}

#[test]
fn another_monitors_condition_is_no_tests_doing() {
    let rule = wattchdog_health::RuleId::parse("condition.Bad");
    assert!(rule.is(wattchdog_health::Property::Passive));
}

#[test]
fn output_without_a_card_or_a_phase_does_not_count_its_cards() {
    let judgement = wattchdog_health::Judge::default().weigh(&Default::default());
    assert!(!judgement.findings[0].detail.contains('0'));
}
