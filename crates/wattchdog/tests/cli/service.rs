//! Notifications, reloads and the power source.

use serde_json::{Value, json};

use crate::mock::{CHAT, Mock, completion, ok, status};
use crate::pages::api;
use crate::sandbox::{Running, Sandbox, comes_true};

fn watch(name: &str, server: &Mock) -> String {
    format!(
        "[[watch]]\nname = '{name}'\nurl = '{}'\ntick = '50ms'\nprobe_every = '200ms'\ngrace = '0s'\n",
        server.url
    )
}

fn run(sandbox: &Sandbox, config: &str) -> Running {
    sandbox.write("a.toml", config);
    sandbox.start(&["run", "--config", "a.toml"])
}

fn reload(sandbox: &Sandbox, service: &Running, config: &str) {
    sandbox.write("a.toml", config);
    service.signal("HUP");
}

#[test]
fn each_change_is_told_once_and_in_order_across_an_outage_and_a_crash() {
    const HOOK: &str = "/hooks/a-very-secret-path";
    let (sandbox, server, receiver) = (Sandbox::new(), Mock::vllm(), Mock::listen(None));
    receiver
        .set("/slack", ok("ok"))
        .set(HOOK, crate::mock::Answer::Body(503, format!("no {HOOK}")));
    let notify = format!(
        "[[notify]]\nkind = 'webhook'\nurl = '{0}{HOOK}'\n[[notify]]\nkind = 'slack'\nurl = '{0}/slack'\n",
        receiver.url
    );
    let config = notify + &watch("a", &server);
    let first = run(&sandbox, &config);
    first.wait_for("probe.healthy");
    server.set(CHAT, status(500));
    first.wait_for("alert.firing");
    server.set(CHAT, completion("Hi"));
    first.wait_for("alert.resolved");
    assert!(comes_true(|| receiver.asked("/slack").len() == 2));
    // Just after a try, so that none is under way.
    first.said("webhook did not take a notification");
    receiver.await_more(1, HOOK);
    server.await_more(4, "/health");
    assert!(
        !first.output().contains("very-secret"),
        "{}",
        first.output()
    );
    drop(first);

    let refused = receiver.set(HOOK, ok("")).asked(HOOK).len();
    let _second = run(&sandbox, &config);
    assert!(comes_true(|| receiver.asked(HOOK).len() == refused + 2));
    server.await_more(40, "/health");
    let told = Vec::from_iter(
        receiver.asked(HOOK)[refused..]
            .iter()
            .map(|request| json!([request.body["name"], request.body["status"]])),
    );
    assert_eq!(
        told,
        [json!(["Zombie", "firing"]), json!(["Zombie", "resolved"])]
    );
    assert_eq!(receiver.asked("/slack").len(), 2);
}

#[test]
fn a_reload_and_a_shutdown_let_a_notification_finish() {
    let (sandbox, server, receiver) = (Sandbox::new(), Mock::vllm(), Mock::listen(None));
    let slow = crate::mock::computed(|_| {
        std::thread::sleep(std::time::Duration::from_secs(1));
        ok("")
    });
    receiver.set("/hook", slow);
    let notify = format!(
        "listen = '127.0.0.1:0'\n[[notify]]\nkind = 'webhook'\nurl = '{}/hook'\n",
        receiver.url
    );
    let mut service = run(&sandbox, &(notify.clone() + &watch("a", &server)));
    service.wait_for("probe.healthy");
    server.set(CHAT, status(500));
    assert!(comes_true(|| receiver.asked("/hook").len() == 1));
    service.signal("HUP");
    server.set(CHAT, completion("Hi"));
    assert!(comes_true(|| receiver.asked("/hook").len() == 2));
    assert_eq!(
        (service.stop(), &receiver.asked("/hook")[1].body["status"]),
        (Some(0), &json!("resolved"))
    );
    assert_eq!(
        api(&run(&sandbox, &notify), "overview")["undelivered"],
        json!({})
    );
}

