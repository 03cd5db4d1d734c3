//! Memory that is born registered.

use crate::buffer::StableAllocator;
use crate::domain::or_default;
use crate::{Access, Adopted, Domain, DomainId, Error, Keys, Rejected, Result};
use allocator_api2::alloc::{AllocError, Allocator};
use rdmalloc_core::{heap, register};
use std::alloc::Layout;
use std::fmt;
use std::mem::ManuallyDrop;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// A `Vec` in a borrowed [`Pool`]. One that must not borrow takes a clone of the pool instead.
pub type PoolVec<'pool, T> = allocator_api2::vec::Vec<T, &'pool Pool>;

/// The size of a new [`Pool`], and what its memory is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default, deny_unknown_fields))]
#[must_use]
pub struct PoolOptions {
    initial_bytes: Option<usize>,
    max_bytes: Option<usize>,
    huge_pages: bool,
    shared: bool,
    node: Option<u32>,
}

impl PoolOptions {
    /// 2 MiB of the heap at first, and no cap.
    pub const fn new() -> Self {
        Self { initial_bytes: None, max_bytes: None, huge_pages: false, shared: false, node: None }
    }

    /// How much is registered at once.
    pub const fn initial_bytes(self, bytes: usize) -> Self {
        Self { initial_bytes: Some(bytes), ..self }
    }

    /// The cap on its growth.
    pub const fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// Takes reserved huge pages (`vm.nr_hugepages`). Where too few are reserved it fails, and takes no small ones.
    pub const fn huge_pages(self, huge_pages: bool) -> Self {
        Self { huge_pages, ..self }
    }

    /// Puts it in a memfd that other processes can map; see [`Pool::file`].
    pub const fn shared(self, shared: bool) -> Self {
        Self { shared, ..self }
    }

    /// Binds it to a NUMA node.
    pub const fn node(self, node: u32) -> Self {
        Self { node: Some(node), ..self }
    }
}

/// An allocator over memory that its domains register once. It calls their backends only to grow and shrink.
///
/// It works whether or not rdmalloc is the global allocator. Clones share the pool, which closes with
/// the last of them, and may outlive its domains' handles. If a block was leaked, the pool stays open.
///
/// ```
/// # let ring = io_uring::IoUring::new(8)?;
/// # let domain = rdmalloc::Domain::io_uring(&ring, rdmalloc::Options::new())?;
/// use rdmalloc::{PoolOptions, PoolVec};
///
/// let pool = domain.pool(PoolOptions::new().initial_bytes(1 << 16))?;
/// let mut message = PoolVec::new_in(&pool);
/// message.extend_from_slice(b"born registered");
///
/// let message = domain.register(message)?;
/// assert_eq!(pool.keys(&message), Some(message.keys()));
/// assert_eq!(domain.stats()?.registrations, 1);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Open>);

struct Open {
    /// The core reuses its record after a close, so nothing but this may keep the reference.
    core: &'static register::Pool,
    domain: DomainId,
    /// It is disowned once the pool has closed.
    adopted: Option<Adopted>,
}

impl Drop for Open {
    fn drop(&mut self) {
        // Nobody can ask again after "not yet", so a trim leaves those regions to their domains. After any other
        // failure it stays open, and its blocks valid.
        if self.core.close().is_err_and(|error| error.errno() == libc::EAGAIN) {
            let _ = (self.core.trim(), self.core.close());
        }
    }
}

/// Pools.
impl Domain {
    /// Opens a pool that the local device may read and write.
    ///
    /// # Errors
    /// A size is zero, or the first part cannot be registered; see [`Error::limit`].
    pub fn pool(&self, options: PoolOptions) -> Result<Pool> {
        // SAFETY: there are no remote rights.
        unsafe { self.pool_with_access(Access::LOCAL_WRITE, options) }
    }

    /// Opens a pool with any rights.
    ///
    /// # Errors
    /// As for [`pool`](Self::pool).
    ///
    /// # Safety
    /// A remote key opens all the pool's blocks, whoever has them next, until the pool is closed. No
    /// peer may use it against Rust's rules for any of them.
    pub unsafe fn pool_with_access(&self, access: Access, options: PoolOptions) -> Result<Pool> {
        Ok(Pool(Arc::new(Open { core: self.open_pool(access, options, None)?, domain: self.id(), adopted: None })))
    }

    /// Opens a pool whose memory is an adopted range, which is disowned once the pool has closed. By default all of it
    /// is registered at once.
    ///
    /// # Errors
    /// The range comes back. Beside the causes of [`pool`](Self::pool): it has an identity, or the options ask for huge
    /// pages, a file or a node.
    ///
    /// # Safety
    /// As for [`pool_with_access`](Self::pool_with_access). Nothing but the pool's blocks uses the range meanwhile, and
    /// it stays for good if one of those is leaked. If this process cannot read and write it, no block is read or written.
    pub unsafe fn pool_in(
        &self,
        memory: Adopted,
        access: Access,
        options: PoolOptions,
    ) -> Result<Pool, Rejected<Adopted>> {
        match self.open_pool(access, options, Some(memory.memory().addr())) {
            Ok(core) => Ok(Pool(Arc::new(Open { core, domain: self.id(), adopted: Some(memory) }))),
            Err(error) => Err(error.giving_back(memory)),
        }
    }

