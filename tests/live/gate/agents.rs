//! The service and its agents, under the chart's service accounts.

use serde_json::json;
use wattchdog_sim::gate::{Flaw, Host};

use crate::machine::Machine;
use crate::pool::*;
use crate::release::Release;
use crate::sandbox::Running;

/// Speaks for `node`, with the token that these arguments of `kubectl create token` give.
pub fn agent(pool: &Pool, release: &Release, machine: &Machine, token: &str) -> Running {
    let file = format!("token-{}", fastrand::u32(..));
    pool.sandbox
        .write(&file, release.kubectl(&format!("create token {token}")));
    machine.agent(
        &release.url(),
        &["--token-file", &file, "--ca-file", "ca.crt"],
    )
}

pub fn bound(account: &str, pod: &str) -> String {
    format!("{account} --audience wattchdog --bound-object-kind Pod --bound-object-name {pod}")
}

pub fn join<'a>(pool: &'a Pool, short: &str, host: Host) -> Machine<'a> {
    Machine::new(&pool.sandbox, &pool.join(short, host)).equip(host)
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn an_agent_speaks_for_its_own_node_and_no_other() {
    let pool = Pool::new();
    let release = Release::install(
        &pool,
        &json!({"enforce": true, "gate": {"terminate_with": "delete-node"}}),
    );
    let (good, bad) = (
        join(&pool, "good", host(Flaw::None)),
        join(&pool, "bad", pool.condemn(host(Flaw::None))),
    );
    let service = release.serve();
    service.agents_url();
    let [goods, bads] =
        [&good, &bad].map(|machine| bound("wattchdog-agent", &release.agent_pod(&machine.name)));

    let unknown_gpu = json!({"metadata": {"name": "stranger"}, "spec": {"nodeName": good.name, "containers": [{"name": "a", "image": "a"}]}});
    create(
        &format!("/api/v1/namespaces/{}/pods", pool.label),
        &unknown_gpu,
    );
    for (token, why) in [
        (
            bads.clone(),
            format!("403: this token speaks for {}", bad.name),
        ),
        (
            "wattchdog-agent --audience wattchdog".into(),
            "403: this token is not bound".into(),
        ),
        (goods.replace("--audience wattchdog ", ""), "401".into()),
        (bound("default", "stranger"), "401".into()),
    ] {
        let impostor = agent(&pool, &release, &good, &token);
        assert!(
            impostor.wait_for("agent.cut_off")["message"]
                .as_str()
                .unwrap()
                .contains(&why),
            "{}",
            impostor.output()
        );
    }
    assert_eq!(
        (pool.state(&good.name), taints(&good.name)),
        ("waiting".into(), vec![GATE.to_owned()])
    );

    let agents = [
        agent(&pool, &release, &good, &goods),
        agent(&pool, &release, &bad, &bads),
    ];
    until_admitted(&service, &good.name);
    agents[1].wait_for("agent.refused");
    service.wait_for("gate.terminated");
    assert_eq!(node(&bad.name)["code"], 404);
    assert!(
        !pool
            .sandbox
            .read(&format!("{}/calls", bad.name))
            .contains("-q\n")
    );
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_fault_while_the_service_is_away_a_reboot_and_another_monitor_each_bring_a_check() {
    let pool = Pool::new();
    let gate = json!({"floor": "0%", "conditions": {"AcceleratedHardwareReady=False": "condemn"}});
    let release = Release::install(
        &pool,
        &json!({"enforce": true, "gate": gate, "remedy": {"enabled": false}}),
    );
    let host = host(Flaw::None);
    let (machine, service) = (join(&pool, "a", host), release.serve());
    let (name, token) = (
        &machine.name,
        bound("wattchdog-agent", &release.agent_pod(&machine.name)),
    );
    let first = agent(&pool, &release, &machine, &token);
    until_admitted(&service, name);

    drop(service);
    first.wait_for("agent.cut_off");
    machine.log(&Host::xid(5, 119));
    first.wait_for("agent.logged");
    let service = release.serve();
    until_shown(&service, name, "KeptBack: GPU 1");
    pool.sandbox
        .run(&["ledger", "show", &host.suspect()])
        .says(0, &["checked: reset"]);

    drop(first);
    machine.boot("second");
    let _second = agent(&pool, &release, &machine, &token);
    until_admitted(&service, name);

    let monitor_condition = json!({"type": "AcceleratedHardwareReady", "status": "False", "message": format!("{} is bad", host.suspect())});
    api(
        "PATCH",
        &format!("/api/v1/nodes/{name}/status"),
        "strategic-merge-patch+json",
        &json!({"status": {"conditions": [monitor_condition]}}),
    );
    until_shown(
        &service,
        name,
        "it waits for the hardware phase to pass on another node",
    );
    let control = join(&pool, "b", crate::pool::host(Flaw::None));
    let _third = agent(
        &pool,
        &release,
        &control,
        &bound("wattchdog-agent", &release.agent_pod(&control.name)),
    );
    service.wait_for("gate.condemned");
    assert!(pool.card(host) == "condemned" && taints(name).contains(&GATE.to_owned()));
}
