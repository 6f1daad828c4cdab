//! Reading from a Prometheus that misbehaves or wants credentials. The live suite has a real one.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::mock::{Answer, Asked, Mock, computed, ok, status};
use crate::sandbox::{Ran, Sandbox};

const NAMES: &str = "/api/v1/label/__name__/values";
const QUERY: &str = "/api/v1/query";
const START: f64 = 1_772_409_600.0;

/// The length and the end of the range that was asked for.
fn range(asked: &Asked) -> (f64, f64) {
    let (rest, end) = asked.query.split_once("s%5D&time=").unwrap();
    (
        rest.rsplit_once("%5B").unwrap().1.parse().unwrap(),
        end.parse().unwrap(),
    )
}

/// 100 W every second, at both ends of the range too.
fn samples(asked: &Asked) -> Answer {
    let (length, end) = range(asked);
    let values = Vec::from_iter(
        ((end - length).ceil() as i64..=end as i64).map(|tick| json!([tick, "100"])),
    );
    let metric = json!({ "__name__": "DCGM_FI_DEV_POWER_USAGE", "gpu": "0" });
    ok(
        json!({ "status": "success", "data": { "result": [{ "metric": metric, "values": values }] } }),
    )
}

fn server() -> Mock {
    let mock = Mock::listen(None);
    mock.set(
        NAMES,
        ok(json!({ "status": "success", "data": ["up", "DCGM_FI_DEV_POWER_USAGE"] })),
    );
    mock.set(QUERY, computed(samples));
    mock
}

fn audit(sandbox: &Sandbox, url: &str, more: &[&str]) -> Ran {
    let [start, end] = [START, START + 3600.0].map(|time| time.to_string());
    sandbox.run(
        &[
            &[
                "audit",
                "--prometheus",
                url,
                "--start",
                &start,
                "--end",
                &end,
                "--json",
            ],
            more,
        ]
        .concat(),
    )
}

#[test]
fn every_sample_is_read_once_through_limits_and_outages() {
    let (mock, calls) = (server(), AtomicUsize::new(0));
    mock.set(
        QUERY,
        computed(move |asked| match calls.fetch_add(1, Ordering::Relaxed) {
            _ if range(asked).0 > 500.0 => Answer::Body(
                422,
                json!({ "error": "would load too many samples" }).to_string(),
            ),
            4 => status(502),
            6 => Answer::Raw("HTTP/1.1 200 OK\r\nContent-Length: 900\r\n\r\n{"),
            _ => samples(asked),
        }),
    );
    let json = audit(
        &Sandbox::without_state(),
        &format!("{}/api/v1/", mock.url),
        &[],
    )
    .json();
    assert_eq!(
        [&json["readings"]["used"], &json["readings"]["repeated"]],
        [3601, 0],
        "{json}"
    );
    assert_eq!(json["energy_wh"], 100.0);
}

#[test]
fn credentials_are_sent_and_never_shown() {
    let (mock, sandbox) = (
        server(),
        Sandbox::without_state().env("WATTCHDOG_PROMETHEUS_TOKEN", "hush-usual"),
    );
    sandbox.write("token", "hush-file\n");
    sandbox.write("headers", "\r\nX-Key: hush-header\r\n");
    mock.set(
        QUERY,
        computed(|asked| {
            Answer::Body(
                401,
                asked.head[1..]
                    .iter()
                    .filter(|line| line.contains("hush") || line.contains("Basic"))
                    .cloned()
                    .collect(),
            )
        }),
    );
    let with_password = mock.url.replace("://", "://me:hush-word@");
    for (url, flags, sent) in [
        (&mock.url, &[][..], "authorization: Bearer hush-usual"),
        (
            &mock.url,
            &["--bearer-token-file", "token"],
            "authorization: Bearer hush-file",
        ),
        (&with_password, &[], "authorization: Basic bWU6aHVzaC13b3Jk"),
        (&mock.url, &["--header", "@headers"], "x-key: hush-header"),
        (
            &mock.url,
            &["--header", "X-Scope-OrgID: hush-team"],
            "x-scope-orgid: hush-team",
        ),
    ] {
        let ran = audit(&sandbox, url, flags);
        ran.says(2, &["HTTP 401", "[secret]"]);
        assert!(
            mock.asked(QUERY)
                .pop()
                .unwrap()
                .head
                .contains(&sent.to_owned()),
            "{sent}"
        );
        assert!(
            !["hush", "bWU6"]
                .iter()
                .any(|secret| (ran.out.clone() + &ran.err).contains(secret)),
            "{}",
            ran.err
        );
    }
    audit(&sandbox, &with_password, &["--bearer-token-file", "token"])
        .says(2, &["only one kind of credentials"]);
    assert!(
        !audit(&sandbox, &mock.url, &["--header", "hush"])
            .err
            .contains("hush")
    );
}

