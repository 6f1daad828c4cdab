//! Slow cards among their peers, and the tables that their results come in.

use wattchdog_health::speed::table::{Columns, read};
use wattchdog_health::speed::{Better, DEFAULT_THRESHOLD, Method, Results};

const TIMES: Method = Method {
    better: Better::Lower,
    threshold: DEFAULT_THRESHOLD,
    is_in_order: false,
};

/// The cards are named by their places.
fn cards(runs: &[&[f64]]) -> Vec<Results> {
    let card = |(at, runs): (usize, &&[f64])| Results {
        id: at.to_string(),
        group: String::new(),
        runs: runs.to_vec(),
    };
    runs.iter().enumerate().map(card).collect()
}

fn slow(method: Method, cards: &[Results]) -> String {
    let all = method
        .judge(cards)
        .into_iter()
        .flat_map(|peers| peers.cards);
    Vec::from_iter(
        all.filter(|card| card.is_slow())
            .map(|card| card.results.id.clone()),
    )
    .join(" ")
}

#[test]
fn a_card_is_held_to_the_median_and_not_to_the_best() {
    let fleet = cards(&[
        &[90.0],
        &[100.0],
        &[100.0],
        &[100.0],
        &[100.0],
        &[104.0],
        &[106.0],
        &[120.0],
        &[100.0],
    ]);
    assert_eq!(slow(TIMES, &fleet), "7 6");
    assert_eq!(
        slow(
            Method {
                better: Better::Higher,
                ..TIMES
            },
            &fleet
        ),
        "0"
    );
    assert_eq!(
        slow(
            Method {
                threshold: 0.1,
                ..TIMES
            },
            &fleet
        ),
        "7"
    );
    let worst = TIMES.judge(&fleet).remove(0).cards.remove(0);
    assert!((worst.slowdown.unwrap() - 0.2).abs() < 1e-9);
}

#[test]
fn most_of_its_runs_must_be_behind_and_many_runs_do_not_move_the_median() {
    let among_good = |runs: &[f64]| slow(TIMES, &cards(&[&[100.0], &[100.0], &[100.0], runs]));
    assert_eq!(
        [
            &[100.0, 300.0][..],
            &[100.0, 100.0, 300.0],
            &[100.0, 110.0, 110.0],
            &[110.0; 50]
        ]
        .map(among_good),
        ["", "", "3", "3"]
    );
}

#[test]
fn where_good_cards_differ_widely_it_takes_more() {
    let among_mixed = |value: f64| {
        slow(
            TIMES,
            &cards(&[
                &[90.0],
                &[90.0],
                &[100.0],
                &[100.0],
                &[100.0],
                &[110.0],
                &[value],
            ]),
        )
    };
    assert_eq!([among_mixed(144.0), among_mixed(145.0)], ["", "6"]);
}

#[test]
fn peers_share_a_group_and_two_are_too_few() {
    let mut fleet = cards(&[&[100.0], &[100.0], &[110.0], &[200.0], &[400.0]]);
    fleet[3..]
        .iter_mut()
        .for_each(|card| card.group = "older".into());
    assert_eq!(slow(TIMES, &fleet), "2");
    assert!(
        TIMES.judge(&fleet)[1]
            .cards
            .iter()
            .all(|card| card.slowdown.is_none())
    );
    let dead = cards(&[&[0.0], &[0.0], &[5.0]]);
    assert_eq!(
        Method {
            better: Better::Higher,
            ..TIMES
        }
        .judge(&dead)[0]
            .threshold,
        None
    );
}

#[test]
fn a_card_is_behind_its_own_past_when_all_three_latest_runs_are() {
    let alone = |runs: &[f64]| {
        slow(
            Method {
                is_in_order: true,
                ..TIMES
            },
            &cards(&[runs]),
        )
    };
    let worn = [100.0, 100.0, 100.0, 106.0, 106.0, 106.0];
    assert_eq!(
        (alone(&worn), slow(TIMES, &cards(&[&worn]))),
        ("0".into(), String::new())
    );
    for runs in [
        &worn[1..],
        &[100.0, 100.0, 100.0, 106.0, 100.0, 106.0],
        &[90.0, 100.0, 110.0, 115.0, 115.0, 115.0],
    ] {
        assert_eq!(alone(runs), "", "{runs:?}");
    }
}

