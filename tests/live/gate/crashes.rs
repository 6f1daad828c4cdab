//! `kill -9` at every call that the gate makes to Kubernetes, to AWS or to a node.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use serde_json::Value;
use wattchdog_sim::gate::Flaw;

use crate::emulator::{is_running, launch};
use crate::pool::*;
use crate::relay::relay;
use crate::sandbox::signal;
use crate::setting;

/// Kills the gate as it makes call number `fatal`, which then takes effect or is lost. Returns how
/// many calls the first process made.
fn story(fatal: usize, takes_effect: bool) -> usize {
    let (calls, pid) = (
        Arc::new(AtomicUsize::new(0)),
        Arc::new(OnceLock::<String>::new()),
    );
    let (counted, victim) = (calls.clone(), pid.clone());
    let hook = move |_: &str| {
        let is_fatal = counted.fetch_add(1, SeqCst) + 1 == fatal;
        is_fatal.then(|| signal("KILL", victim.wait()))?;
        (!takes_effect).then(|| (500, String::new()))
    };
    let (aws, step) = (
        relay(&setting("AWS"), hook.clone()),
        relay(&setting("API"), hook.clone()),
    );
    let pool = Pool::new()
        .with_api_relay(hook)
        .env("AWS_ENDPOINT_URL", &aws);
    let (hosts, instances) = ([Flaw::BadCard, Flaw::None].map(host), [launch(), launch()]);
    let [bad, good] = [0, 1].map(|at| pool.join_as(&at.to_string(), hosts[at], &instances[at]));
    let phases = ["identity", "diagnostics"].map(|phase| {
        format!("commands.{phase} = 'curl -fsS -o /dev/null {step}/readyz && {PDSH}'\n")
    });
    // After a restart, the one good node must serve as the control.
    let settings = format!("terminate_with = 'aws'\nfloor = '0%'\n{}", phases.concat());

    let mut gate = pool.start(&settings);
    pid.set(gate.pid()).unwrap();
    let is_done = || {
        condition(&bad, "GPUsHealthy").contains("Terminated")
            && condition(&good, "GPUsHealthy").starts_with("True")
    };
    until(&gate, "it ends or is killed", || {
        calls.load(SeqCst) >= fatal || is_done()
    });
    let made = calls.load(SeqCst);
    if made >= fatal {
        until(&gate, "it is dead", || {
            pool.sandbox.line("status --json").json()["gates"][0]["watcher_state"] == "died"
        });
        assert!(
            taints(&bad).contains(&GATE.into())
                && (taints(&good).contains(&GATE.into()) || pool.runs("diagnostics", &good) == 1)
        );
        assert!(is_running(&instances[0]) || pool.card(hosts[0]) == "condemned");
        gate = pool.start(&settings);
        until(
            &gate,
            &format!("it ends after a kill at call {fatal}"),
            is_done,
        );
    }
    assert_eq!(
        instances.each_ref().map(|id| is_running(id)),
        [false, true],
        "call {fatal}"
    );
    assert_eq!(
        (hosts.map(|host| pool.card(host)), taints(&good).len()),
        (["condemned", "seen"].map(String::from), 0)
    );
    assert!(pool.runs("diagnostics", &good) >= 1 && taints(&bad).contains(&GATE.into()));
    made
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_kill_at_any_call_admits_nobody_untested_forgets_nobody_and_ends_no_good_node() {
    let calls = story(usize::MAX, true);
    assert!(calls >= 18, "{calls}");
    thread::scope(|scope| {
        for takes_effect in [true, false] {
            scope.spawn(move || (1..=calls).for_each(|fatal| _ = story(fatal, takes_effect)));
        }
    });
}

/// A paused gate sends it on waking, and a network that was cut delivers it when it is whole again.
#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn an_untainting_that_arrives_after_a_successor_has_kept_the_node_back_is_refused() {
    let delayed = Arc::new(Mutex::new(None::<Value>));
    let noted = delayed.clone();
    let pool = Pool::new().with_api_relay(move |request| {
        let patch = request.split_once("\r\n\r\n")?.1;
        patch.contains(r#""remove""#).then(|| {
            *noted.lock().unwrap() = serde_json::from_str(patch).ok();
            (503, String::new())
        })
    });
    let name = pool.join("a", host(Flaw::None));
    let gate = pool.start("");
    until(&gate, "only our taint is left", || {
        node(&name)["spec"]["taints"][1].is_null()
    });
    *delayed.lock().unwrap() = None;
    until(&gate, "it has sent the patch", || {
        delayed.lock().unwrap().is_some()
    });
    drop(gate);

    let successor = pool.start("commands.hardware = 'true'");
    until_shown(&successor, &name, "KeptBack");
    let patch = delayed.lock().unwrap().take().unwrap();
    let reply = api(
        "PATCH",
        &format!("/api/v1/nodes/{name}"),
        "json-patch+json",
        &patch,
    );
    assert!(
        reply["code"] == 422 && taints(&name).contains(&GATE.into()),
        "{reply}"
    );
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_deletion_that_arrives_after_a_successor_has_held_the_node_is_refused() {
    let delayed = Arc::new(Mutex::new(None::<Value>));
    let noted = delayed.clone();
    let pool = Pool::new().with_api_relay(move |request| {
        let options = request
            .strip_prefix("DELETE /api/v1/nodes/")?
            .split_once("\r\n\r\n")?
            .1;
        *noted.lock().unwrap() = serde_json::from_str(options).ok();
        Some((503, String::new()))
    });
    let name = pool.join("a", pool.condemn(host(Flaw::BadCard)));
    let gate = pool.start("terminate_with = 'delete-node'");
    until(&gate, "it has sent the deletion", || {
        delayed.lock().unwrap().is_some()
    });
    drop(gate);

    let successor = pool.start("");
    successor.wait_for("gate.started");
    pool.sandbox
        .line(&format!("gate hold {name} --reason evidence"))
        .says(0, &[]);
    until_shown(&successor, &name, "evidence");
    let options = delayed.lock().unwrap().take().unwrap();
    let reply = api("DELETE", &format!("/api/v1/nodes/{name}"), "json", &options);
    assert!(
        reply["code"] == 409 && taints(&name).contains(&GATE.into()),
        "{reply}"
    );
}
