//! Owned buffers for the local device, and their parts.

use crate::recorder::{LARGE, Recorder, alone, is_reused, range_of, under_each_policy_and_size};
use rdmalloc::buffer::{Aligned, AlignedVec};
use rdmalloc::{Access, Limit, Limits, Mode, Options, Part, Rejected, Reuse};
use std::{io, mem, panic, thread};

#[test]
fn a_round_trip_copies_nothing_and_registers_once() {
    under_each_policy_and_size(|domain, recorder, size| {
        let (mut vec, mut boxed) = (vec![1u8; size], vec![2u32; size / 4].into_boxed_slice());
        let before = (range_of(&vec), range_of(&boxed));
        let mut counts = Vec::new();
        for _ in 0..3 {
            let mut registered = (domain.register(vec).unwrap(), domain.register(boxed).unwrap());
            registered.0[0] += 1;
            registered.1[0] += 1;
            (vec, boxed) = (registered.0.into_inner(), registered.1.into_inner());
            counts.push(recorder.log().registrations);
        }
        assert_eq!((range_of(&vec), range_of(&boxed)), before);
        assert_eq!((vec[0], boxed[0]), (4, 5));
        assert_eq!(counts[2], counts[0]);
    });
}

#[test]
fn a_local_key_covers_the_capacity_and_opens_nothing_to_peers() {
    under_each_policy_and_size(|domain, recorder, size| {
        let mut buffer = domain.register(Vec::<u8>::with_capacity(size)).unwrap();
        let ((covered, access), spare) =
            (recorder.region(buffer.keys()).unwrap(), range_of(buffer.spare_capacity_mut()));
        assert!(covered.start <= spare.start && spare.end <= covered.end && spare.len() == size);
        assert_eq!(access, Access::LOCAL_WRITE);
        let refused = domain.register_with(buffer, Access::REMOTE_READ, Mode::empty()).unwrap_err();
        assert_eq!((refused.error.errno(), refused.value.capacity()), (libc::EINVAL, size));
    });
}

#[test]
fn a_vec_that_grew_gets_a_key_over_its_new_memory() {
    under_each_policy_and_size(|domain, recorder, size| {
        let mut vec = domain.register(vec![1u8; size]).unwrap().into_inner();
        vec.resize(5 * size, 2);
        let grown = domain.register(vec).unwrap();
        let (covered, _) = recorder.region(grown.keys()).unwrap();
        assert!(covered.start <= range_of(&grown).start && range_of(&grown).end <= covered.end);
    });
}

#[test]
fn an_error_names_its_limit_and_gives_the_buffer_back() {
    let _alone = alone();
    let (domain, _) = Recorder::open(Options::new().limits(Limits::new().max_bytes(LARGE / 2)));
    let vec = vec![7u8; LARGE];
    let before = range_of(&vec);
    let Rejected { error, value } = domain.register(vec).unwrap_err();
    assert_eq!((error.limit(), range_of(&value), value[0]), (Some(Limit::MaxBytes), before, 7));
    assert!(error.to_string().contains(&(LARGE / 2).to_string()), "{error}");

    let converted = io::Error::from(domain.register(value).unwrap_err());
    assert_eq!((converted.kind(), converted.to_string()), (error.kind(), error.to_string()));
    assert_eq!(converted.downcast::<rdmalloc::Error>().unwrap(), error);
}

#[test]
fn a_buffer_that_never_comes_back_from_the_device_is_never_reused() {
    under_each_policy_and_size(|domain, recorder, size| {
        let in_flight = || domain.register(vec![0u8; size]).unwrap().in_flight();
        let [dropped, forgotten, unwound] = [(); 3].map(|()| in_flight());
        let lost = [&dropped, &forgotten, &unwound].map(|buffer| (buffer.elements().addr(), buffer.keys()));
        drop(dropped);
        let _ = mem::ManuallyDrop::new(forgotten);
        panic::catch_unwind(panic::AssertUnwindSafe(move || panic!("with {unwound:?}"))).unwrap_err();
        drop(domain);
        rdmalloc::trim();
        assert!(lost.iter().all(|&(address, keys)| !is_reused(address, size) && recorder.region(keys).is_some()));
    });
}

