//! A warm round trip of the crate's leases and owned buffers, beside the C calls.

use std::ffi::{c_int, c_uint, c_void};
use std::hint::black_box;
use std::mem::{self, MaybeUninit};
use std::os::fd::AsRawFd;
use std::ptr::{null, null_mut};

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, criterion_group, criterion_main};
use io_uring::IoUring;
use rdmalloc::{Domain, Options};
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

criterion_group!(benches, round_trips);
criterion_main!(benches);
