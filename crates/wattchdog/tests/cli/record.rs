//! `record`, and the commands that read its folder.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde_json::json;
use wattchdog_adapters::host;

use crate::mock::*;
use crate::sandbox::{Sandbox, assert_near, comes_true, free_port};

const POWER: &str = "DCGM_FI_DEV_POWER_USAGE";
const TOKENS: &str = "vllm:generation_tokens_total";
const LLAMA_TOKENS: &str = "llamacpp:tokens_predicted_total";

/// One card's metric, as dcgm-exporter writes it.
fn dcgm(metric: &str, value: impl std::fmt::Display) -> String {
    format!(
        "# HELP {metric} Some words.\n# TYPE {metric} gauge\n{metric}{{gpu=\"0\",UUID=\"GPU-0a\",\
         device=\"nvidia0\",modelName=\"NVIDIA H100 80GB HBM3\",Hostname=\"gpu-1\",namespace=\"serving\",\
         pod=\"llm-0\"}} {value}\n"
    )
}

fn serving(page: impl ToString) -> Mock {
    let mock = Mock::listen(None);
    mock.set("/metrics", ok(page));
    mock
}

fn exporter() -> Mock {
    serving(
        dcgm(POWER, 120.5) + &dcgm("DCGM_FI_DEV_GPU_UTIL", 40) + &dcgm("DCGM_FI_DEV_GPU_TEMP", 31),
    )
}

/// A vLLM that makes 1,000 tokens a second.
fn engine() -> Mock {
    let (mock, started) = (Mock::listen(None), Instant::now());
    let page = move |_: &Asked| {
        ok(format!(
            "{TOKENS}{{engine=\"0\",model_name=\"big\"}} {}.0\n",
            started.elapsed().as_millis()
        ))
    };
    mock.set("/metrics", computed(page));
    mock
}

fn files(sandbox: &Sandbox) -> Vec<PathBuf> {
    let entries = fs::read_dir(sandbox.path("out")).into_iter().flatten();
    let mut files = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    files.retain(|path| path.to_string_lossy().ends_with(".prom.gz"));
    files.sort();
    files
}

/// What `zcat out/*` prints, also while a recorder is writing.
fn saved(sandbox: &Sandbox) -> String {
    let mut text = Vec::new();
    for file in files(sandbox)
        .iter()
        .filter_map(|path| File::open(path).ok())
    {
        let _ = MultiGzDecoder::new(file).read_to_end(&mut text);
    }
    String::from_utf8(text).unwrap()
}

#[track_caller]
fn await_more(sandbox: &Sandbox, count: usize, text: &str) {
    let target = saved(sandbox).matches(text).count() + count;
    assert!(
        comes_true(|| saved(sandbox).matches(text).count() >= target),
        "no {text} in {}",
        saved(sandbox)
    );
}

