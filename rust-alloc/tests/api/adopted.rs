//! Adopted memory, `Mode::AT_LEAST`, and domains whose regions must not overlap.

use crate::recorder::{LARGE, Recorder, alone};
use rdmalloc::{Access, AdoptOptions, Adopted, Backend, Domain, Keys, Lease, Mode, Options};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{io, ptr};

/// Addresses that nothing may touch, and that stay for good.
fn inaccessible() -> *const [u8] {
    // SAFETY: a new mapping.
    let start =
        unsafe { libc::mmap(ptr::null_mut(), LARGE, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    ptr::slice_from_raw_parts(start.cast(), LARGE)
}

fn adopt(memory: *const [u8], options: AdoptOptions) -> rdmalloc::Result<Adopted> {
    // SAFETY: no test's backend has a device.
    unsafe { Adopted::new(memory, options) }
}

fn lease(domain: &Domain, memory: *const [u8], access: Access, mode: Mode) -> rdmalloc::Result<Lease<'static>> {
    // SAFETY: as above.
    unsafe { domain.acquire_raw(memory.cast(), memory.len(), access, mode) }
}

fn key_of(domain: &Domain, memory: *const [u8]) -> rdmalloc::Result<u32> {
    lease(domain, memory, Access::LOCAL_READ, Mode::empty()).map(|lease| lease.keys().lkey())
}

#[test]
fn a_range_is_cached_until_it_is_disowned() {
    let (_alone, (domain, recorder), memory) = (alone(), Recorder::open(Options::new()), inaccessible());
    let adopted = adopt(memory, AdoptOptions::new()).unwrap();
    assert_eq!(adopt(memory, AdoptOptions::new()).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
    assert!(adopt(&*vec![0u8; 9], AdoptOptions::new()).unwrap_err().to_string().contains("heap"));
    assert_eq!([(); 3].map(|()| key_of(&domain, memory)), [Ok(1), Ok(1), Ok(1)]);
    let held = lease(&domain, memory, Access::LOCAL_READ, Mode::empty()).unwrap();
    let refused = adopted.disown().unwrap_err();
    assert_eq!(refused.error.errno(), libc::EBUSY);
    drop(held);
    refused.value.disown().unwrap();
    assert!(recorder.log().live.is_empty() && Adopted::query(memory).is_none());
}

#[test]
fn a_drop_ends_the_caching_even_under_a_lease_or_in_a_domain_that_defers() {
    let _alone = alone();
    for defers in [false, true] {
        let ((domain, recorder), memory) = (Recorder::open(Options::new().defer(defers)), inaccessible());
        let adopted = adopt(memory, AdoptOptions::new()).unwrap();
        key_of(&domain, memory).unwrap();
        let held = lease(&domain, memory, Access::LOCAL_READ, Mode::empty()).ok().filter(|_| !defers);
        drop(adopted);
        assert_eq!([(); 2].map(|()| key_of(&domain, memory)), [Ok(2), Ok(3)]);
        let again = adopt(memory, AdoptOptions::new()).unwrap();
        assert_eq!([(); 2].map(|()| key_of(&domain, memory)), [Ok(4), Ok(4)]);
        drop((held, again));
        domain.progress().unwrap();
        assert!(recorder.log().live.is_empty());
    }
}

#[test]
fn each_acquire_asks_for_the_identity_until_the_function_is_dropped() {
    let (_alone, (domain, _), memory) = (alone(), Recorder::open(Options::new()), inaccessible());
    let number = Arc::new(AtomicU64::new(0));
    let shared = Arc::clone(&number);
    let identify = move |_| match shared.load(Relaxed) {
        0 => Err(io::Error::from_raw_os_error(libc::ENXIO)),
        9 => panic!("the owner is confused"),
        number => Ok(number),
    };
    let adopted = adopt(memory, AdoptOptions::new().identity(identify)).unwrap();
    for (now, expected) in [(1, Ok(1)), (1, Ok(1)), (2, Ok(2)), (0, Err(libc::ENXIO)), (9, Err(libc::ENOTRECOVERABLE))]
    {
        number.store(now, Relaxed);
        assert_eq!(key_of(&domain, memory).map_err(|error| error.errno()), expected);
    }
    drop(adopted);
    assert_eq!(Arc::strong_count(&number), 1);
}

#[test]
fn a_backend_sees_the_tag_and_the_dma_buf() {
    struct ByQuery;
    // SAFETY: there is no device.
    unsafe impl Backend for ByQuery {
        unsafe fn register(&mut self, memory: *mut [u8], _: Access) -> io::Result<Keys> {
            let info = Adopted::query(memory).ok_or(io::ErrorKind::NotFound)?;
            Ok(Keys::new(info.tag as u32, info.dmabuf.map_or(0, |(descriptor, offset)| descriptor as u64 + offset)))
        }

        unsafe fn deregister(&mut self, _: Keys) -> io::Result<()> {
            Ok(())
        }
    }
    let (domain, memory) = (Domain::new(ByQuery, Options::new()).unwrap(), inaccessible());
    let file = OwnedFd::from(io::pipe().unwrap().0);
    let descriptor = file.as_raw_fd() as u64;
    let _adopted = adopt(memory, AdoptOptions::new().tag(7).dmabuf(file, 1 << 20)).unwrap();
    let part = ptr::slice_from_raw_parts(memory.cast::<u8>().wrapping_add(5), 9);
    let keys = lease(&domain, part, Access::LOCAL_READ, Mode::EXACT).unwrap().keys();
    assert_eq!((keys.lkey(), keys.rkey()), (7, descriptor + (1 << 20) + 5));
}

#[test]
fn at_least_takes_a_region_with_more_rights() {
    let (_alone, (domain, _), block) = (alone(), Recorder::open(Options::new()), vec![0u8; LARGE]);
    let wide = lease(&domain, &*block, Access::REMOTE_READ | Access::REMOTE_WRITE, Mode::empty()).unwrap();
    assert!(lease(&domain, &*block, Access::REMOTE_READ, Mode::TRY).is_err());
    assert_eq!(lease(&domain, &*block, Access::REMOTE_READ, Mode::TRY | Mode::AT_LEAST).unwrap().keys(), wide.keys());
}

#[test]
fn small_buffers_share_regions_that_must_not_overlap() {
    let (_alone, (domain, recorder)) = (alone(), Recorder::open(Options::new().no_overlap(true)));
    let buffers: Vec<_> = (0..200).map(|_| domain.register(vec![0u8; 1000]).unwrap()).collect();
    let mut regions: Vec<_> = recorder.log().live.iter().map(|(_, range, _)| range.clone()).collect();
    regions.sort_by_key(|range| range.start);
    assert!(regions.len() < buffers.len() / 4 && regions.is_sorted_by(|one, next| one.end <= next.start));
}
