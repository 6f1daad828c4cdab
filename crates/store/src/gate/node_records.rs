//! A node's record as a row. The shapes here are the stored format, apart from the gate's own types.

use std::collections::BTreeMap;
use std::time::Duration;

use wattchdog_control::gate::{NodeState, Presence};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Result};
use wattchdog_control::gate::{
    AlertKind, Cause, Cursor, DrainStage, Flags, Gpu, NodeRecord, Outcome, Problem, Repair, Risk,
    State, Target, TerminationReason,
};
use wattchdog_control::{Moment, RefusalCode};
use wattchdog_health::history::Outage;
use wattchdog_health::ladder::{Next, RemedyKind, Step};
use wattchdog_health::{GpuUuid, Phase, Serial, Verdict};
use wattchdog_runtime::alerts::{AlertingNodes, GateSummary};

use crate::rows::{BindMoment, Fields, ROWS_A_STATEMENT, places, storable};

/// Of one gate's nodes with one kind of alert, these are read. The rest are counted.
const MOST_ALERTING: i64 = 50;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Details {
    provider_id: String,
    phase: Option<Phase>,
    cause: String,
    reason: String,
    refusal: Option<String>,
    /// Format 4 has none.
    refusal_code: Option<String>,
    evidence: Option<String>,
    /// UUID, serial and fault.
    gpus: Vec<(Option<GpuUuid>, Option<Serial>, Option<String>)>,
    boot: String,
    #[serde(rename = "grounds")]
    termination_reason: Option<String>,
    /// What the state `remedy` is for. Format 4 has none.
    remedy: Option<String>,
    condemned_at: Option<Timestamp>,
    trial: Option<(i64, String)>,
    kept_since: Option<StoredMoment>,
    attempts: u32,
    flags: Vec<String>,
    /// The serial, the boot, the first line that counts, and other monitors' conditions that do not.
    #[serde(rename = "heard")]
    cursor: (i64, String, u64, Vec<String>),
    problem: Option<StoredProblem>,
    findings: Vec<String>,
    cleared: (String, Vec<String>),
    first_boots: BTreeMap<String, String>,
    repair: StoredRepair,
    risk: StoredRisk,
    outage: Option<Box<Outage>>,
    tainted_gpu: Option<GpuUuid>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredRepair {
    next: Option<Next>,
    step: Option<Box<Step>>,
    draining_since: Option<StoredMoment>,
    drained: bool,
    pauses_operator: bool,
    shared: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredRisk {
    faults: Vec<Timestamp>,
    probation_until: Option<Timestamp>,
    load_tested: Option<Timestamp>,
    suspicion: Option<String>,
}

impl From<Repair> for StoredRepair {
    fn from(
        Repair {
            next,
            step,
            drain,
            pauses_operator,
            is_shared,
        }: Repair,
    ) -> Self {
        let draining_since = match drain {
            DrainStage::Begun(since) => Some(write_moment(since)),
            DrainStage::NotBegun | DrainStage::Done => None,
        };
        Self {
            next,
            step,
            draining_since,
            drained: drain == DrainStage::Done,
            pauses_operator,
            shared: is_shared,
        }
    }
}

impl From<StoredRepair> for Repair {
    fn from(stored: StoredRepair) -> Self {
        let drain = match stored.draining_since {
            Some(since) => DrainStage::Begun(read_moment(since)),
            None if stored.drained => DrainStage::Done,
            None => DrainStage::NotBegun,
        };
        Self {
            next: stored.next,
            step: stored.step,
            drain,
            pauses_operator: stored.pauses_operator,
            is_shared: stored.shared,
        }
    }
}

/// The wall clock, the boot, and the uptime in microseconds.
type StoredMoment = (Timestamp, i64, u64);

#[derive(Serialize, Deserialize)]
struct StoredProblem {
    since: StoredMoment,
    cause: String,
    reason: String,
    verdict: Verdict,
}

fn write_moment(at: Moment) -> StoredMoment {
    (at.wall, at.boot, at.uptime.as_micros() as u64)
}

fn read_moment((wall, boot, uptime): StoredMoment) -> Moment {
    Moment {
        wall,
        boot,
        uptime: Duration::from_micros(uptime),
    }
}

fn named(flags: &mut Flags) -> [(&'static str, &mut bool); 18] {
    let Flags {
        has_served,
        owes_taint,
        is_overdue,
        is_idle_retest,
        is_reported,
        is_known_to_provider,
        is_suspended,
        is_upheld,
        is_suspect,
        is_draining,
        may_skip_tests,
        has_failed_card,
        owes_second_pass,
        is_control,
        failed_in_service,
        is_agent_gone,
        is_blameless,
        is_for_pairs,
    } = flags;
    [
        ("served", has_served),
        ("owes_taint", owes_taint),
        ("overdue", is_overdue),
        ("idle_retest", is_idle_retest),
        ("reported", is_reported),
        ("known_to_provider", is_known_to_provider),
        ("suspended", is_suspended),
        ("upheld", is_upheld),
        ("suspect", is_suspect),
        ("draining", is_draining),
        ("may_skip_tests", may_skip_tests),
        ("failed_card", has_failed_card),
        ("owes_second_pass", owes_second_pass),
        ("control", is_control),
        ("failed_in_service", failed_in_service),
        ("agent_gone", is_agent_gone),
        ("blameless", is_blameless),
        ("for_pairs", is_for_pairs),
    ]
}

// These are stored as flags, and are part of a node's state or of its presence.
const SHUTTING_DOWN: &str = "ending";
const RELEASED_UNFIT: &str = "released_unfit";
const MAY_BE_STRANDED: &str = "may_be_stranded";
const STRANDED: &str = "stranded";

fn flag_names(record: &NodeRecord) -> Vec<String> {
    let mut flags = record.flags;
    let plain = named(&mut flags).map(|(name, is_set)| (name, *is_set));
    let derived = [
        (SHUTTING_DOWN, record.state.is_shutting_down()),
        (
            RELEASED_UNFIT,
            record.state == NodeState::Released { is_unfit: true },
        ),
        (MAY_BE_STRANDED, record.presence == Presence::MayBeStranded),
        (STRANDED, record.presence == Presence::Stranded),
    ];
    let set = plain
        .into_iter()
        .chain(derived)
        .filter(|(_, is_set)| *is_set);
    set.map(|(name, _)| name.into()).collect()
}

impl Details {
    fn has_flag(&self, name: &str) -> bool {
        self.flags.iter().any(|stored| stored == name)
    }

    fn state(&self, name: State) -> Result<NodeState> {
        let reason = match &self.termination_reason {
            Some(reason) => Fields::valid("details", reason.parse().ok())?,
            // This one asks the most of the authority: a card that is still condemned.
            None => TerminationReason::Failed,
        };
        Ok(match name {
            State::Outside => NodeState::Outside,
            State::Waiting => NodeState::Waiting,
            State::Testing => NodeState::Testing,
            State::Passed => NodeState::Passed,
            State::Admitted => NodeState::Admitted,
            State::Released => NodeState::Released {
                is_unfit: self.has_flag(RELEASED_UNFIT),
            },
            State::KeptBack => NodeState::KeptBack,
            State::Held => NodeState::Held,
            State::Draining => {
                NodeState::Draining(self.termination_reason.is_some().then_some(reason))
            }
            State::Remedy => {
                // Format 4 has no step either, so a gate that starts tests such a node again.
                let remedy = self.remedy.as_deref().and_then(|name| name.parse().ok());
                NodeState::Remedy(remedy.unwrap_or(RemedyKind::Reset))
            }
            State::Failed => NodeState::Failed,
            State::Rejected => NodeState::Rejected(reason),
            State::Quarantined => NodeState::Quarantined(reason),
            State::Terminating => NodeState::Terminating {
                reason,
                is_shutting_down: self.has_flag(SHUTTING_DOWN),
            },
            State::Terminated => NodeState::Terminated(reason),
            State::WouldAdmit => NodeState::WouldAdmit,
            State::WouldKeepBack => NodeState::WouldKeepBack,
            State::WouldTerminate => NodeState::WouldTerminate,
        })
    }

    /// The column `gone` is for those who list nodes, and a stranded one stays on their lists.
    fn presence(&self, is_gone: bool) -> Presence {
        if self.has_flag(STRANDED) {
            Presence::Stranded
        } else if self.has_flag(MAY_BE_STRANDED) {
            Presence::MayBeStranded
        } else if is_gone {
            Presence::Gone
        } else {
            Presence::Present
        }
    }
}

fn details(record: &NodeRecord) -> String {
    let NodeRecord {
        target,
        phase,
        reason,
        refusal,
        evidence,
        gpus,
        boot,
        condemned_at,
        trial,
        kept_since,
        attempts,
        cursor,
        problem,
        findings,
        repair,
        risk,
        outage,
        tainted_gpu,
        ..
    } = record.clone();
    let details = Details {
        provider_id: target.provider_id,
        phase,
        cause: record.cause_name(),
        reason,
        refusal_code: refusal
            .as_ref()
            .map(|refusal| refusal.code.into_str().into()),
        refusal: refusal.map(|refusal| refusal.text),
        evidence,
        gpus: gpus
            .into_iter()
            .map(|gpu| (gpu.uuid, gpu.serial, gpu.fault))
            .collect(),
        boot,
        remedy: match record.state {
            NodeState::Remedy(remedy) => Some(remedy.to_string()),
            _ => None,
        },
        termination_reason: record
            .state
            .termination_reason()
            .map(|reason| reason.into_str().into()),
        condemned_at,
        trial: trial.map(|(place, outcome)| (place, outcome.into_str().into())),
        kept_since: kept_since.map(write_moment),
        problem: problem.map(
            |Problem {
                 since,
                 cause,
                 reason,
                 verdict,
             }| StoredProblem {
                since: write_moment(since),
                cause: cause.to_string(),
                reason,
                verdict,
            },
        ),
        findings,
        attempts,
        cursor: (cursor.serial, cursor.boot, cursor.log_from, cursor.waived),
        cleared: cursor.cleared,
        first_boots: cursor.first_boots,
        repair: repair.into(),
        risk: StoredRisk {
            faults: risk.faults,
            probation_until: risk.probation_until,
            load_tested: risk.load_tested,
            suspicion: risk.suspicion,
        },
        outage,
        tainted_gpu,
        flags: flag_names(record),
    };
    serde_json::to_string(&details).expect("it has only string keys")
}

fn trouble(record: &NodeRecord) -> &'static str {
    match () {
        _ if !record.needs_a_person() => "",
        _ if record.is_refused_for(RefusalCode::BudgetSpent) => "budget",
        _ if record.flags.is_overdue => "overdue",
        _ => "other",
    }
}

pub(crate) fn read(row: &AnyRow) -> Result<NodeRecord> {
    let row = Fields(row);
    let details: Details =
        Fields::valid("details", serde_json::from_str(&row.text("details")?).ok())?;
    let mut flags = Flags::default();
    for (name, flag) in named(&mut flags) {
        *flag = details.has_flag(name);
    }
    let state = details.state(row.named("state")?)?;
    let presence = details.presence(row.flag("gone")?);
    let trial = |(place, outcome): (i64, String)| {
        Fields::valid(
            "details",
            outcome
                .parse::<Outcome>()
                .ok()
                .map(|outcome| (place, outcome)),
        )
    };
    let refusal_code = match &details.refusal_code {
        Some(name) => Fields::valid("details", name.parse().ok())?,
        None if row.text("trouble")? == "budget" => RefusalCode::BudgetSpent,
        None => RefusalCode::Unknown,
    };
    let (serial, boot, log_from, waived) = details.cursor;
    Ok(NodeRecord {
        target: Target {
            uid: row.text("uid")?.as_str().into(),
            name: row.text("name")?,
            provider_id: details.provider_id,
        },
        state,
        presence,
        since: row.moment("since")?,
        phase: details.phase,
        cause: (!details.cause.is_empty()).then(|| Cause::parse(&details.cause)),
        reason: details.reason,
        refusal: details.refusal.map(|text| refusal_code.with_text(text)),
        evidence: details.evidence,
        gpus: details
            .gpus
            .into_iter()
            .map(|(uuid, serial, fault)| Gpu {
                uuid,
                serial,
                fault,
            })
            .collect(),
        boot: details.boot,
        condemned_at: details.condemned_at,
        trial: details.trial.map(trial).transpose()?,
        kept_since: details.kept_since.map(read_moment),
        problem: details.problem.map(
            |StoredProblem {
                 since,
                 cause,
                 reason,
                 verdict,
             }| Problem {
                since: read_moment(since),
                cause: Cause::parse(&cause),
                reason,
                verdict,
            },
        ),
        findings: details.findings,
        attempts: details.attempts,
        cursor: Cursor {
            serial,
            boot,
            log_from,
            waived,
            cleared: details.cleared,
            first_boots: details.first_boots,
        },
        flags,
        repair: details.repair.into(),
        risk: Risk {
            faults: details.risk.faults,
            probation_until: details.risk.probation_until,
            load_tested: details.risk.load_tested,
            suspicion: details.risk.suspicion,
        },
        outage: details.outage,
        tainted_gpu: details.tainted_gpu,
    })
}

pub(super) async fn save(
    tx: &mut AnyConnection,
    gate: i64,
    node_records: &[NodeRecord],
) -> Result<()> {
    for node_records in node_records.chunks(ROWS_A_STATEMENT) {
        let mut upsert = sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO nodes (gate, uid, name, state, since_at, since_boot, since_uptime, gone, details,
                 phase, trouble, leaving, alert, alert_from, alert_until) VALUES {}
             ON CONFLICT (gate, uid) DO UPDATE SET state = excluded.state, since_at = excluded.since_at,
                 since_boot = excluded.since_boot, since_uptime = excluded.since_uptime, gone = excluded.gone,
                 closed = 0, details = excluded.details, phase = excluded.phase, trouble = excluded.trouble,
                 leaving = excluded.leaving, alert = excluded.alert, alert_from = excluded.alert_from,
                 alert_until = excluded.alert_until",
            places(node_records.len(), 15)
        )));
        for record in node_records {
            let alert = record.alert();
            upsert = (upsert
                .bind(gate)
                .bind(storable(&record.target.uid.0))
                .bind(storable(&record.target.name)))
            .bind(record.state.name().into_str())
            .bind_moment(record.since)
            .bind(i64::from(record.has_left_the_cluster()))
            .bind(details(record))
            .bind(
                record
                    .phase
                    .filter(|_| record.state == NodeState::Testing)
                    .map_or(String::new(), |phase| phase.to_string()),
            )
            .bind(trouble(record))
            .bind(i64::from(record.is_leaving()))
            .bind(alert.map_or("", |alert| alert.kind.into_str()))
            .bind(
                alert
                    .and_then(|alert| alert.from)
                    .map_or(0, |time| time.as_microsecond()),
            )
            .bind(
                alert
                    .and_then(|alert| alert.until)
                    .map_or(i64::MAX, |time| time.as_microsecond()),
            );
        }
        upsert.execute(&mut *tx).await?;
    }
    Ok(())
}

