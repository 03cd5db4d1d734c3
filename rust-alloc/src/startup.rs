//! What runs when the program, or the shared library that holds this crate, is loaded.

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        stay_loaded();
        rdmalloc_core::start();
        #[cfg(feature = "override")]
        crate::c_malloc::warn_if_hidden();
    }
    start
};

/// Threads' exit handlers and the background thread would run this code after a `dlclose`. A
/// dependency cannot pass `-z nodelete` to the linker, so this asks the loader for the same.
/// In an executable, static or not, it does nothing.
fn stay_loaded() {
    let object_at = |address: usize| {
        let mut object = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: the loader only compares the address, and fills in the object if it finds one.
        unsafe { (libc::dladdr(address as *const _, object.as_mut_ptr()) != 0).then(|| object.assume_init()) }
    };
    // SAFETY: no preconditions.
    let program = object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as usize).map(|program| program.dli_fbase);
    if let Some(library) = object_at((&raw const CONSTRUCTOR).addr()).filter(|own| Some(own.dli_fbase) != program) {
        // SAFETY: the name is the loader's own C string, and nothing new is loaded.
        unsafe { libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}
