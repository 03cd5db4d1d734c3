//! The collections workload with a peer as the global allocator, through the peer's own crate.

#[cfg(feature = "gperftools")]
mod gperftools;
#[path = "../malloc/collections.rs"]
mod workload;

#[cfg(feature = "glibc")]
use std::alloc::System as Peer;

#[cfg(feature = "gperftools")]
use gperftools::Gperftools as Peer;
#[cfg(feature = "mimalloc")]
use mimalloc::MiMalloc as Peer;
#[cfg(feature = "snmalloc")]
use snmalloc_rs::SnMalloc as Peer;
#[cfg(feature = "tcmalloc")]
use tcmalloc_better::TCMalloc as Peer;
#[cfg(feature = "jemalloc")]
use tikv_jemallocator::Jemalloc as Peer;

#[global_allocator]
static HEAP: Peer = Peer {};

/// The crate alone does not link the object that turns them on, and tcmalloc is then far slower.
#[cfg(feature = "tcmalloc")]
fn require_per_cpu_caches() {
    unsafe extern "C" {
        safe fn TCMalloc_Internal_ForceCpuCacheActivation();
        safe fn MallocExtension_Internal_GetPerCpuCachesActive() -> bool;
    }
    TCMalloc_Internal_ForceCpuCacheActivation();
    assert!(MallocExtension_Internal_GetPerCpuCachesActive(), "set GLIBC_TUNABLES=glibc.pthread.rseq=0");
}

fn main() {
    #[cfg(feature = "tcmalloc")]
    require_per_cpu_caches();
    workload::main(&HEAP);
}
