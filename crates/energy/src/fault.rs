use std::fmt;

use wattchdog_text::display::excerpt;
use wattchdog_text::stamp::StampError;

/// Why input cannot be used. Whoever opened the file puts its name in front.
#[derive(Clone, Debug, PartialEq)]
pub struct Fault(Box<Details>);

#[derive(Clone, Debug, PartialEq)]
struct Details {
    /// From 0.
    line: Option<usize>,
    cause: String,
    help: Option<String>,
}

impl Fault {
    pub fn new(cause: impl Into<String>) -> Self {
        Self(Box::new(Details {
            line: None,
            cause: cause.into(),
            help: None,
        }))
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Counts `lines` more before the place of the fault.
    pub fn after(mut self, lines: usize) -> Self {
        self.0.line = Some(self.0.line.unwrap_or(0) + lines);
        self
    }

    pub fn advice(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    pub fn in_file(&self, name: &str) -> String {
        match self.0.line {
            Some(_) => format!("{name}, {self}"),
            None => format!("{name}: {self}"),
        }
    }

    pub(crate) fn cell(cell: &str, why: impl fmt::Display) -> Self {
        Self::new(format!("{:?} {why}", excerpt(cell, 60)))
    }

    pub(crate) fn time(cell: &str, error: &StampError) -> Self {
        let fault = Self::cell(cell, error);
        match error {
            StampError::Ambiguous(..) => fault.help("pass --date-order dmy or --date-order mdy"),
            StampError::Rounded => {
                fault.help("export the file again, with the times at their full length")
            }
            StampError::NoYear | StampError::Unreadable => fault,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.0.line {
            write!(out, "line {}: ", line + 1)?;
        }
        out.write_str(&self.0.cause)
    }
}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::UnexpectedEof => Self::new("this gzip file is cut off")
                .help("`zcat FILE | wattchdog audit -` reads what there is"),
            _ => Self::new(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        let text = error.to_string();
        let cause = text
            .rsplit_once(" at line ")
            .map_or(&*text, |(cause, _)| cause);
        Self::new(format!("this JSON cannot be read: {}", excerpt(cause, 120)))
            .after(error.line().saturating_sub(1))
    }
}
