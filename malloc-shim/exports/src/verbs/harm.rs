//! Warnings for the set-ups in which a preload makes a job slower, or the watch is blind. docs/mpi.md lists them.

use super::abi::{Request, access};
use super::object::{self, Object};
use super::{mvapich2, rdmalloc_is_live};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rdmalloc_core::os::settings::{self, VERBS};
use rdmalloc_core::os::{Isolated, text::variable};

/// The providers of libfabric that register memory without verbs. Omni-Path's `opx` keeps its cache whatever is set.
const OTHER_FABRICS: [&str; 4] = ["cxi", "gni", "psm2", "usnic"];
const GPU_RUNTIMES: [&str; 3] = ["libcuda.so", "libamdhip64.so", "libze_loader.so"];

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
    let is_ours = |object: Object| object.holds(is_bypassed as *const () as usize);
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
    if mvapich2::loses_its_cache() && rdmalloc_is_live() != 0 {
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

/// Says, once, why cache mode has passed a registration on. Memory that is not the heap's is no news: every stack maps
/// some buffers for itself.
pub fn warn_not_served(request: Request, which: &str) {
    /// Relaxed: it only elects a thread.
    static WARNED: Isolated<AtomicBool> = Isolated(AtomicBool::new(false));

    if rdmalloc_core::owns(request.addr.cast()) && !WARNED.swap(true, Relaxed) {
        let which = if request.access & access::ON_DEMAND != 0 { "on-demand regions" } else { which };
        let effect = match cache_turned_off() {
            Some(_) => "the stack's cache is off, so nothing caches them; use `rdmalloc run --mpi auto`",
            None => "they go to the device as they would without it",
        };
        settings::warn(format_args!(
            "RDMALLOC_VERBS=cache cannot serve {which}, which this program asks for: {effect}"
        ));
    }
}
