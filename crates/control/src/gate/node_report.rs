//! What one node printed in one check, whatever carried it.

use wattchdog_health::checks::{CommandEnd, Tool, ToolOutput};

/// More than any phase of an agent has.
const MOST_PARTS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub text: String,
    /// The tools whose output `text` holds, in order. Empty if the carrier does not know, as pdsh does not.
    pub parts: Vec<ReportPart>,
    /// What the carrier says went wrong on this node, such as an exit status.
    pub remark: Option<String>,
    /// The carrier knows that no more will come, so the node need not wait for the others.
    pub is_final: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReportPart {
    pub tool: Tool,
    pub end: CommandEnd,
    pub bytes: usize,
}

impl Report {
    /// Changes if more is printed.
    pub(super) fn size(&self) -> usize {
        self.text.len() + self.remark.as_ref().map_or(0, String::len)
    }

    /// Each part with its text. `None` unless the parts account for all of the text.
    pub fn split(&self) -> Option<Vec<(&ReportPart, &str)>> {
        if !(1..=MOST_PARTS).contains(&self.parts.len()) {
            return None;
        }
        let mut rest = self.text.as_str();
        let mut parts = Vec::new();
        for part in &self.parts {
            let (text, after) = rest.split_at_checked(part.bytes)?;
            parts.push((part, text));
            rest = after;
        }
        rest.is_empty().then_some(parts)
    }

    /// `None` if the tools are not known, or if one never ran. A `chroot` that fails says nothing of a driver.
    pub(super) fn tool_outputs(&self) -> Option<Vec<ToolOutput>> {
        let output = |(part, text): (&ReportPart, &str)| {
            let has_run = !matches!(
                part.end,
                CommandEnd::NotStarted(_) | CommandEnd::Exited(125..=127)
            );
            has_run.then(|| ToolOutput {
                tool: part.tool.clone(),
                name: String::new(),
                end: part.end.clone(),
                text: text.into(),
                summary: self
                    .remark
                    .clone()
                    .unwrap_or("the tool's output is of no known format".into()),
            })
        };
        self.split()?.into_iter().map(output).collect()
    }
}
