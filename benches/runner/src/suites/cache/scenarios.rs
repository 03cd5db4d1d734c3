//! Which caches meet in each scenario of `benches/cache`.

/// A cache, by its name in `cache.c`, on a heap.
#[derive(Clone, Copy, PartialEq)]
pub struct Setup {
    pub label: &'static str,
    pub cache: &'static str,
    /// A peer's name, and `None` for each build of rdmalloc.
    pub heap: Option<&'static str>,
}

pub const NO_CACHE: Setup = Setup { label: "no cache", cache: "none", heap: Some("glibc") };
pub const BY_ADDRESS: Setup = Setup { label: "by address", cache: "address", heap: Some("glibc") };
pub const MALLOPT: Setup = Setup { label: "mallopt", cache: "mallopt", heap: Some("glibc") };
pub const UCX: Setup = Setup { label: "UCX", cache: "ucx", heap: Some("glibc") };
pub const UCX_ON_GPERFTOOLS: Setup = Setup { label: "UCX on gperftools", cache: "ucx", heap: Some("gperftools") };
pub const EMPTY: Setup = Setup { label: "empty library", cache: "empty", heap: Some("glibc") };
pub const KEEP: Setup = Setup { label: "keep", cache: "keep", heap: None };
pub const REVOKE: Setup = Setup { label: "revoke", cache: "revoke", heap: None };
pub const MALLOPT_ON_OURS: Setup = Setup { label: "mallopt", cache: "mallopt", heap: None };

pub struct Scenario {
    pub name: &'static str,
    pub device: &'static str,
    /// One that only counts runs once.
    timed: bool,
    pub setups: &'static [Setup],
    pub setups_on_softroce: &'static [Setup],
}

impl Scenario {
    const fn counted(name: &'static str, setups: &'static [Setup]) -> Self {
        Self { name, device: "io_uring", timed: false, setups, setups_on_softroce: &[] }
    }

    const fn timed(name: &'static str, device: &'static str, setups: &'static [Setup]) -> Self {
        Self { name, device, timed: true, setups, setups_on_softroce: &[] }
    }

    const fn on_softroce(self, setups_on_softroce: &'static [Setup]) -> Self {
        Self { setups_on_softroce, ..self }
    }

    /// `churn` with no cache takes seconds, and most other timed rows repeat within their process.
    pub fn rounds(&self, setup: Setup, asked: Option<u16>) -> usize {
        match self.name {
            _ if !self.timed => 1,
            "churn" if setup == NO_CACHE => asked.unwrap_or(1),
            "churn" => asked.unwrap_or(7),
            _ => asked.unwrap_or(3),
        }
        .into()
    }
}

pub const SCENARIOS: [Scenario; 13] = [
    Scenario::counted("reuse", &[KEEP, REVOKE, BY_ADDRESS, MALLOPT, UCX]).on_softroce(&[KEEP, REVOKE, BY_ADDRESS, UCX]),
    Scenario::timed("hit1", "io_uring", &[KEEP, REVOKE, UCX, EMPTY]),
    Scenario::timed("hit2", "io_uring", &[KEEP, REVOKE, UCX, EMPTY]),
    Scenario::counted("netpipe", &[KEEP, REVOKE, UCX]).on_softroce(&[KEEP, REVOKE, UCX]),
    Scenario::counted("hpl", &[KEEP, REVOKE, MALLOPT_ON_OURS, MALLOPT, UCX]),
    Scenario::timed("churn", "io_uring", &[KEEP, REVOKE, UCX_ON_GPERFTOOLS, NO_CACHE])
        .on_softroce(&[KEEP, UCX_ON_GPERFTOOLS]),
    Scenario::counted("sparse", &[KEEP, REVOKE, UCX, UCX_ON_GPERFTOOLS]),
    Scenario::timed("hit-1k", "null", &[REVOKE, UCX]),
    Scenario::timed("hit-100k", "null", &[REVOKE, UCX]),
    Scenario::timed("evict-1k", "null", &[REVOKE, UCX]),
    Scenario::timed("evict-100k", "null", &[REVOKE, UCX]),
    Scenario::timed("pool1", "io_uring", &[REVOKE]),
    Scenario::timed("pool2", "io_uring", &[REVOKE]),
];
