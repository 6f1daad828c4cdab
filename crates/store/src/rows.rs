//! Values to columns and back, and the queries that more than one caller needs.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, AssertSqlSafe, Row};
use wattchdog_control::evidence::Identity;
use wattchdog_control::orders::StandDown;
use wattchdog_control::sentinel::{Memory, Proof, Snapshot, Unproved};
use wattchdog_control::{Moment, RefusalCode, ShownRefusal};
use wattchdog_runtime::journal::Record;

type Result<T> = std::result::Result<T, sqlx::Error>;
pub(crate) type Sql<'q> = Query<'q, Any, AnyArguments>;

pub(crate) fn micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}

/// PostgreSQL's text cannot hold a NUL, and a server's reply can.
pub(crate) fn storable(text: &str) -> String {
    text.replace('\0', "\u{FFFD}")
}

pub(crate) trait BindMoment {
    /// Binds three parameters: the wall clock, the boot and the uptime.
    fn bind_moment(self, moment: Moment) -> Self;
}

impl BindMoment for Sql<'_> {
    fn bind_moment(self, moment: Moment) -> Self {
        self.bind(moment.wall.as_microsecond())
            .bind(moment.boot)
            .bind(micros(moment.uptime))
    }
}

/// Typed access to a row, where a value that we never write is an error.
pub(crate) struct Fields<'a>(pub &'a AnyRow);

impl Fields<'_> {
    pub fn valid<T>(column: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| {
            sqlx::Error::Decode(format!("the column {column} holds an impossible value").into())
        })
    }

    pub fn int(&self, column: &str) -> Result<i64> {
        self.0.try_get(column)
    }

    pub fn maybe_int(&self, column: &str) -> Result<Option<i64>> {
        self.0.try_get(column)
    }

    pub fn text(&self, column: &str) -> Result<String> {
        self.0.try_get(column)
    }

    pub fn maybe_text(&self, column: &str) -> Result<Option<String>> {
        self.0.try_get(column)
    }

    pub fn flag(&self, column: &str) -> Result<bool> {
        Ok(self.int(column)? != 0)
    }

    pub fn count(&self, column: &str) -> Result<u32> {
        Self::valid(column, self.int(column)?.try_into().ok())
    }

    pub fn duration(&self, column: &str) -> Result<Duration> {
        Self::valid(
            column,
            self.int(column)?.try_into().ok().map(Duration::from_micros),
        )
    }

    pub fn time(&self, column: &str) -> Result<Timestamp> {
        Self::valid(column, Timestamp::from_microsecond(self.int(column)?).ok())
    }

    pub fn maybe_time(&self, column: &str) -> Result<Option<Timestamp>> {
        self.maybe_int(column)?
            .map(|_| self.time(column))
            .transpose()
    }

    pub fn named<T: std::str::FromStr>(&self, column: &str) -> Result<T> {
        Self::valid(column, self.text(column)?.parse().ok())
    }

    pub fn moment(&self, prefix: &str) -> Result<Moment> {
        Ok(Moment {
            wall: self.time(&format!("{prefix}_at"))?,
            boot: self.int(&format!("{prefix}_boot"))?,
            uptime: self.duration(&format!("{prefix}_uptime"))?,
        })
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        let model = self.maybe_text("model")?;
        let proof = match self.maybe_time("proof_at")? {
            Some(at) => Some(Proof {
                at,
                by: self.named("proof_by")?,
            }),
            None => None,
        };
        let unproved = match self.flag("unproved")? {
            true => Some(Unproved {
                since: self.moment("unproved")?,
                is_overdue: self.flag("overdue")?,
            }),
            false => None,
        };
        let quick_starts = self.count("quick_starts")?;
        let refusal = match self.maybe_text("refusal")? {
            Some(text) => Some(ShownRefusal {
                code: self.named("refusal_code")?,
                text,
            }),
            None => None,
        };
        Ok(Snapshot {
            state: self.named("state")?,
            detail: self.text("detail")?,
            cause: self.maybe_text("cause")?,
            refusal,
            failing: self.flag("failing")?,
            failures: self.count("failures")?,
            next_probe: self.maybe_time("next_probe_at")?,
            memory: Memory {
                identity: self
                    .maybe_text("engine")?
                    .map(|engine| Identity { engine, model }),
                worked: self.flag("worked")?,
                passed: self
                    .flag("passed")?
                    .then_some(self.maybe_text("passed_model")?),
                sleeps: self.flag("sleeps")?,
                sleeps_on_purpose: self.flag("sleeps_on_purpose")?,
                proof,
                unproved,
                first_probe: (quick_starts > 0)
                    .then_some((self.moment("first_probe")?, quick_starts)),
            },
        })
    }

    pub fn probe_joules(&self) -> Result<Option<f64>> {
        Ok(self
            .maybe_int("probe_price")?
            .map(|millijoules| millijoules as f64 / 1000.0))
    }

    pub fn record(&self) -> Result<Record> {
        Ok(Record {
            time: self.time("at")?,
            kind: self.text("kind")?,
            subject: self.maybe_text("subject")?,
            version: self.count("version")?,
            level: self.named("level")?,
            message: self.text("message")?,
            fields: Self::valid("fields", serde_json::from_str(&self.text("fields")?).ok())?,
        })
    }
}

