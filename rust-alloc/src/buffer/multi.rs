//! A buffer that several local devices know.

use super::held::{Held, as_slices, debug_by_memory};
use super::local::local_buffer;
use super::{Buffer, BufferMut, InFlight, Memory, Part, SpareCapacity};
use crate::{Access, Domain, DomainId, Keys, Lease, Mode, Result};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

/// As [`Registered`](super::Registered), with a lease in each of any number of domains: several NICs, or a
/// NIC and a ring.
///
/// ```
/// # let rings = [io_uring::IoUring::new(8)?, io_uring::IoUring::new(8)?];
/// # let rails = rings.each_ref().map(|ring| rdmalloc::Domain::io_uring(ring, rdmalloc::Options::new()).unwrap());
/// let mut buffer = rdmalloc::MultiRegistered::new(vec![0u8; 4096]);
/// for rail in &rails {
///     buffer.register_in(rail)?;
/// }
/// let (_first, second) = buffer.into_split(2048);
/// let _for_that_rail = second.keys_in(&rails[1]).expect("it is registered there");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct MultiRegistered<B: Buffer> {
    /// First, so that they end before the memory is freed, which then need not wait for them.
    leases: Leases,
    held: Held<B>,
}

/// What a [`MultiRegistered`] holds besides its buffer.
#[derive(Debug, Default)]
pub struct Leases(Vec<(DomainId, Lease<'static>)>);

impl Leases {
    fn keys_in(&self, domain: &Domain) -> Option<Keys> {
        self.0.iter().find(|(id, _)| *id == domain.id()).map(|(_, lease)| lease.keys())
    }

    fn first_keys(&self) -> Keys {
        self.0.first().map_or_else(Keys::default, |(_, lease)| lease.keys())
    }
}

impl<B: Buffer> MultiRegistered<B> {
    /// Moves a buffer in, with no copy. It is in no domain yet.
    pub fn new(buffer: B) -> Self {
        Self { leases: Leases::default(), held: Held::new(buffer) }
    }

    /// Registers it as [`Domain::register`] does, unless it is in that domain already, and returns its keys there.
    ///
    /// # Errors
    /// As for `register`. It keeps its other leases.
    pub fn register_in(&mut self, domain: &Domain) -> Result<Keys> {
        if let Some(keys) = self.keys_in(domain) {
            return Ok(keys);
        }
        let all = self.held.memory().all();
        let size = all.len() * size_of::<B::Element>();
        let access = if B::IS_WRITABLE { Access::LOCAL_WRITE } else { Access::LOCAL_READ };
        let lease = domain.lease(all.cast_const().cast(), size, access, Mode::empty())?;
        let keys = lease.keys();
        self.leases.0.push((domain.id(), lease));
        Ok(keys)
    }

    /// Its keys in a domain, if it is registered there.
    #[must_use]
    pub fn keys_in(&self, domain: &Domain) -> Option<Keys> {
        self.leases.keys_in(domain)
    }

    /// Ends the leases and gives the buffer back. Its regions stay cached.
    #[must_use]
    pub fn into_inner(self) -> B {
        drop(self.leases);
        self.held.into_inner()
    }

    /// Hands it to the devices, for transfers that you are about to post. [`InFlight::keys`] are those of its first
    /// domain.
    pub fn in_flight(self) -> InFlight<Self> {
        InFlight::new(self.leases.first_keys(), self)
    }
}

local_buffer!(MultiRegistered);
as_slices!(MultiRegistered);
debug_by_memory!(MultiRegistered, |this| this.held.memory());

impl<B: Buffer> Part<MultiRegistered<B>> {
    /// The keys of the whole buffer in a domain, if it is registered there.
    #[must_use]
    pub fn keys_in(&self, domain: &Domain) -> Option<Keys> {
        self.whole().owner().0.keys_in(domain)
    }

    /// As [`MultiRegistered::in_flight`], for this part.
    pub fn in_flight(self) -> InFlight<Self> {
        InFlight::new(self.whole().owner().0.first_keys(), self)
    }
}

impl<B: Buffer> InFlight<MultiRegistered<B>> {
    /// Its keys in a domain, if it is registered there.
    #[must_use]
    pub fn keys_in(&self, domain: &Domain) -> Option<Keys> {
        self.owner().0.keys_in(domain)
    }
}

impl<B: Buffer> InFlight<Part<MultiRegistered<B>>> {
    /// The keys of the whole buffer in a domain, if it is registered there.
    #[must_use]
    pub fn keys_in(&self, domain: &Domain) -> Option<Keys> {
        self.owner().owner().0.keys_in(domain)
    }
}

// SAFETY: these are the pieces of the buffer within, and leases, which touch no memory.
unsafe impl<B: Buffer> Buffer for MultiRegistered<B> {
    type Element = B::Element;
    type Owner = (Leases, B::Owner);
    const IS_WRITABLE: bool = B::IS_WRITABLE;

    fn into_parts(self) -> (Memory<B::Element>, Self::Owner) {
        let (memory, owner) = self.held.into_parts();
        (memory, (self.leases, owner))
    }

    unsafe fn from_parts(memory: Memory<B::Element>, (leases, owner): Self::Owner) -> Self {
        // SAFETY: the caller's promise.
        Self { leases, held: unsafe { Held::from_parts(memory, owner) } }
    }
}
