//! Stores as releases wrote them, in `tests/released`. They never change, and every later release opens them whole.

use std::collections::BTreeMap;

use sqlx::Row;
use wattchdog_control::RefusalCode;
use wattchdog_runtime::gate::Mailbox;

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released");

/// Read with no code of ours, before any upgrade.
async fn counts(url: &str) -> BTreeMap<&'static str, usize> {
    sqlx::any::install_default_drivers();
    let (mut connection, mut counts) =
        (AnyConnection::connect(url).await.unwrap(), BTreeMap::new());
    let open = "stand_downs WHERE closed_at IS NULL";
    for table in [
        "subjects",
        "journal",
        open,
        "gpus",
        "gpu_events",
        "gpu_evidence",
        "gates",
        "nodes WHERE gone = 0",
        "alerts",
        "outbox",
        "findings",
        "actions",
    ] {
        let row = sqlx::query(AssertSqlSafe(format!("SELECT count(*) FROM {table}")))
            .fetch_one(&mut connection)
            .await;
        counts.insert(
            table.split(' ').next().unwrap(),
            row.unwrap().get::<i64, _>(0) as usize,
        );
    }
    counts
}

async fn opens_whole(site: Site) {
    let written = counts(&site.url).await;
    assert!(written.values().all(|count| *count > 0), "{written:?}");
    let store = site.open().await;
    let (history, gates) = (
        store.history(None).await.unwrap(),
        store.gates(None).await.unwrap(),
    );
    let mut evidence = std::collections::BTreeSet::new();
    for digest in history.iter().filter_map(|event| event.evidence.as_ref()) {
        let text = store.evidence(digest).await.unwrap().unwrap();
        assert_eq!(wattchdog_health::ledger::digest(&text), *digest);
        evidence.insert(digest);
    }
    let mut findings = 0;
    for kind in ["audit", "digest", "server", "turn"] {
        findings += store
            .findings::<serde_json::Value>(kind, "", 99)
            .await
            .unwrap()
            .len();
    }
    let read = [
        ("subjects", store.subjects(None).await.unwrap().len()),
        (
            "journal",
            store.records_after(0, u32::MAX).await.unwrap().len(),
        ),
        ("stand_downs", store.stand_downs().await.unwrap().len()),
        ("gpus", store.entries(false).await.unwrap().0.len()),
        ("gpu_events", history.len()),
        ("gpu_evidence", evidence.len()),
        ("gates", gates.len()),
        (
            "nodes",
            gates
                .iter()
                .flat_map(|gate| &gate.nodes)
                .filter(|node| !node.is_gone())
                .count(),
        ),
        ("alerts", store.alerts().await.unwrap().len()),
        (
            "outbox",
            store
                .undelivered()
                .await
                .unwrap()
                .iter()
                .map(|row| row.1 as usize)
                .sum(),
        ),
        ("findings", findings),
        (
            "actions",
            store
                .restore_counts()
                .await
                .unwrap()
                .into_iter()
                .map(|row| row.1 as usize)
                .sum(),
        ),
    ];
    assert_eq!(BTreeMap::from(read), written);
    assert_eq!(store.condemned_count().await.unwrap(), 1);
    assert!(
        store
            .stand_downs()
            .await
            .unwrap()
            .iter()
            .any(|stand_down| stand_down.reason.as_deref() == Some("neue Lüfter"))
    );
    store.post("gate", true).agent_report(0).await.unwrap();

    // It can be carried on with, too.
    let (session, leased) = super::gate::gate_claim(&site, true).await;
    assert!(leased.node_records.len() >= written["nodes"]);
    assert!(
        take(
            &session,
            &Claim {
                url: "http://coordinator".into(),
                recipe: String::new(),
                ..claim("coordinator")
            }
        )
        .await
        .memory
        .worked
    );
}

async fn released_on_sqlite() -> Site {
    let site = Site::sqlite().await;
    let file = site.url.strip_prefix("sqlite:").unwrap();
    std::fs::copy(format!("{FOLDER}/4.db"), file).unwrap();
    site
}

#[tokio::test]
async fn format_4_on_sqlite() {
    opens_whole(released_on_sqlite().await).await;
}

#[tokio::test]
async fn a_new_store_has_the_schema_of_an_upgraded_one() {
    let schema = async |site: Site| {
        site.open().await.close().await;
        let query = "SELECT tables.name || ' ' || columns.name || ' ' || columns.type || ' ' || columns.\"notnull\"
                || ' ' || coalesce(columns.dflt_value, '') || ' ' || columns.pk
            FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
            UNION SELECT coalesce(sql, name) FROM sqlite_schema WHERE type = 'index' ORDER BY 1";
        let mut connection = AnyConnection::connect(&site.url).await.unwrap();
        sqlx::query_scalar::<_, String>(query)
            .fetch_all(&mut connection)
            .await
            .unwrap()
    };
    let upgraded = schema(released_on_sqlite().await).await;
    assert!(upgraded.len() > 100);
    assert_eq!(schema(Site::sqlite().await).await, upgraded);
}

#[tokio::test]
async fn a_refusal_that_format_4_kept_only_as_text_still_shows_a_spent_budget() {
    for (text, trouble, code) in [
        (
            "the budget of 3 restores an hour is spent",
            "budget",
            RefusalCode::BudgetSpent,
        ),
        ("this watcher only reports", "other", RefusalCode::Unknown),
    ] {
        let site = released_on_sqlite().await;
        let refuse = format!(
"UPDATE subjects SET refusal = '{text}';
             UPDATE nodes SET trouble = '{trouble}', details = json_set(details, '$.refusal', '{text}')"
);
        execute(&site.url, &refuse).await;
        let store = site.open().await;
        let expected = Some(code.with_text(text));
        assert_eq!(
            store.subjects(None).await.unwrap()[0].snapshot.refusal,
            expected
        );
        assert_eq!(
            store.gates(None).await.unwrap()[0].nodes[0].refusal,
            expected
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/live/run"]
async fn format_4_on_postgres() {
    let site = Site::postgres().await;
    let dump = std::fs::read(format!("{FOLDER}/4.sql.gz")).unwrap();
    execute(
        &site.url,
        &std::io::read_to_string(flate2::read::GzDecoder::new(&dump[..])).unwrap(),
    )
    .await;
    opens_whole(site).await;
}

#[tokio::test]
async fn a_budget_that_format_4_had_drawn_on_is_still_spent() {
    use wattchdog_control::authority::actions::Obstacle;
    use wattchdog_control::authority::gate::Refusal;
    use wattchdog_control::gate::TerminationReason;
    let site = released_on_sqlite().await;
    let spent = at(0);
    let (wall, boot, uptime) = (
        spent.wall.as_microsecond(),
        spent.boot,
        spent.uptime.as_micros(),
    );
    let spend = format!(
        "DELETE FROM gate_spending; INSERT INTO gate_spending SELECT id, 'terminations', uid, {wall}, {boot}, {uptime} FROM gates, (SELECT 'x' AS uid UNION SELECT 'y') WHERE enforce = 1"
    );
    execute(&site.url, &spend).await;
    let (session, leased) = super::gate::gate_claim(&site, true).await;
    let end = async |now| {
        let act = super::gate::terminate(TerminationReason::Overdue);
        super::gate::ask(
            &session,
            &leased.lease,
            at(now),
            "z",
            act,
            super::gate::gpu(),
        )
        .await
        .err()
    };
    assert!(matches!(
        end(3599).await,
        Some(Refusal::Blocked(Obstacle::BudgetSpent { .. }))
    ));
    assert_eq!(end(3600).await, None);
}
