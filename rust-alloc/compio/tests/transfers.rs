//! The crate, as a program with no `unsafe` uses it.
#![forbid(unsafe_code)]

use compio_driver::{DriverType, ProactorBuilder};
use compio_runtime::Runtime;
use rdmalloc::{Limits, Options, Part};
use rdmalloc_compio::FixedIo;
use std::fs::{self, File};
use std::io::{self, Write};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;
use std::{env, process, thread};

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

const LARGE: usize = 256 << 10;

fn runtime_with(choose: fn(&mut ProactorBuilder) -> &mut ProactorBuilder) -> Runtime {
    Runtime::builder().with_proactor(choose(&mut ProactorBuilder::new()).clone()).build().unwrap()
}

fn open() -> (Runtime, FixedIo) {
    let runtime = Runtime::new().unwrap();
    let fixed = FixedIo::new(&runtime, Options::new()).unwrap();
    (runtime, fixed)
}

fn scratch_file() -> Rc<File> {
    let path = env::temp_dir().join(format!("rdmalloc-compio-{}-{:?}", process::id(), thread::current().id()));
    let file = File::create_new(&path).unwrap();
    fs::remove_file(path).unwrap();
    Rc::new(file)
}

/// Starts a transfer that cannot end yet, and drops its future.
fn start_and_drop(runtime: &Runtime, transfer: impl Future) {
    let mut transfer = pin!(transfer);
    assert!(transfer.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    runtime.poll_with(Some(Duration::ZERO));
}

#[test]
fn reused_buffers_reach_a_file_and_back_with_one_registration_each() {
    let ((runtime, fixed), file) = (open(), scratch_file());
    runtime.block_on(async {
        let (mut outbox, mut inbox, mut moved) = (vec![0u8; LARGE], Vec::with_capacity(LARGE), Ok(0));
        for round in 1..=10 {
            assert!(moved.is_ok());
            let offset = Some(u64::from(round) * 1000);
            outbox.fill(round);
            inbox.clear();
            (moved, outbox) = fixed.write(file.clone(), outbox, offset).await;
            assert_eq!(moved.unwrap(), LARGE);
            (moved, inbox) = fixed.read_spare(file.clone(), inbox, offset).await;
            assert!(inbox == outbox);
        }
        assert_eq!(fixed.stats().unwrap().registrations, 2);

        let (front, back) = Part::new(inbox).into_split(2);
        let (moved, front) = fixed.read(file, front, Some(1999)).await;
        assert_eq!((moved.unwrap(), &front[..], back[0]), (2, &[1, 2][..], 10));
    });
}

#[test]
fn a_failure_gives_the_buffer_back_and_no_bytes_are_no_failure() {
    let (runtime, (from, to)) = (Runtime::new().unwrap(), io::pipe().unwrap());
    let fixed = FixedIo::new(&runtime, Options::new().limits(Limits::new().max_bytes(LARGE / 2))).unwrap();
    let to = Rc::new(to);
    runtime.block_on(async {
        let (refused, vec) = fixed.write(to.clone(), vec![1u8; LARGE], None).await;
        assert_eq!((refused.unwrap_err().kind(), vec.len()), (io::ErrorKind::OutOfMemory, LARGE));
        let (failed, vec) = fixed.read_spare(to.clone(), Vec::with_capacity(8), None).await;
        assert_eq!((failed.unwrap_err().raw_os_error(), vec.len()), (Some(libc::EBADF), 0));
        assert_eq!(fixed.write(to, Vec::new(), None).await.0.unwrap(), 0);
        assert_eq!(fixed.read_spare(from, Vec::new(), None).await.0.unwrap(), 0);
    });
    assert_eq!(FixedIo::new(&runtime, Options::new()).unwrap_err().kind(), io::ErrorKind::ResourceBusy);
    let polling = runtime_with(|proactor| proactor.driver_type(DriverType::Poll));
    assert_eq!(FixedIo::new(&polling, Options::new()).unwrap_err().kind(), io::ErrorKind::Unsupported);
}

#[test]
fn a_dropped_futures_buffer_is_freed_once_the_kernel_has_let_go() {
    let ((runtime, fixed), (from, _to)) = (open(), io::pipe().unwrap());
    let (kept, part) = Part::new(vec![0u8; LARGE]).into_split(8);
    start_and_drop(&runtime, fixed.read(from, part, None));
    drop(fixed);
    let mut whole = kept.into_whole();
    assert!(whole.is_err());
    for _ in 0..1000 {
        whole = whole.or_else(|kept| {
            runtime.poll_with(Some(Duration::from_millis(20)));
            kept.into_whole()
        });
    }
    assert!(whole.is_ok());
    FixedIo::new(&runtime, Options::new()).expect("the last transfer has removed the table");
}

#[test]
fn a_buffer_that_is_in_flight_when_the_runtime_ends_is_never_freed() {
    let ((runtime, fixed), (from, mut to)) = (open(), io::pipe().unwrap());
    let ((kept, part), from) = (Part::new(vec![0u8; LARGE]).into_split(8), Arc::new(from));
    start_and_drop(&runtime, fixed.read(from.clone(), part, None));
    drop((fixed, runtime));
    to.write_all(b"late").unwrap();
    assert!(kept.into_whole().is_err());
}

#[test]
fn other_threads_may_free_the_buffers_of_a_single_issuer_runtime() {
    let runtime = runtime_with(|proactor| proactor.single_issuer(true));
    let fixed = FixedIo::new(&runtime, Options::new()).unwrap();
    let (written, vec) = runtime.block_on(fixed.write(scratch_file(), vec![1u8; LARGE], Some(0)));
    thread::spawn(move || drop(vec)).join().unwrap();
    fixed.progress().unwrap();
    let stats = fixed.stats().unwrap();
    assert_eq!((written.unwrap(), stats.regions, stats.failed_deregistrations), (LARGE, 0, 0));
}

#[test]
fn a_free_on_another_thread_wakes_an_idle_runtime() {
    let (runtime, fixed) = open();
    let (_, vec) = runtime.block_on(fixed.write(scratch_file(), vec![1u8; LARGE], Some(0)));
    let mut progress = pin!(fixed.next_progress());
    assert!(runtime.enter(|| progress.as_mut().poll(&mut Context::from_waker(Waker::noop()))).is_pending());
    let freeing = thread::spawn(move || drop(vec));
    runtime.block_on(progress).unwrap();
    assert_eq!(fixed.stats().unwrap().regions, 0);
    freeing.join().unwrap();
}
