//! io_uring as a real device.

use crate::recorder::{LARGE, alone};
use io_uring::{IoUring, opcode::WriteFixed, types::Fd};
use rdmalloc::{Access, Domain, Options, Registered, Reuse};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::thread;

/// What the kernel finds under the buffer's key.
fn as_the_device_sees(ring: &mut IoUring, buffer: &Registered<Vec<u8>>) -> Vec<u8> {
    // SAFETY: the descriptor is new, and a failure shows in the write.
    let file = unsafe { File::from_raw_fd(libc::memfd_create(c"sink".as_ptr(), 0)) };
    let write =
        WriteFixed::new(Fd(file.as_raw_fd()), buffer.as_ptr(), buffer.len() as u32, buffer.keys().buffer_index());
    // SAFETY: the buffer stays borrowed until the completion.
    unsafe { ring.submission().push(&write.build()) }.unwrap();
    ring.submit_and_wait(1).unwrap();
    assert_eq!(ring.completion().next().unwrap().result(), buffer.len() as i32);
    let mut seen = vec![0; buffer.len()];
    file.read_exact_at(&mut seen, 0).unwrap();
    seen
}

#[test]
fn fresh_vecs_arrive_whole_though_their_pages_come_and_go() {
    let _alone = alone();
    for reuse in [Reuse::Revoke, Reuse::Keep] {
        let mut ring = IoUring::new(2).unwrap();
        let domain = Domain::io_uring(&ring, Options::new().reuse(reuse)).unwrap();
        for round in 1..=20 {
            let buffer = domain.register(vec![round; if round % 2 == 0 { LARGE } else { 100 }]).unwrap();
            assert!(as_the_device_sees(&mut ring, &buffer) == *buffer, "round {round} under {reuse:?}");
            drop(buffer);
            if round % 5 == 0 {
                rdmalloc::trim();
            }
        }
        domain.close().unwrap();
    }
}

#[test]
fn a_domain_keeps_to_its_slots_of_a_runtimes_table() {
    let _alone = alone();
    let mut ring = IoUring::new(2).unwrap();
    ring.submitter().register_buffers_sparse(16).unwrap();
    assert_eq!(Domain::io_uring(&ring, Options::new()).unwrap_err().errno(), libc::EBUSY);
    for slots in [4..4, 12..17] {
        assert_eq!(Domain::io_uring_slots(&ring, slots, Options::new()).unwrap_err().errno(), libc::EINVAL);
    }

    let domain = Domain::io_uring_slots(&ring, 12..14, Options::new()).unwrap();
    let vecs: Vec<_> = (0..10).map(|byte| domain.register(vec![byte; 100]).unwrap().into_inner()).collect();
    for buffer in vecs.into_iter().map(|vec| domain.register(vec).unwrap()) {
        assert!((12..14).contains(&buffer.keys().buffer_index()) && as_the_device_sees(&mut ring, &buffer) == *buffer);
    }
    domain.close().unwrap();
    ring.submitter().unregister_buffers().expect("the table is still the runtime's");
}

#[test]
fn a_buffer_outlives_its_ring_and_domain() {
    let _alone = alone();
    let ring = IoUring::new(2).unwrap();
    let (domain, open) = (Domain::io_uring(&ring, Options::new()).unwrap(), rdmalloc::inspect::total_stats());
    let buffer = domain.register(vec![1u8; LARGE]).unwrap();
    drop((ring, domain));
    assert_eq!(buffer.into_inner(), [1; LARGE]);
    assert_eq!(rdmalloc::inspect::total_stats().deregistrations, open.deregistrations + 1);
    assert_eq!(Domain::io_uring(File::open("/dev/null").unwrap(), Options::new()).unwrap_err().errno(), libc::EBADF);
}

#[test]
fn other_threads_may_drop_the_buffers_of_a_single_issuer_ring() {
    let _alone = alone();
    let ring: IoUring = IoUring::builder().setup_single_issuer().build(2).unwrap();
    let domain = Domain::io_uring(&ring, Options::new().reuse(Reuse::Revoke).defer(true)).unwrap();
    let buffer = domain.register(vec![1u8; LARGE]).unwrap();
    thread::spawn(move || drop(buffer)).join().unwrap();
    assert!(domain.needs_progress());
    domain.progress().unwrap();
    let stats = domain.stats().unwrap();
    assert_eq!((stats.regions, stats.failed_deregistrations), (0, 0));
}

#[test]
fn what_a_ring_cannot_do_is_refused_with_its_cause() {
    let _alone = alone();
    let domain = Domain::io_uring(IoUring::new(2).unwrap(), Options::new()).unwrap();
    let says = |error: rdmalloc::Error, errno, words| {
        assert!(error.errno() == errno && error.to_string().contains(words), "{error:?}");
    };
    says(domain.acquire(b"a literal").unwrap_err(), libc::EFAULT, "read-only");
    #[cfg(feature = "bytes")]
    says(domain.register(bytes::Bytes::from_static(b"a literal")).unwrap_err().error, libc::EFAULT, "read-only");

    let refused = domain.expose(vec![7u8; 8], Access::REMOTE_WRITE).unwrap_err();
    says(refused.error, libc::EOPNOTSUPP, "no remote keys");
    let mut on_a_nic = crate::recorder::Recorder::open(Options::new()).0.expose_for_reading(refused.value).unwrap();
    says(on_a_nic.expose_in(&domain).unwrap_err(), libc::EOPNOTSUPP, "no remote keys");

    let empty = domain.register(Vec::<u8>::new()).unwrap();
    says(empty.keys().checked_buffer_index().unwrap_err(), libc::EINVAL, "empty buffer");
    assert_eq!(domain.stats().unwrap().regions, 0);

    static WRITABLE: std::sync::Mutex<[u8; 64]> = std::sync::Mutex::new([1; 64]);
    let keys = domain.acquire(&*WRITABLE.lock().unwrap()).unwrap().keys();
    assert_eq!(keys.checked_buffer_index(), Ok(keys.buffer_index()));
}
