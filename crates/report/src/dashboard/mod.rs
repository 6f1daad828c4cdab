//! The console: the service's pages, each over a view that the API serves as JSON.

mod energy;
mod fleet;
mod forms;
mod frame;
mod history;
mod lists;
mod needs;
mod overview;
mod plain;
mod reports;
mod story;

use serde::Serialize;
use utoipa::ToSchema;

pub use energy::Energy;
pub use fleet::{FleetPage, GateFigures, GateView, MOST_MAP_NODES};
pub use forms::{OrderForm, OrderKind};
pub use frame::{Access, Page, SCRIPT, Viewer, encoded};
pub use lists::{Found, ListChoice, PAGE_LENGTH, Sort, gpus, servers};
pub use needs::{Need, Needs};
pub use overview::{Monitoring, Overview, Savings, Spending};
pub use plain::{failure, runbooks, sign_in};
pub use reports::{Rendered, Repair, repairs};
pub use story::Story;

#[derive(Serialize, ToSchema)]
pub struct Paged<T> {
    pub items: Vec<T>,
    /// What to give as `after` for the next page. `None` on the last.
    pub next: Option<String>,
}

impl<T> Paged<T> {
    /// From up to one more than a page holds.
    pub fn of<S>(
        mut all: Vec<S>,
        limit: u32,
        cursor: impl Fn(&S) -> String,
        view: impl FnMut(S) -> T,
    ) -> Self {
        let has_more = all.len() > limit as usize;
        all.truncate(limit as usize);
        Self {
            next: all.last().filter(|_| has_more).map(cursor),
            items: all.into_iter().map(view).collect(),
        }
    }
}
