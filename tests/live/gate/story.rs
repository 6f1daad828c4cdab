use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use wattchdog_sim::gate::Flaw;

use crate::emulator::{Group, is_running};
use crate::pool::*;

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_failed_card_comes_back_under_a_new_instance_and_is_refused_untested() {
    let (pool, group, bad) = (Pool::new(), Group::of("4"), host(Flaw::BadCard));
    let first = group.instances();
    let failing = pool.join_as("bad", bad, &first[0]);
    let good = Vec::from_iter(
        (1..4).map(|at| pool.join_as(&format!("good-{at}"), host(Flaw::None), &first[at])),
    );
    let gate = pool.start("terminate_with = 'aws'");
    assert_eq!(gate.wait_for("gate.terminated")["subject"], *failing);
    assert!(!is_running(&first[0]) && pool.card(bad) == "condemned");
    // The emulator has no ReportInstanceStatus, and that blocked nothing.
    assert!(
        gate.wait_for("gate.reported")["message"]
            .as_str()
            .unwrap()
            .contains("was not told")
    );

    let second = group
        .instances()
        .into_iter()
        .find(|id| !first.contains(id))
        .expect("the group sends a replacement");
    let back = pool.join_as("back", bad, &second);
    assert_eq!(gate.nth(2, "gate.terminated")["subject"], *back);
    assert_eq!(
        ["identity", "hardware", "diagnostics"].map(|phase| pool.runs(phase, &back)),
        [1, 0, 0]
    );
    assert!(!is_running(&second) && taints(&back) == [GATE]);
    for (name, instance) in good.iter().zip(&first[1..]) {
        until_admitted(&gate, name);
        assert!(is_running(instance) && condition(name, "Ready").starts_with("True"));
    }

    pool.sandbox
        .line("ledger claim")
        .says(0, &[&bad.suspect(), &first[0], &second, "memory mismatch"]);
    pool.sandbox
        .line("status")
        .says(0, &["5 nodes: 3 admitted, 2 terminated"]);
    pool.sandbox
        .run(&["explain", &back])
        .says(0, &["refused before any test", "at fault", "--evidence"]);
    pool.sandbox
        .run(&["ledger", "show", &bad.suspect(), "--evidence"])
        .says(0, &["DCGM GPU Diagnostic"]);
    until_shown(&gate, &failing, "False Terminated");
    let described = kubectl(&["describe", "node", &failing]);
    let events = described.split("Events:").nth(1).unwrap();
    assert!(
        described.contains("GPUsHealthy")
            && events.contains("HardwareFailed")
            && events.contains(&bad.suspect()),
        "{described}"
    );
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_broken_test_trips_the_breaker_which_outlasts_a_kill_and_waits_for_an_operator() {
    let (pool, hosts) = (Pool::new(), [(); 6].map(|()| host(Flaw::None)));
    let names = Vec::from_iter(
        hosts
            .iter()
            .enumerate()
            .map(|(at, host)| pool.join(&at.to_string(), *host)),
    );
    names
        .iter()
        .zip(hosts)
        .for_each(|(name, host)| pool.equip(name, host, true));
    let settings = format!("{WITH_COMMAND}\nbatch_size = 2\nmax_held = 4");
    let gate = pool.start(&settings);
    gate.nth(6, "gate.refused");
    drop(gate);

    let gate = pool.start(&settings);
    until_admitted(&gate, &pool.join("good", host(Flaw::None)));
    until_shown(
        &gate,
        &pool.join("known", pool.condemn(host(Flaw::BadCard))),
        "the breaker has tripped",
    );
    pool.sandbox
        .line("status")
        .says(1, &["BREAKER TRIPPED", "6 failed"]);
    assert!(
        pool.sandbox.read("terminate.log").is_empty()
            && hosts.iter().all(|host| pool.card(*host) == "seen")
    );
    until(&gate, "four are held", || {
        names
            .iter()
            .filter(|name| taints(name) == [GATE, HELD])
            .count()
            == 4
    });

    names
        .iter()
        .zip(hosts)
        .for_each(|(name, host)| pool.equip(name, host, false));
    pool.sandbox
        .line("gate reset --reason mended")
        .says(0, &["reset the breaker and cleared"]);
    names.iter().for_each(|name| until_admitted(&gate, name));
    assert_eq!(
        gate.wait_for("gate.terminated")["subject"],
        pool.name("known")
    );
    pool.sandbox
        .line("gate reset --reason again")
        .says(1, &["has not tripped"]);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn an_operator_holds_admits_and_retests() {
    let pool = Pool::new();
    let (silent, good) = (
        pool.join("silent", host(Flaw::Silent)),
        pool.join("good", host(Flaw::None)),
    );
    let known = pool.join("known", pool.condemn(host(Flaw::BadCard)));
    let mut gate = pool.start("");
    until_shown(&gate, &silent, "False KeptBack: it gave no answer");
    until_admitted(&gate, &good);
    assert_eq!(taints(&silent), [GATE, HELD]);

    pool.sandbox
        .run(&["gate", "admit", &silent, "--reason", "checked by hand"])
        .says(0, &["let it in"]);
    until_admitted(&gate, &silent);
    pool.sandbox
        .run(&["gate", "admit", &known])
        .says(1, &["ledger pardon"]);
    pool.sandbox
        .line("gate hold nobody")
        .says(1, &["has no node nobody"]);
    pool.sandbox.run(&["gate", "hold", &good]).says(0, &[]);
    until_shown(&gate, &good, "HeldByHand");
    assert_eq!(taints(&good), [GATE, HELD]);

    assert_eq!(gate.stop(), Some(0));
    pool.sandbox
        .run(&["gate", "retest", &good])
        .says(3, &["not running"]);
    let gate = pool.start("");
    until_admitted(&gate, &good);
    assert_eq!(pool.runs("diagnostics", &good), 2);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn without_enforce_nothing_is_written() {
    static WROTE: AtomicBool = AtomicBool::new(false);
    let pool = Pool::new().with_api_relay(|request| {
        WROTE.fetch_or(!request.starts_with("GET "), Relaxed);
        None
    });
    let (known, stranded) = (
        pool.join("known", pool.condemn(host(Flaw::BadCard))),
        pool.join("new", host(Flaw::BadCard)),
    );
    kubectl(&["taint", "node", &known, &format!("{GATE}-")]);
    let before = pool.sandbox.line("ledger export").out;
    let gate = pool.start(&format!("enforce = false\n{WITH_COMMAND}"));
    assert_eq!(gate.wait_for("gate.would_terminate")["subject"], *known);
    assert_eq!(gate.wait_for("gate.would_admit")["subject"], *stranded);
    assert_eq!(gate.wait_for("gate.stranded")["subject"], *stranded);
    pool.sandbox
        .line("status")
        .says(1, &["only reports", "nobody will release it"]);
    assert_eq!(
        (
            pool.sandbox.line("ledger export").out,
            pool.runs("diagnostics", &stranded)
        ),
        (before, 0)
    );
    assert!(!WROTE.load(Relaxed) && pool.sandbox.read("terminate.log").is_empty());
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn real_pdsh_and_clush_leave_no_node_waiting_for_one_that_hangs() {
    for tool in [
        "pdsh -R exec -w -",
        "clush --worker=exec --hostfile /dev/stdin",
    ] {
        let pool = Pool::new();
        let [good, slow, odd] = ["good", "slow", "odd"]
            .map(|name| pool.join(&format!("{name}.ec2.internal"), host(Flaw::None)));
        let script = "case $1 in *slow*) sleep 600 ;; esac; cat nodes/$1/hardware; case $1 in *odd*) exit 3 ;; esac";
        pool.sandbox.write("hardware.sh", script);
        let gate = pool.start(&format!(
            "linger = '500ms'\ntimeouts.hardware = '6s'\ncommands.hardware = '{tool} sh hardware.sh %h'"
        ));
        until_admitted(&gate, &good);
        assert_eq!(pool.state(&slow), "testing", "{}", gate.output());
        until_shown(&gate, &slow, "timed out");
        until_shown(&gate, &odd, "exit code 3");
    }
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_remedy_and_a_report_get_what_they_need_and_a_provider_id_stays_one_field() {
    let pool = Pool::new();
    let (pending, known) = (
        host(Flaw::NeedsReset(true)),
        pool.condemn(host(Flaw::BadCard)),
    );
    let (name, known) = (
        pool.join("pending", pending),
        pool.join_as("known", known, "i-1"),
    );
    let forged = pool.join_as(
        "forged",
        pool.condemn(host(Flaw::BadCard)),
        "i-2\nvictim\ti-3",
    );
    let remedy =
        "read node; echo $WATTCHDOG_VERDICT >remedy.log; sed -i s/Yes/No/ nodes/$node/hardware";
    let gate = pool.start(&format!(
        "{WITH_COMMAND}\ncommands.remedy = '{remedy}'\ncommands.report = 'cat >report.log; false'"
    ));
    until_admitted(&gate, &name);
    assert_eq!(gate.wait_for("gate.terminate_failed")["subject"], *forged);
    gate.wait_for("gate.terminated");
    let line = format!("{known}\taws:///us-east-1a/i-1");
    assert_eq!(
        (
            pool.sandbox.read("remedy.log"),
            pool.sandbox.read("terminate.log")
        ),
        ("reset\n".into(), format!("{line}\n"))
    );
    assert!(
        pool.sandbox
            .read("report.log")
            .starts_with(&format!("{line}\tGPU-"))
    );
}
