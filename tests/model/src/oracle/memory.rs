//! The rules for memory that is handed out, freed and released.

use super::{Block, Oracle, Reusable, Witness, call, forbid, strike_out, whole_pages};
use rdmalloc_core::os::{Extent, SLICE};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

impl Witness {
    /// The word at an address in a block. Its value depends on nothing else, so writers never disagree.
    pub fn in_block(block: &Block, address: usize) -> Self {
        let address = address & !7;
        let value = (block.tag << 32 | (address - block.extent.start) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { address, value }
    }

    fn word(&self) -> &AtomicU64 {
        // SAFETY: the word is aligned, and mapped unless a guarantee is broken.
        unsafe { AtomicU64::from_ptr(std::ptr::with_exposed_provenance_mut(self.address)) }
    }

    pub fn write(self) -> Self {
        self.word().store(self.value, Relaxed);
        self
    }

    #[track_caller]
    pub fn check(&self, rule: &str) {
        let found = self.word().load(Relaxed);
        assert!(found == self.value, "{rule}: {self:x?} reads {found:x}");
    }
}

impl Block {
    /// The first word, where a free list would be, and the last.
    pub fn seals(&self) -> [Witness; 2] {
        [self.extent.start, self.extent.end - 1].map(|address| Witness::in_block(self, address))
    }

    pub fn seal(&self) {
        self.seals().into_iter().for_each(|seal| _ = seal.write());
    }
}

impl Oracle {
    /// `fresh` is the part of the block that its owner did not have before.
    pub fn hand_out(&mut self, block: Block, fresh: Extent) {
        let others = self.blocks.iter().filter(|other| other.extent.overlaps(block.extent));
        forbid(others, "memory was handed out twice", block);
        self.blocks.push(block);
        if fresh.is_empty() {
            return;
        }
        let leases = self.leases.iter().filter(|lease| lease.guarded.overlaps(fresh));
        forbid(leases, "guarantee 3: memory under a lease was handed out", block);
        for region in self.regions.iter().filter(|region| region.extent.overlaps(fresh)) {
            let (is_allowed, rule) = match region.reusable {
                Reusable::Never => (false, "guarantee 2: memory was handed out before its region was deregistered"),
                Reusable::AsLargeBlocks => (
                    block.is_large && block.pool.is_none(),
                    "guarantee 4: a kept remote key covers more than large blocks",
                ),
                Reusable::InPool(pool) => (
                    block.pool == Some(pool) && (self.has_chunk_of(region) || region.has_just_probed(fresh)),
                    "a pool's key covers a block that is not its own",
                ),
                Reusable::Freely => (true, ""),
            };
            forbid([region].into_iter().filter(|_| !is_allowed), rule, block);
        }
        let awaited = self.foreign.iter().filter(|other| self.setup.waits_for_owners && other.is_on_large_block);
        let awaited = awaited.filter(|other| other.extent.overlaps(fresh));
        forbid(awaited, "guarantee 8: a large block was reused before its region's owner let go", block);
    }

    /// Before `free` or `realloc`. Says whether the block is registered.
    pub fn take_back(&mut self, block: &Block) -> bool {
        strike_out(&mut self.blocks, |other| other.tag == block.tag);
        self.regions.iter().any(|region| region.extent.overlaps(block.extent))
    }

    /// Extends the leases on a part of a block that is freed to all of that part.
    pub fn guard(&mut self, block: &Block, freed: Extent) {
        let on_it = self.leases.iter_mut().filter(|lease| lease.owners.contains(&block.tag));
        for lease in on_it.filter(|lease| lease.range.overlaps(freed)) {
            lease.guarded = lease.guarded.hull(freed);
            // A large block of the heap keeps only the slices that are leased.
            let may_shed = block.is_large && block.pool.is_none();
            let kept = if may_shed { lease.range.round_out(SLICE).clip(freed) } else { freed };
            lease.witnesses.extend(block.seals().into_iter().filter(|seal| kept.contains(Extent::at(seal.address, 8))));
        }
        let over_it = self.regions.iter_mut().filter(|region| region.extent.overlaps(freed));
        over_it.filter(|region| region.reusable == Reusable::Never).for_each(|region| region.is_spent = true);
    }

    /// Before pages are unmapped, discarded, replaced or moved.
    pub fn pages_leave(&self, range: Extent) {
        let regions =
            self.regions.iter().filter(|region| region.keeps_pages() && whole_pages(region.extent).overlaps(range));
        forbid(regions, "guarantee 1: pages under a live region were released", range);
        let foreign = self.foreign.iter().filter(|region| region.extent.overlaps(range));
        forbid(foreign, "guarantee 8: pages under other code's region were released", range);
        let leases = self.leases.iter().filter(|lease| lease.guarded.overlaps(range));
        let leases = leases.filter(|lease| lease.range.round_out(SLICE).overlaps(range));
        forbid(leases, "guarantee 3: pages under a lease were released", range);
        forbid(self.blocks.iter().filter(|block| block.extent.overlaps(range)), "pages in use were released", range);
    }

    /// Before a call that other libraries' hooks take as a release.
    pub fn hooks_hear(&self, is_only_announced: bool) {
        let call = call::current();
        assert!(call.may_release_pages, "pages were released in {}", call.name);
        let is_allowed =
            !self.setup.pages_stay || is_only_announced || call.name.ends_with("trim") || !call::is_running();
        assert!(is_allowed, "pages were released in {} after mallopt forbade it", call.name);
    }
}
