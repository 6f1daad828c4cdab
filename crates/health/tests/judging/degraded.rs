//! Cards that work, and are slower than they should be.

use wattchdog_health::{Judge, Profile};

use crate::nvidia::element;
use crate::{findings, xml};

const SXM: &str = "NVIDIA H100 80GB HBM3";
const NONE: [&str; 0] = [];

fn found(model: &str, bodies: &[String]) -> Vec<String> {
    let report = xml(&Vec::from_iter(bodies.iter().map(String::as_str)));
    findings(&Judge::default(), &[&report.replace("NVIDIA H100", model)])
}

fn width(lanes: u32) -> String {
    element(&format!(
        "pci/pci_gpu_link_info/link_widths/current_link_width={lanes}x"
    ))
}

fn limit(watts: u32) -> String {
    element(&format!(
        "gpu_power_readings/current_power_limit={watts}.00 W"
    ))
}

fn slowed(reason: &str) -> String {
    element(&format!(
        "clocks_event_reasons/clocks_event_reason_{reason}=Active"
    ))
}

fn unslowed() -> String {
    element("clocks_event_reasons/clocks_event_reason_hw_slowdown=Not Active")
}

fn degrees(celsius: u32) -> String {
    element(&format!("temperature/gpu_temp={celsius} C"))
}

fn counter(name: &str, seconds: f64) -> String {
    element(&format!(
        "clocks_event_reasons_counters/clocks_event_reasons_counters_{name}={} us",
        seconds * 1e6
    ))
}

#[test]
fn a_card_at_x4_and_200_w_beside_seven_at_x16_and_700_w_is_named() {
    let mut cards = vec![width(16) + &limit(700); 8];
    assert_eq!(found(SXM, &cards), NONE);
    cards[5] = width(4) + &limit(200);
    assert_eq!(found(SXM, &cards), ["pcie.width 5", "power.limit 5"]);
    assert_eq!(
        found(SXM, &[16, 8, 8].map(width)),
        ["pcie.width 1", "pcie.width 2"]
    );
    assert_eq!(
        found("NVIDIA L40S", &[16, 16, 4, 16].map(width)),
        ["pcie.width 2"]
    );
}

#[test]
fn cards_that_differ_by_design_pass() {
    assert_eq!(
        found("NVIDIA GeForce RTX 3090", &[16, 16, 16, 4].map(width)),
        NONE
    );
    assert_eq!(
        found("NVIDIA GeForce RTX 3090", &[350, 350, 350, 250].map(limit)),
        NONE
    );
    assert_eq!(found("Tesla P40", &[16, 16, 4].map(width)), NONE);
    assert_eq!(found("NVIDIA H200 NVL", &[16, 8, 16, 8].map(width)), NONE);
    assert_eq!(found("Tesla T4", &[8; 4].map(width)), NONE);
    assert_eq!(found(SXM, &[500, 700, 500, 500].map(limit)), NONE);
    assert_eq!(found(SXM, &[700, 650].map(limit)), NONE);
    let memory = |mib: u32| element(&format!("fb_memory_usage/total={mib} MiB"));
    assert_eq!(
        found(
            "NVIDIA A100-SXM...",
            &[memory(40960) + &limit(400), memory(81920) + &limit(500)]
        ),
        NONE
    );
    let generation = |number: u32| {
        element(&format!(
            "pci/pci_gpu_link_info/pcie_gen/current_link_gen={number}"
        ))
    };
    assert_eq!(found(SXM, &[5, 5, 5, 1].map(generation)), NONE);

    let judge = Judge {
        profile: Profile {
            pcie_width: Some(8),
            ..Profile::default()
        },
        ..Judge::default()
    };
    assert_eq!(
        findings(
            &judge,
            &[&xml(&[&width(16), &width(8)]).replace("NVIDIA H100", SXM)]
        ),
        NONE
    );
}

