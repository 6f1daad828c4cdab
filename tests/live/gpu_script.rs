//! `tests/gpu/run` itself, on the stand-in driver, so that a real GPU's few minutes are not lost to a slip in it.

use std::process::Command;

use crate::sandbox::Sandbox;
use crate::stand_in::DRIVER;

#[test]
#[ignore = "needs Python: run tests/live/run"]
fn the_script_for_a_real_gpu_runs_to_its_end_and_fails_for_a_wrong_card() {
    let (sandbox, binary) = (Sandbox::without_state(), env!("CARGO_BIN_EXE_wattchdog"));
    let row = "$(date '+%Y/%m/%d %T.%3N'), GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e80000, NVIDIA H100, 70.00 W, 0 %, 2048 MiB, 345 MHz, 35";
    let header = "timestamp, uuid, name, power.draw [W], utilization.gpu [%], memory.used [MiB], clocks.current.sm [MHz], temperature.gpu";
    let tool = format!(
        "case $* in *-lms*) echo '{header}'; while sleep 0.02; do echo \"{row}\"; done ;; *) exec {binary} nvml ;; esac"
    );
    sandbox.script("bin/nvidia-smi", &tool);
    let run = |faults: &str| {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/gpu/run"));
        script
            .current_dir(sandbox.path(""))
            .args(["--binary", binary, "--scale", "0.03"]);
        script.env(
            "PATH",
            format!(
                "{}:{}",
                sandbox.path("bin").display(),
                std::env::var("PATH").unwrap()
            ),
        );
        let status = script
            .env("LD_LIBRARY_PATH", &*DRIVER)
            .env("STAND_IN_FAULTS", faults)
            .output()
            .unwrap()
            .status;
        (status.code(), sandbox.read("gpu-run/summary.txt"))
    };
    let (code, summary) = run("");
    assert!(
        code == Some(0) && summary.contains("proven.txt: ") && summary.contains("no-boost: 70.0 W"),
        "{summary}"
    );
    assert!(
        sandbox
            .read("gpu-run/ledger.json")
            .contains("wattchdog_burn")
            && sandbox.path("gpu-run.tar.gz").exists()
    );
    let (code, summary) = run("0:stuck_bit");
    assert!(
        code == Some(1) && summary.contains("bit 17") && !summary.contains("proven.txt"),
        "{summary}"
    );
}
