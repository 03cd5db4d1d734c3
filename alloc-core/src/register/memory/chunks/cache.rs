//! Each thread's stacks of a pool's free small blocks, which any thread can take back.
//!
//! The owner says that it is busy, passes a light barrier, and looks for a recall. Whoever recalls
//! says so, passes a heavy barrier, and waits for the busy. So the two never meet in a cache, and the
//! owner needs no atomic instruction. Everything else happens under the pool's lock.

use super::chunk::Block;
use super::classes::{CLASS_COUNT, SIZES};
use super::shape;
use super::stock::Stock;
use crate::os::{KIB, barrier, clock, meta};
use crate::register::hazard::ThreadSlot;
use crate::register::state;
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};

/// Threads beyond this many at a time take the pool's lock for each block.
const THREADS: usize = 1024;
const MAX_DEPTH: usize = 64;

/// How many blocks of each class a cache takes.
static DEPTHS: [u8; CLASS_COUNT] = {
    let mut depths = [MAX_DEPTH as u8; CLASS_COUNT];
    let mut class = 0;
    while class < CLASS_COUNT {
        while depths[class] > 2 && depths[class] as usize * SIZES[class] as usize > 256 * KIB {
            depths[class] /= 2;
        }
        class += 1;
    }
    depths
};

/// All zeros is an empty cache.
#[repr(C, align(64))]
struct Cache {
    /// Release and acquire hand the stacks to whoever recalls them.
    is_busy: AtomicBool,
    /// Relaxed: they go with the stacks, and are atomic only for the statistics.
    heights: [AtomicU8; CLASS_COUNT],
    blocks: [[Cell<MaybeUninit<Block>>; MAX_DEPTH]; CLASS_COUNT],
}

// SAFETY: the blocks are reached only through `Stacks`, which one thread has at a time.
unsafe impl Sync for Cache {}

/// The right to use a cache.
pub struct Stacks<'a>(&'a Cache);

impl Stacks<'_> {
    #[inline(always)]
    pub fn pop(&self, class: usize) -> Option<Block> {
        let height = self.0.heights[class].load(Relaxed).checked_sub(1)?;
        self.0.heights[class].store(height, Relaxed);
        // SAFETY: `push` has filled every place below the height.
        Some(unsafe { self.0.blocks[class][usize::from(height) % MAX_DEPTH].get().assume_init() })
    }

    /// False if the stack is full.
    #[inline(always)]
    pub fn push(&self, class: usize, block: Block) -> bool {
        let height = self.0.heights[class].load(Relaxed);
        let has_room = height < DEPTHS[class];
        if has_room {
            self.0.blocks[class][usize::from(height) % MAX_DEPTH].set(MaybeUninit::new(block));
            self.0.heights[class].store(height + 1, Relaxed);
        }
        has_room
    }

    fn height(&self, class: usize) -> u8 {
        self.0.heights[class].load(Relaxed)
    }

    fn lower_to(&self, height: u8, stock: &mut Stock, class: usize) {
        while let Some(block) = (self.height(class) > height).then(|| self.pop(class)).flatten() {
            stock.give(block, Some(class));
        }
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
pub struct OwnCache(&'static Cache, core::marker::PhantomData<*const ()>);

impl OwnCache {
    /// Fills half of a stack, as far as that cuts no new run.
    pub fn refill(self, stock: &mut Stock, class: usize) {
        let stacks = Stacks(self.0);
        for _ in stacks.height(class)..DEPTHS[class] / 2 {
            let Some(block) = stock.take_vacant(class) else { break };
            stacks.push(class, block);
        }
    }

    pub fn spill(self, stock: &mut Stock, class: usize) {
        Stacks(self.0).lower_to(DEPTHS[class] / 2, stock, class);
    }
}

#[repr(C)]
pub struct Caches {
    /// How many threads keep the owners out. Release and acquire hand the stacks back.
    recalls: AtomicUsize,
    /// By the number of the thread's slot table, so a cache serves a new thread when its own has
    /// exited. Release and acquire publish the cache.
    by_thread: [AtomicPtr<Cache>; THREADS],
}

impl Caches {
    pub const fn new() -> Self {
        Self { recalls: AtomicUsize::new(0), by_thread: [const { AtomicPtr::new(ptr::null_mut()) }; _] }
    }

    #[inline(always)]
    fn get(&self, thread_index: usize) -> Option<&'static Cache> {
        // SAFETY: null or a cache, which lives for good.
        unsafe { self.by_thread.get(thread_index)?.load(Acquire).as_ref() }
    }

    fn all(&self) -> impl Iterator<Item = &'static Cache> {
        (0..THREADS).filter_map(|index| self.get(index))
    }

    /// This thread's stacks, with no lock; `None` if it has none, or they are being recalled.
    #[inline(always)]
    pub fn enter_own(&self) -> Option<Visit> {
        let visit = Visit(Stacks(self.get(ThreadSlot::current()?.thread_index())?));
        visit.0.0.is_busy.store(true, Relaxed);
        barrier::light();
        (self.recalls.load(Acquire) == 0).then_some(visit)
    }

    /// It may allocate, so no lock may be held.
    pub fn own_or_new(&self) -> Option<OwnCache> {
        let index = state::own_slot().map(ThreadSlot::thread_index).filter(|&index| index < THREADS)?;
        let new = || {
            // SAFETY: zeros are an empty cache.
            let cache = unsafe { meta::leak_zeroed::<Cache>() }?;
            self.by_thread[index].store(ptr::from_ref(cache).cast_mut(), Release);
            Some(cache)
        };
        self.get(index).or_else(new).map(|cache| OwnCache(cache, core::marker::PhantomData))
    }

    /// Keeps every owner out of its cache while `work` runs. It waits, so no lock may be held.
    pub fn recall<T>(&self, work: impl FnOnce(Recalled<'_>) -> T) -> T {
        self.recalls.fetch_add(1, Relaxed);
        barrier::heavy();
        for cache in self.all() {
            while cache.is_busy.load(Acquire) {
                clock::sleep(clock::MILLISECOND / 50);
            }
        }
        let result = work(Recalled(self));
        self.recalls.fetch_sub(1, Release);
        result
    }

    pub fn close_for_good(&self) {
        self.recalls.fetch_add(1, Relaxed);
    }

    pub fn bytes(&self) -> usize {
        let of = |cache| (0..CLASS_COUNT).map(move |class| (Stacks(cache).height(class), shape::block_length(class)));
        self.all().flat_map(of).map(|(height, length)| usize::from(height) * length).sum()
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
