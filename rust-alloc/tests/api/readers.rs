//! Keys that can only read: who shares them, and when they die.

use crate::recorder::{LARGE, Recorder, alone, range_of, under_each_policy_and_size};
use bytes::{Bytes, BytesMut};
use rdmalloc::{Exposed, Limits, Options, Part};
use std::sync::Barrier;
use std::{io, thread};

#[test]
fn a_key_is_dead_before_a_bytes_mut_recycles_its_memory() {
    let endings: [fn(Exposed<Bytes>); 3] =
        [drop, |exposed| drop(exposed.into_inner().unwrap()), |exposed| drop(exposed.revoke().unwrap())];
    under_each_policy_and_size(|domain, recorder, size| {
        for end in endings {
            let mut recycled = BytesMut::zeroed(size);
            let exposed = domain.expose_for_reading(recycled.split().freeze()).unwrap();
            let (keys, address) = (exposed.keys(), exposed.address());
            end(exposed);
            recycled.resize(size, 1);
            assert_eq!((recycled.as_ptr().addr() as u64, recorder.region(keys)), (address, None));
        }
    });
}

#[test]
fn a_dropped_key_is_dead_at_once() {
    under_each_policy_and_size(|domain, recorder, size| {
        let (_kept, part) = Part::new(vec![0u8; size]).into_split(8);
        drop((domain.expose_for_reading(part).unwrap(), domain.expose_for_reading(vec![0u8; size]).unwrap()));
        assert!(recorder.log().live.is_empty());
    });
}

#[test]
fn into_inner_revokes_the_key_to_a_box_or_a_registered_vec() {
    under_each_policy_and_size(|domain, recorder, size| {
        let boxed = domain.expose_for_reading(vec![0u8; size].into_boxed_slice()).unwrap();
        let registered = domain.expose_for_reading(domain.register(vec![0u8; size]).unwrap()).unwrap();
        let keys = [boxed.keys(), registered.keys()];
        let _buffers = (boxed.into_inner().unwrap(), registered.into_inner().unwrap());
        assert_eq!(keys.map(|keys| recorder.region(keys)), [None, None]);
    });
}

#[test]
fn a_key_is_kept_by_name_until_its_block_is_freed() {
    under_each_policy_and_size(|domain, recorder, size| {
        let mut value = Bytes::from(vec![1; size]);
        for _ in 0..3 {
            value = domain.expose_for_reading(value).unwrap().into_inner_keeping_key().unwrap();
        }
        assert_eq!(recorder.log().registrations, 1);
        drop(value);
        domain.progress().unwrap();
        assert!(recorder.log().live.is_empty());

        let inbox = domain.expose(vec![0u8; size], rdmalloc::Access::REMOTE_WRITE).unwrap();
        let _vec = inbox.into_inner_keeping_key().unwrap();
        assert!(recorder.log().live.is_empty(), "a key that can write is never kept");
    });
}

#[test]
fn readers_of_one_value_share_a_region_until_the_last_has_gone() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new().limits(Limits::new().max_bytes(2 * LARGE)));
    let value = Bytes::from(vec![7; LARGE]);
    let mut readers: Vec<_> = (0..1000).map(|_| domain.expose_for_reading(value.clone()).unwrap()).collect();
    let keys = readers[0].keys();
    assert!(readers.iter().all(|reader| reader.keys() == keys) && recorder.log().registrations == 1);

    let prefix = domain.expose_for_reading(value.slice(..10)).unwrap();
    assert_eq!(recorder.region(prefix.keys()).unwrap().0, range_of(&value[..10]));

    readers.remove(0).revoke().unwrap();
    readers.remove(0).into_inner_keeping_key().unwrap();
    readers.truncate(1);
    drop((domain, prefix));
    assert!(recorder.region(keys).is_some());
    drop(readers);
    assert!(recorder.is_closed() && recorder.log().live.is_empty());
}

#[test]
fn readers_that_race_never_have_a_dead_key_or_a_second_region() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new().limits(Limits::new().max_regions(1)));
    let (value, start) = (Bytes::from(vec![7; LARGE]), Barrier::new(4));
    let read = || {
        start.wait();
        for round in 0..5000 {
            let exposed = domain.expose_for_reading(value.clone()).unwrap();
            if round % 64 == 0 {
                thread::yield_now();
            }
            assert!(recorder.region(exposed.keys()).is_some());
        }
    };
    thread::scope(|scope| drop([(); 4].map(|()| scope.spawn(read))));
    assert!(recorder.log().live.is_empty());
}

#[test]
fn a_value_whose_key_cannot_be_revoked_is_never_recycled() {
    under_each_policy_and_size(|domain, recorder, size| {
        let value = Bytes::from(vec![7; size]);
        recorder.log().on_register = Some(|| io::Error::from_raw_os_error(libc::EIO));
        assert_eq!(domain.expose_for_reading(value.clone()).unwrap_err().error.errno(), libc::EIO);
        recorder.log().on_register = None;
        let exposed = domain.expose_for_reading(value.clone()).unwrap();

        recorder.log().on_deregister = Some(|| io::Error::from_raw_os_error(libc::EIO));
        let refused = exposed.into_inner().unwrap_err();
        assert!(recorder.region(refused.value.keys()).is_some());
        drop(refused);
        assert!(!value.is_unique());
    });
}

#[test]
fn a_forked_child_cannot_join_its_parents_readers() {
    let _alone = alone();
    let (domain, _) = Recorder::open(Options::new());
    let value = Bytes::from(vec![7; 100]);
    let _reader = domain.expose_for_reading(value.clone()).unwrap();
    let mut status = -1;
    // SAFETY: the child uses only the heap, which survives a fork.
    unsafe {
        if let child @ 1.. = libc::fork() {
            libc::waitpid(child, &mut status, 0);
        } else {
            libc::_exit(domain.expose_for_reading(value).map_or_else(|refused| refused.error.errno(), |_| 0));
        }
    }
    assert_eq!(libc::WEXITSTATUS(status), libc::EPERM);
}
