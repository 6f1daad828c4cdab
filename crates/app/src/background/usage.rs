//! The service's runs of `usage`: figures for the metrics, abandoned GPUs for the alerts, and the weekly digest.

use std::time::Duration;

use crate::findings::{USAGE, USAGE_REPORT, UsageFigures, UsageSaving};
use jiff::Timestamp;
use wattchdog_adapters::host;
use wattchdog_energy::units::Seconds;
use wattchdog_energy::usage::{Kind, Question, Scaler, State};
use wattchdog_report::dashboard::Rendered;
use wattchdog_report::usage::Statement;
use wattchdog_runtime::alerts::{Abandoned, Alert, Severity};
use wattchdog_store::SqlStore;

use super::power::Power;
use crate::error::{Error, Result};
use crate::telemetry::args::Server;
use crate::telemetry::fleet::Sources;
use crate::telemetry::times;
use crate::telemetry::tokens::TokenFlags;
use crate::values::Time;

const WEEK: Duration = Duration::from_secs(7 * 86_400);
/// A digest of less time than this says little, and would use up the week's.
const SHORTEST_DIGEST_SECONDS: f64 = 86_400.0;
/// Readings that end longer ago than this say nothing of what is abandoned now.
const STALE_AFTER: Duration = Duration::from_secs(3600);
/// Only the costliest owners get an alert.
const MOST_ALERTS: usize = 20;

#[derive(Clone)]
pub struct Schedule {
    pub every: Duration,
    pub history: Duration,
    pub absent_after: Option<Duration>,
    pub sends_digest: bool,
}

impl Power {
    /// It changes nothing in the fleet. If it fails, the figures before it stand until they lapse.
    pub(super) async fn account(&self, store: &SqlStore) -> Result<()> {
        let now = host::now().wall;
        let sources = Sources {
            files: self.file.iter().cloned().collect(),
            server: Server {
                since: Some(Time(self.usage.history)),
                end: Some(now.to_string()),
                ..self.server.clone()
            },
            selectors: self.selector.clone(),
            tokens: TokenFlags::default(),
            options: self.options.clone(),
            change_at: None,
        };
        let question = Question {
            by: Vec::new(),
            tariff: self.gpu_tariff.clone(),
            scaler: Scaler::default(),
            absent_after: self
                .usage
                .absent_after
                .map(|time| Seconds(time.as_secs_f64())),
        };
        let (origin, fleet) = sources.read(&question).await?;
        if !fleet.is_of_gpus() {
            return Ok(());
        }
        let statement = Statement::of(origin, fleet, question, self.options.zone.clone());
        let span = &statement.usage.span;
        if span.end < (now - STALE_AFTER).as_microsecond() {
            return Err(Error::new(format!(
                "{} has no recent readings; they run {}",
                statement.origin,
                times(span)
            )));
        }

        // Long enough to outlast a slow reading or a restart.
        let until = now + 3 * self.usage.every.max(Duration::from_secs(1200));
        save_usage(store, &statement, now, until).await?;
        if self.usage.sends_digest && statement.usage.duration().0 >= SHORTEST_DIGEST_SECONDS {
            let digest = Alert::new(
                "UsageDigest",
                "",
                Severity::Info,
                statement.headline().join("\n"),
                now,
            );
            store
                .post_in_turn("usage digest", now, now - WEEK, &digest)
                .await?;
        }
        Ok(())
    }
}

/// For the metrics, the alerts and the pages. It counts as current `until` then.
pub async fn save_usage(
    store: &SqlStore,
    statement: &Statement,
    now: Timestamp,
    until: Timestamp,
) -> Result<()> {
    let report = Rendered::new(now, &statement.report(), statement.csv());
    store
        .save_findings(USAGE_REPORT, now, &[("", report)])
        .await?;
    Ok(store
        .save_findings(USAGE, now, &[("", figures(statement, now, until))])
        .await?)
}

fn figures(statement: &Statement, now: Timestamp, until: Timestamp) -> UsageFigures {
    let usage = &statement.usage;
    let of_kind = |kind: Kind| {
        let savings = usage.savings.iter().filter(|saving| saving.kind == kind);
        let a_day = usage.a_day(savings.map(|saving| saving.amount).sum());
        UsageSaving {
            kind: kind.name().into(),
            gpu_hours: a_day.gpu_hours(),
            joules: a_day.joules,
            cost: a_day.cost(&statement.tariff),
        }
    };
    let abandoned = || {
        usage
            .savings
            .iter()
            .filter(|saving| saving.kind == Kind::Abandoned && saving.ongoing_gpus > 0.0)
    };
    let alert = |saving| {
        let owner = Statement::lasting_owner(saving).unwrap_or_default();
        Abandoned {
            summary: statement.in_a_line(saving),
            owner,
        }
    };
    UsageFigures {
        at: Some(now),
        headline: statement.headline(),
        until,
        gpu_hours: State::ALL
            .map(|state| (state.name().into(), usage.tally[state].gpu_hours()))
            .into(),
        savings_per_day: Kind::ALL.map(of_kind).into(),
        abandoned_gpus: abandoned().fold(0.0, |sum, saving| sum + saving.ongoing_gpus),
        abandoned: abandoned().take(MOST_ALERTS).map(alert).collect(),
    }
}
