//! What watchers and gates tell each other of a node.

use sqlx::AnyConnection;
use wattchdog_control::Moment;
use wattchdog_control::authority::{RECHECK_AFTER, RECHECK_WINDOW, calls_for_recheck};
use wattchdog_control::gate::Verb;
use wattchdog_text::duration::show;

use crate::rows::Fields;
use crate::{Result, Session, liveness};

/// The name of the gate whose cluster has a server's node. `named` is what the server's settings say.
///
/// Two clusters may each have a node of this name. Without `named` it is then not known which is meant.
async fn gate_of(
    tx: &mut AnyConnection,
    node: &str,
    named: Option<String>,
) -> Result<Option<String>> {
    if named.is_some() {
        return Ok(named);
    }
    let knowing = sqlx::query_scalar(
        "SELECT DISTINCT gates.name FROM nodes JOIN gates ON gates.id = nodes.gate WHERE nodes.name = $1 AND gone = 0",
    );
    let mut gates: Vec<String> = knowing.bind(node).fetch_all(&mut *tx).await?;
    if gates.is_empty() {
        gates = sqlx::query_scalar("SELECT DISTINCT name FROM gates")
            .fetch_all(tx)
            .await?;
    }
    Ok(gates.pop().filter(|_| gates.is_empty()))
}

impl Session {
    /// What a gate that no longer runs last saw holds nothing back.
    pub(crate) async fn leaving(
        &self,
        tx: &mut AnyConnection,
        node: Option<String>,
        gate: Option<String>,
    ) -> Result<Option<String>> {
        let Some(node) = node else { return Ok(None) };
        let Some(gate) = gate_of(tx, &node, gate).await? else {
            return Ok(None);
        };
        let seen = sqlx::query_scalar(
            "SELECT watcher FROM nodes JOIN gates ON gates.id = nodes.gate
             WHERE nodes.name = $1 AND gates.name = $2 AND gone = 0 AND leaving = 1 AND watcher IS NOT NULL",
        );
        let watchers: Vec<i64> = seen
            .bind(node.clone())
            .bind(gate)
            .fetch_all(&mut *tx)
            .await?;
        let members = liveness::members(tx, &self.store.backend).await?;
        Ok(watchers
            .into_iter()
            .any(|id| members.is_alive(id))
            .then_some(node))
    }

    /// After a restore of `subject`.
    pub(crate) async fn suspect_node(
        &self,
        tx: &mut AnyConnection,
        subject: &str,
        now: Moment,
    ) -> Result<()> {
        let latest = sqlx::query(
            "SELECT * FROM actions WHERE node = (SELECT node FROM subjects WHERE name = $1)
                 AND coalesce(gate, '') = (SELECT coalesce(gate, '') FROM subjects WHERE name = $1)
                 AND coalesce(result, '') <> 'not_started'
             ORDER BY id DESC LIMIT 300",
        );
        let latest = latest.bind(subject).fetch_all(&mut *tx).await?;
        let times = latest
            .iter()
            .map(|row| Fields(row).moment("started"))
            .collect::<sqlx::Result<Vec<_>>>()?;
        let Some(action) = latest.first().filter(|_| calls_for_recheck(now, &times)) else {
            return Ok(());
        };
        let node = Fields(action).text("node")?;
        let Some(gate) = gate_of(tx, &node, Fields(action).maybe_text("gate")?).await? else {
            return Ok(());
        };
        sqlx::query(
            "INSERT INTO gate_orders (gate, verb, node, made_by, reason)
             SELECT id, $1, $2, $3, $4 FROM gates WHERE name = $5 AND watcher IS NOT NULL",
        )
        .bind(Verb::Recheck.into_str())
        .bind(node)
        .bind(format!("the watcher of {subject}"))
        .bind(format!(
            "{RECHECK_AFTER} more restores on it within {}",
            show(RECHECK_WINDOW)
        ))
        .bind(gate)
        .execute(tx)
        .await?;
        Ok(())
    }
}