pub(crate) async fn save_snapshot(
    connection: &mut AnyConnection,
    subject: &str,
    now: Moment,
    snapshot: &Snapshot,
) -> Result<()> {
    let Snapshot {
        state,
        detail,
        cause,
        refusal,
        failing,
        failures,
        next_probe,
        memory,
    } = snapshot;
    let Memory {
        identity,
        worked,
        passed,
        sleeps,
        sleeps_on_purpose,
        proof,
        unproved,
        first_probe,
    } = memory;
    let (first_probe, quick_starts) = first_probe.unwrap_or((now, 0));
    sqlx::query(
        "UPDATE subjects SET state = $1, detail = $2, failing = $3, failures = $4, next_probe_at = $5, updated_at = $6,
             engine = $7, model = $8, worked = $9, passed = $10, passed_model = $11, sleeps = $12, proof_at = $13,
             proof_by = $14, quick_starts = $15, first_probe_at = $16, first_probe_boot = $17, first_probe_uptime = $18,
             cause = $19, refusal = $20, sleeps_on_purpose = $21, unproved = $22, overdue = $23,
             unproved_at = $24, unproved_boot = $25, unproved_uptime = $26, refusal_code = $27
         WHERE name = $28",
    )
    .bind(state.into_str())
    .bind(storable(detail))
    .bind(i64::from(*failing))
    .bind(i64::from(*failures))
    .bind(next_probe.map(|at| at.as_microsecond()))
    .bind(now.wall.as_microsecond())
    .bind(identity.as_ref().map(|identity| identity.engine.clone()))
    .bind(identity.as_ref().and_then(|identity| identity.model.as_deref()).map(storable))
    .bind(i64::from(*worked))
    .bind(i64::from(passed.is_some()))
    .bind(passed.as_ref().and_then(Option::as_deref).map(storable))
    .bind(i64::from(*sleeps))
    .bind(proof.map(|proof| proof.at.as_microsecond()))
    .bind(proof.map(|proof| proof.by.into_str().to_owned()))
    .bind(i64::from(quick_starts))
    .bind_moment(first_probe)
    .bind(cause.clone())
    .bind(refusal.as_ref().map(|refusal| storable(&refusal.text)))
    .bind(i64::from(*sleeps_on_purpose))
    .bind(i64::from(unproved.is_some()))
    .bind(i64::from(unproved.is_some_and(|unproved| unproved.is_overdue)))
    .bind_moment(unproved.map_or(now, |unproved| unproved.since))
    .bind(refusal.as_ref().map_or(RefusalCode::Unknown, |refusal| refusal.code).into_str())
.bind(subject)
.execute(connection)
    .await
    .map(drop)
}

const APPEND: &str =
    "INSERT INTO journal (at, subject, kind, version, level, message, fields) VALUES";

