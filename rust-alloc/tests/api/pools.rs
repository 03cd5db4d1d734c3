//! Pools as allocators.

use crate::recorder::{LARGE, Recorder, alone, range_of};
use rdmalloc::allocator_api2::{boxed::Box, vec::Vec};
use rdmalloc::{Access, Limit, Options, PoolOptions};
use std::thread;

#[test]
fn a_vec_that_grows_in_a_pool_stays_registered() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new());
    let pool = domain.pool(PoolOptions::new()).unwrap();
    let mut vec = Vec::new_in(&pool);
    for word in 0..LARGE as u32 / 4 {
        vec.push(word);
    }
    let (covered, access) = recorder.region(pool.keys(&vec[7..]).unwrap()).unwrap();
    assert!(
        covered.start <= range_of(&vec).start && range_of(&vec).end <= covered.end && access == Access::LOCAL_WRITE
    );
    let boxed: Box<[u32], _> = domain.register(vec.into_boxed_slice()).unwrap().into_inner();
    assert!(boxed.iter().copied().eq(0..LARGE as u32 / 4));
    assert_eq!((recorder.log().registrations, pool.keys(&std::vec![0u8; 8])), (1, None));
}

#[test]
fn a_full_pool_names_its_cap() {
    let _alone = alone();
    let (domain, _) = Recorder::open(Options::new());
    let pool = domain.pool(PoolOptions::new().max_bytes(LARGE)).unwrap();
    assert_eq!(pool.try_vec::<u8>(2 * LARGE).unwrap_err().limit(), Some(Limit::PoolBytes));
    assert!(Vec::<u8, _>::new_in(&pool).try_reserve(2 * LARGE).is_err() && pool.try_vec::<u64>(usize::MAX).is_err());
    assert_eq!(pool.try_vec::<u64>(0).unwrap().capacity(), 0);
    assert_eq!(domain.pool(PoolOptions::new().max_bytes(0)).unwrap_err().errno(), libc::EINVAL);
    pool.close().unwrap();
    domain.close().unwrap();
}

#[test]
fn a_block_keeps_its_pool_and_domain_open() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new());
    let pool = domain.pool(PoolOptions::new().initial_bytes(LARGE)).unwrap();
    let mut vec = Vec::new_in(pool.clone());
    vec.push(1u8);
    assert_eq!(pool.close().unwrap_err().error.errno(), libc::EBUSY);
    drop(domain);

    // It still grows.
    vec.resize(2 * LARGE, 2);
    assert!(recorder.region(vec.allocator().keys(&vec).unwrap()).is_some() && !recorder.is_closed());
    thread::spawn(move || drop(vec)).join().unwrap();
    assert!(recorder.is_closed() && recorder.log().live.is_empty());
}

#[test]
fn a_leaked_block_keeps_its_pool_open_for_good() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new());
    let pool = domain.pool(PoolOptions::new().initial_bytes(1 << 16)).unwrap();
    let keys = domain.register(pool.try_vec::<u8>(64).unwrap()).unwrap().in_flight().keys();
    drop((pool.close().unwrap_err(), domain));
    assert!(recorder.region(keys).is_some());
}
