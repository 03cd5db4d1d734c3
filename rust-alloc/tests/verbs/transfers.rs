//! What a real device does with the keys of the safe interface.

use crate::link::Link;
use rdma_sys::ibv_wc_status::{self, IBV_WC_REM_ACCESS_ERR as REFUSED, IBV_WC_SUCCESS as DONE};
use rdma_sys::ibv_wr_opcode::{self, IBV_WR_RDMA_READ as READ, IBV_WR_RDMA_WRITE as WRITE};
use rdmalloc::{Access, Domain, Options, Part, PoolOptions, Reuse};
use std::sync::Arc;

const SIZES: [usize; 2] = [96, 192 << 10];

struct Bench {
    link: Link,
    domain: Domain,
}

impl Bench {
    fn new(reuse: Reuse) -> Self {
        let link = Link::open().unwrap();
        Self { domain: Domain::verbs(link.pd.clone(), Options::new().reuse(reuse)).unwrap(), link }
    }

    /// Acts as the peer, with `bytes` as its own memory.
    fn peer(&self, opcode: ibv_wr_opcode::Type, bytes: &mut [u8], address: u64, rkey: u64) -> ibv_wc_status::Type {
        let memory = &raw mut *bytes;
        let lease = self.domain.acquire_mut(bytes).unwrap();
        // SAFETY: the bytes stay borrowed until the transfer has ended.
        let status = unsafe { self.link.rdma(opcode, lease.keys().sge(memory).unwrap(), address, rkey) };
        self.link.connect().unwrap();
        status
    }
}

fn under_each_policy_and_size(test: impl Fn(&Bench, usize)) {
    for bench in [Reuse::Revoke, Reuse::Keep].map(Bench::new) {
        SIZES.into_iter().for_each(|size| test(&bench, size));
        bench.domain.close().unwrap();
    }
}

#[test]
#[ignore = "needs a verbs device"]
fn a_key_opens_its_own_part_until_that_is_taken_back() {
    under_each_policy_and_size(|bench, size| {
        let mut thirds = Part::new(vec![0u8; size]).into_chunks(size / 3);
        let [left, middle, right] =
            [(); 3].map(|()| bench.domain.expose(thirds.next().unwrap(), Access::REMOTE_WRITE).unwrap());
        let (address, rkey) = (middle.address(), middle.keys().rkey());
        assert_eq!(bench.peer(WRITE, &mut vec![7; size / 3], address, rkey), DONE);
        assert_eq!(bench.peer(WRITE, &mut [9], address - 1, rkey), REFUSED);
        assert_eq!(bench.peer(WRITE, &mut [9], right.address(), rkey), REFUSED);
        assert_eq!(bench.peer(READ, &mut [0], address, rkey), REFUSED);

        let middle = middle.into_inner().unwrap();
        assert_eq!(bench.peer(WRITE, &mut [9], address, rkey), REFUSED);
        assert!(middle.iter().all(|&byte| byte == 7));
        for neighbour in [left, right] {
            assert!(neighbour.into_inner().unwrap().iter().all(|&byte| byte == 0));
        }
    });
}

#[test]
#[ignore = "needs a verbs device"]
fn a_read_key_is_dead_before_its_memory_has_a_new_owner() {
    under_each_policy_and_size(|bench, size| {
        let outbox = bench.domain.expose_for_reading(vec![5u8; size]).unwrap();
        let (address, rkey, mut read) = (outbox.address(), outbox.keys().rkey(), vec![0; size]);
        assert_eq!(bench.peer(READ, &mut read, address, rkey), DONE);
        assert_eq!(bench.peer(WRITE, &mut [9], address, rkey), REFUSED);
        assert!(read == outbox.into_inner().unwrap());
        bench.domain.progress().unwrap();
        assert_eq!(bench.peer(READ, &mut read, address, rkey), REFUSED);
    });
}

