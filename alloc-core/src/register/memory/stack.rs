//! The calling thread's stack, all of which stays on its pages for as long as a lease on any of it may last.

use crate::os::{Extent, KIB, errno, pages};
use core::mem::MaybeUninit;
use core::ptr;

#[derive(Clone, Copy)]
pub struct Stack {
    /// All that it may grow to.
    pub bounds: Extent,
    /// From here up it is mapped. That leaves room for some deeper frames.
    pub floor: usize,
}

impl Stack {
    /// `None` unless a range lies in the frames of this function's callers. It allocates, so no lock may be held.
    pub fn around(range: Extent) -> Option<Self> {
        /// Spares most other memory the question, for which the main thread reads /proc.
        const DEEPEST: usize = 1 << 30;
        let probe = 0u8;
        let here = (&raw const probe).addr() & !(pages::size() - 1);
        let bounds = range.start.checked_sub(here).filter(|&depth| depth < DEEPEST).and_then(|_| own_bounds())?;
        // The main thread's is mapped only as far as it has been used.
        let floors = [256 * KIB, 64 * KIB, 0].map(|margin| here.saturating_sub(margin).max(bounds.start));
        let mut floors = floors.into_iter().filter(|_| bounds.contains(Extent { start: here, ..range }));
        floors.find(|&start| pages::is_mapped(Extent { start, ..bounds })).map(|floor| Self { bounds, floor })
    }
}

fn own_bounds() -> Option<Extent> {
    let (mut attributes, mut start, mut length) = (MaybeUninit::uninit(), ptr::null_mut(), 0);
    // SAFETY: the first call initializes the attributes, if it succeeds.
    errno::preserved(|| unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then(|| {
            libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut length);
            libc::pthread_attr_destroy(attributes.as_mut_ptr());
            Extent::at(start.addr(), length)
        })
    })
}
