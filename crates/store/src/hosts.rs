//! What watchers and gates tell each other of a node.

use sqlx::AnyConnection;
use wattchdog_control::Moment;
use wattchdog_control::authority::{RECHECK_AFTER, RECHECK_WINDOW, calls_for_recheck};
use wattchdog_control::gate::Verb;
use wattchdog_text::duration::show;

use crate::rows::Fields;
use crate::{Result, Session, liveness};

impl Session {
    /// What a gate that no longer runs last saw holds nothing back.
    pub(crate) async fn leaving(
        &self,
        tx: &mut AnyConnection,
        node: Option<String>,
    ) -> Result<Option<String>> {
        let Some(node) = node else { return Ok(None) };
        let seen = sqlx::query_scalar(
            "SELECT watcher FROM nodes JOIN gates ON gates.id = nodes.gate
             WHERE nodes.name = $1 AND gone = 0 AND leaving = 1 AND watcher IS NOT NULL",
        );
        let watchers: Vec<i64> = seen.bind(node.clone()).fetch_all(&mut *tx).await?;
        let roll = liveness::roll(tx, &self.store.backend).await?;
        Ok(watchers.into_iter().any(|id| roll.is_alive(id)).then_some(node))
    }

    /// After a restore of `subject`.
    pub(crate) async fn suspect_node(
        &self,
        tx: &mut AnyConnection,
        subject: &str,
        now: Moment,
    ) -> Result<()> {
        let latest = sqlx::query(
            "SELECT * FROM actions WHERE node = (SELECT node FROM subjects WHERE name = $1) ORDER BY id DESC LIMIT 300",
        );
        let latest = latest.bind(subject).fetch_all(&mut *tx).await?;
        let times =
            latest.iter().map(|row| Fields(row).moment("started")).collect::<sqlx::Result<Vec<_>>>()?;
        let Some(node) = latest.first().filter(|_| calls_for_recheck(now, &times)) else { return Ok(()) };
        sqlx::query(
            "INSERT INTO gate_orders (gate, verb, node, made_by, reason)
             SELECT id, $1, $2, $3, $4 FROM gates WHERE watcher IS NOT NULL",
        )
        .bind(Verb::Recheck.name())
        .bind(Fields(node).text("node")?)
        .bind(format!("the watcher of {subject}"))
        .bind(format!("{RECHECK_AFTER} more restores on it within {}", show(RECHECK_WINDOW)))
        .execute(tx)
        .await?;
        Ok(())
    }
}
