//! In a steady state, 64 threads take a shared lock less than once in a hundred calls.

use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Barrier, Mutex, PoisonError};
use std::{ptr, thread};

use rdmalloc_core::heap;

const THREADS: usize = 64;
const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// One thread's blocks and random numbers, and how many calls it has made.
struct Worker {
    index: usize,
    random: u64,
    calls: u64,
    blocks: Vec<*mut u8>,
}

impl Worker {
    fn below(&mut self, bound: usize) -> usize {
        self.random = self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) as usize % bound
    }

    /// From 16 bytes to 16 KiB. Each doubling is half as likely as the one before.
    fn small_size(&mut self) -> usize {
        let least = 16 << (self.below(512) | 512).trailing_zeros();
        least + self.below(least)
    }

    fn allocate(&mut self, size: usize) -> *mut u8 {
        self.calls += 1;
        let block = heap::allocate(size);
        assert!(!block.is_null());
        block
    }

    fn free(&mut self, block: *mut u8) {
        if !block.is_null() {
            self.calls += 1;
            // SAFETY: the block came from `allocate`, and the caller has taken its only pointer.
            unsafe { heap::free(block) };
        }
    }

    fn free_all(&mut self) {
        while let Some(block) = self.blocks.pop() {
            self.free(block);
        }
    }

    /// Replaces one of its 500 blocks, and returns the old one.
    fn replace_a_small_block(&mut self) -> *mut u8 {
        self.blocks.resize(500, ptr::null_mut());
        let (slot, size) = (self.below(500), self.small_size());
        let block = self.allocate(size);
        std::mem::replace(&mut self.blocks[slot], block)
    }

    fn call_a_subroutine(&mut self, sizes: &[usize]) {
        let more = self.below(4) * 8000;
        for size in sizes {
            let block = self.allocate(size + more);
            self.blocks.push(block);
        }
        self.free_all();
    }
}

/// Every thread takes `steps` steps to warm up, and as many that count. They meet every hundred steps, so that
/// they interleave however few the cores are.
fn assert_few_locks(keep_bytes: &str, steps: usize, step: impl Fn(&mut Worker) + Sync) {
    // The count is the whole process's.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    rdmalloc_core::set("RDMALLOC_KEEP_BYTES", keep_bytes).unwrap();
    // On a busy machine the run could outlast the decay.
    rdmalloc_core::set("RDMALLOC_DECAY", "never").unwrap();
    let at_start = heap::shared_lock_count();
    heap::trim();

    let meeting = Barrier::new(THREADS);
    let work = |index: usize| {
        let mut worker = Worker { index, random: index as u64, calls: 0, blocks: Vec::new() };
        let [warm, end] = [(); 2].map(|()| {
            worker.calls = 0;
            for _ in 0..steps / 100 {
                (0..100).for_each(|_| step(&mut worker));
                meeting.wait();
            }
            let count = heap::shared_lock_count();
            meeting.wait();
            count
        });
        let calls = worker.calls;
        worker.free_all();
        (calls, end - warm)
    };
    let results: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });

    let (calls, locks) = (results.iter().map(|result| result.0).sum::<u64>(), results[0].1);
    println!("{locks} locks in {calls} calls");
    assert!(heap::shared_lock_count() > at_start, "starting threads and a trim take locks, which were not counted");
    assert!(locks * 100 < calls, "{locks} locks in {calls} calls");
}

#[test]
fn work_arrays_of_some_hundred_kib() {
    assert_few_locks("192 MiB", 500, |worker| worker.call_a_subroutine(&[150_000, 300_000, 450_000]));
}

#[test]
fn work_arrays_of_some_mib_where_the_bound_has_room() {
    assert_few_locks("2 GiB", 500, |worker| worker.call_a_subroutine(&[MIB, 2 * MIB, 4 * MIB]));
}

#[test]
fn work_arrays_of_many_sizes() {
    let sizes = [5 * KIB, 20 * KIB, 50 * KIB, 100 * KIB, 130 * KIB, 130 * KIB, 250 * KIB, 700 * KIB];
    assert_few_locks("192 MiB", 500, |worker| worker.call_a_subroutine(&sizes));
}

#[test]
fn small_blocks_that_stay_with_their_thread() {
    assert_few_locks("192 MiB", 5000, |worker| {
        let old = worker.replace_a_small_block();
        worker.free(old);
    });
}

#[test]
fn small_blocks_that_other_threads_free() {
    let mailboxes: Vec<_> = (0..THREADS * 100).map(|_| AtomicPtr::default()).collect();
    assert_few_locks("192 MiB", 5000, |worker| {
        let old = worker.replace_a_small_block();
        // It shares mailboxes with its neighbours. AcqRel: a block passes from one thread to another.
        let mailbox = (worker.index * 100 + worker.below(800)) % mailboxes.len();
        worker.free(mailboxes[mailbox].swap(old, Ordering::AcqRel));
    });
}
