//! `check --slurm` against a stand-in for scontrol. `tests/live/slurm.rs` has the real one.

use wattchdog_sim::gate::{Flaw, Host};

use crate::machine::Machine;
use crate::sandbox::{Ran, Sandbox};

fn node(flaw: Flaw) -> Sandbox {
    let sandbox = Sandbox::new().env("SLURMD_NODENAME", "gpu1");
    let path =
        format!("{}/usr/bin:/usr/bin:/bin", Machine::new(&sandbox, "a").equip(Host::new(1, flaw)).root());
    sandbox.script(
        "a/usr/bin/scontrol",
        r#"[ "$1" = show ] && echo '   State=IDLE' || printf '%s\n' "$@" >>updates"#,
    );
    sandbox.script("a/usr/bin/dcgmi", "touch tested");
    sandbox.env("PATH", &path)
}

fn check(sandbox: &Sandbox, more: &str) -> Ran {
    sandbox.line(&format!("check --slurm --root a {more}"))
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
        updates
            .starts_with("update\nnodename=gpu1\nstate=drain\nreason=wattchdog/identity: ledger.condemned"),
        "{updates}"
    );
    assert!(updates.lines().count() == 4 && !sandbox.path("hacked").exists());
}

#[test]
fn routine_checks_test_no_card_and_do_not_fill_the_ledger() {
    let sandbox = node(Flaw::None);
    sandbox.write("a.toml", "[check]\ndiagnostics_level = 2\nnccl_command = 'dcgmi'\n");
    (0..3).for_each(|_| check(&sandbox, "--config a.toml").says(0, &["ok:", "left as it is"]));
    assert_eq!(sandbox.line("ledger export").json()["events"].as_array().unwrap().len(), 8);
    sandbox.line(&format!("ledger condemn {} --reason a --parole 1ms", Host::new(1, Flaw::None).suspect()));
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
    check(&sandbox, "--scontrol /none").says(1, &["NOT changed"]);
}
