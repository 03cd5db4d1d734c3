//! The last release of a dropped domain is held up just after it has given its slot back. Meanwhile its region goes, and
//! the region's record becomes another domain's. The dropped domain must close all the same.

use rdmalloc::{Access, Backend, Domain, Keys, Options};
use std::cell::Cell;
use std::io;
use std::sync::{Arc, Barrier};

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

/// The two threads meet when the first deregistration begins, when the release is held up, and when it may go on.
static MEETING: Barrier = Barrier::new(2);

thread_local! {
    static IS_HELD_UP: Cell<bool> = const { Cell::new(false) };
}

/// A release that finds its region retired reads the clock first.
#[unsafe(no_mangle)]
extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> libc::c_int {
    if IS_HELD_UP.replace(false) {
        (0..2).for_each(|_| _ = MEETING.wait());
    }
    // SAFETY: the arguments are the caller's.
    unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) as libc::c_int }
}

struct Device {
    meetings: usize,
    _alive: Arc<()>,
}

// SAFETY: it registers nothing.
unsafe impl Backend for Device {
    unsafe fn register(&mut self, _: *mut [u8], _: Access) -> io::Result<Keys> {
        Ok(Keys::new(1, 1))
    }

    unsafe fn deregister(&mut self, _: Keys) -> io::Result<()> {
        (0..std::mem::take(&mut self.meetings)).for_each(|_| _ = MEETING.wait());
        Ok(())
    }
}

#[test]
fn it_closes_though_its_last_regions_record_is_reused() {
    let alive = Arc::new(());
    let open = |meetings, _alive| Domain::new(Device { meetings, _alive }, Options::new()).unwrap();
    let (dropped, other) = (open(2, alive.clone()), open(0, Arc::default()));
    let blocks = [(); 2].map(|()| vec![0u8; 1 << 18]);
    let use_both = |domain: &Domain| blocks.iter().for_each(|block| drop(domain.acquire(block).unwrap()));
    use_both(&dropped);
    let hit = dropped.acquire(&blocks[1]).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            MEETING.wait();
            IS_HELD_UP.set(true);
            drop(hit);
        });
        drop(dropped);
        use_both(&other);
        MEETING.wait();
    });
    assert_eq!((Arc::strong_count(&alive), rdmalloc::inspect::stats().domains), (1, 1));
}
