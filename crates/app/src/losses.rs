//! What faults have cost: the fleet's reliability, and claims on providers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use wattchdog_energy::money::Price;
use wattchdog_energy::read::Options;
use wattchdog_health::history::MachineLife;
use wattchdog_health::ledger::claim::{self, Claim};
use wattchdog_health::ledger::{Entries, Place};
use wattchdog_health::reliability::{Dimension, REPEAT_WITHIN};
use wattchdog_health::{Id, Profile};
use wattchdog_report::ledger::claim::Claims;
use wattchdog_report::reliability::Reliability;
use wattchdog_runtime::store::{self, Watcher};
use wattchdog_store::SqlStore;

use crate::error::{Error, Result};
use crate::telemetry::args::{moment, positive};
use crate::values::Time;

pub const USUAL_MINIMUM: Duration = Duration::from_mins(1);

#[derive(Args)]
pub struct Span {
    /// How far to look back, like 30d
    #[arg(long, value_name = "TIME", value_parser = positive, conflicts_with_all = ["start", "end"])]
    since: Option<Time>,
    /// From this time, like 2026-03-01; in UTC unless it names an offset
    #[arg(long, value_name = "TIME")]
    start: Option<String>,
    /// Until this time [default: now]
    #[arg(long, value_name = "TIME")]
    end: Option<String>,
}

impl Span {
    /// It never reaches past `now`. Without a start, it has the `usual` length.
    pub fn range(&self, now: Timestamp, usual: Duration) -> Result<Range<Timestamp>> {
        let time = |flag: &str, text: &String| {
            let micros = moment(flag, text, &Options::default())?;
            Timestamp::from_microsecond(micros)
                .map_err(|error| Error::new(format!("{flag}: {error}")))
        };
        let end = match &self.end {
            Some(text) => time("--end", text)?.min(now),
            None => now,
        };
        let length = self.since.map_or(usual, |since| since.0);
        let start = match &self.start {
            Some(text) => time("--start", text)?,
            None => end
                .checked_sub(length)
                .unwrap_or_default()
                .max(Timestamp::UNIX_EPOCH),
        };
        if start >= end {
            return Err(Error::new(format!(
                "the span is empty: it starts at {start:.0} and ends at {end:.0}"
            )));
        }
        Ok(start..end)
    }
}

/// `PRICE`, or `TYPE=PRICE`.
#[derive(Clone)]
pub struct TypePrice {
    pub instance_type: Option<String>,
    pub price: Price,
}

impl FromStr for TypePrice {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let (instance_type, price) = text.rsplit_once('=').map_or((None, text), |(name, price)| {
            (Some(name.trim().to_owned()), price)
        });
        Ok(Self {
            instance_type,
            price: price.parse()?,
        })
    }
}

/// For machines that were recorded without a price.
#[derive(Default)]
pub struct Prices {
    pub given: Vec<TypePrice>,
    pub profiles: BTreeMap<String, Profile>,
}

impl Prices {
    fn fill(&self, place: &mut Place) {
        let given = |instance_type: Option<&str>| {
            let mut given = self.given.iter();
            Some(
                given
                    .rfind(|given| given.instance_type.as_deref() == instance_type)?
                    .price
                    .amount,
            )
        };
        let of_profile = |name: &str| self.profiles.get(name)?.price_per_hour;
        let of_type = given(Some(&place.instance_type)).or(of_profile(&place.instance_type));
        place.price_per_hour = place
            .price_per_hour
            .or(of_type)
            .or(given(None))
            .or(of_profile("default"));
    }

    /// It shows amounts with the currency sign that was given.
    pub fn currency(&self) -> Price {
        let mut prices = self.given.iter().map(|given| &given.price);
        prices
            .find(|price| price.currency.is_some())
            .cloned()
            .unwrap_or_default()
    }
}

/// The machines of `span`, and those from just before it, whose faults it may repeat.
async fn machines(
    store: &SqlStore,
    span: &Range<Timestamp>,
    prices: &Prices,
) -> store::Result<Vec<MachineLife>> {
    let start = span.start.checked_sub(REPEAT_WITHIN).unwrap_or(span.start);
    let mut lives = store.machines(&(start..span.end)).await?;
    for life in &mut lives {
        prices.fill(&mut life.machine.place);
    }
    Ok(lives)
}

pub async fn reliability(
    store: &SqlStore,
    span: &Range<Timestamp>,
    dimensions: &[Dimension],
    prices: &Prices,
) -> store::Result<Reliability> {
    let lives = machines(store, span, prices).await?;
    let mut warnings = Vec::new();
    for gate in store.gates(Some("")).await? {
        if gate.enforce && !matches!(gate.watcher, Watcher::Running(_)) {
            warnings.push(format!(
                "The gate {:?} is not running. Its machines are counted as it last saw them.",
                gate.name
            ));
        }
    }
    Ok(Reliability::new(
        &lives,
        span,
        dimensions,
        prices.currency(),
        warnings,
    ))
}

pub struct ClaimQuery<'a> {
    /// None for every condemned card, and every machine that was replaced.
    pub ids: &'a [Id],
    pub provider: Option<&'a str>,
    pub span: Range<Timestamp>,
    /// The least time that a machine is billed for.
    pub minimum: Duration,
    pub prices: Prices,
}

impl ClaimQuery<'_> {
    fn is_at_provider(&self, place: &Place) -> bool {
        self.provider
            .is_none_or(|provider| place.provider.eq_ignore_ascii_case(provider))
    }

    /// `entries` has at least the cards that are asked for.
    pub async fn run(&self, store: &SqlStore, entries: &Entries) -> store::Result<Claims> {
        let mut claims = Vec::<(Claim, Option<String>)>::new();
        for entry in entries.shown() {
            let (uuid, serial) = (entry.uuid.as_ref(), entry.serial.as_ref());
            let is_asked = self.ids.is_empty() || self.ids.iter().any(|id| id.names(uuid, serial));
            let Some(decision) = entries
                .decision(uuid, serial)
                .filter(|decision| decision.is_condemned && is_asked)
            else {
                continue;
            };
            let (mut claim, raw) = store.claim_of(entry, decision).await?;
            let mut lives = Vec::new();
            for stay in &claim.stays {
                lives.extend(store.machines_at(&stay.place, &self.span).await?);
            }
            claim.lengthen(&lives, self.span.end);
            claim.stays.retain_mut(|stay| {
                self.is_at_provider(&stay.place) && stay.bill(&self.span, self.minimum)
            });
            let is_in_span = self.provider.is_none()
                && decision.time >= self.span.start
                && decision.time <= self.span.end;
            if is_in_span || !claim.stays.is_empty() {
                claims.push((claim, raw));
            }
        }
        let mut replaced = Vec::new();
        if self.ids.is_empty() {
            let lives = store.faulty_machines(&self.span).await?;
            replaced = claim::replaced(&lives, claims.iter().flat_map(|(claim, _)| &claim.stays));
            replaced.retain_mut(|(stay, _)| {
                self.is_at_provider(&stay.place) && stay.bill(&self.span, self.minimum)
            });
        }
        let stays = claims.iter_mut().flat_map(|(claim, _)| &mut claim.stays);
        for stay in stays.chain(replaced.iter_mut().map(|(stay, _)| stay)) {
            self.prices.fill(&mut stay.place);
        }
        Ok(Claims::new(
            claims,
            &replaced,
            &self.span,
            self.prices.currency(),
        ))
    }
}
