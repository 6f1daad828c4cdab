//! The ladder on a stand-in for Slurm, what its faults cost, and the settings of the gate's repairs.

use wattchdog_sim::gate::{Flaw, Host};

use crate::machine::Machine;
use crate::sandbox::{Ran, Sandbox, comes_true};

/// It keeps one node's reason, and lists that node beside nine idle ones.
const SCONTROL: &str = r#"case "$1 $2 $3" in
'show config '*) echo "RebootProgram = $(cat reboot-program)" ;;
show*) state=$(cat base); [ -e reason ] && state=$state+DRAIN
    printf 'NodeName=gpu1 Arch=x86_64\n   Gres=gpu:8\n   State=%s ThreadsPerCore=1\n   Reason=%s\n\n' $state "$(cat reason 2>&-)"
    [ "$3" ] || printf 'NodeName=gpu%s Arch=x86_64\n   Gres=gpu:8\n   State=IDLE ThreadsPerCore=1\n\n' $(seq 2 10) ;;
*state=drain) echo "${4#reason=}" >reason ;;
*state=undrain) rm reason ;;
reboot*) echo reboot >>a/remedies; echo IDLE+REBOOT_REQUESTED >base ;;
esac"#;
const CONFIG: &str =
    "[check]\nslurm_repair = true\ndiagnostics_command = 'echo test >>a/remedies; cat passes'\n";

fn host() -> Host {
    Host::new(1, Flaw::None)
}

fn cluster() -> Sandbox {
    let sandbox = Sandbox::new().env("SLURMD_NODENAME", "gpu1");
    sandbox.script("a/usr/bin/scontrol", SCONTROL);
    sandbox.write("base", "IDLE");
    sandbox.write("reboot-program", "/sbin/reboot");
    sandbox.write("instance", "i-0abc");
    sandbox.write("a.toml", CONFIG);
    sandbox.write(
        "passes",
        host()
            .prints(wattchdog_health::Phase::Diagnostics, false)
            .unwrap(),
    );
    let path = format!("{}:/usr/bin:/bin", sandbox.path("a/usr/bin").display());
    sandbox.env("PATH", &path)
}

/// One health check, and the end of any repair run that it starts.
fn check(sandbox: &Sandbox) -> Ran {
    let root = sandbox.path("a").display().to_string();
    let ran = sandbox.line(&format!(
        "check --slurm --root {root} --config a.toml --provider acme --instance-id {}",
        sandbox.read("instance")
    ));
    let is_ours = |process: std::fs::DirEntry| {
        String::from_utf8_lossy(&std::fs::read(process.path().join("cmdline")).unwrap_or_default())
            .contains(&root)
    };
    assert!(comes_true(|| !std::fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .any(is_ours)));
    ran
}

fn checks(sandbox: &Sandbox, count: usize) -> Ran {
    (1..count).for_each(|_| _ = check(sandbox));
    check(sandbox)
}

fn is_drained(sandbox: &Sandbox) -> bool {
    sandbox.path("reason").exists()
}

fn come_back(sandbox: &Sandbox, machine: &Machine, boot: &str) {
    machine.boot(boot);
    sandbox.write("base", "IDLE");
}

/// Its store has one repair, and a condemned card on a machine that is still out.
pub fn with_history() -> Sandbox {
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a").equip(host());
    machine.log(&Host::xid(1, 48));
    checks(&sandbox, 3);
    sandbox.line(&format!(
        "ledger condemn {} --reason worn",
        host().suspect()
    ));
    check(&sandbox);
    sandbox
}

