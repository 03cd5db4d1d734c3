//! Cases. An operation names slots, and does nothing if they are empty, so any part of a case is a case.

mod adopting;
mod draw;
mod peers;
mod pools;

pub use draw::{Dice, Profile};

use rdmalloc_core::register::{Access, Limits, Mode, Options, Pinning, PoolOptions};

pub const THREADS: usize = 4;
pub const BLOCKS: usize = 192;
/// More than a thread has lease slots.
pub const LEASES: usize = 160;
pub const DOMAINS: usize = 3;
pub const POOLS: usize = 2;
pub const ADOPTED: usize = 3;
pub const FOREIGN_REGIONS: usize = 8;

#[derive(Clone, Debug)]
pub struct Case {
    pub setup: Setup,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    /// Whether threads run at once, on the real clock. Otherwise they take turns, and a run repeats exactly.
    pub concurrent: bool,
    /// Whether backends and hooks allocate and free, under one lock of their own.
    pub reentrant: bool,
    /// Whether other code drops its regions when it is asked to.
    pub owners_listen: bool,
    /// `RDMALLOC_REUSE=revoke`.
    pub waits_for_owners: bool,
    /// As after `mallopt(M_TRIM_THRESHOLD, -1)`.
    pub pages_stay: bool,
    pub huge_pages: bool,
    pub keep_bytes: usize,
    /// Zero for none.
    pub total_bytes: usize,
    pub faults: Faults,
    /// Whether rdmalloc's validators run after every step, and not only in a trim.
    pub validates: bool,
}

/// Which of rdmalloc's system calls and backend calls fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Faults {
    #[default]
    None,
    /// The call with this number.
    At(u64),
    /// That call, and all later ones of its kind.
    From(u64),
    /// About one in this many.
    OneIn(u64),
    /// Every `membarrier`, from this one on.
    Membarrier(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub thread: usize,
    pub operation: Operation,
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// Frees what the slot has first.
    Allocate {
        block: usize,
        size: usize,
        alignment: usize,
        zeroed: bool,
    },
    Free {
        block: usize,
        sized: bool,
    },
    Reallocate {
        block: usize,
        size: usize,
    },
    /// Releases what the slot has first.
    Acquire {
        lease: usize,
        domain: usize,
        ask: Ask,
    },
    Transfer {
        lease: usize,
    },
    Release {
        lease: usize,
    },
    /// Releases what the clone's slot has first.
    Clone {
        lease: usize,
        clone: usize,
    },
    Revoke {
        lease: usize,
    },
    Invalidate {
        target: Target,
        part: Part,
    },
    Retire {
        target: Target,
        part: Part,
    },
    SetHooks {
        domain: usize,
    },
    /// While they are slow, each deregistration is "not yet": in the hook if there is one, and else in the backend.
    SlowPeers {
        domain: usize,
        are_slow: bool,
    },
    Open {
        domain: usize,
        spec: DomainSpec,
    },
    Flush {
        domain: usize,
    },
    Progress {
        domain: usize,
    },
    SetLimits {
        domain: usize,
        limits: Limits,
    },
    Close {
        domain: usize,
        releases_first: bool,
    },
    OpenPool {
        pool: usize,
        domain: usize,
        options: PoolOptions,
    },
    /// On node 0, so that its chunks are mappings of their own.
    OpenBoundPool {
        pool: usize,
        domain: usize,
        options: PoolOptions,
    },
    AttachPool {
        pool: usize,
        domain: usize,
        access: Access,
    },
    TrimPool {
        pool: usize,
        frees_first: bool,
    },
    AllocateInPool {
        pool: usize,
        block: usize,
        size: usize,
        alignment: usize,
    },
    ClosePool {
        pool: usize,
        frees_first: bool,
    },
    Adopt {
        range: usize,
        has_identity: bool,
    },
    Disown {
        range: usize,
        releases_first: bool,
    },
    /// The owner of a range that has an identity frees it and allocates it again, and does not say so.
    ReplaceAllocation {
        range: usize,
    },
    HoldForeign {
        region: usize,
        block: usize,
        part: Part,
    },
    DropForeign {
        region: usize,
    },
    MakeRoom {
        regions: usize,
    },
    Trim,
    Wait {
        milliseconds: u64,
    },
    /// Compares the walks over spans and regions with the oracle.
    Audit,
    /// With `hides_pinned`, as after `ibv_fork_init`.
    Fork {
        hides_pinned: bool,
    },
    /// The thread's later steps run on a new one.
    ExitThread,
}

#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub target: Target,
    pub part: Part,
    pub access: Access,
    pub mode: Mode,
    /// Whether a second, short lease on the same range follows.
    pub twice: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Block(usize),
    /// A block, and the start of the one behind it.
    Across(usize),
    Static,
    Mapping,
    Adopted(usize),
}

/// Where a range starts in its target, and how much of the rest it takes, both in 65536ths.
#[derive(Clone, Copy, Debug)]
pub struct Part(pub usize, pub usize);

impl Part {
    pub const WHOLE: Self = Self(0, 1 << 16);
}

#[derive(Clone, Copy, Debug)]
pub struct DomainSpec {
    pub options: Options,
    /// A real ring, or else the stand-in.
    pub io_uring: bool,
    /// The stand-in's.
    pub pinning: Pinning,
    /// How many regions the device takes; zero for any number. Only a ring says so in advance.
    pub room: usize,
}
