//! The tables through which a gate and its agents speak.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe};
use wattchdog_control::agent_report::{AgentReport, KernelLog};
use wattchdog_control::gate::{Report, ReportPart, Target, Uid};
use wattchdog_health::Phase;
use wattchdog_health::checks::{CommandEnd, Tool};
use wattchdog_health::signs::Sign;
use wattchdog_runtime::gate::Mailbox;
use wattchdog_runtime::store::Result;

use crate::rows::{Fields, ROWS_A_STATEMENT, places, storable};
use crate::{Backend, SqlStore, run};

const REPORTS_A_PAGE: i64 = 1000;
const NAMES_A_STATEMENT_ON_POSTGRES: usize = 1000;

/// For the gates of one name.
#[derive(Clone)]
pub struct Post {
    store: SqlStore,
    gate: String,
    enforce: bool,
}

pub struct OpenCall {
    pub id: i64,
    pub node: String,
    pub uid: Uid,
    pub phase: Phase,
}

/// It is taken only if the call was made to this node.
pub struct Answer {
    pub call: i64,
    pub node: String,
    pub uid: Option<Uid>,
    pub report: Report,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    boot: String,
    identity: String,
    refused: bool,
    followed_from: u64,
    log: Vec<(u64, String)>,
    signs: Vec<Sign>,
}

fn read_report(row: AnyRow) -> sqlx::Result<AgentReport> {
    let row = Fields(&row);
    let stored: Stored = Fields::valid("news", serde_json::from_str(&row.text("news")?).ok())?;
    Ok(AgentReport {
        serial: row.int("serial")?,
        node: row.text("node")?,
        uid: Some(row.text("uid")?)
            .filter(|uid| !uid.is_empty())
            .as_deref()
            .map(Into::into),
        boot: stored.boot,
        identity: stored.identity,
        is_refused: stored.refused,
        log: KernelLog::new(stored.followed_from, stored.log),
        signs: stored.signs,
    })
}

fn write_report(
    AgentReport {
        boot,
        identity,
        is_refused,
        log,
        signs,
        ..
    }: &AgentReport,
) -> String {
    let stored = Stored {
        boot: boot.clone(),
        identity: identity.clone(),
        refused: *is_refused,
        signs: signs.clone(),
        followed_from: log.followed_from,
        log: log
            .lines()
            .map(|(number, line)| (number, line.to_owned()))
            .collect(),
    };
    serde_json::to_string(&stored).expect("it has only string keys")
}

fn uid_text(uid: &Option<Uid>) -> String {
    uid.as_ref().map_or(String::new(), |uid| storable(&uid.0))
}

fn write_parts(parts: &[ReportPart]) -> String {
    let stored = Vec::from_iter(parts.iter().map(|part| (&part.tool, &part.end, part.bytes)));
    serde_json::to_string(&stored).expect("an agent runs no command of the user's")
}

fn read_parts(row: &Fields) -> sqlx::Result<Vec<ReportPart>> {
    let stored: Vec<(Tool, CommandEnd, usize)> =
        Fields::valid("tools", serde_json::from_str(&row.text("tools")?).ok())?;
    Ok(stored
        .into_iter()
        .map(|(tool, end, bytes)| ReportPart { tool, end, bytes })
        .collect())
}

impl SqlStore {
    pub fn post(&self, gate: &str, enforce: bool) -> Post {
        Post {
            store: self.clone(),
            gate: gate.to_owned(),
            enforce,
        }
    }
}

impl Post {
    /// Runs `statement`, which ends in `WHERE`, on the rows of these agents.
    async fn on_agents(
        &self,
        tx: &mut AnyConnection,
        statement: &str,
        agent_report: &[AgentReport],
    ) -> sqlx::Result<Vec<AgentReport>> {
        // A wave fills the table before PostgreSQL has its statistics, and until then each statement reads all of
        // a gate's agents. So it gets few statements, planned afresh, which lets it hash their names.
        let is_postgres = matches!(self.store.backend, Backend::Postgres { .. });
        let mut found = Vec::new();
        for agent_report in agent_report.chunks(if is_postgres {
            NAMES_A_STATEMENT_ON_POSTGRES
        } else {
            ROWS_A_STATEMENT
        }) {
            let (names, gate) = (places(1, agent_report.len()), agent_report.len() + 1);
            let query = sqlx::query(AssertSqlSafe(format!(
                "{statement} node IN {names} AND gate = ${gate}"
            )));
            let query = agent_report
                .iter()
                .fold(query.persistent(!is_postgres), |query, report| {
                    query.bind(storable(&report.node))
                });
            found.extend(
                query
                    .bind(self.gate.clone())
                    .try_map(read_report)
                    .fetch_all(&mut *tx)
                    .await?,
            );
        }
        Ok(found)
    }

