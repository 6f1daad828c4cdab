//! `disarm`, `arm` and `forget`.

use wattchdog_app::orders::{Reason, stand_downs};
use wattchdog_report::Exit;
use wattchdog_report::orders::Forgotten;

use wattchdog_runtime::store::Scope;
use wattchdog_store::OrderFlag;

use super::{operator, with_admin_store};
use crate::args::{Arm, Disarm};
use crate::config::{Essentials, find_state_despite_mistakes};
use crate::console;
use crate::global::Global;
use wattchdog_app::error::{Error, Result};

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
    let length = stand_downs::length(length.as_deref(), max_disarm)
        .map_err(|error| error.meaning("--for"))?;
    let reason = optional_reason(reason)?;
    let flag = OrderFlag::raise(&state.location).await;
    with_admin_store(&state, async |store| {
        let operator = operator(&state, store, reason);
        let stand_down = operator
            .disarm(
                name.map(|name| name.0),
                length,
                stand_downs::UnknownName::Keep,
            )
            .await?;
        drop(flag);
        let view = operator.disarmed(&stand_down).await;
        for warning in &view.warnings {
            tracing::warn!("{warning}");
        }
        Ok(console::show(&view, global.json))
    })
    .await
}

/// An empty one is none, so that a variable that is not set stops no `disarm`.
fn optional_reason(text: Option<String>) -> Result<Option<Reason>> {
    let reason = text
        .filter(|text| !text.trim().is_empty())
        .map(|text| text.parse());
    reason
        .transpose()
        .map_err(|why| Error::new(format!("--reason: {why}")))
}

pub async fn arm(global: &Global, Arm { name, all, reason }: Arm) -> Result<Exit> {
    let reason = optional_reason(reason)?;
    let scope = match &name {
        Some(name) => Scope::Subject(&name.0),
        None if all => Scope::Everything,
        None => Scope::Fleet,
    };
    let state = find_state_despite_mistakes(global)?;
    with_admin_store(&state, async |store| {
        let view = operator(&state, store, reason).arm(scope).await?;
        for warning in &view.warnings {
            tracing::warn!("{warning}");
        }
        Ok(console::show(&view, global.json))
    })
    .await
}

pub async fn forget(global: &Global, subject: String) -> Result<Exit> {
    let state = find_state_despite_mistakes(global)?;
    with_admin_store(&state, async |store| {
        operator(&state, store, None).forget(&subject).await?;
        Ok(console::show(
            &Forgotten {
                store: state.name(),
                subject,
            },
            global.json,
        ))
    })
    .await
}
