//! `check --slurm` as a real Slurm's health check and prolog, through the hook that `deploy/` has.

use std::path::Path;
use std::process::Command;

use wattchdog_sim::gate::{Flaw, Host};

use crate::machine::Machine;
use crate::sandbox::{Sandbox, comes_true};

const HOOK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/slurm/wattchdog-hook");
const NODES: [&str; 2] = ["gpu1", "gpu2"];

fn slurm(line: &str) -> String {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap()).args(words).current_dir("/").output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn shown(node: &str) -> String {
    slurm(&format!("sinfo -h -n {node} -o %T:%E"))
}

/// Each node is a stand-in machine, and they share a ledger.
struct Cluster {
    sandbox: Sandbox,
    hook: String,
}

impl Cluster {
    fn new(hook: &str) -> Self {
        let hooks = std::env::var("WATTCHDOG_TEST_SLURM").expect("run this through tests/live/run");
        let (sandbox, hook) = (Sandbox::new(), format!("{hooks}/{hook}"));
        for (number, node) in (1..).zip(NODES) {
            Machine::new(&sandbox, node).equip(Host::new(number, Flaw::None));
        }
        let (folder, binary) =
            (sandbox.path(""), Path::new(env!("CARGO_BIN_EXE_wattchdog")).parent().unwrap());
        let script = format!(
            "cd {}; PATH=$PWD/$SLURMD_NODENAME/usr/bin:{} {HOOK} --root $SLURMD_NODENAME --state state >>$SLURMD_NODENAME.log",
            folder.display(),
            binary.display()
        );
        sandbox.script(&hook, &script);
        Self { sandbox, hook }
    }

    fn rule(&self, verb: &str, number: u32) {
        self.sandbox
            .run(&["ledger", verb, &Host::new(number, Flaw::None).suspect(), "--reason", "tested"])
            .says(0, &[]);
    }

    /// Until a check that began after this call has ended on each node.
    fn await_checks(&self) {
        let checks = || {
            NODES
                .map(|node| self.sandbox.read(&format!("{node}.log")).matches(&format!("{node} was")).count())
        };
        let before = checks();
        assert!(comes_true(|| checks().iter().zip(before).all(|(now, before)| *now >= before + 2)));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.hook);
        slurm("scancel --partition gpu");
        slurm("scontrol update nodename=gpu1,gpu2 state=undrain");
    }
}

#[test]
#[ignore = "needs Slurm: run tests/live/run"]
fn a_condemned_card_drains_its_node_and_an_administrators_drain_is_left_alone() {
    let cluster = Cluster::new("health");
    slurm("scontrol update nodename=gpu2 state=drain reason=fans");
    cluster.await_checks();
    assert_eq!(NODES.map(shown), ["idle:none", "drained:fans"]);

    [1, 2].into_iter().for_each(|number| cluster.rule("condemn", number));
    cluster.await_checks();
    assert!(shown("gpu1").starts_with("drained:wattchdog/identity: ledger.condemned"), "{}", shown("gpu1"));
    assert_eq!(shown("gpu2"), "drained:fans");

    [1, 2].into_iter().for_each(|number| cluster.rule("pardon", number));
    cluster.await_checks();
    assert_eq!(NODES.map(shown), ["idle:none", "drained:fans"]);
}

#[test]
#[ignore = "needs Slurm: run tests/live/run"]
fn a_prolog_stops_a_job_for_a_fault_and_not_for_an_inconclusive_check() {
    let cluster = Cluster::new("prolog");
    cluster.sandbox.script("gpu2/usr/bin/nvidia-smi", "exit 255");
    assert_eq!(slurm("srun -w gpu2 echo ran"), "ran");
    assert!(cluster.sandbox.read("gpu2.log").starts_with("inconclusive") && !shown("gpu2").contains("drain"));

    cluster.rule("condemn", 1);
    slurm("sbatch -w gpu1 -o /dev/null --wrap true");
    assert!(comes_true(|| slurm("squeue -h -o %r").contains("held")), "{}", slurm("squeue"));
    assert!(shown("gpu1").contains(":wattchdog/identity: ledger.condemned"), "{}", shown("gpu1"));
}
