//! Phrases and warnings that several parts of an audit share.

use wattchdog_energy::audit::Source;
use wattchdog_energy::read::Scope;
use wattchdog_energy::requests::{Metronome, Timer, Verdict};
use wattchdog_energy::trace::Counts;
use wattchdog_energy::units::{Seconds, Watts};
use wattchdog_text::display::{count, excerpt, figure};
use wattchdog_text::stamp;

use super::Findings;

const MOST_NAMES: usize = 12;

/// In seconds, as a timer's setting would be searched for.
pub fn period(period: Seconds) -> String {
    let seconds = format!("{} s", figure(period.0, 4));
    if period.0 > 150.0 {
        format!("{seconds} ({period})")
    } else {
        seconds
    }
}

pub fn noun(scope: Scope) -> &'static str {
    match scope {
        Scope::Card | Scope::Unnamed => "card",
        Scope::Module => "module",
        Scope::Node => "node",
        Scope::Rack | Scope::Total => "meter",
    }
}

/// `gpu0 to gpu15, gpu20`.
pub fn names(ids: &[String]) -> String {
    let split = |id: &String| {
        let stem = id.trim_end_matches(|last: char| last.is_ascii_digit());
        Some((stem.to_owned(), id[stem.len()..].parse::<u32>().ok()?))
    };
    let follows = |a: &String, b: &String| {
        split(a)
            .zip(split(b))
            .is_some_and(|(a, b)| a.0 == b.0 && a.1.checked_add(1) == Some(b.1))
    };
    let runs: Vec<&[String]> = ids.chunk_by(follows).take(MOST_NAMES).collect();
    let shown = runs.iter().map(|run| match run {
        [first, _, .., last] => format!("{} to {}", excerpt(first, 60), excerpt(last, 60)),
        few => Vec::from_iter(few.iter().map(|id| excerpt(id, 60))).join(", "),
    });
    let shown = Vec::from_iter(shown).join(", ");
    match ids.len() - runs.iter().map(|run| run.len()).sum::<usize>() {
        0 => shown,
        more => format!("{shown} and {} more", figure(more as f64, 1)),
    }
}

/// `POST /v1/completions from 192.0.2.1 (curl/8.5.0, max_tokens 4)`.
pub fn requests(
    Metronome {
        signature, alike, ..
    }: &Metronome,
) -> String {
    let mut text = excerpt(&format!("{} {}", signature.method, signature.path), 100);
    if text.is_empty() {
        text = "a request".into();
    }
    if !signature.client.is_empty() {
        text += &format!(" from {}", excerpt(&signature.client, 60));
    }
    let details = [&signature.agent]
        .into_iter()
        .chain(alike)
        .filter(|detail| !detail.is_empty());
    let details = Vec::from_iter(details.take(5).map(|detail| excerpt(detail, 50)));
    if details.is_empty() {
        text
    } else {
        format!("{text} ({})", details.join(", "))
    }
}

pub fn readings(counts: Counts) -> String {
    let oddities = [
        (counts.missing, "missing"),
        (counts.impossible, "impossible and dropped"),
        (counts.repeated, "repeated"),
        (counts.out_of_order, "out of order"),
        (counts.counter_resets, "at a counter reset"),
    ];
    let parts = [(counts.used, "used")]
        .into_iter()
        .chain(oddities.into_iter().filter(|odd| odd.0 > 0));
    Vec::from_iter(parts.map(|(number, what)| format!("{} {what}", figure(number as f64, 1))))
        .join(", ")
}

