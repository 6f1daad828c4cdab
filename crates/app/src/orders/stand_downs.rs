//! `disarm` and `arm`.

use std::time::Duration;

use wattchdog_adapters::host;
use wattchdog_control::orders::{DEFAULT_STAND_DOWN, Reach, StandDown};
use wattchdog_control::sentinel;
use wattchdog_report::Exit;
use wattchdog_report::orders::{Armed, Disarmed, NOT_ARMED, NOT_DISARMED, StandDownView};
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::store::{self, Scope, Standing, Watcher};
use wattchdog_store::SqlStore;
use wattchdog_text::duration::{self, show};

use super::{Operator, OrderError, Result};
use crate::error::Error;

pub const NO_SUCH_NAME: &str = "no server, workload, node or gate has this name now";

/// `longest` is the config's `max_disarm`.
pub fn length(text: Option<&str>, longest: Duration) -> std::result::Result<Duration, Error> {
    let Some(text) = text else {
        return Ok(DEFAULT_STAND_DOWN.min(longest));
    };
    let why = match duration::parse(text) {
        Err(error) => error.to_string(),
        Ok(length) if length < Duration::from_millis(1) => {
            "zero means neither \"no time\" nor \"for ever\"".into()
        }
        Ok(length) if length > longest => format!("{text} is longer than max_disarm allows"),
        Ok(length) => return Ok(length),
    };
    let help = format!(
        "a stand-down always ends: give up to {}, and disarm again if you need longer",
        show(longest)
    );
    Err(Error::new(why).help(help))
}

/// What to do about a name that nothing has now.
#[derive(Clone, Copy, PartialEq)]
pub enum UnknownName {
    /// The command line's way: in an emergency, the server may be about to come back. The answer then has an
    /// `error`, as the name may be mistyped.
    Keep,
    /// HTTP's way, where an error means that nothing has changed.
    Refuse,
}

impl Operator<'_> {
    /// `None` is the whole fleet. An error means that no stand-down was made.
    pub async fn disarm(
        &self,
        subject: Option<String>,
        length: Duration,
        unknown: UnknownName,
    ) -> Result<StandDown> {
        // A store that cannot answer this may still take the order.
        let reach = self.store.reach(subject.as_deref()).await;
        if reach == Ok(Reach::Nothing) && subject.is_some() && unknown == UnknownName::Refuse {
            return Err(OrderError::NotFound(Error::new(NO_SUCH_NAME)));
        }
        if reach == Ok(Reach::Gpu) {
            let error =
                Error::new("this is a GPU, and a stand-down is for a server, a node or a gate")
                    .help("disarm its node, which `wattchdog explain` names");
            return Err(OrderError::NotFound(error.exit(Exit::Bad)));
        }
        let stand_down = StandDown {
            id: 0,
            subject,
            since: host::now(),
            length,
            by: self.by.clone(),
            reason: self.reason(),
        };
        self.store.disarm(&stand_down).await?;
        Ok(stand_down)
    }

    /// What a stand-down that has just been made covers.
    pub async fn disarmed(&self, stand_down: &StandDown) -> Disarmed {
        let mut view = Disarmed {
            store: self.store_name.clone(),
            stand_down: StandDownView::new(stand_down, stand_down.since),
            watched: 0,
            outlasted_by: Vec::new(),
            warnings: Vec::new(),
            error: None,
        };
        if let Err(error) = describe(&self.store_name, self.store, stand_down, &mut view).await {
            let error = Error::from(error);
            view.warnings.push(format!(
                "what the stand-down covers could not be read: {}",
                error.message()
            ));
        }
        view
    }

    pub async fn arm(&self, scope: Scope<'_>) -> Result<Armed> {
        let store = self.store;
        let now = host::now();
        let subject = scope.subject();
        let armed = store
            .arm(now, scope, &self.by, self.reason().as_deref())
            .await?;
        let reach = store.reach(subject).await?;
        let warning = missed(
            &self.store_name,
            reach,
            subject,
            &store.subjects(None).await?,
        );
        let has_changed_nothing = armed.lifted.is_empty() && armed.resumed.is_empty();
        let why = why_unreached(store, reach, subject)
            .await?
            .filter(|_| has_changed_nothing);
        let mut left = store.stand_downs().await?;
        if let Some(name) = subject {
            let server = store.subjects(Some(name)).await?.pop();
            let wholes = server
                .as_ref()
                .map_or([&None; 2], |server| [&server.workload, &server.node]);
            let mut gates = store.gates(Some(name)).await?;
            gates.retain(|gate| gate.nodes.iter().any(|node| !node.is_gone()));
            left.retain(|stand_down| {
                stand_down.covers_server(name, wholes)
                    || gates.iter().any(|gate| stand_down.covers(&gate.name))
            });
        }
        Ok(Armed {
            store: self.store_name.clone(),
            subject: subject.map(String::from),
            lifted: StandDownView::in_force(&armed.lifted, now),
            resumed: armed.resumed,
            still_disarmed: StandDownView::in_force(&left, now),
            warnings: Vec::from_iter(warning),
            error: why.map(|why| format!("{NOT_ARMED}: {why}")),
        })
    }
}

