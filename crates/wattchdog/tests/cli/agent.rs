//! Agents and their listener, with no cluster behind it. `tests/live/gate` has the rest.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use wattchdog_health::{Evidence, Judge, Profile, read};
use wattchdog_sim::gate::{Flaw, Host};

use crate::machine::{Machine, TOKEN};
use crate::mock::{Answer, Mock, ok};
use crate::sandbox::{Running, Sandbox, free_port};
use crate::sysfs::Sysfs;

const LEAST: &str = "[gate.agents]\nlisten = '127.0.0.1:0'\ntoken_file = 'token'\n";

fn sandbox() -> Sandbox {
    let (sandbox, api) = (
        Sandbox::new().env("KUBECONFIG", "kubeconfig"),
        Mock::listen(None),
    );
    let clusters = format!(
        "clusters: [{{name: a, cluster: {{server: '{}'}}}}]",
        api.url
    );
    sandbox.write(
        "kubeconfig",
        format!("current-context: a\ncontexts: [{{name: a, context: {{cluster: a}}}}]\n{clusters}"),
    );
    sandbox.write("token", format!("\u{feff}{TOKEN}\r\n"));
    sandbox
}

fn serve(sandbox: &Sandbox, config: &str) -> Running {
    sandbox.write("a.toml", config);
    sandbox.start(&["run", "--config", "a.toml"])
}

#[test]
fn an_agent_waits_for_its_driver_and_is_told_what_the_ledger_says() {
    let (sandbox, bad) = (sandbox(), Host::new(2, Flaw::BadCard));
    sandbox
        .run(&["ledger", "condemn", &bad.serial(1), "--reason", "known"])
        .says(0, &[]);
    let service = serve(&sandbox, LEAST);
    let (url, slow) = (service.agents_url(), Machine::new(&sandbox, "slow"));
    let mut agent = slow.agent(&url, &[]);
    assert!(
        agent.wait_for("agent.waiting")["message"]
            .as_str()
            .unwrap()
            .contains("NVIDIA-SMI has failed")
    );
    slow.equip(Host::new(1, Flaw::None));
    assert_eq!(agent.wait_for("agent.cleared")["subject"], "slow");
    assert_eq!(agent.stop(), Some(0));

    let refused = Machine::new(&sandbox, "bad")
        .equip(bad)
        .agent(&url, &[])
        .wait_for("agent.refused");
    assert!(
        refused["message"]
            .as_str()
            .unwrap()
            .contains(&bad.suspect())
    );
}

#[test]
fn a_flapping_link_is_noticed_without_reading_a_gpu() {
    let sandbox = sandbox();
    let service = serve(&sandbox, LEAST);
    let machine = Machine::new(&sandbox, "a").equip(Host::new(1, Flaw::None));
    machine.count_link_failures(40);
    let agent = machine.agent(&service.agents_url(), &[]);
    agent.wait_for("agent.cleared");
    let readings = machine.readings();
    machine.count_link_failures(43);
    let noticed = agent.wait_for("agent.noticed");
    assert!(
        noticed["message"]
            .as_str()
            .unwrap()
            .contains("mlx5_0 port 1 went down"),
        "{noticed}"
    );
    assert_eq!(machine.readings(), readings);
}

#[test]
fn findings_outlast_the_service_and_no_gpu_is_read_for_them() {
    let (sandbox, address) = (sandbox(), format!("127.0.0.1:{}", free_port()));
    let machine = Machine::new(&sandbox, "a").equip(Host::new(1, Flaw::None));
    let agent = machine.agent(&address, &[]);
    agent.wait_for("agent.cut_off");
    machine.log(&Host::xid(7, 79));
    machine.log(&Host::xid(8, 13));
    agent.nth(2, "agent.logged");
    let _service = serve(&sandbox, &LEAST.replace("127.0.0.1:0", &address));
    agent.wait_for("agent.cleared");
    let stored = sandbox.read("state/wattchdog.db") + &sandbox.read("state/wattchdog.db-wal");
    assert!(
        stored.contains("): 79,")
            && !["): 13,", "hush", TOKEN]
                .iter()
                .any(|text| stored.contains(text))
    );
    assert_eq!(machine.readings(), 1);
    machine.log("4,9,5000,-;NVRM: loading NVIDIA UNIX x86_64 Kernel Module");
    assert!(crate::sandbox::comes_true(|| machine.readings() == 2));
}

