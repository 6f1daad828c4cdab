//! Two services on one PostgreSQL.

use std::collections::BTreeSet;
use std::time::Instant;

use serde_json::Value;
use wattchdog_sim::gate::Flaw;

use crate::machine::{Machine, TOKEN};
use crate::mock::*;
use crate::pool::*;
use crate::sandbox::Running;

const WAVE: usize = 1000;
/// Two cards for each node. The second of every 40th has failed.
const TOOL: &str = r#"sleep 0.5; awk -F- '{ print $0 ": uuid, remapped_rows.failure"; for (card = 0; card < 2; card++)
    printf "%s: GPU-1b2c3d4e-5f60-4d1e-8a7b-%08x%02xc7, %s\n", $0, $NF, card,
        ENVIRON["WATTCHDOG_PHASE"] == "hardware" && card && $NF % 40 == 0 ? "Yes" : "No" }'"#;

fn wave(pool: &Pool) {
    std::thread::scope(|scope| {
        for first in 1..=4 {
            scope.spawn(move || {
                for number in (first..=WAVE).step_by(4) {
                    let mut manifest =
                        pool.manifest(&pool.name(&number.to_string()), &format!("i-{number}"));
                    manifest["metadata"]["labels"]["karpenter.k8s.aws/instance-gpu-count"] =
                        "2".into();
                    create("/api/v1/nodes", &manifest);
                }
            });
        }
    });
}

fn subjects(services: [&Running; 2], kind: &str) -> BTreeSet<String> {
    services
        .iter()
        .flat_map(|service| service.events(kind))
        .map(|event| event["subject"].as_str().unwrap().into())
        .collect()
}

/// The leader gets `signal` in the middle of a wave, and of a restore.
fn fail_over(signal: &str) {
    let (pool, server) = (
        Pool::new().env("WATTCHDOG_STATE", &database()),
        Mock::vllm(),
    );
    wave(&pool);
    pool.sandbox.script("tool", TOOL);
    // The wave waits for the restore to begin, which lasts until the signal.
    let identity = "until [ -e restores ]; do sleep 0.1; done; ./tool";
    let restore = "echo >>restores; until [ -e signalled ]; do sleep 0.1; done; touch cured";
    let config = format!(
        "[gate]\nenforce = true\nselector = 'pool={}'\nparallel = 4\n{WITH_COMMAND}\n\
         commands.identity = '{identity}'\ncommands.hardware = './tool'\n\
         [[watch]]\nname = 'llm'\nurl = '{}'\nrestore = '{restore}'\ntick = '100ms'\nprobe_every = '300ms'\ngrace = '0s'",
        pool.label, server.url
    );
    pool.sandbox.write("config.toml", config);
    let start = || pool.sandbox.start(&["run", "--config", "config.toml"]);
    let leader = start();
    leader.wait_for("probe.healthy");
    leader.wait_for("gate.started");
    let replica = start();
    replica.wait_for("gate.standby");
    let cured = pool.sandbox.path("cured");
    server.set(
        CHAT,
        computed(move |_| {
            if cured.exists() {
                completion("Hi")
            } else {
                status(500)
            }
        }),
    );
    leader.nth(400, "gate.admitted");
    leader.signal(signal);
    let signalled = Instant::now();
    pool.sandbox.write("signalled", "");
    assert!(
        leader.events("gate.admitted").len() < 900 && leader.events("restore.finished").is_empty()
    );

    replica.wait_for("gate.started");
    eprintln!(
        "after {signal}, the replica took over in {:.1?}",
        signalled.elapsed()
    );
    if signal == "STOP" {
        // The server is taken over apart from the gate, and a leader that woke in between would keep it.
        replica.wait_for("watch.started");
        leader.signal("CONT");
        leader.wait_for("gate.standby");
        let output = leader.output();
        assert!(
            !output
                .split("gate.standby")
                .last()
                .unwrap()
                .contains("gate.admitted")
        );
    }
    replica.wait_for("restore.recovered");
    let counts = || pool.sandbox.line("status --json").json()["gates"][0]["counts"].clone();
    until(&replica, "the wave is through", || {
        counts() == serde_json::json!({"admitted": 975, "terminated": 25})
    });

    let bad = BTreeSet::from_iter(
        (40..=WAVE)
            .step_by(40)
            .map(|number| pool.name(&number.to_string())),
    );
    let path = format!("/api/v1/nodes?labelSelector=pool={}", pool.label);
    let is_gated = |node: &&Value| node["spec"]["taints"].to_string().contains(GATE);
    let gated: BTreeSet<_> = get(&path)["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(is_gated)
        .map(|node| node["metadata"]["name"].as_str().unwrap().to_owned())
        .collect();
    let ended = pool
        .sandbox
        .read("terminate.log")
        .lines()
        .map(|line| line.split('\t').next().unwrap().to_owned())
        .collect();
    assert_eq!([&gated, &ended], [&bad; 2]);
    assert!(subjects([&leader, &replica], "gate.admitted").is_disjoint(&bad));
    assert_eq!(
        pool.sandbox
            .line("ledger list --json")
            .out
            .matches(r#""status":"condemned""#)
            .count(),
        25
    );
    assert_eq!(pool.sandbox.read("restores"), "\n");
    drop((leader, replica));
    api("DELETE", &path, "", &Value::Null);
}

#[test]
#[ignore = "needs a cluster and PostgreSQL: run tests/live/run"]
fn a_leader_that_is_killed_in_mid_wave_loses_no_verdict_and_repeats_no_restore() {
    fail_over("KILL");
}

#[test]
#[ignore = "needs a cluster and PostgreSQL: run tests/live/run"]
fn nor_does_one_that_is_paused_and_comes_back() {
    fail_over("STOP");
}

#[test]
#[ignore = "needs a cluster and PostgreSQL: run tests/live/run"]
fn a_moved_store_keeps_its_ledger_and_a_replica_that_stands_by_serves_agents() {
    let (pool, url) = (Pool::new(), database());
    let (good, bad) = (host(Flaw::None), pool.condemn(host(Flaw::None)));
    let moved = pool.sandbox.run(&["store", "move", "--to", &url]);
    moved.says(0, &["Copied"]);
    assert!(!moved.out.contains("test-only"));

    let pool = pool.env("WATTCHDOG_STATE", &url);
    pool.sandbox.write("token", TOKEN);
    let agents = "agents = {listen = '127.0.0.1:0', token_file = 'token'}";
    pool.sandbox.write(
        "config.toml",
        format!(
            "[gate]\nenforce = true\nselector = 'pool={}'\n{agents}",
            pool.label
        ),
    );
    let start = || pool.sandbox.start(&["run", "--config", "config.toml"]);
    let leader = start();
    leader.wait_for("gate.started");
    let replica = start();
    replica.wait_for("gate.standby");
    let names = [("good", good), ("bad", bad)].map(|(short, host)| (pool.join(short, host), host));
    let _agents = names.each_ref().map(|(name, host)| {
        Machine::new(&pool.sandbox, name)
            .equip(*host)
            .agent(&replica.agents_url(), &[])
    });
    until_admitted(&leader, &names[0].0);
    until_shown(&leader, &names[1].0, "CondemnedGPU");
}
