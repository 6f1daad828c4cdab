//! A broken test, and a lone bad node.

use wattchdog_sim::gate::Flaw;

use crate::pool::*;

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_test_that_breaks_while_nodes_come_one_by_one_costs_no_node_even_when_it_is_mended() {
    let pool = Pool::new();
    let mut nodes = Vec::from_iter(
        [(); 20]
            .map(|()| host(Flaw::None))
            .into_iter()
            .enumerate()
            .map(|(at, host)| (pool.join(&format!("old{at}"), host), host)),
    );
    let gate = pool.start(WITH_COMMAND);
    nodes
        .iter()
        .for_each(|(name, _)| until_admitted(&gate, name));

    nodes
        .iter()
        .for_each(|(name, host)| pool.equip(name, *host, true));
    for at in 0..8 {
        let (name, host) = (pool.name(&format!("new{at}")), host(Flaw::None));
        pool.equip(&name, host, true);
        create("/api/v1/nodes", &pool.manifest(&name, &format!("i-{at}")));
        until_shown(
            &gate,
            &name,
            "not condemned: it waits for the diagnostics phase to pass",
        );
        nodes.push((name, host));
    }
    pool.sandbox
        .line("status")
        .says(1, &["it waits for the diagnostics phase"]);
    assert!(
        nodes[..20]
            .iter()
            .filter(|(name, _)| !taints(name).is_empty())
            .count()
            <= 2
    );

    nodes
        .iter()
        .for_each(|(name, host)| pool.equip(name, *host, false));
    until_admitted(&gate, &pool.join("after", host(Flaw::None)));
    nodes
        .iter()
        .for_each(|(name, _)| until_admitted(&gate, name));
    assert_eq!(pool.sandbox.read("terminate.log"), "");
    assert!(gate.events("gate.condemned").is_empty() && gate.events("gate.tripped").is_empty());
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_lone_bad_node_is_replaced_after_a_control_on_an_idle_node_and_no_order_admits_it() {
    let (pool, bad) = (Pool::new(), host(Flaw::BadCard));
    let name = pool.join("bad", bad);
    let gate = pool.start(WITH_COMMAND);
    until_shown(&gate, &name, "it waits for the diagnostics phase");
    pool.sandbox
        .run(&["gate", "admit", &name])
        .says(1, &["a card has failed", "gate retest"]);
    assert_eq!(pool.card(bad), "seen");

    // Nor under a new Node, whose test has not got that far.
    delete(&format!("nodes/{name}"));
    let name = pool.name("back");
    pool.equip(&name, bad, false);
    pool.sandbox.write(&format!("nodes/{name}/diagnostics"), "");
    create("/api/v1/nodes", &pool.manifest(&name, "i-back"));
    until_shown(&gate, &name, "KeptBack");
    pool.sandbox
        .run(&["gate", "admit", &name])
        .says(1, &["failed its last test"]);
    drop(gate);
    pool.equip(&name, bad, false);

    let [busy, idle] = ["busy", "idle"].map(|short| pool.join_untainted(short, host(Flaw::None)));
    let pod = serde_json::json!({"metadata": {"name": busy}, "spec": {"nodeName": busy, "containers": [{"name": "a", "image": "a"}]}});
    create("/api/v1/namespaces/default/pods", &pod);
    let gate = pool.start(WITH_COMMAND);
    assert_eq!(gate.wait_for("gate.terminated")["subject"], *name);
    until_admitted(&gate, &idle);
    assert_eq!(
        [&busy, &idle].map(|name| pool.runs("diagnostics", name)),
        [0, 1]
    );
    assert_eq!(
        (pool.card(bad), gate.events("gate.recalled").len()),
        ("condemned".into(), 1)
    );
}
