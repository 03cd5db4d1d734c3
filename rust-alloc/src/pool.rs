//! Memory that is born registered.

use crate::buffer::StableAllocator;
use crate::domain::or_default;
use crate::{Access, Domain, DomainId, Error, Keys, Rejected, Result};
use allocator_api2::alloc::{AllocError, Allocator};
use rdmalloc_core::{heap, register};
use std::alloc::Layout;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// A `Vec` in a borrowed [`Pool`]. One that must not borrow takes a clone of the pool instead.
pub type PoolVec<'pool, T> = allocator_api2::vec::Vec<T, &'pool Pool>;

/// The size of a new [`Pool`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default, deny_unknown_fields))]
#[must_use]
pub struct PoolOptions {
    initial_bytes: Option<usize>,
    max_bytes: Option<usize>,
}

impl PoolOptions {
    /// 2 MiB at first, and no cap.
    pub const fn new() -> Self {
        Self { initial_bytes: None, max_bytes: None }
    }

    /// How much is registered at once.
    pub const fn initial_bytes(self, bytes: usize) -> Self {
        Self { initial_bytes: Some(bytes), ..self }
    }

    /// The cap on its growth.
    pub const fn max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }
}

/// An allocator over memory that a domain registers once. It calls the backend only to grow.
///
/// It works whether or not rdmalloc is the global allocator. Clones share the pool, which closes with
/// the last of them, and may outlive its domain's handle. If a block was leaked, the pool stays open.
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
}

impl Drop for Open {
    fn drop(&mut self) {
        // After a failure it stays open, and its blocks valid.
        let _ = self.core.close();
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
        let options = register::PoolOptions {
            access: access.to_core()?,
            initial_bytes: or_default(options.initial_bytes, "initial_bytes is 0, but a pool begins with some memory")?,
            max_bytes: or_default(options.max_bytes, "max_bytes is 0, so nothing could be allocated")?,
        };
        let core = register::Pool::open(self.core(), &options).map_err(Error::from_core)?;
        Ok(Pool(Arc::new(Open { core, domain: self.id() })))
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

    /// The keys of the block in which `memory` begins, with no backend call; `None` if it is not this pool's.
    #[inline]
    #[must_use]
    pub fn keys<T>(&self, memory: &[T]) -> Option<Keys> {
        self.0.core.keys(memory.as_ptr().cast()).ok().map(Keys)
    }

    /// Closes it now, or says why that cannot be done, which dropping it would not.
    ///
    /// # Errors
    /// The pool comes back, still open, with EBUSY while it has a clone, a block or a lease, or if the
    /// backend fails.
    pub fn close(self) -> Result<(), Rejected<Self>> {
        let cloned = |open| Error::new(libc::EBUSY, "the pool still has a clone").giving_back(Self(open));
        let open = ManuallyDrop::new(Arc::try_unwrap(self.0).map_err(cloned)?);
        let outcome = open.core.close();
        outcome.map_err(|error| Error::from_core(error).giving_back(Self(Arc::new(ManuallyDrop::into_inner(open)))))
    }

    #[inline]
    fn block(&self, layout: Layout) -> Result<NonNull<u8>> {
        match NonNull::new(ptr::without_provenance_mut(layout.align())).filter(|_| layout.size() == 0) {
            Some(dangling) => Ok(dangling),
            None => Ok(self.0.core.allocate(layout.size(), layout.align()).map_err(Error::from_core)?.0),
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
            unsafe { heap::free(block.as_ptr()) }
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
