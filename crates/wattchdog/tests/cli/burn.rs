//! `burn`, on the stand-in driver. `crates/burn/stand-in/machine.c` lists the faults that are planted here.

use serde_json::Value;

use crate::sandbox::{Ran, Sandbox, assert_near, comes_true};
use crate::stand_in::DRIVER;

const BURN: &str = "burn --for 1s --root root";

fn uuid(gpu: usize) -> String {
    format!("GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8000{gpu}")
}

/// It has no nvidia-smi and no DCGM.
fn machine(gpus: usize, faults: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("root/dev/kmsg", "6,0,0,-;Linux version\n");
    sandbox.write("root/proc/meminfo", "MemTotal: 64000000 kB\n");
    sandbox.write("root/proc/cpuinfo", "processor : 0\n");
    let [tools, notes] = ["bin", "root/dev"].map(|name| sandbox.path(name).display().to_string());
    sandbox
        .env("PATH", &tools)
        .env("LD_LIBRARY_PATH", DRIVER.to_str().unwrap())
        .env("STAND_IN_FOLDER", &notes)
        .env("STAND_IN_GPUS", &gpus.to_string())
        .env("STAND_IN_FAULTS", faults)
}

fn burn(sandbox: &Sandbox, flags: &str) -> Ran {
    sandbox.line(&format!("{BURN} --json {flags}"))
}

/// Each as its rule, the last digit of its GPU's UUID, and its evidence.
fn faults(ran: &Ran) -> Vec<String> {
    let json = ran.json();
    let findings = json["findings"].as_array().unwrap().iter();
    let in_words = |finding: &Value| {
        let gpu = finding["uuid"]
            .as_str()
            .map_or("-", |uuid| &uuid[uuid.len() - 1..]);
        format!(
            "{} {gpu} {}",
            finding["rule"].as_str().unwrap(),
            finding["evidence"].as_str().unwrap()
        )
    };
    findings
        .filter(|finding| finding["verdict"] != "ok")
        .map(in_words)
        .collect()
}

#[track_caller]
fn assert_only_fault(ran: &Ran, code: i32, start: &str, parts: &[&str]) {
    let faults = faults(ran);
    let is_named =
        |fault: &String| fault.starts_with(start) && parts.iter().all(|part| fault.contains(part));
    assert!(
        ran.code == code && faults.len() == 1 && is_named(&faults[0]),
        "{}: {faults:#?}\n{}",
        ran.code,
        ran.err
    );
}

fn tests_of(gpu: &Value) -> String {
    let tests = gpu["measurements"]["tests"].as_array().unwrap().iter();
    Vec::from_iter(
        tests
            .filter(|test| test["sms"] == 3)
            .map(|test| test["name"].as_str().unwrap()),
    )
    .join(", ")
}

#[test]
fn a_pass_has_the_measurements_and_says_what_was_covered() {
    let sandbox = machine(2, "");
    let ran = burn(&sandbox, "--seed 7 --html page.html");
    assert_eq!((ran.code, faults(&ran)), (0, vec![]));
    let json = ran.json();
    assert_eq!(json["burn"]["seed"], 7);
    let measured = &json["gpus"][1]["measurements"];
    // 12 blocks each multiply 64 x 128 by 128 x 128 in 60 ms.
    assert_near(
        &measured["sustained_tflops"],
        12.0 * 2.0 * 64.0 * 128.0 * 128.0 / 0.06 / 1e12,
        1e-4,
    );
    for (name, value) in [
        ("memory_gb_per_s", 40.0),
        ("from_host_gb_per_s", 4.0),
        ("to_host_gb_per_s", 4.0),
        ("to_peer_gb_per_s", 20.0),
        ("power_w", 690.0),
        ("sm_clock_mhz", 1700.0),
    ] {
        assert_near(&measured[name], value, 1e-2);
    }
    assert!(measured["memory_tested_share"].as_f64().unwrap() > 0.9);
    assert!(measured["peer"] == uuid(0) && measured["throttled"][0] == "power_limit");
    assert!(sandbox.read("page.html").contains("<svg"));

    let ran = sandbox.line(&format!("{BURN} --only 1"));
    ran.says(
        0,
        &[
            "ok: 1 GPU gave no wrong answer in 1s of load. Not tested under load: 1 other GPU",
            "on every SM",
            "A pass covers only these tests",
            "condemn no card",
            "burn: memory on 1 GPU",
        ],
    );
    assert!(!ran.out.contains("free of"));
    sandbox
        .line(&format!("{BURN} --only 2"))
        .says(2, &["no GPU \"2\""]);
}

