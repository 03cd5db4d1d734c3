//! The crate's owned buffers: a warm round trip beside the C calls, and io_uring writes beside the
//! other ways to get a `Vec` into a fixed buffer.

use std::ffi::{c_int, c_uint, c_void};
use std::fs::File;
use std::hint::black_box;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::{null, null_mut};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, criterion_group, criterion_main};
use io_uring::opcode::{Write, WriteFixed};
use io_uring::{IoUring, squeue, types::Fd};
use rdmalloc::{Domain, Options, Reuse};
use rdmalloc_benches::Library;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

const WARM_BUFFERS: usize = 8;
const WARM_LENGTH: usize = 256 << 10;

fn new_ring() -> IoUring {
    IoUring::new(2).expect("io_uring is allowed here")
}

fn round_trip_in_c(group: &mut BenchmarkGroup<'_, WallTime>) {
    type Pointer = *mut c_void;
    type Open = unsafe extern "C" fn(c_int, c_uint, c_uint, *const c_void, &mut Pointer) -> c_int;
    type Acquire = unsafe extern "C" fn(Pointer, Pointer, usize, c_uint, *mut [u64; 8]) -> c_int;
    type Release = unsafe extern "C" fn(*mut [u64; 8]);
    type Close = unsafe extern "C" fn(Pointer) -> c_int;

    let (library, ring, mut domain) = (Library::rdmalloc(), new_ring(), null_mut());
    let buffers: [Pointer; WARM_BUFFERS] = std::array::from_fn(|_| (library.malloc().malloc)(WARM_LENGTH));
    // SAFETY: the types are those of rdmalloc.h, the ring outlives the domain, and a lease is released once.
    unsafe {
        let acquire: Acquire = library.function(c"rdmalloc_acquire");
        let release: Release = library.function(c"rdmalloc_release");
        assert_eq!(
            library.function::<Open>(c"rdmalloc_domain_open_io_uring")(ring.as_raw_fd(), 0, 0, null(), &mut domain),
            0
        );
        let mut turn = 0;
        group.bench_function("C acquire and release", |bencher| {
            bencher.iter(|| {
                turn = (turn + 1) % WARM_BUFFERS;
                let mut lease = MaybeUninit::uninit();
                assert_eq!(acquire(domain, buffers[turn], WARM_LENGTH, 1, lease.as_mut_ptr()), 0);
                black_box(lease.as_ptr().cast::<u32>().read());
                release(lease.as_mut_ptr());
            });
        });
        assert_eq!(library.function::<Close>(c"rdmalloc_domain_close")(domain), 0);
    }
}

fn round_trips(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("warm round trip");
    round_trip_in_c(&mut group);

    let domain = Domain::io_uring(new_ring(), Options::new()).unwrap();
    let (mut buffers, mut turn) = ([(); WARM_BUFFERS].map(|()| vec![0u8; WARM_LENGTH]), 0);
    group.bench_function("borrowed lease", |bencher| {
        bencher.iter(|| {
            turn = (turn + 1) % WARM_BUFFERS;
            black_box(domain.acquire_mut(&mut buffers[turn]).unwrap().keys().lkey());
        });
    });
    group.bench_function("owned Vec", |bencher| {
        bencher.iter(|| {
            turn = (turn + 1) % WARM_BUFFERS;
            let registered = domain.register(mem::take(&mut buffers[turn])).unwrap();
            black_box(registered.keys().lkey());
            // What is replaced is empty, and the C side has no destructor to run.
            mem::forget(mem::replace(&mut buffers[turn], registered.into_inner()));
        });
    });
    assert!(domain.stats().unwrap().registrations <= WARM_BUFFERS as u64, "it missed while it was timed");
}

/// A ring that writes to one file, a request at a time.
struct Writer {
    ring: IoUring,
    sink: Fd,
}

