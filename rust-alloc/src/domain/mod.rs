//! Domains: the places to register with.

mod backend;
mod hooks;
mod io_uring;
mod options;
mod verbs;

pub use backend::Backend;
pub(crate) use backend::{Boxed, status_of};
pub use hooks::Hooks;
pub(crate) use hooks::RegionData;
pub(crate) use options::or_default;
pub use options::{Limits, Options, Reuse};

use crate::buffer::SharedValues;
use crate::{Error, Rejected, Result};
use rdmalloc_core::register::{self, DropHook};
use std::mem::ManuallyDrop;
use std::os::fd::BorrowedFd;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{fmt, ptr};

/// What a backend needs for as long as its domain is open. The outer box makes it one word.
type Owner = Box<Box<dyn Send>>;

/// One place to register with, and its cache of regions: a verbs protection domain, an io_uring ring,
/// or a [`Backend`] of yours. Share it between threads by reference or in an `Arc`.
///
/// Leases and buffers may outlive it: a domain that is dropped closes when the last of them ends, and
/// only then lets go of its PD, ring or backend. It stays open for good if a lease is leaked, if the
/// backend fails, if it [defers](Options::defer) and is dropped while leased, or if the thread of its
/// `SINGLE_ISSUER` ring exits first. In a forked child it
/// refuses calls, and dropping it does nothing.
pub struct Domain {
    /// The core reuses its record after a close, so nothing but this handle may keep the reference.
    core: &'static register::Domain,
    /// The address of an [`Owner`].
    owner: usize,
    shared_values: Arc<SharedValues>,
    is_ring: bool,
}

/// Tells open domains apart. A closed domain's may come again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct DomainId(usize);

impl DomainId {
    pub(crate) fn of(core: &register::Domain) -> Self {
        Self(ptr::from_ref(core).addr())
    }
}

impl Domain {
    fn adopt(
        opened: Result<&'static register::Domain, rdmalloc_core::os::Error>,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        let core = opened.map_err(Error::from_core)?;
        let owner: Owner = Box::new(Box::new(owner));
        Ok(Self {
            core,
            owner: Box::into_raw(owner).expose_provenance(),
            shared_values: Arc::default(),
            is_ring: false,
        })
    }

    /// Keeps something more until the domain is closed.
    fn also_own(&mut self, more: impl Send + 'static) {
        // SAFETY: the address is replaced at once.
        let owner: Owner = Box::new(Box::new((more, unsafe { owner_at(self.owner) })));
        self.owner = Box::into_raw(owner).expose_provenance();
    }

    #[inline(always)]
    pub(crate) fn core(&self) -> &'static register::Domain {
        self.core
    }

    pub(crate) fn shared_values(&self) -> &Arc<SharedValues> {
        &self.shared_values
    }

    /// How [`Region`](crate::inspect::Region)s name this domain.
    #[must_use]
    pub fn id(&self) -> DomainId {
        DomainId::of(self.core)
    }

    /// Its reuse policy, from its options or from `RDMALLOC_REUSE`.
    #[must_use]
    pub fn reuse(&self) -> Reuse {
        Reuse::from_core(self.core.reuse())
    }

    /// Replaces its limits, and evicts what no longer fits.
    ///
    /// # Errors
    /// A budget is zero, or the backend fails to deregister.
    pub fn set_limits(&self, limits: Limits) -> Result<()> {
        self.core.set_limits(limits.to_core()?).map_err(Error::from_core)
    }

    /// Deregisters every region that is not leased, except those of pools.
    ///
    /// # Errors
    /// The backend fails to deregister. That region's pages are kept, and the next flush tries again.
    /// EAGAIN while a region is "not yet".
    pub fn flush(&self) -> Result<()> {
        self.core.flush().map_err(Error::from_core)
    }

    /// Deregisters only what is retired or expired, and asks again about all that was "not yet". A domain that
    /// [defers](Options::defer) needs this, as does a `SINGLE_ISSUER` ring whose buffers other threads drop.
    ///
    /// # Errors
    /// The backend fails to deregister; EEXIST if there is work, and the ring is another thread's.
    pub fn progress(&self) -> Result<()> {
        self.core.progress().map_err(Error::from_core)
    }

    /// Whether [`progress`](Self::progress) has work to do. It is cheap enough for a polling loop.
    #[must_use]
    pub fn needs_progress(&self) -> bool {
        self.core.needs_progress()
    }

    /// A descriptor that is readable exactly while [`needs_progress`](Self::needs_progress) holds, for `poll`, epoll,
    /// io_uring's `PollAdd` or a runtime's reactor. Only wait on it; [`progress`](Self::progress) is what quiets it.
    ///
    /// # Errors
    /// The process cannot open three more descriptors, or is a forked child.
    pub fn progress_fd(&self) -> Result<BorrowedFd<'_>> {
        let descriptor = self.core.progress_descriptor().map_err(Error::from_core)?;
        // SAFETY: it stays open until the domain is closed, also in a forked child.
        Ok(unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    /// Closes it now, or says why that cannot be done, which dropping it would not.
    ///
    /// # Errors
    /// The domain comes back, still open, with EBUSY while it has a lease or a pool, or if the backend fails.
    pub fn close(self) -> Result<(), Rejected<Self>> {
        if let Err(error) = self.core.close() {
            return Err(Error::from_core(error).giving_back(self));
        }
        let this = ManuallyDrop::new(self);
        // SAFETY: the handle is not dropped, so this is the only use of each.
        drop(unsafe { (owner_at(this.owner), ptr::read(&this.shared_values)) });
        Ok(())
    }
}

/// # Safety
/// The address is a domain's `owner`, and is used once.
unsafe fn owner_at(address: usize) -> Owner {
    // SAFETY: `adopt` made it from such a box.
    unsafe { Box::from_raw(ptr::with_exposed_provenance_mut(address)) }
}

/// Runs code of the user's under the core, which must not be unwound. The panic hook has told the user.
fn contain_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    // Dropping the payload could panic again.
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(std::mem::forget).ok()
}

impl Drop for Domain {
    fn drop(&mut self) {
        unsafe extern "C" fn dispose(owner: usize) {
            // SAFETY: the core runs a hook once.
            contain_panic(|| drop(unsafe { owner_at(owner) }));
        }
        // SAFETY: the owner is `Send`, and this was the only handle.
        unsafe { self.core.abandon(DropHook { run: dispose, context: self.owner }) }
    }
}

impl fmt::Debug for Domain {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Domain").field("id", &self.id()).field("reuse", &self.reuse()).finish_non_exhaustive()
    }
}
