//! Plots. The marks are SVG that stretches, and the labels are HTML that keeps its size on a phone.

use std::fmt::Write;

use maud::{Markup, html};
use wattchdog_text::display::inert;

use super::{Axis, Chart, HeatMap, Mark, Series, Style};

const SIDE: f64 = 1000.0;
const SHADES: usize = 8;
const STRIPS: usize = 96;
const HUES: [&str; 8] = [
    "main", "second", "hue3", "hue4", "hue5", "hue6", "hue7", "hue8",
];

fn offset(side: &str, share: f64) -> String {
    format!("{side}:{:.2}%", share * 100.0)
}

fn class(style: Style) -> &'static str {
    match style {
        Style::Main => "main",
        Style::Second => "second",
        Style::Reference => "reference",
        Style::Dots | Style::Events { are_faults: false } => "dots",
        Style::Faults | Style::Events { are_faults: true } => "dots faults",
        Style::OneOf(place) => HUES[place % HUES.len()],
    }
}

pub fn x_labels(axis: &Axis) -> Markup {
    html! { div.x { @for (place, label) in &axis.ticks { span style=(offset("left", axis.share(*place))) { (label) } } } }
}

/// A point alone is a line of no length, which round caps show as a dot.
fn path(series: &Series, chart: &Chart) -> String {
    let (mut path, mut is_down) = (String::new(), false);
    for (x, y) in &series.points {
        if let Some(y) = y {
            let (x, y) = (
                chart.x.share(*x) * SIDE,
                (1.0 - chart.y.share(*y).min(50.0)) * SIDE,
            );
            let _ = if is_down {
                write!(path, "L{x:.1} {y:.0}")
            } else {
                write!(path, "M{x:.1} {y:.0}h0")
            };
        }
        is_down = y.is_some()
            && !matches!(
                series.style,
                Style::Dots | Style::Faults | Style::Events { .. }
            );
    }
    path
}

/// For each strip of the plot, what is shown under the pointer: each series' highest point there.
fn readings(chart: &Chart) -> Vec<Option<String>> {
    let mut strips = vec![None; STRIPS];
    for series in chart
        .series
        .iter()
        .filter(|series| series.style != Style::Reference)
    {
        let mut highest = [None; STRIPS];
        for (x, y) in &series.points {
            let strip =
                &mut highest[((chart.x.share(*x) * STRIPS as f64) as usize).min(STRIPS - 1)];
            if let Some(y) = *y
                && strip.is_none_or(|(_, known)| y > known)
            {
                *strip = Some((*x, y));
            }
        }
        for (text, point) in strips.iter_mut().zip(highest) {
            if let Some((x, y)) = point {
                let text = text.get_or_insert_with(|| chart.x.in_words(x));
                let _ = write!(text, "\n{}", inert(&series.name));
                if !matches!(series.style, Style::Events { .. }) {
                    let _ = write!(text, ": {}", inert(&chart.y.in_words(y)));
                }
            }
        }
    }
    strips
}

pub fn chart(chart: &Chart) -> Markup {
    let across =
        |tick: &(f64, String)| format!("M0 {:.0}H{SIDE}", (1.0 - chart.y.share(tick.0)) * SIDE);
    html! {
        figure {
            figcaption {
                b { (inert(&chart.title)) }
                @for series in &chart.series { span { i class=(class(series.style)) {} (inert(&series.name)) } }
            }
            div.plot {
                div.y {
                    @for (place, label) in &chart.y.ticks {
                        span style=(offset("bottom", chart.y.share(*place))) { (inert(label)) }
                    }
                }
                div.area {
                    svg viewBox="0 0 1000 1000" preserveAspectRatio="none" role="img" aria-label=(inert(&chart.title)) {
                        path.grid d=(String::from_iter(chart.y.ticks.iter().map(across))) {}
                        @for series in &chart.series { path class=(class(series.style)) d=(path(series, chart)) {} }
                    }
                    div.values aria-hidden="true" { @for text in readings(chart) { i data-value=[text] {} } }
                    @for Mark { x, y, label } in &chart.marks {
                        @let (left, is_far) = (offset("left", chart.x.share(*x)), chart.x.share(*x) > 0.7);
                        @match y {
                            Some(y) => span.point.far[is_far] style={ (left) ";" (offset("bottom", chart.y.share(*y))) } { b { (inert(label)) } },
                            None => span.rule.far[is_far] style=(left) { (inert(label)) },
                        }
                    }
                }
                (x_labels(&chart.x))
            }
        }
    }
}

pub fn heat_map(map: &HeatMap) -> Markup {
    let mut shades = vec![String::new(); SHADES + 1];
    for (row, (_, cells)) in map.rows.iter().enumerate() {
        let cells = Vec::from_iter(
            cells
                .iter()
                .map(|cell| (cell.clamp(0.0, 1.0) * SHADES as f64).round() as usize),
        );
        let mut column = 0;
        for run in cells.chunk_by(|a, b| a == b) {
            let _ = write!(
                shades[run[0]],
                "M{column} {row}.06h{0}v.88h-{0}z",
                run.len()
            );
            column += run.len();
        }
    }
    let columns = map.rows.first().map_or(1, |row| row.1.len());
    html! {
        figure {
            figcaption { b { (inert(&map.title)) } span { (map.scale[0]) " " i.ramp {} (map.scale[1]) } }
            div.plot.heat {
                div.rows { @for (name, _) in &map.rows { span title=(inert(name)) { bdi { (inert(name)) } } } }
                div.area {
                    svg viewBox=(format!("0 0 {columns} {}", map.rows.len())) preserveAspectRatio="none" role="img" aria-label=(inert(&map.title)) {
                        @for (shade, path) in shades.iter().enumerate() {
                            path d=(path) fill-opacity=(format!("{:.2}", 0.07 + 0.93 * shade as f64 / SHADES as f64)) {}
                        }
                    }
                }
                (x_labels(&map.x))
            }
        }
    }
}
