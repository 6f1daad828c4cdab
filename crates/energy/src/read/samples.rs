//! Single samples of a metrics page, for a recorder that saves them for the reader of Prometheus's text.

use std::borrow::Cow;
use std::fmt::Write;

use super::{exposition, memory, metrics, tokens};

/// The ranks of token counters from here on are guesses from a name.
const FIRST_GUESSED_TOKEN_RANK: u8 = 2;
/// What follows a sample's value when the page gives an exemplar.
const EXEMPLAR: &str = " # {";

/// Whether some command reads this metric: a known exporter's power, energy, utilisation or memory in
/// use, or a known engine's tokens.
pub fn is_known_metric(name: &str) -> bool {
    metrics::known(name).is_some()
        || memory::METRICS
            .iter()
            .any(|metric| metric.0.eq_ignore_ascii_case(name))
        || tokens::meaning(name).is_some_and(|meaning| meaning.rank < FIRST_GUESSED_TOKEN_RANK)
}

/// The metric's name at the start of a line.
pub fn metric_of(line: &str) -> &str {
    line.split(['{', ' ', '\t']).next().unwrap_or_default()
}

#[derive(Debug, PartialEq)]
pub struct Sample<'a> {
    pub metric: &'a str,
    pub labels: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub value: f64,
}

impl<'a> Sample<'a> {
    /// `None` if the line is no sample. The line's own time and its exemplar are left out.
    pub fn parse(line: &'a str) -> Option<Self> {
        let line = line.split_once(EXEMPLAR).map_or(line, |(sample, _)| sample);
        let metric = metric_of(line);
        let (labels, rest) = match line.rfind('}') {
            Some(end) => (exposition::labels_in(&line[..=end])?, &line[end + 1..]),
            None => (Vec::new(), &line[metric.len()..]),
        };
        if !labels.iter().all(|(name, _)| is_label_name(name)) {
            return None;
        }
        let value = rest.split_whitespace().next()?.parse().ok()?;
        let labels = labels
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect();
        Some(Self {
            metric,
            labels,
            value,
        })
    }

    /// Adds a label of the scrape. As in Prometheus, the page's own of that name becomes `exported_NAME`.
    pub fn add_target_label(&mut self, name: &'a str, value: &'a str) {
        let mut free_name = name.to_owned();
        while self.labels.iter().any(|label| label.0 == free_name) {
            free_name.insert_str(0, "exported_");
        }
        if let Some(label) = self.labels.iter_mut().find(|label| label.0 == name) {
            label.0 = free_name.into();
        }
        self.labels.push((name.into(), value.into()));
    }

    /// Appends the sample as one line, with its time in Unix milliseconds.
    pub fn write(&self, unix_ms: i64, out: &mut String) {
        out.push_str(self.metric);
        out.push('{');
        for (place, (name, value)) in self.labels.iter().enumerate() {
            let comma = if place == 0 { "" } else { "," };
            let _ = write!(out, "{comma}{name}=\"{}\"", escape(value));
        }
        let _ = writeln!(out, "}} {} {unix_ms}", self.value);
    }
}

fn is_label_name(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// The reader would end the line at a control character, and the sample at an exemplar's mark.
fn escape(value: &str) -> String {
    let on_one_line = value
        .replace(char::is_control, " ")
        .replace(EXEMPLAR, " #{");
    on_one_line.replace('\\', "\\\\").replace('"', "\\\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(line: &str) -> Option<String> {
        let (mut sample, mut out) = (Sample::parse(line)?, String::new());
        sample.add_target_label("instance", "a:1");
        sample.write(5, &mut out);
        Some(out)
    }

    #[test]
    fn a_sample_keeps_its_labels_and_gains_the_targets() {
        for (line, expected) in [
            ("m 1.5e3", r#"m{instance="a:1"} 1500 5"#),
            ("m{} 2 1700000000000", r#"m{instance="a:1"} 2 5"#),
            (
                r#"m{a="} \"7\"",} 3 # {trace="x"} 9"#,
                r#"m{a="} \"7\"",instance="a:1"} 3 5"#,
            ),
            ("m{a=\"x\r# {y\"} 3", r#"m{a="x #{y",instance="a:1"} 3 5"#),
            (
                r#"m{instance="b",exported_instance="c"} 4"#,
                r#"m{exported_exported_instance="b",exported_instance="c",instance="a:1"} 4 5"#,
            ),
        ] {
            assert_eq!(recorded(line), Some(format!("{expected}\n")), "{line}");
        }
        for line in [
            "m",
            "m{a=\"open 3",
            "m{a=b} 1",
            "m{a b=\"c\"} 1",
            "m{a=\"b\"} high",
        ] {
            assert_eq!(recorded(line), None, "{line}");
        }
    }

    #[test]
    fn a_name_that_only_sounds_like_power_or_tokens_is_not_known() {
        for name in [
            "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO",
            "DCGM_FI_DEV_FB_USED",
            "vllm:prompt_tokens_total",
        ] {
            assert!(is_known_metric(name), "{name}");
        }
        for name in [
            "node_hwmon_power_watts",
            "vllm:iteration_tokens_total_sum",
            "gpu_memory_used",
            "#",
        ] {
            assert!(!is_known_metric(name), "{name}");
        }
    }
}
