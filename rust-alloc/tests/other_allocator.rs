//! With the system's allocator as the global one, everything stays correct and uncached.

// With that feature the system's allocator is rdmalloc.
#![cfg(not(feature = "override"))]

#[path = "api/recorder.rs"]
#[expect(dead_code, reason = "these tests need only part of it")]
mod recorder;

use rdmalloc::{Options, PoolOptions};
use recorder::{Recorder, range_of, under_each_policy_and_size};

#[test]
fn a_vec_is_registered_exactly_and_for_its_lease_only() {
    assert!(!rdmalloc::is_live());
    under_each_policy_and_size(|domain, recorder, size| {
        let buffer = domain.register(vec![0u8; size]).unwrap();
        assert_eq!(recorder.region(buffer.keys()).unwrap().0, range_of(&buffer));
        let _vec = buffer.into_inner();
        assert!(recorder.log().live.is_empty());
    });
}

#[test]
fn a_read_key_cannot_wait_for_progress_in_memory_that_the_system_may_reuse() {
    let (domain, recorder) = Recorder::open(Options::new().defer(true));
    let _vec = domain.expose_for_reading(vec![0u8; 100]).unwrap().into_inner().unwrap();
    drop(domain.expose_for_reading(vec![0u8; 100]).unwrap());
    assert!(recorder.log().live.is_empty());
}

#[test]
fn a_pool_is_still_registered_once() {
    let (domain, recorder) = Recorder::open(Options::new());
    let pool = domain.pool(PoolOptions::new()).unwrap();
    (0..3).for_each(|_| drop(domain.register(pool.try_vec::<u8>(100).unwrap()).unwrap()));
    assert_eq!(recorder.log().registrations, 1);
}
