//! `check --slurm` as a real Slurm's health check and prolog, through the hook that `deploy/` has.

use std::path::Path;
use std::process::Command;

use wattchdog_sim::gate::{Flaw, Host};

use crate::machine::Machine;
use crate::sandbox::{Sandbox, comes_true, free_port};

const HOOK: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../deploy/slurm/wattchdog-hook"
);
const PAIR: [&str; 2] = ["gpu1", "gpu2"];
const ALL: [&str; 10] = [
    "gpu1", "gpu2", "gpu3", "gpu4", "gpu5", "gpu6", "gpu7", "gpu8", "gpu9", "gpu10",
];
/// Every node has eight.
const WRONG_PROFILE: &str = "[check.profiles.default]\ngpus = 9";

fn slurm(line: &str) -> String {
    let mut words = line.split(' ');
    let output = Command::new(words.next().unwrap())
        .args(words)
        .current_dir("/")
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn shown(node: &str) -> String {
    slurm(&format!("sinfo -h -n {node} -o %T:%E"))
}

fn drained() -> Vec<&'static str> {
    ALL.into_iter()
        .filter(|node| shown(node).starts_with("drain"))
        .collect()
}

/// The URL of a new, empty database.
fn postgres() -> String {
    let server = std::env::var("WATTCHDOG_TEST_POSTGRES").expect("run this through tests/live/run");
    let name = format!("slurm_{:x}", fastrand::u32(..));
    let create = format!("CREATE DATABASE {name}");
    assert!(
        Command::new("psql")
            .args(["-q", &format!("{server}/postgres"), "-c", &create])
            .status()
            .unwrap()
            .success()
    );
    format!("{server}/{name}")
}

/// Each of `nodes` is a stand-in machine that runs the hook. They share a store and a config.
struct Cluster {
    sandbox: Sandbox,
    hook: String,
    nodes: &'static [&'static str],
}

impl Cluster {
    fn new(hook: &str, nodes: &'static [&'static str], state: &str) -> Self {
        let hooks = std::env::var("WATTCHDOG_TEST_SLURM").expect("run this through tests/live/run");
        let sandbox = Sandbox::without_state().env("WATTCHDOG_STATE", state);
        let hook = format!("{hooks}/{hook}");
        for (number, node) in (1..).zip(nodes) {
            Machine::new(&sandbox, node).equip(Host::new(number, Flaw::None));
        }
        sandbox.write("config.toml", "");
        // A slow controller gives every node the time to count before the first drain lands.
        sandbox.script(
            "scontrol",
            r#"[ "$1" = show ] || sleep 1; exec /usr/bin/scontrol "$@""#,
        );
        let folder = sandbox.path("");
        let binary = Path::new(env!("CARGO_BIN_EXE_wattchdog")).parent().unwrap();
        // The lock keeps one node's checks from piling up, as they would at this pace.
        let script = format!(
            "cd {} && [ -d $SLURMD_NODENAME ] || exit 0
            PATH=$PWD/$SLURMD_NODENAME/usr/bin:{} /usr/bin/flock -n -E 0 $SLURMD_NODENAME {HOOK} --root $SLURMD_NODENAME \\
                --state {state} --config config.toml --scontrol ./scontrol >>$SLURMD_NODENAME.log",
            folder.display(),
            binary.display()
        );
        sandbox.script(&hook, &script);
        Self {
            sandbox,
            hook,
            nodes,
        }
    }

    fn log(&self, node: &str) -> String {
        self.sandbox.read(&format!("{node}.log"))
    }

    /// How many records of this kind `explain` shows.
    fn records(&self, node: &str, kind: &str) -> usize {
        let story = self.sandbox.run(&["explain", node, "--json"]).json();
        story["records"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|record| record["kind"] == kind)
            .count()
    }

    fn lose_a_card(&self, node: &str) {
        self.sandbox
            .write(&format!("{node}/dev/kmsg"), Host::xid(1, 79) + "\n");
    }

    fn rule(&self, verb: &str, number: u32) {
        self.sandbox
            .run(&[
                "ledger",
                verb,
                &Host::new(number, Flaw::None).suspect(),
                "--reason",
                "tested",
            ])
            .says(0, &[]);
    }

    /// Until a check that began after this call has ended on each node.
    fn await_checks(&self) {
        let checks_of = |node: &&str| self.log(node).matches(&format!("{node} was")).count();
        let checks = || Vec::from_iter(self.nodes.iter().map(checks_of));
        let before = checks();
        assert!(comes_true(|| checks()
            .iter()
            .zip(&before)
            .all(|(now, before)| *now >= before + 2)));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.hook);
        slurm("scancel --partition gpu");
        for node in self.nodes {
            // Waits for a check that is under way, whose drain would land in the next test.
            let _ = Command::new("flock")
                .arg(self.sandbox.path(node))
                .arg("true")
                .status();
            slurm(&format!("scontrol update nodename={node} state=undrain"));
        }
        // Slurm stars an undrained node until it has answered, and a job sent before that waits two minutes.
        comes_true(|| !slurm("sinfo -h -o %t").contains('*'));
    }
}

