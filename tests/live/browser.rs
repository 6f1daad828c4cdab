//! Chromium on the demo's pages, through WebDriver.

use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, comes_true};
use crate::servers::{Process, ask, curl, free_port};

/// WebDriver's codes for these keys.
const TAB: char = '\u{E004}';
const ENTER: char = '\u{E007}';

struct Browser {
    session: String,
    _driver: Process,
}

impl Browser {
    fn open() -> Self {
        let port = free_port();
        let url = format!("http://127.0.0.1:{port}");
        let driver = Process::serve(
            Command::new("chromedriver").arg(format!("--port={port}")),
            &format!("{url}/status"),
        );
        let args = [
            "--headless",
            "--no-sandbox",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let options = json!({"args": args, "mobileEmulation": {"deviceMetrics": {"width": 390, "height": 800, "touch": false}}});
        let reply = ask(
            &format!("{url}/session"),
            Some(json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}})),
        );
        Self {
            session: format!(
                "{url}/session/{}",
                reply["value"]["sessionId"].as_str().unwrap()
            ),
            _driver: driver,
        }
    }

    fn post(&self, path: &str, body: Value) -> Value {
        ask(&format!("{}/{path}", self.session), Some(body))
    }

    /// It tries until that works, since a page may replace its content meanwhile.
    #[track_caller]
    fn act(&self, selector: &str, verb: &str, text: &str) {
        let act = || {
            let found = self.post(
                "element",
                json!({"using": "css selector", "value": selector}),
            );
            let element = found["value"].as_object()?.values().next()?.as_str()?;
            self.post(&format!("element/{element}/{verb}"), json!({"text": text}))
                .as_object()
                .map(drop)
        };
        assert!(
            comes_true(|| act().is_some()),
            "{selector} is not in {}",
            self.script("document.body.innerText")
        );
    }

    fn script(&self, expression: &str) -> Value {
        self.post(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )["value"]
            .take()
    }

    #[track_caller]
    fn shows(&self, text: &str) {
        let page = || self.script("document.body.innerText").to_string();
        assert!(
            comes_true(|| page().contains(text)),
            "{text} is not in {}",
            page()
        );
        assert_eq!(
            self.script("document.documentElement.scrollWidth"),
            390,
            "it is too wide for a phone: {}",
            page()
        );
    }

    fn fill(&self, order: &str, reason: &str) {
        self.act(&format!("[data-order='{order}'] summary"), "click", "");
        self.act("details[open] [name=reason]", "value", reason);
    }

    fn order(&self, order: &str, reason: &str) {
        self.fill(order, reason);
        self.act("details[open] button", "click", "");
    }

    /// By keyboard: the last field ends in Enter.
    fn sign_in(&self, token: &str) {
        self.act("#sign-in [name=name]", "clear", "");
        self.act(
            "#sign-in [name=name]",
            "value",
            &format!("on-call{TAB}{token}{ENTER}"),
        );
    }

    fn search(&self, text: &str) {
        self.act("header [name=q]", "value", &format!("{text}{ENTER}"));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = curl(&self.session, None).args(["-X", "DELETE"]).output();
    }
}

