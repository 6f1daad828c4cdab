//! Files that hold the energy of whole runs, and no trace: Zeus's windows and CodeCarbon's emissions.

use std::collections::BTreeMap;

use wattchdog_text::display::count;
use wattchdog_text::number::{self, Mark};
use wattchdog_text::stream::{Stream, mend_line_ends, text};
use wattchdog_text::table::{Layout, for_each_row};

use super::vocabulary::Words;
use crate::Fault;
use crate::units::{Joules, Seconds};

const LIMIT: usize = 64 << 20;

pub struct Totals {
    pub format: &'static str,
    pub devices: Vec<(String, Joules)>,
    /// Of the runs together.
    pub duration: Seconds,
    pub runs: usize,
    pub notes: Vec<String>,
}

pub struct Kind {
    format: &'static str,
    duration: usize,
    /// Rows with the same id are running totals of one run.
    run_id: Option<usize>,
    devices: Vec<(String, usize)>,
    joules: f64,
}

impl Kind {
    pub fn of(header: &[String]) -> Option<Self> {
        let names: Vec<String> = header.iter().map(|name| Words::of(name).joined()).collect();
        let at = |wanted: &str| names.iter().position(|name| name == wanted);
        if let (Some(duration), Some(energy), Some(_)) =
            (at("duration"), at("gpu energy"), at("emissions"))
        {
            let devices = vec![("gpu".into(), energy)];
            return Some(Self {
                format: "CodeCarbon",
                duration,
                run_id: at("run id"),
                devices,
                joules: 3.6e6,
            });
        }
        let card = |name: &str| {
            Some(format!(
                "gpu{}",
                name.strip_prefix("gpu ")?.strip_suffix(" energy")?
            ))
        };
        let mut devices: Vec<_> = names
            .iter()
            .enumerate()
            .filter_map(|(at, name)| Some((card(name)?, at)))
            .collect();
        devices.sort_by_key(|(id, _)| (id.len(), id.clone()));
        let duration =
            at("elapsed time").filter(|_| at("window name").is_some() && !devices.is_empty())?;
        Some(Self {
            format: "Zeus windows",
            duration,
            run_id: None,
            devices,
            joules: 1.0,
        })
    }
}

pub fn read(stream: Stream<'_>, layout: &Layout, kind: Kind, mark: Mark) -> Result<Totals, Fault> {
    let mut bytes = stream.rest(LIMIT)?;
    mend_line_ends(&mut bytes);
    let column = |at: usize| {
        layout
            .sample
            .iter()
            .filter_map(move |row| row.get(at))
            .map(String::as_str)
    };
    let mark = number::mark_of(column(kind.duration)).unwrap_or(mark);
    let (mut runs, mut left_out) = (BTreeMap::<String, Vec<f64>>::new(), 0_u64);
    for_each_row(&bytes, layout.separator, |line, cells| {
        let cell = |at: usize| {
            text(cells.get(at).copied().unwrap_or_default())
                .trim()
                .to_owned()
        };
        let is_header = cell(kind.duration).eq_ignore_ascii_case(&layout.header[kind.duration]);
        let is_sum = cell(0).to_lowercase().starts_with("total");
        if line < layout.first_line
            || is_header
            || is_sum
            || !(0..cells.len()).any(|at| cell(at).contains(char::is_numeric))
        {
            return Ok(());
        }
        let figure = |at: usize| match number::parse(&cell(at), mark) {
            Ok(figure) => Ok(figure
                .map(|figure| figure.0)
                .filter(|figure| (0.0..1e18).contains(figure))),
            Err(error) => Err(Fault::cell(&cell(at), error).after(line)),
        };
        let columns = [kind.duration]
            .into_iter()
            .chain(kind.devices.iter().map(|device| device.1));
        let figures: Option<Vec<f64>> = columns.map(figure).collect::<Result<_, Fault>>()?;
        match (kind.run_id.map_or(line.to_string(), cell), figures) {
            (id, Some(figures)) if !id.is_empty() => {
                let run = runs.entry(id).or_default();
                if run.first().is_none_or(|duration| *duration <= figures[0]) {
                    *run = figures;
                }
            }
            _ => left_out += 1,
        }
        Ok::<_, Fault>(())
    })?;

    let sum = |at: usize| runs.values().map(|run| run[at]).sum::<f64>();
    if sum(0) <= 0.0 {
        return Err(Fault::new("this has no run with a duration and an energy"));
    }
    let devices = kind
        .devices
        .into_iter()
        .enumerate()
        .map(|(at, device)| (device.0, Joules(sum(at + 1) * kind.joules)));
    let note = (left_out > 0).then(|| {
        format!(
            "Left out {} without a run id, a duration or an energy.",
            count(left_out, "row")
        )
    });
    Ok(Totals {
        format: kind.format,
        devices: devices.collect(),
        duration: Seconds(sum(0)),
        runs: runs.len(),
        notes: note.into_iter().collect(),
    })
}
