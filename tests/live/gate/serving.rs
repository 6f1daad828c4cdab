//! Nodes that are in service, or that leave the selector.

use wattchdog_sim::gate::Flaw;

use crate::pool::*;
use crate::sandbox::Running;

/// Alerts are worked out only where someone can see them.
const PAGES: &str = "listen = '127.0.0.1:0'";

/// The latest alert of this name about this node.
#[track_caller]
fn until_alerted(gate: &Running, alert: &str, node: &str) -> String {
    let latest = || {
        gate.events("alert.firing")
            .into_iter()
            .rfind(|event| event["alert"] == alert && event["subject"] == node)
    };
    until(gate, &format!("{alert} fires for {node}"), || {
        latest().is_some()
    });
    latest().unwrap()["message"].as_str().unwrap().to_owned()
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn the_move_from_reporting_to_enforcing_hides_no_bad_card_and_taints_no_good_node() {
    let pool = Pool::new();
    let (failed, known) = (host(Flaw::FailedRemap), pool.condemn(host(Flaw::None)));
    let good = ["a", "b", "c"].map(|short| pool.join_untainted(short, host(Flaw::None)));
    let bad = [("failed", failed), ("known", known)]
        .map(|(short, host)| pool.join_untainted(short, host));
    let mut reporting = pool.start_with(PAGES, "enforce = false");
    reporting.nth(2, "gate.would_terminate");
    reporting.nth(3, "gate.would_admit");
    assert!(until_alerted(&reporting, "GpuFault", &bad[0]).contains(&failed.suspect()));
    assert_eq!(reporting.stop(), Some(0));

    // The floor would spare only one of the five.
    let gate = pool.start_with(PAGES, "");
    for (name, host) in bad.iter().zip([failed, known]) {
        assert!(until_alerted(&gate, "GpuCondemned", name).contains(&host.suspect()));
        assert!(taints(name).contains(&GATE.into()) && pool.card(host) == "condemned");
    }
    good.iter().for_each(|name| until_admitted(&gate, name));
    assert_eq!(gate.events("gate.recalled").len(), 2);
    assert_eq!(pool.sandbox.read("diagnostics.log"), "");
    pool.sandbox
        .line("status")
        .says(1, &["3 admitted, 2 rejected"]);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_node_that_leaves_the_selector_with_the_taint_stays_on_show() {
    let pool = Pool::new();
    let [left, deleted] = ["left", "deleted"].map(|short| pool.join(short, host(Flaw::Silent)));
    let gate = pool.start_with(PAGES, "");
    [&left, &deleted]
        .iter()
        .for_each(|name| until_shown(&gate, name, "KeptBack"));
    delete(&format!("nodes/{deleted}"));
    kubectl(&["label", "node", &left, "pool-"]);
    until_alerted(&gate, "NodeStranded", &left);
    pool.sandbox
        .line("status")
        .says(1, &["has 1 node", "left the selector"]);

    pool.equip(&left, host(Flaw::None), false);
    kubectl(&["label", "node", &left, &format!("pool={}", pool.label)]);
    until_admitted(&gate, &left);
    pool.sandbox.line("status").says(0, &["1 admitted"]);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn orders_over_http_reach_the_gate_and_every_view_ends_with_the_next_step() {
    let pool = Pool::new();
    let name = pool.join_as("a", host(Flaw::Silent), "i-0next");
    pool.sandbox.write("token", crate::machine::TOKEN);
    let gate = pool.start_with(&format!("{PAGES}\ntoken_file = 'token'"), "");
    until_shown(&gate, &name, "KeptBack");
    let order = |verb: &str| {
        let url = format!(
            "{}/api/v1/orders/gate/{verb}",
            gate.said("Pages: ").trim_end_matches('/')
        );
        let body = serde_json::json!({"node": name, "reason": "a look"}).to_string();
        let mut curl = std::process::Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-w",
            " %{http_code}",
            "--oauth2-bearer",
            crate::machine::TOKEN,
            "--json",
            &body,
            &url,
        ]);
        String::from_utf8(curl.output().unwrap().stdout).unwrap()
    };
    assert!(order("hold").ends_with("held it: a look\"} 200"));
    let next = format!("Run `wattchdog gate retest {name}` when you are done with it.");
    until_shown(&gate, &name, &next);
    for line in ["status", "explain i-0next"] {
        let said = pool.sandbox.line(line).out;
        assert!(said.trim_end().ends_with(&next), "{said}");
    }
    assert!(order("retest").ends_with(" 200") && order("admit").ends_with(" 200"));
    until_admitted(&gate, &name);
    assert!(order("admit").ends_with("it does not have the taint\"} 409"));
}
