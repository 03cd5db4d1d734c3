//! A buffer that a peer may be using.

use super::held::{Held, debug_by_memory};
use super::{Buffer, BufferMut, Memory, SpareCapacity};
use crate::{Access, Domain, Keys, Lease, Mode, Rejected, Result};
use std::mem::ManuallyDrop;
use std::ptr;

/// A buffer or part with a remote key, which covers its bytes and no others under either policy.
///
/// Nothing says when a peer is writing, so its elements are out of reach until
/// [`into_inner`](Self::into_inner) has revoked the key. Dropping it revokes likewise, and leaks the
/// buffer if that fails.
///
/// A key that can only read is left cached, so that the next exposure finds it warm. It dies before
/// the block has a new owner, or at once by [`revoke`](Self::revoke).
///
/// ```
/// # let ring = io_uring::IoUring::new(8)?;
/// # let domain = rdmalloc::Domain::io_uring(&ring, rdmalloc::Options::new())?;
/// # fn ask_peer_to_write(_: u64, _: usize, _: u64) {}
/// use rdmalloc::Access;
///
/// let inbox = domain.expose(vec![0u64; 512], Access::REMOTE_WRITE)?;
/// ask_peer_to_write(inbox.address(), inbox.size(), inbox.keys().rkey());
/// let answer: Vec<u64> = inbox.into_inner()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Exposed<B: Buffer> {
    lease: Lease<'static>,
    held: ManuallyDrop<Held<B>>,
    /// The bytes that the peer is told of.
    address: usize,
    size: usize,
    is_writable: bool,
}

/// Buffers for peers.
impl Domain {
    /// Moves a buffer in, with a key by which a peer has these rights over its elements.
    ///
    /// # Errors
    /// As for [`register`](Self::register).
    pub fn expose<B: BufferMut>(&self, buffer: B, access: Access) -> Result<Exposed<B>, Rejected<B>> {
        Exposed::new(self, buffer, Memory::elements, access, Mode::EXACT)
    }

    /// As [`expose`](Self::expose) with `REMOTE_READ`, for read-only buffers too.
    ///
    /// # Errors
    /// As for [`register`](Self::register).
    pub fn expose_for_reading<B: Buffer>(&self, buffer: B) -> Result<Exposed<B>, Rejected<B>> {
        Exposed::new(self, buffer, Memory::elements, Access::REMOTE_READ, Mode::EXACT)
    }

    /// As [`expose`](Self::expose) with `REMOTE_WRITE`, over only the spare capacity. Set the length
    /// once you have the buffer back.
    ///
    /// # Errors
    /// As for [`register`](Self::register).
    pub fn expose_spare<B: SpareCapacity>(&self, buffer: B) -> Result<Exposed<B>, Rejected<B>> {
        Exposed::new(self, buffer, Memory::spare, Access::REMOTE_WRITE, Mode::EXACT)
    }

    /// As [`expose`](Self::expose), with a key from the cache that follows the domain's policy. With
    /// [`into_inner_unrevoked`](Exposed::into_inner_unrevoked), a warm round trip then takes no lock,
    /// and under [`Reuse::Keep`](crate::Reuse::Keep) a fresh buffer is warm too.
    ///
    /// # Errors
    /// As for [`register`](Self::register).
    ///
    /// # Safety
    /// The key may cover the rest of the block, and under `Keep` other blocks and their next owners.
    /// Peers must use it only on the bytes of a buffer that is exposed to them, while it is.
    #[inline]
    pub unsafe fn expose_trusting<B: BufferMut>(&self, buffer: B, access: Access) -> Result<Exposed<B>, Rejected<B>> {
        Exposed::new(self, buffer, Memory::elements, access, Mode::empty())
    }
}

impl<B: Buffer> Exposed<B> {
    #[inline(always)]
    fn new(
        domain: &Domain,
        buffer: B,
        pick: fn(&Memory<B::Element>) -> *mut [B::Element],
        access: Access,
        mode: Mode,
    ) -> Result<Self, Rejected<B>> {
        let (lease, held) = Held::lease(buffer, domain, pick, access, mode)?;
        let range = pick(held.memory());
        Ok(Self {
            lease,
            held: ManuallyDrop::new(held),
            address: range.expose_provenance(),
            size: range.len() * size_of::<B::Element>(),
            is_writable: access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC),
        })
    }

    /// The keys of its region.
    #[inline]
    #[must_use]
    pub fn keys(&self) -> Keys {
        self.lease.keys()
    }

    /// The address to tell the peer.
    #[inline]
    #[must_use]
    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// How many bytes from there are the peer's.
    #[inline]
    #[must_use]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Its elements, unless a peer may write them.
    #[inline]
    #[must_use]
    pub fn get(&self) -> Option<&[B::Element]> {
        // SAFETY: no key can write them.
        (!self.is_writable).then(|| unsafe { self.held.elements() })
    }

    /// Its elements, with the key still live.
    ///
    /// # Safety
    /// No peer writes them while the reference lives.
    #[inline]
    #[must_use]
    pub unsafe fn get_unchecked(&self) -> &[B::Element] {
        // SAFETY: the caller's promise.
        unsafe { self.held.elements() }
    }

    /// Its elements, with the key still live.
    ///
    /// # Safety
    /// No peer writes them while the reference lives.
    #[inline]
    #[must_use]
    pub unsafe fn get_unchecked_mut(&mut self) -> &mut [B::Element]
    where
        B: BufferMut,
    {
        // SAFETY: the caller's promise. A peer that reads meanwhile gets a mix, which harms nobody here.
        unsafe { self.held.elements_mut() }
    }

    /// Gives the buffer back, after revoking the key if it can write.
    ///
    /// # Errors
    /// As for [`revoke`](Self::revoke).
    pub fn into_inner(self) -> Result<B, Rejected<Self>> {
        // SAFETY: the key cannot write.
        if self.may_stay_cached() { Ok(unsafe { self.into_inner_unrevoked() }) } else { self.revoke() }
    }

    /// Revokes the key, whatever its rights, and gives the buffer back.
    ///
    /// # Errors
    /// This comes back, with the key still live, if the backend fails. So it does, with EBUSY, while
    /// another lease shares a key from [`expose_trusting`](Domain::expose_trusting).
    pub fn revoke(mut self) -> Result<B, Rejected<Self>> {
        match self.lease.revoke_in_place() {
            // SAFETY: the key is dead.
            Ok(()) => Ok(unsafe { self.into_inner_unrevoked() }),
            Err(error) => Err(error.giving_back(self)),
        }
    }

    /// Gives the buffer back and leaves the key cached, so that the next exposure finds it warm.
    ///
    /// # Safety
    /// No peer that knows the key writes with it again, unless the buffer is exposed anew.
    #[inline]
    #[must_use]
    pub unsafe fn into_inner_unrevoked(self) -> B {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: it is not dropped, so each field is taken once.
        unsafe {
            drop(ptr::read(&this.lease));
            ManuallyDrop::take(&mut this.held).into_inner()
        }
    }

    /// Only this heap sees to it that a key is dead before its memory has a new owner.
    fn may_stay_cached(&self) -> bool {
        !self.is_writable && rdmalloc_core::owns(ptr::without_provenance(self.address))
    }
}

impl<B: Buffer> Drop for Exposed<B> {
    fn drop(&mut self) {
        if self.may_stay_cached() || self.lease.revoke_in_place().is_ok() {
            self.lease = Lease::empty();
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.held) }
        }
    }
}

debug_by_memory!(Exposed, |this| this.held.memory());
