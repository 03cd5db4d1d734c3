//! A global allocator that keeps RDMA and io_uring registrations right.