#[test]
fn one_card_is_reset_then_rebooted_and_then_condemned_and_all_of_it_is_counted() {
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a")
        .equip(host())
        .with_addresses(host());
    sandbox.write("base", "MIXED");
    machine.log(&Host::xid(1, 48));
    checks(&sandbox, 2).says(1, &["Next: When its jobs have ended, it gets a reset"]);
    assert_eq!(machine.remedies(), "");
    sandbox.write("base", "IDLE");
    check(&sandbox);
    assert_eq!(
        sandbox.read("a/remedies"),
        "persistence 0\nreset\npersistence 1\n"
    );
    check(&sandbox).says(0, &["until it has passed its load tests"]);
    assert_eq!(
        (machine.remedies(), is_drained(&sandbox)),
        ("reset test".into(), false)
    );
    check(&sandbox).says(0, &["ok:"]);

    machine.log(&Host::xid(2, 48));
    checks(&sandbox, 3).says(1, &["when it is up again"]);
    come_back(&sandbox, &machine, "second");
    check(&sandbox);
    assert_eq!(
        (machine.remedies(), is_drained(&sandbox)),
        ("reset test reboot test".into(), false)
    );

    machine.log(&Host::xid(1, 48));
    checks(&sandbox, 3).says(1, &["ledger.condemned", "Have the card replaced"]);
    assert_eq!(machine.remedies(), "reset test reboot test");

    let found = sandbox
        .line("reliability --by provider --price-per-hour 36 --json")
        .json();
    let counts = ["faults", "repeats", "repaired", "still_out"]
        .map(|field| found["groups"][0][field].as_u64());
    assert_eq!(
        (counts, found["groups"][0]["name"].as_str()),
        ([3, 2, 2, 1].map(Some), Some("acme"))
    );
    crate::sandbox::assert_near(
        &found["total"]["cost"],
        4.5 * found["total"]["gpu_hours_lost"].as_f64().unwrap(),
        1e-9,
    );
    sandbox
        .line("reliability --html page.html")
        .says(0, &["3 faults in", "By zone", "xid.48"]);
    assert!(sandbox.read("page.html").contains("acme"));
    sandbox
        .line("reliability --end 2020-01-01")
        .says(3, &["no machine in that span"]);
    sandbox
        .line("reliability --start 2030-01-02 --end 2030-01-01")
        .says(2, &["the span is empty"]);
    sandbox
        .line("ledger claim --since 1h --minimum 1h --price-per-hour other=1 --price-per-hour $36")
        .says(0, &["1 faulty GPU", "$36"]);
    sandbox
        .line("ledger claim --end 2020-01-01")
        .says(0, &["0 faulty GPUs"]);

    sandbox.line("explain i-0abc").says(
        0,
        &["the reboot is confirmed", "Next: Have the card replaced"],
    );
    sandbox
        .line(&format!(
            "explain {}",
            &host().suspect()[4..12].to_uppercase()
        ))
        .says(0, &["is condemned"]);
}

#[test]
fn without_slurm_repair_it_says_what_it_would_do() {
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a")
        .equip(host())
        .with_addresses(host());
    sandbox.write("a.toml", "");
    machine.log(&Host::xid(1, 79));
    checks(&sandbox, 3).says(1, &["It needs a reboot. With `slurm_repair = true`"]);
    assert_eq!(machine.remedies(), "");
}

#[test]
fn a_reset_that_fails_leads_to_a_reboot_and_persistence_is_back_on() {
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a")
        .equip(host())
        .with_addresses(host());
    machine.write("in-use", "");
    machine.log(&Host::xid(1, 48));
    checks(&sandbox, 3);
    assert_eq!(
        sandbox.read("a/remedies"),
        "persistence 0\npersistence 1\nreboot\n"
    );
    sandbox
        .line("explain gpu1")
        .says(0, &["its reset failed", "is in use"]);
}

#[test]
fn a_reboot_that_never_happens_resumes_nothing_and_condemns_nothing() {
    for program in ["/bin/true", "(null)"] {
        let sandbox = cluster();
        let machine = Machine::new(&sandbox, "a")
            .equip(host())
            .with_addresses(host());
        sandbox.write("reboot-program", program);
        machine.log(&Host::xid(1, 79));
        checks(&sandbox, 4);
        sandbox.write("base", "IDLE");
        checks(&sandbox, 2).says(1, &["The remedies have not taken effect"]);
        assert_eq!(
            machine.remedies(),
            if program == "(null)" { "" } else { "reboot" }
        );
        assert_eq!(
            sandbox.line("ledger list --condemned --json").json()["gpus"],
            serde_json::json!([])
        );
    }
}

