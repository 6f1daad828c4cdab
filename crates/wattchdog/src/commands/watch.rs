//! `probe` and `watch`.

use std::path::Path;

use wattchdog_adapters::host;
use wattchdog_adapters::http::Trust;
use wattchdog_report::Exit;
use wattchdog_report::probe::Probe;
use wattchdog_runtime::{Subject, once};

use crate::config::find_state;
use crate::global::Global;
use crate::service::jobs::Jobs;
use crate::settings::{ProbeSettings, WatchSettings};
use crate::workload::{WatchPlan, Watches};
use crate::{console, service, subject};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::values::Invalid;

pub async fn probe(global: &Global, probe: ProbeSettings) -> Result<Exit> {
    let subject = subject::validate(probe, WatchSettings::default(), Path::new(""))
        .and_then(|plan| plan.build(&mut Trust::default()));
    let Subject {
        claim,
        policy,
        mut server,
        ..
    } = subject.map_err(as_flag)?;
    let finding = once::probe(&mut server, policy, host::now).await;
    Ok(console::show(&Probe::new(claim.url, finding), global.json))
}

pub async fn watch(global: &Global, probe: ProbeSettings, watch: WatchSettings) -> Result<Exit> {
    let mut watches = Watches::default();
    let plan = WatchPlan::validate(probe, watch, Path::new("")).map_err(as_flag)?;
    watches.add(plan, &mut Trust::default()).map_err(as_flag)?;
    service::serve(
        global,
        &find_state(global)?,
        Jobs {
            watches,
            ..Jobs::default()
        },
    )
    .await
}

fn as_flag(Invalid { key, why, .. }: Invalid) -> Error {
    let flag = if key == "url" {
        "URL".to_owned()
    } else {
        format!("--{}", key.replace('_', "-"))
    };
    Error::new(format!("{flag}: {why}"))
}