impl Writer {
    fn new(sink: &File) -> Self {
        Self { ring: new_ring(), sink: Fd(sink.as_raw_fd()) }
    }

    fn write_fixed(&mut self, bytes: &[u8], index: u16) {
        self.perform(&WriteFixed::new(self.sink, bytes.as_ptr(), bytes.len() as u32, index).build(), bytes);
    }

    fn perform(&mut self, write: &squeue::Entry, bytes: &[u8]) {
        // SAFETY: the bytes stay borrowed until the completion.
        unsafe { self.ring.submission().push(write) }.unwrap();
        self.ring.submit_and_wait(1).unwrap();
        assert_eq!(self.ring.completion().next().unwrap().result(), bytes.len() as i32);
    }

    fn fill_slot(&self, bytes: Option<&[u8]>) {
        let (start, iov_len) = bytes.map_or((null(), 0), |bytes| (bytes.as_ptr(), bytes.len()));
        let slot = libc::iovec { iov_base: start.cast_mut().cast(), iov_len };
        // SAFETY: a slot is used only while its bytes live.
        unsafe { self.ring.submitter().register_buffers_update(0, &[slot], None) }.unwrap();
    }
}

/// Times filling a `Vec` and writing it. Under `keep` it is a fresh one each time.
fn time_writes(
    group: &mut BenchmarkGroup<'_, WallTime>,
    name: &str,
    (length, reuse): (usize, Reuse),
    mut write: impl FnMut(Vec<u8>) -> Vec<u8>,
) {
    let mut message = Vec::new();
    group.bench_function(name, |bencher| {
        bencher.iter(|| {
            message.resize(length, 1);
            message = write(mem::take(&mut message));
            if reuse == Reuse::Keep { message = Vec::new() } else { message.clear() }
        });
    });
}

fn compare_writes(group: &mut BenchmarkGroup<'_, WallTime>, sink: &File, case @ (length, reuse): (usize, Reuse)) {
    let mut writer = Writer::new(sink);
    let domain = Domain::io_uring(&writer.ring, Options::new().reuse(reuse)).unwrap();
    time_writes(group, "rdmalloc", case, |message| {
        let message = domain.register(message).unwrap();
        writer.write_fixed(&message, message.keys().buffer_index());
        message.into_inner()
    });
    domain.close().unwrap();

    writer.ring.submitter().register_buffers_sparse(1).unwrap();
    time_writes(group, "register each time", case, |message| {
        writer.fill_slot(Some(&message));
        writer.write_fixed(&message, 0);
        writer.fill_slot(None);
        message
    });

    let mut pool = vec![1; length];
    writer.fill_slot(Some(&pool));
    time_writes(group, "copy into a fixed pool", case, |message| {
        pool.copy_from_slice(&message);
        writer.write_fixed(&pool, 0);
        message
    });
    writer.fill_slot(None);

    time_writes(group, "no fixed buffer", case, |message| {
        writer.perform(&Write::new(writer.sink, message.as_ptr(), length as u32).build(), &message);
        message
    });
}

/// The kernel reads no byte for /dev/null, as for a device with DMA. For a file in memory it copies them all.
fn writes(criterion: &mut Criterion) {
    // SAFETY: the descriptor is new, and a failure shows in the first write.
    let in_memory = unsafe { File::from_raw_fd(libc::memfd_create(c"sink".as_ptr(), 0)) };
    for (name, sink) in [("null", File::create("/dev/null").unwrap()), ("memfd", in_memory)] {
        for (pattern, reuse) in [("reused, revoke", Reuse::Revoke), ("fresh, keep", Reuse::Keep)] {
            for kib in [64, 1024] {
                let mut group = criterion.benchmark_group(format!("write to {name}, {kib} KiB, {pattern}"));
                compare_writes(&mut group, &sink, (kib << 10, reuse));
            }
        }
    }
}

criterion_group!(benches, round_trips, writes);
criterion_main!(benches);
