//! Chromium on the demo's pages, through WebDriver.

use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, comes_true};
use crate::servers::{Process, ask, curl, free_port};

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

    fn order(&self, verb: &str, reason: &str, token: &str) {
        self.act(&format!("#{verb} summary"), "click", "");
        self.act(&format!("#{verb} [name=reason]"), "value", reason);
        self.act(&format!("#{verb} [name=token]"), "value", token);
        self.act(&format!("#{verb} button"), "click", "");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = curl(&self.session, None).args(["-X", "DELETE"]).output();
    }
}

#[test]
#[ignore = "needs Chromium: run tests/live/run"]
fn an_operator_disarms_arms_and_pardons_on_a_phone() {
    let (sandbox, browser) = (Sandbox::without_state(), Browser::open());
    let demo = sandbox.start(&["demo", "--listen", "127.0.0.1:0"]);
    let (url, token) = (demo.said("Pages: "), demo.said("Token: "));
    let overview = || ask(&format!("{url}/api/v1/overview"), None);
    browser.post("url", json!({"url": url}));
    // Only a page that keeps itself current comes to show this.
    browser.shows("embeddings completes nothing");
    browser.order("disarm", "a guess", "not the token");
    browser.shows("this is not the token");
    assert_eq!(overview()["stand_downs"], json!([]));

    browser.act("nav a[href='/servers']", "click", "");
    browser.act("a[href$='=coordinator']", "click", "");
    browser.order("disarm", "<b>new</b> fans", &token);
    browser.shows("<b>new</b> fans");
    assert_eq!(overview()["stand_downs"][0]["subject"], "coordinator");
    browser.order("arm", "they are in", &token);
    browser.shows("they are in");
    assert_eq!(overview()["stand_downs"], json!([]));

    for (path, text) in [
        ("/fleet", "kept back"),
        ("/energy", "A probe costs"),
        ("/gpus", "condemned"),
    ] {
        browser.act(&format!("nav a[href='{path}']"), "click", "");
        browser.shows(text);
    }
    assert!(comes_true(|| overview()["savings"]["returners"] == 6));
    browser.act("main a[href*='GPU']", "click", "");
    browser.order("pardon", "it was repaired", &token);
    browser.shows("it was repaired");
    assert_eq!(overview()["savings"]["condemned_gpus"], 0);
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
