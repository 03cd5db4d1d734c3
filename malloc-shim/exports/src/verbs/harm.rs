//! Warnings for the set-ups in which a preload makes a job slower, or the watch is blind. docs/mpi.md lists them.

use super::object::{self, Object};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rdmalloc_core::os::settings::{self, VERBS};
use rdmalloc_core::os::{Isolated, text::variable};

/// The providers of libfabric that register memory without verbs.
const OTHER_FABRICS: [&str; 5] = ["cxi", "gni", "opx", "psm2", "usnic"];
const GPU_RUNTIMES: [&str; 3] = ["libcuda.so", "libamdhip64.so", "libze_loader.so"];

// Stable Rust has no weak references.
core::arch::global_asm!(
    ".pushsection .data.rel.ro.rdmalloc_mvapich2,\"aw\",@progbits",
    ".weak mvapich2_minit",
    ".globl rdmalloc_mvapich2",
    ".hidden rdmalloc_mvapich2",
    ".balign 8",
    "rdmalloc_mvapich2: .quad mvapich2_minit",
    ".popsection",
);

unsafe extern "C" {
    /// The function with which MVAPICH2 tests whether `malloc` is its own, or 0.
    safe static rdmalloc_mvapich2: usize;
    safe fn rdmalloc_is_live() -> core::ffi::c_int;
}

/// The setting with which a stack's cache has been turned off in favour of ours.
fn cache_turned_off() -> Option<&'static str> {
    let is_off = |name: &&str| {
        variable(name).is_some_and(|value| ["0", "n", "no", "off"].iter().any(|off| value.eq_ignore_ascii_case(off)))
    };
    ["FI_MR_CACHE_MAX_COUNT", "UCX_RCACHE_ENABLE"].into_iter().find(is_off).filter(|_| VERBS.is("cache"))
}

/// Whether the loader binds some object's registrations to libibverbs, because that comes before us.
fn is_bypassed() -> bool {
    let is_libibverbs = |object: Object| object.file_name().starts_with(b"libibverbs");
    let is_ours = |object: Object| object.holds((&raw const rdmalloc_mvapich2).addr());
    let registers = |object: Object| {
        !is_libibverbs(object)
            && [c"ibv_reg_mr", c"ibv_reg_mr_iova2"].into_iter().any(|name| object.slots_of(name).next().is_some())
    };
    object::find_map(|object| (is_libibverbs(object) || is_ours(object)).then(|| !is_ours(object))) == Some(true)
        && object::find_map(|object| registers(object).then_some(())).is_some()
}

pub extern "C" fn warn_at_start() {
    if is_bypassed() && !VERBS.is("off") && rdmalloc_is_live() != 0 {
        settings::warn(format_args!(
            "libibverbs comes before librdmalloc, so this program's own registrations are not watched; \
             put -lrdmalloc before -libverbs, or set RDMALLOC_VERBS=off"
        ));
    }
    if rdmalloc_mvapich2 != 0 && rdmalloc_is_live() != 0 {
        settings::warn(format_args!(
            "MVAPICH2 turns its registration cache off under any other malloc, so large messages will be slower; \
             run it without rdmalloc"
        ));
    }
    let is_other = |provider: &str| OTHER_FABRICS.iter().any(|other| provider.eq_ignore_ascii_case(other));
    if let Some(setting @ "FI_MR_CACHE_MAX_COUNT") = cache_turned_off()
        && let Some(providers) = variable("FI_PROVIDER").filter(|providers| !providers.starts_with('^'))
        && let Some(provider) = providers.split([',', ';']).find(|provider| is_other(provider))
    {
        settings::warn(format_args!(
            "{setting} turns libfabric's cache off, and RDMALLOC_VERBS=cache cannot replace it for {provider}, \
             which is not verbs; leave that cache on"
        ));
    }
}

/// Called for each new PD, since a GPU's runtime may be loaded late.
pub fn warn_about_gpu() {
    /// Relaxed: it only elects a thread.
    static WARNED: Isolated<AtomicBool> = Isolated(AtomicBool::new(false));

    let runtime_in =
        |object: Object| GPU_RUNTIMES.into_iter().find(|runtime| object.file_name().starts_with(runtime.as_bytes()));
    if let Some(setting) = cache_turned_off()
        && let Some(runtime) = object::find_map(runtime_in)
        && !WARNED.swap(true, Relaxed)
    {
        settings::warn(format_args!(
            "{setting} turns the stack's cache off and {runtime} is loaded: RDMALLOC_VERBS=cache does not cache \
             GPU buffers, so leave that cache on if you send from them"
        ));
    }
}
