//! Errors that know their cure.

use std::fmt;

/// Something that is wrong with the machine, and what to do about it.
#[derive(Debug)]
pub struct Problem {
    pub cause: String,
    pub cure: String,
}

impl Problem {
    pub fn new(cause: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { cause: cause.into(), cure: cure.into() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}. {}", self.cause, self.cure)
    }
}

impl std::error::Error for Problem {}

pub const RAISE_MEMLOCK: &str = "Raise the limit: `ulimit -l unlimited`, `* - memlock unlimited` in \
    /etc/security/limits.conf, LimitMEMLOCK=infinity in the batch daemon's unit, or `--ulimit memlock=-1` for a \
    container.";
