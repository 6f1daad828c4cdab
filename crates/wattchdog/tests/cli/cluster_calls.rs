//! What leaves for Kubernetes and AWS, and what does not, against mocks of both.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};

use crate::check::uuid;
use crate::mock::*;
use crate::pages::call;
use crate::sandbox::{Running, Sandbox, comes_true, signal};

const NODE: &str = "/api/v1/nodes/gpu-1";
const PODS: &str = "/api/v1/namespaces/default/pods";
const POD: &str = "/api/v1/namespaces/default/pods/llm-0";
const INSTANCE: &str = "i-0123456789abcdef0";
const TOKEN: &str = "a-token-of-sixteen-letters";

/// A TLS mock behind a relay, which can pause its client in the middle of a handshake.
struct Trap {
    mock: Mock,
    url: String,
    /// Once this is set, the next connection pauses the victim. It springs once.
    is_set: Arc<AtomicBool>,
    has_sprung: Arc<AtomicBool>,
    victim: Arc<OnceLock<String>>,
}

impl Trap {
    fn new(sandbox: &Sandbox) -> Self {
        let signed = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        sandbox.write("ca.pem", signed.cert.pem());
        let key = PrivateKeyDer::try_from(signed.signing_key.serialize_der()).unwrap();
        #[allow(deprecated, reason = "ring is the provider that the product uses")]
        let tls = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![signed.cert.der().clone()], key);
        let mock = Mock::listen(Some(Arc::new(tls.unwrap())));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let server = mock.url.replace("https://", "");
        let trap = Self {
            mock,
            url,
            is_set: Arc::default(),
            has_sprung: Arc::default(),
            victim: Arc::default(),
        };
        let (is_set, has_sprung, victim) = (
            trap.is_set.clone(),
            trap.has_sprung.clone(),
            trap.victim.clone(),
        );
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if is_set.load(SeqCst) && !has_sprung.load(SeqCst) {
                    signal("STOP", victim.wait());
                    has_sprung.store(true, SeqCst);
                }
                let server = TcpStream::connect(&server).unwrap();
                for (mut from, mut to) in [
                    (client.try_clone().unwrap(), server.try_clone().unwrap()),
                    (server, client),
                ] {
                    std::thread::spawn(move || {
                        let _ = std::io::copy(&mut from, &mut to);
                        to.shutdown(Shutdown::Write)
                    });
                }
            }
        });
        trap
    }

    /// The pause is far shorter than a lease or a permit.
    fn disarm_during_the_pause(&self, sandbox: &Sandbox, service: &Running) {
        self.victim.set(service.pid()).unwrap();
        assert!(
            comes_true(|| self.has_sprung.load(SeqCst)),
            "{}",
            service.output()
        );
        let mut disarm = sandbox
            .command(&["disarm"])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(Duration::from_secs(3));
        service.signal("CONT");
        assert!(disarm.wait().unwrap().success());
    }
}

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new().env("KUBECONFIG", "kubeconfig");
    sandbox
        .env("AWS_ACCESS_KEY_ID", "test")
        .env("AWS_SECRET_ACCESS_KEY", "test-secret")
}

fn use_cluster(sandbox: &Sandbox, url: &str) {
    let trust = if url.starts_with("https") {
        ", certificate-authority: ca.pem"
    } else {
        ""
    };
    let cluster = format!("clusters: [{{name: a, cluster: {{server: '{url}'{trust}}}}}]");
    sandbox.write(
        "kubeconfig",
        format!("current-context: a\ncontexts: [{{name: a, context: {{cluster: a}}}}]\n{cluster}"),
    );
}

/// A watch never has an event.
fn list_or_watch(asked: &Asked, items: Value) -> Answer {
    match asked.query.contains("watch=true") {
        true => Answer::Hang,
        false => ok(json!({"metadata": {"resourceVersion": "1"}, "items": items})),
    }
}