#[test]
fn a_stand_down_holds_a_remedy_back_and_a_failed_load_test_is_not_repeated_at_once() {
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a")
        .equip(host())
        .with_addresses(host());
    machine.count_link_failures(0);
    check(&sandbox);
    machine.count_link_failures(3);
    check(&sandbox).says(1, &["drained: wattchdog/hardware: port.flapping"]);
    sandbox.line("disarm gpu1").says(0, &[]);
    checks(&sandbox, 2).says(1, &["Its repair waits, as tester"]);
    sandbox.line("arm gpu1").says(0, &[]);
    check(&sandbox);
    come_back(&sandbox, &machine, "second");
    std::fs::remove_file(sandbox.path("passes")).unwrap();
    checks(&sandbox, 3).says(0, &["has not passed its tests", "takes them again after"]);
    assert_eq!(
        (machine.remedies(), is_drained(&sandbox)),
        ("reboot test".into(), true)
    );
}

#[test]
fn a_job_that_is_late_or_finds_another_boot_does_nothing() {
    let sandbox = Sandbox::new();
    Machine::new(&sandbox, "a");
    for (flags, why) in [
        (
            "--boot=earlier --not-after=2999-01-01T00:00:00Z",
            "has booted since",
        ),
        (
            "--boot=first --not-after=2020-01-01T00:00:00Z",
            "had to begin by",
        ),
    ] {
        sandbox
            .line(&format!("remedy reboot --root a {flags}"))
            .says(126, &[why]);
    }
}

#[test]
fn a_rule_that_could_match_no_pod_is_refused() {
    let sandbox = Sandbox::new();
    let validate = |rule: &str| {
        sandbox.write("a.toml", format!("[gate.commands]\nidentity = 'a'\n[gate.repair]\ndrain = true\n[[gate.repair.pods]]\n{rule}"));
        sandbox.line("validate a.toml")
    };
    validate("label = 'example.com/job=long'\naction = 'wait'\ndeadline = '2h'").says(0, &[]);
    for (rule, why) in [
        ("label = 'a=b,c=d'\naction = 'wait'", "one KEY or KEY=VALUE"),
        ("label = 'a!=b'\naction = 'wait'", "one KEY or KEY=VALUE"),
        ("namespace = 'team-*'\naction = 'wait'", "one exact name"),
        ("action = 'evict'\ndeadline = '1h'", "deadline needs action"),
        ("action = 'wait'\ndeadline = '0s'", "more than zero"),
        (
            "label = 'a'\naction = 'evict'\n[[gate.repair.pods]]\nnamespace = 'b'\nlabel = 'a=c'\naction = 'wait'",
            "rule 2 of [[gate.repair.pods]] can never apply",
        ),
    ] {
        validate(rule).says(2, &["line ", why]);
    }
}

#[test]
fn a_port_that_is_dead_after_its_reboot_does_not_pass_for_a_spare() {
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a").equip(host());
    for (file, text) in [
        ("state", "4: ACTIVE"),
        ("phys_state", "5: LinkUp"),
        ("rate", "400"),
        ("link_layer", "InfiniBand"),
    ] {
        machine.write(&format!("sys/class/infiniband/mlx5_0/ports/2/{file}"), text);
    }
    for count in [0, 3, 3] {
        machine.count_link_failures(count);
        check(&sandbox);
    }
    come_back(&sandbox, &machine, "second");
    machine.write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN");
    machine.write(
        "sys/class/infiniband/mlx5_0/ports/1/phys_state",
        "2: Polling",
    );
    checks(&sandbox, 2).says(1, &["mlx5_0 port 1 has not come back"]);
    machine.count_link_failures(0);
    check(&sandbox);
    assert_eq!(
        (machine.remedies(), is_drained(&sandbox)),
        ("reboot test".into(), false)
    );
}

#[test]
fn no_node_is_resumed_without_a_load_test_of_all_its_cards() {
    let partial = Host {
        flaw: Flaw::PartlyTested,
        ..host()
    }
    .prints(wattchdog_health::Phase::Diagnostics, false)
    .unwrap();
    for (config, why) in [
        ("[check]\nslurm_repair = true", "dcgmi"),
        (CONFIG, "covered 1 of its 8 GPUs"),
    ] {
        let sandbox = cluster();
        let machine = Machine::new(&sandbox, "a").equip(host());
        sandbox.write("a.toml", config);
        sandbox.write("passes", &partial);
        machine.log(&Host::xid(1, 48));
        checks(&sandbox, 4).says(0, &["has not passed its tests", why]);
        assert!(is_drained(&sandbox));
    }
}

