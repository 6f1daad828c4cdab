//! Logs that real servers wrote of a real timer, matched to a power trace that keeps its beat.

use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::sandbox::Sandbox;
use crate::servers::{Llama, Process, ask, free_port};

const PERIOD: f64 = 4.0;
const PINGS: u32 = 13;

fn now() -> f64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs_f64()
}

#[test]
#[ignore = "needs real servers: run tests/live/run"]
fn nginx_and_llama_cpp_each_name_the_timer_that_pings_them() {
    let (sandbox, port) = (Sandbox::without_state(), free_port());
    let (llama, started) = (Llama::start(&[]), now());
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"));
    let server = format!(
        "server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {}; }} }}",
        llama.url
    );
    let http = format!(
        "http {{ access_log access.log; {} {server} }}",
        temporary.concat()
    );
    sandbox.write(
        "nginx.conf",
        format!("daemon off; master_process off; pid nginx.pid; events {{}} {http}"),
    );
    let mut nginx = Command::new("/usr/sbin/nginx");
    nginx
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(sandbox.path(""));
    let url = format!("http://127.0.0.1:{port}");
    let _nginx = Process::serve(&mut nginx, &format!("{url}/health"));

    let (first, clock) = (now(), Instant::now());
    for ping in 1..=PINGS {
        let reply = ask(
            &format!("{url}/v1/completions"),
            Some(json!({ "prompt": "1, 2,", "max_tokens": 2 })),
        );
        assert!(reply["choices"].is_array());
        std::thread::sleep(
            (Duration::from_secs_f64(PERIOD) * ping).saturating_sub(clock.elapsed()),
        );
    }
    let rows = (0..PINGS * 37)
        .map(|poll| f64::from(poll) * 0.108)
        .map(|time| {
            format!(
                "{:.3},gpu0,{}\n",
                first + time,
                if time % PERIOD < 1.3 { 90 } else { 30 }
            )
        });
    sandbox.write(
        "power.csv",
        format!("timestamp,device,watts\n{}", String::from_iter(rows)),
    );

    let cause = |flags: &str| -> Value {
        let json = sandbox
            .line(&format!("audit power.csv --json --requests {flags}"))
            .json();
        assert_eq!(
            json["sources"][0]["cause"]["path"]
                .as_str()
                .map(|path| path.ends_with("completions")),
            Some(true),
            "{json}"
        );
        json["sources"][0]["cause"].clone()
    };
    let proxied = cause("access.log");
    assert!(
        proxied["client"] == "127.0.0.1" && proxied["verdict"] == "causes",
        "{proxied}"
    );
    let log = llama.log().display().to_string();
    sandbox
        .line(&format!("audit power.csv --requests {log}"))
        .says(2, &["--requests-start"]);
    assert!(
        cause(&format!("{log} --requests-start {started:.3}"))["count"]
            .as_u64()
            .unwrap()
            >= 10
    );
}