fn conflict() -> Answer {
    Answer::Body(
        409,
        json!({"kind": "Status", "status": "Failure", "code": 409}).to_string(),
    )
}

fn deletions(api: &Mock, path: &str) -> Vec<Value> {
    let deletions = api
        .asked(path)
        .into_iter()
        .filter(|asked| asked.head[0].starts_with("DELETE"));
    deletions
        .map(|asked| asked.body["preconditions"].clone())
        .collect()
}

fn tainted_node() -> Value {
    let taints = ["health-check-NotStarted", "wattchdog/held"]
        .map(|key| json!({"key": key, "effect": "NoSchedule"}));
    json!({
        "metadata": {"name": "gpu-1", "uid": "uid-1", "resourceVersion": "7"},
        "spec": {"providerID": format!("aws:///us-east-1a/{INSTANCE}"), "taints": taints},
    })
}

/// One tainted node, whose card the ledger condemns. It refuses every event, and the first deletion.
fn cluster_with_a_returner(sandbox: &Sandbox) -> Mock {
    let node = Arc::new(Mutex::new(tainted_node()));
    let (api, listed, deleted) = (Mock::listen(None), node.clone(), AtomicUsize::new(0));
    api.set(
        "/api/v1/nodes",
        computed(move |asked| list_or_watch(asked, json!([*listed.lock().unwrap()]))),
    );
    api.set("/api/v1/pods", ok(json!({"items": []})));
    api.set("/api/v1/namespaces/default/events", status(500));
    api.set(
        NODE,
        computed(move |_| {
            if deleted.fetch_add(1, SeqCst) == 0 {
                conflict()
            } else {
                ok("{}")
            }
        }),
    );
    let show = move |asked: &Asked| {
        let mut node = node.lock().unwrap();
        node["status"] = asked.body["status"].clone();
        ok(&*node)
    };
    api.set(&format!("{NODE}/status"), computed(show));
    use_cluster(sandbox, &api.url);
    sandbox
        .line(&format!("ledger condemn {} --reason bad", uuid(1)))
        .says(0, &[]);
    api
}

fn run_gate(sandbox: &Sandbox, settings: &str) -> Running {
    let identity = format!(
        "echo gpu-1: uuid, serial; echo gpu-1: {}, 1650000000101",
        uuid(1)
    );
    let pages = "listen = '127.0.0.1:0'\ntoken_file = 'token'";
    sandbox.write("token", TOKEN);
    sandbox.write(
        "c.toml",
        format!(
            "{pages}\n[gate]\nname = 'east'\nenforce = true\ncommands.identity = '{identity}'\n{settings}"
        ),
    );
    sandbox.start(&["run", "--config", "c.toml"])
}

#[test]
fn a_gate_that_is_disarmed_by_its_name_terminates_nothing_until_it_is_armed() {
    let sandbox = sandbox().env("TMPDIR", "/nonexistent");
    let _api = cluster_with_a_returner(&sandbox);
    let terminate = "commands.terminate = 'cat >terminated'\nterminate_with";
    let mut gate = run_gate(&sandbox, "");
    gate.wait_for("gate.refused");
    assert_eq!(
        crate::console::send(
            &gate,
            &crate::console::sign_in(&gate, TOKEN),
            "disarm",
            "name=east&reason=x"
        )
        .0,
        303
    );
    let disarmed = sandbox.line("disarm east");
    assert_eq!((disarmed.code, disarmed.err.as_str()), (0, ""));
    gate.stop();

    let gate = run_gate(&sandbox, &format!("{terminate} = 'command'"));
    assert_eq!(gate.wait_for("gate.refused")["cause"], "stood_down");
    assert!(!sandbox.path("terminated").exists());
    sandbox.line("arm east").says(0, &["lifting 2 stand-downs"]);
    gate.wait_for("gate.terminated");
    assert!(sandbox.read("terminated").contains(INSTANCE));
}

