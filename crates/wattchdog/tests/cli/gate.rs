//! The gate's config and commands, where no cluster is needed. `tests/live/gate` has the rest.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::sandbox::Sandbox;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/gate");
const LEAST: &str = "[gate]\ncommands.identity = 'true'\n";

#[test]
fn the_example_is_valid_however_it_is_saved() {
    let (sandbox, example) = (
        Sandbox::new(),
        std::fs::read_to_string(format!("{EXAMPLES}/config.toml")).unwrap(),
    );
    for text in [
        example.clone(),
        format!("\u{feff}{}", example.replace('\n', "\r\n")),
    ] {
        sandbox.write("a.toml", text);
        sandbox
            .line("validate a.toml")
            .says(0, &["only reports", "identity, hardware, diagnostics"]);
    }
}

#[test]
fn a_mistake_names_its_line_and_its_cause() {
    let sandbox = Sandbox::new();
    for (line, why) in [
        ("batchsize = 5", "unknown field `batchsize`"),
        ("batch_size = 0", "from 1 to 1000"),
        ("platform = 'slurm'", "expected `kubernetes`"),
        ("enforce = 'yes'", "expected a boolean"),
        ("terminate_with = 'command'", "has no terminate command"),
        ("replace = true", "needs a terminate_with"),
        ("taint = 'a b'", "not a valid taint key"),
        (
            "taint = 'node.kubernetes.io/not-ready'",
            "belongs to another controller",
        ),
        ("taint = 'wattchdog/held:NoSchedule'", "must differ"),
        ("budget_share = '5'", "write 5%"),
        ("retry = '0s'", "more than zero"),
        ("aws_region = 'example.org'", "not an AWS region"),
        (
            "checks = [{name = 'a', phase = 'identity', command = 'x'}]",
            "cannot be added to the identity",
        ),
        (
            "checks = [{name = 'host', phase = 'host', command = 'x'}]",
            "not be the name of a phase",
        ),
        (
            "checks = [{name = 'a', phase = 'host'}]",
            "a command or a job",
        ),
        (
            "checks = [{name = 'a', phase = 'host', job = 'x'}]",
            "job works only in",
        ),
        (
            "checks = [{name = 'a', phase = 'network', job = 'missing.yaml'}]",
            "missing.yaml",
        ),
        (
            "checks = [{name = 'a', phase = 'diagnostics', command = 'x', nodes = 2}]",
            "in the network phase",
        ),
        (
            "checks = [{name = 'a', phase = 'network', command = 'x', nodes = 0}]",
            "nodes must be from 1",
        ),
        (
            "checks = [{name = 'a', phase = 'network', command = 'x', bus_bandwidth = 4}]",
            "2 nodes or more",
        ),
        (
            "checks = [{name = 'a', phase = 'host', command = 'x'}, {name = 'a', phase = 'host', command = 'y'}]",
            "two are named",
        ),
        ("commands.diagnostic = 'x'", "unknown variant `diagnostic`"),
    ] {
        sandbox.write("a.toml", format!("{LEAST}{line}\n"));
        sandbox
            .line("validate a.toml")
            .says(2, &["a.toml, line 3", why]);
    }
    sandbox.write("a.toml", "\n[gate]\nenforce = true\n");
    sandbox
        .line("validate a.toml")
        .says(2, &["line 2", "needs an identity command"]);
}

#[test]
fn a_mistake_in_a_later_check_has_that_checks_line() {
    let sandbox = Sandbox::new();
    let first = "[[gate.checks]]\nname = 'a'\nphase = 'host'\ncommand = 'x'\n";
    for second in [
        "name = 'a'\ncommand = 'x'",
        "name = 'b'",
        "name = 'b'\njob = 'missing.yaml'",
    ] {
        sandbox.write(
            "a.toml",
            format!("{LEAST}{first}[[gate.checks]]\nphase = 'network'\n{second}\n"),
        );
        sandbox.line("validate a.toml").says(2, &["a.toml, line 7"]);
    }
}

#[test]
fn a_kubeconfig_that_cannot_be_read_is_refused_without_quoting_it() {
    let sandbox = Sandbox::new().env("KUBECONFIG", "kubeconfig");
    sandbox.write("a.toml", LEAST);
    sandbox
        .line("run --config a.toml")
        .says(2, &["cannot find its cluster", "KUBECONFIG"]);
    for broken in [
        "users: [{name: a, user: {token: hunter2-secret\n",
        "users: hunter2-secret\n",
        "hunter2-secret\n",
    ] {
        sandbox.write("kubeconfig", broken);
        let ran = sandbox.line("run --config a.toml");
        assert!(ran.code == 2 && !ran.err.contains("hunter2"), "{}", ran.err);
    }
}

