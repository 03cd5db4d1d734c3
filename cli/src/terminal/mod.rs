//! Text for people. Styles are dropped by `anstream` wherever the output is not a terminal.

mod progress;
mod table;
pub mod units;

use anstyle::{AnsiColor, Style};
use std::fmt::Display;

pub use progress::Progress;
pub use table::{Cell, Table};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

const WIDTH: usize = 100;

pub fn warn(message: impl Display) {
    // One write, so that the lines of many ranks do not mix.
    let line = format!("{DOUBTFUL}rdmalloc: warning:{DOUBTFUL:#} {}\n", printable(&message.to_string()));
    anstream::eprint!("{line}");
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    use std::io::Write;
    Ok(writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// Spells out control characters, so that a name from a file cannot steer the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Breaks `text` into lines that fit after `indent` columns, and indents all but the first.
pub fn wrapped(text: &str, indent: usize) -> String {
    let mut lines: Vec<String> = Vec::new();
    for paragraph in text.lines() {
        for (index, word) in printable(paragraph).split(' ').enumerate() {
            let fits = |line: &&mut String| index > 0 && indent + line.chars().count() + word.chars().count() < WIDTH;
            match lines.last_mut().filter(fits) {
                Some(line) => *line += &format!(" {word}"),
                None => lines.push(word.into()),
            }
        }
    }
    lines.join(&format!("\n{:indent$}", ""))
}
