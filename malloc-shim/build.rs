//! Link options of the shared library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,librdmalloc.so.0");
    // Threads' exit handlers and the background thread run its code after any dlclose.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
