//! nccl-tests and gpu-burn. The layouts follow their source.

use wattchdog_health::{Judge, Profile};

use crate::{evidence, uuid, verdicts, with};

const H100: &str = "NVIDIA H100 80GB HBM3";
const HALF: &str = "time algbw busbw #wrong";

/// An all-reduce on one host, with one row.
struct Nccl {
    model: &'static str,
    ranks: usize,
    bytes: u64,
    bus_gbps: f64,
    wrong: &'static str,
    /// Further columns of each half: their names, and their values.
    extra: [&'static str; 2],
}

const HEALTHY: Nccl = Nccl {
    model: H100,
    ranks: 8,
    bytes: 8 << 30,
    bus_gbps: 480.0,
    wrong: "0",
    extra: ["", ""],
};
const SLOW: Nccl = Nccl {
    bus_gbps: 40.0,
    ..HEALTHY
};

impl Nccl {
    fn log(&self) -> String {
        let Self {
            model,
            ranks,
            bytes,
            bus_gbps,
            wrong,
            extra: [names, values],
        } = self;
        let rank = |at| {
            format!("#  Rank  {at} Group  0 Pid 7 on node device  {at} [0000:1{at}:00] {model}\n")
        };
        let half = format!(
            "  9000  {:.2}  {bus_gbps:.2}  {wrong} {values}",
            bus_gbps / 1.75
        );
        format!(
            "# nThread 1 nGpus {ranks} minBytes 8 maxBytes {bytes}\n{}#\n\
             # size count type redop root {HALF} {names} {HALF} {names}\n\
             \x20 {bytes} 1024 float sum -1{half}{half}\n\
             # Out of bounds values : 0 OK\n# Avg bus bandwidth    : 90.1\n",
            String::from_iter((0..*ranks).map(rank))
        )
    }
}

fn rules(text: &str) -> String {
    Vec::from_iter(
        Judge::default()
            .weigh(&evidence(&[text]))
            .findings
            .into_iter()
            .map(|finding| finding.rule.to_string()),
    )
    .join(" ")
}

#[test]
fn a_launchers_tags_change_nothing() {
    for label in [
        "[1,0]<stdout>:",
        " 0: ",
        "node-1: ",
        "2026-03-09T14:02:07.1Z [pod/a] ",
    ] {
        let tagged =
            |run: Nccl| String::from_iter(run.log().lines().map(|line| format!("{label}{line}\n")));
        assert_eq!(
            [rules(&tagged(HEALTHY)), rules(&tagged(SLOW))],
            ["", "nccl.slow"],
            "{label}"
        );
    }
    assert_eq!(
        rules(&SLOW.log().replace("  9000", "[1,0]<stdout>:  9000")),
        "nccl.slow"
    );
}

#[test]
fn columns_are_found_by_the_header() {
    let extra = ["i_min i_max i_p99 i_cv%", "9000 9000 9000 0.10"];
    assert_eq!(
        [
            rules(&Nccl { extra, ..HEALTHY }.log()),
            rules(&Nccl { extra, ..SLOW }.log())
        ],
        ["", "nccl.slow"]
    );
    assert_eq!(
        rules(&SLOW.log().replace("\n# Out", " 2026-03-09 14:02:07\n# Out")),
        "nccl.slow"
    );
    assert_eq!(
        rules(
            &Nccl {
                wrong: "1.2e+06",
                ..HEALTHY
            }
            .log()
        ),
        "nccl.wrong"
    );
    assert_eq!(
        rules(
            &Nccl {
                wrong: "2e+00",
                ..HEALTHY
            }
            .log()
            .replace("#wrong", "error")
        ),
        ""
    );
}

#[test]
fn right_values_pass_where_no_floor_is_known() {
    let unknown = Nccl {
        model: "NVIDIA B200",
        ..HEALTHY
    };
    assert_eq!(verdicts(&unknown.log()), "ok:");
    assert_eq!(
        rules(
            &Nccl {
                wrong: "N/A",
                ..unknown
            }
            .log()
        ),
        "nccl.unchecked"
    );
    assert_eq!(
        verdicts(&unknown.log().replace("90.1", "90.1 FAILED")),
        "config:"
    );
    let judge = Judge {
        profile: Profile {
            bus_bandwidth: Some(460.0),
            ..Profile::default()
        },
        ..Judge::default()
    };
    assert_eq!(
        with(
            &judge,
            &[&Nccl {
                ranks: 1,
                bus_gbps: 0.0,
                ..HEALTHY
            }
            .log()]
        ),
        "ok:"
    );
}

#[test]
fn a_slow_run_does_not_pass_by_losing_its_ranks() {
    for lost in ["Rank  3", "Rank"] {
        let log = String::from_iter(
            SLOW.log()
                .split_inclusive('\n')
                .filter(|line| !line.contains(lost)),
        );
        assert_eq!(rules(&log), "report.cut");
    }
}

#[test]
fn a_message_that_the_test_reduced_is_judged_at_its_size() {
    let reduced = |bus_gbps| {
        let log = Nccl {
            bytes: 4 << 30,
            bus_gbps,
            ..HEALTHY
        }
        .log();
        rules(&log.replace(
            "#\n",
            "#\n# Reducing maxBytes to 5284823040 due to memory limitation\n",
        ))
    };
    assert_eq!([reduced(430.0), reduced(400.0)], ["", "nccl.slow"]);
    assert_eq!(
        rules(
            &Nccl {
                bytes: 4 << 30,
                bus_gbps: 430.0,
                ..HEALTHY
            }
            .log()
        ),
        "nccl.small"
    );
}

/// The second card's model, its count of work done, its errors, and its result.
fn burn(model: &str, done: i32, errors: &str, result: &str) -> String {
    format!(
        "GPU 0: NVIDIA A40 (UUID: {})\nGPU 1: NVIDIA {model} (UUID: {})\n\
         \r100.0%  proc'd: 9100 (16210 Gflop/s) - {done} (16210 Gflop/s)   errors: 0 - {errors}  temps: 71 C - 71 C \n\
         Killing processes.. done\n\nTested 2 GPUs:\n\tGPU 0: OK\n\tGPU 1: {result}\n",
        uuid(0),
        uuid(1)
    )
}

#[test]
fn gpu_burn_passes_only_the_cards_that_computed_right_values() {
    let good = burn("A40", 9100, "0 ", "OK");
    assert_eq!(verdicts(&good), "ok: ok ok");
    assert_eq!(
        verdicts(&burn("A40", 9100, "0 ", "FAULTY")),
        "config: ok config"
    );
    assert_eq!(
        verdicts(&burn("A40", 9100, "0  (DIED!)", "OK")),
        "inconclusive: ok inconclusive"
    );
    assert_eq!(
        verdicts(&burn("A40", 0, "0 ", "OK")),
        "inconclusive: ok inconclusive"
    );
    assert!(verdicts(&good[..good.find("Killing").unwrap()]).starts_with("inconclusive"));
    let too_short =
        "Initialized device 0 with 7866 MB of memory\ndone\n\nTested 1 GPUs:\n\tGPU 0: OK\n";
    assert_eq!(verdicts(too_short), "inconclusive:");
    let stopped = burn("A40", 9100, "1742  (WARNING!)", "FAULTY");
    assert_eq!(
        verdicts(&stopped[..stopped.find("Killing").unwrap()]),
        "config: ok config"
    );
}

#[test]
fn gpu_burn_blames_no_card_where_cuda_may_number_them_otherwise() {
    assert_eq!(
        verdicts(&burn("H100", 9100, "0 ", "FAULTY")),
        "config: inconclusive inconclusive"
    );
}
