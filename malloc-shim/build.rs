//! Link options of the shared library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,librdmalloc.so.0");
    // Threads' exit handlers and the background thread run its code after any dlclose.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // The symbol versions of the verbs exports; link/ld says why GNU ld needs a wrapper.
    let link = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it") + "/link";
    println!("cargo::rerun-if-changed=link");
    println!("cargo::rustc-link-arg-cdylib=-B{link}");
    for script in ["verbs.map", "unversioned.map"] {
        println!("cargo::rustc-link-arg-cdylib=-Wl,--version-script={link}/{script}");
    }
}
