//! The console: signing in, forms, and pages that agree with the commands.

use serde_json::{Value, json};

use crate::mock::{CHAT, Mock, completion, status};
use crate::pages::{TOKEN, api, call, serve};
use crate::sandbox::{Running, Sandbox, comes_true};

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";
const OURS: &str = "Sec-Fetch-Site: same-origin";

/// As a header for the next request.
fn cookie_in(reply: &str) -> String {
    let line = reply
        .lines()
        .find_map(|line| line.strip_prefix("set-cookie: "));
    format!("Cookie: {}", line.expect(reply).split(';').next().unwrap())
}

pub fn sign_in(service: &Running, token: &str) -> String {
    cookie_in(
        &call(
            service,
            "/sign-in",
            &[FORM, OURS],
            &format!("name=on-call&token={token}"),
        )
        .1,
    )
}

pub fn send(service: &Running, session: &str, order: &str, fields: &str) -> (u16, String) {
    call(
        service,
        &format!("/orders/{order}"),
        &[FORM, OURS, session],
        fields,
    )
}

fn page(service: &Running, session: &str, path: &str) -> String {
    let (status, page) = call(service, path, &[session], "");
    assert_eq!(status, 200, "{path}: {page}");
    page
}

fn stand_downs(service: &Running) -> Vec<Value> {
    api(service, "overview")["stand_downs"]
        .as_array()
        .unwrap()
        .clone()
}

#[test]
fn only_the_token_signs_in_and_only_our_own_page_uses_the_session() {
    let sandbox = Sandbox::new();
    let service = serve(&sandbox, "token_file = 'token'", &["a"]);
    let (status, reply) = call(&service, "/fleet?q=a", &["Accept: text/html"], "");
    assert!(
        status == 303 && reply.contains("location: /sign-in?back=%2Ffleet%3Fq%3Da"),
        "{reply}"
    );
    let (status, reply) = call(
        &service,
        "/sign-in",
        &[FORM, OURS],
        "name=on-call&token=wrong",
    );
    assert!(
        status == 403 && !reply.contains("set-cookie") && reply.contains("value=\"on-call\""),
        "{reply}"
    );
    for back in [
        "//other.example",
        "https://other.example",
        "/%5Cother.example",
        "/%09/other.example",
    ] {
        let reply = call(
            &service,
            "/sign-in",
            &[FORM, OURS],
            &format!("name=a&token={TOKEN}&back={back}"),
        )
        .1;
        assert!(
            reply.contains("location: /\r\n")
                && reply.contains("HttpOnly")
                && !reply.contains(TOKEN),
            "{reply}"
        );
    }

    let session = sign_in(&service, TOKEN);
    let forged = session.replace("on-call", "the-boss");
    assert_eq!(call(&service, "/", &[&forged], "").0, 401);
    for headers in [
        &[FORM, &session][..],
        &[FORM, &session, "Sec-Fetch-Site: same-site"],
        &[FORM, OURS, &forged],
        &[FORM, OURS],
    ] {
        assert_eq!(
            call(&service, "/orders/disarm", headers, "reason=a").0,
            403,
            "{headers:?}"
        );
    }
    assert_eq!(
        call(
            &service,
            "/api/v1/orders/disarm",
            &["Content-Type: application/json", OURS, &session],
            r#"{"reason": "a"}"#
        )
        .0,
        401
    );
    assert!(stand_downs(&service).is_empty());

    let done = cookie_in(&send(&service, &session, "disarm", "reason=a").1);
    assert_eq!(stand_downs(&service)[0]["by"], "on-call (over HTTP)");
    assert_eq!(
        call(
            &service,
            "/",
            &[&done.replacen("wattchdog_done", "wattchdog_session", 1)],
            ""
        )
        .0,
        401
    );
}

#[test]
fn a_form_keeps_what_was_typed_acts_once_and_says_what_it_did() {
    let sandbox = Sandbox::new();
    let service = serve(&sandbox, "token_file = 'token'", &["a"]);
    let session = sign_in(&service, TOKEN);
    let (status, reply) = send(
        &service,
        &session,
        "disarm",
        "once=1&name=a&for=3+weeks&reason=new+fans",
    );
    assert!(
        status == 400
            && ["NOT disarmed", "value=\"3 weeks\"", "value=\"new fans\""]
                .iter()
                .all(|part| reply.contains(part)),
        "{reply}"
    );
    assert_eq!(
        send(&service, &session, "disarm", "once=2&name=&for=1h&reason=a").0,
        404
    );

    let (status, reply) = send(
        &service,
        &session,
        "condemn",
        &format!("id={TOKEN}&reason={TOKEN}"),
    );
    assert!(status == 400 && !reply.contains(TOKEN), "{reply}");

    let click = || {
        send(
            &service,
            &session,
            "disarm",
            "once=3&back=/servers&name=a&for=2h&reason=new+fans",
        )
    };
    let (first, second) = (click(), click());
    assert!(first.0 == 303 && second.0 == 303 && second.1.contains("location: /servers"));
    assert_eq!(stand_downs(&service).len(), 1);
    let shown = call(
        &service,
        "/explain?name=a",
        &[&session, &cookie_in(&second.1)],
        "",
    )
    .1;
    for part in [
        " is disarmed for 2h",
        "is disarmed until",
        "by on-call",
        "Reason: new fans",
        "/orders/arm",
        "Max-Age=0",
    ] {
        assert!(shown.contains(part), "{part}: {shown}");
    }
}

