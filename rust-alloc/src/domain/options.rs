//! How a domain behaves. What is not set here follows the `RDMALLOC_*` variables.

use crate::{Error, Result};
use rdmalloc_core::register;
use std::time::Duration;

/// What happens to memory that is freed while registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
pub enum Reuse {
    /// It is deregistered before any of it is handed out again. This suits buffers that are reused.
    Revoke,
    /// It stays registered, on the same pages, for its next owner. This suits a fresh buffer for each
    /// transfer. The remote keys of the safe interface follow `Revoke` all the same.
    Keep,
}

impl Reuse {
    pub(super) fn from_core(reuse: register::Reuse) -> Self {
        match reuse {
            register::Reuse::Revoke => Self::Revoke,
            register::Reuse::Keep => Self::Keep,
        }
    }

    fn to_core(self) -> register::Reuse {
        match self {
            Self::Revoke => register::Reuse::Revoke,
            Self::Keep => register::Reuse::Keep,
        }
    }
}

/// A domain's budgets and idle time, which [can change](crate::Domain::set_limits) while it is open.
///
/// A budget that is set is hard, and `usize::MAX` is none. The defaults bound only unleased regions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default, deny_unknown_fields))]
#[must_use]
pub struct Limits {
    max_bytes: Option<usize>,
    max_regions: Option<usize>,
    idle: Option<Duration>,
}

impl Limits {
    /// The defaults.
    pub const fn new() -> Self {
        Self { max_bytes: None, max_regions: None, idle: None }
    }

    /// The most bytes that may be pinned.
    pub const fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// The most regions that there may be.
    pub const fn max_regions(self, regions: usize) -> Self {
        Self { max_regions: Some(regions), ..self }
    }

    /// How long an unused region stays registered, from `Duration::ZERO`, which deregisters at
    /// release, to `Duration::MAX`, until it is evicted.
    pub const fn idle(self, idle: Duration) -> Self {
        Self { idle: Some(idle), ..self }
    }

    pub(super) fn to_core(self) -> Result<register::Limits> {
        let nanoseconds = |idle: Duration| idle.as_nanos().try_into().unwrap_or(register::UNTIL_EVICTED);
        Ok(register::Limits {
            max_bytes: or_default(self.max_bytes, "max_bytes is 0, so nothing could be registered")?,
            max_regions: or_default(self.max_regions, "max_regions is 0, so nothing could be registered")?,
            idle_ns: self.idle.map_or(0, |idle| nanoseconds(idle).max(register::AT_RELEASE)),
        })
    }
}

/// The core reads zero as the default, which is not what a user who sets zero means.
pub(crate) fn or_default(limit: Option<usize>, if_zero: &'static str) -> Result<usize> {
    if limit == Some(0) { Err(Error::new(libc::EINVAL, if_zero)) } else { Ok(limit.unwrap_or(0)) }
}

/// The options of a new [`Domain`](crate::Domain).
///
/// ```
/// use rdmalloc::{Limits, Options, Reuse};
///
/// let options = Options::new().reuse(Reuse::Keep).limits(Limits::new().max_bytes(1 << 30));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default, deny_unknown_fields))]
#[must_use]
pub struct Options {
    reuse: Option<Reuse>,
    limits: Limits,
    max_region_length: Option<usize>,
    defer: bool,
    background: bool,
    notifier: bool,
    on_demand: bool,
    no_overlap: bool,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The reuse policy. The default is that of `RDMALLOC_REUSE`, or else [`Reuse::Revoke`].
    pub const fn reuse(self, reuse: Reuse) -> Self {
        Self { reuse: Some(reuse), ..self }
    }

    /// The budgets and the idle time.
    pub const fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The longest range to give the backend, if that is less than it says it takes.
    pub const fn max_region_length(self, bytes: usize) -> Self {
        Self { max_region_length: Some(bytes), ..self }
    }

    /// Has the backend called only by the domain's own methods and by revoking, never by a `free` or a
    /// release. That suits a backend that takes a lock which is held around a `free`. Freed memory waits for
    /// [`progress`](crate::Domain::progress).
    pub const fn defer(self, defer: bool) -> Self {
        Self { defer, ..self }
    }

    /// Lets rdmalloc's own thread call the backend, so that an idle process lets go of its regions.
    /// A verbs domain always does.
    pub const fn background(self, background: bool) -> Self {
        Self { background, ..self }
    }

    /// Caches the program's own private anonymous mappings too, watching them through userfaultfd.
    pub const fn notifier(self, notifier: bool) -> Self {
        Self { notifier, ..self }
    }

    /// Has a verbs domain make regions that pin nothing.
    pub const fn on_demand(self, on_demand: bool) -> Self {
        Self { on_demand, ..self }
    }

    /// For a backend that refuses regions that share a page, as `cudaHostRegister` does. A miss then registers a whole
    /// block, span or stack, and a local lease takes whatever region is there. An acquire fails with EBUSY if it shares a
    /// page with a leased region that cannot serve it, such as an exact one.
    pub const fn no_overlap(self, no_overlap: bool) -> Self {
        Self { no_overlap, ..self }
    }

    pub(super) fn to_core(self) -> Result<register::Options> {
        let Self { reuse, limits, max_region_length, defer, background, notifier, on_demand, no_overlap } = self;
        Ok(register::Options {
            reuse: reuse.map(Reuse::to_core),
            flags: register::Flags { defer, background, notifier, on_demand, no_overlap },
            limits: limits.to_core()?,
            max_region_length: or_default(max_region_length, "max_region_length is 0, so nothing could be registered")?,
        })
    }
}
