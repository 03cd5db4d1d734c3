//! Which thread has which heap.
//!
//! A heap outlives its thread, since other threads may still free its blocks. It waits here, whole,
//! for the next new thread. Meanwhile threads that need memory empty its inboxes and take its spans.

use super::thread_heap::ThreadHeap;
use crate::os::tls::Word;
use crate::os::{Isolated, Lock, fork, settings, thread};
use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize};

type Link = Option<&'static ThreadHeap>;

/// Under the roster's lock. `older` never changes once the heap is listed.
pub struct Links {
    older: Cell<Link>,
    next_idle: Cell<Link>,
}

#[derive(Default)]
struct IdleQueue {
    first: Link,
    last: Link,
}

impl IdleQueue {
    const EMPTY: Self = Self { first: None, last: None };

    fn push_front(&mut self, heap: &'static ThreadHeap) {
        heap.links.next_idle.set(self.first.replace(heap));
        self.last.get_or_insert(heap);
    }

    fn push_back(&mut self, heap: &'static ThreadHeap) {
        heap.links.next_idle.set(None);
        match self.last.replace(heap) {
            Some(last) => last.links.next_idle.set(Some(heap)),
            None => self.first = Some(heap),
        }
    }

    fn pop_front(&mut self) -> Link {
        let heap = self.first?;
        self.first = heap.links.next_idle.get();
        self.last = self.first.and(self.last);
        Some(heap)
    }
}

struct Lists {
    newest: Link,
    stocked: IdleQueue,
    bare: IdleQueue,
}

struct Roster {
    lists: Lock<Lists>,
    exit: thread::Key,
    /// The rest is relaxed. This one spares a look under the lock, and may be a moment old.
    stocked_count: AtomicUsize,
    /// The bytes of small blocks that were freed without a heap to count them.
    freed_elsewhere: AtomicIsize,
    foreign_frees: AtomicU64,
}

static ROSTER: Isolated<Roster> = Isolated(Roster {
    lists: Lock::new(Lists { newest: None, stocked: IdleQueue::EMPTY, bare: IdleQueue::EMPTY }),
    exit: thread::Key::new(at_thread_exit),
    stocked_count: AtomicUsize::new(0),
    freed_elsewhere: AtomicIsize::new(0),
    foreign_frees: AtomicU64::new(0),
});

/// In [`Word::Heapless`]: the exit handler has run, so a heap taken now would never come back.
/// Below this, the word counts the thread's frees.
const EXITED: usize = usize::MAX;

pub fn prepare_for_thread_exits() {
    ROSTER.exit.reserve();
}

pub fn across_fork(phase: fork::Phase) {
    ROSTER.lists.across_fork(phase);
}

/// For a thread that has no heap: runs `work` on its new one, or on a borrowed one if it may have none.
pub fn with_heap<T>(work: impl FnOnce(&ThreadHeap) -> Option<T>) -> Option<T> {
    if let Some(heap) = attach() {
        return work(heap);
    }
    let heap = check_out()?;
    let result = work(heap);
    shelve(heap, IdleQueue::push_front);
    result
}

/// A heap for a thread that has none, and frees. glibc frees a little after the exit handlers, even
/// in a thread that never allocated, so only a thread that keeps at it gets one.
#[cold]
pub fn heap_for_freeing() -> Link {
    const FREES_WITHOUT_HEAP: usize = 64;
    let frees = Word::Heapless.get();
    Word::Heapless.set(frees.saturating_add(1));
    (frees >= FREES_WITHOUT_HEAP).then(attach)?
}

#[cold]
fn attach() -> Link {
    // Until the settings can be read, it is not known whether the checked mode is on.
    if Word::Heapless.get() == EXITED || !settings::load() || super::checked::is_on() {
        return None;
    }
    let heap = check_out()?;
    // What follows may allocate, and must find the heap.
    ThreadHeap::set_current(Some(heap));
    super::start();
    // SAFETY: `at_thread_exit` ignores the value. With no key to be had, the heap stays with the thread.
    unsafe { ROSTER.exit.set(ptr::from_ref(heap).cast()) };
    Some(heap)
}

unsafe extern "C" fn at_thread_exit(_: *mut c_void) {
    let heap = ThreadHeap::current();
    ThreadHeap::set_current(None);
    Word::Heapless.set(EXITED);
    heap.into_iter().for_each(check_in);
}

fn take_stocked(lists: &mut Lists) -> Link {
    lists.stocked.pop_front().inspect(|_| _ = ROSTER.stocked_count.fetch_sub(1, Relaxed))
}

fn check_out() -> Link {
    let mut lists = ROSTER.lists.lock();
    let idle = take_stocked(&mut lists).or_else(|| lists.bare.pop_front());
    drop(lists);
    idle.or_else(|| {
        let heap = ThreadHeap::new()?;
        let mut lists = ROSTER.lists.lock();
        heap.links.older.set(lists.newest.replace(heap));
        Some(heap)
    })
}

fn check_in(heap: &'static ThreadHeap) {
    heap.flush();
    shelve(heap, IdleQueue::push_front);
}

fn shelve(heap: &'static ThreadHeap, push: fn(&mut IdleQueue, &'static ThreadHeap)) {
    let mut lists = ROSTER.lists.lock();
    if heap.has_spans() {
        ROSTER.stocked_count.fetch_add(1, Relaxed);
        push(&mut lists.stocked, heap);
    } else {
        push(&mut lists.bare, heap);
    }
}

/// Lends `work` one idle heap that has spans, another each time.
#[inline]
pub fn visit_idle<T>(work: impl FnOnce(&ThreadHeap) -> T) -> Option<T> {
    if ROSTER.stocked_count.load(Relaxed) == 0 {
        return None;
    }
    let heap = take_stocked(&mut ROSTER.lists.lock())?;
    let result = work(heap);
    shelve(heap, IdleQueue::push_back);
    Some(result)
}

pub fn flush_own_and_idle() {
    // Flushing one heap fills the inboxes of others, so all get a second turn.
    for _ in 0..2 {
        ThreadHeap::current().map(ThreadHeap::flush);
        let mut bare = core::mem::take(&mut ROSTER.lists.lock().bare);
        core::iter::from_fn(|| bare.pop_front()).for_each(check_in);
        for _ in 0..ROSTER.stocked_count.load(Relaxed) {
            visit_idle(ThreadHeap::flush);
        }
    }
    ThreadHeap::current().map(ThreadHeap::flush);
}

/// In a forked child that lacks some pages: no free list of the parent's may be followed again.
pub fn abandon_all() {
    ThreadHeap::set_current(None);
    let mut lists = ROSTER.lists.lock();
    (lists.stocked, lists.bare) = Default::default();
    ROSTER.stocked_count.store(0, Relaxed);
}

pub fn count_freed_elsewhere(bytes: usize) {
    ROSTER.freed_elsewhere.fetch_add(bytes as isize, Relaxed);
}

pub fn count_foreign_free() {
    ROSTER.foreign_frees.fetch_add(1, Relaxed);
}

/// How many pointers that were not ours have been freed.
pub fn foreign_frees() -> u64 {
    ROSTER.foreign_frees.load(Relaxed)
}

/// The bytes in small blocks that are in use. Exact unless other threads are at work.
pub fn live_small_bytes() -> usize {
    let newest = ROSTER.lists.lock().newest;
    let allocated: isize =
        core::iter::successors(newest, |heap| heap.links.older.get()).map(ThreadHeap::net_bytes).sum();
    (allocated - ROSTER.freed_elsewhere.load(Relaxed)).max(0) as usize
}
