//! Memory that the program owns, and has rdmalloc cache.

use crate::domain::{Boxed, status_of};
use crate::{Error, Rejected, Result};
use rdmalloc_core::register::{self, Dmabuf, Identity};
use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::{fmt, io, mem, ptr};

type Identify = Box<dyn Fn(*const u8) -> io::Result<u64> + Send + Sync>;

/// What the owner says about a range that it has [`Adopted`].
#[derive(Default)]
#[must_use]
pub struct AdoptOptions {
    tag: u64,
    dmabuf: Option<(OwnedFd, u64)>,
    identify: Option<Boxed<Identify>>,
}

// SAFETY: the one field that is not `Sync` by itself owns a function that is.
unsafe impl Sync for AdoptOptions {}

impl AdoptOptions {
    /// The defaults, which suit any memory that the processor can reach.
    pub fn new() -> Self {
        Self::default()
    }

    /// A number of yours, which a [`Backend`](crate::Backend) gets from [`Adopted::query`].
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    /// Has verbs domains register the range with `ibv_reg_dmabuf_mr`. It begins at `offset` in the dma-buf, as far into
    /// its page as its address is.
    pub fn dmabuf(self, descriptor: OwnedFd, offset: u64) -> Self {
        Self { dmabuf: Some((descriptor, offset)), ..self }
    }

    /// For an owner that frees without disowning. The function gives a number that is the same throughout the allocation
    /// at an address, and that no other allocation in the range has had. Each acquire calls it, and never uses a region
    /// that was made under another number. Its error fails the acquire, as a panic does with ENOTRECOVERABLE.
    pub fn identity(self, identify: impl Fn(*const u8) -> io::Result<u64> + Send + Sync + 'static) -> Self {
        Self { identify: Some(Boxed::new(Box::new(identify))), ..self }
    }

    fn to_core(&self) -> register::AdoptOptions {
        unsafe extern "C" fn identify(context: *mut c_void, address: *const c_void, identity: *mut u64) -> c_int {
            // SAFETY: the context is the function, which outlives the adoption, and the core gives a place to write.
            status_of(|| unsafe { (*context.cast::<Identify>())(address.cast()).map(|number| *identity = number) })
        }
        register::AdoptOptions {
            tag: self.tag,
            dmabuf: self.dmabuf.as_ref().map(|(file, offset)| Dmabuf { descriptor: file.as_raw_fd(), offset: *offset }),
            identity: self.identify.as_ref().map(|function| Identity { identify, context: function.context() }),
        }
    }
}

impl fmt::Debug for AdoptOptions {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = out.debug_struct("AdoptOptions");
        out.field("tag", &self.tag).field("dmabuf", &self.dmabuf).field("identity", &self.identify.is_some()).finish()
    }
}

/// What [`Adopted::query`] tells a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdoptedInfo {
    /// From [`AdoptOptions::tag`].
    pub tag: u64,
    /// The descriptor from [`AdoptOptions::dmabuf`], and the offset in it of the memory that was asked about.
    pub dmabuf: Option<(RawFd, u64)>,
}

/// A range outside the heap that every domain caches as it does one large block: a shared segment, a library's data, or
/// a GPU's memory. rdmalloc never reads or writes it, and no key for it reaches outside it.
///
/// Dropping it ends that. Regions that are leased then, or whose domain defers, are deregistered as soon as they can be,
/// and serve no further acquire. [`disown`](Self::disown) says whether all are gone.
///
/// ```
/// use rdmalloc::{AdoptOptions, Adopted, Domain, Options};
///
/// # fn main() -> std::io::Result<()> {
/// let ring = io_uring::IoUring::new(8)?;
/// let domain = Domain::io_uring(&ring, Options::new())?;
/// let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
/// // SAFETY: a new mapping, which stays for good.
/// let segment = unsafe {
///     let start = libc::mmap(std::ptr::null_mut(), 1 << 16, rights, flags, -1, 0);
///     assert_ne!(start, libc::MAP_FAILED);
///     std::slice::from_raw_parts(start.cast::<u8>(), 1 << 16)
/// };
///
/// // SAFETY: it keeps its pages.
/// let adopted = unsafe { Adopted::new(segment, AdoptOptions::new()) }?;
/// for message in segment.chunks(1000) {
///     let _for_the_device = domain.acquire(message)?.keys().buffer_index();
/// }
/// assert_eq!(domain.stats()?.registrations, 1);
/// adopted.disown()?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
#[must_use = "dropping it disowns the range"]
pub struct Adopted {
    start: usize,
    /// Zero once it is disowned.
    length: usize,
    options: AdoptOptions,
}

impl Adopted {
    /// Adopts a range, which need be neither aligned nor mapped.
    ///
    /// # Errors
    /// EEXIST if it overlaps an adopted range; EINVAL if it overlaps the heap or is empty, or for a bad dma-buf offset.
    ///
    /// # Safety
    /// The range keeps its pages until this is dropped or disowned, and for good if this is leaked, unless its
    /// [identity](AdoptOptions::identity) changes with them or it is [invalidated](crate::invalidate) first. Otherwise
    /// safe transfers would go to the old pages.
    pub unsafe fn new(memory: *const [u8], options: AdoptOptions) -> Result<Self> {
        // SAFETY: the caller's promise. The function is `Sync` and its panics are caught; it and the dma-buf are kept.
        unsafe { register::adopt(memory.cast(), memory.len(), &options.to_core()) }.map_err(Error::from_core)?;
        Ok(Self { start: memory.expose_provenance(), length: memory.len(), options })
    }

    /// The range.
    #[must_use]
    pub fn memory(&self) -> *const [u8] {
        ptr::slice_from_raw_parts(ptr::with_exposed_provenance(self.start), self.length)
    }

    /// Describes the adopted range that contains all of `memory`, if there is one. A backend's methods may call it.
    #[must_use]
    pub fn query(memory: *const [u8]) -> Option<AdoptedInfo> {
        let register::AdoptOptions { tag, dmabuf, .. } = register::query_adopted(memory.cast(), memory.len())?;
        Some(AdoptedInfo { tag, dmabuf: dmabuf.map(|dmabuf| (dmabuf.descriptor, dmabuf.offset)) })
    }

    /// Deregisters it in every domain: after a success no key opens it.
    ///
    /// # Errors
    /// It comes back, still adopted, with EBUSY under a lease or a pool or until a domain that
    /// [defers](crate::Options::defer) has made progress, or with EIO if a backend fails.
    pub fn disown(mut self) -> Result<(), Rejected<Self>> {
        match register::disown(self.memory().cast()) {
            Ok(()) => self.length = 0,
            Err(error) => return Err(Error::from_core(error).giving_back(self)),
        }
        Ok(())
    }
}

impl Drop for Adopted {
    fn drop(&mut self) {
        if self.length == 0 || register::disown(self.memory().cast()).is_ok() {
            return;
        }
        // A hit may be in the middle of calling it.
        mem::forget(self.options.identify.take());
        if register::abandon_adopted(self.memory().cast()) != Ok(true) {
            mem::forget(self.options.dmabuf.take());
        }
    }
}
