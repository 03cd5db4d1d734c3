//! The switches that turn off each MPI stack's own registration cache. docs/mpi.md explains them.

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Stack {
    /// MVAPICH 4 over libfabric
    Mvapich,
    /// Open MPI over libfabric
    OpenmpiOfi,
    /// Open MPI over UCX
    OpenmpiUcx,
}

impl Stack {
    pub fn cache_off(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Mvapich | Self::OpenmpiOfi => &[("FI_MR_CACHE_MAX_COUNT", "0")],
            Self::OpenmpiUcx => &[("UCX_RCACHE_ENABLE", "n"), ("UCX_IB_REG_METHODS", "direct")],
        }
    }
}
