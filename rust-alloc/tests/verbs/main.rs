//! The `rdma-sys` feature. tests/rust/run gives the ignored tests a device.

mod layouts;
#[path = "../../examples/rdma_sys/link.rs"]
mod link;
mod transfers;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;
