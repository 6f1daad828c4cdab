//! `check --slurm` against a stand-in for scontrol. `tests/live/slurm.rs` has the real one.

use wattchdog_sim::gate::{Flaw, Host};

use crate::machine::Machine;
use crate::sandbox::{Ran, Sandbox};

/// It lists ten nodes, of which those in the file `drained` are. The node under test stays idle.
const SCONTROL: &str = r#"[ "$1" = show ] || { printf '%s\n' "$@" >>updates; exit; }
    for name in ${3:-$(seq -f gpu%g 10)}; do
        grep -qsx $name drained && state=IDLE+DRAIN || state=IDLE
        printf 'NodeName=%s Arch=x86_64\n   Gres=gpu:8\n   State=%s ThreadsPerCore=1\n\n' $name $state
    done"#;

fn node(flaw: Flaw) -> Sandbox {
    let sandbox = Sandbox::new().env("SLURMD_NODENAME", "gpu1");
    let path = format!(
        "{}/usr/bin:/usr/bin:/bin",
        Machine::new(&sandbox, "a").equip(Host::new(1, flaw)).root()
    );
    sandbox.script("a/usr/bin/scontrol", SCONTROL);
    sandbox.script("a/usr/bin/dcgmi", "touch tested");
    sandbox.env("PATH", &path)
}

fn check(sandbox: &Sandbox, more: &str) -> Ran {
    sandbox.line(&format!("check --slurm --root a {more}"))
}

/// The kinds of the journal's records about the node.
fn journal(sandbox: &Sandbox) -> Vec<String> {
    let story = sandbox.line("explain gpu1 --json").json();
    let kinds = story["records"]
        .as_array()
        .unwrap()
        .iter()
        .map(|record| record["kind"].as_str().unwrap());
    kinds
        .filter(|kind| kind.starts_with("slurm."))
        .map(String::from)
        .collect()
}

fn lose_a_card(sandbox: &Sandbox) {
    sandbox.write("a/dev/kmsg", Host::xid(1, 79) + "\n");
}

#[test]
fn a_fault_drains_with_a_reason_that_stays_text() {
    let sandbox = node(Flaw::None);
    sandbox.run(&[
        "ledger",
        "condemn",
        &Host::new(1, Flaw::None).suspect(),
        "--reason",
        "$(touch hacked) state=resume",
    ]);
    check(&sandbox, "").says(1, &["gpu1 was drained"]);
    let updates = sandbox.read("updates");
    assert!(
        updates.starts_with(
            "update\nnodename=gpu1\nstate=drain\nreason=wattchdog/identity: ledger.condemned"
        ),
        "{updates}"
    );
    assert!(updates.lines().count() == 4 && !sandbox.path("hacked").exists());
}

#[test]
fn routine_checks_test_no_card_and_do_not_fill_the_ledger() {
    let sandbox = node(Flaw::None);
    sandbox.write(
        "a.toml",
        "[check]\ndiagnostics_level = 2\nnccl_command = 'dcgmi'\n",
    );
    (0..3).for_each(|_| check(&sandbox, "--config a.toml").says(0, &["ok:", "left as it is"]));
    assert_eq!(
        sandbox.line("ledger export").json()["events"]
            .as_array()
            .unwrap()
            .len(),
        8
    );
    sandbox.line(&format!(
        "ledger condemn {} --reason a --parole 1ms",
        Host::new(1, Flaw::None).suspect()
    ));
    check(&sandbox, "").says(0, &["on parole"]);
    assert!(!sandbox.path("tested").exists());
    check(&sandbox, "--diagnostics 1");
    assert!(sandbox.path("tested").exists());
}

