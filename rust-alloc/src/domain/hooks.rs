//! Following a domain's regions, whatever its backend is.

use super::backend::status_of;
use super::{Domain, contain_panic};
use crate::{Access, Error, Keys, Result};
use rdmalloc_core::register;
use std::any::TypeId;
use std::ffi::{c_int, c_uint, c_void};
use std::io;

/// Attaches data of yours to each of a domain's regions, and hears when a region's life ends.
///
/// Its methods run when and where the domain's [`Backend`](crate::Backend) may, one at a time. They may allocate, free,
/// and clone and drop leases. A panic in one is caught, and counts as a failure with ENOTRECOVERABLE.
///
/// ```
/// use rdmalloc::{Access, Domain, Hooks, Keys, Options};
///
/// struct Packer;
///
/// // SAFETY: the methods touch only their arguments.
/// unsafe impl Hooks for Packer {
///     type Data = [u8; 4];
///
///     fn on_register(&mut self, keys: Keys, _access: Access) -> std::io::Result<[u8; 4]> {
///         Ok(keys.lkey().to_be_bytes())
///     }
/// }
///
/// let mut domain = Domain::io_uring(io_uring::IoUring::new(8)?, Options::new())?;
/// domain.set_hooks(Packer)?;
/// let buffer = domain.register(vec![0u8; 100])?;
/// assert_eq!(buffer.region_data(), Some(&buffer.keys().lkey().to_be_bytes()));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Safety
/// Unless the domain [defers](crate::Options::defer), `on_retire`, `on_deregister` and the data's destructor may run
/// inside any deallocation or reallocation of a large block, on any thread. They must be sound there, so they may not
/// re-enter code that could be the one that is freeing. A lock that is held around a `free` would deadlock.
pub unsafe trait Hooks: Send + 'static {
    /// What a region carries. [`Lease::region_data`](crate::Lease::region_data) lends it to any thread.
    type Data: Send + Sync + 'static;

    /// Makes the data of a region that has just been registered, before its first lease.
    ///
    /// # Errors
    /// The region is deregistered with no further call, and the error counts as one of
    /// [`Backend::register`](crate::Backend::register).
    fn on_register(&mut self, keys: Keys, access: Access) -> io::Result<Self::Data>;

    /// Hears that no new acquire will get this region. Its key still works, and it may still have leases.
    ///
    /// # Errors
    /// `WouldBlock` means "not yet", as while a peer has not answered: the region stays registered, and once it has no
    /// lease this is asked again until it succeeds. Any error then counts as one of
    /// [`Backend::deregister`](crate::Backend::deregister).
    fn on_retire(&mut self, _keys: Keys, _data: &Self::Data) -> io::Result<()> {
        Ok(())
    }

    /// Hears that the key is dead, and gets the data back.
    fn on_deregister(&mut self, _keys: Keys, _data: Self::Data) {}
}

/// What the core carries for a region. The tag is first, so that it can be read before the type is known.
#[repr(C)]
struct Tagged<T> {
    tag: TypeId,
    data: T,
}

/// Null, or the address of a region's [`Tagged`] data.
#[derive(Clone, Copy, Default)]
pub(crate) struct RegionData(usize);

impl RegionData {
    #[inline]
    pub fn of(lease: &register::Lease) -> Self {
        Self(lease.data().expose_provenance())
    }

    /// # Safety
    /// The region has a lease for as long as the reference lives.
    #[inline]
    pub unsafe fn get<'a, T: 'static>(self) -> Option<&'a T> {
        let tagged = std::ptr::with_exposed_provenance::<Tagged<T>>(self.0);
        // SAFETY: only `on_register` below gives data to a region of this crate's, and the data is `Sync`. It is
        // taken back after the region's last lease.
        unsafe { (*tagged.cast::<TypeId>().as_ref()? == TypeId::of::<T>()).then(|| &(*tagged).data) }
    }
}

unsafe extern "C" fn on_register<H: Hooks>(
    hooks: *mut c_void,
    keys: *const register::Keys,
    access: c_uint,
    place: *mut *mut c_void,
) -> c_int {
    // SAFETY: the context is the hooks, the core makes one call at a time, and its other pointers are valid.
    status_of(|| unsafe {
        let data = (*hooks.cast::<H>()).on_register(Keys(*keys), Access::from_bits_retain(access))?;
        *place = Box::into_raw(Box::new(Tagged { tag: TypeId::of::<H::Data>(), data })).cast();
        Ok(())
    })
}

unsafe extern "C" fn on_retire<H: Hooks>(hooks: *mut c_void, keys: *const register::Keys, data: *mut c_void) -> c_int {
    // SAFETY: as in `on_register`, which made the data.
    status_of(|| unsafe { (*hooks.cast::<H>()).on_retire(Keys(*keys), &(*data.cast::<Tagged<H::Data>>()).data) })
}

unsafe extern "C" fn on_deregister<H: Hooks>(hooks: *mut c_void, keys: *const register::Keys, data: *mut c_void) {
    // SAFETY: as in `on_retire`. The region has no lease left, so nothing borrows the data.
    contain_panic(|| unsafe {
        (*hooks.cast::<H>()).on_deregister(Keys(*keys), Box::from_raw(data.cast::<Tagged<H::Data>>()).data);
    });
}

impl Domain {
    /// Gives it hooks, in place of any that it had. It drops them all once it is closed.
    ///
    /// # Errors
    /// EBUSY if it has a region, so call this before the first acquire or pool.
    pub fn set_hooks<H: Hooks>(&mut self, hooks: H) -> Result<()> {
        let hooks = super::backend::Boxed::new(hooks);
        let for_core = register::Hooks {
            on_register: Some(on_register::<H>),
            on_retire: Some(on_retire::<H>),
            on_deregister: Some(on_deregister::<H>),
            context: hooks.context(),
        };
        // SAFETY: the functions expect this context and do not unwind; it is `Send`, and the domain comes to own it.
        unsafe { self.core.set_hooks(Some(for_core)) }.map_err(Error::from_core)?;
        self.also_own(hooks);
        Ok(())
    }
}
