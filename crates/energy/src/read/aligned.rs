//! Tables that are lined up with spaces: `nvidia-smi dmon`, `dcgmi dmon`, `amd-smi monitor`.

use std::sync::Arc;
use std::time::Duration;

use wattchdog_text::number::{self, Mark};
use wattchdog_text::stream::{Stream, text};

use super::columns::Columns;
use super::rows::Rows;
use super::series::Collector;
use super::{Log, Meaning, Options, blocks};
use crate::Fault;

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    NvidiaSmi,
    Dcgmi,
    Other,
}

pub struct Table {
    tool: Tool,
    header_line: usize,
    names: Vec<String>,
    sample: Vec<Vec<String>>,
}

impl Table {
    pub fn find(head: &str) -> Option<Self> {
        head.lines()
            .take(30)
            .enumerate()
            .find_map(|(header_line, line)| {
                let words: Vec<String> = line
                    .trim_start_matches(['#', ' '])
                    .split_whitespace()
                    .map(str::to_lowercase)
                    .collect();
                let has = |word: &str| words.iter().any(|other| other == word);
                let tool = match words.first()?.as_str() {
                    _ if line.contains([',', ';', '|']) => return None,
                    "entity" => Tool::Dcgmi,
                    "gpu" | "date" | "time" if line.trim_start().starts_with('#') && has("gpu") => {
                        Tool::NvidiaSmi
                    }
                    _ if !line.contains('\t')
                        && words.len() > 1
                        && words.iter().any(|word| Meaning::of(word).is_some()) =>
                    {
                        Tool::Other
                    }
                    _ => return None,
                };
                let names: Vec<String> = words
                    .iter()
                    .map(|word| tool.name(word).to_owned())
                    .collect();
                let lines = head.lines().skip(header_line + 1).take(500);
                let rows = lines.filter_map(|line| tool.cells(line.as_bytes()));
                let sample: Vec<Vec<String>> = rows
                    .map(|cells| cells.iter().map(|cell| text(cell).into()).collect())
                    .collect();
                let fits = sample.first().is_some_and(|row| {
                    row.len() == names.len() && !row.concat().contains([',', ';'])
                });
                (fits || tool != Tool::Other).then_some(Self {
                    tool,
                    header_line,
                    names,
                    sample,
                })
            })
    }
}

impl Tool {
    fn name(self, word: &str) -> &str {
        match (self, word) {
            (Self::NvidiaSmi, "pwr") => "power.draw [W]",
            (Self::NvidiaSmi, "sm") | (Self::Other, "gfx%" | "gfx") => "utilization.gpu [%]",
            (Self::Dcgmi, "power") => "DCGM_FI_DEV_POWER_USAGE",
            (Self::Dcgmi, "powinst") => "DCGM_FI_DEV_POWER_USAGE_INSTANT",
            (Self::Dcgmi, "totec") => "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
            (Self::Dcgmi, "gputl") => "DCGM_FI_DEV_GPU_UTIL",
            (Self::Dcgmi, "gract") => "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
            _ => word,
        }
    }

    /// `None` for a header, its units, or a row that is not a whole card's.
    fn cells(self, line: &[u8]) -> Option<Vec<&[u8]>> {
        let mut words: Vec<&[u8]> = line
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty())
            .collect();
        let has_digit = |word: &&[u8]| word.iter().any(u8::is_ascii_digit);
        match self {
            _ if words.first()?.starts_with(b"#") => return None,
            // Other entities are a card's MIG slices, or no card.
            Self::Dcgmi if words.remove(0).eq_ignore_ascii_case(b"GPU") => {}
            Self::Dcgmi => return None,
            _ if !words.iter().any(has_digit) => return None,
            Self::NvidiaSmi => {}
            Self::Other => {
                let is_unit = |word: &&[u8]| {
                    matches!(
                        &*text(word),
                        "W" | "%" | "°C" | "C" | "MHz" | "MB" | "GB" | "Mb/s"
                    )
                };
                words.retain(|word| !is_unit(word));
            }
        }
        words
            .iter()
            .any(|word| number::parse(&text(word), Mark::Point).is_ok())
            .then_some(words)
    }
}

pub fn read(stream: Stream<'_>, table: &Table, options: &Options) -> Result<Log, Fault> {
    let Table {
        tool,
        header_line,
        names,
        sample,
    } = table;
    let columns = Columns {
        names: names.clone(),
        sample,
        mark: Mark::Point,
        strict: false,
    };
    let listing = columns.listing();
    let plan = Arc::new(
        columns
            .plan(options)
            .map_err(|fault| fault.after(*header_line))?,
    );
    let (format, advice) = match tool {
        Tool::NvidiaSmi => ("nvidia-smi dmon", "log with `nvidia-smi dmon -s pu -o DT`"),
        Tool::Dcgmi => ("dcgmi dmon", "log with `dcgmi dmon -e 155,203`"),
        Tool::Other => ("aligned table", "name one with --power-column"),
    };
    if !plan.has_power() {
        return Err(Fault::new("this has no power column")
            .after(*header_line)
            .help(format!("{listing}; {advice}")));
    }
    let collector = Collector::default();
    let notes = blocks::read_lines(stream, header_line + 1, options, &collector, || {
        let mut rows = Rows::new(plan.clone(), &collector, options);
        move |line: &[u8], readings: &mut _| match tool.cells(line) {
            None => Ok(()),
            Some(cells)
                if cells.len() == names.len()
                    || cells.len() > names.len() && *tool == Tool::Other =>
            {
                rows.row(&cells[..names.len()], readings)
            }
            Some(cells) if text(cells[0]).eq_ignore_ascii_case(&names[0]) => Ok(()),
            Some(cells) => Err(Fault::new(format!(
                "this has {} cells, where the header has {}",
                cells.len(),
                names.len()
            ))),
        }
    })?;
    let usual_interval = (*tool == Tool::NvidiaSmi).then_some(Duration::from_secs(1));
    Ok(Log {
        usual_interval,
        ..collector.finish(format, notes)
    })
}
