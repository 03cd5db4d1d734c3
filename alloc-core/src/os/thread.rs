//! Threads: their identity, their exit and cancellation, sleeping and waking, and starting our own.

use super::{Error, clock, errno, tls};
use core::ffi::{CStr, c_void};
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::sync::atomic::{AtomicU32, AtomicUsize};

/// Never zero, unique among running threads, and the same in a forked child. Its low three bits are zero.
#[inline]
pub fn id() -> usize {
    tls::thread_pointer()
}

/// An atomic that threads can sleep on. The kernel looks at its first 32 bits.
pub trait Futex {}
impl Futex for AtomicU32 {}
#[cfg(target_endian = "little")]
impl Futex for AtomicUsize {}

/// Sleeps while `word` holds `value`, for at most `timeout` nanoseconds. It may wake early.
pub fn wait_while(word: &impl Futex, value: u32, timeout: Option<u64>) {
    let timeout = timeout.map(clock::timespec);
    futex(word, libc::FUTEX_WAIT, value, timeout.as_ref().map_or(ptr::null(), ptr::from_ref));
}

pub fn wake_one(word: &impl Futex) {
    futex(word, libc::FUTEX_WAKE, 1, ptr::null());
}

/// Lets another thread run, if one of the same priority is waiting.
pub fn yield_now() {
    // SAFETY: no preconditions, and it cannot fail.
    unsafe { libc::sched_yield() };
}

fn futex(word: &impl Futex, operation: libc::c_int, value: u32, timeout: *const libc::timespec) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: `word` is valid, and `timeout` valid or null.
    errno::preserved(|| unsafe { libc::syscall(libc::SYS_futex, ptr::from_ref(word), operation, value, timeout) });
}

/// Runs code that may reach a cancellation point, such as another library's. A request to cancel the thread then waits
/// until our call has returned, since unwinding would leave our state half changed.
pub fn uncancellable<T>(work: impl FnOnce() -> T) -> T {
    const PTHREAD_CANCEL_DISABLE: libc::c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: libc::c_int, before: &mut libc::c_int) -> libc::c_int;
    }
    let mut before = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before);
    let result = work();
    pthread_setcancelstate(before, &mut 0);
    result
}

/// A pointer for each thread, which is passed to a function when that thread exits.
pub struct Key {
    /// The pthread key plus one, or zero. Acquire and release publish libc's record of the key.
    key: AtomicUsize,
    at_exit: unsafe extern "C" fn(*mut c_void),
}

impl Key {
    pub const fn new(at_exit: unsafe extern "C" fn(*mut c_void)) -> Self {
        Self { key: AtomicUsize::new(0), at_exit }
    }

    fn existing(&self) -> Option<libc::pthread_key_t> {
        self.key.load(Acquire).checked_sub(1).map(|key| key as libc::pthread_key_t)
    }

    fn create(&self) -> Option<libc::pthread_key_t> {
        let mut key = 0;
        // SAFETY: `key` is writable.
        if unsafe { libc::pthread_key_create(&mut key, Some(self.at_exit)) } == 0
            && self.key.compare_exchange(0, key as usize + 1, AcqRel, Acquire).is_err()
        {
            // SAFETY: another thread's key won, so nobody has seen this one.
            unsafe { libc::pthread_key_delete(key) };
        }
        self.existing()
    }

    /// Takes the key now, while one of glibc's first 32 may be free. A later one is stored in a block that
    /// `pthread_setspecific` allocates, and a value that is set from inside that allocation is lost.
    pub fn reserve(&self) {
        self.existing().or_else(|| self.create());
    }

    pub fn get(&self) -> *mut c_void {
        // SAFETY: the key exists.
        self.existing().map_or(ptr::null_mut(), |key| unsafe { libc::pthread_getspecific(key) })
    }

    /// May allocate. False if the process is out of keys or memory.
    ///
    /// # Safety
    /// `value` is null, or what `at_exit` expects.
    pub unsafe fn set(&self, value: *const c_void) -> bool {
        let Some(key) = self.existing().or_else(|| self.create()) else { return false };
        // SAFETY: the key exists.
        errno::preserved(|| unsafe { libc::pthread_setspecific(key, value) }) == 0
    }
}

/// Starts a detached thread that takes none of the program's signals. It allocates.
pub(super) fn spawn(
    name: &'static CStr,
    body: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
) -> Result<(), Error> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let mut thread = 0;
    // SAFETY: each object is initialised by the first call that takes it.
    let status = errno::preserved(|| unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        // The default stack may be as large as `ulimit -s`, and a small one may not hold the program's TLS.
        let status = [super::MIB, 64 * super::MIB].into_iter().fold(libc::EINVAL, |status, stack| {
            if status != libc::EINVAL {
                return status;
            }
            let mut attributes = MaybeUninit::uninit();
            libc::pthread_attr_init(attributes.as_mut_ptr());
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), stack);
            let create = || libc::pthread_create(&mut thread, attributes.as_ptr(), body, argument);
            // glibc maps the stack and a guard page.
            let status = super::avoided::steer(stack + super::pages::size(), create);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            status
        });
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        if status == 0 {
            libc::pthread_setname_np(thread, name.as_ptr());
            libc::pthread_detach(thread);
        }
        status
    });
    if status == 0 { Ok(()) } else { Err(Error::reported(status, "pthread_create failed with errno {}")) }
}
