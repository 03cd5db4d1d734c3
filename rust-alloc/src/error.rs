//! Errors.

use rdmalloc_core::os;
use std::{fmt, io};

/// A result whose error is rdmalloc's [`Error`], unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed: an errno value as in the C interface, a sentence, and the [`Limit`] that was met.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Cause);

#[derive(Clone, PartialEq, Eq)]
enum Cause {
    Fixed(os::Error),
    Composed(i32, Box<str>),
}

/// A limit that a call can meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Limit {
    /// A domain's [`max_bytes`](crate::Limits::max_bytes).
    MaxBytes,
    /// A domain's [`max_regions`](crate::Limits::max_regions).
    MaxRegions,
    /// `RDMALLOC_TOTAL_BYTES`, the budget above all domains.
    TotalBytes,
    /// The longest range that the backend takes.
    RegionLength,
    /// `RLIMIT_MEMLOCK`.
    Memlock,
    /// The device's room for regions.
    Device,
    /// A pool's cap.
    PoolBytes,
    /// The system's memory.
    Memory,
}

impl Error {
    /// Not `From`, which would put the core's type in the interface.
    pub(crate) fn from_core(error: os::Error) -> Self {
        Self(Cause::Fixed(error))
    }

    pub(crate) fn new(errno: i32, cause: &'static str) -> Self {
        Self::from_core(os::Error::new(errno, cause))
    }

    pub(crate) fn composed(errno: i32, cause: String) -> Self {
        Self(Cause::Composed(errno, cause.into()))
    }

    /// What the C interface returns for this error.
    #[must_use]
    pub fn errno(&self) -> i32 {
        match &self.0 {
            Cause::Fixed(error) => error.errno(),
            Cause::Composed(errno, _) => *errno,
        }
    }

    /// The kind of the errno value, such as `WouldBlock` for a miss under [`Mode::TRY`](crate::Mode::TRY).
    #[must_use]
    pub fn kind(&self) -> io::ErrorKind {
        io::Error::from_raw_os_error(self.errno()).kind()
    }

    /// The limit that was met, if that is why the call failed.
    #[must_use]
    pub fn limit(&self) -> Option<Limit> {
        let Cause::Fixed(error) = &self.0 else { return None };
        Some(match error.limit()? {
            os::Limit::MaxBytes => Limit::MaxBytes,
            os::Limit::MaxRegions => Limit::MaxRegions,
            os::Limit::TotalBytes => Limit::TotalBytes,
            os::Limit::RegionLength => Limit::RegionLength,
            os::Limit::Memlock => Limit::Memlock,
            os::Limit::Device => Limit::Device,
            os::Limit::PoolBytes => Limit::PoolBytes,
            os::Limit::Memory => Limit::Memory,
        })
    }

    pub(crate) fn giving_back<T>(self, value: T) -> Rejected<T> {
        Rejected { error: self, value }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Cause::Fixed(error) => error.fmt(out),
            Cause::Composed(_, cause) => out.write_str(cause),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (errno, limit, cause) = (self.errno(), self.limit(), self.to_string());
        out.debug_struct("Error").field("errno", &errno).field("limit", &limit).field("cause", &cause).finish()
    }
}

impl std::error::Error for Error {}

/// The `io::Error` has the same kind and text, and holds the `Error`, which `downcast` gives back.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}

/// The error of a call that takes something by value, which it gives back unchanged.
///
/// `?` turns it into an [`Error`] or an [`io::Error`], and drops the value.
pub struct Rejected<T> {
    /// Why the call failed.
    pub error: Error,
    /// What the call was given.
    pub value: T,
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(out)
    }
}

/// Leaves out the value, which may be gigabytes.
impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Rejected").field("error", &self.error).finish_non_exhaustive()
    }
}

impl<T> std::error::Error for Rejected<T> {}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error
    }
}

impl<T> From<Rejected<T>> for io::Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.error.into()
    }
}
