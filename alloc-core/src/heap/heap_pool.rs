//! Which thread has which heap.
//!
//! A heap outlives its thread, since other threads may still free its blocks. It waits here for the next new thread on its
//! NUMA node. A thread that moves to another node changes heaps, so that a heap's memory is all of one node.
//!
//! A heap costs a page for each class that it uses. Where threads far outnumber CPUs most of them sleep, so there a new
//! one borrows an idle heap for each call, until it has made enough calls to deserve its own.

use super::thread_heap::ThreadHeap;
use crate::os::numa::{self, Node};
use crate::os::order::{Rank, Ranked};
use crate::os::tls::Word;
use crate::os::{Isolated, KIB, Lock, MIB, fork, settings, thread};
use core::cell::Cell;
use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

type Link = Option<&'static ThreadHeap>;

pub struct Links {
    /// These three never change once the heap is listed.
    older: Cell<Link>,
    number: Cell<usize>,
    node: Cell<Node>,
    /// Under the pool's lock.
    next_idle: Cell<Link>,
    /// Relaxed: it only makes other threads more or less ready to take the heap's spans.
    has_thread: AtomicBool,
}

impl Links {
    #[inline]
    pub fn node(&self) -> Node {
        self.node.get()
    }

    pub fn number(&self) -> usize {
        self.number.get()
    }

    pub fn older(&self) -> Link {
        self.older.get()
    }

    /// The first few threads are all that most programs have, so their heaps need not be thrifty.
    #[inline]
    pub fn is_early(&self) -> bool {
        self.number.get() < 4
    }

    /// Whether the process has had few enough threads for this one to be busy most of the time.
    pub fn has_core(&self) -> bool {
        self.number.get() < 4 + 2 * numa::cpu_count()
    }

    pub fn has_thread(&self) -> bool {
        self.has_thread.load(Relaxed)
    }
}

struct Idle {
    /// A stack for each node of heaps that have been flushed, and one of heaps that still have blocks in their bins.
    cold: [Link; Node::COUNT],
    warm: [Link; Node::COUNT],
    warm_count: usize,
    acquisitions: u64,
}

impl Ranked for Idle {
    const RANK: Rank = Rank::HeapPool;
}

impl Idle {
    fn pop(&mut self, node: Node, may_be_warm: bool) -> Link {
        let pop = |stack: &mut Link| stack.inspect(|heap| *stack = heap.links.next_idle.get());
        let warm = if may_be_warm { pop(&mut self.warm[node.index()]) } else { None };
        warm.inspect(|_| self.warm_count -= 1).or_else(|| pop(&mut self.cold[node.index()]))
    }
}

struct Pool {
    /// It comes before every heap's own lock.
    idle: Lock<Idle>,
    /// The list of all heaps. It grows under that lock; release and acquire publish a heap's links.
    newest: AtomicPtr<ThreadHeap>,
    /// The heaps that are a thread's own. Relaxed: it only decides how soon another thread gets one.
    attached: AtomicUsize,
    exit: thread::Key,
}

static POOL: Isolated<Pool> = Isolated(Pool {
    idle: Lock::new(Idle { cold: [None; _], warm: [None; _], warm_count: 0, acquisitions: 0 }),
    newest: AtomicPtr::new(ptr::null_mut()),
    attached: AtomicUsize::new(0),
    exit: thread::Key::new(at_thread_exit),
});

/// In [`Word::Heapless`]: the exit handler has run, so a heap taken now would never come back.
/// Below this, the word counts the thread's calls.
const EXITED: usize = usize::MAX;

fn lock() -> crate::os::Guard<'static, Idle> {
    let mut idle = POOL.idle.lock();
    idle.acquisitions += 1;
    idle
}

pub fn acquisitions() -> u64 {
    POOL.idle.lock().acquisitions
}

/// Every heap, newest first.
pub fn all() -> impl Iterator<Item = &'static ThreadHeap> {
    // SAFETY: null, or a heap, which lives for good.
    core::iter::successors(unsafe { POOL.newest.load(Acquire).as_ref() }, |heap| heap.links.older())
}

pub fn count() -> usize {
    all().next().map_or(0, |newest| newest.links.number.get() + 1)
}

pub fn prepare_for_thread_exits() {
    POOL.exit.reserve();
}

pub fn across_fork(phase: fork::Phase) {
    POOL.idle.across_fork(phase);
    all().for_each(|heap| heap.backing.across_fork(phase));
}

/// The thread's heap for the node that it is on. `None` in the checked mode, while the thread exits, and until it
/// deserves one.
#[inline]
pub fn own() -> Link {
    ThreadHeap::current().filter(|heap| heap.node() == numa::current()).or_else(|| attach_after(0))
}

/// Runs `work` on a borrowed heap, for a thread that may have none of its own.
pub fn with_borrowed<T>(work: impl FnOnce(&ThreadHeap) -> Option<T>) -> Option<T> {
    let heap = check_out(true)?;
    let result = work(heap);
    shelve(heap, true);
    result
}

