use serde_json::json;

use crate::mock::*;
use crate::sandbox::Sandbox;

#[test]
fn run_watches_every_subject_and_one_that_hangs_holds_up_no_other() {
    let (sandbox, hung, well) = (Sandbox::new(), Mock::vllm(), Mock::vllm());
    hung.set(CHAT, Answer::Hang);
    let table = |name, url| {
        format!(
            "[[watch]]\nname = '{name}'\nurl = '{url}'\nprobe_every = '50ms'\nprobe_timeout = '1h'\n"
        )
    };
    sandbox.write(
        "c.toml",
        table("hung", &hung.url) + &table("well", &well.url),
    );
    let mut service = sandbox.start(&["run", "--config", "c.toml"]);
    assert_eq!(service.nth(5, "probe.healthy")["subject"], "well");
    assert_eq!((hung.asked(CHAT).len(), service.stop()), (1, Some(0)));
    assert_eq!(
        sandbox.run(&["status", "--json"]).json()["subjects"][0]["watcher_state"],
        "stopped"
    );
}

#[test]
fn a_config_reads_the_same_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let clean = "# für GPUs\n\n[[watch]]\nname = \"ü\"\nurl = \"http://127.0.0.1:1\"\napi_key_file = \"key\"\n";
    sandbox.write("etc/key", "\u{feff}sk-one\r\n");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for bytes in [
        clean.into(),
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        sandbox.write("etc/c.toml", bytes);
        assert_eq!(
            sandbox.run(&["validate", "etc/c.toml", "--json"]).json()["subjects"],
            json!(["ü"])
        );
    }
}

#[test]
fn a_mistake_is_named_with_its_file_line_and_cause() {
    let sandbox = Sandbox::new();
    let table = "[[watch]]\nurl = 'http://127.0.0.1:1'\n";
    for (rest, line, cause) in [
        ("probe-every = '5m'", 3, "did you mean probe_every?"),
        ("state = '/x'", 3, "move it above"),
        ("api_key = 'hush'", 3, "api_key_env"),
        ("[wach]", 3, "did you mean watch?"),
        ("tick = 60", 3, "a duration in quotes"),
        ("\ntick = '1,5s'", 4, "comma"),
        ("tick = '0s'", 3, "at least 10ms"),
        (
            "tick = '5m'\nprobe_every = '1m'",
            4,
            "shorter than the tick",
        ),
        ("failures = 0", 3, "at least 1"),
        ("failures = -1", 3, "-1"),
        ("restore = ' '", 3, "empty"),
        ("engine = 'vlm'", 3, "not one of vllm"),
        ("api_key_env = 'NOT_SET'", 3, "NOT_SET is not set"),
        ("api_key_env = 'sk-hush'", 3, "is not set"),
        ("ca_file = 'c.toml'", 3, "PEM"),
        ("request_body = '{'", 3, "not JSON"),
        ("request = 'embedding'\nexpect = 'x'", 4, "no text"),
        ("name = \"a\\nb\"", 3, "control characters"),
        ("restore = 'hush", 3, "string"),
        ("[[watch]]\nname = 'b'", 3, "missing field `url`"),
        (table, 3, "on line 1 already"),
    ] {
        sandbox.write("c.toml", format!("{table}{rest}"));
        let ran = sandbox.run(&["validate", "c.toml"]);
        assert!(
            ran.code == 2
                && ran.err.contains(&format!("c.toml, line {line}:"))
                && ran.err.contains(cause),
            "{rest}: {}",
            ran.err
        );
        assert!(!ran.err.contains("hush"), "{}", ran.err);
    }
}

#[test]
fn what_a_word_processor_or_chance_does_to_a_config_is_refused_at_its_line() {
    let (sandbox, clean) = (
        Sandbox::new(),
        "keep_routine = \"2h\"\n[gate]\nbudget_share = \"5%\"\ncommands.identity = \"a\"\n\
        [[watch]]\nurl = \"http://127.0.0.1:1\"\nbudget = \"5W\"\nprobe_energy = \"3.7Wh\"\nfailures = 3\n",
    );
    let validate = |text: &[u8]| {
        sandbox.write("a.toml", text);
        sandbox.line("validate a.toml")
    };
    for harmless in [
        clean.replace(" = ", "\t=\t"),
        clean.replace('\n', "  \n\n"),
        clean.replace("5W", "5 W"),
        clean.replace('\n', "\r"),
    ] {
        validate(harmless.as_bytes()).says(0, &[]);
    }
    for (from, to) in [
        ("\"2h\"", "“2h”"),
        ("keep_routine ", "keep_routine\u{a0}"),
        ("keep_", "Keep_"),
    ] {
        validate(clean.replace(from, to).as_bytes()).says(2, &["a.toml, line 1"]);
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (mut bytes, at) = (clean.as_bytes().to_vec(), random.usize(..clean.len()));
        let piece = random
            .choice([
                "",
                "0",
                "-",
                ",",
                "\"",
                "\n",
                "[",
                "e999",
                "99999999999999999999",
                "é",
            ])
            .unwrap();
        bytes.splice(at..at + random.usize(..2), piece.bytes());
        let ran = validate(&bytes);
        assert!(
            ran.code == 0 || ran.code == 2 && ran.err.contains("a.toml, line"),
            "{}\n{}",
            bytes.escape_ascii(),
            ran.err
        );
    }
}

#[test]
fn a_config_that_is_endless_missing_or_empty_runs_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.toml", "");
    for (file, cause) in [
        ("/dev/zero", "limit"),
        ("missing.toml", "missing.toml"),
        ("empty.toml", "no job"),
    ] {
        let ran = sandbox.run(&["run", "--config", file]);
        assert!(ran.code == 2 && ran.err.contains(cause), "{}", ran.err);
    }
}

#[test]
fn the_example_is_valid_and_the_docs_name_every_setting() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox
            .run(&["validate", &format!("{root}/examples/config.toml")])
            .code,
        0
    );

    let docs = std::fs::read_to_string(format!("{root}/docs/configuration.md")).unwrap();
    let help = sandbox.run(&["watch", "--help"]).out;
    let flags: Vec<&str> = help
        .lines()
        .filter_map(|line| line.strip_prefix("      --")?.split(' ').next())
        .collect();
    assert!(flags.len() > 25);
    for flag in flags
        .iter()
        .filter(|flag| !["config", "json", "log-level"].contains(flag))
    {
        assert!(
            docs.contains(&format!("`{}`", flag.replace('-', "_"))),
            "{flag} is not in docs/configuration.md"
        );
    }
}