/// Adds what a stand-down that has just been made covers, and what it does not.
async fn describe(
    store_name: &str,
    store: &SqlStore,
    stand_down: &StandDown,
    view: &mut Disarmed,
) -> store::Result<()> {
    let subject = stand_down.subject.as_deref();
    let subjects = store.subjects(None).await?;
    let reach = store.reach(subject).await?;
    view.warnings
        .extend(missed(store_name, reach, subject, &subjects));
    view.error = why_unreached(store, reach, subject)
        .await?
        .map(|why| format!("{NOT_DISARMED}: {why}"));
    for server in watched(subject, &subjects) {
        view.watched += 1;
        if server.snapshot.state == sentinel::State::Restoring {
            view.warnings.push(format!(
                "a restore of {} has begun already, and will run to its end",
                server.name
            ));
        }
    }
    let now = stand_down.since;
    let mut longer = store.stand_downs().await?;
    longer.retain(|other| other.subject.is_none() || other.subject.as_deref() == subject);
    longer.retain(|other| other.remaining(now) > stand_down.length);
    view.outlasted_by = StandDownView::in_force(&longer, now);
    Ok(())
}

/// Why an order reaches nothing, if the store or the name looks mistyped.
async fn why_unreached(
    store: &SqlStore,
    reach: Reach,
    name: Option<&str>,
) -> store::Result<Option<String>> {
    if reach != Reach::Nothing {
        return Ok(None);
    }
    if store.is_unused().await? {
        return Ok(Some(
            "no watcher, gate or Slurm node uses this store; check --state or `state`".into(),
        ));
    }
    match name {
        Some(name) if knows_every_name(store).await? => Ok(Some(format!(
            "no server, workload, node or gate is named {name:?} now"
        ))),
        _ => Ok(None),
    }
}

/// A service that has found nothing to watch yet knows no name, and Slurm's nodes are known only once they
/// have checked.
async fn knows_every_name(store: &SqlStore) -> store::Result<bool> {
    Ok(store.reach(None).await? != Reach::Nothing && !store.has_slurm_nodes().await?)
}

fn watched<'a>(
    name: Option<&'a str>,
    subjects: &'a [Standing],
) -> impl Iterator<Item = &'a Standing> {
    let named = move |subject: &&Standing| name.is_none_or(|name| subject.answers_to(name));
    subjects
        .iter()
        .filter(named)
        .filter(|subject| matches!(subject.watcher, Watcher::Running(_)))
}

/// A warning, if no running watcher, gate or Slurm node will read this order.
fn missed(
    store_name: &str,
    reach: Reach,
    name: Option<&str>,
    subjects: &[Standing],
) -> Option<String> {
    let why = match reach {
        Reach::Watched => return None,
        Reach::Unwatched => "no watcher is running".to_owned(),
        Reach::Gpu | Reach::Nothing => some_names(subjects),
    };
    Some(format!(
        "nothing is watching {} on the store {} ({why})",
        name.unwrap_or("any subject"),
        store_name
    ))
}

/// A few names, to show what a store does hold.
pub fn some_names(subjects: &[Standing]) -> String {
    let names: Vec<&str> = subjects
        .iter()
        .take(8)
        .map(|subject| subject.name.as_str())
        .collect();
    match subjects.len() - names.len() {
        _ if names.is_empty() => "it has no subjects; is it the watcher's store?".to_owned(),
        0 => format!("its subjects are: {}", names.join(", ")),
        more => format!("its subjects are: {} and {more} more", names.join(", ")),
    }
}
