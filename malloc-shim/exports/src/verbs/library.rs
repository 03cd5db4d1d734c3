//! The real libibverbs, which may be loaded late, locally, or under another name. It is never loaded from here.

use super::abi::{Context, Mr, MrInitAttr, Pd};
use super::object::{self, Object};
use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use core::num::NonZeroUsize;
use core::ptr::{NonNull, null};
use once_cell::race::OnceNonZeroUsize;
use rdmalloc_core::backend::verbs;
use rdmalloc_core::os::text::Text;
use rdmalloc_core::os::{Isolated, errno};

unsafe extern "C" {
    fn dlvsym(handle: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void;
}

/// A function that every libibverbs has, and we do not.
const LANDMARK: &CStr = c"ibv_open_device";

/// A `dlopen` handle that is never closed, so what it finds stays loaded.
#[derive(Clone, Copy)]
struct Handle(*mut c_void);

impl Handle {
    fn if_loaded(path: &CStr) -> Option<Self> {
        // SAFETY: the path is a C string, and no code is loaded.
        let handle = Self(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) });
        if handle.0.is_null() {
            return None;
        }
        if handle.symbol(LANDMARK).is_none() {
            // SAFETY: nothing was taken from the handle.
            unsafe { libc::dlclose(handle.0) };
            return None;
        }
        Some(handle)
    }

    fn symbol(self, name: &CStr) -> Option<NonZeroUsize> {
        // SAFETY: the handle is open or a pseudo-handle, and the name is a C string.
        NonZeroUsize::new(unsafe { libc::dlsym(self.0, name.as_ptr()) } as usize)
    }

    fn versioned_symbol(self, name: &CStr, version: &CStr) -> Option<NonZeroUsize> {
        // SAFETY: as in `symbol`.
        NonZeroUsize::new(unsafe { dlvsym(self.0, name.as_ptr(), version.as_ptr()) } as usize)
    }
}

/// Keeps a failed look-up from showing in the caller's `errno` or `dlerror`.
fn quietly<T>(look_up: impl FnOnce() -> T) -> T {
    errno::preserved(|| {
        let found = look_up();
        // SAFETY: no preconditions.
        unsafe { libc::dlerror() };
        found
    })
}

pub struct Library {
    handle: Handle,
    pub object: Object,
}

impl Library {
    pub fn find() -> Option<Self> {
        let nth_path = |mut skipped: usize| {
            object::find_map(|object| {
                skipped = skipped.wrapping_sub(1);
                let path = || Text::<1024>::of(format_args!("{}", object.path().to_str().unwrap_or_default()));
                (skipped == usize::MAX).then(path)
            })
        };
        quietly(|| {
            // Python wheels rename the libraries that they bundle.
            let by_search = || (1..).map_while(nth_path).find_map(|path| Handle::if_loaded(path.as_c_str()));
            let any = Handle::if_loaded(c"libibverbs.so.1").or_else(by_search)?;
            // SAFETY: the handle keeps it loaded.
            let object = unsafe { Object::holding(any.symbol(LANDMARK)?.get()) }?;
            // A handle of an object that only depends on it might find our exports first.
            Some(Self { handle: Handle::if_loaded(object.path())?, object })
        })
    }

    /// Keeps domains from loading a second copy.
    pub fn lend_to_domains(&self) {
        NonNull::new(self.handle.0).into_iter().for_each(|handle| verbs::library().adopt(handle));
    }

    /// Whether the library has this function, and its providers reach an interposer when they call it.
    pub fn is_interposed(&self, name: &CStr) -> bool {
        quietly(|| {
            // SAFETY: it loads nothing. Unlike `RTLD_DEFAULT`, it leaves out a scope that only we are in.
            let global = Handle(unsafe { libc::dlopen(null(), libc::RTLD_LAZY) }).symbol(name);
            self.handle.symbol(name).is_some() && global.is_some_and(|first| !self.object.holds(first.get()))
        })
    }

    /// The next interposer's function if there is one, or else the library's.
    fn function(&self, name: &CStr, version: &CStr) -> Option<NonZeroUsize> {
        quietly(|| {
            // In the library itself, `RTLD_NEXT` may choose the oldest version.
            let next = Handle(libc::RTLD_NEXT).symbol(name).filter(|next| !self.object.holds(next.get()));
            next.or_else(|| self.handle.versioned_symbol(name, version)).or_else(|| self.handle.symbol(name))
        })
    }
}

macro_rules! functions {
    ($($function:ident = $name:literal @ $version:literal: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Addresses {
            $($function: OnceNonZeroUsize,)*
        }

        static ADDRESSES: Isolated<Addresses> = Isolated(Addresses { $($function: OnceNonZeroUsize::new(),)* });

        /// Finds every function now, so that no later call takes the loader's lock under its caller's.
        pub fn resolve_all(library: &Library) {
            $(if let Some(address) = library.function($name, $version) {
                let _ = ADDRESSES.$function.set(address);
            })*
        }

        $(pub fn $function() -> Option<unsafe extern "C" fn($($argument),*) $(-> $result)?> {
            let address = ADDRESSES.$function.get().or_else(|| {
                resolve_all(&Library::find()?);
                ADDRESSES.$function.get()
            })?;
            // SAFETY: that version of the function has this type.
            Some(unsafe { core::mem::transmute::<usize, unsafe extern "C" fn($($argument),*) $(-> $result)?>(address.get()) })
        })*
    };
}

functions! {
    alloc_pd = c"ibv_alloc_pd" @ c"IBVERBS_1.1": fn(*mut Context) -> *mut Pd;
    dealloc_pd = c"ibv_dealloc_pd" @ c"IBVERBS_1.1": fn(*mut Pd) -> c_int;
    unimport_pd = c"ibv_unimport_pd" @ c"IBVERBS_1.10": fn(*mut Pd);
    close_device = c"ibv_close_device" @ c"IBVERBS_1.1": fn(*mut Context) -> c_int;
    reg_mr = c"ibv_reg_mr" @ c"IBVERBS_1.1": fn(*mut Pd, *mut c_void, usize, c_uint) -> *mut Mr;
    reg_mr_iova = c"ibv_reg_mr_iova" @ c"IBVERBS_1.7": fn(*mut Pd, *mut c_void, usize, u64, c_uint) -> *mut Mr;
    reg_mr_iova2 = c"ibv_reg_mr_iova2" @ c"IBVERBS_1.8": fn(*mut Pd, *mut c_void, usize, u64, c_uint) -> *mut Mr;
    reg_mr_ex = c"ibv_reg_mr_ex" @ c"IBVERBS_1.15": fn(*mut Pd, *mut MrInitAttr) -> *mut Mr;
    rereg_mr = c"ibv_rereg_mr" @ c"IBVERBS_1.1": fn(*mut Mr, c_int, *mut Pd, *mut c_void, usize, c_uint) -> c_int;
    dereg_mr = c"ibv_dereg_mr" @ c"IBVERBS_1.1": fn(*mut Mr) -> c_int;
    unimport_mr = c"ibv_unimport_mr" @ c"IBVERBS_1.10": fn(*mut Mr);
    // A private symbol, with one version in each release: no release has this one, so the default is taken.
    cmd_dereg_mr = c"ibv_cmd_dereg_mr" @ c"IBVERBS_PRIVATE": fn(*mut Mr) -> c_int;
}
