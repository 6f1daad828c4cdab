//! What could be saved, and by whom. No GPU-hour and no joule is in two savings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wattchdog_text::stamp::{DAY, SECOND};

use super::account::{Account, Context};
use super::dimension::Dimension;
use super::grid::seconds;
use super::holders::Holder;
use super::levels::BareFrom;
use super::runs::Excess;
use super::stay::{Spell, Stay};
use super::tally::{Amount, State};
use crate::read::Owner;
use crate::trace::names::counting_order;
use crate::units::{Seconds, Watts};

const HOUR: f64 = 3600.0;
/// A day, less what a day's readings may lack.
const ABANDONED_AFTER: f64 = 23.0 * HOUR;
/// An owner that has twice come back from a night's rest may be away for a weekend.
const ABANDONED_AFTER_A_WEEKEND: f64 = 72.0 * HOUR;
const NIGHT: f64 = 6.0 * HOUR;
/// A card that readings caught at work for this long would not hide a sibling's share of that work.
const OFTEN: f64 = HOUR;
/// Waste that was seen this close to the end of the span is still going on.
const LATELY: i64 = 900 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Abandoned,
    Standby,
    Unallocated,
    Hung,
    IdleContext,
    Periodic,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Abandoned,
        Self::Standby,
        Self::Unallocated,
        Self::Hung,
        Self::IdleContext,
        Self::Periodic,
    ];

    /// Its name in JSON and in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Abandoned => "abandoned",
            Self::Standby => "standby",
            Self::Unallocated => "unallocated",
            Self::Hung => "hung",
            Self::IdleContext => "idle_context",
            Self::Periodic => "periodic",
        }
    }
}

/// The scaler that a standby's saving assumes.
#[derive(Clone, Copy)]
pub struct Scaler {
    pub scale_down_after: Seconds,
    pub start_up: Seconds,
}

impl Default for Scaler {
    fn default() -> Self {
        Self {
            scale_down_after: Seconds(1800.0),
            start_up: Seconds(300.0),
        }
    }
}

/// Who can act on a saving.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Workload {
        cluster: String,
        namespace: String,
        name: String,
    },
    SlurmJob(String),
    /// No pod or job is named. This has the values of the labels that were asked for, or else the host's name.
    Unnamed(String),
    Nobody,
}

pub struct Saving {
    pub kind: Kind,
    pub party: Party,
    pub pods: BTreeSet<String>,
    pub device_ids: Vec<String>,
    /// Over the span. A saving of watts alone frees no GPU time.
    pub amount: Amount,
    /// What its cards draw for it while it lasts.
    pub excess: Watts,
    /// The GPU time in which it was seen, of which a scaler saves only a part.
    pub seen_gpu_seconds: f64,
    /// When it was first seen, for a saving of GPU time.
    pub since: i64,
    /// The longest stretch of it on one card.
    pub longest: Range<i64>,
    /// How many GPUs it held at the end of the span, and their watts.
    pub ongoing_gpus: f64,
    pub ongoing_watts: f64,
    /// How often a request would have waited for a start, had the cards been scaled down.
    pub wake_ups: usize,
    pub has_worked: bool,
    /// Health probes call its engine.
    pub is_probed: bool,
    /// Its other cards do work.
    pub has_busy_siblings: bool,
    pub bare_from: Option<BareFrom>,
    pub period: Option<Seconds>,
    /// Another period that the readings are too far apart to rule out.
    pub alias: Option<Seconds>,
}

/// A saving, while its stays are added up.
struct Draft {
    saving: Saving,
    /// Joules and seconds, by card and MIG slice.
    cards: BTreeMap<(usize, Option<String>), (f64, f64)>,
    /// The spans in which it was seen, each with the seconds of it that count.
    times: Vec<(Range<i64>, f64)>,
    wake_ups: BTreeSet<(String, i64)>,
}

