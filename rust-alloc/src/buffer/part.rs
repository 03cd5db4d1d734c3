//! Owned pieces of one buffer.

use super::held::{Held, as_slices, debug_by_memory};
use super::{Buffer, BufferMut, InFlight, Memory, Registered};
use crate::Keys;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Some of a buffer's elements, which no other part has. The buffer lives until its last part is gone.
///
/// The parts of a [`Registered`] buffer share its lease. A part is a [`Buffer`] itself, so it can be
/// [exposed](crate::Domain::expose) with a key that covers nothing else.
///
/// ```
/// use rdmalloc::Part;
///
/// let (mut header, mut body) = Part::new(vec![0u8; 4096]).into_split(64);
/// std::thread::spawn(move || body.fill(2)).join().unwrap();
/// header.fill(1);
///
/// let message = header.into_whole().expect("the other part is gone");
/// assert_eq!(message[63..65], [1, 2]);
/// ```
pub struct Part<B: Buffer> {
    memory: Memory<B::Element>,
    whole: Whole<B>,
}

/// What a [`Part`] holds besides its memory.
pub struct Whole<B: Buffer>(Arc<Held<B>>);

impl<B: Buffer> Whole<B> {
    pub(super) fn owner(&self) -> &B::Owner {
        self.0.owner()
    }
}

// SAFETY: a part has its own elements alone; any part may read the owner, or be the one that drops it.
unsafe impl<B: Buffer + Send + Sync> Send for Part<B> {}
// SAFETY: as above.
unsafe impl<B: Buffer + Send + Sync> Sync for Part<B> {}

impl<B: Buffer> Part<B> {
    /// The one part that has all the buffer's elements.
    pub fn new(buffer: B) -> Self {
        let whole = Held::new(buffer);
        Self { memory: Memory { capacity: whole.memory().len, ..*whole.memory() }, whole: Whole(Arc::new(whole)) }
    }

    pub(super) fn whole(&self) -> &Whole<B> {
        &self.whole
    }

    /// Takes the first `len` elements away as a part of their own, and keeps the rest.
    ///
    /// # Panics
    /// If it has fewer than that.
    #[must_use]
    #[track_caller]
    pub fn take_front(&mut self, len: usize) -> Self {
        let Memory { start, len: had, .. } = self.memory;
        assert!(len <= had, "cannot split {had} elements at {len}");
        // SAFETY: that is within the buffer, or at its end.
        self.memory = Memory { start: unsafe { start.add(len) }, len: had - len, capacity: had - len };
        Self { memory: Memory { start, len, capacity: len }, whole: Whole(Arc::clone(&self.whole.0)) }
    }

    /// Splits it in two.
    ///
    /// # Panics
    /// If `middle` is beyond its length.
    #[must_use]
    #[track_caller]
    pub fn into_split(mut self, middle: usize) -> (Self, Self) {
        (self.take_front(middle), self)
    }

    /// Splits it into parts of `len` elements, of which the last may be shorter.
    ///
    /// # Panics
    /// If `len` is zero.
    #[track_caller]
    pub fn into_chunks(self, len: usize) -> impl Iterator<Item = Self> {
        assert!(len > 0, "a chunk needs at least one element");
        let mut rest = Some(self).filter(|all| !all.is_empty());
        std::iter::from_fn(move || match &mut rest {
            Some(rest) if rest.len() > len => Some(rest.take_front(len)),
            _ => rest.take(),
        })
    }

    /// Joins it to the part that follows it.
    ///
    /// # Errors
    /// Both come back unless `next` begins, in the same buffer, where this ends.
    pub fn join(mut self, next: Self) -> Result<Self, (Self, Self)> {
        let follows = Arc::ptr_eq(&self.whole.0, &next.whole.0) && self.as_ptr_range().end == next.as_ptr();
        if !follows {
            return Err((self, next));
        }
        self.memory.len += next.len();
        self.memory.capacity = self.memory.len;
        Ok(self)
    }

    /// Gives back the whole buffer.
    ///
    /// # Errors
    /// The part comes back while any other part of the buffer lives.
    pub fn into_whole(self) -> Result<B, Self> {
        let memory = self.memory;
        Arc::try_unwrap(self.whole.0).map(Held::into_inner).map_err(|whole| Self { memory, whole: Whole(whole) })
    }
}

impl<B: Buffer> Part<Registered<B>> {
    /// The keys of the whole buffer's region, which has no remote rights.
    #[inline]
    #[must_use]
    pub fn keys(&self) -> Keys {
        self.whole.owner().0.keys()
    }

    /// Hands this part to the device, for a transfer that you are about to post.
    #[inline]
    pub fn in_flight(self) -> InFlight<Self> {
        InFlight::new(self.keys(), self)
    }
}

impl<B: Buffer> Deref for Part<B> {
    type Target = [B::Element];

    #[inline]
    fn deref(&self) -> &Self::Target {
        // SAFETY: they are initialized, live as long as `whole`, and are no other part's.
        unsafe { &*self.memory.elements() }
    }
}

impl<B: BufferMut> DerefMut for Part<B> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        // SAFETY: as in `deref`, and `BufferMut`'s promise.
        unsafe { &mut *self.memory.elements() }
    }
}

as_slices!(Part);
debug_by_memory!(Part, |this| &this.memory);
debug_by_memory!(Whole, |this| this.0.memory());

// SAFETY: the whole stays apart while any part's owner lives or is leaked, and parts do not overlap.
unsafe impl<B: Buffer> Buffer for Part<B> {
    type Element = B::Element;
    type Owner = Whole<B>;
    const IS_WRITABLE: bool = B::IS_WRITABLE;

    #[inline]
    fn into_parts(self) -> (Memory<B::Element>, Whole<B>) {
        (self.memory, self.whole)
    }

    #[inline]
    unsafe fn from_parts(memory: Memory<B::Element>, whole: Whole<B>) -> Self {
        Self { memory, whole }
    }
}
// SAFETY: as the whole.
unsafe impl<B: BufferMut> BufferMut for Part<B> {}
