//! What `--mpi` does to an MPI stack's own registration cache and memory hooks.

use std::env;
use std::path::Path;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Stack {
    /// Any stack: its own cache stays on, and rdmalloc serves that cache's misses
    Auto,
    /// MVAPICH 4 or MPICH over libfabric, with its cache off
    Mvapich,
    /// Open MPI over libfabric, with its cache off
    OpenmpiOfi,
    /// Open MPI or MPICH over UCX, with its cache off
    OpenmpiUcx,
}

type Switch = (&'static str, &'static str);

const LIBFABRIC_CACHE: Switch = ("FI_MR_CACHE_MAX_COUNT", "0");
/// The cache is off without it. `--mpi mvapich` was released with it, and keeps it where it does no harm.
const LIBFABRIC_MONITOR: Switch = ("FI_MR_CACHE_MONITOR", "disabled");
/// The second is for UCX before 1.16, which has another cache in its verbs layer.
const UCX_CACHES: [Switch; 2] = [("UCX_RCACHE_ENABLE", "n"), ("UCX_IB_REG_METHODS", "direct")];
/// UCX patches libc wherever it is loaded, even if it carries no traffic.
const UCX_HOOKS: Switch = ("UCX_MEM_EVENTS", "n");
const OPEN_MPI_HOOKS: Switch = ("OMPI_MCA_memory", "^patcher");

const UCX_TUNING: [Switch; 3] = [
    // Without its cache, UCX prices each registration at the device's cost and copies instead. These are a hit's costs.
    ("UCX_IB_MEM_REG_OVERHEAD", "180ns"),
    ("UCX_IB_MEM_REG_GROWTH", "0ns"),
    // Which UCX the program will load is not known yet, and a new one warns on every rank about the old one's switch.
    ("UCX_WARN_UNUSED_ENV_VARS", "n"),
];

impl Stack {
    /// The variables to set. Tuning that the user has chosen stays.
    pub fn switches(self) -> Vec<Switch> {
        let tuning = UCX_TUNING.into_iter().filter(|(name, _)| env::var_os(name).is_none());
        match self {
            Self::Auto => vec![],
            Self::Mvapich if libfabric_may_need_its_monitor() => vec![LIBFABRIC_CACHE, UCX_HOOKS],
            Self::Mvapich => vec![LIBFABRIC_CACHE, LIBFABRIC_MONITOR, UCX_HOOKS],
            Self::OpenmpiOfi => vec![LIBFABRIC_CACHE, UCX_HOOKS, OPEN_MPI_HOOKS],
            Self::OpenmpiUcx => UCX_CACHES.into_iter().chain([UCX_HOOKS, OPEN_MPI_HOOKS]).chain(tuning).collect(),
        }
    }

    pub fn turns_cache_off(self) -> bool {
        self != Self::Auto
    }
}

/// Without a memory monitor, libfabric cannot open EFA or Omni-Path.
fn libfabric_may_need_its_monitor() -> bool {
    let providers = env::var("FI_PROVIDER").unwrap_or_default().to_lowercase();
    ["efa", "opx"].iter().any(|provider| providers.contains(provider))
        || ["efa", "hfi1", "hfi2"].iter().any(|driver| Path::new("/sys/module").join(driver).exists())
}
