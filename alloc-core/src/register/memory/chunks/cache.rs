//! Each thread's stacks of a pool's free small blocks, which any thread can take back.
//!
//! The owner says that it is busy, passes a light barrier, and looks whether its cache is open. Whoever recalls closes
//! the caches, passes a heavy barrier, and waits for the busy. So the two never meet in a cache, and the owner needs no
//! atomic instruction. Everything else happens under the pool's lock, where an owner also opens its cache again.

use super::bin::{Bin, DEPTHS, Place};
use super::chunk::{Block, Mark, MarkCell};
use super::classes::CLASS_COUNT;
use super::shape;
use super::stock::Stock;
use crate::os::tls::Word;
use crate::os::{barrier, clock, meta};
use crate::register::hazard::ThreadSlot;
use crate::register::state;
use core::ops::Deref;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

/// Threads beyond this many at a time take the pool's lock for each block.
const THREADS: usize = 1024;

const PLACES: usize = {
    let (mut sum, mut class) = (0, 0);
    while class < CLASS_COUNT {
        sum += DEPTHS[class] + 1;
        class += 1;
    }
    sum
};

#[repr(C, align(64))]
struct Cache {
    /// By [`Mark`], so that `free` need not test one: only those of small blocks that nothing holds have any room.
    bins: [Bin; Mark::COUNT],
    /// The address of the pool's [`Caches`], or zero while it is closed. Relaxed: it changes under the pool's lock, and
    /// the barriers do the rest.
    open_for: AtomicUsize,
    /// Release and acquire hand the bins to whoever recalls them.
    is_busy: AtomicBool,
    /// The block that was allocated last, and its mark. Relaxed: only the owner uses them.
    last_out: AtomicUsize,
    last_mark: MarkCell,
    /// Shared out among the bins.
    places: [Place; PLACES],
}

impl Cache {
    /// It may map, so no lock may be held.
    fn new() -> Option<&'static Self> {
        // SAFETY: it has only atomics, and zeros are a bin that is full.
        let cache = unsafe { meta::leak_zeroed::<Self>() }?;
        DEPTHS.into_iter().enumerate().fold(&cache.places[..], |rest, (class, depth)| {
            cache.bin(Mark::in_use(Some(class))).equip(&rest[..=depth]);
            &rest[depth + 1..]
        });
        Some(cache)
    }

    #[inline(always)]
    fn bin(&self, mark: Mark) -> &Bin {
        &self.bins[mark.index()]
    }

    /// The one that this thread used last, of whichever pool.
    #[inline(always)]
    fn current() -> Option<&'static Self> {
        // SAFETY: the word is zero or a cache, which lives for good.
        unsafe { ptr::with_exposed_provenance::<Self>(Word::PoolCache.get()).as_ref() }
    }
}

/// The right to use a cache.
pub struct Stacks<'a>(&'a Cache);

impl Stacks<'_> {
    #[inline(always)]
    pub fn pop(&self, class: usize) -> Option<Block> {
        // SAFETY: each class's bin is equipped, and one thread at a time has the stacks.
        unsafe { self.0.bin(Mark::in_use(Some(class))).pop() }
    }

    /// False if the stack is full, or the mark is not that of a small block that nothing holds.
    #[inline(always)]
    pub fn push(&self, mark: Mark, block: Block) -> bool {
        // SAFETY: as in `pop`.
        unsafe { self.0.bin(mark).push(block) }
    }

    #[inline(always)]
    pub fn note_handing_out(&self, block: Block, mark: Mark) {
        self.0.last_out.store(block.address, Relaxed);
        self.0.last_mark.set(mark);
    }

    /// Returns the same mark. Three loads in a row lead to it, and the next allocation from its bin would wait for them.
    /// For the block that went out last it is read from here instead, so that only a branch waits, which is predicted.
    #[inline(always)]
    pub fn recognize(&self, block: Block, mark: Mark) -> Mark {
        let is_last_out = self.0.last_out.load(Relaxed) == block.address && self.0.last_mark.get() == mark;
        if is_last_out { self.0.last_mark.get() } else { mark }
    }

    fn height(&self, class: usize) -> usize {
        DEPTHS[class] - self.0.bin(Mark::in_use(Some(class))).room()
    }

    fn lower_to(&self, height: usize, stock: &mut Stock, class: usize) {
        (height..self.height(class)).map_while(|_| self.pop(class)).for_each(|block| stock.give(block, Some(class)));
    }
}

