//! `record` on a real llama.cpp, whose `/metrics` wakes its model and restarts its idle timer.

use serde_json::json;

use crate::sandbox::{Sandbox, comes_true};
use crate::servers::{Llama, ask};

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn a_recorded_server_has_its_tokens_saved_falls_asleep_and_stays_so() {
    let llama = Llama::start(&["--", "--sleep-idle-seconds", "3"]);
    let is_asleep = || ask(&format!("{}/props", llama.url), None)["is_sleeping"] == true;
    let wakings = || {
        std::fs::read_to_string(llama.log())
            .unwrap()
            .matches("server is exiting sleeping")
            .count()
    };
    let request = json!({ "prompt": "Once", "max_tokens": 20, "ignore_eos": true });

    // Behind a relay its arguments cannot be read, as on another host.
    for (round, url) in [llama.url.clone(), llama.relay()].iter().enumerate() {
        let sandbox = Sandbox::new();
        assert!(comes_true(is_asleep));
        let first = sandbox.line(&format!(
            "record {url} --out out --every 200ms --for 2s --json"
        ));
        first.says(0, &["is asleep"]);
        assert_eq!((&first.json()["samples"], wakings()), (&json!(0), round));

        let mut recorder = sandbox.start(&["record", url, "--out", "out", "--every", "200ms"]);
        recorder.said("is asleep");
        let reply = ask(
            &format!("{}/v1/completions", llama.url),
            Some(request.clone()),
        );
        assert_eq!(reply["usage"]["completion_tokens"], 20);
        assert!(
            comes_true(|| recorder.output().matches("is asleep").count() == 2),
            "{}",
            recorder.output()
        );
        assert_eq!(
            (recorder.stop(), is_asleep(), wakings()),
            (Some(0), true, round + 1)
        );

        let mut unpack = std::process::Command::new("sh");
        unpack
            .args(["-c", "gzip -dc out/* | grep tokens_predicted | tail -n 1"])
            .current_dir(sandbox.path(""));
        let last = String::from_utf8(unpack.output().unwrap().stdout).unwrap();
        let tokens: usize = last.split(' ').nth(1).unwrap().parse().unwrap();
        assert_eq!(tokens, 20 * (round + 1), "{last}");
    }
}