/// The rules that an agent's identity and hardware answers come to, read one after another as the gate does.
fn rules_of_answers(machine: &Machine, profile: Profile) -> Vec<String> {
    let (service, route) = (Mock::listen(None), |what| {
        format!("/agent/v1/nodes/{}/{what}", machine.name)
    });
    let calls =
        json!({ "calls": [{ "id": 1, "phase": "identity" }, { "id": 2, "phase": "hardware" }] });
    service.set(&route("news"), ok(json!({ "verdict": "go" })));
    service
        .set(&route("wait"), ok(calls))
        .set(&route("answer"), ok("{}"));
    machine.agent(&service.url, &[]).nth(2, "agent.answered");
    let mut evidence = Evidence::default();
    for answer in &service.asked(&route("answer"))[..2] {
        assert!(answer.body["remark"].is_null(), "{}", answer.body);
        read::known(&[answer.body["output"].as_str().unwrap()], &mut evidence);
    }
    let findings = Judge {
        profile,
        ..Judge::default()
    }
    .weigh(&evidence)
    .findings;
    findings
        .into_iter()
        .map(|finding| finding.rule.to_string())
        .collect()
}

#[test]
fn the_hardware_answer_has_the_ports_the_bus_and_an_unread_kernel_log() {
    let sandbox = sandbox();
    let machine = Machine::new(&sandbox, "a").equip(Host::new(1, Flaw::None));
    machine.write("hardware", &crate::check::report(""));
    machine.write(
        "identity",
        &format!(
            "uuid\n{}\n{}\n",
            crate::check::uuid(1),
            crate::check::uuid(2)
        ),
    );
    let rules = |ports| {
        rules_of_answers(
            &machine,
            Profile {
                ports,
                ..Profile::default()
            },
        )
    };
    assert!(rules(None).is_empty());
    assert_eq!(rules(Some(8)), ["port.count"]);

    let sysfs = Sysfs {
        sandbox: &sandbox,
        root: "a",
    };
    (0..8).for_each(|device| sysfs.port(device, true));
    assert!(rules(Some(8)).is_empty());
    sysfs.port(5, false);
    assert_eq!(
        [rules(Some(8)), rules(None)],
        [["port.count"], ["port.down"]]
    );

    sysfs.port(5, true);
    (1..=3).for_each(|card| sysfs.nvidia(&format!("0000:1{card}:00.0"), "nvidia"));
    std::fs::remove_file(sandbox.path("a/dev/kmsg")).unwrap();
    assert_eq!(rules(None), ["gpu.missing", "kernel.unread"]);

    machine.write("hardware", "");
    assert_eq!(rules(Some(9)), ["report.silent"]);
}

#[test]
fn an_agent_needs_no_amd_smi() {
    let sandbox = sandbox().env("LD_LIBRARY_PATH", "lib");
    sandbox.write("lib/libnvidia-ml.so.1", "");
    let machine = Machine::new(&sandbox, "a");
    // Whatever tools this machine has, the agent finds none.
    for tool in ["nvidia-smi", "amd-smi", "rocm-smi"] {
        sandbox.script(&format!("a/usr/bin/{tool}"), "exit 127");
    }
    let sysfs = Sysfs {
        sandbox: &sandbox,
        root: "a",
    };
    let [_, second] = [1, 2].map(|card| sysfs.amd(card));
    let two = || Profile {
        gpus: Some(2),
        ..Profile::default()
    };
    assert!(rules_of_answers(&machine, two()).is_empty());
    sysfs.write(&second, &[("ras/gfx_err_count", "ue: 1\nce: 0")]);
    assert_eq!(rules_of_answers(&machine, two()), ["amd.uncorrectable"]);
}

#[test]
fn over_tls_both_ends_must_be_who_they_say() {
    let sandbox = sandbox();
    for name in ["own", "other"] {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        sandbox.write(&format!("{name}.crt"), pair.cert.pem());
        sandbox.write(&format!("{name}.key"), pair.signing_key.serialize_pem());
    }
    sandbox.write("wrong", "not-the-token-of-this-fleet");
    let service = serve(
        &sandbox,
        &format!("{LEAST}tls_cert = 'own.crt'\ntls_key = 'own.key'"),
    );
    let (url, machine) = (
        service.agents_url(),
        Machine::new(&sandbox, "a").equip(Host::new(1, Flaw::None)),
    );
    machine
        .agent(&url, &["--ca-file", "own.crt"])
        .wait_for("agent.cleared");
    for (flags, why) in [
        (&["--ca-file", "other.crt"][..], "TLS failed"),
        (
            &["--ca-file", "own.crt", "--token-file", "wrong"],
            "status 401",
        ),
    ] {
        let agent = machine.agent(&url, flags);
        assert!(
            agent.wait_for("agent.cut_off")["message"]
                .as_str()
                .unwrap()
                .contains(why),
            "{}",
            agent.output()
        );
    }
}