#[test]
#[ignore = "needs Slurm: run tests/live/run"]
fn a_condemned_card_drains_its_node_and_an_administrators_drain_is_left_alone() {
    let cluster = Cluster::new("health", &PAIR, "state");
    slurm("scontrol update nodename=gpu2 state=drain reason=fans");
    cluster.await_checks();
    assert_eq!(PAIR.map(shown), ["idle:none", "drained:fans"]);

    [1, 2]
        .into_iter()
        .for_each(|number| cluster.rule("condemn", number));
    cluster.await_checks();
    assert!(
        shown("gpu1").starts_with("drained:wattchdog/identity: ledger.condemned"),
        "{}",
        shown("gpu1")
    );
    assert_eq!(shown("gpu2"), "drained:fans");

    [1, 2]
        .into_iter()
        .for_each(|number| cluster.rule("pardon", number));
    cluster.await_checks();
    assert_eq!(PAIR.map(shown), ["idle:none", "drained:fans"]);
}

#[test]
#[ignore = "needs Slurm: run tests/live/run"]
fn a_prolog_stops_a_job_for_a_fault_and_not_for_an_inconclusive_check() {
    let cluster = Cluster::new("prolog", &PAIR, "state");
    cluster
        .sandbox
        .script("gpu2/usr/bin/nvidia-smi", "exit 255");
    assert_eq!(slurm("srun -w gpu2 echo ran"), "ran");
    assert!(
        cluster.sandbox.read("gpu2.log").starts_with("inconclusive")
            && !shown("gpu2").contains("drain")
    );

    cluster.rule("condemn", 1);
    slurm("sbatch -w gpu1 -o /dev/null --wrap true");
    assert!(
        comes_true(|| slurm("squeue -h -o %r").contains("held")),
        "{}",
        slurm("squeue")
    );
    assert!(
        shown("gpu1").contains(":wattchdog/identity: ledger.condemned"),
        "{}",
        shown("gpu1")
    );
}

#[test]
#[ignore = "needs Slurm: run tests/live/run"]
fn a_wrong_profile_drains_down_to_the_floor_and_a_lost_card_drains_below_it() {
    for state in [postgres(), "state".into()] {
        let cluster = Cluster::new("health", &ALL, &state);
        cluster.await_checks();
        cluster.sandbox.write("config.toml", WRONG_PROFILE);
        cluster.await_checks();
        cluster.await_checks();
        let at_floor = drained();
        assert_eq!(at_floor.len(), 2, "{at_floor:?}");

        let held = ALL
            .into_iter()
            .find(|node| !at_floor.contains(node))
            .unwrap();
        assert!(
            cluster.log(held).contains("NOT drained: too few nodes"),
            "{}",
            cluster.log(held)
        );
        assert_eq!(cluster.records(held, "slurm.held"), 1);

        cluster.lose_a_card(held);
        cluster.await_checks();
        assert!(
            shown(held).starts_with("drained:wattchdog/hardware: xid.79"),
            "{}",
            shown(held)
        );
        assert_eq!(drained().len(), 3);

        cluster.sandbox.write("config.toml", "");
        cluster.await_checks();
        assert_eq!(drained(), [held]);
    }
}

#[test]
#[ignore = "needs Slurm: run tests/live/run"]
fn a_wrong_profile_drains_nothing_while_the_store_is_down() {
    let cluster = Cluster::new(
        "health",
        &ALL,
        &format!("postgres://nobody@127.0.0.1:{}/none", free_port()),
    );
    cluster.sandbox.write("config.toml", WRONG_PROFILE);
    cluster.lose_a_card("gpu7");
    cluster.await_checks();
    assert_eq!(drained(), ["gpu7"]);
}

#[test]
#[ignore = "needs Slurm: run tests/live/run"]
fn a_disarmed_node_is_neither_drained_nor_resumed() {
    let cluster = Cluster::new("health", &PAIR, "state");
    cluster.await_checks();
    assert_eq!(cluster.sandbox.line("disarm gpu1").err, "");
    cluster.rule("condemn", 1);
    cluster.rule("condemn", 2);
    cluster.await_checks();
    assert_eq!(drained(), ["gpu2"]);

    cluster.sandbox.line("disarm gpu2").says(0, &[]);
    cluster.sandbox.line("arm gpu1").says(0, &[]);
    cluster.rule("pardon", 2);
    cluster.await_checks();
    assert_eq!(drained(), PAIR);

    cluster.sandbox.line("arm gpu2").says(0, &[]);
    cluster.await_checks();
    assert_eq!(drained(), ["gpu1"]);
}

