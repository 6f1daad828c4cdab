//! Scans a Prometheus text page as it streams, and keeps only the series asked for.

use memchr::memchr;

pub const PAGE_LIMIT: usize = 16 << 20;
const LINE_LIMIT: usize = 16 << 10;
const SAMPLE_LIMIT: usize = 4096;

#[derive(Debug, PartialEq)]
pub struct Sample {
    pub name: &'static str,
    labels: Vec<(&'static str, String)>,
    pub value: f64,
}

impl Sample {
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, value)| value.as_str())
    }
}

pub struct Scanner {
    names: &'static [&'static str],
    labels: &'static [&'static str],
    /// The start of a line that the last chunk left unfinished.
    partial: Vec<u8>,
    samples: Vec<Sample>,
    overflowed: bool,
}

impl Scanner {
    pub fn new(names: &'static [&'static str], labels: &'static [&'static str]) -> Self {
        Self {
            names,
            labels,
            partial: Vec::new(),
            samples: Vec::new(),
            overflowed: false,
        }
    }

    pub fn feed(&mut self, mut chunk: &[u8]) {
        while let Some(end) = memchr(b'\n', chunk) {
            if self.partial.is_empty() {
                self.line(&chunk[..end]);
            } else {
                self.hold(&chunk[..end]);
                let line = std::mem::take(&mut self.partial);
                self.line(&line);
            }
            chunk = &chunk[end + 1..];
        }
        self.hold(chunk);
    }

    /// `None` if some wanted series had to be dropped: a part of a sum would look like a reset.
    pub fn finish(mut self) -> Option<Vec<Sample>> {
        let line = std::mem::take(&mut self.partial);
        self.line(&line);
        (!self.overflowed).then_some(self.samples)
    }

    fn hold(&mut self, bytes: &[u8]) {
        let room = (LINE_LIMIT + 1).saturating_sub(self.partial.len());
        self.partial
            .extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn line(&mut self, line: &[u8]) {
        let Some(end) = memchr::memchr3(b'{', b' ', b'\t', line) else {
            return;
        };
        let Some(name) = self
            .names
            .iter()
            .find(|name| name.as_bytes() == &line[..end])
        else {
            return;
        };
        if line.len() > LINE_LIMIT || self.samples.len() == SAMPLE_LIMIT {
            self.overflowed = true;
        } else if let Some(sample) = str::from_utf8(&line[end..])
            .ok()
            .and_then(|rest| self.sample(name, rest))
        {
            self.samples.push(sample);
        }
    }

    fn sample(&self, name: &'static str, text: &str) -> Option<Sample> {
        let mut labels = Vec::new();
        let mut rest = text.trim_start();
        if let Some(mut inside) = rest.strip_prefix('{') {
            rest = loop {
                inside = inside.trim_start_matches([' ', ',']);
                if let Some(after) = inside.strip_prefix('}') {
                    break after;
                }
                let (key, quoted) = inside.split_once('=')?;
                let (value, after) = unquote(quoted.trim_start())?;
                labels.extend(
                    self.labels
                        .iter()
                        .find(|label| **label == key.trim())
                        .map(|label| (*label, value)),
                );
                inside = after;
            };
        }
        let value = rest
            .split_whitespace()
            .next()?
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite())?;
        Some(Sample {
            name,
            labels,
            value,
        })
    }
}

fn unquote(text: &str) -> Option<(String, &str)> {
    let mut characters = text.strip_prefix('"')?.chars();
    let mut value = String::new();
    loop {
        match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => value.push(
                characters
                    .next()
                    .map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
            ),
            character => value.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(chunks: &[&[u8]]) -> Option<Vec<(Option<String>, f64)>> {
        let mut scanner = Scanner::new(&["a:b"], &["m"]);
        chunks.iter().for_each(|chunk| scanner.feed(chunk));
        Some(
            scanner
                .finish()?
                .iter()
                .map(|sample| (sample.label("m").map(str::to_owned), sample.value))
                .collect(),
        )
    }

    #[test]
    fn a_page_reads_the_same_wherever_it_is_split() {
        let page = b"# HELP a:b x\na:b_sum 9\na:b{x=\"} 7\",m=\"q\\\"r\",} 1.5e3 1700000000\r\na:b NaN\na:b{m=\"open 3\na:b 2";
        for at in 0..page.len() {
            let (first, second) = page.split_at(at);
            assert_eq!(
                scan(&[first, second]),
                Some(vec![(Some("q\"r".into()), 1500.0), (None, 2.0)]),
                "{at}"
            );
        }
    }

    #[test]
    fn only_wanted_series_count_against_the_limits() {
        let long = "x".repeat(10 * LINE_LIMIT);
        assert_eq!(
            scan(&[b"other ", long.as_bytes(), b"\na:b 1"]),
            Some(vec![(None, 1.0)])
        );
        assert_eq!(scan(&[b"a:b{m=\"", long.as_bytes(), b"\"} 1"]), None);
        assert_eq!(scan(&["a:b 1\n".repeat(SAMPLE_LIMIT + 1).as_bytes()]), None);
    }
}
