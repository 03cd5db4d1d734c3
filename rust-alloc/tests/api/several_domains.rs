//! One buffer in several domains.

use crate::recorder::{Recorder, is_reused, range_of, under_each_policy_and_size};
use rdmalloc::{Access, Domain, MultiRegistered, Options};
use std::io;
use std::sync::Arc;

/// Its keys differ from those of any other recorder in the test.
fn another_domain() -> (Domain, Recorder) {
    let (domain, recorder) = Recorder::open(Options::new());
    recorder.log().registrations = 1000;
    (domain, recorder)
}

#[test]
fn a_buffer_has_its_own_keys_in_each_domain_in_every_state() {
    under_each_policy_and_size(|first, recorder, size| {
        let ((second, other), (third, failing)) = (another_domain(), another_domain());
        let mut buffer = MultiRegistered::new(vec![1u8; size]);
        let before = range_of(&buffer);
        let keys = [&first, &second].map(|domain| buffer.register_in(domain).unwrap());
        assert!(recorder.region(keys[0]).is_some() && other.region(keys[1]).is_some() && keys[0] != keys[1]);
        failing.log().on_register = Some(|| io::Error::from_raw_os_error(libc::EIO));
        assert_eq!(buffer.register_in(&third).unwrap_err().errno(), libc::EIO);
        assert_eq!(buffer.register_in(&second), Ok(keys[1]));
        buffer[0] = 2;

        let (all, expected) = ([&first, &second, &third], [Some(keys[0]), Some(keys[1]), None]);
        let sent = buffer.in_flight();
        assert_eq!((all.map(|domain| sent.keys_in(domain)), sent.keys()), (expected, keys[0]));
        // SAFETY: nothing was posted.
        let (front, back) = unsafe { sent.finish() }.into_split(8);
        let back = back.in_flight();
        assert_eq!([all.map(|domain| front.keys_in(domain)), all.map(|domain| back.keys_in(domain))], [expected; 2]);
        drop(back);
        assert!(second.close().is_err(), "a part that is lost in flight keeps every lease");
        assert_eq!((front[0], range_of(&front).start), (2, before.start));
    });
}

#[test]
fn a_buffer_that_is_back_holds_no_lease() {
    under_each_policy_and_size(|first, _, size| {
        let (domains, mut buffer) = ([first, another_domain().0], MultiRegistered::new(vec![1u8; size]));
        domains.iter().for_each(|domain| _ = buffer.register_in(domain).unwrap());
        buffer.truncate(2);
        assert_eq!(buffer.into_inner(), [1, 1]);
        domains.into_iter().try_for_each(Domain::close).unwrap();
    });
}

#[test]
fn an_exposure_is_exact_in_each_domain_and_ends_in_all() {
    under_each_policy_and_size(|first, recorder, size| {
        let (second, other) = another_domain();
        for is_dropped in [false, true] {
            let mut inbox = first.expose_spare(Vec::<u8>::with_capacity(size)).unwrap();
            assert_eq!((inbox.keys_in(&first), inbox.keys_in(&second)), (Some(inbox.keys()), None));
            let keys = inbox.expose_in(&second).unwrap();
            assert_eq!((inbox.expose_in(&second), inbox.keys_in(&second)), (Ok(keys), Some(keys)));
            assert_eq!(other.region(keys).unwrap(), recorder.region(inbox.keys()).unwrap());
            let _back = (!is_dropped).then(move || inbox.into_inner().unwrap());
            assert!(recorder.log().live.is_empty() && other.log().live.is_empty());
        }
    });
}

#[test]
fn one_key_that_cannot_be_revoked_keeps_the_buffer_away() {
    under_each_policy_and_size(|first, recorder, size| {
        let (second, other) = another_domain();
        for (failing, sound, sound_domain) in [(recorder, &other, &second), (&other, recorder, &first)] {
            let [inbox, lost] = [(); 2].map(|()| {
                let mut inbox = first.expose(vec![6u8; size], Access::REMOTE_WRITE).unwrap();
                inbox.expose_in(&second).map(|_| inbox).unwrap()
            });
            let (address, keys) = (lost.address() as usize, lost.keys_in(sound_domain).unwrap());
            failing.log().on_deregister = Some(|| io::Error::from_raw_os_error(libc::EIO));
            let mut inbox = inbox.into_inner().unwrap_err().value;
            drop(lost);
            assert!(!is_reused(address, size) && sound.region(keys).is_none() && inbox.keys_in(sound_domain).is_none());

            failing.log().on_deregister = None;
            let keys = inbox.expose_in(sound_domain).unwrap();
            assert!(sound.region(keys).is_some());
            assert_eq!((inbox.into_inner().unwrap(), sound.region(keys)), (vec![6; size], None));
        }
    });
}

#[test]
fn readers_share_one_region_in_each_domain() {
    under_each_policy_and_size(|first, recorder, size| {
        let ((second, other), value) = (another_domain(), Arc::<[u8]>::from(vec![1; size]));
        let mut on_both = first.expose_for_reading(value.clone()).unwrap();
        let on_second = second.expose_for_reading(value).unwrap();
        assert_eq!(on_both.expose_in(&second), Ok(on_second.keys()));
        drop(on_both);
        assert!(recorder.log().live.is_empty() && other.region(on_second.keys()).is_some());
    });
}