#[test]
fn each_generation_takes_its_own_tests() {
    const AMPERE: &str = ", tensor fp16, tensor bf16, tensor tf32, tensor int8, tensor fp64";
    for (capability, tensor, main) in [
        ("61", String::new(), "fp32"),
        ("75", ", tensor fp16, tensor int8".into(), "tensor fp16"),
        ("86", AMPERE.into(), "tensor bf16"),
        ("89", format!("{AMPERE}, tensor fp8"), "tensor bf16"),
        (
            "90",
            format!("{AMPERE}, wgmma bf16, wgmma fp8"),
            "wgmma bf16",
        ),
        ("120", format!("{AMPERE}, tensor fp8"), "tensor bf16"),
    ] {
        let ran = burn(&machine(1, "").env("STAND_IN_CAPABILITY", capability), "");
        assert_eq!((ran.code, faults(&ran)), (0, vec![]), "{capability}");
        let gpu = &ran.json()["gpus"][0];
        assert_eq!(tests_of(gpu), format!("int32, fp32, fp64{tensor}"));
        assert_eq!(gpu["measurements"]["sustained_test"], main);
    }
}

#[test]
fn a_launch_of_many_rounds_has_the_right_answer_and_the_right_rate() {
    let ran = burn(&machine(1, "").env("STAND_IN_ROUND_MS", "14"), "");
    assert_eq!(ran.code, 0);
    assert_near(
        &ran.json()["gpus"][0]["measurements"]["sustained_tflops"],
        12.0 * 2.0 * 64.0 * 128.0 * 128.0 / 0.014 / 1e12,
        1e-4,
    );
}

#[test]
fn a_hundred_clean_seeds_pass() {
    std::thread::scope(|scope| {
        for (first, capability) in ["75", "80", "89", "90"].into_iter().enumerate() {
            scope.spawn(move || {
                let sandbox = machine(1, "").env("STAND_IN_CAPABILITY", capability);
                for seed in (first..100).step_by(4) {
                    let ran = burn(&sandbox, &format!("--seed {seed}"));
                    assert_eq!((ran.code, faults(&ran)), (0, vec![]), "seed {seed}");
                }
            });
        }
    });
}

#[test]
fn one_wrong_sm_is_named_with_its_test_and_the_seed_in_every_kernel() {
    for (capability, kernel, test) in [
        ("75", "int32", "int32"),
        ("75", "fp32", "fp32"),
        ("75", "fp64", "fp64"),
        ("75", "turing_fp16", "tensor fp16"),
        ("75", "turing_int8", "tensor int8"),
        ("80", "ampere_fp16", "tensor fp16"),
        ("80", "ampere_bf16", "tensor bf16"),
        ("80", "ampere_tf32", "tensor tf32"),
        ("80", "ampere_int8", "tensor int8"),
        ("80", "ampere_fp64", "tensor fp64"),
        ("89", "ada_fp8", "tensor fp8"),
        ("90", "hopper_bf16", "wgmma bf16"),
        ("90", "hopper_fp8", "wgmma fp8"),
    ] {
        let sandbox =
            machine(1, &format!("0:wrong_sm={kernel}")).env("STAND_IN_CAPABILITY", capability);
        let start = format!("burn.unproven 0 {test} was wrong");
        assert_only_fault(
            &burn(&sandbox, "--seed 5"),
            1,
            &start,
            &["SM 1 differs from the CPU, first in thread 37, with seed 5"],
        );
    }
}

