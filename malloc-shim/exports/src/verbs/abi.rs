//! The parts of `infiniband/verbs.h` that the interposer reads.

use core::ffi::{c_int, c_void};
pub use rdmalloc_core::backend::verbs::{MemoryRegion as Mr, ProtectionDomain as Pd};

/// `struct ibv_context`.
pub type Context = c_void;

/// The start of `struct ibv_mr_init_attr`.
#[repr(C)]
pub struct MrInitAttr {
    pub length: usize,
    pub access: u32,
    pub comp_mask: u64,
    pub iova: u64,
    pub addr: *mut c_void,
}

/// The bit of `comp_mask` for a region of the process's memory, rather than of a dma-buf.
pub const MASK_ADDR: u64 = 1 << 1;

pub mod access {
    pub const LOCAL_WRITE: u32 = 1;
    pub const REMOTE_WRITE: u32 = 2;
    pub const REMOTE_READ: u32 = 4;
    pub const REMOTE_ATOMIC: u32 = 8;
    pub const MW_BIND: u32 = 1 << 4;
    pub const ON_DEMAND: u32 = 1 << 6;
    pub const REMOTE: u32 = REMOTE_WRITE | REMOTE_READ | REMOTE_ATOMIC;
}

/// The flags and results of `ibv_rereg_mr`.
pub mod rereg {
    use super::c_int;

    pub const TRANSLATION: c_int = 1;
    pub const PD: c_int = 2;
    pub const ACCESS: c_int = 4;

    /// The old region stands after these two.
    pub const ERR_INPUT: c_int = -1;
    pub const ERR_DONT_FORK_NEW: c_int = -2;
    /// The new region stands.
    pub const ERR_DO_FORK_OLD: c_int = -3;
    /// Either may stand.
    pub const ERR_CMD: c_int = -4;
}

/// What a caller asks to have registered.
#[derive(Clone, Copy)]
pub struct Request {
    pub pd: *mut Pd,
    pub addr: *mut c_void,
    pub length: usize,
    pub access: u32,
}
