//! Buffers other than `Vec` and `Box`.

use crate::recorder::{range_of, under_each_policy_and_size};
use std::sync::Arc;

#[test]
fn a_string_comes_back_uncopied_with_no_key_left() {
    under_each_policy_and_size(|domain, recorder, size| {
        let text = "é".repeat(size / 2);
        let (before, capacity) = (range_of(text.as_bytes()), text.capacity());
        let exposed = domain.expose_for_reading(domain.register(text).unwrap().into_inner()).unwrap();
        let keys = exposed.keys();
        assert_eq!(recorder.region(keys).unwrap().0, before);
        let text = exposed.into_inner().unwrap();
        assert_eq!((range_of(text.as_bytes()), text.capacity(), recorder.region(keys)), (before, capacity, None));
        assert!(text.chars().all(|letter| letter == 'é'));
    });
}

#[test]
fn an_arcs_key_covers_only_its_elements_and_is_dead_before_they_can_change() {
    under_each_policy_and_size(|domain, recorder, size| {
        let mut value: Arc<[u32]> = vec![7; size / 4].into();
        assert_eq!(range_of(&domain.register(value.clone()).unwrap()), range_of(&value));
        let [first, last] = [(); 2].map(|()| domain.expose_for_reading(value.clone()).unwrap());
        let keys = first.keys();
        drop(first);
        assert_eq!((last.keys(), recorder.region(keys).unwrap().0), (keys, range_of(&value)));
        assert!(Arc::get_mut(&mut value).is_none());
        drop(last.into_inner().unwrap());
        assert!(Arc::get_mut(&mut value).is_some() && recorder.region(keys).is_none());
    });
}

#[cfg(feature = "bytes")]
#[test]
fn a_bytes_mut_receives_into_its_own_capacity() {
    under_each_policy_and_size(|domain, recorder, size| {
        let mut head = bytes::BytesMut::with_capacity(size);
        head.extend_from_slice(b"head:tail");
        let mut tail = domain.register(head.split_off(5)).unwrap().in_flight();
        assert_eq!((tail.elements().addr(), tail.spare_capacity_mut().len()), (range_of(&head).end, size - 9));
        // SAFETY: this stands in for the device.
        let tail = unsafe {
            tail.spare_capacity_mut().cast::<u8>().write(b'!');
            tail.finish_receiving(1).into_inner()
        };
        let exposed = domain.expose_for_reading(tail).unwrap();
        let (keys, tail) = (exposed.keys(), exposed.into_inner().unwrap());
        assert_eq!(recorder.region(keys), None);
        head.unsplit(tail);
        assert_eq!(head, b"head:tail!"[..]);
    });
}
