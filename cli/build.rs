//! Links `librdmalloc-preload` as a shared object; preload/main.rs says why.

fn main() {
    let versions = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets it") + "/preload/verbs.map";
    println!("cargo::rerun-if-changed=preload/verbs.map");
    let options = [
        "-shared",
        // It stands in for the real library in a program that is linked to that.
        "-Wl,-soname,librdmalloc.so.0",
        // Code that is compiled for a program assumes that its own symbols are not interposed.
        "-Wl,-Bsymbolic",
        &format!("-Wl,--version-script={versions}"),
    ];
    for option in options {
        println!("cargo::rustc-link-arg-bin=librdmalloc-preload={option}");
    }
}
