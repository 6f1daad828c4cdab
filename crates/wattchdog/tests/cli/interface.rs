//! What users' programs rely on, as snapshots in `tests/interface`. A line may be added to those. To change or
//! remove one is a break. `INSTA_UPDATE=always` writes them anew.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::manual::ROOT;
use crate::mock::Mock;
use crate::pages::{api, call};
use crate::sandbox::Sandbox;

fn keep(name: &str, lines: BTreeSet<String>) {
    insta::with_settings!({snapshot_path => "../interface", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, Vec::from_iter(lines).join("\n"));
    });
}

/// Each field that is not null, with its type.
fn fields(path: &str, value: &Value, lines: &mut BTreeSet<String>) {
    match value {
        Value::Object(all) => {
            let path = all
                .get("kind")
                .and_then(Value::as_str)
                .map_or(path.into(), |kind| format!("{path}({kind})"));
            all.iter()
                .for_each(|(key, child)| fields(&format!("{path}.{key}"), child, lines));
        }
        Value::Array(all) => all
            .iter()
            .for_each(|child| fields(&format!("{path}[]"), child, lines)),
        Value::Null => _ = lines.insert(path.into()),
        Value::Bool(_) => lines.extend([path.into(), format!("{path}: boolean")]),
        Value::Number(_) => lines.extend([path.into(), format!("{path}: number")]),
        Value::String(_) => lines.extend([path.into(), format!("{path}: string")]),
    }
}

fn typed(lines: BTreeSet<String>) -> BTreeSet<String> {
    let is_typed = |path: &String| {
        lines
            .range(format!("{path}: ")..)
            .next()
            .is_some_and(|next| next.starts_with(&format!("{path}: ")))
    };
    lines
        .iter()
        .filter(|line| !is_typed(line))
        .cloned()
        .collect()
}

/// With the store that the first release of format 4 wrote.
fn released() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "state/wattchdog.db",
        std::fs::read(format!("{ROOT}/crates/store/tests/released/4.db")).unwrap(),
    );
    sandbox
}

#[test]
fn config_keys() {
    let (sandbox, mut keys) = (Sandbox::new(), BTreeSet::new());
    let tables = "[[watch]] [[notify]] [power] [savings] [check] [[check.commands]] [check.profiles.NAME] [gate] \
        [gate.commands] [gate.timeouts] [gate.agents] [gate.jobs] [[gate.checks]] [gate.repair] \
        [[gate.repair.pods]]";
    for table in tables.split(' ').chain([""]) {
        sandbox.write("a.toml", format!("{table}\nzzz = '1s'"));
        let said = sandbox.line("validate a.toml").err;
        let list = said
            .split_once("expected")
            .or(said.split_once("here are"))
            .unwrap_or_else(|| panic!("{said}"))
            .1;
        let words = list.split(|character: char| !character.is_alphanumeric() && character != '_');
        keys.extend(
            words
                .filter(|word| !["", "one", "of", "or"].contains(word))
                .map(|word| format!("{table} {word}").trim().to_owned()),
        );
    }
    keep("config", keys);
}