#[test]
fn an_event_that_is_refused_is_warned_of_and_hinders_nothing() {
    let sandbox = sandbox();
    let _api = cluster_with_a_returner(&sandbox);
    let gate = run_gate(&sandbox, "");
    gate.said("could not add an event to gpu-1");
    gate.wait_for("gate.refused");
    assert_eq!(
        sandbox.line("status --json").json()["gates"][0]["hindrances"],
        json!([])
    );
    assert!(gate.events("gate.hindered").is_empty());
}

#[test]
fn a_node_is_deleted_only_as_it_was_read() {
    let sandbox = sandbox();
    let api = cluster_with_a_returner(&sandbox);
    let gate = run_gate(&sandbox, "terminate_with = 'delete-node'");
    assert!(
        comes_true(|| deletions(&api, NODE).len() == 2),
        "{}",
        gate.output()
    );
    assert_eq!(
        deletions(&api, NODE)[1],
        json!({"uid": "uid-1", "resourceVersion": "7"})
    );
}

#[test]
fn a_node_whose_taint_goes_after_its_inspection_is_not_deleted() {
    let sandbox = sandbox();
    let api = cluster_with_a_returner(&sandbox);
    let reads = AtomicUsize::new(0);
    let list = move |asked: &Asked| {
        let mut node = tainted_node();
        // One inspection allows the deletion, and the next read is the deletion's own.
        if asked.query.contains("metadata.name") && reads.fetch_add(1, SeqCst) >= 1 {
            node["spec"]["taints"] = json!([]);
        }
        list_or_watch(asked, json!([node]))
    };
    api.set("/api/v1/nodes", computed(list));
    let gate = run_gate(&sandbox, "terminate_with = 'delete-node'");
    assert!(
        gate.wait_for("gate.terminate_failed")["message"]
            .as_str()
            .unwrap()
            .contains("taken its taint off")
    );
    assert!(deletions(&api, NODE).is_empty());
}

#[test]
fn a_termination_that_a_pause_catches_in_the_http_client_does_not_leave() {
    let sandbox = sandbox();
    let _api = cluster_with_a_returner(&sandbox);
    let aws = Trap::new(&sandbox);
    let is_set = aws.is_set.clone();
    let answer = move |asked: &Asked| {
        let action = asked
            .raw_body
            .trim_start_matches("Action=")
            .split('&')
            .next()
            .unwrap();
        is_set.fetch_or(action == "DescribeInstances", SeqCst);
        let item = format!(
            "<instanceId>{INSTANCE}</instanceId><instanceState><name>running</name></instanceState>"
        );
        ok(format!(
            "<{action}Response><item>{item}</item></{action}Response>"
        ))
    };
    aws.mock.set("/", computed(answer));
    let sandbox = sandbox
        .env("AWS_ENDPOINT_URL", &aws.url)
        .env("SSL_CERT_FILE", "ca.pem");
    let gate = run_gate(&sandbox, "terminate_with = 'aws'");
    aws.disarm_during_the_pause(&sandbox, &gate);

    let has_left = || {
        aws.mock
            .asked("/")
            .iter()
            .any(|asked| asked.raw_body.contains("=TerminateInstances"))
    };
    assert!(comes_true(
        || has_left() || !gate.events("gate.refused").is_empty()
    ));
    assert!(
        !has_left() && gate.output().contains("this process was paused"),
        "{}",
        gate.output()
    );
    sandbox.line("arm");
    assert!(comes_true(has_left), "{}", gate.output());
}

