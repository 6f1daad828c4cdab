//! The pages and the API: who may read, who may change, and that text stays text.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::mock::Mock;
use crate::sandbox::{Running, Sandbox, comes_true};

pub const TOKEN: &str = "a-token-of-sixteen-letters";
const BEARER: &str = "Authorization: Bearer a-token-of-sixteen-letters";
const JSON: &str = "Content-Type: application/json";

/// A request with a body is a POST. Gives the status, and the whole reply.
pub fn call(service: &Running, path: &str, headers: &[&str], body: &str) -> (u16, String) {
    let address = service.said("Pages: http://");
    let (mut socket, method) = (
        TcpStream::connect(&address).unwrap(),
        if body.is_empty() { "GET" } else { "POST" },
    );
    let host = Some(format!("Host: {address}"))
        .filter(|_| !headers.iter().any(|header| header.starts_with("Host")));
    let headers = String::from_iter(
        headers
            .iter()
            .copied()
            .chain(host.as_deref())
            .map(|header| format!("{header}\r\n")),
    );
    let request = format!(
        "{method} {path} HTTP/1.1\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    let mut reply = String::new();
    let _ = (
        socket.write_all(request.as_bytes()),
        socket.read_to_string(&mut reply),
    );
    (reply[9..12].parse().unwrap(), reply)
}

pub fn api(service: &Running, path: &str) -> Value {
    let (status, reply) = call(service, &format!("/api/v1/{path}"), &[BEARER], "");
    assert_eq!(status, 200, "{reply}");
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
}

pub fn serve(sandbox: &Sandbox, top: &str, names: &[&str]) -> Running {
    let url = Mock::vllm().url;
    let watches = String::from_iter(
        names
            .iter()
            .map(|name| format!("[[watch]]\nname = '{name}'\nurl = '{url}'\ntick = '100ms'\n")),
    );
    sandbox.write("token", format!("\u{feff}{TOKEN}\r\n"));
    sandbox.write(
        "a.toml",
        format!("listen = '127.0.0.1:0'\n{top}\n{watches}"),
    );
    let service = sandbox.start(&["run", "--config", "a.toml"]);
    service.nth(names.len(), "probe.healthy");
    service
}

#[test]
fn a_listener_beyond_loopback_needs_a_token() {
    let sandbox = Sandbox::new();
    sandbox.write("a.toml", "\nlisten = '192.0.2.1:9477'");
    for command in ["run --config a.toml", "validate a.toml"] {
        sandbox
            .line(command)
            .says(2, &["a.toml, line 2", "needs a token_file"]);
    }
    sandbox.write("token", "short");
    sandbox.write("a.toml", "listen = '192.0.2.1:9477'\ntoken_file = 'token'");
    sandbox
        .line("validate a.toml")
        .says(2, &["line 2", "at least 16"]);
    sandbox
        .line("demo --listen 192.0.2.1:9477")
        .says(2, &["only on loopback"]);
}

#[test]
fn without_a_token_nothing_can_be_changed_and_no_other_name_can_read() {
    let sandbox = Sandbox::new();
    let service = serve(&sandbox, "", &["a"]);
    assert_eq!(
        call(
            &service,
            "/api/v1/orders/disarm",
            &[BEARER, JSON],
            r#"{"reason": "a"}"#
        )
        .0,
        403
    );
    assert_eq!(call(&service, "/", &["Host: rebound.example"], "").0, 403);
    assert_eq!(
        call(&service, "/healthz", &["Host: rebound.example"], "").0,
        200
    );
    let (status, page) = call(&service, "/", &[], "");
    assert!(
        status == 200
            && page.contains("frame-ancestors 'none'")
            && !page.contains("access-control-allow")
    );
}

#[test]
fn a_change_needs_the_token_a_reason_and_our_own_page() {
    let sandbox = Sandbox::new();
    let service = serve(&sandbox, "token_file = 'token'", &["a"]);
    let order = |headers: &[&str], body: Value| {
        call(
            &service,
            "/api/v1/orders/disarm",
            headers,
            &body.to_string(),
        )
        .0
    };
    let (good, password) = (
        json!({"name": "a", "reason": "fans"}),
        "Authorization: Basic YTphLXRva2VuLW9mLXNpeHRlZW4tbGV0dGVycw==",
    );
    assert_eq!(
        call(&service, "/metrics", &["Host: proxy.example"], "").0,
        401
    );
    assert_eq!(
        call(&service, "/metrics", &["Host: proxy.example", password], "").0,
        200
    );
    for (headers, status) in [
        (&[JSON][..], 401),
        (&[JSON, "Authorization: Bearer wrong"], 401),
        (&[JSON, password], 401),
        (&[JSON, BEARER, "Origin: https://other.example"], 403),
        (&[JSON, BEARER, "Sec-Fetch-Site: same-site"], 403),
    ] {
        assert_eq!(order(headers, good.clone()), status, "{headers:?}");
    }
    for (body, status) in [
        (json!({"name": "a"}), 400),
        (json!({"reason": "a", "for": "25h"}), 400),
        (json!({"reason": "a", "name": "b"}), 404),
        (json!({"reason": "a", "id": "a"}), 422),
        (json!({"reason": "a", "command": "true"}), 422),
        (json!({"reason": "a".repeat(17_000)}), 413),
    ] {
        assert_eq!(order(&[JSON, BEARER], body), status);
    }
    let (status, reply) = call(&service, "/api/v1/orders/disarm", &[BEARER], "");
    assert!(status == 405 && reply.contains(r#"{"error":"#), "{reply}");
    let form = "Content-Type: application/x-www-form-urlencoded";
    assert_eq!(
        call(&service, "/orders/disarm", &[form, password], "reason=a").0,
        403
    );
    assert_eq!(api(&service, "overview")["stand_downs"], json!([]));

    assert_eq!(order(&[JSON, BEARER], good.clone()), 200);
    assert_eq!(
        sandbox.line("status --json").json()["stand_downs"][0]["reason"],
        "fans"
    );
    assert_eq!(
        call(
            &service,
            "/api/v1/orders/arm",
            &[JSON, BEARER],
            &good.to_string()
        )
        .0,
        200
    );
    assert_eq!(api(&service, "overview")["stand_downs"], json!([]));
    assert_eq!(
        call(
            &service,
            "/api/v1/orders/gate/reset",
            &[JSON, BEARER],
            r#"{"reason": "a"}"#
        )
        .0,
        409
    );
}

#[test]
fn text_stays_text_and_lists_are_paged() {
    let (sandbox, odd) = (Sandbox::new(), r#"<img src=x>"\"#);
    let service = serve(&sandbox, "", &[odd, "b", "c"]);
    sandbox.run(&["disarm", odd, "--reason", odd]);
    sandbox.run(&["ledger", "condemn", "1650000000701", "--reason", odd]);
    for path in [
        "/",
        "/servers",
        "/gpus",
        "/explain?name=1650000000701",
        "/explain?name=%3Cimg+src%3Dx%3E%22%5C",
    ] {
        let (status, page) = call(&service, path, &[], "");
        assert!(
            status == 200 && page.contains("&lt;img") && !page.contains("<img"),
            "{path}: {page}"
        );
    }
    let first = api(&service, "servers?limit=2");
    let second = api(
        &service,
        &format!("servers?limit=2&after={}", first["next"].as_str().unwrap()),
    );
    assert_eq!(
        (
            &first["items"][1]["name"],
            &second["items"][0]["name"],
            &second["next"]
        ),
        (&json!("b"), &json!("c"), &Value::Null)
    );
    assert_eq!(call(&service, "/api/v1/servers?limit=1001", &[], "").0, 400);
}

#[test]
fn the_demo_answers_every_route_that_the_api_describes_and_tells_a_cards_whole_story() {
    let sandbox = Sandbox::without_state();
    let mut demo = sandbox.start(&["demo", "--listen", "127.0.0.1:0"]);
    let is_played =
        |all: Value| all["savings"]["returners"] == 6 && all["monitoring"]["priced_servers"] == 1;
    assert!(
        comes_true(|| is_played(api(&demo, "overview"))),
        "{}",
        api(&demo, "overview")
    );
    let spec = api(&demo, "openapi.json");
    for (path, route) in spec["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, route)| route["get"].is_object())
    {
        let reply = api(
            &demo,
            &format!("{}?name=coordinator", path.rsplit('/').next().unwrap()),
        );
        let mut schema = &route["get"]["responses"]["200"]["content"]["application/json"]["schema"];
        schema = schema["$ref"]
            .as_str()
            .map_or(schema, |reference| spec.pointer(&reference[1..]).unwrap());
        for field in schema["properties"]
            .as_object()
            .into_iter()
            .flat_map(|all| all.keys())
        {
            assert!(reply.get(field).is_some(), "{path} has no {field}");
        }
    }
    let energy = api(&demo, "energy");
    let (sources, servers) = (
        energy["audit"]["sources"].as_array().unwrap(),
        &energy["servers"]["items"],
    );
    assert!(
        sources.len() == 1 && sources[0]["device_ids"][0] == "staging/0",
        "{sources:?}"
    );
    assert!(servers[0]["cost"]["cost_per_million_tokens"].is_number());
    crate::sandbox::assert_near(&servers[1]["price"]["joules"], 3.66 * 3600.0, 0.05);

    let card = api(&demo, "gpus")["items"][0]["uuid"]
        .as_str()
        .unwrap()
        .to_owned();
    let story = api(&demo, &format!("explain?name={card}")).to_string();
    assert!(
        story.contains("ledger.condemned") && story.contains("gate.returner"),
        "{story}"
    );
    assert!(
        api(&demo, "explain?name=gpu-1")
            .to_string()
            .contains("restore.started")
    );
    assert_eq!(call(&demo, "/", &[], "").0, 200);
    assert_eq!(demo.stop(), Some(0));
}

#[test]
fn the_token_that_the_demo_prints_gives_orders() {
    let sandbox = Sandbox::without_state();
    let demo = sandbox.start(&["demo", "--listen", "127.0.0.1:0"]);
    let bearer = format!("Authorization: Bearer {}", demo.said("Token: "));
    let order = json!({"reason": "fans"}).to_string();
    let (status, reply) = call(&demo, "/api/v1/orders/disarm", &[JSON, &bearer], &order);
    assert_eq!(status, 200, "{reply}");
}
