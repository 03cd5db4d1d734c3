//! How much of the heap is in use. The figures are exact unless other threads are at work.

use super::heap_pool;
use super::thread_heap::ThreadHeap;
use crate::os::Isolated;
use crate::span::store;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicIsize, AtomicU64};

/// Relaxed: these are only statistics.
struct Counters {
    /// The bytes of large blocks, but for what the heaps have counted for themselves.
    large_bytes: AtomicIsize,
    peak_large_bytes: AtomicIsize,
    /// The bytes of small blocks that were freed without a heap to count them.
    freed_elsewhere: AtomicIsize,
    foreign_frees: AtomicU64,
}

static COUNTERS: Isolated<Counters> = Isolated(Counters {
    large_bytes: AtomicIsize::new(0),
    peak_large_bytes: AtomicIsize::new(0),
    freed_elsewhere: AtomicIsize::new(0),
    foreign_frees: AtomicU64::new(0),
});

/// For a large block that comes from a thread's cache or goes there, which writes no shared line.
#[inline]
pub(super) fn count_large_in(heap: &ThreadHeap, bytes: isize) {
    heap.large_balance.store(heap.large_balance.load(Relaxed) + bytes, Relaxed);
}

pub(super) fn count_large(bytes: isize) {
    let own = ThreadHeap::current().map_or(0, |heap| heap.large_balance.load(Relaxed));
    ThreadHeap::current().inspect(|heap| heap.large_balance.store(0, Relaxed));
    let total = COUNTERS.large_bytes.fetch_add(bytes + own, Relaxed) + bytes + own;
    if total > COUNTERS.peak_large_bytes.load(Relaxed) {
        COUNTERS.peak_large_bytes.fetch_max(total, Relaxed);
    }
}

pub(super) fn count_freed_elsewhere(bytes: usize) {
    COUNTERS.freed_elsewhere.fetch_add(bytes as isize, Relaxed);
}

pub(super) fn count_foreign_free() {
    COUNTERS.foreign_frees.fetch_add(1, Relaxed);
}

/// How many pointers that were not ours have been freed.
pub fn foreign_frees() -> u64 {
    COUNTERS.foreign_frees.load(Relaxed)
}

/// The bytes in small and large blocks that are in use.
pub fn live_bytes() -> usize {
    let counted: isize = heap_pool::all().map(|heap| heap.net_small_bytes() + heap.large_balance.load(Relaxed)).sum();
    (counted + COUNTERS.large_bytes.load(Relaxed) - COUNTERS.freed_elsewhere.load(Relaxed)).max(0) as usize
}

/// The most that large blocks have had at once, give or take what the threads' caches can hold.
pub fn peak_large_bytes() -> usize {
    COUNTERS.peak_large_bytes.load(Relaxed) as usize
}

/// The bytes of the empty spans in the threads' caches. No lock may be held.
pub fn cached_bytes() -> usize {
    heap_pool::all().map(|heap| heap.backing.cached_bytes()).sum()
}

/// How often threads have taken a lock of the heap's that is not their own.
pub fn shared_lock_count() -> u64 {
    let visits: u64 = heap_pool::all().map(|heap| heap.backing.visits()).sum();
    visits + heap_pool::acquisitions() + store::lock().acquisitions
}
