//! Gives each of loom's executions a core that has never been used.
//!
//! loom's threads are coroutines of one real thread, so a real thread-local serves them all.

use loom::sync::atomic::AtomicU64;
use loom::sync::{Condvar, Mutex};
use std::cell::{Cell, RefCell};
use std::ffi::c_long;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

/// Zero, or the number of the loom object that stands for this place.
pub type Handle = std::sync::atomic::AtomicUsize;

/// They are made before any thread, as loom wants an object's creation to happen before its use.
struct Objects {
    atomics: Stock<AtomicU64>,
    mutexes: Stock<Mutex<()>>,
    futex: (Mutex<()>, Condvar),
}

struct Stock<T>(Vec<T>, Cell<usize>);

impl<T: Default> Stock<T> {
    fn new(count: usize) -> Self {
        Self((0..count).map(|_| T::default()).collect(), Cell::new(0))
    }

    fn get(&self, handle: &Handle) -> &T {
        if handle.load(Relaxed) == 0 {
            self.1.update(|used| used + 1);
            handle.store(self.1.get(), Relaxed);
        }
        &self.0[handle.load(Relaxed) - 1]
    }
}

thread_local! {
    static OBJECTS: Cell<Option<&'static Objects>> = const { Cell::new(None) };
    static STATICS: RefCell<Vec<(usize, Vec<u8>)>> = const { RefCell::new(Vec::new()) };
    static MAPPINGS: RefCell<Vec<(usize, usize)>> = const { RefCell::new(Vec::new()) };
}

fn objects() -> &'static Objects {
    OBJECTS.get().expect("an execution is under way")
}

pub fn atomic(handle: &Handle) -> &'static AtomicU64 {
    objects().atomics.get(handle)
}

pub fn mutex(handle: &Handle) -> &'static Mutex<()> {
    objects().mutexes.get(handle)
}

pub fn futex() -> &'static (Mutex<()>, Condvar) {
    &objects().futex
}

/// For showing that the scenarios can fail.
pub fn lacks_barriers() -> bool {
    static LACKS: LazyLock<bool> = LazyLock::new(|| std::env::var_os("WITHOUT_BARRIERS").is_some());
    *LACKS
}

/// Called before each use of a static.
pub fn restore_afterwards(address: usize, length: usize) {
    STATICS.with_borrow_mut(|statics| {
        if statics.iter().all(|known| known.0 != address) {
            // SAFETY: the static has that many bytes.
            let bytes = unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), length) };
            statics.push((address, bytes.to_vec()));
        }
    });
}

/// libc's, which also notes the core's mappings.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> isize {
    static REAL: Handle = Handle::new(0);
    // SAFETY: that is its type, and the call is one that the caller has vouched for.
    let result = unsafe {
        if REAL.load(Relaxed) == 0 {
            REAL.store(libc::dlsym(libc::RTLD_NEXT, c"syscall".as_ptr()).expose_provenance(), Relaxed);
        }
        let real: unsafe extern "C" fn(c_long, ...) -> isize = std::mem::transmute(REAL.load(Relaxed));
        real(number, a, b, c, d, e, f)
    };
    if number == libc::SYS_mmap && result != -1 {
        MAPPINGS.with_borrow_mut(|mappings| mappings.push((result as usize, b)));
    }
    result
}

fn reset_core() {
    // SAFETY: no thread is left, so nothing refers to the core's memory. Each static has pages of its own.
    unsafe {
        MAPPINGS.take().into_iter().for_each(|(start, length)| assert_eq!(libc::munmap(start as _, length), 0));
        STATICS.with_borrow(|statics| {
            for (address, bytes) in statics {
                match bytes.len() {
                    // The address map starts as zeros, and is too long to copy each time.
                    length @ 65536.. => assert_eq!(libc::madvise(*address as _, length, libc::MADV_DONTNEED), 0),
                    // One that cannot change may lie in read-only memory.
                    length if std::slice::from_raw_parts(*address as *const u8, length) == bytes => {}
                    length => bytes.as_ptr().copy_to(std::ptr::with_exposed_provenance_mut(*address), length),
                }
            }
        });
    }
}

/// A thread that runs the core's exit handlers when it ends.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> loom::thread::JoinHandle<T> {
    let builder = loom::thread::Builder::new().stack_size(1 << 15);
    builder.spawn(|| (body(), crate::os::thread::run_exit_handlers()).0).unwrap()
}

/// Runs a scenario in every way that has at most this many preemptions, and returns how many there were.
pub fn explore(preemptions: usize, scenario: fn()) -> usize {
    static EXECUTIONS: Handle = Handle::new(0);
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(preemptions), 20_000);
    model.check(move || {
        let (atomics, mutexes, futex) = (Stock::new(200), Stock::new(12), Default::default());
        let objects = Box::into_raw(Box::new(Objects { atomics, mutexes, futex }));
        // SAFETY: the objects are used only by the scenario's threads, which all end before they are dropped.
        unsafe {
            OBJECTS.set(Some(&*objects));
            spawn(scenario).join().unwrap();
            OBJECTS.set(None);
            drop(Box::from_raw(objects));
        }
        reset_core();
        EXECUTIONS.fetch_add(1, Relaxed);
    });
    EXECUTIONS.load(Relaxed)
}
