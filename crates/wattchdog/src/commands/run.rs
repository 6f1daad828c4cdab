//! `run` and `validate`.

use std::path::PathBuf;

use wattchdog_health::Phase;
use wattchdog_report::Exit;
use wattchdog_report::orders::{Validated, ValidatedGate};
use wattchdog_report::sight::SharedSight;

use crate::config::Config;
use crate::console;
use crate::gate::Plan;
use crate::global::Global;
use crate::service::jobs::Jobs;
use crate::service::{self, warnings};
use crate::state::State;
use crate::workload::Watches;
use wattchdog_app::error::Result;

pub async fn run(global: &Global) -> Result<Exit> {
    let config = Config::require(global.config.as_deref())?;
    let (state, jobs) = (State::find(global, config.state())?, config.jobs()?);
    jobs.require_work()?;
    service::serve(global, &state, jobs).await
}

pub fn validate(global: &Global, file: Option<PathBuf>) -> Result<Exit> {
    let jobs = Config::require(file.as_deref().or(global.config.as_deref()))?.jobs()?;
    let file = jobs.name();
    if jobs.require_work().is_err() {
        tracing::warn!(
            "{file} has no [[watch]] or [gate] table, so `wattchdog run` would have nothing to do"
        );
    }
    let Jobs {
        watches: Watches {
            subjects,
            workloads,
        },
        gate,
        service,
        ..
    } = jobs;
    warnings::of_twins(&subjects, &[]);
    service
        .pages
        .iter()
        .filter_map(|pages| pages.warning())
        .for_each(|warning| tracing::warn!("{warning}"));
    let gate = gate.map(|gate| gate.plan);
    gate.iter().try_for_each(Plan::check_secrets)?;
    gate.iter()
        .flat_map(|gate| &gate.warnings)
        .for_each(|warning| tracing::warn!("{warning}"));
    let gate = gate.map(|Plan { policy, .. }| ValidatedGate {
        name: policy.name,
        enforce: policy.enforce,
        phases: Phase::ALL
            .into_iter()
            .filter(|phase| policy.checks.iter().any(|check| check.phase == *phase))
            .collect(),
        checks: policy.checks.into_iter().map(|check| check.name).collect(),
    });
    let restoring = subjects
        .iter()
        .filter(|subject| subject.claim.may_restore)
        .count()
        + workloads
            .iter()
            .filter(|workload| workload.may_restore())
            .count();
    let of_servers = subjects
        .iter()
        .map(|subject| (&*subject.claim.name, subject.server.sight()));
    let of_pods = workloads
        .iter()
        .map(|workload| (&*workload.name, workload.sight()));
    let sight = SharedSight::group(of_servers.chain(of_pods));
    let subjects = subjects.into_iter().map(|subject| subject.claim.name);
    let subjects = subjects
        .chain(workloads.into_iter().map(|workload| workload.name))
        .collect();
    Ok(console::show(
        &Validated {
            file,
            valid: true,
            subjects,
            restoring,
            gate,
            sight,
        },
        global.json,
    ))
}
