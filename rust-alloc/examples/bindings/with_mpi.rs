//! One heap for Rust and an MPI library: `mpirun -n 2 with_mpi`.
//!
//! The first rank sends fresh `Vec`s, which the library may register behind our back. The `override`
//! feature lets rdmalloc see that, and keep those pages in place for as long as the regions last.

use mpi::ffi;
use mpi::traits::{Communicator, Destination, Source};
use rdmalloc::inspect;
use std::ffi::c_void;

#[global_allocator]
static HEAP: rdmalloc::Rdmalloc = rdmalloc::Rdmalloc;

const ROUNDS: u64 = 8;
const WORDS: usize = 1 << 17;

fn main() {
    let universe = mpi::initialize().expect("MPI starts once");
    let world = universe.world();
    assert_eq!(world.size(), 2, "run it on two ranks");
    assert!(rdmalloc::watches_verbs(), "build.rs exports the watch");
    assert!(shares_the_heap(), "the library has a heap of its own");

    let mut watched = 0;
    for round in 0..ROUNDS {
        let mut message = vec![round; WORDS];
        if world.rank() == 0 {
            world.process_at_rank(1).send(&message[..]);
        } else {
            message.fill(u64::MAX);
            world.process_at_rank(0).receive_into(&mut message[..]);
            assert!(message.iter().all(|&word| word == round), "round {round} has old bytes");
        }
        watched += u64::from(inspect::query(message.as_ptr()).is_some_and(|span| span.foreign_regions > 0));
        drop(message);
        rdmalloc::trim();
    }
    println!("rank {}: one heap; the library registered {watched} of {ROUNDS} messages", world.rank());
}

/// Whether memory from the library's own `malloc` is rdmalloc's.
fn shares_the_heap() -> bool {
    let mut block: *mut c_void = std::ptr::null_mut();
    // SAFETY: MPI is running, an error would stop the job, and the block is freed once.
    unsafe {
        ffi::MPI_Alloc_mem(4096, ffi::RSMPI_INFO_NULL, (&raw mut block).cast());
        let span = inspect::query(block);
        ffi::MPI_Free_mem(block);
        span.is_some()
    }
}
