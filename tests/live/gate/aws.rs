use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use wattchdog_sim::gate::Flaw;

use crate::emulator::{Group, Strictness, all, call, is_running, launch};
use crate::pool::*;
use crate::relay::relay;
use crate::setting;

const AWS: &str = "terminate_with = 'aws'";

fn returner(pool: &Pool, name: &str, instance: &str) -> String {
    pool.join_as(name, pool.condemn(host(Flaw::BadCard)), instance)
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_protected_or_unknown_instance_sinks_no_other_and_is_never_called_gone() {
    let (pool, instances) = (Pool::new(), [(); 4].map(|()| launch()));
    call(
        "ec2",
        "ModifyInstanceAttribute",
        &[
            ("InstanceId", &instances[0]),
            ("DisableApiTermination.Value", "true"),
        ],
    );
    let names = Vec::from_iter(
        instances
            .iter()
            .enumerate()
            .map(|(at, id)| returner(&pool, &at.to_string(), id)),
    );
    let unknown = returner(&pool, "unknown", "i-0123456789abcdef0");
    let gate = pool.start(AWS);
    gate.nth(3, "gate.terminated");
    assert_eq!(
        instances.each_ref().map(|id| is_running(id)),
        [true, false, false, false]
    );
    until_shown(&gate, &names[0], "OperationNotPermitted");
    until_shown(&gate, &unknown, "has no instance i-0123456789abcdef0");
    assert_eq!(gate.events("gate.terminated").len(), 3);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn the_fault_is_reported_first_and_a_throttled_batch_stays_one_call() {
    let (calls, throttled) = (Arc::new(Mutex::new(Vec::new())), AtomicUsize::new(0));
    let seen = calls.clone();
    let url = relay(&setting("AWS"), move |request| {
        let body = request.split("\r\n\r\n").nth(1)?;
        seen.lock().unwrap().push(body.to_owned());
        let slow_down = "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>";
        match body {
            _ if body.contains("=ReportInstanceStatus") => {
                Some((200, "<ReportInstanceStatusResponse/>".into()))
            }
            _ if body.contains("=TerminateInstances") && throttled.fetch_add(1, Relaxed) < 5 => {
                Some((503, slow_down.into()))
            }
            _ => None,
        }
    });
    let (pool, instances) = (
        Pool::new().env("AWS_ENDPOINT_URL", &url),
        [(); 3].map(|()| launch()),
    );
    instances
        .iter()
        .enumerate()
        .for_each(|(at, id)| _ = returner(&pool, &at.to_string(), id));
    let gate = pool.start(AWS);
    gate.nth(3, "gate.terminated");

    let calls = calls.lock().unwrap();
    assert!(
        calls[..3]
            .iter()
            .all(|call| call.contains("Status=impaired") && call.contains("GPU-")),
        "{calls:?}"
    );
    let terminations = Vec::from_iter(
        calls
            .iter()
            .filter(|call| call.contains("=TerminateInstances")),
    );
    assert!(
        terminations.len() == 6
            && terminations
                .iter()
                .all(|call| call.contains("InstanceId.3=")),
        "{terminations:?}"
    );
    assert!(!instances.iter().any(|id| is_running(id)));
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn a_held_instance_leaves_its_group_and_runs_until_its_replacement_joins() {
    let (pool, group) = (Pool::new(), Group::of("1"));
    let old = group.instances().remove(0);
    returner(&pool, "old", &old);
    let gate = pool.start(&format!("{AWS}\nhold_for_replacement = '10m'"));
    gate.wait_for("gate.quarantined");
    let new = group.instances();
    assert!(
        is_running(&old) && new.len() == 1 && new[0] != old,
        "{new:?}"
    );
    pool.join_as("new", host(Flaw::None), &new[0]);
    gate.wait_for("gate.terminated");
    assert!(!is_running(&old) && group.instances() == new);
}

#[test]
#[ignore = "needs a cluster: run tests/live/run"]
fn calls_are_signed_and_the_example_policy_is_enough() {
    let user = [("UserName", "gate")];
    let policy = include_str!("../../../examples/gate/aws-policy.json");
    call("iam", "CreateUser", &user);
    call(
        "iam",
        "PutUserPolicy",
        &[user[0], ("PolicyName", "gate"), ("PolicyDocument", policy)],
    );
    let keys = call("iam", "CreateAccessKey", &user);
    let [id, secret] = ["AccessKeyId", "SecretAccessKey"].map(|tag| all(&keys, tag).remove(0));
    let instances = [launch(), Group::of("1").instances().remove(0)];

    let pool = Pool::new()
        .env("AWS_ACCESS_KEY_ID", &id)
        .env("AWS_SECRET_ACCESS_KEY", "wrong-secret");
    instances
        .iter()
        .enumerate()
        .for_each(|(at, id)| _ = returner(&pool, &at.to_string(), id));
    let strictness = Strictness::begin();
    let gate = pool.start(AWS);
    assert!(
        gate.wait_for("gate.terminate_failed")["message"]
            .as_str()
            .unwrap()
            .contains("AuthFailure"),
        "{}",
        gate.output()
    );
    drop(gate);
    let pool = pool.env("AWS_SECRET_ACCESS_KEY", &secret);
    let gate = pool.start(AWS);
    gate.nth(2, "gate.terminated");
    drop(strictness);
    assert!(!instances.iter().any(|id| is_running(id)) && !gate.output().contains(&secret));
}