#[test]
#[ignore = "needs Slurm: run tests/live/run"]
fn a_prolog_whose_drain_is_held_back_lets_the_job_run() {
    let cluster = Cluster::new("prolog", &PAIR, "state");
    cluster.sandbox.write("config.toml", WRONG_PROFILE);
    slurm("scontrol update nodename=gpu9,gpu10 state=drain reason=fans");
    let at_floor = slurm("srun -w gpu1 echo ran");
    slurm("scontrol update nodename=gpu9,gpu10 state=undrain");
    assert_eq!(at_floor, "ran");

    cluster.sandbox.line("disarm gpu2").says(0, &[]);
    cluster.lose_a_card("gpu2");
    assert_eq!(slurm("srun -w gpu2 echo ran"), "ran");
    assert!(
        PAIR.iter()
            .all(|node| cluster.log(node).contains("NOT drained"))
    );
    assert_eq!(drained(), [""; 0]);
}

#[test]
#[ignore = "needs Slurm: run tests/live/run"]
fn a_node_is_reset_rebooted_and_given_up_with_no_manual_step_although_its_runs_are_killed() {
    let cluster = Cluster::new("health", &["gpu1"], &postgres());
    let (sandbox, host) = (&cluster.sandbox, Host::new(1, Flaw::None));
    let machine = Machine::new(sandbox, "gpu1")
        .equip(host)
        .with_addresses(host);
    machine.count_link_failures(0);
    sandbox.write(
        "passes",
        host.prints(wattchdog_health::Phase::Diagnostics, false)
            .unwrap(),
    );
    // The first run that comes to each stage dies there, by kill -9.
    sandbox.script("stage", r#"/bin/mkdir "died-in-$1" 2>&- || exit 0
        for process in /proc/[0-9]*; do
            /bin/grep -qsa -e --repair $process/cmdline && [ $process/cwd -ef . ] && kill -9 ${process#/proc/}
        done; exit 1"#);
    std::fs::rename(
        sandbox.path("gpu1/usr/bin/nvidia-smi"),
        sandbox.path("gpu1/usr/bin/real"),
    )
    .unwrap();
    sandbox.script(
        "gpu1/usr/bin/nvidia-smi",
        r#"[ "$1" != --gpu-reset ] || ./stage reset || exit; exec "${0%/*}/real" "$@""#,
    );
    sandbox.script("scontrol", r#"./stage "$(echo "$*" | grep -o '^reboot\|undrain' || echo none)" || exit; exec /usr/bin/scontrol "$@""#);
    sandbox.write("died-in-none/a", "");
    sandbox.write("config.toml", "[check]\nslurm_repair = true\ndiagnostics_command = './stage test && echo test >>gpu1/remedies && cat passes'");
    let reboot = format!(
        "cd {}; echo reboot >>remedies; : >dev/kmsg; cat /proc/sys/kernel/random/uuid >proc/sys/kernel/random/boot_id; echo gpu1",
        machine.root()
    );
    sandbox.script(&cluster.hook.replace("/health", "/reboot"), &reboot);
    let until = |remedies: &str, state: &str| {
        let has_come = || machine.remedies() == remedies && shown("gpu1").starts_with(state);
        assert!(
            comes_true(has_come),
            "{:?}, {}\n{}",
            machine.remedies(),
            shown("gpu1"),
            sandbox.line("explain gpu1").out
        );
    };
    cluster.await_checks();

    let job = format!(
        "while [ ! -e {} ]; do sleep 0.2; done",
        sandbox.path("finish").display()
    );
    Command::new("sbatch")
        .args(["-w", "gpu1", "-o", "/dev/null", "--wrap", &job])
        .current_dir("/")
        .output()
        .unwrap();
    until("", "alloc");
    machine.log(&Host::xid(1, 48));
    cluster.await_checks();
    until("", "draining:wattchdog/hardware: xid.48");
    sandbox.write("finish", "");
    until("reset test test", "idle:none");

    machine.count_link_failures(3);
    until("reset test test reboot test", "idle:none");
    machine.log(&Host::xid(1, 79));
    until("reset test test reboot test reboot test", "idle:none");
    machine.log(&Host::xid(1, 79));
    until(
        "reset test test reboot test reboot test",
        "drained:wattchdog/identity: ledger.condemned",
    );
    assert!(
        ["reset", "test", "reboot", "undrain"]
            .iter()
            .all(|stage| sandbox.path(&format!("died-in-{stage}")).exists())
    );
}
