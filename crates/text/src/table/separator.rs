//! Which character parts a table's cells.

use super::{LOOKED_AT, rows};

/// A comma comes last, since it may be a decimal mark.
const CANDIDATES: [u8; 4] = [b'\t', b';', b'|', b','];

/// How a separator cuts the first lines: so many `rows` have the commonest `width`.
#[derive(Clone, Copy, Default)]
struct Cut {
    rows: usize,
    width: usize,
}

/// The one that cuts most lines into the same number of cells.
pub fn find(head: &str) -> u8 {
    let first_line = head.lines().next().unwrap_or_default();
    if let Some([named]) = first_line
        .trim_matches('"')
        .strip_prefix("sep=")
        .map(str::as_bytes)
    {
        return *named;
    }
    let end = memchr::memchr_iter(b'\n', head.as_bytes())
        .nth(LOOKED_AT)
        .unwrap_or(head.len());
    let bare = without_quoted_cells(&head[..end]);
    let cuts = CANDIDATES.map(|separator| cut(&bare, separator));
    let [.., comma] = cuts;
    let most = cuts.iter().map(|cut| cut.rows).max().unwrap_or(0);
    for (separator, cut) in CANDIDATES.into_iter().zip(cuts) {
        // It stands inside a cell of each row, and so the header lacks it.
        let is_in_cells = comma.rows > cut.rows && comma.width > cut.width;
        if most > 0 && cut.rows * 10 >= most * 8 && !is_in_cells {
            return separator;
        }
    }
    b','
}

fn cut(head: &str, separator: u8) -> Cut {
    let mut widths = Vec::from_iter(
        rows(head, separator, LOOKED_AT)
            .iter()
            .map(|(_, cells)| cells.len()),
    );
    widths.retain(|width| *width > 1);
    widths.sort_unstable();
    let commonest = widths.chunk_by(|a, b| a == b).max_by_key(|run| run.len());
    commonest.map_or(Cut::default(), |run| Cut {
        rows: run.len(),
        width: run[0],
    })
}

/// The text with a letter in place of each quoted cell, whichever separator stands before it.
fn without_quoted_cells(mut rest: &str) -> String {
    let mut bare = String::new();
    while let Some((before, inside)) = rest.split_once('"') {
        bare += before;
        let last = bare.trim_end_matches(' ').bytes().next_back();
        let opens_a_cell = last.is_none_or(|byte| byte == b'\n' || CANDIDATES.contains(&byte));
        rest = if opens_a_cell {
            after_quoted(inside).unwrap_or(inside)
        } else {
            inside
        };
        bare.push('x');
    }
    bare + rest
}

/// What follows the closing quote. Two quotes together stand for one, and close nothing.
fn after_quoted(mut inside: &str) -> Option<&str> {
    loop {
        let (_, after) = inside.split_once('"')?;
        match after.strip_prefix('"') {
            Some(more) => inside = more,
            None => return Some(after),
        }
    }
}
