//! Each load at a usual size and at ten times that. Costs are processor time, and bytes of metadata.

use rdmalloc_core::heap;
use rdmalloc_core::os::{KIB, MIB, pages};
use rdmalloc_core::register::{
    self, Access, Device, Domain, Flags, Foreign, Keys, Lease, Mode, Options, Pool, PoolOptions, Reuse,
};
use rdmalloc_model::sandbox;
use rdmalloc_model::script::Dice;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::Barrier;

/// What ten times the load may cost. Beyond ten is room for caches that no longer hold it.
const MOST: f64 = 20.0;

type Load = (&'static str, usize, fn(usize));

const LOADS: [Load; 18] = [
    ("small blocks", 200_000, |count| churn(count, |dice| 16 + dice.below(200), |_| {})),
    ("large blocks", 5_000, |count| churn(count, |dice| 128 * KIB + dice.below(256 * KIB), |_| {})),
    ("regions on small blocks", 10_000, |count| regions(count, 256, Reuse::Revoke)),
    ("regions on large blocks", 2_000, |count| regions(count, 128 * KIB, Reuse::Revoke)),
    ("kept regions", 2_000, |count| regions(count, 128 * KIB, Reuse::Keep)),
    ("leases held, over the budget", 2_000, leases),
    ("threads", 16, threads),
    ("regions on one freed block", 4_000, regions_on_one_block),
    ("leases on one range", 4_000, leases_on_one_range),
    ("regions that overlap", 4_000, overlapping_regions),
    ("spans under a kept region", 12_000, spans_under_a_kept_region),
    ("holes in a pool", 20_000, holes_in_a_pool),
    ("pinned parts of free memory", 400, pinned_parts),
    ("domains", 100, domains),
    ("domains, past 16,384 regions", 400, domains_among_many_regions),
    ("domains that defer", 400, deferring_domains),
    ("queries of one block", 4_000, queries),
    ("leases on one vast block", 2_000, leases_on_a_vast_block),
];

/// With debug assertions each trim validates every region, so these are for a build without them.
const TRIMMING_LOADS: [Load; 1] = [("trims among stranded regions", 400, stranded_regions)];

fn open(reuse: Reuse, fair_share: usize) -> &'static Domain {
    open_with(&Options { reuse: Some(reuse), ..Options::default() }, fair_share, 0)
}

/// Each deregistration gives `errno`.
fn open_with(options: &Options, fair_share: usize, errno: c_int) -> &'static Domain {
    extern "C" fn reg(_: *mut c_void, _: *mut c_void, _: usize, _: c_uint, _: *mut Keys) -> c_int {
        0
    }
    extern "C" fn dereg(errno: *mut c_void, _: *const Keys) -> c_int {
        errno.addr() as c_int
    }
    let context = std::ptr::without_provenance_mut(errno as usize);
    let device = Device { fair_share, may_hide_pages: true, ..Device::new(reg, dereg, context) };
    // SAFETY: the functions do nothing.
    unsafe { Domain::open(device, options) }.unwrap()
}

fn acquire(domain: &'static Domain, block: *mut u8) -> Lease {
    domain.acquire(block, 16, Access::REMOTE_WRITE).unwrap()
}

