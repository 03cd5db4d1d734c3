//! Plain verbs, with nothing of rdmalloc's but the PD: a queue pair that is connected to itself.

use rdma_sys::*;
use rdmalloc::verbs::ProtectionDomain;
use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::{io, thread};

const PORT: u8 = 1;

pub struct Link {
    pub pd: Arc<ProtectionDomain>,
    completions: *mut ibv_cq,
    pair: *mut ibv_qp,
}

fn made<T>(object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(io::Error::last_os_error)
}

fn done(errno: c_int) -> io::Result<()> {
    if errno == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(errno)) }
}

impl Link {
    /// Opens the first device, which then stays open for the life of the process.
    pub fn open() -> io::Result<Self> {
        // SAFETY: each object is checked before it is used, the context is never closed, and zeros are
        // valid attributes.
        unsafe {
            let devices = made(ibv_get_device_list(null_mut()))?;
            let first = NonNull::new(devices.read()).ok_or_else(|| io::Error::other("there is no verbs device"));
            let context = first.and_then(|device| made(ibv_open_device(device.as_ptr())));
            ibv_free_device_list(devices.as_ptr());
            let context = context?;
            let pd = Arc::new(ProtectionDomain::new(context)?);
            let completions = made(ibv_create_cq(context.as_ptr(), 4, null_mut(), null_mut(), 0))?.as_ptr();
            let cap = ibv_qp_cap { max_send_wr: 1, max_recv_wr: 1, max_send_sge: 1, max_recv_sge: 1, ..zeroed() };
            let (send_cq, recv_cq, qp_type) = (completions, completions, ibv_qp_type::IBV_QPT_RC);
            let mut wanted = ibv_qp_init_attr { send_cq, recv_cq, cap, qp_type, sq_sig_all: 1, ..zeroed() };
            let pair = made(ibv_create_qp(pd.as_ptr(), &mut wanted))?.as_ptr();
            let link = Self { pd, completions, pair };
            link.connect().map(|()| link)
        }
    }

    /// Connects it, or connects it again after a failed transfer.
    pub fn connect(&self) -> io::Result<()> {
        use {ibv_qp_attr_mask as Mask, ibv_qp_state::*};
        let init = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        let path = Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN;
        let receive = path | Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER;
        let retries = Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY;
        let send = retries | Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        let steps = [(IBV_QPS_RESET, Mask(0)), (IBV_QPS_INIT, init), (IBV_QPS_RTR, receive), (IBV_QPS_RTS, send)];
        // SAFETY: the pair is alive, and zeros are valid attributes.
        unsafe {
            let mut attributes = ibv_qp_attr {
                port_num: PORT,
                qp_access_flags: (ibv_access_flags::IBV_ACCESS_REMOTE_WRITE | ibv_access_flags::IBV_ACCESS_REMOTE_READ)
                    .0,
                ah_attr: self.own_address()?,
                path_mtu: ibv_mtu::IBV_MTU_1024,
                dest_qp_num: (*self.pair).qp_num,
                max_dest_rd_atomic: 1,
                max_rd_atomic: 1,
                min_rnr_timer: 12,
                timeout: 19,
                retry_cnt: 7,
                rnr_retry: 7,
                ..zeroed()
            };
            steps.into_iter().try_for_each(|(state, mask)| {
                attributes.qp_state = state;
                done(ibv_modify_qp(self.pair, &mut attributes, (mask | Mask::IBV_QP_STATE).0 as c_int))
            })
        }
    }

    /// InfiniBand goes by the LID. RoCE goes by a GID, and that of an IPv4 address always has a route.
    fn own_address(&self) -> io::Result<ibv_ah_attr> {
        // SAFETY: the context is open, and zeros are valid for all three structs.
        unsafe {
            let (context, mut port) = ((*self.pair).context, zeroed::<ibv_port_attr>());
            done(___ibv_query_port(context, PORT, &mut port))?;
            let mut address = ibv_ah_attr { dlid: port.lid, port_num: PORT, is_global: 1, ..zeroed() };
            for index in (0..port.gid_tbl_len.min(16)).rev() {
                let mut dgid = zeroed::<ibv_gid>();
                let is_ipv4 =
                    ibv_query_gid(context, PORT, index, &mut dgid) == 0 && dgid.raw[8..12] == [0, 0, 255, 255];
                if is_ipv4 || index == 0 {
                    address.grh = ibv_global_route { dgid, sgid_index: index as u8, hop_limit: 1, ..zeroed() };
                    break;
                }
            }
            Ok(address)
        }
    }

    /// A SEND and its receive. Both have ended when it returns the number of bytes.
    ///
    /// # Safety
    /// The device may use both ranges.
    pub unsafe fn send(&self, from: ibv_sge, mut to: ibv_sge) -> usize {
        // SAFETY: the caller's promise.
        let both = unsafe {
            let mut receive = ibv_recv_wr { sg_list: &mut to, num_sge: 1, ..zeroed() };
            done(ibv_post_recv(self.pair, &mut receive, &mut null_mut())).expect("the queue is empty");
            [self.post(ibv_wr_opcode::IBV_WR_SEND, from, zeroed()), self.wait()]
        };
        assert!(both.iter().all(|done| done.status == ibv_wc_status::IBV_WC_SUCCESS), "the SEND failed");
        both.iter().find(|done| done.opcode == ibv_wc_opcode::IBV_WC_RECV).map_or(0, |done| done.byte_len as usize)
    }

    /// An RDMA READ or WRITE, which has ended when it returns its status.
    ///
    /// # Safety
    /// The device may use the local range.
    pub unsafe fn rdma(
        &self,
        opcode: ibv_wr_opcode::Type,
        local: ibv_sge,
        address: u64,
        rkey: u64,
    ) -> ibv_wc_status::Type {
        let rdma = rdma_t { remote_addr: address, rkey: rkey.try_into().expect("a verbs key has 32 bits") };
        // SAFETY: the caller's promise.
        unsafe { self.post(opcode, local, wr_t { rdma }) }.status
    }

    /// Returns the next completion.
    unsafe fn post(&self, opcode: ibv_wr_opcode::Type, mut local: ibv_sge, wr: wr_t) -> ibv_wc {
        // SAFETY: the caller answers for the memory, and zeros are valid for the rest of a request.
        let posted = unsafe {
            let mut request = ibv_send_wr { sg_list: &mut local, num_sge: 1, opcode, wr, ..zeroed() };
            ibv_post_send(self.pair, &mut request, &mut null_mut())
        };
        done(posted).expect("the queue is empty");
        self.wait()
    }

    fn wait(&self) -> ibv_wc {
        // SAFETY: the queue is alive, and zeros are a valid completion.
        unsafe {
            let mut completion = zeroed();
            loop {
                match ibv_poll_cq(self.completions, 1, &mut completion) {
                    0 => thread::yield_now(),
                    1 => return completion,
                    error => panic!("ibv_poll_cq returned {error}"),
                }
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // SAFETY: this owns both.
        unsafe {
            ibv_destroy_qp(self.pair);
            ibv_destroy_cq(self.completions);
        }
    }
}
