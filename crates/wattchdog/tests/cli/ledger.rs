//! `ledger`, and what `check --from` does with it.

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::check::{REMAP_FAILED, report, uuid};
use crate::sandbox::{Sandbox, assert_near};

fn with_reports(sandbox: Sandbox) -> Sandbox {
    sandbox.write("bad.xml", report(REMAP_FAILED));
    sandbox.write("well.xml", report(""));
    sandbox
}

fn condemned(sandbox: &Sandbox) -> Vec<String> {
    let json = sandbox.line("ledger list --condemned --json").json();
    let id = |gpu: &serde_json::Value| {
        gpu["uuid"]
            .as_str()
            .or(gpu["serial"].as_str())
            .unwrap()
            .to_owned()
    };
    json["gpus"].as_array().unwrap().iter().map(id).collect()
}

#[test]
fn saved_output_reads_the_ledger_and_writes_it_only_when_told() {
    let sandbox = with_reports(Sandbox::without_state());
    sandbox
        .line("check --from bad.xml")
        .says(1, &["no ledger to consult"]);
    sandbox.line("ledger list").says(2, &["there is no ledger"]);
    sandbox
        .line("check --from bad.xml --record")
        .says(1, &["is recorded"]);
    sandbox.line("check --from well.xml").says(
        1,
        &[
            "The ledger has condemned this card",
            "Row remapping has failed",
        ],
    );
    let id = uuid(2)[4..].to_uppercase();
    sandbox
        .line(&format!("ledger pardon {id}"))
        .says(2, &["--reason"]);
    sandbox
        .line(&format!("ledger pardon {id} --reason repaired"))
        .says(0, &["pardoned"]);
    sandbox
        .line(&format!("ledger pardon {id} --reason again"))
        .says(1, &["is not condemned"]);
    sandbox.line("check --from bad.xml").says(1, &["consulted"]);
    sandbox.line("check --from well.xml").says(0, &[]);
    sandbox.line(&format!("ledger show {id}")).says(
        0,
        &[
            "checked: condemn",
            "condemned by tester@",
            "pardoned by",
            "repaired",
        ],
    );
    sandbox
        .line("ledger condemn 0000000000000 --reason x")
        .says(2, &["placeholder"]);
}

#[test]
fn an_import_is_all_or_nothing_and_undoes_no_pardon() {
    let sandbox = with_reports(Sandbox::new());
    sandbox.write(
        "list.csv",
        "\u{feff}Serial;Reason\r\n1650000000102;ECC\r\n1,32E+12;hot\r\n",
    );
    sandbox
        .line("ledger import list.csv")
        .says(2, &["list.csv, line 3", "rounded", "nothing was imported"]);
    assert!(condemned(&sandbox).is_empty());
    sandbox.write(
        "list.csv",
        "\u{feff}Serial;Reason\r\n1650000000102;ECC\r\n322218049033;hot\r\n",
    );
    sandbox
        .line("ledger import list.csv")
        .says(0, &["added 2", "line 3", "leading zero"]);
    sandbox.line("check --from well.xml").says(1, &["ECC"]);
    sandbox
        .line("ledger pardon 1650000000102 --reason fixed")
        .says(0, &[]);
    sandbox
        .line("ledger import list.csv")
        .says(0, &["added 0", "has been pardoned"]);
}

#[test]
fn an_export_round_trips_with_its_history_and_its_evidence() {
    let (sandbox, other, third) = (with_reports(Sandbox::new()), Sandbox::new(), Sandbox::new());
    sandbox.line("check --from bad.xml --record --instance-id i-1");
    sandbox.run(&[
        "ledger",
        "condemn",
        "0322218049033",
        "--reason",
        "=1+1, \"x\"",
        "--parole",
        "30d",
    ]);
    let export = sandbox.line("ledger export").out;
    other.write("export", &export);
    other.line("ledger import export").says(0, &["added 4"]);
    other.line("ledger import export").says(0, &["added 0"]);
    assert!(other.line("ledger export").out == export && export.contains("remapped_row_failure"));
    other.write(
        "export",
        export.replace("attached_gpus>2", "attached_gpus>3"),
    );
    other
        .line("ledger import export")
        .says(2, &["changed since"]);

    let csv = sandbox.line("ledger export --csv").out;
    third.write("list.csv", &csv);
    third.line("ledger import list.csv").says(0, &[]);
    assert!(
        third.line("ledger export --csv").out == csv && csv.contains("'=1+1"),
        "{csv}"
    );
}