#[test]
fn json_fields() {
    let (sandbox, server, mut lines) = (released(), Mock::vllm(), BTreeSet::new());
    let runs =
        (0..18).map(|run| format!("gpu{},a,{},2026-01-{:02}\n", run % 3, 100 + run, run + 1));
    sandbox.write(
        "speeds.csv",
        format!("gpu,model,ms,day\n{}", String::from_iter(runs)),
    );
    let card = sandbox.line("ledger list --condemned --json").json()["gpus"][0]["uuid"]
        .as_str()
        .unwrap()
        .to_owned();
    sandbox.write(
        "ticket",
        format!("index, uuid, serial, name, remapped_rows.failure\n0, {card}, 1650000000101, H100, Yes\n"),
    );
    sandbox.write("list", "1650000000102\n");
    sandbox.write(
        "a.toml",
        "[gate]\ncommands.identity = 'a'\n[[watch]]\nurl = 'http://127.0.0.1:1'",
    );
    let node =
        "--idle 2kW --loaded 6kW --tokens-per-second 25000 --price-per-hour 30 --price-per-kwh 0.1";
    for (command, rest) in [
        ("disarm", "coordinator --reason a".into()),
        ("status", String::new()),
        ("explain", "coordinator --all --limit 1000".into()),
        ("explain", "gpu-1 --all --limit 1000".into()),
        ("explain", format!("{card} --all --limit 1000")),
        ("explain", "nobody".into()),
        ("ledger list", String::new()),
        ("ledger show", card.clone()),
        ("ledger claim", String::new()),
        ("ledger export", String::new()),
        ("ledger import", "list".into()),
        ("ledger pardon", format!("{card} --reason a")),
        ("ledger condemn", format!("{card} --reason a")),
        ("check", "--from ticket".into()),
        ("arm", "--all".into()),
        ("forget", "coordinator".into()),
        ("validate", "a.toml".into()),
        ("probe", server.url.clone()),
        (
            "audit",
            format!(
                "{ROOT}/examples/power.csv.gz --requests {ROOT}/examples/requests.log --price-per-kwh 0.1"
            ),
        ),
        ("cost", format!("{node} --utilisation 15%")),
        ("plan", format!("{node} --nodes 12 --day 9000,90000")),
        (
            "usage",
            format!("{ROOT}/examples/power.csv.gz --price-per-gpu-hour $2 --change-at 1h"),
        ),
        ("compare", "speeds.csv --device-column gpu --value-column ms --group-column model --time-column day --better lower".into()),
("demo", String::new()),
    ] {
        fields(
            &format!("{command} "),
            &sandbox.line(&format!("{command} {rest} --json")).json(),
            &mut lines,
        );
    }
    let repaired = crate::repair::with_history();
    for command in ["reliability", "ledger claim"] {
        fields(
            &format!("{command} "),
            &repaired
                .line(&format!("{command} --price-per-hour 1 --since 1d --json"))
                .json(),
            &mut lines,
        );
    }
    keep("json", typed(lines));
}

#[test]
fn routes() {
    let (sandbox, mut lines) = (released(), BTreeSet::new());
    sandbox.write("a.toml", "listen = '127.0.0.1:0'\nkeep_routine = '365d'");
    let service = sandbox.start(&["run", "--config", "a.toml"]);
    assert!(crate::sandbox::comes_true(|| call(
        &service,
        "/healthz",
        &[],
        ""
    )
    .0 == 200));
    for page in [
        "/",
        "/servers",
        "/fleet",
        "/gpus",
        "/energy",
        "/usage",
        "/repairs",
        "/reliability",
        "/claim",
        "/search?q=none",
        "/runbooks",
        "/sign-in",
        "/explain?name=coordinator",
        "/healthz",
        "/livez",
        "/metrics",
    ] {
        lines.insert(format!("GET {page} {}", call(&service, page, &[], "").0));
    }
    let metrics = call(&service, "/metrics", &[], "").1;
    lines.extend(
        metrics
            .lines()
            .filter_map(|line| Some(format!("metric {}", line.strip_prefix("# TYPE ")?))),
    );
    let spec = api(&service, "openapi.json");
    for (path, route) in spec["paths"].as_object().unwrap() {
        let (method, route) = route.as_object().unwrap().iter().next().unwrap();
        let (body, path) = (
            if method == "post" { "{}" } else { "" },
            format!("/api/v1{path}"),
        );
        let line = format!("{} {path}", method.to_uppercase());
        lines.insert(format!(
            "{line} {}",
            call(&service, &format!("{path}?name=coordinator"), &[], body).0
        ));
        let asked = route["parameters"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|parameter| parameter["name"].as_str());
        let sent = route
            .pointer("/requestBody/content/application~1json/schema/properties")
            .and_then(Value::as_object);
        lines.extend(
            asked
                .chain(
                    sent.into_iter()
                        .flat_map(|object| object.keys().map(String::as_str)),
                )
                .map(|name| format!("{line} takes {name}")),
        );
    }
    for (name, schema) in spec["components"]["schemas"].as_object().unwrap() {
        let parts = schema["allOf"]
            .as_array()
            .into_iter()
            .flatten()
            .chain([schema]);
        lines.extend(
            parts
                .flat_map(|part| {
                    part["properties"]
                        .as_object()
                        .into_iter()
                        .flat_map(|all| all.keys())
                })
                .map(|key| format!("schema {name}.{key}")),
        );
    }
    fields("energy ", &api(&service, "energy")["servers"], &mut lines);
    fields("energy ", &api(&service, "energy")["audit"], &mut lines);
    keep("routes", typed(lines));
}