    fn open_pool(
        &self,
        access: Access,
        options: PoolOptions,
        adopted: Option<usize>,
    ) -> Result<&'static register::Pool> {
        let PoolOptions { initial_bytes, max_bytes, huge_pages, shared, node } = options;
        let options = register::PoolOptions {
            access: access.to_core()?,
            initial_bytes: or_default(initial_bytes, "initial_bytes is 0, but a pool begins with some memory")?,
            max_bytes: or_default(max_bytes, "max_bytes is 0, so nothing could be allocated")?,
        };
        let memory = register::PoolMemory { huge_pages, shared, node, adopted };
        register::Pool::open_in(self.core(), &options, &memory).map_err(Error::from_core)
    }
}

impl Pool {
    /// As `Vec::with_capacity_in`, which would abort where this says why.
    ///
    /// # Errors
    /// The pool cannot grow; see [`Error::limit`].
    pub fn try_vec<T>(&self, capacity: usize) -> Result<PoolVec<'_, T>> {
        let too_large = |_| Error::new(libc::ENOMEM, "the capacity overflows the address space");
        let block = self.block(Layout::array::<T>(capacity).map_err(too_large)?)?;
        // SAFETY: the block is this allocator's, with that layout.
        Ok(unsafe { PoolVec::from_raw_parts_in(block.cast().as_ptr(), 0, capacity, self) })
    }

    /// Registers the pool, as it is and as it grows, in one more domain, for its device to read and write.
    ///
    /// # Errors
    /// The pool serves that domain already, or cannot be registered there; see [`Error::limit`].
    pub fn attach(&self, domain: &Domain) -> Result<()> {
        // SAFETY: there are no remote rights.
        unsafe { self.attach_with_access(domain, Access::LOCAL_WRITE) }
    }

    /// The same with any rights.
    ///
    /// # Errors
    /// As for [`attach`](Self::attach).
    ///
    /// # Safety
    /// As for [`Domain::pool_with_access`].
    pub unsafe fn attach_with_access(&self, domain: &Domain, access: Access) -> Result<()> {
        self.0.core.attach(domain.core(), access.to_core()?).map_err(Error::from_core)
    }

    /// The keys of the block in which `memory` begins, in the domain that opened the pool, with no backend call. `None`
    /// if it is not this pool's.
    ///
    /// Where the pool has grown on a thread that a `SINGLE_ISSUER` ring refuses, the ring's own thread registers the new
    /// memory: here, in [`Domain::register`], or in [`Domain::progress`]. Until then other threads get `None`.
    #[inline]
    #[must_use]
    pub fn keys<T>(&self, memory: &[T]) -> Option<Keys> {
        self.0.core.keys(memory.as_ptr().cast()).ok().map(Keys)
    }

    /// The same in any domain that the pool serves, and `None` in another.
    #[inline]
    #[must_use]
    pub fn keys_in<T>(&self, domain: &Domain, memory: &[T]) -> Option<Keys> {
        self.0.core.keys_in(domain.core(), memory.as_ptr().cast()).ok().map(Keys)
    }

    /// The memfd of a [shared](PoolOptions::shared) pool, which grows and never gets shorter. `None` for another.
    ///
    /// # Safety
    /// It opens all the pool's blocks, as a remote key does. Whoever gets it may not use it against Rust's rules for
    /// any of them.
    #[must_use]
    pub unsafe fn file(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the descriptor stays open until the pool closes.
        self.0.core.descriptor().ok().map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    /// Where `memory` begins in that file. `None` if it is not this pool's, or the pool is not shared.
    #[must_use]
    pub fn file_offset<T>(&self, memory: &[T]) -> Option<u64> {
        self.0.core.file_offset(memory.as_ptr().cast()).ok()
    }

    /// Deregisters and gives back every chunk that has no block in use, and returns their bytes. A chunk that a backend
    /// fails to deregister stays in the pool.
    #[expect(clippy::must_use_candidate, reason = "it is called for its effect")]
    pub fn trim(&self) -> usize {
        self.0.core.trim().0
    }

    /// Closes it now, or says why that cannot be done, which dropping it would not.
    ///
    /// # Errors
    /// The pool comes back, still open, with EBUSY while it has a clone, a block or a lease, or if the
    /// backend fails.
    pub fn close(self) -> Result<(), Rejected<Self>> {
        let cloned = |open| Error::new(libc::EBUSY, "the pool still has a clone").giving_back(Self(open));
        let mut open = ManuallyDrop::new(Arc::try_unwrap(self.0).map_err(cloned)?);
        let outcome = open.core.close().map(|()| open.adopted = None);
        outcome.map_err(|error| Error::from_core(error).giving_back(Self(Arc::new(ManuallyDrop::into_inner(open)))))
    }

    #[inline]
    fn block(&self, layout: Layout) -> Result<NonNull<u8>> {
        match NonNull::new(ptr::without_provenance_mut(layout.align())).filter(|_| layout.size() == 0) {
            Some(dangling) => Ok(dangling),
            None => self.0.core.allocate_block(layout.size(), layout.align()).map_err(Error::from_core),
        }
    }
}

// SAFETY: a block is its caller's alone until it is freed, and a pool that has one cannot close.
unsafe impl Allocator for Pool {
    #[inline]
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.block(layout).map(|block| NonNull::slice_from_raw_parts(block, layout.size())).map_err(|_| AllocError)
    }

    #[inline]
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        if layout.size() != 0 {
            // SAFETY: the caller's promise; the heap takes a pool's blocks back.
            unsafe { heap::free_with(block.as_ptr(), register::free_pooled) }
        }
    }
}

// SAFETY: a pool that has a block cannot close.
unsafe impl StableAllocator for Pool {}
// SAFETY: as above.
unsafe impl StableAllocator for &Pool {}

impl fmt::Debug for Pool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Pool").field("domain", &self.0.domain).finish_non_exhaustive()
    }
}
