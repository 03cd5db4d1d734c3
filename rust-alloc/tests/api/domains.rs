//! Options, backends that misbehave, and the end of a domain.

use crate::recorder::{LARGE, Recorder, alone, is_reused, under_each_policy_and_size};
use rdmalloc::{Access, Domain, Limit, Limits, Options, Reuse};
use std::sync::Barrier;
use std::time::Duration;
use std::{io, thread};

#[test]
fn a_dropped_domain_closes_with_its_last_buffer() {
    under_each_policy_and_size(|domain, recorder, size| {
        // One lease of each kind: a miss's, a hit's, and one that is revoked.
        for last in 0..3 {
            let (domain, recorder) = Recorder::open(Options::new().reuse(domain.reuse()));
            let warm = domain.register(vec![0u8; size]).unwrap().into_inner();
            let mut buffers: Vec<Box<dyn Send>> = vec![
                Box::new(domain.register(vec![0u8; size]).unwrap()),
                Box::new(domain.register(warm).unwrap()),
                Box::new(domain.expose(vec![0u8; size], Access::REMOTE_WRITE).unwrap()),
            ];
            let last = buffers.remove(last);
            drop((domain, buffers));
            assert!(!recorder.is_closed() && !recorder.log().live.is_empty());
            thread::spawn(move || drop(last)).join().unwrap();
            assert!(recorder.is_closed() && recorder.log().live.is_empty());
        }
        drop(domain);
        assert!(recorder.is_closed());
    });
}

#[test]
fn a_drop_that_races_with_the_last_releases_closes_only_its_own_domain() {
    let _alone = alone();
    let mut vecs = [(); 2].map(|()| vec![0u8; LARGE]);
    for _ in 0..300 {
        let ((domain, recorder), start) = (Recorder::open(Options::new()), Barrier::new(3));
        let buffers = vecs.map(|vec| domain.register(domain.register(vec).unwrap().into_inner()).unwrap());
        let next;
        (vecs, next) = thread::scope(|scope| {
            let releases = buffers.map(|buffer| scope.spawn(|| (start.wait(), buffer.into_inner()).1));
            start.wait();
            drop(domain);
            // This may take the record of the one that has just closed.
            let (next, _) = Recorder::open(Options::new());
            (releases.map(|release| release.join().unwrap()), next)
        });
        assert!(recorder.is_closed());
        next.close().unwrap();
    }
}

#[test]
fn close_gives_a_busy_domain_back() {
    under_each_policy_and_size(|domain, recorder, size| {
        let buffer = domain.register(vec![0u8; size]).unwrap();
        let refused = domain.close().unwrap_err();
        assert_eq!(refused.error.errno(), libc::EBUSY);
        drop(refused.value.register(buffer.into_inner()).unwrap());
        refused.value.close().unwrap();
        assert!(recorder.is_closed() && recorder.log().live.is_empty());
    });
}

#[test]
fn a_backends_error_or_panic_fails_only_that_call() {
    let _alone = alone();
    let ((domain, recorder), vec) = (Recorder::open(Options::new()), vec![0u8; LARGE]);
    let faults: [(fn() -> io::Error, i32); 5] = [
        (|| io::Error::from_raw_os_error(libc::EACCES), libc::EACCES),
        (|| io::Error::from_raw_os_error(0), libc::EIO),
        (|| io::Error::other("a custom error"), libc::EIO),
        (|| io::ErrorKind::StorageFull.into(), libc::ENOSPC),
        (|| panic!("in register"), libc::ENOTRECOVERABLE),
    ];
    for (fault, errno) in faults {
        recorder.log().on_register = Some(fault);
        let error = domain.acquire(&vec).unwrap_err();
        assert_eq!((error.errno(), error.limit()), (errno, (errno == libc::ENOSPC).then_some(Limit::Device)));
    }
    recorder.log().on_register = None;
    drop(domain.acquire(&vec).unwrap());

    // This panic is inside the global allocator's `dealloc`.
    recorder.log().on_deregister = Some(|| panic!("in deregister"));
    let address = vec.as_ptr().addr();
    drop(vec);
    assert!(domain.stats().unwrap().stranded_bytes >= LARGE && !is_reused(address, LARGE));
    recorder.log().on_deregister = None;
    domain.close().unwrap();
}

#[test]
fn a_domain_that_defers_deregisters_only_in_progress() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new().reuse(Reuse::Revoke).defer(true));
    drop(domain.register(vec![0u8; LARGE]).unwrap());
    assert!(domain.needs_progress() && recorder.log().live.len() == 1);
    domain.progress().unwrap();
    assert!(!domain.needs_progress() && recorder.log().live.is_empty());
    drop(domain);
    assert!(recorder.is_closed());
}

#[test]
fn limits_change_while_it_runs() {
    let _alone = alone();
    let ((domain, recorder), vecs) = (Recorder::open(Options::new()), vec![vec![0u8; 64]; 4]);
    let touch_all = || vecs.iter().for_each(|vec| drop(domain.acquire(vec).unwrap()));
    for (limits, regions) in [
        (Limits::new().idle(Duration::MAX), 4),
        (Limits::new().max_regions(2), 2),
        (Limits::new().idle(Duration::ZERO), 0),
        (Limits::new(), 4),
    ] {
        domain.set_limits(limits).unwrap();
        touch_all();
        assert_eq!(recorder.log().live.len(), regions, "{limits:?}");
    }
    domain.flush().unwrap();
    assert!(recorder.log().live.is_empty());
}

#[test]
fn a_refused_option_drops_the_backend() {
    for (options, errno) in [
        (Options::new().limits(Limits::new().max_bytes(0)), libc::EINVAL),
        (Options::new().limits(Limits::new().max_regions(0)), libc::EINVAL),
        (Options::new().max_region_length(0), libc::EINVAL),
        (Options::new().on_demand(true), libc::ENOTSUP),
    ] {
        let recorder = Recorder::default();
        assert_eq!(Domain::new(recorder.clone(), options).unwrap_err().errno(), errno);
        assert!(recorder.is_closed());
    }
    // SAFETY: null is allowed.
    let refused = unsafe { Domain::verbs_raw(std::ptr::null_mut(), (), Options::new()) };
    assert_eq!(refused.unwrap_err().errno(), libc::EINVAL);
}

#[test]
fn a_forked_child_deregisters_nothing() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new());
    let local = domain.register(vec![0u8; LARGE]).unwrap();
    let remote = domain.expose(vec![0u8; 64], Access::REMOTE_WRITE).unwrap();
    // SAFETY: the child uses only the heap, which survives a fork, and this thread's own lock.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let refused = domain.stats().is_err_and(|error| error.errno() == libc::EPERM) && remote.into_inner().is_err();
        drop((domain, local));
        // SAFETY: no preconditions.
        unsafe { libc::_exit((!refused || recorder.is_closed() || recorder.log().live.len() != 2).into()) };
    }
    let mut status = -1;
    // SAFETY: the place is valid.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
}