#[test]
fn a_cluster_that_does_not_answer_is_reported_and_outlasted() {
    let (sandbox, server) = (
        Sandbox::new().env("KUBECONFIG", "kubeconfig"),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let cluster = format!(
        "clusters: [{{name: a, cluster: {{server: 'http://{}'}}}}]",
        server.local_addr().unwrap()
    );
    std::thread::spawn(move || server.incoming().for_each(drop));
    sandbox.write(
        "kubeconfig",
        format!("current-context: a\ncontexts: [{{name: a, context: {{cluster: a}}}}]\n{cluster}"),
    );
    sandbox.write("a.toml", LEAST);
    sandbox
        .line("gate hold gpu-1")
        .says(2, &["no gate has run"]);

    let mut gate = sandbox.start(&["run", "--config", "a.toml"]);
    assert!(
        gate.wait_for("gate.hindered")["message"]
            .as_str()
            .unwrap()
            .starts_with("cannot watch")
    );
    sandbox
        .line("status")
        .says(3, &["cannot watch the cluster's nodes"]);
    assert_eq!(sandbox.line("disarm").err, "");
    sandbox.line("forget gate").says(1, &["stop"]);
    assert_eq!(gate.stop(), Some(0));
    sandbox
        .line("explain gate")
        .says(0, &["was stopped", "cannot watch"]);
    sandbox
        .line("gate hold gpu-1")
        .says(2, &["does not know gpu-1"]);
    sandbox
        .line("gate hold gpu-1 --gate other")
        .says(2, &["no gate is named"]);
    sandbox.line("forget gate").says(0, &[]);
}

/// Runs an example command with a stand-in for the cloud's own tool. Returns its status and the calls.
fn example(script: &str, tool: &str, stand_in: &str, input: &str) -> (Option<i32>, String) {
    let sandbox = Sandbox::new();
    sandbox.write(
        tool,
        format!("#!/bin/sh\necho \"$*\" >>calls\n{stand_in}\ncase $* in *stuck*) exit 1 ;; esac"),
    );
    sandbox.write("input", input);
    std::fs::set_permissions(sandbox.path(tool), std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new(format!("{EXAMPLES}/{script}"));
    command.current_dir(sandbox.path("")).env_clear().env(
        "PATH",
        format!("{}:/usr/bin:/bin", sandbox.path("").display()),
    );
    let status = command
        .stdin(std::fs::File::open(sandbox.path("input")).unwrap())
        .stderr(Stdio::null())
        .status()
        .unwrap();
    (status.code(), sandbox.read("calls"))
}

#[test]
fn the_example_commands_reach_every_instance_and_fail_if_one_does() {
    let gcloud = "case $* in
        *describe*gone*) echo \"The resource 'projects/p/zones/z/instances/gone' was not found\" >&2; exit 1 ;;
        *describe*grouped* | *describe*stray*) echo zones/z/instanceGroupManagers/pool ;;
        *recreate*grouped*) echo SUCCESS ;;
        *recreate*) echo MEMBER_NOT_FOUND ;;
    esac";
    let on_gcp = |names: &[&str]| {
        let lines = String::from_iter(names.iter().map(|name| format!("a\tgce://p/z/{name}\n")));
        example("terminate-gcp", "gcloud", gcloud, &lines)
    };
    let (status, calls) = on_gcp(&["grouped", "gone", "lone"]);
    assert_eq!((status, calls.lines().count()), (Some(0), 5), "{calls}");
    assert!(
        calls.contains("recreate-instances pool --instances grouped --zone z"),
        "{calls}"
    );
    for failing in ["stuck", "stray"] {
        let (status, calls) = on_gcp(&[failing, "lone"]);
        assert!(
            status == Some(1) && calls.contains("instances delete lone"),
            "{calls}"
        );
    }
    let (status, calls) = example("report-gcp", "gcloud", "", "a\tgce://p/z/one\ta, b=c\n");
    assert!(
        status == Some(0) && calls.contains("report-host-as-faulty one --project p --zone z"),
        "{calls}"
    );

    let group = "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute";
    let (status, calls) = example(
        "terminate-azure",
        "az",
        "",
        &format!(
            "a\t{group}/virtualMachineScaleSets/set/virtualMachines/3\nb\t{group}/virtualMachines/vm\n"
        ),
    );
    assert_eq!(status, Some(0));
    assert!(
        calls.contains("--name set --instance-ids 3")
            && calls.contains("vm delete --yes --ids /subscriptions/s/"),
        "{calls}"
    );

    let member = format!("a\t{group}/virtualMachineScaleSets/set/virtualMachines/3\n");
    for (said, status) in [
        (
            "3 is not an active Virtual Machine Scale Set VM instanceId",
            0,
        ),
        ("Denied", 1),
    ] {
        assert_eq!(
            example(
                "terminate-azure",
                "az",
                &format!("echo {said} >&2; exit 1"),
                &member
            )
            .0,
            Some(status)
        );
    }

    let (status, calls) = example(
        "terminate-oci",
        "oci",
        "",
        "a\toci://ocid1.instance.oc1.a\nb\t\n",
    );
    assert!(
        status == Some(1) && calls.contains("terminate --force --instance-id ocid1.instance.oc1.a"),
        "{calls}"
    );
}

#[test]
fn a_check_needs_none_of_the_gates_files() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.toml",
        format!("{LEAST}jobs.diagnostics = 'missing.yaml'"),
    );
    sandbox
        .line("validate a.toml")
        .says(2, &["line 3", "missing.yaml"]);
    assert_eq!(sandbox.line("check --rules --config a.toml").code, 0);
}
