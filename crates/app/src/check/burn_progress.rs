//! Shows how far `burn` has come: a bar on a terminal, and a line now and then in a log. It also keeps the readings.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{IsTerminal, stderr};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use wattchdog_burn::{Reading, Stage, Update};
use wattchdog_health::GpuUuid;
use wattchdog_report::burn::{Point, Trace};
use wattchdog_text::display::{count, figure};

const LINE_EVERY: Duration = Duration::from_secs(15);

pub struct Progress {
    bar: ProgressBar,
    length: Duration,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// The cards that are under test now, each with its latest reading.
    running: BTreeMap<GpuUuid, (Stage, Reading)>,
    traces: BTreeMap<GpuUuid, Trace>,
    next_line: Duration,
}

impl State {
    fn in_words(&self) -> Option<String> {
        let stage = self.running.values().map(|(stage, _)| *stage).min()?;
        let mut words = format!(
            "burn: {stage} on {}",
            count(self.running.len() as u64, "GPU")
        );
        let readings = || self.running.values().map(|(_, reading)| reading);
        if let Some(watts) = readings()
            .filter_map(|reading| reading.power_w)
            .reduce(|sum, watts| sum + watts)
        {
            words += &format!(", {} W", figure(watts, 1));
        }
        if let Some(degrees) = readings()
            .filter_map(|reading| reading.temperature_c)
            .reduce(f64::max)
        {
            words += &format!(", up to {degrees:.0} C");
        }
        Some(words)
    }
}

impl Progress {
    pub fn new(length: Duration) -> Self {
        let style = ProgressStyle::with_template("{wide_msg} {bar:30} {elapsed}")
            .expect("the template is valid");
        Self {
            bar: ProgressBar::new(100).with_style(style),
            length,
            state: RefCell::default(),
        }
    }

    pub fn note(&self, gpu: &GpuUuid, update: &Update) {
        let elapsed = self.bar.elapsed();
        let mut state = self.state.borrow_mut();
        if let Some(Reading {
            power_w,
            temperature_c,
            sm_clock_mhz,
            ..
        }) = update.reading
        {
            let point = Point {
                seconds: elapsed.as_secs_f64(),
                power_w,
                temperature_c,
                sm_clock_mhz,
            };
            state.traces.entry(gpu.clone()).or_default().push(point);
        }
        let (stage, latest) = state.running.entry(gpu.clone()).or_default();
        *stage = update.stage;
        if let Some(reading) = &update.reading {
            latest.clone_from(reading);
        }
        let Some(words) = state.in_words() else {
            return;
        };
        if stderr().is_terminal() {
            self.bar
                .set_position((100.0 * elapsed.div_duration_f64(self.length)).min(99.0) as u64);
            self.bar.set_message(words);
        } else if elapsed >= state.next_line && update.reading.is_some() {
            tracing::info!("{words}");
            state.next_line = elapsed + LINE_EVERY;
        }
    }

    pub fn note_end(&self, gpu: &GpuUuid) {
        self.state.borrow_mut().running.remove(gpu);
    }

    pub fn finish(self) -> BTreeMap<GpuUuid, Trace> {
        self.bar.finish_and_clear();
        self.state.into_inner().traces
    }
}
