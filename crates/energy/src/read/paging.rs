//! How a span of time is cut into queries that a server will answer.

use std::ops::Range;

use wattchdog_text::stamp::{DAY, SECOND};

const FIRST: i64 = 300 * SECOND;
const SHORTEST: i64 = 5 * SECOND;
/// The samples to aim for in one reply: about 10 MB, and a hundredth of what Prometheus allows a query.
const AIM: f64 = 500_000.0;

/// Times are microseconds. A page holds the samples after its start, up to and including its end.
pub struct Pager {
    left: Range<i64>,
    length: i64,
    longest: i64,
}

impl Pager {
    pub fn new(span: &Range<i64>) -> Self {
        // Servers keep milliseconds, and a sample at the very start belongs to the span.
        Self {
            left: span.start / 1000 * 1000 - 1000..span.end / 1000 * 1000,
            length: FIRST,
            longest: 7 * DAY,
        }
    }

    pub fn page(&self) -> Option<Range<i64>> {
        Some(self.left.start..self.left.end.min(self.left.start + self.length))
            .filter(|page| !page.is_empty())
    }

    /// The page came, with so many samples.
    pub fn advance(&mut self, samples: usize) {
        self.left.start += self.length;
        let length = self.length as f64 * (AIM / samples.max(1) as f64).min(4.0);
        self.length = (length as i64 / SECOND * SECOND).clamp(SHORTEST, self.longest);
    }

    /// The page was more than the server would give. Returns whether a shorter one can be tried.
    pub fn shorten(&mut self) -> bool {
        let asked = self.length.min(self.left.end - self.left.start);
        self.longest = (asked / 2 / SECOND * SECOND).max(SHORTEST);
        self.length = self.longest;
        asked > SHORTEST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_meet_exactly_however_the_server_answers() {
        let (mut pager, mut reached, mut refusals) = (Pager::new(&(0..DAY + 1500)), -1000, 0);
        while let Some(page) = pager.page() {
            assert_eq!(page.start, reached);
            if page.end - page.start > 1000 * SECOND {
                refusals += i32::from(pager.shorten());
            } else {
                reached = page.end;
                pager.advance(10);
            }
        }
        assert_eq!((reached, refusals), (DAY + 1000, 1));
    }

    #[test]
    fn a_server_that_refuses_everything_is_given_up_on() {
        let mut pager = Pager::new(&(0..DAY));
        assert_eq!(
            std::iter::repeat_with(|| pager.shorten())
                .take(20)
                .take_while(|again| *again)
                .count(),
            6
        );
    }
}
