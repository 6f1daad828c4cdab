//! Lists some objects and then follows them, for ever, through any failure.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::client::Failure;
use crate::secrets::in_full;

/// In seconds. A connection that has died in silence is noticed after this.
const WATCH_FOR: u32 = 60;
const PAGE: u32 = 250;
/// With its jitter, a pause is from 0.5 s to 5 s.
const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();

pub(super) enum Change<T> {
    Listed(Vec<T>),
    Seen(T),
    Gone(T),
    /// It is being tried again.
    Blind(String),
}

pub(super) async fn follow<K, T>(
    api: Api<K>,
    selector: &str,
    read: impl Fn(K) -> T,
    mut tell: impl AsyncFnMut(Change<T>),
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = watcher::Config::default()
        .labels(selector)
        .timeout(WATCH_FOR)
        .page_size(PAGE);
    let mut listing = Vec::new();
    let mut pauses = RETRY.build();
    loop {
        let (mut events, mut has_listed) =
            (pin!(watcher::watcher(api.clone(), config.clone())), false);
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listing.clear(),
                Ok(Event::InitApply(object)) => listing.push(read(object)),
                Ok(Event::InitDone) => {
                    has_listed = true;
                    tell(Change::Listed(std::mem::take(&mut listing))).await;
                }
                Ok(Event::Apply(object)) => tell(Change::Seen(read(object))).await,
                Ok(Event::Delete(object)) => tell(Change::Gone(read(object))).await,
                // The watch has expired, and the watcher lists afresh by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => {
                    tell(Change::Blind(blindness(error))).await;
                    break;
                }
            }
        }
        // A new list, and no resumed watch: after a restore from backup, our place means nothing.
        if has_listed {
            pauses = RETRY.build();
        }
        tokio::time::sleep(pauses.next().unwrap_or_default()).await;
    }
}

fn blindness(error: watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
            Failure::from(error).why
        }
        error => in_full(&error),
    }
}
