//! `usage` on the command line and in the service. Its arithmetic is tested beside the simulator.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::mock::{Mock, ok};
use crate::pages::call;
use crate::sandbox::{Sandbox, assert_near, comes_true};

const START: i64 = 1_772_409_600;
const HEADER: &str = "timestamp,gpu,watts,utilisation,namespace,pod";

/// Two days of a card that works, one that a notebook holds, and one that nobody does.
fn two_days(start: i64, namespace: &str) -> String {
    let mut text = format!("{HEADER}\n");
    for time in (start..start + 48 * 3600).step_by(300) {
        writeln!(
            text,
            "{time},0,500,90,prod,llm-0\n{time},1,120,0,{namespace},notebook-0\n{time},2,70,0,,"
        )
        .unwrap();
    }
    text
}

fn each(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[field].clone())
        .collect()
}

#[test]
fn the_answer_has_its_states_groups_and_ranked_savings() {
    let sandbox = Sandbox::without_state();
    sandbox.write("a.csv", two_days(START, "lab"));
    let found = sandbox
        .line("usage a.csv --price-per-gpu-hour 2 --price-per-kwh 0.5 --json")
        .json();
    assert_near(&found["cost"], 144.0 * 2.0 + 0.690 * 48.0 * 0.5, 1e-6);
    assert_eq!(
        each(&found["states"], "state"),
        json!(["working", "held_idle", "unallocated", "unknown"])
    );
    assert_eq!(
        each(&found["states"], "gpu_hours"),
        json!([48.0, 48.0, 48.0, 0.0])
    );
    assert_eq!(each(&found["groups"], "name"), json!(["prod", "lab", null]));
    let saving = |kind| {
        found["savings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|saving| saving["kind"] == kind)
            .unwrap()
    };
    assert_eq!(
        (
            &saving("abandoned")["owner"],
            &saving("unallocated")["owner"]
        ),
        (&json!("lab/notebook-0"), &Value::Null)
    );
    // The context's 50 W are in its own saving, and not in the abandoned card's too.
    assert_near(
        &saving("abandoned")["cost_per_day"],
        48.0 + 0.070 * 24.0 * 0.5,
        1e-4,
    );
    assert_near(
        &saving("idle_context")["cost_per_day"],
        0.050 * 24.0 * 0.5,
        1e-4,
    );

    let unpriced = sandbox
        .line("usage a.csv --by namespace,gpu --since 12h --json")
        .json();
    assert_eq!(
        (&unpriced["cost"], &unpriced["gpu_hours"]),
        (&Value::Null, &json!(36.0))
    );
    assert_eq!(
        each(&unpriced["groups"], "name"),
        json!(["prod/0", "lab/1", "(nobody)/2"])
    );
    let text = sandbox.line("usage a.csv --price-per-gpu-hour $2");
    assert!(
        text.out.starts_with("3 GPUs cost $288 in 48 h"),
        "{}",
        text.out
    );
}

#[test]
fn a_label_stays_text_in_the_page_and_in_the_spreadsheet() {
    let sandbox = Sandbox::without_state();
    sandbox.write("a.csv", two_days(START, "=1+<script>"));
    let csv = sandbox.line("usage a.csv --csv --html a.html").out;
    assert!(
        csv.contains("group,'=1+<script>,") && !csv.contains(",="),
        "{csv}"
    );
    let page = sandbox.read("a.html");
    assert!(page.contains("=1+&lt;script&gt;") && !page.contains("<script"));
    sandbox
        .line("usage a.csv --html a.csv")
        .says(2, &["would overwrite"]);
}

#[test]
fn what_cannot_be_counted_is_refused() {
    let sandbox = Sandbox::without_state();
    sandbox.write("a.csv", two_days(START, "lab"));
    sandbox.write(
        "node.csv",
        "timestamp,bmc_watts\n1772409600,5000\n1772409660,5100\n",
    );
    sandbox.write(
        "tokens.csv",
        "timestamp,tokens\n1672409600,0\n1672409660,10\n",
    );
    sandbox
        .line("usage node.csv")
        .says(2, &["node.csv", "whole nodes"]);
    sandbox
        .line("usage a.csv --tokens tokens.csv")
        .says(2, &["do not overlap"]);
    sandbox
        .line("usage a.csv --change-at 3d")
        .says(2, &["outside the readings"]);
    sandbox
        .line("usage a.csv --start 2027-01-01 --end 2027-01-02")
        .says(2, &["no readings are in that time"]);
}

#[test]
fn saved_pages_give_their_tokens_too() {
    let sandbox = Sandbox::without_state();
    for file in 0..2 {
        let mut page = String::new();
        for minute in 60 * file..60 * (file + 1) {
            let time = (START + 60 * minute) * 1000;
            let labels = r#"{gpu="0",modelName="NVIDIA L4",pod="llm-0"}"#;
            writeln!(
                page,
                "DCGM_FI_DEV_POWER_USAGE{labels} 60 {time}\nDCGM_FI_DEV_GPU_UTIL{labels} 80 {time}"
            )
            .unwrap();
            writeln!(
                page,
                r#"vllm:generation_tokens_total{{pod="llm-0",model_name="phi"}} {} {time}"#,
                999 * minute
            )
            .unwrap();
        }
        sandbox.write(&format!("{file}.txt"), page);
    }
    let groups = sandbox.line("usage 0.txt 1.txt --by model --json").json()["groups"].take();
    assert_eq!(
        (each(&groups, "name"), each(&groups, "output_tokens")),
        (json!(["phi"]), json!([999.0 * 119.0]))
    );
    let mut piped = sandbox.command(&["usage", "-", "--json"]);
    let piped = piped
        .stdin(std::fs::File::open(sandbox.path("0.txt")).unwrap())
        .output()
        .unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&piped.stdout).unwrap()["output_tokens"],
        999.0 * 59.0
    );
}

