//! Columns for people.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::error::Result;
use crate::escape;
use crate::output::Output;

/// The columns of a terminal that a cell of free text may take.
const EXCERPT_WIDTH: usize = 40;

/// A table that is printed in parts, so that it need not fit in memory. A column never narrows.
pub struct Table {
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(titles: &[&str]) -> Self {
        let mut table = Self::untitled();
        table.push(titles.iter().copied());
        table
    }

    pub fn untitled() -> Self {
        Self { widths: Vec::new(), rows: Vec::new() }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let row = Vec::from_iter(cells.into_iter().map(escape::text));
        self.widths.resize(self.widths.len().max(row.len()), 0);
        for (width, cell) in self.widths.iter_mut().zip(&row) {
            *width = cell.width().max(*width);
        }
        self.rows.push(row);
    }

    pub fn unprinted(&self) -> usize {
        self.rows.len()
    }

    /// Takes the rows that were pushed since the last call.
    pub fn take_text(&mut self) -> String {
        let mut text = String::new();
        for row in self.rows.drain(..) {
            for (column, cell) in row.iter().enumerate() {
                text += cell;
                if column + 1 < row.len() {
                    text += &" ".repeat(self.widths[column] - cell.width() + 2);
                }
            }
            text.push('\n');
        }
        text
    }

    /// Leaves out each column with one of these titles that has only dashes. The titles are still unprinted.
    pub fn drop_if_unused(&mut self, titles: &[&str]) {
        for column in (0..self.widths.len()).rev() {
            let mut cells = self.rows.iter().map(|row| &*row[column]);
            if cells.next().is_some_and(|title| titles.contains(&title))
                && cells.all(|cell| cell == "-")
            {
                self.rows.iter_mut().for_each(|row| _ = row.remove(column));
                self.widths.remove(column);
            }
        }
    }

    /// With an empty line between each two.
    pub fn join(tables: impl IntoIterator<Item = Self>) -> String {
        Vec::from_iter(tables.into_iter().map(|mut table| table.take_text())).join("\n")
    }

    pub fn print(&mut self, out: &Output) -> Result<()> {
        out.bytes(self.take_text().as_bytes())
    }
}

/// The start of a text that may be long, escaped.
pub fn excerpt(bytes: impl AsRef<[u8]>) -> String {
    let bytes = bytes.as_ref();
    // No character has more than four bytes.
    let start = &bytes[..bytes.len().min(4 * (EXCERPT_WIDTH + 1))];
    let text = escape::text(start);
    if start.len() == bytes.len() && text.width() <= EXCERPT_WIDTH {
        return text;
    }
    let mut width = 0;
    let fits = |c: &char| {
        width += c.width().unwrap_or(0);
        width < EXCERPT_WIDTH
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// A cell for a value that may be missing.
pub fn or_dash(cell: Option<impl Into<String>>) -> String {
    cell.map_or_else(|| "-".to_owned(), Into::into)
}
