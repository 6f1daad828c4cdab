//! Runs the docs' commands as they stand, against a mock server. Those that need more are only parsed, by
//! a test beside the flags, and the live suite runs their like. `tests/guides` runs the guides' commands.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::process::Command;

use strum::VariantArray;
use wattchdog_control::gate::{NodeState, State, Transition};

use crate::manual::{self, ROOT};
use crate::mock::Mock;
use crate::sandbox::Sandbox;

const NEED_MORE: [&str; 14] = [
    "wattchdog init",
    "wattchdog burn",
    "wattchdog fabric",
    "wattchdog reliability",
    "--prometheus",
    "postgres://",
    "--selector",
    "--slurm",
    "--diagnostics",
    "--serve",
    "recordings/",
    "gate",
    "explain gpu-",
    "explain NODE",
];

fn furnished() -> Sandbox {
    let sandbox = Sandbox::new();
    let path = format!(
        "{}:{}",
        sandbox.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    sandbox.script("bin/systemctl", "");
    let link = |target: &str, name| std::os::unix::fs::symlink(target, sandbox.path(name)).unwrap();
    link(env!("CARGO_BIN_EXE_wattchdog"), "bin/wattchdog");
    link(&format!("{ROOT}/examples"), "examples");
    link("examples/requests.log", "access.log");
    let rows = |row: &dyn Fn(u64) -> String| {
        String::from_iter(
            (0..600).map(|minute| format!("{},{}\n", 1_772_409_600 + 60 * minute, row(minute))),
        )
    };
    sandbox.write(
        "power.csv",
        format!(
            "timestamp,device,watts\n{}",
            rows(&|minute| format!("a,{}", 100 + minute))
        ),
    );
    sandbox.write(
        "tokens.csv",
        format!(
            "timestamp,tokens\n{}",
            rows(&|minute| (minute * minute).to_string())
        ),
    );
    let card = "GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f902";
    sandbox.write(
        "ticket.txt",
        format!("uuid, remapped_rows.pending, remapped_rows.failure\n{card}, No, No\n"),
    );
    sandbox.write(
        "results.csv",
        "uuid,model,tflops\na,H100,700\nb,H100,705\nc,H100,698\n",
    );
    sandbox.write("bad-cards.csv", "serial,reason\n1650000000101,worn\n");
    sandbox.env("PATH", &path)
}

#[test]
fn the_commands_work_in_the_order_of_their_pages() {
    let (sandbox, server, mut watchers) = (furnished(), Mock::vllm(), Vec::new());
    let mut commands = manual::commands();
    commands.retain(|(_, command)| !NEED_MORE.iter().any(|need| command.contains(need)));
    assert!(commands.len() > 15);
    for (page, command) in commands {
        let (command, plain) = (
            command.replace("http://127.0.0.1:8080", &server.url),
            sandbox.command(&[]),
        );
        let mut shell = Command::new("sh");
        shell.current_dir(sandbox.path("")).env_clear().envs(
            plain
                .get_envs()
                .filter_map(|(key, value)| Some((key, value?))),
        );
        if command.starts_with("wattchdog watch") {
            shell.args(["-c", &format!("exec {command} \"$0\"")]);
            watchers
                .push_mut(sandbox.spawn(shell))
                .wait_for("probe.healthy");
        } else {
            let output = shell.args(["-c", &command]).output().unwrap();
            // It exits 1 for a card that is condemned.
            let is_good = output.status.success()
                || command.contains("ledger show") && output.status.code() == Some(1);
            assert!(
                is_good,
                "{page}: {command}\n{}{}",
                output.stdout.escape_ascii(),
                output.stderr.escape_ascii()
            );
        }
    }
}

#[test]
fn the_tests_that_the_safety_page_names_exist() {
    let folders = ["crates", "tests"].map(|folder| format!("{ROOT}/{folder}"));
    let found = Command::new("grep")
        .args(["-rhoE", "--include=*.rs", r"fn \w+\("])
        .args(folders)
        .output();
    let functions = String::from_utf8(found.unwrap().stdout).unwrap();
    let page = std::fs::read_to_string(format!("{ROOT}/docs/safety.md")).unwrap();
    let is_name = |text: &&str| text.contains('_') && !text.contains([' ', '/']);
    let names = Vec::from_iter(page.split('`').skip(1).step_by(2).filter(is_name));
    assert!(names.len() > 20);
    for name in names {
        assert!(functions.contains(&format!("fn {name}(")), "{name}");
    }
}

fn reachable_states() -> Vec<NodeState> {
    let mut states = vec![NodeState::Outside];
    let mut visited = 0;
    while let Some(state) = states.get(visited).copied() {
        for next in Transition::VARIANTS
            .iter()
            .filter_map(|transition| state.after(*transition))
        {
            if !states.contains(&next) {
                states.push(next);
            }
        }
        visited += 1;
    }
    states
}

/// The transition function in Mermaid. One that can happen in any state starts from `any`.
fn state_diagram() -> String {
    let mut labels = BTreeMap::<_, Vec<String>>::new();
    let reachable = reachable_states();
    let every = BTreeSet::from_iter(reachable.iter().map(|state| state.name()));
    assert_eq!(
        every.len(),
        State::VARIANTS.len(),
        "a state cannot be reached"
    );
    for transition in Transition::VARIANTS {
        let moves = reachable.iter().filter_map(|state| {
            Some((
                state.name().into_str(),
                state.after(*transition)?.name().into_str(),
            ))
        });
        let mut moves = BTreeSet::from_iter(moves);
        if moves.len() == every.len() {
            moves = moves.into_iter().map(|(_, next)| ("any", next)).collect();
        }
        for route in moves {
            labels
                .entry(route)
                .or_default()
                .push(transition.to_string());
        }
    }
    let mut diagram = String::from("stateDiagram-v2\n    [*] --> outside\n");
    for ((source, next), names) in labels {
        diagram += &format!("    {source} --> {next}: {}\n", names.join(", "));
    }
    diagram
}

#[test]
fn the_state_diagram_is_the_table_of_transitions() {
    let page = std::fs::read_to_string(format!("{ROOT}/docs/architecture.md")).unwrap();
    let diagram = format!("```mermaid\n{}```", state_diagram());
    assert!(
        page.contains(&diagram),
        "docs/architecture.md should have:\n{diagram}"
    );
}
