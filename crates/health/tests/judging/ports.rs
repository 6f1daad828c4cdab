//! Fabric ports that are down, and spare ones.

use wattchdog_health::read::NO_PORTS;
use wattchdog_health::{Judge, Profile};

use crate::findings;

const NONE: [&str; 0] = [];

/// `ibstat` of one model of adapter. Each word of `adapters` is one, with a letter for each of its ports:
/// up, disabled, polling or initializing.
fn ibstat(model: u32, adapters: &str) -> String {
    let mut text = String::new();
    for (adapter, ports) in adapters.split(' ').enumerate() {
        for (port, letter) in ports.chars().enumerate() {
            let (state, physical) = match letter {
                'u' => ("Active", "LinkUp"),
                'd' => ("Down", "Disabled"),
                'p' => ("Down", "Polling"),
                _ => ("Initializing", "LinkUp"),
            };
            text += &format!(
                "CA 'mlx5_{model}{adapter}{port}'\n\tCA type: MT{model}\n\tNumber of ports: 1\n\
                 \tSystem image GUID: 0x{model}{adapter:012}\n\tPort 1:\n\t\tState: {state}\n\
                 \t\tPhysical state: {physical}\n\t\tRate: 400\n\t\tLink layer: Ethernet\n"
            );
        }
    }
    text
}

fn found(ports: Option<usize>, texts: &[&str]) -> Vec<String> {
    findings(
        &Judge {
            profile: Profile {
                ports,
                ..Profile::default()
            },
            ..Judge::default()
        },
        texts,
    )
}

#[test]
fn a_port_that_is_down_while_most_of_its_kind_are_up_is_never_ok() {
    for fabric in ["u u d u", "u u p u", "u u i u", "uu ud"] {
        assert_eq!(
            found(None, &[&ibstat(4129, fabric)]),
            ["port.down"],
            "{fabric}"
        );
    }
    let (fabric, storage) = (ibstat(4129, "u u u u u u u d"), ibstat(4125, "uu"));
    assert_eq!(found(Some(8), &[&fabric]), ["port.count"]);
    assert_eq!(found(Some(8), &[&fabric, &storage]), ["port.down"]);
    assert_eq!(found(Some(7), &[&fabric, &storage]), NONE);
}

#[test]
fn a_fabric_that_is_mostly_down_is_no_set_of_spares() {
    for fabric in [
        "d d d d u u u u",
        "d d d d d d d d",
        "p p",
        "u p",
        "ui",
        "up up pp",
    ] {
        assert_eq!(
            found(None, &[&ibstat(4129, fabric), &ibstat(4125, "u")]),
            ["port.down"],
            "{fabric}"
        );
    }
    assert_eq!(found(None, &[&ibstat(4129, "dd")]), ["port.down"]);
}

#[test]
fn spare_ports_pass() {
    let fabric = ibstat(4129, "u u u u u u u u");
    for spares in ["ud dd", "dd", "up", "up up", "ud ud ud ud"] {
        assert_eq!(
            found(None, &[&fabric, &ibstat(4125, spares)]),
            NONE,
            "{spares}"
        );
    }
    assert_eq!(found(Some(8), &[&fabric, &ibstat(4125, "pp")]), NONE);
}

#[test]
fn a_port_that_is_read_twice_counts_once_and_a_machine_without_any_has_too_few() {
    let (up, down) = (ibstat(4129, "u u u"), ibstat(4129, "u u d"));
    assert_eq!(found(Some(4), &[&up, &up]), ["port.count"]);
    assert_eq!(
        [found(None, &[&up, &down]), found(None, &[&down, &up])],
        [["port.down"]; 2]
    );
    assert_eq!(found(Some(8), &[NO_PORTS]), ["port.count"]);
}

#[test]
fn a_fabric_port_that_trained_at_a_lower_rate_is_not_ok_and_a_storage_port_is() {
    let with_slow = |all: usize, slow: usize| {
        ibstat(4129, &vec!["u"; all].join(" ")).replacen("Rate: 400", "Rate: 100", slow)
    };
    assert_eq!(found(None, &[&with_slow(8, 1)]), ["port.slow"]);
    assert_eq!(found(Some(8), &[&with_slow(8, 1)]), ["port.slow"]);
    for (all, slow) in [(9, 1), (10, 2), (8, 4), (6, 1), (2, 1)] {
        assert_eq!(
            found(None, &[&with_slow(all, slow)]),
            NONE,
            "{slow} of {all}"
        );
    }
    let profile = Profile {
        port_gbps: Some(100.0),
        ..Profile::default()
    };
    assert_eq!(
        findings(
            &Judge {
                profile,
                ..Judge::default()
            },
            &[&with_slow(8, 1)]
        ),
        NONE
    );
}

#[test]
fn a_slow_port_counts_only_if_most_of_the_fabric_is_fast() {
    for (slow, expected) in [(3, vec!["port.slow"]), (4, vec![])] {
        let text = ibstat(1, "u u u u u u u u").replacen("Rate: 400", "Rate: 200", slow);
        assert_eq!(found(None, &[&text]), expected);
    }
}

#[test]
fn a_port_that_was_repaired_must_be_up_again() {
    let judge = Judge {
        repaired_ports: ["mlx5_700 port 1".to_owned()].into(),
        ..Judge::default()
    };
    let is_dropped = |model, ports| {
        findings(&judge, &[&ibstat(model, ports)]).contains(&"port.dropped".to_owned())
    };
    assert!(!is_dropped(7, "u"));
    assert!(is_dropped(7, "p") && is_dropped(8, "u"));
}
