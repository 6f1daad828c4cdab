//! Faults that show only over time.

use std::time::Duration;

use wattchdog_health::signs::{
    Links, PcieErrors, PcieReading, PortReading, RepeatedXids, Sign, Slowdowns,
};
use wattchdog_health::{Card, PciAddress};

fn minute(number: u64) -> Duration {
    Duration::from_mins(number)
}

fn rules(signs: Vec<Sign>) -> String {
    Vec::from_iter(signs.into_iter().map(|sign| sign.rule)).join(" ")
}

/// Each reading is its minute since the boot, whether the port is up, and the kernel's count.
fn port(readings: &[(u64, bool, Option<u64>)], now: u64) -> String {
    let mut links = Links::default();
    for &(at, is_up, downs) in readings {
        links.read(
            &[PortReading {
                name: "a".into(),
                is_up,
                downs,
            }],
            minute(at),
        );
    }
    let signs = links.signs(minute(now));
    assert!(signs.iter().all(|sign| sign.port.as_deref() == Some("a")));
    rules(signs)
}

#[test]
fn a_port_flaps_at_its_third_fall_in_twelve_hours_and_that_expires() {
    let counts = |counts: &[(u64, u64)], now| {
        port(
            &Vec::from_iter(counts.iter().map(|&(at, downs)| (at, true, Some(downs)))),
            now,
        )
    };
    assert_eq!(counts(&[(10, 50), (20, 52)], 20), "");
    assert_eq!(
        counts(&[(10, 50), (20, 52), (739, 53)], 739),
        "port.flapping"
    );
    assert_eq!(counts(&[(10, 50), (20, 52), (740, 53)], 740), "");
    assert_eq!(counts(&[(10, 0), (20, 3), (740, 3)], 740), "");
    // Someone has cleared the counter.
    assert_eq!(counts(&[(10, 50), (20, 0), (30, 1)], 30), "");
}

#[test]
fn links_that_train_after_a_boot_and_spare_ports_are_no_fault() {
    assert_eq!(
        port(
            &[(1, true, Some(0)), (4, false, Some(9)), (5, true, Some(9))],
            30
        ),
        ""
    );
    assert_eq!(port(&[(10, false, Some(0)), (60, false, Some(0))], 60), "");
}

#[test]
fn a_port_is_dropped_after_four_minutes_down() {
    let down = [
        (10, true, Some(0)),
        (11, false, Some(1)),
        (14, false, Some(1)),
    ];
    assert_eq!([port(&down, 14), port(&down, 15)], ["", "port.dropped"]);
    assert_eq!(port(&[down[0], down[1], (20, true, Some(1))], 20), "");
}

#[test]
fn a_port_without_a_counter_flaps_by_what_is_seen() {
    let readings = Vec::from_iter((10..17).map(|at| (at, at % 2 == 0, None)));
    assert_eq!(
        [port(&readings[..5], 15), port(&readings, 17)],
        ["", "port.flapping"]
    );
}

#[test]
fn only_new_pcie_errors_count() {
    let signs = |readings: &[(u64, u64, u64)], now| {
        let mut errors = PcieErrors::default();
        for &(at, fatal, others) in readings {
            errors.read(
                &[PcieReading {
                    gpu: PciAddress::find("0000:11:00.0").unwrap(),
                    fatal,
                    others,
                }],
                minute(at),
            );
        }
        rules(errors.signs(minute(now)))
    };
    assert_eq!(signs(&[(0, 4, 9000), (5, 4, 9079)], 5), "");
    assert_eq!(
        signs(&[(0, 4, 9000), (5, 5, 9080)], 5),
        "pcie.fatal pcie.noisy"
    );
    assert_eq!(signs(&[(0, 4, 9000), (5, 5, 9080)], 725), "");
    assert_eq!(signs(&[(0, 0, 0), (10, 0, 70), (20, 0, 140)], 20), "");
}

#[test]
fn a_slowdown_is_sustained_by_its_minutes_and_by_its_share() {
    let signs = |readings: &[(u64, f64)], now| {
        let mut slowdowns = Slowdowns::default();
        for &(at, seconds) in readings {
            let mut card = Card {
                pci: PciAddress::find("0000:11:00.0"),
                ..Card::default()
            };
            card.slowdown.hardware_thermal_seconds = Some(seconds);
            slowdowns.read(&[card], minute(at));
        }
        rules(slowdowns.signs(minute(now)))
    };
    assert_eq!(signs(&[(0, 9000.0), (60, 9359.0)], 60), "");
    assert_eq!(
        signs(&[(0, 9000.0), (60, 9360.0)], 60),
        "throttle.sustained"
    );
    assert_eq!(signs(&[(0, 9000.0), (60, 9360.0)], 780), "");
    assert_eq!(signs(&[(0, 0.0), (600, 1700.0)], 600), "");
    assert_eq!(signs(&[(0, 0.0), (60, 900.0), (61, 900.0)], 61), "");
}

