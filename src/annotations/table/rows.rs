//! Splitting text into rows and cells.

use super::axes::names_axes;
use crate::Result;
use crate::annotations::values::{number, quoted};

/// In the order in which they are preferred.
pub const SEPARATORS: [u8; 5] = *b"\t;|, ";
/// The separator is chosen by this many lines.
const SAMPLE_LINES: usize = 200;
/// A spreadsheet takes a cell that starts with one of these for a formula, and we take `#` for a comment.
const UNSAFE_STARTS: [char; 7] = ['=', '+', '-', '@', '\t', '\r', '#'];

/// A row of a table, or an item of a JSON list.
pub struct Row {
    /// Its line, counted from 1, or its index in the list.
    pub number: u64,
    pub cells: Vec<String>,
    is_item: bool,
}

impl Row {
    pub fn item(index: usize, cells: Vec<String>) -> Self {
        Self { number: index as u64, cells, is_item: true }
    }

    /// A row that ends early has empty cells after its end.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// Whether a cell is this text, in any letter case.
    pub fn has(&self, text: &str) -> bool {
        self.cells.iter().any(|cell| cell.eq_ignore_ascii_case(text))
    }

    /// The columns that hold a number.
    pub fn numeric_columns(&self) -> Vec<usize> {
        (0..self.cells.len()).filter(|&column| number(self.cell(column)).is_some()).collect()
    }

    /// Such as "line 7", for a message.
    pub fn place(&self) -> String {
        format!("{} {}", if self.is_item { "item" } else { "line" }, self.number)
    }

    /// A decimal comma in a comma-separated table makes a row too long.
    pub fn check_width(&self, width: usize) -> Result<()> {
        if self.cells.iter().skip(width).all(String::is_empty) {
            return Ok(());
        }
        Err(invalid!("it has more cells than the header; write decimals with a point"))
    }
}

/// Whether a cell needs a leading apostrophe to be read as text.
pub fn needs_apostrophe(text: &str) -> bool {
    text.trim_start_matches(['\'', ' ']).starts_with(UNSAFE_STARTS)
}

/// Splits at the separator that gives most rows two numbers, or failing that, two cells.
pub fn split(text: &str) -> Result<Vec<Row>> {
    let sample: String = text.split_inclusive('\n').take(SAMPLE_LINES).collect();
    // In `200,5 150,2` the commas are decimal ones, as the cell "5 150" shows.
    let is_several_numbers = |cell: &String| {
        let parts = Vec::from_iter(cell.split(['\t', ';', '|', ' ']).filter(|it| !it.is_empty()));
        parts.len() > 1 && parts.into_iter().all(|part| number(part).is_some())
    };
    let fit = |separator: &u8| {
        let rows = records(&sample, *separator).unwrap_or_default();
        let has_axes =
            rows.iter().any(|row| row.numeric_columns().len() < 2 && names_axes(&row.cells));
        let is_data = |row: &&Row| {
            row.numeric_columns().len() >= 2
                && (has_axes || !row.cells.iter().any(is_several_numbers))
        };
        let split_rows =
            rows.iter().filter(|row| *separator != b' ' && row.cells.len() > 1).count();
        (rows.iter().filter(is_data).count(), split_rows)
    };
    // Of equals, `max_by_key` takes the last.
    let mut rows = split_at(text, SEPARATORS.into_iter().rev().max_by_key(fit).unwrap_or(b','))?;
    // A last line with no separator and no digit is a note under the table.
    let is_note = |row: &mut Row| row.cells.len() == 1 && !row.cell(0).contains(char::is_numeric);
    while rows.pop_if(is_note).is_some() {}
    Ok(rows)
}

/// The rows that hold anything and are not `#` comments. NumPy writes its header as a comment.
pub fn split_at(text: &str, separator: u8) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut comments_like_data = Vec::new();
    for mut row in records(text, separator)? {
        if row.cell(0).starts_with('#') {
            let rest = row.cells[0].trim_start_matches('#').to_owned();
            // A `#` alone is the title of a column of row numbers.
            let is_title = rest.is_empty() && separator != b' ';
            let is_joined = rest.starts_with(char::is_alphanumeric);
            row.cells[0] = rest.trim().to_owned();
            row.cells.retain(|cell| separator != b' ' || !cell.is_empty());
            if !(is_title || names_axes(&row.cells) && row.numeric_columns().len() < 2) {
                let is_value = |cell: &String| number(cell).is_some() || cell.contains('.');
                if is_joined && row.cells.iter().skip(1).any(is_value) {
                    comments_like_data.push(row);
                }
                continue;
            }
        }
        for cell in &mut row.cells {
            if cell.starts_with('\'') && needs_apostrophe(cell) {
                cell.remove(0);
            }
        }
        if row.cells.iter().any(|cell| !cell.is_empty()) {
            rows.push(row);
        }
    }
    let width = rows.last().map(|row| row.cells.len());
    match comments_like_data.iter().find(|row| Some(row.cells.len()) == width) {
        Some(row) => Err(invalid!(
            "{} may be a comment or a row; put a space after the # of a comment, or else remove the #",
            row.place()
        )),
        None => Ok(rows),
    }
}

fn records(text: &str, separator: u8) -> Result<Vec<Row>> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(text.as_bytes());
    let row = |record: csv::Result<csv::StringRecord>| {
        let record = record.map_err(|error| invalid!("{error}"))?;
        // Several spaces in a row separate only once.
        let cells = record.iter().filter(|cell| separator != b' ' || !cell.is_empty());
        let number = record.position().map_or(0, |position| line_at(text, position));
        Ok(Row { number, cells: cells.map(str::to_owned).collect(), is_item: false })
    };
    reader.records().map(row).collect()
}

/// The csv crate puts a record's position before any empty lines, and before the LF of a CRLF.
fn line_at(text: &str, position: &csv::Position) -> u64 {
    let rest = &text.as_bytes()[position.byte() as usize..];
    let breaks = rest.iter().take_while(|byte| b"\r\n".contains(byte));
    position.line() + breaks.filter(|&&byte| byte == b'\n').count() as u64
}

/// `1,234` may be a decimal or a thousand. Another number such as `12,5` settles it for the file.
pub fn check_decimal_commas(rows: &[&Row], columns: &[usize]) -> Result<()> {
    let cells =
        rows.iter().flat_map(|row| columns.iter().map(move |&column| (row, row.cell(column))));
    let with_comma = Vec::from_iter(cells.filter(|(_, cell)| cell.contains(',')));
    let may_be_thousands = |cell: &str| {
        cell.split_once(',').is_some_and(|(whole, rest)| whole.len() <= 2 && rest.len() == 3)
    };
    match with_comma.first() {
        Some((row, cell)) if with_comma.iter().all(|(_, cell)| may_be_thousands(cell)) => {
            Err(invalid!(
                "{}: {} may have a decimal comma or a separator of thousands; write decimals with a point, and no separator",
                row.place(),
                quoted(cell)
            ))
        }
        _ => Ok(()),
    }
}