fn bind_record<'q>(query: Sql<'q>, record: &Record) -> Sql<'q> {
    query
        .bind(record.time.as_microsecond())
        .bind(record.subject.clone())
        .bind(record.kind.clone())
        .bind(i64::from(record.version))
        .bind(record.level.into_str())
        .bind(storable(&record.message))
        .bind(serde_json::Value::Object(record.fields.clone()).to_string())
}

/// Returns the record's position.
pub(crate) async fn append(connection: &mut AnyConnection, record: &Record) -> Result<i64> {
    let query = sqlx::query(AssertSqlSafe(format!(
        "{APPEND} {} RETURNING id",
        places(1, 7)
    )));
    bind_record(query, record)
        .fetch_one(connection)
        .await?
        .try_get(0)
}

pub(crate) async fn append_all(connection: &mut AnyConnection, records: &[Record]) -> Result<()> {
    for records in records.chunks(ROWS_A_STATEMENT) {
        let query = sqlx::query(AssertSqlSafe(format!(
            "{APPEND} {}",
            places(records.len(), 7)
        )));
        records
            .iter()
            .fold(query, bind_record)
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}

/// For a record that is not routine, and is not under a lease that could number it.
pub(crate) async fn append_unless_there(
    connection: &mut AnyConnection,
    record: &Record,
) -> Result<()> {
    let same = sqlx::query(
        "SELECT 1 FROM journal WHERE subject = $1 AND level <> 'routine' AND at = $2 AND message = $3",
    );
    let same = same
        .bind(record.subject.clone())
        .bind(record.time.as_microsecond())
        .bind(storable(&record.message));
    if same.fetch_optional(&mut *connection).await?.is_none() {
        append(connection, record).await?;
    }
    Ok(())
}

/// SQLite looks up each parameter by name, so a long statement is slow.
pub(crate) const ROWS_A_STATEMENT: usize = 32;

/// For `IN (...)`, which must not be empty. No row has the id -1.
pub(crate) fn id_list(ids: impl Iterator<Item = i64>) -> String {
    Vec::from_iter(ids.chain([-1]).map(|id| id.to_string())).join(",")
}

/// `($1, $2), ($3, $4)`.
pub(crate) fn places(rows: usize, columns: usize) -> String {
    let row = |row: usize| {
        format!(
            "({})",
            Vec::from_iter((1..=columns).map(|column| format!("${}", row * columns + column)))
                .join(",")
        )
    };
    Vec::from_iter((0..rows).map(row)).join(",")
}

/// The open stand-downs that cover `subject`, or all of them.
pub(crate) async fn stand_downs(
    connection: &mut AnyConnection,
    subject: Option<&str>,
) -> Result<Vec<StandDown>> {
    let query = match subject {
        Some(subject) => sqlx::query(
            "SELECT * FROM stand_downs WHERE closed_at IS NULL
                 AND (subject IS NULL OR subject IN ($1, (SELECT workload FROM subjects WHERE name = $1),
                     (SELECT node FROM subjects WHERE name = $1))) ORDER BY id",
        )
        .bind(subject),
        None => sqlx::query("SELECT * FROM stand_downs WHERE closed_at IS NULL ORDER BY id"),
    };
    let read = |row: &AnyRow| {
        let row = Fields(row);
        Ok(StandDown {
            id: row.int("id")?,
            subject: row.maybe_text("subject")?,
            since: row.moment("since")?,
            length: row.duration("length")?,
            by: row.text("made_by")?,
            reason: row.maybe_text("reason")?,
        })
    };
    query
        .fetch_all(connection)
        .await?
        .iter()
        .map(read)
        .collect()
}

pub(crate) async fn close_stand_down(
    connection: &mut AnyConnection,
    id: i64,
    now: Moment,
) -> Result<()> {
    sqlx::query("UPDATE stand_downs SET closed_at = $1 WHERE id = $2 AND closed_at IS NULL")
        .bind(now.wall.as_microsecond())
        .bind(id)
        .execute(connection)
        .await
        .map(drop)
}
