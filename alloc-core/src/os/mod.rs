//! The lowest layer: system calls, locks, thread state, settings, and memory for metadata.

pub(crate) mod alarm;
mod atfork;
pub(crate) mod attributes;
pub mod avoided;
pub mod barrier;
pub mod clock;
pub mod errno;
mod error;
mod extent;
pub mod fork;
pub(crate) mod image;
mod isolated;
pub(crate) mod kernel;
pub mod launcher;
pub mod limits;
pub mod listener;
mod lock;
pub(crate) mod mappings;
pub mod meta;
mod mutex;
pub(crate) mod numa;
mod once;
pub mod order;
pub mod pages;
pub(crate) mod placed;
pub(crate) mod radix;
pub mod settings;
pub mod symbols;
pub(crate) mod sync;
pub mod text;
pub mod thread;
pub(crate) mod tls;
pub(crate) mod touched;
pub mod userfault;
pub(crate) mod worker;

pub use error::{Error, Limit};
pub use extent::Extent;
pub use isolated::Isolated;
pub use lock::{Guard, Lock};
pub(crate) use mutex::{Mutex, MutexGuard};
pub use once::Once;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// The heap's unit of address space: a whole number of pages on every supported machine.
pub const SLICE: usize = 64 * KIB;

/// Tells the compiler that the branch that calls this is rarely taken.
#[cold]
#[inline(always)]
pub(crate) fn unlikely() {}

/// The numbers of the bits that are set, the lowest first.
pub(crate) fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = core::num::NonZeroU64::new(word)?.trailing_zeros();
        word &= word - 1;
        Some(lowest as usize)
    })
}

/// The same for a bitmap of several words.
pub(crate) fn set_bits_in(words: impl IntoIterator<Item = u64>) -> impl Iterator<Item = usize> {
    words.into_iter().enumerate().flat_map(|(index, word)| set_bits(word).map(move |bit| index * 64 + bit))
}