#[test]
fn each_planted_fault_is_found_on_its_own_card_and_named() {
    for (fault, code, rule, parts) in [
        (
            "wrong_card=ampere_bf16",
            1,
            "burn.unproven",
            &["every SM differs from the CPU"][..],
        ),
        (
            "wrong_low_bits",
            1,
            "burn.unproven",
            &[
                "tensor fp16",
                "SM 1 differs from the other SMs on full mantissas",
            ],
        ),
        (
            "wrong_once=fp32",
            1,
            "burn.wrong_once",
            &["fp32 was wrong in 1 of"],
        ),
        (
            "leak",
            1,
            "burn.unproven",
            &["memory retention", "(bit 5; 1 of"],
        ),
        (
            "slow=0.9",
            1,
            "burn.slow",
            &["Sustained", "10% under the median of 3 like cards"],
        ),
        ("slow_memory=0.8", 1, "burn.slow", &["Memory", "20% under"]),
        (
            "bad_host",
            1,
            "burn.link",
            &["from the host and back changed 1 of"],
        ),
        (
            "bad_peer",
            1,
            "burn.link",
            &["a copy to GPU-", "0002 changed 1 of"],
        ),
        ("brake", 1, "throttle.hardware", &["HW power brake in"]),
        ("uncorrected", 1, "ecc.volatile", &["after the load"]),
        ("xid", 1, "xid.48", &["after the load"]),
        (
            "crash",
            3,
            "burn.crashed",
            &["died (signal: 9", "in the arithmetic stage"],
        ),
        (
            "error",
            3,
            "burn.crashed",
            &["cuLaunchKernel failed with CUDA_ERROR_ILLEGAL_ADDRESS"],
        ),
        (
            "blind_check",
            3,
            "burn.crashed",
            &["missed a bit that was flipped on purpose"],
        ),
        ("idle_sm", 3, "burn.partial", &["ran on 2 of 3 SMs"]),
        (
            "hoarded",
            3,
            "burn.partial",
            &["of the free memory could be had"],
        ),
        ("busy", 3, "burn.skipped", &["it is in use"]),
        (
            "busy_unseen",
            3,
            "burn.skipped",
            &["8192 MiB of its memory are taken"],
        ),
        (
            "slow_peer=0.2",
            1,
            "burn.slow_link",
            &["To peer", "80% under"],
        ),
        ("joined", 3, "burn.skipped", &["the test gave way"]),
    ] {
        let ran = burn(&machine(3, &format!("1:{fault}")), "");
        assert_only_fault(&ran, code, &format!("{rule} 1"), parts);
        let json = ran.json();
        assert!(
            json["gpus"][0]["verdict"] == "ok" && json["gpus"][2]["verdict"] == "ok",
            "{fault}"
        );
    }
}

#[test]
fn a_stuck_bit_and_an_aliased_address_are_told_apart() {
    assert_only_fault(
        &burn(&machine(2, "1:stuck_bit"), ""),
        1,
        "burn.unproven 1",
        &["(bit 17; 1 of"],
    );
    assert_only_fault(
        &burn(&machine(2, "1:alias"), ""),
        1,
        "burn.unproven 1",
        &["holds what was written to byte", "512 of"],
    );
}

#[test]
fn cards_that_all_fail_alike_point_at_the_test() {
    let ran = burn(&machine(2, "0:wrong_card=fp32 1:wrong_card=fp32"), "");
    let faults = faults(&ran);
    assert!(
        ran.code == 3
            && faults.len() == 2
            && faults
                .iter()
                .all(|fault| fault.starts_with("burn.all_alike")),
        "{faults:#?}"
    );
}

#[test]
fn a_hang_is_named_and_keeps_what_came_before_it() {
    let ran = burn(&machine(2, "1:hang"), "--timeout 5s");
    assert_only_fault(
        &ran,
        3,
        "burn.hung 1",
        &["no sign for 5s, in the arithmetic stage"],
    );
    assert!(tests_of(&ran.json()["gpus"][1]).starts_with("int32, fp32"));
}

#[test]
fn a_slow_link_is_a_fault_in_a_server_and_not_in_a_desktop() {
    let sandbox = machine(3, "2:slow_host=0.5");
    assert_only_fault(&burn(&sandbox, ""), 1, "burn.slow_link 2", &["50% under"]);
    assert_eq!(
        burn(
            &sandbox.env("STAND_IN_MODEL", "NVIDIA GeForce RTX 4090"),
            ""
        )
        .code,
        0
    );
}

#[test]
fn what_keeps_a_test_from_starting_is_never_a_pass_and_never_a_fault() {
    let no_gpu = machine(1, "").env("LD_LIBRARY_PATH", "bin");
    no_gpu.write("bin/libnvidia-ml.so.1", "");
    no_gpu.line(BURN).says(3, &["no NVIDIA or AMD GPU"]);
    no_gpu
        .line(&format!("{BURN} --raw"))
        .says(3, &["no card was tested"]);
    assert_only_fault(
        &burn(&machine(1, "0:not_ready"), ""),
        3,
        "burn.skipped 0",
        &["Fabric Manager"],
    );
    let hidden = machine(2, "").env("CUDA_VISIBLE_DEVICES", "0");
    assert_only_fault(
        &burn(&hidden, ""),
        3,
        "burn.skipped 1",
        &["CUDA_VISIBLE_DEVICES"],
    );
    machine(1, "").env("STAND_IN_PTX", "78").line(BURN).says(
        0,
        &[
            "Not read:",
            "too old for",
            "wgmma bf16, wgmma fp8",
            "tensor bf16, steady",
        ],
    );
}

