//! Clones, hooks, retiring, and the descriptor for event loops.

use crate::recorder::{LARGE, Recorder, alone, is_reused, under_each_policy_and_size};
use io_uring::{IoUring, opcode::PollAdd, types::Fd};
use rdmalloc::inspect::{self, SpanState};
use rdmalloc::{Access, Domain, Hooks, Keys, Options, Reuse};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::{io, thread};

#[derive(Default)]
struct Peer {
    is_slow: AtomicBool,
    panics: AtomicBool,
    asked: AtomicU32,
    dead_keys: AtomicU32,
}

struct Packer(Arc<Peer>);

#[derive(Debug, PartialEq)]
#[repr(align(64))]
struct Packed(u32);

// SAFETY: the methods touch only atomics.
unsafe impl Hooks for Packer {
    type Data = Packed;

    fn on_register(&mut self, keys: Keys, _: Access) -> io::Result<Packed> {
        assert!(!self.0.panics.load(Relaxed), "as the test asked");
        Ok(Packed(keys.lkey()))
    }

    fn on_retire(&mut self, _: Keys, _: &Packed) -> io::Result<()> {
        self.0.asked.fetch_add(1, Relaxed);
        if self.0.is_slow.load(Relaxed) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
    }

    fn on_deregister(&mut self, keys: Keys, data: Packed) {
        self.0.dead_keys.fetch_add(u32::from(data.0 == keys.lkey()), Relaxed);
    }
}

fn add_peer(domain: &mut Domain) -> Arc<Peer> {
    let peer = Arc::<Peer>::default();
    domain.set_hooks(Packer(Arc::clone(&peer))).unwrap();
    peer
}

#[test]
fn a_clone_keeps_a_retired_region_and_its_data() {
    under_each_policy_and_size(|mut domain, recorder, size| {
        let (peer, vec) = (add_peer(&mut domain), vec![0u8; size]);
        let lease = domain.acquire(&vec).unwrap();
        rdmalloc::retire(vec.as_ptr(), size).unwrap();
        assert_eq!((peer.asked.load(Relaxed), peer.dead_keys.load(Relaxed)), (1, 0));
        let (old, clone) = (lease.keys(), lease.try_clone().unwrap());
        drop(lease);
        assert_ne!(domain.acquire(&vec).unwrap().keys(), old);
        assert!(clone.keys() == old && recorder.region(old).is_some());
        assert_eq!((clone.region_data(), clone.region_data::<u32>()), (Some(&Packed(old.lkey())), None));
        thread::scope(|scope| _ = scope.spawn(move || drop(clone)));
        assert!(recorder.region(old).is_none() && peer.dead_keys.load(Relaxed) == 1);

        assert_eq!(domain.set_hooks(Packer(Arc::clone(&peer))).unwrap_err().errno(), libc::EBUSY);
        domain.close().unwrap();
        assert!(peer.dead_keys.load(Relaxed) == 2 && Arc::strong_count(&peer) == 1 && recorder.is_closed());
    });
}

#[test]
fn buffers_lend_the_data_of_their_regions() {
    let _alone = alone();
    let ((mut domain, _), (plain, _)) = (Recorder::open(Options::new()), Recorder::open(Options::new()));
    let peer = add_peer(&mut domain);
    let buffer = domain.register(vec![0u8; 100]).unwrap();
    assert_eq!(buffer.region_data(), Some(&Packed(buffer.keys().lkey())));
    assert_eq!(domain.register(Vec::<u8>::new()).unwrap().region_data::<Packed>(), None);

    let value: Arc<[u8]> = vec![1; 100].into();
    let [first, mut second] = [(); 2].map(|()| domain.expose_for_reading(Arc::clone(&value)).unwrap());
    let expected = Packed(first.keys().lkey());
    drop(first);
    second.expose_in(&plain).unwrap();
    assert_eq!((second.region_data_in(&domain), second.region_data_in::<Packed>(&plain)), (Some(&expected), None));

    peer.panics.store(true, Relaxed);
    assert_eq!(domain.acquire(&[0u8; 8]).unwrap_err().errno(), libc::ENOTRECOVERABLE);
}

#[test]
fn an_exposed_buffer_waits_for_a_slow_peer() {
    let _alone = alone();
    let (mut domain, recorder) = Recorder::open(Options::new().reuse(Reuse::Keep));
    let peer = add_peer(&mut domain);
    let value: Arc<[u8]> = vec![1; 100].into();
    let shared = domain.expose_for_reading(Arc::clone(&value)).unwrap();
    let exposed = domain.expose(vec![0u8; LARGE], Access::REMOTE_WRITE).unwrap();
    let (address, keys) = (exposed.address() as usize, exposed.keys());
    peer.is_slow.store(true, Relaxed);
    let refused = exposed.revoke().unwrap_err();
    assert_eq!(refused.error.kind(), io::ErrorKind::WouldBlock);

    drop((refused.value, shared));
    domain.progress().unwrap();
    assert!(recorder.region(keys).is_some() && !is_reused(address, LARGE));
    assert_eq!(Arc::strong_count(&value), 2, "its last owner could have changed what a peer still reads");
    let span = inspect::query(std::ptr::without_provenance::<u8>(address)).unwrap();
    assert_eq!(span.state, SpanState::Waiting, "the Vec is freed, not leaked");
    peer.is_slow.store(false, Relaxed);
    domain.close().unwrap();
    assert!(recorder.log().live.is_empty());
}

#[test]
fn a_drop_on_another_thread_wakes_the_owner_of_a_single_issuer_ring() {
    let _alone = alone();
    let mut ring: IoUring = IoUring::builder().setup_single_issuer().build(2).unwrap();
    let domain = Domain::io_uring(&ring, Options::new().reuse(Reuse::Revoke)).unwrap();
    let wait = PollAdd::new(Fd(domain.progress_fd().unwrap().as_raw_fd()), libc::POLLIN as u32).build();
    for _ in 0..10 {
        let vec = domain.register(vec![1u8; LARGE]).unwrap().into_inner();
        // SAFETY: the entry names no memory.
        unsafe { ring.submission().push(&wait) }.unwrap();
        ring.submit().unwrap();
        assert!(ring.completion().is_empty() && !domain.needs_progress());
        thread::scope(|scope| {
            scope.spawn(|| {
                drop(vec);
                let refusal = domain.register(vec![0u8; 8]).unwrap_err().error;
                assert!(refusal.errno() == libc::EEXIST && refusal.to_string().contains("SINGLE_ISSUER"));
            });
            while ring.completion().next().is_none() {
                _ = ring.submit_and_wait(1);
            }
        });
        domain.progress().unwrap();
        let stats = domain.stats().unwrap();
        assert_eq!((stats.regions, stats.failed_deregistrations), (0, 0));
    }
}