fn start(sandbox: &Sandbox, arguments: &str) -> crate::sandbox::Running {
    let line = format!("record --out out --every 50ms {arguments}");
    sandbox.start(&Vec::from_iter(line.split_whitespace()))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// A file's members, one a minute, each with one reading of `watts`.
fn members(minutes: std::ops::Range<u64>, watts: u32) -> Vec<u8> {
    let time = |minute| 1_772_409_600_000 + 60_000 * minute;
    minutes
        .flat_map(|minute| gzip(&format!("{POWER}{{gpu=\"0\"}} {watts} {}\n", time(minute))))
        .collect()
}

#[test]
fn it_keeps_what_commands_read_with_its_labels_and_nothing_else() {
    let kept = [
        POWER,
        "DCGM_FI_DEV_BOARD_POWER_WATTS",
        "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
        "DCGM_FI_DEV_GPU_UTIL",
        "DCGM_FI_DEV_GPU_UTIL_RATIO",
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
        "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO",
        "DCGM_FI_DEV_FB_USED",
        "DCGM_FI_DEV_FB_USED_BYTES",
        "vllm:prompt_tokens_total",
        "rack_watts",
    ];
    let dropped = [
        "DCGM_FI_DEV_SM_CLOCK",
        "DCGM_FI_DEV_POWER_MGMT_LIMIT",
        "go_goroutines",
    ];
    let page = String::from_iter(kept.iter().chain(&dropped).map(|metric| dcgm(metric, 7)));
    let mock = serving(page + &dcgm(POWER, "NaN") + &format!("{POWER}{{gpu=\"open 3\n"));
    let sandbox = Sandbox::new();
    let mut recorder = start(&sandbox, &format!("{} --metric rack_watts", mock.url));
    await_more(&sandbox, 3, "rack_watts");
    assert_eq!(recorder.stop(), Some(0));
    assert!(
        recorder.output().contains("left out 1 line that"),
        "{}",
        recorder.output()
    );

    let text = saved(&sandbox);
    let metrics = Vec::from_iter(text.lines().map(|line| line.split('{').next().unwrap()));
    assert!(
        metrics.chunks(kept.len()).all(|scrape| scrape == kept),
        "{text}"
    );
    let (sample, time) = text.lines().next().unwrap().rsplit_once(' ').unwrap();
    let instance = format!(
        ",instance=\"{}\"}}",
        mock.url.replace("http://127.0.0.1", &host::name())
    );
    assert_eq!(
        sample,
        dcgm(POWER, 7)
            .lines()
            .last()
            .unwrap()
            .replace('}', &instance)
    );
    let time = SystemTime::UNIX_EPOCH + Duration::from_millis(time.parse().unwrap());
    assert!(time.elapsed().unwrap() < Duration::from_secs(120));
    assert_eq!(mock.asked("/props").len(), 1);
    assert!(
        mock.asked("/metrics")
            .iter()
            .all(|asked| asked.head[0].starts_with("GET "))
    );
}

#[test]
fn every_command_reads_the_folder_while_it_is_being_written() {
    let (sandbox, exporter, engine) = (Sandbox::new(), exporter(), engine());
    let _recorder = start(
        &sandbox,
        &format!("{} {} --rotate 300ms", exporter.url, engine.url),
    );
    await_more(&sandbox, 60, TOKENS);
    assert!(files(&sandbox).len() > 3);
    sandbox.write("out/notes.txt", "not a log");

    let mut one_by_one = vec!["audit".to_owned(), "--json".to_owned()];
    one_by_one.extend(
        files(&sandbox)
            .iter()
            .rev()
            .map(|path| path.display().to_string()),
    );
    let one_by_one = Vec::from_iter(one_by_one.iter().map(String::as_str));
    for audit in [sandbox.line("audit out --json"), sandbox.run(&one_by_one)] {
        let devices = &audit.json()["devices"];
        assert_eq!(devices.as_array().map(Vec::len), Some(1), "{}", audit.out);
        assert_near(&devices[0]["mean_w"], 120.5, 0.001);
    }
    let cost = sandbox
        .line("cost out --tokens out --price-per-kwh 0.2 --json")
        .json();
    assert_near(&cost["joules_per_token"], 0.1205, 0.2);
    let plan =
        "plan --tokens out --tokens-per-second 4000 --idle 100 --loaded 700 --price-per-hour 2";
    sandbox.line(plan).says(0, &[]);

    sandbox.write("c.toml", "listen = '127.0.0.1:0'\n[power]\nfile = 'out'");
    let service = sandbox.start(&["run", "--config", "c.toml"]);
    let energy = || crate::pages::api(&service, "energy");
    assert!(
        comes_true(|| energy().to_string().contains("120.5")),
        "{}",
        energy()
    );
}

#[test]
fn a_target_that_is_down_leaves_a_gap_and_delays_no_other() {
    let (sandbox, exporter, engine, hung) =
        (Sandbox::new(), exporter(), engine(), Mock::listen(None));
    hung.set("/metrics", Answer::Hang);
    let urls = format!(
        "{} 127.0.0.1:{} {} {}",
        hung.url,
        free_port(),
        exporter.url,
        engine.url
    );
    let mut recorder = start(&sandbox, &format!("{urls} --timeout 10m"));
    await_more(&sandbox, 5, POWER);

    let cut = "HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\nDCGM_FI_DEV_POWER_USAGE{gpu=\"0\"} 12";
    for answer in [
        Answer::Body(500, dcgm(POWER, 0)),
        Answer::Raw(cut),
        ok("<html>Sign in</html>"),
    ] {
        exporter.set("/metrics", answer).await_more(3, "/metrics");
    }
    await_more(&sandbox, 5, TOKENS);
    exporter.set("/metrics", ok(dcgm(POWER, 120.5)));
    await_more(&sandbox, 3, POWER);
    recorder.signal("INT");
    recorder.said("\"lost_scrapes\":0");
    assert_eq!(recorder.stop(), Some(0));

    let text = saved(&sandbox);
    assert!(
        text.lines()
            .filter(|line| line.starts_with(POWER))
            .all(|line| line.contains("} 120.5 "))
    );
    for warning in [
        "HTTP 500",
        "cut short",
        "no GPU power",
        "connection was refused",
    ] {
        let is_told = |line: &&str| line.starts_with("warning: ") && line.contains(warning);
        assert_eq!(
            recorder.output().lines().filter(is_told).count(),
            1,
            "{}",
            recorder.output()
        );
    }
}

#[test]
fn a_killed_recorder_leaves_a_folder_that_the_next_one_adds_to() {
    let (sandbox, mock) = (Sandbox::new(), exporter());
    let first = start(&sandbox, &mock.url);
    await_more(&sandbox, 5, POWER);
    let second = sandbox.line(&format!("record {} --out out --for 100ms", mock.url));
    second.says(2, &["another recorder is writing there"]);
    drop(first);
    let before = saved(&sandbox);

    let _next = start(&sandbox, &mock.url);
    await_more(&sandbox, 5, POWER);
    assert!(saved(&sandbox).starts_with(&before) && files(&sandbox).len() == 2);
    sandbox.line("audit out").says(0, &[]);

    fs::remove_dir_all(sandbox.path("out")).unwrap();
    await_more(&sandbox, 2, POWER);
}

#[test]
fn a_torn_or_damaged_file_costs_only_its_end() {
    let sandbox = Sandbox::new();
    let (early, empty) = (
        "out/wattchdog-20260302T000000.000Z.prom.gz",
        "out/wattchdog-20260302T000930.000Z.prom.gz",
    );
    sandbox.write(empty, "");
    sandbox.write(
        "out/wattchdog-20260302T001000.000Z.prom.gz",
        members(10..20, 100),
    );
    let torn = members(10..11, 900);
    for cut in [1, 10, torn.len() / 2, torn.len() - 8, torn.len() - 1] {
        sandbox.write(early, [&members(0..10, 100), &torn[..cut]].concat());
        for names in ["out".to_owned(), format!("{early} {empty} out")] {
            let audit = sandbox.line(&format!("audit {names} --json"));
            assert_eq!(audit.err, "");
            assert_near(&audit.json()["energy_wh"], 100.0 * 19.0 / 60.0, 0.06);
        }
    }
    sandbox.write(early, [members(0..10, 100), vec![0; 4096]].concat());
    let audit = sandbox.line("audit out --json");
    audit.says(0, &["000000.000Z.prom.gz is damaged"]);
    assert_near(&audit.json()["energy_wh"], 100.0 * 19.0 / 60.0, 0.06);
}

#[test]
fn a_full_disk_loses_only_the_scrapes_that_find_it_full() {
    let (sandbox, mock) = (Sandbox::new(), exporter());
    // A file may have one block, so each fills up long before the next is begun.
    let script = format!(
        "trap '' XFSZ; ulimit -f 1; exec \"$0\" record {} --out out --every 10ms --rotate 1s --for 3s",
        mock.url
    );
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script, env!("CARGO_BIN_EXE_wattchdog")])
        .current_dir(sandbox.path(""))
        .env_clear();
    let output = shell
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .output()
        .unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(2), "{said}");
    for part in [
        "scrapes are lost",
        "can be written again",
        "could NOT be saved",
    ] {
        assert!(said.contains(part), "{said}");
    }
    for path in files(&sandbox) {
        MultiGzDecoder::new(File::open(path).unwrap())
            .read_to_end(&mut Vec::new())
            .unwrap();
    }
    assert!(
        said.contains(&format!(
            "Saved {} samples",
            saved(&sandbox).lines().count()
        )),
        "{said}"
    );
}

