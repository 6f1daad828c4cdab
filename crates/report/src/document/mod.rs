//! A report as blocks, so that the terminal and the page say the same things in the same words.
//!
//! Blocks hold plain text. Each renderer makes it safe for its own medium.

mod axis;
mod html;
mod states;
mod svg;
mod text;

pub use axis::Axis;
pub(crate) use html::{blocks, standalone};

pub(crate) const STYLE: &str = include_str!("page.css");

#[derive(Default)]
pub struct Document {
    pub title: String,
    pub blocks: Vec<Block>,
}

pub enum Block {
    /// An answer, and the lines that complete it.
    Answer(Vec<String>),
    Lines(Vec<String>),
    /// Something that limits how far the answer can be trusted.
    Caveat(String),
    Heading(String),
    Facts(Vec<(&'static str, String)>),
    Table(Table),
    Chart(Chart),
    HeatMap(HeatMap),
    /// A title, and a tool's output, which a page folds away.
    Raw(&'static str, String),
    /// Too long or too detailed for a terminal.
    PageOnly(Vec<Block>),
    /// What a page says at more length, or in another order.
    TerminalOnly(Vec<Block>),
    /// Things to do, the most rewarding first.
    Actions(Vec<Action>),
    Bars(Bars),
    StateMap(StateMap),
}

pub struct Action {
    pub title: String,
    pub worth: String,
    pub evidence: String,
    pub fix: String,
    pub devices: String,
}

pub struct Bars {
    pub title: String,
    /// The names of up to four states.
    pub legend: Vec<&'static str>,
    /// A name, its size in each state, and its total in words.
    pub rows: Vec<(String, Vec<f64>, String)>,
}

pub struct StateMap {
    pub title: String,
    pub x: Axis,
    pub legend: Vec<&'static str>,
    /// Each cell is a place in the legend, or empty.
    pub rows: Vec<(String, Vec<Option<usize>>)>,
}

pub struct Table {
    pub head: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// How many columns hold words. The rest hold figures, and are set flush right.
    pub words: usize,
}

pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    /// A terminal shows the first.
    pub series: Vec<Series>,
    pub marks: Vec<Mark>,
}

/// A labelled point, or without `y` a labelled rule.
pub struct Mark {
    pub x: f64,
    pub y: Option<f64>,
    pub label: String,
}

pub struct Series {
    pub name: String,
    pub style: Style,
    /// A value that is not known breaks the line.
    pub points: Vec<(f64, Option<f64>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Main,
    Second,
    Reference,
    Dots,
    /// Dots that stand out.
    Faults,
    /// Dots whose height means nothing.
    Events {
        are_faults: bool,
    },
    /// One of several alike, by its place among them.
    OneOf(usize),
}

pub struct HeatMap {
    pub title: String,
    pub x: Axis,
    /// Each cell is from 0 to 1.
    pub rows: Vec<(String, Vec<f64>)>,
    /// What 0 and 1 stand for.
    pub scale: [String; 2],
}

impl Document {
    pub fn push(&mut self, block: Block) {
        self.blocks.push(block);
    }

    pub fn heading(&mut self, text: impl Into<String>) {
        self.push(Block::Heading(text.into()));
    }

    pub fn line(&mut self, text: impl Into<String>) {
        match self.blocks.last_mut() {
            Some(Block::Lines(lines)) => lines.push(text.into()),
            _ => self.push(Block::Lines(vec![text.into()])),
        }
    }

    pub fn caveats(&self) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter_map(|block| {
            if let Block::Caveat(text) = block {
                Some(&**text)
            } else {
                None
            }
        })
    }

    pub fn caveat(&mut self, text: impl Into<String>) {
        self.push(Block::Caveat(text.into()));
    }
}

impl Table {
    pub fn new(head: &[&str], words: usize) -> Self {
        Self {
            head: head.iter().map(|name| (*name).to_owned()).collect(),
            rows: Vec::new(),
            words,
        }
    }

    /// From rows of cells, each under its heading. A column that no row has a value for is left out.
    pub fn of_known(rows: Vec<Vec<(&str, Option<String>)>>, words: usize) -> Self {
        let first = rows.first().map_or(&[][..], Vec::as_slice);
        let kept = Vec::from_iter(
            (0..first.len()).filter(|at| rows.iter().any(|row| row[*at].1.is_some())),
        );
        let cells = |row: &Vec<(&str, Option<String>)>| {
            kept.iter()
                .map(|at| row[*at].1.clone().unwrap_or("-".into()))
                .collect()
        };
        Self {
            head: kept.iter().map(|at| first[*at].0.into()).collect(),
            rows: rows.iter().map(cells).collect(),
            words,
        }
    }
}

impl Series {
    /// Values at the middles of equal columns from 0 to `length`.
    pub fn even(name: &str, style: Style, length: f64, values: Vec<Option<f64>>) -> Self {
        let width = length / values.len() as f64;
        let points = values
            .into_iter()
            .enumerate()
            .map(|(at, value)| ((at as f64 + 0.5) * width, value));
        Self {
            name: name.into(),
            style,
            points: points.collect(),
        }
    }

    pub fn level(name: &str, x: &Axis, value: f64) -> Self {
        let points = vec![(x.range.start, Some(value)), (x.range.end, Some(value))];
        Self {
            name: name.into(),
            style: Style::Reference,
            points,
        }
    }

    pub fn highest(all: &[Self]) -> f64 {
        all.iter()
            .flat_map(|series| &series.points)
            .filter_map(|point| point.1)
            .fold(0.0, f64::max)
    }
}
