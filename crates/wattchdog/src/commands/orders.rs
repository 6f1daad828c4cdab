//! `disarm`, `arm` and `forget`.

use std::time::Duration;

use wattchdog_adapters::host;
use wattchdog_control::orders::{DEFAULT_LONGEST_STAND_DOWN, DEFAULT_STAND_DOWN, LONGEST_REASON, StandDown};
use wattchdog_control::sentinel;
use wattchdog_report::Exit;
use wattchdog_report::orders::{Armed, Disarmed, Forgotten, Hold};
use wattchdog_runtime::Desk;
use wattchdog_runtime::gate::GateStanding;
use wattchdog_runtime::store::{Scope, Standing, Watcher};
use wattchdog_store::SqlStore;
use wattchdog_text::duration::{self, show};

use super::{at_desk, some_names, unknown_subject};
use crate::args::{Arm, Disarm};
use crate::config::{Config, find_state};
use crate::console;
use crate::error::{Error, Result};
use crate::global::Global;
use crate::state::State;

pub async fn disarm(global: &Global, Disarm { name, length, reason }: Disarm) -> Result<Exit> {
    let config = Config::find(global.config.as_deref())?;
    let length = stand_down_length(
        length.as_deref(),
        config.as_ref().map_or(DEFAULT_LONGEST_STAND_DOWN, |config| config.max_disarm),
    )?;
    check_reason(reason.as_deref())?;
    let state = State::find(global, config.as_ref().and_then(Config::state))?;
    at_desk(&state, async |store| {
        let (now, subject) = (host::now(), name.map(|name| name.0));
        let stand_down = StandDown { id: 0, subject, since: now, length, by: host::operator(), reason };
        store.disarm(&stand_down).await?;

        let (subject, subjects) = (stand_down.subject.as_deref(), store.subjects(None).await?);
        let mut warnings = Vec::from_iter(missed(&state, store, subject, &subjects).await?);
        let restoring = watched(subject, &subjects)
            .filter(|subject| subject.snapshot.state == sentinel::State::Restoring);
        warnings.extend(restoring.map(|subject| {
            format!("a restore of {} has begun already, and will run to its end", subject.name)
        }));
        warnings.iter().for_each(|warning| console::warn(warning));

        let mut longer = store.stand_downs().await?;
        longer.retain(|other| {
            (other.subject.is_none() || other.subject.as_deref() == subject) && other.remaining(now) > length
        });
        let view = Disarmed {
            store: state.name(),
            stand_down: Hold::new(&stand_down, now),
            watched: watched(subject, &subjects).count(),
            outlasted_by: Hold::in_force(&longer, now),
            warnings,
        };
        Ok(console::show(&view, global.json))
    })
    .await
}

fn check_reason(reason: Option<&str>) -> Result<()> {
    match reason.is_some_and(|reason| reason.chars().count() > LONGEST_REASON) {
        true => Err(Error::new(format!("--reason: this is longer than {LONGEST_REASON} characters"))),
        false => Ok(()),
    }
}

fn stand_down_length(text: Option<&str>, longest: Duration) -> Result<Duration> {
    let Some(text) = text else { return Ok(DEFAULT_STAND_DOWN.min(longest)) };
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
        Ok(length) if length > longest => refuse(format!("{text} is longer than max_disarm allows")),
        Ok(length) => Ok(length),
    }
}

fn watched<'a>(name: Option<&'a str>, subjects: &'a [Standing]) -> impl Iterator<Item = &'a Standing> {
    let named = move |subject: &&Standing| name.is_none_or(|name| subject.answers_to(name));
    subjects.iter().filter(named).filter(|subject| matches!(subject.watcher, Watcher::Running(_)))
}

/// A warning, if no running watcher, gate or Slurm node will read this order.
async fn missed(
    state: &State,
    store: &SqlStore,
    name: Option<&str>,
    subjects: &[Standing],
) -> Result<Option<String>> {
    let heeds = |gate: &GateStanding| {
        matches!(gate.watcher, Watcher::Running(_)) && (name.is_none() || !gate.nodes.is_empty())
    };
    let is_gated = store.gates(Some(name.unwrap_or_default())).await?.iter().any(heeds);
    let is_on_slurm = match name {
        Some(name) => store.slurm_node(name).await?.is_some(),
        None => store.has_slurm_nodes().await?,
    };
    Ok((!is_gated && !is_on_slurm && watched(name, subjects).next().is_none()).then(|| {
        let known = subjects.iter().any(|subject| name.is_none_or(|name| subject.answers_to(name)));
        let why = if known { "no watcher is running".to_owned() } else { some_names(subjects) };
        format!("nothing is watching {} on the store {} ({why})", name.unwrap_or("any subject"), state.name())
    }))
}

pub async fn arm(global: &Global, Arm { name, all, reason }: Arm) -> Result<Exit> {
    check_reason(reason.as_deref())?;
    let state = find_state(global)?;
    at_desk(&state, async |store| {
        let (now, subject) = (host::now(), name.map(|name| name.0));
        let scope =
            subject.as_deref().map_or(if all { Scope::Everything } else { Scope::Fleet }, Scope::Subject);
        let armed = store.arm(now, scope, &host::operator(), reason.as_deref()).await?;

        let warnings =
            Vec::from_iter(missed(&state, store, scope.subject(), &store.subjects(None).await?).await?);
        warnings.iter().for_each(|warning| console::warn(warning));
        let mut left = store.stand_downs().await?;
        left.retain(|stand_down| scope.subject().is_none_or(|name| stand_down.covers(name)));
        let (lifted, still_disarmed) = (Hold::in_force(&armed.lifted, now), Hold::in_force(&left, now));
        Ok(console::show(
            &Armed { store: state.name(), subject, lifted, resumed: armed.resumed, still_disarmed, warnings },
            global.json,
        ))
    })
    .await
}

pub async fn forget(global: &Global, subject: String) -> Result<Exit> {
    let state = find_state(global)?;
    at_desk(&state, async |store| {
        if store.forget(host::now(), &subject, &host::operator()).await?
            || store.forget_gate(&subject).await? > 0
        {
            return Ok(console::show(&Forgotten { store: state.name(), subject }, global.json));
        }
        let is_gate = store.gates(Some("")).await?.iter().any(|gate| gate.name == subject);
        match !is_gate && store.subjects(Some(&subject)).await?.is_empty() {
            true => Err(unknown_subject(&state, store, &subject).await),
            false => Err(Error::new(format!("{subject} is being watched"))
                .help("stop its watcher first")
                .exit(Exit::Bad)),
        }
    })
    .await
}
