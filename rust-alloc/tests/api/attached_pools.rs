//! One pool in several domains, on any thread, and in other memory than the heap's.

use crate::recorder::{LARGE, Recorder, alone};
use io_uring::IoUring;
use rdmalloc::{Access, AdoptOptions, Adopted, Domain, Limit, Options, Pool, PoolOptions, PoolVec};
use std::fs::File;
use std::os::unix::fs::FileExt;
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

#[test]
fn a_shared_pools_blocks_are_in_its_file() {
    let _alone = alone();
    let (domain, _) = Recorder::open(Options::new());
    let pool = domain.pool(PoolOptions::new().shared(true).node(0)).unwrap();
    let mut vecs = [(); 2].map(|()| pool.try_vec::<u8>(LARGE).unwrap());
    vecs[1].extend_from_slice(b"shared");
    // SAFETY: it is only read.
    let file = File::from(unsafe { pool.file() }.unwrap().try_clone_to_owned().unwrap());
    let mut seen = [0; 4];
    file.read_exact_at(&mut seen, pool.file_offset(&vecs[1][2..]).unwrap()).unwrap();
    assert_eq!((&seen, pool.file_offset(&seen)), (b"ared", None));
    assert_eq!(domain.pool(PoolOptions::new().node(1023)).unwrap_err().errno(), libc::EINVAL);
}

#[test]
fn a_pool_has_its_adopted_range_until_it_closes() {
    static mut DATA: [u8; LARGE] = [0; LARGE];
    let (_alone, data) = (alone(), &raw mut DATA as *const [u8]);
    let (domain, _) = Recorder::open(Options::new());
    for closes in [|pool: Pool| pool.close().unwrap(), drop] {
        // SAFETY: the data stays, and has no other use.
        let pool = unsafe {
            domain.pool_in(Adopted::new(data, AdoptOptions::new()).unwrap(), Access::LOCAL_WRITE, PoolOptions::new())
        };
        let pool = pool.unwrap();
        assert!((data.addr()..data.addr() + LARGE).contains(&pool.try_vec::<u8>(100).unwrap().as_ptr().addr()));
        assert_eq!(pool.try_vec::<u8>(LARGE + 1).unwrap_err().limit(), Some(Limit::PoolBytes));
        closes(pool);
        assert_eq!(Adopted::query(data), None);
    }
}
