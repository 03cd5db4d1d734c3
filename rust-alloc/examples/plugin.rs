//! rdmalloc as the allocator of a library that is loaded with `dlopen`, as a Python extension is.
//!
//! The library's `Vec`s are rdmalloc's, and the host's `malloc` stays its own.

use rdmalloc::{Domain, Options};
use std::io;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

/// Moves one `Vec` in and out of a domain, and returns how many registrations that took, or -1.
#[unsafe(no_mangle)]
pub extern "C" fn registrations_for(round_trips: u32) -> i64 {
    let count = || -> io::Result<u64> {
        let domain = Domain::io_uring(io_uring::IoUring::new(2)?, Options::new())?;
        let mut samples = vec![1f32; 1 << 16];
        for _ in 0..round_trips {
            samples = domain.register(samples)?.into_inner();
        }
        Ok(domain.stats()?.registrations)
    };
    count().inspect_err(|error| eprintln!("plugin: {error}")).map_or(-1, u64::cast_signed)
}
