//! Sorts `NODE: LINE` output by node, as pdsh and clush print it.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use wattchdog_control::gate::Report;
use wattchdog_health::read::CUT;

/// Of one node in one phase. An XML report of eight GPUs has about 250 kB.
pub(super) const NODE_LIMIT: usize = 8 << 20;

pub struct Sorter {
    /// `None` for a short name that two nodes share.
    places: HashMap<String, Option<usize>>,
    pub reports: Vec<Report>,
    /// The last line that was no node's.
    pub stray: String,
}

impl Sorter {
    pub fn new(names: &[String]) -> Self {
        let mut places = HashMap::new();
        // pdsh drops the domain from its labels.
        for (place, short) in names
            .iter()
            .enumerate()
            .filter_map(|(place, name)| Some((place, name.split_once('.')?.0)))
        {
            places
                .entry(short.to_owned())
                .and_modify(|place| *place = None)
                .or_insert(Some(place));
        }
        for (place, name) in names.iter().enumerate() {
            places.insert(name.clone(), Some(place));
        }
        Self {
            places,
            reports: vec![Report::default(); names.len()],
            stray: String::new(),
        }
    }

    pub fn read(&mut self, mut output: impl BufRead) -> io::Result<()> {
        let mut line = Vec::new();
        while output
            .by_ref()
            .take(NODE_LIMIT as u64 + 1)
            .read_until(b'\n', &mut line)?
            > 0
        {
            if line.len() > NODE_LIMIT {
                output.skip_until(b'\n')?;
            }
            self.line(
                String::from_utf8_lossy(&line)
                    .trim_start_matches('\u{feff}')
                    .trim_end_matches(['\r', '\n']),
            );
            line.clear();
        }
        Ok(())
    }

    fn labelled<'a>(&self, line: &'a str) -> Option<(usize, &'a str)> {
        let (label, rest) = line.split_once(':')?;
        let place = self
            .places
            .get(label)
            .or_else(|| self.places.get(&label.trim().to_lowercase()))?;
        Some(((*place)?, rest.strip_prefix(' ').unwrap_or(rest)))
    }

    fn line(&mut self, line: &str) {
        let remark = line
            .split_once(": ")
            .filter(|(tool, _)| tool.starts_with("pdsh@") || *tool == "clush");
        match (
            self.labelled(line),
            remark.and_then(|(_, rest)| self.labelled(rest)),
        ) {
            (Some((place, rest)), _) => {
                let text = &mut self.reports[place].text;
                if text.len() + rest.len() < NODE_LIMIT && !text.ends_with(CUT) {
                    text.extend([rest, "\n"]);
                } else if !text.ends_with(CUT) {
                    text.push_str(CUT);
                    self.reports[place].remark =
                        Some(format!("it printed more than {} MiB", NODE_LIMIT >> 20));
                }
            }
            (None, Some((place, rest))) => {
                _ = self.reports[place]
                    .remark
                    .get_or_insert_with(|| rest.to_owned())
            }
            (None, None) if line.trim().is_empty() => {}
            (None, None) => self.stray = line[..line.floor_char_boundary(4096)].to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sorted(names: &[&str], output: &str) -> Sorter {
        let mut sorter = Sorter::new(&Vec::from_iter(names.iter().map(ToString::to_string)));
        sorter.read(output.as_bytes()).unwrap();
        sorter
    }

    #[test]
    fn lines_go_to_their_own_node_and_never_to_one_with_a_like_name() {
        let output = "gpu-1: a: b\r\ngpu-10:   c\nGPU-1:\ngpu-100: stranger\nip-1: d\nip-2: shared\nip-2.west: e\n\
            pdsh@head: gpu-10: ssh exited with exit code 255\nclush: ip-2.east: command timeout\ngpu-1: last";
        let sorter = sorted(
            &["gpu-1", "gpu-10", "ip-1.east", "ip-2.east", "ip-2.west"],
            output,
        );
        let found = Vec::from_iter(
            sorter
                .reports
                .iter()
                .map(|report| (&*report.text, report.remark.as_deref())),
        );
        let failed = Some("ssh exited with exit code 255");
        assert_eq!(
            found,
            [
                ("a: b\n\nlast\n", None),
                ("  c\n", failed),
                ("d\n", None),
                ("", Some("command timeout")),
                ("e\n", None)
            ]
        );
        assert_eq!(sorter.stray, "ip-2: shared");
    }

    #[test]
    fn a_node_that_floods_is_cut_off_alone() {
        let sorter = sorted(
            &["a", "b"],
            &format!(
                "a: {}b: no\nb: yes\na: more\n",
                "x".repeat(NODE_LIMIT + 100)
            ),
        );
        assert!(sorter.reports[0].text.ends_with(CUT) && sorter.reports[0].remark.is_some());
        assert_eq!(sorter.reports[1].text, "yes\n");
    }
}
