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
    /// Whether an eviction has ever cured an EINVAL.
    pub has_been_full: bool,
    streak: Streak,
}

/// The EINVALs since the last sign of a limit.
#[derive(Default)]
struct Streak {
    /// How many of them an eviction did not cure, and how many have come once those were too many.
    futile: usize,
    doubted: usize,
    /// The most that was registered at any of them: the domain's bytes, and the process's regions and bytes.
    own_bytes: usize,
    regions: usize,
    bytes: usize,
}

impl Refusals {
    pub fn has_lacked_room(&self) -> bool {
        self.no_room_for.is_some()
    }

    /// Whether a request has a part that is refused however much room there is.
    pub fn is_incurable(&self, range: Extent, access: Access) -> bool {
        self.incurable.iter().flatten().any(|&(part, rights)| range.contains(part) && rights == access)
    }

    /// For an eviction that cured nothing.
    pub fn note_futile(&mut self) {
        self.streak.futile += 1;
    }

    pub fn note_incurable(&mut self, part: Extent, access: Access) {
        self.note_futile();
        self.incurable.rotate_right(1);
        self.incurable[0] = Some((part, access));
    }

    /// Counts an EINVAL, and says whether so many evictions have cured nothing that the next needs evidence of a limit.
    /// Other processes may fill the device unseen, so one is let through ever more rarely.
    pub fn doubts(&mut self) -> bool {
        const PATIENCE: usize = 4;
        let Streak { futile, doubted, .. } = &mut self.streak;
        *doubted += usize::from(*futile >= PATIENCE);
        *futile >= PATIENCE && !(*doubted >= PATIENCE && doubted.is_power_of_two())
    }

    /// For an EINVAL that an eviction has cured. Another process may have taken the room that was made for others in vain.
    pub fn note_cured(&mut self) {
        (self.incurable, self.has_been_full, self.streak) = (Default::default(), true, Streak::default());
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

    /// Notes how much is registered at an EINVAL.
    pub(in crate::register) fn note_load(&self, registry: &mut Registry) {
        let (own_bytes, total) = (self.usage(registry).pinned_bytes, *registry.total());
        let streak = &mut self.refusals_mut(registry).streak;
        streak.own_bytes = streak.own_bytes.max(own_bytes);
        (streak.regions, streak.bytes) = (streak.regions.max(total.regions), streak.bytes.max(total.pinned_bytes));
    }

    /// Whether one more region of this size stays within that, so that no limit explains its refusal.
    pub(in crate::register) fn has_had_room_for(&self, registry: &Registry, bytes: usize) -> bool {
        let (streak, total) = (&self.refusals(registry).streak, registry.total());
        self.usage(registry).pinned_bytes <= streak.own_bytes
            && total.regions < streak.regions
            && total.pinned_bytes + bytes <= streak.bytes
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