#[test]
fn a_card_that_the_driver_slows_for_heat_fails_beside_siblings_that_it_does_not() {
    let hot = slowed("sw_thermal_slowdown") + &degrees(88);
    let busy = element("utilization/gpu_util=100 %");
    assert_eq!(
        found(SXM, &[degrees(40), hot.clone()]),
        ["throttle.thermal 1"]
    );
    assert_eq!(
        found(SXM, &[degrees(60) + &busy, hot.clone() + &busy]),
        ["throttle.thermal 1"]
    );
    assert_eq!(
        found(SXM, &[degrees(30), hot.clone() + &busy]),
        ["throttle.warm 1"]
    );
    assert_eq!(
        found(SXM, &[hot.clone(), hot.clone()]),
        ["throttle.warm 0", "throttle.warm 1"]
    );
    assert_eq!(
        found("NVIDIA GeForce RTX 4090", &[degrees(40), hot]),
        ["throttle.warm 1"]
    );
    assert_eq!(
        found(
            SXM,
            &[degrees(40), slowed("sw_thermal_slowdown") + &degrees(41)]
        ),
        NONE
    );
}

#[test]
fn a_hardware_slowdown_fails_only_with_a_sign_that_it_lasts() {
    let (thermal, brake) = (
        slowed("hw_thermal_slowdown"),
        slowed("hw_power_brake_slowdown"),
    );
    for (body, rule) in [
        (slowed("hw_slowdown"), "passing"),
        (slowed("hw_slowdown") + &degrees(91), "hardware"),
        (thermal.clone() + &degrees(45), "passing"),
        (thermal.clone() + &degrees(91), "hardware"),
        (
            thermal.clone() + &degrees(70) + &element("temperature/gpu_temp_tlimit=-3 C"),
            "hardware",
        ),
        (
            thermal.clone() + &degrees(60) + &element("temperature/memory_temp=96 C"),
            "hardware",
        ),
        (
            thermal.clone() + &degrees(45) + &counter("hw_therm_slowdown", 900.0),
            "hardware",
        ),
        (thermal, "unconfirmed"),
        (brake.clone() + &counter("hw_power_brake", 0.25), "passing"),
        (
            brake.clone() + &counter("hw_power_brake", 900.0),
            "hardware",
        ),
        (brake.clone() + &degrees(45), "unconfirmed"),
    ] {
        assert_eq!(
            found(SXM, &[unslowed(), body.clone()]),
            [format!("throttle.{rule} 1")],
            "{body}"
        );
    }
    assert_eq!(
        found(SXM, &[brake.clone(), brake]),
        ["throttle.hardware 0", "throttle.hardware 1"]
    );
    assert_eq!(
        found(SXM, &[unslowed() + &counter("hw_therm_slowdown", 900.0)]),
        NONE
    );
}

#[test]
fn further_readings_say_whether_a_slowdown_lasts() {
    let readings = |flags: &[&str]| {
        let rows = flags
            .iter()
            .map(|flag| format!("00000000:10:00.0, {flag}\n"));
        let csv = format!(
            "pci.bus_id, clocks_event_reasons.hw_slowdown\n{}",
            String::from_iter(rows)
        );
        findings(
            &Judge::default(),
            &[&xml(&[&slowed("hw_power_brake_slowdown")]), &csv],
        )
    };
    assert_eq!(readings(&["Active"]), ["throttle.hardware 0"]);
    assert_eq!(readings(&["Not Active"]), ["throttle.passing 0"]);
    assert_eq!(
        readings(&["Not Active", "Active", "Not Active", "Not Active"]),
        ["throttle.passing 0"]
    );
}

#[test]
fn a_card_whose_temperature_cannot_be_read_is_not_ok() {
    for field in ["temperature/gpu_temp", "performance_state"] {
        assert_eq!(
            found(
                SXM,
                &[degrees(40), element(&format!("{field}=Unknown Error"))]
            ),
            ["gpu.field_error 1"]
        );
    }
    assert_eq!(found(SXM, &[element("fan_speed=Unknown Error")]), NONE);
}
