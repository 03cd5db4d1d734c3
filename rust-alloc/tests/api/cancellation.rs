//! Futures that are dropped while the kernel still has their buffers.

use crate::recorder::{SIZES, alone};
use io_uring::opcode::{AsyncCancel, ReadFixed};
use io_uring::{IoUring, squeue, types::Fd};
use rdmalloc::{Domain, InFlight, Options, Registered, Reuse};
use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, PipeReader, Write};
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

type Inbox = Registered<Vec<u8>>;

/// The least of a runtime. A transfer's name is its buffer's address.
struct Driver {
    ring: IoUring,
    results: HashMap<u64, i32>,
    /// The buffers of futures that are gone.
    orphans: HashMap<u64, InFlight<Inbox>>,
}

impl Driver {
    fn open(reuse: Reuse) -> (RefCell<Self>, Domain) {
        let ring = IoUring::new(8).unwrap();
        let domain = Domain::io_uring(&ring, Options::new().reuse(reuse)).unwrap();
        (RefCell::new(Self { ring, results: HashMap::new(), orphans: HashMap::new() }), domain)
    }

    /// # Safety
    /// The entry's memory is in flight.
    unsafe fn submit(&mut self, entry: &squeue::Entry) {
        // SAFETY: the caller's promise.
        unsafe { self.ring.submission().push(entry) }.unwrap();
        self.ring.submit().unwrap();
    }

    fn wait_for(&mut self, name: u64) -> i32 {
        while !self.results.contains_key(&name) {
            self.ring.submit_and_wait(1).unwrap();
            self.results.extend(self.ring.completion().map(|done| (done.user_data(), done.result())));
        }
        // SAFETY: its read has completed.
        drop(self.orphans.remove(&name).map(|orphan| unsafe { orphan.finish() }));
        self.results[&name]
    }
}

/// A read that is under way. A tidy one is cancelled when it is dropped; any other is merely dropped.
struct Read<'driver> {
    driver: &'driver RefCell<Driver>,
    inbox: Option<InFlight<Inbox>>,
    is_tidy: bool,
}

impl Drop for Read<'_> {
    fn drop(&mut self) {
        if let Some(inbox) = self.inbox.take().filter(|_| self.is_tidy) {
            let (mut driver, name) = (self.driver.borrow_mut(), inbox.elements().addr() as u64);
            driver.orphans.insert(name, inbox);
            // SAFETY: it has no memory.
            unsafe { driver.submit(&AsyncCancel::new(name).build()) };
        }
    }
}

async fn read(driver: &RefCell<Driver>, pipe: &PipeReader, inbox: Inbox, is_tidy: bool) -> Inbox {
    let mut inbox = inbox.in_flight();
    let (room, index) = (inbox.spare_capacity_mut(), inbox.keys().buffer_index());
    let name = room.addr() as u64;
    let entry = ReadFixed::new(Fd(pipe.as_raw_fd()), room.cast(), room.len() as u32, index).offset(u64::MAX);
    let mut read = Read { driver, inbox: Some(inbox), is_tidy };
    // SAFETY: the inbox is in flight.
    unsafe { driver.borrow_mut().submit(&entry.build().user_data(name)) };
    let received =
        std::future::poll_fn(|_| driver.borrow_mut().results.remove(&name).map_or(Poll::Pending, Poll::Ready)).await;
    // SAFETY: the read has completed, with that many bytes.
    unsafe { read.inbox.take().unwrap().finish_receiving(received.try_into().unwrap()) }
}

fn poll<F: Future>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn with_each_inbox(test: impl Fn(&RefCell<Driver>, Domain, Inbox, u64)) {
    let _alone = alone();
    for (reuse, size) in [(Reuse::Revoke, SIZES[1]), (Reuse::Keep, SIZES[0])] {
        let (driver, domain) = Driver::open(reuse);
        let inbox = domain.register(Vec::<u8>::with_capacity(size)).unwrap();
        let name = inbox.as_ptr().addr() as u64;
        test(&driver, domain, inbox, name);
    }
}

#[test]
fn a_read_that_is_awaited_fills_the_spare_capacity() {
    with_each_inbox(|driver, _, inbox, name| {
        let (reader, mut writer) = io::pipe().unwrap();
        let mut future = pin!(read(driver, &reader, inbox, true));
        assert!(poll(future.as_mut()).is_pending());
        writer.write_all(b"on time").unwrap();
        driver.borrow_mut().wait_for(name);
        assert!(matches!(poll(future), Poll::Ready(inbox) if *inbox == *b"on time"));
    });
}

#[test]
fn a_tidy_cancellation_loses_nothing() {
    with_each_inbox(|driver, domain, inbox, name| {
        let (reader, _writer) = io::pipe().unwrap();
        assert!(poll(pin!(read(driver, &reader, inbox, true))).is_pending());
        let domain = domain.close().expect_err("the kernel may still have the buffer").value;
        assert!([-libc::ECANCELED, -libc::EINTR].contains(&driver.borrow_mut().wait_for(name)));
        domain.close().unwrap();
    });
}

/// This leaks two pinned buffers, which would count against the other tests' memlock limit.
#[test]
#[ignore = "needs a process of its own"]
fn a_late_transfer_of_a_dropped_future_lands_in_nobodys_memory() {
    with_each_inbox(|driver, domain, inbox, name| {
        let ((reader, mut writer), size) = (io::pipe().unwrap(), inbox.capacity());
        assert!(poll(pin!(read(driver, &reader, inbox, false))).is_pending());
        drop(domain);
        let newcomers = vec![vec![1u8; size]; (4 << 20) / size];
        writer.write_all(b"too late").unwrap();
        assert_eq!(driver.borrow_mut().wait_for(name), 8);
        assert!(newcomers.iter().all(|vec| vec.as_ptr().addr() as u64 != name && vec[..8] == [1; 8]));
    });
}
