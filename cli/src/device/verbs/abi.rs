//! The parts of `<infiniband/verbs.h>` that the program uses. A test holds them to the real header.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};

/// Declares C structs, and lists them for the layout test. A field that begins with `_` only takes up room.
macro_rules! structs {
    ($($(#[$note:meta])* $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            $(#[$note])*
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $name { $(pub $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: every field is an integer, a raw pointer, an optional function or made of those.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        pub const STRUCTS: &[(&str, usize)] = &[$((stringify!($name), size_of::<$name>())),*];

        /// The struct, the field, its offset and its size.
        #[cfg(test)]
        pub const FIELDS: &[(&str, &str, usize, usize)] = &[$($(
            (stringify!($name), stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),
        )*)*];
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr),* $(,)?) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        pub const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64)),*];
    };
}

pub enum ibv_device {}
pub enum ibv_pd {}
pub enum ibv_cq {}

type PollCq = unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int;
type Post<Request> = unsafe extern "C" fn(*mut ibv_qp, *mut Request, *mut *mut Request) -> c_int;
type QueryDeviceEx = unsafe extern "C" fn(*mut ibv_context, *const c_void, *mut ibv_device_attr_ex, usize) -> c_int;

structs! {
    ibv_context_ops {
        _before_poll: [usize; 11],
        poll_cq: Option<PollCq>,
        _before_post: [usize; 13],
        post_send: Option<Post<ibv_send_wr>>,
        post_recv: Option<Post<ibv_recv_wr>>,
        _rest: [usize; 5],
    }
    ibv_context {
        _device: usize,
        ops: ibv_context_ops,
        _descriptors: [c_int; 3],
        _mutex: libc::pthread_mutex_t,
        abi_compat: usize,
    }
    /// Its end only: it grows at the front, and `sz` tells how far.
    verbs_context {
        query_device_ex: Option<QueryDeviceEx>,
        _between: [usize; 11],
        sz: usize,
        context: ibv_context,
    }
    ibv_device_attr {
        fw_ver: [c_char; 64],
        _guids: [u64; 2],
        max_mr_size: u64,
        _before_max_mr: [u32; 12],
        max_mr: c_int,
        _before_ports: [u8; 87],
        phys_port_cnt: u8,
    }
    ibv_odp_caps { general_caps: u64, _per_transport: [u32; 3] }
    /// Its start only: the call is told how much to fill.
    ibv_device_attr_ex { orig_attr: ibv_device_attr, _comp_mask: u32, odp_caps: ibv_odp_caps }
    /// With room for the fields that later releases add.
    ibv_port_attr {
        state: c_uint,
        _max_mtu: c_uint,
        active_mtu: c_uint,
        gid_tbl_len: c_int,
        _before_lid: [u8; 18],
        lid: u16,
        _before_link: [u8; 10],
        link_layer: u8,
        flags: u8,
        _rest: [u8; 80],
    }
    ibv_mr { _owners: [usize; 2], _range: [usize; 2], _handle: u32, lkey: u32, rkey: u32 }
    /// Its start only: the library allocates it.
    ibv_qp { _owners: [usize; 6], _handle: u32, qp_num: u32 }
    ibv_qp_cap {
        max_send_wr: u32,
        max_recv_wr: u32,
        max_send_sge: u32,
        max_recv_sge: u32,
        max_inline_data: u32,
    }
    ibv_qp_init_attr {
        qp_context: usize,
        send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq,
        srq: usize,
        cap: ibv_qp_cap,
        qp_type: c_uint,
        sq_sig_all: c_int,
    }
    ibv_global_route { dgid: [u64; 2], _flow_label: u32, sgid_index: u8, hop_limit: u8, _class: u8 }
    ibv_ah_attr { grh: ibv_global_route, dlid: u16, _path: [u8; 3], is_global: u8, port_num: u8 }
    ibv_qp_attr {
        qp_state: c_uint,
        _current_state: c_uint,
        path_mtu: c_uint,
        _before_destination: [u32; 4],
        dest_qp_num: u32,
        qp_access_flags: c_uint,
        _cap: ibv_qp_cap,
        ah_attr: ibv_ah_attr,
        _alternative_path: ibv_ah_attr,
        _before_atomics: [u8; 6],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _rest: [u8; 11],
    }
    ibv_sge { addr: u64, length: u32, lkey: u32 }
    /// `remote_addr` and `rkey` are `wr.rdma`'s.
    ibv_send_wr {
        _id_and_next: [u64; 2],
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: c_uint,
        _flags_and_immediate: [u32; 2],
        remote_addr: u64,
        rkey: u32,
        _rest: [u32; 19],
    }
    ibv_recv_wr { _id_and_next: [u64; 2], sg_list: *mut ibv_sge, num_sge: c_int }
    ibv_wc { _id: u64, status: c_uint, _rest: [u32; 9] }
}

constants! {
    IBV_ACCESS_LOCAL_WRITE: c_uint = 1,
    IBV_ACCESS_REMOTE_WRITE: c_uint = 2,
    IBV_ACCESS_REMOTE_READ: c_uint = 4,
    IBV_FORK_UNNEEDED: c_uint = 2,
    IBV_LINK_LAYER_ETHERNET: u8 = 2,
    IBV_ODP_SUPPORT: u64 = 1,
    IBV_ODP_SUPPORT_IMPLICIT: u64 = 2,
    IBV_PORT_ACTIVE: c_uint = 4,
    IBV_QPF_GRH_REQUIRED: u8 = 1,
    IBV_QPS_INIT: c_uint = 1,
    IBV_QPS_RTR: c_uint = 2,
    IBV_QPS_RTS: c_uint = 3,
    IBV_QPT_RC: c_uint = 2,
    IBV_QP_STATE: c_int = 1,
    IBV_QP_ACCESS_FLAGS: c_int = 1 << 3,
    IBV_QP_PKEY_INDEX: c_int = 1 << 4,
    IBV_QP_PORT: c_int = 1 << 5,
    IBV_QP_AV: c_int = 1 << 7,
    IBV_QP_PATH_MTU: c_int = 1 << 8,
    IBV_QP_TIMEOUT: c_int = 1 << 9,
    IBV_QP_RETRY_CNT: c_int = 1 << 10,
    IBV_QP_RNR_RETRY: c_int = 1 << 11,
    IBV_QP_RQ_PSN: c_int = 1 << 12,
    IBV_QP_MAX_QP_RD_ATOMIC: c_int = 1 << 13,
    IBV_QP_MIN_RNR_TIMER: c_int = 1 << 15,
    IBV_QP_SQ_PSN: c_int = 1 << 16,
    IBV_QP_MAX_DEST_RD_ATOMIC: c_int = 1 << 17,
    IBV_QP_DEST_QPN: c_int = 1 << 20,
    IBV_WC_SUCCESS: c_uint = 0,
    IBV_WC_REM_ACCESS_ERR: c_uint = 10,
    IBV_WR_RDMA_WRITE: c_uint = 0,
    IBV_WR_SEND: c_uint = 2,
    IBV_WR_RDMA_READ: c_uint = 4,
}