/// The owner is busy in its cache until this is dropped, and takes no lock meanwhile.
pub struct Visit(Stacks<'static>);

impl Deref for Visit {
    type Target = Stacks<'static>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Visit {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.0.is_busy.store(false, Release);
    }
}

/// The calling thread's cache. Its methods show the pool's lock, which keeps a recall out.
#[derive(Clone, Copy)]
pub struct OwnCache<'a>(&'static Cache, &'a Caches, core::marker::PhantomData<*const ()>);

impl OwnCache<'_> {
    fn open(self, stock: &Stock) -> Stacks<'static> {
        if !stock.is_recalling {
            self.0.open_for.store(ptr::from_ref(self.1).addr(), Relaxed);
        }
        Stacks(self.0)
    }

    /// Fills half of a stack, as far as that cuts no new run. It goes on to the end of a run, whose blocks have their
    /// marks in one cache line, so that two threads do not write to that line in turn.
    pub fn refill(self, stock: &mut Stock, class: usize) {
        let stacks = self.open(stock);
        while stacks.height(class) < DEPTHS[class] / 2 {
            let Some(blocks) = stock.take_vacant(class, DEPTHS[class] - stacks.height(class)) else { break };
            blocks.for_each(|block| _ = stacks.push(Mark::in_use(Some(class)), block));
        }
    }

    pub fn spill(self, stock: &mut Stock, class: usize) {
        self.open(stock).lower_to(DEPTHS[class] / 2, stock, class);
    }
}

pub struct Caches {
    /// By the number of the thread's slot table, so a cache serves a new thread when its own has
    /// exited. Release and acquire publish the cache.
    by_thread: [AtomicPtr<Cache>; THREADS],
}

impl Caches {
    pub const fn new() -> Self {
        Self { by_thread: [const { AtomicPtr::new(ptr::null_mut()) }; _] }
    }

    #[inline(always)]
    fn get(&self, thread_index: usize) -> Option<&'static Cache> {
        // SAFETY: null or a cache, which lives for good.
        unsafe { self.by_thread.get(thread_index)?.load(Acquire).as_ref() }
    }

    fn all(&self) -> impl Iterator<Item = &'static Cache> {
        (0..THREADS).filter_map(|index| self.get(index))
    }

    /// This thread's stacks, with no lock. `None` unless this is the pool that it used last, and they are open.
    #[inline(always)]
    pub fn enter_own(&self) -> Option<Visit> {
        let cache = Cache::current()?;
        let visit = Visit(Stacks(cache));
        cache.is_busy.store(true, Relaxed);
        barrier::light();
        (cache.open_for.load(Relaxed) == ptr::from_ref(self).addr()).then_some(visit)
    }

    /// Makes this the pool that the thread used last, if it has a cache here.
    #[inline(always)]
    pub fn switch_to(&self) {
        if let Some(cache) = ThreadSlot::current().and_then(|slot| self.get(slot.thread_index())) {
            Word::PoolCache.set(ptr::from_ref(cache).expose_provenance());
        }
    }

    /// It may allocate, so no lock may be held.
    pub fn own_or_new(&self) -> Option<OwnCache<'_>> {
        let index = state::own_slot().map(ThreadSlot::thread_index).filter(|&index| index < THREADS)?;
        let new =
            || Cache::new().inspect(|&cache| self.by_thread[index].store(ptr::from_ref(cache).cast_mut(), Release));
        self.get(index).or_else(new).map(|cache| OwnCache(cache, self, core::marker::PhantomData))
    }

    /// Under the pool's lock, or in a forked child.
    pub fn close(&self) {
        self.all().for_each(|cache| cache.open_for.store(0, Relaxed));
    }

    /// For caches that are closed, and that stay so while the answer lives. It waits, so no lock may be held.
    pub fn wait_for_owners(&self) -> Recalled<'_> {
        barrier::heavy();
        for cache in self.all() {
            while cache.is_busy.load(Acquire) {
                clock::sleep(clock::MILLISECOND / 50);
            }
        }
        Recalled(self)
    }

    pub fn bytes(&self) -> usize {
        let of = |cache| (0..CLASS_COUNT).map(move |class| (Stacks(cache).height(class), shape::block_length(class)));
        self.all().flat_map(of).map(|(height, length)| height * length).sum()
    }
}

/// Shows that the owners are kept out.
pub struct Recalled<'a>(&'a Caches);

impl Recalled<'_> {
    pub fn empty_into(&self, stock: &mut Stock) {
        for cache in self.0.all() {
            (0..CLASS_COUNT).for_each(|class| Stacks(cache).lower_to(0, stock, class));
        }
    }
}
