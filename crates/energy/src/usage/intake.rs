//! Takes a server's replies in order of time, and keeps only a few million raw readings at once.

use std::ops::Range;

use super::{Fleet, FleetBuilder};
use crate::Fault;
use crate::read::prometheus::Pages;
use crate::read::{Log, Options};
use crate::trace::Trace;

/// About 16 MB of readings.
const READINGS_AT_ONCE: usize = 2_000_000;
/// Of each token counter, so many readings are read again with the next batch. They give the rise between
/// the batches, and enough of a probe's beat to recognise it.
const CARRIED_READINGS: usize = 240;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Cards,
    Tokens,
}

pub struct Intake<'a> {
    builder: FleetBuilder,
    card_options: &'a Options,
    token_options: &'a Options,
    cards: Pages<'a>,
    tokens: Pages<'a>,
    readings: usize,
    readings_at_once: usize,
    /// The end of the last page that is whole, and of the last that the builder has.
    read_until: i64,
    added_until: i64,
    carried: Option<Log>,
}

impl<'a> Intake<'a> {
    pub fn new(
        builder: FleetBuilder,
        card_options: &'a Options,
        token_options: &'a Options,
    ) -> Self {
        Self {
            builder,
            card_options,
            token_options,
            cards: Pages::new(card_options),
            tokens: Pages::new(token_options),
            readings: 0,
            readings_at_once: READINGS_AT_ONCE,
            read_until: i64::MIN,
            added_until: i64::MIN,
            carried: None,
        }
    }

    pub fn with_batches_of(self, readings_at_once: usize) -> Self {
        Self {
            readings_at_once,
            ..self
        }
    }

    /// All the replies of one page come before any of the next.
    pub fn add(&mut self, subject: Subject, json: &[u8], page: &Range<i64>) -> Result<(), Fault> {
        if page.end > self.read_until && self.readings >= self.readings_at_once {
            self.add_batch()?;
        }
        self.read_until = page.end;
        let pages = match subject {
            Subject::Cards => &mut self.cards,
            Subject::Tokens => &mut self.tokens,
        };
        self.readings += pages.add(json, page.start + 1..=page.end)?;
        Ok(())
    }

    fn add_batch(&mut self) -> Result<(), Fault> {
        let cards = std::mem::replace(&mut self.cards, Pages::new(self.card_options)).finish();
        if cards.has_power() {
            match Trace::assemble(vec![(String::new(), cards)], self.card_options) {
                Ok(trace) => self.builder.add_power(trace),
                Err((_, fault)) if self.builder.has_cards() => {
                    self.builder
                        .note(format!("Some power readings were left out: {fault}."));
                }
                Err((_, fault)) => return Err(fault),
            }
        }

        let mut tokens =
            std::mem::replace(&mut self.tokens, Pages::new(self.token_options)).finish();
        self.carried = Some(tokens.continue_from(self.carried.take(), CARRIED_READINGS));
        // The server was asked for token counters alone.
        self.builder
            .add_token_metrics(tokens, self.token_options, true, self.added_until);
        self.added_until = self.read_until;
        self.readings = 0;
        Ok(())
    }

    /// `None` if no card was read.
    pub fn finish(mut self) -> Result<Option<Fleet>, Fault> {
        self.add_batch()?;
        Ok(self.builder.finish())
    }
}
