//! A warm acquire and release, beside UCX's cache. A hit reaches no device, so both only count.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use criterion::{Criterion, criterion_group, criterion_main};
use rdmalloc_benches::{Library, Malloc};

const BUFFERS: usize = 1024;
const BUFFER_LENGTH: usize = 256 << 10;
const MESSAGE_LENGTH: usize = 4 << 10;

type Pointer = *mut c_void;

#[link(name = "ucx_cache", kind = "static")]
unsafe extern "C" {
    /// The device's count. Only this thread touches it.
    safe static registrations: AtomicI64;
    safe fn ucx_open(max_regions: usize) -> Pointer;
}

#[link(name = "ucs")]
#[link(name = "ucm")]
unsafe extern "C" {
    fn ucs_rcache_get(
        cache: Pointer,
        addr: Pointer,
        length: usize,
        prot: c_int,
        arg: Pointer,
        region: &mut Pointer,
    ) -> i8;
    fn ucs_rcache_region_put(cache: Pointer, region: Pointer);
}

// From rdmalloc.h. Options may end after any field.
const LOCAL_WRITE: c_uint = 1;
const POLICIES: [(&str, u32); 2] = [("rdmalloc revoke", 1), ("rdmalloc keep", 2)];
type Lease = [u64; 8];

#[repr(C)]
struct Options {
    size: usize,
    reuse: u32,
    flags: u32,
}

#[repr(C)]
struct Backend {
    size: usize,
    reg: extern "C" fn(Pointer, Pointer, usize, c_uint, Pointer) -> c_int,
    dereg: extern "C" fn(Pointer, Pointer) -> c_int,
}

extern "C" fn reg(_context: Pointer, _addr: Pointer, _length: usize, _access: c_uint, _keys: Pointer) -> c_int {
    registrations.fetch_add(1, Relaxed);
    0
}

extern "C" fn dereg(_context: Pointer, _keys: Pointer) -> c_int {
    0
}

/// Warms the cache with each buffer, then times hits that stride through them.
fn time_hits(criterion: &mut Criterion, name: &str, heap: Malloc, acquire_and_release: impl Fn(Pointer, usize)) {
    let buffers: [Pointer; BUFFERS] = std::array::from_fn(|_| (heap.malloc)(BUFFER_LENGTH));
    buffers.iter().for_each(|&buffer| acquire_and_release(buffer, BUFFER_LENGTH));
    let warm = registrations.load(Relaxed);

    let mut index = 0;
    criterion.benchmark_group("warm acquire and release").bench_function(name, |bencher| {
        bencher.iter(|| {
            index = (index + 389) % BUFFERS;
            acquire_and_release(buffers[index].wrapping_byte_add(MESSAGE_LENGTH), MESSAGE_LENGTH);
        });
    });
    assert_eq!(registrations.load(Relaxed), warm, "{name} missed while it was timed");
}

fn rdmalloc(criterion: &mut Criterion) {
    type Open = unsafe extern "C" fn(&Backend, *const c_void, &Options, &mut Pointer) -> c_int;
    type Acquire = unsafe extern "C" fn(Pointer, Pointer, usize, c_uint, *mut Lease) -> c_int;
    type Release = unsafe extern "C" fn(*mut Lease);
    static BACKEND: Backend = Backend { size: size_of::<Backend>(), reg, dereg };

    let library = Library::rdmalloc();
    // SAFETY: the types are those of rdmalloc.h.
    let (open, acquire, release): (Open, Acquire, Release) = unsafe {
        (
            library.function(c"rdmalloc_domain_open"),
            library.function(c"rdmalloc_acquire"),
            library.function(c"rdmalloc_release"),
        )
    };
    for (name, reuse) in POLICIES {
        let (options, mut domain) = (Options { size: size_of::<Options>(), reuse, flags: 0 }, null_mut());
        // SAFETY: the callbacks use no context.
        assert_eq!(unsafe { open(&BACKEND, null(), &options, &mut domain) }, 0);
        time_hits(criterion, name, library.malloc(), |addr, length| {
            let mut lease = std::mem::MaybeUninit::uninit();
            // SAFETY: the domain stays open, and the lease is released once, after it was filled.
            unsafe {
                assert_eq!(acquire(domain, addr, length, LOCAL_WRITE, lease.as_mut_ptr()), 0);
                release(lease.as_mut_ptr());
            }
        });
    }
}

fn ucx(criterion: &mut Criterion) {
    let cache = ucx_open(usize::MAX);
    time_hits(criterion, "UCX", Library::glibc().malloc(), |addr, length| {
        let (prot, mut region) = (libc::PROT_READ | libc::PROT_WRITE, null_mut());
        // SAFETY: the cache stays open, and the region is put once, after it was got.
        unsafe {
            assert_eq!(ucs_rcache_get(cache, addr, length, prot, null_mut(), &mut region), 0);
            ucs_rcache_region_put(cache, region);
        }
    });
}

criterion_group!(benches, rdmalloc, ucx);
criterion_main!(benches);
