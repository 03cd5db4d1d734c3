//! Small malloc and free, beside glibc's.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use rdmalloc_benches::{Library, Malloc};

fn allocate_then_free<const BLOCKS: usize>(criterion: &mut Criterion) {
    let heaps = [("rdmalloc", Library::rdmalloc().malloc()), ("glibc", Library::glibc().malloc())];
    assert_ne!(heaps[0].1.malloc as usize, heaps[1].1.malloc as usize, "librdmalloc.so has no malloc of its own");

    let mut group = criterion.benchmark_group(format!("malloc and free, {BLOCKS} at a time"));
    group.throughput(Throughput::Elements(BLOCKS as u64));
    for size in [16, 128, 1024] {
        for (name, Malloc { malloc, free }) in heaps {
            let mut blocks = [std::ptr::null_mut(); BLOCKS];
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                bencher.iter(|| {
                    blocks.fill_with(|| malloc(black_box(size)));
                    // SAFETY: each block is this heap's, and is freed once.
                    blocks.iter().for_each(|&block| unsafe { free(block) });
                });
            });
        }
    }
    group.finish();
}

criterion_group!(benches, allocate_then_free::<1>, allocate_then_free::<1000>);
criterion_main!(benches);
