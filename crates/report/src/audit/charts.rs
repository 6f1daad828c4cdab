//! What the audit plots.

use std::ops::Range;

use wattchdog_energy::audit::{CELLS, Source, timeline};
use wattchdog_energy::units::{Seconds, Watts};

use super::{Findings, words};
use crate::document::{Axis, Chart, HeatMap, Mark, Series, Style};

const COLUMNS: usize = 480;
/// Of a heat map: devices that take part, and those that do not.
const MOST_ROWS: [usize; 2] = [40, 16];
const CYCLES_CLOSE_UP: f64 = 10.0;

fn evenly<T>(all: &[T], most: usize) -> impl Iterator<Item = &T> {
    let count = all.len().min(most);
    (0..count).map(move |at| &all[at * all.len() / count])
}

pub fn fold(source: &Source, findings: &Findings<'_>) -> Chart {
    let (x, audit) = (Axis::elapsed(source.period), findings.audit);
    let through = |name: &str, style, watts: Vec<f64>| {
        Series::even(
            name,
            style,
            source.period.0,
            watts.into_iter().map(Some).collect(),
        )
    };
    let mut series = vec![through(
        &findings.some(source.members.len()),
        Style::Main,
        source.fold(),
    )];
    series.push(Series::level("floor", &x, source.floor.0));
    if findings.setting.for_page && !audit.flat.is_empty() {
        let mut total = vec![0.0; CELLS];
        for device in &audit.flat {
            let folded = source.fold_of(&findings.trace.devices[*device], &audit.searched);
            total
                .iter_mut()
                .zip(folded)
                .for_each(|(total, folded)| *total += folded);
        }
        series.push(through(
            &format!("control group of {}", audit.flat.len()),
            Style::Second,
            total,
        ));
    }
    let title = format!("Every cycle, folded on {}", words::period(source.period));
    Chart {
        title,
        y: Axis::watts(Series::highest(&series)),
        x,
        series,
        marks: Vec::new(),
    }
}

pub fn heat_map(source: &Source, Findings { trace, audit, .. }: &Findings<'_>) -> HeatMap {
    let is_member = |device: &usize| {
        source
            .members
            .binary_search_by_key(device, |member| member.device)
            .is_ok()
    };
    let others = Vec::from_iter((0..trace.devices.len()).filter(|device| !is_member(device)));
    let members =
        evenly(&source.members, MOST_ROWS[0]).map(|member| (member.device, member.fold.clone()));
    let others = evenly(&others, MOST_ROWS[1])
        .map(|at| (*at, source.fold_of(&trace.devices[*at], &audit.searched)));
    let mut rows = Vec::from_iter(members.chain(others).map(|(device, fold)| {
        let above = fold
            .iter()
            .map(|watts| watts - audit.levels[device].floor.0);
        (trace.devices[device].id.clone(), Vec::from_iter(above))
    }));
    let of_members = rows.iter().take(source.members.len().min(MOST_ROWS[0]));
    let highest = of_members
        .flat_map(|row| &row.1)
        .copied()
        .fold(1.0, f64::max);
    rows.iter_mut()
        .flat_map(|row| &mut row.1)
        .for_each(|cell| *cell /= highest);
    let title = match (words::noun(trace.scope), trace.devices.len()) {
        (noun, all) if all > rows.len() => {
            format!("{} of the {all} {noun}s through the same cycle", rows.len())
        }
        (noun, _) => format!("Each {noun} through the same cycle"),
    };
    let scale = ["its floor".into(), format!("{} above", Watts(highest))];
    HeatMap {
        title,
        x: Axis::elapsed(source.period),
        rows,
        scale,
    }
}

/// The whole trace, and a few cycles of the main source as they were read.
pub fn timelines(findings: &Findings<'_>) -> Vec<Chart> {
    let audit = findings.audit;
    let mut whole = stretch("Total power".into(), audit.span.clone(), findings);
    let change = findings
        .change
        .as_ref()
        .map(|change| Seconds::of_micros(change.at - audit.span.start));
    whole.marks.extend(change.map(|at| Mark {
        x: at.0,
        y: None,
        label: "change".into(),
    }));
    let close_up = audit.sources.first().and_then(|source| {
        let start = source.spells.first().unwrap_or(&audit.searched).start;
        let length = (source.period.0 * CYCLES_CLOSE_UP * 1e6) as i64;
        let title = format!("Its first {}", Seconds::of_micros(length));
        let title = if start == audit.span.start {
            title
        } else {
            "Ten cycles".into()
        };
        (length * 4 < audit.span.end - audit.span.start)
            .then(|| stretch(title, start..start + length, findings))
    });
    [whole].into_iter().chain(close_up).collect()
}

fn stretch(
    title: String,
    span: Range<i64>,
    Findings {
        trace,
        audit,
        setting,
        ..
    }: &Findings<'_>,
) -> Chart {
    let length = Seconds::of_micros(span.end - span.start);
    let x = if trace.has_wall_clock() {
        Axis::clock(&span, &setting.zone)
    } else {
        Axis::elapsed(length)
    };
    // Columns that hold a part of a cycle more or less would show a beat that is not there.
    let cycles = audit
        .sources
        .first()
        .map(|source| length.0 / source.period.0)
        .filter(|cycles| *cycles > 200.0);
    let columns = cycles.map_or(COLUMNS, |cycles| {
        (cycles / (cycles / COLUMNS as f64).ceil()).round() as usize
    });
    let name = match length.0 / columns as f64 {
        width if width > audit.interval.0 => format!("means of {}", Seconds(width)),
        _ => "as read".into(),
    };
    let total = Series::even(
        &name,
        Style::Main,
        length.0,
        timeline(&trace.devices, span, columns),
    );
    let series = vec![total, Series::level("floor", &x, audit.floor().0)];
    Chart {
        title,
        y: Axis::watts(Series::highest(&series)),
        x,
        series,
        marks: Vec::new(),
    }
}
