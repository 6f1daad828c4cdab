//! A card without readings may have been unread, or not there at all. This decides which.

use std::ops::Range;

use foldhash::HashMap;
use wattchdog_text::stamp::DAY;

use super::card::Card;

/// Times are microseconds.
pub struct Presence {
    /// The gaps within this span are unknown time, unless they are too long.
    pub span: Range<i64>,
    longest_gap: i64,
}

impl Presence {
    pub fn counts(&self, gap: &Range<i64>) -> bool {
        gap.end - gap.start <= self.longest_gap
    }
}

/// With `absent_after`, a card was not there in any longer gap. Without it, a card was there between its
/// readings. At either end of the span it was there if it was read for longer than it is missing, unless it came
/// over a day late. In no case was it there while another card had its slot.
pub fn of(cards: &[Card], span: &Range<i64>, absent_after: Option<i64>) -> Vec<Presence> {
    let slot = |card: &Card| (card.identity.host.clone(), card.identity.label.clone());
    let mut slots = HashMap::<_, Range<i64>>::default();
    for card in cards
        .iter()
        .filter(|card| !card.tenancies.is_empty() && !card.identity.label.is_empty())
    {
        let read = card.read_span();
        let used = slots.entry(slot(card)).or_insert(read.clone());
        *used = used.start.min(read.start)..used.end.max(read.end);
    }
    let presence = |card: &Card| {
        let read = card.read_span();
        let length = read.end - read.start;
        let used = slots.get(&slot(card)).unwrap_or(&read);
        let was_there = read.start - span.start <= absent_after.unwrap_or(length.min(DAY));
        let is_still_there = span.end - read.end <= absent_after.unwrap_or(length);
        let start = if was_there && used.start == read.start {
            span.start
        } else {
            read.start
        };
        let end = if is_still_there && used.end == read.end {
            span.end
        } else {
            read.end
        };
        Presence {
            span: start..end,
            longest_gap: absent_after.unwrap_or(i64::MAX),
        }
    };
    cards.iter().map(presence).collect()
}