#[test]
fn only_keep_deletes_and_only_the_recorders_own_old_files() {
    let (sandbox, mock) = (Sandbox::new(), exporter());
    let old = "out/wattchdog-20200101T000000.000Z.prom.gz";
    let written_lately = "out/wattchdog-20200102T000000.000Z.prom.gz";
    let link = "out/wattchdog-20200103T000000.000Z.prom.gz";
    let foreign = [
        "out/power.prom.gz",
        "out/wattchdog-20200101T000000Z.prom.gz",
        &format!("{old}.bak"),
    ];
    for name in foreign.into_iter().chain([old, written_lately]) {
        sandbox.write(name, members(0..2, 100));
    }
    std::os::unix::fs::symlink("power.prom.gz", sandbox.path(link)).unwrap();
    let mut touch = Command::new("touch");
    touch
        .args(["-h", "-d", "2020-01-04", old, link])
        .args(foreign)
        .current_dir(sandbox.path(""));
    assert!(touch.status().unwrap().success());

    for (flags, is_kept) in [("", true), ("--keep 30d", false)] {
        let _recorder = start(&sandbox, &format!("{} {flags}", mock.url));
        await_more(&sandbox, 2, "H100");
        assert_eq!(sandbox.path(old).exists(), is_kept);
        for name in foreign.into_iter().chain([written_lately, link]) {
            assert!(sandbox.path(name).exists(), "{name}");
        }
    }
}