/// The nodes whose alerts fire at `now`.
pub(crate) async fn alerting(
    connection: &mut AnyConnection,
    gates: &[GateSummary],
    now: Timestamp,
) -> Result<Vec<AlertingNodes>> {
    const FIRING: &str =
        "FROM nodes WHERE gate = $1 AND alert <> '' AND alert_until > $2 AND alert_from <= $2";
    let (now, mut all) = (now.as_microsecond(), Vec::new());
    for gate in gates {
        let counts = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT alert, count(*) {FIRING} GROUP BY alert"
        )));
        let counts: Vec<(String, i64)> = counts
            .bind(gate.id)
            .bind(now)
            .fetch_all(&mut *connection)
            .await?;
        for (name, count) in counts {
            let kind = Fields::valid("alert", name.parse::<AlertKind>().ok())?;
            // Those that have an alert of their own come first, so that none of them is left out.
            let nodes = sqlx::query(AssertSqlSafe(format!(
                "SELECT * {FIRING} AND alert = $3
                 ORDER BY EXISTS (SELECT 1 FROM alerts WHERE alerts.name = $3 AND subject IN (nodes.name, $4 || nodes.name)) DESC, name
                 LIMIT {MOST_ALERTING}"
            )));
            let nodes = nodes
                .bind(gate.id)
                .bind(now)
                .bind(name)
                .bind(format!("{}/", gate.name));
            let nodes = nodes
                .try_map(|row| read(&row))
                .fetch_all(&mut *connection)
                .await?;
            all.push(AlertingNodes {
                gate: gate.id,
                kind,
                count: count as usize,
                nodes,
            });
        }
    }
    Ok(all)
}
