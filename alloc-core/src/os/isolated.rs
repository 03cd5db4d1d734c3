//! Statics that share no page with the program's.

use core::ops::Deref;

/// Wraps every mutable static. Linked into a program, rdmalloc's statics lie among the program's
/// own, which may be registered; after `ibv_fork_init` such pages are absent in a child.
#[cfg_attr(target_arch = "x86_64", repr(C, align(4096)))]
#[cfg_attr(not(target_arch = "x86_64"), repr(C, align(65536)))]
pub struct Isolated<T>(pub T);

impl<T> Deref for Isolated<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0
    }
}
