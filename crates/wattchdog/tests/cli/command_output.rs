//! Output and full disks: what other commands print cannot fill one, and what we print is not lost in silence.

use std::fs::File;

use crate::mock::*;
use crate::sandbox::{Running, Sandbox, comes_true, signal};

const MEGABYTE: u64 = 1 << 20;

fn restore_once(sandbox: &Sandbox, command: &str) -> Running {
    let mock = Mock::vllm();
    let watcher = sandbox.watch(
        &mock.url,
        &["--restore", command, "--restores-per-hour", "1"],
    );
    watcher.wait_for("probe.healthy");
    mock.set(CHAT, status(500));
    watcher
}

/// Waits until the test has made this file, or its folder has gone.
fn until(file: &str) -> String {
    format!("until [ -e {file} ] || [ ! -e state ]; do sleep 0.05; done")
}

/// Prints 20 MB, and notes how much of that is on disk.
const FLOOD: &str = "exec 3>&1; head -c 20000000 /dev/zero; stat -L -c %s /dev/fd/3 >>size";

#[test]
fn neither_a_restore_nor_the_server_that_it_leaves_can_fill_the_disk() {
    let sandbox = Sandbox::new();
    let server = format!(
        "{}; yes | head -n 10000000 && echo last-words && touch done; {}",
        until("go"),
        until("end")
    );
    let mut watcher = restore_once(&sandbox, &format!("{FLOOD}; echo started; ({server}) &"));
    let finished = watcher.wait_for("restore.finished");
    assert!(finished["output"].as_str().unwrap().ends_with("started\n"));
    assert_eq!(sandbox.read("size"), "0\n");
    assert_eq!(watcher.stop(), Some(0));

    let log = std::path::Path::new(finished["output_file"].as_str().unwrap());
    sandbox.write("go", "");
    assert!(comes_true(|| {
        let text = std::fs::read(log).unwrap();
        assert!(text.len() as u64 <= 2 * MEGABYTE);
        text.ends_with(b"last-words\n") && sandbox.path("done").exists()
    }));
    sandbox.write("end", "");
    assert!(comes_true(|| {
        let text = std::fs::read(log).unwrap();
        text.len() <= 65_537 && text.ends_with(b"last-words\n")
    }));
}

#[test]
fn a_restore_and_a_check_command_run_without_a_temporary_folder() {
    let sandbox = Sandbox::new().env("TMPDIR", "/nonexistent");
    let server = format!("{}; head -c 1000000 /dev/zero && touch done", until("go"));
    let watcher = restore_once(&sandbox, &format!("echo started; ({server}) &"));
    let finished = watcher.wait_for("restore.finished");
    assert!(
        finished["result"] == "succeeded" && finished["output"] == "started\n",
        "{finished}"
    );
    sandbox.write("go", "");
    assert!(comes_true(|| sandbox.path("done").exists()));
    drop(watcher);

    let command = format!(
        "[ -e size ] && exit; {FLOOD}; ({}; echo late && touch lived) & echo; echo why; exit 3",
        until("on")
    );
    let watcher = sandbox.watch(
        &Mock::vllm().url,
        &["--check-command", &command, "--check-timeout", "60s"],
    );
    assert_eq!(
        watcher.wait_for("check.dirty")["detail"],
        "the check command exited with status 3: why"
    );
    assert_eq!(sandbox.read("size"), "0\n");
    sandbox.write("on", "");
    assert!(comes_true(|| sandbox.path("lived").exists()));
}

#[test]
fn a_command_can_still_print_after_its_watcher_was_killed() {
    let sandbox = Sandbox::new();
    let watcher = restore_once(
        &sandbox,
        &format!(
            "touch begun; {}; {FLOOD} && echo && touch done",
            until("go")
        ),
    );
    assert!(comes_true(|| sandbox.path("begun").exists()));
    drop(watcher);
    sandbox.write("go", "");
    assert!(comes_true(|| sandbox.path("done").exists()));
    assert_eq!(sandbox.read("size"), "0\n");
}

fn full_disk() -> File {
    File::options().write(true).open("/dev/full").unwrap()
}

#[test]
fn output_that_was_lost_fails_the_command_and_a_reader_that_has_gone_does_not() {
    let sandbox = Sandbox::new();
    // With nothing watched, `status` would fail anyway.
    let _watcher = sandbox.watch(&Mock::vllm().url, &[]);
    assert!(comes_true(|| sandbox.line("status").code == 0));
    let lines = [
        "status --json",
        "status",
        "ledger export",
        "ledger export --csv",
        "completions bash",
        "--help",
    ];
    for line in lines.into_iter().chain(["disarm --json"]) {
        let command = || sandbox.command(&Vec::from_iter(line.split(' ')));
        let ran = command().stdout(full_disk()).output().unwrap();
        let said = String::from_utf8(ran.stderr).unwrap();
        assert!(
            ran.status.code() == Some(2) && said.contains("No space left"),
            "{line}: {said}"
        );
        assert!(
            !said.contains("NOT") && said.contains("is in force") == line.starts_with("disarm"),
            "{said}"
        );

        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert!(
            command().stdout(writer).output().unwrap().status.success(),
            "{line}"
        );
    }
    assert_eq!(
        sandbox.line("status --json").json()["stand_downs"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_watcher_whose_events_were_lost_goes_on_and_fails_at_its_end() {
    let (sandbox, mock) = (Sandbox::new(), Mock::vllm());
    let mut command = sandbox.command(&["watch", &mock.url, "--probe-every", "50ms", "--json"]);
    let mut watcher = command
        .stdout(full_disk())
        .stderr(full_disk())
        .spawn()
        .unwrap();
    let has_probed = comes_true(|| mock.asked(CHAT).len() >= 3);
    signal("TERM", &watcher.id().to_string());
    assert!(watcher.wait().unwrap().code() == Some(2) && has_probed);
}
