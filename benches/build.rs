//! Compiles the scenarios' UCX cache, over the device that only counts, for `criterion/warm_hit.rs`.

fn main() {
    println!("cargo::rerun-if-changed=cache");
    println!("cargo::rerun-if-changed=support");
    // Without cc's own directives, so that only that benchmark links it.
    cc::Build::new().files(["cache/ucx.c", "cache/devices/null.c"]).cargo_metadata(false).compile("ucx_cache");
    println!("cargo::rustc-link-search=native={}", std::env::var("OUT_DIR").expect("cargo sets it"));
}