fn service_config(receiver: &Mock) -> String {
    receiver.set("/hook", ok("ok"));
    format!(
        "listen = '127.0.0.1:0'\n[power]\nfile = 'a.csv'\nusage_every = '1s'\nprice_per_gpu_hour = '$2'\n\
         [[notify]]\nkind = 'webhook'\nurl = '{}/hook'\n",
        receiver.url
    )
}

#[test]
fn the_service_alerts_on_abandoned_gpus_and_sends_one_digest_a_week() {
    let (sandbox, receiver) = (Sandbox::new(), Mock::listen(None));
    let start = jiff::Timestamp::now().as_second() - 48 * 3600;
    sandbox.write("a.csv", two_days(start, "lab"));
    sandbox.write("a.toml", service_config(&receiver));
    let told = |name: &str| {
        Vec::from_iter(
            receiver
                .asked("/hook")
                .into_iter()
                .map(|asked| asked.body)
                .filter(|body| body["name"] == name),
        )
    };
    let mut service = sandbox.start(&["run", "--config", "a.toml"]);
    assert!(
        comes_true(|| !told("AbandonedGpus").is_empty() && !told("UsageDigest").is_empty()),
        "{}",
        service.output()
    );
    assert_eq!(told("AbandonedGpus")[0]["subject"], "lab/notebook");
    let metrics = call(&service, "/metrics", &[], "").1;
    for line in [
        "abandoned_gpus 1\n",
        "usage_gpu_hours{state=\"unallocated\"} 4",
        "savings_cost_per_day{kind=\"abandoned\"} 4",
    ] {
        assert!(
            metrics.contains(&format!("\nwattchdog_{line}")),
            "{metrics}"
        );
    }
    service.stop();

    let back_at_work = format!("{},1,500,90,lab,notebook-0\n", start + 48 * 3600 - 150);
    sandbox.write("a.csv", two_days(start, "lab") + &back_at_work);
    let service = sandbox.start(&["run", "--config", "a.toml"]);
    assert!(
        comes_true(|| told("AbandonedGpus").len() == 2),
        "{}",
        service.output()
    );
    assert_eq!(told("AbandonedGpus")[1]["status"], "resolved");
    assert_eq!(
        each(&told("UsageDigest").into(), "status"),
        json!(["notice"])
    );
}

#[test]
fn old_readings_raise_no_alert() {
    let (sandbox, receiver) = (Sandbox::new(), Mock::listen(None));
    sandbox.write(
        "a.csv",
        two_days(jiff::Timestamp::now().as_second() - 53 * 3600, "lab"),
    );
    sandbox.write("a.toml", service_config(&receiver));
    let service = sandbox.start(&["run", "--config", "a.toml"]);
    assert!(
        service
            .said("usage cannot be counted: ")
            .contains("no recent readings")
    );
    assert!(
        !call(&service, "/metrics", &[], "")
            .1
            .contains("\nwattchdog_abandoned_gpus")
    );
}
