//! Cuts a block of lines into cells.

use memchr::{memchr, memchr_iter};

use super::scan::CellEnds;

/// Calls `visit` with each row's line, from 0, and its cells, which are not trimmed.
#[inline]
pub fn for_each_row<E>(
    block: &[u8],
    separator: u8,
    mut visit: impl FnMut(usize, &[&[u8]]) -> Result<(), E>,
) -> Result<(), E> {
    if memchr(b'"', block).is_some() {
        return with_quotes(block, separator, &mut visit);
    }
    let (mut cells, mut start, mut line) = (Vec::new(), 0, 0);
    let (whole, rest) = block.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    for (index, chunk) in whole.iter().chain([&last]).enumerate() {
        let mut ends = ends(chunk, separator);
        while ends != 0 {
            let end = index * 64 + ends.trailing_zeros() as usize;
            ends &= ends - 1;
            cells.push(&block[start..end]);
            start = end + 1;
            if block[end] == b'\n' {
                visit(line, &cells)?;
                cells.clear();
                line += 1;
            }
        }
    }
    if start < block.len() || !cells.is_empty() {
        cells.push(&block[start..]);
        visit(line, &cells)?;
    }
    Ok(())
}

/// One bit for each byte that ends a cell.
#[inline]
fn ends(chunk: &[u8; 64], separator: u8) -> u64 {
    chunk
        .as_chunks::<16>()
        .0
        .iter()
        .enumerate()
        .fold(0, |bits, (index, part)| {
            bits | u64::from(CellEnds::new(separator).within(part)) << (index * 16)
        })
}

type Visit<'a, E> = dyn FnMut(usize, &[&[u8]]) -> Result<(), E> + 'a;

fn with_quotes<E>(block: &[u8], separator: u8, visit: &mut Visit<'_, E>) -> Result<(), E> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(block);
    let (mut record, mut counted, mut line) = (csv::ByteRecord::new(), 0, 0);
    // A flexible reader of bytes in memory has no way to fail.
    while reader.read_byte_record(&mut record).unwrap_or(false) {
        // The reader's position is before any empty lines that it skipped.
        let before = record
            .position()
            .map_or(counted, |position| position.byte() as usize);
        let start = before
            + block[before..]
                .iter()
                .take_while(|byte| matches!(byte, b'\r' | b'\n'))
                .count();
        line += memchr_iter(b'\n', &block[counted..start]).count();
        counted = start;
        visit(line, &record.iter().map(unquote).collect::<Vec<_>>())?;
    }
    Ok(())
}

/// The reader leaves the quotes on a cell that has a space before them.
fn unquote(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inside @ .., b'"'] => inside,
        _ => cell,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(block: &str) -> Vec<(usize, String)> {
        let mut rows = Vec::new();
        let _ = for_each_row(block.as_bytes(), b';', |line, cells| -> Result<(), ()> {
            let cells: Vec<_> = cells
                .iter()
                .map(|cell| str::from_utf8(cell).unwrap().trim())
                .collect();
            rows.extend(Some((line, cells.join("|"))).filter(|row| !row.1.is_empty()));
            Ok(())
        });
        rows
    }

    #[test]
    fn quotes_change_neither_cells_nor_line_numbers() {
        for length in 0..140 {
            let long = "x".repeat(length);
            let expected = [(0, format!("{long}|b")), (2, "c|".into()), (3, "d".into())];
            assert_eq!(rows(&format!("{long};b\r\n\r\nc;\nd")), expected);
            assert_eq!(rows(&format!("{long}; \"b\"\r\n\r\n\"c\";\nd")), expected);
        }
        assert_eq!(rows("\"a;\nb\"\nc"), [(0, "a;\nb".into()), (2, "c".into())]);
    }
}
