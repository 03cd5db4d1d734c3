//! Borrowed leases: the thin form of the C calls.

use crate::domain::RegionData;
use crate::{Access, Domain, Error, Keys, Mode, Rejected, Result};
use rdmalloc_core::register;
use std::fmt;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};

/// Keeps a region registered until it is dropped.
///
/// A lease only names memory to the device. Whoever posts a transfer must keep the lease, and leave
/// the memory alone, until the transfer ends. It may move to another thread and outlive its [`Domain`].
#[must_use = "dropping a lease releases it"]
pub struct Lease<'memory> {
    held: ManuallyDrop<register::Lease>,
    memory: PhantomData<&'memory [u8]>,
}

impl Lease<'_> {
    #[inline(always)]
    fn new(held: register::Lease) -> Self {
        Self { held: ManuallyDrop::new(held), memory: PhantomData }
    }

    /// The lease on no bytes.
    pub(crate) fn empty() -> Self {
        Self::new(register::Lease::EMPTY)
    }

    /// The keys of its region.
    #[inline]
    #[must_use]
    pub fn keys(&self) -> Keys {
        Keys(self.held.keys)
    }

    /// What the domain's [`Hooks`](crate::Hooks) have made for its region, if that is a `T`. It takes no lock.
    #[inline]
    #[must_use]
    pub fn region_data<T: 'static>(&self) -> Option<&T> {
        // SAFETY: the reference borrows the lease.
        unsafe { self.raw_region_data().get() }
    }

    #[inline]
    pub(crate) fn raw_region_data(&self) -> RegionData {
        RegionData::of(&self.held)
    }

    /// Another lease on the same bytes with the same keys, also if the region is exact, uncached or retired. The two
    /// end independently. It calls no backend.
    ///
    /// # Errors
    /// The system has no memory, or this is a forked child.
    pub fn try_clone(&self) -> Result<Self> {
        self.held.try_clone().map(Self::new).map_err(Error::from_core)
    }

    /// Releases the lease and deregisters its region: after a success the key is dead.
    ///
    /// # Errors
    /// The lease comes back, still held, if the backend fails, or with EBUSY if another lease or a
    /// pool shares the key, as under [`Mode::EXACT`] only a clone does. After EAGAIN, which is
    /// "not yet", try again, or drop it and leave the rest to [`Domain::progress`].
    pub fn revoke(mut self) -> Result<(), Rejected<Self>> {
        self.revoke_in_place().map_err(|error| error.giving_back(self))
    }

    /// After a success this is the lease on no bytes.
    pub(crate) fn revoke_in_place(&mut self) -> Result<()> {
        // SAFETY: after a success it is replaced.
        unsafe { self.held.revoke_in_place() }.map_err(Error::from_core)?;
        mem::forget(mem::replace(self, Self::empty()));
        Ok(())
    }
}

impl Drop for Lease<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        unsafe { self.held.release_in_place() }
    }
}

impl fmt::Debug for Lease<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Lease").field(&self.keys()).finish()
    }
}

/// Borrowed leases.
impl Domain {
    /// Leases memory for the local device to read. A warm call takes no lock.
    ///
    /// Any memory that the backend accepts works. What is not known to be stable, such as a stack, is
    /// registered for the lease's length only.
    ///
    /// # Errors
    /// The backend refuses the memory, or a limit is met that no eviction cures; see [`Error::limit`].
    #[inline(always)]
    pub fn acquire<'memory, T>(&self, memory: &'memory [T]) -> Result<Lease<'memory>> {
        self.lease(memory.as_ptr().cast(), size_of_val(memory), Access::LOCAL_READ, Mode::empty())
    }

    /// Leases memory for the local device to read and write. Take a pointer to it first, if you need one.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    #[inline(always)]
    pub fn acquire_mut<'memory, T>(&self, memory: &'memory mut [T]) -> Result<Lease<'memory>> {
        self.lease(memory.as_mut_ptr().cast(), size_of_val(memory), Access::LOCAL_WRITE, Mode::empty())
    }

    /// As [`acquire`](Self::acquire), but it never calls or waits for the backend. `None` is a miss.
    #[inline]
    pub fn try_acquire<'memory, T>(&self, memory: &'memory [T]) -> Option<Lease<'memory>> {
        self.lease(memory.as_ptr().cast(), size_of_val(memory), Access::LOCAL_READ, Mode::TRY).ok()
    }

    /// Leases each of a list of buffers for the local device to read, or none.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    pub fn acquire_all<'memory, T: 'memory>(
        &self,
        buffers: impl IntoIterator<Item = &'memory [T]>,
    ) -> Result<Vec<Lease<'memory>>> {
        buffers.into_iter().map(|buffer| self.acquire(buffer)).collect()
    }

    /// Leases `length` bytes with any rights, as `rdmalloc_acquire_with` does.
    ///
    /// A heap block that is freed under the lease is not reused until the lease ends.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire); EINVAL for unknown bits or a range that wraps around.
    ///
    /// # Safety
    /// - If the range is in the heap, its block is not freed before this call returns.
    /// - A key with remote rights may outlast the lease, and without [`Mode::EXACT`] may cover the whole
    ///   block, or under [`Reuse::Keep`](crate::Reuse::Keep) other blocks and their next owners. Until
    ///   the key is [revoked](Lease::revoke), no peer may use it against Rust's rules for that memory.
    #[inline]
    pub unsafe fn acquire_raw(
        &self,
        address: *const u8,
        length: usize,
        access: Access,
        mode: Mode,
    ) -> Result<Lease<'static>> {
        self.lease(address, length, access, mode)
    }

    #[inline(always)]
    pub(crate) fn lease(
        &self,
        address: *const u8,
        length: usize,
        access: Access,
        mode: Mode,
    ) -> Result<Lease<'static>> {
        if !mode.difference(Mode::TRY).is_empty() {
            return self.lease_in_mode(address, length, access, mode).map(Lease::new);
        }
        let door = register::Mode { hit_only: mode.contains(Mode::TRY), ..register::Mode::default() };
        let convert = |answer: std::result::Result<_, _>| answer.map(Lease::new).map_err(Error::from_core);
        self.core().acquire_through(address, length, access.bits(), door, convert)
    }

    /// Its type is not the caller's, so its result has a place of its own, and a hit's stays in registers.
    #[inline(never)]
    fn lease_in_mode(&self, address: *const u8, length: usize, access: Access, mode: Mode) -> Result<register::Lease> {
        let (access, mode) = mode.to_core(access)?;
        self.core().acquire_with(address, length, access, mode).map_err(Error::from_core)
    }
}

/// Deregisters every region, of any domain, that overlaps a range. Call it before you remap or discard
/// heap or static memory.
///
/// # Errors
/// EBUSY under a lease, in a pool, or until a domain that [defers](crate::Options::defer) has made
/// progress; EAGAIN while a region is "not yet"; EIO if the backend fails.
pub fn invalidate(address: *const u8, length: usize) -> Result<()> {
    register::invalidate(address, length).map_err(Error::from_core)
}

/// Invalidates a range that may be leased: later acquires get new keys, in every domain, and leases keep their old
/// ones. Each region is deregistered as soon as it can be, which this does not wait for. A read-only value that
/// is [exposed](Domain::expose_for_reading) has one lease for all its readers, so a new reader shares the old key.
///
/// # Errors
/// EBUSY in a pool.
pub fn retire(address: *const u8, length: usize) -> Result<()> {
    register::retire(address, length).map_err(Error::from_core)
}
