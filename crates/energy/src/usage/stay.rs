//! All of one holder's time on one card, and the waste in it.

use std::ops::Range;

use wattchdog_text::stamp::SECOND;

use super::beats::Beat;
use super::grid::seconds;
use super::levels::Bare;
use super::piece::Piece;
use super::tally::{Amount, Tally};

/// A collective can wait this long for a slow peer, or for a checkpoint.
const HUNG_AFTER: i64 = 1800 * SECOND;
/// Clocks that stay up for less time are the tail of some work.
const PARKED_AFTER: i64 = 300 * SECOND;
/// A pause that ends in more work within this time is part of the work.
pub const SHORTEST_SPELL: i64 = 60 * SECOND;

/// A stretch in which a held card did no work. Time that is unknown neither counts nor ends it.
#[derive(Clone)]
pub struct Spell {
    pub span: Range<i64>,
    /// The seconds of it that were read.
    pub seconds: f64,
    pub releasable: Amount,
    pub ends_in_work: bool,
}

/// Watts that could be saved while the card stays with its holder.
#[derive(Clone, Copy, Default)]
pub struct Excess {
    pub joules: f64,
    /// The time in which they were drawn, on the clock and in GPU time.
    pub seconds: f64,
    pub gpu_seconds: f64,
}

pub struct Stay {
    pub card: usize,
    pub holder: usize,
    pub tally: Tally,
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
        let mut spell = Self { span, seconds: 0.0, releasable: Amount::default(), ends_in_work: false };
        for piece in pieces {
            spell.span.end = piece.span.end;
            spell.seconds += seconds(&piece.span) * piece.known;
            spell.releasable += piece.releasable();
        }
        Some(spell)
    }
}

impl Excess {
    fn add(&mut self, piece: &Piece, share_of_time: f64, watts: f64) {
        self.joules += piece.gpu_seconds() * share_of_time * watts;
        self.seconds += seconds(&piece.span) * share_of_time;
        self.gpu_seconds += piece.gpu_seconds() * share_of_time;
    }
}

fn lasts(run: &[Piece], time: i64) -> bool {
    run.iter().map(|piece| piece.span.end - piece.span.start).sum::<i64>() >= time
}

impl Stay {
    /// The pieces are in order of time. A card that spins for long is marked idle in them.
    pub fn of(
        card: usize,
        holder: usize,
        pieces: &mut [Piece],
        bare: Option<Bare>,
        beat: Option<&Beat>,
    ) -> Self {
        mark_hung(pieces);
        let periodic = beat.map_or(Excess::default(), |beat| mark_periodic(pieces, beat));
        let context = bare.map_or(Excess::default(), |bare| mark_context(pieces, bare));

        let mut tally = Tally::default();
        for piece in &*pieces {
            tally += piece.tally();
        }
        let known = Vec::from_iter(pieces.iter().filter(|piece| piece.known > 0.0 || piece.has_demand));
        let held = || known.iter().copied().filter(|piece| !piece.is_free);
        let was_busy = known.iter().any(|piece| piece.busy > 0.0 || piece.spins);
        Self {
            card,
            holder,
            tally,
            last_work: known.iter().rfind(|piece| is_work(piece)).map(|piece| piece.span.end),
            idle: spells(&known, |piece| !is_work(piece) && !piece.is_free && !piece.spins),
            unused: if was_busy { None } else { Spell::of(held()) },
            hung: spells(&known, |piece| piece.spins),
            free: Spell::of(known.iter().copied().filter(|piece| piece.is_free)),
            periodic,
            context,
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
            spells.extend(Spell::of(run.iter().copied()).map(|spell| Spell { ends_in_work, ..spell }));
        }
    }
    spells
}

fn mark_hung(pieces: &mut [Piece]) {
    for run in pieces.chunk_by_mut(|a, b| a.spins == b.spins).filter(|run| run[0].spins) {
        let is_hung = lasts(run, HUNG_AFTER);
        for piece in run {
            piece.spins = is_hung;
            if is_hung {
                piece.busy = 0.0;
                piece.is_free = false;
            }
        }
    }
}

/// A beat was measured on one day, and is taken to have run whenever the card rested. It can have cost no
/// more than the card then drew above its floor.
fn mark_periodic(pieces: &mut [Piece], beat: &Beat) -> Excess {
    let is_resting = |piece: &Piece| piece.busy == 0.0 && !piece.spins;
    let mut above_floor = Excess::default();
    for piece in pieces.iter().filter(|piece| is_resting(piece)) {
        above_floor.add(piece, 1.0, piece.watts - beat.floor_watts);
    }
    if above_floor.joules <= 0.0 {
        return Excess::default();
    }
    let watts = beat.excess_watts.min(above_floor.joules / above_floor.gpu_seconds);
    for piece in pieces.iter_mut().filter(|piece| is_resting(piece)) {
        piece.periodic_watts = watts;
    }
    Excess { joules: watts * above_floor.gpu_seconds, ..above_floor }
}

fn mark_context(pieces: &mut [Piece], bare: Bare) -> Excess {
    let steady_watts = |piece: &Piece| piece.watts - piece.periodic_watts;
    let is_parked = |piece: &Piece| {
        let may_have_a_context = !piece.is_empty && !piece.is_free;
        piece.is_at_rest() && !piece.spins && may_have_a_context && bare.is_exceeded_by(steady_watts(piece))
    };
    let mut context = Excess::default();
    for run in pieces.chunk_by_mut(|a, b| is_parked(a) == is_parked(b)) {
        if is_parked(&run[0]) && lasts(run, PARKED_AFTER) {
            for piece in run {
                piece.context_watts = steady_watts(piece) - bare.watts;
                context.add(piece, piece.known, piece.context_watts);
            }
        }
    }
    context
}