impl Findings<'_> {
    pub(super) fn ids(&self, devices: impl Iterator<Item = usize>) -> Vec<String> {
        devices
            .map(|at| self.trace.devices[at].id.clone())
            .collect()
    }

    pub(super) fn cause_of(&self, source: usize) -> Option<&Timer> {
        self.naming.as_ref()?.cause_of(source)
    }

    pub(super) fn cost_per_day(&self, power: Watts) -> Option<f64> {
        Some(self.setting.price_per_kwh.as_ref()?.amount * power.a_day().kwh())
    }

    pub(super) fn money(&self, power: Watts) -> Option<String> {
        let (price, daily) = (
            self.setting.price_per_kwh.as_ref()?,
            self.cost_per_day(power)?,
        );
        let (day, year) = (price.show(daily), price.show(daily * 365.0));
        Some(format!(
            "At {price} a kWh, that is {day} a day and {year} a year."
        ))
    }

    /// `16 of 22 cards`, `all 8 cards`, `the node`.
    pub(super) fn some(&self, number: usize) -> String {
        match (self.trace.devices.len(), noun(self.trace.scope)) {
            (1, noun) => format!("the {noun}"),
            (2, noun) if number == 2 => format!("both {noun}s"),
            (all, noun) if all == number => format!("all {} {noun}s", figure(all as f64, 1)),
            (all, noun) => format!(
                "{} of {} {noun}s",
                figure(number as f64, 1),
                figure(all as f64, 1)
            ),
        }
    }

    pub(super) fn moment(&self, micros: i64) -> String {
        if self.trace.has_wall_clock() {
            stamp::show(micros, &self.setting.zone, "%F %T %Q")
        } else {
            format!(
                "{} into the trace",
                Seconds::of_micros(micros - self.audit.span.start)
            )
        }
    }

    /// What limits the trust in one source's figures.
    pub(super) fn caveats(&self, source: &Source, cause: Option<&Timer>) -> Vec<String> {
        let pace = self.audit.refresh.unwrap_or(self.audit.interval);
        let alias = match (
            source.alias,
            cause.map(|cause| (cause.verdict, cause.metronome.period)),
        ) {
            (None, _) | (_, Some((Verdict::Causes { .. }, _))) => None,
            (_, Some((Verdict::Aliased { .. }, real))) => Some(format!(
                "This period is an alias, made by readings {pace} apart. The request log shows the real one: {}. \
                 The watts hold; the hot time and the energy each time do not.",
                period(real)
            )),
            (Some(alias), _) => Some(format!(
                "Readings {pace} apart are too coarse to tell this period from its alias, {}. The watts are about the \
                 same either way. Finer readings or --requests would decide.",
                period(alias)
            )),
        };
        let unseen = source.unseen.map(|unseen| {
            format!(
                "The period is close to a multiple of the time between readings, so {unseen} of the cycle is \
                 never seen, and the hot time and the watts are rough."
            )
        });
        let locked = self
            .audit
            .sources
            .iter()
            .find(|other| source.is_locked_to(other))
            .map(|other| {
                format!(
                    "It is locked to the {} source, so their shares cannot be told apart.",
                    period(other.period)
                )
            });
        [alias, unseen, locked].into_iter().flatten().collect()
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let (audit, mut notes) = (self.audit, self.trace.notes.clone());
        if audit.searched != audit.span && audit.periods_searched.is_some() {
            notes.push(format!(
                "Only the stretch from {} to {} was searched: the other readings lie far from it.",
                self.moment(audit.searched.start),
                self.moment(audit.searched.end)
            ));
        }
        let partial = audit.presence.iter().filter(|share| **share < 0.97).count();
        if partial > 0 {
            notes.push(format!(
                "There are readings for only part of the trace from {}. In the totals of watts, each counts for the time that it was there.",
                self.some(partial)
            ));
        }
        notes.extend(audit.refresh.map(|refresh| {
            format!("The readings change only every {refresh}, so the search left out the repeats.")
        }));
        notes.extend(audit.slow_rhythm.map(|slow| {
            format!(
                "Something swings about every {slow}: too slowly, or too few times, to be called a timer."
            )
        }));
        notes.extend(self.change.as_ref().filter(|change| change.left_out > 0).map(|change| {
            let devices = count(change.left_out as u64, noun(self.trace.scope));
            format!("The comparison leaves out {devices} with readings on one side of the change only.")
        }));
        notes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_follow_each_other_become_a_range() {
        let ids = ["a/0", "a/1", "a/2", "a/4", "a/5", "b/6", "spare"].map(String::from);
        assert_eq!(names(&ids), "a/0 to a/2, a/4, a/5, b/6, spare");
    }
}