#[test]
fn a_token_that_a_server_echoes_is_not_printed() {
    let (sandbox, mock) = (sandbox(), Mock::listen(None));
    for what in ["news", "wait"] {
        mock.set(
            &format!("/agent/v1/nodes/a/{what}"),
            Answer::Body(403, format!(r#"{{"error": "bad {TOKEN}"}}"#)),
        );
    }
    let agent = Machine::new(&sandbox, "a").agent(&mock.url, &[]);
    agent.wait_for("agent.cut_off");
    assert!(agent.output().contains("bad [secret]"));
}

#[test]
fn a_message_that_cannot_be_taken_is_told_why() {
    let sandbox = sandbox();
    let service = serve(&sandbox, LEAST);
    let post = |path: &str, body: &str| {
        let mut socket = TcpStream::connect(service.agents_url().replace("http://", "")).unwrap();
        let head =
            format!("POST {path} HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\nConnection: close");
        let _ = write!(
            socket,
            "{head}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut reply = Vec::new();
        let _ = socket.read_to_end(&mut reply);
        String::from_utf8(reply).unwrap()
    };
    for (path, body, parts) in [
        ("/agent/v2/nodes/a/news", "{}", ["404", "version 1"]),
        (
            "/agent/v1/nodes/A%20b/news",
            "{}",
            ["400", "no node's name"],
        ),
        (
            "/agent/v1/nodes/a/news",
            r#"{"boot": "b"}"#,
            ["400", "identity"],
        ),
        (
            "/agent/v1/nodes/a/news",
            r#"{"boot": "", "identity": ""}"#,
            ["400", "1 to 64 bytes"],
        ),
        (
            "/agent/v1/nodes/a/wait",
            &" ".repeat(2000),
            ["413", "1024 bytes"],
        ),
        (
            "/agent/v1/nodes/a/news",
            r#"{"boot": "b", "identity": "", "later": 1}"#,
            ["200", "wait"],
        ),
    ] {
        let reply = post(path, body);
        assert!(parts.iter().all(|part| reply.contains(part)), "{reply}");
    }
}

#[test]
fn a_mistake_in_the_fleets_settings_names_its_line_and_its_cause() {
    let sandbox = sandbox();
    sandbox.write("job.yaml", "\u{feff}containers:\r\n  - image: a\r\n");
    sandbox.write(
        "whole.yaml",
        "kind: Pod\nspec: {containers: [{image: a}]}\n",
    );
    sandbox.write("torn.yaml", "containers:\n  - image: a\n  b: c\n");
    sandbox.write("short", "1234");
    let agents = "[gate]\nagents = {listen = '0.0.0.0:1', token_file = 'token'}\n";
    let pods = "[[watch]]\nselector = 'a=b'\n";
    for (config, parts) in [
        (
            "[gate]\nagents = {listen = '127.0.0.1:1'}".to_owned(),
            ["line 2", "service_account or a token_file"],
        ),
        (
            agents.replace("token_file", "service_account"),
            ["line 2", "NAMESPACE/NAME"],
        ),
        (
            agents.replace("}", ", tls_key = 'a'}"),
            ["line 2", "both tls_cert and tls_key"],
        ),
        (
            agents.replace("'token'", "'short'"),
            ["short", "at least 16"],
        ),
        (
            format!("{agents}jobs.network = 'whole.yaml'"),
            ["whole.yaml", "a Pod's spec"],
        ),
        (
            format!("{agents}jobs.network = 'torn.yaml'"),
            ["a.toml, line 3", "torn.yaml, line 3"],
        ),
        (
            format!("{agents}jobs.network = 'job.yaml'\ncommands.network = 'a'"),
            ["line 3", "not both"],
        ),
        (
            format!("{agents}conditions = {{Xid = 'ok'}}"),
            ["line 3", "each value must be"],
        ),
        (
            format!("{agents}conditions = {{'Xid=no' = 'reset'}}"),
            ["line 3", "=False"],
        ),
        (format!("{agents}floor = '80'"), ["line 3", "80%"]),
        (
            format!("{pods}url = 'http://llm:8000/{{ip}}'"),
            ["line 3", "a Service would answer"],
        ),
        (
            format!("{pods}url = '{{ip}}:1'\nmetrics_url = 'http://llm/metrics'"),
            ["line 4", "a Service would answer"],
        ),
        (
            format!("{pods}url = '{{ip}}:1'\ndelete_pods = true\nrestore = 'a'"),
            ["line 4", "not both"],
        ),
        (
            format!("{pods}url = '{{ip}}:1'\nnamespace = '../a'"),
            ["line 4", "not a valid namespace"],
        ),
        (
            "[[watch]]\nurl = '{ip}:1'\nselector = ' '".into(),
            ["line 3", "every pod"],
        ),
        (
            "[[watch]]\nurl = 'a:1'\ndelete_pods = true".into(),
            ["line 3", "needs a selector"],
        ),
    ] {
        sandbox.write("a.toml", config);
        sandbox.line("validate a.toml").says(2, &parts);
    }
    sandbox.write(
        "a.toml",
        format!("{agents}jobs.network = 'job.yaml'\n{pods}url = '{{ip}}:1'"),
    );
    sandbox.line("validate a.toml").says(
        0,
        &[
            "in the clear",
            "identity, host, hardware, network",
            "1 subject",
        ],
    );
}
