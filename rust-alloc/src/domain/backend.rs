//! Any other device.

use super::{Domain, Options, contain_panic};
use crate::{Access, Keys, Result};
use rdmalloc_core::register::{self, Device};
use std::ffi::{c_int, c_uint, c_void};
use std::{io, ptr};

/// A device that rdmalloc does not know.
///
/// Its methods run one at a time, and may allocate and free. A panic in one is caught, and counts as
/// a failure with ENOTRECOVERABLE. Only the errno value of an error reaches the caller.
///
/// ```
/// use rdmalloc::{Access, Backend, Domain, Keys, Options};
///
/// struct Counter(u32);
///
/// // SAFETY: there is no device, and the methods touch only `self`.
/// unsafe impl Backend for Counter {
///     unsafe fn register(&mut self, _memory: *mut [u8], _access: Access) -> std::io::Result<Keys> {
///         self.0 += 1;
///         Ok(Keys::new(self.0, 0))
///     }
///
///     unsafe fn deregister(&mut self, _keys: Keys) -> std::io::Result<()> {
///         Ok(())
///     }
/// }
///
/// let domain = Domain::new(Counter(0), Options::new())?;
/// assert_eq!(domain.acquire(b"hello")?.keys().lkey(), 1);
/// # Ok::<(), rdmalloc::Error>(())
/// ```
///
/// # Safety
/// - The device touches a region only in transfers that `unsafe` code starts, or for a peer within the
///   region's remote rights. Once `deregister` has succeeded, no peer can touch it.
/// - Unless the domain [defers](Options::defer), `deregister` may run inside any deallocation or
///   reallocation of a large block, on any thread. It must be sound there, so it may not re-enter code
///   that could be the one that is freeing. A lock that is held around a `free` would deadlock.
pub unsafe trait Backend: Send + 'static {
    /// Registers a range, which may be wider than a lease asked, and have `LOCAL_WRITE` besides.
    ///
    /// # Errors
    /// ENOMEM, ENOSPC, EAGAIN and ENOBUFS mean "no room", as do the kinds `OutOfMemory`, `StorageFull`,
    /// `QuotaExceeded` and `WouldBlock`: rdmalloc evicts and tries again. EINVAL may mean that or a bad
    /// buffer, so parts of the range may be tried; a bad buffer costs at most two cached regions. Any other error
    /// evicts nothing, and is EIO if it has no errno value.
    ///
    /// # Safety
    /// The caller keeps the rules of the rights that it asks for. The range need not be initialized or
    /// even mapped, and others may be using it, so the method must not make a reference to it.
    unsafe fn register(&mut self, memory: *mut [u8], access: Access) -> io::Result<Keys>;

    /// Ends a registration.
    ///
    /// # Errors
    /// EAGAIN or `WouldBlock` means "not yet": the region and its freed memory wait, and [`Domain::progress`] asks again.
    /// After any other error the region's pages are kept and never reused, until a flush or a trim tries again.
    ///
    /// # Safety
    /// The keys are those of a region of this backend, which has not been deregistered.
    unsafe fn deregister(&mut self, keys: Keys) -> io::Result<()>;

    /// The longest range that it takes. This is asked once.
    fn max_region_length(&self) -> usize {
        usize::MAX
    }

    /// The most regions that it can have, if it knows. This is asked once.
    fn max_regions(&self) -> usize {
        usize::MAX
    }
}

/// A box whose contents the core uses while it moves.
pub(crate) struct Boxed<B>(*mut B);

impl<B> Boxed<B> {
    pub fn new(contents: B) -> Self {
        Self(Box::into_raw(Box::new(contents)))
    }

    pub fn context(&self) -> *mut c_void {
        self.0.cast()
    }
}

// SAFETY: it owns its contents.
unsafe impl<B: Send> Send for Boxed<B> {}

impl<B> Drop for Boxed<B> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, which is dropped only once the core has done with it.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

pub(crate) fn status_of(call: impl FnOnce() -> io::Result<()>) -> c_int {
    use io::ErrorKind::{OutOfMemory, QuotaExceeded, StorageFull, WouldBlock};
    // The error may be the user's, so it is dropped where a panic is caught.
    let errno_of = |error: io::Error| match (error.raw_os_error(), error.kind()) {
        (Some(errno), _) if errno != 0 => errno,
        (_, OutOfMemory) => libc::ENOMEM,
        (_, StorageFull | QuotaExceeded) => libc::ENOSPC,
        (_, WouldBlock) => libc::EAGAIN,
        _ => libc::EIO,
    };
    contain_panic(|| call().map_or_else(errno_of, |()| 0)).unwrap_or(libc::ENOTRECOVERABLE)
}

unsafe extern "C" fn register<B: Backend>(
    backend: *mut c_void,
    address: *mut c_void,
    length: usize,
    access: c_uint,
    keys: *mut register::Keys,
) -> c_int {
    let (memory, access) = (ptr::slice_from_raw_parts_mut(address.cast(), length), Access::from_bits_retain(access));
    // SAFETY: the context is the backend, the core makes one call at a time, and its keys are valid.
    status_of(|| unsafe { (*backend.cast::<B>()).register(memory, access).map(|made| *keys = made.0) })
}

unsafe extern "C" fn deregister<B: Backend>(backend: *mut c_void, keys: *const register::Keys) -> c_int {
    // SAFETY: as in `register`, which made these keys.
    status_of(|| unsafe { (*backend.cast::<B>()).deregister(Keys(*keys)) })
}

impl Domain {
    /// Opens a domain over a backend of yours, which it drops once it is closed.
    ///
    /// # Errors
    /// A limit is zero, or an option is not supported.
    pub fn new<B: Backend>(backend: B, options: Options) -> Result<Self> {
        let (max_region_length, capacity) = (backend.max_region_length(), backend.max_regions());
        let backend = Boxed::new(backend);
        let device = Device {
            max_region_length,
            capacity,
            may_hide_pages: true,
            ..Device::new(register::<B>, deregister::<B>, backend.context())
        };
        // SAFETY: the functions expect this context and do not unwind; it is `Send`, and the domain owns it.
        Self::adopt(unsafe { register::Domain::open(device, &options.to_core()?) }, backend)
    }
}
