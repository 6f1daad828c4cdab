use std::io::Write;

use wattchdog_energy::audit::Audit;
use wattchdog_energy::read::Options;
use wattchdog_energy::trace::Counts;

use crate::{assemble, assert_says, digest, plain};

fn rows(readings: impl IntoIterator<Item = (i64, &'static str)>) -> String {
    let rows = readings
        .into_iter()
        .map(|(second, watts)| format!("{},a,{watts}\n", 1_772_409_600 + second));
    format!("timestamp,device,watts\n{}", String::from_iter(rows))
}

#[test]
fn odd_readings_are_counted_and_never_read_as_watts() {
    let good = (0..40).rev().map(|second| (second, "50"));
    let odd = [
        (3, "50"),
        (41, "[N/A]"),
        (42, "3.7e12"),
        (43, "-1"),
        (44, "140737488355328"),
        (45, ""),
    ];
    let trace = assemble(&[rows(good.chain(odd)).as_bytes()], &Options::default()).unwrap();
    assert_eq!(digest(&trace), "a 50.0 in 39 s");
    let expected = Counts {
        used: 40,
        missing: 2,
        impossible: 3,
        repeated: 1,
        out_of_order: 39,
        ..Counts::default()
    };
    assert_eq!(trace.readings, expected);
}

#[test]
fn a_gap_lowers_the_coverage_and_is_no_line_between_its_ends() {
    let file = rows(
        (0..=50)
            .map(|second| (second, "100"))
            .chain((150..=200).map(|second| (second, "20"))),
    );
    let audit = Audit::of(
        &assemble(&[file.as_bytes()], &Options::default())
            .unwrap()
            .devices,
    );
    assert_eq!((audit.coverage(), audit.mean().0), (0.5, 60.0));
    assert_eq!(
        (audit.levels[0].measured_energy().0, audit.energy().0),
        (6000.0, 12_000.0)
    );
}

#[test]
fn uneven_readings_are_weighted_by_their_time() {
    assert_eq!(
        plain(rows([
            (0, "100"),
            (1, "100"),
            (2, "20"),
            (6, "20"),
            (10, "20")
        ])),
        "a 32.0 in 10 s"
    );
}

#[test]
fn files_join_whatever_their_order_overlap_or_packing() {
    let (early, late) = (rows([(0, "20"), (5, "30")]), rows([(5, "30"), (10, "40")]));
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(early.as_bytes()).unwrap();
    let packed = packed.finish().unwrap();
    assert_eq!(
        digest(&assemble(&[late.as_bytes(), &packed], &Options::default()).unwrap()),
        "a 30.0 in 10 s"
    );
    assert!(assemble(&[&packed[..packed.len() - 12]], &Options::default()).is_err());
}

#[test]
fn a_bad_row_is_refused_by_its_line_unless_it_may_be_skipped() {
    let file = rows([(0, "20"), (5, "2O"), (10, "40")]);
    assert_says(plain(&file), &["line 3", "\"2O\"", "--skip-bad-rows"]);
    let trace = assemble(
        &[file.as_bytes()],
        &Options {
            skip_bad_rows: true,
            ..Options::default()
        },
    )
    .unwrap();
    assert_says(trace.notes.concat(), &["1 line", "line 3"]);
    let long = rows((0..100_000).map(|second| (second, if second == 90_000 { "x" } else { "20" })));
    assert_says(plain(long), &["line 90002"]);
}

#[test]
fn a_zone_moves_only_the_times_that_name_none() {
    let start = |time: &str| {
        let options = Options {
            zone: Some(jiff::tz::offset(2).to_time_zone()),
            ..Options::default()
        };
        let file = format!("timestamp,device,watts\n{time},a,20\n");
        assemble(&[file.as_bytes()], &options).unwrap().span().start / 1_000_000
    };
    assert_eq!(
        [start("2026-03-02 02:00:00"), start("2026-03-02T00:00:00Z")],
        [1_772_409_600; 2]
    );
}

#[test]
fn what_is_no_power_log_is_refused_with_the_reason() {
    assert_says(plain(" \n"), &["empty"]);
    assert!(!plain(r#"{"status":"success","data":{"result":null}}"#).contains("invalid type"));
    assert_says(
        plain("timestamp,index,temperature.gpu\n1772409600,0,31\n"),
        &["no power column"],
    );
    assert_says(
        plain(r#"{"status":"error","errorType":"bad_data","error":"too fine"}"#),
        &["too fine"],
    );
    assert_says(
        plain(rows([(0, "20"), (1, "20")]) + &"x".repeat(40 << 20)),
        &["longer than"],
    );
}

#[test]
fn a_logger_that_slows_down_leaves_no_gaps() {
    let file = rows(
        (0..300)
            .map(|second| (second, "100"))
            .chain((20..=60).map(|poll| (poll * 15, "100"))),
    );
    assert_eq!(
        Audit::of(
            &assemble(&[file.as_bytes()], &Options::default())
                .unwrap()
                .devices
        )
        .coverage(),
        1.0
    );
}

#[test]
fn two_hosts_logs_in_one_file_get_a_warning() {
    let host = |offset: i64| (0..50).map(move |poll| (poll * 10 + offset, "20"));
    let notes = |file: String| {
        assemble(&[file.as_bytes()], &Options::default())
            .unwrap()
            .notes
            .concat()
    };
    assert_says(notes(rows(host(0).chain(host(2)))), &["separate files"]);
    assert_eq!(notes(rows(host(0).chain(host(0)))), "");
}
