//! Operators' orders, with one set of rules for the command line and for HTTP.

mod fabric;
pub mod gate;
mod servers;
pub mod stand_downs;

use std::time::Duration;

use wattchdog_adapters::host;
use wattchdog_adapters::secrets::scrub;
use wattchdog_control::orders::LONGEST_REASON;
use wattchdog_health::Id;
use wattchdog_health::ledger::{Batch, Event, Kind};
use wattchdog_report::Exit;
use wattchdog_runtime::store::StoreError;
use wattchdog_store::SqlStore;

use crate::error::Error;

/// Who gives an order, to which store, and why.
pub struct Operator<'a> {
    pub store: &'a SqlStore,
    /// As messages name it.
    pub store_name: String,
    pub by: String,
    pub reason: Option<Reason>,
}

/// It is neither empty nor too long.
#[derive(Clone)]
pub struct Reason(String);

impl std::str::FromStr for Reason {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text.trim().chars().count() {
            1..=LONGEST_REASON => Ok(Self(text.trim().to_owned())),
            _ => Err(format!("a reason has 1 to {LONGEST_REASON} characters")),
        }
    }
}

/// Why an order was not given.
pub enum OrderError {
    /// It names what is not there, or what takes no such order.
    NotFound(Error),
    /// It does not fit the present state.
    Conflict(Error),
    Store(StoreError),
}

pub type Result<T> = std::result::Result<T, OrderError>;

impl From<StoreError> for OrderError {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<OrderError> for Error {
    fn from(error: OrderError) -> Self {
        match error {
            OrderError::NotFound(error) | OrderError::Conflict(error) => error,
            OrderError::Store(error) => error.into(),
        }
    }
}

impl Operator<'_> {
    fn reason(&self) -> Option<String> {
        self.reason.as_ref().map(|reason| scrub(&reason.0))
    }

    /// Its reason may be longer than other orders' are. Returns how many events the ledger has gained.
    pub async fn condemn(&self, id: &Id, reason: &str, parole: Option<Duration>) -> Result<u64> {
        let (uuid, serial) = id.parts();
        let entries = self
            .store
            .look_up(uuid.as_slice(), serial.as_slice())
            .await?;
        let now = host::now().wall;
        let event = Event {
            uuid: uuid.cloned(),
            serial: serial.cloned(),
            time: entries.time_after(now),
            kind: Kind::Condemn,
            reason: scrub(reason),
            by: self.by.clone(),
            parole: parole.and_then(|parole| now.checked_add(parole).ok()),
            ..Event::default()
        };
        Ok(self
            .store
            .record(&Batch {
                events: vec![event],
                ..Batch::default()
            })
            .await?)
    }

    /// Returns how many events the ledger has gained.
    pub async fn pardon(&self, id: &Id) -> Result<u64> {
        let (uuid, serial) = id.parts();
        let entries = self
            .store
            .look_up(uuid.as_slice(), serial.as_slice())
            .await?;
        let pardon = Event {
            time: entries.time_after(host::now().wall),
            kind: Kind::Pardon,
            reason: self.reason().unwrap_or_default(),
            by: self.by.clone(),
            ..Event::default()
        };
        let events = entries.pardons(id, &pardon);
        if events.is_empty() {
            let error = Error::new(format!("{id} is not condemned in the store {}", self.store_name))
                .help("a ruling on a serial reaches a UUID only once a check has recorded the two together");
            return Err(OrderError::Conflict(error.exit(Exit::Bad)));
        }
        Ok(self
            .store
            .record(&Batch {
                events,
                ..Batch::default()
            })
            .await?)
    }
}
