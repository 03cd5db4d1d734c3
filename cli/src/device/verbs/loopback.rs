//! Two queue pairs on one port, connected to each other.

use super::abi::*;
use super::adapter::{Adapter, Port};
use super::library::{Owned, succeeded, text};
use super::route::{choose, path};
use crate::device::{Choice, Device, MAX_MESSAGE, Registration};
use crate::problem::{Problem, RAISE_MEMLOCK};
use anyhow::{Context, Result, bail, ensure};
use rdmalloc_core::backend;
use rdmalloc_core::register::{Domain, Options};
use std::ffi::c_uint;
use std::time::{Duration, Instant};
use std::{io, ptr};

/// Longer than the queue pairs' own retries, which end in an error that says more.
const PATIENCE: Duration = Duration::from_secs(60);

const NO_PLAIN_RC: &str = "This check connects RC queue pairs by hand. EFA has none, and iWARP connects only through \
    rdma_cm, so test such a NIC with `rdmalloc doctor --mpi`.";

/// The near end stands for the program, and the far end for its peer. Fields are dropped in this order.
pub struct Loopback {
    near: Owned<ibv_qp>,
    far: Owned<ibv_qp>,
    far_region: Owned<ibv_mr>,
    far_memory: Box<FarMemory>,
    completions: Owned<ibv_cq>,
    protection: Owned<ibv_pd>,
    adapter: Adapter,
    port: Port,
}

/// Whole pages of any size, since a registration can take its pages away from a forked child.
#[repr(align(65536))]
struct FarMemory([u8; MAX_MESSAGE]);

#[derive(Debug, PartialEq)]
pub enum RemoteWrite {
    Landed,
    /// A remote access error. It breaks the connection.
    Refused,
}

impl Loopback {
    pub fn open(choice: &Choice) -> Result<Self> {
        let (adapter, port) = choose(choice)?;
        let path = path(&adapter, &port, choice.gid_index)?;
        let place = format!("cannot connect {} port {} to itself", adapter.name, port.number);
        Self::connect(adapter, port, path).map_err(|error| {
            let cure = match error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) {
                Some(libc::ENOMEM | libc::EPERM) => RAISE_MEMLOCK,
                Some(libc::EOPNOTSUPP) => NO_PLAIN_RC,
                _ => {
                    "Try another --port or --gid-index; `ibv_devinfo -v` lists them. Test iWARP with `rdmalloc doctor --mpi`."
                },
            };
            Problem::new(format!("{place}: {error:#}"), cure).into()
        })
    }

    fn connect(adapter: Adapter, port: Port, path: ibv_ah_attr) -> Result<Self> {
        let (verbs, context) = (adapter.verbs, adapter.context.as_ptr());
        let mut far_memory = Box::new(FarMemory([0; MAX_MESSAGE]));
        // SAFETY: each call gets live objects, and each result goes to its own destructor.
        let loopback = unsafe {
            let protection = Owned::new((verbs.ibv_alloc_pd)(context), verbs.ibv_dealloc_pd).context("ibv_alloc_pd")?;
            let completions = (verbs.ibv_create_cq)(context, 4, ptr::null_mut(), ptr::null_mut(), 0);
            let completions = Owned::new(completions, verbs.ibv_destroy_cq).context("ibv_create_cq")?;
            let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ;
            let region = (verbs.ibv_reg_mr)(protection.as_ptr(), far_memory.0.as_mut_ptr().cast(), MAX_MESSAGE, access);
            let far_region = Owned::new(region, verbs.ibv_dereg_mr).context("ibv_reg_mr")?;
            let queue_pair = || {
                let mut wanted = ibv_qp_init_attr {
                    send_cq: completions.as_ptr(),
                    recv_cq: completions.as_ptr(),
                    cap: ibv_qp_cap {
                        max_send_wr: 2,
                        max_recv_wr: 2,
                        max_send_sge: 1,
                        max_recv_sge: 1,
                        max_inline_data: 0,
                    },
                    qp_type: IBV_QPT_RC,
                    sq_sig_all: 1,
                    ..Default::default()
                };
                Owned::new((verbs.ibv_create_qp)(protection.as_ptr(), &mut wanted), verbs.ibv_destroy_qp)
                    .context("ibv_create_qp")
            };
            let (near, far) = (queue_pair()?, queue_pair()?);
            Self { near, far, far_region, far_memory, completions, protection, adapter, port }
        };
        loopback.make_ready(&loopback.near, &loopback.far, path)?;
        loopback.make_ready(&loopback.far, &loopback.near, path)?;
        Ok(loopback)
    }

    fn make_ready(&self, this: &Owned<ibv_qp>, peer: &Owned<ibv_qp>, path: ibv_ah_attr) -> Result<()> {
        let mut attributes = ibv_qp_attr {
            port_num: self.port.number,
            qp_access_flags: IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
            ah_attr: path,
            path_mtu: self.port.attributes.active_mtu,
            // SAFETY: the queue pair is live.
            dest_qp_num: unsafe { (*peer.as_ptr()).qp_num },
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12,
            timeout: 18, // about a second
            retry_cnt: 7,
            rnr_retry: 7,
            ..Default::default()
        };
        let to_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        let route = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        let to_receive = route | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        let to_send = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;
        for (state, fields) in [(IBV_QPS_INIT, to_init), (IBV_QPS_RTR, to_receive), (IBV_QPS_RTS, to_send)] {
            attributes.qp_state = state;
            // SAFETY: the queue pair is live.
            let result =
                unsafe { (self.adapter.verbs.ibv_modify_qp)(this.as_ptr(), &mut attributes, IBV_QP_STATE | fields) };
            succeeded(result).context("ibv_modify_qp")?;
        }
        Ok(())
    }

    /// Has the far end write `message` to `target` with `rkey`, as a peer that was told the key would.
    pub fn remote_write(&mut self, target: &mut [u8], rkey: u32, message: &[u8]) -> Result<RemoteWrite> {
        let target = &mut target[..message.len()];
        self.far_memory.0[..message.len()].copy_from_slice(message);
        let source = self.far_entry(message.len());
        self.post(&self.far, IBV_WR_RDMA_WRITE, source, (target.as_mut_ptr() as u64, rkey))?;
        match self.next_status()? {
            IBV_WC_REM_ACCESS_ERR => Ok(RemoteWrite::Refused),
            status => self.expect_success(status).map(|()| RemoteWrite::Landed).context("RDMA WRITE"),
        }
    }

    fn far_entry(&mut self, length: usize) -> ibv_sge {
        let addr = self.far_memory.0[..length].as_mut_ptr() as u64;
        // SAFETY: the region is live.
        ibv_sge { addr, length: length as u32, lkey: unsafe { (*self.far_region.as_ptr()).lkey } }
    }

    fn operations(&self) -> ibv_context_ops {
        // SAFETY: the context is open.
        unsafe { (*self.adapter.context.as_ptr()).ops }
    }

    fn post(&self, from: &Owned<ibv_qp>, opcode: c_uint, mut local: ibv_sge, remote: (u64, u32)) -> Result<()> {
        let (remote_addr, rkey) = remote;
        let mut request =
            ibv_send_wr { sg_list: &mut local, num_sge: 1, opcode, remote_addr, rkey, ..Default::default() };
        let post_send = self.operations().post_send.context("the provider cannot send")?;
        // SAFETY: the queue pair is live. Callers borrow both ranges until the request has completed.
        succeeded(unsafe { post_send(from.as_ptr(), &mut request, &mut ptr::null_mut()) }).context("ibv_post_send")
    }

    fn next_status(&self) -> Result<c_uint> {
        let poll = self.operations().poll_cq.context("the provider cannot poll")?;
        let (start, mut completion) = (Instant::now(), ibv_wc::default());
        loop {
            // SAFETY: the queue is live, and there is room for one completion.
            match unsafe { poll(self.completions.as_ptr(), 1, &mut completion) } {
                1 => return Ok(completion.status),
                0 => ensure!(start.elapsed() < PATIENCE, "no completion came in {PATIENCE:?}"),
                _ => bail!("ibv_poll_cq failed"),
            }
            // A software device may need this core.
            std::thread::yield_now();
        }
    }

    fn expect_success(&self, status: c_uint) -> Result<()> {
        // SAFETY: every status has a name.
        ensure!(status == IBV_WC_SUCCESS, unsafe { text((self.adapter.verbs.ibv_wc_status_str)(status)) });
        Ok(())
    }
}

