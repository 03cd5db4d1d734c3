//! A pool's free memory: runs that have vacant blocks, and the chunks' free units.

use super::chunk::{Block, Chunk, Run};
use super::classes::CLASS_COUNT;
use super::shape::{self, Shape, UNIT};
use crate::os::order::{Rank, Ranked};
use core::sync::atomic::Ordering::Relaxed;
use intrusive_collections::{LinkedList, LinkedListLink, intrusive_adapter};

intrusive_adapter!(RunAdapter = &'static Run: Run { link => LinkedListLink });
intrusive_adapter!(pub ChunkAdapter = &'static Chunk: Chunk { link => LinkedListLink });

pub type ChunkList = LinkedList<ChunkAdapter>;

pub struct Stock {
    /// The oldest first, so that the newest are the last to be cut up.
    chunks: ChunkList,
    /// For each class, the runs that have both a vacant block and another.
    partly_vacant: [LinkedList<RunAdapter>; CLASS_COUNT],
    pub total_bytes: usize,
    pub lent_bytes: usize,
}

impl Ranked for Stock {
    const RANK: Rank = Rank::PoolStock;
}

impl Run {
    fn all_blocks(&self) -> u64 {
        u64::MAX >> (u64::BITS as usize - self.length.load(Relaxed) / self.block_length.load(Relaxed))
    }
}

impl Chunk {
    fn units(&self) -> usize {
        self.extent().len() / UNIT
    }

    fn is_empty(&self) -> bool {
        self.free_units.count() == self.units()
    }

    fn cut_run(&'static self, shape: Shape) -> Option<&'static Run> {
        let (units, phase) = (shape.run_length / UNIT, self.extent().start % shape.alignment / UNIT);
        let first = self.free_units.take(units, shape.alignment / UNIT, phase, shape.tries)?;
        self.run_starts[first..first + units].iter().for_each(|start| start.store(first as u32, Relaxed));
        let run = &self.runs[first];
        run.block_length.store(shape.class.map_or(shape.run_length, shape::block_length), Relaxed);
        run.length.store(shape.run_length, Relaxed);
        run.chunk.set(Some(self));
        run.offset.set(first * UNIT);
        run.vacant.set(run.all_blocks());
        // SAFETY: the unit was free, so the run is in no list. A link of zeros would say otherwise.
        unsafe { run.link.force_unlink() };
        Some(run)
    }
}

impl Stock {
    pub const fn new() -> Self {
        Self {
            chunks: ChunkList::new(ChunkAdapter::NEW),
            partly_vacant: [const { LinkedList::new(RunAdapter::NEW) }; _],
            total_bytes: 0,
            lent_bytes: 0,
        }
    }

    pub fn add(&mut self, chunk: &'static Chunk) {
        chunk.free_units.give(0..chunk.units());
        self.total_bytes += chunk.extent().len();
        self.chunks.push_back(chunk);
    }

    /// The bytes in chunks that have no block out.
    pub fn empty_bytes(&self) -> usize {
        self.chunks.iter().filter(|chunk| chunk.is_empty()).map(|chunk| chunk.extent().len()).sum()
    }

    /// The first chunk, or the one after a chunk of this stock.
    pub fn chunk_after(&self, last: Option<&'static Chunk>) -> Option<&'static Chunk> {
        let Some(last) = last else { return self.chunks.front().clone_pointer() };
        assert!(last.link.is_linked());
        // SAFETY: a chunk is in no other list but while it is withdrawn, under the growth mutex that the caller holds.
        unsafe { self.chunks.cursor_from_ptr(last) }.peek_next().clone_pointer()
    }

    /// Takes out empty chunks, the oldest first, until they have this many bytes.
    pub fn withdraw_empty(&mut self, mut bytes: usize) -> ChunkList {
        self.withdraw_empty_if(|chunk| {
            let is_wanted = bytes > 0;
            bytes = bytes.saturating_sub(chunk.extent().len());
            is_wanted
        })
    }

    pub fn withdraw_empty_if(&mut self, mut is_wanted: impl FnMut(&Chunk) -> bool) -> ChunkList {
        let (mut withdrawn, mut cursor) = (ChunkList::new(ChunkAdapter::NEW), self.chunks.front_mut());
        while let Some(chunk) = cursor.as_cursor().clone_pointer() {
            if chunk.is_empty() && is_wanted(chunk) {
                cursor.remove();
                chunk.free_units.take(chunk.units(), 1, 0, 0);
                self.total_bytes -= chunk.extent().len();
                withdrawn.push_back(chunk);
            } else {
                cursor.move_next();
            }
        }
        withdrawn
    }

    pub fn take(&mut self, shape: Shape) -> Option<Block> {
        shape.class.and_then(|class| self.take_vacant(class)).or_else(|| {
            let mut cursor = self.chunks.cursor();
            let mut chunks = core::iter::from_fn(|| (cursor.move_next(), cursor.clone_pointer()).1);
            let run = chunks.find_map(|chunk| chunk.cut_run(shape))?;
            let block = self.take_from(run);
            if let Some(class) = shape.class.filter(|_| run.vacant.get() != 0) {
                self.partly_vacant[class].push_front(run);
            }
            Some(block)
        })
    }

    /// A small block that needs no new run.
    pub fn take_vacant(&mut self, class: usize) -> Option<Block> {
        let run = self.partly_vacant[class].front().clone_pointer()?;
        let block = self.take_from(run);
        if run.vacant.get() == 0 {
            self.partly_vacant[class].pop_front();
        }
        Some(block)
    }

    fn take_from(&mut self, run: &Run) -> Block {
        let (vacant, length) = (run.vacant.get(), run.block_length.load(Relaxed));
        run.vacant.set(vacant & (vacant - 1));
        self.lent_bytes += length;
        let chunk = run.chunk.get().expect("a run that was cut has a chunk");
        Block { chunk, offset: run.offset.get() + vacant.trailing_zeros() as usize * length }
    }

    /// Takes back a block that has no mark.
    pub fn give(&mut self, Block { chunk, offset }: Block, class: Option<usize>) {
        let first = chunk.run_starts[offset / UNIT].load(Relaxed) as usize;
        let run = &chunk.runs[first];
        let (block_length, length) = (run.block_length.load(Relaxed), run.length.load(Relaxed));
        let bit = 1 << ((offset - first * UNIT) / block_length);
        debug_assert!(run.vacant.get() & bit == 0);
        run.vacant.set(run.vacant.get() | bit);
        self.lent_bytes -= block_length;
        let is_all_vacant = (run.vacant.get().count_ones() as usize + 1) * block_length > length;
        match (class, run.link.is_linked(), is_all_vacant) {
            (Some(class), false, false) => self.partly_vacant[class].push_back(run),
            // SAFETY: a run is linked only into its class's list.
            (Some(class), true, true) => _ = unsafe { self.partly_vacant[class].cursor_mut_from_ptr(run) }.remove(),
            _ => {}
        }
        if is_all_vacant {
            chunk.free_units.give(first..first + length / UNIT);
        }
    }
}
