//! What shows only over a run of pieces: a hang, a utilisation that cannot be true, and watts that could be saved.

use wattchdog_text::stamp::SECOND;

use super::grid::seconds;
use super::levels::Bare;
use super::piece::Piece;
use super::timers::Timer;
use crate::stats;

/// A collective can wait this long for a slow peer, or for a checkpoint.
const HUNG_AFTER: i64 = 1800 * SECOND;
/// A spinning card's low readings are at least this share of its mean. Real work varies more.
const FLAT: f64 = 0.85;
/// Clocks that stay up for less time are the tail of some work.
const PARKED_AFTER: i64 = 300 * SECOND;
/// No card idles at this many watts, nor this far over its own bare idle.
const MOST_IDLE_WATTS: f64 = 300.0;
const MOST_WATTS_OVER_BARE: f64 = 150.0;

/// Watts that could be saved while the card stays with its holder.
#[derive(Clone, Copy, Default)]
pub struct Excess {
    pub joules: f64,
    /// The time in which they were drawn, on the clock and in GPU time.
    pub seconds: f64,
    pub gpu_seconds: f64,
}

impl Excess {
    fn add(&mut self, piece: &Piece, share_of_time: f64, watts: f64) {
        self.joules += piece.gpu_seconds() * share_of_time * watts;
        self.seconds += seconds(&piece.span) * share_of_time;
        self.gpu_seconds += piece.gpu_seconds() * share_of_time;
    }
}

/// The runs of pieces that are so for at least this long.
fn runs(
    pieces: &mut [Piece],
    time: i64,
    is_so: impl Fn(&Piece) -> bool + Copy,
) -> impl Iterator<Item = &mut [Piece]> {
    let lasts = move |run: &[Piece]| {
        run.iter()
            .map(|piece| piece.span.end - piece.span.start)
            .sum::<i64>()
            >= time
    };
    pieces
        .chunk_by_mut(move |a, b| is_so(a) == is_so(b))
        .filter(move |run| is_so(&run[0]) && lasts(run))
}

/// A card that draws a load's watts at 0% utilisation has a broken gauge, and its state is unknown.
pub fn mark_contradicted(pieces: &mut [Piece], bare: Option<Bare>) {
    let most = MOST_IDLE_WATTS.max(bare.map_or(0.0, |bare| bare.watts + MOST_WATTS_OVER_BARE));
    for piece in runs(pieces, PARKED_AFTER, |piece| {
        piece.is_at_rest() && piece.watts > most
    })
    .flatten()
    {
        piece.known = 0.0;
    }
}

/// Full utilisation at a flat draw of no more than `ceiling` watts is no work.
pub fn mark_hung(pieces: &mut [Piece], ceiling: f64) {
    // The run's mean decides, so that noise around the ceiling does not cut a hang to bits.
    let may_spin =
        |piece: &Piece| piece.is_full && !piece.has_demand && piece.watts * FLAT <= ceiling;
    for run in runs(pieces, HUNG_AFTER, may_spin) {
        let mean = stats::mean(run.iter().map(|piece| piece.watts)).unwrap_or(0.0);
        let low = stats::quantile(
            &mut Vec::from_iter(run.iter().map(|piece| piece.lowest_watts)),
            0.05,
        );
        if mean > 0.0 && mean <= ceiling && low.is_some_and(|low| low >= FLAT * mean) {
            for piece in run {
                piece.is_hung = true;
                piece.busy = 0.0;
                piece.is_free = false;
            }
        }
    }
}

/// A timer was measured on one day, and is taken to have run whenever the card was quiet. It can have cost no
/// more than the card then drew above its floor.
pub fn mark_periodic(pieces: &mut [Piece], timer: &Timer) -> Excess {
    let over_floor = |watts: f64| (watts - timer.floor_watts).max(0.0);
    let mut above = Excess::default();
    for piece in pieces.iter().filter(|piece| piece.is_quiet) {
        above.add(piece, 1.0, over_floor(piece.watts));
    }
    if above.joules <= 0.0 {
        return Excess::default();
    }
    let share = (timer.excess_watts * above.gpu_seconds / above.joules).min(1.0);
    for piece in pieces.iter_mut().filter(|piece| piece.is_quiet) {
        piece.periodic_watts = share * over_floor(piece.idle_watts());
    }
    Excess {
        joules: share * above.joules,
        ..above
    }
}

pub fn mark_context(pieces: &mut [Piece], bare: Bare) -> Excess {
    let steady_watts = |piece: &Piece| piece.watts - piece.periodic_watts;
    let is_parked = |piece: &Piece| {
        let may_have_a_context = !piece.is_empty && !piece.is_free;
        piece.is_at_rest()
            && !piece.is_hung
            && may_have_a_context
            && bare.is_exceeded_by(steady_watts(piece))
    };
    let mut context = Excess::default();
    for piece in runs(pieces, PARKED_AFTER, is_parked).flatten() {
        piece.context_watts = steady_watts(piece) - bare.watts;
        context.add(piece, piece.known, piece.context_watts);
    }
    context
}
