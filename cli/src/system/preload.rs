//! Finds rdmalloc's shared library, and the libraries that are preloaded already.

use crate::problem::Problem;
use std::ffi::{CStr, CString, OsStr, OsString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// From the program's folder: in Cargo's target folder, after `make install`, and after `cargo install`.
const PLACES: [&str; 3] = ["librdmalloc.so", "../libexec/rdmalloc/librdmalloc.so", "librdmalloc-preload"];

/// The library that came with this program.
pub fn find_library() -> Result<PathBuf, Problem> {
    let cure = "Install it with the program (`make install`), or name it with `rdmalloc run --library`.";
    let program = std::env::current_exe()
        .map_err(|error| Problem::new(format!("librdmalloc.so cannot be found without /proc: {error}"), cure))?;
    let places = PLACES.map(|place| program.with_file_name(place));
    places.iter().find_map(|place| place.canonicalize().ok()).ok_or_else(|| {
        let tried = places.map(|place| place.display().to_string()).join(", ");
        Problem::new(format!("the library is in none of {tried}"), cure)
    })
}

/// The entries of a list such as LD_PRELOAD, as the loader splits it.
pub fn entries(list: &OsStr) -> impl Iterator<Item = &OsStr> {
    let parts = list.as_bytes().split(|&byte| byte == b':' || byte.is_ascii_whitespace());
    parts.filter(|part| !part.is_empty()).map(OsStr::from_bytes)
}

pub fn is_rdmalloc(entry: &OsStr) -> bool {
    Path::new(entry).file_name().is_some_and(|name| name.as_bytes().starts_with(b"librdmalloc"))
}

/// A library that is preloaded into this process, and so into those that it starts.
#[derive(serde::Serialize)]
pub struct Preload {
    pub library: String,
    pub named_in: &'static str,
    pub loaded: bool,
    /// It has a malloc of its own, and is not rdmalloc.
    pub competes: bool,
}

/// In the order in which the loader searches them.
pub fn preloads() -> Vec<Preload> {
    const FILE: &str = "/etc/ld.so.preload";
    let file = std::fs::read_to_string(FILE).unwrap_or_default();
    let file = file.lines().filter_map(|line| line.split('#').next()).collect::<Vec<_>>().join(" ");
    let lists = [("LD_PRELOAD", std::env::var_os("LD_PRELOAD").unwrap_or_default()), (FILE, OsString::from(file))];
    let inspect = |entry: &OsStr, named_in| {
        let malloc = symbol_in(entry, c"malloc");
        let competes =
            malloc.is_some_and(|own| !own.is_null() && Some(own) != symbol_in("libc.so.6".as_ref(), c"malloc"));
        let library = entry.to_string_lossy().into();
        Preload { library, named_in, loaded: malloc.is_some(), competes: competes && !is_rdmalloc(entry) }
    };
    lists.iter().flat_map(|(named_in, list)| entries(list).map(|entry| inspect(entry, *named_in))).collect()
}

/// The symbol as the library itself, or one that it needs, defines it. `None` if the library is not loaded.
fn symbol_in(library: &OsStr, symbol: &CStr) -> Option<*mut c_void> {
    let library = CString::new(library.as_bytes()).ok()?;
    // SAFETY: both names are C strings. RTLD_NOLOAD runs no code, and the handle is of a library that stays loaded.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        (!handle.is_null()).then(|| libc::dlsym(handle, symbol.as_ptr()))
    }
}