#[test]
fn a_card_that_needs_a_reset_or_is_in_use_is_never_loaded() {
    let sandbox = machine(3, "1:busy");
    sandbox.write(
        "root/dev/kmsg",
        "4,9,9,-;NVRM: Xid (PCI:0000:10:00): 48, An uncorrectable double bit error\n",
    );
    sandbox
        .line(BURN)
        .says(1, &["it has a fault already (xid.48)", "it is in use"]);
    assert_eq!(
        [0, 1, 2].map(|gpu| sandbox.path(&format!("root/dev/loaded-{gpu}")).exists()),
        [false, false, true]
    );
}

#[test]
fn the_load_ends_with_its_parent() {
    let sandbox = machine(1, "");
    let parent = sandbox.start(&["burn", "--for", "1d", "--root", "root"]);
    parent.said("burn: ");
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", parent.pid())).unwrap();
    let is_running = || {
        std::fs::read(format!("/proc/{}/cmdline", children.trim()))
            .is_ok_and(|line| !line.is_empty())
    };
    assert!(is_running());
    drop(parent);
    assert!(comes_true(|| !is_running()));
}

#[test]
fn unproven_kernels_condemn_nothing_and_proven_ones_do_so_only_with_a_control() {
    let sandbox = machine(2, "1:wrong_sm=fp32");
    let show = format!("ledger show {}", uuid(1));
    assert_eq!(burn(&sandbox, "--record").json()["verdict"], "config");
    sandbox.line(&show).says(0, &["checked: config"]);

    let proven = |flags: &str| {
        sandbox
            .line(&format!("{BURN} --raw {flags}"))
            .out
            .replace("\"is_proven\":false", "\"is_proven\":true")
    };
    sandbox.write("alone.txt", proven("--only 1"));
    assert_only_fault(
        &sandbox.line("check --from alone.txt --record --json"),
        1,
        "burn.no_control 1",
        &[],
    );
    assert!(!sandbox.line(&show).out.contains("condemned"));
    let mut unmet: Value = serde_json::from_str(&proven("")).unwrap();
    for test in unmet["gpus"][0]["load"]["tests"].as_array_mut().unwrap() {
        test["data_sets"]["known"] = 0.into();
    }
    let rest = unmet.to_string().replace(",\"wattchdog_burn\":1", "");
    sandbox.write(
        "unmet.txt",
        format!(
            "{{\"wattchdog_burn\":1,{}",
            rest[1..].replace("\"wattchdog_burn\":1,", "")
        ),
    );
    assert_only_fault(
        &sandbox.line("check --from unmet.txt --json"),
        1,
        "burn.unproven 1",
        &[],
    );
    sandbox.write("both.txt", proven(""));
    assert_only_fault(
        &sandbox.line("check --from both.txt --record --json"),
        1,
        "burn.wrong 1",
        &["SM 1"],
    );
    sandbox.line(&show).says(0, &["condemned by"]);
    sandbox
        .line(&format!("ledger show {}", uuid(0)))
        .says(0, &["checked: ok", "TFLOP/s"]);
}

#[test]
fn saved_results_that_are_cut_short_or_judged_already_do_not_pass() {
    let sandbox = machine(2, "");
    let raw = sandbox.line(&format!("{BURN} --raw")).out;
    sandbox.write("whole.txt", &raw);
    sandbox
        .line("check --from whole.txt")
        .says(0, &["2 GPUs gave no wrong answer"]);
    sandbox
        .line("check --from whole.txt --gpus 8")
        .says(1, &["lost"]);
    sandbox.write("cut.txt", &raw[..raw.len() - 200]);
    sandbox.line("check --from cut.txt").says(3, &["cut off"]);
    sandbox.write("judged.json", burn(&machine(2, "1:stuck_bit"), "").out);
    assert_eq!(sandbox.line("check --from judged.json").code, 3);
}

#[test]
fn a_lone_card_is_held_against_the_ledgers_like_cards() {
    let mut sandbox = machine(1, "");
    for number in ["1", "2", "3"] {
        sandbox = sandbox.env("STAND_IN_MACHINE", number);
        assert_eq!(burn(&sandbox, "--record").code, 0);
    }
    let slow = sandbox
        .env("STAND_IN_MACHINE", "4")
        .env("STAND_IN_FAULTS", "0:slow=0.8");
    assert_only_fault(
        &burn(&slow, ""),
        1,
        "burn.slow 0",
        &["20% under the median of 4 like cards"],
    );
    assert_eq!(
        burn(&slow.env("STAND_IN_MODEL", "NVIDIA H100 PCIe"), "").code,
        0
    );
}