struct Finder<'a> {
    context: &'a Context<'a>,
    scaler: Scaler,
    /// The joins, and the pods and jobs, that are often seen to work on some card.
    busy_joins: BTreeSet<usize>,
    busy_holders: BTreeSet<[&'a str; 3]>,
    drafts: BTreeMap<(Kind, Party), Draft>,
}

fn name_of(holder: &Holder) -> [&str; 3] {
    [
        &holder.owner.namespace,
        &holder.owner.pod,
        &holder.owner.job,
    ]
}

/// In no particular order.
pub fn find(context: &Context<'_>, accounts: &[Account], scaler: Scaler) -> Vec<Saving> {
    let stays = || accounts.iter().flat_map(|account| &account.stays);
    let works_often = |stay: &&Stay| stay.tally[State::Working].gpu_seconds >= OFTEN;
    let busy = || {
        stays()
            .filter(works_often)
            .map(|stay| &context.holders.all[stay.holder])
    };
    let mut finder = Finder {
        context,
        scaler,
        busy_joins: busy().filter_map(|holder| holder.join).collect(),
        busy_holders: busy()
            .filter(|holder| holder.is_named())
            .map(name_of)
            .collect(),
        drafts: BTreeMap::new(),
    };

    let mut by_party = BTreeMap::<Party, Vec<&Stay>>::new();
    for stay in stays() {
        by_party.entry(finder.party(stay)).or_default().push(stay);
    }
    for (party, stays) in &by_party {
        finder.add_idle_time(party, stays);
        for stay in stays {
            finder.add_the_rest(party, stay);
        }
    }
    finder
        .drafts
        .into_values()
        .map(|draft| draft.finish(context))
        .collect()
}

/// The time that some spans cover. Each comes with the seconds of it that count.
fn covered_seconds(mut times: Vec<(Range<i64>, f64)>) -> f64 {
    times.sort_by_key(|(span, _)| span.start);
    let mut reached = i64::MIN;
    let mut covered = 0.0;
    let mut longest = 0.0_f64;
    for (span, counted) in times {
        covered += seconds(&(reached.max(span.start)..span.end)).min(counted);
        longest = longest.max(seconds(&span).min(counted));
        reached = reached.max(span.end);
    }
    longest.max(covered)
}

