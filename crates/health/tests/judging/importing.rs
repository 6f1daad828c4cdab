use wattchdog_health::ledger::{Event, Kind, import};

use crate::uuid;

/// Each row's key and reason and then the warnings, or the refusal.
fn read(text: &str) -> String {
    let template = Event {
        time: "2026-06-01T00:00:00Z".parse().unwrap(),
        kind: Kind::Condemn,
        reason: "-".into(),
        ..Event::default()
    };
    match import::read(&text.replace("UUID0", &uuid(0)), &template, None) {
        Ok(imported) => {
            let rows = imported
                .batch
                .events
                .iter()
                .map(|event| format!("{} {}", event.key().unwrap(), event.reason));
            Vec::from_iter(rows.chain(imported.warnings))
                .join("; ")
                .replace(&uuid(0), "UUID0")
        }
        Err((line, why)) => format!("refused at {line}: {why}"),
    }
}

#[test]
fn a_list_reads_the_same_however_it_is_kept() {
    for list in [
        "uuid,serial,reason\nUUID0,,hot\n,1650000000107,ECC\n",
        "Bad GPU serial list;;;\r\n;;;\r\nNode;GPU UUID;Serial No.;Notes;Date\r\ngpu-node-001;UUID0;N/A;hot;14.03.2026\r\n;;;\r\nn2;;=\"1650000000107\";ECC;01.04.2026\r\n",
        "GPU\tS/N\tUUID\tComment\n3\t\tUUID0\thot\n5\t1,650,000,000,107\t\tECC\n",
        "| id | reason |\n|---|---|\n| UUID0 | hot |\n| '1650000000107.0 | ECC |\n",
        "UUID0,hot\n1650000000107,ECC",
        "UUID0,hot\n\u{feff}1650000000107,ECC",
    ] {
        assert_eq!(read(list), "UUID0 hot; serial:1650000000107 ECC", "{list}");
    }
    assert_eq!(
        read(&format!("{}\n", uuid(0)[4..].to_uppercase())),
        "UUID0 -"
    );
}

#[test]
fn what_a_spreadsheet_did_to_a_serial_is_pointed_out() {
    assert!(
        read("uuid,serial\nUUID0,1.32E+12\n")
            .contains("line 2: \"1.32E+12\" is a serial that a spreadsheet has rounded")
    );
    assert!(read("serial\n322218049033\n").contains("leading zero"));
    for rounded in ["1.32E+12", "\"1,32E+12\"", "1320000000000"] {
        assert!(
            read(&format!("serial,reason\n1650000000107,a\n{rounded},b\n"))
                .starts_with("refused at 3"),
            "{rounded}"
        );
    }
}

#[test]
fn a_spreadsheets_count_of_days_is_a_date() {
    let template = Event {
        time: "2026-06-01T00:00:00Z".parse().unwrap(),
        ..Event::default()
    };
    let list = format!("uuid,date,parole\n{},46084,46200.5\n", uuid(0));
    let event = import::read(&list, &template, None)
        .unwrap()
        .batch
        .events
        .remove(0);
    assert_eq!(event.time.to_string(), "2026-03-03T00:00:00Z");
    assert_eq!(event.parole.unwrap().to_string(), "2026-06-27T12:00:00Z");
    assert!(read("uuid,date\nUUID0,2026\n").contains("is no date"));
}

#[test]
fn one_bad_row_refuses_them_all() {
    for (list, cause) in [
        ("uuid\nUUID0\nGPU-1b2c3d4e\n", "refused at 3"),
        (
            "serial,reason\n1650000000107,a\n0000000000000,b\n",
            "refused at 3",
        ),
        ("uuid\nMIG-UUID0\n", "MIG slice"),
        ("uuid,status\nUUID0,maybe\n", "no known status"),
        ("uuid,date\nUUID0,03/04/2026\n", "--date-order"),
        ("uuid,date\nUUID0,2036-01-01\n", "in the future"),
        (
            "serial,reason\n1650000000107,\"5 inch\n1650000000108,b\n",
            "a quote opens",
        ),
        ("GPU-1b2c\nUUID0\n", "refused at 1"),
        ("uuid,reason\n", "no row"),
        ("{\"wattchdog_ledger\":1,\"events\":[", "no whole export"),
    ] {
        assert!(read(list).contains(cause), "{list}: {}", read(list));
    }
}

#[test]
fn a_row_that_says_that_its_card_is_well_condemns_nothing() {
    let template = Event {
        kind: Kind::Condemn,
        ..Event::default()
    };
    for (header, well, bad) in [
        ("uuid,Condemned?\n", "FALSE", "TRUE"),
        ("uuid,Result\n", "PASS", "FAIL"),
        ("", "ok", "hot"),
    ] {
        let list = format!("{header}{},{well}\n{},{bad}\n", uuid(0), uuid(1));
        let kinds = Vec::from_iter(
            import::read(&list, &template, None)
                .unwrap()
                .batch
                .events
                .iter()
                .map(|event| event.kind),
        );
        assert_eq!(kinds, [Kind::Check, Kind::Condemn], "{list}");
    }
}
