//! Rows as CSV.

use serde::Serialize;

/// A spreadsheet would run a cell that begins like a formula.
pub fn text(name: &str) -> String {
    let name = wattchdog_text::display::inert(name);
    if name.trim_start().starts_with(['=', '+', '-', '@']) {
        format!("'{name}")
    } else {
        name
    }
}

/// The header is that of the rows' fields. `named` gives each row its first two cells.
pub fn write<R: Serialize>(named: impl IntoIterator<Item = (&'static str, String, R)>) -> String {
    #[derive(Serialize)]
    struct Name {
        row: &'static str,
        name: String,
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    for (row, name, figures) in named {
        writer
            .serialize((
                Name {
                    row,
                    name: text(&name),
                },
                figures,
            ))
            .expect("rows are flat, and memory takes any write");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// Its cells must have been through [`text`] where they hold anyone's words.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    lines([header.map(String::from)].into_iter().chain(rows))
}

/// A part of a [`table`].
pub fn lines<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row).expect("memory takes any write");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}
