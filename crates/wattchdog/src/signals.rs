use tokio::signal::unix::{Signal, SignalKind, signal};

use wattchdog_app::error::{Error, Result};

pub fn listen(kind: SignalKind) -> Result<Signal> {
    signal(kind).map_err(|error| Error::new(format!("cannot listen for signals: {error}")))
}

/// It listens from this call on, and not from its first poll.
pub fn stop() -> Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (
        listen(SignalKind::interrupt())?,
        listen(SignalKind::terminate())?,
    );
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
