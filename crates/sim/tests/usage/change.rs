//! What proves a fix.

use wattchdog_energy::units::Seconds;
use wattchdog_energy::usage::Question;

use crate::logs::{REST, START, WORK, hours, log};
use crate::{answer, answer_to, assert_near, question};

#[test]
fn a_fix_is_proved_by_work_and_never_by_silence() {
    let change = |after: Option<&'static str>| {
        let power = log("", 2, 48, |card, hour| match (card, hour < 30.0) {
            (0, _) => Some(WORK.into()),
            (_, true) => Some(REST.into()),
            (_, false) => after.map(String::from),
        });
        answer(&power, "", &[], Some(START + 30 * 3600)).1.unwrap()
    };
    assert!(change(Some(WORK)).proves_fewer_hours());
    assert_near(change(Some(WORK)).idle_hours().size, 24.0, 1e-6);
    assert!(!change(Some(REST)).proves_fewer_hours());
    assert!(!change(None).proves_fewer_hours());
    assert!(change(Some("73,0")).proves_fewer_watts());
    assert!(!change(Some("119,0")).proves_fewer_watts());
}

#[test]
fn only_the_user_can_say_that_a_silent_card_was_given_back() {
    let power = log("", 2, 96, |card, hour| {
        [Some(WORK), (hour < 40.0).then_some(REST)][card].map(String::from)
    });
    let change_at = Some(START + 40 * 3600);
    assert!(
        !answer(&power, "", &[], change_at)
            .1
            .unwrap()
            .proves_fewer_hours()
    );
    let question = Question {
        absent_after: Some(Seconds(3600.0)),
        ..question(&[])
    };
    assert!(
        answer_to(&question, &power, "", change_at)
            .1
            .unwrap()
            .proves_fewer_hours()
    );
    let by_day = log("", 2, 48, |card, hour| {
        (card == 0 || (9.0..17.0).contains(&(hour % 24.0))).then(|| WORK.into())
    });
    assert_eq!(
        hours(&answer_to(&question, &by_day, "", None).0),
        [64.0, 0.0, 0.0, 0.0]
    );
}

#[test]
fn a_hot_card_that_goes_unread_saves_no_watts() {
    let power = log("", 2, 48, |card, hour| {
        Some(["70,0", if hour < 24.0 { "130,0" } else { "130," }][card].into())
    });
    assert!(
        !answer(&power, "", &[], Some(START + 24 * 3600))
            .1
            .unwrap()
            .proves_fewer_watts()
    );
}