/// Its pod has passed once and then become a zombie. `pod` is given each request for the list, and the pod to change.
fn watch_a_zombie_pod(
    sandbox: &Sandbox,
    api: &Mock,
    pod: impl Fn(&Asked, &mut Value) + Send + Sync + 'static,
) -> Running {
    let list = move |asked: &Asked| {
        let owners = json!([{"kind": "ReplicaSet", "controller": true}]);
        let metadata = json!({"name": "llm-0", "uid": "uid-0", "resourceVersion": "7", "ownerReferences": owners});
        let mut listed =
            json!({"metadata": metadata, "status": {"phase": "Running", "podIP": "127.0.0.1"}});
        pod(asked, &mut listed);
        list_or_watch(asked, json!([listed]))
    };
    api.set(PODS, computed(list));
    let server = Mock::vllm();
    let flags = [
        "--selector",
        "app=llm",
        "--namespace",
        "default",
        "--delete-pods",
        "--restores-per-hour",
        "1",
    ];
    let watcher = sandbox.watch(&server.url.replace("127.0.0.1", "{ip}"), &flags);
    watcher.wait_for("probe.healthy");
    server.set(CHAT, status(500));
    watcher
}

#[test]
fn a_pods_deletion_that_a_pause_catches_in_the_http_client_does_not_leave() {
    let sandbox = sandbox();
    let api = Trap::new(&sandbox);
    use_cluster(&sandbox, &api.url);
    let is_set = api.is_set.clone();
    // Only the last look before a deletion has this.
    let spring = move |asked: &Asked, _: &mut Value| {
        _ = is_set.fetch_or(asked.query.contains("fieldSelector"), SeqCst)
    };
    let watcher = watch_a_zombie_pod(&sandbox, &api.mock, spring);
    api.disarm_during_the_pause(&sandbox, &watcher);
    let finished = watcher.wait_for("restore.finished");
    assert!(
        finished["result"] == "not_started" && deletions(&api.mock, POD).is_empty(),
        "{finished}"
    );
}

#[test]
fn a_pod_that_changed_on_the_way_is_deleted_unless_it_has_restarted() {
    for (restarts, versions, result) in [
        (0, json!(["7", "8"]), "succeeded"),
        (1, json!(["7"]), "failed"),
    ] {
        let (sandbox, api) = (sandbox(), Mock::listen(None));
        use_cluster(&sandbox, &api.url);
        let is_current = |asked: &Asked| asked.body["preconditions"]["resourceVersion"] == "8";
        api.set(
            POD,
            computed(move |asked| {
                if is_current(asked) {
                    ok("{}")
                } else {
                    conflict()
                }
            }),
        );
        let watcher = watch_a_zombie_pod(&sandbox, &api, move |asked, pod| {
            if asked.query.contains("metadata.name") {
                pod["metadata"]["resourceVersion"] = json!("8");
                pod["status"]["containerStatuses"] = json!([{"restartCount": restarts}]);
            }
        });
        assert_eq!(watcher.wait_for("restore.finished")["result"], result);
        let sent = Vec::from_iter(
            deletions(&api, POD)
                .iter()
                .map(|sent| sent["resourceVersion"].clone()),
        );
        assert_eq!(json!(sent), versions);
    }
}

#[test]
fn a_gates_actions_and_latencies_are_counted_and_its_debug_lines_hold_no_secret() {
    let sandbox = sandbox();
    let _api = cluster_with_a_returner(&sandbox);
    let settings = "commands.terminate = 'true'\nterminate_with = 'command'";
    let mut first = run_gate(&sandbox, "");
    first.wait_for("gate.refused");
    first.stop();
    sandbox.write("c.toml", sandbox.read("c.toml") + settings);
    let gate = sandbox.start(&["run", "--config", "c.toml", "--log-level", "debug"]);
    gate.wait_for("gate.terminated");
    let metrics = call(
        &gate,
        "/metrics",
        &[&format!("Authorization: Bearer {TOKEN}")],
        "",
    )
    .1;
    for series in [
        r#"wattchdog_actions_total{kind="terminate",result="succeeded"} 1"#,
        r#"wattchdog_api_call_duration_seconds_count{api="kubernetes",result="ok"}"#,
        r#"wattchdog_commit_duration_seconds_count{loop="gate",result="ok"}"#,
    ] {
        assert!(metrics.contains(series), "{series}\n{metrics}");
    }
    gate.said(r#"debug: gate{name="east"}: API call"#);
    assert!(!gate.output().contains(TOKEN));
}
