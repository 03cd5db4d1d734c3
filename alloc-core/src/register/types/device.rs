//! What a domain knows of its backend, and the one place that calls it.

use super::Access;
use crate::os::tls::Word;
use crate::os::{Error, Extent, errno, order, pages, thread};
use core::ffi::{c_int, c_uint, c_void};
use core::ptr;

/// `rdmalloc_keys`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Keys {
    pub lkey: u32,
    pub reserved: u32,
    pub rkey: u64,
    pub handle: *mut c_void,
    pub addr: *mut c_void,
    pub length: usize,
}

// SAFETY: the pointers are only carried, never followed.
unsafe impl Send for Keys {}
// SAFETY: as above.
unsafe impl Sync for Keys {}

impl Keys {
    pub const ZERO: Self = Self::for_range(Extent::at(0, 0));

    pub(in crate::register) const fn for_range(range: Extent) -> Self {
        Self {
            lkey: 0,
            reserved: 0,
            rkey: 0,
            handle: ptr::null_mut(),
            addr: range.as_ptr().cast(),
            length: range.len(),
        }
    }
}

impl Default for Keys {
    fn default() -> Self {
        Self::ZERO
    }
}

/// How the kernel charges a device's regions against `RLIMIT_MEMLOCK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pinning {
    /// By the page, for each process, as verbs does.
    Pages,
    /// A whole huge page for any part of one, and for all of a user's processes together, as io_uring does.
    HugePages,
    /// Not at all: the device follows the page tables. With `implicit`, a region may be all addresses.
    OnDemand { implicit: bool },
}

impl Pinning {
    pub(in crate::register) fn is_on_demand(self) -> bool {
        matches!(self, Pinning::OnDemand { .. })
    }

    /// The whole pages that a region over this range pins.
    pub(in crate::register) fn bytes(self, range: Extent) -> usize {
        if self.is_on_demand() { 0 } else { range.round_out(pages::size()).len() }
    }
}

/// A backend. Each function returns 0 or an errno value.
#[derive(Clone, Copy)]
pub struct Device {
    pub register: unsafe extern "C" fn(*mut c_void, *mut c_void, usize, c_uint, *mut Keys) -> c_int,
    pub deregister: unsafe extern "C" fn(*mut c_void, *const Keys) -> c_int,
    /// Called once the domain has no region left. If it fails, the domain stays open.
    pub close: Option<unsafe extern "C" fn(*mut c_void) -> c_int>,
    pub context: *mut c_void,
    pub max_region_length: usize,
    /// The most regions that it can have.
    pub capacity: usize,
    /// How many unleased regions it is fair to keep on a device that other ranks share.
    pub fair_share: usize,
    /// The same in bytes, for a device that limits the pages of all its users together.
    pub fair_bytes: usize,
    pub pinning: Pinning,
    /// Whether it may set `MADV_DONTFORK` on what it registers, as libibverbs does after `ibv_fork_init`.
    pub may_hide_pages: bool,
    /// For how many nanoseconds after a deregistration the kernel may still charge the region's pages.
    pub unpin_delay: u64,
    /// Says whether the calling thread may call the backend. Only a backend that may be bound to one thread has it.
    /// `None` is the answer of one that is out of order.
    pub accepts_thread: Option<unsafe fn(*mut c_void) -> Option<bool>>,
    /// What it means by refusing a range with this errno value, if it can say more than the value does.
    pub explain: fn(i32) -> Option<Error>,
}

/// What to run once an abandoned domain has closed, to free whatever its backend needed.
#[derive(Clone, Copy)]
pub struct DropHook {
    pub run: unsafe extern "C" fn(usize),
    pub context: usize,
}

// SAFETY: `Domain::open` has its caller promise that other threads may call the backend.
unsafe impl Send for Device {}

impl Device {
    /// The errno value is the kernel's for this.
    pub const WRONG_THREAD: Error = Error::new(
        libc::EEXIST,
        "a SINGLE_ISSUER ring registers and deregisters only on its own thread, and this is another",
    );

    /// A deregistration's EAGAIN, which is no failure.
    pub(in crate::register) const NOT_YET: Error = Error::new(
        libc::EAGAIN,
        "a region is not deregistered yet, as dereg or on_retire has answered EAGAIN; make progress and try again",
    );

    /// A backend that only pins pages, and has no limit that we know of.
    pub const fn new(
        register: unsafe extern "C" fn(*mut c_void, *mut c_void, usize, c_uint, *mut Keys) -> c_int,
        deregister: unsafe extern "C" fn(*mut c_void, *const Keys) -> c_int,
        context: *mut c_void,
    ) -> Self {
        Self {
            register,
            deregister,
            close: None,
            context,
            max_region_length: usize::MAX,
            capacity: usize::MAX,
            fair_share: usize::MAX,
            fair_bytes: usize::MAX,
            pinning: Pinning::Pages,
            may_hide_pages: false,
            unpin_delay: 0,
            accepts_thread: None,
            explain: |_| None,
        }
    }

    /// The same limits, with a backend that refuses everything.
    pub(in crate::register) fn disconnected(self) -> Self {
        extern "C" fn register(_: *mut c_void, _: *mut c_void, _: usize, _: c_uint, _: *mut Keys) -> c_int {
            libc::ENODEV
        }
        extern "C" fn deregister(_: *mut c_void, _: *const Keys) -> c_int {
            libc::ENODEV
        }
        let explain = |errno| Some(Error::new(errno, "the domain was abandoned, so its backend is no longer called"));
        Self { register, deregister, close: None, accepts_thread: None, explain, ..self }
    }

    pub(in crate::register) fn call_register(&self, range: Extent, access: Access) -> Result<Keys, i32> {
        let asked = Keys::for_range(range);
        let mut keys = asked;
        // SAFETY: promised to `Domain::open`; the caller holds the domain's backend mutex.
        call(|| unsafe { (self.register)(self.context, asked.addr, asked.length, access.bits(), &mut keys) })?;
        Ok(Keys { addr: asked.addr, length: asked.length, ..keys })
    }

    pub(in crate::register) fn call_deregister(&self, keys: &Keys) -> Result<(), i32> {
        // SAFETY: as above.
        call(|| unsafe { (self.deregister)(self.context, keys) })
    }

    pub(in crate::register) fn accepts_this_thread(&self) -> Option<bool> {
        // SAFETY: as above.
        self.accepts_thread.and_then(|accepts| unsafe { accepts(self.context) })
    }

    pub(in crate::register) fn call_close(&self) -> Result<(), i32> {
        // SAFETY: as above.
        self.close.map_or(Ok(()), |close| call(|| unsafe { close(self.context) }))
    }
}

pub(super) fn call(backend: impl FnOnce() -> c_int) -> Result<(), i32> {
    order::expect_no_lock();
    match errno::preserved(|| within_backend_call(backend)) {
        0 => Ok(()),
        // Many libraries return a negated errno value, and their callers pass it on.
        status => Err(status.saturating_abs()),
    }
}

/// Runs `work` as part of a backend call: no `free` in it calls a backend, the shim passes its
/// verbs calls through, and the thread is not cancelled.
pub fn within_backend_call<T>(work: impl FnOnce() -> T) -> T {
    let depth = Word::BackendDepth.get();
    Word::BackendDepth.set(depth + 1);
    let result = thread::uncancellable(work);
    Word::BackendDepth.set(depth);
    result
}

pub fn in_backend_call() -> bool {
    Word::BackendDepth.get() != 0
}
