//! Which caches meet in each scenario of `benches/cache`.

/// A cache, by its name in `cache.c`, on a heap.
#[derive(Clone, Copy, PartialEq)]
pub struct Setup {
    pub label: &'static str,
    pub cache: &'static str,
    /// A peer's name, and `None` for each build of rdmalloc.
    pub heap: Option<&'static str>,
    /// Which build of the scenarios runs it. They differ in the UCX that they are linked to.
    pub build: &'static str,
}

impl Setup {
    const fn new(label: &'static str, cache: &'static str, heap: Option<&'static str>) -> Self {
        Self { label, cache, heap, build: "scenarios" }
    }
}

pub const RECENT_UCX_BUILD: &str = "recent-ucx";

const NO_CACHE: Setup = Setup::new("no cache", "none", Some("glibc"));
const BY_ADDRESS: Setup = Setup::new("by address", "address", Some("glibc"));
const MALLOPT: Setup = Setup::new("mallopt", "mallopt", Some("glibc"));
const UCX: Setup = Setup::new("UCX", "ucx", Some("glibc"));
const UCX_ON_GPERFTOOLS: Setup = Setup::new("UCX on gperftools", "ucx", Some("gperftools"));
/// It has no row on gperftools, whose own `mmap` its hooks miss: its cache then refuses to open.
const RECENT_UCX: Setup = Setup { build: RECENT_UCX_BUILD, ..UCX };
const EMPTY: Setup = Setup::new("empty library", "empty", Some("glibc"));
const KEEP: Setup = Setup::new("keep", "keep", None);
const REVOKE: Setup = Setup::new("revoke", "revoke", None);
const MALLOPT_ON_OURS: Setup = Setup::new("mallopt", "mallopt", None);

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

    /// `churn` on glibc takes seconds, and most other timed rows repeat within their process.
    pub fn rounds(&self, setup: Setup, asked: Option<u16>) -> usize {
        match self.name {
            _ if !self.timed => 1,
            "churn" if setup == NO_CACHE || setup == RECENT_UCX => asked.unwrap_or(1),
            "churn" => asked.unwrap_or(7),
            _ => asked.unwrap_or(3),
        }
        .into()
    }
}

pub const SCENARIOS: [Scenario; 17] = [
    Scenario::counted("reuse", &[KEEP, REVOKE, BY_ADDRESS, MALLOPT, UCX, RECENT_UCX])
        .on_softroce(&[KEEP, REVOKE, BY_ADDRESS, UCX]),
    Scenario::timed("hit1", "io_uring", &[KEEP, REVOKE, UCX, RECENT_UCX, EMPTY]),
    Scenario::timed("hit2", "io_uring", &[KEEP, REVOKE, UCX, RECENT_UCX, EMPTY]),
    Scenario::timed("adopted", "io_uring", &[REVOKE]),
    Scenario::timed("adopted-4k", "io_uring", &[REVOKE]),
    Scenario::counted("netpipe", &[KEEP, REVOKE, UCX, RECENT_UCX]).on_softroce(&[KEEP, REVOKE, UCX]),
    Scenario::counted("hpl", &[KEEP, REVOKE, MALLOPT_ON_OURS, MALLOPT, UCX, RECENT_UCX]),
    Scenario::timed("churn", "io_uring", &[KEEP, REVOKE, UCX_ON_GPERFTOOLS, RECENT_UCX, NO_CACHE])
        .on_softroce(&[KEEP, UCX_ON_GPERFTOOLS]),
    Scenario::counted("sparse", &[KEEP, REVOKE, UCX, RECENT_UCX, UCX_ON_GPERFTOOLS]),
    Scenario::timed("hit-1k", "null", &[REVOKE, UCX, RECENT_UCX]),
    Scenario::timed("hit-100k", "null", &[REVOKE, UCX, RECENT_UCX]),
    Scenario::timed("evict-1k", "null", &[REVOKE, UCX, RECENT_UCX]),
    Scenario::timed("evict-100k", "null", &[REVOKE, UCX, RECENT_UCX]),
    Scenario::timed("pool1", "io_uring", &[REVOKE]),
    Scenario::timed("pool2", "io_uring", &[REVOKE]),
    Scenario::counted("both-pool", &[REVOKE]).on_softroce(&[REVOKE]),
    Scenario::counted("both-malloc", &[REVOKE]).on_softroce(&[REVOKE]),
];
