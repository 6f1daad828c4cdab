//! `fabric`, with a command that prints saved logs.

use wattchdog_sim::gate::nccl_log;

use crate::sandbox::{Ran, Sandbox, comes_true};

/// A pair is slow if one of its nodes is named `slow`, fails if one is `broken`, and hangs if one is `hung`.
const COMMAND: &str = r#"read -r a; read -r b; echo "$a $b" >>pairs
case "$a $b" in *hung*) echo $$ >pid; exec sleep 999 ;; *broken*) echo 'No route to host'; exit 1 ;; *slow*) log=slow ;; *) log=good ;; esac
sed "s/FIRST/$a/; s/SECOND/$b/" $log"#;

fn cluster() -> Sandbox {
    let sandbox = Sandbox::without_state();
    sandbox.write("good", nccl_log(&["FIRST", "SECOND"], 400.0));
    sandbox.write("slow", nccl_log(&["FIRST", "SECOND"], 300.0));
    sandbox
}

fn fabric(sandbox: &Sandbox, words: &str) -> Ran {
    sandbox.run(&Vec::from_iter(
        ["fabric", "--command", COMMAND]
            .into_iter()
            .chain(words.split(' ')),
    ))
}

#[test]
fn it_names_slow_failed_and_hung_nodes() {
    let sandbox = cluster();
    let ran = fabric(
        &sandbox,
        "a b slow c d broken e f g hung --timeout 2s --json --html page.html",
    );
    let json = ran.json();
    let nodes = json["nodes"].as_array().unwrap().iter();
    let verdicts = Vec::from_iter(nodes.map(|node| node["verdict"].as_str().unwrap())).join(" ");
    assert_eq!(
        (ran.code, &*verdicts),
        (1, "ok ok slow ok ok failed ok ok ok failed")
    );
    assert!(json["rounds"].as_u64().unwrap() <= 4 && json["nodes"][2]["name"] == "slow");
    assert!(sandbox.read("page.html").contains("No route to host"));
}

#[test]
fn its_exit_status_says_bad_good_or_could_not_tell() {
    let sandbox = cluster();
    for (words, code, text) in [
        (
            "a b c d e",
            0,
            "None of 5 nodes is slower than the others. Good pairs reach 400 GB/s",
        ),
        ("a b slow", 1, "Slow: slow (1 of 3 nodes)"),
        ("a b slow --threshold 30%", 0, "None of 3"),
        ("a b", 3, "no other pair to judge that by"),
        (
            "a b c --bus-bandwidth 450",
            3,
            "under the floor of 450 GB/s",
        ),
        ("a", 2, "two nodes"),
        ("a b A", 2, "A is given twice"),
        ("a,b c", 2, "is not one node's name"),
    ] {
        fabric(&sandbox, words).says(code, &[text]);
    }
    sandbox
        .run(&[
            "fabric",
            "a",
            "b",
            "c",
            "--command",
            "sed 's/FIRST/a/; s/SECOND/a/' good",
        ])
        .says(3, &["must be built with MPI"]);
    sandbox
        .run(&["fabric", "a", "b", "c", "--command", "no-such-launcher"])
        .says(3, &["not found"]);
    sandbox
        .line("fabric a b c")
        .says(2, &["no gate", "give --command"]);
}

#[test]
fn the_first_round_stays_within_racks_and_the_second_crosses_them() {
    let sandbox = cluster();
    fabric(&sandbox, "a1=a b1=b c1=c a2=a b2=b c2=c --parallel 1").says(0, &["2 rounds"]);
    let pairs = sandbox.read("pairs");
    let is_within = Vec::from_iter(pairs.lines().map(|pair| pair[..1] == pair[3..4]));
    assert_eq!(
        is_within,
        [true, true, true, false, false, false],
        "{pairs}"
    );
}

#[test]
fn a_signal_ends_its_commands() {
    let sandbox = cluster();
    let mut running = sandbox.start(&["fabric", "a", "hung", "--command", COMMAND]);
    assert!(comes_true(|| sandbox.read("pid").ends_with('\n')));
    assert_eq!(running.stop(), Some(3));
    let command_line = format!("/proc/{}/cmdline", sandbox.read("pid").trim());
    assert!(comes_true(|| std::fs::read(&command_line)
        .unwrap_or_default()
        .is_empty()));
}
