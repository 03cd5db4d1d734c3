//! Gathers the blocks that a thread frees for other heaps, so that they go home in batches.

use super::bin::refuse_repeat;
use super::block::Block;
use super::classes::{CLASSES, Class};
use super::tag::Tag;
use crate::os::KIB;
use core::cell::Cell;

const PARCELS: usize = 128;
/// No other thread can reach the blocks here, so batches start at one block, and grow by one for this many parcels.
/// A thread that frees a little and then sleeps holds next to nothing back.
const PARCELS_FOR_A_BLOCK: usize = 16;
/// The most that may wait in all parcels together.
const MOST_BYTES: usize = 512 * KIB;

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

impl Parcel {
    #[inline(always)]
    fn push(&self, block: Block) {
        block.set_next(self.first.replace(Some(block)));
        self.room.set(self.room.get() - 1);
    }
}

/// All zeros is an empty outbox.
pub struct Outbox {
    parcels_begun: Cell<usize>,
    /// What the open parcels may come to hold.
    promised_bytes: Cell<usize>,
    parcels: [Parcel; PARCELS],
}

impl Outbox {
    /// The part of [`add`](Self::add) that neither begins a parcel nor sends one. False if that will not do.
    #[inline(always)]
    #[must_use]
    pub fn try_add(&self, block: Block, addressee: Tag) -> bool {
        let parcel = &self.parcels[addressee.hash() % PARCELS];
        let is_open = parcel.addressee.get() == Some(addressee) && parcel.room.get() > 1;
        (is_open && parcel.first.get() != Some(block)).then(|| parcel.push(block)).is_some()
    }

    /// No lock may be held.
    #[inline]
    pub fn add(&self, block: Block, addressee: Tag) {
        let parcel = &self.parcels[addressee.hash() % PARCELS];
        if parcel.addressee.get() != Some(addressee) {
            self.begin(parcel, block, addressee);
        }
        refuse_repeat(parcel.first.get(), block);
        parcel.push(block);
        if parcel.room.get() == 0 {
            self.send(parcel);
        }
    }

    #[inline]
    fn begin(&self, parcel: &Parcel, block: Block, addressee: Tag) {
        self.send(parcel);
        addressee.inbox().refuse_repeat(block);
        let earned = 1 + self.parcels_begun.replace(self.parcels_begun.get() + 1) / PARCELS_FOR_A_BLOCK;
        let Class { size, batch, .. } = CLASSES[addressee.class()];
        let affordable = (MOST_BYTES - self.promised_bytes.get()) / 8 / size as usize;
        let waiting = affordable.min(earned.min(batch.into()) - 1);
        self.promised_bytes.set(self.promised_bytes.get() + waiting * size as usize);
        parcel.batch.set(waiting as u16 + 1);
        parcel.room.set(parcel.batch.get());
        parcel.addressee.set(Some(addressee));
        parcel.last.set(Some(block));
    }

    /// No lock may be held.
    pub fn send_all(&self) {
        if self.parcels_begun.get() > 0 {
            self.parcels.iter().for_each(|parcel| self.send(parcel));
        }
    }

    #[inline]
    fn send(&self, parcel: &Parcel) {
        if let (Some(addressee), Some(first), Some(last)) =
            (parcel.addressee.take(), parcel.first.take(), parcel.last.get())
        {
            let promised = usize::from(parcel.batch.get() - 1) * CLASSES[addressee.class()].size as usize;
            self.promised_bytes.set(self.promised_bytes.get() - promised);
            addressee.deliver(first, last, (parcel.batch.get() - parcel.room.get()).into());
        }
    }
}
