use wattchdog_energy::read::Options;
use wattchdog_text::number::Mark;
use wattchdog_text::stamp::DateOrder;

use crate::{assert_says, plain, with};

const CLEAN: &str =
    "timestamp,device,watts\n2026-03-14T13:00:00Z,a,20.5\n2026-03-14T13:00:10Z,a,1039.5\n";
const MEAN: &str = "a 530.0 in 10 s";

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let dated = |date: &str, hour: &str, end: &str| {
        CLEAN
            .replace("2026-03-14T13", &format!("{date} {hour}"))
            .replace('Z', end)
    };
    let saved = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN
            .replace(',', ";")
            .replace('.', ",")
            .replace("1039", "1.039"),
        CLEAN
            .replace("20.5", "\"20,5\"")
            .replace("1039.5", "\"1039,5\""),
        CLEAN.replace("1039.5", "\"1,039.5\""),
        CLEAN.replace("timestamp,device,watts", "\"TIMESTAMP\", Device , Watts"),
        format!(
            "Power of rack 3,,\nExported on 14 March,,\n,,\n{}",
            CLEAN.replace('\n', "\n,,\n")
        ),
        CLEAN.replace('\n', ",,\n"),
        format!("{CLEAN}Total,,1060\n"),
        dated("14.03.2026", "13", ""),
        dated("3/14/2026", "1", " PM"),
        dated("14 Mar 2026", "13", ""),
    ];
    for file in saved {
        assert_eq!(plain(&file), MEAN, "{file:?}");
    }
    let utf_16 = "\u{feff}"
        .encode_utf16()
        .chain(CLEAN.encode_utf16())
        .flat_map(u16::to_le_bytes);
    assert_eq!(plain(Vec::from_iter(utf_16)), MEAN);
}

#[test]
fn what_could_be_read_two_ways_is_refused_until_a_flag_decides() {
    let dates = CLEAN.replace("2026-03-14T", "03/04/2026 ").replace('Z', "");
    assert_says(
        plain(&dates),
        &["line 2", "3 April", "4 March", "--date-order"],
    );
    assert_eq!(
        with(
            &Options {
                date_order: Some(DateOrder::DayFirst),
                ..Options::default()
            },
            dates
        ),
        MEAN
    );

    let numbers = "timestamp;device;watts\n1772409600;a;1,250\n1772409610;a;1,750\n";
    assert_says(plain(numbers), &["line 2", "--decimal"]);
    assert_eq!(
        with(
            &Options {
                decimal: Some(Mark::Point),
                ..Options::default()
            },
            numbers
        ),
        "a 1500.0 in 10 s"
    );
}

#[test]
fn what_a_spreadsheet_destroyed_is_named() {
    assert_says(
        plain("timestamp,device,watts\n1.77241E+09,a,20\n1.77241E+09,a,30\n"),
        &["line 2", "last digits"],
    );
    assert_says(
        plain("timestamp,device,watts\n1772409600,a,20,5\n1772409610,a,30,5\n"),
        &["line 2", "decimal comma"],
    );
}
