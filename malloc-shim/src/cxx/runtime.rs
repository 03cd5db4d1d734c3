//! Finds the C++ runtime's own operators, at their first use: the library does not depend on a runtime,
//! and one may arrive late.

use super::binding::is_ours;
use core::ffi::{CStr, c_int, c_void};
use core::num::NonZeroUsize;
use core::ptr;
use libc::{RTLD_LAZY, RTLD_NEXT, RTLD_NOLOAD};
use once_cell::race::OnceNonZeroUsize;
use rdmalloc_core::os::text;

// A program that has libstdc++ inside it exports these only if a library refers to them. The shared
// libstdc++ of `load_one` then sees that program's new-handler, and its count of exceptions in flight.
core::arch::global_asm!(
    ".weak _ZSt15get_new_handlerv, __cxa_get_globals",
    ".pushsection .data.rel.ro.rdmalloc_cxx, \"awR\"",
    ".balign 8",
    ".quad _ZSt15get_new_handlerv, __cxa_get_globals",
    ".popsection",
);

pub(super) struct Operator {
    name: &'static CStr,
    address: OnceNonZeroUsize,
}

impl Operator {
    pub(super) const fn new(name_with_nul: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name_with_nul.as_bytes()) else { panic!("not a C string") };
        Self { name, address: OnceNonZeroUsize::new() }
    }

    pub(super) fn address(&self) -> *const c_void {
        let address = self.address.get_or_init(|| {
            self.seen_from(RTLD_NEXT).or_else(|| self.in_a_plug_in()).or_else(|| self.load_one()).unwrap_or_else(|| {
                text::die(format_args!("operator new needs the C++ runtime, which cannot be found or loaded"))
            })
        });
        ptr::with_exposed_provenance(address.get())
    }

    fn seen_from(&self, handle: *mut c_void) -> Option<NonZeroUsize> {
        // SAFETY: the handle is open, and the name is a C string.
        let address = unsafe { libc::dlsym(handle, self.name.as_ptr()) };
        NonZeroUsize::new(address.expose_provenance()).filter(|_| !is_ours(address))
    }

    /// An object that has the operator stays open, since its address is kept.
    fn in_library(&self, path: &CStr, flags: c_int) -> Option<NonZeroUsize> {
        // SAFETY: the path is a C string.
        let handle = ptr::NonNull::new(unsafe { libc::dlopen(path.as_ptr(), RTLD_LAZY | flags) })?.as_ptr();
        let address = self.seen_from(handle);
        if address.is_none() {
            // SAFETY: the handle was just opened.
            unsafe { libc::dlclose(handle) };
        }
        address
    }

    /// Searches what `dlopen` has loaded outside the global scope. For an object that it was called on,
    /// this needs no memory.
    fn in_a_plug_in(&self) -> Option<NonZeroUsize> {
        // The first object is the program, whose own operators would have been called instead of ours.
        let mut paths = (1..).map_while(LoadedObject::at);
        paths.find_map(|object| self.in_library(CStr::from_bytes_until_nul(&object.path).ok()?, RTLD_NOLOAD))
    }

    /// For a program linked with `-static-libstdc++`, where our operators took the place of the runtime's.
    fn load_one(&self) -> Option<NonZeroUsize> {
        self.in_library(c"libstdc++.so.6", 0)
    }
}

/// A copy of an object's path, since `dlopen` must not be called while the loader's list is locked.
struct LoadedObject {
    to_skip: usize,
    path: [u8; libc::PATH_MAX as usize],
}

impl LoadedObject {
    fn at(index: usize) -> Option<Self> {
        unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, object: *mut c_void) -> c_int {
            // SAFETY: `object` is the one below, and the loader gives each of its own a name.
            let (object, path) = unsafe { (&mut *object.cast::<LoadedObject>(), CStr::from_ptr((*info).dlpi_name)) };
            if object.to_skip > 0 {
                object.to_skip -= 1;
                return 0;
            }
            object.path.iter_mut().zip(path.to_bytes()).for_each(|(to, &from)| *to = from);
            1
        }

        let mut object = Self { to_skip: index, path: [0; libc::PATH_MAX as usize] };
        // SAFETY: `visit` takes this argument.
        (unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut object).cast()) } != 0).then_some(object)
    }
}
