//! Which remedy is due.

use jiff::Timestamp;
use wattchdog_health::ladder::RemedyKind::{Reboot, Reset};
use wattchdog_health::ladder::{Fault, Next, Progress, RemedyKind, Step, next};
use wattchdog_health::ledger::{Event, Kind, Place};
use wattchdog_health::{GpuUuid, Judge, Verdict};

use super::uuid;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn cards(numbers: &[usize]) -> Vec<GpuUuid> {
    numbers
        .iter()
        .map(|card| GpuUuid::parse(&uuid(*card)).unwrap())
        .collect()
}

fn fault(verdict: Verdict, numbers: &[usize]) -> Fault {
    Fault::new(verdict, String::new(), cards(numbers), &[])
}

fn step(kind: RemedyKind, fault: &Fault, last: Option<&Step>, progress: Progress) -> Step {
    Step {
        progress,
        ..Step::begin(kind, fault.clone(), "one".into(), last, at(0))
    }
}

/// What the ledger has of a remedy at second 10, on a machine with the cards 0 and 1.
fn history(kind: RemedyKind, numbers: &[usize]) -> Vec<Event> {
    let verdict = if kind == Reset {
        Verdict::Reset
    } else {
        Verdict::Lost
    };
    step(kind, &fault(verdict, numbers), None, Progress::Confirmed).events(
        &cards(&[0, 1]),
        &Place::default(),
        "",
        at(10),
    )
}

/// The steps of a repair in which each ends like this, and what comes after them.
fn climb(fault: &Fault, progress: Progress) -> (Vec<RemedyKind>, Next) {
    let (mut kinds, mut last) = (Vec::new(), None);
    loop {
        match next(fault, last.as_ref(), &[], at(0)) {
            Next::Remedy(kind) => {
                kinds.push(kind);
                last = Some(step(kind, fault, last.as_ref(), progress));
            }
            end => return (kinds, end),
        }
    }
}

#[test]
fn only_a_confirmed_reboot_that_has_not_helped_gives_a_card_up() {
    let needs_reset = fault(Verdict::Reset, &[0]);
    assert_eq!(
        climb(&needs_reset, Progress::Confirmed),
        (vec![Reset, Reboot], Next::GiveUp)
    );
    assert_eq!(
        climb(&fault(Verdict::Lost, &[0]), Progress::Confirmed),
        (vec![Reboot], Next::GiveUp)
    );
    assert_eq!(
        climb(&needs_reset, Progress::Unconfirmed),
        (vec![Reset, Reboot], Next::Stuck)
    );
    for unseen in [Progress::Begun, Progress::NotStarted] {
        assert_eq!(
            climb(&needs_reset, unseen),
            (
                vec![Reset, Reset, Reset, Reboot, Reboot, Reboot],
                Next::Stuck
            )
        );
    }
}

#[test]
fn a_remedy_counts_against_the_card_that_it_was_for_within_the_probation() {
    let due = |numbers: &[usize], history: &[Event], since| {
        next(&fault(Verdict::Reset, numbers), None, history, at(since))
    };
    assert_eq!(due(&[0], &history(Reset, &[0]), 9), Next::Remedy(Reboot));
    assert_eq!(due(&[0], &history(Reboot, &[0]), 9), Next::GiveUp);
    assert_eq!(due(&[], &history(Reboot, &[]), 9), Next::GiveUp);
    for (numbers, history, since) in [
        (&[0][..], history(Reboot, &[0]), 10),
        (&[1], history(Reboot, &[0]), 9),
        (&[0, 1], history(Reboot, &[0]), 9),
        (&[0], history(Reboot, &[]), 9),
        (&[], history(Reboot, &[0]), 9),
    ] {
        assert_eq!(
            due(numbers, &history, since),
            Next::Remedy(Reset),
            "{numbers:?}"
        );
    }
    let pardon = Event {
        kind: Kind::Pardon,
        time: at(11),
        uuid: cards(&[0]).pop(),
        ..Event::default()
    };
    assert_eq!(
        due(&[0], &[history(Reboot, &[0]), vec![pardon]].concat(), 9),
        Next::Remedy(Reset)
    );
}

#[test]
fn a_fault_that_moves_from_card_to_card_gives_none_up_and_comes_to_an_end() {
    let mut last = None;
    for card in 0..6 {
        let moved = fault(Verdict::Lost, &[card]);
        assert_eq!(
            next(&moved, last.as_ref(), &[], at(0)),
            Next::Remedy(Reboot)
        );
        last = Some(step(Reboot, &moved, last.as_ref(), Progress::Confirmed));
    }
    assert_eq!(
        next(&fault(Verdict::Lost, &[6]), last.as_ref(), &[], at(0)),
        Next::Stuck
    );
}

#[test]
fn only_another_boot_id_confirms_a_step() {
    let begun = step(Reboot, &fault(Verdict::Lost, &[0]), None, Progress::Begun);
    assert_eq!(
        ["two", "one", ""].map(|boot| begun.is_confirmed_by(boot)),
        [true, false, false]
    );
    assert!(
        !Step {
            boot: String::new(),
            ..begun
        }
        .is_confirmed_by("two")
    );
}

#[test]
fn a_reboot_in_place_of_a_reset_counts_as_that_reset() {
    let needs_reset = fault(Verdict::Reset, &[0]);
    let reboot = step(Reboot, &needs_reset, None, Progress::Confirmed).events(
        &[],
        &Place::default(),
        "",
        at(10),
    );
    assert_eq!(
        next(&needs_reset, None, &reboot, at(0)),
        Next::Remedy(Reboot)
    );
    assert_eq!(
        next(
            &needs_reset,
            None,
            &[reboot.clone(), reboot].concat(),
            at(0)
        ),
        Next::GiveUp
    );
}

const XID_48: &str = "NVRM: Xid (PCI:0000:11:00): 48, pid=7, An uncorrectable double bit error\n";

#[test]
fn a_reset_clears_the_logged_error_that_it_was_for_and_no_later_one() {
    let cards = super::xml(&["", ""]);
    let judgement = Judge::default().weigh(&super::evidence(&[&cards, XID_48]));
    let judge = Judge {
        cleared: vec![judgement.findings[0].fingerprint()],
        ..Judge::default()
    };
    assert_eq!(super::with(&judge, &[&cards, XID_48]), "ok: ok ok");
    assert_eq!(
        super::with(&judge, &[&cards, &XID_48.repeat(2)]),
        "reset: ok reset"
    );
}

#[test]
fn a_fault_is_one_cards_only_if_no_other_card_has_one() {
    let only_card = |log: &str| {
        Judge::default()
            .weigh(&super::evidence(&[&super::xml(&["", ""]), log]))
            .only_faulty_card()
    };
    assert_eq!(
        only_card(&format!("{XID_48}{}", XID_48.replace(" 48,", " 95,"))),
        Some(1)
    );
    assert_eq!(
        only_card(&format!("{XID_48}{}", XID_48.replace(":11:", ":10:"))),
        None
    );
}