#[test]
fn labels_narrow_the_metric_that_is_found() {
    let mock = server();
    assert_eq!(
        audit(
            &Sandbox::without_state(),
            &mock.url,
            &["--selector", r#"{a="b&c"}"#]
        )
        .code,
        0
    );
    assert!(
        mock.asked(QUERY)[0]
            .query
            .starts_with("query=DCGM_FI_DEV_POWER_USAGE%7Ba%3D%22b%26c%22%7D%5B")
    );
}

#[test]
fn a_server_without_an_answer_gets_the_reason() {
    let (mock, sandbox) = (server(), Sandbox::without_state());
    mock.set(
        QUERY,
        ok(json!({ "status": "success", "data": { "result": [] } })),
    );
    audit(&sandbox, &mock.url, &[]).says(2, &["no power samples", "from 2026-03-02T00:00:00Z"]);
    mock.set(
        QUERY,
        Answer::Body(422, json!({ "error": "too many samples" }).to_string()),
    );
    audit(&sandbox, &mock.url, &[]).says(2, &["too many samples", "--selector"]);
    mock.set(
        NAMES,
        ok(json!({ "status": "success", "data": ["up", "rack_power_watts"] })),
    );
    audit(&sandbox, &mock.url, &[]).says(2, &["no known power metric", "it has rack_power_watts"]);
    mock.set(NAMES, ok("<html>Log in</html>"));
    audit(&sandbox, &mock.url, &[]).says(2, &["not JSON"]);
    mock.set(NAMES, status(302));
    audit(&sandbox, &mock.url, &[]).says(2, &["redirects to /elsewhere"]);
    sandbox
        .line(&format!(
            "audit --prometheus {} --start 2026-03-02 --end 2026-03-01",
            mock.url
        ))
        .says(2, &["before --end"]);
}

#[test]
fn both_generations_of_the_exporter_are_read_and_a_missing_half_is_named() {
    const OLD: &str = "DCGM_FI_DEV_POWER_USAGE";
    const NEW: &str = "DCGM_FI_DEV_BOARD_POWER_WATTS";
    let (mock, sandbox) = (server(), Sandbox::without_state());
    mock.set(
        QUERY,
        computed(|asked| {
            let (length, end) = range(asked);
            let name = if asked.query.contains(NEW) { NEW } else { OLD };
            let ticks = ((end - length).ceil() as i64..=end as i64)
                .filter(|tick| (*tick as f64 > START + 1800.0) == (name == NEW));
            let values = Vec::from_iter(ticks.map(|tick| json!([tick, "100"])));
            let series = json!({ "metric": { "__name__": name, "gpu": "0" }, "values": values });
            ok(json!({ "status": "success", "data": { "result": [series] } }))
        }),
    );
    audit(&sandbox, &mock.url, &[]).says(0, &["only 50% of the time that was asked for"]);
    mock.set(
        NAMES,
        ok(json!({ "status": "success", "data": [NEW, OLD] })),
    );
    let json = audit(&sandbox, &mock.url, &[]).json();
    assert!(
        json["energy_wh"] == 100.0 && json["coverage"] == 1.0 && json["notes"] == json!([]),
        "{json}"
    );
}
