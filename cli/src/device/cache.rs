//! rdmalloc's side of a transfer: a domain on a device, and leases from it.

use super::Device;
use anyhow::Result;
use rdmalloc_core::os::Error;
use rdmalloc_core::register::{self, Access, Domain, DomainStats, Limits, Options, Reuse};

/// A device with a domain on it. The domain is closed before the device.
pub struct Cache<D: Device + ?Sized = dyn Device> {
    domain: &'static Domain,
    pub device: Box<D>,
}

/// Released when it is dropped. It borrows nothing, so that a block can be written while it is leased.
pub struct Lease(register::Lease);

impl<D: Device + ?Sized> Cache<D> {
    pub fn open(device: Box<D>, reuse: Reuse, limits: Limits) -> Result<Self> {
        let options = Options { reuse: Some(reuse), limits, ..Options::default() };
        // SAFETY: `drop` closes the domain first, and nothing here registers with the device directly.
        Ok(Self { domain: unsafe { device.open_domain(&options) }?, device })
    }

    pub fn acquire(&self, buffer: &[u8], access: Access) -> Result<Lease, Error> {
        Ok(Lease(self.domain.acquire(buffer.as_ptr(), buffer.len(), access)?))
    }

    /// True if the far end got the bytes that the program sees in `message`.
    pub fn arrives(&mut self, message: &[u8]) -> Result<bool> {
        let lease = self.acquire(message, Access::LOCAL_READ)?;
        Ok(self.device.send(message, lease.lkey())? == message)
    }

    /// True if the program sees in `buffer` the `message` that the far end sent.
    pub fn lands(&mut self, buffer: &mut [u8], message: &[u8]) -> Result<bool> {
        let lease = self.acquire(buffer, Access::LOCAL_WRITE)?;
        self.device.receive(buffer, lease.lkey(), message)?;
        Ok(buffer == message)
    }

    pub fn stats(&self) -> Result<DomainStats, Error> {
        self.domain.stats()
    }
}

impl<D: Device + ?Sized> Drop for Cache<D> {
    fn drop(&mut self) {
        let _ = self.domain.close();
    }
}

impl Lease {
    pub fn lkey(&self) -> u32 {
        self.0.keys.lkey
    }

    pub fn rkey(&self) -> u32 {
        self.0.keys.rkey as u32
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // SAFETY: this is its end.
        unsafe { self.0.release_in_place() }
    }
}
