//! The rules for regions and leases.

use super::call::Request;
use super::{Block, Key, Lease, Oracle, Region, Reusable, forbid, strike_out, whole_pages};
use rdmalloc_core::os::Extent;
use rdmalloc_core::register::{Access, Keys, Limits, Mode};

impl Region {
    /// Whether the running call made it to try the first pages of a new chunk, which has no region of its own yet.
    pub fn has_just_probed(&self, chunk: Extent) -> bool {
        self.may_be_probe && self.extent.start == chunk.start && self.made_in == super::call::current().number
    }

    /// What it is once its deregistration has been refused.
    fn left_after(self, errno: i32) -> Self {
        let (call, is_not_yet) = (super::call::current(), errno == libc::EAGAIN);
        // A pool goes on using its region, unless it is undoing the call that made that, or can leave it to progress.
        let is_pools_call = call.request.is_some_and(|request| request.reusable == self.reusable);
        let is_undone = !is_pools_call || self.made_in == call.number;
        let is_spent = !self.is_of_pool() || is_undone || (is_not_yet && call.name != "pool_close");
        Self { is_spent, is_delayed: is_spent && is_not_yet, is_stranded: is_spent && !is_not_yet, ..self }
    }
}

impl Oracle {
    pub fn regions_of(&self, device: usize) -> impl Iterator<Item = &Region> {
        self.regions.iter().filter(move |region| region.key.device == device)
    }

    /// Whether a pool still has the chunk that a region was made for, in any domain.
    pub fn has_chunk_of(&self, region: &Region) -> bool {
        let is_probe_of =
            |chunk: Extent| region.may_be_probe && chunk.start == region.extent.start && chunk.contains(region.extent);
        let mut chunks = self.regions.iter().filter(|it| it.is_of_pool() && it.reusable == region.reusable);
        chunks.any(|chunk| chunk.extent == region.extent || is_probe_of(chunk.extent))
    }

    /// Whether its memory is a pool's mapping, which the heap neither counts nor describes.
    pub fn is_off_heap(&self, block: &Block) -> bool {
        block.pool.is_some_and(|pool| self.pools_off_heap.contains(&pool))
    }

    pub fn leases_on(&self, key: Key) -> impl Iterator<Item = &Lease> {
        self.leases.iter().filter(move |lease| lease.key == key)
    }

    pub fn is_idle(&self, region: &Region) -> bool {
        !region.is_stranded && !region.is_delayed && !region.is_of_pool() && self.leases_on(region.key).next().is_none()
    }

    /// The regions of a device that share a page with a range.
    pub fn regions_on(&self, device: usize, range: Extent) -> impl Iterator<Item = &Region> {
        self.regions_of(device).filter(move |region| region.extent.overlaps(whole_pages(range)))
    }

    /// Whether one of those cannot be deregistered, or among threads may just have been such a one.
    pub fn is_in_the_way(&self, device: usize, range: Extent) -> bool {
        self.setup.concurrent || self.regions_on(device, range).any(|region| !self.is_idle(region))
    }

