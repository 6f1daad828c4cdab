use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use wattchdog_health::ledger::claim::Claim;
use wattchdog_health::ledger::{self, Check, Entries, Event, Kind, Place, Policy, Status};
use wattchdog_health::{Id, Judge, Verdict};

use crate::{REMAP_FAILED, REMAP_PENDING, dcgm, evidence, uuid, xml};

#[derive(Default)]
struct Ledger {
    entries: Entries,
    events: Vec<Event>,
    policy: Policy,
    hours: i64,
}

impl Ledger {
    fn now(&self) -> Timestamp {
        Timestamp::from_second(1_800_000_000).unwrap() + SignedDuration::from_hours(self.hours)
    }

    fn add(&mut self, events: Vec<Event>) {
        events.iter().for_each(|event| {
            self.entries
                .0
                .entry(event.key().unwrap())
                .or_default()
                .apply(event)
        });
        self.events.extend(events);
        self.hours += 1;
    }

    fn history(&self, card: usize) -> Vec<Event> {
        self.events
            .iter()
            .filter(|event| event.key() == Some(uuid(card)))
            .cloned()
            .collect()
    }

    fn rule(&mut self, kind: Kind, id: &str) {
        let (id, event) = (
            id.parse::<Id>().unwrap(),
            Event {
                time: self.now(),
                kind,
                ..Event::default()
            },
        );
        let named = Event {
            uuid: id.parts().0.cloned(),
            serial: id.parts().1.cloned(),
            ..event.clone()
        };
        self.add(if kind == Kind::Pardon {
            self.entries.pardons(&id, &event)
        } else {
            vec![named]
        });
    }

    /// In an instance named after its boot, which began half an hour ago.
    fn check(&mut self, boot: &str, texts: &[&str]) -> Vec<Verdict> {
        let (mut evidence, judge, now) = (evidence(texts), Judge::default(), self.now());
        ledger::consult(&mut evidence, &self.entries, now);
        let first = judge.weigh(&evidence);
        (0..evidence.cards.len()).for_each(|card| {
            ledger::strikes(
                &mut evidence,
                &first,
                card,
                &self.history(card),
                boot,
                self.policy,
                now,
            )
        });
        let place = Place {
            boot: boot.into(),
            instance: boot.into(),
            booted: Some(now - SignedDuration::from_mins(30)),
            ..Place::default()
        };
        let (judgement, entries, policy) = (judge.weigh(&evidence), &self.entries, self.policy);
        let check = Check {
            evidence: &evidence,
            judgement: &judgement,
            entries,
            place,
            by: String::new(),
            digest: String::new(),
            now,
            policy,
        };
        self.add(check.events().0);
        judgement.cards
    }
}

use Verdict::{Condemn, Inconclusive, Ok, Reset};

const SAME_BOARD: &str = "<serial>1650000000100</serial>";

#[test]
fn a_card_that_comes_back_looking_well_is_refused_and_its_board_mate_is_not() {
    let (mut ledger, well) = (Ledger::default(), xml(&["", SAME_BOARD]));
    assert_eq!(
        ledger.check("a", &[&xml(&[REMAP_FAILED, SAME_BOARD])]),
        [Condemn, Ok]
    );
    assert_eq!(ledger.check("b", &[&well]), [Condemn, Ok]);
    assert_eq!(
        ledger.check("b", &[&dcgm(&[("1650000000100", "Pass", 0); 2])]),
        [Inconclusive; 2]
    );
    ledger.rule(Kind::Pardon, &uuid(0));
    assert_eq!(ledger.check("c", &[&well]), [Ok, Ok]);
}

#[test]
fn a_serial_refuses_whatever_uuid_it_comes_with() {
    let (mut ledger, well) = (Ledger::default(), xml(&["", SAME_BOARD, ""]));
    ledger.rule(Kind::Condemn, "01650000000100");
    assert_eq!(ledger.check("a", &[&well]), [Condemn, Condemn, Ok]);
    ledger.rule(Kind::Pardon, &uuid(1));
    assert_eq!(ledger.check("b", &[&well]), [Condemn, Ok, Ok]);
    ledger.rule(Kind::Pardon, "1650000000100");
    assert_eq!(ledger.check("c", &[&well]), [Ok; 3]);
}