/// A llama.cpp whose `/metrics`, like the real one's, wakes it and restarts its idle timer.
struct Llama {
    mock: Mock,
    last_touched: Arc<Mutex<Instant>>,
    tokens: Arc<AtomicU64>,
    wakings: Arc<AtomicU64>,
}

impl Llama {
    const IDLE_TIMER: Duration = Duration::from_secs(1);

    fn start() -> Self {
        let llama = Self {
            mock: Mock::listen(None),
            last_touched: Arc::new(Mutex::new(Instant::now() - Self::IDLE_TIMER)),
            tokens: Arc::default(),
            wakings: Arc::default(),
        };
        let last_touched = llama.last_touched.clone();
        let props = move |_: &Asked| {
            ok(json!({ "is_sleeping": last_touched.lock().unwrap().elapsed() >= Self::IDLE_TIMER }))
        };
        let (last_touched, tokens) = (llama.last_touched.clone(), llama.tokens.clone());
        let wakings = llama.wakings.clone();
        let metrics = move |_: &Asked| {
            let idle_since = std::mem::replace(&mut *last_touched.lock().unwrap(), Instant::now());
            wakings.fetch_add(
                (idle_since.elapsed() >= Self::IDLE_TIMER).into(),
                Ordering::Relaxed,
            );
            ok(format!(
                "{LLAMA_TOKENS} {}\n",
                tokens.load(Ordering::Relaxed)
            ))
        };
        llama
            .mock
            .set("/props", computed(props))
            .set("/metrics", computed(metrics));
        llama
    }

    fn serve_a_user(&self) {
        *self.last_touched.lock().unwrap() = Instant::now();
        self.tokens.fetch_add(16, Ordering::Relaxed);
    }
}

#[test]
fn a_sleeping_model_is_not_woken_and_an_idle_one_falls_asleep() {
    let (sandbox, llama) = (Sandbox::new(), Llama::start());
    let mut recorder = start(&sandbox, &llama.mock.url);
    llama.mock.await_more(10, "/props");
    assert_eq!(llama.mock.asked("/metrics").len(), 0);

    llama.serve_a_user();
    await_more(&sandbox, 1, "} 16 ");
    assert!(
        comes_true(|| recorder.output().matches("is asleep").count() == 2),
        "{}",
        recorder.output()
    );
    assert_eq!(
        (recorder.stop(), llama.wakings.load(Ordering::Relaxed)),
        (Some(0), 0)
    );
}

#[test]
fn a_llama_that_is_said_to_have_no_timer_is_polled_at_the_full_pace() {
    let (sandbox, mock) = (Sandbox::new(), serving(format!("{LLAMA_TOKENS} 5\n")));
    mock.set("/props", ok(json!({ "is_sleeping": false })));
    let _recorder = start(&sandbox, &format!("{} --no-idle-timer", mock.url));
    await_more(&sandbox, 30, LLAMA_TOKENS);
}

