//! A node's dossier as a row. The shapes here are the stored format, apart from the gate's own types.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Result};
use wattchdog_control::Moment;
use wattchdog_control::gate::{Dossier, Flags, Gpu, Grounds, Heard, Outcome, State, Target};
use wattchdog_health::{GpuUuid, Phase, Serial};

use crate::rows::{BindMoment, Fields, ROWS_A_STATEMENT, places, storable};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    provider_id: String,
    phase: Option<Phase>,
    cause: String,
    reason: String,
    refusal: Option<String>,
    evidence: Option<String>,
    /// UUID, serial and fault.
    gpus: Vec<(Option<GpuUuid>, Option<Serial>, Option<String>)>,
    boot: String,
    grounds: Option<String>,
    condemned_at: Option<Timestamp>,
    trial: Option<(i64, String)>,
    /// The wall clock, the boot, and the uptime in microseconds.
    kept_since: Option<(Timestamp, i64, u64)>,
    attempts: u32,
    flags: Vec<String>,
    /// The serial, the boot, the first line that counts, and the alarms that do not.
    heard: (i64, String, u64, Vec<String>),
}

fn named(flags: &mut Flags) -> [(&'static str, &mut bool); 11] {
    let Flags {
        has_served,
        owes_taint,
        is_overdue,
        is_remedied,
        is_reported,
        is_ending,
        is_suspended,
        is_upheld,
        is_suspect,
        is_draining,
        may_skip_tests,
        is_gone: _,
    } = flags;
    [
        ("served", has_served),
        ("owes_taint", owes_taint),
        ("overdue", is_overdue),
        ("remedied", is_remedied),
        ("reported", is_reported),
        ("ending", is_ending),
        ("suspended", is_suspended),
        ("upheld", is_upheld),
        ("suspect", is_suspect),
        ("draining", is_draining),
        ("may_skip_tests", may_skip_tests),
    ]
}

fn details(dossier: &Dossier) -> String {
    let Dossier {
        target,
        phase,
        cause,
        reason,
        refusal,
        evidence,
        gpus,
        boot,
        grounds,
        condemned_at,
        trial,
        kept_since,
        attempts,
        mut flags,
        heard,
        ..
    } = dossier.clone();
    let details = Details {
        provider_id: target.provider_id,
        phase,
        cause,
        reason,
        refusal,
        evidence,
        gpus: gpus.into_iter().map(|gpu| (gpu.uuid, gpu.serial, gpu.fault)).collect(),
        boot,
        grounds: grounds.map(|grounds| grounds.name().into()),
        condemned_at,
        trial: trial.map(|(place, outcome)| (place, outcome.name().into())),
        kept_since: kept_since.map(|at| (at.wall, at.boot, at.uptime.as_micros() as u64)),
        attempts,
        heard: (heard.serial, heard.boot, heard.log_from, heard.waived),
        flags: named(&mut flags).into_iter().filter(|flag| *flag.1).map(|flag| flag.0.into()).collect(),
    };
    serde_json::to_string(&details).expect("it has only string keys")
}

fn trouble(dossier: &Dossier) -> &'static str {
    match () {
        _ if !dossier.needs_a_person() => "",
        _ if dossier.is_over_budget() => "budget",
        _ if dossier.flags.is_overdue => "overdue",
        _ => "other",
    }
}

pub(crate) fn read(row: &AnyRow) -> Result<Dossier> {
    let row = Fields(row);
    let details: Details = Fields::valid("details", serde_json::from_str(&row.text("details")?).ok())?;
    let mut flags = Flags { is_gone: row.flag("gone")?, ..Flags::default() };
    named(&mut flags)
        .into_iter()
        .for_each(|(name, flag)| *flag = details.flags.iter().any(|own| own == name));
    let trial = |(place, outcome): (i64, String)| {
        Fields::valid("details", Outcome::from_name(&outcome).map(|own| (place, own)))
    };
    let (serial, boot, log_from, waived) = details.heard;
    Ok(Dossier {
        target: Target {
            uid: row.text("uid")?.as_str().into(),
            name: row.text("name")?,
            provider_id: details.provider_id,
        },
        state: row.named("state", State::from_name)?,
        since: row.moment("since")?,
        phase: details.phase,
        cause: details.cause,
        reason: details.reason,
        refusal: details.refusal,
        evidence: details.evidence,
        gpus: details.gpus.into_iter().map(|(uuid, serial, fault)| Gpu { uuid, serial, fault }).collect(),
        grounds: details
            .grounds
            .map(|name| Fields::valid("details", Grounds::from_name(&name)))
            .transpose()?,
        boot: details.boot,
        condemned_at: details.condemned_at,
        trial: details.trial.map(trial).transpose()?,
        kept_since: details.kept_since.map(|(wall, boot, up)| Moment {
            wall,
            boot,
            uptime: Duration::from_micros(up),
        }),
        attempts: details.attempts,
        heard: Heard { serial, boot, log_from, waived },
        flags,
    })
}

pub(super) async fn save(tx: &mut AnyConnection, gate: i64, dossiers: &[Dossier]) -> Result<()> {
    for dossiers in dossiers.chunks(ROWS_A_STATEMENT) {
        let mut upsert = sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO nodes (gate, uid, name, state, since_at, since_boot, since_uptime, gone, details,
                 phase, trouble, leaving) VALUES {}
             ON CONFLICT (gate, uid) DO UPDATE SET state = excluded.state, since_at = excluded.since_at,
                 since_boot = excluded.since_boot, since_uptime = excluded.since_uptime, gone = excluded.gone,
                 closed = 0, details = excluded.details, phase = excluded.phase, trouble = excluded.trouble,
                 leaving = excluded.leaving",
            places(dossiers.len(), 12)
        )));
        for dossier in dossiers {
            upsert = (upsert
                .bind(gate)
                .bind(storable(&dossier.target.uid.0))
                .bind(storable(&dossier.target.name)))
            .bind(dossier.state.name())
            .bind_moment(dossier.since)
            .bind(i64::from(dossier.flags.is_gone))
            .bind(details(dossier))
            .bind(
                dossier
                    .phase
                    .filter(|_| dossier.state == State::Testing)
                    .map_or(String::new(), |phase| phase.to_string()),
            )
            .bind(trouble(dossier))
            .bind(i64::from(dossier.is_leaving()));
        }
        upsert.execute(&mut *tx).await?;
    }
    Ok(())
}
