//! Keeps MVAPICH2 2.x's registration cache on, by doing for it what its own malloc does.
//!
//! At `MPI_Init` it clears a struct, calls each allocation function once, and turns its cache off unless they have set
//! their flags there. Its malloc then tells the cache of pages that leave. Telling only queues the regions, as does its
//! hook on `munmap`, and its malloc flushes that queue at every call. Ours has no time for that, so the queue is flushed
//! when pages leave, in the background after each registration, and before `MPI_Finalize` frees the PD.

use super::{object, rdmalloc_is_live};
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicI32, Ordering::Relaxed};
use rdmalloc_core::os::listener::{self, Listener};
use rdmalloc_core::os::settings::VERBS;
use rdmalloc_core::os::{Extent, Isolated, errno};
use rdmalloc_core::register::in_backend_call;
use rdmalloc_core::span::background;

/// The start of `mvapich2_minfo`. Relaxed: MVAPICH2 itself uses plain loads and stores.
#[repr(C)]
struct MallocInfo {
    /// For `malloc`, `free`, `calloc`, `realloc`, `valloc` and `memalign`.
    is_its_own: [AtomicI32; 6],
    is_inside_free: AtomicI32,
    is_finalized: AtomicI32,
}

/// What the loader found at start-up. An MVAPICH2 that is loaded later cannot hook `munmap`, and is left alone.
#[repr(C)]
struct Symbols {
    test_of_malloc: Option<unsafe extern "C" fn() -> c_int>,
    info: Option<&'static MallocInfo>,
    queue_regions: Option<unsafe extern "C" fn(*mut c_void, usize)>,
    flush_queue: Option<unsafe extern "C" fn()>,
}

// Stable Rust has no weak references.
core::arch::global_asm!(
    ".pushsection .data.rel.ro.rdmalloc_mvapich2,\"aw\",@progbits",
    ".weak mvapich2_minit, mvapich2_minfo, mvapich2_mem_unhook, flush_dereg_mrs_external",
    ".globl rdmalloc_mvapich2",
    ".hidden rdmalloc_mvapich2",
    ".balign 8",
    "rdmalloc_mvapich2: .quad mvapich2_minit, mvapich2_minfo, mvapich2_mem_unhook, flush_dereg_mrs_external",
    ".popsection",
);

unsafe extern "C" {
    #[link_name = "rdmalloc_mvapich2"]
    safe static MVAPICH2: Symbols;
}

/// The process whose cache is on, or 0. A forked child must leave the cache alone: it cannot end its parent's regions,
/// and MVAPICH2 aborts at that. Relaxed: it publishes nothing.
static SERVED_PROCESS: Isolated<AtomicI32> = Isolated(AtomicI32::new(0));

static LISTENER: Listener = Listener { let_go, catch_up };

fn this_process() -> libc::pid_t {
    // SAFETY: no preconditions.
    unsafe { libc::getpid() }
}

/// Whether it is in the program, and its cache cannot safely be left on.
pub fn loses_its_cache() -> bool {
    MVAPICH2.test_of_malloc.is_some() && !can_keep_its_cache()
}

/// Its own hook must hear the program's `munmap`, or a send from a new mapping would carry an old one's bytes.
fn can_keep_its_cache() -> bool {
    let Symbols { test_of_malloc: Some(test), info: Some(_), queue_regions: Some(_), flush_queue: Some(_) } = MVAPICH2
    else {
        return false;
    };
    let munmap = libc::munmap as *const () as usize;
    !VERBS.is("off")
        && object::find_map(|object| object.holds(test as usize).then(|| object.holds(munmap))) == Some(true)
}

/// Called by `valloc`, the one function of MVAPICH2's test that no program needs to be fast.
pub fn pass_its_test() {
    if let Some(info) = MVAPICH2.info
        && info.is_its_own.iter().any(|flag| flag.load(Relaxed) == 0)
        && can_keep_its_cache()
        && rdmalloc_is_live() != 0
    {
        listener::install(&LISTENER);
        SERVED_PROCESS.store(this_process(), Relaxed);
        info.is_its_own.iter().for_each(|flag| flag.store(1, Relaxed));
    }
}

fn is_served() -> bool {
    Some(SERVED_PROCESS.load(Relaxed)).is_some_and(|process| process != 0 && process == this_process())
}

fn is_finalized() -> bool {
    MVAPICH2.info.is_some_and(|info| info.is_finalized.load(Relaxed) != 0)
}

fn flush() {
    // SAFETY: it takes the cache's locks, and does nothing if this thread has them.
    MVAPICH2.flush_queue.iter().for_each(|flush| errno::preserved(|| unsafe { flush() }));
}

fn let_go(range: Extent) {
    if let Some(queue) = MVAPICH2.queue_regions.filter(|_| is_served()) {
        // SAFETY: it only looks the range up, under the cache's locks, and does nothing after `MPI_Finalize`.
        unsafe { queue(range.as_ptr().cast(), range.len()) };
        catch_up();
    }
}

fn catch_up() {
    if is_served() && !is_finalized() {
        flush();
    }
}

/// A program that maps, sends and unmaps adds to the queue, and never frees a block. MVAPICH2 registers with its cache
/// locked, so another thread has to flush.
pub fn note_registration() {
    if is_served() {
        background::stay_for_decay();
        background::wake();
    }
}

/// `MPI_Finalize` ends the regions of its own buffers, then frees the queue, and then the PD, which a queued region would
/// keep busy. So the first of those deregistrations is the time for a last flush.
pub fn before_deregistration() {
    if is_served() && is_finalized() && !in_backend_call() && SERVED_PROCESS.swap(0, Relaxed) != 0 {
        flush();
    }
}
