//! Figures in which each colour is a state: stacked bars, and a map of rows over time.

use std::fmt::Write;

use maud::{Markup, html};
use wattchdog_text::display::inert;

use super::svg::x_labels;
use super::{Bars, StateMap};

fn caption(title: &str, legend: &[&str]) -> Markup {
    html! {
        figcaption {
            b { (inert(title)) }
            @for (state, name) in legend.iter().enumerate() { span { i class={ "swatch state" (state) } {} (name) } }
        }
    }
}

pub fn bars(bars: &Bars) -> Markup {
    let longest = bars
        .rows
        .iter()
        .map(|row| row.1.iter().sum())
        .fold(f64::MIN_POSITIVE, f64::max);
    html! {
        figure {
            (caption(&bars.title, &bars.legend))
            div.bars {
                @for (name, parts, total) in &bars.rows {
                    span title=(inert(name)) { (inert(name)) }
                    div {
                        @for (state, part) in parts.iter().enumerate().filter(|(_, part)| **part > 0.0) {
                            i class={ "state" (state) } title=(bars.legend[state]) style=(format!("width:{:.2}%", part / longest * 100.0)) {}
                        }
                    }
                    b { (inert(total)) }
                }
            }
        }
    }
}

pub fn map(map: &StateMap) -> Markup {
    let mut paths = vec![String::new(); map.legend.len()];
    for (row, (_, cells)) in map.rows.iter().enumerate() {
        let mut column = 0;
        for run in cells.chunk_by(|a, b| a == b) {
            if let Some(state) = run[0] {
                let _ = write!(paths[state], "M{column} {row}.06h{0}v.88h-{0}z", run.len());
            }
            column += run.len();
        }
    }
    let columns = map.rows.first().map_or(1, |row| row.1.len());
    html! {
        figure {
            (caption(&map.title, &map.legend))
            div.plot.heat.map {
                div.rows { @for (name, _) in &map.rows { span title=(inert(name)) { bdi { (inert(name)) } } } }
                div.area {
                    svg viewBox=(format!("0 0 {columns} {}", map.rows.len())) preserveAspectRatio="none" role="img" aria-label=(inert(&map.title)) {
                        @for (state, path) in paths.iter().enumerate() { path class={ "state" (state) } d=(path) {} }
                    }
                }
                (x_labels(&map.x))
            }
        }
    }
}
