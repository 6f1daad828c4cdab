//! `disarm`, `arm` and `forget`.

use std::time::Duration;

use wattchdog_adapters::host;
use wattchdog_control::orders::{DEFAULT_STAND_DOWN, LONGEST_REASON, Reach, StandDown};
use wattchdog_control::sentinel;
use wattchdog_report::Exit;
use wattchdog_report::orders::{
    Armed, Disarmed, Forgotten, NOT_ARMED, NOT_DISARMED, StandDownView,
};
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::store::{Scope, Standing, Watcher};
use wattchdog_store::{OrderFlag, SqlStore};
use wattchdog_text::duration::{self, show};

use super::{some_names, unknown_subject, with_admin_store};
use crate::args::{Arm, Disarm};
use crate::config::{Essentials, find_state_despite_mistakes};
use crate::console;
use crate::error::{Error, Result};
use crate::global::Global;
use crate::state::State;

/// An error means that no stand-down was made.
pub async fn disarm(
    global: &Global,
    Disarm {
        name,
        length,
        reason,
    }: Disarm,
) -> Result<Exit> {
    let Essentials { state, max_disarm } = Essentials::find(global)?;
    let length = stand_down_length(length.as_deref(), max_disarm)?;
    check_reason(reason.as_deref())?;
    let flag = OrderFlag::raise(&state.location).await;
    with_admin_store(&state, async |store| {
        let subject = name.map(|name| name.0);
        // A store that cannot answer this may still take the order.
        if store.reach(subject.as_deref()).await == Ok(Reach::Gpu) {
            return Err(Error::new(
                "this is a GPU, and a stand-down is for a server, a node or a gate",
            )
            .help("disarm its node, which `wattchdog explain` names")
            .exit(Exit::Bad));
        }
        let stand_down = StandDown {
            id: 0,
            subject,
            since: host::now(),
            length,
            by: host::operator(),
            reason,
        };
        store.disarm(&stand_down).await?;
        drop(flag);

        let mut view = Disarmed {
            store: state.name(),
            stand_down: StandDownView::new(&stand_down, stand_down.since),
            watched: 0,
            outlasted_by: Vec::new(),
            warnings: Vec::new(),
            error: None,
        };
        if let Err(error) = describe(&state, store, &stand_down, &mut view).await {
            view.warnings.push(format!(
                "what the stand-down covers could not be read: {}",
                error.message()
            ));
        }
        view.warnings
            .iter()
            .for_each(|warning| console::warn(warning));
        Ok(console::show(&view, global.json))
    })
    .await
}

/// Adds what a stand-down that has just been made covers, and what it does not.
async fn describe(
    state: &State,
    store: &SqlStore,
    stand_down: &StandDown,
    view: &mut Disarmed,
) -> Result<()> {
    let subject = stand_down.subject.as_deref();
    let subjects = store.subjects(None).await?;
    let reach = store.reach(subject).await?;
    view.warnings
        .extend(missed(state, reach, subject, &subjects));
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
) -> Result<Option<String>> {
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
async fn knows_every_name(store: &SqlStore) -> Result<bool> {
    Ok(store.reach(None).await? != Reach::Nothing && !store.has_slurm_nodes().await?)
}

fn check_reason(reason: Option<&str>) -> Result<()> {
    match reason.is_some_and(|reason| reason.chars().count() > LONGEST_REASON) {
        true => Err(Error::new(format!(
            "--reason: this is longer than {LONGEST_REASON} characters"
        ))),
        false => Ok(()),
    }
}

fn stand_down_length(text: Option<&str>, longest: Duration) -> Result<Duration> {
    let Some(text) = text else {
        return Ok(DEFAULT_STAND_DOWN.min(longest));
    };
    let help = format!(
        "a stand-down always ends: give up to {}, and disarm again if you need longer",
        show(longest)
    );
    let refuse = |why: String| Err(Error::new(format!("--for: {why}")).help(&help));
    match duration::parse(text) {
        Err(error) => refuse(error.to_string()),
        Ok(length) if length < Duration::from_millis(1) => {
            refuse("zero means neither \"no time\" nor \"for ever\"".into())
        }
        Ok(length) if length > longest => {
            refuse(format!("{text} is longer than max_disarm allows"))
        }
        Ok(length) => Ok(length),
    }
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
    state: &State,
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
        state.name()
    ))
}

pub async fn arm(global: &Global, Arm { name, all, reason }: Arm) -> Result<Exit> {
    check_reason(reason.as_deref())?;
    let state = find_state_despite_mistakes(global)?;
    with_admin_store(&state, async |store| {
        let (now, subject) = (host::now(), name.map(|name| name.0));
        let scope = subject.as_deref().map_or(
            if all { Scope::Everything } else { Scope::Fleet },
            Scope::Subject,
        );
        let armed = store
            .arm(now, scope, &host::operator(), reason.as_deref())
            .await?;

        let reach = store.reach(scope.subject()).await?;
        let warnings = Vec::from_iter(missed(
            &state,
            reach,
            scope.subject(),
            &store.subjects(None).await?,
        ));
        warnings.iter().for_each(|warning| console::warn(warning));
        let has_changed_nothing = armed.lifted.is_empty() && armed.resumed.is_empty();
        let why = why_unreached(store, reach, scope.subject())
            .await?
            .filter(|_| has_changed_nothing);
        let error = why.map(|why| format!("{NOT_ARMED}: {why}"));
        let mut left = store.stand_downs().await?;
        left.retain(|stand_down| scope.subject().is_none_or(|name| stand_down.covers(name)));
        let (lifted, still_disarmed) = (
            StandDownView::in_force(&armed.lifted, now),
            StandDownView::in_force(&left, now),
        );
        Ok(console::show(
            &Armed {
                store: state.name(),
                subject,
                lifted,
                resumed: armed.resumed,
                still_disarmed,
                warnings,
                error,
            },
            global.json,
        ))
    })
    .await
}

pub async fn forget(global: &Global, subject: String) -> Result<Exit> {
    let state = find_state_despite_mistakes(global)?;
    with_admin_store(&state, async |store| {
        if store
            .forget(host::now(), &subject, &host::operator())
            .await?
            || store.forget_gate(&subject).await? > 0
        {
            return Ok(console::show(
                &Forgotten {
                    store: state.name(),
                    subject,
                },
                global.json,
            ));
        }
        let is_gate = store
            .gates(Some(""))
            .await?
            .iter()
            .any(|gate| gate.name == subject);
        match !is_gate && store.subjects(Some(&subject)).await?.is_empty() {
            true => Err(unknown_subject(&state, store, &subject).await),
            false => Err(Error::new(format!("{subject} is being watched"))
                .help("stop its watcher first")
                .exit(Exit::Bad)),
        }
    })
    .await
}
