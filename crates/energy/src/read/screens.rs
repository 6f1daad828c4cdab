//! What the vendors' tools print for people, once or in a loop: `nvidia-smi`, `nvidia-smi -q` and
//! `amd-smi metric`. The time and the card stand on lines above the reading.

use wattchdog_text::stamp::{self, Clock};
use wattchdog_text::stream::{Stream, text};

use super::blocks::{self, Batch, Shape};
use super::rows::Records;
use super::series::Collector;
use super::{Log, Options};
use crate::Fault;

/// `nvidia-smi -q` says a great deal about a card before it comes to its power.
const LINES_LOOKED_AT: usize = 400;
const UTILISATION: &str = "utilization.gpu [%]";
const POWER: &str = "power.draw [W]";

/// A column's name, and a cell.
type Field<'a> = (&'static str, &'a str);

#[derive(Clone, Copy)]
pub enum Screen {
    /// `nvidia-smi`'s boxed table.
    Boxed,
    /// Indented lines of `name: value` under each card.
    Listing,
}

impl Screen {
    pub fn of(head: &str) -> Option<Self> {
        [Self::Boxed, Self::Listing].into_iter().find(|screen| {
            let mut place = Place::default();
            head.lines()
                .take(LINES_LOOKED_AT)
                .any(|line| !place.read(*screen, line).is_empty())
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Boxed => "nvidia-smi table",
            Self::Listing => "nvidia-smi or amd-smi listing",
        }
    }
}

/// What the lines so far have said.
#[derive(Default)]
struct Place {
    /// A date that no table has followed yet.
    date_above: Option<String>,
    time: Option<String>,
    card: Option<String>,
    section: String,
}

impl Place {
    /// The readings on this line.
    fn read<'a>(&mut self, screen: Screen, line: &'a str) -> Vec<Field<'a>> {
        match screen {
            Screen::Boxed => self.boxed(line.trim()),
            Screen::Listing => Vec::from_iter(self.listing(line)),
        }
    }

    fn boxed<'a>(&mut self, line: &'a str) -> Vec<Field<'a>> {
        let Some(row) = line.strip_prefix('|') else {
            let stamp = stamp::Format::default().parse(line.as_bytes());
            if stamp.is_ok_and(|stamp| stamp.clock <= Clock::Local) {
                self.date_above = Some(line.into());
            }
            return Vec::new();
        };
        if row.contains("NVIDIA-SMI") {
            self.time = self.date_above.take();
        }
        let [left, middle, right, ..] = Vec::from_iter(row.split('|'))[..] else {
            return Vec::new();
        };
        // A card's first row has its index and its bus id. Its second has `33W / 350W`.
        let index = left
            .split_whitespace()
            .next()
            .filter(|word| word.parse::<u16>().is_ok());
        let has_bus_id = middle.matches(':').count() == 2;
        if let Some(index) = index.filter(|_| has_bus_id) {
            self.card = Some(index.into());
            self.section = "card".into();
            return Vec::new();
        }
        if std::mem::take(&mut self.section).is_empty() {
            return Vec::new();
        }
        let Some((up_to_draw, _cap)) = left.rsplit_once(" /") else {
            return Vec::new();
        };
        let draw = up_to_draw
            .split_whitespace()
            .next_back()
            .unwrap_or_default();
        let busy = right.split_whitespace().next().unwrap_or_default();
        vec![(POWER, draw), (UTILISATION, busy)]
    }

    fn listing<'a>(&mut self, line: &'a str) -> Option<Field<'a>> {
        // `GPU: 0`, or `GPU 00000000:31:00.0`.
        let card = line
            .strip_prefix("GPU")
            .map(|rest| rest.trim_matches([':', ' ', '\r']));
        let is_id = |card: &&str| {
            !card.is_empty()
                && card
                    .chars()
                    .all(|c| c.is_ascii_hexdigit() || ":.".contains(c))
        };
        if let Some(card) = card.filter(is_id) {
            self.card = Some(card.into());
            return None;
        }
        let (name, value) = line.split_once(':').unwrap_or((line, ""));
        let name = name.trim().to_lowercase();
        let value = value.trim();
        if value.is_empty() {
            self.section = name;
            return None;
        }
        if name == "timestamp" {
            self.time = Some(value.into());
        }
        self.card.as_ref()?;
        // A module and a card's memory have a "Power Draw" too.
        let column = match (&*self.section, &*name) {
            ("power readings" | "gpu power readings", "power draw") => POWER,
            ("power readings" | "gpu power readings", "average power draw") => {
                "power.draw.average [W]"
            }
            ("power readings" | "gpu power readings", "instantaneous power draw") => {
                "power.draw.instant [W]"
            }
            (_, "socket_power" | "current_socket_power") => "socket_power [W]",
            (_, "average_socket_power") => "average_socket_power [W]",
            ("utilization", "gpu") | (_, "gfx_activity" | "gfx_usage") => UTILISATION,
            _ => return None,
        };
        Some((column, value))
    }
}

pub fn read(stream: Stream<'_>, screen: Screen, options: &Options) -> Result<Log, Fault> {
    let collector = Collector::default();
    let shape = Shape {
        first_line: 0,
        quoted: false,
        sequential: true,
    };
    let notes = blocks::read(stream, shape, options, &collector, || {
        let mut records = Records::new(&collector, options);
        let mut place = Place::default();
        move |block: &[u8], batch: &mut Batch| {
            for (number, line) in block.split_inclusive(|byte| *byte == b'\n').enumerate() {
                let line = text(line);
                let mut fields = place.read(screen, line.trim_end());
                // A last line without its end may be cut inside a number, and then lacks its unit.
                let is_cut =
                    |field: &Field| field.1.ends_with(|c: char| c.is_ascii_digit() || c == '.');
                if fields.is_empty() || !line.ends_with('\n') && fields.iter().any(is_cut) {
                    continue;
                }
                fields.extend(place.card.as_deref().map(|card| ("gpu", card)));
                fields.extend(place.time.as_deref().map(|time| ("timestamp", time)));
                batch.line(number, |readings| records.record(&fields, readings))?;
            }
            Ok(())
        }
    })?;
    Ok(collector.finish(screen.name(), notes))
}
