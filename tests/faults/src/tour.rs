//! Short programs that between them make every kind of system call and backend call, from every place.

use rdmalloc_core::os::{KIB, MIB};
use rdmalloc_core::register::{Access, Limits, Mode, Options, Pinning, PoolOptions, Reuse};
use rdmalloc_model::script::Operation::{self, *};
use rdmalloc_model::script::{Ask, Case, DomainSpec, Part, Setup, Step, Target};

fn allocate(block: usize, size: usize) -> Operation {
    Allocate { block, size, alignment: 16, zeroed: false }
}

fn free(block: usize) -> Operation {
    Free { block, sized: false }
}

fn acquire(lease: usize, target: Target, access: Access) -> Operation {
    let ask = Ask { target, part: Part(0, 1 << 8), access, mode: Mode::default(), twice: true };
    Acquire { lease, domain: 0, ask }
}

/// Each line runs on the other thread than the last.
fn case(setup: Setup, lines: &[&[Operation]]) -> Case {
    let on_thread = |(number, line): (usize, &&[Operation])| {
        line.iter().map(|&operation| Step { thread: number % 2, operation }).collect::<Vec<_>>()
    };
    Case { setup, steps: lines.iter().enumerate().flat_map(on_thread).collect() }
}

fn cache(spec: DomainSpec) -> Case {
    let (small, large, remote) = (Target::Block(0), Target::Block(1), Access::REMOTE_WRITE);
    let options = PoolOptions { access: remote, initial_bytes: 64 * KIB, max_bytes: 0 };
    let in_pool = |block, size| AllocateInPool { pool: 0, block, size, alignment: 64 };
    let limits = Limits { max_regions: 2, ..Limits::default() };
    case(
        Setup { keep_bytes: 0, ..Setup::default() },
        &[
            &[Open { domain: 0, spec }, allocate(0, 100), allocate(1, 300 * KIB), allocate(2, 200 * KIB)],
            &[acquire(0, small, Access::LOCAL_READ), acquire(1, large, remote), acquire(2, large, remote)],
            &[HoldForeign { region: 0, block: 2, part: Part::WHOLE }, free(2), free(0), free(1), Audit],
            &[Release { lease: 0 }, Release { lease: 1 }, Revoke { lease: 2 }, DropForeign { region: 0 }, Trim],
            &[OpenPool { pool: 0, domain: 0, options }, in_pool(3, 100), in_pool(4, 200 * KIB)],
            &[acquire(0, Target::Block(3), Access::LOCAL_READ), ClosePool { pool: 0, frees_first: true }],
            &[Release { lease: 0 }, ClosePool { pool: 0, frees_first: true }, SetLimits { domain: 0, limits }],
            &[acquire(0, Target::Static, remote), acquire(0, Target::Mapping, remote), allocate(1, 200 * KIB)],
            &[acquire(1, large, Access::LOCAL_READ), acquire(2, Target::Mapping, remote), Release { lease: 1 }],
            &[Invalidate { target: large, part: Part::WHOLE }, Audit, Close { domain: 0, releases_first: true }],
        ],
    )
}

/// Clones of a freed block and of uncached memory, whose deregistration is "not yet" in a hook or in the backend.
fn peers(spec: DomainSpec, has_hooks: bool) -> Case {
    let (block, remote, domain) = (Target::Block(0), Access::REMOTE_WRITE, 0);
    let hooks = if has_hooks { SetHooks { domain } } else { Audit };
    case(
        Setup { keep_bytes: 0, ..Setup::default() },
        &[
            &[Open { domain, spec }, hooks, allocate(0, 200 * KIB), SlowPeers { domain, are_slow: true }],
            &[acquire(0, block, remote), Retire { target: block, part: Part::WHOLE }, acquire(1, block, remote)],
            &[free(0), Clone { lease: 0, clone: 2 }, Release { lease: 0 }, Revoke { lease: 1 }, Release { lease: 1 }],
            &[acquire(0, Target::Mapping, remote), Clone { lease: 0, clone: 1 }, Release { lease: 0 }, Audit],
            &[Release { lease: 1 }, Release { lease: 2 }, Progress { domain }, Close { domain, releases_first: true }],
            &[Audit, SlowPeers { domain, are_slow: false }, Wait { milliseconds: 200 }, Progress { domain }, Audit],
        ],
    )
}