#[test]
fn only_a_fault_fails_a_prolog() {
    let sandbox = node(Flaw::None);
    check(&sandbox, "--config none.toml").says(0, &["none.toml"]);
    check(&sandbox, "--node ALL").says(0, &["not the name of one node"]);
    check(&sandbox, "--node gpu[1-9]").says(0, &["not the name of one node"]);
    check(&sandbox, "--state a/identity").says(0, &["inconclusive"]);
    sandbox.script("a/usr/bin/nvidia-smi", "exit 255");
    check(&sandbox, "").says(0, &["inconclusive", "left as it is"]);
    assert_eq!(sandbox.read("updates"), "");

    let sandbox = node(Flaw::NeedsReset(true));
    check(&sandbox, "--scontrol /none").says(0, &["NOT changed"]);
    lose_a_card(&sandbox);
    check(&sandbox, "--scontrol /none").says(1, &["NOT changed"]);
}

#[test]
fn a_doubt_at_the_floor_is_held_back_and_journalled_once() {
    let sandbox = node(Flaw::None);
    sandbox.write("drained", "gpu2\ngpu3\n");
    check(&sandbox, "--gpus 9").says(0, &["gpu1 was NOT drained", "8 of 10 in service"]);
    let again = check(&sandbox, "--gpus 9 --json").json();
    assert_eq!(
        [&again["slurm"]["action"], &again["slurm"]["cause"]],
        ["held", "floor"]
    );
    assert_eq!(sandbox.read("updates"), "");
    sandbox
        .line("explain gpu1")
        .says(0, &["not drained, as too few nodes", "gpu.count"]);

    check(&sandbox, "").says(0, &["left as it is"]);
    check(&sandbox, "").says(0, &["left as it is"]);
    sandbox.write("a.toml", "[check]\nslurm_floor = '70%'");
    check(&sandbox, "--gpus 9 --config a.toml").says(1, &["gpu1 was drained"]);
    assert_eq!(
        journal(&sandbox),
        ["slurm.held", "slurm.cleared", "slurm.drained"]
    );

    sandbox.write("a.toml", "[check]\nslurm_floor = '70'");
    sandbox
        .line("validate a.toml")
        .says(2, &["line 2", "write 70%"]);
}

#[test]
fn a_doubt_that_is_held_back_hides_no_lost_card() {
    let sandbox = node(Flaw::None);
    sandbox.write("drained", "gpu2\ngpu3\n");
    sandbox.write("a.toml", "[check.profiles.default]\ncpus = 999\ngpus = 9");
    check(&sandbox, "--config a.toml").says(0, &["NOT drained"]);
    lose_a_card(&sandbox);
    check(&sandbox, "--config a.toml").says(1, &["gpu1 was drained: wattchdog/hardware: xid.79"]);
}

#[test]
fn without_the_store_only_a_lost_card_drains() {
    let sandbox = node(Flaw::None);
    check(&sandbox, "--gpus 9 --state a/identity").says(0, &["NOT drained", "without the store"]);
    assert_eq!(sandbox.read("updates"), "");
    lose_a_card(&sandbox);
    check(&sandbox, "--gpus 9 --state a/identity").says(1, &["gpu1 was drained"]);
}

#[test]
fn a_stand_down_of_the_node_or_of_all_holds_back_every_drain() {
    let sandbox = node(Flaw::None);
    check(&sandbox, "").says(0, &[]);
    lose_a_card(&sandbox);
    for name in ["gpu1", ""] {
        let disarmed = sandbox.line(&format!("disarm {name} --reason repairs"));
        assert_eq!((disarmed.code, &*disarmed.err), (0, ""));
        check(&sandbox, "").says(0, &["NOT drained", "has disarmed it (repairs)"]);
        check(&sandbox, "--scontrol /none").says(0, &["NOT changed"]);
        sandbox.line("arm --all").says(0, &[]);
    }
    assert_eq!(sandbox.read("updates"), "");
    sandbox
        .line("disarm gpu11")
        .says(0, &["nothing is watching gpu11"]);
    check(&sandbox, "").says(1, &["gpu1 was drained"]);
    assert_eq!(journal(&sandbox), ["slurm.held", "slurm.drained"]);
}