#[test]
fn a_disarmed_node_takes_no_load_test_and_loses_no_time_by_that() {
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a").equip(host());
    machine.log(&Host::xid(1, 48));
    checks(&sandbox, 2);
    sandbox.line("disarm gpu1").says(0, &[]);
    checks(&sandbox, 2);
    assert_eq!(machine.remedies(), "reset");
    sandbox.line("arm gpu1").says(0, &[]);
    check(&sandbox);
    assert!(!is_drained(&sandbox));
}

#[test]
fn a_fault_that_drops_out_of_the_log_still_gets_its_reboot_and_a_card_that_stays_away_is_condemned()
{
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a")
        .equip(host())
        .with_addresses(host());
    machine.log(&Host::xid(1, 48).replace("0000:11", "0000:12"));
    checks(&sandbox, 3);
    sandbox.write("base", "MIXED");
    machine.log(&Host::xid(2, 79).replace("0000:11", "0000:17"));
    check(&sandbox);
    machine.boot("first");
    sandbox.write("base", "IDLE");
    checks(&sandbox, 2);
    assert_eq!(
        (machine.remedies(), is_drained(&sandbox)),
        ("reset test test reboot".into(), true)
    );

    let fewer = Host { cards: 7, ..host() };
    let machine = machine.equip(fewer).with_addresses(fewer);
    come_back(&sandbox, &machine, "second");
    checks(&sandbox, 2).says(0, &["fewer GPUs than it had"]);
    sandbox
        .line("ledger list --condemned")
        .says(0, &[&host().uuid(7)]);
}

#[test]
fn a_card_that_silently_leaves_the_list_is_missed() {
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a").equip(host());
    check(&sandbox).says(0, &["ok:"]);
    let machine = machine.equip(Host { cards: 7, ..host() });
    check(&sandbox).says(1, &["gpu.count", "it gets a reboot"]);
    come_back(&sandbox, &machine, "second");
    checks(&sandbox, 2).says(0, &["it has 7 of its 8 GPUs"]);
}

#[test]
fn a_drain_that_the_store_has_missed_is_counted_and_owes_its_load_test() {
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a").equip(host());
    sandbox.write(
        "reason",
        "wattchdog/hardware: xid.79 (lost) a; gpus=8 boot=earlier",
    );
    check(&sandbox);
    assert_eq!(
        (machine.remedies(), is_drained(&sandbox)),
        ("test".into(), false)
    );
    assert_eq!(
        sandbox.line("reliability --json").json()["total"]["repaired"],
        1
    );
}

#[test]
fn a_new_instance_under_an_old_name_is_another_machine() {
    let sandbox = cluster();
    Machine::new(&sandbox, "a").equip(host());
    checks(&sandbox, 2);
    sandbox.write("instance", "i-0new");
    checks(&sandbox, 2);
    assert_eq!(
        sandbox.line("reliability --json").json()["total"]["machines"],
        2
    );
}

#[test]
fn nodes_that_the_floor_keeps_in_service_count_toward_a_switchs_fault() {
    let sandbox = cluster();
    let machine = Machine::new(&sandbox, "a").equip(host());
    sandbox.write("strict.toml", "[check]\nslurm_floor = '100%'");
    for count in [0, 3] {
        machine.count_link_failures(count);
        check(&sandbox);
        for node in ["gpu2", "gpu3"] {
            sandbox.script(
                "others",
                &format!(
                    "[ \"$3\" ] && echo 'NodeName={node}\n State=IDLE' || exec scontrol \"$@\""
                ),
            );
            sandbox.line(&format!(
                "check --slurm --root a --config strict.toml --scontrol ./others --node {node}"
            ));
        }
    }
    checks(&sandbox, 2).says(1, &["3 nodes have lost a link"]);
    assert_eq!(machine.remedies(), "");
}