/// A heap for a thread that has none, and frees. glibc frees a little after the exit handlers, even
/// in a thread that never allocated, so only a thread that keeps at it gets one.
#[cold]
pub fn heap_for_freeing() -> Link {
    const FREES_WITHOUT_HEAP: usize = 64;
    attach_after(FREES_WITHOUT_HEAP)
}

/// Counts a call, and gives the thread a heap if it had made `least_calls` before; more if there is a crowd of threads.
#[cold]
fn attach_after(least_calls: usize) -> Link {
    const CALLS_IN_A_CROWD: usize = 256;
    let calls = Word::Heapless.get();
    Word::Heapless.set(calls.saturating_add(1));
    let is_in_crowd = is_crowd() && ThreadHeap::current().is_none();
    (calls >= if is_in_crowd { CALLS_IN_A_CROWD } else { least_calls }).then(attach)?
}

fn is_crowd() -> bool {
    POOL.attached.load(Relaxed) >= 16 + 2 * numa::cpu_count()
}

fn attach() -> Link {
    // Until the settings can be read, it is not known whether the checked mode is on.
    if Word::Heapless.get() == EXITED || !settings::load() || super::checked::is_on() {
        return None;
    }
    detach();
    // It is counted first, as making a heap may sleep, and a whole crowd could get in meanwhile.
    POOL.attached.fetch_add(1, Relaxed);
    let heap = check_out(false).or_else(|| (POOL.attached.fetch_sub(1, Relaxed), None).1)?;
    heap.backing.forget_loss();
    // What follows may allocate, and must find the heap.
    ThreadHeap::set_current(Some(heap));
    super::start();
    // SAFETY: `at_thread_exit` ignores the value. With no key to be had, the heap stays with the thread.
    unsafe { POOL.exit.set(ptr::from_ref(heap).cast()) };
    ThreadHeap::current()
}

fn detach() {
    if let Some(heap) = ThreadHeap::current() {
        ThreadHeap::set_current(None);
        POOL.attached.fetch_sub(1, Relaxed);
        // Another thread often follows at once, and is better off with the bins as they are.
        let stays_warm = lock().warm_count < numa::cpu_count();
        if stays_warm {
            heap.send_mail()
        } else {
            heap.flush()
        }
        shelve(heap, stays_warm);
    }
}

unsafe extern "C" fn at_thread_exit(_: *mut c_void) {
    Word::Heapless.set(EXITED);
    detach();
}

fn check_out(is_for_one_call: bool) -> Link {
    const YIELDS: usize = 64;
    if count() > 0 {
        numa::survey();
    }
    let node = numa::observe();
    // In a crowd the warm heaps are the ones that are lent. Their spans are resident, which is too much for each thread.
    let may_be_warm = is_for_one_call || !is_crowd();
    let take_idle = || {
        let mut idle = lock();
        core::iter::from_fn(|| idle.pop(node, may_be_warm)).find(|heap| !heap.backing.is_lost())
    };
    // Where more heaps are borrowed than there are CPUs, some borrowers are only waiting for a CPU.
    let is_worth_waiting = || is_for_one_call && count() > POOL.attached.load(Relaxed) + numa::cpu_count();
    let wait = || (0..YIELDS).take_while(|_| is_worth_waiting()).find_map(|_| (thread::yield_now(), take_idle()).1);
    // The first few threads need not earn the room in their bins.
    let allowance = || (4 * MIB).unbounded_shr(count() as u32).max(32 * KIB);
    let heap = take_idle().or_else(wait).or_else(|| list(ThreadHeap::new(allowance())?, node))?;
    heap.links.has_thread.store(true, Relaxed);
    Some(heap)
}

fn list(heap: &'static ThreadHeap, node: Node) -> Link {
    let _idle = lock();
    heap.links.number.set(count());
    heap.links.node.set(node);
    heap.links.older.set(all().next());
    POOL.newest.store(ptr::from_ref(heap).cast_mut(), Release);
    Some(heap)
}

fn shelve(heap: &'static ThreadHeap, is_warm: bool) {
    heap.links.has_thread.store(false, Relaxed);
    let mut idle = lock();
    idle.warm_count += usize::from(is_warm);
    let stacks = if is_warm { &mut idle.warm } else { &mut idle.cold };
    heap.links.next_idle.set(stacks[heap.node().index()].replace(heap));
}

/// Empties the bins of the heaps that have no thread. No lock may be held.
pub fn flush_idle() {
    let mut idle = lock();
    idle.warm_count = 0;
    let stacks = core::mem::replace(&mut idle.warm, [None; _]);
    drop(idle);
    for mut link in stacks {
        while let Some(heap) = link {
            link = heap.links.next_idle.get();
            if !heap.backing.is_lost() {
                heap.flush();
                shelve(heap, false);
            }
        }
    }
}

/// In a forked child that lacks some pages: no free list of the parent's may be followed again.
pub fn lose_all() {
    ThreadHeap::set_current(None);
    all().for_each(|heap| heap.backing.mark_lost());
}