impl Finder<'_> {
    fn party(&self, stay: &Stay) -> Party {
        let holder = &self.context.holders.all[stay.holder];
        if !holder.workload.is_empty() {
            let Owner {
                cluster, namespace, ..
            } = holder.owner.clone();
            Party::Workload {
                cluster,
                namespace,
                name: holder.workload.clone(),
            }
        } else if !holder.owner.job.is_empty() {
            Party::SlurmJob(holder.owner.job.clone())
        } else {
            let values = holder
                .owner
                .kept
                .iter()
                .zip(self.context.by)
                .filter(|(value, label)| {
                    !value.is_empty() && Dimension::of(label, false) == Dimension::Label
                });
            let name = Vec::from_iter(values.map(|(value, _)| value.as_str())).join("/");
            let host = &self.context.fleet.cards[stay.card].identity.host;
            Party::Unnamed(if name.is_empty() { host.clone() } else { name })
        }
    }

    /// Requests to an engine are no work of a card that is never busy while its other cards are.
    fn idle_spells<'s>(&self, stay: &'s Stay) -> &'s [Spell] {
        let join = self.context.holders.all[stay.holder].join;
        match &stay.unused {
            Some(unused) if join.is_some_and(|join| self.busy_joins.contains(&join)) => {
                std::slice::from_ref(unused)
            }
            _ => &stay.idle,
        }
    }

    /// An idle spell is abandoned if no work ended it, and it is long, alone or with those of the owner's
    /// other pods since its last work. Any other is standby.
    fn add_idle_time(&mut self, party: &Party, stays: &[&Stay]) {
        let spells = Vec::from_iter(stays.iter().flat_map(|stay| {
            self.idle_spells(stay)
                .iter()
                .map(move |spell| (*stay, spell))
        }));
        let last_work = stays.iter().filter_map(|stay| stay.last_work).max();
        let nights = spells
            .iter()
            .filter(|(_, spell)| spell.ends_in_work && spell.seconds >= NIGHT);
        let mornings = BTreeSet::from_iter(nights.map(|(_, spell)| spell.span.end / DAY));
        let abandoned_after = if mornings.len() >= 2 {
            ABANDONED_AFTER_A_WEEKEND
        } else {
            ABANDONED_AFTER
        };
        let is_since_work = |spell: &Spell| last_work.is_none_or(|last| spell.span.end > last);
        let start = last_work.unwrap_or(i64::MIN);
        let since_work = spells
            .iter()
            .map(|(_, spell)| (spell.span.start.max(start)..spell.span.end, spell.seconds));
        let last_new_worker = stays
            .iter()
            .filter(|stay| stay.last_work.is_some())
            .map(|stay| stay.span.start)
            .max();
        let has_left = covered_seconds(since_work.collect()) >= abandoned_after;

        for (stay, spell) in spells {
            let is_long = spell.seconds >= abandoned_after || has_left && is_since_work(spell);
            // A pod that is deployed again hands its rest on to the next, which may end it.
            let is_resumed = !self.is_ongoing(stay, spell)
                && last_new_worker.is_some_and(|start| start >= spell.span.end - LATELY);
            if is_long && !spell.ends_in_work && !is_resumed {
                let holder = &self.context.holders.all[stay.holder];
                let has_busy_siblings =
                    stay.unused.is_some() && self.busy_holders.contains(&name_of(holder));
                let saving = &mut self
                    .add_spell(Kind::Abandoned, party, stay, spell, 1.0)
                    .saving;
                saving.has_busy_siblings |= has_busy_siblings;
                saving.has_worked = last_work.is_some();
                continue;
            }
            let restart = if spell.ends_in_work {
                self.scaler.start_up.0
            } else {
                0.0
            };
            let saved = spell.seconds - self.scaler.scale_down_after.0 - restart;
            if saved > 0.0 {
                let pod = self.context.holders.all[stay.holder].owner.pod.clone();
                let draft =
                    self.add_spell(Kind::Standby, party, stay, spell, saved / spell.seconds);
                draft.saving.has_worked = last_work.is_some();
                if spell.ends_in_work {
                    draft.wake_ups.insert((pod, spell.span.end));
                }
            }
        }
    }

    fn add_the_rest(&mut self, party: &Party, stay: &Stay) {
        for spell in &stay.hung {
            self.add_spell(Kind::Hung, party, stay, spell, 1.0);
        }
        if let Some(free) = stay
            .free
            .as_ref()
            .filter(|free| free.releasable.gpu_seconds > 0.0)
        {
            self.add_spell(Kind::Unallocated, &Party::Nobody, stay, free, 1.0);
        }
        if stay.context.joules > 0.0 {
            let from = self.context.levels[stay.card].bare.map(|bare| bare.from);
            let saving = self.add_excess(Kind::IdleContext, party, stay, stay.context);
            saving.bare_from = saving.bare_from.max(from);
        }
        if stay.periodic.joules > 0.0 {
            let timer = self.context.timers.cards[&stay.card];
            let saving = self.add_excess(Kind::Periodic, party, stay, stay.periodic);
            saving.period = Some(timer.period);
            saving.alias = timer.alias;
        }
    }

    /// Whether it lasted until its card's last reading, and that was lately.
    fn is_ongoing(&self, stay: &Stay, spell: &Spell) -> bool {
        let Context { fleet, span, .. } = self.context;
        let still_holds = stay.span.end >= span.end.min(fleet.cards[stay.card].read_span().end);
        still_holds
            && !spell.ends_in_work
            && spell.span.end >= span.end - LATELY.max(fleet.frame.grid.width)
    }

    fn draft(
        &mut self,
        kind: Kind,
        party: &Party,
        stay: &Stay,
        joules: f64,
        seconds: f64,
    ) -> &mut Draft {
        let holder = &self.context.holders.all[stay.holder];
        let draft = self
            .drafts
            .entry((kind, party.clone()))
            .or_insert_with(|| Draft::new(kind, party));
        if !holder.owner.pod.is_empty() {
            draft.saving.pods.insert(holder.owner.pod.clone());
        }
        draft.saving.is_probed |= self
            .context
            .holders
            .join_of(stay.holder)
            .is_some_and(|join| join.is_probed);
        let card = draft
            .cards
            .entry((stay.card, holder.slice().map(String::from)))
            .or_default();
        card.0 += joules;
        card.1 += seconds;
        draft
    }

    fn add_spell(
        &mut self,
        kind: Kind,
        party: &Party,
        stay: &Stay,
        spell: &Spell,
        saved: f64,
    ) -> &mut Draft {
        let is_ongoing = self.is_ongoing(stay, spell);
        let draft = self.draft(kind, party, stay, spell.releasable.joules, spell.seconds);
        draft.times.push((spell.span.clone(), spell.seconds));
        let saving = &mut draft.saving;
        saving.amount += spell.releasable * saved;
        saving.seen_gpu_seconds += spell.releasable.gpu_seconds;
        saving.since = saving.since.min(spell.span.start);
        if seconds(&spell.span) > seconds(&saving.longest) {
            saving.longest = spell.span.clone();
        }
        if is_ongoing && spell.seconds > 0.0 {
            saving.ongoing_watts += spell.releasable.joules / spell.seconds;
            saving.ongoing_gpus += spell.releasable.gpu_seconds / spell.seconds;
        }
        draft
    }

    fn add_excess(
        &mut self,
        kind: Kind,
        party: &Party,
        stay: &Stay,
        excess: Excess,
    ) -> &mut Saving {
        let draft = self.draft(kind, party, stay, excess.joules, excess.seconds);
        draft.times.push((stay.span.clone(), excess.seconds));
        let saving = &mut draft.saving;
        saving.amount.joules += excess.joules;
        saving.seen_gpu_seconds += excess.gpu_seconds;
        saving
    }
}

