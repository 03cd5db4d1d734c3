//! The switches that turn off each MPI stack's own registration cache and memory hooks.

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Stack {
    /// MVAPICH 4 over libfabric
    Mvapich,
    /// Open MPI over libfabric
    OpenmpiOfi,
    /// Open MPI over UCX
    OpenmpiUcx,
}

type Switch = (&'static str, &'static str);

const LIBFABRIC_CACHE: [Switch; 2] = [("FI_MR_CACHE_MAX_COUNT", "0"), ("FI_MR_CACHE_MONITOR", "disabled")];
const UCX_CACHE: [Switch; 2] = [("UCX_RCACHE_ENABLE", "n"), ("UCX_IB_REG_METHODS", "direct")];
/// UCX patches libc wherever it is loaded, even if it carries no traffic.
const UCX_HOOKS: Switch = ("UCX_MEM_EVENTS", "n");
const OPEN_MPI_HOOKS: Switch = ("OMPI_MCA_memory", "^patcher");

impl Stack {
    pub fn cache_off(self) -> Vec<Switch> {
        match self {
            Self::Mvapich => [&LIBFABRIC_CACHE[..], &[UCX_HOOKS]],
            Self::OpenmpiOfi => [&LIBFABRIC_CACHE[..], &[UCX_HOOKS, OPEN_MPI_HOOKS]],
            Self::OpenmpiUcx => [&UCX_CACHE[..], &[UCX_HOOKS, OPEN_MPI_HOOKS]],
        }
        .concat()
    }
}
