//! The runs of `burn` that cards have passed, by their peers.

use sqlx::{AnyConnection, AssertSqlSafe};
use wattchdog_health::GpuUuid;
use wattchdog_health::ledger::Event;
use wattchdog_health::speed::cards::{Measurements, PastRun, Wanted};
use wattchdog_runtime::store::Result;

use super::{damaged, list};
use crate::rows::{ROWS_A_STATEMENT, places, storable};
use crate::{SqlStore, run};

/// Of one kind of peers, this many of the latest runs are read, beside the wanted cards' own.
const LATEST_OF_PEERS: usize = 500;

pub(super) async fn append(tx: &mut AnyConnection, events: &[Event]) -> sqlx::Result<()> {
    let runs = Vec::from_iter(
        events
            .iter()
            .filter_map(|event| Some((event.time, PastRun::of(event)?))),
    );
    for runs in runs.chunks(ROWS_A_STATEMENT) {
        let statement = format!(
            "INSERT INTO gpu_runs (peers, gpu, at, figures) VALUES {} ON CONFLICT DO NOTHING",
            places(runs.len(), 4)
        );
        let mut insert = sqlx::query(AssertSqlSafe(statement));
        for (time, PastRun { uuid, measurements }) in runs {
            insert = insert
                .bind(storable(&measurements.peers))
                .bind(uuid.as_str().to_owned())
                .bind(time.as_microsecond())
                .bind(serde_json::to_string(&measurements.figures).map_err(damaged)?);
        }
        insert.execute(&mut *tx).await?;
    }
    Ok(())
}

impl SqlStore {
    pub async fn past_runs(&self, wanted: &Wanted) -> Result<Vec<PastRun>> {
        run(async {
            let mut runs = Vec::new();
            for (peers, uuids) in &wanted.0 {
                let query = format!(
                    "SELECT gpu, at, figures FROM gpu_runs WHERE peers = $1 AND gpu IN {}
                     UNION SELECT * FROM (SELECT gpu, at, figures FROM gpu_runs WHERE peers = $1 ORDER BY at DESC LIMIT {LATEST_OF_PEERS}) AS latest
                     ORDER BY at, gpu",
                    list(uuids.iter().map(GpuUuid::as_str))
                );
                let query = sqlx::query_as::<_, (String, i64, String)>(AssertSqlSafe(query)).bind(storable(peers));
                for (gpu, _, figures) in query.fetch_all(&self.readers).await? {
                    let figures = serde_json::from_str(&figures).map_err(damaged)?;
                    let uuid = GpuUuid::try_from(gpu).map_err(damaged)?;
                    runs.push(PastRun { uuid, measurements: Measurements { peers: peers.clone(), figures } });
                }
            }
            Ok(runs)
        })
        .await
    }
}