#[test]
fn a_page_is_left_alone_while_its_model_may_be_asleep() {
    let (sandbox, mock) = (Sandbox::new(), serving(format!("{LLAMA_TOKENS} 5\n")));
    let _recorder = start(&sandbox, &mock.url);
    mock.await_more(3, "/metrics");
    let rejected = Answer::Raw("HTTP/1.1 401 No\r\nServer: llama.cpp\r\n\r\n");
    let (router, asleep) = (
        ok(json!({ "role": "router" })),
        ok(json!({ "is_sleeping": true })),
    );
    mock.set("/props", status(503)).await_more(2, "/props");
    let before = mock.asked("/metrics").len();
    for props in [
        status(503),
        rejected,
        Answer::Raw("?"),
        router,
        asleep,
        status(404),
    ] {
        mock.set("/props", props).await_more(3, "/props");
        assert_eq!(mock.asked("/metrics").len(), before);
    }
}

#[test]
fn the_driver_is_asked_only_by_name() {
    let sandbox = Sandbox::new();
    let rows =
        "0, GPU-0a, 71.80, 25, 1024, NVIDIA H100, NVL\n1, GPU-0b, [N/A], [N/A], 2, NVIDIA H100";
    sandbox.script(
        "bin/nvidia-smi",
        &format!("echo \"$@\" >>calls; echo '{rows}\nGPU is lost'; exit 15"),
    );
    let path = format!(
        "{}:{}",
        sandbox.path("bin").display(),
        std::env::var("PATH").unwrap()
    );
    let (sandbox, engine) = (sandbox.env("PATH", &path), engine());
    let recorder = start(&sandbox, &engine.url);
    await_more(&sandbox, 5, TOKENS);
    drop(recorder);
    assert_eq!(sandbox.read("calls"), "");
    sandbox
        .line("audit out")
        .says(2, &["no power readings", "--nvidia-smi"]);

    let recorder = start(&sandbox, &format!("{} --nvidia-smi", engine.url));
    await_more(
        &sandbox,
        5,
        "nvidia_smi_power_draw_watts{uuid=\"GPU-0a\",index=\"0\",name=\"NVIDIA H100, NVL\"",
    );
    drop(recorder);
    let text = saved(&sandbox);
    for part in [
        &*format!("instance=\"{}\"}} 0.25 ", host::name()),
        "} 1073741824 ",
        "} 2097152 ",
    ] {
        assert!(text.contains(part), "{part} in {text}");
    }
    assert!(!text.contains("watts{uuid=\"GPU-0b\""));
    assert_near(
        &sandbox.line("audit out --json").json()["devices"][0]["mean_w"],
        71.8,
        0.001,
    );

    sandbox.script("bin/nvidia-smi", "echo >>hangs; sleep 60");
    let hung = sandbox.line("record --nvidia-smi --out out --every 50ms --timeout 300ms --for 2s");
    hung.says(3, &["nvidia-smi: it timed out"]);
    assert!(sandbox.read("hangs").len() <= 1);
}

#[test]
fn credentials_are_sent_and_never_saved_or_printed() {
    let echo = |asked: &Asked| {
        ok(format!(
            "{TOKENS}{{caller=\"{}\"}} 1\n",
            asked.authorization
        ))
    };
    let (sandbox, basic, bearer) = (Sandbox::new(), Mock::listen(None), Mock::listen(None));
    basic.set("/metrics", computed(echo));
    bearer.set("/hush-path/metrics", computed(echo));
    sandbox.write("token", "hush-first");
    let with_password = basic.url.replace("://", "://ops:hush-word@");
    let urls = format!(
        "{with_password} {}/hush-path/metrics?key=hush-query",
        bearer.url
    );
    let mut recorder = start(
        &sandbox,
        &format!("{urls} --bearer-token-file token --header X-Key:hush-head"),
    );
    await_more(&sandbox, 2, "Basic [secret]");
    await_more(&sandbox, 2, "metrics_path=\"");
    sandbox.write("token", "hush-second");
    let last = || bearer.asked("/hush-path/metrics").pop().unwrap();
    assert!(comes_true(|| last().authorization == "Bearer hush-second"));
    await_more(&sandbox, 2, "Bearer [secret]");
    recorder.stop();

    assert!(
        last().query == "key=hush-query" && last().head.contains(&"x-key: hush-head".to_owned())
    );
    assert_eq!(
        basic.asked("/metrics")[0].authorization,
        "Basic b3BzOmh1c2gtd29yZA=="
    );
    assert_eq!(bearer.asked("/hush-path/props").len(), 1);
    let everything = saved(&sandbox) + &recorder.output();
    assert!(
        !everything.contains("hush") && !everything.contains("b3Bz"),
        "{everything}"
    );
}

