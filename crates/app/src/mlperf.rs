//! Reads an MLPerf Inference result folder.

use std::path::{Path, PathBuf};

use wattchdog_adapters::files;
use wattchdog_energy::Fault;
use wattchdog_energy::cost::Machine;
use wattchdog_energy::cost::mlperf::Run;
use wattchdog_energy::read::{Options, Scope};
use wattchdog_energy::trace::Trace;
use wattchdog_report::cost::Mlperf;

use crate::error::{Error, Result};
use crate::telemetry::{self, refusal};

const DETAIL_LIMIT: u64 = 256 << 20;

pub struct Described {
    pub machine: Machine,
    pub scope: Scope,
    pub mlperf: Option<Mlperf>,
    pub notes: Vec<String>,
}

/// What is `given` goes before what the result says.
pub fn read(folder: &Path, given: Machine) -> Result<Described> {
    let roots = [folder.to_owned(), folder.join("performance")];
    let root = roots
        .into_iter()
        .find(|root| root.join("run_1").is_dir())
        .ok_or_else(|| {
            Error::new(format!(
                "{}: this is not a folder that contains run_1/ or performance/run_1/",
                folder.display()
            ))
            .help("give one scenario's folder, like results/SYSTEM/llama2-70b-99/Offline")
        })?;
    let (run, power, spl) = run_in(&root.join("run_1"))?;
    let loaded = run
        .loaded(&power)
        .map_err(|fault| refusal(&spl.display().to_string(), &fault))?;
    let ranging = Some(root.join("ranging"))
        .filter(|ranging| given.idle.is_none() && ranging.join("spl.txt").exists());
    let floor = ranging
        .map(|folder| run_in(&folder))
        .transpose()?
        .and_then(|(run, power, _)| run.floor(&power));

    let mut notes = Vec::new();
    if !run.is_valid {
        notes.push("MLPerf's own checks found this run invalid.".into());
    }
    if given.idle.is_none() && floor.is_none() {
        notes.push(
            "No ranging run shows the idle power, so only full load is priced. Give it with --idle."
                .into(),
        );
    }
    let (idle, full_rate) = (
        given.idle.or(floor),
        given.full_rate.or(run.tokens_per_second),
    );
    let mlperf = Mlperf {
        scenario: run.scenario,
        readings: loaded.readings,
        window: loaded.window,
        is_floor_from_ranging: floor.is_some(),
    };
    Ok(Described {
        machine: Machine {
            idle,
            loaded: Some(loaded.power),
            full_rate,
        },
        scope: Scope::Node,
        mlperf: Some(mlperf),
        notes,
    })
}

fn run_in(folder: &Path) -> Result<(Run, Trace, PathBuf)> {
    let (detail, spl) = (folder.join("mlperf_log_detail.txt"), folder.join("spl.txt"));
    let text = files::read_text(&detail, DETAIL_LIMIT).map_err(Error::new)?;
    let run = Run::read(&text).map_err(|fault| refusal(&detail.display().to_string(), &fault))?;
    let power =
        telemetry::from_files(std::slice::from_ref(&spl), &Options::default())?.into_trace()?;
    if power.devices.len() > 1 {
        return Err(refusal(
            &spl.display().to_string(),
            &Fault::new("this is not one power meter's log"),
        ));
    }
    Ok((run, power, spl))
}
