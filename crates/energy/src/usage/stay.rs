//! All of one holder's time on one card, and the waste in it.

use std::ops::Range;

use wattchdog_text::stamp::SECOND;

use super::account::Context;
use super::grid::seconds;
use super::piece::Piece;
use super::runs::{self, Excess};
use super::tally::{Amount, Tally};
use super::timers::Timer;

/// A pause that ends in more work within this time is part of the work.
const SHORTEST_SPELL: i64 = 60 * SECOND;

/// A stretch in which a held card did no work. Time that is unknown neither counts nor ends it.
#[derive(Clone)]
pub struct Spell {
    pub span: Range<i64>,
    /// The seconds of it that were read.
    pub seconds: f64,
    pub releasable: Amount,
    pub ends_in_work: bool,
}

pub struct Stay {
    pub card: usize,
    pub holder: usize,
    pub span: Range<i64>,
    pub tally: Tally,
    /// Idle GPU-seconds that are in no spell, because its engine was not read then.
    pub seconds_without_tokens: f64,
    pub last_work: Option<i64>,
    pub idle: Vec<Spell>,
    /// All of it as one spell, if no reading ever showed work on this card.
    pub unused: Option<Spell>,
    pub hung: Vec<Spell>,
    pub free: Option<Spell>,
    pub periodic: Excess,
    pub context: Excess,
}

impl Spell {
    /// `None` if there are no pieces.
    fn of<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> Option<Self> {
        let mut pieces = pieces.into_iter().peekable();
        let span = pieces.peek()?.span.clone();
        let mut spell = Self {
            span,
            seconds: 0.0,
            releasable: Amount::default(),
            ends_in_work: false,
        };
        for piece in pieces {
            spell.span.end = piece.span.end;
            spell.seconds += seconds(&piece.span) * piece.known;
            spell.releasable += piece.releasable();
        }
        Some(spell)
    }
}

impl Stay {
    /// The pieces are in order of time, and there is at least one. What their runs show is marked in them.
    pub fn of(
        context: &Context<'_>,
        card: usize,
        holder: usize,
        pieces: &mut [Piece],
        timer: Option<&Timer>,
    ) -> Self {
        let levels = &context.levels[card];
        let mut excess_of_context = Excess::default();
        // The card's other MIG slices may be what draws the power.
        let is_whole = context.holders.all[holder].slice().is_none();
        if is_whole {
            runs::mark_contradicted(pieces, levels.bare);
            runs::mark_hung(pieces, levels.spin_ceiling);
        }
        let periodic = timer.map_or(Excess::default(), |timer| {
            runs::mark_periodic(pieces, timer)
        });
        if let Some(bare) = levels.bare.filter(|_| is_whole) {
            excess_of_context = runs::mark_context(pieces, bare);
        }

        let mut tally = Tally::default();
        for piece in &*pieces {
            tally += piece.tally();
        }
        let is_in_doubt =
            |piece: &Piece| piece.lacks_tokens && piece.is_at_rest() && !piece.is_hung;
        let in_doubt = pieces.iter().filter(|piece| is_in_doubt(piece));
        let is_known =
            |piece: &&Piece| (piece.known > 0.0 || piece.has_demand) && !is_in_doubt(piece);
        let known = Vec::from_iter(pieces.iter().filter(is_known));
        let held = || known.iter().copied().filter(|piece| !piece.is_free);
        let was_busy = known.iter().any(|piece| piece.busy > 0.0 || piece.is_hung);
        Self {
            card,
            holder,
            span: pieces[0].span.start..pieces[pieces.len() - 1].span.end,
            tally,
            seconds_without_tokens: in_doubt.map(Piece::gpu_seconds).sum(),
            last_work: known
                .iter()
                .rfind(|piece| is_work(piece))
                .map(|piece| piece.span.end),
            idle: spells(&known, |piece| {
                !is_work(piece) && !piece.is_free && !piece.is_hung
            }),
            unused: if was_busy { None } else { Spell::of(held()) },
            hung: spells(&known, |piece| piece.is_hung),
            free: Spell::of(known.iter().copied().filter(|piece| piece.is_free)),
            periodic,
            context: excess_of_context,
        }
    }
}

fn is_work(piece: &Piece) -> bool {
    piece.busy > 0.0 || piece.has_demand && !piece.is_free
}

fn spells(pieces: &[&Piece], is_in: impl Fn(&Piece) -> bool) -> Vec<Spell> {
    let mut runs = pieces.chunk_by(|a, b| is_in(a) == is_in(b)).peekable();
    let mut spells = Vec::new();
    while let Some(run) = runs.next() {
        let ends_in_work = runs.peek().is_some_and(|next| is_work(next[0]));
        let is_short = run[run.len() - 1].span.end - run[0].span.start < SHORTEST_SPELL;
        if is_in(run[0]) && !(is_short && ends_in_work) {
            spells.extend(Spell::of(run.iter().copied()).map(|spell| Spell {
                ends_in_work,
                ..spell
            }));
        }
    }
    spells
}