#[test]
fn mistakes_are_refused_before_anything_is_asked() {
    let (sandbox, mock) = (Sandbox::new(), exporter());
    sandbox.write("file", "");
    for (arguments, words) in [
        ("--out out", "<URL>"),
        ("URL --out file", "this is a file"),
        (
            "URL URL/metrics/ --out out",
            "URL 2: an earlier URL has the same",
        ),
        (
            "URL/metrics?model=big --out out",
            "a router loads the model",
        ),
        (
            "URL/upstream/big/metrics --out out",
            "a router loads the model",
        ),
        ("URL/health --out out", "can wake a model"),
        ("URL --out out --every 1ms", "at least 10ms"),
        ("URL --out out --keep 0", "longer than 0"),
        ("URL --out out --metric a{b}", "not a metric name"),
        ("URL --out out --bearer-token-env UNSET", "UNSET is not set"),
        (
            "URL --out out --bearer-token-env USER --header Authorization:x",
            "only one kind of credentials",
        ),
    ] {
        sandbox
            .line(&format!(
                "record --for 1s {}",
                arguments.replace("URL", &mock.url)
            ))
            .says(2, &[words]);
    }
    assert!(mock.asked("/metrics").is_empty() && !sandbox.path("out").exists());

    let nobody = format!("record 127.0.0.1:{} --out out --for 1s", free_port());
    sandbox
        .line(&nobody)
        .says(3, &["Saved 0 samples", "connection was refused"]);
    sandbox
        .line("audit out")
        .says(2, &["has saved nothing in it"]);
}

#[test]
fn a_targets_labels_tie_its_tokens_to_a_pod_and_no_header_changes_a_name() {
    let (sandbox, exporter, engine) = (Sandbox::new(), exporter(), engine());
    let urls = format!(
        "{} {}#pod=llm-0,namespace=serving",
        exporter.url, engine.url
    );
    let mut recorder = start(
        &sandbox,
        &format!("{urls} --header X-Scope-OrgID:serving --rotate 200ms"),
    );
    await_more(&sandbox, 20, TOKENS);
    recorder.stop();
    let group = sandbox.line("usage out --by namespace,model --json").json()["groups"][0].take();
    assert!(
        group["name"] == "serving/big" && group["output_tokens"].as_f64() > Some(100.0),
        "{group}"
    );
    sandbox
        .line(&format!("record --out b {}#pod", engine.url))
        .says(2, &["after # must be labels"]);

    let files = Vec::from_iter(
        files(&sandbox)
            .iter()
            .map(|path| path.display().to_string()),
    );
    sandbox
        .line(&format!("cost out --tokens {}", files.join(" ")))
        .says(2, &["only one file of this recording"]);
    let tokens = |flags: &str| {
        sandbox.line(&format!("cost out {flags} --json")).json()["measured"]["output_tokens"].take()
    };
    assert_eq!(
        tokens(&format!("--tokens {}", files.join(" --tokens "))),
        tokens("--tokens out")
    );
}

#[test]
fn tokens_that_were_made_during_a_pause_are_saved_at_the_stop() {
    let (sandbox, mock) = (Sandbox::new(), serving(format!("{LLAMA_TOKENS} 5\n")));
    mock.set("/props", ok(json!({ "is_sleeping": false })));
    let mut recorder = start(&sandbox, &mock.url);
    // The pause is then several seconds long.
    await_more(&sandbox, 7, LLAMA_TOKENS);
    mock.set("/metrics", ok(format!("{LLAMA_TOKENS} 1505\n")))
        .await_more(2, "/props");
    recorder.stop();
    assert!(saved(&sandbox).contains("} 1505 "), "{}", saved(&sandbox));
}
