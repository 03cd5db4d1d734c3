//! What inspection reports. The structs are those of the C interface, less `size`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum SpanState {
    Free,
    Small,
    Large,
    Pool,
    Waiting,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct SpanInfo {
    pub span: usize,
    pub span_length: usize,
    /// Zero where there is none.
    pub block: usize,
    pub block_length: usize,
    pub regions: u32,
    pub foreign_regions: u32,
    pub state: SpanState,
    pub reserved: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum RegionState {
    Cached,
    Uncached,
    Pool,
    Waiting,
    Stranded,
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DomainStats {
    pub hits: u64,
    pub misses: u64,
    pub evictions: u64,
    pub registrations: u64,
    pub deregistrations: u64,
    pub failed_registrations: u64,
    pub failed_deregistrations: u64,
    pub backend_ns: u64,
    pub regions: usize,
    pub pinned_bytes: usize,
    /// In regions that are retired, and not yet deregistered.
    pub waiting_bytes: usize,
    pub stranded_bytes: usize,
    pub max_bytes: usize,
    pub max_regions: usize,
    pub max_region_length: usize,
    pub peak_pinned_bytes: usize,
}

impl DomainStats {
    // SAFETY: it has only integers.
    pub const ZERO: Self = unsafe { core::mem::zeroed() };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Stats {
    pub mapped_bytes: usize,
    pub live_bytes: usize,
    pub kept_bytes: usize,
    pub waiting_bytes: usize,
    pub metadata_bytes: usize,
    pub pinned_bytes: usize,
    pub regions: usize,
    pub domains: usize,
    pub foreign_regions: usize,
    pub foreign_reuses: u64,
    pub foreign_frees: u64,
}
