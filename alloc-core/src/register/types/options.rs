//! What a caller chooses for a domain, a pool or an acquire.

use super::Access;
use crate::os::settings::{IDLE, MAX_BYTES, MAX_REGIONS, Setting};

/// An idle time that has regions deregistered as soon as they are released.
pub const AT_RELEASE: u64 = 1;
pub const UNTIL_EVICTED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    Revoke,
    Keep,
}

/// `rdmalloc_options.flags`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub defer: bool,
    pub background: bool,
    pub notifier: bool,
    pub on_demand: bool,
    pub no_overlap: bool,
}

/// What may change while a domain is open. Zero is the default, and the largest value no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub max_bytes: usize,
    pub max_regions: usize,
    pub idle_ns: u64,
}

impl Limits {
    fn or_setting(option: usize, setting: &Setting) -> Option<usize> {
        [Some(option), setting.chosen()].into_iter().flatten().find(|&limit| limit != 0)
    }

    /// The budgets that the user set, which are hard.
    pub(in crate::register) fn hard_bytes(&self) -> Option<usize> {
        Self::or_setting(self.max_bytes, &MAX_BYTES)
    }

    pub(in crate::register) fn hard_regions(&self) -> Option<usize> {
        Self::or_setting(self.max_regions, &MAX_REGIONS)
    }

    pub(in crate::register) fn idle(&self) -> u64 {
        if self.idle_ns == 0 { IDLE.get().max(AT_RELEASE) } else { self.idle_ns }
    }

    /// Whether nobody has said how long an unused region stays.
    pub(in crate::register) fn has_default_idle(&self) -> bool {
        self.idle_ns == 0 && IDLE.get() == UNTIL_EVICTED
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// `None` follows `RDMALLOC_REUSE`.
    pub reuse: Option<Reuse>,
    pub flags: Flags,
    pub limits: Limits,
    /// Zero leaves it to the device.
    pub max_region_length: usize,
}

/// `rdmalloc_pool_options`. Zero is the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolOptions {
    pub access: Access,
    /// Registered at once: 2 MiB, or the cap if that is less.
    pub initial_bytes: usize,
    /// The cap on growth: none.
    pub max_bytes: usize,
}

/// How to acquire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode {
    /// A key for only these bytes, which no other lease shares meanwhile.
    pub exact: bool,
    /// A hit or EAGAIN.
    pub hit_only: bool,
    /// For serving another library's registration: its block may be reused after `free`, as under
    /// guarantee 8, and memory that cannot be cached is ENOENT. Its release gives no page back.
    pub loose: bool,
}
