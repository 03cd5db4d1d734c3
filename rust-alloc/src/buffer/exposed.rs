//! A buffer that a peer may be using.

use super::held::{Held, debug_by_memory};
use super::remote_key::{Grant, RemoteKey};
use super::{Buffer, BufferMut, Memory, SpareCapacity};
use crate::{Access, Domain, DomainId, Keys, Mode, Rejected, Result};
use std::mem::ManuallyDrop;
use std::ptr;

/// A buffer or part with a remote key, which covers its bytes and no others under either policy.
///
/// Nothing says when a peer is writing, so its elements are out of reach until
/// [`into_inner`](Self::into_inner) has revoked the key. Dropping it revokes the key whatever its rights,
/// and leaks the buffer if that fails. Both call the backend, also in a domain that
/// [defers](crate::Options::defer).
///
/// Exposures of the same bytes of a read-only buffer, such as the clones of a `Bytes`, share one key,
/// which dies with the last of them.
///
/// ```
/// # struct Nic;
/// # unsafe impl rdmalloc::Backend for Nic {
/// #     unsafe fn register(&mut self, _: *mut [u8], _: Access) -> std::io::Result<rdmalloc::Keys> { Ok(Default::default()) }
/// #     unsafe fn deregister(&mut self, _: rdmalloc::Keys) -> std::io::Result<()> { Ok(()) }
/// # }
/// # let domain = rdmalloc::Domain::new(Nic, rdmalloc::Options::new())?;
/// # fn ask_peer_to_write(_: u64, _: usize, _: u64) {}
/// use rdmalloc::Access;
///
/// let inbox = domain.expose(vec![0u64; 512], Access::REMOTE_WRITE)?;
/// ask_peer_to_write(inbox.address(), inbox.size(), inbox.keys().rkey());
/// let answer: Vec<u64> = inbox.into_inner()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Exposed<B: Buffer> {
    /// Leaked if a key cannot be revoked.
    open: ManuallyDrop<Open<B>>,
    grant: Grant,
}

/// The keys are first, so that they end before the memory is freed.
struct Open<B: Buffer> {
    /// Apart from the others, so that an exposure in one domain allocates nothing.
    first: (DomainId, RemoteKey),
    others: Vec<(DomainId, RemoteKey)>,
    held: Held<B>,
}

impl<B: Buffer> Open<B> {
    /// Tries every key, and returns the first error.
    fn revoke(&mut self) -> Result<()> {
        let mut outcome = self.first.1.revoke();
        for (_, key) in &mut self.others {
            outcome = outcome.and(key.revoke());
        }
        outcome
    }
}

/// Buffers for peers.
impl Domain {
    /// Moves a buffer in, with a key by which a peer has these rights over its elements.
    ///
    /// # Errors
    /// As for [`register`](Self::register); EOPNOTSUPP in an io_uring domain, which has no remote keys.
    pub fn expose<B: BufferMut>(&self, buffer: B, access: Access) -> Result<Exposed<B>, Rejected<B>> {
        Exposed::new(self, buffer, Memory::elements, access, Mode::EXACT)
    }

    /// As [`expose`](Self::expose) with `REMOTE_READ`, for read-only buffers too. However many readers
    /// such a buffer has at once, it is registered once.
    ///
    /// # Errors
    /// As for [`expose`](Self::expose).
    pub fn expose_for_reading<B: Buffer>(&self, buffer: B) -> Result<Exposed<B>, Rejected<B>> {
        Exposed::new(self, buffer, Memory::elements, Access::REMOTE_READ, Mode::EXACT)
    }

    /// As [`expose`](Self::expose) with `REMOTE_WRITE`, over only the spare capacity. Set the length
    /// once you have the buffer back.
    ///
    /// # Errors
    /// As for [`expose`](Self::expose).
    pub fn expose_spare<B: SpareCapacity>(&self, buffer: B) -> Result<Exposed<B>, Rejected<B>> {
        Exposed::new(self, buffer, Memory::spare, Access::REMOTE_WRITE, Mode::EXACT)
    }