#[test]
fn a_buffer_that_is_dropped_is_reused() {
    let _alone = alone();
    let (domain, _) = Recorder::open(Options::new().reuse(Reuse::Keep));
    // SAFETY: nothing was posted.
    let buffer = unsafe { domain.register(vec![0u8; 100]).unwrap().in_flight().finish() };
    let address = buffer.as_ptr().addr();
    drop(buffer);
    assert!(is_reused(address, 100));
}

#[test]
fn parts_share_the_lease_and_come_together_again() {
    under_each_policy_and_size(|domain, recorder, size| {
        let whole = domain.register(vec![0u8; size + 1]).unwrap();
        let (keys, before, registrations) = (whole.keys(), range_of(&whole), recorder.log().registrations);
        let fill = |(index, mut part): (usize, Part<_>)| {
            thread::spawn(move || {
                part.fill(index as u8);
                part
            })
        };
        let workers: Vec<_> = Part::new(whole).into_chunks(size / 2).enumerate().map(fill).collect();
        let parts: Vec<_> = workers.into_iter().map(|worker| worker.join().unwrap()).collect();
        let [first, second, last] = parts.try_into().unwrap();
        assert_eq!((last.keys(), last.len(), recorder.log().registrations), (keys, 1, registrations));

        let (first, last) = first.join(last).unwrap_err();
        let most = first.join(second).unwrap().into_whole().unwrap_err();
        let vec = most.join(last).unwrap().into_whole().unwrap().into_inner();
        assert_eq!((range_of(&vec), vec[size / 2 - 1], vec[size / 2], vec[size]), (before, 0, 1, 2));
    });
}

#[test]
fn empty_buffers_have_zero_keys() {
    let (domain, recorder) = Recorder::open(Options::new());
    assert_eq!(domain.register(Vec::<u64>::new()).unwrap().keys(), rdmalloc::Keys::default());
    assert_eq!(domain.register(vec![(); 9]).unwrap().into_inner().len(), 9);
    assert!(domain.expose(Vec::<u8>::new(), Access::REMOTE_WRITE).unwrap().into_inner().unwrap().is_empty());
    assert_eq!(Part::new(Vec::<u8>::new()).into_chunks(4).count(), 0);
    assert_eq!(recorder.log().registrations, 0);
}

#[test]
#[should_panic = "cannot split 4 elements at 5"]
fn a_split_stays_within_the_elements() {
    let mut vec = Vec::with_capacity(64);
    vec.extend([0u8; 4]);
    let _ = Part::new(vec).into_split(5);
}

#[test]
fn two_domains_can_hold_one_buffer() {
    let _alone = alone();
    let [(first, _), (second, _)] = [(); 2].map(|()| Recorder::open(Options::new()));
    let on_both = second.register(first.register(vec![3u8; 100]).unwrap()).unwrap();
    let first = first.close().unwrap_err().value;
    assert_eq!(on_both.into_inner().into_inner(), [3; 100]);
    first.close().and(second.close()).unwrap();
}

#[test]
fn an_aligned_vec_stays_aligned_as_it_changes_size() {
    for alignment in [512, 4096, 2 << 20] {
        let mut vec = AlignedVec::new_in(Aligned::to(alignment).unwrap());
        for len in [1, 5000, LARGE, 7] {
            vec.resize(len, 1u8);
            vec.shrink_to_fit();
            assert!(vec.as_ptr().addr().is_multiple_of(alignment) && vec.iter().all(|&byte| byte == 1));
        }
    }
    assert!(Aligned::to(0).is_err() && Aligned::to(3000).is_err());
}

#[cfg(feature = "bytes")]
#[test]
fn bytes_are_registered_for_reading() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new());
    let constant = domain.register(bytes::Bytes::from_static(b"in read-only memory")).unwrap();
    assert_eq!(recorder.region(constant.keys()).unwrap(), (range_of(&constant), Access::LOCAL_READ));
    assert!(domain.register_with(constant.into_inner(), Access::LOCAL_WRITE, Mode::empty()).is_err());

    let shared = bytes::Bytes::from(vec![1; LARGE]);
    let slice = domain.expose_for_reading(shared.slice(10..20)).unwrap();
    assert_eq!(recorder.region(slice.keys()).unwrap().0, range_of(&shared[10..20]));
    assert_eq!(range_of(&slice.into_inner().unwrap()), range_of(&shared[10..20]));
}
