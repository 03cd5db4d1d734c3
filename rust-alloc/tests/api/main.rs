//! The crate's interface, with rdmalloc as the global allocator.

mod adopted;
mod attached_pools;
mod buffers;
mod cancellation;
mod domains;
mod exposure;
mod inspection;
mod kinds;
mod leases;
mod peers;
mod pools;
#[cfg(feature = "bytes")]
mod readers;
mod recorder;
mod rings;
mod several_domains;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;