#[test]
#[ignore = "needs Chromium: run tests/live/run"]
fn an_operator_signs_in_once_and_gives_orders_on_a_phone() {
    let (sandbox, browser) = (Sandbox::without_state(), Browser::open());
    let demo = sandbox.start(&["demo", "--listen", "127.0.0.1:0"]);
    let (url, token) = (demo.said("Pages: "), demo.said("Token: "));
    let overview = || ask(&format!("{url}/api/v1/overview"), None);
    browser.post("url", json!({"url": url}));
    browser.act("header a.account", "click", "");
    browser.sign_in("not the token");
    browser.shows("This is not the token");
    browser.sign_in(&token);
    browser.shows("Sign out");

    browser.search("COORD");
    browser.shows("Last proof of life");
    browser.order("restore", "a rehearsal");
    browser.shows("The restore of coordinator has begun");
    browser.fill("disarm", "<b>new</b> fans");
    browser.act("details[open] [name=for]", "value", "x");
    browser.act("details[open] button", "click", "");
    browser.shows("NOT disarmed");
    assert_eq!(
        browser.script("document.querySelector('[name=reason]').value"),
        "<b>new</b> fans"
    );
    browser.act("[name=for]", "clear", "");
    browser.act("[name=for]", "value", "2h");
    // Two clicks, with time for the first request to leave.
    browser.script("((button) => { button.click(); setTimeout(() => button.click(), 5); })(document.querySelector('.order button'))");
    browser.shows("coordinator is disarmed for 2h");
    browser.shows("Reason: <b>new</b> fans");
    assert_eq!(overview()["stand_downs"].as_array().unwrap().len(), 1);
    browser.order("arm", "they are in");
    browser.shows("coordinator is armed");
    assert_eq!(overview()["stand_downs"], json!([]));

    assert!(comes_true(|| overview()["savings"]["returners"] == 6));
    for (path, text) in [
        ("/servers", "embeddings"),
        ("/usage", "could have been saved"),
        ("/reliability", "Download as"),
        ("/repairs", "bad on arrival"),
        ("/energy", "A probe costs"),
        ("/fleet", "kept back"),
    ] {
        browser.act(&format!("nav a[href='{path}']"), "click", "");
        browser.shows(text);
    }
    browser.act(".nodes a.bad", "click", "");
    for (order, state) in [
        ("hold", "held"),
        ("admit", "admitted"),
        ("retest", "kept back"),
    ] {
        browser.order(&format!("gate/{order}"), &format!("to try {order}"));
        browser.shows(&format!("to try {order}"));
        assert!(
            comes_true(
                || browser.script("document.querySelector('.panel .badge').innerText") == state
            ),
            "{state}"
        );
    }

    browser.act("nav a[href='/gpus']", "click", "");
    browser.act("main a[href*='GPU']", "click", "");
    browser.order("pardon", "it was repaired");
    browser.shows("is pardoned");
    assert_eq!(overview()["savings"]["condemned_gpus"], 0);
    browser.order("condemn", "it was not");
    browser.shows("is condemned");
    assert_eq!(overview()["savings"]["condemned_gpus"], 1);
}

#[test]
#[ignore = "needs Chromium: run tests/live/run"]
fn a_page_stays_live_around_an_open_form_and_says_when_it_cannot() {
    let (sandbox, browser) = (Sandbox::without_state(), Browser::open());
    let mut demo = sandbox.start(&["demo", "--listen", "127.0.0.1:0"]);
    browser.post(
        "url",
        json!({"url": format!("{}/sign-in", demo.said("Pages: "))}),
    );
    browser.sign_in(&demo.said("Token: "));
    browser.act("#stand-downs summary", "click", "");
    browser.act("details[open] [name=reason]", "value", "half a reas");
    browser.script("scrollTo(0, 60)");
    let store = demo.said("This fleet is simulated. Store: ");
    sandbox
        .run(&[
            "disarm",
            "chat",
            "--reason",
            "by someone else",
            "--state",
            &store,
        ])
        .says(0, &[]);
    browser.shows("by someone else");
    assert_eq!(
        browser.script("document.activeElement.value"),
        "half a reas"
    );
    assert!(browser.script("scrollY").as_f64() > Some(0.0));
    demo.stop();
    browser.shows("The service does not answer, so this page is out of date");
}

#[test]
#[ignore = "needs Chromium: run tests/live/run"]
fn the_usage_page_fits_a_phone_and_keeps_a_label_as_text() {
    let (sandbox, browser) = (Sandbox::without_state(), Browser::open());
    let namespace = "<img/src=x>a-very-long-name-of-a-namespace-that-would-never-fit-on-a-phone";
    let rows = (0..600).map(|step| {
        format!(
            "{},0,120,0,{namespace},notebook\n",
            1_772_409_600 + 300 * step
        )
    });
    sandbox.write(
        "a.csv",
        format!(
            "timestamp,gpu,watts,utilisation,namespace,pod\n{}",
            String::from_iter(rows)
        ),
    );
    sandbox
        .line("usage a.csv --price-per-gpu-hour $2 --html a.html")
        .says(0, &[]);
    browser.post(
        "url",
        json!({"url": format!("file://{}", sandbox.path("a.html").display())}),
    );
    browser.shows(&format!("Abandoned: {namespace}/notebook"));
    assert_eq!(browser.script("document.images.length"), 0);
    assert!(
        browser
            .script("document.querySelector('.map path.state1').getBoundingClientRect().width")
            .as_f64()
            > Some(150.0)
    );
}
