//! Puts our fork handlers where glibc has its own malloc's locks: inside everything else that `fork` waits for.
//!
//! Any thread may call `malloc` while it holds another library's lock or stdio's, so ours must be taken last.
//! - Older prepare handlers run later. Ours must therefore be the oldest, although other libraries' constructors and a
//!   program's `.preinit_array` run before our constructor. So they are installed while the loader relocates us, or,
//!   in a static program, by the first call of `pthread_atfork`.
//! - glibc takes stdio's list lock after all handlers. The lock is recursive, so we take it first.

use super::{Isolated, fork};
use core::arch::global_asm;
use core::ffi::{c_char, c_int, c_void};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

type Handler = Option<unsafe extern "C" fn()>;
type Register = unsafe extern "C" fn(Handler, Handler, Handler, *const c_void) -> c_int;

/// Two versions of this crate may be linked into one program.
macro_rules! symbol {
    ($name:literal) => {
        concat!("rdmalloc_", $name, "_", env!("CARGO_PKG_VERSION_MAJOR"), "_", env!("CARGO_PKG_VERSION_MINOR"))
    };
}

unsafe extern "C" {
    static environ: *const *const c_char;
    static __dso_handle: c_void;
    /// The address of `__libc_single_threaded`, which glibc has had since 2.32.
    #[link_name = symbol!("single_threaded")]
    static SINGLE_THREADED: Option<&'static AtomicBool>;
    fn __register_atfork(prepare: Handler, parent: Handler, child: Handler, owner: *const c_void) -> c_int;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_list_resetlock();
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b"
    };
}

global_asm!(
    // A constructor that is an indirect function: the loader calls its resolver before any constructor runs.
    ".pushsection .text.rdmalloc_atfork,\"ax\",@progbits",
    ".balign 4",
    concat!(".type ", symbol!("constructor"), ",@gnu_indirect_function"),
    concat!(symbol!("constructor"), ": ", jump!(), " {resolver}"),
    // As hidden as glibc's own, so it serves only the code that is linked together with ours.
    ".ifndef pthread_atfork",
    ".weak pthread_atfork",
    ".hidden pthread_atfork",
    ".type pthread_atfork,@function",
    concat!("pthread_atfork: ", jump!(), " {after_ours}"),
    ".endif",
    ".popsection",
    ".pushsection .init_array,\"aw\",@init_array",
    ".balign 8",
    concat!(".quad ", symbol!("constructor")),
    ".popsection",
    // Stable Rust has no weak references.
    ".pushsection .data.rel.ro.rdmalloc_atfork,\"aw\",@progbits",
    ".balign 8",
    ".weak __libc_single_threaded",
    concat!(".globl ", symbol!("single_threaded")),
    concat!(".hidden ", symbol!("single_threaded")),
    concat!(symbol!("single_threaded"), ": .quad __libc_single_threaded"),
    ".popsection",
    resolver = sym while_relocating,
    after_ours = sym register_after_ours,
);

/// All relaxed: the first elects a thread, glibc's own lock publishes the second, and stdio's guards the third.
struct State {
    is_installed: AtomicBool,
    is_oldest: AtomicBool,
    /// More than one if a signal handler forks during a fork.
    holds_of_stdio: AtomicU32,
}

static STATE: Isolated<State> = Isolated(State {
    is_installed: AtomicBool::new(false),
    is_oldest: AtomicBool::new(false),
    holds_of_stdio: AtomicU32::new(0),
});

/// Called through this pointer, as the loader may not have filled the procedure linkage table yet.
static REGISTER: Register = __register_atfork;

/// The resolver. The environment is unset only while the loader starts a dynamic program, and by then it has relocated
/// libc and set up thread-local storage. A static program has no such storage yet, and after `dlopen` it is too late.
extern "C" fn while_relocating() -> extern "C" fn() {
    // SAFETY: libc's variable.
    if unsafe { environ }.is_null() {
        install_as(true);
    }
    install
}

/// Installs the handlers unless that has been done. It may allocate.
pub(super) extern "C" fn install() {
    if !STATE.is_installed.load(Relaxed) {
        // SAFETY: no preconditions. A static program has no loader, and so no base.
        install_as(unsafe { libc::getauxval(libc::AT_BASE) } == 0);
    }
}

fn install_as(is_oldest: bool) {
    if !STATE.is_installed.swap(true, Relaxed) {
        STATE.is_oldest.store(is_oldest, Relaxed);
        // SAFETY: the handlers are functions of this library, which is never unloaded and so needs no owner.
        unsafe { ptr::read_volatile(&REGISTER)(Some(prepare), Some(in_parent), Some(in_child), ptr::null()) };
    }
}

/// `pthread_atfork`.
unsafe extern "C" fn register_after_ours(prepare: Handler, parent: Handler, child: Handler) -> c_int {
    install();
    // SAFETY: the caller's handlers, with the owner that glibc's function would give.
    unsafe { __register_atfork(prepare, parent, child, &raw const __dso_handle) }
}

extern "C" fn prepare() {
    // Like glibc, leave the lock alone when there is one thread, as a signal may have interrupted it there. If we were
    // loaded late, stdio does not allocate from us, and an older handler could wait for a thread that needs the lock.
    // SAFETY: the loader has written the address.
    let is_alone = unsafe { SINGLE_THREADED }.is_some_and(|flag| flag.load(Relaxed));
    if !is_alone && STATE.is_oldest.load(Relaxed) {
        // SAFETY: no preconditions.
        unsafe { _IO_list_lock() };
        STATE.holds_of_stdio.fetch_add(1, Relaxed);
    }
    fork::before();
}

extern "C" fn in_parent() {
    fork::after(fork::Phase::Parent);
    if STATE.holds_of_stdio.fetch_update(Relaxed, Relaxed, |holds| holds.checked_sub(1)).is_ok() {
        // SAFETY: `prepare` took it.
        unsafe { _IO_list_unlock() };
    }
}

extern "C" fn in_child() {
    if STATE.holds_of_stdio.swap(0, Relaxed) > 0 {
        // SAFETY: there is no other thread. glibc may have reset the lock already, so it cannot be unlocked.
        unsafe { _IO_list_resetlock() };
    }
    fork::after(fork::Phase::Child);
}