#[test]
fn a_serial_that_two_gpus_share_is_pardoned_for_both() {
    let sandbox = Sandbox::new();
    let service = serve(&sandbox, "token_file = 'token'", &["a"]);
    let session = sign_in(&service, TOKEN);
    let rows =
        [1, 2].map(|gpu| format!("GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f90{gpu},1650000000101\n"));
    sandbox.write("bad.csv", format!("uuid,serial\n{}", rows.concat()));
    sandbox.line("ledger import bad.csv").says(0, &[]);
    assert!(
        page(&service, &session, "/explain?name=1650000000101")
            .contains("name=\"id\" value=\"1650000000101\"")
    );
    assert_eq!(
        send(
            &service,
            &session,
            "pardon",
            "id=1650000000101&reason=replaced"
        )
        .0,
        303
    );
    assert_eq!(api(&service, "overview")["savings"]["condemned_gpus"], 0);

    assert_eq!(
        send(
            &service,
            &session,
            "condemn",
            "id=GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f902&parole=&reason=worn"
        )
        .0,
        303
    );
    let list = page(&service, &session, "/gpus");
    assert!(list.find("f902").unwrap() < list.find("f901").unwrap());
    assert!(!page(&service, &session, "/gpus?state=pardoned").contains("f902"));
    assert_eq!(
        api(&service, "search?q=E8F90")["gpus"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_failing_server_needs_a_person_as_status_says_and_its_repeats_are_folded() {
    let (sandbox, server) = (Sandbox::new(), Mock::vllm());
    sandbox.write("token", TOKEN);
    let watch = format!(
        "name = 'Chat-1'\nurl = '{}'\ntick = '20ms'\nprobe_every = '20ms'\nfailures = 1000\ngrace = '1ms'\nrestore = 'echo it is back'",
        server.url
    );
    sandbox.write(
        "a.toml",
        format!("listen = '127.0.0.1:0'\ntoken_file = 'token'\n[[watch]]\n{watch}"),
    );
    let service = sandbox.start(&["run", "--config", "a.toml"]);
    service.wait_for("probe.healthy");
    let session = sign_in(&service, TOKEN);
    assert!(comes_true(
        || page(&service, &session, "/").contains("Nothing needs a person.")
    ));
    assert_eq!(
        send(&service, &session, "forget", "name=Chat-1&reason=a").0,
        409
    );
    assert_eq!(
        send(
            &service,
            &session,
            "restore",
            "name=Chat-1&reason=a+rehearsal"
        )
        .0,
        303
    );
    service.wait_for("restore.recovered");

    server.set(CHAT, status(500));
    service.nth(60, "probe.failed");
    assert_eq!(sandbox.line("status").code, 1);
    assert!(page(&service, &session, "/").contains("1 thing needs a person."));
    let story = page(&service, &session, "/explain?name=Chat-1");
    assert!(
        story.contains("it is back")
            && story.contains("more like this")
            && story.matches("<li id=").count() < 15,
        "{story}"
    );
    server.set(CHAT, completion("Hi"));

    assert!(
        call(&service, "/search?q=hAT", &[&session], "")
            .1
            .contains("location: /explain?name=Chat%2D1")
    );
    assert!(page(&service, &session, "/servers?q=other").contains("No server fits"));
    let (status, lost) = call(&service, "/no/such/page", &[&session], "");
    assert!(status == 404 && lost.contains("<nav>"));
}

#[test]
fn a_power_log_that_has_stopped_is_shown_as_old() {
    let sandbox = Sandbox::new();
    let end = jiff::Timestamp::now().as_second() - 20 * 3600;
    let rows =
        String::from_iter((0..600).map(|step| format!("{},a,100\n", end - 10 * (599 - step))));
    sandbox.write("power.csv", format!("timestamp,device,watts\n{rows}"));
    let service = serve(&sandbox, "[power]\nfile = 'power.csv'", &["a"]);
    assert!(comes_true(|| call(&service, "/energy", &[], "")
        .1
        .contains("The readings end at")));
    let energy = call(&service, "/energy", &[], "").1;
    assert!(
        energy.contains("These figures are old")
            && (energy.contains("20h") || energy.contains("19h59m")),
        "{energy}"
    );
}

#[test]
fn the_demos_pages_agree_with_the_commands_and_download() {
    let sandbox = Sandbox::without_state();
    let demo = sandbox.start(&["demo", "--listen", "127.0.0.1:0"]);
    let store = demo.said("This fleet is simulated. Store: ");
    let session = sign_in(&demo, &demo.said("Token: "));
    let is_played =
        |all: Value| all["savings"]["returners"] == 6 && all["monitoring"]["priced_servers"] == 1;
    assert!(comes_true(|| is_played(api(&demo, "overview"))));
    let command = |line: &str| sandbox.line(&format!("{line} --state {store}"));

    let needs = api(&demo, "overview")["needs"]["items"].to_string();
    let nodes = command("status --json").json()["gates"][0]["nodes"].clone();
    let kept_back = Vec::from_iter(
        nodes
            .as_array()
            .unwrap()
            .iter()
            .filter(|node| node["state"] == "kept_back"),
    );
    assert!(
        !kept_back.is_empty()
            && kept_back
                .iter()
                .all(|node| needs.contains(&node["name"].to_string())),
        "{needs}"
    );
    let name = kept_back[0]["name"].as_str().unwrap();
    let node = page(&demo, &session, &format!("/explain?name={name}"));
    assert!(
        ["retest", "admit", "hold"]
            .iter()
            .all(|order| node.contains(&format!("/orders/gate/{order}")))
            && !node.contains("/orders/arm")
    );
    assert_eq!(
        send(
            &demo,
            &session,
            "gate/hold",
            &format!("node={name}&gate=gate&reason=a")
        )
        .0,
        303
    );
    assert!(page(&demo, &session, "/fleet?state=held").contains(&format!(">{name}</a>")));

    assert_eq!(
        send(
            &demo,
            &session,
            "gate/admit",
            &format!("node={name}&uid=another&reason=a")
        )
        .0,
        409
    );
    let (status, reply) = send(
        &demo,
        &session,
        "gate/reset",
        "tripped=2026-03-01T00:00:00Z&reason=a",
    );
    assert!(status == 409 && reply.contains("that trip of the breaker is over"));
    command("disarm gpu-1").says(0, &[]);
    command("arm coordinator").says(1, &["still disarmed", "gpu-1"]);

    let energy = page(&demo, &session, "/energy");
    assert!(
        [
            "a year, in electricity alone",
            "</b> in electricity alone",
            "staging/15"
        ]
        .iter()
        .all(|part| energy.contains(part)),
        "{energy}"
    );
    assert_eq!(
        api(&demo, "reliability")["total"]["bad_on_arrival"],
        command("reliability --json").json()["total"]["bad_on_arrival"]
    );
    assert_eq!(
        api(&demo, "usage")["cost"],
        sandbox.line("demo --json").json()["usage"]["cost"]
    );
    assert_ne!(api(&demo, "repairs"), json!([]));
    for report in ["usage", "reliability", "claim"] {
        for format in ["html", "csv", "json"] {
            let file = page(&demo, &session, &format!("/{report}?download={format}"));
            assert!(
                file.contains(&format!("attachment; filename=\"wattchdog-{report}-"))
                    && !file.contains("<script")
            );
        }
    }
}

#[test]
fn every_shipped_alert_has_its_runbook() {
    let sandbox = Sandbox::new();
    let service = serve(&sandbox, "token_file = 'token'", &["a"]);
    let (status, runbooks) = call(&service, "/runbooks", &[], "");
    let manual =
        std::fs::read_to_string(format!("{}/docs/service.md", crate::manual::ROOT)).unwrap();
    let rules = std::fs::read_to_string(format!(
        "{}/deploy/monitoring/alerts.yml",
        crate::manual::ROOT
    ))
    .unwrap();
    let links = manual
        .split("runbooks.md#")
        .skip(1)
        .chain(rules.split("/runbooks#").skip(1));
    let names = Vec::from_iter(links.map(|rest| {
        rest.split(|letter: char| !letter.is_ascii_lowercase())
            .next()
            .unwrap()
    }));
    assert!(status == 200 && names.len() > 21);
    for name in names {
        assert!(runbooks.contains(&format!("<h2 id=\"{name}\">")), "{name}");
    }
}