#[test]
fn a_card_is_held_against_its_own_past_however_often_it_has_been_slow() {
    let sandbox = machine(1, "");
    for _ in 0..3 {
        assert_eq!(burn(&sandbox, "--record").code, 0);
    }
    let slow = sandbox.env("STAND_IN_FAULTS", "0:slow=0.85");
    for _ in 0..5 {
        assert_only_fault(
            &burn(&slow, ""),
            1,
            "burn.slow 0",
            &["15% under its own median in 3 earlier runs"],
        );
    }

    slow.write("ledger.json", slow.line("ledger export").out);
    let moved = slow.env("WATTCHDOG_STATE", "other");
    moved.line("ledger import ledger.json").says(0, &[]);
    assert_eq!(burn(&moved, "").code, 1);
}

#[test]
fn it_stands_in_for_dcgm_only_where_diagnostics_are_asked_for() {
    let check = |sandbox: &Sandbox, flags: &str| {
        sandbox.write(
            "config.toml",
            "[check]\ntimeouts = { diagnostics = \"6s\" }\n",
        );
        sandbox.line(&format!(
            "check --root root --config config.toml --json {flags}"
        ))
    };
    let is_loaded =
        |ran: &Ran| [0, 1].map(|gpu| ran.json()["gpus"][gpu]["measurements"].is_object());
    let sandbox = machine(2, "1:wrong_sm=fp64");
    let unasked = check(&sandbox, "");
    assert_eq!((unasked.code, is_loaded(&unasked)), (0, [false, false]));
    for flags in ["--diagnostics 2", "--require diagnostics"] {
        assert_only_fault(&check(&sandbox, flags), 1, "burn.unproven 1", &["fp64"]);
    }
    let busy = check(&machine(2, "0:busy"), "--diagnostics 2");
    assert_eq!((busy.code, is_loaded(&busy)), (3, [false, false]));

    let sandbox = machine(2, "");
    let results = r#"[{"entity_id":0,"status":"Pass"},{"entity_id":1,"status":"Skip"}]"#;
    let diagnostic = format!(
        r#"{{"DCGM Diagnostic":{{"test_categories":[{{"category":"Hardware","tests":[{{"name":"memory","results":{results}}}]}}]}}}}"#
    );
    sandbox.script("bin/dcgmi", &format!("echo '{diagnostic}'"));
    let skipped = check(&sandbox, "--diagnostics 2");
    assert_eq!(
        (skipped.code, faults(&skipped), is_loaded(&skipped)),
        (0, vec![], [false, true])
    );
    assert!(skipped.json()["gpus"][0]["verdict"] == "ok");
}

#[test]
fn slow_cards_do_not_hide_each_other() {
    for (gpus, planted, slow) in [
        (2, "0:slow=0.8", 1),
        (4, "0:slow=0.5 1:slow=0.5", 2),
        (3, "0:slow=0.5 1:slow=0.8", 2),
    ] {
        let faults = faults(&burn(&machine(gpus, planted), ""));
        assert_eq!(faults.len(), slow, "{faults:?}");
        assert!((0..slow).all(|gpu| {
            faults
                .iter()
                .any(|fault| fault.starts_with(&format!("burn.slow {gpu}")))
        }));
    }
}

#[test]
fn a_gpu_that_shares_the_hosts_memory_leaves_half_of_it() {
    let ran = burn(&machine(1, "0:integrated"), "");
    assert_eq!(ran.code, 0);
    let share = ran.json()["gpus"][0]["measurements"]["memory_tested_share"]
        .as_f64()
        .unwrap();
    assert!((0.45..=0.5).contains(&share), "{share}");
}

#[test]
fn one_earlier_pass_shows_a_card_that_is_far_slower_in_a_run_of_another_length() {
    let sandbox = machine(1, "");
    sandbox
        .line(&format!("{BURN} --record"))
        .says(0, &["Speed was not judged"]);
    let ran = sandbox
        .env("STAND_IN_FAULTS", "0:slow=0.5")
        .line("burn --for 2s --root root --json");
    assert_only_fault(
        &ran,
        1,
        "burn.slow 0",
        &["50% under its own median in 1 earlier run"],
    );
}
