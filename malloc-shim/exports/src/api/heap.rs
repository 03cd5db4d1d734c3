//! The heap by rdmalloc's own names, and the settings.

use super::last_error::fail;
use crate::malloc::{failure, or_enomem};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::hint::black_box;
use once_cell::race::OnceBool;
use rdmalloc_core::os::Isolated;
use rdmalloc_core::os::settings::{self, Setting};
use rdmalloc_core::os::text::Text;
use rdmalloc_core::{heap, register};

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_is_live() -> c_int {
    // A call of malloc from within libc goes where the program's do, whatever this library is bound
    // to. Nothing here is sure to reach the matching free, so the one byte is asked for once, and kept.
    static SAMPLE: Isolated<OnceBool> = Isolated(OnceBool::new());
    // SAFETY: the argument is a C string. Hiding it keeps the compiler from calling malloc itself.
    SAMPLE.get_or_init(|| rdmalloc_core::owns(unsafe { libc::strdup(black_box(c"".as_ptr())) }.cast())).into()
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_alloc(length: usize, alignment: usize) -> *mut c_void {
    if !alignment.max(1).is_power_of_two() {
        return failure(fail(libc::EINVAL, format_args!("the alignment {alignment} is not a power of two")));
    }
    or_enomem(heap::allocate_aligned(length, alignment.max(1)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_free(block: *mut c_void) {
    // SAFETY: the header's contract.
    unsafe { heap::free_with(block.cast(), register::free_pooled) }
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_trim() -> usize {
    register::trim()
}

/// # Safety
/// `text` is NULL or a C string.
unsafe fn text_of<'a>(text: *const c_char, what: &str) -> Result<&'a str, c_int> {
    // SAFETY: the caller's promise.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str().ok()).flatten();
    text.ok_or_else(|| fail(libc::EINVAL, format_args!("the {what} is NULL, or not UTF-8")))
}

/// # Safety
/// `name` is NULL or a C string.
unsafe fn setting_named(name: *const c_char) -> Result<&'static Setting, c_int> {
    // SAFETY: the caller's promise.
    let name = unsafe { text_of(name, "name") }?;
    let nearest = settings::nearest_name(name);
    settings::find(name)
        .ok_or_else(|| fail(libc::ENOENT, format_args!("{name} is not a setting; did you mean {nearest}?")))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_set(name: *const c_char, value: *const c_char) -> c_int {
    let set = || {
        // SAFETY: the header's contract.
        let (setting, value) = unsafe { (setting_named(name)?, text_of(value, "value")?) };
        rdmalloc_core::set(setting.name, value).map_err(|error| match error.errno() {
            libc::EINVAL => {
                let nearest = setting.kind.suggest(value);
                fail(
                    libc::EINVAL,
                    format_args!("{}={value} is not valid; did you mean {}?", setting.name, nearest.as_str()),
                )
            }
            errno => fail(errno, format_args!("{}: {error}", setting.name)),
        })
    };
    set().err().unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdmalloc_get(name: *const c_char, value: *mut c_char, room: usize) -> c_int {
    // SAFETY: the header's contract.
    let text = match unsafe { setting_named(name) } {
        Ok(setting) => Text::<{ libc::PATH_MAX as usize }>::of(format_args!("{}", setting.text())),
        Err(errno) => return errno,
    };
    let needed = text.as_str().len() + 1;
    if value.is_null() || room < needed {
        return fail(libc::ERANGE, format_args!("the value needs {needed} bytes"));
    }
    // SAFETY: there is room.
    unsafe { value.copy_from_nonoverlapping(text.as_c_str().as_ptr(), needed) };
    0
}

#[unsafe(no_mangle)]
extern "C" fn rdmalloc_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
