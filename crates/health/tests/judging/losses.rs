//! The hours that faults have cost, for `reliability` and for claims.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use wattchdog_health::history::{Ending, Machine, MachineLife, Outage, OutageEnd};
use wattchdog_health::ledger::claim::{self, Claim, Stay};
use wattchdog_health::ledger::{Decision, Entry, Place};
use wattchdog_health::reliability::{Figures, by_group};

fn hour(number: f64) -> Timestamp {
    Timestamp::UNIX_EPOCH + Duration::from_secs_f64(3600.0 * number)
}

fn span(start: f64, end: f64) -> Range<Timestamp> {
    hour(start)..hour(end)
}

fn outage(began: f64, end: Option<(f64, Ending)>) -> Outage {
    Outage {
        began: hour(began),
        end: end.map(|(at, how)| OutageEnd { at: hour(at), how }),
        cause: "xid.79".into(),
        reason: "lost".into(),
        is_on_arrival: false,
        cards: Vec::new(),
        remedies: Vec::new(),
    }
}

fn place(name: &str) -> Place {
    Place {
        instance: name.into(),
        price_per_hour: Some(10.0),
        ..Place::default()
    }
}

/// With eight GPUs.
fn machine(name: &str, from: f64, until: Option<f64>, outages: Vec<Outage>) -> MachineLife {
    MachineLife {
        machine: Machine {
            uid: name.into(),
            place: place(name),
            gpus: 8,
        },
        first_seen: hour(from),
        ended: until.map(hour),
        outages,
    }
}

fn total(lives: &[MachineLife], span: Range<Timestamp>) -> Figures {
    by_group(lives, &span, |_| "").remove("").unwrap()
}

#[test]
fn hours_are_cut_to_the_span_and_a_fault_belongs_to_the_span_that_it_began_in() {
    let outages = vec![
        outage(90.0, Some((102.0, Ending::Returned))),
        outage(150.0, Some((153.0, Ending::Returned))),
        outage(195.0, None),
    ];
    let figures = total(
        &[
            machine("a", 0.0, None, outages),
            machine("b", 175.0, None, Vec::new()),
            machine("c", 0.0, Some(50.0), Vec::new()),
        ],
        span(100.0, 200.0),
    );
    assert_eq!(
        (
            figures.machines,
            figures.gpu_hours,
            figures.faults_per_1000_gpu_hours()
        ),
        (2, 1000.0, Some(2.0))
    );
    assert_eq!(
        (
            figures.faults,
            figures.repeats,
            figures.open,
            &figures.repair_hours[..]
        ),
        (2, 2, 1, &[3.0][..])
    );
    assert_eq!(
        (
            figures.node_hours_lost,
            figures.gpu_hours_lost,
            figures.cost
        ),
        (10.0, 80.0, Some(100.0))
    );
}

#[test]
fn a_repeat_follows_its_cards_to_another_instance_for_a_week() {
    let with_card = |outage| Outage {
        cards: vec!["GPU-1".into()],
        ..outage
    };
    let repeats = |began| {
        let first = machine(
            "a",
            0.0,
            Some(10.0),
            vec![with_card(outage(1.0, Some((2.0, Ending::Returned))))],
        );
        total(
            &[
                first,
                machine("b", 20.0, None, vec![with_card(outage(began, None))]),
            ],
            span(0.0, 500.0),
        )
        .repeats
    };
    assert_eq!([repeats(169.0), repeats(170.0)], [1, 0]);
}

#[test]
fn a_bad_arrival_is_no_fault_in_service_and_a_broken_test_is_none_at_all() {
    let arrival = Outage {
        is_on_arrival: true,
        ..outage(0.0, Some((1.0, Ending::Replaced)))
    };
    let lives = [
        machine("a", 0.0, Some(1.0), vec![arrival]),
        machine(
            "b",
            0.0,
            None,
            vec![outage(1.0, Some((5.0, Ending::Dismissed)))],
        ),
    ];
    let figures = total(&lives, span(0.0, 10.0));
    assert_eq!(
        (
            figures.faults,
            figures.bad_on_arrival,
            figures.replaced,
            figures.node_hours_lost
        ),
        (0, 1, 1, 1.0)
    );
}

fn stay(name: &str, from: f64, to: f64) -> Stay {
    Stay {
        place: place(name),
        from: hour(from),
        to: hour(to),
        is_return: true,
        hours: 0.0,
    }
}

#[test]
fn a_claim_counts_a_machine_until_it_was_terminated_and_covers_those_without_a_card() {
    let replaced = |name, from, to| {
        machine(
            name,
            from,
            Some(to),
            vec![outage(from, Some((to, Ending::Replaced)))],
        )
    };
    let lives = [
        replaced("a", 1.0, 1.125),
        replaced("no card", 2.0, 3.0),
        machine("running", 4.0, None, vec![outage(4.0, None)]),
        machine(
            "left",
            0.0,
            Some(9.0),
            vec![outage(8.0, Some((9.0, Ending::Left)))],
        ),
    ];
    let mut claim = Claim {
        entry: Entry::default(),
        decision: Decision {
            is_condemned: true,
            is_suspended: false,
            time: hour(0.0),
            reason: String::new(),
            parole: None,
        },
        evidence: None,
        stays: vec![
            stay("a", 1.0, 1.0),
            stay("running", 4.0, 4.0),
            stay("unknown", 5.0, 5.0),
        ],
    };
    claim.lengthen(&lives, hour(10.0));
    claim
        .stays
        .retain_mut(|stay| stay.bill(&span(0.0, 10.0), Duration::from_secs(225)));
    assert_eq!(
        Vec::from_iter(claim.stays.iter().map(|stay| stay.hours)),
        [0.125, 6.0, 0.0625]
    );
    let others = claim::replaced(&lives, claim.stays.iter());
    assert_eq!(
        Vec::from_iter(
            others
                .iter()
                .map(|(stay, _)| (&*stay.place.instance, stay.to))
        ),
        [("no card", hour(3.0))]
    );
}

#[test]
fn two_spans_share_a_stay_and_its_minimum_is_billed_once() {
    let billed = |span| {
        let mut stay = stay("a", 0.75, 1.25);
        stay.bill(&span, Duration::from_hours(1))
            .then_some(stay.hours)
    };
    assert_eq!(
        [
            span(0.0, 1.0),
            span(1.0, 2.0),
            span(2.0, 3.0),
            span(0.0, 0.5)
        ]
        .map(billed),
        [Some(0.75), Some(0.25), None, None]
    );
}

#[test]
fn the_median_of_an_even_count_lies_between_its_middle_two() {
    let of = |hours: &[f64]| Figures {
        repair_hours: hours.into(),
        ..Figures::default()
    };
    assert_eq!(
        [&[][..], &[9.0, 1.0, 2.0], &[9.0, 1.0, 4.0, 2.0]].map(|hours| (
            of(hours).median_repair_hours(),
            of(hours).mean_repair_hours()
        )),
        [(None, None), (Some(2.0), Some(4.0)), (Some(3.0), Some(4.0))]
    );
}