/// Two adopted ranges in one page, one of them with an identity, and heap blocks whose rights change.
fn adopting(mut spec: DomainSpec, no_overlap: bool) -> Case {
    spec.options.flags.no_overlap = no_overlap;
    let ([plain, identified], block) = ([0, 1].map(Target::Adopted), Target::Block(0));
    let (local, remote) = (Access::LOCAL_READ, Access::REMOTE_WRITE);
    let disown = |range| Disown { range, releases_first: true };
    case(
        Setup { keep_bytes: 0, ..Setup::default() },
        &[
            &[
                Adopt { range: 0, has_identity: false },
                Open { domain: 0, spec },
                Adopt { range: 1, has_identity: true },
            ],
            &[acquire(0, plain, remote), acquire(0, identified, remote), acquire(1, identified, local.or_more())],
            &[Disown { range: 1, releases_first: false }, Release { lease: 0 }, Release { lease: 1 }],
            &[ReplaceAllocation { range: 1 }, acquire(0, identified, local), Audit, disown(0), disown(1), disown(1)],
            &[allocate(0, 100), allocate(1, 100), acquire(0, block, local), acquire(1, Target::Block(1), local)],
            &[Release { lease: 1 }, acquire(0, block, remote), acquire(0, Target::Block(1), local), free(0), Audit],
        ],
    )
}

/// A pool that gets a second domain while it has blocks, grows in both, and shrinks.
fn pools(spec: DomainSpec, is_bound: bool) -> Case {
    let (pool, access) = (0, Access::REMOTE_READ);
    let options = PoolOptions { access: Access::LOCAL_WRITE, initial_bytes: 64 * KIB, max_bytes: 0 };
    let open =
        if is_bound { OpenBoundPool { pool, domain: 1, options } } else { OpenPool { pool, domain: 1, options } };
    let in_pool = |block, size| AllocateInPool { pool, block, size, alignment: 64 };
    let trim = TrimPool { pool, frees_first: false };
    case(
        Setup { keep_bytes: 0, ..Setup::default() },
        &[
            &[Open { domain: 0, spec }, Open { domain: 1, spec }, open, in_pool(0, 100), in_pool(1, 100 * KIB)],
            &[AttachPool { pool, domain: 0, access }, in_pool(2, 200 * KIB), acquire(0, Target::Block(1), access)],
            &[free(1), free(2), trim, Audit, in_pool(2, 200 * KIB), Release { lease: 0 }, free(0), trim],
            &[in_pool(0, 100), ClosePool { pool, frees_first: true }, in_pool(0, 100), Audit],
        ],
    )
}

/// The second huge block is in the way of the first one's growth, so that one moves.
fn huge_blocks() -> Case {
    let resize = |size| Reallocate { block: 0, size };
    case(
        Setup { keep_bytes: 4 * MIB, huge_pages: true, ..Setup::default() },
        &[
            &[allocate(0, 64 * MIB), allocate(1, 64 * MIB), resize(66 * MIB), resize(200 * MIB), resize(100 * MIB)],
            &[Allocate { block: 2, size: 100, alignment: 4 * MIB, zeroed: true }, free(0), free(1), free(2), Trim],
        ],
    )
}

pub fn cases(io_uring: bool) -> Vec<Case> {
    let spec = |reuse| DomainSpec {
        options: Options { reuse: Some(reuse), ..Options::default() },
        io_uring,
        pinning: Pinning::Pages,
        room: 0,
    };
    vec![
        cache(spec(Reuse::Revoke)),
        cache(spec(Reuse::Keep)),
        peers(spec(Reuse::Revoke), false),
        peers(spec(Reuse::Keep), true),
        adopting(spec(Reuse::Revoke), false),
        adopting(spec(Reuse::Revoke), true),
        pools(spec(Reuse::Revoke), false),
        pools(spec(Reuse::Keep), true),
        huge_blocks(),
    ]
}