fn columns() -> Columns {
    Columns {
        devices: vec!["gpu".into()],
        value: "time".into(),
        ..Columns::default()
    }
}

fn runs(text: &str, columns: &Columns) -> Vec<(String, Vec<f64>)> {
    read(text, columns, Better::Lower)
        .unwrap()
        .cards
        .into_iter()
        .map(|card| (card.id, card.runs))
        .collect()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    for text in [
        "gpu,time\na,1.5\nb,1234.25\na,2\n",
        "Results of March\r\n\r\nGPU;Time\r\na;1,5\r\n;\r\nb;1.234,25\r\nA;2\r\nTotal;1237,75\r\n",
        "time\tgpu\tnote\n1.5 ms\ta\n1,234.25 ms\tb\tfan\ntime\tgpu\tnote\n2 ms\ta\nN/A\ta\n",
        "| gpu | time |\n|---|---|\n| a | 1.5 |\n| b | 1234.25 |\n| a | 2 |\n",
    ] {
        assert_eq!(
            runs(text, &columns()),
            [("a".into(), vec![1.5, 2.0]), ("b".into(), vec![1234.25])],
            "{text}"
        );
    }
}

#[test]
fn runs_are_put_in_order_of_time_and_a_card_without_any_is_named() {
    let text = "gpu,time,day\na,3,2026-03-03\na,1,2026-03-01\nb,,2026-03-02\n";
    assert_eq!(
        runs(
            text,
            &Columns {
                time: Some("day".into()),
                ..columns()
            }
        ),
        [("a".into(), vec![1.0, 3.0])]
    );
    assert_eq!(
        read(text, &columns(), Better::Lower).unwrap().without_value,
        ["b"]
    );
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    for (text, line, why) in [
        (
            "gpu,secs\na,1\n",
            1,
            "there is no column \"time\", among gpu, secs",
        ),
        ("gpu,time,time\na,1,2\n", 1, "two columns"),
        ("gpu,time\na,1\nb,1,5\n", 3, "3 cells"),
        ("gpu,time\na,1\nb,fast\n", 3, "not a number"),
        ("gpu;time\na;1.234\n", 2, "decimal mark"),
        ("gpu,time\na,900 ms\nb,1 s\n", 3, "unit"),
        ("gpu,time\na,1\nb,0\n", 3, "no possible result"),
        ("gpu,time\na,1\n,2\n", 3, "names no card"),
        ("gpu,time\n", 1, "no row has a value"),
        ("gpu,time,note\na,1,\"hot\nb,2,\n", 2, "a quote opens"),
        ("gpu\ttime\na\t1.234\nb\t980\n", 2, "thousands mark"),
        ("host,gpu,time\nx,0,1\ny,0,2\n", 3, "is a card of \"x\" too"),
    ] {
        let refusal = read(text, &columns(), Better::Lower).err().unwrap();
        assert!(
            refusal.0 == line && refusal.1.contains(why),
            "{text}: {refusal:?}"
        );
    }
}

#[test]
fn a_host_and_an_index_name_a_card_and_only_a_row_without_one_is_a_summary() {
    let text = "op,host,gpu,time\nsum,x,0,1\nsum,y,0,2\nMean:,,,1.5\n,H100,Std Dev,0.5\n";
    let by_host = Columns {
        devices: vec!["host".into(), "gpu".into()],
        ..columns()
    };
    assert_eq!(
        runs(text, &by_host),
        [("x 0".into(), vec![1.0]), ("y 0".into(), vec![2.0])]
    );
    let by_model = Columns {
        groups: vec!["model".into()],
        ..columns()
    };
    assert_eq!(
        read("model,gpu,time\nH100,a,1\n,b,1\n", &by_model, Better::Lower)
            .err()
            .unwrap()
            .0,
        3
    );
}