#[cfg(feature = "bytes")]
#[test]
#[ignore = "needs a verbs device"]
fn readers_share_a_key_that_cannot_read_the_next_value_of_a_recycled_buffer() {
    under_each_policy_and_size(|bench, size| {
        let (mut recycled, mut read) = (bytes::BytesMut::from(&*vec![5u8; size]), vec![0; size]);
        let value = recycled.split().freeze();
        let [first, last] = [value.clone(), value].map(|value| bench.domain.expose_for_reading(value).unwrap());
        let (address, rkey) = (first.address(), first.keys().rkey());
        assert_eq!(last.keys(), first.keys());
        drop(first);
        assert_eq!(bench.peer(READ, &mut read, address, rkey), DONE);
        drop(last);

        recycled.resize(size, 6);
        assert_eq!(recycled.as_ptr().addr() as u64, address);
        assert_eq!(bench.peer(READ, &mut read, address, rkey), REFUSED);
        assert!(read.iter().all(|&byte| byte == 5));
    });
}

#[test]
#[ignore = "needs a verbs device"]
fn one_buffer_is_sent_and_exposed_on_two_pds() {
    let rails = [Reuse::Revoke, Reuse::Keep].map(Bench::new);
    for size in SIZES {
        let mut message = rdmalloc::MultiRegistered::new(vec![3u8; size]);
        for rail in &rails {
            let from = message.register_in(&rail.domain).unwrap().sge(&*message).unwrap();
            let mut inbox = rail.domain.register(vec![0u8; size]).unwrap().in_flight();
            let to = inbox.keys().sge(inbox.elements_mut()).unwrap();
            // SAFETY: both outlive the transfer, which has ended when `send` returns.
            assert!(unsafe { rail.link.send(from, to) == size && *inbox.finish() == *message });
        }

        let mut inbox = rails[0].domain.expose(message.into_inner(), Access::REMOTE_WRITE).unwrap();
        let (address, rkeys) =
            (inbox.address(), rails.each_ref().map(|rail| inbox.expose_in(&rail.domain).unwrap().rkey()));
        let write = |rail: usize| rails[rail].peer(WRITE, &mut [rail as u8], address + rail as u64, rkeys[rail]);
        assert_eq!([0, 1].map(write), [DONE; 2]);
        let back = inbox.into_inner().unwrap();
        assert_eq!([0, 1].map(write), [REFUSED; 2]);
        assert_eq!(back[..3], [0, 1, 3]);
    }
}

#[test]
#[ignore = "needs a verbs device"]
fn a_send_from_a_pool_arrives_in_spare_capacity() {
    under_each_policy_and_size(|bench, size| {
        let pool = bench.domain.pool(PoolOptions::new().initial_bytes(256 << 10)).unwrap();
        let mut message = pool.try_vec(size).unwrap();
        message.extend((0..size).map(|index| index as u8));
        let mut inbox = bench.domain.register(Vec::<u8>::with_capacity(size + 1)).unwrap().in_flight();
        let from = pool.keys(&message).unwrap().sge(&*message).unwrap();
        let to = inbox.keys().sge(inbox.spare_capacity_mut()).unwrap();
        // SAFETY: both outlive the transfer, which has ended when `send` returns.
        let inbox = unsafe { inbox.finish_receiving(bench.link.send(from, to)) };
        assert!(*inbox == *message);
    });
}

#[test]
#[ignore = "needs a verbs device"]
fn the_pd_lives_until_the_last_buffer_is_back() {
    let Bench { link, domain } = Bench::new(Reuse::Revoke);
    let pd = Arc::downgrade(&link.pd);
    let inbox = domain.expose(vec![0u8; 64], Access::REMOTE_WRITE).unwrap();
    // SAFETY: the lease keeps the region.
    assert_eq!(unsafe { (*inbox.keys().mr()).pd }, link.pd.as_ptr());
    drop((link, domain));
    assert_eq!(pd.strong_count(), 1);
    inbox.into_inner().unwrap();
    assert_eq!(pd.strong_count(), 0);
}

#[test]
#[ignore = "needs a verbs device"]
fn an_entry_must_lie_under_its_keys() {
    let (bench, bytes) = (Bench::new(Reuse::Revoke), vec![0u8; 64]);
    let exposed = bench.domain.expose_for_reading(bytes).unwrap();
    let at = |offset: isize, len| {
        std::ptr::slice_from_raw_parts(exposed.get().unwrap().as_ptr().wrapping_offset(offset), len)
    };
    assert_eq!(exposed.keys().sge(at(8, 56)).unwrap().length, 56);
    for outside in [at(8, 57), at(-1, 2), at(65, 1)] {
        assert_eq!(exposed.keys().sge(outside).err().unwrap().errno(), libc::EINVAL);
    }
}