/// Allocates blocks, replaces each about twice in random order, and frees them.
fn churn(count: usize, size: impl Fn(&mut Dice<'_>) -> usize, work: impl Fn(*mut u8)) {
    let (mut dice, mut blocks) = (Dice::Seeded(0), vec![std::ptr::null_mut(); count]);
    for step in 0..3 * count {
        let block = &mut blocks[if step < count { step } else { dice.below(count) }];
        free(*block);
        *block = heap::allocate(size(&mut dice));
        work(*block);
    }
    blocks.into_iter().for_each(free);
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

fn free(block: *mut u8) {
    // SAFETY: each caller passes null, or a block that it has done with.
    unsafe { heap::free(block) }
}

fn regions_on_one_block(count: usize) {
    let block = heap::allocate(count * 4 * KIB);
    exact_leases(block, count, 4 * KIB).for_each(Lease::release);
    free(block);
}

/// The stack is not cached, so each lease has a region of its own.
fn leases_on_one_range(count: usize) {
    let (domain, mut bytes) = (open(Reuse::Revoke, usize::MAX), [0; 16]);
    (0..count).map(|_| acquire(domain, bytes.as_mut_ptr())).collect::<Vec<_>>().into_iter().for_each(Lease::release);
}

/// A remote key to static data is exact, so each length has its own.
fn overlapping_regions(count: usize) {
    static mut DATA: [u8; 64 * KIB] = [0; _];
    let domain = open(Reuse::Revoke, usize::MAX);
    (1..=count)
        .for_each(|length| domain.acquire((&raw const DATA).cast(), length, Access::REMOTE_READ).unwrap().release());
}

fn spans_under_a_kept_region(count: usize) {
    let domain = open(Reuse::Keep, usize::MAX);
    for _ in 0..count {
        let message = heap::allocate(8 * KIB);
        domain.acquire(message, 8 * KIB, Access::LOCAL_WRITE).unwrap().release();
        free(message);
        heap::allocate(8 * KIB);
    }
}

fn holes_in_a_pool(count: usize) {
    let options = PoolOptions { initial_bytes: count * 8 * KIB, ..PoolOptions::default() };
    let pool = Pool::open(open(Reuse::Revoke, usize::MAX), &options).unwrap();
    let allocate = |length| pool.allocate(length, 0).unwrap().0.as_ptr();
    (0..count).map(|_| allocate(4 * KIB)).collect::<Vec<_>>().into_iter().step_by(2).for_each(free);
    (0..count / 2).for_each(|_| _ = allocate(8 * KIB));
}

/// Other code's regions go one by one, and after each a large `free` releases what it has kept.
fn pinned_parts(count: usize) {
    let block = heap::allocate(count * 128 * KIB + 32 * MIB);
    let regions: Vec<_> = (0..count).map(|index| Foreign::hold(block.wrapping_add(index * 128 * KIB), 64)).collect();
    free(block);
    register::trim();
    for region in regions {
        drop(region);
        free(heap::allocate(8 * MIB));
    }
}

fn domains(count: usize) {
    let domains: Vec<_> = (0..count).map(|_| open(Reuse::Revoke, usize::MAX)).collect();
    for domain in domains.iter().cycle().take(100 * count) {
        let block = heap::allocate(128 * KIB);
        acquire(domain, block).release();
        free(block);
    }
}

/// Only the larger load has more regions than may split mappings.
fn domains_among_many_regions(count: usize) {
    let domains: Vec<_> = (0..count).map(|_| open(Reuse::Revoke, usize::MAX)).collect();
    domains.iter().cycle().take(10 * count).for_each(|domain| acquire(domain, heap::allocate(64)).release());
}

/// Their idle regions fill the budget but for two pages, so each acquire of another domain's has to evict.
fn deferring_domains(count: usize) {
    rdmalloc_core::set("RDMALLOC_TOTAL_BYTES", &((count + 2) * pages::size()).to_string()).unwrap();
    let options = Options { flags: Flags { defer: true, ..Flags::default() }, ..Options::default() };
    (0..count).for_each(|_| acquire(open_with(&options, usize::MAX, 0), heap::allocate(64)).release());
    let domain = open(Reuse::Revoke, usize::MAX);
    (0..20 * count).for_each(|_| acquire(domain, heap::allocate(64)).release());
}

fn exact_leases(block: *mut u8, count: usize, stride: usize) -> impl Iterator<Item = Lease> {
    let (domain, exact) = (open(Reuse::Revoke, usize::MAX), Mode { exact: true, ..Mode::default() });
    let parts = (0..count).map(move |part| block.wrapping_add(part * stride));
    parts.map(move |part| domain.acquire_with(part, 16, Access::REMOTE_READ, exact).unwrap())
}

fn queries(count: usize) {
    let block = heap::allocate(MIB);
    exact_leases(block, count, 16).for_each(Lease::release);
    (0..count).for_each(|_| assert_eq!(register::query(block).unwrap().regions as usize, count));
}

fn stranded_regions(count: usize) {
    let domain = open_with(&Options::default(), usize::MAX, libc::EIO);
    for _ in 0..count {
        let block = heap::allocate(128 * KIB);
        acquire(domain, block).release();
        free(block);
    }
    (0..count).for_each(|_| _ = register::trim());
}

/// The freed block sheds its pages while the leases end one by one.
fn leases_on_a_vast_block(count: usize) {
    let block = heap::allocate(count * 128 * KIB);
    let leases: Vec<_> = exact_leases(block, count, 128 * KIB).collect();
    free(block);
    leases.into_iter().for_each(Lease::release);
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
    let is_in_proportion = |&(name, count, load): &Load| {
        let (usual, tenfold) = (cost(load, count), cost(load, 10 * count));
        let [time, metadata] = [0, 1].map(|index| tenfold[index] / usual[index]);
        println!(
            "{name:30}{count:>7}: {:6.1} ms, and tenfold {time:4.1} times that; metadata {metadata:4.1} times",
            usual[0]
        );
        time <= MOST && metadata <= MOST
    };
    let loads: &[Load] = if cfg!(debug_assertions) { &LOADS } else { &TRIMMING_LOADS };
    assert!(loads.iter().filter(|load| !is_in_proportion(load)).count() == 0, "some costs are out of proportion");
}
