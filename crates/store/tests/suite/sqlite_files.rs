//! What can happen to a file.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use wattchdog_store::OpenError;

use super::*;

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

async fn closed_store() -> (Site, PathBuf) {
    let site = Site::sqlite().await;
    site.open().await.close().await;
    let Location::Folder(folder) = site.location.clone() else {
        unreachable!()
    };
    (site, folder)
}

#[tokio::test]
async fn a_damaged_file_is_refused_and_left_untouched() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| *bytes = b"not a database, but someone's notes\n".repeat(200),
        |bytes| bytes.rchunks_mut(4096).next().unwrap().fill(0xAB),
    ];
    for (n, damage) in damages.into_iter().enumerate() {
        let (site, folder) = closed_store().await;
        let mut bytes = fs::read(folder.join("wattchdog.db")).unwrap();
        damage(&mut bytes);
        fs::write(folder.join("wattchdog.db"), bytes).unwrap();
        let before = files(&folder);
        assert!(
            matches!(
                SqlStore::open(&site.location).await,
                Err(OpenError::Damaged(_))
            ),
            "damage {n}"
        );
        assert!(files(&folder) == before, "damage {n}");
    }
}

#[tokio::test]
async fn a_large_file_opens_and_is_still_checked_where_it_matters() {
    let (site, folder) = closed_store().await;
    let bulk =
        "INSERT INTO journal VALUES (1, 0, NULL, 'k', 1, 'routine', zeroblob(40000000), '{}');
                INSERT INTO requests VALUES ('find me', 'ops', 0, 0, 0)";
    execute(&site.url, bulk).await;
    site.open().await.close().await;

    let mut bytes = fs::read(folder.join("wattchdog.db")).unwrap();
    bytes
        .chunks_mut(4096)
        .find(|page| page.windows(7).any(|text| text == b"find me"))
        .unwrap()
        .fill(0xAB);
    fs::write(folder.join("wattchdog.db"), bytes).unwrap();
    assert!(matches!(
        SqlStore::open(&site.location).await,
        Err(OpenError::Damaged(_))
    ));
}

#[tokio::test]
async fn a_newer_file_is_refused_and_left_untouched() {
    for stamp in [
        "PRAGMA user_version = 99",
        "INSERT INTO wattchdog_migrations VALUES (99)",
    ] {
        let (site, folder) = closed_store().await;
        execute(&site.url, stamp).await;
        let before = files(&folder);
        assert!(matches!(
            SqlStore::open(&site.location).await,
            Err(OpenError::Newer { found: 99, .. })
        ));
        assert!(files(&folder) == before);
    }
}

#[tokio::test]
async fn a_watcher_notices_that_its_store_has_been_replaced() {
    let (site, folder) = closed_store().await;
    let watcher = site.open().await.register("w").await.unwrap();
    let lease = take(&watcher, &claim("a")).await.lease;
    fs::remove_dir_all(&folder).unwrap();
    site.open().await;
    assert!(
        watcher
            .orders(&lease)
            .await
            .unwrap_err()
            .to_string()
            .contains("deleted or replaced")
    );
    assert!(
        watcher
            .commit(&lease, at(0), &Default::default())
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_folder_may_have_any_name() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("a b?mode=memory#%41 ü");
    SqlStore::open(&Location::Folder(folder.clone()))
        .await
        .unwrap()
        .close()
        .await;
    assert!(SqlStore::exists_in(&folder));
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);
}
