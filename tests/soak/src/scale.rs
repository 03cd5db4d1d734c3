//! Each load at a usual size and at ten times that. Costs are processor time, and bytes of metadata.

use rdmalloc_core::heap;
use rdmalloc_core::os::KIB;
use rdmalloc_core::register::{self, Access, Device, Domain, Keys, Lease, Options, Reuse};
use rdmalloc_model::sandbox;
use rdmalloc_model::script::Dice;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::Barrier;

/// What ten times the load may cost. Beyond ten is room for caches that no longer hold it.
const MOST: f64 = 20.0;

type Load = (&'static str, usize, fn(usize));

const LOADS: [Load; 7] = [
    ("small blocks", 200_000, |count| churn(count, |dice| 16 + dice.below(200), |_| {})),
    ("large blocks", 5_000, |count| churn(count, |dice| 128 * KIB + dice.below(256 * KIB), |_| {})),
    ("regions on small blocks", 10_000, |count| regions(count, 256, Reuse::Revoke)),
    ("regions on large blocks", 2_000, |count| regions(count, 128 * KIB, Reuse::Revoke)),
    ("kept regions", 2_000, |count| regions(count, 128 * KIB, Reuse::Keep)),
    ("leases held, over the budget", 2_000, leases),
    ("threads", 16, threads),
];

fn open(reuse: Reuse, fair_share: usize) -> &'static Domain {
    extern "C" fn reg(_: *mut c_void, _: *mut c_void, _: usize, _: c_uint, _: *mut Keys) -> c_int {
        0
    }
    extern "C" fn dereg(_: *mut c_void, _: *const Keys) -> c_int {
        0
    }
    let device = Device { fair_share, ..Device::new(reg, dereg, std::ptr::null_mut()) };
    // SAFETY: the functions do nothing.
    unsafe { Domain::open(device, &Options { reuse: Some(reuse), ..Options::default() }) }.unwrap()
}

fn acquire(domain: &'static Domain, block: *mut u8) -> Lease {
    domain.acquire(block, 16, Access::REMOTE_WRITE).unwrap()
}

/// Allocates blocks, replaces each about twice in random order, and frees them.
fn churn(count: usize, size: impl Fn(&mut Dice<'_>) -> usize, work: impl Fn(*mut u8)) {
    let (mut dice, mut blocks) = (Dice::Seeded(0), vec![std::ptr::null_mut(); count]);
    for step in 0..3 * count {
        let block = &mut blocks[if step < count { step } else { dice.below(count) }];
        // SAFETY: it is null or a block, which is replaced.
        unsafe { heap::free(*block) };
        *block = heap::allocate(size(&mut dice));
        work(*block);
    }
    // SAFETY: they are blocks.
    blocks.into_iter().for_each(|block| unsafe { heap::free(block) });
}

fn regions(count: usize, size: usize, reuse: Reuse) {
    let domain = open(reuse, usize::MAX);
    churn(count, |_| size, |block| (0..4).for_each(|_| acquire(domain, block).release()));
}

/// One lease lies in a slot, so each search for something to evict finds a region, and has to pass it over.
fn leases(count: usize) {
    let (domain, first) = (open(Reuse::Revoke, 100), heap::allocate(256));
    acquire(domain, first).release();
    let blocks = [first].into_iter().chain((0..count).map(|_| heap::allocate(256)));
    blocks.map(|block| acquire(domain, block)).collect::<Vec<_>>().into_iter().rev().for_each(Lease::release);
}

fn threads(count: usize) {
    let (domain, all) = (open(Reuse::Revoke, usize::MAX), Barrier::new(count));
    let work = || {
        churn(100, |_| 256, |block| (0..20).for_each(|_| acquire(domain, block).release()));
        all.wait();
    };
    std::thread::scope(|scope| (0..count).for_each(|_| _ = scope.spawn(work)));
}

/// The least of three runs.
fn cost(load: fn(usize), count: usize) -> [f64; 2] {
    let once = || {
        rdmalloc_core::set("RDMALLOC_BACKGROUND", "off").unwrap();
        load(count);
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the time is writable.
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        [time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6, (register::stats().metadata_bytes / KIB) as f64]
    };
    (0..3).map(|_| sandbox::isolate(once).unwrap()).min_by(|a, b| a[0].total_cmp(&b[0])).unwrap()
}

pub fn run() {
    let is_in_proportion = |(name, count, load): Load| {
        let (usual, tenfold) = (cost(load, count), cost(load, 10 * count));
        let [time, metadata] = [0, 1].map(|index| tenfold[index] / usual[index]);
        println!(
            "{name:30}{count:>7}: {:6.1} ms, and tenfold {time:4.1} times that; metadata {metadata:4.1} times",
            usual[0]
        );
        time <= MOST && metadata <= MOST
    };
    assert!(!LOADS.map(is_in_proportion).contains(&false), "some costs are out of proportion");
}
