//! Columns of names and figures.

use super::{BOLD, PLAIN, printable};
use anstyle::Style;
use std::fmt;

pub struct Cell(pub String, pub Style);

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self(text.into(), PLAIN)
    }
}

pub struct Table {
    /// The first columns hold names and are aligned left. The others hold figures and are aligned right.
    name_columns: usize,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(name_columns: usize, headings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { name_columns, rows: vec![headings.into_iter().map(|heading| Cell(heading.into(), BOLD)).collect()] }
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = impl Into<Cell>>) {
        self.rows
            .push(row.into_iter().map(Into::into).map(|Cell(text, style)| Cell(printable(&text), style)).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width_of = |column: usize| self.rows.iter().map(|row| row[column].0.chars().count()).max().unwrap_or(0);
        let widths: Vec<_> = (0..self.rows[0].len()).map(width_of).collect();
        for row in &self.rows {
            for (column, (Cell(text, style), &width)) in row.iter().zip(&widths).enumerate() {
                if column >= self.name_columns {
                    write!(out, "  {style}{text:>width$}{style:#}")?;
                } else {
                    let width = if column + 1 == row.len() { 0 } else { width };
                    write!(out, "  {style}{text:width$}{style:#}")?;
                }
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
