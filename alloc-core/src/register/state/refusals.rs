//! What a domain has learned from its backend's refusals.

use super::domain::Domain;
use super::registry::Registry;
use crate::os::Extent;
use crate::register::types::Access;

#[derive(Default)]
pub struct Refusals {
    /// The fewest bytes in all that the backend has had no room for.
    no_room_for: Option<usize>,
    /// The longest range whose EINVAL was shown to mean a lack of pages.
    pub longest_cured: usize,
    /// The latest ranges whose EINVAL an eviction did not cure.
    incurable: [Option<(Extent, Access)>; 16],
}

impl Refusals {
    pub fn has_lacked_room(&self) -> bool {
        self.no_room_for.is_some()
    }

    /// Whether a request has a part that is refused however much room there is.
    pub fn is_incurable(&self, range: Extent, access: Access) -> bool {
        self.incurable.iter().flatten().any(|&(part, rights)| range.contains(part) && rights == access)
    }

    pub fn note_incurable(&mut self, part: Extent, access: Access) {
        self.incurable.rotate_right(1);
        self.incurable[0] = Some((part, access));
    }

    /// Forgets what was thought incurable within a range.
    #[inline]
    pub fn forget_within(&mut self, range: Extent) {
        // The entries are at the front, so a domain that has none looks at one.
        let mut index = 0;
        while let Some(&Some((part, _))) = self.incurable.get(index) {
            if range.contains(part) {
                self.incurable[index] = None;
                self.incurable[index..].rotate_left(1);
            } else {
                index += 1;
            }
        }
    }
}

impl Domain {
    pub(in crate::register) fn refusals<'a>(&'a self, registry: &'a Registry) -> &'a Refusals {
        &self.book.get(registry).refusals
    }

    pub(in crate::register) fn refusals_mut<'a>(&'a self, registry: &'a mut Registry) -> &'a mut Refusals {
        &mut self.book.get_mut(registry).refusals
    }

    /// The most bytes that its backend is known to take.
    pub(in crate::register) fn proven_bytes(&self, registry: &Registry) -> usize {
        self.usage(registry).events.peak_pinned_bytes
    }

    /// The fewest that it is known to refuse. A refusal of less than it has taken was for some other reason.
    pub(in crate::register) fn ceiling(&self, registry: &Registry) -> Option<usize> {
        self.refusals(registry).no_room_for.filter(|&bytes| bytes > self.proven_bytes(registry))
    }

    /// Notes that its backend has no room for a new region over this range.
    pub(in crate::register) fn note_no_room(&self, registry: &mut Registry, range: Extent) {
        let bytes = self.usage(registry).pinned_bytes.saturating_add(self.setup(registry).device.pinning.bytes(range));
        let least = bytes.min(self.ceiling(registry).unwrap_or(usize::MAX));
        self.refusals_mut(registry).no_room_for = Some(least);
    }
}