    pub fn pinned_bytes<'a>(regions: impl Iterator<Item = &'a Region>) -> usize {
        regions.filter(|region| !region.is_on_demand).map(|region| whole_pages(region.extent).len()).sum()
    }

    pub fn register(&mut self, region: Region, request: &Request, limits: Limits) {
        assert!(
            region.is_of_pool() || region.extent.contains(request.range),
            "{region:x?} does not cover {request:x?}"
        );
        match request.reusable {
            Reusable::Never => assert!(
                request.bounds.contains(region.extent),
                "guarantees 4 and 5: {region:x?} reaches beyond {request:x?}"
            ),
            Reusable::AsLargeBlocks => {
                let small = self.blocks.iter().filter(|block| !block.is_large && block.extent.overlaps(region.extent));
                forbid(small, "guarantee 4: a kept remote key covers a small block", region);
            }
            // The chunk is in another domain already.
            Reusable::InPool(_) if self.has_chunk_of(&region) => {}
            Reusable::InPool(pool) => {
                // Its memory is as good as handed out, as a peer may write there.
                let chunk = Block { extent: region.extent, is_large: false, tag: 0, slot: 0, pool: Some(pool) };
                self.hand_out(chunk, chunk.extent);
                self.take_back(&chunk);
            }
            Reusable::Freely => {}
        }
        self.regions.push(region);
        let own = || self.regions_of(region.key.device);
        for (used, most, name) in [
            (Self::pinned_bytes(own()), limits.max_bytes, "max_bytes"),
            (own().count(), limits.max_regions, "max_regions"),
            (Self::pinned_bytes(self.regions.iter()), self.setup.total_bytes, "RDMALLOC_TOTAL_BYTES"),
        ] {
            assert!(most == 0 || used <= most, "{name} is {most}, and {region:x?} makes it {used}");
        }
    }

    /// When the backend is asked, and has this `outcome`.
    pub fn deregister(&mut self, key: Key, outcome: Result<(), i32>) {
        forbid(self.leases_on(key), "guarantee 3: a leased region was deregistered", key);
        assert!(self.regions.iter().any(|region| region.key == key), "{key:?} was deregistered twice");
        let region = strike_out(&mut self.regions, |region| region.key == key);
        if let Err(errno) = outcome {
            self.has_kept_a_chunk |= region.is_of_pool();
            self.regions.push(region.left_after(errno));
        }
    }

    /// When the hook is told, which `delays` the region unless it is still leased.
    pub fn hear_of_retirement(&mut self, key: Key, delays: bool) {
        let delays = delays && self.leases_on(key).next().is_none();
        let region = self.regions.iter_mut().find(|region| region.key == key);
        let region = region.unwrap_or_else(|| panic!("{key:?} was said to retire, and is not registered"));
        region.is_spent |= !region.is_of_pool();
        if delays {
            self.has_kept_a_chunk |= region.is_of_pool();
            *region = region.left_after(libc::EAGAIN);
        }
    }

    pub fn clone_lease(&mut self, original: u64, number: u64) {
        let lease = self.leases.iter_mut().find(|lease| lease.number == original).expect("it is listed");
        lease.is_cloned = true;
        let clone = Lease { number, ..lease.clone() };
        self.leases.push(clone);
    }

    pub fn begin_lease(&mut self, lease: Lease, keys: &Keys, access: Access, mode: Mode, is_stable: bool) {
        let shared = self.leases_on(lease.key).filter(|other| other.is_exact || lease.is_exact);
        forbid(shared, "an exact lease shares its key", &lease);
        let region = self.regions.iter_mut().find(|region| region.key == lease.key);
        let region = region.unwrap_or_else(|| panic!("{lease:x?} has a key that is not registered"));
        assert_eq!(Extent::at(keys.addr.addr(), keys.length), region.extent, "the keys misstate their region");
        assert!(region.extent.contains(lease.range), "{region:x?} does not cover {lease:x?}");
        assert!(!mode.exact || region.extent == lease.range, "{region:x?} is not exact for {lease:x?}");
        // Among threads, the news of a `realloc` may come after its memory has a new owner and region.
        assert!(!region.is_spent || self.setup.concurrent, "the spent {region:x?} serves {lease:x?}");
        assert!(!region.is_stale, "{region:x?} is of an earlier allocation, and serves {lease:x?}");
        // A kept region may serve a range across the blocks that it covers.
        region.is_spent |= !is_stable && region.reusable == Reusable::Never;
        if let Some(granted) = region.access {
            let optional = match access == access.or_more() {
                true => Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC,
                false => Access::LOCAL_WRITE,
            };
            let is_right = granted.bits() & (access.bits() | !optional.bits()) == access.bits();
            assert!(is_right, "guarantee 4: {access:?} was asked, and {granted:?} given");
        }
        if mode.loose && region.reusable == Reusable::Never {
            // As under other code's region.
            (region.reusable, region.is_exact_fit) = (Reusable::Freely, true);
        }
        self.leases.push(lease);
    }

    pub fn lease(&self, number: u64) -> &Lease {
        let lease = self.leases.iter().find(|lease| lease.number == number).expect("it is listed");
        lease.witnesses.iter().for_each(|witness| witness.check("guarantee 3: memory under a lease changed"));
        lease
    }

    pub fn end_lease(&mut self, number: u64) -> Lease {
        self.lease(number);
        strike_out(&mut self.leases, |lease| lease.number == number)
    }

    /// For a lease that could not be revoked.
    pub fn resume_lease(&mut self, lease: Lease) {
        let region = self.regions.iter_mut().find(|region| region.key == lease.key);
        let region = region.unwrap_or_else(|| panic!("{lease:x?} is still held, and has no region"));
        // Its release tries again.
        (region.is_stranded, region.is_delayed) = (false, false);
        self.leases.push(lease);
    }
}