    /// As [`expose`](Self::expose), with a key from the cache that follows the domain's policy. With
    /// [`into_inner_unrevoked`](Exposed::into_inner_unrevoked), a warm round trip then takes no lock,
    /// and under [`Reuse::Keep`](crate::Reuse::Keep) a fresh buffer is warm too.
    ///
    /// # Errors
    /// As for [`expose`](Self::expose).
    ///
    /// # Safety
    /// The key may cover the rest of the block, and under `Keep` other blocks and their next owners.
    /// Peers must use it only on the bytes of a buffer that is exposed to them, while it is. The same goes
    /// for the keys that [`expose_in`](Exposed::expose_in) adds.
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
        let held = Held::new(buffer);
        let range = pick(held.memory());
        let grant =
            Grant { address: range.expose_provenance(), size: range.len() * size_of::<B::Element>(), access, mode };
        match Self::key_from(domain, &grant) {
            Ok(key) => Ok(Self {
                open: ManuallyDrop::new(Open { first: (domain.id(), key), others: Vec::new(), held }),
                grant,
            }),
            Err(error) => Err(error.giving_back(held.into_inner())),
        }
    }

    #[inline(always)]
    fn key_from(domain: &Domain, grant: &Grant) -> Result<RemoteKey> {
        domain.check_has_peers()?;
        // A writable buffer is the only way to its bytes, so it has nobody to share with.
        let is_shared = !B::IS_WRITABLE && grant.access == Access::REMOTE_READ && grant.mode == Mode::EXACT;
        if is_shared { RemoteKey::shared(domain, grant) } else { RemoteKey::alone(domain, grant) }
    }

    /// Exposes the same bytes, with the same rights, in another domain too, and returns their keys there. All that
    /// revokes one of its keys revokes every one.
    ///
    /// # Errors
    /// As for [`Domain::expose`]. It keeps its other keys.
    pub fn expose_in(&mut self, domain: &Domain) -> Result<Keys> {
        if let Some(keys) = self.keys_in(domain) {
            return Ok(keys);
        }
        let key = Self::key_from(domain, &self.grant)?;
        let keys = key.keys();
        self.open.others.push((domain.id(), key));
        Ok(keys)
    }

    /// Its keys in a domain, if it is exposed there.
    #[must_use]
    pub fn keys_in(&self, domain: &Domain) -> Option<Keys> {
        self.key_in(domain).map(RemoteKey::keys)
    }

    fn key_in(&self, domain: &Domain) -> Option<&RemoteKey> {
        // A revocation that failed in one domain leaves zero keys in the others.
        let is_live = |key: &&RemoteKey| key.keys().region().len() >= self.grant.size;
        let all = std::iter::once(&self.open.first).chain(&self.open.others);
        all.filter(|(id, _)| *id == domain.id()).map(|(_, key)| key).find(is_live)
    }

    /// As [`Lease::region_data`](crate::Lease::region_data), for its region in a domain.
    #[must_use]
    pub fn region_data_in<T: 'static>(&self, domain: &Domain) -> Option<&T> {
        self.key_in(domain)?.region_data()
    }

    /// The keys of its region, in the domain that made it.
    #[inline]
    #[must_use]
    pub fn keys(&self) -> Keys {
        self.open.first.1.keys()
    }

    /// The address to tell the peer.
    #[inline]
    #[must_use]
    pub fn address(&self) -> u64 {
        self.grant.address as u64
    }

    /// How many bytes from there are the peer's.
    #[inline]
    #[must_use]
    pub fn size(&self) -> usize {
        self.grant.size
    }

    /// Its elements, unless a peer may write them.
    #[inline]
    #[must_use]
    pub fn get(&self) -> Option<&[B::Element]> {
        // SAFETY: no key can write them.
        (!self.grant.is_writable()).then(|| unsafe { self.open.held.elements() })
    }

    /// Its elements, with the key still live.
    ///
    /// # Safety
    /// No peer writes them while the reference lives.
    #[inline]
    #[must_use]
    pub unsafe fn get_unchecked(&self) -> &[B::Element] {
        // SAFETY: the caller's promise.
        unsafe { self.open.held.elements() }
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
        unsafe { self.open.held.elements_mut() }
    }

    /// Gives the buffer back, after revoking the key.
    ///
    /// The exception is a key that can only read a plain `Vec`: **that key stays alive**, as with
    /// [`into_inner_keeping_key`](Self::into_inner_keeping_key). Use [`revoke`](Self::revoke) if the peer must
    /// not see what you write there next.
    ///
    /// # Errors
    /// As for [`revoke`](Self::revoke).
    pub fn into_inner(self) -> Result<B, Rejected<Self>> {
        if B::IS_VEC { self.into_inner_keeping_key() } else { self.revoke() }
    }

    /// Gives the buffer back, and leaves a key that can only read cached, so that the next exposure finds it warm.
    ///
    /// Until the heap block is freed, a peer that knows the key reads whatever those bytes hold: also the next
    /// value of a `BytesMut` that recycles them. A key that can write is revoked, as is one outside rdmalloc's heap.
    ///
    /// # Errors
    /// As for [`revoke`](Self::revoke).
    pub fn into_inner_keeping_key(self) -> Result<B, Rejected<Self>> {
        // SAFETY: the key cannot write.
        if self.may_stay_cached() { Ok(unsafe { self.into_inner_unrevoked() }) } else { self.revoke() }
    }

    /// Revokes the key, whatever its rights, and gives the buffer back. A key that other readers of a
    /// read-only buffer share is left to the last of them; the bytes cannot change until then.
    ///
    /// # Errors
    /// This comes back, with the key still live, if the backend fails. So it does, with EBUSY, while
    /// another lease shares a key from [`expose_trusting`](Domain::expose_trusting). Its keys in
    /// other domains are revoked all the same. EAGAIN is a [hook](crate::Hooks::on_retire)'s or the backend's "not
    /// yet", so try again later. Dropping it then leaks the buffer, unless that is a `Vec` or a `Box` in this heap.
    pub fn revoke(mut self) -> Result<B, Rejected<Self>> {
        match self.open.revoke() {
            // SAFETY: the key is dead, or can only read.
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
        // SAFETY: it is not dropped, so this is taken once.
        let Open { first, others, held } = unsafe { ManuallyDrop::take(&mut ManuallyDrop::new(self).open) };
        drop((first, others));
        held.into_inner()
    }

    /// Only this heap sees to it that a key is dead before its memory has a new owner.
    fn may_stay_cached(&self) -> bool {
        !self.grant.is_writable() && rdmalloc_core::owns(ptr::without_provenance(self.grant.address))
    }
}

impl<B: Buffer> Drop for Exposed<B> {
    fn drop(&mut self) {
        let is_revoked = match self.open.revoke() {
            Ok(()) => true,
            // The region is retired, and progress deregisters it once its lease has ended.
            Err(error) if error.errno() == libc::EAGAIN => false,
            Err(_) => return,
        };
        // The heap holds a freed block back until an exact key over it is dead. Nothing would hold back other memory.
        let is_in_heap = || B::IS_WHOLE_BLOCK && rdmalloc_core::owns(ptr::without_provenance(self.grant.address));
        let may_free = is_revoked || (self.grant.mode == Mode::EXACT && is_in_heap());
        // SAFETY: this is its last use.
        let Open { first, others, held } = unsafe { ManuallyDrop::take(&mut self.open) };
        let held = ManuallyDrop::new(held);
        drop((first, others));
        if may_free {
            drop(ManuallyDrop::into_inner(held));
        }
    }
}

debug_by_memory!(Exposed, |this| this.open.held.memory());
