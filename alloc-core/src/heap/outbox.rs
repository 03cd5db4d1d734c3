//! Gathers the blocks that a thread frees for other heaps, so that they go home in batches.

use super::bin::refuse_repeat;
use super::block::Block;
use super::classes::CLASSES;
use super::tag::Tag;
use core::cell::Cell;

const PARCELS: usize = 128;
/// No other thread can reach the blocks here, so batches start at one block, and grow by one for this many parcels.
/// A thread that frees a little and then sleeps holds next to nothing back.
const PARCELS_FOR_A_BLOCK: usize = 16;

/// A chain of blocks for one inbox.
#[derive(Default)]
struct Parcel {
    first: Cell<Option<Block>>,
    last: Cell<Option<Block>>,
    /// `None` while the parcel is empty.
    addressee: Cell<Option<Tag>>,
    room: Cell<u16>,
    batch: Cell<u16>,
}

/// All zeros is an empty outbox.
pub struct Outbox {
    parcels_begun: Cell<usize>,
    parcels: [Parcel; PARCELS],
}

impl Outbox {
    /// No lock may be held.
    #[inline]
    pub fn add(&self, block: Block, addressee: Tag) {
        let parcel = &self.parcels[addressee.hash() % PARCELS];
        if parcel.addressee.get() != Some(addressee) {
            self.begin(parcel, block, addressee);
        }
        refuse_repeat(parcel.first.get(), block);
        block.set_next(parcel.first.replace(Some(block)));
        parcel.room.set(parcel.room.get() - 1);
        if parcel.room.get() == 0 {
            parcel.send();
        }
    }

    #[inline(never)]
    fn begin(&self, parcel: &Parcel, block: Block, addressee: Tag) {
        parcel.send();
        addressee.inbox().refuse_repeat(block);
        let earned = 1 + self.parcels_begun.replace(self.parcels_begun.get() + 1) / PARCELS_FOR_A_BLOCK;
        parcel.batch.set(earned.min(CLASSES[addressee.class()].batch.into()) as u16);
        parcel.room.set(parcel.batch.get());
        parcel.addressee.set(Some(addressee));
        parcel.last.set(Some(block));
    }

    /// No lock may be held.
    pub fn send_all(&self) {
        if self.parcels_begun.get() > 0 {
            self.parcels.iter().for_each(Parcel::send);
        }
    }
}

impl Parcel {
    #[inline]
    fn send(&self) {
        if let (Some(addressee), Some(first), Some(last)) = (self.addressee.get(), self.first.get(), self.last.get()) {
            self.addressee.set(None);
            self.first.set(None);
            addressee.deliver(first, last, (self.batch.get() - self.room.get()).into());
        }
    }
}