#[test]
fn a_claim_has_the_fault_every_return_and_the_money() {
    let sandbox = with_reports(Sandbox::new());
    for flags in [
        "bad.xml --instance-id i-1",
        "well.xml --instance-id =i-2 --price-per-hour 50",
        "well.xml --instance-id <b>i-3",
    ] {
        sandbox.line(&format!("check --record --provider aws --from {flags}"));
    }
    sandbox.line(&format!("ledger condemn {} --reason too", uuid(1)));
    sandbox.line("check --record --provider aws --from well.xml --instance-id i-4");
    let claim = "ledger claim --minimum 1h --price-per-hour $100";
    let json = sandbox.line(&format!("{claim} --json")).json();
    assert_near(&json["hours"], 4.0, 1e-9);
    assert_near(&json["cost"], 350.0, 1e-9);
    sandbox
        .line(&format!("{claim} --csv --html claim.html"))
        .says(0, &["Row remapping has failed", ",'=i-2,", ",1.000,50.00"]);
    let page = sandbox.read("claim.html");
    assert!(
        page.contains("&lt;b&gt;i-3")
            && page.contains("&lt;remapped_row_failure&gt;Yes")
            && page.contains("3 times")
    );
    sandbox
        .line(&format!("{claim} --provider gcp"))
        .says(2, &["at that provider"]);
}

#[test]
fn a_ledger_that_cannot_be_read_is_never_an_empty_one() {
    let sandbox = with_reports(Sandbox::new());
    sandbox.line(&format!("ledger condemn {} --reason bad", uuid(2)));
    let whole = std::fs::read(sandbox.path("state/wattchdog.db")).unwrap();
    let zeroed = [&whole[..4096], &vec![0; whole.len() - 4096]].concat();
    for damaged in [
        Vec::new(),
        whole[..whole.len() / 2].to_vec(),
        zeroed,
        b"not a database".to_vec(),
    ] {
        sandbox.write("state/wattchdog.db", damaged);
        sandbox
            .line("check --from well.xml")
            .says(3, &["The ledger cannot be read"]);
        sandbox
            .line("check --from bad.xml --record")
            .says(3, &["condemn:", "not recorded"]);
        sandbox.line("ledger list").says(2, &["damaged"]);
    }
}

#[test]
fn every_acknowledged_verdict_outlasts_kill_9_among_several_writers() {
    let sandbox = Sandbox::new();
    let write = |writer: u64| {
        let (mut acknowledged, mut pause) = (Vec::new(), Duration::from_millis(20));
        for round in 0..25 {
            let serial = format!("16500000{writer}{round:04}");
            let mut command = sandbox.command(&["ledger", "condemn", &serial, "--reason", "bad"]);
            let mut child = command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            std::thread::sleep(pause);
            child.kill().unwrap();
            // The pause homes in on the moment of the write, on a machine of any speed.
            let has_ended = child.wait().unwrap().success();
            pause = pause.mul_f64(if has_ended { 0.7 } else { 1.5 });
            acknowledged.extend(has_ended.then_some(serial));
        }
        acknowledged
    };
    let acknowledged = std::thread::scope(|scope| {
        [1, 2, 3]
            .map(|writer| scope.spawn(move || write(writer)))
            .map(|thread| thread.join().unwrap())
            .concat()
    });
    let kept = condemned(&sandbox);
    assert!(
        (1..75).contains(&acknowledged.len())
            && acknowledged.iter().all(|serial| kept.contains(serial)),
        "{acknowledged:?}"
    );
}

#[test]
fn on_a_full_disk_a_verdict_is_kept_or_not_acknowledged() {
    let (sandbox, mut acknowledged) = (Sandbox::new(), vec!["1650000000107".to_owned()]);
    sandbox.line("ledger condemn 1650000000107 --reason bad");
    let blocks = std::fs::metadata(sandbox.path("state/wattchdog.db"))
        .unwrap()
        .len()
        / 512
        + 64;
    let is_refused = (0..200).any(|round| {
        let serial = format!("165000001{round:04}");
        let script = format!(
            "trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" ledger condemn {serial} --state state --reason {}",
            "x".repeat(3900)
        );
        let ran = Command::new("sh")
            .args(["-c", &script, env!("CARGO_BIN_EXE_wattchdog")])
            .current_dir(sandbox.path(""))
            .output()
            .unwrap();
        acknowledged.extend(ran.status.success().then_some(serial));
        !ran.status.success()
    });
    assert!(is_refused && acknowledged.len() > 1);
    assert_eq!(condemned(&sandbox), acknowledged);
}