impl Saving {
    /// What would be saved in each day from now on, by freeing the GPUs that it still holds.
    pub fn ongoing_a_day(&self) -> Amount {
        Amount {
            gpu_seconds: self.ongoing_gpus,
            joules: self.ongoing_watts,
        } * 86_400.0
    }
}

impl Draft {
    fn new(kind: Kind, party: &Party) -> Self {
        let saving = Saving {
            kind,
            party: party.clone(),
            pods: BTreeSet::new(),
            device_ids: Vec::new(),
            amount: Amount::default(),
            excess: Watts(0.0),
            seen_gpu_seconds: 0.0,
            since: i64::MAX,
            longest: 0..0,
            ongoing_gpus: 0.0,
            ongoing_watts: 0.0,
            wake_ups: 0,
            has_worked: false,
            is_probed: false,
            has_busy_siblings: false,
            bare_from: None,
            period: None,
            alias: None,
        };
        Self {
            saving,
            cards: BTreeMap::new(),
            times: Vec::new(),
            wake_ups: BTreeSet::new(),
        }
    }

    fn finish(self, context: &Context<'_>) -> Saving {
        let cards = BTreeSet::from_iter(self.cards.keys().map(|(card, _)| *card));
        let mut device_ids = Vec::from_iter(
            cards
                .into_iter()
                .map(|card| context.fleet.cards[card].id.clone()),
        );
        device_ids.sort_by_cached_key(|id| counting_order(id));
        let drawn = self.cards.values().filter(|(_, seconds)| *seconds > 0.0);
        let all_at_once: f64 = drawn
            .clone()
            .map(|(joules, seconds)| joules / seconds)
            .sum();
        // Cards that were held in turn did not draw it at once.
        let in_turn = drawn.map(|(joules, _)| joules).sum::<f64>() / covered_seconds(self.times);
        let excess = Watts(all_at_once.min(in_turn));
        Saving {
            device_ids,
            excess,
            wake_ups: self.wake_ups.len(),
            ..self.saving
        }
    }
}
