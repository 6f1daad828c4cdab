//! Migrations, and stores that must be refused.

use wattchdog_runtime::store::Watcher;
use wattchdog_store::{MIGRATIONS, Migration, OpenError};

use super::*;

on_both_databases! {
    many_processes_may_create_one_store_at_once,
    watchers_that_race_for_a_subject_have_one_winner,
    an_upgrade_keeps_the_data_and_shuts_older_releases_out,
    an_upgrade_waits_until_older_watchers_have_gone,
    an_upgrade_that_fails_changes_nothing,
    a_store_that_lacks_a_table_is_refused,
}

fn later_release(sql: &'static str) -> Vec<Migration> {
    [
        MIGRATIONS,
        &[Migration {
            sql,
            proof: "SELECT colour FROM subjects",
        }],
    ]
    .concat()
}

const ADD_COLUMN: &str = "ALTER TABLE subjects ADD COLUMN colour TEXT";

async fn with_one_subject(site: &Site) {
    let store = site.open().await;
    let watcher = store.register("old").await.unwrap();
    take(&watcher, &claim("a")).await;
    watcher.resign(at(0)).await.unwrap();
    store.close().await;
}

async fn many_processes_may_create_one_store_at_once(site: Site) {
    let (a, b, c, d) = tokio::join!(site.open(), site.open(), site.open(), site.open());
    let watcher = a.register("w").await.unwrap();
    take(&watcher, &claim("a")).await;
    for store in [b, c, d] {
        assert_eq!(
            store.subjects(None).await.unwrap()[0].watcher,
            Watcher::Running("w".into())
        );
    }
}

async fn watchers_that_race_for_a_subject_have_one_winner(site: Site) {
    let bench = site.bench().await;
    let (one, two) = (bench.watcher("one").await, bench.watcher("two").await);
    for round in 0..20 {
        let wanted = [&claim(&format!("s{round}"))];
        let (a, b) = tokio::join!(one.claim(at(0), &wanted), two.claim(at(0), &wanted));
        let winners = [a, b]
            .into_iter()
            .filter(|answer| matches!(answer.as_ref().unwrap()[..], [Claimed::Ours(_)]))
            .count();
        assert_eq!(winners, 1);
    }
}

async fn an_upgrade_keeps_the_data_and_shuts_older_releases_out(site: Site) {
    with_one_subject(&site).await;
    let later = later_release(ADD_COLUMN);
    for _ in 0..2 {
        let store = SqlStore::open_with(&site.location, &later).await.unwrap();
        assert_eq!(store.subjects(None).await.unwrap()[0].name, "a");
        store.close().await;
        let (found, known) = (6, 5);
        assert!(
            matches!(SqlStore::open(&site.location).await, Err(OpenError::Newer { found: f, known: k }) if (f, k) == (found, known))
        );
    }
}

async fn an_upgrade_waits_until_older_watchers_have_gone(site: Site) {
    let watcher = site.open().await.register("the old one").await.unwrap();
    let later = later_release(ADD_COLUMN);
    assert!(
        matches!(SqlStore::open_with(&site.location, &later).await, Err(OpenError::InUse(who)) if who == "the old one")
    );
    watcher.resign(at(0)).await.unwrap();
    assert!(SqlStore::open_with(&site.location, &later).await.is_ok());
}

async fn an_upgrade_that_fails_changes_nothing(site: Site) {
    with_one_subject(&site).await;
    let broken =
        later_release("DELETE FROM subjects; ALTER TABLE nothing_such ADD COLUMN colour TEXT");
    assert!(SqlStore::open_with(&site.location, &broken).await.is_err());
    assert_eq!(site.open().await.subjects(None).await.unwrap().len(), 1);
}

async fn a_store_that_lacks_a_table_is_refused(site: Site) {
    with_one_subject(&site).await;
    for damage in [
        "DROP TABLE actions",
        "DELETE FROM wattchdog_migrations",
        "DROP TABLE wattchdog_migrations",
    ] {
        execute(&site.url, damage).await;
        assert!(
            matches!(
                SqlStore::open(&site.location).await,
                Err(OpenError::Damaged(_))
            ),
            "{damage}"
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/live/run"]
async fn on_postgres_a_watcher_that_stops_renewing_is_replaced_and_fenced_off() {
    let bench = Site::postgres().await.bench().await;
    let paused = bench.watcher("paused").await;
    let lease = take(&paused, &claim("a")).await.lease;
    execute(
        &bench.1.url,
        "UPDATE watchers SET renewed_at = renewed_at - 13000000",
    )
    .await;
    let standby = bench.watcher("standby").await;
    take(&standby, &claim("a")).await;

    paused.pulse().await.unwrap();
    assert!(paused.orders(&lease).await.is_err());
    take(&paused, &claim("b")).await;
    assert_eq!(
        standby.claim(at(0), &[&claim("b")]).await.unwrap(),
        [Claimed::Theirs {
            watcher: "paused".into()
        }]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/live/run"]
async fn on_postgres_a_watcher_outlasts_losing_its_connections() {
    let bench = Site::postgres().await.bench().await;
    let watcher = bench.watcher("w").await;
    let lease = take(&watcher, &claim("a")).await.lease;
    let cut = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    execute(&bench.1.url, cut).await;
    assert!(watcher.pulse().await.is_err());
    watcher.pulse().await.unwrap();
    watcher.orders(&lease).await.unwrap();
    assert_eq!(
        bench.0.subjects(None).await.unwrap()[0].watcher,
        Watcher::Running("w".into())
    );
}
