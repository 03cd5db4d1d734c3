//! A suite's result, for the terminal and for the docs.

mod chart;
mod table;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub use chart::{Bar, Chart, Panel};
pub use table::Table;

use crate::sample::Estimate;

pub struct Section {
    /// Names its markers in benchmarks.md.
    pub name: &'static str,
    /// The machine, the device and the rounds.
    pub conditions: String,
    pub tables: Vec<Table>,
    pub charts: Vec<Chart>,
}

impl Section {
    pub fn print(&self) {
        println!("\n{}\n", self.conditions);
        self.tables.iter().for_each(|table| println!("{}", table.text()));
    }

    pub fn write_charts(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        for chart in &self.charts {
            let path = folder.join(chart.file);
            fs::write(&path, chart.svg()).with_context(|| format!("cannot write {}", path.display()))?;
            println!("Drew {}", path.display());
        }
        Ok(())
    }

    pub fn publish(&self, docs: &Path) -> Result<()> {
        let mut parts = vec![format!("{}\n", self.conditions)];
        parts.extend(self.charts.iter().map(|chart| format!("![{}](charts/{})\n", chart.title, chart.file)));
        parts.extend(self.tables.iter().map(Table::markdown));

        let path = docs.join("benchmarks.md");
        let page = replace_between_markers(&fs::read_to_string(&path)?, self.name, &parts.join("\n"))?;
        fs::write(&path, page)?;
        println!("Rewrote the {} figures of {}", self.name, path.display());
        self.write_charts(&docs.join("charts"))
    }
}

fn replace_between_markers(page: &str, name: &str, text: &str) -> Result<String> {
    let (begin, end) = (format!("<!-- begin {name} -->\n"), format!("<!-- end {name} -->"));
    let around = page.split_once(&begin).and_then(|(before, rest)| Some((before, rest.split_once(&end)?.1)));
    let (before, after) = around.with_context(|| format!("benchmarks.md has lost the markers of {name}"))?;
    Ok(format!("{before}{begin}\n{text}\n{end}{after}"))
}

/// Whole numbers as they are, and others to three digits.
pub fn number(value: f64) -> String {
    let decimals = match value {
        _ if value.fract() == 0.0 => 0,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

pub fn ratio(value: f64) -> String {
    format!("{value:.2}")
}

/// The spread is rounded up. A count or a single round has none.
pub fn with_spread(estimate: Estimate, format: fn(f64) -> String) -> String {
    let value = format(estimate.value);
    if estimate.spread == 0.0 { value } else { format!("{value} ±{:.0}%", (estimate.spread * 100.0).ceil()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn publishing_changes_only_its_own_section() {
        let page = "a\n<!-- begin x -->\nold\n<!-- end x -->\nb\n<!-- begin y -->\nkept\n<!-- end y -->\n";
        assert_eq!(replace_between_markers(page, "x", "new\n").unwrap(), page.replace("old", "\nnew\n"));
        assert!(replace_between_markers(page, "z", "new\n").is_err());
    }
}
