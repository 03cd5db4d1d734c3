//! Borrowed leases.

use crate::recorder::{LARGE, Recorder, alone, is_reused, range_of, under_each_policy_and_size};
use rdmalloc::{Access, Limit, Limits, Mode, Options};
use std::io::ErrorKind;
use std::{ptr, thread};

#[test]
fn a_try_is_a_hit_or_nothing() {
    under_each_policy_and_size(|domain, recorder, size| {
        let mut vec = vec![0u8; size];
        assert!(domain.try_acquire(&vec).is_none());
        let refused = domain.register_with(vec, Access::LOCAL_READ, Mode::TRY).unwrap_err();
        assert_eq!((refused.error.kind(), recorder.log().registrations), (ErrorKind::WouldBlock, 0));
        vec = refused.value;
        let keys = domain.acquire_mut(&mut vec).unwrap().keys();
        assert_eq!(domain.try_acquire(&vec[1..]).unwrap().keys(), keys);
    });
}

#[test]
fn a_stack_is_registered_for_the_lease_only() {
    let _alone = alone();
    let ((domain, recorder), on_stack) = (Recorder::open(Options::new()), [0u16; 50]);
    let lease = domain.acquire(std::hint::black_box(&on_stack)).unwrap();
    assert_eq!(recorder.region(lease.keys()).unwrap().0, range_of(&on_stack));
    assert_eq!((lease.keys().region().addr(), lease.keys().region().len()), (on_stack.as_ptr().addr(), 100));
    drop(lease);
    assert!(recorder.log().live.is_empty());
}

#[test]
fn a_raw_lease_outlives_its_block_and_its_thread() {
    under_each_policy_and_size(|domain, _, size| {
        let vec = vec![0u8; size];
        let address = vec.as_ptr().addr();
        // SAFETY: the block is freed afterwards, and the rights are local.
        let acquire = || unsafe { domain.acquire_raw(vec.as_ptr(), size, Access::LOCAL_WRITE, Mode::empty()) }.unwrap();
        drop(acquire());
        let lease = thread::scope(|scope| scope.spawn(acquire).join().unwrap());
        drop(vec);
        assert!(!is_reused(address, size));
        drop(lease);
        domain.close().unwrap();
    });
}

#[test]
fn a_list_is_leased_whole_or_not_at_all() {
    let _alone = alone();
    let (domain, _) = Recorder::open(Options::new().limits(Limits::new().max_regions(3)));
    let buffers = vec![vec![0u8; 4096]; 4];
    assert_eq!(domain.acquire_all(buffers[..3].iter().map(Vec::as_slice)).unwrap().len(), 3);
    assert_eq!(domain.acquire_all(buffers.iter().map(Vec::as_slice)).unwrap_err().limit(), Some(Limit::MaxRegions));
    domain.close().unwrap();
}

#[test]
fn a_shared_key_cannot_be_revoked_or_invalidated() {
    under_each_policy_and_size(|domain, recorder, size| {
        // `invalidate` concerns every domain, and other tests leave regions leased for good.
        let mut passed_over = Vec::new();
        let vec = loop {
            let vec = vec![0u8; size];
            if rdmalloc::invalidate(vec.as_ptr(), size).is_ok() {
                break vec;
            }
            passed_over.push(vec);
        };
        let [first, second] = [(); 2].map(|()| domain.acquire(&vec).unwrap());
        let refused = first.revoke().unwrap_err();
        assert_eq!(refused.error.errno(), libc::EBUSY);
        assert_eq!(rdmalloc::invalidate(vec.as_ptr(), size).unwrap_err().errno(), libc::EBUSY);
        drop(second);
        refused.value.revoke().unwrap();
        assert!(recorder.log().live.is_empty());

        drop(domain.acquire(&vec).unwrap());
        rdmalloc::invalidate(vec.as_ptr(), size).unwrap();
        assert!(recorder.log().live.is_empty());
    });
}

#[test]
fn bad_input_is_refused_even_beside_a_warm_region() {
    let _alone = alone();
    let ((domain, recorder), vec) = (Recorder::open(Options::new().max_region_length(LARGE)), vec![0u8; 2 * LARGE]);
    drop(domain.acquire(&vec[..LARGE]).unwrap());
    let (none, unknown) = ((Access::empty(), Mode::empty()), (Access::from_bits_retain(64), Mode::from_bits_retain(4)));
    for (address, length, access, mode, errno) in [
        (vec.as_ptr(), 8, unknown.0, none.1, libc::EINVAL),
        (vec.as_ptr(), 8, none.0, unknown.1, libc::EINVAL),
        (ptr::without_provenance(usize::MAX), 8, none.0, none.1, libc::EINVAL),
        (vec.as_ptr(), LARGE + 1, none.0, none.1, libc::EMSGSIZE),
    ] {
        // SAFETY: the block lives, and the rights are local.
        assert_eq!(unsafe { domain.acquire_raw(address, length, access, mode) }.unwrap_err().errno(), errno);
    }
    assert_eq!(recorder.log().registrations, 1);
}
