//! The service and its agents, under the chart's service accounts.

use std::process::{Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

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

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn while_reviews_queue_up_only_a_new_token_that_the_cluster_has_signed_for_us_passes() {
    static QUEUED: AtomicUsize = AtomicUsize::new(0);
    let pool = Pool::new().with_api_relay(|request| {
        request.contains("tokenreviews").then(|| {
            QUEUED.fetch_add(1, Relaxed);
            std::thread::sleep(Duration::from_secs(20));
            (503, String::new())
        })
    });
    let name = pool.join("a", host(Flaw::None));
    let pod = json!({"metadata": {"name": name}, "spec": {"nodeName": name, "containers": [{"name": "a", "image": "a"}]}});
    create("/api/v1/namespaces/default/pods", &pod);
    let token = |flags: &str| {
        kubectl(&Vec::from_iter(
            ["create", "token"].into_iter().chain(flags.split(' ')),
        ))
        .trim()
        .to_owned()
    };
    let good = token(&bound("default", &name));
    let for_others = token(&bound("default", &name).replace("wattchdog", "others"));
    let forged = format!(
        "{}.{}",
        good.rsplit_once('.').unwrap().0,
        for_others.rsplit_once('.').unwrap().1
    );

    let service =
        pool.start("agents = {listen = '127.0.0.1:0', service_account = 'default/default'}");
    let url = service.agents_url();
    let call = |node: &str, token: &str, seconds: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "-s",
            "--noproxy",
            "*",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "-m",
            seconds,
        ]);
        curl.args([
            "--oauth2-bearer",
            token,
            "--json",
            r#"{"boot": "a", "identity": ""}"#,
        ]);
        curl.arg(format!("{url}/agent/v1/nodes/{node}/news"))
            .stdout(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let crowd = Vec::from_iter((0..64).map(|_| call("a", "a.b.c", "15")));
    until(&service, "the reviews are held up", || {
        QUEUED.load(Relaxed) == 64
    });
    let calls = [
        call(&name, &good, "10"),
        call("other", &good, "10"),
        call(&name, &for_others, "2"),
        call(&name, &forged, "2"),
    ];
    let statuses =
        calls.map(|call| String::from_utf8(call.wait_with_output().unwrap().stdout).unwrap());
    assert_eq!(statuses, ["200", "403", "000", "000"]);
    for mut call in crowd {
        call.kill().unwrap();
        call.wait().unwrap();
    }
}
