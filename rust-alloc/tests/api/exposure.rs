//! Remote keys in the safe interface.

use crate::recorder::{LARGE, Recorder, alone, is_reused, range_of, under_each_policy_and_size};
use rdmalloc::{Access, Options, Part, PoolOptions, Reuse};
use std::io;

#[test]
fn a_key_that_can_write_is_exact_and_dead_when_the_buffer_is_back() {
    under_each_policy_and_size(|domain, recorder, size| {
        for access in [Access::REMOTE_WRITE, Access::REMOTE_ATOMIC] {
            let (_rest, part) = domain.register(vec![0u8; size]).unwrap().into_split(8);
            let range = range_of(&part);
            let exposed = domain.expose(part, access).unwrap();
            let keys = exposed.keys();
            assert_eq!(recorder.region(keys).unwrap(), (range.clone(), access | Access::LOCAL_WRITE));
            assert_eq!((exposed.address(), exposed.size(), exposed.get()), (range.start as u64, range.len(), None));
            let _part = exposed.into_inner().unwrap();
            assert_eq!(recorder.region(keys), None);
        }
    });
}

#[test]
fn dropping_a_part_revokes_its_key_though_the_block_lives() {
    under_each_policy_and_size(|domain, recorder, size| {
        let (kept, part) = Part::new(vec![0u8; size]).into_split(8);
        let keys = domain.expose(part, Access::REMOTE_WRITE).unwrap().keys();
        assert_eq!(recorder.region(keys), None);
        assert_eq!(kept.into_whole().unwrap().len(), size);
    });
}

#[test]
fn a_read_key_stays_warm_until_its_block_is_freed() {
    under_each_policy_and_size(|domain, recorder, size| {
        let exposed = domain.expose_for_reading(vec![4u8; size]).unwrap();
        let keys = exposed.keys();
        let again = domain.expose(exposed.into_inner().unwrap(), Access::REMOTE_READ).unwrap();
        assert_eq!((again.keys(), again.get().unwrap()[0]), (keys, 4));
        let address = again.address() as usize;
        drop(again);
        assert!(recorder.region(keys).is_none() || !is_reused(address, size));
        domain.progress().unwrap();
        assert_eq!(recorder.region(keys), None);

        let exposed = domain.expose_for_reading(vec![4u8; size]).unwrap();
        let (keys, _vec) = (exposed.keys(), exposed.revoke().unwrap());
        assert_eq!(recorder.region(keys), None);
    });
}

#[test]
fn a_key_over_a_pools_block_is_that_blocks_alone() {
    under_each_policy_and_size(|domain, recorder, size| {
        let pool = domain.pool(PoolOptions::new()).unwrap();
        let mut block = pool.try_vec(size).unwrap();
        block.resize(size, 0u8);
        let range = range_of(&block);
        let exposed = domain.expose_for_reading(block).unwrap();
        let keys = exposed.keys();
        assert_eq!(recorder.region(keys).unwrap().0, range);
        drop(exposed);
        let next = pool.try_vec::<u8>(size).unwrap();
        assert!(recorder.region(keys).is_none() || next.as_ptr().addr() != range.start);
    });
}

#[test]
fn only_the_spare_capacity_is_open_to_a_receive() {
    under_each_policy_and_size(|domain, recorder, size| {
        let mut vec = Vec::with_capacity(size);
        vec.extend_from_slice(b"header");
        let spare = range_of(vec.spare_capacity_mut());
        let exposed = domain.expose_spare(vec).unwrap();
        assert_eq!(recorder.region(exposed.keys()).unwrap().0, spare);
        assert_eq!(exposed.into_inner().unwrap(), b"header");
    });
}

#[test]
fn a_buffer_whose_key_cannot_be_revoked_stays_out_of_reach() {
    under_each_policy_and_size(|domain, recorder, size| {
        let (kept, part) = Part::new(vec![0u8; size]).into_split(8);
        let [whole, lost] = [(); 2].map(|()| domain.expose(vec![6u8; size], Access::REMOTE_WRITE).unwrap());
        let (part, address) = (domain.expose(part, Access::REMOTE_WRITE).unwrap(), lost.address() as usize);

        recorder.log().on_deregister = Some(|| io::Error::from_raw_os_error(libc::EIO));
        let refused = whole.into_inner().unwrap_err();
        assert_eq!(refused.error.errno(), libc::EIO);
        assert!(recorder.region(refused.value.keys()).is_some());
        drop((part, lost));
        assert!(kept.into_whole().is_err() && !is_reused(address, size));

        recorder.log().on_deregister = None;
        assert_eq!(refused.value.into_inner().unwrap(), vec![6; size]);
    });
}

#[test]
fn a_forgotten_part_keeps_its_whole_buffer_away() {
    under_each_policy_and_size(|domain, _, size| {
        let (kept, part) = Part::new(vec![0u8; size]).into_split(8);
        std::mem::forget(domain.expose(part, Access::REMOTE_WRITE).unwrap());
        let address = kept.as_ptr().addr();
        drop(kept.into_whole().unwrap_err());
        assert!(!is_reused(address, size));
    });
}

#[test]
fn trusted_peers_share_a_warm_key() {
    let _alone = alone();
    let (domain, recorder) = Recorder::open(Options::new().reuse(Reuse::Keep));
    // SAFETY: there is no peer.
    unsafe {
        let vec = domain.expose_trusting(vec![0u8; LARGE], Access::REMOTE_WRITE).unwrap().into_inner_unrevoked();
        let halves = <[_; 2]>::from(Part::new(vec).into_split(LARGE / 2));
        let [first, second] = halves.map(|half| domain.expose_trusting(half, Access::REMOTE_WRITE).unwrap());
        assert_eq!(recorder.log().registrations, 1);

        let refused = first.into_inner().unwrap_err();
        assert_eq!(refused.error.errno(), libc::EBUSY);
        drop(refused.value.into_inner_unrevoked());
        second.into_inner().unwrap();
    }
    assert!(recorder.log().live.is_empty());
}
