//! Work that must delay no tick and no lease.

use tokio::sync::oneshot;
use wattchdog_adapters::secrets::scrub;
use wattchdog_store::{Location, SqlStore};

/// Starts `work` now, on a thread and with connections of its own.
pub fn apart<T: Send + 'static, Work>(
    location: Location,
    work: Work,
) -> impl Future<Output = Result<T, String>> + use<T, Work>
where
    Work: AsyncFnOnce(SqlStore) -> Result<T, String> + Send + 'static,
{
    let (sender, result) = oneshot::channel();
    std::thread::spawn(move || {
        let work = async {
            work(
                SqlStore::open(&location)
                    .await
                    .map_err(|error| scrub(&error.to_string()))?,
            )
            .await
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        sender
            .send(
                runtime
                    .map_err(|error| error.to_string())
                    .and_then(|runtime| runtime.block_on(work)),
            )
            .is_ok()
    });
    async {
        result
            .await
            .unwrap_or_else(|_| Err("its thread has died".into()))
    }
}
