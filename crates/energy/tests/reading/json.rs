//! JSON documents, which are read a record at a time.

use crate::{assert_says, plain};

/// Each on a line of its own, with all that could be taken for the end of an item in a string.
fn records(count: i64) -> String {
    let record = |second| {
        format!(
            r#"{{"ts":{},"gpu":0,"power_w":30,"remark":"}}],\"[\\"}}"#,
            1_772_409_600 + second
        )
    };
    Vec::from_iter((0..count).map(record)).join(",\n")
}

#[test]
fn a_list_reads_the_same_however_it_is_wrapped() {
    for count in [11, 20_001] {
        let list = format!("[\n{}\n]", records(count));
        let wrapped = [
            list.replace('\n', ""),
            list.replace('\n', "\r\n"),
            format!("```json\n{list}\n```\n"),
            format!("{{\n\"unit\": \"W\", \"data\": {list}}}"),
            format!("{{\n\"result\": {{\"samples\": {list}}}}}"),
        ];
        for file in wrapped {
            assert_eq!(plain(file), format!("0 30.0 in {} s", count - 1));
        }
    }
}

#[test]
fn the_records_of_a_large_object_inherit_its_host() {
    let host = |name| {
        format!(
            "{{\"host\": \"{name}\",\n\"samples\": [{}]}}",
            records(20_001)
        )
    };
    assert_eq!(
        plain(format!("[{},{}]", host("a"), host("b"))),
        "a/0 30.0, b/0 30.0 in 20000 s"
    );
}

#[test]
fn a_fault_names_its_line() {
    let bad = records(20_000).replace(
        "1772419600,\"gpu\":0,\"power_w\":30",
        "1772419600,\"gpu\":0,\"power_w\":\"3O\"",
    );
    assert_says(plain(format!("[\n{bad}]")), &["line 10002", "3O"]);
    assert_says(
        plain(format!("{{\n\"data\": [\n{bad}]}}")),
        &["line 10003", "3O"],
    );
    assert_says(
        plain(format!("[\n{}", records(5))),
        &["line 6", "ends inside a list"],
    );
    assert_says(
        plain(format!("[\n{},\n{{\"ts\" 1}}]", records(5))),
        &["line 7", "cannot be read"],
    );
}
