//! One pool in several domains.

use crate::recorder::{LARGE, Recorder, alone};
use io_uring::IoUring;
use rdmalloc::{Access, Domain, Options, PoolOptions, PoolVec};
use std::thread;

#[test]
fn a_vec_is_born_registered_in_every_domain() {
    let _alone = alone();
    let [(first, _), (second, recorder), (third, _)] = [(); 3].map(|()| Recorder::open(Options::new()));
    let pool = first.pool(PoolOptions::new().initial_bytes(LARGE)).unwrap();
    // SAFETY: the recorder has no peer.
    unsafe { pool.attach_with_access(&second, Access::REMOTE_READ) }.unwrap();
    assert_eq!(pool.attach(&second).unwrap_err().errno(), libc::EEXIST);

    let vec = pool.try_vec::<u8>(2 * LARGE).unwrap();
    let (_, access) = recorder.region(pool.keys_in(&second, &vec).unwrap()).unwrap();
    assert_eq!((access, recorder.log().registrations), (Access::REMOTE_READ | Access::LOCAL_WRITE, 2));
    assert_eq!((pool.keys_in(&first, &vec), pool.keys_in(&third, &vec)), (pool.keys(&vec), None));
    assert_eq!(pool.trim(), LARGE);
}

#[test]
fn a_pool_keeps_an_attached_domain_open() {
    let _alone = alone();
    let [(first, _), (second, recorder)] = [(); 2].map(|()| Recorder::open(Options::new()));
    let pool = first.pool(PoolOptions::new()).unwrap();
    pool.attach(&second).unwrap();
    drop(second.close().unwrap_err());
    assert!(!recorder.is_closed());
    drop(pool);
    assert!(recorder.is_closed() && recorder.log().live.is_empty());
}

#[test]
fn a_pool_grows_on_a_worker_while_the_rings_thread_waits_for_it() {
    let _alone = alone();
    for options in [Options::new(), Options::new().defer(true)] {
        let ring: IoUring = IoUring::builder().setup_single_issuer().build(8).unwrap();
        let domain = Domain::io_uring(&ring, options).unwrap();
        let pool = domain.pool(PoolOptions::new().initial_bytes(1 << 16)).unwrap();
        let work = || [(); 8].map(|()| PoolVec::<u8>::with_capacity_in(1 << 16, &pool));
        for mut vec in thread::scope(|scope| scope.spawn(work).join().unwrap()) {
            vec.push(1);
            assert_eq!(pool.keys(&vec), Some(domain.register(vec).unwrap().keys()));
        }
        assert_eq!(domain.stats().unwrap().misses, 0);
        thread::spawn(move || drop(pool)).join().unwrap();
        domain.close().unwrap();
    }
}

#[test]
fn a_dropped_pool_leaves_a_delayed_deregistration_to_its_domain() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new());
    recorder.log().on_deregister = Some(|| std::io::Error::from_raw_os_error(libc::EAGAIN));
    drop(domain.pool(PoolOptions::new()).unwrap());
    recorder.log().on_deregister = None;
    domain.close().unwrap();
}
