//! `compare`.

use crate::sandbox::{Sandbox, assert_near};

const COMPARE: &str = "compare a.csv --device-column gpu --value-column tflops --better higher";

#[test]
fn its_exit_status_says_slow_none_or_could_not_tell() {
    let sandbox = Sandbox::without_state();
    for (rows, code, words) in [
        ("a,700\nb,705\nc,698\n", 0, "None of 3 GPUs is slow"),
        ("a,700\nb,705\nc,698\nd,600\n", 1, "Run the test again"),
        ("a,700\nb,500\n", 3, "no peers"),
        ("a,700\nb,705\nc,698\nd,\n", 3, "not judged: d"),
        ("a,700\nb,705\nc,698\nc,ERR!\n", 3, "gave no result: c"),
        (
            "a,100\nb,96\nc,80\n",
            3,
            "not clearly enough to be called slow: c",
        ),
        ("a,700\nb,oops\n", 2, "a.csv, line 3"),
    ] {
        sandbox.write("a.csv", format!("gpu,tflops\n{rows}"));
        sandbox.line(COMPARE).says(code, &[words]);
    }
}

#[test]
fn a_slow_card_is_named_in_each_form_and_its_name_stays_text() {
    let sandbox = Sandbox::without_state();
    sandbox.write("a.csv", "gpu,tflops\na,700\nb,700\nc,700\n=<b>,630\n");
    let worst = &sandbox.line(&format!("{COMPARE} --json")).json()["gpus"][0];
    assert!(worst["id"] == "=<b>" && worst["slow"] == true);
    assert_near(&worst["slowdown"], 0.1, 1e-9);
    sandbox
        .line(&format!("{COMPARE} --csv --html a.html"))
        .says(1, &["'=<b>,,1,630,0.1000,,true"]);
    assert!(sandbox.read("a.html").contains("=&lt;b&gt;"));
}