impl Device for Loopback {
    fn name(&self) -> String {
        format!("{} port {} ({})", self.adapter.name, self.port.number, self.port.link())
    }

    unsafe fn open_domain(&self, options: &Options) -> Result<&'static Domain> {
        // SAFETY: by the caller's promise, the protection domain outlives the domain.
        Ok(unsafe { backend::verbs::open(self.protection.as_non_null().cast(), options) }?)
    }

    fn register(&mut self, buffer: &mut [u8]) -> io::Result<Registration> {
        let (verbs, protection) = (self.adapter.verbs, self.protection.as_ptr());
        // SAFETY: the protection domain is live, and a region is read only if one was made.
        unsafe {
            let region =
                (verbs.ibv_reg_mr)(protection, buffer.as_mut_ptr().cast(), buffer.len(), IBV_ACCESS_LOCAL_WRITE);
            let key = region.as_ref().ok_or_else(io::Error::last_os_error)?.lkey;
            Ok(Registration { key, handle: region.expose_provenance() })
        }
    }

    fn deregister(&mut self, registration: Registration) -> io::Result<()> {
        let region = ptr::with_exposed_provenance_mut(registration.handle);
        // SAFETY: only `register` makes a handle, and it cannot be copied.
        unsafe { Owned::new(region, self.adapter.verbs.ibv_dereg_mr) }?.destroy()
    }

    fn send(&mut self, message: &[u8], key: u32) -> Result<&[u8]> {
        let mut landing = self.far_entry(message.len());
        let mut request = ibv_recv_wr { sg_list: &mut landing, num_sge: 1, ..Default::default() };
        let post_recv = self.operations().post_recv.context("the provider cannot receive")?;
        // SAFETY: the queue pair is live, and the far memory outlives it.
        succeeded(unsafe { post_recv(self.far.as_ptr(), &mut request, &mut ptr::null_mut()) })
            .context("ibv_post_recv")?;
        self.post(&self.near, IBV_WR_SEND, ibv_sge { addr: message.as_ptr() as u64, lkey: key, ..landing }, (0, 0))?;
        for _end in ["near", "far"] {
            self.expect_success(self.next_status()?).context("SEND")?;
        }
        Ok(&self.far_memory.0[..message.len()])
    }

    fn receive(&mut self, buffer: &mut [u8], key: u32, message: &[u8]) -> Result<()> {
        self.far_memory.0[..message.len()].copy_from_slice(message);
        let source = self.far_entry(message.len());
        let landing = ibv_sge { addr: buffer[..message.len()].as_mut_ptr() as u64, lkey: key, ..source };
        // SAFETY: the region is live.
        self.post(&self.near, IBV_WR_RDMA_READ, landing, (source.addr, unsafe { (*self.far_region.as_ptr()).rkey }))?;
        self.expect_success(self.next_status()?).context("RDMA READ")
    }
}
