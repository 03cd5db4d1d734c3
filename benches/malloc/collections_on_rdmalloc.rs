//! The collections workload with rdmalloc as the global allocator.

mod collections;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

fn main() {
    collections::main(&HEAP);
}