#[test]
fn a_reload_keeps_what_has_not_changed_and_a_bad_file_changes_nothing() {
    let (sandbox, [a, b, c]) = (Sandbox::new(), [(); 3].map(|()| Mock::vllm()));
    let mut service = run(&sandbox, &(watch("a", &a) + &watch("b", &b)));
    service.nth(2, "watch.started");
    for (count, (config, why)) in (1..).zip([
        (watch("c", &c) + "tik = '1s'", "line 7"),
        (String::new(), "no job"),
        (
            "listen = '127.0.0.1:0'\n".to_owned() + &watch("c", &c),
            "listen needs a restart",
        ),
    ]) {
        reload(&sandbox, &service, &config);
        assert!(
            service
                .nth(count, "config.rejected")
                .to_string()
                .contains(why),
            "{}",
            service.output()
        );
    }
    b.await_more(2, "/health");
    assert!(c.asked("/health").is_empty());

    reload(
        &sandbox,
        &service,
        &format!("# moved\n{}\n{}", watch("c", &c), watch("a", &a)),
    );
    assert_eq!(service.nth(3, "watch.started")["subject"], "c");
    let (before, ()) = (b.asked("/health").len(), c.await_more(20, "/health"));
    assert!(b.asked("/health").len() <= before + 1);
    assert_eq!(service.events("watch.started").len(), 3);

    reload(
        &sandbox,
        &service,
        &(watch("c", &c) + &watch("a", &a) + "failures = 5"),
    );
    assert_eq!(service.nth(4, "watch.started")["subject"], "a");
    assert_eq!(service.stop(), Some(0));
}

#[test]
fn a_growing_log_prices_the_probes_and_the_price_sets_their_pace() {
    let (sandbox, server) = (Sandbox::new(), Mock::vllm());
    let power =
        "listen = '127.0.0.1:0'\n[power]\nfile = 'power.csv'\nevery = '1s'\nwindow = '100ms'\n";
    let subject = watch("a", &server).replace("200ms", "400ms")
        + "cards = ['{node}/*']\nnode = 'n1'\nbudget = '0.01W'\n";
    let service = run(&sandbox, &format!("{power}{subject}"));
    assert_eq!(service.wait_for("alert.firing")["alert"], "PowerUnread");
    service.nth(14, "probe.healthy");

    let micros = |event: &Value| {
        event["started"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_microsecond()
    };
    let probes = Vec::from_iter(service.events("probe.healthy").iter().map(micros));
    let row = |at: i64| {
        let is_hot = probes
            .iter()
            .any(|probe| (*probe..probe + 50_000).contains(&at));
        format!(
            "{}.{:06},n1/0,{}\n",
            at / 1_000_000,
            at % 1_000_000,
            if is_hot { 300 } else { 100 }
        )
    };
    let rows = String::from_iter(
        (probes[0] - 500_000..probes[probes.len() - 1] + 200_000)
            .step_by(5000)
            .map(row),
    );
    sandbox.write("next.csv", format!("timestamp,device,watts\n{rows}17"));
    std::fs::rename(sandbox.path("next.csv"), sandbox.path("power.csv")).unwrap();
    service.wait_for("alert.resolved");
    crate::sandbox::assert_near(
        &api(&service, "energy")["servers"]["items"][0]["price"]["joules"],
        10.0,
        0.05,
    );
    let every = service.nth(2, "probe.paced")["probe_every_s"]
        .as_f64()
        .unwrap();
    assert!((1000.0..1200.0).contains(&every), "{every}");
}

#[test]
fn settings_that_could_do_nothing_are_refused_at_their_lines() {
    let (sandbox, one) = (Sandbox::new(), "[[watch]]\nurl = 'http://127.0.0.1:1'\n");
    for (config, parts) in [
        (
            format!("{one}budget = '5W'"),
            ["line 3", "needs the energy of one probe"],
        ),
        (format!("{one}budget = 5"), ["line 3", "add W or kW"]),
        (format!("{one}cards = ['a']"), ["line 3", "needs a [power]"]),
        (format!("{one}probe_energy = '3'"), ["line 3", "like 3.7Wh"]),
        (
            "\n[power]\nevery = '1h'".into(),
            ["line 2", "a file or a prometheus"],
        ),
        (
            "keep_routine = '2h'\n[power]\nfile = 'a'".into(),
            ["line 1", "power's history"],
        ),
        (
            "[[notify]]\nkind = 'slack'\nurl = 'http://a'\n".repeat(2),
            ["line 4", "a name of its own"],
        ),
        (
            "[[notify]]\nkind = 'slack'\nurl = 'a/b'".into(),
            ["line 1", "begins with https://"],
        ),
    ] {
        sandbox.write("a.toml", config);
        sandbox.line("validate a.toml").says(2, &parts);
    }
}

#[test]
fn amazons_prometheus_is_asked_with_a_signature() {
    let (sandbox, server) = (
        Sandbox::new()
            .env("AWS_ACCESS_KEY_ID", "AKID")
            .env("AWS_SECRET_ACCESS_KEY", "hush"),
        Mock::listen(None),
    );
    sandbox.line(&format!(
        "audit --prometheus {}/workspaces/ws-1 --sigv4-region eu-west-1",
        server.url
    ));
    let signature = &server.asked("/workspaces/ws-1/api/v1/label/__name__/values")[0].authorization;
    assert!(
        signature.starts_with("AWS4-HMAC-SHA256 Credential=AKID/")
            && signature.contains("/eu-west-1/aps/"),
        "{signature}"
    );
}