#[test]
fn a_serial_that_two_gpus_share_is_not_condemned_for_one_of_them() {
    let mut ledger = Ledger::default();
    assert_eq!(
        ledger.check(
            "a",
            &[&dcgm(&[
                ("1650000000100", "Pass", 0),
                ("1650000000100", "Fail", 58)
            ])]
        ),
        [Ok, Condemn]
    );
    assert_eq!(ledger.check("b", &[&xml(&["", SAME_BOARD])]), [Ok, Ok]);
}

#[test]
fn three_boots_with_a_failure_condemn_a_card_that_fails_alone() {
    let (alone, together) = (xml(&[REMAP_PENDING, ""]), xml(&[REMAP_PENDING; 2]));
    let last = |boots: &[&str], report: &str| {
        let mut ledger = Ledger::default();
        boots
            .iter()
            .map(|boot| ledger.check(boot, &[report])[0])
            .fold(Ok, |_, verdict| verdict)
    };
    assert_eq!(last(&["a", "b", "c"], &alone), Condemn);
    assert_eq!(
        [
            last(&["a", "a", "b", "b"], &alone),
            last(&["", "", "", ""], &alone),
            last(&["a", "b", "c", "d"], &together)
        ],
        [Reset; 3]
    );

    let mut ledger = Ledger::default();
    ["a", "b", "c"]
        .into_iter()
        .for_each(|boot| drop(ledger.check(boot, &[&alone])));
    ledger.rule(Kind::Pardon, &uuid(0));
    assert_eq!(
        [
            ledger.check("d", &[&alone])[0],
            ledger.check("e", &[&alone])[0]
        ],
        [Reset; 2]
    );
    ledger.hours += 91 * 24;
    assert_eq!(ledger.check("f", &[&alone])[0], Reset);
}

#[test]
fn parole_ends_only_with_the_full_tests() {
    let mut ledger = Ledger {
        policy: Policy {
            parole: Some(Duration::from_secs(36_000)),
            ..Policy::default()
        },
        ..Ledger::default()
    };
    let status =
        |ledger: &Ledger| Status::of(ledger.entries.0[&uuid(0)].decision.as_ref(), ledger.now());
    let [well, passed] = [xml(&[""]), dcgm(&[("1650000000100", "Pass", 0)])];
    ledger.check("a", &[&xml(&[REMAP_FAILED])]);
    assert_eq!(ledger.check("b", &[&well, &passed]), [Condemn]);
    ledger.hours += 10;
    ledger.check("c", &[&well]);
    assert_eq!(status(&ledger), Status::Parole);
    ledger.check("c", &[&well, &dcgm(&[("1650000000100", "Fail", 58)])]);
    assert_eq!(status(&ledger), Status::Condemned);
    ledger.hours += 10;
    ledger.check("d", &[&well, &passed]);
    assert_eq!(status(&ledger), Status::Pardoned);
}

#[test]
fn ledgers_merge_to_the_same_state_in_any_order() {
    let mut ledger = Ledger::default();
    ledger.check("a", &[&xml(&[REMAP_FAILED, ""])]);
    ledger.rule(Kind::Pardon, &uuid(0));
    ledger.rule(Kind::Condemn, &uuid(1));
    for seed in 0..20 {
        let (mut other, mut events) = (
            Ledger::default(),
            [ledger.events.clone(), ledger.events.clone()].concat(),
        );
        fastrand::Rng::with_seed(seed).shuffle(&mut events);
        other.add(events);
        assert_eq!(other.entries.0, ledger.entries.0);
    }
}

