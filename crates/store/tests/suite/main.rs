//! One suite for SQLite, a real PostgreSQL, and the simulation's store in memory.

mod agents;
mod behaviour;
mod formats;
mod gate;
mod health;
mod history;
mod ledger;
mod lists;
mod moving;
mod nodes;
mod precedence;
mod released;
mod runs;
mod service;
mod sqlite_files;

use std::time::Duration;

use jiff::Timestamp;
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use wattchdog_control::Moment;
use wattchdog_runtime::store::{Claim, Claimed, LeasedSubject};
use wattchdog_runtime::{AdminStore, Store};
use wattchdog_sim::MemoryStore;
use wattchdog_store::{Location, SqlStore};

/// An empty store, and watchers on it.
trait Bench {
    fn admin(&self) -> &impl AdminStore;
    async fn watcher(&self, description: &str) -> impl Store;
}

impl Bench for MemoryStore {
    fn admin(&self) -> &impl AdminStore {
        self
    }

    async fn watcher(&self, description: &str) -> impl Store {
        self.register(description)
    }
}

/// A place for a store, where there is none yet.
struct Site {
    location: Location,
    /// For looking behind the store's back.
    url: String,
    _folder: Option<tempfile::TempDir>,
}

impl Site {
    async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = format!("sqlite:{}/wattchdog.db", folder.path().display());
        Self {
            location: Location::Folder(folder.path().to_owned()),
            url,
            _folder: Some(folder),
        }
    }

    async fn postgres() -> Self {
        let server = std::env::var("WATTCHDOG_TEST_POSTGRES")
            .expect("run this through tests/live/run, which starts PostgreSQL");
        let name = format!("suite_{:x}", fastrand::u64(..));
        execute(
            &format!("{server}/postgres"),
            &format!("CREATE DATABASE {name}"),
        )
        .await;
        let url = format!("{server}/{name}");
        Self {
            location: Location::parse(&url).unwrap(),
            url,
            _folder: None,
        }
    }

    async fn open(&self) -> SqlStore {
        SqlStore::open(&self.location).await.unwrap()
    }

    async fn bench(self) -> (SqlStore, Self) {
        (self.open().await, self)
    }
}

impl Bench for (SqlStore, Site) {
    fn admin(&self) -> &impl AdminStore {
        &self.0
    }

    /// With connections of its own, as another process would have.
    async fn watcher(&self, description: &str) -> impl Store {
        self.1.open().await.register(description).await.unwrap()
    }
}

async fn execute(url: &str, sql: &str) {
    sqlx::any::install_default_drivers();
    let mut connection = AnyConnection::connect(url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql))
        .execute(&mut connection)
        .await
        .unwrap();
    connection.close().await.unwrap();
}

fn at(seconds: u64) -> Moment {
    let uptime = Duration::from_secs(seconds) + Duration::from_micros(7);
    Moment {
        wall: Timestamp::from_second(4_000_000_000).unwrap() + uptime,
        boot: i64::MIN + 1,
        uptime,
    }
}

fn claim(name: &str) -> Claim {
    Claim {
        gate: None,
        name: name.into(),
        workload: None,
        node: None,
        url: "http://gpu".into(),
        recipe: "plain".into(),
        may_restore: true,
    }
}

/// PostgreSQL takes a moment to notice that a session has ended.
async fn take(watcher: &impl Store, claim: &Claim) -> LeasedSubject {
    for _ in 0..200 {
        if let Claimed::Ours(leased) = watcher.claim(at(0), &[claim]).await.unwrap().remove(0) {
            return *leased;
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    panic!("{} never became free", claim.name)
}

/// Runs each test on SQLite and on PostgreSQL, as a site or, after `benches:`, as an open store.
macro_rules! on_both_databases {
    (benches: $($test:ident),+ $(,)?) => {
        $crate::on_both_databases!(@ { |site: Site| site.bench() } $($test),+);
        mod memory {
            $(#[tokio::test]
            async fn $test() { super::$test(wattchdog_sim::MemoryStore::default()).await })+
        }
    };
    ($($test:ident),+ $(,)?) => { $crate::on_both_databases!(@ { std::future::ready } $($test),+); };
    (@ $prepare:block $($test:ident),+) => {
        mod sqlite {
            use crate::Site;
            $(#[tokio::test]
            async fn $test() { super::$test($prepare(Site::sqlite().await).await).await })+
        }
        mod postgres {
            use crate::Site;
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL: run tests/live/run"]
            async fn $test() { super::$test($prepare(Site::postgres().await).await).await })+
        }
    };
}
use on_both_databases;