/// Each error is its second, its bus, its number and its text. The signs are those of a minute after the last.
fn xids(errors: &[(u64, u8, u32, &str)]) -> String {
    let mut followed = RepeatedXids::default();
    for &(second, bus, code, text) in errors {
        followed.read(&format!("4,{second},5000,-;NVRM: Xid (PCI:0000:{bus}:00): {code}, pid=7, name=python, {text}"), Duration::from_secs(second));
    }
    rules(followed.signs(Duration::from_secs(errors.last().unwrap().0 + 60)))
}

#[test]
fn an_applications_xid_counts_when_it_comes_again_on_one_unit() {
    let here = "Graphics SM Warp Exception on (GPC 8, TPC 5, SM 0): Out Of Range Address";
    let there = "Graphics SM Warp Exception on (GPC 1, TPC 5, SM 0): Out Of Range Address";
    assert_eq!(
        xids(&[(0, 11, 13, here), (100, 11, 13, here)]),
        "xid.repeated"
    );
    for harmless in [
        &[(0, 11, 13, here), (5, 11, 13, here)][..],
        &[(0, 11, 13, here), (100, 11, 13, there)],
        &[(0, 11, 13, here), (100, 12, 13, here)],
        &[(0, 11, 13, here), (86_400, 11, 13, here)],
        &[
            (0, 11, 13, here),
            (1, 11, 13, there),
            (100, 11, 13, here),
            (101, 11, 13, there),
        ],
        &[
            (0, 11, 31, "MMU Fault"),
            (100, 11, 31, "MMU Fault"),
            (200, 12, 31, "MMU Fault"),
        ],
    ] {
        assert_eq!(xids(harmless), "", "{harmless:?}");
    }
    assert_eq!(
        xids(&[(0, 11, 31, "MMU Fault"), (100, 11, 31, "MMU Fault")]),
        "xid.repeated"
    );
}

#[test]
fn an_nvlink_flaps_at_its_third_loss() {
    let losses =
        [0, 100, 200].map(|second| (second, 11, 74, "NVLink: fatal error detected on link 3"));
    assert_eq!([xids(&losses[..2]), xids(&losses)], ["", "nvlink.flapping"]);
}

#[test]
fn only_a_lost_link_counts_among_the_errors_that_share_its_number() {
    let thrice = |code, text| xids(&[0, 100, 200].map(|second| (second, 11, code, text)));
    assert_eq!(
        [
            thrice(149, "NETIR_LINK_EVT Fatal"),
            thrice(149, "NETIR_MFDE_EVT Fatal")
        ],
        ["nvlink.flapping", ""]
    );
    for (code, signs) in [(20034, "nvlink.flapping"), (12028, "")] {
        let mut followed = RepeatedXids::default();
        for at in 0..3 {
            followed.read(
                &format!("nvidia-nvswitch3: SXid (PCI:0000:c1:00.0): {code}, Fatal, Link 30"),
                minute(at),
            );
        }
        assert_eq!(rules(followed.signs(minute(5))), signs);
    }
}

#[test]
fn a_page_fault_is_one_cards_whatever_else_other_cards_have_logged() {
    let twice = [(90_000, 11, 31, "MMU Fault"), (90_100, 11, 31, "MMU Fault")];
    assert_eq!(
        xids(&[
            (0, 12, 31, "MMU Fault"),
            (89_000, 13, 13, "Exception"),
            twice[0],
            twice[1]
        ]),
        "xid.repeated"
    );
}

#[test]
fn a_link_flaps_within_twelve_hours_and_an_applications_xid_repeats_within_a_day() {
    let apart = |code, text| xids(&[0, 25_000, 50_000].map(|second| (second, 11, code, text)));
    assert_eq!(
        [apart(74, "NVLink"), apart(31, "MMU Fault")],
        ["", "xid.repeated"]
    );
}

#[test]
fn a_link_that_stays_noisy_is_one_occurrence_in_twelve_hours_and_names_its_card() {
    let mut errors = PcieErrors::default();
    let gpu = PciAddress::find("0000:11:00.0").unwrap();
    let signs = [0, 5, 10, 724, 725].map(|at| {
        errors.read(
            &[PcieReading {
                gpu,
                fatal: 0,
                others: at * 100,
            }],
            minute(at),
        );
        errors.signs(minute(at)).pop()
    });
    let ids = signs.each_ref().map(|sign| sign.as_ref().map(Sign::id));
    assert!(ids[1] == ids[2] && ids[2] == ids[3] && ids[3] != ids[4] && ids[4].is_some());

    let mut evidence = super::evidence(&[&super::xml(&["", ""])]);
    signs[4].as_ref().unwrap().add_to(&mut evidence);
    assert_eq!(evidence.observations.last().unwrap().card, Some(1));
}
