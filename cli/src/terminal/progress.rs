//! One line of progress on the standard error, if that is a terminal.

use std::fmt::Display;
use std::io::IsTerminal;

/// Erases its line when it is dropped.
pub struct Progress {
    visible: bool,
    steps: usize,
}

const ERASE_LINE: &str = "\r\x1b[K";

impl Progress {
    pub fn new(steps: usize) -> Self {
        Self { visible: std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|t| t != "dumb"), steps }
    }

    /// Shows what is being done in `step`, which counts from 0.
    pub fn show(&self, step: usize, work: impl Display) {
        if self.visible {
            eprint!("{ERASE_LINE}[{}/{}] {work}", step + 1, self.steps);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.visible {
            eprint!("{ERASE_LINE}");
        }
    }
}
