//! Turns a metrics page into the lines that a recording keeps.

use std::collections::HashMap;

use jiff::Timestamp;
use wattchdog_adapters::secrets::scrub;
use wattchdog_energy::read::samples::{self, Sample};

/// A longer line is no exporter's, and one of several MiB would make the recording unreadable.
const LINE_LIMIT: usize = 16 << 10;
/// A page that makes up new names for ever must not fill the memory.
const REMEMBERED_NAMES: usize = 10_000;
const LONGEST_NAME: usize = 200;
/// No server echoes a secret in these labels, and a header's value may well be a namespace or a model.
const NAMES_OF_THINGS: [&str; 9] = [
    "namespace",
    "pod",
    "container",
    "hpc_job",
    "model",
    "model_name",
    "modelName",
    "Hostname",
    "UUID",
];

/// The lines that are kept of one page.
#[derive(Default)]
pub struct Scrape {
    pub text: String,
    pub samples: u64,
    /// Lines of wanted metrics that could not be read.
    pub bad_lines: u64,
}

pub struct Selection {
    /// Added to each sample, to say which target it is from.
    target_labels: Vec<(String, String)>,
    /// Metrics to keep beside the known ones.
    further_metrics: Vec<String>,
    is_wanted: HashMap<String, bool>,
}

impl Selection {
    pub fn new(target_labels: Vec<(String, String)>, further_metrics: Vec<String>) -> Self {
        Self {
            target_labels,
            further_metrics,
            is_wanted: HashMap::new(),
        }
    }

    pub fn select(&mut self, page: &str, time: Timestamp) -> Scrape {
        let mut scrape = Scrape::default();
        for line in page.lines().map(str::trim) {
            if !self.wants(samples::metric_of(line)) {
                continue;
            }
            let Some(mut sample) = Sample::parse(line).filter(|_| line.len() <= LINE_LIMIT) else {
                scrape.bad_lines += 1;
                continue;
            };
            if !sample.value.is_finite() {
                continue;
            }
            for (name, value) in &mut sample.labels {
                if !NAMES_OF_THINGS.contains(&name.trim_start_matches("exported_")) {
                    *value = scrub(value).into();
                }
            }
            for (name, value) in &self.target_labels {
                sample.add_target_label(name, value);
            }
            sample.write(time.as_millisecond(), &mut scrape.text);
            scrape.samples += 1;
        }
        scrape
    }

    fn wants(&mut self, metric: &str) -> bool {
        if let Some(is_wanted) = self.is_wanted.get(metric) {
            return *is_wanted;
        }
        let is_wanted = samples::is_known_metric(metric)
            || self.further_metrics.iter().any(|name| name == metric);
        if self.is_wanted.len() < REMEMBERED_NAMES && metric.len() <= LONGEST_NAME {
            self.is_wanted.insert(metric.to_owned(), is_wanted);
        }
        is_wanted
    }
}
