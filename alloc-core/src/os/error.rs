//! Errors that need no allocation.

use core::fmt;

/// The limit that an operation met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    /// A domain's byte budget.
    MaxBytes,
    /// A domain's region budget.
    MaxRegions,
    /// The byte budget above all domains.
    TotalBytes,
    /// The longest range that the backend takes.
    RegionLength,
    /// `RLIMIT_MEMLOCK`.
    Memlock,
    /// The device has no room for another region.
    Device,
    /// A pool's cap.
    PoolBytes,
    /// The system has no more memory.
    Memory,
}

/// An errno value, and a sentence that names the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    errno: i32,
    /// `{}` in it stands for `figure`.
    cause: &'static str,
    figure: usize,
    limit: Option<Limit>,
}

impl Error {
    pub const NO_MEMORY: Self = Self::new(libc::ENOMEM, "the system has no memory to map").met(Limit::Memory);
    pub const WRAPS: Self = Self::new(libc::EINVAL, "the range wraps around the address space");

    pub const fn new(errno: i32, cause: &'static str) -> Self {
        Self { errno, cause, figure: 0, limit: None }
    }

    /// An error of the system or of a backend; `{}` in `cause` stands for its errno value.
    pub const fn reported(errno: i32, cause: &'static str) -> Self {
        Self::new(errno, cause).with(errno as usize)
    }

    /// Sets the number that `{}` stands for.
    pub const fn with(self, figure: usize) -> Self {
        Self { figure, ..self }
    }

    pub const fn met(self, limit: Limit) -> Self {
        Self { limit: Some(limit), ..self }
    }

    pub const fn errno(&self) -> i32 {
        self.errno
    }

    pub(crate) const fn figure(&self) -> usize {
        self.figure
    }

    pub const fn limit(&self) -> Option<Limit> {
        self.limit
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause.split_once('{') {
            Some((before, after)) => write!(out, "{before}{}{}", self.figure, after.trim_start_matches('}')),
            None => out.write_str(self.cause),
        }
    }
}

impl core::error::Error for Error {}