    /// Those of `all` that change what is stored, each joined to that.
    async fn changes(
        &self,
        tx: &mut AnyConnection,
        all: &[AgentReport],
    ) -> sqlx::Result<Vec<AgentReport>> {
        let stored = self
            .on_agents(tx, "SELECT * FROM agents WHERE", all)
            .await?;
        let stored = HashMap::<_, _>::from_iter(
            stored
                .iter()
                .map(|agent_report| (&agent_report.node, agent_report)),
        );
        let mut changed = HashMap::<&String, AgentReport>::new();
        for agent_report in all {
            let old = changed
                .get(&agent_report.node)
                .or(stored.get(&agent_report.node).copied());
            changed.extend(
                agent_report
                    .clone()
                    .after(old)
                    .map(|new| (&agent_report.node, new)),
            );
        }
        Ok(changed.into_values().collect())
    }

    /// A report that changes nothing writes nothing.
    pub async fn hear(&self, all: &[AgentReport]) -> Result<()> {
        run(async {
            if self
                .changes(&mut *self.store.readers.acquire().await?, all)
                .await?
                .is_empty()
            {
                return Ok(());
            }
            let mut tx = self.store.write().await?;
            let changed = self.changes(&mut tx, all).await?;
            self.on_agents(&mut tx, "DELETE FROM agents WHERE", &changed)
                .await?;
            for all in changed.chunks(ROWS_A_STATEMENT) {
                let rows = places(all.len(), 4);
                let mut insert = sqlx::query(AssertSqlSafe(format!(
                    "INSERT INTO agents (gate, node, uid, news) VALUES {rows}"
                )));
                for agent_report in all {
                    insert = insert
                        .bind(self.gate.clone())
                        .bind(storable(&agent_report.node));
                    insert = insert
                        .bind(uid_text(&agent_report.uid))
                        .bind(write_report(agent_report));
                }
                insert.execute(&mut *tx).await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }

    /// The agents of these nodes have called since the last time.
    pub async fn heartbeat(&self, nodes: &[String]) -> Result<()> {
        run(async {
            let mut tx = self.store.write().await?;
            for nodes in nodes.chunks(ROWS_A_STATEMENT) {
                let mut upsert = sqlx::query(AssertSqlSafe(format!(
                    "INSERT INTO agent_heartbeats (gate, node, beats) VALUES {}
                     ON CONFLICT (gate, node) DO UPDATE SET beats = agent_heartbeats.beats + 1",
                    places(nodes.len(), 3)
                )));
                for node in nodes {
                    upsert = upsert
                        .bind(self.gate.clone())
                        .bind(storable(node))
                        .bind(1_i64);
                }
                upsert.execute(&mut *tx).await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }

    /// Those that have no answer yet, oldest first.
    pub async fn open_calls(&self) -> Result<Vec<OpenCall>> {
        let read = |row: AnyRow| {
            let row = Fields(&row);
            let phase = row.named("phase")?;
            Ok(OpenCall {
                id: row.int("id")?,
                node: row.text("node")?,
                uid: row.text("uid")?.as_str().into(),
                phase,
            })
        };
        let open = "SELECT id, node, uid, phase FROM agent_calls WHERE gate = $1 AND answer IS NULL ORDER BY id";
        let open = sqlx::query(open).bind(self.gate.clone()).try_map(read);
        run(async { Ok(open.fetch_all(&self.store.readers).await?) }).await
    }

    pub async fn answer(&self, answers: &[Answer]) -> Result<()> {
        run(async {
            let mut tx = self.store.write().await?;
            for Answer { call, node, uid, report } in answers {
                sqlx::query(
                    "UPDATE agent_calls SET answer = $1, remark = $2, tools = $7
                     WHERE id = $3 AND gate = $4 AND node = $5 AND $6 IN ('', uid) AND answer IS NULL",
                )
                .bind(storable(&report.text))
                .bind(report.remark.as_deref().map(storable))
                .bind(*call)
                .bind(self.gate.clone())
                .bind(storable(node))
                .bind(uid_text(uid)).bind(write_parts(&report.parts)).execute(&mut *tx)
                .await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }
}

impl Mailbox for Post {
    async fn clear(&self) -> Result<()> {
        run(async {
            let mut tx = self.store.write().await?;
            let clear = sqlx::query("DELETE FROM agent_calls WHERE gate = $1 AND enforce = $2");
            clear
                .bind(self.gate.clone())
                .bind(i64::from(self.enforce))
                .execute(&mut *tx)
                .await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn call(&self, withdrawn: &[i64], calls: &[(&Target, Phase)]) -> Result<Vec<i64>> {
        run(async {
            let mut tx = self.store.write().await?;
            if !withdrawn.is_empty() {
                let ids = Vec::from_iter(withdrawn.iter().map(i64::to_string)).join(",");
                let withdraw = AssertSqlSafe(format!("DELETE FROM agent_calls WHERE id IN ({ids})"));
                sqlx::query(withdraw).persistent(false).execute(&mut *tx).await?;
            }
            let mut ids = Vec::with_capacity(calls.len());
            for calls in calls.chunks(ROWS_A_STATEMENT) {
                let mut insert = sqlx::query_scalar::<_, i64>(AssertSqlSafe(format!(
                    "INSERT INTO agent_calls (gate, enforce, node, uid, phase) VALUES {} RETURNING id",
                    places(calls.len(), 5)
                )));
                for (node, phase) in calls {
                    insert = insert.bind(self.gate.clone()).bind(i64::from(self.enforce));
                    insert =
                        insert.bind(storable(&node.name)).bind(storable(&node.uid.0)).bind(phase.to_string());
                }
                ids.extend(insert.fetch_all(&mut *tx).await?);
            }
            tx.commit().await?;
            // They are given out in the order of the rows, and may come back in any.
            ids.sort_unstable();
            Ok(ids)
        })
        .await
    }

    async fn answers(&self, most: usize) -> Result<Vec<(i64, Report)>> {
        let read = |row: AnyRow| {
            let row = Fields(&row);
            Ok((
                row.int("id")?,
                Report {
                    text: row.text("answer")?,
                    remark: row.maybe_text("remark")?,
                    is_final: true,
                    parts: read_parts(&row)?,
                },
            ))
        };
        let answered = sqlx::query(
            "SELECT id, remark, answer, tools FROM agent_calls WHERE gate = $1 AND enforce = $2 AND answer IS NOT NULL
             ORDER BY id LIMIT $3",
        );
        let answered = answered
            .bind(self.gate.clone())
            .bind(i64::from(self.enforce))
            .bind(most as i64);
        run(async {
            Ok(answered
                .try_map(read)
                .fetch_all(&self.store.readers)
                .await?)
        })
        .await
    }

    async fn heartbeats(&self) -> Result<Vec<(String, i64)>> {
        // A report is a sign of life too, and its serial never falls.
        let counts = sqlx::query_as(
            "SELECT agents.node, serial + coalesce(beats, 0) FROM agents
             LEFT JOIN agent_heartbeats AS heartbeats ON heartbeats.gate = agents.gate AND heartbeats.node = agents.node
             WHERE agents.gate = $1",
        );
        run(async {
            Ok(counts
                .bind(self.gate.clone())
                .fetch_all(&self.store.readers)
                .await?)
        })
        .await
    }

    async fn agent_report(&self, after: i64) -> Result<Vec<AgentReport>> {
        // The gate's name is kept from its index, by which a poll would read every agent.
        let newer = sqlx::query(
            "SELECT * FROM agents WHERE serial > $1 AND gate || '' = $2 ORDER BY serial LIMIT $3",
        );
        let newer = newer
            .bind(after)
            .bind(self.gate.clone())
            .bind(REPORTS_A_PAGE)
            .try_map(read_report);
        run(async { Ok(newer.fetch_all(&self.store.readers).await?) }).await
    }
}

pub(super) async fn forget(
    tx: &mut AnyConnection,
    gate: i64,
    nodes: &[Target],
) -> sqlx::Result<()> {
    for node in nodes {
        let delete = sqlx::query(
            "DELETE FROM agents WHERE gate = (SELECT name FROM gates WHERE id = $1) AND node = $2 AND uid IN ('', $3)",
        );
        delete
            .bind(gate)
            .bind(storable(&node.name))
            .bind(storable(&node.uid.0))
            .execute(&mut *tx)
            .await?;
        let delete = sqlx::query(
            "DELETE FROM agent_heartbeats WHERE gate = (SELECT name FROM gates WHERE id = $1) AND node = $2",
        );
        delete
            .bind(gate)
            .bind(storable(&node.name))
            .execute(&mut *tx)
            .await?;
    }
    Ok(())
}
