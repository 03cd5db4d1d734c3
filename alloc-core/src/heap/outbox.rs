//! Gathers the blocks that a thread frees for other heaps, so that they go home in batches.

use super::bin::refuse_repeat;
use super::block::Block;
use super::classes::CLASSES;
use super::thread_heap::Tag;
use core::cell::Cell;

const PARCELS: usize = 128;

/// A chain of blocks for one inbox.
#[derive(Default)]
struct Parcel {
    first: Cell<Option<Block>>,
    last: Cell<Option<Block>>,
    /// `None` while the parcel is empty.
    addressee: Cell<Option<Tag>>,
    room: Cell<u16>,
}

/// All zeros is an empty outbox.
pub struct Outbox([Parcel; PARCELS]);

impl Outbox {
    #[inline]
    pub fn add(&self, block: Block, addressee: Tag) {
        let parcel = &self.0[addressee.hash() % PARCELS];
        if parcel.addressee.get() != Some(addressee) {
            parcel.send();
            addressee.inbox().refuse_repeat(block);
            parcel.addressee.set(Some(addressee));
            parcel.last.set(Some(block));
            parcel.room.set(CLASSES[addressee.class()].batch);
        }
        refuse_repeat(parcel.first.get(), block);
        block.set_next(parcel.first.replace(Some(block)));
        parcel.room.set(parcel.room.get() - 1);
        if parcel.room.get() == 0 {
            parcel.send();
        }
    }

    pub fn send_all(&self) {
        self.0.iter().for_each(Parcel::send);
    }
}

impl Parcel {
    #[inline]
    fn send(&self) {
        if let (Some(addressee), Some(first), Some(last)) = (self.addressee.get(), self.first.get(), self.last.get()) {
            addressee.inbox().push(first, last);
            self.addressee.set(None);
            self.first.set(None);
        }
    }
}
