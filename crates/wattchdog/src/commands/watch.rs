//! `probe` and `watch`.

use std::path::Path;

use wattchdog_adapters::http::Trust;
use wattchdog_adapters::{Watched, host};
use wattchdog_report::Exit;
use wattchdog_report::probe::Probe;
use wattchdog_runtime::{Subject, once};

use super::run::serve_until_stopped;
use crate::console;
use crate::error::{Error, Result};
use crate::global::Global;
use crate::settings::{ProbeSettings, WatchSettings};
use crate::state::State;
use crate::subject;

pub async fn probe(global: &Global, probe: ProbeSettings) -> Result<Exit> {
    let Subject { claim, policy, mut server } = from_flags(probe, WatchSettings::default())?;
    let finding = once::probe(&mut server, policy, host::now).await;
    Ok(console::show(&Probe::new(claim.url, finding), global.json))
}

pub async fn watch(global: &Global, probe: ProbeSettings, watch: WatchSettings) -> Result<Exit> {
    let subject = from_flags(probe, watch)?;
    serve_until_stopped(global, &State::find(global)?, vec![subject], None).await
}

fn from_flags(probe: ProbeSettings, watch: WatchSettings) -> Result<Subject<Watched>> {
    subject::build(probe, watch, Path::new(""), &mut Trust::default()).map_err(|invalid| {
        let flag = if invalid.key == "url" {
            "URL".to_owned()
        } else {
            format!("--{}", invalid.key.replace('_', "-"))
        };
        Error::new(format!("{flag}: {}", invalid.why))
    })
}
