//! A buffer that the local device knows.

use super::held::{Held, as_slices, debug_by_memory};
use super::local::local_buffer;
use super::{Buffer, BufferMut, InFlight, Memory, Part, SpareCapacity};
use crate::{Access, Domain, Error, Keys, Lease, Mode, Rejected};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

/// A buffer with a lease on all its capacity, for the local device. It dereferences to its elements.
///
/// For several domains at once, see [`MultiRegistered`](super::MultiRegistered).
///
/// ```
/// # #[global_allocator] static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;
/// # let ring = io_uring::IoUring::new(8)?;
/// # let domain = rdmalloc::Domain::io_uring(&ring, rdmalloc::Options::new())?;
/// let mut samples = domain.register(vec![0f32; 1024])?;
/// samples[0] = 1.5;
/// let samples: Vec<f32> = samples.into_inner();
///
/// // The region is still cached.
/// let _again = domain.register(samples)?;
/// assert_eq!(domain.stats()?.registrations, 1);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Registered<B: Buffer> {
    /// First, so that it ends before the memory is freed, which then need not wait for it.
    lease: Lease<'static>,
    held: Held<B>,
}

/// Owned buffers.
impl Domain {
    /// Moves a buffer in, with no copy. The local device may read all its capacity, and write it unless
    /// it is read-only. A warm call takes no lock.
    ///
    /// # Errors
    /// The buffer comes back if the backend refuses it, or a limit is met that no eviction cures.
    #[inline(always)]
    pub fn register<B: Buffer>(&self, buffer: B) -> Result<Registered<B>, Rejected<B>> {
        self.register_with(buffer, Access::LOCAL_READ, Mode::empty())
    }

    /// As [`register`](Self::register), with [`Access::RELAXED_ORDERING`] or a [`Mode`].
    ///
    /// # Errors
    /// As for `register`; EINVAL for remote rights, which take [`expose`](Self::expose), or for
    /// `LOCAL_WRITE` on a read-only buffer.
    #[inline(always)]
    pub fn register_with<B: Buffer>(
        &self,
        buffer: B,
        access: Access,
        mode: Mode,
    ) -> Result<Registered<B>, Rejected<B>> {
        let needed = if B::IS_WRITABLE { Access::LOCAL_WRITE } else { Access::LOCAL_READ };
        if !(needed | Access::RELAXED_ORDERING).contains(access) {
            let cause = "register gives only local rights, and none to write a read-only buffer; see expose";
            return Err(Error::new(libc::EINVAL, cause).giving_back(buffer));
        }
        Held::lease(buffer, self, Memory::all, needed | access, mode).map(|(lease, held)| Registered { lease, held })
    }
}

impl<B: Buffer> Registered<B> {
    /// The keys of its region, which has no remote rights.
    #[inline]
    #[must_use]
    pub fn keys(&self) -> Keys {
        self.lease.keys()
    }

    /// As [`Lease::region_data`].
    #[inline]
    #[must_use]
    pub fn region_data<T: 'static>(&self) -> Option<&T> {
        self.lease.region_data()
    }

    /// Ends the lease and gives the buffer back. Its region stays cached.
    #[inline(always)]
    #[must_use]
    pub fn into_inner(self) -> B {
        drop(self.lease);
        self.held.into_inner()
    }

    /// Hands it to the device, for a transfer that you are about to post.
    #[inline]
    pub fn in_flight(self) -> InFlight<Self> {
        InFlight::new(self.keys(), self)
    }
}

local_buffer!(Registered);
as_slices!(Registered);
debug_by_memory!(Registered, |this| this.held.memory());

// SAFETY: these are the pieces of the buffer within, and a lease, which touches no memory.
unsafe impl<B: Buffer> Buffer for Registered<B> {
    type Element = B::Element;
    type Owner = (Lease<'static>, B::Owner);
    const IS_WRITABLE: bool = B::IS_WRITABLE;
    const IS_WHOLE_BLOCK: bool = B::IS_WHOLE_BLOCK;

    #[inline(always)]
    fn into_parts(self) -> (Memory<B::Element>, Self::Owner) {
        let (memory, owner) = self.held.into_parts();
        (memory, (self.lease, owner))
    }

    #[inline(always)]
    unsafe fn from_parts(memory: Memory<B::Element>, (lease, owner): Self::Owner) -> Self {
        // SAFETY: the caller's promise.
        Self { lease, held: unsafe { Held::from_parts(memory, owner) } }
    }
}
