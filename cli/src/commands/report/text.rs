//! The report on a terminal.

use super::summary::{Grid, Summary};
use crate::terminal::{BOLD, Table, printable, wrapped};
use anstream::{print, println};

pub fn print(summary: &Summary, list_ranks: bool) {
    println!("{BOLD}Job {}:{BOLD:#} {}", printable(summary.job), printable(&summary.headline()));
    if list_ranks && summary.ranks.len() > 1 {
        print!("\n{}", table(summary.ranks_grid()));
    }
    print!("\n{}", table(summary.overview()));
    if !summary.standouts.is_empty() {
        print!("\n{}", table(summary.standouts_grid()));
    }
    println!("\n{BOLD}Advice{BOLD:#}");
    for advice in &summary.advice {
        println!("  - {}\n    {}", wrapped(&advice.finding, 4), wrapped(&advice.cure, 4));
    }
    if summary.advice.is_empty() {
        println!("  {}", super::advice::NONE);
    }
    for note in summary.notes() {
        println!("\n{}", wrapped(&note, 0));
    }
}

fn table(grid: Grid) -> Table {
    let mut table = Table::new(grid.name_columns, grid.headings);
    grid.rows.into_iter().for_each(|row| table.push(row));
    table
}
