//! `probe` and `watch`.

use std::path::Path;

use wattchdog_adapters::host;
use wattchdog_adapters::http::Trust;
use wattchdog_report::Exit;
use wattchdog_report::probe::Probe;
use wattchdog_runtime::{Subject, once};

use crate::config::find_state;
use crate::error::{Error, Result};
use crate::global::Global;
use crate::service::jobs::Jobs;
use crate::settings::{Invalid, ProbeSettings, WatchSettings};
use crate::workload::Watches;
use crate::{console, service, subject};

pub async fn probe(global: &Global, probe: ProbeSettings) -> Result<Exit> {
    let subject = subject::build(
        probe,
        WatchSettings::default(),
        Path::new(""),
        &mut Trust::default(),
    );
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
    watches
        .add(probe, watch, Path::new(""), &mut Trust::default())
        .map_err(as_flag)?;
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

fn as_flag(Invalid { key, why }: Invalid) -> Error {
    let flag = if key == "url" {
        "URL".to_owned()
    } else {
        format!("--{}", key.replace('_', "-"))
    };
    Error::new(format!("{flag}: {why}"))
}