#[test]
fn a_claim_counts_from_the_fault_and_from_each_returns_boot() {
    let (mut ledger, well) = (Ledger::default(), xml(&[""]));
    for (boot, report) in [
        ("before", &well),
        ("a", &well),
        ("a", &xml(&[REMAP_FAILED])),
        ("a", &well),
        ("b", &well),
        ("b", &well),
        ("c", &well),
    ] {
        ledger.check(boot, &[report]);
    }
    let entry = ledger.entries.0[&uuid(0)].clone();
    let mut claim = Claim::of(entry.clone(), entry.decision.unwrap(), &ledger.history(0));
    claim.stays.retain_mut(|stay| {
        stay.bill(
            &(jiff::Timestamp::MIN..jiff::Timestamp::MAX),
            Duration::from_secs(2700),
        )
    });
    let stays = Vec::from_iter(
        claim
            .stays
            .iter()
            .map(|stay| (&*stay.place.instance, stay.is_return, stay.hours)),
    );
    assert_eq!(
        stays,
        [("a", false, 1.0), ("b", true, 1.5), ("c", true, 0.75)]
    );
}

#[test]
fn another_machines_test_condemns_no_card_that_the_ledger_knows_better() {
    let (mut ledger, list) = (
        Ledger::default(),
        format!("GPU 0: NVIDIA H100 (UUID: {})", uuid(0)),
    );
    ledger.check("a", &[&xml(&[""])]);
    assert_eq!(
        ledger.check("a", &[&list, &dcgm(&[("1659999999901", "Fail", 58)])]),
        [Inconclusive]
    );
    assert_eq!(
        ledger.check("a", &[&list, &dcgm(&[("1650000000100", "Fail", 58)])]),
        [Condemn]
    );
}

/// A kernel log in which `fault` comes on card 1, and then the driver asks all three cards for a reboot.
fn reboot_after(fault: &str) -> String {
    let request = "154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)";
    let requests = (0..3).map(|card| format!("NVRM: Xid (PCI:0000:1{card}:00): {request}\n"));
    format!(
        "NVRM: Xid (PCI:0000:11:00): {fault}\n{}",
        String::from_iter(requests)
    )
}

#[test]
fn a_reboot_that_every_card_is_asked_for_is_a_strike_only_against_the_card_that_failed() {
    let struck = |texts: &[&str]| {
        let mut ledger = Ledger::default();
        ledger.check("a", texts);
        [0, 1, 2].map(|card| ledger.history(card).iter().any(|event| event.strike))
    };
    let (well, fell) = (
        xml(&[""; 3]),
        reboot_after("79, GPU has fallen off the bus."),
    );
    assert_eq!(struck(&[&well, &fell]), [false, true, false]);
    assert_eq!(
        struck(&[&well, &reboot_after("119, Timeout waiting for RPC")]),
        [false, true, false]
    );
    assert_eq!(
        struck(&[&well, &reboot_after("13, Graphics Exception")]),
        [false; 3]
    );
    assert_eq!(
        struck(&[&xml(&[REMAP_PENDING, "", REMAP_PENDING]), &fell]),
        [false, true, false]
    );
    let all_fell =
        String::from_iter((0..3).map(|card| format!("NVRM: Xid (PCI:0000:1{card}:00): 79, x\n")));
    assert_eq!(struck(&[&well, &all_fell]), [false; 3]);
    let (link, unnamed_loss) = (
        "NVRM: Xid (PCI:0000:10:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 00\n",
        "No devices were found\n",
    );
    assert_eq!(
        [struck(&[&well, link]), struck(&[&well, link, unnamed_loss])],
        [[true, false, false], [false; 3]]
    );

    let mut ledger = Ledger::default();
    let verdicts = ["a", "b", "c"].map(|boot| ledger.check(boot, &[&well, &fell]));
    assert_eq!(
        verdicts[1],
        [Verdict::Reboot, Verdict::Lost, Verdict::Reboot]
    );
    assert_eq!(verdicts[2], [Verdict::Reboot, Condemn, Verdict::Reboot]);
}
