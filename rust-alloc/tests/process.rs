//! The crate as the global allocator keeps neither `fork` from returning nor a process from being single-threaded again.

#[path = "api/recorder.rs"]
#[expect(dead_code, reason = "these tests need only part of it")]
mod recorder;

use rdmalloc::Options;
use recorder::Recorder;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

static mut LOCK: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;

extern "C" fn lock() {
    // SAFETY: the mutex is initialised.
    unsafe { libc::pthread_mutex_lock(&raw mut LOCK) };
}

extern "C" fn unlock() {
    // SAFETY: this thread holds the mutex.
    unsafe { libc::pthread_mutex_unlock(&raw mut LOCK) };
}

/// Runs before every constructor, the crate's too.
#[used]
#[unsafe(link_section = ".preinit_array")]
static EARLIEST: extern "C" fn() = {
    extern "C" fn install() {
        // SAFETY: the handlers are functions of this program.
        unsafe { libc::pthread_atfork(Some(lock), Some(unlock), Some(unlock)) };
    }
    install
};

fn succeeds_in_a_child(work: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child runs `work` and ends. The alarm turns a deadlock into a failure.
    unsafe {
        libc::alarm(120);
        match libc::fork() {
            0 => libc::_exit(i32::from(!work())),
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    status == 0
}

fn allocates() -> bool {
    black_box(Vec::<u8>::with_capacity(200_000)).is_empty()
}

#[test]
fn fork_returns_beside_an_older_handler_whose_lock_is_held_around_allocations() {
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Relaxed) {
                lock();
                (0..100).for_each(|_| _ = allocates());
                unlock();
                std::thread::sleep(Duration::from_micros(1));
            }
        });
        let all_succeeded = (0..200).all(|_| succeeds_in_a_child(allocates));
        stop.store(true, Relaxed);
        assert!(all_succeeded);
    });
}

#[test]
fn no_thread_is_left_after_the_last_domain_is_dropped() {
    // SAFETY: it changes nothing, and fails if there is another thread.
    let is_alone = || unsafe { libc::unshare(libc::CLONE_VM) } == 0;
    assert!(succeeds_in_a_child(|| {
        let domain = Recorder::open(Options::new());
        let had_company = !is_alone();
        drop(domain);
        had_company && is_alone()
    }));
}
